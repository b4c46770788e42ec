"""Principal axes of any number of rows, and projections."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jtemb.core.directions import RANK, Preconditioner, evening_out, strongest_directions
from jtemb.core.maps.linear import linear
from jtemb.run import devices
from jtemb.run.keys import host_generator
from jtemb.run.rows import Rows, embed

_SAMPLE_ROWS = 4096
# Zeros pad rows and coordinates to this, so that the folds of one data set share their programs.
SHARED_MULTIPLE = 64
# NumPy is done with this many numbers sooner than a program would be compiled.
_HOST_NUMBERS = 2**20
_compiled = jax.jit(strongest_directions)


def project(rows: Rows, matrix: np.ndarray) -> np.ndarray:
    """`rows @ matrix.T` for any number of rows, in bounded memory."""
    return embed(rows, linear(len(matrix)), matrix)


def _sample_of(key: Array, rows: Rows) -> Any:
    chosen = np.sort(host_generator(key).permutation(len(rows))[:_SAMPLE_ROWS])
    sample = rows.for_devices(chosen).reshape(len(chosen), -1)
    return sample.__array_namespace__().pad(sample, [(0, -len(sample) % SHARED_MULTIPLE), (0, 0)])


def _strongest(key: Array, sample: Any, rank: int) -> tuple[np.ndarray, np.ndarray]:
    shape = (min(rank, *sample.shape), len(sample))
    find = strongest_directions if sample.size <= _HOST_NUMBERS else _compiled
    noise = host_generator(key).standard_normal(shape, sample.dtype)
    with devices.off_the_tpu():
        axes, energy = find(noise, sample if devices.holds(sample) else np.asarray(sample))
    return np.asarray(axes), np.asarray(energy)


def principal_axes(key: Array, rows: Rows, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The `count` strongest directions of centred rows, or all they have, and their energies."""
    # The range finder is surer of the strongest directions the more of them it seeks.
    axes, energy = _strongest(key, _sample_of(key, rows), 2 * count + 32)
    return axes[: min(count, len(rows))], energy[: min(count, len(rows))]


def preconditioner(key: Array, rows: Rows) -> tuple[Preconditioner, np.ndarray]:
    """That of `core.fit_preconditioner` on a sample of centred rows, and the columns in use."""
    sample = _sample_of(key, rows)
    found = evening_out(*_strongest(key, sample, RANK), sample)
    return Preconditioner(*map(np.asarray, found)), np.asarray(sample.any(axis=0))
