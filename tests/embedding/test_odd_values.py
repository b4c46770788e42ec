"""One odd value must not spoil a model."""

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from jtemb import NeighborClassifier, PatchFeatures, TEmbedding


def blobs(n, gap, seed):
    y = np.arange(n) % 3
    return np.random.default_rng(seed).normal(size=(n, 8)) + gap * np.eye(8)[y], y


@pytest.mark.parametrize("value", [-9999, 1e6])
@pytest.mark.parametrize("place", [7, (7, 0)], ids=["row", "cell"])
def test_a_wild_row_sets_no_scale(place, value):
    (x, y), fresh = blobs(180, 3, 0), blobs(600, 3, 1)
    model = make_pipeline(TEmbedding(2, random_state=0), NeighborClassifier(random_state=0))
    clean = model.fit(x, y).score(*fresh)
    x[place] = value
    with pytest.warns(UserWarning, match="1 row.*row 7"):
        assert model.fit(x, y).score(*fresh) > clean - 0.03 > 0.9


def test_far_values_that_tell_a_rare_class_are_kept():
    x, y = blobs(180, 3, 0)
    x[:3, 5], y[:3] = 1e4, 3
    assert TEmbedding(2, random_state=0).fit(x, y).scale_[5] > 1000


def test_a_wild_image_sets_no_range_and_dim_images_get_a_warning(digits):
    images = digits[0].astype(np.float32)
    features = PatchFeatures(16, patch_size=4, n_patches=2000, n_rounds=2, random_state=0)
    clean = features.fit_transform(images)
    images[3, np.unravel_index(images[3].argmax(), (8, 8))[0], 4] = 1e6
    others = np.delete(features.fit_transform(images) - clean, 3, axis=0)
    assert list(features.value_range_) == [0, 16] and abs(others).mean() < 0.1
    with pytest.warns(UserWarning, match="from 0 to 1; at fit they ran from 0 to 16"):
        features.transform(digits[0] / 16)


def test_stray_labels_and_repeated_rows_do_not_sway_k():
    (x, y), fresh = blobs(900, 1.5, 0), blobs(900, 1.5, 1)
    clean = NeighborClassifier().fit(x, y)
    slip = NeighborClassifier().fit(x, np.append(y[:-1], 9))
    repeated = NeighborClassifier().fit(x.repeat(3, axis=0), y.repeat(3))
    assert slip.n_neighbors_ >= 10 and slip.score(*fresh) > clean.score(*fresh) - 0.02
    np.testing.assert_array_equal(repeated.predict(fresh[0]), clean.predict(fresh[0]))
    near = x.repeat(3, axis=0) + np.random.default_rng(2).normal(size=(2700, 8)) / 100
    assert NeighborClassifier().fit(near, y.repeat(3), np.arange(2700) // 3).n_neighbors_ >= 10


def test_balanced_choice_gives_a_small_class_its_say():
    x, y = blobs(900, 1, 0)
    keep, fresh = (y == 0) | (np.arange(900) < 75), blobs(900, 1, 1)
    plain, balanced = (NeighborClassifier(balanced=b).fit(x[keep], y[keep]) for b in (False, True))
    assert balanced.n_neighbors_ < plain.n_neighbors_
    assert balanced.score(*fresh) > plain.score(*fresh)


@pytest.mark.parametrize("k", [1, 5, "auto"])
def test_the_rows_order_changes_nothing_among_ties(rng, k):
    x, y = rng.integers(4, size=(120, 3)).astype(float), rng.integers(3, size=120)
    queries, order = rng.integers(7, size=(50, 3)) / 2, rng.permutation(120)
    first, second = (
        NeighborClassifier(k, random_state=0).fit(x[rows], y[rows]) for rows in (order, order[::-1])
    )
    shares = first.predict_proba(queries)
    np.testing.assert_array_equal(shares, second.predict_proba(queries))
    distances, k = np.linalg.norm(queries[:, None] - x, axis=2), first.n_neighbors_
    edge = np.sort(distances)[:, k - 1, None]
    inside, tied = distances < edge, distances == edge
    weights = inside + tied * (k - inside.sum(1, keepdims=True)) / tied.sum(1, keepdims=True)
    np.testing.assert_allclose(shares, weights @ np.eye(3)[y] / k, atol=1e-5)


def test_the_deep_map_finds_pairs_among_many_small_classes(rng):
    y, centres = np.arange(8000) % 2000, np.pad(rng.normal(size=(2000, 8)), [(0, 0), (0, 16)])
    x = centres[y] + rng.normal(size=(8000, 24)) * np.repeat([0.15, 2], [8, 16])
    x = x @ np.linalg.qr(rng.normal(size=(24, 24)))[0]
    deep = TEmbedding(8, hidden_layers=(64,), random_state=0)
    lda, ours = (
        make_pipeline(step, KNeighborsClassifier(1))
        .fit(x[:6000], y[:6000])
        .score(x[6000:], y[6000:])
        for step in (LinearDiscriminantAnalysis(n_components=8), deep)
    )
    assert ours > lda - 0.1 > 0.85


@pytest.mark.parametrize(
    ("kind", "none", "mark"),
    [
        (int, -1, -1),
        (float, np.nan, np.nan),
        (object, None, None),
        ("Int64", pd.NA, None),
        ("string", pd.NA, None),
        ("category", None, None),
    ],
)
def test_score_takes_the_labels_that_fit_takes(kind, none, mark):
    x, y = blobs(120, 9, 0)
    labels = pd.Series(
        [none if n % 2 else label for n, label in enumerate(y.tolist())], dtype=object
    )
    labels = labels.astype(kind)
    steps = TEmbedding(2, unlabeled=mark, random_state=0), NeighborClassifier(unlabeled=mark)
    model = make_pipeline(*steps).fit(x, labels)
    assert model.score(x, labels) == 1 and len(model.classes_) == 3
    labels[0] = labels[2]
    assert model.score(x, labels) == pytest.approx(59 / 60)


def test_auto_keeps_the_clusters_that_mcml_would_merge_and_pca_is_pca(rng):
    corners = rng.integers(4, size=(300, 2))
    x = np.column_stack([8 * corners, np.zeros((300, 6))]) + rng.normal(size=(300, 8))
    y = corners.sum(axis=1) % 2
    auto = TEmbedding(2, objective="auto", random_state=0)
    model = make_pipeline(auto, NeighborClassifier(5)).fit(x[:200], y[:200])
    assert auto.objective_ != "mcml" and auto.objective == "auto"
    assert model.score(x[200:], y[200:]) > 0.95
    axes = TEmbedding(2, objective="pca", standardize=False, random_state=0).fit(x).components_
    np.testing.assert_allclose(abs(axes @ PCA(2).fit(x).components_.T), np.eye(2), atol=1e-3)
