"""Choosing feature settings for a set of images, by cheap trials on a sample of them."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.base import clone

from jtemb.core import hardware
from jtemb.core.augmentation import SYMMETRIES
from jtemb.core.patches.layer import two_layers
from jtemb.data.images import LARGER_SIDE
from jtemb.data.items import Items
from jtemb.embedding.probes import leave_one_out_scores, sample_by_class
from jtemb.embedding.selection import Picks, pick
from jtemb.features.layered import LayeredFeatures
from jtemb.features.patches import PatchFeatures
from jtemb.features.pixels import pixel_range
from jtemb.flags import Choices
from jtemb.model.budget import FEATURES, SCOUTING, Budget, OutOfTime
from jtemb.run import memory
from jtemb.run.callbacks import Progress, silent

_TRIAL_ATOMS = 256
_TRIAL_PIXELS = 2**20
_GRIDS = (1, 2, 4)
_SHARPNESS = 3
_ROUNDS = 10
_MOST_FEATURES = 16_384
_ATOM_COUNTS = (64, 128, 256, 512, 1024, 2048)
# Multiplications for encoding the whole set: some 15 s on two cores.
_CPU_WORK = 6e11
_SECONDS_FOR_FULL_WORK = 240
_GAIN_FOR_SIZE = 0.02
# A second layer is tried unasked only where there is enough to learn it from.
_LAYERED_IMAGES = 200
_LAYERED_SIDE = 20
# Past this many images, picking the best of some settings flatters it by under a point.
_MOST_PICKED_BY_FOLD = 400

ImageFeatures = PatchFeatures | LayeredFeatures


def soft_accuracy(features: np.ndarray, labels: np.ndarray) -> float:
    """A smoothed leave-one-out accuracy, which tells settings apart on a few dozen images."""
    targets = (labels[:, None] == np.unique(labels)).astype(float)
    # Leaving a row out makes its own class rarer, which would count against the right answer.
    prior = (targets.sum(axis=0) - targets) / (len(labels) - 1)
    return max(
        float(softmax(_SHARPNESS * lift / (lift.std() + 1e-30), axis=1)[targets > 0].mean())
        for lift in (scores - prior for scores in leave_one_out_scores(features, targets))
    )


def _patch_sizes(shape: Sequence[int]) -> list[int]:
    side = min(shape[:2])
    return [min(side, max(3, side // 3))] if side < 20 else [6] if side < 48 else [6, 9]


def _sample(strata: np.ndarray, n_pixels: int, seed: int) -> np.ndarray:
    most = int(np.clip(_TRIAL_PIXELS // n_pixels, 200, 1000))
    return sample_by_class(np.random.default_rng(seed), strata, most)


def _dictionaries(shape: Sequence[int], value_range: Any, choices: Choices) -> list[ImageFeatures]:
    """Small ones for a sample of (n, h, w, c) images, the cheapest first."""
    n_atoms = min(_TRIAL_ATOMS, choices.atoms or _TRIAL_ATOMS)
    shared: dict[str, Any] = {"value_range": value_range, "random_state": choices.seed}
    sizes = [choices.patch_size] if choices.patch_size else _patch_sizes(shape[1:])
    contrasts = (True, False) if choices.contrast is None else [choices.contrast]
    single: list[ImageFeatures] = [
        PatchFeatures(n_atoms, patch_size=size, contrast=contrast, n_rounds=_ROUNDS, **shared)
        for size, contrast in product(sizes, contrasts)
        if choices.layers != 2
    ]
    enough = shape[0] >= _LAYERED_IMAGES and min(shape[1:3]) >= _LAYERED_SIDE
    unasked = (choices.layers, choices.patch_size, choices.contrast) == (None, None, None)
    layered = choices.layers == 2 or (enough and unasked)
    return single + [LayeredFeatures(n_atoms, **shared)] * layered


def _untried(images: np.ndarray, choices: Choices, reused: Any) -> ImageFeatures:
    """With no labels to try settings on: two layers where they can be had, and a 2 x 2 grid."""
    options = [reused] if reused else _dictionaries(images.shape, pixel_range([images])[0], choices)
    base = copy.copy(options[-1] if isinstance(options[-1], LayeredFeatures) else options[0])
    base.set_params(pool_grid=choices.pool_grid or 2, symmetry=choices.symmetry or "none")
    return base


def scout(
    images: np.ndarray,
    strata: np.ndarray,
    folds: np.ndarray,
    choices: Choices,
    reused: ImageFeatures | None,
    budget: Budget,
    progress: Progress,
) -> Picks:
    """The best of several small dictionaries and pooling grids, or of grids on a `reused` one."""
    if not (strata >= 0).any():
        return Picks(_untried(images, choices, reused), {})
    rows = _sample(strata, images.shape[1] * images.shape[2], choices.seed)
    sample, value_range = images[rows], pixel_range([images])[0]
    dictionaries = [reused] if reused else _dictionaries(sample.shape, value_range, choices)
    grids = [choices.pool_grid] if choices.pool_grid else _GRIDS
    candidates: list[tuple[ImageFeatures, dict[str, Any]]] = [
        (base, {"pool_grid": grid, "symmetry": symmetry})
        for base in dictionaries
        for symmetry in ([choices.symmetry] if choices.symmetry else ["none", "mirror"])
        if symmetry != "mirror" or choices.symmetry or isinstance(base, LayeredFeatures)
        for grid in grids
    ]
    apart = np.unique(folds[rows]).tolist() if np.sum(strata >= 0) <= _MOST_PICKED_BY_FOLD else []
    parts, trials = [folds[rows] != fold for fold in (-1, *apart)], []

    @lru_cache(2)
    def codes(base: ImageFeatures, symmetry: str, across: int) -> dict[int, np.ndarray]:
        if not hasattr(base, "value_range_"):
            base.fit_dictionary(sample, progress=silent)
        viewing = copy.copy(base).set_params(symmetry=symmetry)
        return viewing.codes_by_grid(sample[:, :, ::across], grids)

    def scores(number: int) -> list[list[float]]:
        progress("trying settings", number, len(candidates))
        base, changes = candidates[number]
        symmetry, grid = changes["symmetry"], changes["pool_grid"]
        # A mirror image is encoded apart, since the plain one may have been already.
        views = [("none", 1), ("none", -1)] if symmetry == "mirror" else [(symmetry, 1)]
        mean = np.mean([codes(base, *view)[grid] for view in views], axis=0)
        trials.append(copy.copy(base).set_params(**changes))
        features = trials[-1].standardize_codes(mean)
        return [[soft_accuracy(features[part], strata[rows][part])] for part in parts]

    numbers = pick(range(len(candidates)), scores, budget.hooks(progress, SCOUTING))
    progress("trying settings", len(candidates), len(candidates))
    overall, *others = (trials[number] for number in numbers)
    return Picks(
        overall, {fold: x for fold, x in zip(apart, others, strict=True) if x is not overall}
    )


def _at_best_size(items: Items, strata: np.ndarray, trial: ImageFeatures, seed: int) -> Items:
    """Larger images, if these settings do clearly better on a sample of those."""
    assert items.enlarge is not None
    rows = _sample(strata, LARGER_SIDE**2, seed)
    small, large = (
        soft_accuracy(clone(trial).set_params(verbose=False).fit_transform(x), strata[rows])
        for x in (items.values[rows], items.enlarge(items.names[rows]))
    )
    with suppress(MemoryError):
        if large > small + _GAIN_FOR_SIZE:
            larger = items.enlarge(items.names)
            return replace(
                items, values=larger, layout=items.layout | {"shape": [*larger.shape[1:]]}
            )
    return items


def patch_features(
    items: Items,
    strata: np.ndarray,
    folds: np.ndarray,
    choices: Choices,
    reused: ImageFeatures | None,
    budget: Budget,
    progress: Progress,
) -> tuple[Items, ImageFeatures, Picks]:
    """The items at their best size, their step, and their features, overall and for each fold."""
    trial, others = scout(items.values, strata, folds, choices, reused, budget, progress)
    by_fold = {fold: x.transform(items.values, progress=silent) for fold, x in others.items()}
    if items.enlarge and items.labelled.any() and not reused and not budget.spent(SCOUTING):
        items = _at_best_size(items, strata, trial, choices.seed)
    if not reused and not budget.spent(FEATURES):
        n_atoms = choices.atoms or affordable_atoms(items.values.shape, trial, budget)
        full, guarded = clone(trial).set_params(n_atoms=n_atoms), budget.guard(progress, FEATURES)
        with suppress(OutOfTime):
            full.fit_dictionary(items, choices.unlabeled, progress=guarded)
            return items, full, Picks(full.fit_standardizer(items, progress=guarded), by_fold)
    if not hasattr(trial, "value_range_"):
        trial.fit_dictionary(items, progress=progress)
    trial.layout_ = items.layout
    return items, trial, Picks(trial.fit_standardizer(items, progress=progress), by_fold)


def pick_symmetry(
    images: np.ndarray, strata: np.ndarray, choices: Choices, budget: Budget, progress: Progress
) -> str:
    """For a network: the user's choice, or mirror images if they help small patch features."""
    if choices.symmetry or len(images) < _LAYERED_IMAGES or min(images.shape[1:3]) < _LAYERED_SIDE:
        return choices.symmetry or "none"
    small, folds = (
        Choices(pool_grid=2, atoms=64, layers=2, seed=choices.seed),
        np.arange(len(images)) % 2,
    )
    return str(scout(images, strata, folds, small, None, budget, progress).overall.symmetry)


def affordable_atoms(shape: Sequence[int], trial: ImageFeatures, budget: Budget) -> int:
    """The largest dictionary that suits the (n, h, w, c) images, the device and the time limit."""
    n, height, width, channels = shape
    work = _CPU_WORK * (1 if hardware.on_cpu() else 100)
    work *= min(1, (budget.seconds or np.inf) / _SECONDS_FOR_FULL_WORK)
    if isinstance(trial, LayeredFeatures):
        first = two_layers()[0]
        positions, per_position = first.cells(height) * first.cells(width), 400
    else:
        # The threshold and the contrast step cost about as much as 64 multiplications.
        positions, per_position = height * width, trial.patch_size**2 * channels + 64
    per_position *= 2 ** SYMMETRIES[trial.symmetry]
    most_features = min(_MOST_FEATURES, memory.host_bytes() / (24 * n))
    most = min(
        work / (n * positions * per_position),
        most_features / trial.pool_grid**2,
        n * positions / 100,
    )
    # The second layer's atoms are not what costs most, so it never gets fewer than in its trial.
    fewest = trial.n_atoms if isinstance(trial, LayeredFeatures) else _ATOM_COUNTS[0]
    return max([fewest, *(count for count in _ATOM_COUNTS if count <= most)])


def describe(features: ImageFeatures) -> dict[str, Any]:
    """What was picked. For two layers, the patch settings are the first one's."""
    if isinstance(features, LayeredFeatures):
        first = features.layers_[0]["settings"]
        own = (len(features.layers_), first["patch_size"], first["contrast"])
    else:
        own = (1, features.patch_size, features.contrast_)
    names = ("layers", "patch_size", "contrast", "symmetry", "pool_grid", "atoms")
    return dict(
        zip(names, (*own, features.symmetry, features.pool_grid, features.n_atoms), strict=True)
    )
