"""The loop over the core's epochs, with its history, progress and stopping."""

import math
import time
from collections.abc import Callable, Generator, Sequence
from functools import partial
from operator import call, itemgetter
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jtemb.core import hardware, pairs
from jtemb.core import train as core
from jtemb.core.batches import Batch, Shuffle, take
from jtemb.core.loss import Params
from jtemb.core.maps.base import Map
from jtemb.core.numerics import working_dtype
from jtemb.core.solvers.base import Report
from jtemb.core.solvers.searching import Searching
from jtemb.core.views import Views
from jtemb.run import devices, memory
from jtemb.run.batches import Feed, Labeled, draw_epoch, is_used_in_place
from jtemb.run.callbacks import Hooks
from jtemb.run.keys import split_key
from jtemb.run.rows import LARGE_BYTES, Rows
from jtemb.run.schedules import SMALL_TABLE, Schedule

_CONVERGED = 1e-5
_CHUNK_SECONDS = 0.5
_NEWEST_SHARE = 0.4
Result = TypeVar("Result")
_TO_LOWER = "batch_size, n_components or the number of features"


class Diverged(ValueError):
    """Training met numbers that are not finite."""


class Epoch(NamedTuple):
    """One line of the history. `validation_loss` is NaN without a validation part."""

    loss: float
    validation_loss: float
    alpha: float
    n_evaluations: int
    n_refused: int

    @classmethod
    def of(cls, row: np.ndarray) -> "Epoch":
        return cls(float(row[0]), float(row[1]), float(row[2]), int(row[3]), int(row[4]))


class TrainState(NamedTuple):
    """All that a run needs to go on after an epoch. `history` has a row for each `Epoch`.

    Under a schedule with `least_gain`, `average` is a running mean of the epochs' weights.
    """

    latest: core.State
    best: Params
    best_epoch: int
    history: np.ndarray
    average: Any = None


class Trained(NamedTuple):
    """`stop_reason` is "max_epochs", "no_improvement", "converged" or "interrupted"."""

    weights: Any
    alpha: float
    history: list[Epoch]
    best_epoch: int
    stop_reason: str
    head: Any = None
    by_halves: tuple[Any, ...] = ()  # the weights that each half of the validation rows chose


Fit = Generator[tuple[Any, ...], Any, Result]
"""A fit that yields the arguments of each `run_steps`, and is sent what that gives."""

_init = devices.jit_on_mesh(core.init, static=["n_classes"])


def _steps(
    key: Array,
    number: Array,
    span: Array,
    plan: Any,
    method: core.Method,
    state: core.State,
    data: Batch,
) -> Any:
    """The steps in `span` of the core's epoch. Keys are plain numbers, which hosts can share."""
    if (n := method.sampler.n_batches) == 1:
        key = jax.random.fold_in(jax.random.wrap_key_data(key), number)
        state, reports = core.epoch(key, method, state, data)
        return state, reports, state.params.alpha
    plan = plan or draw_epoch(key, number, method.sampler, data)

    def one(at: Array, carry: tuple[core.State, Report]) -> tuple[core.State, Report]:
        step_key, drawn = jax.tree.map(itemgetter(at), plan)
        step_key = jax.random.wrap_key_data(step_key)
        state, report = core.step(step_key, method, carry[0], take(data, drawn))
        return state, jax.tree.map(lambda old, new: old.at[at].set(new), carry[1], report)

    blank = Report(*(jnp.zeros(n, dtype) for dtype in (float, np.int32, bool)))
    state, reports = jax.lax.fori_loop(span[0], span[1], one, (state, blank))
    return state, reports, state.params.alpha


run_steps, run_side_by_side = devices.jit_on_mesh(_steps), devices.jit_on_mesh(jax.vmap(_steps))


@devices.jit_on_mesh
def run_step(key: Array, method: core.Method, state: core.State, batch: Batch) -> Any:
    state, report = core.step(jax.random.wrap_key_data(key), method, state, batch)
    return state, report, state.params.alpha


@jax.jit
def _apply(map_: Map, weights: Any, x: Array) -> Array:
    return map_.apply(weights, x)


def embed(rows: Rows, map_: Map, weights: Any) -> np.ndarray:
    """The map's points for any number of rows, in bounded memory."""
    cast = jax.tree.map(lambda x: x.astype(working_dtype()), devices.to_host(weights))
    on_devices = devices.copy_to_all(cast)
    return rows.map(lambda x: _apply(map_, on_devices, x))


def _stop_reason(state: TrainState, schedule: Schedule, same_problem: bool) -> str | None:
    n_epochs = len(state.history)
    if n_epochs - state.best_epoch >= schedule.patience:
        return "no_improvement"
    if same_problem and n_epochs > 1:
        before, after = (Epoch(*row).loss for row in state.history[-2:])
        if before - after <= _CONVERGED * abs(after):
            return "converged"
    if schedule.least_gain and not same_problem and n_epochs > 1:
        *earlier, after = (Epoch(*row).loss for row in state.history)
        if min(earlier) - after <= schedule.least_gain * abs(after):
            return "converged"
    return "max_epochs" if n_epochs >= schedule.max_epochs else None


def _check_memory(params: Params, data: Labeled, schedule: Schedule) -> None:
    n_rows, leaves = min(schedule.batch_size, len(data)), jax.tree.leaves(params)
    n_batches_held = 1.0 if n_rows == len(data) else 3
    if n_rows == len(data) and is_used_in_place(data.rows):
        n_batches_held = data.rows.source.itemsize / working_dtype().itemsize
    outputs = sum(leaf.shape[-1] for leaf in leaves if leaf.ndim == 1)
    numbers = n_rows / devices.row_mesh().size * (n_batches_held * data.rows.width + 4 * outputs)
    numbers += (40 if schedule.solver == "lbfgs" else 10) * sum(leaf.size for leaf in leaves)
    numbers += pairs.working_numbers(n_rows, schedule.group_size)
    needed = numbers * working_dtype().itemsize
    memory.require(needed, memory.device_bytes(), "Training on one device", _TO_LOWER)


def _after_epoch(state: TrainState, reports: list[Any], alpha: float, score: float) -> TrainState:
    """Add an epoch to the history. Without a validation `score`, the latest epoch is the best."""
    losses, evaluations, refusals = (np.hstack(column) for column in zip(*reports, strict=True))
    finite = np.isfinite(losses)
    if not finite.any():
        raise Diverged(
            "The loss is not finite on any minibatch. Standardise the features, or check the "
            "objective."
        )
    epoch = Epoch(losses[finite].mean(dtype=float), score, alpha, evaluations.sum(), refusals.sum())
    if not any(Epoch(*row).validation_loss <= score for row in state.history):
        state = state._replace(best=state.latest.params, best_epoch=len(state.history) + 1)
    return state._replace(history=np.vstack([state.history, epoch]))


def _averaged(state: TrainState) -> Any:
    share = max(1 / len(state.history), _NEWEST_SHARE)
    old, new = devices.to_host((state.average, state.latest.params.weights))
    return jax.tree.map(lambda old, new: old + share * (new - old), old, new)


def training(
    key: Array,
    method: core.Method,
    data: Labeled,
    schedule: Schedule,
    *,
    others: Rows | None = None,
    examples: Any = None,
    validate: Callable[[Params], float] | None = None,
    hooks: Hooks = Hooks(),
    stage: str = "embedding",
    **start: Any,
) -> Fit[Trained]:
    """Train from `core.init`, which takes `examples` of the rows and `start`.

    Rows that fit the devices go there once, and each call runs half a second of steps. Others
    are read a minibatch at a time, to the same result.
    With `validate`, stop early and return the epoch it scored
    lowest. `others` are the unlabelled rows of a `Mixed` sampler.
    """
    start_key, key = split_key(key)
    fresh = _init(
        start_key,
        method,
        data.rows.examples() if examples is None else examples,
        quick=True,
        **start,
    )
    _check_memory(fresh.params, data, schedule)
    history, average = (
        np.zeros((0, len(Epoch._fields))),
        schedule.least_gain and fresh.params.weights,
    )
    state = hooks.resume(TrainState(fresh, fresh.params, 0, history, average))
    key, method, latest = devices.copy_to_all((jax.random.key_data(key), method, state.latest))
    sampler = method.sampler
    feed = Feed(sampler, data, others)
    whole = isinstance(sampler, Shuffle) and sampler.in_place and sampler.n_groups == 1
    fixed = whole and not isinstance(data.labels, Views)
    same_problem = fixed and isinstance(method.solver, Searching)
    small = same_problem and sampler.n_slots <= SMALL_TABLE and data.rows.width <= SMALL_TABLE
    small |= schedule.n_passes is not None

    def report(n_steps: int) -> None:
        done = len(state.history) * sampler.n_batches + n_steps
        hooks.progress(stage, done, schedule.max_epochs * sampler.n_batches)

    report(0)
    stop_reason = _stop_reason(state, schedule, same_problem)
    # Several hosts must cut an epoch alike, so their clocks cannot be used.
    uncut = schedule.n_passes is not None or jax.process_count() > 1
    chunk = sampler.n_batches if uncut else 1
    while stop_reason is None:
        number, reports, done = devices.copy_to_all(len(state.history)), [], 0
        streamed = None if feed.resident else feed.minibatches(key, number)
        # A draw takes time in proportion to the rows, so an epoch's calls share one.
        in_parts = feed.resident and not uncut and sampler.n_batches > 1
        plan = draw_epoch(key, number, method.sampler, feed.data) if in_parts else None
        while done < sampler.n_batches:
            first, started = done, time.monotonic()
            done = first + 1 if streamed else min(first + chunk, sampler.n_batches)
            if streamed:
                step_key, batch = next(streamed)
                latest, *result = run_step(step_key, method, latest, batch)
            else:
                span = devices.copy_to_all(np.array([first, done], np.int32))
                latest, *result = yield small, key, number, span, plan, method, latest, feed.data
            outcome, alpha = devices.to_host(result)
            reports.append(outcome if streamed else Report(*(x[first:done] for x in outcome)))
            if not uncut:
                pace = (done - first) / max(time.monotonic() - started, 1e-6)
                chunk = max(1, int(_CHUNK_SECONDS * pace))
            report(done)
            if interrupted := hooks.stopped():
                break
        refused = np.hstack([report.refused for report in reports]).all()
        if refused and not (len(state.history) or isinstance(method.solver, Searching)):
            raise Diverged("The gradient is not finite on any minibatch. Check the objective.")
        score = validate(latest.params) if validate else np.nan
        state = _after_epoch(state._replace(latest=latest), reports, float(alpha), score)
        if schedule.least_gain:
            state = state._replace(average=_averaged(state))
        if not interrupted:
            hooks.on_epoch(state)
        stop_reason = "interrupted" if interrupted else _stop_reason(state, schedule, same_problem)

    epochs, best = list(map(Epoch.of, state.history)), int(state.best_epoch)
    # Once the loss stops falling, an epoch's weights differ by the noise of its last minibatch.
    noisy = stop_reason == "converged" and not same_problem
    weights = devices.to_host(state.average if noisy else state.best.weights)
    return Trained(
        weights, epochs[best - 1].alpha, epochs, best, stop_reason, devices.to_host(state.best.head)
    )


@memory.refusing("Training", _TO_LOWER)
def finish(*fits: Fit[Result]) -> list[Result]:
    """Run the fits to their ends. Those of one shape share each call, or on a CPU its lanes."""
    results: dict[int, Result] = {}
    answers: dict[int, Any] = dict.fromkeys(range(len(fits)))
    while answers:
        alike: dict[Any, dict[int, Any]] = {}
        for number, answer in answers.items():
            try:
                quick, *asked = fits[number].send(answer)
            except StopIteration as end:
                results[number] = end.value
                continue
            leaves, structure = jax.tree.flatten(asked)
            alike.setdefault((quick, structure, *map(np.shape, leaves)), {})[number] = asked
        answers = {}
        for (quick, *_), calls in alike.items():
            if len(calls) > 1 and not hardware.on_cpu():
                stacked = run_side_by_side(*jax.tree.map(lambda *x: jnp.stack(x), *calls.values()))
                ends: Any = (jax.tree.map(itemgetter(at), stacked) for at in range(len(calls)))
            else:
                runs = [partial(run_steps, *x, quick=quick) for x in calls.values()]
                ends = devices.in_lanes(call, runs)
            answers |= dict(zip(calls, ends, strict=True))
    return [results[number] for number in range(len(fits))]


def n_at_once(shape: Sequence[int]) -> int:
    """How many fits to data of this shape to `finish` together."""
    if devices.row_mesh().size > 1:
        return 1
    numbers = 3 * math.prod(shape) + pairs.working_numbers(shape[0], None)
    most = max(1, memory.device_bytes() // (2 * working_dtype().itemsize * numbers))
    small = working_dtype().itemsize * math.prod(shape) <= LARGE_BYTES
    return min(most, devices.n_lanes() if small else 1) if hardware.on_cpu() else most
