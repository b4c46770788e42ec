"""The embedding that `fit` trains, and the changes to it that are worth trying."""

from typing import Any

import numpy as np
from sklearn.base import clone

from jtemb.classify.voting import are_classes
from jtemb.embedding.estimator import TEmbedding
from jtemb.embedding.selection import Changes, Picks, choose, objectives_to_try
from jtemb.flags import Choices
from jtemb.model.answers import strata_of
from jtemb.model.presets import preset
from jtemb.run.callbacks import Hooks
from jtemb.run.files import cache_folder

_OTHER_BETAS = (0.1, 0.001)
_FEWEST_TO_CHOOSE_BETA, _MOST_TO_CHOOSE_BETA = 125, 5000
_FEWEST_FOR_DEEP = 200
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


def _candidates(
    choices: Choices, strata: np.ndarray, width: int, target: str, of_images: dict[str, Any]
) -> tuple[TEmbedding, list[Changes]]:
    """`of_images` is what was picked for their features, and is empty for rows."""
    n, is_open = int(np.sum(strata >= 0)), choices.beta is None
    d = int(np.clip(strata.max() + 1, 16, 50 if choices.backbone else 128))
    # A point with as many numbers as its row could be turned back into the row.
    d = d if choices.store_items else min(d, max(1, width // 2))
    template = TEmbedding(choices.dimensions or d, target=target, random_state=choices.seed)
    template.set_params(
        objective="mcml",
        beta="auto" if is_open else choices.beta,
        **_DEEP if choices.map == "deep" else {},
    )
    betas: list[Changes] = [{"beta": beta} for beta in _OTHER_BETAS if is_open]
    if of_images:
        linear = choices.map != "deep"
        scaling = "together" if choices.backbone and linear else False
        template.set_params(standardize=scaling, schedule="pooled" if linear else "paper")
    if target == "values":
        return template, [
            {"objective": x, **beta} for beta in [{}, *betas[:1]] for x in ("nca", "cmm")
        ]
    if not of_images:
        deep = [_DEEP] * (choices.map is None and n >= _FEWEST_FOR_DEEP)
        return template, objectives_to_try(template) + (betas + deep) * (choices.map != "deep")
    if choices.backbone or choices.map == "deep" or not is_open:
        return template, [{}]
    if of_images["layers"] > 1:
        return template, [{"beta": "scaled"}]
    return template, [{}, *betas * int(n >= _FEWEST_TO_CHOOSE_BETA)]


def pick_embeddings(
    choices: Choices, of_images: dict[str, Any], X: Any, targets: Any, folds: Any, hooks: Hooks
) -> Picks:
    """An unfitted embedding for all the items, and one for each fold."""
    target = "classes" if are_classes(targets) else "values"
    if choices.features == "conv":
        return Picks(_network(choices, of_images["symmetry"], target), {})
    template, candidates = _candidates(choices, strata_of(targets), X.shape[1], target, of_images)
    # The paper's beta stays unless another is clearly better.
    of_beta = bool(of_images) and target == "classes"
    limits: Any = {"clearly": True, "most_rows": _MOST_TO_CHOOSE_BETA} if of_beta else {}
    overall, by_fold = choose(template, candidates, X, targets, folds, hooks, **limits)
    each = {fold: clone(template).set_params(**changes) for fold, changes in by_fold.items()}
    return Picks(template.set_params(**overall), each)


def describe(embedding: TEmbedding) -> dict[str, Any]:
    kind = {"linear": "linear", "mlp": "deep", "conv": "conv"}[embedding.map_.made_by[0]]  # type: ignore[index]
    picked = {"map": kind, "objective": embedding.objective_, "dimensions": embedding.n_components_}
    if hasattr(embedding, "method_"):
        picked["beta"] = round(float(embedding.method_.beta), 4)
    return picked | ({"epochs": len(embedding.history_)} if kind == "conv" else {})
