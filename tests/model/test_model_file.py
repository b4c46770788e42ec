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
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from jtemb import NeighborClassifier, load, save

RELEASED = Path(__file__).parent / "formats/version-1.jtemb"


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


def test_a_stale_model_does_not_replace_another_writers_file(tmp_path):
    save(NeighborClassifier(1).fit([[0.0], [3.0]], ["a", "b"]), path := tmp_path / "model")
    first, second = load(path).add([[6.0]], ["c"]), load(path).add([[9.0]], ["d"])
    save(first, path)
    save(first, path)
    with pytest.raises(OSError, match="has changed since it was read"):
        save(second, path)
    assert list(load(path).classes_) == ["a", "b", "c"]
