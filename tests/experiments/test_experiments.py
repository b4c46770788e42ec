import ast
import json
import re
from importlib import import_module
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from scipy.stats import ttest_rel

from experiments import mnist, report, reproduce
from experiments import run as any_data
from experiments.harness import identity, protocol
from experiments.harness.experiment import Experiment
from experiments.harness.features import featured
from experiments.harness.run import ROOT
from experiments.harness.splits import Split, stratified
from jtemb import PatchFeatures, TEmbedding, core
from jtemb.data import load_dataset


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    return lambda output: ["--tiny", "--cache-dir", str(cache), "--output", str(output)]


def opened(arguments):
    experiment = Experiment("test", "", print)
    return experiment.open(experiment.parse(arguments))


def results(path):
    return [run["result"] for run in json.loads(path.read_text(encoding="utf-8"))["runs"]]


@pytest.mark.slow
def test_every_experiment_runs_at_a_tiny_size(flags, tmp_path):
    cells = ["P-mcml-100", "P-svm", "RP-mcml-100", "D-mcml-100", "P-mcml", "base", "*-dictionary"]
    reproduce.main([*flags(tmp_path), "--tsne", "--only", *cells, "swiss-roll"])
    written = {path.parent.name for path in tmp_path.glob("*/*.json")}
    assert written == {experiment.name for experiment in reproduce.EXPERIMENTS}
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
    monkeypatch.delattr("experiments.harness.protocol.fit_and_vote")
    mnist.main(arguments)
    assert results(tmp_path / "mnist/P-mcml-100.json") == first and len(first[0]["loss"]) == 2


def test_two_objectives_of_one_name_are_told_apart(blobs):
    def weighted(weight):
        def objective(z, y, alpha, *, mask):
            return weight * core.mcml(z, y, alpha, mask=mask)

        return identity.own_code(TEmbedding(2, objective=objective), blobs[0])

    assert weighted(1) == weighted(1) != weighted(100)


def test_any_setting_can_be_recorded_and_is_told_from_another():
    values = [
        {"a": core.nca},
        {"a": core.cmm},
        np.zeros(5000),
        np.eye(1, 5000, 2500),
        np.float32(2),
        {3},
    ]
    assert len({json.dumps(identity.describe(value)) for value in values}) == len(values)


def test_only_that_matches_nothing_is_an_error_and_a_failure_keeps_its_traceback(flags, tmp_path):
    with pytest.raises(
        SystemExit, match=r"No cell matches --only P-mcl-100\. Did you mean P-mcml-100"
    ):
        mnist.main([*flags(tmp_path), "--only", "P-mcl-100"])
    with pytest.raises(SystemExit, match="No cell matches --only nothing"):
        reproduce.main([*flags(tmp_path), "--only", "nothing"])
    with pytest.raises(ValueError, match="does not fit"):
        mnist.main([*flags(tmp_path), "--only", "P-mcml-100", "--patch-size", "20"])
    with pytest.raises(SystemExit, match=r"run: 'nowhere\.npz' is not"):
        any_data.main([*flags(tmp_path), "--dataset", "nowhere.npz"])


def test_a_file_that_is_sorted_by_class_does_as_well_as_a_mixed_one(flags, tmp_path):
    data, accuracies = load_dataset("digits"), []
    test = {"test_images": data.test_images, "test_labels": data.test_labels[:, None]}
    for name, rows in (("mixed", slice(None)), ("sorted", data.train_labels.argsort())):
        train = {"train_images": data.train_images[rows], "train_labels": data.train_labels[rows]}
        np.savez(path := tmp_path / f"{name}.npz", **train, **test)
        any_data.main([*flags(tmp_path), "--dataset", str(path), "--patch-size", "4"])
        (record,) = (tmp_path / "run").glob(f"{name}-paper,*.json")
        accuracies.append(results(record)[0]["accuracy"])
    assert accuracies[1] > accuracies[0] - 5 > 75


def test_tsne_is_drawn_only_when_it_is_asked_for(flags, tmp_path):
    given = [*flags(tmp_path), "--dataset", "digits"]
    any_data.main(given)
    assert not (path := tmp_path / "run-digits-paper.png").exists()
    any_data.main([*given, "--tsne"])
    assert path.exists()


def test_a_quick_run_prints_the_figure_to_expect(tmp_path, monkeypatch, capsys):
    def recorded(accuracy, *arguments):
        opened([f"--cache-dir={tmp_path}", *arguments]).record(
            "cell", {}, [{"result": {"accuracy": accuracy}}]
        )
        return capsys.readouterr().out

    monkeypatch.setattr("experiments.harness.run.RESULTS", tmp_path / "published")
    quick = ["--quick", f"--output={tmp_path}"]
    assert "No figure to expect" in recorded(50, *quick)
    assert "xpect" not in recorded(80, "--publish")
    assert "The full size has accuracy 80.0. Expect worse" in recorded(50, *quick)
    recorded(55, "--publish", "--quick")
    assert re.search(
        r"accuracy 55.0 at this size.*full size has accuracy 80.0", recorded(50, *quick)
    )


def test_cells_that_differ_in_an_optimiser_or_a_map_are_told_apart(blobs):
    def name(**arguments):
        return identity.own_code(TEmbedding(2, **arguments), blobs[0])

    assert name(solver=optax.sgd(0.1)) == name(solver=optax.sgd(0.1)) != name(solver=optax.sgd(1.0))
    line = core.linear(2)
    bent = core.Map(line.init, lambda w, x: jax.numpy.tanh(line.apply(w, x)))
    assert name(map=core.Map(line.init, line.apply)) != name(map=bent)


def test_a_cells_schedule_does_not_depend_on_the_device(flags, tmp_path, monkeypatch):
    run = opened(["--cache-dir", str(tmp_path)])
    on_cpu = protocol.schedule_for(run, 50_000, False)
    monkeypatch.setattr("jtemb.core.hardware.platform", lambda: "gpu")
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert protocol.schedule_for(run, 50_000, False) == on_cpu == "pooled"


def test_a_share_of_the_labels_is_stratified():
    labels = np.repeat([0, 1, 2], [300, 90, 10])
    assert np.bincount(labels[stratified(labels, 0.1, 0)]).tolist() == [30, 9, 2]


def test_the_experiments_use_public_names():
    """But for plumbing."""
    public = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    private = set()
    for path in (ROOT / "experiments").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and re.match(r"jtemb\.", node.module):
                hidden = f"`{node.module}" not in public
                private |= {alias.name for alias in node.names if hidden}
    assert private == {
        "atomic_write",
        "cache_folder",
        "drops_damaged_programs",
        "fingerprint",
    }


def test_a_record_of_other_data_leaves_the_published_one_alone(tmp_path, digits, monkeypatch):
    def record_name(train_images, order):
        tests = {"test_images": digits[0][order], "test_labels": digits[1][order]}
        np.savez(tmp_path / "mnist.npz", train_images=train_images, train_labels=digits[1], **tests)
        places = [f"--{flag}={tmp_path}" for flag in ("data-dir", "cache-dir", "output")]
        run = opened(places)
        run.dataset("mnist")
        run.record("cell", {}, [{"result": {}}])
        assert run.figure("map").stem == f"test-map{run.suffix}"
        (path,) = (tmp_path / "test").iterdir()
        path.unlink()
        return path.stem

    first, other = record_name(digits[0], np.arange(9)), record_name(digits[0] // 2, np.arange(9))
    assert first.startswith("cell,data=") and other.startswith("cell,data=") and first != other
    monkeypatch.setitem(identity.PUBLISHED_DATA, "mnist", first.partition("=")[2])
    assert record_name(digits[0], np.arange(9)[::-1]) == "cell"
    assert record_name(digits[0], np.arange(8)) != "cell"


def test_cached_features_are_the_transformers_and_are_made_once(flags, tmp_path, monkeypatch):
    patches = PatchFeatures(16, patch_size=4, n_patches=2000, n_rounds=2, random_state=0)
    run = opened(flags(tmp_path))
    images = Split.of(run.dataset("mnist"))
    first = featured(run, images, patches)
    np.testing.assert_array_equal(first.x, patches.fit_transform(images.x))
    np.testing.assert_array_equal(first.test_x, patches.transform(images.test_x))
    monkeypatch.setattr(PatchFeatures, "encode", None)
    np.testing.assert_array_equal(featured(run, images, patches).x, first.x)


def test_the_tables_in_the_docs_are_the_records():
    for path, text in report.rendered_docs().items():
        assert path.read_text(encoding="utf-8") == text, "run python -m experiments.report"


def test_the_pages_show_each_figure_and_no_other():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    shown = {x for page in pages for x in re.findall(r"figures/([\w.-]+)", page.read_text("utf-8"))}
    assert shown == {path.name for path in (ROOT / "docs/figures").iterdir()}


@pytest.mark.parametrize(
    "name",
    [
        "reproduce",
        "deep_usps",
        "deep_mnist",
        "semi_supervised",
        "beyond",
        "conv.__main__",
        "pretrained.__main__",
        "numeric",
        "unlabelled.__main__",
        "own_data",
        "duplicates",
        "privacy",
        "validation",
        "tables",
        "benchmarks.__main__",
        "device_check",
        "gradients",
    ],
)
def test_listing_the_cells_needs_no_data_and_writes_nothing(name, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr("experiments.harness.run.load_dataset")
    import_module(f"experiments.{name}").main(["--list", "--data-dir", str(tmp_path)])
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) > 2 and not list(tmp_path.iterdir())
    if name == "reproduce":
        (line,) = (x for x in lines if x.startswith("cifar10 P-mcml-100 "))
        assert re.search(r"\d min .* GiB on .* min of features", line)


def test_only_publishing_writes_into_the_checkout(capsys):
    assert opened([]).results == Path("output/full") == opened([]).figures
    assert opened(["--publish"]).results == ROOT / "experiments/results"
    quick = opened(["--publish", "--quick"])
    assert (quick.results, quick.figures) == (
        ROOT / "experiments/results/quick",
        Path("output/quick"),
    )
    with pytest.raises(SystemExit):
        opened(["--publish", "--tiny"])
    assert "--publish rules out" in capsys.readouterr().err


def test_recipes_of_ones_own_are_compared_with_the_first(flags, tmp_path, monkeypatch, capsys):
    (tmp_path / "my_recipes.py").write_text(
        "from sklearn.pipeline import make_pipeline\n"
        "from jtemb import NeighborClassifier, TEmbedding\n"
        "line = TEmbedding(1, objective='pca')\n"
        "def pixels():\n"
        "    return make_pipeline(TEmbedding(8, objective='pca'), NeighborClassifier(3))\n",
        encoding="utf-8",
    )
    monkeypatch.syspath_prepend(tmp_path)
    given = [*flags(tmp_path), "--dataset", "digits", "--seeds", "3", "--recipe", "paper"]
    any_data.main([*given, "my_recipes:line", "my_recipes:pixels"])
    printed = capsys.readouterr().out
    paper, line, pixels = (
        results(tmp_path / f"run/digits-{name},seeds=3.json")
        for name in ("paper", "my_recipes.line", "my_recipes.pixels")
    )
    of_seeds = ttest_rel(*([x["accuracy"] for x in runs] for runs in (line, paper)))
    low, high = map(float, re.search(r"line .* (\S+) to (\S+) \| worse", printed).groups())
    assert low < of_seeds.confidence_interval().low < of_seeds.confidence_interval().high < high
    assert {x["k"] for x in pixels} == {3}
    assert str(tmp_path / "run") in printed and len(list(tmp_path.glob("*comparison*"))) == 2
    for wrong, message in {"papr": "Did you mean paper", "my_recipes:x": "Cannot load"}.items():
        with pytest.raises(SystemExit, match=message):
            any_data.main([*given, wrong])
