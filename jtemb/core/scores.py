"""How well points retrieve their own class."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Real, Shaped

from jtemb.core.checks import check_count
from jtemb.core.distances import Distance, as_measured, from_one_point
from jtemb.core.numerics import AnyArray, as_floats

_NUMBERS_AT_ONCE = 2**22


class Retrieval(NamedTuple):
    recall: Float[Array, "*points ks"]
    map_at_r: Float[Array, "*points"]


def retrieval(
    z: Real[AnyArray, "n d"],
    labels: Shaped[AnyArray, " n"],
    *,
    ks: Sequence[int] = (1, 2, 4, 8),
    by_point: bool = False,
    distance: Distance = "euclidean",
) -> Retrieval:
    """Each point searches all the others, by the exact `distance`. Both figures are on 0..1.

    `recall` is, for each k, the share of points with their own class among their k nearest.
    `map_at_r` (Musgrave et al., 2020) is the mean over points of the sum of the precision at each
    hit among the R nearest, over R, the number of others in the class. A point that is alone in
    its class is found by others, and does not search. Of equally near points, a miss comes first.
    With `by_point`, each point has its own figures, which are NaN if it does not search.

    >>> z, labels = jnp.array([[0.0], [2], [3], [9]]), jnp.array([0, 0, 1, 1])
    >>> found = core.retrieval(z, labels, ks=[1, 2])
    >>> print(found.recall, found.map_at_r)
    [0.5  0.75] 0.5
    """
    for k in ks:
        check_count("each of ks", k)
    z, labels, rows = as_floats(z), jnp.asarray(labels), jnp.arange(len(z))
    if z.ndim != 2 or labels.shape != z.shape[:1]:
        raise ValueError(f"Expected (n, d) points and (n,) labels, got {z.shape}, {labels.shape}.")
    z = jnp.asarray(as_measured(z, distance))

    def search(row: Array) -> tuple[Array, Array, Array]:
        squared = jnp.where(rows == row, jnp.inf, from_one_point(z[row], z, distance))
        hits = lax.sort((squared, (labels == labels[row]) & (rows != row)), num_keys=2)[1]
        found, wanted = jnp.cumsum(hits), hits.sum()
        precision = jnp.sum(hits * (rows < wanted) * found / (rows + 1)) / jnp.maximum(wanted, 1)
        return found[jnp.minimum(jnp.array(ks), len(z)) - 1] > 0, precision, wanted > 0

    at_once = min(len(z), max(1, _NUMBERS_AT_ONCE // z.size))
    found, precision, asks = lax.map(search, rows, batch_size=at_once)
    if by_point:
        recall = jnp.where(asks[:, None], found, jnp.nan)
        return Retrieval(recall, jnp.where(asks, precision, jnp.nan))
    return Retrieval(found.mean(axis=0, where=asks[:, None]), precision.mean(where=asks))
