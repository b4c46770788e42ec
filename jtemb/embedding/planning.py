"""From a map, a loss and a recipe to the method that is trained, and where it starts."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from jtemb import core
from jtemb.core.checks import check_number
from jtemb.core.kernels import default_alpha
from jtemb.core.maps.mlp import random_layers
from jtemb.core.maps.rbm import pretrain, unrolled
from jtemb.core.numerics import example_rows, round_up
from jtemb.core.objectives import Objective
from jtemb.core.train import count_classes
from jtemb.core.unlabeled import SemiSupervisedLoss
from jtemb.core.views import Views
from jtemb.embedding.graph import semi_supervised_sampler, tsne_graph
from jtemb.embedding.recipes import Recipe
from jtemb.embedding.validation import Validator
from jtemb.embedding.variables import linear_start, linear_variables, uncentred
from jtemb.run import devices, memory
from jtemb.run.batches import Labeled
from jtemb.run.callbacks import Hooks
from jtemb.run.keys import split_key
from jtemb.run.rbm import kept_rbm, train_rbm
from jtemb.run.rows import Rows
from jtemb.run.schedules import Schedule
from jtemb.run.training import Fit, Trained, embed, finish, training

_MOST_RANKED = 2048
_table_start = devices.jit_on_mesh(core.table_start)


def fitting(
    key: Array,
    map_: core.Map,
    pairs: Any,
    recipe: Recipe,
    data: Labeled,
    *,
    rows: Rows | None = None,
    alpha: float | None = None,
    validation: Labeled | None = None,
    halved: bool = False,
    hooks: Hooks = Hooks(),
    folder: str | None = None,
    earlier: tuple[Any, list[Any]] | None = None,
) -> Fit[tuple[Trained, core.Method]]:
    """Fit any map to labelled `data`, which may be empty.

    RBMs, which are kept in `folder`, and the terms that need no labels see all the `rows`.
    `earlier` holds the weights to start from, and the leaves of the loss's head.
    """
    start_key, sample_key, train_key = split_key(key, 3)
    schedule, rows, given = recipe.schedule, rows or data.rows, data
    name, made_of = map_.made_by or ("", {})
    examples = rows.examples()
    shapes = jax.eval_shape(map_.init, key, examples)
    n_weights = sum(float(np.prod(leaf.shape, dtype=float)) for leaf in jax.tree.leaves(shapes))
    to_lower = "n_components" if map_.is_linear else "hidden_layers"
    size = 24 * (1 + (recipe.autoencoder > 0)) * n_weights
    memory.require(size, memory.device_bytes(), "This map", to_lower)
    d = jax.eval_shape(map_.apply, shapes, examples).shape[-1]
    alpha = alpha or recipe.alpha or default_alpha(d)
    widths = (rows.width, *made_of.get("hidden_layers", ()), d)
    start, head, shrink = earlier and earlier[0], None, None
    lift: Callable[[Any], Any] = devices.to_host
    if name == "linear" and not isinstance(data.labels, Views):
        data, lift, start = linear_variables(sample_key, data, recipe, d, start)
        examples = data.rows.examples()
        fresh, shrink = linear_start(start_key, sample_key, map_, data.rows, recipe, alpha)
        start = start if earlier else fresh
        data = uncentred(data, pairs)
    elif recipe.start == "relevance" and not earlier:
        count = min(_MOST_RANKED, round_up(max(len(data), schedule.room), 64))
        sample = data.subset(example_rows(len(data), count))
        start = _table_start(start_key, map_, sample.rows.read(), sample.labels, quick=True)
        start = devices.to_host(start)
    elif recipe.start == "rbm" and not earlier:
        one = train_rbm if folder is None else partial(kept_rbm, folder)
        options = {"gaussian_inputs": not rows.in_unit_range(), "n_epochs": recipe.pretrain_epochs}
        train_one = partial(one, progress=hooks.progress)
        stack = pretrain(start_key, rows, widths[1:], train_one=train_one, **options)  # type: ignore[arg-type]
        start, decoder = unrolled(stack, examples)
        head = decoder if recipe.autoencoder else None

    loss: Any = pairs
    if unlabelled := bool(recipe.tsne or recipe.autoencoder):
        if recipe.autoencoder and head is None:
            head = random_layers(start_key, widths[::-1], silent=True)
        kinds = (made_of.get("activation", "relu"), made_of.get("precision", "highest"))
        weights = (recipe.tsne or None, recipe.autoencoder or None)
        cauchy = alpha == 1 and pairs.kernel == "t" and not pairs.learn_alpha
        loss = SemiSupervisedLoss(pairs, *weights, not rows.in_unit_range(), *kinds, cauchy)
        graph = tsne_graph(sample_key, rows, recipe.perplexity) if recipe.tsne else None
        sampler = semi_supervised_sampler(graph, data or None, rows, schedule)
    else:
        sampler = schedule.sampler(data)
    if recipe.centre:
        loss = core.CentreLoss(pairs, recipe.centre)
    # Each count would be compiled for, and the plain losses need none.
    n_classes = None if isinstance(loss, core.PairLoss) else count_classes(data.labels)
    if earlier and earlier[1]:
        make = getattr(loss, "init", lambda *_: head)
        like = jax.eval_shape(lambda key: make(key, n_classes, d), key)
        if [x.shape for x in jax.tree.leaves(like)] != [x.shape for x in earlier[1]]:
            raise ValueError("warm_start needs the loss, and the classes, of the last fit.")
        head = jax.tree.unflatten(jax.tree.structure(like), earlier[1])

    def points_of(rows: Rows, weights: Any) -> np.ndarray:
        return embed(rows, map_, lift(weights))

    method = core.Method(map_, sampler, loss, schedule.core_solver(sampler, shrink), recipe.beta)
    validate = None
    if validation is not None:
        validate = Validator(points_of, given, validation, pairs, schedule.stop_on, halved)
    end = yield from training(
        train_key,
        method,
        data or Labeled(rows),
        schedule,
        others=rows if unlabelled and data else None,
        examples=examples,
        validate=validate,
        hooks=hooks,
        alpha=float(alpha),
        params=start,
        head=head,
        n_classes=n_classes,
    )
    chosen = [end.weights if x is None else x for _, x in getattr(validate, "chosen", ())]
    return end._replace(weights=lift(end.weights), by_halves=tuple(map(lift, chosen))), method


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
    recipe = Recipe(schedule=Schedule(max_epochs=max_epochs), beta=float(beta))
    method = (core.linear(n_components), core.PairLoss(objective), recipe)
    return finish(fitting(key, *method, Labeled(Rows.of(x), np.asarray(y))))[0][0]
