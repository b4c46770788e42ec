"""The embeddings that `fit` and `add` compare. The kind of data picks them, whatever its size."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jtemb.classify.stored import has_target
from jtemb.classify.voting import are_classes
from jtemb.embedding.arguments import built_in_name
from jtemb.embedding.estimator import TEmbedding
from jtemb.embedding.spreading import is_mostly_unlabelled
from jtemb.model.folds import strata_of
from jtemb.model.presets import preset
from jtemb.run.files import cache_folder

_TABLE_DIMENSIONS, _UNLABELLED_DIMENSIONS, _FEWEST_DIMENSIONS = 32, 50, 16
_MOST_DIMENSIONS, _MOST_FOR_PATCHES, _MOST_UNLEARNED = 128, 128, 1024
OF_THE_MAP = ("beta", "shrinkage", "epochs")
"""What `describe` says of some maps only."""


@dataclass(frozen=True)
class Request:
    """What the embedding is given, and the flags that bear on it. A model keeps this for `add`.

    `inputs` is one of:
        "table": named columns, each in its own unit;
        "array": columns with no names, which may share a unit or not;
        "vectors": columns in one unit, such as a pretrained network's features;
        "patches": patch features;
        "pixels": images, for a convolutional map.
    """

    inputs: str
    map: str | None = None
    dimensions: int | None = None
    beta: float | None = None
    epochs: int | None = None
    symmetry: str = "none"
    seed: int = 0

    @property
    def scaling(self) -> str:
        return "typical" if self.inputs in ("table", "array") else "together"

    @property
    def linear_scaling(self) -> bool | str:
        """Patch features are standardised already."""
        return False if self.inputs == "patches" else self.scaling


def candidates(request: Request, width: int, targets: np.ndarray) -> list[TEmbedding]:
    """For features of this `width`. The first is taken unless another is clearly better."""
    target = "classes" if are_classes(targets) else "values"
    if not has_target(targets).any():
        if request.inputs == "pixels":
            return [_convolutional(request, "views")]
        return [_unlearned(request, width, _UNLABELLED_DIMENSIONS)]
    if request.inputs == "pixels":
        return [_convolutional(request, target)]
    learned = _learned(request, targets)
    for embedding in learned:
        embedding.set_params(target=target, random_state=request.seed)
        embedding.set_params(beta=embedding.beta if request.beta is None else request.beta)
    if request.map is not None or request.beta is not None:
        return learned
    most = _MOST_FOR_PATCHES if request.inputs == "patches" else _MOST_UNLEARNED
    return [*learned, _unlearned(request, width, most)]


def _learned(request: Request, targets: np.ndarray) -> list[TEmbedding]:
    if request.inputs in ("patches", "vectors"):
        return _on_features(request, targets)
    dimensions = request.dimensions or _TABLE_DIMENSIONS
    if request.map == "linear":
        return [TEmbedding(dimensions, spread=are_classes(targets))]
    network = preset("table")[1].set_params(n_components=dimensions)
    if request.map == "deep" or request.inputs == "table":
        return [network]
    linear = _on_features(request, targets)
    # Only the linear map learns from the rows that have no label.
    if linear[0].spread and is_mostly_unlabelled(len(targets), has_target(targets).sum()):
        return [*linear, network]
    return [network, *linear] if are_classes(targets) else [network, linear[0]]


def _on_features(request: Request, targets: np.ndarray) -> list[TEmbedding]:
    """For classes: the map that is trained from the closed-form metric, and then that form."""
    scaling = request.linear_scaling
    if request.map == "deep":
        deep = {"hidden_layers": (256, 128), "pretrain": False, "standardize": False}
        return _by_objective(request, targets, deep)
    if not are_classes(targets):
        return _by_objective(request, targets, {"schedule": "pooled", "standardize": scaling})
    shared: dict[str, Any] = {"shrinkage": "auto", "standardize": scaling, "spread": True}
    d = request.dimensions or "auto"
    trained = TEmbedding(d, objective="mcml", schedule="pooled", **shared)
    if request.beta is not None:
        return [trained]
    return [trained, TEmbedding(d, objective="lda", **shared)]


def _by_objective(
    request: Request, targets: np.ndarray, settings: dict[str, Any]
) -> list[TEmbedding]:
    usual = int(np.clip(strata_of(targets).max() + 1, _FEWEST_DIMENSIONS, _MOST_DIMENSIONS))
    objectives = ["mcml"] if are_classes(targets) else ["nca", "cmm"]
    return [TEmbedding(request.dimensions or usual, objective=x, **settings) for x in objectives]


def _unlearned(request: Request, width: int, most: int) -> TEmbedding:
    """The features' principal components. With all of them, the vote is plain k-NN's."""
    return TEmbedding(
        request.dimensions or min(most, width),
        objective="pca",
        standardize=request.scaling,
        random_state=request.seed,
    )


def _convolutional(request: Request, target: str) -> TEmbedding:
    """The preset's embedding. The same command goes on from its last epoch if it is killed."""
    embedding: TEmbedding = preset("conv", symmetry=request.symmetry, random_state=request.seed)[1]
    return embedding.set_params(
        n_components=request.dimensions or "auto",
        max_epochs=request.epochs or "auto",
        beta=request.beta or 0.0,
        target=target,
        checkpoint_dir=str(cache_folder() / "checkpoints"),
    )


def describe(embedding: TEmbedding) -> dict[str, object]:
    """What the report says was picked."""
    name = built_in_name(embedding)
    picked: dict[str, object] = {
        "map": name if name in ("linear", "conv") else "deep",
        "objective": embedding.objective_,
        "dimensions": embedding.n_components_,
    }
    if "shrinkage" in embedding.settings_:
        picked["shrinkage"] = embedding.settings_["shrinkage"]
    if "beta" in embedding.settings_:
        picked["beta"] = round(embedding.settings_["beta"], 4)
    if name == "conv":
        picked["epochs"] = len(embedding.history_)
    return picked
