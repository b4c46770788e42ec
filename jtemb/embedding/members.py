"""Several maps, each fitted without one fold, as one embedding."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jtemb import core
from jtemb.core.numerics import example_rows
from jtemb.features.axes import principal_axes
from jtemb.run.callbacks import Hooks
from jtemb.run.rows import Rows
from jtemb.run.training import Fit, embed, finish, n_at_once

_SAMPLE = 4096


def fit_members(fits: Sequence[Fit[Any]], rows: Rows, hooks: Hooks) -> list[Any]:
    """What each fit gives. Once `hooks` say to stop, only the first is kept if it was cut short."""
    ends: list[Any] = []
    while len(ends) < len(fits) and not (ends and hooks.stopped()):
        ends += finish(*fits[len(ends) : len(ends) + n_at_once(rows.shape)])
    whole = [trained.stop_reason != "interrupted" for trained, _ in ends]
    return ends[: max(1, [*whole, False].index(False))]


def side_by_side(rows: Rows, map_: core.Map, stacked: Any) -> np.ndarray:
    count = len(jax.tree.leaves(stacked)[0])
    each = (jax.tree.map(lambda leaf, n=n: leaf[n], stacked) for n in range(count))
    return np.hstack([embed(rows, map_, weights) for weights in each])


def joining(key: jax.Array, rows: Rows, map_: core.Map, stacked: Any, d: int) -> np.ndarray:
    """The (members x d, d) matrix that keeps most of the members' mean squared distances."""
    points = side_by_side(
        rows.subset(example_rows(len(rows), min(len(rows), _SAMPLE))), map_, stacked
    )
    axes = principal_axes(key, Rows.of(points - points.mean(axis=0)), d)[0]
    return np.pad(axes, [(0, d - len(axes)), (0, 0)]).T * (d / points.shape[1]) ** 0.5
