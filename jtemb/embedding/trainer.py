"""The minibatch trainer, for any map and any objective."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.sharding import Mesh

from jtemb import devices
from jtemb.callbacks import Progress, silent
from jtemb.checks import check_choice, check_count
from jtemb.embedding.batches import Batcher, Labeled
from jtemb.embedding.loss import Batch, Map, PairLoss, Params
from jtemb.embedding.solvers import minimize

SOLVERS = ("lbfgs", "cg")


@dataclass(frozen=True)
class Schedule:
    """How the rows are visited. The defaults are the 2012 paper's.

    The solver runs `n_iterations` on each minibatch. With `group_size`, its loss is the mean
    over random groups of that many rows, so that its cost is linear in the rows. `patience`
    counts the epochs without a better validation loss before an early stop.
    """

    solver: str = "lbfgs"
    batch_size: int = 3000
    n_iterations: int = 10
    max_epochs: int = 50
    patience: int = 10
    group_size: int | None = None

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


@partial(jax.jit, static_argnames=("loss", "solver", "mesh"))
def descend(
    params: Params,
    map_: Map,
    batch: Batch,
    n_iterations: int,
    *,
    loss: PairLoss,
    solver: str,
    mesh: Mesh,
) -> tuple[Params, Array]:
    """Run the solver on one minibatch. Also returns its last loss, evaluations and refusal."""
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        end = minimize(
            lambda point: loss(point, map_, batch),
            params,
            method=solver,
            n_iterations=n_iterations,
            length=optax.tree.norm(params.weights),
        )
    report = (end.loss, end.n_evaluations, end.refused)
    return end.params, jnp.stack([x.astype(end.loss.dtype) for x in report])


@partial(jax.jit, static_argnames="loss")
def _loss_of_points(batch: Batch, alpha: Array, *, loss: PairLoss) -> Array:
    return loss.of_points(batch.x, batch.y, batch.mask, alpha)


def validation_loss(points: Labeled, alpha: Array, loss: PairLoss) -> float:
    """The objective on embedded points, as the mean over fixed minibatches of at most 3,000."""
    batches = Batcher(points, Schedule.batch_size).epoch(jax.random.key(0))
    return float(np.mean([float(_loss_of_points(batch, alpha, loss=loss)) for batch in batches]))


def _stop_reason(state: TrainState, schedule: Schedule, same_problem: bool) -> str | None:
    n_epochs = len(state.history)
    if n_epochs - state.best_epoch >= schedule.patience:
        return "no_improvement"
    if same_problem and n_epochs and Epoch(*state.history[-1]).n_refused:
        return "converged"
    return "max_epochs" if n_epochs >= schedule.max_epochs else None


def train(
    key: Array,
    map_: Map,
    params: Params,
    data: Labeled,
    loss: PairLoss,
    schedule: Schedule,
    *,
    validate: Callable[[Params], float] | None = None,
    hooks: Hooks = Hooks(),
) -> Trained:
    """Train from `params`. With `validate`, stop early and return the epoch it scored lowest."""
    mesh = devices.row_mesh()
    batcher = Batcher(data, schedule.batch_size, schedule.group_size)
    same_problem = batcher.n_batches == batcher.n_groups == 1
    state = hooks.resume(TrainState(params, params, 0, (), np.zeros((0, len(Epoch._fields)))))
    map_, params = devices.copy_to_all((map_, state.params), mesh)
    n_steps = schedule.max_epochs * batcher.n_batches

    while (stop_reason := _stop_reason(state, schedule, same_problem)) is None:
        done = len(state.history)
        reports = []
        hooks.progress("embedding", done * batcher.n_batches, n_steps)
        for batch in batcher.epoch(jax.random.fold_in(key, done)):
            params, report = descend(
                params,
                map_,
                batch,
                schedule.n_iterations,
                loss=loss,
                solver=schedule.solver,
                mesh=mesh,
            )
            reports.append(np.asarray(report))
            hooks.progress("embedding", done * batcher.n_batches + len(reports), n_steps)
            if hooks.should_stop():
                stop_reason = "interrupted"
                break
        losses, evaluations, refusals = np.array(reports, np.float64).T
        if not np.isfinite(losses).any():
            raise ValueError(
                "The loss is not finite on any minibatch. Standardise the features, "
                "or check the objective."
            )
        score = validate(params) if validate else np.nan
        epoch = Epoch(losses.mean(), score, float(params.alpha), evaluations.sum(), refusals.sum())
        if (
            not (done and validate)
            or score < Epoch(*state.history[state.best_epoch - 1]).validation_loss
        ):
            state = state._replace(best=params, best_epoch=done + 1)
        state = state._replace(params=params, history=np.vstack([state.history, epoch]))
        if stop_reason:
            break
        hooks.on_epoch(state)

    history = [Epoch(*map(float, row[:3]), *map(int, row[3:])) for row in state.history]
    weights = devices.to_host(state.best.weights)
    return Trained(weights, float(state.best.alpha), history, int(state.best_epoch), stop_reason)
