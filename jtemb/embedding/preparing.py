"""Everything that is decided before a fit: scale, objective, lent labels, parts and plan."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jax import Array

from jtemb import core
from jtemb.embedding.arguments import Arguments
from jtemb.embedding.discriminant import fit_discriminant
from jtemb.embedding.fitting import Fit
from jtemb.embedding.jobs import Earlier
from jtemb.embedding.objective import probed
from jtemb.embedding.plan import Facts, Plan
from jtemb.embedding.recipes import LinearRecipe, recipe_of, same_map
from jtemb.embedding.scaling import Scaling, fit_scaling
from jtemb.embedding.spreading import spread_labels
from jtemb.embedding.training_data import Part, TrainingData, parts_of
from jtemb.reading.inputs import is_auto
from jtemb.run.batches import Labeled
from jtemb.run.callbacks import Hooks

# Past this many rows, or numbers in several minibatches, padding costs more than compiling would.
_MOST_SHARED, _MOST_SHARED_NUMBERS = 2000, 2**20


class WarmStart(NamedTuple):
    """What a fit that goes on from the last one keeps of it."""

    scaling: Scaling
    map: core.Map
    alpha: float | None
    earlier: Earlier


def prepare(
    key: Array,
    arguments: Arguments,
    data: TrainingData,
    hooks: Hooks,
    *,
    warm: WarmStart | None = None,
    shared_rows: int = 0,
) -> Fit:
    """Fits to parts of `shared_rows` rows are padded alike, and so share their programs."""
    arguments = replace(arguments, standardize=recipe_of(arguments).standardize(data.rows))
    data = data.scaled(*(warm.scaling if warm else fit_scaling(arguments, data.rows)))
    is_anchored = recipe_of(arguments).is_anchored(data.labelled)
    if is_anchored:
        arguments = replace(arguments, objective=arguments.objective or "mcml")
    else:
        arguments = _without_anchor(arguments)
        if arguments.objective != "pca" and len(data.labelled):
            arguments = _with_objective(key, arguments, data.labelled)
    if arguments.objective == "pca":
        return Fit(key, arguments, Plan(LinearRecipe(arguments).map(), name="pca"), data, [], hooks)
    if arguments.spread and data.labelled.has_classes and len(data.labelled):
        data = _with_lent_labels(key, data)
    parts = parts_of(key, arguments, data)
    if is_anchored:
        arguments, parts = _with_discriminants(key, arguments, parts, warm)
    first = parts[0]
    if arguments.objective == "lda":
        plan = Plan(LinearRecipe(arguments).map(), name="lda")
        return Fit(key, arguments, plan, data, [], hooks, closed_form=first.discriminant)
    stops_early = first.held is not None
    facts = Facts(data.rows, first.trained, len(data.labelled), stops_early, first.discriminant)
    plan = _padded(recipe_of(arguments).plan(facts), parts, shared_rows)
    if warm:
        alpha = warm.alpha if arguments.learn_alpha and warm.alpha else plan.alpha
        plan = replace(plan, map=same_map(plan.map, warm.map), alpha=alpha)
    if arguments.precision and plan.map.made_by:
        plan = replace(plan, map=plan.map.with_precision(arguments.precision))
    return Fit(key, arguments, plan, data, parts, hooks, warm.earlier if warm else None)


def _without_anchor(arguments: Arguments) -> Arguments:
    if arguments.objective == "lda":
        raise ValueError("objective='lda' needs classes for y.")
    if arguments.shrinkage not in (None, "auto"):
        raise ValueError(
            "shrinkage is for the linear map on classes, by L-BFGS or CG and Euclid's distance."
        )
    return replace(arguments, shrinkage=None)


def _with_discriminants(
    key: Array, arguments: Arguments, parts: list[Part], warm: WarmStart | None
) -> tuple[Arguments, list[Part]]:
    """Each map's comes from its own rows, since the held ones are to judge it."""
    if warm and is_auto(arguments.n_components) and warm.map.made_by:
        arguments = replace(arguments, n_components=warm.map.made_by[1]["d"])
    d = LinearRecipe(arguments).anchored_dimensions(parts[0].trained)
    shrinkage = None if arguments.shrinkage in (None, "auto") else float(arguments.shrinkage or 0)
    anchored = []
    for part in parts:
        found = fit_discriminant(key, part.trained, d, shrinkage)
        shrinkage = found.shrinkage
        anchored.append(part._replace(discriminant=found))
    return replace(arguments, n_components=d, shrinkage=shrinkage), anchored


def _with_objective(key: Array, arguments: Arguments, labelled: Labeled) -> Arguments:
    recipe = recipe_of(arguments)
    if recipe.is_probed(labelled):
        return probed(key, arguments, labelled)
    return replace(arguments, objective=arguments.objective or recipe.objective())


def _with_lent_labels(key: Array, data: TrainingData) -> TrainingData:
    places = np.searchsorted(data.rows.index, data.labelled.rows.index)
    reached, labels = spread_labels(key, data.rows, places, data.labelled.labels)
    return replace(data, labelled=Labeled(data.rows.subset(reached), labels))


def _padded(plan: Plan, parts: list[Part], shared_rows: int) -> Plan:
    padded_rows = max(len(part.trained) for part in parts) if len(parts) > 1 else 0
    is_one_batch = shared_rows <= min(_MOST_SHARED, plan.schedule.batch_size)
    is_narrow = shared_rows * max(parts[0].trained.rows.width, 32) <= _MOST_SHARED_NUMBERS
    if plan.is_matrix and (is_one_batch or is_narrow):
        padded_rows = max(padded_rows, shared_rows)
    return replace(plan, schedule=replace(plan.schedule, padded_rows=padded_rows))
