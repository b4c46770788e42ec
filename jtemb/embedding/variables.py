"""The variables that the linear map is solved in, and where it starts."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import scipy.linalg
from jax import Array

from jtemb import core
from jtemb.core.directions import Preconditioner
from jtemb.core.maps.linear import PAPER_START_SCALE
from jtemb.core.numerics import round_up, working_dtype
from jtemb.core.objectives import OBJECTIVES
from jtemb.embedding.recipes import Recipe
from jtemb.features.axes import SHARED_MULTIPLE, preconditioner, principal_axes, project
from jtemb.run import devices
from jtemb.run.batches import Labeled, is_used_in_place
from jtemb.run.keys import host_generator
from jtemb.run.rows import Rows

_LARGEST_SPAN = 8192


class Span:
    """Orthonormal coordinates in the span of n rows, which make an n x p problem n x n.

    The objective cannot see the part of W outside that span, and the penalty sends it to zero.
    With X Xᵀ = L Lᵀ, the basis is L⁻¹ X. It is never formed.
    """

    def __init__(self, rows: Rows, multiple: int = 1, room: int = 0) -> None:
        self._x = rows.read()
        gram = (self._x @ self._x.T).astype(np.float64)
        # Centred or repeated rows make the Gram matrix singular, and rounding makes it indefinite.
        ridge = np.finfo(self._x.dtype).eps * (np.trace(gram) + 1)
        self._factor = np.linalg.cholesky(gram + ridge * np.eye(len(gram)))
        coordinates = scipy.linalg.solve_triangular(self._factor, gram, lower=True).T
        coordinates = np.pad(
            coordinates, [(0, 0), (0, round_up(max(room, len(gram)), multiple) - len(gram))]
        )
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


def linear_variables(
    key: Array, data: Labeled, recipe: Recipe, d: int, start: Any = None
) -> tuple[Labeled, Callable[[Any], np.ndarray], Any]:
    """The data in the coordinates to solve in, the way back from weights there, and the `start`."""
    rows, schedule = replace(data.rows, image_shape=None), recipe.schedule
    if recipe.whiten:
        # The variances are evened out around their mean. A direction with none is dropped.
        axes, energy = principal_axes(key, rows, rows.width)
        shares = energy / (energy.mean() or 1)
        white = (axes.T * ((shares > 1e-6) / np.sqrt(shares + 1e-3))) @ axes
        start = start if start is None else start @ np.linalg.pinv(white, 1e-5, hermitian=True)
        return (
            Labeled(Rows.of(project(rows, white)), data.labels),
            lambda w: np.asarray(w) @ white,
            start,
        )
    # Earlier weights need not lie in the span of these rows.
    if start is None and Span.pays(rows, d, schedule.max_epochs * schedule.n_iterations):
        span = Span(
            rows, SHARED_MULTIPLE if recipe.precondition else 1, schedule.room * recipe.precondition
        )
        return (
            Labeled(span.rows, data.labels),
            lambda weights: span.lift(devices.to_host(weights)),
            None,
        )
    return Labeled(rows, data.labels), devices.to_host, start


def linear_start(
    key: Array, sample_key: Array, map_: core.Map, rows: Rows, recipe: Recipe, alpha: float
) -> tuple[Any, Preconditioner | None]:
    """The first weights, or None for the map's own; and the recipe's preconditioner."""
    examples = rows.examples()
    if not recipe.precondition and recipe.start != "principal":
        return None, None
    noise = host_generator(key).standard_normal(jax.eval_shape(map_.init, key, examples).shape)
    if recipe.precondition:
        # The start is random in the preconditioned variables. Padding would only cost a penalty.
        shrink, used = preconditioner(sample_key, rows)
        start = shrink.apply(noise.astype(working_dtype())) * used
        given = map_.made_by and map_.made_by[1]["start_scale"]
        scale = (
            given or (2 * (examples @ start.T).var(axis=0).sum() or PAPER_START_SCALE**-2) ** -0.5
        )
        return np.asarray(start * scale, working_dtype()), shrink
    # Points lie about two kernel widths apart. Dimensions past the rows' own start near zero.
    start = 1e-4 * noise
    directions = principal_axes(key, rows, len(start))[0]
    start[: len(directions)] = directions
    distance = np.sqrt(2 * (examples @ start.T).var(axis=0).sum())
    return np.asarray(start * 2 * np.sqrt(alpha) / (distance or 1), working_dtype()), None


def uncentred(data: Labeled, loss: core.Loss) -> Labeled:
    """The rows as they are stored, if that spares a large copy and changes no distance."""
    rows, stored = data.rows, replace(data.rows, mean=None, scale=None)
    unscaled = rows.scale is None or (rows.scale == 1).all()
    of_distances = isinstance(loss, core.PairLoss) and loss.objective in OBJECTIVES.values()
    if not (unscaled and of_distances and is_used_in_place(stored)):
        return data
    # Rounding would hide the detail of rows that lie far from the origin.
    offset = 0 if rows.mean is None else np.linalg.norm(rows.mean)
    near = offset <= np.linalg.norm(rows.examples(), axis=1).mean()
    return Labeled(stored, data.labels) if near else data
