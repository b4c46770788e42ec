import json

import numpy as np
import pytest

from experiments import mnist, report, reproduce
from experiments.harness import cache as caching
from experiments.harness.cache import Cache


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    return lambda output: ["--tiny", "--cache-dir", str(cache), "--output", str(output)]


def results(path):
    return [run["result"] for run in json.loads(path.read_text())["runs"]]


def test_every_experiment_runs_at_a_tiny_size(flags, tmp_path):
    cells = ["P-mcml-100", "P-svm", "RP-mcml-100", "D-mcml-100", "P-mcml", "base", "*-dictionary"]
    reproduce.main([*flags(tmp_path), "--only", *cells, "swiss-roll"])
    written = {path.parent.name for path in tmp_path.glob("*/*.json")}
    assert written == {module.__name__.split(".")[1] for module in reproduce.MODULES}
    for path in tmp_path.glob("*/*.json"):
        run = json.loads(path.read_text())["runs"][0]
        assert {"commit", "versions", "device", "seconds"} <= set(run)
        assert path.stem == "swiss-roll" or run["result"]["accuracy"] > 50, path
    sources = json.loads((tmp_path / "cifar10/D-mcml-100.json").read_text())["settings"]["features"]
    assert "digits train" in sources["dictionary_images"]
    assert (tmp_path / "cifar10-tsne.png").exists() and (tmp_path / "mnist-atoms.png").exists()


def test_a_finished_cell_is_reused_and_a_changed_one_is_kept_apart(flags, tmp_path, monkeypatch):
    arguments = [*flags(tmp_path), "--only", "P-mcml-100"]
    mnist.main(arguments)
    first = results(tmp_path / "mnist/P-mcml-100.json")
    mnist.main([*arguments, "--epochs", "1"])
    assert len(results(tmp_path / "mnist/P-mcml-100,epochs=1.json")[0]["loss"]) == 1
    monkeypatch.delattr("experiments.harness.protocol.fit_linear")
    mnist.main(arguments)
    assert results(tmp_path / "mnist/P-mcml-100.json") == first and len(first[0]["loss"]) == 2


def test_a_killed_encoding_goes_on_from_its_last_save(tmp_path, monkeypatch):
    monkeypatch.setattr(caching, "_ROWS_PER_SAVE", 2)
    wanted, asked = np.arange(10, dtype=np.float32).reshape(5, 2), []

    def rows(place):
        asked.append(place.start)
        if asked == [0, 2]:
            raise KeyboardInterrupt
        return wanted[place]

    with pytest.raises(KeyboardInterrupt):
        Cache(tmp_path).matrix("codes", {}, (5, 2), rows)
    np.testing.assert_array_equal(Cache(tmp_path).matrix("codes", {}, (5, 2), rows)[0], wanted)
    assert asked == [0, 2, 2, 4]


def test_the_tables_in_the_docs_are_the_records():
    for path, text in report.rendered_docs().items():
        assert path.read_text() == text, "run python -m experiments.report"
