import json
import shutil
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import jtemb
from jtemb.cli import run

CLASSES = ["$\\frac$", "<script>alert(1)<b>", "=1+1"]


class Drawn(NamedTuple):
    table: pd.DataFrame
    model: Any
    page: Any
    path: Path


@pytest.fixture
def command(capsys):
    """Runs `jtemb`. What it last wrote to standard error is in `command.notes`."""

    def call(*arguments, status=0):
        code = run([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        call.notes = err
        assert code == status, err
        if status:
            assert out == "" and err.splitlines()[-1].startswith("jtemb: ")
            return err
        return json.loads(out) if "--json" in arguments else out

    return call


@pytest.fixture(scope="session")
def folder(tmp_path_factory, digits):
    root = tmp_path_factory.mktemp("pictures")
    for number, (image, label) in enumerate(zip(*digits, strict=True)):
        if label < 3:
            (root / CLASSES[label]).mkdir(exist_ok=True)
            Image.fromarray(image * 15).save(root / CLASSES[label] / f"{number:03}.png")
    return root


@pytest.fixture(scope="session")
def model(folder, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.jtemb"
    assert run(["fit", str(folder), "-o", str(path), "--atoms", "16", "--patch-size", "4"]) == 0
    return path


@pytest.fixture(scope="session")
def sloppy(folder, tmp_path_factory):
    """The folder with a few images under the wrong class, and those images' names."""
    root = shutil.copytree(folder, tmp_path_factory.mktemp("sloppy") / "data")
    moved = []
    for path in sorted((root / CLASSES[0]).iterdir())[:3]:
        moved.append(f"{CLASSES[1]}/{path.name}")
        path.rename(root / moved[-1])
    return root, moved


@pytest.fixture(scope="session")
def plants(blobs, tmp_path_factory):
    """A table with an identifier, a class and a measured height."""
    table = pd.DataFrame(blobs[0].round(3), columns=list("abcdef"))
    table.insert(0, "id", [f"<b>plant-{n:03}" for n in range(len(table))])
    table["kind"], table["height"] = np.array(CLASSES)[blobs[1]], (3 * table["a"] + 0.01).round(2)
    table.to_csv(path := tmp_path_factory.mktemp("plants") / "plants.csv", index=False)
    return path


@pytest.fixture(scope="session")
def height_model(plants):
    flags = ["--label", "height", "--target", "values", "--ignore", "kind"]
    path = plants.with_name("heights")
    assert run(["fit", str(plants), "-o", str(path), *flags]) == 0
    return path


@pytest.fixture(scope="session")
def pictures(model, sloppy, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "map.html"
    assert run(["plot", str(model), str(sloppy[0]), "-o", str(path)]) == 0
    return path


@pytest.fixture(scope="session")
def many(tmp_path_factory):
    """A table of 35 classes that overlap, with batch numbers that repeat."""
    rng, y = np.random.default_rng(0), np.arange(700) % 35
    x = 2 * rng.normal(size=(35, 6))[y] + rng.normal(size=(700, 6))
    table = pd.DataFrame(x, columns=list("abcdef")).assign(kind=[f"object {n}" for n in y])
    table["batch"] = [f"B{n % 120}" for n in range(700)]
    model = jtemb.fit(table, label="kind", ignore="batch", map="linear")
    path = tmp_path_factory.mktemp("many") / "map.html"
    jtemb.plot(model, table, show="batch").save(path)
    return path


@pytest.fixture(scope="session")
def diagnoses(tmp_path_factory):
    """A table with no id and with text cells, whose two classes overlap; its model and its page."""
    rng, is_ill = np.random.default_rng(0), np.arange(300) % 3 == 0
    table = pd.DataFrame(rng.normal(size=(300, 4)).round(2), columns=["age", "b", "c", "size"])
    table["size"] = (table["size"] + 2 * is_ill).round(2)
    table["margin"] = np.where(rng.random(300) < 0.3 + 0.4 * is_ill, "<b>rough", "=smooth")
    table["diagnosis"] = np.where(is_ill, "malignant", "benign")
    model = jtemb.fit(table, label="diagnosis", map="linear")
    page = jtemb.plot(model, table)
    page.save(path := tmp_path_factory.mktemp("diagnoses") / "map.html")
    return Drawn(table, model, page, path)


@pytest.fixture(scope="module", params=["chromium", "firefox-esr"])
def browser(request):
    from tests.command.browsing import launched

    with launched(request.param) as one:
        yield one


@pytest.fixture
def reading(browser):
    from tests.command.browsing import opened

    return partial(opened, browser)
