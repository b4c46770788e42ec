"""Changes of variables that make a linear problem cheaper to solve, and leave its answer alone."""

import numpy as np
import scipy.linalg
from jax import Array

from jtemb.core.directions import Preconditioner, fit_preconditioner, principal_directions
from jtemb.core.maps.linear import linear
from jtemb.core.numerics import working_dtype
from jtemb.run.rows import Rows
from jtemb.run.splits import host_generator
from jtemb.run.training import embed

_SAMPLE_ROWS = 4096
_LARGEST_SPAN = 8192
# Zeros pad rows and coordinates to this, so that the folds of one data set share their programs.
SHARED_MULTIPLE = 64


def project(rows: Rows, matrix: np.ndarray) -> np.ndarray:
    """`rows @ matrix.T` for any number of rows, in bounded memory."""
    return embed(rows, linear(len(matrix)), matrix)


def _sample(key: Array, rows: Rows) -> np.ndarray:
    chosen = np.sort(host_generator(key).permutation(len(rows))[:_SAMPLE_ROWS])
    return rows.read(chosen).reshape(len(chosen), -1)


def preconditioner_of(key: Array, rows: Rows) -> Preconditioner:
    sample = _sample(key, rows)
    padded = np.pad(sample, [(0, -len(sample) % SHARED_MULTIPLE), (0, 0)])
    return Preconditioner(*map(np.asarray, fit_preconditioner(key, padded)))


def whitening_of(rows: Rows) -> np.ndarray:
    """The symmetric matrix that evens out centred rows' variances, and keeps their mean.

    A direction in which the rows do not vary is dropped.
    """
    moments = np.zeros((rows.width, rows.width))
    for _, block in rows.blocks():
        moments += block.T.astype(float) @ block
    energy, axes = np.linalg.eigh(moments)
    shares = energy.clip(min=0) / (energy.mean() or 1)
    gains = (shares > 1e-6) / np.sqrt(shares + 1e-3)
    return np.asarray((axes * gains) @ axes.T, working_dtype())


def principal_axes(key: Array, rows: Rows, count: int) -> np.ndarray:
    """The `count` strongest directions of centred rows, or as many as they have."""
    return np.asarray(principal_directions(key, _sample(key, rows), 2 * count)[0])[:count]


def principal_map(key: Array, rows: Rows, d: int) -> np.ndarray:
    """PCA as a (d, p) matrix. Dimensions past the rows' own are zero."""
    # The range finder is surer of the strongest directions the more of them it seeks.
    axes = principal_axes(key, rows, 2 * d + 32)[:d]
    return np.pad(axes, [(0, d - len(axes)), (0, 0)])


def strongest_directions(key: Array, rows: Rows, count: int) -> np.ndarray:
    """Orthonormal directions that span the `count` strongest of centred rows, or all of them."""
    if rows.width <= count:
        return np.eye(rows.width, dtype=working_dtype())
    return principal_axes(key, rows, count)


class Span:
    """Orthonormal coordinates in the span of n rows, which make an n x p problem n x n.

    The objective cannot see the part of W outside that span, and the penalty sends it to zero.
    With X Xᵀ = L Lᵀ, the basis is L⁻¹ X. It is never formed.
    """

    def __init__(self, rows: Rows, multiple: int = 1) -> None:
        self._x = rows.read()
        gram = (self._x @ self._x.T).astype(np.float64)
        # Centred or repeated rows make the Gram matrix singular, and rounding makes it indefinite.
        ridge = np.finfo(self._x.dtype).eps * (np.trace(gram) + 1)
        self._factor = np.linalg.cholesky(gram + ridge * np.eye(len(gram)))
        coordinates = scipy.linalg.solve_triangular(self._factor, gram, lower=True).T
        coordinates = np.pad(coordinates, [(0, 0), (0, -len(gram) % multiple)])
        self.rows = Rows.of(coordinates.astype(self._x.dtype, order="C"))

    def lift(self, weights: np.ndarray) -> np.ndarray:
        """The (d, p) map that acts on the rows as the (d, n) `weights` do on their coordinates."""
        real = weights[:, : len(self._x)]
        mixing = scipy.linalg.solve_triangular(self._factor, real.T, lower=True, trans="T")
        return np.asarray(mixing.T.astype(self._x.dtype) @ self._x)

    @staticmethod
    def pays(rows: Rows, n_outputs: int, n_passes: int) -> bool:
        """Whether the products saved outweigh the Gram matrix."""
        n, p = len(rows), rows.width
        return n <= min(_LARGEST_SPAN, p // 2) and 2 * n_passes * n_outputs * (p - n) > n * p
