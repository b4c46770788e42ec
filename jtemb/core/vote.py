"""The one vote: an answer is a weighted mean of stored items' classes or values.

The weights come from k or from a Student-t kernel. Each array has a row for each query and a column
for each voter. All of this runs on NumPy's arrays, which need no compiling, and on JAX's.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jtemb.core.distances import Distance, as_measured, squared_distances, to_own_others
from jtemb.core.hardware import products_in
from jtemb.core.kernels import log_kernel
from jtemb.core.numerics import AnyArray, Number, namespace
from jtemb.core.pytrees import pytree

# A class counts as this much larger than it is, so that a class of one does not outweigh all.
_SMALL_CLASS = 5
_LEAST_SUM = 1e-30
_TIE_BREAK = 1e-6


@pytree
class Kernel:
    """A stored point weighs (1 + d² / (width alpha))^(-(alpha + 1) / 2).

    Under a broad kernel, a large class would outweigh a near one. So each class's sum is divided by
    its size to the power `evenness`, and then raised to `power`, which undoes the blur.
    """

    width: Number
    alpha: Number
    evenness: Number = 0.0
    power: Number = 1.0


class Sample(NamedTuple):
    """Sorted numbers of stored rows, and how many rows each stands for."""

    rows: AnyArray
    counts: AnyArray


class Voters(NamedTuple):
    """For each query: stored rows, their squared distances, and how many rows each stands for."""

    rows: AnyArray
    squared: AnyArray
    counts: AnyArray


def class_sums(weights: AnyArray, labels: AnyArray, n_classes: int) -> AnyArray:
    """(queries, classes) sums of the voters' weights."""
    size = len(weights) * n_classes
    cells = (np.arange(0, size, n_classes)[:, None] + labels).ravel()
    if isinstance(weights, np.ndarray):
        sums = np.bincount(cells, weights.ravel(), minlength=size)
        return sums.reshape(-1, n_classes)
    return jnp.zeros(size, weights.dtype).at[cells].add(weights.ravel()).reshape(-1, n_classes)


def mean_values(weights: AnyArray, values: AnyArray) -> AnyArray:
    """The weighted mean of the voters' values, which may have a last axis of columns."""
    return namespace(weights).einsum("qv,qv...->q...", weights, values)


def normalized(weights: AnyArray) -> AnyArray:
    return weights / weights.sum(axis=1, keepdims=True)


def knn_votes(distances: AnyArray, k: int) -> AnyArray:
    """Whole numbers in proportion to the votes of the k nearest. `distances` are sorted.

    Rows at the k-th distance share the votes that remain, so the rows' order changes nothing.
    """
    xp, edge = namespace(distances), distances[:, k - 1 : k]
    inside, tied = distances < edge, distances == edge
    n_tied = tied.sum(axis=1, keepdims=True)
    remaining = k - inside.sum(axis=1, keepdims=True)
    return xp.where(inside, n_tied, xp.where(tied, remaining, 0))


def tie_direction(width: int) -> np.ndarray:
    """Of equally near points, the one that lies first along this counts as the nearer."""
    return 1 / np.sqrt(np.arange(width) + np.pi)


def _nearness(
    votes: AnyArray, distances: AnyArray, places: AnyArray, labels: AnyArray, n_classes: int
) -> AnyArray:
    """Each class earns 1/2 if it has a row at the nearest point, 1/4 at the next, and so on."""
    xp = namespace(votes)
    order = xp.lexsort((labels, places, distances), axis=1)

    def differs_from_last(x: AnyArray) -> AnyArray:
        ordered = xp.take_along_axis(x, order, axis=1)
        return xp.diff(ordered, axis=1, prepend=ordered[:, :1]) != 0

    new_point = differs_from_last(distances) | differs_from_last(places)
    is_first = np.arange(votes.shape[1]) == 0
    counted = (is_first | new_point | differs_from_last(labels)) & (votes > 0)
    earned = xp.where(counted, 0.5 ** (1 + xp.cumsum(new_point, axis=1)), 0)
    return class_sums(earned, xp.take_along_axis(labels, order, axis=1), n_classes)


def knn_shares(
    distances: AnyArray, places: AnyArray, labels: AnyArray, k: int, n_classes: int
) -> AnyArray:
    """Each class's share of the k nearest's votes. `places` are along the `tie_direction`.

    Among classes tied for the most, the one with the nearest neighbour gains a millionth.
    """
    xp, votes = namespace(distances), knn_votes(distances, k)
    sums = class_sums(votes, labels, n_classes)
    leading = sums == sums.max(axis=1, keepdims=True)
    nearness = _nearness(votes, distances, places, labels, n_classes)
    winner = xp.where(leading, nearness, -1).argmax(axis=1)
    breaks_tie = (winner[:, None] == np.arange(n_classes)) & (leading.sum(1, keepdims=True) > 1)
    return normalized(normalized(sums) + xp.where(breaks_tie, _TIE_BREAK, 0))


def _to_voters(
    queries: AnyArray, sampled: AnyArray, nearest: AnyArray, distance: Distance
) -> tuple[AnyArray, AnyArray]:
    """Squared distances to the `sampled` points, and to each query's own `nearest` points."""
    if callable(distance):
        xp, to_sample = namespace(queries), squared_distances(queries, sampled, distance)
        return xp.asarray(to_sample), xp.asarray(to_own_others(queries, nearest, distance))
    queries, sampled, nearest = (as_measured(x, distance) for x in (queries, sampled, nearest))
    origin = sampled.mean(axis=0)
    sampled, centred = sampled - origin, queries - origin
    with products_in("highest"):
        products = centred @ sampled.T
    to_sample = (centred**2).sum(axis=1, keepdims=True) - 2 * products + (sampled**2).sum(axis=1)
    return to_sample, ((queries[:, None] - nearest) ** 2).sum(axis=2)


def kernel_voters(
    queries: AnyArray,
    sampled_points: AnyArray,
    nearest_points: AnyArray,
    sample: Sample,
    nearest: AnyArray,
    distance: Distance = "euclidean",
) -> Voters:
    """Each query's `nearest` rows vote for themselves, and the `sample` for all the others."""
    xp, shape = namespace(queries), (len(queries), len(sample.rows))
    to_sample, to_nearest = _to_voters(queries, sampled_points, nearest_points, distance)
    places = xp.searchsorted(sample.rows, nearest).clip(max=len(sample.rows) - 1)
    is_sampled = xp.where(sample.rows[places] == nearest, 1.0, 0.0)
    votes_already = class_sums(is_sampled, places, len(sample.rows)) > 0
    counts = xp.where(votes_already, 0, sample.counts)
    return Voters(
        rows=xp.hstack([xp.broadcast_to(sample.rows, shape), nearest]),
        squared=xp.hstack([xp.maximum(to_sample, 0), to_nearest]),
        counts=xp.hstack([counts, xp.ones(nearest.shape, counts.dtype)]),
    )


def kernel_weights(squared: AnyArray, counts: AnyArray, kernel: Kernel) -> AnyArray:
    """Each voter's share of the kernel."""
    scaled = (squared / kernel.width).clip(max=1e30).astype(counts.dtype)
    xp = namespace(scaled)
    log_k = xp.where(counts > 0, log_kernel(scaled, kernel.alpha), -np.inf)
    return normalized(counts * xp.exp(log_k - log_k.max(axis=1, keepdims=True)))


def kernel_shares(sums: AnyArray, class_sizes: AnyArray, kernel: Kernel) -> AnyArray:
    """Probabilities, from the `class_sums` of the `kernel_weights`."""
    xp = namespace(sums)
    logs = xp.log(sums + _LEAST_SUM) - kernel.evenness * xp.log(class_sizes + _SMALL_CLASS)
    return normalized(xp.exp(kernel.power * (logs - logs.max(axis=1, keepdims=True))))


def with_likeliest(probabilities: AnyArray, labels: AnyArray) -> AnyArray:
    """Make each of these labels the likeliest: any likelier class splits evenly with it."""
    xp = namespace(probabilities)
    is_label = labels[:, None] == np.arange(probabilities.shape[1])
    pooled = probabilities >= xp.take_along_axis(probabilities, labels[:, None], axis=1)
    even = probabilities.mean(axis=1, where=pooled, keepdims=True)
    lead = _TIE_BREAK * (xp.where(is_label, 1, 0) - 1 / pooled.sum(axis=1, keepdims=True))
    return xp.where(pooled, even + lead, probabilities)
