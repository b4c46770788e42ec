"""The one trainer, for any map, loss and solver: `fit` scans `epoch`, which scans `step`."""

from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Integer, PRNGKeyArray, Shaped

from jtemb.core.batches import Batch, Sampler, as_sampler, sampler_for, take
from jtemb.core.checks import check_choice, check_count
from jtemb.core.distances import Distance
from jtemb.core.kernels import LogKernel, default_alpha
from jtemb.core.loss import Loss, PairLoss, Params, as_loss
from jtemb.core.maps.base import Map, squared_weights
from jtemb.core.numerics import AnyArray, Number, as_floats, example_rows
from jtemb.core.objectives import Objective, mcml
from jtemb.core.pytrees import pytree
from jtemb.core.solvers.base import Problem, Report
from jtemb.core.solvers.searching import Searching, lbfgs
from jtemb.core.solvers.stochastic import as_solver
from jtemb.core.targets import Classes, Target
from jtemb.core.views import viewed

_PAPER_BATCH = 3000


@pytree
class Method:
    """What is minimised, and how: loss(map(x), y, alpha) + beta penalty(params) on each minibatch.

    `solver` is `lbfgs()`, `cg()`, `adam()` or an optax optimiser. A method is a pytree whose
    leaves are its numbers, so it passes through `jit` and `vmap` as it is.

    >>> jax.tree.leaves(core.Method(core.linear(2), core.shuffle(100, 50), beta=0.1))
    [10, 0.1]
    """

    map: Map
    sampler: Sampler
    loss: Any = PairLoss()
    solver: Any = lbfgs()
    beta: Number = 0.01

    def __post_init__(self) -> None:
        object.__setattr__(self, "solver", as_solver(self.solver))
        if isinstance(self.sampler, Sampler):
            object.__setattr__(self, "sampler", as_sampler(self.sampler))
        if isinstance(self.solver, Searching):
            self.map.check_without_noise()

    def problem(self, batch: Batch) -> Problem:
        def embed(weights: Any, key: Array | None) -> tuple[Any, Any]:
            points = []
            for number, part in enumerate(filter(None, (batch, batch.unlabeled))):
                if key is None or self.map.apply_training is None:
                    z = self.map.apply(weights, part.x)
                else:
                    z, weights = self.map.apply_training(
                        weights, part.x, jax.random.fold_in(key, number)
                    )
                points.append(z)
            return points, weights

        def score(params: Params, points: Any, key: Array | None) -> Array:
            others = batch.unlabeled and batch.unlabeled._replace(z=points[1])
            value = self.loss(batch._replace(z=points[0], unlabeled=others), params, key)
            penalty = self.map.penalty(params.weights) + squared_weights(params.head)
            return value + jnp.asarray(self.beta * penalty, value.dtype)

        return Problem(embed, score, self.map.is_linear)


class State(NamedTuple):
    """`params.weights` is what the map's `apply` takes, and `params.alpha` is alpha."""

    params: Params
    solver: Any


class Fitted(NamedTuple):
    """`losses` and `n_refused` have an entry for each epoch: the mean loss of its minibatches,
    with the penalty, and how many of them made no step. So has `validation_losses`, without the
    penalty, if there are such rows. `head` holds the loss's own parameters.
    """

    params: Any
    alpha: Float[Array, ""]
    losses: Float[Array, " epochs"]
    n_refused: Integer[Array, " epochs"]
    head: Any = None
    validation_losses: Float[Array, " epochs"] | None = None


def _check_floats(name: str, tree: Any) -> None:
    for path, leaf in jax.tree.leaves_with_path(tree):
        if not jnp.issubdtype(getattr(leaf, "dtype", type(leaf)), jnp.floating):
            raise ValueError(
                f"{name} must all be floats, but {jax.tree_util.keystr(path)} is not. Keep keys "
                "and counters out of them: training hands a new key to each call."
            )


def count_classes(y: Any) -> int | None:
    """For classes counted from 0, unless they are traced."""
    labels = y.labels if isinstance(y, Classes) else y
    if not isinstance(labels, np.ndarray | Array) or isinstance(labels, jax.core.Tracer):
        return None
    whole = labels.ndim == 1 and labels.size > 0 and jnp.issubdtype(labels.dtype, jnp.integer)
    return (
        int(np.max(np.asarray(labels))) + 1 if whole and np.min(np.asarray(labels)) >= 0 else None
    )


def init(
    key: PRNGKeyArray,
    method: Method,
    x: Shaped[AnyArray, "n ..."],
    *,
    alpha: Number | str = "auto",
    params: Any = None,
    head: Any = None,
    n_classes: int | None = None,
) -> State:
    """The state before training, from example rows, or from the map's `params` if they are given.

    "auto" is alpha = max(d - 1, 1). Unless `head` is given, the loss makes it, for `n_classes`.

    >>> method = core.Method(core.linear(3), core.shuffle(4, 4))
    >>> print(core.init(jax.random.key(0), method, jnp.eye(4)).params.alpha)
    2.0
    """
    weights = method.map.init(key, x) if params is None else params
    _check_floats("The map's params", weights)
    points = jax.eval_shape(lambda: as_floats(method.map.apply(weights, x)))
    if points.shape[:1] != x.shape[:1] or points.ndim != 2:
        raise ValueError(f"The map must give (n, d) points, but took {x.shape} to {points.shape}.")
    if isinstance(alpha, str):
        check_choice("alpha", alpha, ["auto"])
        alpha = default_alpha(points.shape[1])
    if head is None and isinstance(method.loss, Loss):
        head = method.loss.init(jax.random.fold_in(key, 1), n_classes, points.shape[1])
    _check_floats("The loss's head", head)
    start = Params(weights, jnp.log(jnp.asarray(alpha, points.dtype)), head)
    # A weakly typed leaf would change its type in the first step, and be compiled for twice.
    start = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), start)
    return State(start, method.solver.init(start))


def step(key: PRNGKeyArray, method: Method, state: State, batch: Batch) -> tuple[State, Report]:
    """What the solver does with one minibatch. The report has `loss`, `n_evaluations`, `refused`.

    >>> key, method = jax.random.key(0), core.Method(core.linear(1), core.shuffle(4, 4))
    >>> batch = core.Batch(jnp.eye(4), jnp.array([0, 0, 1, 1]), jnp.ones(4, bool))
    >>> state, report = core.step(key, method, core.init(key, method, batch.x), batch)
    >>> print(report.loss < 0.5, report.refused)
    True False
    """
    params, solver, report = method.solver.update(key, method.problem(viewed(key, batch)), *state)
    return State(params, solver), report


def plan_epoch(key: Array, sampler: Sampler, data: Batch) -> tuple[Array, Batch]:
    """Each step's key, and its drawn minibatch."""
    draw_key, step_key = jax.random.split(key)
    return jax.random.split(step_key, sampler.n_batches), sampler.draw(draw_key, data)


def epoch(key: PRNGKeyArray, method: Method, state: State, data: Batch) -> tuple[State, Report]:
    """A `step` on each minibatch that the method's sampler draws. The reports are stacked.

    >>> key, method = jax.random.key(0), core.Method(core.linear(1), core.shuffle(8, 4))
    >>> data = core.Batch(jnp.eye(8), jnp.arange(8) % 2, jnp.ones(8, bool))
    >>> core.epoch(key, method, core.init(key, method, data.x), data)[1].loss.shape
    (2,)
    """

    def one(state: State, planned: tuple[Array, Batch]) -> tuple[State, Report]:
        return step(planned[0], method, state, take(data, planned[1]))

    plan = plan_epoch(key, method.sampler, data)
    if method.sampler.n_batches > 1:
        return lax.scan(one, state, plan)
    state, report = one(state, jax.tree.map(itemgetter(0), plan))
    return state, jax.tree.map(itemgetter(None), report)


def fit_method(
    key: Array, method: Method, data: Batch, *, n_epochs: int, held: Any = None, **start: Any
) -> Fitted:
    """`init`, which takes `start`, and then a scan of `epoch`. Each scores the `held` batch."""
    check_count("n_epochs", n_epochs)
    start_key, epochs_key = jax.random.split(key)

    def one(state: State, number: Array) -> tuple[State, Any]:
        state, reports = epoch(jax.random.fold_in(epochs_key, number), method, state, data)
        embedded = held and held._replace(z=method.map.apply(state.params.weights, held.x))
        return state, (reports, held and method.loss(embedded, state.params, None))

    first = init(start_key, method, data.x[example_rows(len(data.x))], **start)
    (end, _), (reports, scores) = lax.scan(one, first, jnp.arange(n_epochs))
    losses = reports.loss.mean(axis=1, where=jnp.isfinite(reports.loss))
    return Fitted(end.weights, end.alpha, losses, reports.refused.sum(axis=1), end.head, scores)


def as_batch(x: Any, y: Any) -> Batch:
    x, y = jnp.asarray(x), jax.tree.map(jnp.asarray, y) if isinstance(y, Target) else jnp.asarray(y)
    for rows in jax.tree.leaves(y):
        if rows.shape[:1] != x.shape[:1]:
            raise ValueError(f"x has shape {x.shape}, but y has shape {rows.shape}.")
    return Batch(x, y, jnp.ones(len(x), bool))


def fit(
    key: PRNGKeyArray,
    map: Map,
    x: Shaped[AnyArray, "n ..."],
    y: Shaped[AnyArray, "n ..."] | Target,
    *,
    objective: Objective | Loss = mcml,
    alpha: Number | str = "auto",
    beta: Number = 0.01,
    solver: Any = lbfgs(),
    batch_size: int = _PAPER_BATCH,
    n_epochs: int = 50,
    kernel: LogKernel = "t",
    distance: Distance = "euclidean",
    sampler: Sampler | None = None,
    learn_alpha: bool = True,
    group_size: int | None = None,
    together: int = 1,
    params: Any = None,
    head: Any = None,
    n_classes: int | None = None,
    validation: tuple[Any, Any] | None = None,
) -> Fitted:
    """Minimise objective(map(x), y, alpha) + beta |params|², a minibatch at a time.

    The defaults are the 2012 paper's t-MCML. This is one traceable program, for rows that fit the
    device: `jit` it, and `vmap` it over keys, `alpha`, `beta`, the solver's numbers or the data.
    With `adam()` or an optax optimiser, `grad` passes through it too.

    Args:
        y: classes, label vectors, or a `Target`.
        objective: a function of the points, or a `Loss`.
        alpha: where the Student-t's degrees of freedom start. "auto" is max(d - 1, 1).
        solver: `lbfgs()`, `cg()`, `adam()`, `muon()` or an optax optimiser.
        batch_size: the most rows in a minibatch. They are of equal size, and drop no row.
        kernel: "t", "gaussian", or `f(squared_distance, alpha)`, which gives its logarithm.
        distance: "euclidean", "cosine", or `f(a, b)`, which gives (n, m) squared distances.
        sampler: what draws the minibatches, in place of `batch_size`, `group_size` and `together`.
            Small ones need `adam()`: L-BFGS would fit each of them alone.
        group_size: form pairs only within random groups of this many rows.
        together: deal each class in runs of this many rows. Use 4 for many small classes.
        params, head: where the map and the loss start. Give an earlier fit's, and its `alpha`, to
            train it further.
        n_classes: for a `Loss` with a parameter for each class, if `y` is traced.
        validation: other rows and their labels, whose loss is taken after each epoch.

    >>> x, y, line = jnp.eye(6), jnp.arange(6) % 2, core.linear(2)
    >>> def last_loss(beta):
    ...     return core.fit(jax.random.key(0), line, x, y, beta=beta, n_epochs=2).losses[-1]
    >>> weak, strong = jax.vmap(last_loss)(jnp.array([0.01, 0.1]))
    >>> print(weak < strong)
    True
    """
    data, held = as_batch(x, y), validation and viewed(key, as_batch(*validation))
    if sampler is None:
        sampler = sampler_for(data.y, len(x), batch_size, group_size, together=together)
    elif (batch_size, group_size, together) != (_PAPER_BATCH, None, 1):
        raise ValueError("A sampler rules out batch_size, group_size and together.")
    loss = as_loss(objective, kernel, None, learn_alpha, distance)
    method = Method(map, as_sampler(sampler), loss, solver, beta)
    n_classes = n_classes or count_classes(y)
    start = {"alpha": alpha, "params": params, "head": head, "n_classes": n_classes}
    return fit_method(key, method, data, n_epochs=n_epochs, held=held, **start)
