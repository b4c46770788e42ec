"""Choosing feature settings for a set of images, by cheap trials on a sample of them."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from operator import itemgetter
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.base import clone

from jtemb.app.budget import SCOUTING, Budget
from jtemb.core import hardware
from jtemb.core.augmentation import SYMMETRIES
from jtemb.core.patches.layer import two_layers
from jtemb.data.images import LARGER_SIDE
from jtemb.data.items import Items
from jtemb.estimators.layered_features import LayeredFeatures
from jtemb.estimators.patch_features import PatchFeatures
from jtemb.estimators.pixels import pixel_range
from jtemb.run import memory
from jtemb.run.callbacks import Progress, silent

_TRIAL_ATOMS = 256
_TRIAL_PIXELS = 2**20
_GRIDS = (1, 2, 4)
_RIDGES = (0.03, 0.1, 0.3, 1, 3)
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

ImageFeatures = PatchFeatures | LayeredFeatures


@dataclass(frozen=True)
class Choices:
    """What the user fixed. Whatever is None is picked."""

    patch_size: int | None = None
    contrast: bool | None = None
    pool_grid: int | None = None
    atoms: int | None = None
    dimensions: int | None = None
    beta: float | None = None
    neighbors: int | None = None
    seed: int = 0
    layers: int | None = None
    mirror: bool | None = None
    features: str = "patches"
    symmetry: str | None = None
    epochs: int | None = None
    map: str | None = None
    backbone: str | None = None
    target: str = "classes"

    def __post_init__(self) -> None:
        if self.symmetry and self.mirror is not None:
            raise ValueError("--symmetry and --mirror / --no-mirror set the same thing. Give one.")
        of_patches = (self.patch_size, self.contrast, self.pool_grid, self.atoms, self.layers)
        if self.features == "conv" and any(value is not None for value in of_patches):
            raise ValueError(
                "--features conv learns its own features: drop --patch-size, --contrast, "
                "--pool-grid, --atoms and --layers."
            )
        if self.backbone and (self.features == "conv" or any(x is not None for x in of_patches)):
            raise ValueError(
                "--backbone gives the features: drop --features, --patch-size, --contrast, "
                "--pool-grid, --atoms and --layers."
            )
        if self.map and self.features == "conv":
            raise ValueError("--features conv is a map of its own: drop --map.")
        if self.epochs and self.features != "conv":
            raise ValueError("--epochs is for --features conv.")
        if not self.depths:
            raise ValueError(
                "--mirror and --layers 2 ask for two layers; --patch-size, --contrast and "
                "--layers 1 ask for one. Drop one of them."
            )

    @property
    def given_symmetry(self) -> str:
        return self.symmetry or ("mirror" if self.mirror else "none")

    @property
    def depths(self) -> set[int]:
        """The numbers of layers that the other choices allow."""
        allowed = {self.layers} if self.layers else {1, 2}
        if (self.patch_size, self.contrast) != (None, None):
            allowed -= {2}
        return allowed - {1} if self.mirror else allowed


def leave_one_out_scores(features: np.ndarray, targets: np.ndarray) -> Iterator[np.ndarray]:
    """For each ridge, every row's targets as a regression on the other rows predicts them."""
    centred = features - features.mean(axis=0)
    gram = (centred @ centred.T).astype(np.float64)
    energy, axes = np.linalg.eigh(gram / (gram.diagonal().mean() + 1e-30))
    along = axes.T @ (targets - targets.mean(axis=0))
    for ridge in _RIDGES:
        left = ridge / (energy + ridge)
        # The intercept's leverage, 1 / n, lies in the direction that centring emptied.
        yield targets - axes @ (left[:, None] * along) / (axes**2 @ left - 1 / len(gram))[:, None]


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


def _sample(labels: np.ndarray, n_pixels: int, seed: int) -> np.ndarray:
    """Rows for the trials, taken class by class so that each class has several."""
    most = int(np.clip(_TRIAL_PIXELS // n_pixels, 200, 1000))
    order = np.random.default_rng(seed).permutation(len(labels))
    classes = np.unique(labels)
    per_class = max(5, most // len(classes))
    return np.concatenate([order[labels[order] == name][:per_class] for name in classes])[:most]


def _candidates(
    shape: Sequence[int], value_range: tuple[float, float], choices: Choices
) -> Iterator[ImageFeatures]:
    """Small dictionaries for a sample of (n, h, w, c) images, the cheapest first."""
    n_atoms = min(_TRIAL_ATOMS, choices.atoms or _TRIAL_ATOMS)
    shared: dict[str, Any] = {"value_range": value_range, "random_state": choices.seed}
    if 1 in choices.depths:
        for patch_size, contrast in product(
            [choices.patch_size] if choices.patch_size else _patch_sizes(shape[1:]),
            (True, False) if choices.contrast is None else [choices.contrast],
        ):
            yield PatchFeatures(
                n_atoms, patch_size=patch_size, contrast=contrast, n_rounds=_ROUNDS, **shared
            )
    enough = shape[0] >= _LAYERED_IMAGES and min(shape[1:3]) >= _LAYERED_SIDE
    if 2 in choices.depths and (enough or 1 not in choices.depths):
        yield LayeredFeatures(n_atoms, **shared)


def scout(
    images: np.ndarray,
    labels: np.ndarray,
    choices: Choices,
    reused: ImageFeatures | None,
    budget: Budget,
    progress: Progress,
) -> ImageFeatures:
    """The best of several small dictionaries and pooling grids, or of grids on a `reused` one."""
    rows = _sample(labels, images.shape[1] * images.shape[2], choices.seed)
    sample, sample_labels = images[rows], labels[rows]
    value_range = pixel_range([images])[0]
    candidates = [reused] if reused else list(_candidates(sample.shape, value_range, choices))
    grids = [choices.pool_grid] if choices.pool_grid else _GRIDS

    def tried(candidate: ImageFeatures, **changes: Any) -> tuple[float, ImageFeatures]:
        trial = copy.copy(candidate).set_params(**changes)
        return soft_accuracy(trial.fit_standardizer(sample, progress=silent), sample_labels), trial

    trials: list[tuple[float, ImageFeatures]] = []
    for done, candidate in enumerate(candidates):
        progress("trying settings", done, len(candidates))
        if not reused:
            candidate.fit_dictionary(sample, progress=silent)
        candidate = copy.copy(candidate)
        if choices.symmetry or choices.mirror is not None:
            candidate.set_params(symmetry=choices.symmetry or "none")
        if isinstance(candidate, LayeredFeatures):
            candidate.set_params(mirror=bool(choices.mirror))
        trials.append(max((tried(candidate, pool_grid=g) for g in grids), key=itemgetter(0)))
        if (
            isinstance(candidate, LayeredFeatures)
            and choices.mirror is None
            and not choices.symmetry
        ):
            trials.append(tried(trials[-1][1], mirror=True))
        if done + 1 < len(candidates) and budget.spent(SCOUTING):
            break
    progress("trying settings", len(candidates), len(candidates))
    return max(trials, key=itemgetter(0))[1]


def gains_from_size(items: Items, rows: np.ndarray, trial: ImageFeatures, seed: int) -> bool:
    """Whether these settings do clearly better on a sample of the `rows` at a larger size."""
    assert items.enlarge is not None
    rows = rows[_sample(items.labels[rows], LARGER_SIDE**2, seed)]
    small, large = (
        soft_accuracy(
            clone(trial).fit_dictionary(x, progress=silent).fit_standardizer(x, progress=silent),
            items.labels[rows],
        )
        for x in (items.values[rows], items.enlarge(items.names[rows]))
    )
    return large > small + _GAIN_FOR_SIZE


def pick_symmetry(
    images: np.ndarray, labels: np.ndarray, choices: Choices, budget: Budget, progress: Progress
) -> str:
    """For a network: the user's choice, or mirror images if they help small patch features."""
    if choices.symmetry or choices.mirror is not None:
        return choices.given_symmetry
    if len(images) < _LAYERED_IMAGES or min(images.shape[1:3]) < _LAYERED_SIDE:
        return "none"
    small = Choices(pool_grid=2, atoms=64, layers=2, seed=choices.seed)
    return scout(images, labels, small, None, budget, progress).effective_symmetry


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
    per_position *= 2 ** SYMMETRIES[trial.effective_symmetry]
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
    mirrored = features.effective_symmetry != "none"
    if isinstance(features, LayeredFeatures):
        first = features.layers_[0]["settings"]
        own = (len(features.layers_), mirrored, first["patch_size"], first["contrast"])
    else:
        own = (1, mirrored, features.patch_size, features.contrast_)
    names = ("layers", "mirror", "patch_size", "contrast", "pool_grid", "atoms")
    picked = dict(zip(names, (*own, features.pool_grid, features.n_atoms), strict=True))
    return picked | ({"symmetry": "turns"} if features.symmetry == "turns" else {})
