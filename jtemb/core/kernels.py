"""Similarity kernels, as logarithms: the kernels themselves underflow in 50 dimensions."""

from jaxtyping import Float

from jtemb.core.numerics import AnyArray, Number, log1p, namespace

KERNELS = ("t", "gaussian")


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


def default_alpha(n_components: int) -> int:
    return max(n_components - 1, 1)
