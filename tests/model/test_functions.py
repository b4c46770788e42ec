import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jtemb
from jtemb import TEmbedding, as_function, core
from tests.features.test_pretrained import RESNET, fetched

pytestmark = pytest.mark.slow

SMALL = {
    "paper": {"features__n_atoms": 8, "features__patch_size": 4, "features__n_rounds": 2},
    "best-mirror": {"features__n_atoms": 8},
    "conv": {"embedding__map": core.conv(3, widths=(4,))},
    "pretrained": {"features__model": RESNET},
}


def exported(function, x):
    """Through bytes, with the weights as constants."""
    program = jax.export.export(jax.jit(function))(jax.ShapeDtypeStruct(x.shape, x.dtype))
    return np.asarray(jax.export.deserialize(program.serialize()).call(x))


def assert_near(found, expected):
    assert np.linalg.norm(found - expected) < 2e-3 * np.linalg.norm(expected - expected.mean(0))


@pytest.mark.parametrize("name", SMALL)
def test_every_kind_of_image_features_is_exported_and_differentiated(name, digits):
    images, labels = digits[0][: 24 if name == "pretrained" else 128], digits[1]
    if name == "pretrained":
        fetched(RESNET)
    model = jtemb.preset(name, random_state=0).set_params(**SMALL[name], embedding__max_epochs=1)
    function = as_function(model.fit(15 * images, labels[: len(images)]))
    assert_near(exported(function, 15 * images[:3]), model[:-1].transform(15 * images[:3]))
    if name != "pretrained":
        total = jax.jit(jax.value_and_grad(lambda x, function: function(x)[0, 0]))
        gradient = total(x := np.float32(images[:1] * 14 + 9), function)[1]
        move = 0.03 * gradient / np.linalg.norm(gradient)
        rise = total(x + move, function)[0] - total(x - move, function)[0]
        assert rise / 2 == pytest.approx(np.vdot(gradient, move), rel=0.1)


def test_a_table_with_gaps_wild_values_and_members(blobs, tmp_path):
    table = pd.DataFrame(blobs[0], columns=list("fbcdea")).assign(same=1.0)
    table.loc[:5, "b"], table.loc[7, "c"] = np.nan, -9999.0
    model = jtemb.preset("table", random_state=0).set_params(embedding__max_epochs=2)
    jtemb.save(model.fit(table, blobs[1]), tmp_path / "model")
    function, rows = as_function(tmp_path / "model"), table.to_numpy("f")
    assert_near(exported(function, rows[:, :6]), model[:-1].transform(table))
    with pytest.raises(ValueError, match="rows of f, b, c, d, e, a, got"):
        function(rows)


def test_rows_on_a_sphere_and_what_has_no_form_in_jax(blobs):
    x, y = blobs
    model = TEmbedding(2, objective="supcon", max_epochs=1, solver="adam").fit(x, y)
    assert_near(exported(as_function(model), x.astype("f")), model.transform(x))
    with pytest.raises(TypeError, match="as_function"):
        jax.jit(lambda x: model.transform(x))(x)
    with pytest.raises(ValueError, match="StandardScaler has no form"):
        as_function(make_pipeline(StandardScaler().fit(x), model))
    with pytest.raises(ValueError, match="'word' is no number"):
        as_function(jtemb.TableFeatures().fit(pd.DataFrame({"word": list("abab")})))
