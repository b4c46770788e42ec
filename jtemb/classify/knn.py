"""Exact nearest neighbours, and their vote.

A matrix product shortlists candidates, and their distances are then taken from differences.
Where the product's rounding could have hidden a nearer point, which happens in tight clusters,
the query is searched again by differences alone.
"""

from collections.abc import Sequence
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from jtemb import devices
from jtemb.checks import check_count
from jtemb.numerics import ceil_div, distance_factors, matmul, round_up, working_dtype
from jtemb.rows import Rows

PAPER_KS = (1, 3, 5, 10, 15, 20, 25)
_SPARE_CANDIDATES = 4
_LANE_LENGTH = 16


def _smallest(values: Array, k: int) -> tuple[Array, Array]:
    """Each row's k smallest values and their columns.

    The k smallest lie in the k lanes with the smallest minima, so only those lanes are sorted.
    """
    n_lanes = values.shape[1] // _LANE_LENGTH
    if n_lanes <= 4 * k:
        negated, columns = lax.top_k(-values, k)
        return -negated, columns
    minima = values.reshape(len(values), _LANE_LENGTH, n_lanes).min(axis=1)
    lanes = lax.top_k(-minima, k)[1]
    columns = (lanes[:, :, None] + n_lanes * jnp.arange(_LANE_LENGTH)).reshape(len(values), -1)
    negated, chosen = lax.top_k(-jnp.take_along_axis(values, columns, axis=1), k)
    return -negated, jnp.take_along_axis(columns, chosen, axis=1)


def _search_share(
    queries: Array, stored: Array, n_real: int, k: int, by_differences: bool, block: int
) -> tuple[Array, Array, Array]:
    """One device's best k for each query, and whether that list is in doubt."""
    number = lax.axis_index(devices.AXIS) * len(stored) + jnp.arange(len(stored))
    real = number < n_real
    n_candidates = min(k + _SPARE_CANDIDATES, len(stored))
    # Padding is pushed beyond every real point through the term that carries the squared norm.
    far = jnp.where(real, 0, jnp.finfo(stored.dtype).max / 4)
    right = distance_factors(stored, stored)[1].at[:, -1].add(far).T
    columns = stored.T

    def search_block(rows: Array) -> tuple[Array, Array, Array]:
        if by_differences:
            rough = lax.fori_loop(
                0,
                len(columns),
                lambda j, total: total + (rows[:, j, None] - columns[j]) ** 2,
                jnp.broadcast_to(far, (len(rows), len(far))),
                unroll=min(len(columns), 16),
            )
        else:
            rough = matmul(distance_factors(rows, rows)[0], right)
        rough, found = _smallest(rough, n_candidates)
        exact = jnp.sum((rows[:, None] - stored[found]) ** 2, axis=-1) + far[found]
        kth = -lax.top_k(-exact, min(k, n_candidates))[0].min(axis=1)
        reach = 2 * jnp.linalg.norm(rows, axis=1) + jnp.sqrt(kth)
        error = 4 * jnp.finfo(rows.dtype).eps * reach**2
        doubt = (rough.max(axis=1) - error < kth) & (real.sum() > n_candidates)
        return exact, number[found], doubt[:, None]

    found = lax.map(search_block, queries.reshape(-1, block, queries.shape[1]))
    return jax.tree.map(lambda x: x.reshape(len(queries), -1), found)


@partial(jax.jit, static_argnames=("k", "by_differences", "block", "mesh"))
def search_divided(
    queries: Array,
    stored: Array,
    n_real: int,
    *,
    k: int,
    by_differences: bool,
    block: int,
    mesh: Mesh,
) -> tuple[Array, Array, Array]:
    """Every device's candidates from its share of the stored rows, side by side."""
    return jax.shard_map(
        partial(_search_share, k=k, by_differences=by_differences, block=block),
        mesh=mesh,
        in_specs=(devices.COPIED, devices.DIVIDED, devices.COPIED),
        out_specs=jax.P(None, devices.AXIS),
        check_vma=False,
    )(queries, stored, n_real)


def nearest_neighbors(
    queries: np.ndarray, stored: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """The Euclidean distances to each query's k nearest stored rows, and their row numbers."""
    chex.assert_rank([queries, stored], 2, exception_type=ValueError)
    chex.assert_equal_shape_suffix([queries, stored], 1, exception_type=ValueError)
    check_count("k", k)
    n, width = stored.shape
    if k > n:
        raise ValueError(f"Cannot find {k} neighbours among {n} stored rows (n_samples = {n}).")
    mesh = devices.row_mesh()
    # A median of a sample is a value that the data can hold, so subtracting it loses little.
    origin = np.quantile(stored[:: ceil_div(n, 256)].astype(float), 0.5, axis=0, method="lower")
    share = round_up(ceil_div(n, mesh.size), 4 * _LANE_LENGTH)
    positions = np.arange(share * mesh.size).clip(max=n - 1)
    divided = devices.divide_rows(Rows.of(stored, origin).read, positions, mesh)
    numbers_at_once = 2**23 if devices.on_cpu() else 2**28
    at_once = max(1, numbers_at_once // max(share, (k + _SPARE_CANDIDATES) * width))
    block = 1 << (at_once.bit_length() - 1)
    squared = np.empty((len(queries), k), working_dtype())
    numbers = np.empty((len(queries), k), np.intp)
    doubtful = np.zeros(len(queries), bool)

    def search(which: np.ndarray, by_differences: bool) -> None:
        rows = Rows.of(queries, origin).subset(which)
        for place, found in devices.map_rows(
            lambda x: search_divided(
                x,
                divided,
                n,
                k=k,
                by_differences=by_differences,
                block=int(np.gcd(block, len(x))),
                mesh=mesh,
            ),
            rows.read,
            len(rows),
            max(block, 1024),
        ):
            exact, number, doubt = found
            best = np.lexsort((number, exact))[:, :k]
            squared[which[place]] = np.take_along_axis(exact, best, axis=1)
            numbers[which[place]] = np.take_along_axis(number, best, axis=1)
            doubtful[which[place]] = doubt.any(axis=1)

    few_dimensions = width <= 4
    search(np.arange(len(queries)), by_differences=few_dimensions)
    if not few_dimensions:
        search(np.flatnonzero(doubtful), by_differences=True)
    return np.sqrt(squared), numbers


def nearest_others(
    stored: np.ndarray, k: int, which: np.ndarray | None = None, among: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """`nearest_neighbors` for the stored rows `which`, each leaving itself out.

    Only the rows `among` are searched. Both are all the rows by default.
    """
    which = np.arange(len(stored)) if which is None else which
    searched = stored if among is None else stored[among]
    distances, numbers = nearest_neighbors(stored[which], searched, k + 1)
    numbers = numbers if among is None else among[numbers]
    others = np.argsort(numbers == which[:, None], axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, others, 1), np.take_along_axis(numbers, others, 1)


def vote(neighbor_labels: np.ndarray, n_classes: int) -> np.ndarray:
    """Each class's share of the (n, k) neighbours, which come nearest first.

    Among classes tied for the most votes, the one with the nearest neighbour gains a millionth
    of a vote, so the winner is the argmax and does not depend on the classes' names.
    """
    rows = np.arange(len(neighbor_labels))
    votes = np.zeros((len(rows), n_classes))
    np.add.at(votes, (rows[:, None], neighbor_labels), 1)
    leading = votes == votes.max(axis=1, keepdims=True)
    nearest_leader = np.take_along_axis(leading, neighbor_labels, axis=1).argmax(axis=1)
    votes[rows, neighbor_labels[rows, nearest_leader]] += 1e-6 * (leading.sum(axis=1) > 1)
    return np.asarray(votes / votes.sum(axis=1, keepdims=True))


def score_neighbors(
    neighbor_labels: np.ndarray, labels: np.ndarray, ks: Sequence[int]
) -> dict[int, float]:
    """The accuracy of the vote of the first k neighbours, for each k."""
    n_classes = int(neighbor_labels.max()) + 1
    return {
        k: float(np.mean(vote(neighbor_labels[:, :k], n_classes).argmax(axis=1) == labels))
        for k in ks
    }


def knn_accuracies(
    queries: np.ndarray,
    query_labels: np.ndarray,
    stored: np.ndarray,
    stored_labels: np.ndarray,
    ks: Sequence[int] = PAPER_KS,
) -> dict[int, float]:
    """The k-NN accuracy for each k, from one search. Labels are integers from 0."""
    _, numbers = nearest_neighbors(queries, stored, max(ks))
    return score_neighbors(stored_labels[numbers], query_labels, ks)


def fillable_ks(labels: np.ndarray) -> list[int]:
    """The paper's values of k that the smallest class can fill, with one row to spare in all."""
    smallest = np.unique(labels, return_counts=True)[1].min()
    return [k for k in PAPER_KS if k == 1 or k <= min(smallest, len(labels) - 1)]


def best_k(accuracies: dict[int, float]) -> int:
    """The most accurate k. Trained points are collapsed, so many tie, and the largest wins."""
    return max(accuracies, key=lambda k: (accuracies[k], k))
