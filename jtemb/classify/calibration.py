"""Class probabilities from Student-t weights on the stored points, fitted on held-out ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from jtemb.classify.voting import Electorate, Trial
from jtemb.run.neighbors import nearest_neighbors

_MOST_VOTERS, _NEAREST = 8192, 64
_MOST_FITTED = 1000
_QUERIES_AT_ONCE = 512
_LOG_WIDTHS, _LOG_ALPHAS = (-12.0, 4.0), (-2.0, 6.0)


class _Voters:
    """The stored points by class. If they are many, a fixed sample stands for the far ones."""

    def __init__(self, points: np.ndarray, labels: np.ndarray) -> None:
        # Every n-th row would miss whatever repeats with that period.
        order = np.lexsort((np.random.default_rng(0).random(len(labels)), labels))
        self.classes, starts, sizes = np.unique(labels[order], True, return_counts=True)
        most = len(points) if len(points) <= _MOST_VOTERS else max(8, _MOST_VOTERS // len(sizes))
        kept = np.minimum(sizes, most)
        places = [at + np.arange(n) for at, n in zip(starts, kept, strict=True)]
        self.sample = points[order[np.concatenate(places)]].astype(float)
        self.starts, self.weights = kept.cumsum() - kept, sizes / kept
        self.points, self.columns = points, np.searchsorted(self.classes, labels)

    def squared(self, queries: np.ndarray, unit: float) -> tuple[np.ndarray, np.ndarray]:
        """To the sample and then to the nearest points, and the classes of those."""
        squared, found = (
            cdist(queries, self.sample, "sqeuclidean"),
            np.zeros((len(queries), 0), int),
        )
        if len(self.sample) < len(self.points):
            near, found = nearest_neighbors(queries, self.points, _NEAREST)
            counted = squared <= 1.00001 * near[:, -1:] ** 2
            squared = np.hstack([np.where(counted, np.inf, squared), near**2])
        return (squared / unit).clip(max=1e30).astype("f"), self.columns[found]

    def shares(self, squared: np.ndarray, near: np.ndarray, width: Any, alpha: Any) -> np.ndarray:
        logs = np.float32(-(alpha + 1) / 2) * np.log1p(squared / np.float32(width * alpha))
        kernel, n = np.exp(logs - logs.max(axis=1, keepdims=True)), len(self.sample)
        sums = np.add.reduceat(kernel[:, :n], self.starts, axis=1) * self.weights
        np.add.at(sums, (np.arange(len(sums))[:, None], near), kernel[:, n:])
        return np.asarray(sums / sums.sum(axis=1, keepdims=True))


def spread(points: np.ndarray) -> float:
    """The unit of squared distance, in which a width carries over from one fit to the next."""
    return float(np.median(np.sum((points - np.median(points, axis=0)) ** 2, axis=1))) or 1.0


def probabilities(
    queries: np.ndarray, points: np.ndarray, labels: np.ndarray, width: float, alpha: float, k: int
) -> np.ndarray:
    """Each class's share of (1 + d² / (width alpha))^(-(alpha + 1) / 2) over its stored points.

    With a k other than 0, the k nearest pick the label. Any class whose share is larger than that
    label's then splits evenly with it, so that the label is always the likeliest class.
    """
    voters, shares = _Voters(points, labels), np.zeros((len(queries), labels.max() + 1))
    for start in range(0, len(queries), _QUERIES_AT_ONCE):
        place = slice(start, start + _QUERIES_AT_ONCE)
        squared = voters.squared(queries[place], width)
        shares[place, voters.classes] = voters.shares(*squared, 1, alpha)
    if not k:
        return shares
    voted = np.arange(shares.shape[1]) == Electorate(points, labels).answers(queries, [k]).T
    pooled = shares >= shares[voted][:, None]
    even = shares.mean(axis=1, where=pooled, keepdims=True)
    return np.where(pooled, even + 1e-9 * (voted - 1 / pooled.sum(axis=1, keepdims=True)), shares)


def fit_kernel(trials: Sequence[Trial], labels: np.ndarray) -> tuple[float, float]:
    """The width, in units of `spread`, and the alpha under which held-out labels are likeliest."""
    parts = []
    for trial in trials:
        voters = _Voters(trial.known, labels[trial.train])
        rows = np.flatnonzero(np.isin(labels[trial.held], voters.classes))
        if len(rows := rows[:: 1 + len(rows) * len(trials) // _MOST_FITTED]):
            squared = voters.squared(trial.points[rows], spread(trial.known))
            parts.append((voters, squared, labels[trial.held[rows], None] == voters.classes))
    if not (n := sum(len(truth) for *_, truth in parts)):
        return 1.0, 1.0  # No held-out item is of a known class, so the kernel stays broad.
    # As in Platt's scaling: n right answers show no more than that the next is likely right.
    doubt = 1 / (n + 2)

    def loss(logs: np.ndarray) -> float:
        total = 0.0
        for voters, squared, truth in parts:
            right = voters.shares(*squared, *np.exp(logs))[truth].clip(1e-12, 1 - 1e-7)
            total -= ((1 - doubt) * np.log(right) + doubt * np.log1p(-right)).sum()
        return total / n

    start = min(([width, 1.5] for width in np.arange(-8.0, 2, 2)), key=lambda x: loss(np.array(x)))
    simplex = np.add(start, [[0, 0], [1, 0], [0, 1]])
    options = {"initial_simplex": simplex, "xatol": 0.05, "fatol": 1e-3, "maxfev": 60}
    best = minimize(
        loss, start, method="Nelder-Mead", bounds=[_LOG_WIDTHS, _LOG_ALPHAS], options=options
    )
    width, alpha = np.exp(best.x).tolist()
    return width, alpha
