import base64
import io
import re
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient
from PIL import Image

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
# The notebooks are kept with MNIST's outputs, and tested on these, which need no download.
SMALL = {
    "1": ("glyphs", 60),
    "2": ("glyphs", 1000),
    "3": ("digits", 400),
    "4": ("glyphs", 400),
    "5": ("digits", 500),
    "6": ("glyphs", 1000),
    "7": ("glyphs", 600),
}
# What each notebook's text says of its results, in its own variables.
CLAIMS = {
    "1": "right.passed and list(wrong.failed) == ['alpha']",
    "2": "accuracy > 0.5 and features.shape == (1000, 512)",
    "3": "abs(leads[2][0]) < 2 and leads[2][1] > 2.5 and leads[16][0] < 0"
    " and control[1].mean() > max(x[:, 1].mean(axis=1).max() for x in found.values())",
    "4": "accuracy > 0.9 and answers['unfamiliar'][3:].all() and (work / 'report.html').exists()"
    " and sorted(Path(x).stem for x in suspects['item'][:3]) == ['0', '1', '2']",
    "5": "check.passed and min(ours.mean(), theirs.mean()) > 75",
    "6": "(jax.vmap(log_share)(changed, eights) >= jax.vmap(log_share)(new, eights)).all()"
    " and (said == 8).all()",
    "7": "accuracy > 0.85",
}


def small(path):
    notebook, n_set = nbformat.read(path, as_version=4), 0
    for cell in notebook.cells:
        setting = f"DATA, N_IMAGES = {SMALL[path.name[0]]}"
        cell.source, n = re.subn(r'DATA, N_IMAGES = "mnist", \d+', setting, cell.source)
        n_set += n
    assert n_set == 1
    return notebook


def figures(notebook):
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", []))
    pictures = filter(None, (output.get("data", {}).get("image/png") for output in outputs))
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(x))).convert("L")) for x in pictures]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_notebook_is_kept_with_small_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    assert figures(notebook) and path.stat().st_size < 200_000
    assert "%pip install" in notebook.cells[1].source
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")


def first_cell(monkeypatch, before, after, driver):
    """Runs it on a made-up machine, and returns what pip was asked for."""
    asked = []

    def installed():
        packages = (after if asked else before).items()
        return [SimpleNamespace(name=name, version=version) for name, version in packages]

    monkeypatch.setattr("importlib.metadata.distributions", installed)
    monkeypatch.setattr("shutil.which", lambda name: driver)
    (source,) = {nbformat.read(path, as_version=4).cells[1].source for path in NOTEBOOKS}
    exec(re.sub(r"%pip install --quiet (.*)", r"pip(f\1)", source), {"pip": asked.append})
    return asked


@pytest.mark.parametrize(
    ("driver", "plugin", "wanted"),
    [
        (None, "", "jtemb"),
        ("nvidia-smi", "", "jtemb[cuda]"),
        ("nvidia-smi", "jax_cuda13_plugin", "jtemb[cuda13]"),
    ],
)
def test_the_first_cell_installs_what_the_hardware_needs(
    driver, plugin, wanted, monkeypatch, capsys
):
    monkeypatch.delitem(sys.modules, "jtemb", raising=False)
    before = {"numpy": "2.2", plugin: "0.10.2"}
    (asked,) = first_cell(monkeypatch, before, before | {"jtemb": "1"}, driver)
    assert asked.startswith(f"{wanted} @ file://") and " x cpu" in capsys.readouterr().out
    assert first_cell(monkeypatch, {"jtemb": "1"}, {}, driver) == []
    with pytest.raises(SystemExit, match="Restart the kernel"):
        first_cell(monkeypatch, before, before | {"jtemb": "1", "numpy": "2.4"}, driver)
    with pytest.raises(SystemExit, match="was not installed"):
        first_cell(monkeypatch, before, before, driver)


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_notebook_runs_and_shows_what_it_says(path, tmp_path):
    notebook = small(path)
    kept = figures(notebook)
    inks = [(figure < 250).mean() for figure in kept]
    if path.stem == "2-tour":
        inks[-1] = 0.06  # The drawn digits' clusters are far tighter than MNIST's.
    notebook.cells.append(nbformat.v4.new_code_cell(f"assert {CLAIMS[path.name[0]]}"))
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    for drawn, before, ink in zip(figures(notebook), kept, inks, strict=True):
        assert drawn.shape == pytest.approx(before.shape, rel=0.1)
        assert (drawn < 250).mean() == pytest.approx(ink, rel=0.3)


@pytest.mark.slow
def test_the_notebook_with_no_labels_holds_for_other_seeds(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    cells = [x for x in small(NOTEBOOKS[6]).cells if x.cell_type == "code"]
    # The page is only drawn, and takes no part in the labelling.
    code = "\n".join(x.source for x in cells[1:] if "jtemb.plot(" not in x.source)
    scores = []
    for seed in (1, 2, 3):
        seeded = code.replace("fit(folder)", f"fit(folder, seed={seed})")
        exec(seeded.replace("45).index", f"45, random_state={seed}).index"), names := {})
        assert names["model"][-1].report_["seed"] == seed
        scores.append(names["accuracy"])
    plt.close("all")
    assert np.mean(scores) > 0.85 and min(scores) > 0.8
