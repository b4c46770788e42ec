"""Class probabilities from Student-t weights on the stored points, fitted on held-out ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

_MOST_VOTERS = 8192
_MOST_FITTED = 1000
_QUERIES_AT_ONCE = 512
_LOG_WIDTHS, _LOG_ALPHAS = (-12.0, 4.0), (-2.0, 6.0)


class Trial(NamedTuple):
    """An embedding's training points, and points that it never saw, with their class numbers."""

    known: np.ndarray
    known_labels: np.ndarray
    points: np.ndarray
    labels: np.ndarray


class _Voters:
    """The stored points by class. A fixed sample stands for a class that has too many."""

    def __init__(self, points: np.ndarray, labels: np.ndarray) -> None:
        # Every n-th row would miss whatever repeats with that period.
        order = np.lexsort((np.random.default_rng(0).random(len(labels)), labels))
        self.classes, starts, sizes = np.unique(labels[order], True, return_counts=True)
        most = len(points) if len(points) <= _MOST_VOTERS else max(8, _MOST_VOTERS // len(sizes))
        kept = np.minimum(sizes, most)
        places = [at + np.arange(n) for at, n in zip(starts, kept, strict=True)]
        self.points = points[order[np.concatenate(places)]].astype(float)
        self.starts, self.weights = kept.cumsum() - kept, sizes / kept

    def squared(self, queries: np.ndarray, unit: float) -> np.ndarray:
        return (
            np.asarray(cdist(queries, self.points, "sqeuclidean") / unit).clip(max=1e30).astype("f")
        )

    def shares(self, squared: np.ndarray, width: float, alpha: float) -> np.ndarray:
        logs = np.float32(-(alpha + 1) / 2) * np.log1p(squared / np.float32(width * alpha))
        kernel = np.exp(logs - logs.max(axis=1, keepdims=True))
        sums = np.add.reduceat(kernel, self.starts, axis=1) * self.weights
        return np.asarray(sums / sums.sum(axis=1, keepdims=True))


def spread(points: np.ndarray) -> float:
    """The unit of squared distance, in which a width carries over from one fit to the next."""
    return float(np.median(np.sum((points - np.median(points, axis=0)) ** 2, axis=1))) or 1.0


def kernel_shares(
    queries: np.ndarray, points: np.ndarray, labels: np.ndarray, width: float, alpha: float
) -> np.ndarray:
    """Each class's share of (1 + d² / (width alpha))^(-(alpha + 1) / 2) over its stored points."""
    voters, shares = _Voters(points, labels), np.zeros((len(queries), labels.max() + 1))
    for start in range(0, len(queries), _QUERIES_AT_ONCE):
        place = slice(start, start + _QUERIES_AT_ONCE)
        shares[place, voters.classes] = voters.shares(
            voters.squared(queries[place], width), 1, alpha
        )
    return shares


def fit_kernel(trials: Sequence[Trial]) -> tuple[float, float]:
    """The width, in units of `spread`, and the alpha under which the labels are likeliest."""
    parts = []
    for trial in trials:
        voters = _Voters(trial.known, trial.known_labels)
        rows = np.flatnonzero(np.isin(trial.labels, voters.classes))
        rows = rows[:: 1 + len(rows) * len(trials) // _MOST_FITTED]
        if len(rows) == 0:
            continue
        squared = voters.squared(trial.points[rows], spread(trial.known))
        parts.append((voters, squared, trial.labels[rows, None] == voters.classes))
    if not (n := sum(len(truth) for *_, truth in parts)):
        return 1.0, 1.0  # No held-out item is of a known class, so the kernel stays broad.
    # As in Platt's scaling: n right answers show no more than that the next is likely right.
    doubt = 1 / (n + 2)

    def loss(logs: np.ndarray) -> float:
        total = 0.0
        for voters, squared, truth in parts:
            right = voters.shares(squared, *np.exp(logs))[truth].clip(1e-12, 1 - 1e-7)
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
