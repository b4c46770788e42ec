"""From a plan to the job that `run.training` runs: its start, its loss and its sampler."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from sklearn.preprocessing import normalize

from jtemb import core
from jtemb.core.anchoring import AnchoredLoss, point_length
from jtemb.core.checks import check_number
from jtemb.core.directions import Preconditioner
from jtemb.core.kernels import default_alpha
from jtemb.core.maps.mlp import random_layers
from jtemb.core.maps.rbm import pretrain, unrolled
from jtemb.core.numerics import example_rows, round_up
from jtemb.core.objectives import Objective
from jtemb.core.train import count_classes
from jtemb.core.unlabeled import SemiSupervisedLoss
from jtemb.embedding.discriminant import Discriminant
from jtemb.embedding.graph import semi_supervised_sampler, tsne_graph
from jtemb.embedding.own_parts import check_slope_at_zero, sampler_on
from jtemb.embedding.plan import Plan
from jtemb.embedding.stopping import Validator
from jtemb.embedding.training_data import Part
from jtemb.embedding.variables import linear_start, linear_variables, uncentred
from jtemb.run import devices, memory
from jtemb.run.batches import Labeled
from jtemb.run.callbacks import Hooks
from jtemb.run.keys import host_key, split_key
from jtemb.run.rbm import kept_rbm, train_rbm
from jtemb.run.rows import Rows, embed
from jtemb.run.schedules import Schedule
from jtemb.run.training import Job, Start, Trained, train

_MOST_RANKED = 2048
_table_start = devices.jit_on_mesh(core.table_start)


class Earlier(NamedTuple):
    """An earlier fit's weights, and the leaves of its loss's head."""

    weights: Any
    head: list[np.ndarray]


class _Beginning(NamedTuple):
    """The `data` in the coordinates to solve in, and where the solver starts there.

    `lift` takes weights in those coordinates back to the map's own.
    """

    data: Labeled
    examples: np.ndarray
    weights: Any = None
    head: Any = None
    lift: Callable[[Any], Any] = devices.to_host
    preconditioner: Preconditioner | None = None


@dataclass(frozen=True)
class MapJob:
    """A job, and how its result becomes the map's weights."""

    job: Job
    lift: Callable[[Any], Any]
    validator: Validator | None

    def finished(self, trained: Trained) -> Trained:
        return trained._replace(weights=self.lift(trained.weights))

    def weights_by_half(self) -> list[Any]:
        """The weights that the first half of the held rows picked, and those of the second."""
        halves = self.validator.best_by_half if self.validator else []
        return [self.lift(best.weights) for best in halves]


def output_width(map_: core.Map, rows: Rows) -> int:
    examples = rows.examples()
    weights = jax.eval_shape(map_.init, host_key(0), examples)
    return int(jax.eval_shape(map_.apply, weights, examples).shape[-1])


def _check_memory(key: Array, plan: Plan, rows: Rows) -> None:
    shapes = jax.tree.leaves(jax.eval_shape(plan.map.init, key, rows.examples()))
    n_weights = sum(math.prod(leaf.shape) for leaf in shapes)
    n_networks = 2 if plan.terms.autoencoder else 1
    to_lower = "n_components" if plan.map.is_linear else "hidden_layers"
    memory.require(24 * n_networks * n_weights, memory.device_bytes(), "This map", to_lower)


def _made_of(plan: Plan) -> dict[str, Any]:
    return plan.map.made_by[1] if plan.map.made_by else {}


def _layer_widths(plan: Plan, rows: Rows, d: int) -> tuple[int, ...]:
    return (rows.width, *_made_of(plan).get("hidden_layers", ()), d)


def _as_a_matrix(
    keys: list[Array], plan: Plan, data: Labeled, d: int, alpha: float, earlier: Earlier | None
) -> _Beginning:
    start_key, sample_key = keys
    data, lift, weights = linear_variables(sample_key, data, plan, d, earlier and earlier.weights)
    fresh, preconditioner = linear_start(start_key, sample_key, plan, data.rows, alpha)
    return _Beginning(
        uncentred(data, plan.loss),
        data.rows.examples(),
        weights if earlier else fresh,
        lift=lift,
        preconditioner=preconditioner,
    )


def _at_the_anchor(data: Labeled, found: Discriminant, earlier: Earlier | None) -> _Beginning:
    """A fit that goes on is held near its last weights, whose directions are in their own order."""
    flat = Labeled(replace(data.rows, image_shape=None), data.labels)
    weights = earlier.weights if earlier else found.weights
    return _Beginning(flat, flat.rows.examples(), weights, preconditioner=found.whitening)


def _from_relevance(key: Array, plan: Plan, data: Labeled) -> Any:
    count = min(_MOST_RANKED, round_up(max(len(data), plan.schedule.padded_rows), 64))
    sample = data.subset(example_rows(len(data), count))
    with devices.off_the_tpu():
        weights = _table_start(key, plan.map, sample.rows.read(), sample.labels, quick=True)
    return devices.to_host(weights)


def _from_rbms(
    key: Array, plan: Plan, rows: Rows, d: int, hooks: Hooks, folder: str | None
) -> tuple[Any, Any]:
    """The network's layers, and the decoder's."""
    train_one: Callable[..., Any] = train_rbm if folder is None else partial(kept_rbm, folder)
    stack = pretrain(
        key,
        rows,
        _layer_widths(plan, rows, d)[1:],
        gaussian_inputs=not rows.in_unit_range(),
        n_epochs=plan.pretrain_epochs,
        train_one=partial(train_one, progress=hooks.progress),
    )
    return unrolled(stack, rows.examples())


def _whole_loss(plan: Plan, rows: Rows, alpha: float) -> core.Loss | SemiSupervisedLoss:
    """The plan's loss on pairs, with its further terms."""
    terms, pairs = plan.terms, plan.loss
    if not isinstance(pairs, core.PairLoss):
        return pairs
    if terms.centre:
        return core.CentreLoss(pairs, terms.centre)
    if not terms.use_all_rows:
        return pairs
    return SemiSupervisedLoss(
        pairs,
        tsne=terms.tsne or None,
        autoencoder=terms.autoencoder or None,
        gaussian_inputs=not rows.in_unit_range(),
        activation=_made_of(plan).get("activation", "relu"),
        precision=_made_of(plan).get("precision", "highest"),
        cauchy=alpha == 1 and pairs.kernel == "t" and not pairs.learn_alpha,
    )


def _earlier_head(like: Any, leaves: list[np.ndarray]) -> Any:
    if [x.shape for x in jax.tree.leaves(like)] != [x.shape for x in leaves]:
        raise ValueError("warm_start needs the loss, and the classes, of the last fit.")
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def job_for(
    key: Array,
    plan: Plan,
    rows: Rows,
    part: Part,
    *,
    earlier: Earlier | None = None,
    by_halves: bool = False,
    hooks: Hooks = Hooks(),
    folder: str | None = None,
) -> MapJob:
    """The job that fits one map to a `part`, which may have no rows.

    RBMs, which are kept in `folder`, and the terms that need no labels see all the `rows`.
    """
    start_key, sample_key, train_key = split_key(key, 3)
    _check_memory(key, plan, rows)
    d, terms = output_width(plan.map, rows), plan.terms
    alpha = float(plan.alpha or default_alpha(d))
    if isinstance(plan.loss, core.PairLoss):
        check_slope_at_zero(plan.loss, d, alpha)
    if plan.schedule.own_sampler is not None:
        own = sampler_on(plan.schedule.own_sampler, part.trained)
        plan = replace(plan, schedule=replace(plan.schedule, own_sampler=own))

    beginning = _Beginning(part.trained, rows.examples())
    if part.discriminant is not None:
        beginning = _at_the_anchor(part.trained, part.discriminant, earlier)
        length = point_length(len(np.unique(part.trained.labels)))
        whitening = part.discriminant.whitening
        anchored = AnchoredLoss(plan.loss, beginning.weights, whitening, plan.beta, length)
        plan = replace(plan, loss=anchored, beta=0.0)
    elif plan.is_matrix:
        beginning = _as_a_matrix([start_key, sample_key], plan, part.trained, d, alpha, earlier)
    elif earlier:
        beginning = beginning._replace(weights=earlier.weights)
    elif plan.start == "relevance":
        beginning = beginning._replace(weights=_from_relevance(start_key, plan, part.trained))
    elif plan.start == "rbm":
        weights, decoder = _from_rbms(start_key, plan, rows, d, hooks, folder)
        beginning = beginning._replace(weights=weights, head=decoder if terms.autoencoder else None)
    data, head = beginning.data, beginning.head
    if terms.autoencoder and head is None:
        head = random_layers(start_key, _layer_widths(plan, rows, d)[::-1], silent=True)

    loss = _whole_loss(plan, rows, alpha)
    # Each count would be compiled for, and the plain losses need none.
    is_plain = isinstance(getattr(loss, "inner", loss), core.PairLoss)
    n_classes = None if is_plain else count_classes(data.labels)
    if earlier and earlier.head:
        if isinstance(loss, core.Loss):
            head = jax.eval_shape(lambda key: loss.init(key, n_classes, d), key)
        head = _earlier_head(head, earlier.head)

    if terms.use_all_rows:
        graph = tsne_graph(sample_key, rows, terms.perplexity) if terms.tsne else None
        sampler = semi_supervised_sampler(graph, data or None, rows, plan.schedule)
    else:
        sampler = plan.schedule.sampler(data)
    solver = plan.schedule.core_solver(sampler, beginning.preconditioner)

    def points_of(rows: Rows, weights: Any) -> np.ndarray:
        points = embed(rows, plan.map, beginning.lift(weights))
        return loss.length * normalize(points) if isinstance(loss, AnchoredLoss) else points

    validator = None
    if part.held is not None:
        stop_on = plan.schedule.stop_on
        validator = Validator(
            points_of, part.trained, part.held, plan.loss, stop_on, by_halves, plan.distance
        )
    job = Job(
        train_key,
        core.Method(plan.map, sampler, loss, solver, plan.beta),
        data or Labeled(rows),
        plan.schedule,
        Start(beginning.examples, alpha, beginning.weights, head, n_classes),
        others=rows if terms.use_all_rows and data else None,
        validate=validator,
        hooks=hooks,
    )
    return MapJob(job, beginning.lift, validator)


def fit(
    key: Array,
    x: np.ndarray,
    y: np.ndarray,
    n_components: int = 50,
    *,
    objective: Objective = core.mcml,
    beta: float = 0.01,
    max_epochs: int = 50,
) -> Trained:
    """The paper's linear map for centred `x`: its `weights`, `alpha`, `history`, `stop_reason`."""
    check_number("beta", beta, positive=False)
    line, schedule = core.linear(n_components), Schedule(max_epochs=max_epochs)
    plan = Plan(line, core.PairLoss(objective), schedule, float(beta), is_matrix=True)
    data = Labeled(Rows.of(x), np.asarray(y))
    prepared = job_for(key, plan, data.rows, Part(data))
    return prepared.finished(*train([prepared.job]))
