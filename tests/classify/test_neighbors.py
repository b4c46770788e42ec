import numpy as np
import pytest

from jtemb import NeighborClassifier


@pytest.mark.parametrize("names", [["no", "yes"], [False, True], [-7, 1000]])
def test_labels_come_back_as_given(blobs, names):
    x, labels = blobs[0][:, :2], np.array(names)[(blobs[1] == 1).astype(int)]
    predicted = NeighborClassifier(1).fit(x, labels).predict(x)
    assert predicted.dtype == labels.dtype and (predicted == labels).all()


@pytest.mark.parametrize(("sizes", "k"), [((60, 60), 25), ((12, 108), 10), ((1, 119), 25)])
def test_auto_takes_the_largest_k_that_the_smallest_class_fills(rng, sizes, k):
    y = np.repeat([0, 1], sizes)
    assert (
        NeighborClassifier().fit(rng.normal(size=(120, 2)) + 100 * y[:, None], y).n_neighbors_ == k
    )


def test_auto_takes_a_small_k_where_that_is_more_accurate():
    position = np.repeat(np.arange(60.0), 2)
    x = np.column_stack([position, position + np.arange(120) % 2 / 10])
    assert NeighborClassifier().fit(x, position.astype(int) % 2).n_neighbors_ == 1


def test_predict_is_the_argmax_of_predict_proba_in_ties(blobs, rng):
    x = blobs[0][:, :2]
    model = NeighborClassifier(2).fit(x, y := rng.integers(5, size=120))
    np.testing.assert_array_equal(model.predict(x), y)
    np.testing.assert_array_equal(model.predict_proba(x).argmax(axis=1), y)


def test_neighbours_are_numbered_as_in_fit_despite_unlabelled_rows():
    model = NeighborClassifier(1, unlabeled=-1).fit([[0.0], [1.0], [5.0]], [-1, 3, 4])
    distances, rows = model.kneighbors([[0.0]], 2)
    assert rows.tolist() == [[1, 2]] and distances.tolist() == [[1, 5]]


def test_k_above_the_stored_rows_is_an_error():
    with pytest.raises(ValueError, match="n_neighbors=3"):
        NeighborClassifier(3).fit([[0], [1]], [0, 1])
    with pytest.raises(ValueError, match="3 neighbours among 2"):
        NeighborClassifier(1).fit([[0], [1]], [0, 1]).kneighbors([[0]], 3)
