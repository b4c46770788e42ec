"""The neighbours' vote, and the choice of k, such that the stored rows' order changes nothing."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from jtemb.run.neighbors import PAPER_KS, best_k, nearest_neighbors
from jtemb.run.splits import folds_of_groups

_MOST_LEFT_OUT = 10_000
_MOST_TIED = 4096
_STRAY_SIZE, _STRAY_SHARE = 5, 0.02
_SKEW = 4
_FEW_DISTINCT = 0.1


def distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of each kind of row, in an order set by their content, and each row's kind."""
    whole = np.ascontiguousarray(rows).reshape(len(rows), -1)
    _, first, kinds = np.unique(whole.view(f"V{whole[0].nbytes}").ravel(), True, True)
    return first, kinds


class Electorate:
    """The distinct stored points, and how many rows of each class lie at each."""

    def __init__(self, points: np.ndarray, labels: np.ndarray, n_classes: int) -> None:
        first, kinds = distinct_rows(points)
        self.points, self.sizes = points[first], np.bincount(kinds)
        entries = (np.ones(len(labels)), (kinds, labels))
        self.counts = sparse.csr_array(entries, shape=(len(first), n_classes))

    def search(self, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        return nearest_neighbors(queries, self.points, min(count, len(self.points)))

    def tally(
        self, distances: np.ndarray, found: np.ndarray, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each class's share of the vote, and whether more rows may be tied with the k-th.

        Rows at the k-th distance share the votes that remain. Among classes tied for the most,
        the one with the nearest neighbour gains a millionth of a vote.
        """
        rows, sizes = np.arange(len(found)), self.sizes[found]
        last = (sizes.cumsum(axis=1) < k).sum(axis=1).clip(max=found.shape[1] - 1)
        edge = distances[rows, last][:, None]
        inside, tied = distances < edge, distances == edge
        remaining = (k - (sizes * inside).sum(axis=1)) / (sizes * tied).sum(axis=1)
        weights = inside + tied * remaining[:, None]

        def by_class(weights: np.ndarray) -> np.ndarray:
            entries = (weights.ravel(), (rows.repeat(found.shape[1]), found.ravel()))
            ballots = sparse.csr_array(entries, shape=(len(found), len(self.points)))
            return np.asarray((ballots @ self.counts).toarray())

        votes = by_class(weights)
        leading = votes >= votes.max(axis=1, keepdims=True) - 1e-9
        nearness = by_class(weights * 0.5 ** np.arange(found.shape[1]) / sizes)
        votes[rows, np.where(leading, nearness, -1).argmax(axis=1)] += 1e-6 * (leading.sum(1) > 1)
        return votes / votes.sum(axis=1, keepdims=True), tied[:, -1]

    def vote(self, queries: np.ndarray, k: int, count: int = 0) -> np.ndarray:
        count = count or k + 1
        shares, open_ended = self.tally(*self.search(queries, count), k)
        if open_ended.any() and count < min(len(self.points), _MOST_TIED):
            shares[open_ended] = self.vote(queries[open_ended], k, 4 * count)
        return shares


def stray_classes(sizes: np.ndarray) -> np.ndarray:
    """Mark the tiny classes among large ones, which are more likely slips than classes."""
    for limit in range(_STRAY_SIZE, 1, -1):
        if sizes[sizes < limit].sum() <= max(_STRAY_SHARE * sizes.sum(), sizes.sum() >= 20):
            return np.asarray(sizes < limit)
    return sizes == 0


def is_skewed(labels: np.ndarray) -> bool:
    sizes = np.unique(labels, return_counts=True)[1]
    return bool(sizes.max() >= _SKEW * sizes[~stray_classes(sizes)].min())


def mean_recall(right: np.ndarray, totals: np.ndarray) -> float:
    """The balanced accuracy, from each class's right answers and its items."""
    return float(np.mean(right[totals > 0] / totals[totals > 0]))


def _hits(voters: Electorate, found: Sequence[np.ndarray], truth: np.ndarray, k: int) -> np.ndarray:
    """How many of each class's rows in (queries, classes) `truth` are voted right."""
    winners = voters.tally(found[0], found[1], k)[0].argmax(axis=1)
    return np.bincount(winners, truth[np.arange(len(winners)), winners], truth.shape[1])


def choose_k(
    rng: np.random.Generator,
    points: np.ndarray,
    labels: np.ndarray,
    *,
    groups: np.ndarray | None = None,
    balanced: bool = False,
) -> int:
    """The most accurate of the paper's values of k, on rows left out with their copies or groups.

    If the usual row is stored m times, so is each k taken.
    """
    sizes = np.bincount(labels)
    voters, real = Electorate(points, labels, len(sizes)), ~stray_classes(sizes)
    most = min(sizes[real].min(), len(labels) - 1)
    if len(voters.points) < _FEW_DISTINCT * len(labels):
        # New rows will fall on these same points, so leaving a point out tells nothing.
        return max(k for k in PAPER_KS if k == 1 or k <= most)
    copies = int(np.median(voters.sizes))
    ks = [k * copies for k in PAPER_KS if k == 1 or k * copies <= most]
    if len(ks) == 1 or len(voters.points) == 1:
        return ks[0]
    hits, totals, count = np.zeros((len(ks), len(sizes))), np.zeros(len(sizes)), max(PAPER_KS) + 1
    if groups is None or len(np.unique(groups)) == 1:
        which = rng.permutation(len(voters.points))[:_MOST_LEFT_OUT]
        found = [x[:, 1:] for x in voters.search(voters.points[which], count + 1)]
        rounds = [(voters, found, voters.counts[which].toarray())]
    else:
        rounds = []
        for held in folds_of_groups(rng, groups):
            others = Electorate(points[~held], labels[~held], len(sizes))
            which = np.flatnonzero(held)[: _MOST_LEFT_OUT // 5]
            truth = (labels[which, None] == np.arange(len(sizes))).astype(float)
            rounds.append((others, list(others.search(points[which], count)), truth))
    for others, found, truth in rounds:
        hits += [_hits(others, found, truth, k) for k in ks]
        totals += truth.sum(axis=0)
    scores = [mean_recall(x[real], totals[real]) if balanced else x.sum() for x in hits]
    return best_k(dict(zip(ks, scores, strict=True)))
