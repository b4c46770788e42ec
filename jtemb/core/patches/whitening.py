"""Whitening of patches and of codes. `zca` and `partial_whitening` work on NumPy's arrays too."""

from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Real

from jtemb.core.hardware import products_in
from jtemb.core.numerics import AnyArray, Number, as_floats, jit_unless_numpy, matmul

_LEAST_VARIANCE = 1e-12
_FIRST_ROWS = 4096


class Whitening(NamedTuple):
    mean: AnyArray
    matrix: AnyArray


class Axes(NamedTuple):
    """The mean, and the covariance's eigenvalues and eigenvectors, weakest first."""

    mean: Any
    variances: Any
    axes: Any


@jit_unless_numpy
def _mean_and_covariance(rows: AnyArray) -> tuple[AnyArray, AnyArray]:
    # Summed one after another, as NumPy would, so many numbers would lose their last digits.
    rough = rows[:_FIRST_ROWS].mean(axis=0)
    centred = rows - rough
    shift = centred.mean(axis=0)
    with products_in("highest"):
        return rough + shift, centred.T @ centred / len(rows) - shift[:, None] * shift


def principal_axes(rows: Any, eigh: Callable[[Any], Any] = jnp.linalg.eigh) -> Axes:
    chex.assert_rank(rows, 2, exception_type=ValueError)
    mean, covariance = _mean_and_covariance(rows)
    with products_in("highest"):
        return Axes(mean, *eigh(covariance))


@jit_unless_numpy
def zca(found: Axes, epsilon: Number = 0.1) -> Whitening:
    mean, variances, axes = found
    with products_in("highest"):
        return Whitening(mean, (axes * (variances.clip(min=0) + epsilon) ** -0.5) @ axes.T)


@jax.jit
def fit_whitening(patches: Real[AnyArray, "n length"], epsilon: Number = 0.1) -> Whitening:
    """ZCA: the `mean`, and the `matrix` V (D + epsilon)^(-1/2) Vᵀ for the covariance V D Vᵀ.

    >>> print(core.fit_whitening(jnp.array([[1.0], [5.0]]), epsilon=0.0).matrix)
    [[0.5]]
    """
    return zca(principal_axes(as_floats(patches)), epsilon)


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


def partial_whitening(found: Axes, power: Number, rank: int | None, floor: Number) -> Whitening:
    """Keep the `rank` strongest directions, and divide each by its variance to the `power`.

    `floor` times the mean variance is added first. The outputs have a mean square of 1. With no
    `rank`, they are turned back to the inputs' axes, as in ZCA.
    """
    mean, variances, axes = found
    kept = slice(-(rank or len(mean)), None)
    matrix = _scaled_axes(variances[kept], axes[:, kept], power, floor)
    with products_in("highest"):
        return Whitening(mean, matrix if rank else matrix @ axes.T)


@jit_unless_numpy
def _scaled_axes(variances: AnyArray, axes: AnyArray, power: Number, floor: Number) -> AnyArray:
    variances = variances.clip(min=_LEAST_VARIANCE)
    gains = (variances + floor * variances.mean()) ** -power
    return axes * gains * (variances * gains**2).mean() ** -0.5
