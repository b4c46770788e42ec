"""Several maps, each fitted without one fold, as one embedding."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jtemb import core
from jtemb.core.numerics import example_rows
from jtemb.features.axes import principal_axes
from jtemb.run.rows import Rows, embed

_SAMPLE = 4096


def side_by_side(rows: Rows, map_: core.Map, members: Sequence[Any]) -> np.ndarray:
    """The points that each of the members' weights give."""
    return np.hstack([embed(rows, map_, weights) for weights in members])


def joined_points(
    rows: Rows, map_: core.Map, members: Sequence[Any], matrix: np.ndarray
) -> np.ndarray:
    """`side_by_side(...) @ matrix`, with one member's points in memory at a time."""
    shares = zip(members, np.split(matrix, len(members)), strict=True)
    return np.asarray(sum(embed(rows, map_, weights) @ share for weights, share in shares))


def joining(key: jax.Array, rows: Rows, map_: core.Map, members: Sequence[Any]) -> np.ndarray:
    """The (members x d, d) matrix that keeps most of the members' mean squared distances."""
    sample = rows.subset(example_rows(len(rows), min(len(rows), _SAMPLE)))
    points = side_by_side(sample, map_, members)
    d = points.shape[1] // len(members)
    axes, _ = principal_axes(key, Rows.of(points - points.mean(axis=0)), d)
    return np.pad(axes, [(0, d - len(axes)), (0, 0)]).T / len(members) ** 0.5
