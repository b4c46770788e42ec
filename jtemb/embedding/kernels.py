"""Similarity kernels, as logarithms: the kernels themselves underflow in 50 dimensions."""

import jax.numpy as jnp
from jax import Array

KERNELS = ("t", "gaussian")


def log_kernel(squared_distance: Array, alpha: Array | None) -> Array:
    """Student-t with `alpha` degrees of freedom, or the Gaussian exp(-d²) if `alpha` is None."""
    if alpha is None:
        return -squared_distance
    return -(alpha + 1) / 2 * jnp.log1p(squared_distance * (1 / alpha))


def default_alpha(n_components: int) -> float:
    return float(max(n_components - 1, 1))
