"""Targets: how alike two rows should be."""

from abc import ABC, abstractmethod
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Integer, Real, Shaped

from jtemb.core.numerics import AnyArray, Number, as_floats, matmul, safe_sqrt, unit_rows
from jtemb.core.pytrees import pytree


class Target(ABC):
    """A pytree of arrays, each with an entry for every row, that can compare its rows.

    Minibatches and tiles are cut by indexing the arrays, so a subclass needs `similarity` only.

    >>> @core.pytree
    ... class SameDecade(core.Target):
    ...     year: jax.Array
    ...     def similarity(self, other):
    ...         return self.year[:, None] // 10 == other.year // 10
    >>> years = SameDecade(jnp.array([2010, 2012, 2024]))
    >>> print(years.similarity(years)[0])
    [ True  True False]
    """

    @abstractmethod
    def similarity(self, other: Self) -> Array:
        """A symmetric (rows here, rows of `other`) matrix of booleans or numbers."""


@pytree
class Classes(Target):
    labels: Array

    def similarity(self, other: Self) -> Array:
        return self.labels[:, None] == other.labels


@pytree
class Vectors(Target):
    directions: Array

    def similarity(self, other: Self) -> Array:
        return matmul(self.directions, other.directions.T)


@pytree
class Values(Target):
    scaled: Array

    def similarity(self, other: Self) -> Array:
        return jnp.exp(-jnp.sum((self.scaled[:, None] - other.scaled) ** 2, axis=-1))


@pytree
class Pairs(Target):
    """Each row's own `number`, and those of its `partners`, filled up with -1.

    Minibatches draw each row together with one of its partners, so a subclass can bring further
    arrays to an objective that needs such pairs.

    >>> chain = core.Pairs(jnp.arange(3), jnp.array([[1], [2], [-1]]))
    >>> print(chain.similarity(chain)[0])
    [ True  True False]
    """

    number: Array
    partners: Array

    def similarity(self, other: Self) -> Array:
        # A minibatch of drawn pairs can hold a row twice.
        same = self.number[:, None] == other.number
        return same | (self.partners[:, :, None] == other.number).any(axis=1)


@pytree
class WeightedPairs(Pairs):
    """`weights` has an entry for each of the `partners`."""

    weights: Array

    def similarity(self, other: Self) -> Array:
        listed = self.partners[:, :, None] == other.number
        return jnp.where(listed, self.weights[:, :, None], 0).sum(axis=1)


def classes(labels: Shaped[AnyArray, " n"]) -> Target:
    """s_ij = [y_i = y_j]. An (n,) array given as a target means this.

    >>> target = core.classes(jnp.array([7, 7, 3]))
    >>> print(target.similarity(target)[0])
    [ True  True False]
    """
    return Classes(jnp.asarray(labels))


def label_vectors(vectors: Shaped[AnyArray, "n labels"]) -> Target:
    """s_ij = cos(y_i, y_j). An (n, labels) array given as a target means this.

    >>> target = core.label_vectors(jnp.array([[1, 0], [3, 4]]))
    >>> print(target.similarity(target)[0])
    [1.  0.6]
    """
    return Vectors(unit_rows(as_floats(vectors)))


def values(measured: Real[AnyArray, "n ..."], *, bandwidth: Number = 1.0) -> Target:
    """s_ij = exp(-|y_i - y_j|² / bandwidth²), with each column of y in its standard deviations.

    >>> target = core.values(jnp.array([10.0, 30.0]), bandwidth=2.0)
    >>> print(target.similarity(target)[0].round(2))
    [1.   0.37]
    """
    columns = as_floats(measured).reshape(len(measured), -1)
    centred = columns - columns.mean(axis=0)
    spread = safe_sqrt(jnp.mean(centred**2, axis=0))
    return Values(centred / (jnp.where(spread > 0, spread, 1) * bandwidth))


def given_pairs(
    pairs: Integer[AnyArray, "m 2"],
    n_rows: int,
    *,
    weights: Real[AnyArray, " m"] | None = None,
    max_partners: int | None = None,
) -> Target:
    """s_ij = 1 for the listed pairs of row numbers, in either order, and 0 for all others.

    With `weights`, s_ij is the pair's weight. Those of a pair that is listed twice add up.
    Traced `pairs` need `max_partners`, the most pairs that one row is in; any more are dropped.

    >>> target = core.given_pairs(jnp.array([[2, 0]]), 3)
    >>> print(target.similarity(target)[0])
    [ True False  True]
    """
    if max_partners is None:
        with jax.ensure_compile_time_eval():
            if jnp.size(pairs) == 0 or jnp.min(pairs) < 0 or jnp.max(pairs) >= n_rows:
                raise ValueError(f"Give one pair or more, of row numbers from 0 to {n_rows - 1}.")
            max_partners = int(jnp.bincount(jnp.ravel(pairs)).max())
    order = jnp.lexsort((jnp.ravel(pairs[:, ::-1]), jnp.ravel(pairs)))
    rows, partners = jnp.ravel(pairs)[order], jnp.ravel(pairs[:, ::-1])[order]
    slots = jnp.arange(len(rows)) - jnp.searchsorted(rows, rows)
    table = jnp.full((n_rows, max_partners), -1, rows.dtype).at[rows, slots].set(partners)
    if weights is None:
        return Pairs(jnp.arange(n_rows), table)
    if np.shape(weights) != (len(pairs),):
        raise ValueError(f"Give a weight for each of {len(pairs)} pairs, got {np.shape(weights)}.")
    if not isinstance(weights, jax.core.Tracer) and not (np.asarray(weights) >= 0).all():
        raise ValueError("Each weight must be a number of at least 0.")
    each = as_floats(weights)[order // 2]
    weighted = jnp.zeros(table.shape, each.dtype).at[rows, slots].set(each)
    return WeightedPairs(jnp.arange(n_rows), table, weighted)


def as_target(y: Any) -> Target:
    if isinstance(y, Target):
        return y
    y = jnp.asarray(y)
    if y.ndim not in (1, 2):
        raise ValueError(f"Labels must have shape (n,) or (n, labels), got {y.shape}.")
    return classes(y) if y.ndim == 1 else label_vectors(y)
