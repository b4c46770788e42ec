"""Exact nearest neighbours, and the vote of the k nearest.

A matrix product shortlists candidates, and their distances are then taken from differences.
Where the product's rounding could have hidden a nearer point, which happens in tight clusters,
the query is searched again by differences alone.
"""

import math
from functools import partial
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Integer, Real

from jtemb.core import hardware
from jtemb.core.checks import check_count
from jtemb.core.distances import Distance, as_measured, from_one_point, to_own_others
from jtemb.core.numerics import (
    AnyArray,
    Number,
    as_floats,
    ceil_div,
    distance_factors,
    example_rows,
    matmul,
    pad_rows,
    power_of_two_below,
    round_up,
    row_lengths,
    safe_sqrt,
)
from jtemb.core.vote import knn_shares, tie_direction

_SPARE_CANDIDATES = 4
_LANES = (32, 4)
STORED_MULTIPLE = math.prod(_LANES)
_FEW_DIMENSIONS = 4
_FEWEST_QUERIES = 32
_NUMBERS_FOR_A_FUNCTION = 2**24


def check_search(queries: AnyArray, stored: AnyArray, k: int) -> None:
    if queries.ndim != 2 or stored.ndim != 2 or queries.shape[1] != stored.shape[1]:
        raise ValueError(f"Expected rows of one width, got shapes {queries.shape}, {stored.shape}.")
    check_count("k", k)
    if k > (n := len(stored)):
        raise ValueError(f"Cannot find {k} neighbours among {n} stored rows (n_samples = {n}).")


def _smallest(values: Array, k: int, lane_lengths: tuple[int, ...] = _LANES) -> tuple[Array, Array]:
    """Each column's k smallest values and their rows, both as (columns, k).

    The k smallest lie in the k lanes with the smallest minima, so only those lanes are sorted.
    """
    if not lane_lengths or len(values) <= 2 * k * lane_lengths[0]:
        negated, rows = lax.top_k(-values.T, k)
        return -negated, rows
    length, n = lane_lengths[0], values.shape[1]
    lanes = values.reshape(-1, length, n)
    best = _smallest(lanes.min(axis=1), k, lane_lengths[1:])[1]
    inside = lanes.at[best, :, np.arange(n)[:, None]].get(mode="promise_in_bounds")
    negated, chosen = lax.top_k(-inside.reshape(n, -1), k)
    return -negated, jnp.take_along_axis(best, chosen // length, axis=1) * length + chosen % length


def search(queries: Array, stored: Array, n_real: Number, k: int) -> tuple[Array, Array]:
    """Squared distances and row numbers among the first `n_real` stored rows, nearest first.

    Both sets are centred, and `stored` is padded to a multiple of `STORED_MULTIPLE`.
    """
    n_candidates, width = min(k + _SPARE_CANDIDATES, len(stored)), stored.shape[1]
    # A CPU is quickest with a block's distances in its cache, and the stored rows streaming past.
    pairs_at_once, numbers_at_once = (2**21, 2**23) if hardware.on_cpu() else (2**28, 2**28)
    block = max(_FEWEST_QUERIES, pairs_at_once // len(stored))
    block = power_of_two_below(min(block, numbers_at_once // (n_candidates * width)))
    block = ceil_div(len(queries), ceil_div(len(queries), block))
    # Padding is pushed beyond every real point through the term that carries the squared norm.
    far = (jnp.arange(len(stored)) >= n_real) * (jnp.finfo(stored.dtype).max / 4)
    factor = jnp.c_[stored, jnp.ones_like(far), jnp.sum(stored**2, axis=1) + far]

    def by_product(rows: Array) -> Array:
        return matmul(factor, distance_factors(rows, rows)[0].T)

    def by_differences(rows: Array) -> Array:
        return lax.fori_loop(
            0,
            width,
            lambda j, total: total + (stored[:, j, None] - rows[:, j]) ** 2,
            jnp.broadcast_to(far[:, None], (len(far), len(rows))),
            unroll=min(width, 8),
        )

    def best(rows: Array, rough: Array) -> tuple[Array, Array, Array]:
        """The k nearest, and whether rounding in the `rough` distances leaves them in doubt."""
        rough, found = _smallest(rough, n_candidates)
        exact = jnp.sum((rows[:, None] - stored[found]) ** 2, axis=-1) + far[found]
        exact, found = (x[:, :k] for x in lax.sort((exact, found), num_keys=2))
        reach = 2 * row_lengths(rows)[:, 0] + jnp.sqrt(exact[:, -1])
        error = 4 * jnp.finfo(rows.dtype).eps * reach**2
        return exact, found, (rough.max(axis=1) - error < exact[:, -1]) & (n_real > n_candidates)

    first = by_differences if width <= _FEW_DIMENSIONS else by_product
    blocks = pad_rows(queries, round_up(len(queries), block)).reshape(-1, block, width)
    exact, found, doubt = (
        x.reshape(-1, *x.shape[2:])[: len(queries)]
        for x in lax.map(lambda rows: best(rows, first(rows)), blocks)
    )
    if first is by_differences:
        return exact, found

    def search_again(state: Any) -> Any:
        which = lax.top_k(state[2].astype(jnp.float32), min(block, _FEWEST_QUERIES))[1]
        rows = queries[which]
        again = (*best(rows, by_differences(rows))[:2], False)
        return tuple(old.at[which].set(new) for old, new in zip(state, again, strict=True))

    exact, found, _ = lax.while_loop(lambda s: s[2].any(), search_again, (exact, found, doubt))
    return exact, found


def _search_by(distance: Distance, queries: Array, stored: Array, k: int) -> Array:
    """The nearest rows' numbers under a user's function, which is given few queries at a time."""

    def nearest(query: Array) -> Array:
        return lax.top_k(-from_one_point(query, stored, distance), k)[1]

    at_once = min(len(queries), max(1, _NUMBERS_FOR_A_FUNCTION // stored.size))
    return jnp.asarray(lax.map(nearest, queries, batch_size=at_once))


@partial(jax.jit, static_argnames=("k", "distance"))
def nearest_neighbors(
    queries: Real[AnyArray, "m d"],
    stored: Real[AnyArray, "n d"],
    k: int,
    *,
    distance: Distance = "euclidean",
) -> tuple[Float[Array, "m k"], Integer[Array, "m k"]]:
    """The k smallest of |q - s| for each query, nearest first, and those rows' numbers.

    The search is exact, and in full precision, since TF32 or bfloat16 rounding changes nearest
    neighbours. The distances have a gradient in both sets of points. `distance` is as in `mcml`.

    >>> distances, rows = core.nearest_neighbors(jnp.array([[4.0]]), jnp.array([[0.0], [5.0]]), 2)
    >>> print(distances, rows)
    [[1. 4.]] [[1 0]]
    """
    check_search(queries, stored, k)
    dtype = jnp.result_type(as_floats(queries), as_floats(stored))
    queries, stored = (
        jnp.asarray(as_measured(jnp.asarray(x, dtype), distance)) for x in (queries, stored)
    )
    if callable(distance):
        found = _search_by(distance, lax.stop_gradient(queries), lax.stop_gradient(stored), k)
        return safe_sqrt(to_own_others(queries, stored[found], distance)), found
    # A median of a sample is a value that the data can hold, so subtracting it loses little.
    origin = jnp.quantile(stored[example_rows(len(stored))], 0.5, axis=0, method="lower")
    padded = pad_rows(stored - origin, round_up(len(stored), STORED_MULTIPLE))
    _, found = search(*lax.stop_gradient((queries - origin, padded)), len(stored), k)
    return row_lengths(queries[:, None] - stored[found])[..., 0], found


@partial(jax.jit, static_argnames=("k", "n_classes", "distance"))
def knn_predict(
    queries: Real[AnyArray, "m d"],
    stored: Real[AnyArray, "n d"],
    labels: Integer[AnyArray, " n"],
    *,
    k: int,
    n_classes: int,
    distance: Distance = "euclidean",
) -> Integer[Array, " m"]:
    """argmax over c of the number of the k nearest stored rows with label c, counted from 0.

    Rows at the k-th distance share the votes that remain, so the rows' order changes nothing.
    Among classes tied for the most votes, the one with the nearest neighbour wins.

    >>> stored, labels = jnp.array([[0.0], [5.0], [6.0]]), jnp.array([0, 1, 1])
    >>> print(core.knn_predict(jnp.array([[1.0]]), stored, labels, k=3, n_classes=2))
    [1]
    """
    chex.assert_shape(labels, stored.shape[:1], exception_type=ValueError)
    shares = nearest_shares(
        as_floats(queries), as_floats(stored), jnp.asarray(labels), k, n_classes, distance
    )
    return shares.argmax(axis=1).astype(labels.dtype)


def nearest_shares(
    queries: Array,
    stored: Array,
    labels: Array,
    k: int,
    n_classes: int,
    distance: Distance = "euclidean",
) -> Array:
    """`knn_shares` among all the stored rows."""
    queries, stored = (jnp.asarray(as_measured(x, distance)) for x in (queries, stored))
    places = matmul(stored, tie_direction(stored.shape[1]).astype(stored.dtype))

    def vote(query: Array, rows: Array) -> tuple[Array, Array]:
        """The shares among these rows, and whether a further one may be tied with the k-th."""
        squared, rows = lax.sort((from_one_point(query, stored[rows], distance), rows))
        shares = knn_shares(squared[None], places[rows][None], labels[rows][None], k, n_classes)
        return shares[0], squared[-1] == squared[k - 1]

    def vote_among_all(state: tuple[Array, Array]) -> tuple[Array, Array]:
        shares, open_ended = state
        at = open_ended.argmax()
        again, _ = vote(queries[at], jnp.arange(len(stored)))
        return shares.at[at].set(again), open_ended.at[at].set(False)

    check_search(queries, stored, k)
    _, found = nearest_neighbors(queries, stored, min(k + 1, len(stored)), distance=distance)
    first = jax.vmap(vote)(queries, found)
    return lax.while_loop(lambda state: state[1].any(), vote_among_all, first)[0]
