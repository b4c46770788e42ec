"""The host's one loop round the core's epochs, with its history, progress and stopping."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jtemb.core import pairs
from jtemb.core import train as core
from jtemb.core.batches import Batch, Shuffle
from jtemb.core.loss import Params
from jtemb.core.numerics import working_dtype
from jtemb.core.solvers.base import Report
from jtemb.core.solvers.searching import Searching
from jtemb.core.views import Views
from jtemb.run import devices, memory, steps
from jtemb.run.batches import Feed, Labeled, draw_epoch, is_used_in_place
from jtemb.run.callbacks import Hooks
from jtemb.run.keys import split_key
from jtemb.run.rows import Rows
from jtemb.run.schedules import SMALL_TABLE, Schedule

_CONVERGED = 1e-5
_CHUNK_SECONDS = 0.5
_NEWEST_SHARE = 0.4
_TO_LOWER = "batch_size, n_components or the number of features"

_init = devices.jit_on_mesh(core.init, static=["n_classes"])


class Diverged(ValueError):
    """Training met numbers that are not finite."""


class Start(NamedTuple):
    """What `core.init` takes. Without `params` or `head`, the map and the loss make their own."""

    examples: np.ndarray
    alpha: float | None = None
    params: Any = None
    head: Any = None
    n_classes: int | None = None


@dataclass(frozen=True, eq=False)
class Job:
    """One map to train.

    With `validate`, training stops early, and keeps the epoch that it scored lowest. `others` are
    the unlabelled rows of a `Mixed` sampler, and `stage` names the progress bar.
    """

    key: Array
    method: core.Method
    data: Labeled
    schedule: Schedule
    start: Start
    _: KW_ONLY
    others: Rows | None = None
    validate: Callable[[Params], float] | None = None
    hooks: Hooks = Hooks()
    stage: str = "embedding"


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


@memory.refusing("Training", _TO_LOWER)
def train(jobs: Sequence[Job]) -> list[Trained]:
    """Run the jobs to their ends, side by side.

    Rows that fit the devices go there once, and each call runs half a second of steps. Others are
    read a minibatch at a time, to the same result.
    """
    runs = [_Run(job) for job in jobs]
    together = steps.Together(quick=all(run.is_small for run in runs))
    while active := [run for run in runs if run.stop_reason is None]:
        resident = [run for run in active if run.feed.resident]
        outcomes = together.take([run.next_steps() for run in resident])
        for run, outcome in zip(resident, outcomes, strict=True):
            run.record(outcome)
        for run in active:
            if not run.feed.resident:
                run.record(run.take_streamed_step())
    return [run.result() for run in runs]


def _check_memory(params: Params, data: Labeled, schedule: Schedule) -> None:
    n_rows, leaves = min(schedule.batch_size, len(data)), jax.tree.leaves(params)
    if n_rows < len(data):
        n_batches_held = 3.0
    elif is_used_in_place(data.rows):
        n_batches_held = data.rows.source.itemsize / working_dtype().itemsize
    else:
        n_batches_held = 1.0
    outputs = sum(leaf.shape[-1] for leaf in leaves if leaf.ndim == 1)
    numbers = n_rows / devices.row_mesh().size * (n_batches_held * data.rows.width + 4 * outputs)
    if n_rows < len(data) and devices.row_mesh().size > 1:
        # A shuffled minibatch is collected whole on each device, and then divided.
        numbers += n_rows * data.rows.width
    numbers += (40 if schedule.solver == "lbfgs" else 10) * sum(leaf.size for leaf in leaves)
    numbers += pairs.working_numbers(n_rows, schedule.group_size)
    needed = numbers * working_dtype().itemsize
    memory.require(needed, memory.device_bytes(), "Training on one device", _TO_LOWER)


def _first_state(key: Array, job: Job) -> TrainState:
    start = job.start
    options = {"params": start.params, "head": start.head, "n_classes": start.n_classes}
    if start.alpha is not None:
        options["alpha"] = start.alpha
    with devices.off_the_tpu():
        fresh = _init(key, job.method, start.examples, quick=True, **options)
    _check_memory(fresh.params, job.data, job.schedule)
    average = fresh.params.weights if job.schedule.least_gain else None
    return TrainState(fresh, fresh.params, 0, np.zeros((0, len(Epoch._fields))), average)


def _has_one_problem(job: Job) -> bool:
    """Whether every epoch searches the same loss, so that a small gain means convergence."""
    sampler = job.method.sampler
    is_whole = isinstance(sampler, Shuffle) and sampler.in_place and sampler.n_groups == 1
    is_fixed = is_whole and not isinstance(job.data.labels, Views)
    return is_fixed and isinstance(job.method.solver, Searching)


def _stop_reason(state: TrainState, job: Job) -> str | None:
    losses, schedule = [Epoch.of(row).loss for row in state.history], job.schedule
    if len(losses) - state.best_epoch >= schedule.patience:
        return "no_improvement"
    if len(losses) > 1:
        *earlier, last = losses
        if _has_one_problem(job):
            if earlier[-1] - last <= _CONVERGED * abs(last):
                return "converged"
        elif schedule.least_gain and min(earlier) - last <= schedule.least_gain * abs(last):
            return "converged"
    return "max_epochs" if len(losses) >= schedule.max_epochs else None


def _after_epoch(state: TrainState, job: Job, reports: Report, alpha: float) -> TrainState:
    """Add an epoch to the history. Without a validation score, the latest epoch is the best."""
    is_first, params = len(state.history) == 0, state.latest.params
    if is_first and reports.refused.all() and not isinstance(job.method.solver, Searching):
        raise Diverged("The gradient is not finite on any minibatch. Check the objective.")
    finite_losses = reports.loss[np.isfinite(reports.loss)]
    if len(finite_losses) == 0:
        raise Diverged(
            "The loss is not finite on any minibatch. Standardise the features, or check the "
            "objective."
        )
    epoch = Epoch(
        loss=float(finite_losses.mean(dtype=float)),
        validation_loss=job.validate(params) if job.validate else np.nan,
        alpha=alpha,
        n_evaluations=int(reports.n_evaluations.sum()),
        n_refused=int(reports.refused.sum()),
    )
    if not any(Epoch.of(row).validation_loss <= epoch.validation_loss for row in state.history):
        state = state._replace(best=params, best_epoch=len(state.history) + 1)
    state = state._replace(history=np.vstack([state.history, epoch]))
    if not job.schedule.least_gain:
        return state
    share = max(1 / len(state.history), _NEWEST_SHARE)
    old, new = devices.to_host((state.average, params.weights))
    return state._replace(
        average=jax.tree.map(lambda old, new: old + share * (new - old), old, new)
    )


class _Run:
    """A job under way: its state after the last epoch, and how far it is into the next."""

    def __init__(self, job: Job) -> None:
        start_key, key = split_key(job.key)
        self.job, self.sampler = job, job.method.sampler
        self.state: TrainState = job.hooks.resume(_first_state(start_key, job))
        self.key, self.method, self.latest = devices.copy_to_all(
            (jax.random.key_data(key), job.method, self.state.latest)
        )
        self.feed = Feed(self.sampler, job.data, job.others)
        # Several hosts must cut an epoch alike, so their clocks cannot be used.
        self.cuts_epochs = job.schedule.n_passes is None and jax.process_count() == 1
        self.chunk = 1 if self.cuts_epochs else self.sampler.n_batches
        self.reports: list[Report] = []
        self.drawn: tuple[Array, Batch] | None = None
        self.minibatches: Iterator[tuple[Array, Batch]] = iter(())
        self.n_done, self.n_asked, self.asked_at = 0, 0, 0.0
        self.stop_reason = _stop_reason(self.state, job)
        self._report_progress()

    @property
    def is_small(self) -> bool:
        """Whether compiling takes longer than the steps do."""
        largest = max(self.sampler.n_slots, self.job.data.rows.width)
        is_small_table = self.job.schedule.searches and self.sampler.n_batches == 1
        is_small_table &= largest <= SMALL_TABLE
        return is_small_table or self.job.schedule.n_passes is not None

    def next_steps(self) -> steps.Steps:
        epoch = devices.copy_to_all(len(self.state.history))
        # A draw takes time in proportion to the rows, so an epoch's calls share one.
        if self.n_done == 0 and self.cuts_epochs and self.sampler.n_batches > 1:
            self.drawn = draw_epoch(self.key, epoch, self.method.sampler, self.feed.data)
        self.n_asked = min(self.chunk, self.sampler.n_batches - self.n_done)
        self.asked_at = time.monotonic()
        span = devices.copy_to_all(np.array([self.n_done, self.n_done + self.n_asked], np.int32))
        return steps.Steps(
            self.key, epoch, span, self.drawn, self.method, self.latest, self.feed.data
        )

    def take_streamed_step(self) -> steps.Outcome:
        if self.n_done == 0:
            epoch = devices.copy_to_all(len(self.state.history))
            self.minibatches = self.feed.minibatches(self.key, epoch)
        self.n_asked, self.asked_at = 1, time.monotonic()
        key, batch = next(self.minibatches)
        outcome: steps.Outcome = steps.take_step(key, self.method, self.latest, batch)
        return outcome

    def record(self, outcome: steps.Outcome) -> None:
        self.latest = outcome.state
        reports, alpha = devices.to_host((outcome.reports, outcome.alpha))
        if self.feed.resident:
            reports = Report(*(x[self.n_done : self.n_done + self.n_asked] for x in reports))
        self.reports.append(reports)
        self.n_done += self.n_asked
        if self.cuts_epochs:
            steps_a_second = self.n_asked / max(time.monotonic() - self.asked_at, 1e-6)
            self.chunk = max(1, int(_CHUNK_SECONDS * steps_a_second))
        self._report_progress()
        interrupted = self.job.hooks.stopped()
        if interrupted or self.n_done == self.sampler.n_batches:
            self._end_epoch(float(alpha), interrupted)

    def _end_epoch(self, alpha: float, interrupted: bool) -> None:
        reports = jax.tree.map(lambda *parts: np.hstack(parts), *self.reports)
        self.state = _after_epoch(self.state._replace(latest=self.latest), self.job, reports, alpha)
        self.reports, self.n_done = [], 0
        if interrupted:
            self.stop_reason = "interrupted"
        else:
            self.job.hooks.on_epoch(self.state)
            self.stop_reason = _stop_reason(self.state, self.job)

    def _report_progress(self) -> None:
        n_batches = self.sampler.n_batches
        n_steps = len(self.state.history) * n_batches + self.n_done
        self.job.hooks.progress(self.job.stage, n_steps, self.job.schedule.max_epochs * n_batches)

    def result(self) -> Trained:
        state, best_epoch = self.state, int(self.state.best_epoch)
        history = [Epoch.of(row) for row in state.history]
        # Once the loss stops falling, epochs' weights differ by the noise of their last minibatch.
        is_noisy = self.stop_reason == "converged" and not _has_one_problem(self.job)
        return Trained(
            weights=devices.to_host(state.average if is_noisy else state.best.weights),
            alpha=history[best_epoch - 1].alpha,
            history=history,
            best_epoch=best_epoch,
            stop_reason=str(self.stop_reason),
            head=devices.to_host(state.best.head),
        )
