"""The one way to choose among candidates, and the scores that answers earn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np

from jtemb.classify.voting import PAPER_KS, are_classes
from jtemb.run.callbacks import Hooks

Candidate = TypeVar("Candidate")
_KS_FOR_VALUES = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100)
_STRAY_SIZE, _STRAY_SHARE = 5, 0.02
_SKEW = 4


@dataclass(frozen=True)
class Chosen(Generic[Candidate]):
    """The best candidate and, where that is another, the best without one fold's labels.

    If the `overall` one `saw_labels`, only the folds that have their own can be held out.
    """

    overall: Candidate
    by_fold: dict[int, Candidate] = field(default_factory=dict)
    saw_labels: bool = False

    def without(self, fold: int) -> Candidate:
        return self.by_fold.get(fold, self.overall)


def choose(
    candidates: Sequence[Candidate],
    score: Callable[[Candidate], np.ndarray | float],
    *,
    margin: float | Sequence[float] = 0,
    hooks: Hooks = Hooks(),
) -> Candidate:
    """The candidate with the highest `score`, which is a number for each item or one for all.

    The first stays unless another gains more than `margin` standard errors over it. Each may have
    its own margin. Once `hooks` say to stop, no more are scored.
    """
    best, best_gain = candidates[0], 0.0
    if len(candidates) == 1:
        return best
    first = score(best)
    margins = np.broadcast_to(margin, len(candidates))
    for candidate, own_margin in zip(candidates[1:], margins[1:], strict=True):
        if hooks.stopped():
            break
        gains = np.atleast_1d(score(candidate) - first)
        if gains.sum() > max(best_gain, own_margin * np.linalg.norm(gains)):
            best, best_gain = candidate, gains.sum()
    return best


def stray_classes(sizes: np.ndarray) -> np.ndarray:
    """Mark the tiny classes among large ones, which are more likely slips than classes."""
    most_items = max(_STRAY_SHARE * sizes.sum(), 1 if sizes.sum() >= 20 else 0)
    for limit in range(_STRAY_SIZE, 1, -1):
        if sizes[sizes < limit].sum() <= most_items:
            return np.asarray(sizes < limit)
    return np.asarray(sizes == 0)


def is_skewed(targets: np.ndarray) -> bool:
    """Whether one class is four times another's size, so that accuracy should be balanced."""
    if not are_classes(targets):
        return False
    _, sizes = np.unique(targets[targets >= 0], return_counts=True)
    return bool(sizes.max() >= _SKEW * sizes[~stray_classes(sizes)].min())


def usable_ks(targets: np.ndarray, copies: int = 1) -> list[int]:
    """The values of k that the smallest class can fill, for rows that come in `copies`."""
    ks: Sequence[int] = _KS_FOR_VALUES
    most = len(targets) // 2
    if are_classes(targets):
        sizes = np.bincount(targets)
        ks, most = PAPER_KS, min(sizes[~stray_classes(sizes)].min(), len(targets) - 1)
    return [min(k * copies, len(targets)) for k in ks if k == 1 or k * copies <= most]


def item_scores(
    said: np.ndarray, targets: np.ndarray, rows: np.ndarray, balanced: bool
) -> np.ndarray:
    """What each answer for these `rows` earns: 1 if it is right, or minus its squared error.

    With `balanced`, every class but the stray ones weighs the same.
    """
    if not are_classes(targets):
        errors = (said - targets[rows]) ** 2 / (np.nanvar(targets, axis=0) + 1e-300)
        return np.asarray(-errors.sum(axis=-1) if targets.ndim > 1 else -errors)
    right = np.asarray(said == targets[rows], float)
    if not balanced:
        return right
    sizes = np.bincount(targets[targets >= 0])
    weights = np.where(stray_classes(sizes), 0, sizes.mean() / sizes.clip(1))
    return np.asarray(right * weights[targets[rows]])
