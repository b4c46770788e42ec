"""Whitening of patches and of codes."""

from typing import NamedTuple

import chex
import jax
import numpy as np
from jax import Array

from jtemb.numerics import matmul

_LEAST_VARIANCE = 1e-12


class Whitening(NamedTuple):
    mean: np.ndarray
    matrix: np.ndarray


@jax.jit
def _mean_and_covariance(patches: Array) -> tuple[Array, Array]:
    mean = patches.mean(axis=0)
    centred = patches - mean
    return mean, matmul(centred.T, centred) / len(patches)


def fit_whitening(patches: Array | np.ndarray, epsilon: float = 0.1) -> Whitening:
    """Fit V (D + epsilon)^(-1/2) Vᵀ, where V D Vᵀ is the covariance of (n, length) `patches`."""
    chex.assert_rank(patches, 2)
    mean, covariance = map(np.asarray, _mean_and_covariance(patches))
    variances, axes = np.linalg.eigh(covariance.astype(np.float64))
    matrix = (axes / np.sqrt(variances.clip(min=0) + epsilon)) @ axes.T
    return Whitening(mean, matrix.astype(mean.dtype))


@jax.jit
def whiten(patches: Array | np.ndarray, whitening: Whitening) -> Array:
    """Whiten patches, which lie along the last axis."""
    chex.assert_axis_dimension(patches, -1, len(whitening.mean))
    return matmul(patches - whitening.mean, whitening.matrix)


def fit_partial_whitening(
    rows: Array | np.ndarray, power: float, rank: int | None, floor: float
) -> Whitening:
    """Keep the `rank` strongest directions, and divide each by its variance to the `power`.

    `floor` times the mean variance is added first. The outputs have a mean square of 1. With no
    `rank`, they are turned back to the inputs' axes, as in ZCA.
    """
    mean, covariance = map(np.asarray, _mean_and_covariance(rows))
    variances, axes = np.linalg.eigh(covariance.astype(np.float64))
    kept = slice(-(rank or len(mean)), None)
    variances, axes = variances[kept].clip(min=_LEAST_VARIANCE), axes[:, kept]
    gains = (variances + floor * variances.mean()) ** -power
    matrix = axes * gains / np.sqrt(np.mean(variances * gains**2))
    return Whitening(mean, (matrix if rank else matrix @ axes.T).astype(mean.dtype))
