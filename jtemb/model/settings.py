"""The embedding that `fit` trains, and the changes to it that are worth trying."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone

from jtemb.classify.voting import are_classes
from jtemb.core.maps.table import N_RAMPS
from jtemb.embedding.arguments import built_in_name
from jtemb.embedding.estimator import TEmbedding
from jtemb.embedding.recipes import many_valued
from jtemb.embedding.selection import Changes, Picks, choose
from jtemb.flags import Choices
from jtemb.model.answers import strata_of
from jtemb.model.presets import preset
from jtemb.run.callbacks import Hooks
from jtemb.run.files import cache_folder
from jtemb.run.rows import Rows

_OTHER_BETAS = (0.1, 0.001)
_FEWEST_TO_CHOOSE_BETA, _MOST_TO_CHOOSE_BETA = 125, 5000
_MOST_INPUTS = 4096
# Rows wider than this are taken for pixels, counts or vectors, whose columns share one unit.
_WIDE = 100
_FEW_LABELS = 500
_DEEP: Changes = {"hidden_layers": (256, 128), "pretrain": False}


def _network(choices: Choices, symmetry: str, target: str) -> TEmbedding:
    """The preset's embedding. The same command goes on from its last epoch if it is killed."""
    embedding: TEmbedding = preset("conv", symmetry=symmetry, random_state=choices.seed)[1]
    return embedding.set_params(
        n_components=choices.dimensions or "auto",
        max_epochs=choices.epochs or "auto",
        beta=choices.beta or 0.0,
        target=target,
        checkpoint_dir=str(cache_folder() / "checkpoints"),
    )


def _dimensions(choices: Choices, usual: int, width: int) -> int:
    # A point with as many numbers as its row could be turned back into the row.
    return choices.dimensions or (usual if choices.store_items else min(usual, max(1, width // 2)))


def _are_vectors(X: Any) -> bool:
    return bool(X.shape[1] > _WIDE and not sparse.issparse(X))


def _has_few_labels(targets: np.ndarray) -> bool:
    return are_classes(targets) and bool(np.sum(targets >= 0) <= min(len(targets) / 2, _FEW_LABELS))


def _for_rows(choices: Choices, X: Any, target: str) -> TEmbedding:
    """The preset for tables. Very wide rows, such as pixels or word counts, get a linear map."""
    width = X.shape[1]
    narrow = width <= _MOST_INPUTS and not sparse.issparse(X)
    narrow = narrow and width + N_RAMPS * len(many_valued(Rows.of(X))) <= _MOST_INPUTS
    embedding: TEmbedding = TEmbedding(spread=target == "classes")
    if choices.map == "deep" or (choices.map is None and narrow):
        embedding = preset("table")[1]
    return embedding.set_params(
        n_components=_dimensions(choices, 32, width),
        beta="auto" if choices.beta is None else choices.beta,
        target=target,
        random_state=choices.seed,
    )


def _for_features(
    choices: Choices, strata: np.ndarray, width: int, target: str, of_images: dict[str, Any]
) -> tuple[TEmbedding, list[Changes]]:
    """`of_images` is what was picked for their features. Without it, these are vectors."""
    is_open, linear = choices.beta is None, choices.map != "deep"
    of_network = bool(choices.backbone or not of_images)
    usual = int(np.clip(strata.max() + 1, 16, 50 if of_network else 128))
    template = TEmbedding(
        _dimensions(choices, usual, width),
        objective="mcml",
        beta="auto" if choices.beta is None else choices.beta,
        standardize="together" if of_network and linear else False,
        schedule="pooled" if linear else "paper",
        target=target,
        spread=linear and target == "classes",
        random_state=choices.seed,
    ).set_params(**{} if linear else _DEEP)
    betas: list[Changes] = [{"beta": beta} for beta in _OTHER_BETAS if is_open]
    if target == "values":
        return template, [
            {"objective": x, **beta} for beta in [{}, *betas[:1]] for x in ("nca", "cmm")
        ]
    if of_network or not linear or not is_open:
        return template, [{}]
    if of_images["layers"] > 1:
        return template, [{"beta": "scaled"}]
    return template, [{}, *betas * int(np.sum(strata >= 0) >= _FEWEST_TO_CHOOSE_BETA)]


def pick_embeddings(
    choices: Choices, of_images: dict[str, Any], X: Any, targets: Any, folds: Any, hooks: Hooks
) -> Picks:
    """An unfitted embedding for all the items, and one for each fold."""
    target = "classes" if are_classes(targets) else "values"
    if choices.features == "conv":
        return Picks(_network(choices, of_images["symmetry"], target), {})
    if not of_images and not (_are_vectors(X) and _has_few_labels(targets) and not choices.map):
        return Picks(_for_rows(choices, X, target), {})
    template, candidates = _for_features(choices, strata_of(targets), X.shape[1], target, of_images)
    # The paper's beta stays unless another is clearly better.
    of_beta = target == "classes"
    limits: Any = {"clearly": True, "most_rows": _MOST_TO_CHOOSE_BETA} if of_beta else {}
    overall, by_fold = choose(template, candidates, X, targets, folds, hooks, **limits)
    each = {fold: clone(template).set_params(**changes) for fold, changes in by_fold.items()}
    return Picks(template.set_params(**overall), each)


def without_labels(choices: Choices, of_images: dict[str, Any], X: Any) -> TEmbedding:
    """The features' principal components or, for a network, what two views of an image share."""
    if choices.features == "conv":
        return _network(choices, of_images["symmetry"], "views")
    return TEmbedding(
        _dimensions(choices, min(50, X.shape[1]), X.shape[1]),
        objective="pca",
        standardize="together" if of_images or X.shape[1] > _WIDE else True,
        random_state=choices.seed,
    )


def describe(embedding: TEmbedding) -> dict[str, Any]:
    name = built_in_name(embedding)
    kind = name if name in ("linear", "conv") else "deep"
    picked = {"map": kind, "objective": embedding.objective_, "dimensions": embedding.n_components_}
    if hasattr(embedding, "method_"):
        picked["beta"] = round(float(embedding.method_.beta), 4)
    return picked | ({"epochs": len(embedding.history_)} if kind == "conv" else {})
