import json

import numpy as np
import pytest

from experiments import mnist, report, reproduce
from experiments.harness import cache as caching
from experiments.harness import identity, protocol
from experiments.harness.cache import Cache
from experiments.harness.run import parser, start
from jtemb import core
from jtemb.run.batches import Labeled
from jtemb.run.linear import LinearSettings
from jtemb.run.rows import Rows
from jtemb.run.schedules import Schedule


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    return lambda output: ["--tiny", "--cache-dir", str(cache), "--output", str(output)]


def results(path):
    return [run["result"] for run in json.loads(path.read_text(encoding="utf-8"))["runs"]]


@pytest.mark.slow
def test_every_experiment_runs_at_a_tiny_size(flags, tmp_path):
    cells = ["P-mcml-100", "P-svm", "RP-mcml-100", "D-mcml-100", "P-mcml", "base", "*-dictionary"]
    reproduce.main([*flags(tmp_path), "--only", *cells, "swiss-roll"])
    written = {path.parent.name for path in tmp_path.glob("*/*.json")}
    assert written == {module.__name__.split(".")[1] for module in reproduce.MODULES}
    for path in tmp_path.glob("*/*.json"):
        run = json.loads(path.read_text(encoding="utf-8"))["runs"][0]
        assert {"commit", "versions", "device", "seconds"} <= set(run)
        assert path.stem == "swiss-roll" or run["result"]["accuracy"] > 50, path
    sources = json.loads((tmp_path / "cifar10/D-mcml-100.json").read_text(encoding="utf-8"))[
        "settings"
    ]["features"]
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


def test_two_objectives_of_one_name_each_have_their_own_result(flags, tmp_path, blobs):
    def weighted(weight):
        def objective(z, y, alpha, *, mask):
            return weight * core.mcml(z, y, alpha, mask=mask)

        return LinearSettings(2, loss=core.PairLoss(objective), schedule=Schedule(max_epochs=1))

    data = Labeled(Rows.of(blobs[0]), blobs[1])
    with start("test", parser("").parse_args(flags(tmp_path))) as run:
        light, heavy, again = (protocol.fit(run, {}, data, weighted(w), 0) for w in (1, 100, 1))
    assert heavy[0].history[0].loss > 5 * light[0].history[0].loss
    assert again[1] == light[1], "the same objective should come from the cache"


def test_a_record_of_other_data_leaves_the_published_one_alone(tmp_path, digits, monkeypatch):
    def record_name(train_images, order):
        tests = {"test_images": digits[0][order], "test_labels": digits[1][order]}
        np.savez(tmp_path / "mnist.npz", train_images=train_images, train_labels=digits[1], **tests)
        places = [f"--{flag}={tmp_path}" for flag in ("data-dir", "cache-dir", "output")]
        with start("test", parser("").parse_args(places)) as run:
            run.dataset("mnist")
            run.record("cell", {}, [], "")
            assert run.figure("map").stem == f"test-map{run.suffix}"
        (path,) = (tmp_path / "test").iterdir()
        path.unlink()
        return path.stem

    first, other = record_name(digits[0], np.arange(9)), record_name(digits[0] // 2, np.arange(9))
    assert first.startswith("cell,data=") and other.startswith("cell,data=") and first != other
    monkeypatch.setitem(identity.PUBLISHED_DATA, "mnist", first.partition("=")[2])
    assert record_name(digits[0], np.arange(9)[::-1]) == "cell"
    assert record_name(digits[0], np.arange(8)) != "cell"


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
        assert path.read_text(encoding="utf-8") == text, "run python -m experiments.report"
