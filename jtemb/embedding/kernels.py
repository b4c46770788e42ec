"""Similarity kernels, as logarithms: the kernels themselves underflow in 50 dimensions."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jtemb.checks import check_number
from jtemb.numerics import working_dtype

KERNELS = ("t", "gaussian")


def log_kernel(squared_distance: Array, alpha: Array | None) -> Array:
    """Student-t with `alpha` degrees of freedom, or the Gaussian exp(-d²) if `alpha` is None."""
    if alpha is None:
        return -squared_distance
    return -(alpha + 1) / 2 * jnp.log1p(squared_distance * (1 / alpha))


def first_log_alpha(alpha: float | None, n_components: int) -> np.ndarray:
    """The logarithm of `alpha`, or of max(n_components - 1, 1) if it is None."""
    alpha = max(n_components - 1, 1) if alpha is None else alpha
    check_number("alpha", alpha, positive=True)
    return np.asarray(np.log(alpha), working_dtype())
