"""What `TEmbedding`'s arguments ask for, and which of them cannot go together."""

from typing import Any

import numpy as np

from jtemb import core
from jtemb.core.checks import check_choice, check_count, check_number
from jtemb.core.hardware import PRECISIONS
from jtemb.core.objectives import NAMED_OBJECTIVES
from jtemb.data.inputs import is_auto
from jtemb.run.schedules import STOP_RULES

_TERMS = ("tsne_weight", "autoencoder_weight", "centre_weight")


def is_deep(model: Any) -> bool:
    return not model.map.is_linear if model.map else len(model.hidden_layers) > 0


def built_in_name(model: Any) -> str | None:
    """None for a user's own map."""
    if model.map is None:
        return "mlp" if len(model.hidden_layers) else "linear"
    return model.map.made_by[0] if model.map.made_by else None


def objective_of(model: Any) -> Any:
    given = model.objective
    return given if callable(given) else NAMED_OBJECTIVES.get(given, core.mcml)


def has_plain_schedule(model: Any) -> bool:
    """Whether the map is linear, and how it is solved is left to us."""
    unasked = model.schedule == "paper" and is_auto(model.solver) and is_auto(model.batch_size)
    return unasked and built_in_name(model) == "linear"


def check_arguments(model: Any) -> None:
    if not (model.objective is None or callable(model.objective)):
        check_choice("objective", model.objective, (*NAMED_OBJECTIVES, "pca", "tsne", "auto"))
    for name in ("n_components", "max_epochs", "batch_size", "pretrain_epochs"):
        if not is_auto(count := getattr(model, name)):
            check_count(name, count, minimum=1 + (name == "batch_size"))
    check_count("n_members", model.n_members)
    if model.n_members > 1 and (model.validation_fraction or model.objective == "pca"):
        raise ValueError("n_members rules out validation_fraction and objective='pca'.")
    for name in ("alpha", "perplexity", "beta", *_TERMS):
        if not is_auto(value := getattr(model, name)) and (name, value) != ("beta", "scaled"):
            check_number(name, value, positive=name in ("alpha", "perplexity"))
    if not is_auto(model.dropout):
        check_number("dropout", model.dropout, positive=False, below=1)
    check_choice("stop_on", model.stop_on, ("auto", *STOP_RULES))
    check_number("validation_fraction", model.validation_fraction or 0, positive=False, below=1)
    check_choice("target", model.target, ("classes", "values", "views"))
    check_choice("standardize", model.standardize, ("auto", True, False, "together"))
    check_choice("pretrain", model.pretrain, ("auto", True, False))
    check_choice("schedule", model.schedule, ("paper", "pooled"))
    check_choice("precision", model.precision, (None, *PRECISIONS))
    if np.ndim(model.hidden_layers) != 1:
        raise ValueError(f"hidden_layers must be a tuple of widths, got {model.hidden_layers!r}.")
    if model.map is not None and not isinstance(model.map, core.Map):
        raise ValueError(f"map must be a jtemb.core.Map(init, apply), got {model.map!r}.")
    if model.map and len(model.hidden_layers):
        raise ValueError("hidden_layers are for the built-in network, not a map.")
    for name in ("pretrain", "dropout"):
        if not (len(model.hidden_layers) or is_auto(value := getattr(model, name)) or not value):
            raise ValueError(f"{name}={value!r} is for the built-in network: give hidden_layers.")
    linear = built_in_name(model) == "linear"
    if model.objective == "pca" and not linear:
        raise ValueError("objective='pca' is for the linear map.")
    if model.objective == "tsne" and not is_deep(model):
        raise ValueError("objective='tsne' is for the deep map: give hidden_layers, or a map.")
    if model.objective == "tsne" and model.normalization:
        raise ValueError("objective='tsne' has a normalization of its own.")
    if model.target == "views" and (model.map is None or model.objective in ("pca", "tsne")):
        raise ValueError("target='views' needs a map of images, and an objective of pairs.")
    check_choice("spread", model.spread, (True, False))
    if model.spread and (model.target != "classes" or model.objective in ("pca", "tsne")):
        raise ValueError("spread lends classes to rows, and this fit uses none.")
    if model.schedule != "paper" and not (linear and model.solver in ("auto", "lbfgs", "cg")):
        raise ValueError(f"schedule={model.schedule!r} is for the linear map, with L-BFGS or CG.")
    for name in _TERMS:
        if not (is_deep(model) or is_auto(weight := getattr(model, name)) or not weight):
            raise ValueError(f"{name}={weight!r} is for the deep map: give hidden_layers.")
        if (
            isinstance(model.objective, core.Loss)
            and not is_auto(weight := getattr(model, name))
            and weight
        ):
            raise ValueError(f"{name} cannot be added to a Loss. Put the term in the Loss itself.")
    if not (model.callback is None or callable(model.callback)):
        raise ValueError(f"callback must be a function of an epoch, got {model.callback!r}.")
    check_choice("warm_start", model.warm_start, (True, False))
    if model.warm_start and model.n_members > 1:
        raise ValueError("warm_start rules out n_members: a member would meet its own fold.")
    if model.objective == "pca" and (model.warm_start or model.callback):
        raise ValueError("objective='pca' has no epochs, for warm_start or a callback.")
