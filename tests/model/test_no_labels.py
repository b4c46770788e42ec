"""From no labels to a classifier, and searching among classes that training never saw."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_moons
from sklearn.neighbors import KNeighborsClassifier

import jtemb
from jtemb import core
from jtemb.data import split_by_class
from jtemb.embedding.spreading import spread_labels
from jtemb.run.keys import host_key
from jtemb.run.rows import Rows

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def vectors():
    """Six kinds in 128 columns. Each is long in a direction of its own, so few labels mislead."""
    rng, y = np.random.default_rng(0), np.arange(600) % 6
    centres, lengths = rng.normal(size=(2, 6, 128))
    x = 0.6 * centres[y] + rng.normal(size=(600, 1)) * lengths[y] + rng.normal(size=(600, 128))
    return x.astype("f"), y


def test_suggested_labels_turn_a_model_with_none_into_a_classifier(vectors, tmp_path):
    (x, y), path = vectors, tmp_path / "model"
    known = np.vstack([x[:300], x[:1] + 1e-3])
    jtemb.save(jtemb.fit(known), path)
    assert jtemb.embed(path, x[300:]).shape == (300, 50)
    assert np.mean(y[jtemb.search(path, x[300:], 1).index % 300] == y[300:]) > 0.95
    assert jtemb.audit(path).index.tolist() == [0, 300]
    for verb in (jtemb.assess, jtemb.evaluate):
        with pytest.raises(ValueError, match="no labels yet"):
            verb(path, x)
    asked = jtemb.suggest(path, known, 18).index
    assert set(y[asked]) == set(range(6))
    labels = np.where(np.isin(range(301), asked), y[:301], None)
    before = path.read_bytes()
    with pytest.raises(ValueError, match="1 class"):
        jtemb.add(path, known, np.where(labels == 0, 0, None))
    assert path.read_bytes() == before
    jtemb.add(path, known, labels)
    model = jtemb.load(path)
    assert model.score(x[300:], y[300:]) > 0.95 and jtemb.evaluate(model)["n"] == 18
    assert jtemb.assess(model, x[300:])["probability"].mean() > 0.5


def test_a_table_with_no_labels_takes_its_first_ones(blobs):
    table = pd.DataFrame(blobs[0], columns=list("abcdef")).assign(id=range(500, 620))
    model = jtemb.fit(table)
    assert jtemb.search(model, table[::-1], 1).index.tolist() == list(range(120))[::-1]
    with pytest.raises(ValueError, match="--beta cannot be used: the data has no labels"):
        jtemb.fit(table, beta=0.1)
    jtemb.add(model, table[:60], blobs[1][:60])
    assert model.score(table[60:], blobs[1][60:]) > 0.9 and len(model[-1].labels()) == 120


def test_a_model_with_no_features_still_takes_its_first_labels(vectors):
    x, y = vectors
    model = jtemb.fit(x[:300], store_items=False)
    jtemb.add(model, x[:300], np.where(np.arange(300) < 120, y[:300], None))
    assert model.score(x[300:], y[300:]) > 0.9 and jtemb.evaluate(model)["n"] == 120


def test_labels_follow_the_graph_round_a_bend():
    x, y = make_moons(400, noise=0.04, random_state=0)
    given = np.sort([np.flatnonzero(y == kind)[x[y == kind, 0].argsort()[100]] for kind in (0, 1)])
    rows, lent = spread_labels(host_key(0), Rows.of(x), given, y[given])
    assert len(rows) > 380 and np.mean(lent == y[rows]) > 0.99
    assert KNeighborsClassifier(1).fit(x[given], y[given]).score(x, y) < 0.9


def test_no_label_is_lent_where_neighbours_tell_little(rng):
    x = rng.normal(size=(1000, 40)) * np.r_[1, [3] * 39]
    given, y = np.arange(300), (x[:, 0] > 0).astype(int)
    assert len(spread_labels(host_key(0), Rows.of(x), given, y[given])[0]) == 300


def test_search_finds_classes_that_the_embedding_never_saw(vectors):
    x, y = vectors
    seen, unseen = split_by_class(y, random_state=0)
    assert len(set(y[seen])) == 3 == len(set(y[unseen]) - set(y[seen]))
    model = jtemb.fit(x, np.where(np.isin(range(600), seen), y, None), map="linear", dimensions=2)

    def recall(**options):
        second = jtemb.search(model, x[unseen], 2, **options).query("rank == 2")
        return np.mean(y[second.index] == y[unseen])

    assert recall() >= recall(keep=1) - 0.01 and recall() > recall(keep=0) + 0.1
    points = jtemb.embed(model, x[unseen], keep=0.8).to_numpy()
    assert core.retrieval(points, y[unseen], ks=[1]).recall[0] >= recall()
    assert jtemb.search(model, x[:9], 1)["distance"].max() < 1e-3 * points.std()
    with pytest.raises(ValueError, match="keep"):
        jtemb.search(model, x, keep=2)


def test_the_map_keeps_kinds_apart_and_ignores_labels(vectors, tmp_path):
    (x, y), flat = vectors, jtemb.preset("map", random_state=0)
    known, new = flat.fit_transform(x[:300]), flat.transform(x[300:])
    assert KNeighborsClassifier(10).fit(known, y[:300]).score(new, y[300:]) > 0.9
    jtemb.save(flat.fit(x[:300], y[:300]), tmp_path / "map")
    np.testing.assert_array_equal(jtemb.load(tmp_path / "map").transform(x[300:]), new)
