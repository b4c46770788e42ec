"""Changes of variables that make a linear problem cheaper to solve, and leave its answer alone."""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from jax import Array

from jtemb.numerics import host_generator, matmul, working_dtype
from jtemb.rows import Rows

_STRONG_DIRECTIONS = 384
_SAMPLE_ROWS = 4096
# Directions with less than this share of the mean variance are ruled by the penalty, not the data.
_WEAK_SHARE = 0.1
_LARGEST_SPAN = 8192


class Preconditioner(NamedTuple):
    """W = V P, where P shrinks each of the orthonormal `directions` by its share in `shrink`."""

    directions: np.ndarray
    shrink: np.ndarray

    def apply(self, variables: Array) -> Array:
        along = matmul(variables, self.directions.T)
        return variables - matmul(along * self.shrink, self.directions)


class Principal(NamedTuple):
    """Orthonormal directions, weakest first, and a sample's squared length along each.

    `weak` is the length below which a direction counts as holding no data.
    """

    directions: np.ndarray
    energy: np.ndarray
    weak: float


def principal_directions(key: Array, rows: Rows, rank: int) -> Principal:
    """The strongest directions of centred rows, from a sample, by a randomised range finder."""
    rng = host_generator(key)
    x = rows.read(np.sort(rng.permutation(len(rows))[:_SAMPLE_ROWS]))
    sketch = x @ (rng.standard_normal((min(rank, *x.shape), len(x)), x.dtype) @ x).T
    projected = (scipy.linalg.qr(sketch, mode="economic")[0].T @ x).astype(np.float64)
    energy, mixing = np.linalg.eigh(projected @ projected.T)
    weak = _WEAK_SHARE * np.einsum("ij,ij->i", x, x).sum() / x.shape[1] + np.finfo(x.dtype).tiny
    energy = np.maximum(energy, 1e-6 * weak)
    directions = mixing.T @ projected / np.sqrt(energy)[:, None]
    return Principal(directions.astype(x.dtype), energy, weak)


def strongest_directions(key: Array, rows: Rows, count: int) -> np.ndarray:
    """Orthonormal directions that span the `count` strongest of centred rows, or all of them."""
    if rows.width <= count:
        return np.eye(rows.width, dtype=working_dtype())
    # The range finder is sure only of the stronger half of what it returns.
    return principal_directions(key, rows, 2 * count).directions[-count:]


def fit_preconditioner(key: Array, rows: Rows) -> Preconditioner:
    """Scale the strongest principal directions of centred rows down to the next one's size.

    An error in their estimate costs only speed.
    """
    directions, energy, weak = principal_directions(key, rows, _STRONG_DIRECTIONS)
    shrink = 1 - np.sqrt((energy.min() + weak) / (energy + weak))
    return Preconditioner(directions, shrink.astype(directions.dtype))


class Span:
    """Orthonormal coordinates in the span of n rows, which make an n x p problem n x n.

    The objective cannot see the part of W outside that span, and the penalty sends it to zero.
    With X Xᵀ = L Lᵀ, the basis is L⁻¹ X. It is never formed.
    """

    def __init__(self, rows: Rows) -> None:
        self._x = rows.read()
        gram = (self._x @ self._x.T).astype(np.float64)
        # Centred or repeated rows make the Gram matrix singular, and rounding makes it indefinite.
        ridge = np.finfo(self._x.dtype).eps * (np.trace(gram) + 1)
        self._factor = np.linalg.cholesky(gram + ridge * np.eye(len(gram)))
        coordinates = scipy.linalg.solve_triangular(self._factor, gram, lower=True).T
        self.rows = Rows.of(coordinates.astype(self._x.dtype, order="C"))

    def lift(self, weights: np.ndarray) -> np.ndarray:
        """The (d, p) map that acts on the rows as the (d, n) `weights` do on their coordinates."""
        mixing = scipy.linalg.solve_triangular(self._factor, weights.T, lower=True, trans="T")
        return np.asarray(mixing.T.astype(self._x.dtype) @ self._x)

    @staticmethod
    def pays(rows: Rows, n_outputs: int, n_passes: int) -> bool:
        """Whether the products saved outweigh the Gram matrix."""
        n, p = len(rows), rows.width
        return n <= min(_LARGEST_SPAN, p // 2) and 2 * n_passes * n_outputs * (p - n) > n * p
