"""A file of each format gives what it gave when it was written. These files are never rewritten."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jtemb
from jtemb import core
from tests.features.test_pretrained import RESNET, fetched

FORMATS = Path(__file__).parent / "formats"


def kept(name):
    expected = json.loads((FORMATS / f"version-{name}.json").read_bytes())
    return jtemb.load(FORMATS / f"version-{name}.jtemb"), expected


def test_format_1(digits):
    (model, expected), images = kept("1"), digits[0][:8, ..., None]
    assert model.predict(images).tolist() == expected["labels"]
    np.testing.assert_allclose(model[:-1].transform(images), expected["points"], atol=1e-3)
    assert model[-1].items_["name"][0] == "1" and model[1].history_
    assert model[-1].report_["held_out"]["n"] > 0


def test_format_2(digits):
    model, expected = kept("2")
    features = model[0].transform(digits[0][:8])
    np.testing.assert_allclose(features[:, :6], expected["features"], atol=1e-3)
    assert model[1].transform(features).tolist() == expected["codes"]


def test_format_2_of_a_table_gives_the_same_points_and_fills_gaps(tmp_path):
    model, expected = kept("2-table")
    (tmp_path / "t.csv").write_text(expected["table"] + ",wet,NA\n", encoding="utf-8")
    points = jtemb.embed(model, tmp_path / "t.csv").reset_index()
    np.testing.assert_allclose(points[:-1], pd.DataFrame(expected["points"]), atol=1e-4)
    result = jtemb.evaluate(model, tmp_path / "t.csv")
    assert np.isfinite(points).all(axis=None) and "NA" in result["recall"]
    assert result["given_to_fit"] == len(points) - 1


def test_format_3(digits):
    model, expected = kept("3")
    assert model[0].dtype == "float16" and model[1].map == core.mlp((8,), 2)
    np.testing.assert_allclose(model.transform(digits[0][:8]), expected["points"], atol=2e-2)


def test_format_4_from_python(digits):
    (model, expected), rows = kept("4"), digits[0][:8, 3]
    answers = jtemb.assess(model, rows)
    assert answers["label"].tolist() == expected["label"]
    np.testing.assert_allclose(answers["strangeness"], expected["strangeness"], atol=1e-2)
    # A label that was not the likeliest class shares that class's probability.
    sure = np.array(expected["probability"]) > 0.5
    np.testing.assert_allclose(
        answers["probability"][sure], np.array(expected["probability"])[sure], atol=1e-2
    )
    values = jtemb.load(FORMATS / "version-4-values.jtemb").predict(rows)
    np.testing.assert_allclose(values, expected["value"], atol=1e-3)


KINDS = ["patches", "conv", "backbone", "table", "values"]


def with_likeliest(shares, labels):
    """Format 4 let the k nearest pick the label, so any likelier class splits evenly with it."""
    pooled = shares >= shares[np.arange(len(shares)), labels][:, None]
    return np.where(pooled, shares.mean(axis=1, where=pooled, keepdims=True), shares)


@pytest.mark.parametrize(
    ("version", "kind"),
    [
        *((4, kind) for kind in KINDS),
        *((5, kind) for kind in [*KINDS, "private", "k"]),
        *((6, kind) for kind in ("patches", "table", "values")),
        *((7, kind) for kind in ("patches", "table")),
    ],
)
def test_each_kind_that_the_command_writes(version, kind, digits, tmp_path):
    model, expected = kept(f"{version}-command-{kind}")
    if kind == "backbone":
        fetched(RESNET)
    data = 15 * digits[0][np.isin(digits[1], (3, 8, 9))][-12:]
    data = pd.read_csv(io.StringIO(expected["table"])) if "table" in expected else data
    jtemb.save(model, tmp_path / "again")
    for opened in (model, jtemb.load(tmp_path / "again")):
        np.testing.assert_allclose(jtemb.embed(opened, data), expected["points"], atol=2e-3)
        answers, before = jtemb.assess(opened, data), pd.DataFrame(expected["answers"])
        assert answers["unfamiliar"].tolist() == before["unfamiliar"].tolist()
        if version > 4:
            np.testing.assert_allclose(answers["strangeness"], before["strangeness"], atol=0.02)
        assert jtemb.search(opened, data, 1, keep=0)["match"].tolist() == expected["matches"]
        assert opened[-1].report_["held_out"] == expected["held_out"]
        if kind == "values":
            np.testing.assert_allclose(answers["value"], before["value"], atol=1e-4)
            continue
        shares = np.array(expected["probabilities"])
        if version == 4:
            shares = with_likeliest(shares, pd.Index(opened.classes_).get_indexer(before["label"]))
        assert answers["label"].tolist() == before["label"].tolist()
        np.testing.assert_allclose(opened.predict_proba(data), shares, atol=2e-3)
        assert (opened.classes_[opened.predict_proba(data).argmax(axis=1)] == before["label"]).all()


def test_format_5_with_no_labels_searches_and_takes_its_first_ones():
    (model, expected), fitted_on = kept("5-command-unlabelled"), kept("4-command-table")[1]
    data, table = (pd.read_csv(io.StringIO(x)) for x in (expected["table"], fitted_on["fitted_on"]))
    np.testing.assert_allclose(jtemb.embed(model, data), expected["points"], atol=2e-3)
    assert jtemb.search(model, data, 1, keep=0)["match"].tolist() == expected["matches"]
    report = jtemb.add(model, table, table["kind"])[-1].report_
    assert report["picked"]["objective"] == "log_nca" and report["last_add"]["relabelled"] == 60
    assert jtemb.evaluate(model)["accuracy"] > 0.55


@pytest.mark.parametrize("kind", ["table", "private", "k", "values"])
def test_format_5_takes_more_items(kind):
    model, expected = kept(f"5-command-{kind}")
    table = pd.read_csv(io.StringIO(expected["table"])).assign(a=lambda rows: rows["a"] + 0.1)
    if kind == "values":
        said = jtemb.assess(model, table)
        assert ((said["low"] < said["value"]) & (said["value"] < said["high"])).all()
    assert jtemb.add(model, table)[-1].report_["last_add"]["added"] == 12
    assert jtemb.evaluate(model)["n"] == 72 == len(jtemb.audit(model))


def test_format_4_is_audited_and_knows_its_own_file(tmp_path):
    path, expected = (
        shutil.copy(FORMATS / "version-4-command-table.jtemb", tmp_path / "m"),
        kept("4-command-table")[1],
    )
    table = pd.read_csv(io.StringIO(expected["fitted_on"]))
    table.loc[table["a"].idxmax(), "kind"] = "z"
    table.to_csv(tmp_path / "t.csv", index=False)
    summary = jtemb.add(path, tmp_path / "t.csv")[-1].report_["last_add"]
    assert (summary["added"], summary["relabelled"]) == (0, 1)
    # These classes overlap, so some right labels look as wrong.
    found = jtemb.audit(path).loc[table["a"].idxmax()]
    assert (found["label"], found["suggested"]) == ("z", "x") and found["score"] > 0.7
