"""The one cross-fit: every labelled item's point under a map that never saw its label."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from jtemb.classify.choosing import Chosen, choose, is_skewed, item_scores, usable_ks
from jtemb.classify.points import distance_of
from jtemb.classify.voting import StoredPoints, are_classes, knn_answers
from jtemb.core.distances import Distance
from jtemb.core.numerics import ceil_div, working_dtype
from jtemb.run.callbacks import Hooks
from jtemb.run.rows import Matrix

TOO_FEW = "There are too few different items or groups to hold any out."
_MOST_COMPARED = 2000
Candidate = TypeVar("Candidate", bound="Learner")


class FittedMap(Protocol):
    stop_reason_: str

    def transform(self, X: Matrix) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Fold:
    """The rows that a map was fitted on, those that it never saw, and its `points` for all rows.

    `whole` is the map of all the rows, if the folds' fit gave that too. `stand_ins` vote in place
    of the training rows.
    """

    number: int
    train: np.ndarray
    held: np.ndarray
    points: np.ndarray
    map: FittedMap | None = None
    whole: FittedMap | None = None
    stand_ins: StoredPoints | None = None
    distance: Distance = "euclidean"

    def voting(self, targets: np.ndarray) -> StoredPoints:
        """The points that answer the held rows."""
        if self.stand_ins is not None:
            return replace(self.stand_ins, distance=self.distance)
        return StoredPoints(self.train_points, targets[self.train], self.distance)

    def voters_targets(self, targets: np.ndarray) -> np.ndarray:
        return targets[self.train] if self.stand_ins is None else self.stand_ins.targets

    @property
    def train_points(self) -> np.ndarray:
        return np.asarray(self.points[self.train])

    @property
    def held_points(self) -> np.ndarray:
        return np.asarray(self.points[self.held])


class FoldFit(NamedTuple):
    """A map that never saw the rows marked `held`, which lie in one fold."""

    number: int
    held: np.ndarray
    map: FittedMap
    whole: FittedMap | None = None


class Learner(Protocol):
    def fit_folds(
        self,
        rows: Chosen[Matrix],
        targets: np.ndarray,
        folds: np.ndarray,
        numbers: Sequence[int],
        hooks: Hooks,
    ) -> Iterable[FoldFit]:
        """Fit without each of the folds with these `numbers`, and perhaps without others too."""


def fold_numbers(folds: np.ndarray, most_held: float = np.inf) -> list[int]:
    """The folds' numbers, or only as many as hold `most_held` rows."""
    numbers, sizes = np.unique(folds[folds >= 0], return_counts=True)
    return [int(number) for number in numbers[sizes.cumsum() - sizes < most_held]]


def cross_fit(
    learner: Learner | None,
    rows: Chosen[Matrix],
    targets: np.ndarray,
    folds: np.ndarray,
    numbers: Sequence[int] | None = None,
    hooks: Hooks = Hooks(),
) -> list[Fold]:
    """Fit the `learner` without each fold, or each of those with these `numbers`.

    `folds` holds each labelled row's fold, and -1 for the others. With no learner, the rows are
    points already. A fold that leaves nothing to learn from is passed over, and so are those that
    `hooks` cut short, unless there is no other.
    """
    numbers = fold_numbers(folds) if numbers is None else numbers
    if rows.saw_labels:
        numbers = [number for number in numbers if number in rows.by_fold]
    found = list(_each_fold(learner, rows, targets, folds, numbers, hooks)) if numbers else []
    finished = [x for x in found if x.map is None or x.map.stop_reason_ != "interrupted"]
    return finished or found[:1]


def _in_working_precision(points: np.ndarray) -> np.ndarray:
    """A map computes in this, and only widens its points for wider rows."""
    return points.astype(working_dtype(), copy=False)


def _each_fold(
    learner: Learner | None,
    rows: Chosen[Matrix],
    targets: np.ndarray,
    folds: np.ndarray,
    numbers: Sequence[int],
    hooks: Hooks,
) -> Iterator[Fold]:
    def others(number: int) -> np.ndarray:
        return np.flatnonzero((folds >= 0) & (folds != number))

    if learner is None:
        for number in numbers:
            if len(train := others(number)):
                yield Fold(number, train, np.flatnonzero(folds == number), rows.without(number))
        return
    last, points = None, np.zeros(0)
    for number, held, fitted, whole in learner.fit_folds(rows, targets, folds, numbers, hooks):
        if fitted is not last:
            last, points = fitted, fitted.transform(rows.without(number))
            points = _in_working_precision(points)
        fold = Fold(number, others(number), np.flatnonzero(held), np.asarray(points), fitted, whole)
        yield replace(fold, distance=distance_of(points))


def held_rows(folds: Sequence[Fold]) -> np.ndarray:
    return np.concatenate([fold.held for fold in folds])


def thinned(folds: Sequence[Fold], most_held: int) -> list[Fold]:
    """The folds with an even spread of about `most_held` of their held rows in all."""
    step = ceil_div(len(held_rows(folds)), most_held)
    return [replace(fold, held=fold.held[::step]) for fold in folds]


class BestK(NamedTuple):
    """The best k, its answers for the held `rows`, and what each answer earned."""

    k: int
    rows: np.ndarray
    said: np.ndarray
    scores: np.ndarray


def best_k(
    folds: Sequence[Fold], targets: np.ndarray, balanced: bool, ks: Sequence[int] = ()
) -> BestK:
    """Trained points are collapsed, so many values of k do equally well. The largest wins.

    Without `ks`, those are tried that every fold's classes can fill.
    """
    fewest = min((fold.voters_targets(targets) for fold in folds), key=len)
    ks, rows = [min(k, len(fewest)) for k in ks or usable_ks(fewest)], held_rows(folds)
    said = np.hstack([knn_answers(x.held_points, x.voting(targets), ks) for x in folds])
    scores = item_scores(said, targets, rows, balanced)
    best = choose(range(len(ks))[::-1], lambda place: scores[place])
    return BestK(ks[best], rows, said[best], scores[best])


@dataclass(frozen=True)
class Comparison(Generic[Candidate]):
    """The best candidate, those of its folds that were fitted to find it, and all the others'."""

    best: Candidate
    folds: list[Fold]
    tried: list[tuple[Candidate, list[Fold]]]


def compare(
    candidates: Sequence[Candidate],
    rows: Chosen[Matrix],
    targets: np.ndarray,
    folds: np.ndarray,
    *,
    margin: float | Sequence[float] = 0,
    hooks: Hooks = Hooks(),
) -> Comparison[Candidate]:
    """`choose` among learners, by the k nearest's out-of-fold answers for up to 2,000 items."""
    numbers, balanced = fold_numbers(folds, _MOST_COMPARED), is_skewed(targets)
    held = np.flatnonzero(np.isin(folds, numbers))
    judged = held[:: ceil_div(len(held), _MOST_COMPARED)]
    fitted: dict[int, list[Fold]] = {}

    def score(place: int) -> np.ndarray:
        fitted[place] = cross_fit(candidates[place], rows, targets, folds, numbers, hooks)
        own = (replace(fold, held=np.intersect1d(fold.held, judged)) for fold in fitted[place])
        # An item with no answer earns what a wrong class, or the mean value, would.
        scores = np.full(len(targets), 0.0 if are_classes(targets) else -1.0)
        if answered := [fold for fold in own if len(fold.held)]:
            found = best_k(answered, targets, balanced)
            scores[found.rows] = found.scores
        return scores[judged]

    best = choose(range(len(candidates)), score, margin=margin, hooks=hooks)
    tried = [(candidates[place], own) for place, own in fitted.items()]
    return Comparison(candidates[best], fitted.get(best, []), tried)
