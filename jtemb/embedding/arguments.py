"""`TEmbedding`'s arguments, and which of them cannot go together."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, fields

import numpy as np
import optax

from jtemb import core
from jtemb.core.checks import check_choice, check_count, check_number
from jtemb.core.distances import Distance, check_distance
from jtemb.core.hardware import PRECISIONS
from jtemb.core.kernels import LogKernel
from jtemb.core.objectives import NAMED_OBJECTIVES, Objective
from jtemb.reading.inputs import Seed, is_auto, is_lost_code, lost_code
from jtemb.run.schedules import STOP_RULES

_TERMS = ("tsne_weight", "autoencoder_weight", "centre_weight")
WITHOUT_LABELS = ("pca", "tsne")
CLOSED_FORMS = ("pca", "lda")


@dataclass(eq=False, repr=False)
class Arguments:
    """`TEmbedding` describes each of these."""

    n_components: int | str = "auto"
    _: KW_ONLY
    objective: str | Objective | core.Loss | None = None
    kernel: LogKernel = "t"
    distance: Distance = "euclidean"
    sampler: core.Sampler | None = None
    alpha: float | str = "auto"
    learn_alpha: bool = True
    hidden_layers: tuple[int, ...] = ()
    unlabeled: object = None
    normalization: str | None = None
    beta: float | str = "auto"
    shrinkage: float | str | None = None
    solver: str | optax.GradientTransformation = "auto"
    pretrain: bool | str = "auto"
    standardize: bool | str = "auto"
    batch_size: int | str = "auto"
    max_epochs: int | str = "auto"
    validation_fraction: float | None = None
    schedule: str = "paper"
    tsne_weight: float | str = "auto"
    autoencoder_weight: float | str = "auto"
    perplexity: float = 10
    checkpoint_dir: str | None = None
    map: core.Map | None = None
    learning_rate: float | str = "auto"
    n_iterations: int | str = "auto"
    precision: str | None = None
    centre_weight: float | str = "auto"
    stop_on: str = "auto"
    patience: int | str = "auto"
    dropout: float | str = "auto"
    pretrain_epochs: int = 50
    target: str = "classes"
    n_members: int = 1
    callback: Callable[[dict[str, float]], object] | None = None
    warm_start: bool = False
    spread: bool = False
    verbose: bool = True
    random_state: Seed = None


def arguments_of(estimator: Arguments) -> Arguments:
    """The arguments alone, without what a fit has added."""
    return Arguments(**{x.name: getattr(estimator, x.name) for x in fields(Arguments)})


def is_deep(arguments: Arguments) -> bool:
    if arguments.map is not None:
        return not arguments.map.is_linear
    return len(arguments.hidden_layers) > 0


def built_in_name(arguments: Arguments) -> str | None:
    """None for a user's own map."""
    if arguments.map is None:
        return "mlp" if is_deep(arguments) else "linear"
    return arguments.map.made_by[0] if arguments.map.made_by else None


def objective_of(arguments: Arguments) -> Objective | core.Loss:
    """With no labels there are no pairs, and MCML only lends the other terms its kernel."""
    given = arguments.objective
    return given if callable(given) else NAMED_OBJECTIVES.get(given or "", core.mcml)


def distance_asked(arguments: Arguments) -> Distance:
    """That of the objective, if it is one of the core's losses with a distance of its own."""
    loss = arguments.objective
    pairs = loss.pairs if isinstance(loss, core.CentreLoss) else loss
    return pairs.distance if isinstance(pairs, core.PairLoss) else arguments.distance


def is_set(value: object) -> bool:
    """Whether an argument asks for something: it is neither "auto" nor off."""
    return not is_auto(value) and bool(value)


def check_arguments(arguments: Arguments) -> None:
    _check_each(arguments)
    _check_map(arguments)
    _check_objective(arguments)
    _check_own_parts(arguments)
    if arguments.n_members > 1 and (
        arguments.validation_fraction or arguments.objective in CLOSED_FORMS
    ):
        raise ValueError("n_members rules out validation_fraction and objective='pca' or 'lda'.")
    if arguments.n_members > 1 and arguments.warm_start:
        raise ValueError("warm_start rules out n_members: a member would meet its own fold.")


def _check_each(arguments: Arguments) -> None:
    if not (arguments.objective is None or callable(arguments.objective)):
        names = (*NAMED_OBJECTIVES, *WITHOUT_LABELS, "lda", "auto")
        check_choice("objective", arguments.objective, names)
    given = {name: value for name, value in vars(arguments).items() if not is_auto(value)}
    for name in given.keys() & {"n_components", "max_epochs", "batch_size"}:
        check_count(name, given[name], minimum=2 if name == "batch_size" else 1)
    for name in given.keys() & {"alpha", *_TERMS}:
        check_number(name, given[name], positive=name == "alpha")
    if "beta" in given and arguments.beta != "scaled":
        check_number("beta", arguments.beta, positive=False)
    if given.get("shrinkage") is not None:
        check_number("shrinkage", arguments.shrinkage, positive=True)
    if "dropout" in given:
        check_number("dropout", arguments.dropout, positive=False, below=1)
    check_count("pretrain_epochs", arguments.pretrain_epochs)
    check_count("n_members", arguments.n_members)
    check_number("perplexity", arguments.perplexity, positive=True)
    check_number("validation_fraction", arguments.validation_fraction or 0, positive=False, below=1)
    check_choice("stop_on", arguments.stop_on, ("auto", *STOP_RULES))
    check_choice("target", arguments.target, ("classes", "values", "views"))
    scalings = ("auto", True, False, "together", "typical", "range")
    check_choice("standardize", arguments.standardize, scalings)
    check_choice("pretrain", arguments.pretrain, ("auto", True, False))
    check_choice("schedule", arguments.schedule, ("paper", "pooled"))
    check_choice("precision", arguments.precision, (None, *PRECISIONS))
    check_choice("spread", arguments.spread, (True, False))
    check_choice("warm_start", arguments.warm_start, (True, False))
    if np.ndim(arguments.hidden_layers) != 1:
        raise ValueError(
            f"hidden_layers must be a tuple of widths, got {arguments.hidden_layers!r}."
        )
    if arguments.map is not None and not isinstance(arguments.map, core.Map):
        raise ValueError(f"map must be a jtemb.core.Map(init, apply), got {arguments.map!r}.")
    if not (arguments.callback is None or callable(arguments.callback)):
        raise ValueError(f"callback must be a function of an epoch, got {arguments.callback!r}.")


def _check_map(arguments: Arguments) -> None:
    has_layers = len(arguments.hidden_layers) > 0
    if arguments.map and has_layers:
        raise ValueError("hidden_layers are for the built-in network, not a map.")
    for name in ("pretrain", "dropout"):
        if is_set(value := getattr(arguments, name)) and not has_layers:
            raise ValueError(f"{name}={value!r} is for the built-in network: give hidden_layers.")
    for name in _TERMS:
        if is_set(weight := getattr(arguments, name)) and not is_deep(arguments):
            raise ValueError(f"{name}={weight!r} is for the deep map: give hidden_layers.")
    can_pool = built_in_name(arguments) == "linear" and arguments.solver in ("auto", "lbfgs", "cg")
    if arguments.schedule == "pooled" and not can_pool:
        raise ValueError("schedule='pooled' is for the linear map, with L-BFGS or CG.")


def _check_objective(arguments: Arguments) -> None:
    objective = arguments.objective
    if objective in CLOSED_FORMS and built_in_name(arguments) != "linear":
        raise ValueError(f"objective={objective!r} is for the linear map.")
    if objective in CLOSED_FORMS and (arguments.warm_start or arguments.callback):
        raise ValueError(f"objective={objective!r} has no epochs, for warm_start or a callback.")
    if objective == "lda" and (arguments.validation_fraction or arguments.sampler):
        raise ValueError("objective='lda' has no epochs, for validation_fraction or a sampler.")
    if objective == "tsne" and not is_deep(arguments):
        raise ValueError("objective='tsne' is for the deep map: give hidden_layers, or a map.")
    if objective == "tsne" and arguments.normalization:
        raise ValueError("objective='tsne' has a normalization of its own.")
    if arguments.target == "views" and (arguments.map is None or objective in WITHOUT_LABELS):
        raise ValueError("target='views' needs a map of images, and an objective of pairs.")
    if arguments.spread and (arguments.target != "classes" or objective in WITHOUT_LABELS):
        raise ValueError("spread lends classes to rows, and this fit uses none.")
    for name in _TERMS:
        if isinstance(objective, core.Loss) and is_set(getattr(arguments, name)):
            raise ValueError(f"{name} cannot be added to a Loss. Put the term in the Loss itself.")


def _check_own_parts(arguments: Arguments) -> None:
    for name in ("kernel", "distance", "sampler"):
        if is_lost_code(getattr(arguments, name)):
            raise ValueError(lost_code(name))
    check_distance(arguments.distance)
    if callable(distance_asked(arguments)) and arguments.n_members > 1:
        raise ValueError("n_members joins its maps' points by Euclid's distance, and no other.")
    if arguments.sampler is None:
        return
    if not is_auto(arguments.batch_size) or arguments.schedule == "pooled":
        raise ValueError("A sampler rules out batch_size and schedule='pooled'.")
    if arguments.objective in WITHOUT_LABELS:
        raise ValueError(f"A sampler draws labelled rows, and {arguments.objective!r} uses none.")
