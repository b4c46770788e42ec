"""To state a default, or what "auto" became, changes nothing."""

import numpy as np
import pytest
from sklearn.base import clone

from jtemb import TEmbedding, core, preset

pytestmark = pytest.mark.slow

# What `TEmbedding`'s docstring says that each "auto" or None is, beside those of `settings_`.
LINEAR = {"precision": "highest", "pretrain": False, "dropout": 0, "centre_weight": 0}
DEEP = {"precision": "highest", "pretrain": False, "dropout": 0.2, "normalization": "joint"}
MODELS = {
    "linear": (TEmbedding(10), LINEAR | {"batch_size": 3000, "solver": "lbfgs", "max_epochs": 50}),
    "wide": (TEmbedding(), {"n_components": 50, "map": core.linear(50)}),
    "mcml": (TEmbedding(2, objective="mcml"), {"n_iterations": 10, "max_epochs": 50}),
    "pooled": (TEmbedding(2, schedule="pooled"), {"objective": core.mcml, "max_epochs": 2}),
    "values": (TEmbedding(2, target="values"), {"objective": "nca", "normalization": "row"}),
    "deep": (TEmbedding(2, hidden_layers=(8,), max_epochs=3), DEEP | {"batch_size": 250}),
    "table": (preset("table")[1].set_params(n_members=1, max_epochs=2), {"batch_size": 256}),
    "conv": (TEmbedding(map=core.conv(2, widths=(4,)), max_epochs=1), {"centre_weight": 8}),
}


@pytest.mark.parametrize("name", MODELS)
def test_each_argument_alone_and_all_together(name, blobs, digits):
    model, documented = MODELS[name]
    x, y = (digits[0][:64], digits[1][:64]) if name == "conv" else blobs
    y = x[:, 0] if name == "values" else y
    model = clone(model).set_params(random_state=0)
    expected = model.fit_transform(x, y)
    stated = [*model.settings_.items(), *documented.items()]
    for arguments in [*({key: value} for key, value in stated), dict(stated)]:
        again = clone(model).set_params(**arguments).fit_transform(x, y)
        np.testing.assert_array_equal(again, expected, err_msg=str(arguments))


def test_the_objective_that_was_picked_brings_the_same_penalty(rng):
    y = np.arange(500) % 4
    x = rng.normal(size=(500, 300)) + rng.normal(size=(4, 300))[y] / 7
    picked, named = (TEmbedding(4, objective=o, random_state=0).fit(x, y) for o in (None, "mcml"))
    assert picked.settings_ == named.settings_ and picked.settings_["beta"] > 0.1
    np.testing.assert_array_equal(picked.components_, named.components_)


def test_nine_dimensions_are_trained_as_ten_are(blobs):
    nine, ten = (TEmbedding(d, random_state=0).fit(*blobs) for d in (9, 10))
    amounts = dict.fromkeys(("n_components", "alpha"))
    assert (nine.recipe_, nine.settings_ | amounts) == (ten.recipe_, ten.settings_ | amounts)


def test_a_rare_value_is_not_blown_up_and_a_varied_column_gets_unit_variance(rng):
    x = np.c_[rng.normal(5, 3, 1000), np.arange(1000) < 20, 200 * (np.arange(1000) < 20)]
    scale = TEmbedding(2, objective="pca").fit(x).scale_
    np.testing.assert_allclose(scale, [x[:, 0].std(), 1, 200], rtol=0.05)
