"""A recipe's name as named steps: a preset, one of the field's losses, or a user's MODULE:NAME."""

import difflib
import pkgutil
import sys
from typing import NamedTuple

from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer

import jtemb
from experiments.field.losses import LOSSES
from experiments.harness import presets
from experiments.harness.run import Run
from experiments.harness.sources import code_digest, files_behind
from experiments.harness.splits import NO_LABEL
from jtemb import NeighborClassifier, TEmbedding

NAMES = (*presets.NAMES, *LOSSES)
_CACHED = jtemb.PatchFeatures | jtemb.LayeredFeatures | jtemb.PretrainedFeatures
_OF_THE_MAP = ("n_components", "standardize", "map", "hidden_layers", "dropout", "precision")
_OF_THE_SCHEDULE = (
    *("solver", "learning_rate", "batch_size", "max_epochs"),
    *("validation_fraction", "patience", "n_members", "pretrain"),
)

Steps = dict[str, BaseEstimator]
"""A pipeline's steps by name, in order, without those that are "passthrough"."""


class Parts(NamedTuple):
    """The `features`, which are cached; the steps that are `fitted` on them; and the classifier."""

    features: BaseEstimator | None
    fitted: Steps
    classifier: BaseEstimator | None

    @property
    def first(self) -> BaseEstimator | None:
        return next(iter(self.fitted.values()), None)

    @property
    def model(self) -> BaseEstimator:
        if len(self.fitted) > 1:
            return Pipeline(list(self.fitted.items()))
        return FunctionTransformer() if self.first is None else self.first


def parts_of(steps: Steps) -> Parts:
    fitted, names = dict(steps), list(steps)
    features = fitted.pop(names[0]) if names and isinstance(steps[names[0]], _CACHED) else None
    classifier = fitted.pop(names[-1]) if names and is_classifier(steps[names[-1]]) else None
    return Parts(features, fitted, classifier)


def imported(name: str, flag: str) -> object:
    """What MODULE:NAME names."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise SystemExit(f"Cannot load {flag} {name}: {error}") from error


def digest_of_modules(names: list[str]) -> str:
    """Of the code behind each MODULE:NAME that has been `imported`."""
    return code_digest(files_behind(*(sys.modules[name.partition(":")[0]] for name in names)))


def _steps(pipeline: Pipeline) -> Steps:
    return {name: step for name, step in pipeline.steps if step not in (None, "passthrough")}


def _of_preset(run: Run, name: str, seed: int) -> Steps:
    steps = _steps(presets.sized_preset(run, name, run.args.symmetry or "none", seed))
    del steps["neighbors"]
    return steps


def _with_features_of(base: Steps, steps: Steps) -> Steps:
    features = parts_of(base).features
    return steps if features is None else {"features": features, **steps}


def _of_loss(run: Run, name: str, seed: int) -> Steps:
    """The first recipe's features and map, trained by this loss."""
    first = run.args.recipe[0]
    base = _unscored(run, "paper" if first in LOSSES else first, seed)
    if not isinstance(usual := parts_of(base).first, TEmbedding):
        raise SystemExit(f"--recipe {name} takes its map from {first}, which has no TEmbedding.")
    is_deep = usual.hidden_layers or (usual.map and not usual.map.is_linear)
    # The loss sees only directions, so a penalty on the weights would just shrink them.
    embedding = TEmbedding(objective=LOSSES[name], beta=0.0)
    embedding.set_params(**{key: getattr(usual, key) for key in _OF_THE_MAP})
    if usual.solver in ("lbfgs", "cg") or (usual.solver == "auto" and not is_deep):
        # Mining makes the loss jump, which a line search cannot follow.
        embedding.set_params(solver="adam")
    else:
        embedding.set_params(**{key: getattr(usual, key) for key in _OF_THE_SCHEDULE})
    return _with_features_of(base, {"embedding": embedding, "sphere": Normalizer()})


def _of_module(run: Run, name: str, seed: int) -> Steps:
    found = imported(name, "--recipe")
    model = found() if callable(found) else found
    if not isinstance(model, BaseEstimator):
        raise SystemExit(f"--recipe {name} is a {type(model).__name__}, and not a pipeline.")
    if isinstance(model := clone(model), Pipeline):
        return _steps(model)
    if isinstance(model, TEmbedding) and name != run.args.recipe[0]:
        return _with_features_of(_unscored(run, run.args.recipe[0], seed), {"embedding": model})
    if isinstance(model, _CACHED):
        return {"features": model}
    return {"neighbors" if is_classifier(model) else "embedding": model}


def _unscored(run: Run, name: str, seed: int) -> Steps:
    if name in presets.NAMES:
        return _of_preset(run, name, seed)
    if name in LOSSES:
        return _of_loss(run, name, seed)
    if ":" in name:
        return _of_module(run, name, seed)
    (nearest,) = difflib.get_close_matches(name, NAMES, 1, 0)
    raise SystemExit(f"--recipe {name} is no preset, nor MODULE:NAME. Did you mean {nearest}?")


def steps_of(run: Run, name: str, seed: int, *, classifies: bool) -> Steps:
    """The recipe, which ends in a classifier just if the task `classifies`."""
    steps = _unscored(run, name, seed)
    features, _, classifier = parts_of(steps)
    if classifier is None and classifies:
        steps["neighbors"] = classifier = NeighborClassifier(
            run.size.neighbors or "auto", unlabeled=NO_LABEL
        )
    elif classifier is not None and not classifies:
        steps.popitem()
    for step in (features, classifier):
        if step is not None and getattr(step, "random_state", 0) is None:
            step.set_params(random_state=seed)
    return steps
