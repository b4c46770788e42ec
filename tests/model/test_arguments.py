"""A result lines up with its input, and an argument is obeyed or refused."""

import tomllib
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import jtemb
from jtemb import TEmbedding, core
from tests.model.conftest import SMALL, blob_table, write_images

pytestmark = pytest.mark.slow


def test_every_verb_answers_under_the_frames_own_index():
    frame = blob_table(180, 0).sort_values("a")
    known, new = frame[::2], frame[1::2].copy()
    model = jtemb.fit(known, label="y")
    new["said"] = jtemb.assess(model, new)["label"]
    assert (new["said"] == new["y"]).mean() > 0.9
    assert jtemb.embed(model, new).index.equals(new.index)
    assert jtemb.plot(model, new).items["name"].astype(int).tolist() == new.index.tolist()
    assert jtemb.suggest(model, new.drop(columns="y")).index.isin(new.index).all()
    for verb in (jtemb.search, jtemb.explain):
        found = verb(model, new, 1)
        assert found["query"].tolist() == new.index.tolist()
        assert known["y"][found["match"].astype(int)].tolist() == found["label"].tolist()
    wrong = [int(one["name"]) for one in jtemb.evaluate(model, new)["mistakes"]]
    assert wrong == new.index[new["said"] != new["y"]].tolist() != []
    suspects = jtemb.audit(model)
    assert known["y"][suspects["item"].astype(int)].tolist() == suspects["label"].tolist()


def test_labels_under_the_same_index_in_another_order_are_refused():
    x = blob_table(90, 0)
    y, model = x.pop("y"), jtemb.fit(blob_table(90, 0), label="y")
    takers = [jtemb.fit, model.score, TEmbedding(2).fit, jtemb.preset("table").fit]
    takers += [
        jtemb.NeighborClassifier().fit,
        partial(jtemb.add, model),
        partial(jtemb.evaluate, model),
    ]
    for take in takers:
        with pytest.raises(ValueError, match=r"y has the index of X.*y\.loc\[X\.index\]"):
            take(x, y[::-1])
    with pytest.raises(ValueError, match="groups has the index"):
        jtemb.fit(x, y, groups=y[::-1])
    assert model.score(x[1::2], y[1::2].reset_index(drop=True)) > 0.9


@pytest.mark.parametrize(
    "flags",
    [
        {"ignore": ["a"]},
        {"group": "a"},
        {"id": "a"},
        {"label": "a"},
        {"columns": {"a": "category"}},
    ],
)
def test_flags_for_reading_are_refused_for_items_that_are_read(flags):
    with pytest.raises(ValueError, match="read already"):
        jtemb.fit(jtemb.read(blob_table(30, 0), label="y"), **flags)


def test_flags_for_another_form_of_data_are_refused(three_digits):
    cases = [(blob_table(30, 0), {"encoding": "utf-8"}), (blob_table(30, 0), {"sheet_name": "a"})]
    cases += [(three_digits[0], {"decimal": ","}), (three_digits[0], {"date_order": "dmy"})]
    for data, flags in cases:
        with pytest.raises(ValueError, match="cannot be used"):
            jtemb.read(data, **flags)


def test_a_model_of_floats_reads_files_and_refuses_another_scale(three_digits, tmp_path):
    images, labels = three_digits
    model, folder = (
        jtemb.fit(images / 255, labels, **SMALL),
        write_images(tmp_path, images, 0 * labels),
    )
    expected = model[:-1].transform(images / 255)
    for data in (list(map(Image.fromarray, images)), folder, jtemb.read(folder)):
        np.testing.assert_allclose(jtemb.embed(model, data), expected, atol=1e-3)
    of_bytes = jtemb.fit(images, labels, **SMALL)
    for own, data in ((model, images), (of_bytes, images / 255), (model, images / 120 - 1)):
        with pytest.raises(ValueError, match="at fit they ran from"):
            own.predict(data)
    with pytest.warns(UserWarning, match="at fit they ran from"):
        of_bytes.predict(images // 60)


@pytest.mark.parametrize("noise", [{"shift": 0.2}, {"distortion": 1.0}, {"reorient": True}])
def test_augmentation_is_refused_under_a_line_search(noise, three_digits):
    network = core.conv(2, widths=(4,), **noise)
    with pytest.raises(ValueError, match=f"{next(iter(noise))}=.*without noise"):
        TEmbedding(map=network, solver="lbfgs").fit(*three_digits)
    with pytest.raises(ValueError, match="without noise"):
        core.fit(jax.random.key(0), network, three_digits[0][..., None] / 255, three_digits[1])


@pytest.mark.parametrize("objective", [core.mcml, core.cmm, core.nca, core.log_nca])
def test_an_alpha_for_each_row_is_refused(objective, blobs):
    with pytest.raises(ValueError, match="alpha must be one number"):
        objective(*blobs, np.arange(1.0, 121))


@pytest.mark.parametrize(
    ("objective", "on_the_sphere"),
    [
        (partial(core.supcon, temperature=0.1), True),
        (lambda z, y, alpha, mask: 2 * core.supcon(z, y, mask=mask), True),
        (core.PairLoss(core.supcon), True),
        (partial(core.mcml, normalization="row"), False),
    ],
)
def test_points_have_the_geometry_that_was_trained(objective, on_the_sphere, blobs, tmp_path):
    model = TEmbedding(3, objective=objective, max_epochs=2, random_state=0).fit(*blobs)
    jtemb.save(model, tmp_path / "m")
    for transform in (
        model.transform,
        jtemb.load(tmp_path / "m").transform,
        jtemb.as_function(model),
    ):
        assert np.allclose(np.linalg.norm(transform(blobs[0]), axis=1), 1) == on_the_sphere


def test_reading_from_threads_leaves_the_warnings_filters_alone(three_digits, tmp_path):
    folder = write_images(tmp_path, *three_digits)
    jtemb.read(folder)
    before = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(jtemb.read, [folder] * 12))
    assert warnings.filters == before


def test_the_plain_install_can_serialise_a_function():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    assert any(x.startswith("flatbuffers") for x in project["project"]["dependencies"])


def test_fit_shows_each_columns_kind_and_takes_another(command, rng, tmp_path):
    table = blob_table(90, 0).assign(zip=rng.choice([10115, 80331, 50667], 90), day=range(90))
    table.to_csv(path := tmp_path / "t.csv", index=False)
    fit = partial(command, "fit", path, "--label", "y", "-o", tmp_path / "m")
    fit("--column", "ZIP=category", "--column", "day=number")
    lines = [line.replace(",", "").split() for line in command.notes.splitlines()]
    assert ["category", "'ZIP'"] in lines and "'day'" in next(x for x in lines if x[0] == "number")
    model = jtemb.fit(table, label="y", columns={"zip": "category"})
    assert "zip=10115" in model[0].get_feature_names_out()
    np.testing.assert_array_equal(model.predict_proba(path), model.predict_proba(table))
    for given, cause in {
        "zip": "takes NAME=number|",
        "zap=date": "no column 'zap'",
        "y=number": "cannot set 'y'",
        "a=category": "too many values",
    }.items():
        assert cause in fit("--column", given, status=1)
