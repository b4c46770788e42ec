"""`NeighborClassifier` and `NeighborRegressor`: exact k-NN."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score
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
    read_values,
)
from jtemb.run import neighbors as knn
from jtemb.run.averaging import choose_mean_k, neighbors_mean
from jtemb.run.calibration import kernel_shares
from jtemb.run.splits import host_generator
from jtemb.run.voting import Electorate, choose_k

_FLOATS = (np.float64, np.float32)


class _Neighbors(BaseEstimator):
    """The stored points, and the search among them."""

    n_neighbors: int | str
    points_: np.ndarray
    rows_: np.ndarray
    n_neighbors_: int

    def _given_k(self, n_stored: int) -> int:
        check_count("n_neighbors", self.n_neighbors)
        if (k := int(self.n_neighbors)) > n_stored:
            raise ValueError(
                f"n_neighbors={k} is more than the stored rows: n_samples = {n_stored}."
            )
        return k

    def _queries(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return np.asarray(validate_data(self, X, dtype=_FLOATS, reset=False))

    def _store(self, points: np.ndarray, rows: np.ndarray, first_row: int | None) -> None:
        first_row = int(self.rows_.max()) + 1 if first_row is None else first_row
        self.points_ = np.vstack([self.points_, points[rows].astype(self.points_.dtype)])
        self.rows_ = np.append(self.rows_, first_row + rows)

    def _search(self, X: Any, k: int | None) -> tuple[np.ndarray, np.ndarray]:
        check_is_fitted(self)
        k = self.n_neighbors_ if k is None else k
        if X is None:
            return knn.nearest_others(self.points_, k)
        return knn.nearest_neighbors(self._queries(X), self.points_, k)

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Distances to the nearest stored rows, and those rows' numbers in the X given to `fit`.

        With `X=None`, each stored row is searched for, and is not its own neighbour.
        """
        distances, found = self._search(X, n_neighbors)
        return (distances, self.rows_[found]) if return_distance else self.rows_[found]


class NeighborClassifier(ClassifierMixin, _Neighbors):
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
        kernel_: after `jtemb.calibrate`, the width and alpha of the calibrated probabilities.
    """

    # Pickles from before this argument lack it.
    balanced: bool = False
    kernel_: tuple[float, float]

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
            k = self._given_k(len(rows))
        self.__dict__.pop("kernel_", None)
        self.points_, self.rows_, self.labels_ = points, rows, labels
        self.classes_, self.n_neighbors_ = classes, k
        return self

    def add(self, X: Any, y: Any, *, first_row: int | None = None) -> Self:
        """Store more rows, of any classes. k falls to the size of the smallest new class.

        `kneighbors` numbers them from `first_row`, by default from after the last stored one.
        """
        points = self._queries(X)
        rows, classes, labels = encode_labels(check_labels_given(y, len(points)), self.unlabeled)
        _, merged, codes = encode_labels(np.array([*self.classes_, *classes], object), None)
        sizes = np.bincount(labels)[~np.isin(classes, self.classes_)]
        self.n_neighbors_ = int(sizes.min(initial=self.n_neighbors_))
        self.labels_ = codes[np.append(self.labels_, len(self.classes_) + labels)]
        self.classes_ = merged.astype(np.result_type(self.classes_, classes))
        self._store(points, rows, first_row)
        return self

    def predict_proba(self, X: Any, *, calibrated: bool = False) -> np.ndarray:
        """Each class's share of the vote, in the order of `classes_`.

        With `calibrated`, which needs `jtemb.calibrate`, it is the class's probability.
        """
        queries = self._queries(X)
        if not calibrated:
            voters = Electorate(self.points_, self.labels_, len(self.classes_))
            return voters.vote(queries, self.n_neighbors_)
        if not hasattr(self, "kernel_"):
            raise NotFittedError("This model is not calibrated. Call jtemb.calibrate(model, X).")
        return kernel_shares(queries, self.points_, self.labels_, *self.kernel_)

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


class NeighborRegressor(RegressorMixin, _Neighbors):
    """Predict the mean value of the nearest stored rows. Rows whose value is NaN are not stored.

    Args:
        n_neighbors: k. "auto" picks from 1 to 100 by the squared error on left-out rows.
        random_state: draws the rows that are left out when there are more than 10,000.

    Attributes:
        n_neighbors_: the k in use.
    """

    def __init__(self, n_neighbors: int | str = "auto", *, random_state: Any = None) -> None:
        self.n_neighbors = n_neighbors
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """With `groups`, k is chosen on rows whose whole group is left out."""
        points = validate_data(self, X, dtype=_FLOATS)
        rows, values = read_values(y, len(points))
        if is_auto(self.n_neighbors):
            rng, within = (
                host_generator(make_key(self.random_state)),
                read_groups(groups, len(points)),
            )
            k = choose_mean_k(rng, points[rows], values, None if within is None else within[rows])
        else:
            k = self._given_k(len(rows))
        self.__dict__.pop("kernel_", None)
        self.points_, self.rows_, self.values_, self.n_neighbors_ = points[rows], rows, values, k
        return self

    def add(self, X: Any, y: Any, *, first_row: int | None = None) -> Self:
        """Store more rows, as `NeighborClassifier.add` does."""
        points = self._queries(X)
        rows, values = read_values(y, len(points))
        self.values_ = np.append(self.values_, values)
        self._store(points, rows, first_row)
        return self

    def predict(self, X: Any) -> np.ndarray:
        return neighbors_mean(self._queries(X), self.points_, self.values_, self.n_neighbors_)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² on the rows that have a value."""
        predicted = self.predict(X)
        rows, values = read_values(y, len(predicted))
        weights = None if sample_weight is None else np.asarray(sample_weight)[rows]
        return float(r2_score(values, predicted[rows], sample_weight=weights))
