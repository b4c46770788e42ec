"""The vote's answers for some items, and those that a cross-fit gives the stored ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jtemb.classify.calibration import at_scale_of
from jtemb.classify.cross_fit import Fold
from jtemb.classify.voting import Vote, are_classes, blocks, estimates, probabilities

_ANSWERED_AT_ONCE = 8192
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
    queries: np.ndarray,
    points: np.ndarray,
    targets: np.ndarray,
    vote: Vote,
    own: np.ndarray | None = None,
) -> Answers:
    """`own` holds the queries' own classes, if they have any."""
    probability, doubt = np.full((2, len(queries)), np.nan)
    if not are_classes(targets):
        values, deviations = estimates(queries, points, targets, vote)
        return Answers(values, probability, doubt, deviations)
    predicted = np.zeros(len(queries), int)
    for block in blocks(len(queries), _ANSWERED_AT_ONCE):
        shares = probabilities(queries[block], points, targets, vote)
        predicted[block], probability[block] = shares.argmax(axis=1), shares.max(axis=1)
        if own is not None:
            doubt[block] = shares.sum(axis=1, where=own[block, None] != np.arange(shares.shape[1]))
    return Answers(predicted, probability, doubt, np.full(len(queries), np.nan))


def answer_folds(folds: Sequence[Fold], targets: np.ndarray, vote: Vote) -> Answers:
    """For the folds' `held_rows`. The kernel's width is in units of each fold's `spread`."""
    parts = []
    for fold in folds:
        points, known = fold.voting(targets)
        own_vote = Vote(
            k=vote.k and min(vote.k, len(points)),
            kernel=vote.kernel and at_scale_of(points, vote.kernel),
            distance=fold.distance,
        )
        parts.append(answer(fold.held_points, points, known, own_vote, targets[fold.held]))
    return Answers(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def aligned_points(fold: Fold, points: np.ndarray) -> np.ndarray:
    """The fold's held points, shifted, turned and scaled as best takes its others to `points`."""
    source, goal = fold.train_points, points[fold.train]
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
    fold_points = np.full((n_items, len(folds), width), np.nan, np.float16)
    answered_by = np.full(n_items, -1, np.int8)
    for place, fold in enumerate(folds):
        rows = np.append(fold.train, fold.held)
        points = fold.points[rows]
        if fold.distance == "euclidean":
            # A shift or a scale leaves this vote as it is, so the points are made to fit 16 bits.
            points = points - np.median(points, axis=0)
            points = points / max(1, abs(points).max() / _LARGEST_IN_16_BITS)
        fold_points[rows, place] = np.pad(points, [(0, 0), (0, width - points.shape[1])])
        answered_by[fold.held] = place
    return {"fold_points": fold_points, "answered_by": answered_by}
