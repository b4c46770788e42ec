"""The minibatch trainer, for any map and any objective."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jtemb import devices, memory
from jtemb.callbacks import Progress, silent
from jtemb.checks import check_choice, check_count
from jtemb.embedding.batches import Batcher, Batches, Labeled
from jtemb.embedding.loss import Batch, Loss, Map, PairLoss, Params
from jtemb.embedding.steps import adam_moments, adam_step, descend
from jtemb.numerics import working_dtype
from jtemb.rows import Rows

SOLVERS = ("lbfgs", "cg", "adam")
_CONVERGED = 1e-5


@dataclass(frozen=True)
class Schedule:
    """How the rows are visited. The defaults are the 2012 paper's.

    L-BFGS and CG run `n_iterations` on each minibatch, and Adam takes one step. With
    `group_size`, the loss is the mean over random groups of that many rows, so that its cost is
    linear in the rows. `patience` counts the epochs without a better validation loss before an
    early stop.
    """

    solver: str = "lbfgs"
    batch_size: int = 3000
    n_iterations: int = 10
    max_epochs: int = 50
    patience: int = 10
    group_size: int | None = None
    learning_rate: float = 1e-3

    def __post_init__(self) -> None:
        check_choice("solver", self.solver, SOLVERS)
        check_count("batch_size", self.batch_size, minimum=2)
        for name in ("n_iterations", "max_epochs", "patience"):
            check_count(name, getattr(self, name))


class Epoch(NamedTuple):
    """One line of the history. `validation_loss` is NaN without a validation part."""

    loss: float
    validation_loss: float
    alpha: float
    n_evaluations: int
    n_refused: int


class TrainState(NamedTuple):
    """All that a run needs to go on after an epoch. `history` has a row for each `Epoch`."""

    params: Params
    best: Params
    best_epoch: int
    optimizer: Any
    history: np.ndarray


@dataclass(frozen=True)
class Hooks:
    """What the caller may see and steer.

    `resume` is given the fresh state, and returns the state to start from. `on_epoch` is given
    the state after each epoch. `should_stop` is asked after each minibatch.
    """

    progress: Progress = silent
    resume: Callable[[TrainState], TrainState] = lambda state: state
    on_epoch: Callable[[TrainState], None] = lambda state: None
    should_stop: Callable[[], bool] = lambda: False


class Trained(NamedTuple):
    """`stop_reason` is "max_epochs", "no_improvement", "converged" or "interrupted"."""

    weights: Any
    alpha: float
    history: list[Epoch]
    best_epoch: int
    stop_reason: str


@partial(jax.jit, static_argnames="loss")
def _loss_of_points(batch: Batch, alpha: Array, *, loss: PairLoss) -> Array:
    return loss.of_points(batch.x, batch.y, batch.mask, alpha)


def validation_loss(points: np.ndarray, labels: np.ndarray, alpha: Array, loss: PairLoss) -> float:
    """The objective on embedded points, as the mean over fixed minibatches of at most 3,000."""
    batches = Batcher(Labeled(Rows.of(points), labels), Schedule.batch_size).epoch(
        jax.random.key(0)
    )
    return float(np.mean([float(_loss_of_points(batch, alpha, loss=loss)) for batch in batches]))


def _stop_reason(state: TrainState, schedule: Schedule, same_problem: bool) -> str | None:
    n_epochs = len(state.history)
    if n_epochs - state.best_epoch >= schedule.patience:
        return "no_improvement"
    if same_problem and n_epochs > 1:
        before, after = (Epoch(*row).loss for row in state.history[-2:])
        if before - after <= _CONVERGED * abs(after):
            return "converged"
    return "max_epochs" if n_epochs >= schedule.max_epochs else None


def _check_memory(params: Params, data: Labeled, schedule: Schedule) -> None:
    n_batches_held = 1 if schedule.batch_size >= len(data) else 3
    share = min(schedule.batch_size, len(data)) / devices.row_mesh().size
    outputs = sum(leaf.shape[-1] for leaf in jax.tree.leaves(params) if np.ndim(leaf) == 1)
    copies = 40 if schedule.solver == "lbfgs" else 10
    numbers = share * (n_batches_held * data.rows.width + 4 * outputs)
    numbers += copies * sum(np.size(leaf) for leaf in jax.tree.leaves(params))
    needed = numbers * working_dtype().itemsize
    settings = "batch_size, n_components or the number of features"
    memory.require(needed, memory.device_bytes(), "Training on one device", settings)


def _after_epoch(state: TrainState, reports: list[np.ndarray], score: float) -> TrainState:
    """Add an epoch to the history. Without a validation `score`, the latest epoch is the best."""
    losses, evaluations, refusals = np.array(reports, np.float64).T
    finite = np.isfinite(losses)
    if not finite.any():
        raise ValueError(
            "The loss is not finite on any minibatch. Standardise the features, or check the "
            "objective."
        )
    alpha = float(state.params.alpha)
    epoch = Epoch(losses[finite].mean(), score, alpha, evaluations.sum(), refusals.sum())
    if not any(Epoch(*row).validation_loss <= score for row in state.history):
        state = state._replace(best=state.params, best_epoch=len(state.history) + 1)
    return state._replace(history=np.vstack([state.history, epoch]))


def train(
    key: Array,
    map_: Map,
    params: Params,
    data: Labeled,
    loss: Loss,
    schedule: Schedule,
    *,
    batches: Batches | None = None,
    validate: Callable[[Params], float] | None = None,
    hooks: Hooks = Hooks(),
) -> Trained:
    """Train from `params`. With `validate`, stop early and return the epoch it scored lowest.

    `batches` takes the place of the schedule's plain shuffle of `data`.
    """
    _check_memory(params, data, schedule)
    mesh, adam = devices.row_mesh(), schedule.solver == "adam"
    batcher = batches or Batcher(data, schedule.batch_size, schedule.group_size)
    same_problem = batcher.same_problem and not adam
    n_steps = schedule.max_epochs * batcher.n_batches
    no_history = np.zeros((0, len(Epoch._fields)))
    state = hooks.resume(
        TrainState(params, params, 0, adam_moments(params) if adam else (), no_history)
    )
    map_, params, moments = devices.copy_to_all((map_, state.params, state.optimizer), mesh)

    def step(params: Params, moments: Any, batch: Batch) -> tuple[Params, Any, Array]:
        if adam:
            rate = schedule.learning_rate
            return adam_step(params, moments, map_, batch, key, rate, n_steps, loss=loss, mesh=mesh)
        params, report = descend(
            params, map_, batch, schedule.n_iterations, loss=loss, solver=schedule.solver, mesh=mesh
        )
        return params, moments, report

    stop_reason = _stop_reason(state, schedule, same_problem)
    hooks.progress("embedding", len(state.history) * batcher.n_batches, n_steps)
    while stop_reason is None:
        done, reports = len(state.history), []
        for batch in batcher.epoch(jax.random.fold_in(key, done)):
            params, moments, report = step(params, moments, batch)
            reports.append(np.asarray(report))
            hooks.progress("embedding", done * batcher.n_batches + len(reports), n_steps)
            if interrupted := hooks.should_stop():
                break
        state = state._replace(params=params, optimizer=moments)
        state = _after_epoch(state, reports, validate(params) if validate else np.nan)
        if not interrupted:
            hooks.on_epoch(state)
        stop_reason = "interrupted" if interrupted else _stop_reason(state, schedule, same_problem)

    history = [
        Epoch(row[0], row[1], row[2], int(row[3]), int(row[4])) for row in state.history.tolist()
    ]
    weights = devices.to_host(state.best.weights)
    return Trained(weights, float(state.best.alpha), history, int(state.best_epoch), stop_reason)
