"""Choosing feature settings for a set of images, by cheap trials on a sample of them."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import softmax

from jtemb import devices, memory
from jtemb.app.budget import Budget
from jtemb.callbacks import Progress, silent
from jtemb.estimators.patch_features import PatchFeatures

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
_SECONDS_FOR_FULL_WORK = 120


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


def scout(
    images: np.ndarray,
    labels: np.ndarray,
    value_range: tuple[float, float],
    choices: Choices,
    reused: PatchFeatures | None,
    budget: Budget,
    progress: Progress,
) -> PatchFeatures:
    """The best of several small dictionaries and pooling grids, or of grids on a `reused` one."""
    rows = _sample(labels, images.shape[1] * images.shape[2], choices.seed)
    sample, sample_labels = images[rows], labels[rows]
    candidates = (
        [reused]
        if reused
        else [
            PatchFeatures(
                min(_TRIAL_ATOMS, choices.atoms or _TRIAL_ATOMS),
                patch_size=patch_size,
                contrast=contrast,
                value_range=value_range,
                n_rounds=_ROUNDS,
                random_state=choices.seed,
            )
            for patch_size, contrast in product(
                [choices.patch_size] if choices.patch_size else _patch_sizes(images.shape[1:]),
                (True, False) if choices.contrast is None else [choices.contrast],
            )
        ]
    )
    grids = [choices.pool_grid] if choices.pool_grid else _GRIDS
    trials: list[tuple[float, int, PatchFeatures]] = []
    for done, candidate in enumerate(candidates):
        progress("trying settings", done, len(candidates))
        if not reused:
            candidate._fit_dictionary([sample], silent)
        for grid in grids:
            trial = copy.copy(candidate).set_params(pool_grid=grid)
            features = trial._fit_standardizer(sample, silent)
            trials.append((-soft_accuracy(features, sample_labels), len(trials), trial))
        if done + 1 < len(candidates) and budget.spent():
            break
    progress("trying settings", len(candidates), len(candidates))
    return min(trials)[-1]


def affordable_atoms(shape: Sequence[int], trial: PatchFeatures, budget: Budget) -> int:
    """The largest dictionary that suits the (n, h, w, c) images, the device and the time limit."""
    n, height, width, channels = shape
    work = _CPU_WORK * (1 if devices.on_cpu() else 100)
    work *= min(1, (budget.seconds or np.inf) / _SECONDS_FOR_FULL_WORK)
    # The threshold and the contrast step cost about as much as 64 multiplications.
    per_atom = n * height * width * (trial.patch_size**2 * channels + 64)
    most_features = min(_MOST_FEATURES, memory.host_bytes() / (24 * n))
    most = min(work / per_atom, most_features / trial.pool_grid**2, n * height * width / 100)
    return max(count for count in _ATOM_COUNTS if count <= max(most, _ATOM_COUNTS[0]))
