"""One model in Python and in the command, and figures that new data bears out."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import ndimage
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.datasets import load_breast_cancer
from sklearn.pipeline import make_pipeline

import jtemb
from jtemb.classify import cross_fit
from jtemb.model.duplicates import kept_together
from tests.model.conftest import make_blobs, write_images

pytestmark = pytest.mark.slow


def test_one_seed_gives_one_model_from_the_command_a_path_and_a_frame(command, tmp_path):
    x, y = make_blobs(90, 2, 0)
    table = pd.DataFrame(x.round(3), columns=list("hgfedcba")).assign(soil=["wet", "dry"] * 45, y=y)
    table.to_csv(path := tmp_path / "t.csv", index=False)
    report = command("fit", path, "--label", "y", "--seed", 3, "-o", tmp_path / "m", "--json")
    expected = jtemb.load(tmp_path / "m").predict_proba(table)
    for data in (path, table, jtemb.read(path, label="y")):
        model = jtemb.fit(data, seed=3, **({} if hasattr(data, "names") else {"label": "y"}))
        assert model[-1].report_["held_out"] == report["held_out"]
        np.testing.assert_array_equal(model.predict_proba(path), expected)
    assert jtemb.evaluate(model, path) == command("evaluate", tmp_path / "m", path, "--json")


def test_a_model_reads_pictures_in_any_form_as_the_command_does(command, three_digits, tmp_path):
    images, labels = three_digits
    command(
        "fit", write_images(tmp_path / "data", images, labels), "-o", tmp_path / "m", "--atoms", 16
    )
    large = images.repeat(2, axis=1).repeat(2, axis=2)
    files = sorted(write_images(tmp_path / "large", large, 0 * labels).glob("*/*"))
    command("embed", tmp_path / "m", tmp_path / "large", "-o", tmp_path / "z.npy")
    model, pictures = jtemb.load(tmp_path / "m"), list(map(Image.fromarray, large))
    for data in (tmp_path / "large", files, pictures, [Image.open(x) for x in files], large):
        np.testing.assert_allclose(
            model[:-1].transform(data), np.load(tmp_path / "z.npy"), atol=1e-4
        )
    assert model.predict(pictures[1]).tolist() == [str(labels[1])]


def test_every_verb_takes_a_pipeline_of_ones_own(command, three_digits, tmp_path):
    (images, labels), path = three_digits, tmp_path / "m"
    features = jtemb.PatchFeatures(16, patch_size=4, n_patches=2000, n_rounds=2, random_state=0)
    model = make_pipeline(features, jtemb.TEmbedding(2, random_state=0), jtemb.NeighborClassifier())
    jtemb.save(jtemb.calibrate(model.fit(images[:60] / 255, labels[:60]), images[:60] / 255), path)
    data = write_images(tmp_path / "data", images[60:], labels[60:])
    assert (
        command("evaluate", path, data, "--json")["accuracy"]
        == model.score(images[60:] / 255, labels[60:])
        > 0.9
    )
    assert command("predict", path, data, "--json")[0]["label"] == 0
    assert command("search", path, data, "--json")[0]["label"] == 0
    assert (
        len(command("audit", path, "--json")) == 60
        and len(command("suggest", path, data, "-n", 2, "--json")) == 2
    )
    assert (
        command("plot", path, data, "-o", tmp_path / "map.html", "--json")["model"]["accuracy"]
        > 0.9
    )
    assert command("add", path, data, "--json")["new_classes"] == []


def test_a_flag_is_obeyed_or_refused(blobs):
    for flags, cause in (
        ({"atoms": 8}, "--atoms cannot be used"),
        ({"label": "y"}, "--label cannot be used"),
        ({"dimensions": 0}, "--dimensions must be"),
        ({"map": "wide"}, "--map must be"),
    ):
        with pytest.raises(ValueError, match=cause):
            jtemb.fit(*blobs, **flags)
    with pytest.raises(TypeError, match="no flag 'atom'"):
        jtemb.fit(*blobs, atom=8)


def test_audit_finds_whole_groups_with_a_wrong_label(rng):
    x, y = make_blobs(100, 6, 0)
    parts, y[:10] = np.arange(500) // 5, (y[:10] + 1) % 3
    shots = x[parts] + rng.normal(size=(500, 8)) / 10
    first = jtemb.audit(jtemb.fit(shots, y[parts], groups=parts)).index[:50]
    assert sorted(first) == list(range(50))


@pytest.mark.parametrize("store_items", [True, False])
def test_what_filling_and_clipping_hide_is_unfamiliar(store_items):
    x, y = make_blobs(150, 3, 0)
    table = pd.DataFrame(x, columns=["age", *"bcdefgh"])
    odd = table[:3].copy()
    odd.loc[0, "age"], odd.loc[1], odd.loc[2, "b"] = 5000, np.nan, 5e9
    model = jtemb.fit(table, y, store_items=store_items)
    assert jtemb.assess(model, odd)["unfamiliar"].all()
    assert jtemb.assess(model, make_blobs(900, 3, 1)[0])["unfamiliar"].mean() < 0.1


def test_a_log_with_random_labels_in_runs_scores_chance(rng):
    walk, y = rng.normal(size=(300, 6)).cumsum(axis=0), rng.permutation(20).repeat(15) % 2
    copies = kept_together(walk, y)["stretch"]
    assert (np.diff(copies) != 0).sum() <= 20 and jtemb.evaluate(jtemb.fit(walk, y))[
        "accuracy"
    ] < 0.7
    x, y = make_blobs(300, 9, 0)
    assert len(set(kept_together(x[np.lexsort((x[:, 0], y))], np.sort(y))["stretch"])) == 300


def test_shots_at_other_exposures_and_places_are_near_duplicates(rng):
    scenes = ndimage.gaussian_filter(rng.normal(size=(60, 40, 40, 3)), (0, 1.5, 1.5, 1))
    scenes, parts = 0.5 + scenes / scenes.std() / 8, np.arange(240) // 4
    places, light = rng.integers(2, 7, (240, 2)), rng.uniform(0.5, 1.4, (240, 1, 1, 1))
    shots = np.array(
        [scenes[n, a : a + 32, b : b + 32] for n, (a, b) in zip(parts, places, strict=True)]
    )
    shots = (shots * light + rng.normal(size=shots.shape) / 100).clip(0, 1)
    assert pd.factorize(kept_together(shots, parts % 2)["copy"])[0].tolist() == parts.tolist()


def test_the_baseline_gets_scaled_columns():
    x, y = load_breast_cancer(return_X_y=True)
    assert jtemb.fit(x[::2], y[::2])[-1].report_["raw_knn"]["accuracy"] > 0.95


def test_choosing_a_map_does_not_flatter_random_labels(rng, monkeypatch):
    y, compared, fit = np.arange(60) % 2, set(), cross_fit.cross_fit

    def noting(candidate, *arguments):
        compared.add(candidate.objective)
        return fit(candidate, *arguments)

    monkeypatch.setattr(cross_fit, "cross_fit", noting)
    scores = [jtemb.evaluate(jtemb.fit(rng.normal(size=(60, 8)), y))["accuracy"] for _ in range(40)]
    assert compared == {None, "mcml", "lda", "pca"} and np.mean(scores) < 0.52


def test_choosing_features_does_not_flatter_random_labels(rng):
    y = np.arange(40) % 2
    models = [jtemb.fit(rng.random((40, 8, 8)), y, atoms=16) for _ in range(40)]
    picked = {(model[0].pool_grid, model[0].contrast) for model in models}
    assert len(picked) > 3 and np.mean([jtemb.evaluate(x)["accuracy"] for x in models]) < 0.52


def test_noise_draws_one_cloud(rng):
    x, y = rng.normal(size=(150, 100)), np.arange(150) % 3
    page = jtemb.plot(jtemb.fit(x, y), x, y)
    assert {"name", "x", "y", "label", "prediction", "probability"} <= set(page.items)
    assert max(page.scores[name]["accuracy"] for name in ("model", "held_out")) < 0.45
    # One cloud: no gap of a quarter of its width parts any tenth of the dots from the rest.
    for places in (page.items[["x", "y"]].to_numpy(), page.unlearned):
        parts = fcluster(linkage(places, "single"), np.ptp(places, axis=0).max() / 4, "distance")
        assert np.bincount(parts).max() > 0.9 * len(places)


def test_a_wrong_label_does_not_move_its_dot(blobs):
    x, y = blobs[0], blobs[1].copy()
    y[:2] = 2
    places = jtemb.plot(jtemb.fit(x, y, map="linear"), x, y).items[["x", "y"]].to_numpy()
    for row in (0, 1):
        nearest = np.linalg.norm(places - places[row], axis=1).argsort()[1:6]
        assert np.mean(blobs[1][nearest] == blobs[1][row]) > 0.5


def test_ignored_columns_are_not_on_the_page_unless_asked_for(command, tmp_path):
    x, y = make_blobs(90, 3, 0)
    table = pd.DataFrame(x).assign(ssn=[f"078-05-{n:04}" for n in range(90)], salary=54321.5, y=y)
    table.to_csv(path := tmp_path / "t.csv", index=False)
    command(
        "fit", path, "--label", "y", "--ignore", "ssn", "--ignore", "salary", "-o", tmp_path / "m"
    )
    page = jtemb.plot(tmp_path / "m", table).html
    assert (
        "078-05" not in page + (tmp_path / "m").read_bytes().decode("latin") and "54321" not in page
    )
    command("plot", tmp_path / "m", path, "--show", "salary", "-o", tmp_path / "map.html")
    page = (tmp_path / "map.html").read_text(encoding="utf-8")
    assert "078-05" not in page and json.dumps("54321.5") in page
