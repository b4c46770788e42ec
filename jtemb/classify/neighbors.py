"""`NeighborClassifier` and `NeighborRegressor`: a model's last step, which owns its items."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from jtemb.classify.calibration import Kernel, fit_kernel, probabilities, spread
from jtemb.classify.familiarity import Familiarity
from jtemb.classify.stored import Table, has_target, numbered, spelled_as, stacked
from jtemb.classify.voting import Electorate, Trial, choose_k, plain_trials, vote_in_trials
from jtemb.core.checks import check_count
from jtemb.data.inputs import (
    check_labels_given,
    has_label,
    is_auto,
    make_key,
    read_groups,
    read_values,
)
from jtemb.data.items import NO_LABEL, label_texts
from jtemb.run import neighbors as knn
from jtemb.run.keys import host_generator

_FLOATS = (np.float64, np.float32)
_ANSWERED_AT_ONCE = 8192
NO_LABELS = "This model has no labels yet. `suggest` lists items to label, and `add` takes those."
NOT_CALIBRATED = "This model is not calibrated. Use jtemb.fit, or call jtemb.calibrate(model, X)."


def _turned(points: np.ndarray, source: np.ndarray, goal: np.ndarray) -> np.ndarray:
    """The `points` under the shift, rotation and scaling that best take `source` to `goal`."""
    start, end = source.mean(axis=0), goal.mean(axis=0)
    left, sizes, right = np.linalg.svd((source - start).T @ (goal - end))
    return np.asarray(
        (points - start) @ left @ right * sizes.sum() / (np.sum((source - start) ** 2) or 1) + end
    )


class Neighbors(BaseEstimator):
    """The stored items, and the search among those that have a label."""

    n_neighbors: int | str
    random_state: Any
    unlabeled: Any = None
    balanced = False

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """With `groups`, k is chosen on rows whose whole group is left out."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        points = validate_data(self, X, dtype=_FLOATS, copy=True)
        table = {"point": points}
        if (numbers := read_groups(groups, len(points))) is not None:
            table["group"] = label_texts(numbers)
        return self.store(table, check_labels_given(y, len(points)))

    def store(self, table: Table, labels: np.ndarray, k: int | None = None) -> Self:
        """Keep these items in place of any others, and choose k unless it is given."""
        classes, targets = numbered(labels, self.unlabeled, is_regressor(self))
        rows = np.flatnonzero(has_target(targets))
        if not is_auto(self.n_neighbors):
            check_count("n_neighbors", self.n_neighbors)
            if (k := int(self.n_neighbors)) > len(rows):
                raise ValueError(
                    f"n_neighbors={k} is more than the stored rows: n_samples = {len(rows)}."
                )
        elif k is None:
            groups = read_groups(table["group"][rows], len(rows)) if "group" in table else None
            rng = host_generator(make_key(self.random_state))
            k = choose_k(rng, table["point"][rows], targets[rows], groups, self.balanced)
        self.items_, self.n_neighbors_ = table | {"target": targets}, k
        self.n_features_in_ = table["point"].shape[1]
        if classes is not None:
            self.classes_ = classes
        return self

    def hold(self, table: Table) -> Self:
        """Keep items of which none has a label yet."""
        self.items_ = table | {"target": np.full(len(table["point"]), -1, np.int32)}
        self.classes_, self.n_neighbors_ = np.array([], object), 1
        self.n_features_in_ = table["point"].shape[1]
        return self

    @property
    def has_labels(self) -> bool:
        return bool(has_target(self.items_["target"]).any())

    def add(self, X: Any, y: Any) -> Self:
        """Store more rows, of any classes, as if they had been given to `fit`."""
        given = check_labels_given(y, len(points := self._queries(X)))
        labels = np.append(self.labels(), self.spelled(given))
        table = stacked(self.items_, {"point": points.astype(self.items_["point"].dtype)})
        self.relabel(table, labels)
        return self

    def relabel(self, table: Table, labels: np.ndarray) -> bool:
        """`store` a table whose targets are the old ones. False if classes were at most renamed."""
        old, calibrated = table["target"], hasattr(self, "familiarity_")
        if (
            not is_regressor(self)
            and len({isinstance(x, str) for x in labels[labels != NO_LABEL]}) > 1
        ):
            labels = label_texts(labels)
        names = self.named(np.arange(len(getattr(self, "classes_", ()))))
        self.store(table, labels, self.n_neighbors_ if calibrated else None)
        new = self.items_["target"]
        if is_regressor(self):
            return not np.array_equal(old, new, equal_nan=True)
        self.classes_ = np.array(
            self.classes_.tolist(), object if isinstance(self.classes_[0], str) else None
        )
        if "predicted" in table:
            # An answer follows its class, or if that is gone, most of the class's items.
            numbers = pd.Index(label_texts(self.classes_)).get_indexer(label_texts(names))
            for gone in np.flatnonzero(numbers < 0):
                numbers[gone] = np.bincount(new[old == gone], minlength=1).argmax()
            said = self.items_["predicted"] = numbers[table["predicted"]]
            sure, changed = table["probability"], (old < 0) | (numbers[old] != new)
            self.items_["doubt"] = np.where(
                changed, np.where(said == new, 1 - sure, sure), table["doubt"]
            )
        return bool((pd.factorize(old)[0] != pd.factorize(new)[0]).any())

    def answer_again(self, earlier: "Neighbors", unseen: np.ndarray) -> None:
        """Give the `unseen` items the answers of an `earlier` self, whose map never saw them."""
        table = self.items_
        table.pop("features", None)
        if "fold" in table and unseen.any():
            own = table["target"][unseen]
            if not is_regressor(self):
                old, new = (pd.Index(label_texts(x.classes_)) for x in (earlier, self))
                own = old.get_indexer(new)[own]
            answers = earlier.answers(table["point"][unseen], own)
            if not is_regressor(self):
                answers["predicted"] = new.get_indexer(old)[answers["predicted"]]
            answers |= {"fold": table["fold"].max() + 1, "unseen": table["point"][unseen]}
            for name in answers.keys() & table.keys():
                table[name][unseen] = answers[name]

    def _fit_kernel(self, trials: list[Trial], k: int) -> Kernel:
        """Keep it at the stored points' scale, and return it in units of their `spread`."""
        unit = fit_kernel(trials, self.items_["target"])._replace(k=k)
        scaled = unit._replace(width=unit.width * spread(self.labelled()[1]))
        self.kernel_: tuple[Any, ...] = tuple(scaled)
        return unit

    def fit_kernel_again(self, folds: np.ndarray) -> None:
        """A map that never saw a class leaves it inside another, where the old kernel drowns it."""
        if hasattr(self, "kernel_"):
            table = self.items_
            unseen = table.get("unseen", table["point"])
            trials = [
                x._replace(points=unseen[x.held]) for x in plain_trials(table["point"], folds)
            ]
            self._fit_kernel(trials, Kernel(*self.kernel_).k)

    def named(self, targets: np.ndarray) -> np.ndarray:
        """Class numbers as labels, or values as they are, with "" for none."""
        labels = (
            targets if is_regressor(self) else np.append(self.classes_.astype(object), 0)[targets]
        )
        return np.where(has_target(targets), labels.astype(object), NO_LABEL)

    def labels(self) -> np.ndarray:
        return self.named(self.items_["target"])

    def spelled(self, labels: np.ndarray) -> np.ndarray:
        return spelled_as(getattr(self, "classes_", None), labels, self.unlabeled)

    def labelled(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The row numbers, points and targets of the items that vote."""
        check_is_fitted(self)
        if not len(rows := np.flatnonzero(has_target(self.items_["target"]))):
            raise ValueError(NO_LABELS)
        return rows, self.items_["point"][rows], self.items_["target"][rows]

    def calibrate(self, trials: list[Trial], familiarity: Familiarity) -> None:
        """Keep each held-out item's answer, and set by them how all later answers are given."""
        table, given = self.items_, None if is_auto(self.n_neighbors) else self.n_neighbors_
        n, targets, held = len(table["point"]), table["target"], np.hstack([x.held for x in trials])
        self.n_neighbors_, said = vote_in_trials(trials, targets, self.balanced, given)
        table |= {
            "fold": np.full(n, -1),
            "predicted": targets.copy(),
            "unseen": table["point"].copy(),
        }
        table["predicted"][held] = said
        folds: dict[bytes, int] = {}
        for trial in trials:
            table["fold"][trial.held] = folds.setdefault(trial.train.tobytes(), len(folds))
            table["unseen"][trial.held] = _turned(
                trial.points, trial.known, table["point"][trial.train]
            )
        self.familiarity_ = familiarity.calibrate(trials, table.get("sketch"))
        if is_regressor(self):
            return
        # A user's k, or a wish for balance, leaves the label to the vote.
        k = self.n_neighbors_ if given or self.balanced else 0
        unit = self._fit_kernel(trials, k)
        table["probability"], table["doubt"] = np.full((2, n), np.nan)
        for train, rows, known, points in trials:
            kernel = unit._replace(width=unit.width * spread(known))
            answers = _answers(points, known, targets[train], kernel, targets[rows])
            for name, column in zip(("predicted", "probability", "doubt"), answers, strict=True):
                table[name][rows] = column

    def answers(self, X: Any, targets: np.ndarray | None = None) -> Table:
        """The columns `predicted`, `probability` and, with the items' own `targets`, `doubt`."""
        queries, (_, points, known) = self._queries(X), self.labelled()
        if hasattr(self, "kernel_"):
            own = np.full(len(queries), -1) if targets is None else targets
            said, chances, doubts = _answers(queries, points, known, self.kernel_, own)
        else:
            (said,) = Electorate(points, known).answers(queries, [self.n_neighbors_])
            chances, doubts = np.full((2, len(queries)), np.nan)
        return {"predicted": said, "probability": chances, "doubt": doubts}

    def _queries(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return np.asarray(validate_data(self, X, dtype=_FLOATS, reset=False))

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Distances to the nearest labelled rows, and those rows' numbers in the X given to `fit`.

        With `X=None`, each of those rows is searched for, and is not its own neighbour.
        """
        (rows, points, _), k = self.labelled(), n_neighbors
        k = self.n_neighbors_ if k is None else k
        if X is None:
            distances, found = knn.nearest_others(points, k)
        else:
            distances, found = knn.nearest_neighbors(self._queries(X), points, k)
        return (distances, rows[found]) if return_distance else rows[found]


def _answers(
    queries: np.ndarray, points: np.ndarray, labels: np.ndarray, kernel: Any, own: np.ndarray
) -> list[np.ndarray]:
    """The likeliest class, its probability, and the probability that it is not the `own` one."""
    parts = []
    for start in range(0, len(queries), _ANSWERED_AT_ONCE):
        place = slice(start, start + _ANSWERED_AT_ONCE)
        shares = probabilities(queries[place], points, labels, Kernel(*kernel))
        doubts = shares.sum(axis=1, where=own[place, None] != np.arange(shares.shape[1]))
        parts.append((shares.argmax(axis=1), shares.max(axis=1), doubts))
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


@dataclass(eq=False, repr=False)
class NeighborClassifier(ClassifierMixin, Neighbors):
    """Classify by the nearest stored rows: by their vote or, once calibrated, by their weight.

    Rows tied at the k-th distance share the votes that remain, so their order changes nothing. In
    a tied vote the class with the nearest neighbour wins.

    Args:
        n_neighbors: k. "auto" picks by leave-one-out among those of 1, 3, 5, 10, 15, 20 and 25
            that the smallest class can fill, and takes the largest of equals. Stray labels and
            repeated rows do not sway it. A k that is given decides the label after calibrating too.
        unlabeled: rows with this label, like those with None or NaN, do not vote.
        balanced: whether "auto" picks by the mean of the classes' recalls.
        random_state: draws the 10,000 rows that leave-one-out scores when there are more.

    Attributes:
        n_neighbors_: the k in use.
        classes_: the labels, sorted.
        items_: the table of stored items.
    """

    n_neighbors: int | str = "auto"
    _: KW_ONLY
    unlabeled: Any = None
    balanced: bool = False
    random_state: Any = None

    def predict_proba(self, X: Any, *, calibrated: bool | None = None) -> np.ndarray:
        """Each class's probability if the model is calibrated, and else its share of the vote.

        `calibrated` asks for the one or the other. The columns are in the order of `classes_`.
        """
        queries, (_, points, labels) = self._queries(X), self.labelled()
        if calibrated and not hasattr(self, "kernel_"):
            raise NotFittedError(NOT_CALIBRATED)
        if calibrated is not False and hasattr(self, "kernel_"):
            return probabilities(queries, points, labels, Kernel(*self.kernel_))
        return np.asarray(Electorate(points, labels).vote(queries, [self.n_neighbors_])[0])

    def predict(self, X: Any) -> np.ndarray:
        winners = self.answers(X)["predicted"]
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
    """Predict the mean value of the nearest stored rows. Rows whose value is NaN do not count.

    Args:
        n_neighbors: k. "auto" picks from 1 to 100 by the squared error on left-out rows.
        random_state: draws the rows that are left out when there are more than 10,000.

    Attributes:
        n_neighbors_: the k in use.
        items_: the table of stored items.
    """

    n_neighbors: int | str = "auto"
    _: KW_ONLY
    random_state: Any = None

    def predict(self, X: Any) -> np.ndarray:
        return self.answers(X)["predicted"]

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
