import sys
from importlib import import_module, invalidate_caches

import pytest

from experiments import mnist
from experiments.harness import sources
from experiments.harness.experiment import Experiment
from experiments.harness.run import ROOT
from experiments.harness.sources import files_behind
from jtemb import PatchFeatures

EXPERIMENT = """
from .defaults import width

def cells(run):
    run.repeated("cell", {}, lambda seed: {"width": width()}, 1)
"""


@pytest.fixture
def run_with(tmp_path, monkeypatch, capsys):
    """Runs an experiment as a new process would, with this text in a module that it imports."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (package := tmp_path / "my_study").mkdir()
    (package / "__init__.py").touch()
    (package / "study.py").write_text(EXPERIMENT, encoding="utf-8")

    def run(defaults):
        (package / "defaults.py").write_text(defaults, encoding="utf-8")
        invalidate_caches()
        sources._source.cache_clear()
        try:
            experiment = Experiment("study", "", import_module("my_study.study").cells)
            experiment.cells(
                experiment.open(experiment.parse([f"--{x}={tmp_path}" for x in PLACES]))
            )
        finally:
            for name in [name for name in sys.modules if name.startswith("my_study")]:
                del sys.modules[name]
        return capsys.readouterr().out

    return run


PLACES = ("cache-dir", "output")


def test_a_changed_default_is_run_again_and_a_changed_comment_is_not(run_with):
    assert "computed" in run_with("def width(n=3):\n    print('computed')\n    return n")
    reworded = 'def width(n = 3):\n    """Wide."""\n    print("computed")  # why\n\n    return n'
    assert run_with(reworded) == 'study cell: {"width": 3.0}\n'
    assert '{"width": 4.0}' in run_with(reworded.replace("3", "4"))


def test_another_version_of_a_library_is_run_again(run_with, monkeypatch):
    defaults = "def width():\n    print('computed')\n    return 1"
    assert "computed" in run_with(defaults) and "computed" not in run_with(defaults)
    monkeypatch.setattr(sources, "_version", lambda name: "99")
    assert "computed" in run_with(defaults)


def test_a_cell_hangs_on_the_library_and_its_features_on_their_own_code():
    cell, features = files_behind(mnist.main.cells), files_behind(PatchFeatures())
    recipes, encoding = ROOT / "jtemb/embedding/recipes.py", ROOT / "jtemb/core/patches/encoding.py"
    assert {recipes, encoding, ROOT / "experiments/harness/protocol.py"} < cell
    assert encoding in features and recipes not in features
    assert ROOT / "experiments/cifar10.py" not in cell
    assert not [path for path in cell if "site-packages" in path.parts]
