"""The vote's answers for some items, and those that a cross-fit gives the stored ones."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jtemb.classify.calibration import at_scale_of
from jtemb.classify.cross_fit import Fold, held_rows
from jtemb.classify.voting import (
    MOST_SAMPLED,
    StoredPoints,
    Vote,
    are_classes,
    blocks,
    estimates,
    probabilities,
)
from jtemb.run import devices, scratch
from jtemb.run.callbacks import Progress, silent

_ANSWERED_AT_ONCE = 8192
# Where very many items are answered, a smaller sample stands for their far voters.
_SAMPLED_PAIRS, _FEWEST_SAMPLED = 2**29, 512
_MOST_ALIGNED = 2**16
_LARGEST_IN_16_BITS = 60_000


class Answers(NamedTuple):
    """Each item's class or value. What does not apply is NaN.

    A class has a `probability`, and a `doubt` that the item's own label is right. A value has the
    `deviation` of its voters' values.
    """

    predicted: np.ndarray
    probability: np.ndarray
    doubt: np.ndarray
    deviation: np.ndarray


def answer(
    queries: np.ndarray, stored: StoredPoints, vote: Vote, own: np.ndarray | None = None
) -> Answers:
    """`own` holds the queries' own classes, if they have any."""
    probability, doubt = np.full((2, len(queries)), np.nan)
    if not are_classes(stored.targets):
        values, deviations = estimates(queries, stored, vote)
        return Answers(values, probability, doubt, deviations)
    predicted = np.zeros(len(queries), int)
    for block in blocks(len(queries), _ANSWERED_AT_ONCE):
        shares = probabilities(queries[block], stored, vote)
        predicted[block], probability[block] = shares.argmax(axis=1), shares.max(axis=1)
        if own is not None:
            doubt[block] = shares.sum(axis=1, where=own[block, None] != np.arange(shares.shape[1]))
    return Answers(predicted, probability, doubt, np.full(len(queries), np.nan))


def answer_folds(
    folds: Sequence[Fold], targets: np.ndarray, vote: Vote, progress: Progress = silent
) -> Answers:
    """For the folds' `held_rows`. The kernel's width is in units of each fold's `spread`."""
    n_held, parts = len(held_rows(folds)), list[Answers]()
    n_sampled = int(np.clip(_SAMPLED_PAIRS // n_held, _FEWEST_SAMPLED, MOST_SAMPLED))

    def answer_fold(fold: Fold) -> Answers:
        stored = fold.voting(targets)
        stored = replace(stored, cells=stored.index.fit_cells(), n_sampled=n_sampled)
        own_vote = Vote(
            k=vote.k and min(vote.k, len(stored.points)),
            kernel=vote.kernel and at_scale_of(stored.points, vote.kernel),
        )
        return answer(fold.held_points, stored, own_vote, targets[fold.held])

    progress("out-of-fold answers", 0, len(folds))
    for answers in devices.in_lanes(answer_fold, folds):
        parts.append(answers)
        progress("out-of-fold answers", len(parts), len(folds))
    return Answers(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def aligned_points(fold: Fold, points: np.ndarray) -> np.ndarray:
    """The fold's held points, shifted, turned and scaled as best takes its others to `points`."""
    rows = fold.train[:: 1 + len(fold.train) // _MOST_ALIGNED]
    source, goal = fold.points[rows], points[rows]
    start, end = source.mean(axis=0), goal.mean(axis=0)
    left, sizes, right = np.linalg.svd((source - start).T @ (goal - end), full_matrices=False)
    scale = sizes.sum() / (np.sum((source - start) ** 2) or 1)
    return np.asarray((fold.held_points - start) @ left @ right * scale + end)


def fold_columns(folds: Sequence[Fold], n_items: int) -> dict[str, np.ndarray]:
    """The stored columns from which each fold's vote can be taken again.

    `fold_points` is (items, folds, dimensions), with NaN where an item neither voted nor was
    answered. `answered_by` is the place along its second axis of the fold that answered, or -1.
    """
    width = max(fold.points.shape[1] for fold in folds)
    fold_points = scratch.empty((n_items, len(folds), width), np.float16)
    fold_points[:] = np.nan
    answered_by = np.full(n_items, -1, np.int8)
    for place, fold in enumerate(folds):
        rows = np.append(fold.train, fold.held)
        points = fold.points[rows]
        if fold.distance == "euclidean":
            # A shift or a scale leaves this vote as it is, so the points are made to fit 16 bits.
            points = points - np.median(points[:: 1 + len(points) // _MOST_ALIGNED], axis=0)
            points = points / max(1, abs(points).max() / _LARGEST_IN_16_BITS)
        fold_points[rows, place] = np.pad(points, [(0, 0), (0, width - points.shape[1])])
        answered_by[fold.held] = place
    scratch.release(fold_points)
    return {"fold_points": fold_points, "answered_by": answered_by}
