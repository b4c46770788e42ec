"""ZCA whitening of patches."""

from typing import NamedTuple

import chex
import jax
import numpy as np
from jax import Array

from jtemb.numerics import matmul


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
