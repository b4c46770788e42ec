"""Closed-form trials on a sample of the rows, which tell in a moment what suits them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.metrics import euclidean_distances

from jtemb.run.batches import Labeled

_RIDGES = (0.03, 0.1, 0.3, 1, 3)
_MOST_ROWS, _FEWEST_ROWS, _MOST_NUMBERS = 1000, 200, 2**24
_VOTERS = 5
_BETA_FOR_RIDGE, _LEAST_BETA = 0.15, 0.01


def sample_by_class(rng: np.random.Generator, strata: np.ndarray, most: int) -> np.ndarray:
    """Labelled rows, taken class by class so that each class has several."""
    order = rng.permutation(np.flatnonzero(strata >= 0))
    classes = np.unique(strata[order])
    per_class = most if len(order) <= most else max(5, most // len(classes))
    parts = [order[strata[order] == name][:per_class] for name in classes[:most]]
    return np.concatenate(parts)[:most]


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


def best_ridge(x: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, float]:
    """Which rows the best regression gets right, and its ridge."""
    right = [s.argmax(axis=1) == targets.argmax(axis=1) for s in leave_one_out_scores(x, targets)]
    return max(zip(right, _RIDGES, strict=True), key=lambda pair: pair[0].sum())


def _votes(x: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each row's votes from its nearest others. The nearer counts for more, which parts ties."""
    distances = euclidean_distances(x)
    np.fill_diagonal(distances, np.inf)
    nearest = distances.argsort(axis=1)[:, : min(_VOTERS, len(x) - 1)]
    return np.asarray((1 / np.arange(2, 2 + nearest.shape[1])) @ targets[nearest])


def _clearly_better(right: np.ndarray, other: np.ndarray, errors: float) -> bool:
    return bool(right.sum() - other.sum() > errors * np.sqrt(np.sum(right != other)))


def likely_objectives(
    rng: np.random.Generator, data: Labeled, standardize: Any, beta: Any
) -> list[Any]:
    """NCA alone where neighbours already tell the classes as well as flat boundaries do.

    NCA sharpens the neighbourhoods that there are. MCML can find directions that noise hides, but
    pulls together a class that lies in several places. It stands alone where flat boundaries are
    far better, and takes its penalty from theirs.
    """
    most = int(np.clip(_MOST_NUMBERS // data.rows.width, _FEWEST_ROWS, _MOST_ROWS))
    sample = data.subset(np.sort(sample_by_class(rng, data.labels, most)))
    x = replace(sample.rows, image_shape=None).read().astype(np.float64)
    classes = np.unique(sample.labels, return_inverse=True)[1]
    targets, x = np.eye(classes.max() + 1)[classes], x - x.mean(axis=0)
    first = x / (x.std(axis=0) + 1e-30) if standardize in ("auto", True) else x
    near, changes = _votes(first, targets).argmax(axis=1) == classes, {}
    if standardize == "auto":
        # Columns in one unit, such as pixels, are often better left in it.
        plain = _votes(x, targets).argmax(axis=1) == classes
        unscaled = _clearly_better(plain, near, 1)
        near, changes = plain if unscaled else near, {"standardize": not unscaled}
    (flat, ridge), mcml = best_ridge(first, targets), dict[str, Any](objective="mcml")
    nca = {"objective": "nca"} | changes
    if not _clearly_better(flat, near, 2):
        return [nca]
    if standardize == "auto":
        plain, plain_ridge = best_ridge(x, targets)
        if not _clearly_better(flat, plain, 1):
            ridge, mcml["standardize"] = plain_ridge, "together"
    # The ridge is in units of the columns' variance, which unscaled rows do not have.
    if beta == "auto" and standardize is not False:
        mcml["beta"] = max(_LEAST_BETA, round(_BETA_FOR_RIDGE * ridge, 3))
    return [mcml] if _clearly_better(flat, near, 5) else [mcml, nca]
