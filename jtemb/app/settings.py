"""The embedding that `jtemb fit` trains: its map, objective and penalty."""

from typing import Any

import numpy as np

from jtemb.app.budget import SETTINGS, Budget
from jtemb.app.scouting import Choices, pick_symmetry
from jtemb.data.items import NO_LABEL
from jtemb.estimators.embedding import TEmbedding
from jtemb.estimators.presets import preset
from jtemb.estimators.selection import Changes, Trials, choose_objective
from jtemb.run.callbacks import Progress
from jtemb.run.files import cache_folder
from jtemb.run.linear import scaled_beta

_BETAS = (0.01, 0.1, 0.001)
_FEWEST_TO_CHOOSE_BETA = 50
_MOST_TO_CHOOSE_BETA = 5000
_FEWEST_FOR_DEEP = 200
_DEEP: Changes = {"hidden_layers": (256, 128), "pretrain": False}


def _network(symmetry: str, choices: Choices) -> TEmbedding:
    """The preset's embedding. The same command goes on from its last epoch if it is killed."""
    network: TEmbedding = preset("conv", symmetry=symmetry, random_state=choices.seed)["embedding"]
    return network.set_params(
        n_components=choices.dimensions or network.n_components,
        max_epochs=choices.epochs or "auto",
        beta=choices.beta or 0.0,
        unlabeled=NO_LABEL,
        checkpoint_dir=str(cache_folder() / "checkpoints"),
    )


def _choose_beta(trials: Trials, changes: Changes) -> Changes:
    """The paper's beta, unless another is clearly more accurate."""
    enough = trials.n_scored >= _FEWEST_TO_CHOOSE_BETA
    return trials.best([changes | {"beta": x} for x in _BETAS[: 3 if enough else 1]], clearly=True)


def _for_rows(trials: Trials, choices: Choices) -> Changes:
    if choices.map == "deep":
        return choose_objective(trials.with_changes(_DEEP)) | _DEEP
    others = [{"objective": "mcml", "beta": beta} for beta in _BETAS[1:] if choices.beta is None]
    if choices.map is None and len(trials.labels) >= _FEWEST_FOR_DEEP:
        others.append(_DEEP | {"objective": "mcml"})
    return choose_objective(trials, others)


def _for_values(trials: Trials, choices: Choices) -> Changes:
    betas = ["auto", 0.1] if choices.beta is None else [choices.beta]
    each = [{"objective": name, "beta": beta} for beta in betas for name in ("nca", "cmm")]
    return trials.best(each)


def pick_embedding(
    values: np.ndarray,
    labels: np.ndarray,
    measured: np.ndarray | None,
    groups: np.ndarray | None,
    of_images: dict[str, Any],
    choices: Choices,
    budget: Budget,
    progress: Progress,
) -> tuple[TEmbedding, dict[str, Any]]:
    """An unfitted embedding for these labelled items, and what was picked.

    `of_images` is what was picked for their features, and is empty for a table. With `measured`
    values, the `labels` are only their ranges.
    """
    if choices.features == "conv":
        symmetry = pick_symmetry(values, labels, choices, budget, progress)
        network = _network(symmetry, choices).set_params(target=choices.target)
        return network, {
            "features": "conv",
            "symmetry": symmetry,
            "dimensions": network.n_components,
        }
    template = TEmbedding(
        choices.dimensions or int(np.clip(len(set(labels)), 16, 50 if choices.backbone else 128)),
        unlabeled=NO_LABEL,
        beta="auto" if choices.beta is None else choices.beta,
        target=choices.target,
        random_state=choices.seed,
    )
    rng, classes = np.random.default_rng(choices.seed), np.unique(labels, return_inverse=True)[1]
    options: dict[str, Any] = {"groups": groups, "hooks": budget.hooks(progress, SETTINGS)}
    changes: dict[str, Any]
    if measured is not None:
        changes = {"standardize": "together" if choices.backbone else False} if of_images else {}
        changes |= _DEEP if choices.map == "deep" else {"schedule": "pooled"} if of_images else {}
        trials = Trials.of(template, values, measured, rng, **options).with_changes(changes)
        changes |= _for_values(trials, choices)
    elif not of_images:
        changes = _for_rows(Trials.of(template, values, classes, rng, **options), choices)
    elif choices.map == "deep":
        changes = _DEEP | {"standardize": False}
    elif choices.backbone:
        changes = {"standardize": "together", "schedule": "pooled"}
    else:
        changes = {"standardize": False, "schedule": "pooled"}
        if choices.beta is None and of_images["layers"] > 1:
            changes["beta"] = round(scaled_beta(len(labels)), 4)
        elif choices.beta is None:
            options |= {"most_rows": _MOST_TO_CHOOSE_BETA, "most_splits": 1}
            changes = _choose_beta(Trials.of(template, values, classes, rng, **options), changes)
    template.set_params(**changes)
    kind = {"map": "deep" if template.hidden_layers else "linear", "objective": template.objective}
    return template, {**kind, "dimensions": template.n_components, "beta": template.beta}
