"""The neighbours' mean value, and the choice of its k."""

import numpy as np

from jtemb.run.neighbors import nearest_neighbors
from jtemb.run.splits import folds_of_groups
from jtemb.run.voting import distinct_rows

_KS = np.array([1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100])
_MOST_LEFT_OUT = 10_000


def _means(
    queries: np.ndarray, points: np.ndarray, values: np.ndarray, ks: np.ndarray
) -> np.ndarray:
    """(queries, ks). Equal points share their mean value, so their order changes nothing."""
    kinds = distinct_rows(points)[1]
    shared = (np.bincount(kinds, values) / np.bincount(kinds))[kinds]
    found = nearest_neighbors(queries, points, int(ks.max()))[1]
    return np.asarray(shared[found].cumsum(axis=1)[:, ks - 1] / ks)


def neighbors_mean(
    queries: np.ndarray, points: np.ndarray, values: np.ndarray, k: int
) -> np.ndarray:
    return _means(queries, points, values, np.array([k]))[:, 0]


def choose_mean_k(
    rng: np.random.Generator, points: np.ndarray, values: np.ndarray, groups: np.ndarray | None
) -> int:
    """The k of least squared error over five folds, which keep groups or else copies together."""
    folds = folds_of_groups(rng, distinct_rows(points)[1] if groups is None else groups)
    if len(folds) == 1:
        return 1
    ks = _KS[min((~held).sum() for held in folds) >= _KS]
    errors = np.zeros(len(ks))
    for held in folds:
        which = rng.permutation(np.flatnonzero(held))[: _MOST_LEFT_OUT // len(folds)]
        means = _means(points[which], points[~held], values[~held], ks)
        errors += np.sum((means - values[which, None]) ** 2, axis=0)
    return int(ks[errors.argmin()])
