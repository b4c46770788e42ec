"""What each "auto" of `TEmbedding` becomes: one named recipe, with the user's settings on top."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jtemb import core
from jtemb.core.numerics import ceil_div, example_rows
from jtemb.data.inputs import is_auto
from jtemb.embedding.arguments import built_in_name, has_plain_schedule, is_deep, objective_of
from jtemb.run import devices
from jtemb.run.batches import Labeled
from jtemb.run.rows import Rows
from jtemb.run.schedules import Schedule, adam_schedule

_POOLED_NUMBERS_PER_DEVICE = 2**30
_ROWS_TO_WHITEN = 100
_SLIDES_WIDTH = 2000
_SAMPLE = 8192
_MANY_CLASSES, _SMALL_CLASS = 200, 100
_LIGHT_TAIL = 1000.0


@dataclass(frozen=True)
class Recipe:
    """How a map is trained. The defaults are the 2012 paper's.

    The weights start at "random", as the "principal" directions, from RBMs ("rbm"), or from each
    column's "relevance". A linear map may be solved in `precondition`ed variables, and fitted and
    penalised on `whiten`ed rows. `tsne`, `autoencoder` and `centre` weigh further terms of the
    loss. An `alpha` or `normalization` of None is the usual one. `reorient` is `core.conv`'s.
    """

    name: str = "paper"
    schedule: Schedule = Schedule()
    beta: float = 0.01
    start: str = "random"
    precondition: bool = False
    whiten: bool = False
    tsne: float = 0.0
    autoencoder: float = 0.0
    centre: float = 0.0
    perplexity: float = 10.0
    pretrain_epochs: int = 50
    alpha: float | None = None
    normalization: str | None = None
    reorient: bool = False


def scaled_beta(n_rows: int) -> float:
    """A penalty that falls as the labelled rows grow. It is the paper's 0.01 at 900."""
    return float(0.3 / np.sqrt(n_rows))


def pooled(n_rows: int, width: int, objective: Any, stops_early: bool = False) -> Recipe:
    """The paper's problem, solved on the mean loss of groups of 500, 4 GiB of rows at a time."""
    # CMM hardly feels the penalty, so with fewer rows than features its optimum just memorises
    # them. Plain variables fit the strong directions first, and stop short of that. An early stop
    # does the same, and plain variables would then end too soon.
    memorises = objective is core.cmm and n_rows < width and not stops_early
    size = max(500, devices.row_mesh().size * _POOLED_NUMBERS_PER_DEVICE // max(width, 1024))
    schedule = Schedule(batch_size=size, group_size=500, n_iterations=20, max_epochs=2)
    return Recipe("pooled", schedule, precondition=not memorises)


def neighbourhoods(n_rows: int, width: int) -> Recipe:
    """Linear NCA, which moves only points whose neighbours are near already, and so starts at PCA.

    Solving each minibatch in turn would forget that start, so all the groups are solved together.
    """
    size = pooled(n_rows, width, core.nca).schedule.batch_size
    schedule = Schedule(batch_size=size, group_size=2000, n_iterations=5)
    return Recipe("neighbourhoods", schedule, scaled_beta(n_rows) / 3, start="principal")


def slides() -> Recipe:
    """The 2010 slides' own. Line searches need the start that RBMs give."""
    return Recipe("slides", Schedule("cg", 5000, n_iterations=3, max_epochs=30), 0.0, start="rbm")


def deep(n_rows: int, epochs: int, objective: Any, widest: int) -> Recipe:
    """Adam. NCA overfits without RBMs, and MCML does better without."""
    start = "rbm" if objective is core.nca else "random"
    # A narrow network has larger weights, which steps made for the slides' would hardly move.
    rate = Schedule.learning_rate * max(1, _SLIDES_WIDTH / widest) ** 0.5
    return Recipe("deep", replace(adam_schedule(n_rows, epochs), learning_rate=rate), 0.0, start)


def neighbour_map(n_rows: int, batch_size: Any, widest: int) -> Recipe:
    """Adam on pairs of neighbours: 600 steps for few rows, 2,500 for 60,000, and three epochs."""
    batch_size = _given(batch_size, 512 if n_rows > 20_000 else 256)
    n_batches = ceil_div(n_rows, batch_size)
    steps = int(np.clip(25 * n_rows**0.5, 600, 2500))
    n_passes = steps // 20 // n_batches if n_batches < 8 else None
    epochs = max(3, ceil_div(steps, n_batches * (n_passes or 1)))
    schedule = Schedule("adam", batch_size, max_epochs=epochs, n_passes=n_passes)
    rate = 0.01 * min(1, 128 / widest)
    return Recipe("map", replace(schedule, learning_rate=rate), 0.0)


def convolutional(n_rows: int, epochs: Any, batch_size: Any, reorient: bool = False) -> Recipe:
    """Muon. Fewer images get more epochs of smaller minibatches, and more steps a lower rate."""
    usual = (27 if reorient else 9) * (50_000 / n_rows) ** 0.65
    epochs = _given(epochs, int(np.clip(round(usual), 3, 100)))
    batch_size = _given(batch_size, 512 if n_rows > 10_000 else 128)
    rate = min(0.03, 0.6 / (epochs * ceil_div(n_rows, batch_size)) ** 0.5)
    schedule = Schedule("muon", batch_size, max_epochs=epochs, learning_rate=rate)
    return Recipe("conv", schedule, 0.0, reorient=reorient)


def tabular(n_rows: int, batch_size: Any) -> Recipe:
    """Adam, for 300 steps or, on more rows, more. Early stopping looks up to 40 times."""
    steps = 300 * max(1, n_rows / 2000) ** 0.75
    n_batches = ceil_div(n_rows, batch_size := _given(batch_size, 256))
    n_passes = max(2, round(steps / 40 / n_batches))
    epochs = max(3, round(steps / n_passes / n_batches))
    schedule = Schedule(
        "adam", batch_size, max_epochs=epochs, learning_rate=0.01, n_passes=n_passes
    )
    return Recipe("table", schedule, 1 / n_rows)


def _given(value: Any, otherwise: Any) -> Any:
    return otherwise if is_auto(value) else value


def starts_from_pca(model: Any, n_rows: int) -> bool:
    """In few dimensions the principal directions keep no neighbours near, and are no help."""
    plain = has_plain_schedule(model) and objective_of(model) is core.nca and not model.map
    local = model.target == "classes" or n_rows > Schedule.batch_size
    return plain and local and _given(model.n_components, 50) >= 10


def _for_linear(model: Any, data: Labeled, stops_early: bool) -> Recipe:
    n, width = data.rows.shape
    if model.solver not in ("auto", "lbfgs", "cg") or (model.solver, model.target) == (
        "auto",
        "views",
    ):
        recipe = Recipe("linear-adam", adam_schedule(n))
    elif model.schedule == "pooled":
        recipe = pooled(n, width, objective_of(model), stops_early)
    else:
        recipe = neighbourhoods(n, width) if starts_from_pca(model, n) else Recipe()
        if is_auto(model.max_epochs) and not stops_early:
            recipe = replace(recipe, schedule=replace(recipe.schedule, least_gain=0.002))
    if model.target == "values":
        # A value often lies in a small difference of like columns, which the penalty would forbid.
        plain = model.standardize is False or built_in_name(model) != "linear"
        whiten = n >= _ROWS_TO_WHITEN * width and not plain
        return replace(recipe, beta=min(recipe.beta, 3 / n), whiten=whiten)
    if model.standardize == "together":
        # A map overfits a network's few hundred features most at a few thousand rows.
        return replace(recipe, beta=0.2 * min(max(n / 2000, 0.05), (2000 / n) ** 0.5))
    return recipe


def _many_small(data: Labeled) -> bool:
    """Such classes' centres are seldom met, and keep a network from telling new classes apart."""
    sizes = np.bincount(data.labels)
    return len(sizes) >= _MANY_CLASSES and bool(np.median(sizes) <= _SMALL_CLASS)


def _for_deep(model: Any, rows: Rows, data: Labeled, n_labelled: int) -> Recipe:
    is_conv, is_table = (built_in_name(model) == name for name in ("conv", "table"))
    # Both terms would ask the network to keep what pixels have in common, or every idle column.
    own = isinstance(objective := objective_of(model), core.Loss)
    partly = n_labelled < len(rows) and not (is_conv or is_table or own)
    tsne = _given(model.tsne_weight, 3.0 * partly if n_labelled else 1.0)
    autoencoder = _given(model.autoencoder_weight, 1.0 * (partly and n_labelled > 0))
    if not (tsne or autoencoder or n_labelled):
        raise ValueError("No row has a label, so tsne_weight or autoencoder_weight must be > 0.")
    n, epochs = (len(rows), 10) if tsne or autoencoder else (len(data), 40)
    can_centre = data.has_classes and not (tsne or autoencoder)
    made_of = model.map.made_by[1] if model.map and model.map.made_by else {}
    usual = is_conv and objective is core.mcml and can_centre
    # A turned image need not be of its class, so turning goes with pairs alone.
    on_pairs = usual and _many_small(data) and not _given(model.centre_weight, 0)
    reorient = _given(made_of.get("reorient", False), on_pairs)
    wanted = usual and not (on_pairs or reorient)
    if (centre := _given(model.centre_weight, core.CentreLoss.weight * wanted)) and not can_centre:
        raise ValueError("centre_weight needs classes for y, and no t-SNE or autoencoder term.")
    widest = max(made_of.get("hidden_layers", model.hidden_layers), default=_SLIDES_WIDTH)
    if model.solver in ("lbfgs", "cg"):
        recipe = slides()
    elif not (n_labelled or autoencoder or is_conv or model.solver == "muon"):
        recipe = neighbour_map(n, model.batch_size, widest)
    elif model.solver == "muon" or is_conv:
        recipe = convolutional(n, model.max_epochs, model.batch_size, reorient)
        if model.solver == "adam":
            recipe = replace(recipe, schedule=replace(recipe.schedule, learning_rate=1e-3))
    elif is_table and not (tsne or autoencoder):
        recipe = tabular(n, model.batch_size)
    else:
        recipe = deep(n, epochs, objective, widest)
    if on_pairs:
        # A heavy tail cost accuracy on new classes. It pays where few dimensions crowd them.
        roomy = _given(model.n_components, made_of["d"]) >= 10
        recipe = replace(recipe, alpha=_LIGHT_TAIL if roomy else None, normalization="row")
    pretrain = _given(model.pretrain, recipe.start == "rbm" and not model.map)
    terms: Any = {"tsne": float(tsne), "autoencoder": float(autoencoder), "centre": float(centre)}
    if model.solver in ("lbfgs", "cg") and _given(model.dropout, 0):
        raise ValueError("dropout is for solver='adam' or 'muon'. A line search needs one loss.")
    settings = {"perplexity": model.perplexity, "pretrain_epochs": model.pretrain_epochs}
    start = "rbm" if pretrain else "relevance" if is_table and len(data) else "random"
    return replace(recipe, start=start, **terms, **settings)


def recipe_of(model: Any, rows: Rows, data: Labeled, n_labelled: int, stops_early: bool) -> Recipe:
    """For all the `rows`, of which `data` is trained on."""
    if is_deep(model):
        recipe = _for_deep(model, rows, data, n_labelled)
    else:
        recipe = _for_linear(model, data, stops_early)
    names = ("solver", "batch_size", "max_epochs", "n_iterations", "learning_rate")
    given = {name: value for name in names if not is_auto(value := getattr(model, name))}
    # The objective on held-out rows rises long before their accuracy does.
    usual = "accuracy" if data.has_classes else "objective"
    stop_on = _given(model.stop_on, "likelihood" if objective_of(model) is core.log_nca else usual)
    schedule = replace(recipe.schedule, **given, stop_on=stop_on, patience=model.patience)
    if "learning_rate" in given and schedule.solver not in ("adam", "muon"):
        raise ValueError("learning_rate is for solver='adam' or 'muon'. Any other has its own.")
    if "n_iterations" in given and not schedule.searches:
        raise ValueError("n_iterations is for solver='lbfgs' or 'cg'.")
    beta = scaled_beta(len(data) or len(rows)) if model.beta == "scaled" else model.beta
    return replace(recipe, schedule=schedule, beta=float(_given(beta, recipe.beta)))


def many_valued(rows: Rows) -> list[int]:
    """The columns that hold more than two values."""
    sample = np.sort(rows.read(example_rows(len(rows), min(len(rows), _SAMPLE))), axis=0)
    n_steps = np.count_nonzero(np.diff(sample.reshape(len(sample), -1), axis=0), axis=0)
    return list(np.flatnonzero(n_steps > 1))


def map_of(model: Any, recipe: Recipe, rows: Rows) -> core.Map:
    """`hidden_layers` is a short way to write a built-in map."""
    d = _given(model.n_components, 50)
    if model.map is None and not is_deep(model):
        return core.linear(d)
    if model.map is None:
        activation = "logistic" if recipe.start == "rbm" else "relu"
        return core.mlp(
            model.hidden_layers,
            d,
            activation=activation,
            dropout=_given(model.dropout, 0.2 * (recipe.name != "map")) or None,
        )
    if not model.map.made_by:
        # A new object, so that no older compilation of the user's code is used.
        own = getattr(model.map.apply, "precision", "highest")
        return model.map.with_precision(model.precision or own)
    name, arguments = model.map.made_by
    changes = {"d": _given(model.n_components, arguments["d"])}
    if is_auto(arguments.get("distortion")):
        # Distortion slows a short training on photographs, and keeps a long one from memorising.
        grey = rows.image_shape is not None and rows.image_shape[2:] in ((), (1,))
        repeats = recipe.schedule.max_epochs / (8 if recipe.reorient else 1)
        usual = 1.0 if repeats >= 20 else 0.5 if grey else None
        changes["distortion"] = None if model.target == "views" else usual
    if name == "conv":
        changes["reorient"] = recipe.reorient
    if name == "table" and arguments["numbers"] is None:
        changes["numbers"] = many_valued(rows)
    remade: core.Map = getattr(core, name)(**arguments | changes)
    return remade


def same_map(asked: core.Map, last: Any) -> core.Map:
    """For `warm_start`: the map that is asked for, if the last fit's weights can serve it."""
    made: Any = [getattr(x, "made_by", None) or ("", {}) for x in (asked, last)]
    (name, new), (last_name, old) = made
    free = dict.fromkeys(("numbers", "distortion", "reorient", "dropout", "precision"))
    if (name, new | free) != (last_name, old | free):
        raise ValueError(f"warm_start needs the map of the last fit, {last!r}, and got {asked!r}.")
    return core.table(**new | {"numbers": old["numbers"]}) if name == "table" else asked
