import csv
import io
import os
import shutil
import signal

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import jtemb
from jtemb.model import learning
from tests.command.conftest import CLASSES

SMALL = ("--atoms", 16, "--patch-size", 4, "--no-contrast", "--pool-grid", 2)


@pytest.mark.slow
def test_two_layers_can_be_asked_for_and_reused(command, folder, tmp_path):
    flags = ("--pool-grid", 4, "--json", "-o", tmp_path / "model")
    report = command("fit", folder, "--layers", 2, "--symmetry", "none", "--atoms", 8, *flags)
    assert report["held_out"]["accuracy"] > 0.8
    assert (report["picked"]["layers"], report["picked"]["symmetry"]) == (2, "none")
    again = ("fit", folder, "--dictionary-from", tmp_path / "model", *flags)
    assert "has 2 layer(s)" in command(*again, "--layers", 1, status=1)
    picked = command(*again, "--symmetry", "mirror")["picked"]
    assert (picked["layers"], picked["symmetry"], picked["atoms"]) == (2, "mirror", 8)
    assert "--patch-size" in command(
        "fit", folder, "--layers", 2, "--patch-size", 4, *flags, status=1
    )


def test_fit_reports_on_every_labelled_item_and_then_uses_everything(command, model, folder):
    neighbors, n = jtemb.load(model)[-1], len(list(folder.glob("*/*")))
    report = neighbors.report_
    assert report["held_out"]["n"] == report["raw_knn"]["n"] == len(neighbors.labelled()[0]) == n
    low, high = report["held_out"]["interval"]
    assert 0.5 < low < report["held_out"]["accuracy"] <= high and report["refitted_on_everything"]
    assert command("evaluate", model, "--json").items() >= report["held_out"].items()


def test_evaluate(command, model, folder, tmp_path):
    shutil.copytree(folder, tmp_path / "data")
    stray = next((tmp_path / "data" / CLASSES[0]).iterdir())
    stray.rename(tmp_path / "data" / CLASSES[1] / stray.name)
    result = command("evaluate", model, tmp_path / "data", "--json", "--sheet", tmp_path / "s.png")
    assert result["classes"] == CLASSES and result["confusion"][1][0] == 1
    assert np.sum(result["confusion"]) == result["n"] == result["given_to_fit"]
    assert result["mistakes"] == [
        {"name": f"{CLASSES[1]}/{stray.name}", "label": CLASSES[1], "predicted": CLASSES[0]}
    ]
    assert Image.open(tmp_path / "s.png").width > 400
    assert "Confusion matrix" in command("evaluate", model, folder)


def test_predictions_stay_text_in_a_spreadsheet(command, model, folder):
    header, *rows = csv.reader(io.StringIO(command("predict", model, folder)))
    assert header == ["file", "label", "probability", "unfamiliar"]
    assert rows[-1][0].startswith("'=1+1/") and rows[-1][1] == "'=1+1"
    assert command("predict", model, folder, "--json")[-1]["label"] == "=1+1"


def test_embed_gives_the_same_points_as_csv_and_npy(command, model, folder, tmp_path):
    command("embed", model, folder, "-o", tmp_path / "z.npy")
    table = pd.read_csv(io.StringIO(command("embed", model, folder)))
    np.testing.assert_allclose(table.iloc[:, 1:], np.load(tmp_path / "z.npy"), rtol=1e-5)


def test_search_finds_a_stored_image_first(command, model, folder, tmp_path):
    query = next((folder / CLASSES[0]).iterdir())
    found = command("search", model, query, "-k", 3, "--json", "--sheet", tmp_path / "s.png")
    assert found[0]["match"] == f"{CLASSES[0]}/{query.name}" and found[0]["distance"] < 1e-3
    assert [match["label"] for match in found] == CLASSES[:1] * 3 and (tmp_path / "s.png").exists()


def test_plot_scores_only_held_out_points(command, model, folder, tmp_path):
    result = command("plot", model, folder, "-o", tmp_path / "map.png", "--json")
    assert result["held_out"]["n"] == len(list(folder.glob("*/*")))
    assert result["held_out"]["accuracy"] > 0.8 and Image.open(tmp_path / "map.png").width > 400
    command("plot", model, folder, "-o", tmp_path / "map.html")
    assert "<script>alert" not in (tmp_path / "map.html").read_text(encoding="utf-8")


def test_a_time_limit_leaves_a_working_private_model(command, folder, tmp_path):
    path = tmp_path / "m"
    report = command(
        "fit", folder, "-o", path, *SMALL, "--time-limit", 0, "--no-store-items", "--json"
    )
    assert report["cut_short"] and not report["refitted_on_everything"]
    assert command("search", path, folder, "--json")[0]["match"] == "mean 1"
    assert b".png" not in path.read_bytes()
    assert not {"name", "thumbnail", "sketch", "features"} & jtemb.load(path)[-1].items_.keys()


def test_ctrl_c_leaves_a_working_model(command, folder, tmp_path, monkeypatch):
    def interrupted_here(*arguments, compare=learning.compare, **options):
        os.kill(os.getpid(), signal.SIGINT)
        return compare(*arguments, **options)

    monkeypatch.setattr(learning, "compare", interrupted_here)
    assert "Stopped early" in command("fit", folder, "-o", tmp_path / "m", *SMALL)
    assert command("evaluate", tmp_path / "m", folder, "--json")["accuracy"] > 0.9


def test_a_dictionary_is_reused_or_sees_more_images(command, model, folder, tmp_path, rng):
    grid = jtemb.load(model)[0].pool_grid
    command("fit", folder, "-o", tmp_path / "a", "--dictionary-from", model, "--pool-grid", grid)
    np.testing.assert_array_equal(jtemb.load(tmp_path / "a")[0].atoms_, jtemb.load(model)[0].atoms_)
    np.savez(tmp_path / "more.npz", images=np.full((900, 8, 8), 240, np.uint8))
    command("fit", folder, "-o", tmp_path / "b", *SMALL, "--unlabeled", tmp_path / "more.npz")
    assert jtemb.load(tmp_path / "b")[0].whitening_mean_.min() > 0.9


@pytest.mark.slow
def test_a_table_with_unlabelled_rows_and_reordered_columns(command, blobs, tmp_path):
    table = pd.DataFrame(blobs[0], columns=list("abcdef")).assign(kind=blobs[1].astype(str))
    table.loc[:9, "kind"] = ""
    table.to_csv(tmp_path / "t.csv", sep=";", decimal=",", index=False)
    table[list("fedcba")].to_csv(tmp_path / "new.csv", index=False)
    report = command("fit", tmp_path / "t.csv", "--label", "kind", "-o", tmp_path / "m", "--json")
    assert (
        report["unlabelled"] == 10
        and report["held_out"]["accuracy"] > report["raw_knn"]["accuracy"]
    )
    predicted = command("predict", tmp_path / "m", tmp_path / "new.csv", "--json")
    assert [row["row"] for row in predicted[:2]] == [1, 2]
    assert np.mean([int(row["label"]) for row in predicted] == blobs[1]) > 0.95


def test_mistakes_are_one_line(command, model, folder, tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n1,2\n")
    mistakes = {
        ("fit", tmp_path / "nowhere", "-o", tmp_path / "m"): "does not exist",
        ("fit", folder, "-o", tmp_path): "is a folder",
        ("fit", tmp_path / "t.csv", "-o", tmp_path / "m"): "--label",
        ("fit", tmp_path / "t.csv", "-o", tmp_path / "t.csv"): "is an input",
        ("predict", model, tmp_path / "t.csv"): "reads images",
        ("predict", tmp_path / "t.csv", folder): "not a jtemb model",
        ("plot", model, folder, "-o", "map.gif"): ".png or .html",
    }
    for arguments, cause in mistakes.items():
        message = command(*arguments, status=1)
        assert cause in message and message.count("\n") == 1
    (tmp_path / "t.csv").write_text("a,b\n" + "".join(f"{n / 7},x\n" for n in range(20)))
    one_class = ("fit", tmp_path / "t.csv", "--label", "b", "-o", tmp_path / "m")
    assert "two or more" in command(*one_class, status=1)
    assert "--bogus" in command("fit", "--bogus", status=2)
