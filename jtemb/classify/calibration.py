"""Class probabilities from Student-t weights on the stored points, fitted on held-out ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from jtemb.classify.voting import Electorate, Trial
from jtemb.run.neighbors import nearest_neighbors

_MOST_VOTERS, _NEAREST = 8192, 64
_MOST_FITTED = 1000
_QUERIES_AT_ONCE = 512
# Of the logarithms of the width and alpha, of the evenness, and of the logarithm of the power.
_BOUNDS = ((-12, 4), (-2, 6), (0, 1), (-1, 1))
_SMALL_CLASS = 5


class Kernel(NamedTuple):
    """A stored point weighs (1 + d² / (width alpha))^(-(alpha + 1) / 2) / (n + 5)^evenness.

    n is the size of its class: under a broad kernel, a large class would outweigh a near one.
    Each class's sum is raised to `power`, to undo the blur. With a k other than 0, the k nearest
    pick the label.
    """

    width: float
    alpha: float
    evenness: float = 0.0
    power: float = 1.0
    k: int = 0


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
        self.starts, self.weights, self.sizes = kept.cumsum() - kept, sizes / kept, sizes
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

    def shares(self, squared: np.ndarray, near: np.ndarray, settings: Kernel) -> np.ndarray:
        width, alpha, evenness, power, _ = settings
        logs = np.float32(-(alpha + 1) / 2) * np.log(1 + squared / np.float32(width * alpha))
        kernel, n = np.exp(logs - logs.max(axis=1, keepdims=True)), len(self.sample)
        sums = np.add.reduceat(kernel[:, :n], self.starts, axis=1) * self.weights
        np.add.at(sums, (np.arange(len(sums))[:, None], near), kernel[:, n:])
        sums = (sums / (self.sizes + _SMALL_CLASS) ** evenness) ** power
        return np.asarray(sums / sums.sum(axis=1, keepdims=True))


def spread(points: np.ndarray) -> float:
    """The unit of squared distance, in which a width carries over from one fit to the next."""
    return float(np.median(np.sum((points - np.median(points, axis=0)) ** 2, axis=1))) or 1.0


def probabilities(
    queries: np.ndarray, points: np.ndarray, labels: np.ndarray, kernel: Kernel
) -> np.ndarray:
    """Each class's share of the stored points' weight.

    If the k nearest pick the label, any class whose share is larger than that label's splits
    evenly with it, so that the label is always the likeliest class.
    """
    voters, shares = _Voters(points, labels), np.zeros((len(queries), labels.max() + 1))
    for start in range(0, len(queries), _QUERIES_AT_ONCE):
        place = slice(start, start + _QUERIES_AT_ONCE)
        squared = voters.squared(queries[place], kernel.width)
        shares[place, voters.classes] = voters.shares(*squared, kernel._replace(width=1))
    if not kernel.k:
        return shares
    voted = np.arange(shares.shape[1]) == Electorate(points, labels).answers(queries, [kernel.k]).T
    pooled = shares >= shares[voted][:, None]
    even = shares.mean(axis=1, where=pooled, keepdims=True)
    return np.where(pooled, even + 1e-9 * (voted - 1 / pooled.sum(axis=1, keepdims=True)), shares)


def fit_kernel(trials: Sequence[Trial], labels: np.ndarray) -> Kernel:
    """The kernel under which held-out labels are likeliest. Its width is in units of `spread`."""
    parts = []
    for trial in trials:
        voters = _Voters(trial.known, labels[trial.train])
        rows = np.flatnonzero(np.isin(labels[trial.held], voters.classes))
        if len(rows := rows[:: 1 + len(rows) * len(trials) // _MOST_FITTED]):
            squared = voters.squared(trial.points[rows], spread(trial.known))
            parts.append((voters, squared, labels[trial.held[rows], None] == voters.classes))
    if not (n := sum(len(truth) for *_, truth in parts)):
        return Kernel(1.0, 1.0)  # No held-out item is of a known class, so the kernel stays broad.
    # As in Platt's scaling: n right answers show no more than that the next is likely right.
    doubt = 1 / (n + 2)

    def kernel(x: np.ndarray) -> Kernel:
        return Kernel(*np.array([*np.exp(x[:2]), x[2], np.exp(x[3])]).tolist())

    def loss(x: np.ndarray) -> float:
        # Where the answers tell little of the evenness and the power, they stay neutral.
        total = 2 * np.sum(x[2:] ** 2)
        for voters, squared, truth in parts:
            right = voters.shares(*squared, kernel(x))[truth].clip(1e-12, 1 - 1e-7)
            total -= ((1 - doubt) * np.log(right) + doubt * np.log1p(-right)).sum()
        return float(total / n)

    start = min((np.array([width, 1.5, 0, 0]) for width in np.arange(-8.0, 2, 2)), key=loss)
    simplex = start + np.vstack([np.zeros(4), np.diag([1, 1, 0.3, 0.3])])
    options = {"initial_simplex": simplex, "xatol": 0.05, "fatol": 1e-3, "maxfev": 80}
    return kernel(minimize(loss, start, method="Nelder-Mead", bounds=_BOUNDS, options=options).x)
