"""A free point for each row, as in t-SNE."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jtemb.core.checks import check_count
from jtemb.core.maps.base import Map
from jtemb.core.numerics import AnyArray, working_dtype

_START_SCALE = 0.01


def _init(n_rows: int, d: int, key: Array, x: AnyArray) -> Array:
    return _START_SCALE * jax.random.normal(key, (n_rows, d), working_dtype())


def _apply(points: Array, x: AnyArray) -> Array:
    if x.size != len(x):
        raise ValueError(f"lookup takes row numbers, such as arange(n), but got shape {x.shape}.")
    rows = jnp.ravel(x).astype(int)
    is_known = (rows == jnp.ravel(x)) & (rows >= 0) & (rows < len(points))
    return jnp.where(is_known[:, None], points[rows], jnp.nan)


def lookup(n_rows: int, d: int) -> Map:
    """z = params[x], where `x` holds row numbers and `params` is the (n_rows, d) points.

    They start near the origin, and have no penalty. Any number but a row's gives NaN.

    >>> print(core.lookup(3, 2).apply(jnp.eye(3, 2), jnp.array([1])))
    [[0. 1.]]
    """
    check_count("n_rows", n_rows)
    check_count("n_components", d)
    return Map(
        partial(_init, n_rows, d), _apply, penalty=lambda _: 0.0, is_linear=True, raw_input=True
    )
