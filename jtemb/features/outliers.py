"""Telling the rare value that lies absurdly far out, such as -9999, from a long tail."""

import numpy as np

from jtemb.core.numerics import example_rows
from jtemb.run.rows import Rows

_RARE = 0.02
_MOST_WILD_ROWS = 0.05
# In widths of the range that holds all but the rare values.
_REACH = 20
_PIXEL_REACH = 4
_FEWEST = 10
_SAMPLE_NUMBERS = 2**21


def usual_range(values: np.ndarray) -> np.ndarray:
    """The lowest and highest along the first axis, less the rare ones at each end."""
    n_rare = max(1, int(_RARE * len(values))) if len(values) >= _FEWEST else 0
    return np.sort(values, axis=0)[[n_rare, -1 - n_rare]]


def fences(values: np.ndarray) -> np.ndarray:
    """For each column, the two limits past which a value is wild.

    A column that is mostly one value, like a pixel near the border, has no scale to judge by.
    """
    quartiles = np.quantile(values, [0.25, 0.75], axis=0)
    return fences_of(usual_range(values), (quartiles[0] < quartiles[1]) & (len(values) >= _FEWEST))


def fences_of(usual: np.ndarray, varied: np.ndarray | bool = True) -> np.ndarray:
    low, high = usual
    reach = np.where(varied, _REACH * (high - low), np.inf)
    return np.stack([low - reach, high + reach])


def wild_rows(rows: Rows) -> np.ndarray:
    """The numbers of the few rows that hold a wild value. If they are many, none is wild."""
    n_sampled = min(len(rows), int(np.clip(_SAMPLE_NUMBERS // rows.width, 128, 4096)))
    sample = rows.read(example_rows(len(rows), n_sampled), np.float64).reshape(n_sampled, -1)
    # NaN and infinity are refused later, by their place.
    if not np.isfinite(sample).all():
        return np.zeros(0, int)
    low, high = fences(sample)
    marks = [
        (((block < low) | (block > high)) & (abs(block) < np.inf)).any(axis=1)
        for _, block in rows.blocks()
    ]
    wild = np.flatnonzero(np.concatenate(marks))
    return wild if len(wild) <= max(1, _MOST_WILD_ROWS * len(rows)) else wild[:0]


def tame_images(lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    """From each image's darkest and brightest pixel: whether it is on the others' scale."""
    low, high = usual_range(lows)[0], usual_range(highs)[1]
    reach = _PIXEL_REACH * (high - low) or np.inf
    return np.asarray((lows >= low - reach) & (highs <= high + reach))
