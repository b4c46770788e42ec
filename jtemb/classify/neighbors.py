"""`NeighborClassifier` and `NeighborRegressor`: a model's last step, which owns its items."""

import threading
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from jtemb.classify.answers import Answers, aligned_points, answer, answer_folds, fold_columns
from jtemb.classify.calibration import Margins, at_scale_of, fit_kernel, fit_margins
from jtemb.classify.choosing import Chosen, usable_ks
from jtemb.classify.cross_fit import Fold, best_k, cross_fit, fold_numbers, held_rows, thinned
from jtemb.classify.familiarity import Familiarity
from jtemb.classify.metric import SearchMetric
from jtemb.classify.points import Points, distance_of
from jtemb.classify.stored import Table, apart, appended, derived, has_target, numbered, spelled_as
from jtemb.classify.voting import StoredPoints, Vote, distinct_rows, probabilities
from jtemb.core.checks import check_count
from jtemb.core.distances import Distance, check_distance
from jtemb.core.neighbors import check_search
from jtemb.data.splits import deal_folds
from jtemb.reading.inputs import (
    Seed,
    check_aligned,
    check_labels_given,
    has_label,
    is_auto,
    is_lost_code,
    lost_code,
    make_key,
    read_groups,
    read_values,
)
from jtemb.reading.items import NO_LABEL, label_texts
from jtemb.run.callbacks import Progress, silent
from jtemb.run.index import Cells
from jtemb.run.keys import host_generator
from jtemb.run.neighbors import nearest_others

_FLOATS = (np.float64, np.float32)
_MOST_HELD_FOR_K = 10_000
# Once a kernel gives the answers, k only sets how many neighbours are shown.
_MOST_HELD_FOR_SHOWING = 1000
_FEW_DISTINCT = 0.1
CHANGING = threading.RLock()
"""Held while a model's items change, so that no thread undoes another's change."""
NO_LABELS = "This model has no labels yet. `suggest` lists items to label, and `add` takes those."
NOT_CALIBRATED = "This model is not calibrated. Use jtemb.fit, or call jtemb.calibrate(model, X)."


class Labelled(NamedTuple):
    """The stored items that vote."""

    rows: np.ndarray
    points: np.ndarray
    targets: np.ndarray


class Neighbors(BaseEstimator):
    """The stored items, and the vote of those that have a label."""

    n_neighbors: int | str
    random_state: Seed
    unlabeled: object = None
    distance: Distance = "auto"
    balanced = False

    items_: Table
    classes_: np.ndarray
    n_neighbors_: int
    vote_: Vote
    margins_: Margins | None
    familiarity_: Familiarity | None
    report_: dict[str, Any]
    metric_: SearchMetric | None = None
    cells_: Cells | None = None
    search_cells_: Cells | None = None

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """With `groups`, k is chosen on rows whose whole group is left out."""
        check_aligned(getattr(X, "index", None), y=y, groups=groups)
        points = validate_data(self, X, dtype=_FLOATS, copy=True)
        table = {"point": points}
        if (numbers := read_groups(groups, len(points))) is not None:
            table["group"] = label_texts(numbers)
        self.store(table, check_labels_given(y, len(points)))
        self.measure_by(distance_of(X))
        self._choose_k()
        return self

    def measure_by(self, of_the_points: Distance) -> None:
        """Take the distance that the points were trained for, unless another was given."""
        distance = of_the_points if is_auto(self.distance) else self.distance
        check_distance(distance)
        self.vote_ = replace(self.vote_, distance=distance)

    @property
    def distance_(self) -> Distance:
        if is_lost_code(self.vote_.distance) and callable(self.distance):
            self.measure_by(self.distance)
        if is_lost_code(self.vote_.distance):
            raise NotFittedError(lost_code("distance"))
        return self.vote_.distance

    def _measured(self, folds: Sequence[Fold]) -> list[Fold]:
        return [replace(fold, distance=self.distance_) for fold in folds]

    def store(self, table: Table, labels: np.ndarray | None) -> Self:
        """Begin afresh with these items. `labels` is None if none has one yet."""
        self.vote_, self.n_neighbors_ = Vote(k=1), 1
        self.margins_, self.familiarity_, self.report_ = None, None, {}
        self.metric_, self.cells_, self.search_cells_ = None, None, None
        self._keep(table, labels)
        return self

    def _keep(self, table: Table, labels: np.ndarray | None) -> None:
        classes: np.ndarray | None = np.array([], object)
        targets = np.full(len(table["point"]), -1, np.int32)
        if labels is not None:
            classes, targets = numbered(
                labels, unlabeled=self.unlabeled, of_values=is_regressor(self)
            )
        n_labelled, k = has_target(targets).sum(), self._given_k()
        if k is not None and k > n_labelled:
            raise ValueError(
                f"n_neighbors={k} is more than the stored rows: n_samples = {n_labelled}."
            )
        self.items_, self.n_features_in_ = table | {"target": targets}, table["point"].shape[1]
        if classes is not None:
            self.classes_ = classes

    def _given_k(self) -> int | None:
        if is_auto(self.n_neighbors):
            return None
        check_count("n_neighbors", self.n_neighbors)
        return int(self.n_neighbors)

    def _choose_k(self) -> None:
        self.n_neighbors_ = self._given_k() or self._best_k()
        self.vote_ = Vote(k=self.n_neighbors_, distance=self.distance_)

    def _best_k(self) -> int:
        """By folds that keep each group, or else each point's copies, together."""
        rows, points, targets = self.labelled()
        first, kinds = distinct_rows(points)
        if len(first) < max(2, _FEW_DISTINCT * len(targets)):
            # New rows will fall on these same points, so leaving a point out tells nothing.
            return usable_ks(targets)[-1]
        groups, copies = kinds, int(np.median(np.bincount(kinds)))
        if "group" in self.items_:
            groups, copies = pd.factorize(self.items_["group"][rows])[0], 1
        rng = host_generator(make_key(self.random_state or 0))
        folds = deal_folds(rng, np.zeros(groups.max() + 1))[groups]
        numbers = fold_numbers(folds, _MOST_HELD_FOR_K)
        held_out = self._measured(cross_fit(None, Chosen(points), targets, folds, numbers))
        if not held_out:
            return usable_ks(targets)[-1]
        ks = usable_ks(targets, copies)
        return best_k(thinned(held_out, _MOST_HELD_FOR_K), targets, self.balanced, ks).k

    @property
    def has_labels(self) -> bool:
        return bool(has_target(self.items_["target"]).any())

    @property
    def known_classes(self) -> np.ndarray | None:
        """`classes_`, or None for values."""
        return None if is_regressor(self) else self.classes_

    def add(self, X: Any, y: Any) -> Self:
        """Store more points, of any classes, as if they had been given to `fit`.

        They come without features, so the model drops the others' too, and its map stays as it is
        from then on. `jtemb.add` takes the items themselves.
        """
        check_aligned(getattr(X, "index", None), y=y)
        with CHANGING:
            points = self._queries(X).astype(self.items_["point"].dtype)
            if "count" in self.items_:
                raise ValueError("This model stores only means. Give the items to jtemb.add.")
            labels = self.spelled(check_labels_given(y, len(points)))
            table = {name: x for name, x in self.items_.items() if name != "features"}
            new, self.search_cells_ = {"point": points}, None
            if "source" in table:
                new["source"] = np.full(len(points), table["source"].max() + 1)
            is_new = np.arange(len(table["point"]) + len(points)) >= len(table["point"])
            self.relabel(apart(appended(table, new), is_new), np.append(self.labels(), labels))
        return self

    def relabel(self, table: Table, labels: np.ndarray) -> None:
        """Keep these items, whose targets and answers are still in the old classes' numbers."""
        old_classes = self.known_classes
        if old_classes is not None:
            are_text = {isinstance(label, str) for label in labels[labels != NO_LABEL]}
            labels = label_texts(labels) if len(are_text) > 1 else labels
        if not self.has_labels and (labels == NO_LABEL).all():
            self._keep(table, None)
            return
        self._keep(table, labels)
        if self.familiarity_ is None:
            self._choose_k()
        if old_classes is None:
            return
        dtype = object if isinstance(self.classes_[0], str) else None
        self.classes_ = np.array(self.classes_.tolist(), dtype)
        if "predicted" in table:
            self._renumber_answers(old_classes, table["target"])

    def _renumber_answers(self, old_classes: np.ndarray, old_targets: np.ndarray) -> None:
        """An answer follows most of its class's items, whatever their class is now called."""
        table, targets = self.items_, self.items_["target"]
        numbers, known = (
            np.zeros(len(old_classes), targets.dtype),
            (old_targets >= 0) & (targets >= 0),
        )
        moves = pd.DataFrame({"old": old_targets[known], "new": targets[known]}).value_counts()
        for old, new in moves.index[::-1]:
            numbers[old] = new
        table["predicted"] = numbers[table["predicted"]]
        changed = (old_targets < 0) | (numbers[old_targets] != targets)
        sure = table["probability"]
        doubt = np.where(table["predicted"] == targets, 1 - sure, sure)
        table["doubt"] = np.where(changed, doubt, table["doubt"])

    def fit_vote(self, folds: Sequence[Fold]) -> Vote:
        """Fit the vote to the held-out items, and return it in units of the points' `spread`."""
        folds, targets, k = self._measured(folds), self.items_["target"], self._given_k()
        most_held = _MOST_HELD_FOR_K if self.balanced else _MOST_HELD_FOR_SHOWING
        self.n_neighbors_ = k or best_k(thinned(folds, most_held), targets, self.balanced).k
        # A user's k, or a wish for balance, leaves the answer to the k nearest.
        k = self.n_neighbors_ if k or self.balanced else None
        kernel = None if k and is_regressor(self) else fit_kernel(folds, targets)
        vote = Vote(k, kernel, self.distance_)
        self.vote_ = replace(vote, kernel=kernel and at_scale_of(self.labelled().points, kernel))
        return vote

    def calibrate(self, folds: Sequence[Fold], progress: Progress = silent) -> None:
        """Fit the vote, and keep the answers that it gives the held-out items."""
        folds, targets, rows = self._measured(folds), self.items_["target"], held_rows(folds)
        answers = answer_folds(folds, targets, self.fit_vote(folds), progress)
        self._keep_answers(folds, answers)
        if is_regressor(self):
            self.margins_ = fit_margins(targets[rows] - answers.predicted, answers.deviation)

    def _keep_answers(self, folds: Sequence[Fold], answers: Answers) -> None:
        table, rows = dict(self.items_), held_rows(folds)
        table["fold"] = np.full(len(table["point"]), -1)
        table["unseen"] = table["point"].copy()
        for fold in folds:
            table["fold"][fold.held] = fold.number
            table["unseen"][fold.held] = aligned_points(fold, table["point"])
        table["predicted"] = table["target"].copy()
        table["predicted"][rows] = answers.predicted
        if not is_regressor(self):
            table["probability"], table["doubt"] = np.full((2, len(table["point"])), np.nan)
            table["probability"][rows], table["doubt"][rows] = answers.probability, answers.doubt
        self.items_ = table | fold_columns(folds, len(table["point"]))

    def named(self, targets: np.ndarray) -> np.ndarray:
        """Class numbers as labels, or values as they are, with "" for none."""
        if is_regressor(self):
            return np.where(has_target(targets), targets.astype(object), NO_LABEL)
        return np.asarray(np.append(self.classes_.astype(object), NO_LABEL)[targets])

    def labels(self) -> np.ndarray:
        return self.named(self.items_["target"])

    def spelled(self, labels: np.ndarray) -> np.ndarray:
        return spelled_as(self.known_classes, labels, self.unlabeled)

    def labelled(self) -> Labelled:
        check_is_fitted(self)
        points, targets = self.items_["point"], self.items_["target"]

        def with_labels() -> Labelled:
            if not len(rows := np.flatnonzero(has_target(targets))):
                raise ValueError(NO_LABELS)
            if len(rows) == len(points):
                return Labelled(rows, np.asarray(points), np.asarray(targets))
            return Labelled(rows, points[rows], targets[rows])

        return derived(self, "labelled", [points, targets], with_labels)

    def stored_points(self) -> StoredPoints:
        """The `labelled` items, ready to vote."""
        (_, points, targets), distance, cells = self.labelled(), self.distance_, self.cells_
        sources = [points, targets, distance, cells]
        return derived(
            self, "voting", sources, partial(StoredPoints, points, targets, distance, cells)
        )

    def reference_rows(self) -> np.ndarray:
        """The stored rows that have a label or, if none has, all of them."""
        return self.labelled().rows if self.has_labels else np.arange(len(self.items_["point"]))

    def answers(self, X: Any, own: np.ndarray | None = None) -> Answers:
        """`own` holds the items' own classes, for their `doubt`."""
        return answer(self._queries(X), self.stored_points(), self.vote_, own)

    def _queries(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        if is_lost_code(self.vote_.distance):
            self.measure_by(X.distance if isinstance(X, Points) else self.distance_)
        return np.asarray(validate_data(self, X, dtype=_FLOATS, reset=False))

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Distances to the nearest labelled rows, and those rows' numbers in the X given to `fit`.

        With `X=None`, each of those rows is searched for, and is not its own neighbour.
        """
        voters = self.labelled()
        k = self.n_neighbors_ if n_neighbors is None else n_neighbors
        if X is None:
            distances, found = nearest_others(voters.points, k, distance=self.distance_)
        else:
            check_search(queries := self._queries(X), voters.points, k)
            distances, found = self.stored_points().index.nearest(queries, k)
        return (distances, voters.rows[found]) if return_distance else voters.rows[found]


@dataclass(eq=False, repr=False)
class NeighborClassifier(ClassifierMixin, Neighbors):
    """Classify by the nearest stored rows: by their vote or, once calibrated, by their weight.

    Rows tied at the k-th distance share the votes that remain, so their order changes nothing. In
    a tied vote the class with the nearest neighbour wins.

    Args:
        n_neighbors: k. "auto" picks by five folds among those of 1, 3, 5, 10, 15, 20 and 25 that
            the smallest class can fill, and takes the largest of equals. Stray labels and repeated
            rows do not sway it. A k that is given decides the label after calibrating too.
        unlabeled: rows with this label, like those with None or NaN, do not vote.
        balanced: whether "auto" picks by the mean of the classes' recalls.
        distance: as in `TEmbedding`. "auto" is the one that its points were trained for, and
            else Euclid's.
        random_state: deals the folds. None is the same as 0.

    Attributes:
        n_neighbors_: the k that was given or picked.
        classes_: the labels, sorted.
        items_: the table of stored items.
    """

    n_neighbors: int | str = "auto"
    _: KW_ONLY
    unlabeled: object = None
    balanced: bool = False
    distance: Distance = "auto"
    random_state: Seed = None

    def predict_proba(self, X: Any, *, calibrated: bool | None = None) -> np.ndarray:
        """Each class's probability if the model is calibrated, and else its share of the vote.

        `calibrated` asks for the one or the other. The columns are in the order of `classes_`.
        """
        queries, stored = self._queries(X), self.stored_points()
        if calibrated and self.vote_.kernel is None:
            raise NotFittedError(NOT_CALIBRATED)
        by_k = Vote(k=self.n_neighbors_, distance=self.distance_)
        vote = by_k if calibrated is False else self.vote_
        return probabilities(queries, stored, vote)

    def predict(self, X: Any) -> np.ndarray:
        winners = self.answers(X).predicted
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


@dataclass(eq=False, repr=False)
class NeighborRegressor(RegressorMixin, Neighbors):
    """Predict the mean value of the nearest stored rows or, once calibrated, their weighted mean.

    Rows whose value is NaN do not count.

    Args:
        n_neighbors: k. "auto" picks from 1 to 100 by the squared error over five folds. A k that is
            given decides the value after calibrating too.
        distance: as in `TEmbedding`. "auto" is the one that its points were trained for, and
            else Euclid's.
        random_state: deals the folds. None is the same as 0.

    Attributes:
        n_neighbors_: the k that was given or picked.
        items_: the table of stored items.
    """

    n_neighbors: int | str = "auto"
    _: KW_ONLY
    distance: Distance = "auto"
    random_state: Seed = None

    def predict(self, X: Any) -> np.ndarray:
        return self.answers(X).predicted

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² on the rows that have a value."""
        predicted = self.predict(X)
        rows, values = read_values(y, len(predicted))
        weights = None if sample_weight is None else np.asarray(sample_weight)[rows]
        return float(r2_score(values, predicted[rows], sample_weight=weights))
