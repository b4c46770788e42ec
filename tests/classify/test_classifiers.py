import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC

from jtemb import core
from jtemb.classify import fit_svm, knn_accuracies, nearest_neighbors
from jtemb.classify.voting import PAPER_KS, StoredPoints, Vote, probabilities
from jtemb.run.neighbors import nearest_others


def vote(neighbours, n_classes):
    """Each row of `neighbours` holds the labels at the distances 1, 2, 3 and so on."""
    n, k = neighbours.shape
    places = (100.0 * np.arange(n)[:, None] + np.arange(1, k + 1)).reshape(-1, 1)
    shares = probabilities(
        100.0 * np.arange(n)[:, None], StoredPoints(places, neighbours.ravel()), Vote(k)
    )
    assert shares.shape == (n, n_classes)
    return shares


def assert_exact(queries, stored, k):
    distances, numbers = nearest_neighbors(queries, stored, k)
    table = cdist(queries, stored)
    np.testing.assert_allclose(distances, np.sort(table, axis=1)[:, :k], rtol=1e-4)
    np.testing.assert_array_equal(numbers, np.argsort(table, axis=1)[:, :k])
    np.testing.assert_array_equal(core.nearest_neighbors(queries, stored, k)[1], numbers)


@pytest.mark.parametrize(("n_stored", "width", "k"), [(3000, 10, 5), (3000, 2, 5), (7, 10, 7)])
def test_search_is_exact(rng, compiled_search, n_stored, width, k):
    assert_exact(rng.normal(size=(50, width)), rng.normal(size=(n_stored, width)), k)


def test_search_is_exact_with_an_offset_of_ten_thousand(rng, compiled_search):
    points = (rng.normal(size=(3050, 10)) + 1e4).astype(np.float32)
    assert_exact(points[:50], points[50:], 5)


def test_search_is_exact_in_tight_clusters_far_apart(rng, compiled_search):
    points = 8 * rng.normal(size=(5, 10))[np.arange(3050) % 5] + 0.003 * rng.normal(size=(3050, 10))
    points = np.round(points * 2**16) / 2**16  # exact in float32
    assert_exact(points[:50], points[50:], 5)


def test_a_small_search_on_the_host_equals_the_compiled_one_even_in_its_ties(rng, request):
    points = rng.integers(4, size=(400, 6)).astype(np.float32)
    on_host = nearest_neighbors(points[:50], points[50:], 1)
    request.getfixturevalue("compiled_search")
    for found, expected in zip(
        nearest_neighbors(points[:50], points[50:], 1), on_host, strict=True
    ):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_a_row_is_not_its_own_neighbour_but_its_twin_is():
    distances, numbers = nearest_others(np.array([[0.0], [0.0], [5.0]]), 1)
    assert numbers[:, 0].tolist() == [1, 0, 0] and distances[:, 0].tolist() == [0, 0, 5]


def test_every_k_is_scored_from_one_search(rng):
    x, y = rng.normal(size=(400, 2)), rng.integers(2, size=400)
    scores = knn_accuracies(x[:50], y[:50], x[50:], y[50:])
    assert tuple(scores) == PAPER_KS
    for k in (1, 3, 5, 15, 25):
        assert scores[k] == KNeighborsClassifier(k).fit(x[50:], y[50:]).score(x[:50], y[:50])


def test_a_tie_goes_to_the_nearer_class_whatever_its_name(rng):
    assert vote(np.array([[2, 1, 0, 0, 1], [2, 0, 1, 1, 0]]), 3).argmax(axis=1).tolist() == [1, 0]
    neighbours, renaming = rng.integers(4, size=(200, 6)), np.array([2, 0, 3, 1])
    shares = vote(neighbours, 4)
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    np.testing.assert_array_equal(
        vote(renaming[neighbours], 4).argmax(1), renaming[shares.argmax(1)]
    )


def test_the_cores_vote_is_the_hosts(rng):
    x, y = rng.normal(size=(400, 2)), rng.integers(4, size=400)
    expected = vote(y[nearest_neighbors(x[:50], x, 6)[1]], 4).argmax(axis=1)
    np.testing.assert_array_equal(core.knn_predict(x[:50], x, y, k=6, n_classes=4), expected)


def test_svm_reaches_liblinears_solution(rng):
    y = np.arange(200) % 3
    x = rng.normal(size=(200, 8)) + np.eye(8)[y] + 0.5
    svm = fit_svm(x, y, penalty=0.1, tolerance=2e-4)
    reference = LinearSVC(C=1 / (0.1 * 200), intercept_scaling=100, tol=1e-10, dual=False).fit(x, y)
    assert svm.converged and svm.gradient <= 2e-4
    np.testing.assert_allclose(svm.weights, reference.coef_, atol=2e-3)
    np.testing.assert_allclose(svm.bias, reference.intercept_, atol=5e-3)
    assert np.mean(svm.predict(x) == reference.predict(x)) > 0.99
