"""Similarity kernels, as logarithms: the kernels themselves underflow in 50 dimensions."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jtemb.core.numerics import AnyArray, Number, log1p, namespace

KERNELS = ("t", "gaussian")
LogKernel = str | Callable[..., Array]
"""One of `KERNELS`, or `f(squared_distance, alpha)`, which gives the kernel's logarithm."""


def check_kernel(kernel: object) -> None:
    if not callable(kernel) and kernel not in list(KERNELS):
        raise ValueError(
            "kernel must be one of 't', 'gaussian', or a function f(squared_distance, alpha), "
            f"got {kernel!r}."
        )


def log_kernel(
    squared_distance: Float[AnyArray, "*pairs"], alpha: Number | None
) -> Float[AnyArray, "*pairs"]:
    """log K = -(alpha + 1) / 2 log(1 + d² / alpha), or the Gaussian's -d² if `alpha` is None.

    K is the numerator of the 2012 paper's equation 2.

    >>> print(jnp.exp(core.log_kernel(jnp.array([0.0, 1.0]), 1.0)))
    [1.  0.5]
    """
    if alpha is None:
        return -namespace(squared_distance).asarray(squared_distance)
    return -(alpha + 1) / 2 * log1p(squared_distance * (1 / alpha))


def log_of(kernel: LogKernel, squared_distance: AnyArray, alpha: Number | None) -> AnyArray:
    """The logarithm of any kernel."""
    check_kernel(kernel)
    if not callable(kernel):
        return log_kernel(squared_distance, alpha if kernel == "t" else None)
    log_k = jnp.asarray(kernel(jnp.asarray(squared_distance), alpha), squared_distance.dtype)
    if log_k.shape != squared_distance.shape:
        raise ValueError(
            f"kernel must give a number for each pair, but took {squared_distance.shape} to "
            f"{log_k.shape}."
        )
    return log_k


def default_alpha(n_components: int) -> int:
    return max(n_components - 1, 1)
