"""What each "auto" of `TEmbedding` becomes. Each map has its own recipe, which makes a `Plan`.

A recipe looks at what an argument resolves to, and never at whether it was given. So stating a
default changes nothing. The size of the data sets only amounts: steps, minibatches and penalties.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar, cast

import numpy as np

from jtemb import core
from jtemb.core.kernels import default_alpha
from jtemb.core.loss import as_loss
from jtemb.core.numerics import ceil_div, example_rows
from jtemb.core.views import Views
from jtemb.embedding.arguments import (
    CLOSED_FORMS,
    Arguments,
    built_in_name,
    distance_asked,
    is_deep,
    is_set,
    objective_of,
)
from jtemb.embedding.plan import Facts, Plan, Terms
from jtemb.reading.inputs import is_auto
from jtemb.run import devices
from jtemb.run.batches import Labeled
from jtemb.run.rows import Rows
from jtemb.run.schedules import Schedule, adam_schedule

Value = TypeVar("Value")
_DIMENSIONS = 50
_BETWEEN_CLASSES = (16, 256)
_ANCHOR_WEIGHT = 0.5
_POOLED_NUMBERS_PER_DEVICE = 2**30
_ROWS_TO_WHITEN = 100
_LEAST_GAIN, _NCA_GROUP_SIZES = 0.002, (320, 1000)
_SLIDES_WIDTH = 2000
_SAMPLE, _MOST_RAMPED_COLUMNS = 8192, 512
_SEARCHES = ("lbfgs", "cg")
_OF_THE_SCHEDULE = ("solver", "batch_size", "max_epochs", "n_iterations", "learning_rate")


def given_or(argument: object, default: Value) -> Value:
    return default if is_auto(argument) else cast(Value, argument)


def scaled_beta(n_rows: int) -> float:
    """A penalty that falls as the labelled rows grow. It is the paper's 0.01 at 900."""
    return float(0.3 / np.sqrt(n_rows))


def _usual_patience(schedule: Schedule) -> int:
    """A few rows get many epochs of Adam, of which ten are too few steps to move a score."""
    return max(Schedule.patience, 0 if schedule.searches else schedule.max_epochs // 4)


@dataclass(frozen=True)
class Recipe(ABC):
    arguments: Arguments
    learns_features: ClassVar[bool] = False
    """Whether the map is a network on raw items, and so too slow to fit once for each fold."""
    takes_pixels: ClassVar[bool] = False

    def is_probed(self, labelled: Labeled) -> bool:
        """Whether a look at a sample sets the default objective, and MCML's penalty."""
        return False

    def is_anchored(self, labelled: Labeled) -> bool:
        """Whether the map starts from, and shrinks towards, the closed-form metric."""
        return False

    def objective(self) -> str:
        # MCML on values finds one straight trend. NCA follows a curved one too.
        return "nca" if self.arguments.target == "values" else "mcml"

    def standardize(self, rows: Rows) -> bool | str:
        if self.arguments.map is not None and self.arguments.map.raw_input:
            return given_or(self.arguments.standardize, False)
        if is_auto(self.arguments.standardize):
            return self._usual_scaling(rows)
        return self.arguments.standardize

    def plan(self, facts: Facts) -> Plan:
        """The usual plan, with the user's arguments on top."""
        arguments, usual = self.arguments, self._usual_plan(facts)
        objective, normalization = objective_of(arguments), arguments.normalization
        by_row = isinstance(facts.trained.labels, Views) or facts.discriminant is not None
        if by_row and objective is core.mcml:
            normalization = normalization or "row"
        beta = given_or(arguments.beta, usual.beta)
        if arguments.beta == "scaled":
            beta = scaled_beta(len(facts.trained) or len(facts.rows))
        return replace(
            usual,
            loss=as_loss(
                objective,
                arguments.kernel,
                normalization,
                bool(arguments.learn_alpha),
                arguments.distance,
            ),
            distance=distance_asked(arguments),
            schedule=self._schedule(usual.schedule, facts),
            beta=float(beta),
            alpha=None if is_auto(arguments.alpha) else float(arguments.alpha),
        )

    def _schedule(self, usual: Schedule, facts: Facts) -> Schedule:
        arguments = self.arguments
        given = {x: value for x in _OF_THE_SCHEDULE if not is_auto(value := getattr(arguments, x))}
        # The objective on held-out rows rises long before their accuracy does.
        watched = "accuracy" if facts.trained.has_classes else "objective"
        if objective_of(arguments) is core.log_nca:
            watched = "likelihood"
        stop_on = given_or(arguments.stop_on, watched)
        schedule = replace(
            usual,
            **given,
            stop_on=stop_on,
            own_sampler=arguments.sampler,
        )
        patience = given_or(arguments.patience, _usual_patience(schedule))
        schedule = replace(schedule, patience=patience)
        if "learning_rate" in given and schedule.solver not in ("adam", "muon"):
            raise ValueError("learning_rate is for solver='adam' or 'muon'. Any other has its own.")
        if "n_iterations" in given and not schedule.searches:
            raise ValueError("n_iterations is for solver='lbfgs' or 'cg'.")
        return schedule

    @property
    def made_of(self) -> dict[str, Any]:
        """The arguments of a built-in `map`."""
        given = self.arguments.map
        return given.made_by[1] if given is not None and given.made_by else {}

    def _given_map(self, **changes: object) -> core.Map:
        given = cast(core.Map, self.arguments.map)
        if given.made_by is None:
            # A new object, so that no older compilation of the user's code is used.
            own = getattr(given.apply, "precision", "highest")
            return given.with_precision(self.arguments.precision or own)
        d = given_or(self.arguments.n_components, self.made_of["d"])
        remade: core.Map = getattr(core, given.made_by[0])(**self.made_of | {"d": d} | changes)
        return remade

    @abstractmethod
    def _usual_scaling(self, rows: Rows) -> bool | str: ...

    @abstractmethod
    def _usual_plan(self, facts: Facts) -> Plan: ...


class LinearRecipe(Recipe):
    """The 2012 paper's L-BFGS on minibatches, or on all of them pooled."""

    @property
    def _searches(self) -> bool:
        # A line search would fit one draw of views, or a sampler's few rows, and forget the rest.
        is_noisy = self.arguments.target == "views" or self.arguments.sampler is not None
        usual = "adam" if is_noisy else "lbfgs"
        return given_or(self.arguments.solver, usual) in _SEARCHES

    def is_probed(self, labelled: Labeled) -> bool:
        # NCA needs its start from the principal directions, and line searches that keep it.
        can_start = built_in_name(self.arguments) == "linear" and self.arguments.schedule == "paper"
        return labelled.has_classes and can_start and self._searches

    def is_anchored(self, labelled: Labeled) -> bool:
        arguments = self.arguments
        if arguments.objective == "lda":
            return labelled.has_classes
        is_asked = arguments.shrinkage is not None and arguments.objective != "pca"
        is_usual = built_in_name(arguments) == "linear" and distance_asked(arguments) == "euclidean"
        return is_asked and is_usual and labelled.has_classes and self._searches

    def anchored_dimensions(self, labelled: Labeled) -> int:
        """The directions between the classes' means, and a few more if those are few."""
        n_between = len(np.unique(labelled.labels)) - 1
        usual = min(int(np.clip(n_between, *_BETWEEN_CLASSES)), labelled.rows.width)
        return given_or(self.arguments.n_components, self.made_of.get("d", usual))

    def _usual_scaling(self, rows: Rows) -> bool | str:
        return "typical"

    def map(self) -> core.Map:
        if self.arguments.map is None:
            return core.linear(given_or(self.arguments.n_components, _DIMENSIONS))
        return self._given_map()

    def _usual_plan(self, facts: Facts) -> Plan:
        arguments, n = self.arguments, len(facts.trained)
        has_views = isinstance(facts.trained.labels, Views)
        plan = Plan(self.map(), is_matrix=built_in_name(arguments) == "linear" and not has_views)
        if not self._searches:
            plan = replace(plan, name="linear-adam", schedule=adam_schedule(n))
        elif arguments.schedule == "pooled":
            plan = self._pooled(plan, facts)
        else:
            plan = self._in_turn(plan, facts)
        if arguments.target == "values":
            # A value often lies in a small difference of like columns, which the penalty forbids.
            # With few rows for each column, the small directions are only noise.
            whitening = min(1, n / (_ROWS_TO_WHITEN * facts.rows.width)) ** 2
            if arguments.standardize is False or not plan.is_matrix:
                whitening = 0
            return replace(plan, beta=min(Plan.beta, 3 / n), whitening=whitening)
        if facts.discriminant is not None:
            # The more that the closed form has fitted already, the less is left to train.
            beta = float(f"{_ANCHOR_WEIGHT * facts.discriminant.n_free / n:.3g}")
            schedule = replace(plan.schedule, n_iterations=Schedule.n_iterations)
            return replace(plan, name="anchored", start="anchor", beta=beta, schedule=schedule)
        return plan

    def _in_turn(self, plan: Plan, facts: Facts) -> Plan:
        least_gain = None if facts.stops_early else _LEAST_GAIN
        has_start = self.made_of.get("start_scale") is not None
        if objective_of(self.arguments) is core.nca and plan.is_matrix and not has_start:
            return self._neighbourhoods(plan, len(facts.trained), least_gain)
        # The paper runs all of its epochs, and so does a fit that is given their number.
        if is_auto(self.arguments.max_epochs):
            return replace(plan, schedule=Schedule(least_gain=least_gain))
        return plan

    def _neighbourhoods(self, plan: Plan, n: int, least_gain: float | None) -> Plan:
        """NCA moves only points whose neighbours are near already, so it starts from PCA.

        It would memorise one fixed set of neighbours, so each epoch deals the rows into new groups.
        """
        group_size = int(np.clip(ceil_div(n, 2), *_NCA_GROUP_SIZES))
        schedule = Schedule(group_size=group_size, n_iterations=5, least_gain=least_gain)
        beta = scaled_beta(n) / 3
        return replace(plan, name="neighbourhoods", schedule=schedule, beta=beta, start="principal")

    def _pooled(self, plan: Plan, facts: Facts) -> Plan:
        """The paper's problem, on the mean loss of groups of 500, 4 GiB of rows at a time."""
        n, width = facts.trained.rows.shape
        numbers = devices.row_mesh().size * _POOLED_NUMBERS_PER_DEVICE
        size = max(500, numbers // max(width, 1024))
        schedule = Schedule(batch_size=size, group_size=500, n_iterations=20, max_epochs=2)
        # CMM hardly feels the penalty, so with fewer rows than features its optimum just memorises
        # them. Plain variables fit the strong directions first, and stop short of that. An early
        # stop does the same, and plain variables would then end too soon.
        memorises = objective_of(self.arguments) is core.cmm and n < width and not facts.stops_early
        return replace(plan, name="pooled", schedule=schedule, precondition=not memorises)


class NetworkRecipe(Recipe):
    """The 2010 slides' deep map, by Adam or by the slides' own line searches."""

    def _usual_scaling(self, rows: Rows) -> bool | str:
        return not rows.in_unit_range()

    def _usual_plan(self, facts: Facts) -> Plan:
        terms = self._terms(facts)
        n = len(facts.rows) if terms.use_all_rows else len(facts.trained)
        if self.arguments.solver in _SEARCHES:
            self._check_line_search()
            name, schedule = "slides", Schedule("cg", 5000, n_iterations=3, max_epochs=30)
        elif self.arguments.solver == "muon":
            name, schedule = "conv", self._muon(n)
        else:
            name, schedule = self._usual_schedule(n, terms, facts)
        start = self._start(name, facts)
        return Plan(
            self._map(name, start, schedule, facts),
            schedule=schedule,
            beta=1 / n if name == "table" else 0.0,
            name=name,
            start=start,
            pretrain_epochs=self.arguments.pretrain_epochs,
            terms=terms,
        )

    def _check_line_search(self) -> None:
        if is_set(self.arguments.dropout):
            raise ValueError(
                "dropout is for solver='adam' or 'muon'. A line search needs one loss."
            )

    def _learns_from_unlabelled(self) -> bool:
        return not isinstance(self.arguments.objective, core.Loss)

    def _usual_centre_weight(self) -> float:
        return 0.0

    def _terms(self, facts: Facts) -> Terms:
        arguments, tsne, autoencoder = self.arguments, 0.0, 0.0
        if facts.n_labelled == 0:
            tsne = 1.0
        elif facts.n_labelled < len(facts.rows) and self._learns_from_unlabelled():
            tsne, autoencoder = 3.0, 1.0
        terms = Terms(
            tsne=float(given_or(arguments.tsne_weight, tsne)),
            autoencoder=float(given_or(arguments.autoencoder_weight, autoencoder)),
            perplexity=arguments.perplexity,
        )
        if not (terms.use_all_rows or facts.n_labelled):
            raise ValueError(
                "No row has a label, so tsne_weight or autoencoder_weight must be > 0."
            )
        if facts.trained.has_classes and not terms.use_all_rows:
            centre = given_or(arguments.centre_weight, self._usual_centre_weight())
            return replace(terms, centre=float(centre))
        if is_set(arguments.centre_weight):
            raise ValueError("centre_weight needs classes for y, and no t-SNE or autoencoder term.")
        return terms

    def _usual_schedule(self, n: int, terms: Terms, facts: Facts) -> tuple[str, Schedule]:
        widths = self.made_of.get("hidden_layers", self.arguments.hidden_layers)
        widest = max(widths, default=_SLIDES_WIDTH)
        if facts.n_labelled == 0 and not terms.autoencoder:
            return "map", self._on_neighbours(n, widest)
        # A narrow network has larger weights, which steps made for the slides' would hardly move.
        rate = Schedule.learning_rate * max(1, _SLIDES_WIDTH / widest) ** 0.5
        schedule = adam_schedule(n, epochs=10 if terms.use_all_rows else 40)
        return "deep", replace(schedule, learning_rate=rate)

    def _on_neighbours(self, n: int, widest: int) -> Schedule:
        """Adam on pairs of neighbours: 600 to 2,500 steps, or three epochs if that is more."""
        batch_size = given_or(self.arguments.batch_size, 512 if n > 20_000 else 256)
        n_batches = ceil_div(n, batch_size)
        steps = int(np.clip(25 * n**0.5, 600, 2500))
        n_passes = steps // 20 // n_batches if n_batches < 8 else None
        epochs = max(3, ceil_div(steps, n_batches * (n_passes or 1)))
        rate = 0.01 * min(1, 128 / widest)
        return Schedule(
            "adam", batch_size, max_epochs=epochs, learning_rate=rate, n_passes=n_passes
        )

    def _epochs_for_fifty_thousand(self) -> int:
        return 9

    def _muon(self, n: int) -> Schedule:
        """Fewer images get more epochs of smaller minibatches, and more steps a lower rate."""
        usual = int(
            np.clip(round(self._epochs_for_fifty_thousand() * (50_000 / n) ** 0.65), 3, 100)
        )
        epochs = given_or(self.arguments.max_epochs, usual)
        batch_size = given_or(self.arguments.batch_size, 512 if n > 10_000 else 128)
        rate = min(0.03, 0.6 / (epochs * ceil_div(n, batch_size)) ** 0.5)
        return Schedule("muon", batch_size, max_epochs=epochs, learning_rate=rate)

    def _start(self, name: str, facts: Facts) -> str:
        """Line searches need the start that RBMs give. NCA overfits without, and MCML does not."""
        of_nca = name == "deep" and objective_of(self.arguments) is core.nca
        usual = self.arguments.map is None and (name == "slides" or of_nca)
        return "rbm" if given_or(self.arguments.pretrain, usual) else "random"

    def _map(self, name: str, start: str, schedule: Schedule, facts: Facts) -> core.Map:
        if self.arguments.map is not None:
            return self._given_map()
        dropout = given_or(self.arguments.dropout, 0 if name in ("map", "slides") else 0.2)
        return core.mlp(
            self.arguments.hidden_layers,
            given_or(self.arguments.n_components, _DIMENSIONS),
            activation="logistic" if start == "rbm" else "relu",
            dropout=dropout or None,
        )


class OwnNetworkRecipe(NetworkRecipe):
    learns_features = True


class ConvRecipe(NetworkRecipe):
    """Muon, with class centres unless whole minibatches are turned."""

    learns_features = True
    takes_pixels = True

    def _learns_from_unlabelled(self) -> bool:
        """Both terms would ask the network to keep what pixels have in common."""
        return False

    def _usual_centre_weight(self) -> float:
        # A turned image need not be of its class, so turning goes with pairs alone.
        usual = objective_of(self.arguments) is core.mcml and not self.made_of["reorient"]
        return float(core.CentreLoss.weight) if usual else 0.0

    def _epochs_for_fifty_thousand(self) -> int:
        return 27 if self.made_of["reorient"] else 9

    def _usual_schedule(self, n: int, terms: Terms, facts: Facts) -> tuple[str, Schedule]:
        if self.arguments.solver == "adam":
            return "conv", replace(self._muon(n), learning_rate=1e-3)
        return "conv", self._muon(n)

    def _map(self, name: str, start: str, schedule: Schedule, facts: Facts) -> core.Map:
        if schedule.searches or not is_auto(self.made_of["distortion"]):
            return self._given_map()
        # Distortion slows a short training on photographs, and keeps a long one from memorising.
        shape = facts.rows.image_shape
        is_grey = shape is not None and shape[2:] in ((), (1,))
        repeats = schedule.max_epochs / (8 if self.made_of["reorient"] else 1)
        if self.arguments.target == "views" or (repeats < 20 and not is_grey):
            return self._given_map(distortion=None)
        return self._given_map(distortion=1.0 if repeats >= 20 else 0.5)


class TableRecipe(NetworkRecipe):
    """Log-NCA by Adam, from each column's relevance."""

    def objective(self) -> str:
        return "log_nca"

    def _usual_scaling(self, rows: Rows) -> bool | str:
        return "typical"

    def _learns_from_unlabelled(self) -> bool:
        """Both terms would ask the network to keep every idle column."""
        return False

    def _usual_schedule(self, n: int, terms: Terms, facts: Facts) -> tuple[str, Schedule]:
        """From 300 steps to 10,000, by the rows. Early stopping looks up to 40 times."""
        if terms.use_all_rows:
            return super()._usual_schedule(n, terms, facts)
        steps = min(300 * max(1, n / 2000) ** 0.75, 10_000)
        batch_size = given_or(self.arguments.batch_size, 256)
        n_batches = ceil_div(n, batch_size)
        n_passes = max(2 if n_batches < 200 else 1, round(steps / 40 / n_batches))
        epochs = max(3, round(steps / n_passes / n_batches))
        schedule = Schedule("adam", batch_size, max_epochs=epochs, learning_rate=0.01)
        return "table", replace(schedule, n_passes=n_passes)

    def _start(self, name: str, facts: Facts) -> str:
        return "relevance" if len(facts.trained) else "random"

    def _map(self, name: str, start: str, schedule: Schedule, facts: Facts) -> core.Map:
        if self.made_of["numbers"] is not None:
            return self._given_map()
        return self._given_map(numbers=_many_valued(facts.rows)[:_MOST_RAMPED_COLUMNS])


def _many_valued(rows: Rows) -> list[int]:
    """The columns that hold more than two values."""
    sample = np.sort(rows.read(example_rows(len(rows), min(len(rows), _SAMPLE))), axis=0)
    n_steps = np.count_nonzero(np.diff(sample.reshape(len(sample), -1), axis=0), axis=0)
    return list(np.flatnonzero(n_steps > 1))


_RECIPES: dict[str, type[Recipe]] = {
    "linear": LinearRecipe,
    "mlp": NetworkRecipe,
    "conv": ConvRecipe,
    "table": TableRecipe,
}


def recipe_of(arguments: Arguments) -> Recipe:
    if (name := built_in_name(arguments)) is not None:
        return _RECIPES[name](arguments)
    return OwnNetworkRecipe(arguments) if is_deep(arguments) else LinearRecipe(arguments)


def settings_of(arguments: Arguments, plan: Plan, d: int) -> dict[str, object]:
    """The arguments that would ask for this plan outright. Code is left out."""
    schedule = plan.schedule
    settings: dict[str, object] = {"n_components": d, "standardize": arguments.standardize}
    if isinstance(arguments.objective, str):
        settings["objective"] = arguments.objective
    if arguments.shrinkage is not None:
        settings["shrinkage"] = arguments.shrinkage
    if arguments.objective in CLOSED_FORMS:
        return settings
    settings |= {"alpha": plan.alpha or default_alpha(d), "beta": plan.beta}
    if arguments.sampler is None:
        settings["batch_size"] = schedule.batch_size
    settings |= {"stop_on": schedule.stop_on, "patience": schedule.patience}
    if isinstance(schedule.solver, str):
        amount = "n_iterations" if schedule.searches else "learning_rate"
        settings |= {"solver": schedule.solver, amount: getattr(schedule, amount)}
    # Training until the loss stops falling is a rule, and no number.
    if not schedule.least_gain:
        settings["max_epochs"] = schedule.max_epochs
    if is_deep(arguments):
        settings |= {
            f"{x}_weight": getattr(plan.terms, x) for x in ("tsne", "autoencoder", "centre")
        }
    return settings


def same_map(asked: core.Map, last: object) -> core.Map:
    """For `warm_start`: the map that is asked for, if the last fit's weights can serve it."""
    name, new = asked.made_by or ("", {})
    made_by: tuple[str, dict[str, Any]] = getattr(last, "made_by", None) or ("", {})
    last_name, old = made_by
    free = dict.fromkeys(("numbers", "distortion", "reorient", "dropout", "precision"))
    if (name, new | free) != (last_name, old | free):
        raise ValueError(f"warm_start needs the map of the last fit, {last!r}, and got {asked!r}.")
    return core.table(**new | {"numbers": old["numbers"]}) if name == "table" else asked
