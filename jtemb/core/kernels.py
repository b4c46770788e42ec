"""Similarity kernels, as logarithms: the kernels themselves underflow in 50 dimensions."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jtemb.core.numerics import AnyArray, Number

KERNELS = ("t", "gaussian")


def log_kernel(
    squared_distance: Float[AnyArray, "*pairs"], alpha: Number | None
) -> Float[Array, "*pairs"]:
    """log K = -(alpha + 1) / 2 log(1 + d² / alpha), or the Gaussian's -d² if `alpha` is None.

    >>> print(jnp.exp(core.log_kernel(jnp.array([0.0, 1.0]), 1.0)))
    [1.  0.5]
    """
    if alpha is None:
        return -jnp.asarray(squared_distance)
    return -(alpha + 1) / 2 * jnp.log1p(squared_distance * (1 / alpha))


def default_alpha(n_components: int) -> int:
    return max(n_components - 1, 1)
