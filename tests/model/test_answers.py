"""Calibration, unfamiliar items, curation and numeric targets, in Python."""

import copy

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.exceptions import NotFittedError
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

import jtemb
from jtemb import NeighborClassifier, NeighborRegressor, TEmbedding
from jtemb.classify import voting
from jtemb.core.vote import Kernel
from jtemb.data.splits import deal_folds


def overlapping(seed, n):
    """Three classes that overlap in two columns, among four of noise, and the true posterior."""
    rng, centres = np.random.default_rng(seed), 2.0 * np.array([[0, 0], [1, 0], [0, 1]])
    y = np.arange(n) % 3
    x = rng.normal(size=(n, 6))
    x[:, :2] += centres[y]
    odds = np.exp(-cdist(x[:, :2], centres, "sqeuclidean") / 2)
    return x, y, odds / odds.sum(axis=1, keepdims=True)


def pipeline(x, y, k="auto"):
    return make_pipeline(TEmbedding(2, random_state=0), NeighborClassifier(k)).fit(x, y)


@pytest.fixture(scope="module")
def model():
    x, y, _ = overlapping(0, 300)
    return jtemb.calibrate(pipeline(x, y), x)


def test_probabilities_are_near_the_true_ones(model, tmp_path):
    x, y, truth = overlapping(1, 3000)
    np.testing.assert_array_equal(model.predict(x), model.predict_proba(x).argmax(axis=1))
    assert np.abs(model.predict_proba(x, calibrated=True) - truth).mean() < 0.05
    jtemb.save(model, tmp_path / "model")
    table = jtemb.assess(jtemb.load(tmp_path / "model"), x)
    assert (table["label"] == model.predict(x)).all() and table.equals(jtemb.assess(model, x))
    assert table["probability"].mean() == pytest.approx((table["label"] == y).mean(), abs=0.04)


def test_a_twentieth_is_unfamiliar_and_so_is_what_only_the_features_show(model):
    x = overlapping(1, 3000)[0]
    assert 0.02 < jtemb.assess(model, x)["unfamiliar"].mean() < 0.08
    unseen = np.linalg.svd(model[0].components_)[2][-1]
    np.testing.assert_allclose(model[0].transform(x + 9 * unseen), model[0].transform(x), atol=1e-3)
    assert jtemb.assess(model, x + 9 * unseen)["unfamiliar"].all()


def test_the_kernels_shares_equal_their_sums_and_a_sample_stands_in(rng, monkeypatch):
    points, labels, _ = overlapping(0, 3000)
    queries, labels = overlapping(1, 50)[0], np.minimum(labels, 1)
    kernel = (1 + cdist(queries, points, "sqeuclidean") / (2.0 * 3)) ** -2
    sums = (kernel @ np.eye(2)[labels] / np.sqrt([1005, 2005])) ** 1.5
    expected, vote = (
        sums / sums.sum(axis=1, keepdims=True),
        voting.Vote(None, Kernel(2, 3, 0.5, 1.5)),
    )
    np.testing.assert_allclose(
        voting.probabilities(queries, voting.StoredPoints(points, labels), vote), expected, 1e-4
    )
    monkeypatch.setattr(voting, "MOST_SAMPLED", 1000)
    assert (
        0
        < np.abs(
            voting.probabilities(queries, voting.StoredPoints(points, labels), vote) - expected
        ).mean()
        < 0.02
    )


@pytest.mark.parametrize("k", [1, 5])
def test_a_given_k_still_picks_the_label_and_that_is_the_likeliest_class(k):
    (x, y, _), new = overlapping(0, 300), overlapping(1, 1000)[0]
    before, model = pipeline(x, y, k).predict(new), jtemb.calibrate(pipeline(x, y, k), x)
    shares = model.predict_proba(new)
    np.testing.assert_array_equal([model.predict(new), shares.argmax(axis=1)], [before] * 2)
    np.testing.assert_allclose(shares.sum(axis=1), 1, rtol=1e-6)


def test_misuse_names_its_cause(model):
    x, y, _ = overlapping(0, 300)
    with pytest.raises(NotFittedError, match="calibrate"):
        jtemb.audit(copy.deepcopy(model).fit(x, y))
    with pytest.raises(NotFittedError) as caught:
        pipeline(x, y).predict_proba(x, calibrated=True)
    # Before scikit-learn 1.8, a pipeline raises its own error from ours.
    assert "calibrate" in str(caught.value.__cause__ or caught.value)
    with pytest.raises(ValueError, match="same order"):
        jtemb.calibrate(pipeline(x, y), x[::-1])
    with pytest.raises(TypeError, match="Pipeline"):
        jtemb.audit(model[-1])


def test_audit_finds_flipped_labels_though_the_model_has_learned_them(blobs):
    x, y = blobs[0], blobs[1].copy()
    y[:6] = (y[:6] + 1) % 3
    model = jtemb.calibrate(pipeline(x, y, 1), x)
    table = jtemb.audit(model)
    assert model.score(x, y) == 1 and sorted(table.index[:6]) == list(range(6))
    assert (table["suggested"].sort_index()[:6] == blobs[1][:6]).all()


def test_suggestions_are_doubtful_and_unlike_each_other(model):
    x, _, truth = overlapping(2, 600)
    doubtful = x[truth.max(axis=1).argmin()]
    rows = jtemb.suggest(model, np.vstack([x, np.tile(doubtful, (50, 1))]), 10).index
    assert len(rows) == 10 and (rows >= 600).sum() <= 1
    assert truth[rows[rows < 600]].max(axis=1).mean() < 0.65 < truth.max(axis=1).mean()


def test_adding_rows_equals_storing_them_from_the_start(rng):
    x, y = rng.normal(size=(60, 2)), np.array(["b", "d"] * 20 + ["a", "b", "long name", None] * 5)
    grown = NeighborClassifier().fit(x[:40], y[:40].astype(str)).add(x[40:], y[40:])
    whole = NeighborClassifier().fit(x, y)
    assert grown.n_neighbors_ == whole.n_neighbors_ and list(grown.classes_) == list(whole.classes_)
    np.testing.assert_array_equal(grown.predict_proba(x + 0.1), whole.predict_proba(x + 0.1))
    np.testing.assert_array_equal(grown.kneighbors(x)[1], whole.kneighbors(x)[1])


def test_the_regressor_equals_scikit_learns_and_skips_missing_values(rng):
    x, y = rng.normal(size=(80, 3)), rng.normal(size=80)
    expected = KNeighborsRegressor(4).fit(x[:70], y[:70]).predict(x + 0.1)
    y[70:] = np.nan
    np.testing.assert_allclose(NeighborRegressor(4).fit(x, y).predict(x + 0.1), expected)
    assert NeighborRegressor(random_state=0).fit(x, x[:, 0]).n_neighbors_ < 8
    assert NeighborRegressor(random_state=0).fit(x, y).n_neighbors_ > 8


def test_values_find_a_curved_trend_among_noise_whatever_their_scale(rng):
    x = rng.uniform(-1, 1, (300, 6))
    y = x[:, 0] ** 2 + x[:, 1] / 2
    model = make_pipeline(TEmbedding(3, target="values", random_state=0), NeighborRegressor())
    score = model.fit(x[:200], y[:200]).score(x[200:], y[200:])
    assert score > 0.85 > NeighborRegressor().fit(x[:200], y[:200]).score(x[200:], y[200:]) + 0.1
    points = model[0].transform(x)
    np.testing.assert_allclose(model[0].fit(x[:200], np.exp(9 * y[:200])).transform(x), points)
    with pytest.raises(ValueError, match="target='values'"):
        TEmbedding().fit(x, y)


def test_values_find_a_small_difference_of_like_columns_beside_a_constant_one(rng):
    size, gap = rng.normal(size=(2, 600))
    x = np.c_[size, size + gap / 50, size + rng.normal(size=600) / 50, np.ones(600)]
    for seed in range(3):
        embedding = TEmbedding(2, target="values", random_state=seed)
        model = make_pipeline(embedding, NeighborRegressor(10)).fit(x[:500], gap[:500])
        assert model.score(x[500:], gap[500:]) > 0.9


def test_folds_share_out_classes_and_keep_groups(rng):
    labels, groups = np.arange(100) // 50, np.arange(100) // 2
    folds = deal_folds(rng, labels, groups)
    assert (pd.crosstab(folds, labels) == 10).all(axis=None) and (folds[::2] == folds[1::2]).all()
    few = deal_folds(rng, np.r_[np.arange(300) // 3, np.nan])
    assert few[-1] == -1 and (np.diff(np.sort(few[:-1].reshape(100, 3))) > 0).all()
