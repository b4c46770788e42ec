"""One more row, column, category or class never changes the method, and a unit changes nothing."""

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier

import jtemb
from jtemb.flags import Choices
from jtemb.model.budget import Budget
from jtemb.model.candidates import Request, candidates
from jtemb.model.feature_search import Search, best_features
from jtemb.run.callbacks import silent
from tests.model.conftest import make_blobs

pytestmark = pytest.mark.slow


def customers(n, n_shops, seed):
    """Six columns tell three clusters. The income and the shop tell nothing."""
    rng, y = np.random.default_rng(seed), np.arange(n) % 3
    table = pd.DataFrame(rng.normal(size=(n, 6)) + 3 * np.eye(3).repeat(2, axis=1)[y])
    table = table.add_prefix("x").assign(income=rng.lognormal(10.5, 0.5, n))
    return table.assign(shop=[f"shop {x}" for x in rng.integers(n_shops, size=n)]), y


@pytest.mark.parametrize("n_shops", [5, 80, 110, 250])
def test_a_category_weighs_as_one_column(n_shops):
    (table, y), (new, truth) = customers(1000, n_shops, 0), customers(600, n_shops, 1)
    some_labels = np.where(np.arange(1000) < 150, y, None)

    def found(model):
        return np.mean(y[jtemb.search(model, new, 1).index] == truth)

    model = jtemb.fit(table)
    assert found(model) > 0.97
    for labelled in (jtemb.fit(table, some_labels), jtemb.add(model, table, some_labels)):
        assert labelled.score(new, truth) > 0.98 and found(labelled) > 0.97


def with_a_new_class(n, seed):
    x, _ = make_blobs(n, 3, seed)
    return pd.DataFrame(x + 5 * np.eye(8)[7]), np.full(n, 3)


@pytest.mark.parametrize("n", [4800, 5400, 50_000])
def test_add_learns_a_column_that_was_of_no_use_at_any_size(n, tmp_path):
    x, y = make_blobs(n, 3, 0)
    jtemb.save(jtemb.fit(pd.DataFrame(x), y), tmp_path / "model")
    model = jtemb.add(tmp_path / "model", *with_a_new_class(90, 1))
    # Among 50,000 others the class is rare, and even the true densities find only 89% of it.
    assert model.score(*with_a_new_class(1000, 2)) > (0.83 if n == 50_000 else 0.9)


def test_large_features_are_mapped_from_the_file(blobs, tmp_path, monkeypatch):
    jtemb.save(model := jtemb.fit(*blobs, map="linear"), path := tmp_path / "model")
    monkeypatch.setattr("jtemb.run.store._LARGEST_READ", 1000)
    features = jtemb.load(path)[-1].items_["features"]
    assert isinstance(features, np.memmap)
    np.testing.assert_array_equal(features, model[-1].items_["features"])
    assert len(jtemb.add(path, blobs[0][:9] + 1, blobs[1][:9])[-1].labels()) == 129
    np.testing.assert_array_equal(features, blobs[0])


def test_no_tied_point_is_dropped_among_many(rng):
    colour, size = rng.choice(["red", "green", "blue"], 9000), rng.choice(["S", "L"], 9000)
    chances = pd.Series(colour).map({"red": 0.2, "green": 0.5, "blue": 0.8})
    table = pd.DataFrame({"colour": colour, "size": size, "y": rng.random(9000) < chances})
    model = jtemb.fit(table.sort_values("y"), label="y", map="linear")
    asked = pd.DataFrame({"colour": ["red", "green", "blue"], "size": "S"})
    np.testing.assert_allclose(model.predict_proba(asked)[:, 1], [0.2, 0.5, 0.8], atol=0.03)


def test_no_learning_is_a_candidate(rng):
    centres, y = rng.normal(size=(1000, 128)), np.arange(7000) % 1000
    x = centres[y] + 1.5 * rng.normal(size=(7000, 128))
    plain = KNeighborsClassifier(5).fit(x[:5000], y[:5000]).score(x[5000:], y[5000:])
    assert jtemb.fit(x[:5000], y[:5000]).score(x[5000:], y[5000:]) >= plain > 0.6


@pytest.mark.parametrize("inputs", ["table", "array", "vectors", "patches", "pixels"])
def test_the_kind_of_data_picks_the_candidates_and_its_size_only_their_dimensions(inputs):
    def methods(width, n_rows, n_classes):
        found = candidates(Request(inputs), width, np.arange(n_rows) % n_classes)
        return [x.get_params() | {"n_components": None} for x in found]

    sizes = [(8, 30, 3), (100, 400, 199), (101, 401, 200), (5000, 6000, 1000)]
    assert all(methods(*size) == methods(*sizes[0]) for size in sizes)


@pytest.mark.parametrize("n", [400, 401])
def test_each_fold_gets_features_that_were_picked_without_it_at_any_size(n, rng):
    images, labels = rng.random((n, 8, 8, 1), np.float32), np.arange(n) % 2
    search, folds = Search(Choices(atoms=16), None, Budget(), silent), np.arange(n) // 2 % 5
    found = best_features(images, labels, folds, search)
    # Among settings that are all useless, the folds cannot all agree.
    assert found.by_fold
    for fold in range(5):
        shuffled = np.where(folds == fold, 1 - labels, labels)
        again = best_features(images, shuffled, folds, search).without(fold)
        own = found.without(fold)
        assert (again.pool_grid, again.contrast) == (own.pool_grid, own.contrast)


def test_wide_rows_of_tiny_numbers_survive_add(rng):
    y = np.arange(410) % 3
    x = 1e-9 * (rng.normal(size=(410, 1100)) + 0.4 * rng.normal(size=(3, 1100))[y])
    model = jtemb.fit(x[:100], y[:100], vectors=True)
    assert jtemb.add(model, x[100:110], y[100:110]).score(x[110:], y[110:]) > 0.99


SCALINGS = {
    "tiny": lambda x: 1e-9 * x,
    "huge": lambda x: 1e45 * x,
    "int64": lambda x: (1000 * x).astype(np.int64) + 10**13,
}


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize("scaled", SCALINGS.values(), ids=SCALINGS)
def test_every_verb_takes_any_size_of_number(scaled, form, tmp_path):
    (x, y), (new, truth) = make_blobs(150, 5, 0), make_blobs(150, 5, 1)
    x, new, path = form(scaled(x)), form(scaled(new)), tmp_path / "model"
    jtemb.save(jtemb.fit(x[:140], y[:140]), path)
    model = jtemb.add(path, x[140:], y[140:])
    assert jtemb.evaluate(path, new, truth)["accuracy"] > 0.97 < jtemb.evaluate(path)["accuracy"]
    assert model[-1].report_["raw_knn"]["accuracy"] > 0.9
    assert jtemb.assess(path, new)["unfamiliar"].mean() < 0.15
    assert jtemb.search(path, x, 1).index.tolist() == list(range(150))
    assert np.mean(jtemb.explain(path, new, 1)["label"].to_numpy() == truth) > 0.97
    assert len(jtemb.suggest(path, new, 5)) == 5 and jtemb.audit(path)["score"].median() < 0.1
    shares = jtemb.as_function(path, "probabilities")(np.asarray(new))
    np.testing.assert_allclose(shares, model.predict_proba(new), atol=2e-3)


def changes_that_tell_nothing(rng):
    column, unit = f"x{rng.integers(8)}", 10 ** rng.uniform(-6, 6)
    n_values = int(rng.choice([2, 10, 60, 150, 250]))

    def with_idle_category(table):
        return table.assign(idle=[f"v{x}" for x in rng.integers(n_values, size=len(table))])

    return {
        f"{column} times {unit:g}": lambda table: table.assign(**{column: unit * table[column]}),
        "another order": lambda table: table.sample(frac=1, random_state=rng),
        f"{n_values} idle values": with_idle_category,
    }


@pytest.mark.parametrize("seed", range(3))
def test_what_tells_nothing_changes_neither_the_method_nor_the_accuracy(seed):
    rng, flags = np.random.default_rng(seed), [{}, {"map": "linear"}, {}][seed]
    gap = rng.uniform(2.5, 3.5)
    old, new = (
        pd.DataFrame(x).add_prefix("x").assign(y=y)
        for x, y in (make_blobs(600, gap, seed), make_blobs(3000, gap, 10 + seed))
    )

    def outcome(change, **stated):
        model = jtemb.fit(change(old), label="y", **flags | stated)
        picked = model[-1].report_["picked"]
        method = picked["map"], picked["objective"], picked["dimensions"], model[1].recipe_
        return method, jtemb.evaluate(model, change(new))["accuracy"]

    method, accuracy = outcome(pd.DataFrame)
    for name, change in changes_that_tell_nothing(rng).items():
        assert outcome(change) == (method, pytest.approx(accuracy, abs=0.02)), name
    stated = {"map": method[0], "dimensions": method[2], "seed": 0, "store_items": True}
    assert outcome(pd.DataFrame, **stated) == (method, accuracy)
