"""Copies stay on one side of every split, and `audit` lists only plain duplicates."""

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage
from sklearn.datasets import load_digits, load_wine
from sklearn.neighbors import KNeighborsClassifier

import jtemb
from experiments import duplicates as planted
from jtemb.model.duplicates import near_duplicates
from tests.model.conftest import SMALL, write_images

pytestmark = pytest.mark.slow


def scenes(rng, n):
    smooth = ndimage.gaussian_filter(rng.normal(size=(n, 32, 40, 3)), (0, 1.5, 1.5, 1))
    return (128 + 40 * smooth / smooth.std()).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("as_text", [False, True])
def test_repeated_rows_of_digits_with_random_labels_score_chance(rng, as_text):
    rows = pd.DataFrame(rng.integers(10, size=(100, 4))).assign(y=rng.integers(2, size=100))
    table = pd.concat([rows.map("c{}".format) if as_text else rows] * 3).sample(
        frac=1, random_state=0
    )
    assert jtemb.fit(table, label="y")[-1].report_["held_out"]["accuracy"] < 0.63


def test_a_table_of_24_possible_rows_reports_what_new_rows_get(rng):
    codes, by_row = rng.integers((2, 3, 4), size=(1500, 3)), rng.integers(2, size=(2, 3, 4))
    table, y = pd.DataFrame(codes).map("c{}".format), by_row[*codes.T] ^ (rng.random(1500) < 0.1)
    model = jtemb.fit(table[:500], y[:500])
    assert abs(jtemb.evaluate(model)["accuracy"] - model.score(table[500:], y[500:])) < 0.04
    assert (jtemb.audit(model)["duplicate_of"] == "").all()


def test_mirror_images_and_half_turns_with_random_labels_score_chance(rng):
    pictures, y = scenes(rng, 80), rng.integers(2, size=80)
    images = np.vstack([pictures, pictures[:, :, ::-1], pictures[:, ::-1, ::-1]])
    model = jtemb.fit(images, np.tile(y, 3), atoms=16, layers=1)
    assert jtemb.evaluate(model)["accuracy"] < 0.65 and len(set(model[-1].items_["copy"])) == 80
    jtemb.add(model, pictures[:, ::-1], y)
    assert jtemb.evaluate(model)["accuracy"] < 0.65 and len(set(model[-1].items_["copy"])) == 80


def test_an_image_is_found_however_it_was_saved_again(rng):
    images, originals, changes = planted.planted_images(scenes(rng, 200))
    found = near_duplicates(images, np.zeros(len(images), int))
    folds, audit = (planted.scores(numbers, originals, changes) for numbers in found)
    assert folds["recall"] == 100 == audit["precision"] and audit["recall"] > 80


def test_rounded_copies_are_duplicates_and_rows_of_one_day_are_not(rng):
    table = pd.DataFrame(rng.normal(size=(600, 3)), columns=list("abc")).assign(
        day=pd.Timestamp(2024, 1, 1) + pd.to_timedelta(rng.integers(200, size=600), "D"),
        shop=rng.choice(list("pqrst"), 600),
    )
    copies = table[:20].round({"a": 2, "b": 2, "c": 2})
    found = jtemb.audit(jtemb.fit(pd.concat([table, copies], ignore_index=True)))
    assert sorted(found.index) == [*range(20), *range(600, 620)]


def test_a_test_folder_is_measured_without_the_copies_of_training_images(rng, tmp_path, capsys):
    pictures, y = scenes(rng, 100), rng.integers(2, size=100)
    write_images(tmp_path / "train", pictures[:60], y[:60])
    write_images(tmp_path / "test", np.vstack([pictures[:60, :, ::-1], pictures[60:]]), y)
    report = jtemb.fit(tmp_path, **SMALL)[-1].report_["held_out"]
    assert report["n"] == 40 and "60 test items have a copy" in capsys.readouterr().err


def accuracy_of_map(x, y, new_x, new_y):
    flat = jtemb.preset("map", random_state=0).fit(x)
    first = np.unique(x, axis=0, return_index=True)[1]
    vote = KNeighborsClassifier(5).fit(flat.transform(x[first]), y[first])
    return vote.score(flat.transform(new_x), new_y)


def test_in_the_map_a_copy_is_no_neighbour():
    x, y = load_digits(return_X_y=True)
    once, often = (
        accuracy_of_map(x[:250].repeat(n, axis=0), y[:250].repeat(n), x[250:], y[250:])
        for n in (1, 20)
    )
    assert often > once - 0.04 > 0.7


def test_the_map_takes_columns_in_any_units():
    x, y = load_wine(return_X_y=True)
    assert accuracy_of_map(x[::2], y[::2], x[1::2], y[1::2]) > 0.9


def test_a_warm_start_holds_the_steps_before_it(tmp_path):
    x = load_digits().data
    jtemb.save(flat := jtemb.preset("map", random_state=0).fit(x[:600]), tmp_path / "map")
    before, axes = flat.transform(x[1200:]), flat[0].components_
    for model in (flat, jtemb.load(tmp_path / "map")):
        model.set_params(embedding__warm_start=True).fit_transform(x[600:1200])
        np.testing.assert_array_equal(model[0].components_, axes)
        y = load_digits().target[1200:]
        assert KNeighborsClassifier().fit(before, y).score(model.transform(x[1200:]), y) > 0.65
