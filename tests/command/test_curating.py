"""Probabilities, audit, suggest, add and numeric targets, through the command."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import jtemb
from jtemb.model import adding
from tests.command.conftest import CLASSES

pytestmark = pytest.mark.slow

OLD_MODEL = Path(__file__).parents[1] / "model/formats/version-1.jtemb"


def write_digits(root, digits, wanted, name):
    (root / name).mkdir(parents=True)
    for number, image in enumerate(digits[0][digits[1] == wanted]):
        Image.fromarray(image * 15).save(root / name / f"{number:03}.png")
    return root


def test_predict_flags_a_digit_that_the_model_never_saw(command, model, folder, digits, tmp_path):
    own = pd.DataFrame(command("predict", model, folder, "--json"))
    other = pd.read_csv(
        io.StringIO(command("predict", model, write_digits(tmp_path, digits, 4, "x")))
    )
    assert own["unfamiliar"].mean() < 0.1 and other["unfamiliar"].mean() > 0.6
    assert other["probability"].mean() < own["probability"].mean() <= 1


def test_audit_puts_wrong_labels_first_and_names_copies(command, sloppy, tmp_path):
    data = shutil.copytree(sloppy[0], tmp_path / "data")
    original = sorted((data / CLASSES[2]).iterdir())[5]
    shutil.copy(original, original.with_name("copy.png"))
    flags = ("--atoms", 16, "--patch-size", 4, "--no-contrast", "--pool-grid", 4)
    command("fit", data, "-o", tmp_path / "m", *flags)
    table = pd.DataFrame(command("audit", tmp_path / "m", "--json", "--sheet", tmp_path / "s.png"))
    assert list(table) == ["item", "label", "suggested", "score", "duplicate_of"]
    # A true zero that lies beside the three moved ones is about as suspect as the third.
    first = table[:4].set_index("item")
    assert first["suggested"][sloppy[1]].tolist() == [CLASSES[0]] * 3
    twin = table.set_index("item")["duplicate_of"][f"{CLASSES[2]}/copy.png"]
    assert twin == f"{CLASSES[2]}/{original.name}" and Image.open(tmp_path / "s.png").width > 400


def test_suggest_skips_what_the_model_stores(command, model, folder, digits, tmp_path):
    assert "already stores" in command("suggest", model, folder, status=1)
    data = write_digits(shutil.copytree(folder, tmp_path / "data"), digits, 8, "new")
    rows = command("suggest", model, data, "-n", 5, "--json", "--sheet", tmp_path / "s.png")
    assert len({row["file"] for row in rows}) == 5 and all(
        row["file"][:4] == "new/" for row in rows
    )


def test_add_stores_a_new_class_once_and_mends_labels(command, model, sloppy, digits, tmp_path):
    path, data = (
        shutil.copy(model, tmp_path / "m"),
        write_digits(tmp_path / "new", digits, 4, "four"),
    )
    n, before = len(list(data.glob("*/*"))), jtemb.load(path)
    assert command("add", path, data, "--json")["new_classes"] == ["four"]
    assert command("add", path, data, "--json")["already_stored"] == n
    after = jtemb.load(path)
    assert len(after[-1].items_["name"]) == len(before[-1].items_["name"]) + n
    said = pd.DataFrame(command("predict", path, data, "--json"))
    recall = command("evaluate", path, "--json")["recall"]["four"]
    assert (said["label"] == "four").all() and recall > 0.9
    assert command("search", path, data / "four/003.png", "--json")[0]["match"] == "four/003.png"
    assert command("add", path, sloppy[0], "-o", tmp_path / "other", "--json")["relabelled"] == 3
    assert {row["item"][-7:] for row in command("audit", tmp_path / "other", "--json")[:12]} >= {
        name[-7:] for name in sloppy[1]
    }
    command("plot", tmp_path / "other", data, "-o", tmp_path / "map.html")


def test_add_does_not_undo_another_add(command, model, digits, tmp_path, monkeypatch):
    path, add = shutil.copy(model, tmp_path / "m"), adding.embed_items

    def meanwhile(*arguments, **options):
        path.write_bytes(b"another command's model")
        return add(*arguments, **options)

    monkeypatch.setattr(adding, "embed_items", meanwhile)
    assert "changed" in command("add", path, write_digits(tmp_path / "d", digits, 4, "4"), status=1)
    assert path.read_bytes() == b"another command's model"


def test_an_old_model_serves_what_it_can_and_says_what_it_cannot(command, digits, tmp_path):
    path, data = shutil.copy(OLD_MODEL, tmp_path / "m"), tmp_path / "d.npz"
    np.savez(data, images=digits[0][-30:], labels=digits[1][-30:])
    row = command("predict", path, data, "--json")[0]
    assert row["probability"] is row["unfamiliar"] is None and "Fit it again" in command.notes
    assert "not calibrated" in command("audit", path, status=1)
    assert len(command("suggest", path, data, "-n", 2, "--json")) == 2
    command("plot", path, data, "-o", tmp_path / "map.html")
    assert command("add", path, data, "--json")["items"] == len(jtemb.load(path)[-1].labels())


def test_values_through_every_verb(command, height_model, plants, tmp_path):
    table = pd.read_csv(plants)
    scored = command("evaluate", height_model, plants, "--json")
    said = pd.DataFrame(command("predict", height_model, plants, "--json"))
    assert list(said) == ["row", "value", "low", "high", "unfamiliar"] and scored["r2"] > 0.95
    error = (said["value"] - table["height"]).abs().mean()
    assert scored["mean_absolute_error"] == pytest.approx(error, rel=1e-3)
    table.to_csv(tmp_path / "commas.csv", sep=";", decimal=",", index=False)
    assert command("evaluate", height_model, tmp_path / "commas.csv", "--json") == scored
    table.loc[7, "height"] = 500
    table.to_csv(tmp_path / "slip.csv", index=False)
    assert (
        command("add", height_model, tmp_path / "slip.csv", "-o", tmp_path / "m", "--json")[
            "relabelled"
        ]
        == 1
    )
    assert command("audit", tmp_path / "m", "--json")[0]["item"] == "8"
    assert "R²" in command("plot", height_model, plants, "-o", tmp_path / "map.png")


def test_distinct_numbers_as_labels_point_to_values(command, plants, tmp_path):
    message = command("fit", plants, "--label", "b", "-o", tmp_path / "m", status=1)
    assert "--target values" in message.splitlines()[-1]
    flags = ("--label", "kind", "--target", "values", "-o", tmp_path / "m")
    assert "ten numbers" in command("fit", plants, *flags, status=1)


def test_a_folder_by_a_measured_value(command, folder, tmp_path):
    names = [path.relative_to(folder).as_posix() for path in folder.glob("*/*")]
    ink = [np.asarray(Image.open(folder / name)).mean() for name in names]
    pd.DataFrame({"file": names, "ink": ink}).to_csv(tmp_path / "ink.csv", index=False)
    flags = ("--labels", tmp_path / "ink.csv", "--target", "values", "--atoms", 16, "--no-contrast")
    assert command("fit", folder, "-o", tmp_path / "m", *flags, "--json")["held_out"]["r2"] > 0.5
