"""The variables that the linear map is solved in, and where it starts."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
import scipy.linalg
from jax import Array

from jtemb import core
from jtemb.core.directions import RANK, Preconditioner
from jtemb.core.maps.linear import PAPER_START_SCALE
from jtemb.core.numerics import round_up, working_dtype
from jtemb.core.objectives import OBJECTIVES
from jtemb.embedding.plan import Plan
from jtemb.features.axes import SHARED_MULTIPLE, preconditioner, principal_axes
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

    def __init__(self, rows: Rows, multiple: int = 1, least_width: int = 0) -> None:
        self._x = rows.read()
        gram = (self._x @ self._x.T).astype(np.float64)
        # Centred or repeated rows make the Gram matrix singular, and rounding makes it indefinite.
        ridge = np.finfo(self._x.dtype).eps * (np.trace(gram) + 1)
        self._factor = np.linalg.cholesky(gram + ridge * np.eye(len(gram)))
        coordinates = scipy.linalg.solve_triangular(self._factor, gram, lower=True).T
        padding = round_up(max(least_width, len(gram)), multiple) - len(gram)
        coordinates = np.pad(coordinates, [(0, 0), (0, padding)])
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


class Variables(NamedTuple):
    """The data in the coordinates to solve in, the way back from weights there, and a start."""

    data: Labeled
    lift: Callable[[np.ndarray], np.ndarray]
    start: np.ndarray | None


def _whitened(key: Array, data: Labeled, strength: float, start: np.ndarray | None) -> Variables:
    """At full `strength`, the strongest directions are brought down to the weakest of them."""
    axes, energy = principal_axes(key, data.rows, RANK)
    shares = energy / (energy.mean() or 1)
    gains = ((shares[-1] + 1e-3) / (shares + 1e-3)) ** (strength / 2)
    evening = Preconditioner(axes, 1 - gains)
    # A direction with no variance is dropped: it would only magnify whatever lies there later.
    whitening = Preconditioner(axes, 1 - np.where(shares > 1e-6, gains, 0))
    rows = np.vstack([whitening.apply(block) for _, block in data.rows.blocks()])
    gain = 1 / (float(rows.var(axis=0).mean()) ** 0.5 or 1)
    return Variables(
        Labeled(Rows.of(gain * rows), data.labels),
        lambda weights: gain * whitening.apply(np.asarray(weights)),
        None if start is None else evening.inverse().apply(start) / gain,
    )


def linear_variables(
    key: Array, data: Labeled, plan: Plan, d: int, start: np.ndarray | None = None
) -> Variables:
    """`start` holds an earlier fit's weights, if this one goes on from them."""
    data, schedule = Labeled(replace(data.rows, image_shape=None), data.labels), plan.schedule
    if plan.whitening:
        return _whitened(key, data, plan.whitening, start)
    # Earlier weights need not lie in the span of these rows.
    if start is not None or not Span.pays(
        data.rows, d, schedule.max_epochs * schedule.n_iterations
    ):
        return Variables(data, devices.to_host, start)
    if plan.precondition:
        span = Span(data.rows, SHARED_MULTIPLE, schedule.padded_rows)
    else:
        span = Span(data.rows)
    return Variables(Labeled(span.rows, data.labels), lambda w: span.lift(devices.to_host(w)), None)


def linear_start(
    key: Array, sample_key: Array, plan: Plan, rows: Rows, alpha: float
) -> tuple[np.ndarray | None, Preconditioner | None]:
    """The first weights, or None for the map's own; and the plan's preconditioner."""
    if not plan.precondition and plan.start != "principal":
        return None, None
    examples = rows.examples()
    noise = host_generator(key).standard_normal(jax.eval_shape(plan.map.init, key, examples).shape)

    def mean_distance(weights: np.ndarray) -> float:
        return float(np.sqrt(2 * (examples @ weights.T).var(axis=0).sum()))

    if plan.precondition:
        # The start is random in the preconditioned variables. Padding would only cost a penalty.
        shrink, used = preconditioner(sample_key, rows)
        start = shrink.apply(noise.astype(working_dtype())) * used
        given = plan.map.made_by and plan.map.made_by[1]["start_scale"]
        scale = given or 1 / (mean_distance(start) or 1 / PAPER_START_SCALE)
        return np.asarray(start * scale, working_dtype()), shrink
    # Points lie about two kernel widths apart. Dimensions past the rows' own start near zero.
    start = 1e-4 * noise
    directions, _ = principal_axes(key, rows, len(start))
    start[: len(directions)] = directions
    scale = 2 * np.sqrt(alpha) / (mean_distance(start) or 1)
    return np.asarray(start * scale, working_dtype()), None


def uncentred(data: Labeled, loss: core.Loss) -> Labeled:
    """The rows as they are stored, if that spares a large copy and changes no distance."""
    rows, stored = data.rows, replace(data.rows, mean=None, scale=None)
    unscaled = rows.scale is None or (rows.scale == 1).all()
    of_distances = isinstance(loss, core.PairLoss) and loss.objective in OBJECTIVES.values()
    of_distances = of_distances and getattr(loss, "distance", None) == "euclidean"
    if not (unscaled and of_distances and is_used_in_place(stored)):
        return data
    # Rounding would hide the detail of rows that lie far from the origin.
    offset = 0 if rows.mean is None else np.linalg.norm(rows.mean)
    near = offset <= np.linalg.norm(rows.examples(), axis=1).mean()
    return Labeled(stored, data.labels) if near else data
