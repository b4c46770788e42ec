"""`NeighborClassifier`: exact k-NN."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from jtemb.core.checks import check_count
from jtemb.estimators.inputs import check_labels_given, encode_labels, is_auto, make_key
from jtemb.run import neighbors as knn
from jtemb.run.splits import host_generator

_MOST_LEFT_OUT = 10_000
_FLOATS = (np.float64, np.float32)


class NeighborClassifier(ClassifierMixin, BaseEstimator):
    """Classify by the vote of the nearest stored rows. In a tie, the nearer neighbours win.

    Args:
        n_neighbors: k. "auto" picks by leave-one-out among those of 1, 3, 5, 10, 15, 20 and 25
            that the smallest class can fill, and takes the largest of equals.
        unlabeled: rows with this label are not stored.
        random_state: draws the 10,000 rows that leave-one-out scores when there are more.

    Attributes:
        n_neighbors_: the k in use.
        classes_: the labels, sorted.
    """

    def __init__(
        self, n_neighbors: int | str = "auto", *, unlabeled: Any = None, random_state: Any = None
    ) -> None:
        self.n_neighbors = n_neighbors
        self.unlabeled = unlabeled
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        points = validate_data(self, X, dtype=_FLOATS)
        rows, classes, labels = encode_labels(check_labels_given(y, len(points)), self.unlabeled)
        points = points[rows]
        if is_auto(self.n_neighbors):
            k = self._choose_k(points, labels)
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

    def _choose_k(self, points: np.ndarray, labels: np.ndarray) -> int:
        ks = knn.fillable_ks(labels)
        if len(ks) == 1:
            return ks[0]
        which = host_generator(make_key(self.random_state)).permutation(len(points))[
            :_MOST_LEFT_OUT
        ]
        _, others = knn.nearest_others(points, max(ks), which)
        return knn.best_k(knn.score_neighbors(labels[others], labels[which], ks))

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
        _, found = self._search(X, None)
        return knn.vote(self.labels_[found], len(self.classes_))

    def predict(self, X: Any) -> np.ndarray:
        winners = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[winners])
