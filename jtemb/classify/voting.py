"""The k nearest neighbours' vote on a class or a value, and the choice of k.

Targets are class numbers in an integer array, or values in a float one. The stored rows' order
changes nothing.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jtemb.core.neighbors import check_search, tie_direction
from jtemb.data.splits import deal_folds
from jtemb.run.neighbors import nearest_neighbors

PAPER_KS = (1, 3, 5, 10, 15, 20, 25)
_KS_FOR_VALUES = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100)
_MOST_LEFT_OUT = 10_000
_MOST_TIED = 4096
_STRAY_SIZE, _STRAY_SHARE = 5, 0.02
_SKEW = 4
_FEW_DISTINCT = 0.1


class Trial(NamedTuple):
    """The row numbers that a map was fitted on and those that it never saw, and their points."""

    train: np.ndarray
    held: np.ndarray
    known: np.ndarray
    points: np.ndarray


def are_classes(targets: np.ndarray) -> bool:
    return targets.dtype.kind != "f"


def distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of each kind of row, in an order set by their content, and each row's kind."""
    whole = np.ascontiguousarray(rows).reshape(len(rows), -1)
    _, first, kinds = np.unique(whole.view(f"V{whole[0].nbytes}").ravel(), True, True)
    return first, kinds


class Electorate:
    """The distinct stored points, each with its rows' ballots: a count by class, or their sum."""

    def __init__(self, points: np.ndarray, targets: np.ndarray) -> None:
        first, kinds = distinct_rows(points)
        # Among equally near points, the search ranks those first that come first here.
        order = np.argsort(points[first] @ tie_direction(points.shape[1]), kind="stable")
        first, kinds = first[order], np.argsort(order)[kinds]
        self.points, self.sizes = points[first], np.bincount(kinds)
        self.of_classes = are_classes(targets)
        self.shape, rows = targets.shape[1:], np.arange(len(kinds))
        own = sparse.csr_array(
            (np.ones(len(rows)), (rows, targets))
            if self.of_classes
            else targets.reshape(len(rows), -1)
        )
        self.ballots = sparse.csr_array((np.ones(len(rows)), (kinds, rows))) @ own

    def _tally(self, distances: np.ndarray, found: np.ndarray, k: int) -> np.ndarray:
        rows, sizes = np.arange(len(found)), self.sizes[found]
        last = (sizes.cumsum(axis=1) < k).sum(axis=1).clip(max=found.shape[1] - 1)
        edge = distances[rows, last][:, None]
        inside, tied = distances < edge, distances == edge
        remaining = (k - (sizes * inside).sum(axis=1)) / (sizes * tied).sum(axis=1)
        weights = (inside + tied * remaining[:, None]) / k

        def summed(weights: np.ndarray, ballots: Any) -> np.ndarray:
            entries = (weights.ravel(), (rows.repeat(found.shape[1]), found.ravel()))
            chosen = sparse.csr_array(entries, shape=(len(found), len(self.points)))
            return np.asarray((chosen @ ballots).toarray())

        votes = summed(weights, self.ballots)
        if not self.of_classes:
            return votes
        leading = votes >= votes.max(axis=1, keepdims=True) - 1e-10
        nearness = summed((weights > 0) * 0.5 ** np.arange(found.shape[1]), self.ballots.sign())
        votes[rows, np.where(leading, nearness, -1).argmax(axis=1)] += 1e-7 * (leading.sum(1) > 1)
        return votes / votes.sum(axis=1, keepdims=True)

    def vote(
        self, queries: np.ndarray, ks: Sequence[int], skip: int = 0, count: int = 0
    ) -> np.ndarray:
        """(ks, queries, classes) shares of the vote, or (ks, queries, columns) mean values.

        Rows at the k-th distance share the votes that remain. Among classes tied for the most, the
        one with the nearest neighbour gains a little. The nearest `skip` points do not vote.
        """
        count = min(count or max(ks) + skip + 1, len(self.points))
        distances, found = (x[:, skip:] for x in nearest_neighbors(queries, self.points, count))
        votes = np.stack([self._tally(distances, found, k) for k in ks])
        open_ended = distances[:, -1] == distances[:, : max(ks)][:, -1]
        if open_ended.any() and count < min(len(self.points), _MOST_TIED):
            votes[:, open_ended] = self.vote(queries[open_ended], ks, skip, 4 * count)
        return votes

    def answers(self, queries: np.ndarray, ks: Sequence[int], skip: int = 0) -> np.ndarray:
        """(ks, queries) winning classes, or mean values."""
        at_once = max(1, 2**24 // (len(ks) * self.ballots.shape[1]))
        blocks = (queries[start : start + at_once] for start in range(0, len(queries), at_once))
        votes = (self.vote(block, ks, skip) for block in blocks)
        return np.hstack(
            [
                x.argmax(axis=2) if self.of_classes else x.reshape(*x.shape[:2], *self.shape)
                for x in votes
            ]
        )


def knn_accuracies(
    queries: np.ndarray,
    query_labels: np.ndarray,
    stored: np.ndarray,
    stored_labels: np.ndarray,
    ks: Sequence[int] = PAPER_KS,
) -> dict[int, float]:
    """The k-NN accuracy for each k, from one search. Labels are integers from 0."""
    check_search(queries, stored, max(ks))
    said = Electorate(np.asarray(stored), np.asarray(stored_labels, int)).answers(queries, ks)
    return dict(zip(ks, (said == np.asarray(query_labels)).mean(axis=1).tolist(), strict=True))


def stray_classes(sizes: np.ndarray) -> np.ndarray:
    """Mark the tiny classes among large ones, which are more likely slips than classes."""
    for limit in range(_STRAY_SIZE, 1, -1):
        if sizes[sizes < limit].sum() <= max(_STRAY_SHARE * sizes.sum(), sizes.sum() >= 20):
            return np.asarray(sizes < limit)
    return sizes == 0


def is_skewed(labels: np.ndarray) -> bool:
    sizes = np.unique(labels, return_counts=True)[1]
    return bool(sizes.max() >= _SKEW * sizes[~stray_classes(sizes)].min())


def usable_ks(targets: np.ndarray, copies: int = 1) -> list[int]:
    """The values of k that the smallest class can fill, for rows that come in `copies`."""
    ks, most = _KS_FOR_VALUES, len(targets) // 2
    if are_classes(targets):
        sizes = np.bincount(targets)
        ks, most = PAPER_KS, min(sizes[~stray_classes(sizes)].min(), len(targets) - 1)  # type: ignore[assignment]
    return [k * copies for k in ks if k == 1 or k * copies <= most]


def marks(said: np.ndarray, targets: np.ndarray, rows: np.ndarray, balanced: bool) -> np.ndarray:
    """What each answer for these `rows` earns: 1 if it is right, or minus its squared error.

    With `balanced`, every class but the stray ones weighs the same.
    """
    if not are_classes(targets):
        errors = (said - targets[rows]) ** 2 / (np.nanvar(targets, axis=0) + 1e-300)
        return np.asarray(-errors.sum(axis=-1) if targets.ndim > 1 else -errors)
    sizes = np.bincount(targets[targets >= 0])
    weights = ~stray_classes(sizes) * sizes.mean() / sizes.clip(1) if balanced else sizes > 0
    return np.asarray((said == targets[rows]) * weights[targets[rows]], float)


def best_k(
    said: np.ndarray, ks: Sequence[int], targets: np.ndarray, rows: np.ndarray, balanced: bool
) -> tuple[int, np.ndarray]:
    """The best k and its answers. Trained points are collapsed, so many tie: the largest wins."""
    best = len(ks) - 1 - marks(said, targets, rows, balanced).sum(axis=1)[::-1].argmax()
    return ks[best], said[best]


def vote_in_trials(
    trials: Sequence[Trial], targets: np.ndarray, balanced: bool = False, k: int | None = None
) -> tuple[int, np.ndarray]:
    """`best_k` for the trials' held-out rows, in their order, unless k is given."""
    ks = [k] if k else usable_ks(targets[min((x.train for x in trials), key=len)])
    said = np.hstack([Electorate(x.known, targets[x.train]).answers(x.points, ks) for x in trials])
    return best_k(said, ks, targets, np.concatenate([x.held for x in trials]), balanced)


def plain_trials(points: np.ndarray, folds: np.ndarray) -> list[Trial]:
    """Trials with no map, on as many folds as hold some 10,000 rows."""
    trials: list[Trial] = []
    for fold in np.unique(folds[folds >= 0]):
        train, held = np.flatnonzero((folds >= 0) & (folds != fold)), np.flatnonzero(folds == fold)
        if len(train) and sum(len(trial.held) for trial in trials) < _MOST_LEFT_OUT:
            trials.append(Trial(train, held, points[train], points[held]))
    return trials


def choose_k(
    rng: np.random.Generator,
    points: np.ndarray,
    targets: np.ndarray,
    groups: np.ndarray | None = None,
    balanced: bool = False,
) -> int:
    """`best_k` for rows that are left out with their copies or their groups."""
    voters = Electorate(points, targets)
    if len(voters.points) < max(2, _FEW_DISTINCT * len(targets)):
        # New rows will fall on these same points, so leaving a point out tells nothing.
        return usable_ks(targets)[-1]
    if groups is not None and (trials := plain_trials(points, deal_folds(rng, 0 * groups, groups))):
        return vote_in_trials(trials, targets, balanced)[0]
    ks = usable_ks(targets, int(np.median(voters.sizes)))
    rows = np.sort(rng.permutation(len(points))[:_MOST_LEFT_OUT])
    return best_k(voters.answers(points[rows], ks, skip=1), ks, targets, rows, balanced)[0]
