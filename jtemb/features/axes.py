"""Principal axes of any number of rows, and projections."""

import numpy as np
from jax import Array

from jtemb.core.directions import principal_directions
from jtemb.core.maps.linear import linear
from jtemb.run.keys import host_generator
from jtemb.run.rows import Rows
from jtemb.run.training import embed

_SAMPLE_ROWS = 4096
# Zeros pad rows and coordinates to this, so that the folds of one data set share their programs.
SHARED_MULTIPLE = 64


def project(rows: Rows, matrix: np.ndarray) -> np.ndarray:
    """`rows @ matrix.T` for any number of rows, in bounded memory."""
    return embed(rows, linear(len(matrix)), matrix)


def sample_of(key: Array, rows: Rows) -> np.ndarray:
    chosen = np.sort(host_generator(key).permutation(len(rows))[:_SAMPLE_ROWS])
    sample = rows.read(chosen).reshape(len(chosen), -1)
    return np.pad(sample, [(0, -len(sample) % SHARED_MULTIPLE), (0, 0)])


def principal_axes(key: Array, rows: Rows, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The `count` strongest directions of centred rows, or all they have, and their energies."""
    # The range finder is surer of the strongest directions the more of them it seeks.
    axes, energy = principal_directions(key, sample_of(key, rows), 2 * count + 32)
    return np.asarray(axes)[: min(count, len(rows))], np.asarray(energy)[: min(count, len(rows))]
