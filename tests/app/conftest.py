import json

import pytest
from PIL import Image

from jtemb.cli import run

CLASSES = ["$\\frac$", "<script>alert(1)<b>", "=1+1"]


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
