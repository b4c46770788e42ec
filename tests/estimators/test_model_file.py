import io
import json
import os
import pickle
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from jtemb import NeighborClassifier, assess, core, load, save

RELEASED = Path(__file__).parent / "version-1.jtemb"


def test_a_version_1_file_opens_whole(digits):
    model = load(RELEASED)
    expected = json.loads(RELEASED.with_suffix(".json").read_text(encoding="utf-8"))
    images = digits[0][:8, ..., None]
    assert model.predict(images).tolist() == expected["labels"]
    np.testing.assert_allclose(model[:-1].transform(images), expected["points"], atol=1e-3)
    features = model[0].transform(images)
    flat = model.catalog_["flat_map"][:-1].transform(features)
    np.testing.assert_allclose(flat, expected["flat"], atol=1e-2)
    assert model.catalog_["names"][0] == "1" and model[1].history_


def test_a_version_2_file_opens_whole(digits):
    model = load(RELEASED.with_stem("version-2"))
    expected = json.loads(RELEASED.with_name("version-2.json").read_text(encoding="utf-8"))
    features = model[0].transform(digits[0][:8])
    np.testing.assert_allclose(features[:, :6], expected["features"], atol=1e-3)
    assert model[1].transform(features).tolist() == expected["codes"]


def test_a_version_3_file_opens_whole(digits):
    model = load(RELEASED.with_stem("version-3"))
    expected = json.loads(RELEASED.with_name("version-3.json").read_text(encoding="utf-8"))
    assert model[0].dtype == "float16" and model[1].map == core.mlp((8,), 2)
    np.testing.assert_allclose(model.transform(digits[0][:8]), expected["points"], atol=2e-2)


def test_a_version_4_file_opens_whole(digits):
    stored, rows = load(RELEASED.with_stem("version-4")), digits[0][:8, 3]
    expected = json.loads(RELEASED.with_name("version-4.json").read_text(encoding="utf-8"))
    answers = assess(stored, rows)
    assert answers["label"].tolist() == expected["label"]
    for column in ("probability", "strangeness"):
        np.testing.assert_allclose(answers[column], expected[column], atol=1e-2)
    flat = stored.catalog_["flat_map"][1].transform(stored[:-1].transform(rows))
    np.testing.assert_allclose(flat, expected["flat"], atol=1e-2)
    values = load(RELEASED.with_stem("version-4-values")).predict(rows)
    np.testing.assert_allclose(values, expected["value"], atol=1e-3)


@pytest.mark.filterwarnings("ignore:Trying to unpickle")
def test_a_pickle_from_before_the_core_opens(digits):
    model, points = pickle.loads(RELEASED.with_name("version-2.pickle").read_bytes())
    np.testing.assert_allclose(model.transform(digits[0][:8]), points, atol=1e-3)
    assert clone(model).get_params()["tembedding__map"] is None


def test_saving_again_loses_nothing(tmp_path):
    save(load(RELEASED), tmp_path / "again")
    with zipfile.ZipFile(RELEASED) as old, zipfile.ZipFile(tmp_path / "again") as new:
        assert len(old.namelist()) == len(new.namelist())
    assert load(tmp_path / "again").catalog_["report"] == load(RELEASED).catalog_["report"]


def test_labels_column_names_and_arguments_survive(tmp_path):
    x = pd.DataFrame({"größe": [0.0, 1.0, 2.0]})
    model = NeighborClassifier(1, unlabeled=np.nan).fit(x, pd.Series(["=1", None, "b"]))
    save(model, tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.predict(x.iloc[[0, 2]]).tolist() == ["=1", "b"]
    assert np.isnan(loaded.unlabeled) and list(loaded.feature_names_in_) == ["größe"]


def test_foreign_and_truncated_files_give_one_line_and_run_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    np.savez(tmp_path / "arrays.npz", x=np.array([Trap()]))
    with zipfile.ZipFile(tmp_path / "arrays.npz", "a") as archive:
        manifest = {"format": "jtemb", "version": 1, "model": {"array": "x"}}
        archive.writestr("model.json", json.dumps(manifest))
    whole = RELEASED.read_bytes()
    for content in (
        b"",
        pickle.dumps(Trap()),
        whole[:-100],
        (tmp_path / "arrays.npz").read_bytes(),
    ):
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(ValueError, match=r"^\S+ is not a jtemb model file, or is damaged\.$"):
            load(tmp_path / "bad")
    assert not (tmp_path / "sprung").exists()


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    with zipfile.ZipFile(tmp_path / "new", "w") as archive:
        archive.writestr("model.json", json.dumps({"format": "jtemb", "version": 99}))
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        load(tmp_path / "new")


@pytest.mark.parametrize("fault", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_earlier_file_whole(tmp_path, monkeypatch, fault):
    def fail(_):
        raise fault

    save(NeighborClassifier(3), tmp_path / "model")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(fault)):
        save(NeighborClassifier(5), tmp_path / "model")
    assert load(tmp_path / "model").n_neighbors == 3 and len(list(tmp_path.iterdir())) == 1


def test_other_estimators_are_refused_by_name(tmp_path):
    with pytest.raises(TypeError, match="StandardScaler"):
        save(make_pipeline(StandardScaler(), NeighborClassifier()), tmp_path / "model")


def test_any_changed_byte_or_lost_key_gives_the_same_model_or_one_line(tmp_path):
    path, model = tmp_path / "model", NeighborClassifier(1).fit([[0.0], [3.0]], ["a", "b"])
    save(model, path)
    whole = path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    text = members["model.json"].decode()

    def damaged():
        for place in range(len(whole)):
            yield whole[:place] + bytes([whole[place] ^ (1 << place % 8)]) + whole[place + 1 :]
        for key in set(re.findall(r'"(\w+)":', text)):
            with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
                for name, content in (members | {"model.json": text.replace(key, "x")}).items():
                    archive.writestr(name, content)
            yield stream.getvalue()

    for content in damaged():
        path.write_bytes(content)
        try:
            np.testing.assert_equal(vars(load(path)), vars(model))
        except ValueError as error:
            assert str(error).endswith("is not a jtemb model file, or is damaged.")
