"""The mean and scale of each column, as `standardize=` asks."""

from typing import NamedTuple

import numpy as np

from jtemb.core.numerics import example_rows
from jtemb.embedding.arguments import Arguments, is_deep
from jtemb.run.rows import Rows, column_moments

_SAMPLE_NUMBERS = 2**21


class Scaling(NamedTuple):
    mean: np.ndarray
    scale: np.ndarray


def _share_that_differs(rows: Rows) -> np.ndarray:
    """For each column, the share of the rows that do not repeat its median."""
    n_sampled = min(len(rows), int(np.clip(_SAMPLE_NUMBERS // rows.width, 128, 4096)))
    sample = rows.read(example_rows(len(rows), n_sampled), np.float64).reshape(n_sampled, -1)
    median = np.quantile(sample, 0.5, axis=0, method="lower")
    n_equal = np.zeros(rows.width)
    for _, block in rows.blocks():
        n_equal += np.asarray((block == median.astype(block.dtype)).sum(axis=0))
    return 1 - (n_equal - 1).clip(min=0) / len(rows)


def _by_channel(
    mean: np.ndarray, variance: np.ndarray, image_shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """A network that slides over an image needs one mean and scale for each channel."""
    n_channels = image_shape[-1] if len(image_shape) > 2 else 1
    means, variances = mean.reshape(-1, n_channels), variance.reshape(-1, n_channels)
    variance = variances.mean(axis=0) + means.var(axis=0)
    return np.tile(means.mean(axis=0), len(means)), np.tile(variance, len(means))


def fit_scaling(arguments: Arguments, rows: Rows) -> Scaling:
    standardize = arguments.standardize
    mean, variance = column_moments(rows)
    if not variance.any():
        raise ValueError("Every feature is constant, so the rows cannot be told apart.")
    if not standardize and (arguments.map or (is_deep(arguments) and rows.in_unit_range())):
        return Scaling(np.zeros_like(mean), np.ones_like(mean))
    if not standardize and not is_deep(arguments):
        return Scaling(mean, np.ones_like(mean))
    if rows.image_shape:
        mean, variance = _by_channel(mean, variance, rows.image_shape)
    elif standardize == "typical":
        # At unit variance, a rare category or a pixel at the border would outweigh all the rest.
        variance = variance / _share_that_differs(rows)
    elif standardize == "range":
        ends = [(block.min(axis=0), block.max(axis=0)) for _, block in rows.blocks()]
        variance = np.ptp(np.reshape(ends, (-1, rows.width)).astype(float), axis=0) ** 2
    if standardize in (False, "together"):
        variance = np.full_like(variance, variance.mean())
    # A spread at the level of rounding is a constant column: scaling it amplifies noise.
    is_constant = variance <= (4 * np.finfo(np.float64).eps * mean) ** 2
    return Scaling(mean, np.sqrt(np.where(is_constant, 1, variance)))
