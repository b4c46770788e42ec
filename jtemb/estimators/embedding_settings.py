"""From `TEmbedding`'s arguments to the settings of a fit: their checks, and each "auto"."""

from dataclasses import replace
from typing import Any

import numpy as np

from jtemb import core
from jtemb.core.checks import check_choice, check_count, check_number
from jtemb.core.hardware import PRECISIONS
from jtemb.core.objectives import NAMED_OBJECTIVES
from jtemb.estimators.inputs import is_auto
from jtemb.estimators.training_data import read_targets, value_target
from jtemb.run import deep, linear
from jtemb.run.batches import Labeled
from jtemb.run.deep import DEFAULT_TERMS, UNLABELED_EPOCHS, Terms
from jtemb.run.rows import Rows
from jtemb.run.schedules import SLIDES_SCHEDULE, Schedule, adam_schedule, muon_schedule

Settings = linear.LinearSettings | deep.DeepSettings

_SCHEDULE_ARGUMENTS = ("solver", "batch_size", "max_epochs", "n_iterations", "learning_rate")
_LEAST_GAIN = 0.002
_FEWEST_FOR_PCA = 10
_ROWS_TO_WHITEN = 100
_BETA_TIMES_VALUES = 3
DEFAULT_WIDTH = 50
BUILT_IN_MAPS: dict[str, Any] = {"linear": core.linear, "mlp": core.mlp, "conv": core.conv}


def is_deep(model: Any) -> bool:
    return not model.map.is_linear if model.map else len(model.hidden_layers) > 0


def is_conv(model: Any) -> bool:
    return bool(model.map and model.map.made_by and model.map.made_by[0] == "conv")


def map_of(model: Any, **changes: Any) -> core.Map:
    """The model's `map` in its precision and, if it is jtemb's own, its width.

    A user's map comes back as a new one, so that no older compilation of it is used.
    """
    if not model.map.made_by:
        return core.Map.with_precision(model.map, model.precision)
    if model.n_components != DEFAULT_WIDTH:
        changes["d"] = model.n_components
    if model.precision != "highest":
        changes["precision"] = model.precision
    name, arguments = model.map.made_by
    remade: core.Map = BUILT_IN_MAPS[name](**arguments | changes)
    return remade


def map_to_train(model: Any, rows: Rows, n_epochs: int) -> core.Map:
    """Distortion slows a short training on photographs, and keeps a long one from memorising."""
    if not is_conv(model) or not is_auto(model.map.made_by[1]["distortion"]):
        return map_of(model)
    grey = rows.image_shape is not None and rows.image_shape[2:] in ((), (1,))
    return map_of(model, distortion=1.0 if n_epochs >= 20 else 0.5 if grey else None)


def starts_from_pca(model: Any, n_rows: int) -> bool:
    """Whether this is linear NCA on many rows, with the schedule left to jtemb.

    In few dimensions the principal directions keep no neighbours near, and are no help.
    """
    unasked = model.schedule == "paper" and is_auto(model.solver) and is_auto(model.batch_size)
    is_nca = model.objective == "nca" or model.objective is core.nca
    plain = unasked and is_nca and not (model.map or is_deep(model))
    return plain and n_rows > Schedule.batch_size and model.n_components >= _FEWEST_FOR_PCA


def targets_of(model: Any, y: Any, n_rows: int) -> tuple[np.ndarray, Any]:
    if model.target == "values":
        return value_target(y, n_rows, model.unlabeled)
    return read_targets(
        y,
        n_rows,
        model.unlabeled,
        optional=is_deep(model) or model.objective == "pca",
        vectors_allowed=model.objective not in ("mcml", "nca"),
    )


def _objective(model: Any) -> Any:
    """MCML on values finds one straight trend. NCA follows a curved one too."""
    if model.target == "values" and model.objective in ("mcml", "auto"):
        return core.nca
    return model.objective if callable(model.objective) else NAMED_OBJECTIVES[model.objective]


def settings_of(
    model: Any, rows: Rows, data: Labeled, n_labelled: int, stops_early: bool
) -> Settings:
    """For all the `rows`, of which `data` is trained on. A user's map is fitted as a deep one."""
    if model.map or is_deep(model):
        return _deep_settings(model, rows, data, n_labelled, stops_early)
    return _linear_settings(model, data, stops_early)


def check_arguments(model: Any) -> None:
    check_count("n_components", model.n_components)
    if not callable(model.objective):
        check_choice("objective", model.objective, (*NAMED_OBJECTIVES, "pca", "auto"))
    if model.objective == "pca" and (model.map or np.size(model.hidden_layers)):
        raise ValueError("objective='pca' is for the linear map.")
    for name in ("max_epochs", "batch_size"):
        if not is_auto(count := getattr(model, name)):
            check_count(name, count, minimum=1 + (name == "batch_size"))
    check_choice("target", model.target, ("classes", "values"))
    check_choice("standardize", model.standardize, ("auto", True, False, "together"))
    check_choice("pretrain", model.pretrain, ("auto", True, False))
    check_choice("schedule", model.schedule, ("paper", "preconditioned", "pooled"))
    check_choice("precision", model.precision, PRECISIONS)
    if np.ndim(model.hidden_layers) != 1:
        raise ValueError(f"hidden_layers must be a tuple of widths, got {model.hidden_layers!r}.")
    if model.map is not None and not isinstance(model.map, core.Map):
        raise ValueError(f"map must be a jtemb.core.Map(init, apply), got {model.map!r}.")
    if model.map and (len(model.hidden_layers) or model.pretrain is True):
        raise ValueError("hidden_layers and pretrain are for the built-in network, not a map.")
    searches = model.solver in ("auto", "lbfgs", "cg")
    if model.schedule != "paper" and (model.map or is_deep(model) or not searches):
        raise ValueError(f"schedule={model.schedule!r} is for the linear map, with L-BFGS or CG.")
    for name in ("tsne_weight", "autoencoder_weight", "centre_weight"):
        if not (is_deep(model) or is_auto(weight := getattr(model, name)) or not weight):
            raise ValueError(f"{name}={weight!r} is for the deep map: give hidden_layers.")
    if model.validation_fraction is not None:
        check_number("validation_fraction", model.validation_fraction, positive=False, below=1)


def _loss(model: Any) -> core.PairLoss:
    arguments = (model.kernel, model.normalization, bool(model.learn_alpha))
    return core.PairLoss(_objective(model), *arguments)


def _shared_settings(model: Any, schedule: Schedule, beta: float, n_rows: int) -> dict[str, Any]:
    given = {k: v for k in _SCHEDULE_ARGUMENTS if not is_auto(v := getattr(model, k))}
    schedule = replace(schedule, **given, stop_on=model.stop_on, patience=model.patience)
    if "learning_rate" in given and schedule.solver not in ("adam", "muon"):
        raise ValueError("learning_rate is for solver='adam' or 'muon'. Any other has its own.")
    if "n_iterations" in given and not schedule.searches:
        raise ValueError("n_iterations is for solver='lbfgs' or 'cg'.")
    named = {"auto": beta, "scaled": linear.scaled_beta(n_rows)}
    return {
        "n_components": model.n_components,
        "beta": named.get(model.beta, model.beta) if isinstance(model.beta, str) else model.beta,
        "alpha": None if is_auto(model.alpha) else model.alpha,
        "loss": _loss(model),
        "schedule": schedule,
        "precision": model.precision,
    }


def _linear_settings(model: Any, data: Labeled, stops_early: bool) -> linear.LinearSettings:
    base = linear.LinearSettings(loss=_loss(model))
    if model.solver not in ("auto", "lbfgs", "cg"):
        base = replace(base, schedule=adam_schedule(len(data)))
    elif model.schedule == "pooled":
        base = linear.pooled(base, data.rows.shape, early_stopping=stops_early)
    elif model.schedule == "preconditioned":
        base = linear.preconditioned(base)
    elif starts_from_pca(model, len(data)):
        base = linear.for_nca(base, data.rows.shape)
    if model.target == "values":
        # A value often lies in a small difference of like columns, which the penalty would forbid.
        whiten = len(data) >= _ROWS_TO_WHITEN * data.rows.width and model.standardize is not False
        base = replace(base, beta=min(base.beta, _BETA_TIMES_VALUES / len(data)), whiten=whiten)
    elif model.standardize == "together":
        base = replace(base, beta=linear.peaked_beta(len(data)))
    stops_itself = is_auto(model.max_epochs) and not stops_early
    if stops_itself and base.schedule.searches and model.schedule != "pooled":
        base = replace(base, schedule=replace(base.schedule, least_gain=_LEAST_GAIN))
    return replace(base, **_shared_settings(model, base.schedule, base.beta, len(data)))


def _deep_settings(
    model: Any, rows: Rows, data: Labeled, n_labelled: int, stops_early: bool
) -> deep.DeepSettings:
    terms = _terms(model, n_labelled, len(rows)) if is_deep(model) else Terms()
    centre_weight = _centre_weight(model, data, terms)
    beta = deep.DeepSettings.beta
    if not is_deep(model):
        line = _linear_settings(model, data, stops_early)
        schedule, beta = line.schedule, line.beta
    elif model.solver in ("lbfgs", "cg"):
        schedule = SLIDES_SCHEDULE
    elif model.solver == "muon" or is_conv(model):
        given = [None if is_auto(x) else x for x in (model.max_epochs, model.batch_size)]
        schedule = muon_schedule(len(rows) if terms else len(data), *given)
        if model.solver == "adam":
            schedule = replace(schedule, learning_rate=Schedule.learning_rate)
    else:
        schedule = adam_schedule(len(rows), UNLABELED_EPOCHS) if terms else adam_schedule(len(data))
    by_default = not model.map and deep.pretrains_by_default(_loss(model), schedule)
    return deep.DeepSettings(
        **_shared_settings(model, schedule, beta, len(data) or len(rows)),
        hidden_layers=tuple(model.hidden_layers),
        pretrain=by_default if is_auto(model.pretrain) else bool(model.pretrain),
        pretrain_epochs=model.pretrain_epochs,
        dropout=model.dropout,
        gaussian_inputs=not rows.in_unit_range(),
        terms=terms,
        centre_weight=centre_weight,
    )


def _centre_weight(model: Any, data: Labeled, terms: Terms) -> float:
    possible = data.has_classes and not terms
    if is_auto(model.centre_weight):
        wanted = is_conv(model) and _loss(model).objective is core.mcml
        return float(core.CentreLoss.weight) if wanted and possible else 0.0
    if model.centre_weight and not possible:
        raise ValueError("centre_weight needs classes for y, and no t-SNE or autoencoder term.")
    return model.centre_weight


def _terms(model: Any, n_labelled: int, n_rows: int) -> Terms:
    """By default both terms when some rows lack a label, and t-SNE alone when all do."""
    auto = Terms() if n_labelled == n_rows else DEFAULT_TERMS if n_labelled else Terms(tsne=1.0)
    if is_conv(model) and n_labelled:
        # Both terms would ask the network to keep what pixels have in common.
        auto = Terms()
    weights: tuple[Any, Any] = (
        auto.tsne if is_auto(model.tsne_weight) else model.tsne_weight,
        auto.autoencoder if is_auto(model.autoencoder_weight) else model.autoencoder_weight,
    )
    terms = Terms(*weights, model.perplexity)
    if not (terms or n_labelled):
        raise ValueError("No row has a label, so tsne_weight or autoencoder_weight must be > 0.")
    return terms
