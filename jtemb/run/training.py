"""The loop over the core's epochs, with its history, progress and stopping."""

import math
from collections.abc import Callable, Generator, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax import Array

from jtemb.core import hardware, pairs
from jtemb.core import train as core
from jtemb.core.batches import Batch, Shuffle
from jtemb.core.loss import Params
from jtemb.core.maps.base import Map
from jtemb.core.numerics import working_dtype
from jtemb.core.solvers.searching import Searching
from jtemb.run import devices, memory
from jtemb.run.batches import Feed, Labeled, is_used_in_place
from jtemb.run.callbacks import Hooks
from jtemb.run.keys import split_key
from jtemb.run.rows import Rows
from jtemb.run.schedules import SMALL_TABLE, Schedule

_CONVERGED = 1e-5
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


Fit = Generator[tuple[Any, ...], Any, Result]
"""A fit that yields the arguments of each `run_epoch`, and is sent what that gives."""

_init = devices.jit_on_mesh(core.init)


def _epoch(key: Array, number: Array, method: core.Method, state: core.State, data: Batch) -> Any:
    """Keys arrive as plain numbers, which several hosts can share."""
    key = jax.random.fold_in(jax.random.wrap_key_data(key), number)
    state, reports = core.epoch(key, method, state, data)
    return state, reports, state.params.alpha


run_epoch, run_epochs = devices.jit_on_mesh(_epoch), devices.jit_on_mesh(jax.vmap(_epoch))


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

    Rows that fit the devices go there once, and an epoch is one call. Others are read a minibatch
    at a time, to the same result. With `validate`, stop early and return the epoch it scored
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
    feed = Feed(sampler, data, others, stepwise=bool(hooks.should_stop) and not schedule.n_passes)
    whole = isinstance(sampler, Shuffle) and sampler.in_place and sampler.n_groups == 1
    same_problem = whole and isinstance(method.solver, Searching)
    small = same_problem and sampler.n_slots <= SMALL_TABLE and data.rows.width <= SMALL_TABLE
    small |= schedule.n_passes is not None

    def report(n_steps: int) -> None:
        done = len(state.history) * sampler.n_batches + n_steps
        hooks.progress(stage, done, schedule.max_epochs * sampler.n_batches)

    report(0)
    stop_reason = _stop_reason(state, schedule, same_problem)
    while stop_reason is None:
        number, reports = devices.copy_to_all(len(state.history)), []
        for step in [None] if feed.resident else feed.minibatches(key, number):
            if step is None:
                latest, *result = yield small, key, number, method, latest, feed.data
            else:
                latest, *result = run_step(step[0], method, latest, step[1])
            outcome, alpha = devices.to_host(result)
            reports.append(outcome)
            report(sampler.n_batches if step is None else len(reports))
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

    epochs = [
        Epoch(row[0], row[1], row[2], int(row[3]), int(row[4])) for row in state.history.tolist()
    ]
    best = int(state.best_epoch)
    # Once the loss stops falling, an epoch's weights differ by the noise of its last minibatch.
    noisy = stop_reason == "converged" and not same_problem
    weights = devices.to_host(state.average if noisy else state.best.weights)
    return Trained(weights, epochs[best - 1].alpha, epochs, best, stop_reason)


@memory.refusing("Training", _TO_LOWER)
def finish(*fits: Fit[Result]) -> list[Result]:
    """Run the fits to their ends. Those of one shape take each epoch as one vmapped program."""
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
            if len(calls) == 1:
                answers |= {n: run_epoch(*asked, quick=quick) for n, asked in calls.items()}
                continue
            ends = run_epochs(*jax.tree.map(lambda *x: jax.numpy.stack(x), *calls.values()))
            answers |= {n: jax.tree.map(itemgetter(at), ends) for at, n in enumerate(calls)}
    return [results[number] for number in range(len(fits))]


def n_at_once(shape: Sequence[int]) -> int:
    """How many fits to data of this shape to `finish` together. On a CPU, vmap gains nothing."""
    if hardware.on_cpu() or devices.row_mesh().size > 1:
        return 1
    numbers = 3 * math.prod(shape) + pairs.working_numbers(shape[0], None)
    return max(1, memory.device_bytes() // (2 * working_dtype().itemsize * numbers))
