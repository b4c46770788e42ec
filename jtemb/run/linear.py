"""Fitting the linear map: its schedules, and the variables that it is solved in."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jax import Array

from jtemb.core.checks import check_count, check_number
from jtemb.core.directions import Preconditioner
from jtemb.core.kernels import default_alpha
from jtemb.core.loss import PairLoss
from jtemb.core.maps.base import Map
from jtemb.core.maps.linear import linear
from jtemb.core.numerics import working_dtype
from jtemb.core.objectives import OBJECTIVES, cmm
from jtemb.core.train import Method
from jtemb.run import devices, memory
from jtemb.run.batches import Labeled, is_used_in_place
from jtemb.run.callbacks import Hooks
from jtemb.run.rows import Rows
from jtemb.run.schedules import Schedule
from jtemb.run.splits import host_generator, split_key
from jtemb.run.training import Trained, train
from jtemb.run.validation import validator
from jtemb.run.variables import (
    SHARED_MULTIPLE,
    Span,
    preconditioner_of,
    principal_axes,
    project,
    whitening_of,
)

_POOLED_NUMBERS_PER_DEVICE = 2**30


@dataclass(frozen=True)
class LinearSettings:
    """The defaults are the paper's t-MCML. `alpha=None` starts at max(n_components - 1, 1).

    `start_scale` and `precision` are those of `core.linear`. With `principal_start`, W starts as
    the strongest principal directions. With `whiten`, it is fitted and penalised on whitened rows.
    """

    n_components: int = 50
    beta: float = 0.01
    alpha: float | None = None
    loss: PairLoss = PairLoss()
    schedule: Schedule = Schedule()
    precondition: bool = False
    start_scale: float | None = None
    use_span: bool = True
    precision: str = "highest"
    principal_start: bool = False
    whiten: bool = False

    def __post_init__(self) -> None:
        check_count("n_components", self.n_components)
        check_number("beta", self.beta, positive=False)
        if self.alpha is not None:
            check_number("alpha", self.alpha, positive=True)

    def map(self) -> Map:
        return linear(self.n_components, start_scale=self.start_scale, precision=self.precision)


def scaled_beta(n_rows: int) -> float:
    """A penalty that falls as the labelled rows grow. It is the paper's 0.01 at 900."""
    return float(0.3 / np.sqrt(n_rows))


def peaked_beta(n_rows: int) -> float:
    """For a network's few hundred features, which a map overfits most at a few thousand rows."""
    return float(0.2 * min(max(n_rows / 2000, 0.05), (2000 / n_rows) ** 0.5))


def preconditioned(settings: LinearSettings) -> LinearSettings:
    """The paper's minibatches in preconditioned variables, where 3 iterations do the work of 10."""
    return replace(settings, schedule=replace(settings.schedule, n_iterations=3), precondition=True)


def pooled(
    settings: LinearSettings,
    shape: tuple[int, int],
    max_epochs: int = 2,
    *,
    early_stopping: bool = False,
) -> LinearSettings:
    """The same problem on the fast schedule, for data of `shape` (rows, features).

    An epoch is 20 preconditioned iterations on the mean loss of random groups of 500 rows,
    over as many rows at once as fit in 4 GiB a device.
    """
    n_rows, width = shape
    # CMM hardly feels the penalty, so with fewer rows than features its optimum just memorises
    # them. Plain variables fit the strong directions first, and stop short of that. An early stop
    # does the same, and plain variables would then end too soon.
    memorises = settings.loss.objective is cmm and n_rows < width and not early_stopping
    batch_size = max(500, devices.row_mesh().size * _POOLED_NUMBERS_PER_DEVICE // max(width, 1024))
    schedule = replace(
        settings.schedule,
        batch_size=batch_size,
        group_size=500,
        n_iterations=20,
        max_epochs=max_epochs,
    )
    return replace(settings, schedule=schedule, precondition=not memorises)


def for_nca(settings: LinearSettings, shape: tuple[int, int]) -> LinearSettings:
    """NCA on more rows than one of the paper's minibatches.

    It moves only points whose neighbours are near already, so it needs a start that has them near.
    Solving each minibatch in turn would forget that start, so all the groups are solved together.
    """
    batch_size = pooled(settings, shape).schedule.batch_size
    schedule = replace(settings.schedule, batch_size=batch_size, group_size=2000, n_iterations=5)
    return replace(
        settings, schedule=schedule, beta=scaled_beta(shape[0]) / 3, principal_start=True
    )


def _principal_start(key: Array, rows: Rows, d: int, alpha: float) -> np.ndarray:
    """Points about two kernel widths apart. Any dimensions past the rows' own start near zero."""
    start = 1e-4 * host_generator(key).standard_normal((d, rows.width))
    directions = principal_axes(key, rows, d)
    start[: len(directions)] = directions
    distance = np.sqrt(2 * (rows.examples() @ start.T).var(axis=0).sum())
    return np.asarray(start * 2 * np.sqrt(alpha) / (distance or 1), working_dtype())


@jax.jit
def _even_start(key: Array, map_: Map, shrink: Preconditioner, examples: Array) -> Array:
    """A start that is random in the preconditioned variables."""
    return shrink.apply(map_.init(key, shrink.apply(examples)))


def _uncentred(data: Labeled, settings: LinearSettings) -> Labeled:
    """The rows as they are stored, if that spares a large copy and changes no distance."""
    rows, stored = data.rows, replace(data.rows, mean=None, scale=None)
    unscaled = rows.scale is None or (rows.scale == 1).all()
    if not (
        unscaled and settings.loss.objective in OBJECTIVES.values() and is_used_in_place(stored)
    ):
        return data
    # Rounding would hide the detail of rows that lie far from the origin.
    offset = 0 if rows.mean is None else np.linalg.norm(rows.mean)
    near = offset <= np.linalg.norm(rows.examples(), axis=1).mean()
    return Labeled(stored, data.labels) if near else data


def fit_linear(
    key: Array,
    data: Labeled,
    settings: LinearSettings = LinearSettings(),
    *,
    validation: Labeled | None = None,
    hooks: Hooks = Hooks(),
) -> Trained:
    """Fit W to centred rows. The result's `weights` is the (n_components, p) matrix.

    With `validation`, training stops early and returns the epoch that scores best there.
    """
    if settings.whiten:
        whitening = whitening_of(data.rows)

        def white(part: Labeled) -> Labeled:
            return Labeled(Rows.of(project(part.rows, whitening)), part.labels)

        plain, held = replace(settings, whiten=False), validation and white(validation)
        end = fit_linear(key, white(data), plain, validation=held, hooks=hooks)
        return end._replace(weights=end.weights @ whitening)
    start_key, sample_key, train_key = split_key(key, 3)
    schedule, d = settings.schedule, settings.n_components
    size = 10 * working_dtype().itemsize * d * data.rows.width
    memory.require(size, memory.device_bytes(), "This linear map", "n_components")
    span, given = None, data
    if settings.use_span and Span.pays(data.rows, d, schedule.max_epochs * schedule.n_iterations):
        span = Span(data.rows, SHARED_MULTIPLE if settings.precondition else 1)
        data = Labeled(span.rows, data.labels)
    map_ = settings.map()
    shrink = preconditioner_of(sample_key, data.rows) if settings.precondition else None
    alpha, examples = float(settings.alpha or default_alpha(d)), data.rows.examples()
    start: Any = shrink and _even_start(start_key, map_, shrink, examples)
    if span and start is not None:
        start = np.asarray(start) * (np.arange(data.rows.width) < len(data))
    if settings.principal_start:
        start = _principal_start(start_key, data.rows, d, alpha)
    data = _uncentred(data, settings)
    sampler = schedule.sampler(data)
    solver = schedule.core_solver(sampler, shrink)

    def matrix(weights: Array) -> np.ndarray:
        plain: np.ndarray = devices.to_host(weights)
        return plain if span is None else span.lift(plain)

    def points_of(rows: Rows, weights: Array) -> np.ndarray:
        return project(rows, matrix(weights))

    trained = train(
        train_key,
        Method(map_, sampler, settings.loss, solver, float(settings.beta)),
        data,
        schedule,
        examples=examples,
        validate=validator(points_of, given, validation, settings.loss, schedule.stop_on),
        hooks=hooks,
        alpha=alpha,
        params=start,
    )
    return trained._replace(weights=matrix(trained.weights))
