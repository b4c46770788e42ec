"""Whitening of patches and of codes."""

from functools import partial
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Real

from jtemb.core.numerics import AnyArray, Number, as_floats, matmul

_LEAST_VARIANCE = 1e-12


class Whitening(NamedTuple):
    mean: AnyArray
    matrix: AnyArray


def _principal_axes(rows: AnyArray) -> tuple[Array, Array, Array]:
    """The mean, and the covariance's eigenvalues and eigenvectors, weakest first."""
    chex.assert_rank(rows, 2, exception_type=ValueError)
    rows = as_floats(rows)
    mean = rows.mean(axis=0)
    centred = rows - mean
    variances, axes = jnp.linalg.eigh(matmul(centred.T, centred) / len(rows))
    return mean, variances, axes


@jax.jit
def fit_whitening(patches: Real[AnyArray, "n length"], epsilon: Number = 0.1) -> Whitening:
    """ZCA: the `mean`, and the `matrix` V (D + epsilon)^(-1/2) Vᵀ for the covariance V D Vᵀ.

    >>> print(core.fit_whitening(jnp.array([[1.0], [5.0]]), epsilon=0.0).matrix)
    [[0.5]]
    """
    mean, variances, axes = _principal_axes(patches)
    return Whitening(mean, matmul(axes * jax.lax.rsqrt(variances.clip(min=0) + epsilon), axes.T))


@jax.jit
def whiten(
    patches: Real[AnyArray, "*batch length"], whitening: Whitening
) -> Float[Array, "*batch kept"]:
    """(patches - mean) @ matrix, for patches that lie along the last axis.

    >>> patches = jnp.array([[1.0], [5.0]])
    >>> print(core.whiten(patches, core.fit_whitening(patches, epsilon=0.0)).T)
    [[-1.  1.]]
    """
    chex.assert_axis_dimension(patches, -1, len(whitening.mean), exception_type=ValueError)
    return matmul(patches - whitening.mean, whitening.matrix)


@partial(jax.jit, static_argnames="rank")
def fit_partial_whitening(
    rows: AnyArray, power: Number, rank: int | None, floor: Number
) -> Whitening:
    """Keep the `rank` strongest directions, and divide each by its variance to the `power`.

    `floor` times the mean variance is added first. The outputs have a mean square of 1. With no
    `rank`, they are turned back to the inputs' axes, as in ZCA.
    """
    mean, variances, axes = _principal_axes(rows)
    kept = slice(-(rank or len(mean)), None)
    variances, axes = variances[kept].clip(min=_LEAST_VARIANCE), axes[:, kept]
    gains = (variances + floor * variances.mean()) ** -power
    matrix = axes * gains * jax.lax.rsqrt(jnp.mean(variances * gains**2))
    return Whitening(mean, matrix if rank else matmul(matrix, axes.T))
