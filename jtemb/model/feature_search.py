"""Choosing patch features for a set of images, by cheap trials on a sample of them."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax
from sklearn.base import clone

from jtemb.classify.choosing import Chosen, choose
from jtemb.core import hardware
from jtemb.core.augmentation import SYMMETRIES
from jtemb.core.patches.layer import two_layers
from jtemb.embedding.ridge import gram_of, leave_one_out_scores, one_hot, sample_by_class
from jtemb.features.encoding import encoded
from jtemb.features.layered import LayeredFeatures
from jtemb.features.patches import PatchFeatures
from jtemb.features.pixels import pixel_range
from jtemb.flags import Choices
from jtemb.model.budget import FEATURES, SEARCHING, Budget, OutOfTime
from jtemb.reading.images import LARGER_SIDE
from jtemb.reading.items import Items
from jtemb.run import memory
from jtemb.run.callbacks import Progress, silent
from jtemb.run.feature_cache import FeatureCache
from jtemb.run.rows import Matrix, some_rows

_TRIAL_ATOMS = 256
_TRIAL_PIXELS, _TRIAL_IMAGES = 2**20, (200, 600)
_GRIDS = (1, 2, 4)
_SHARPNESS = 3
_ROUNDS = 10
_MOST_FEATURES = 16_384
_ATOM_COUNTS = (64, 128, 256, 512, 1024, 2048)
# Multiplications for encoding the whole set: some 15 s on two cores.
_CPU_WORK = 6e11
_SECONDS_FOR_FULL_WORK = 240
_GAIN_FOR_SIZE = 0.02
# Smaller images leave a second layer too few cells to work on.
_LAYERED_SIDE = 20

ImageFeatures = PatchFeatures | LayeredFeatures


@dataclass(frozen=True)
class Search:
    """What the user fixed, any dictionary to reuse, and the time that there is."""

    choices: Choices
    reused: ImageFeatures | None
    budget: Budget
    progress: Progress
    cache: FeatureCache | None = None


class _Setting(NamedTuple):
    dictionary: ImageFeatures
    symmetry: str
    pool_grid: int


def soft_accuracy(gram: np.ndarray, labels: np.ndarray) -> float:
    """A smoothed leave-one-out accuracy, which tells settings apart on a few dozen images."""
    targets = one_hot(labels)
    # Leaving a row out makes its own class rarer, which would count against the right answer.
    prior = (targets.sum(axis=0) - targets) / (len(labels) - 1)
    lifts = (scores - prior for scores in leave_one_out_scores(gram, targets))
    shares = (softmax(_SHARPNESS * lift / (lift.std() + 1e-30), axis=1) for lift in lifts)
    return max(float(one[targets > 0].mean()) for one in shares)


def _sample(strata: np.ndarray, n_pixels: int, seed: int) -> np.ndarray:
    if not (strata >= 0).any():
        return np.zeros(0, int)
    most = int(np.clip(_TRIAL_PIXELS // n_pixels, *_TRIAL_IMAGES))
    return np.sort(sample_by_class(np.random.default_rng(seed), strata, most))


def _patch_sizes(side: int) -> list[int]:
    if side < 20:
        return [min(side, max(3, side // 3))]
    return [6] if side < 48 else [6, 9]


def dictionaries_to_try(
    shape: Sequence[int], value_range: tuple[float, float], choices: Choices
) -> list[ImageFeatures]:
    """Small ones for a sample of (n, h, w, c) images, the cheapest first."""
    n_atoms, side = min(_TRIAL_ATOMS, choices.atoms or _TRIAL_ATOMS), min(shape[1:3])
    shared: dict[str, Any] = {"value_range": value_range, "random_state": choices.seed}
    if choices.layers == 2:
        return [LayeredFeatures(n_atoms, **shared)]
    sizes = [choices.patch_size] if choices.patch_size else _patch_sizes(side)
    contrasts = (True, False) if choices.contrast is None else [choices.contrast]
    found: list[ImageFeatures] = [
        PatchFeatures(n_atoms, patch_size=size, contrast=contrast, n_rounds=_ROUNDS, **shared)
        for size, contrast in product(sizes, contrasts)
    ]
    is_open = (choices.layers, choices.patch_size, choices.contrast) == (None, None, None)
    if is_open and side >= _LAYERED_SIDE:
        found.append(LayeredFeatures(n_atoms, **shared))
    return found


def _settings_to_try(dictionaries: list[ImageFeatures], choices: Choices) -> list[_Setting]:
    settings = []
    for dictionary in dictionaries:
        symmetries = ["none", "mirror"] if isinstance(dictionary, LayeredFeatures) else ["none"]
        for symmetry in [choices.symmetry] if choices.symmetry else symmetries:
            grids = [choices.pool_grid] if choices.pool_grid else _GRIDS
            settings += [_Setting(dictionary, symmetry, grid) for grid in grids]
    return settings


def _without_labels(images: np.ndarray, search: Search) -> ImageFeatures:
    """With nothing to try settings on: two layers where they can be had, and a 2 x 2 grid."""
    choices, found = search.choices, search.reused
    if found is None:
        options = dictionaries_to_try(images.shape, pixel_range([images])[0], choices)
        found = options[-1] if isinstance(options[-1], LayeredFeatures) else options[0]
    features = copy.copy(found)
    features.set_params(pool_grid=choices.pool_grid or 2, symmetry=choices.symmetry or "none")
    return features


def best_features(
    images: np.ndarray, strata: np.ndarray, folds: np.ndarray, search: Search
) -> Chosen[ImageFeatures]:
    """The best of several small dictionaries and pooling grids, or of grids on a reused one.

    So that choosing does not flatter the report, each fold also gets the best without its labels.
    """
    if not (strata >= 0).any():
        return Chosen(_without_labels(images, search))
    rows = _sample(strata, images.shape[1] * images.shape[2], search.choices.seed)
    sample, labels, folds = np.array(some_rows(images, rows)), strata[rows], folds[rows]
    dictionaries = dictionaries_to_try(sample.shape, pixel_range([images])[0], search.choices)
    settings = _settings_to_try([search.reused] if search.reused else dictionaries, search.choices)
    grids = sorted({setting.pool_grid for setting in settings})
    tried: list[_Setting] = []

    @lru_cache(2)
    def codes(dictionary: ImageFeatures, symmetry: str, mirrored: bool) -> dict[int, np.ndarray]:
        if not hasattr(dictionary, "value_range_"):
            dictionary.fit_dictionary(sample, progress=silent)
        viewing = copy.copy(dictionary).set_params(symmetry=symmetry)
        return viewing.codes_by_grid(sample[:, :, ::-1] if mirrored else sample, grids)

    @cache
    def trial(setting: _Setting) -> tuple[ImageFeatures, np.ndarray]:
        """The features with this setting, and the Gram matrix of the sample's."""
        search.progress("trying settings", len(tried), len(settings))
        tried.append(setting)
        dictionary, symmetry, grid = setting
        # A mirror image is encoded apart, since the plain one may have been already.
        views = [("none", False), ("none", True)] if symmetry == "mirror" else [(symmetry, False)]
        mean = np.mean([codes(dictionary, *view)[grid] for view in views], axis=0)
        features = copy.copy(dictionary).set_params(pool_grid=grid, symmetry=symmetry)
        return features, gram_of(features.standardize_codes(mean))

    def score(used: np.ndarray, setting: _Setting) -> float:
        return soft_accuracy(trial(setting)[1][np.ix_(used, used)], labels[used])

    hooks = search.budget.hooks(search.progress, SEARCHING)
    best = choose(settings, partial(score, np.arange(len(rows))), hooks=hooks)
    overall, by_fold = trial(best)[0], {}
    for fold in np.unique(folds[folds >= 0]).tolist():
        if (own := choose(tried, partial(score, np.flatnonzero(folds != fold)))) is not best:
            by_fold[fold] = trial(own)[0]
    search.progress("trying settings", len(settings), len(settings))
    return Chosen(overall, by_fold)


def _at_best_size(items: Items, strata: np.ndarray, trial: ImageFeatures, seed: int) -> Items:
    """Larger images, if these settings do clearly better on a sample of those."""
    if (enlarge := items.enlarge) is None or not items.labelled.any():
        return items
    rows = _sample(strata, LARGER_SIDE**2, seed)

    def score(size: str) -> float:
        images = enlarge(items.names[rows]) if size == "larger" else items.values[rows]
        features = clone(trial).set_params(verbose=False).fit_transform(images)
        cost = _GAIN_FOR_SIZE if size == "larger" else 0
        return soft_accuracy(gram_of(features), strata[rows]) - cost

    with suppress(MemoryError, OSError):
        if choose(["usual", "larger"], score) == "larger":
            larger = enlarge(items.names)
            layout = items.layout | {"shape": [*larger.shape[1:]]}
            return replace(items, values=larger, layout=layout)
    return items


def patch_features(
    items: Items, strata: np.ndarray, folds: np.ndarray, search: Search
) -> tuple[Items, ImageFeatures, Chosen[Matrix]]:
    """The items at their best size, their step, and their features, overall and for each fold."""
    choices, budget, progress = search.choices, search.budget, search.progress
    found = best_features(items.values, strata, folds, search)
    trial = found.overall
    others = {
        features: features.standardized(encoded(features, items, search.cache, progress))
        for features in set(found.by_fold.values())
    }
    by_fold = {fold: others[features] for fold, features in found.by_fold.items()}
    tried_on = items.values
    if not search.reused and items.enlarge and not budget.spent(SEARCHING):
        items = _at_best_size(items, strata, trial, choices.seed)
    n_atoms = choices.atoms or affordable_atoms(items.values.shape, trial, budget)
    saw_all = len(_sample(strata, tried_on.shape[1] * tried_on.shape[2], choices.seed)) == len(
        items
    )
    # Learning the same atoms from the same images again would only repeat the trial.
    is_whole = saw_all and items.values is tried_on and n_atoms == trial.n_atoms
    if not (search.reused or budget.spent(FEATURES) or (is_whole and not choices.unlabeled)):
        full, guarded = clone(trial).set_params(n_atoms=n_atoms), budget.guard(progress, FEATURES)
        with suppress(OutOfTime):
            full.fit_dictionary(items, choices.unlabeled, progress=guarded)
            codes = encoded(full, items, search.cache, guarded)
            return items, full, Chosen(full.standardize_codes(codes), by_fold)
    if not hasattr(trial, "value_range_"):
        trial.fit_dictionary(items, progress=progress)
    trial.layout_ = items.layout
    codes = encoded(trial, items, search.cache, progress)
    return items, trial, Chosen(trial.standardize_codes(codes), by_fold)


def pick_symmetry(images: np.ndarray, strata: np.ndarray, search: Search) -> str:
    """For a network: the user's choice, or mirror images if they help small patch features."""
    if search.choices.symmetry or min(images.shape[1:3]) < _LAYERED_SIDE:
        return search.choices.symmetry or "none"
    small = Choices(pool_grid=2, atoms=64, layers=2, seed=search.choices.seed)
    no_folds = np.full(len(images), -1)
    return best_features(images, strata, no_folds, replace(search, choices=small)).overall.symmetry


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
