"""`NeighborClassifier`: exact k-NN."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from jtemb.core.checks import check_count
from jtemb.estimators.inputs import (
    check_labels_given,
    encode_labels,
    has_label,
    is_auto,
    make_key,
    read_groups,
)
from jtemb.run import neighbors as knn
from jtemb.run.splits import host_generator
from jtemb.run.voting import Electorate, choose_k

_FLOATS = (np.float64, np.float32)


class NeighborClassifier(ClassifierMixin, BaseEstimator):
    """Classify by the vote of the nearest stored rows. In a tie, the nearer neighbours win.

    Args:
        n_neighbors: k. "auto" picks by leave-one-out among those of 1, 3, 5, 10, 15, 20 and 25
            that the smallest class can fill, and takes the largest of equals. Stray labels and
            repeated rows do not sway it.
        unlabeled: rows with this label, like those with None or NaN, are not stored.
        balanced: whether "auto" picks by the mean of the classes' recalls.
        random_state: draws the 10,000 rows that leave-one-out scores when there are more.

    Attributes:
        n_neighbors_: the k in use.
        classes_: the labels, sorted.
    """

    # Pickles from before this argument lack it.
    balanced: bool = False

    def __init__(
        self,
        n_neighbors: int | str = "auto",
        *,
        unlabeled: Any = None,
        balanced: bool = False,
        random_state: Any = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.unlabeled = unlabeled
        self.balanced = balanced
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """With `groups`, k is chosen on rows whose whole group is left out."""
        points = validate_data(self, X, dtype=_FLOATS)
        n_rows = len(points)
        rows, classes, labels = encode_labels(check_labels_given(y, n_rows), self.unlabeled)
        points = points[rows]
        if is_auto(self.n_neighbors):
            rng, within = host_generator(make_key(self.random_state)), read_groups(groups, n_rows)
            within = None if within is None else within[rows]
            k = choose_k(rng, points, labels, groups=within, balanced=self.balanced)
        else:
            check_count("n_neighbors", self.n_neighbors)
            k = int(self.n_neighbors)
        if k > len(rows):
            raise ValueError(
                f"n_neighbors={k} is more than the stored rows: n_samples = {len(rows)}."
            )
        self.points_, self.rows_, self.labels_ = points, rows, labels
        self.classes_, self.n_neighbors_ = classes, k
        return self

    def _search(self, X: Any, k: int | None) -> tuple[np.ndarray, np.ndarray]:
        check_is_fitted(self)
        k = self.n_neighbors_ if k is None else k
        if X is None:
            return knn.nearest_others(self.points_, k)
        return knn.nearest_neighbors(
            validate_data(self, X, dtype=_FLOATS, reset=False), self.points_, k
        )

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Distances to the nearest stored rows, and those rows' numbers in the X given to `fit`.

        With `X=None`, each stored row is searched for, and is not its own neighbour.
        """
        distances, found = self._search(X, n_neighbors)
        return (distances, self.rows_[found]) if return_distance else self.rows_[found]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's share of the vote, in the order of `classes_`."""
        check_is_fitted(self)
        queries = validate_data(self, X, dtype=_FLOATS, reset=False)
        voters = Electorate(self.points_, self.labels_, len(self.classes_))
        return voters.vote(queries, self.n_neighbors_)

    def predict(self, X: Any) -> np.ndarray:
        winners = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[winners])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on the rows that have a label."""
        predicted = self.predict(X)
        labels = column_or_1d(check_labels_given(y, len(predicted)), warn=True)
        if not (known := has_label(labels, self.unlabeled)).any():
            raise ValueError("No row has a label to score.")
        right = predicted[known].astype(object) == labels[known].astype(object)
        weights = None if sample_weight is None else np.asarray(sample_weight)[known]
        return float(np.average(right, weights=weights))
