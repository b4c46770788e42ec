"""The accuracy that `fit` reports is the one that people then get."""

import shutil
import time

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

import jtemb
from jtemb.model.budget import MEASURING, SEARCHING, Budget
from jtemb.model.duplicates import near_duplicates
from jtemb.model.scores import accuracy_report, advice, score_report


def copies(values, labels):
    return near_duplicates(values, labels).copy


def test_near_identical_items_with_random_labels_score_chance(command, rng, tmp_path):
    x = rng.normal(size=(50, 8)).repeat(6, axis=0) + rng.normal(size=(300, 8)) / 50
    table = pd.DataFrame(x).assign(y=rng.integers(3, size=50).repeat(6))
    table.to_csv(tmp_path / "t.csv", index=False)
    flags = ("--label", "y", "--map", "linear", "--beta", 0.01, "--dimensions", 2, "--json")
    report = command("fit", tmp_path / "t.csv", "-o", tmp_path / "m", *flags)
    # The interval is that of 50 draws. That of 300 would be 0.11 wide.
    assert report["held_out"]["accuracy"] < 0.55 and np.ptp(report["held_out"]["interval"]) > 0.22
    assert "300 items have near-duplicates" in command.notes and "largest class" in command.notes


def test_copies_are_joined_but_not_tight_classes_or_plain_neighbours(rng):
    shots = rng.random((40, 12, 12, 3)).repeat(6, axis=0) + rng.normal(size=(240, 12, 12, 3)) / 30
    shots[1] = shots[0] + 1e-4
    groups = copies(shots, np.arange(240) // 6 % 4)
    assert list(pd.factorize(groups)[0]) == list(np.arange(240) // 6)
    assert len(set(copies(shots, np.arange(240) // 6))) == 239
    assert len(set(copies(rng.normal(size=(240, 8)), np.arange(240) % 4))) > 230


def test_coarse_rows_repeat_freely(rng):
    x, y = rng.integers(2, size=(200, 3)), rng.integers(2, size=200)
    mixed = np.column_stack([rng.integers(2, size=(200, 4)).repeat(3, axis=1), rng.random(200)])
    assert len(set(copies(x, y))) == len(set(copies(mixed, y))) == 200


def test_a_test_folder_is_measured_on_and_never_stored(command, folder, tmp_path):
    shutil.copytree(folder, tmp_path / "set/train")
    for path in sorted((tmp_path / "set/train").glob("*/*.png"))[::5]:
        (tmp_path / "set/test" / path.parent.name).mkdir(parents=True, exist_ok=True)
        path.rename(tmp_path / "set/test" / path.parent.name / path.name)
    flags = ("--atoms", 16, "--patch-size", 4, "--no-contrast", "--pool-grid", 2, "--json")
    report = command("fit", tmp_path / "set", "-o", tmp_path / "m", *flags)
    assert "3 classes: " in command.notes and "=1+1 (21)" in command.notes
    again = command("evaluate", tmp_path / "m", tmp_path / "set", "--json")
    assert again.items() >= report["held_out"].items() and again["given_to_fit"] == 0
    assert len(jtemb.load(tmp_path / "m")[-1].labels()) == report["items"] - again["n"]


def test_an_untidy_table_is_fitted_with_notes(command, blobs, tmp_path):
    table = pd.DataFrame(blobs[0][:, :3], columns=list("abc")).assign(
        id=range(1001, 1121), soil=["wet", "dry"] * 60, kind=blobs[1].astype(str)
    )
    table.loc[::10, "c"], table.loc[5, "c"], table.loc[7, "kind"] = np.nan, -9999, "22"
    table.to_csv(tmp_path / "t.csv", index=False)
    report = command("fit", tmp_path / "t.csv", "--label", "kind", "-o", tmp_path / "m", "--json")
    for said in ("Row 6, column 'c'", "Filled 12 missing", "'id' is left out", "slips: '22'"):
        assert said in command.notes
    assert report["held_out"]["balanced_accuracy"] > 0.9
    later = table.drop(columns="id").assign(soil="icy").rename(columns={"kind": "Kind"})
    later.to_csv(tmp_path / "later.csv", index=False)
    printed = command("evaluate", tmp_path / "m", tmp_path / "later.csv")
    assert "'icy'" in command.notes and printed.splitlines()[-5].split() == ["0", "1", "2", "22"]
    assert np.mean(jtemb.load(tmp_path / "m").predict(table) == table["kind"]) > 0.9


def test_scores_and_advice():
    correct = np.arange(40) < 31
    expected = binomtest(31, 40).proportion_ci(method="wilson")
    assert accuracy_report(correct)["interval"] == pytest.approx(list(expected))
    truth = np.array(["a"] * 90 + ["b"] * 10)
    lazy, good = score_report(np.full(100, "a"), truth), score_report(np.roll(truth, 1), truth)
    assert (lazy["accuracy"], lazy["balanced_accuracy"], lazy["recall"]["b"]) == (0.9, 0.5, 0)

    def said(held_out, raw):
        fixed = {"skewed": True, "largest_class": 0.9, "picked": {}}
        return " ".join(advice({"held_out": held_out, "raw_knn": raw, **fixed}))

    assert "largest class" in said(lazy, lazy) and "raw data" in said(good, good)
    assert said(good, lazy) == ""


def test_trials_end_long_before_the_time_limit(monkeypatch):
    budget, started = Budget(100), time.monotonic()
    monkeypatch.setattr(time, "monotonic", lambda: started + 50)
    assert budget.spent(SEARCHING) and not budget.spent(MEASURING) and budget.cut_short
