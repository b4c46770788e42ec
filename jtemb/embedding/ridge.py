"""Ridge regression with one row left out, which tells in a moment how well flat boundaries do."""

from collections.abc import Iterator

import numpy as np

RIDGES = (0.03, 0.1, 0.3, 1, 3)


def sample_by_class(rng: np.random.Generator, strata: np.ndarray, most: int) -> np.ndarray:
    """Labelled rows, taken class by class so that each class has several."""
    order = rng.permutation(np.flatnonzero(strata >= 0))
    classes = np.unique(strata[order])
    per_class = most if len(order) <= most else max(5, most // len(classes))
    parts = [order[strata[order] == name][:per_class] for name in classes[:most]]
    return np.concatenate(parts)[:most]


def gram_of(features: np.ndarray) -> np.ndarray:
    centred = features - features.mean(axis=0)
    return np.asarray(centred @ centred.T)


def one_hot(labels: np.ndarray) -> np.ndarray:
    return np.asarray(labels[:, None] == np.unique(labels), float)


def leave_one_out(
    axes: np.ndarray, energy: np.ndarray, targets: np.ndarray, ridge: float
) -> np.ndarray:
    """Every row's targets, as a regression on the other rows predicts them.

    `axes` and `energy` are eigenvectors and eigenvalues of the centred rows' Gram matrix. Those of
    no energy may be left out.
    """
    axes, centred = axes.astype(float), targets - targets.mean(axis=0)
    kept = energy / (energy + ridge)
    residuals = centred - axes @ (kept[:, None] * (axes.T @ centred))
    leverages = axes**2 @ kept + 1 / len(axes)
    return np.asarray(targets - residuals / (1 - leverages)[:, None])


def leave_one_out_scores(gram: np.ndarray, targets: np.ndarray) -> Iterator[np.ndarray]:
    """`leave_one_out` for each of the `RIDGES`, in units of a row's mean squared length."""
    gram = gram - gram.mean(axis=0)
    gram = gram - gram.mean(axis=1, keepdims=True)
    energy, axes = np.linalg.eigh(gram / (gram.diagonal().mean() + 1e-30))
    return (leave_one_out(axes, energy, targets, ridge) for ridge in RIDGES)


def is_right_by_ridge(features: np.ndarray, labels: np.ndarray) -> dict[float, np.ndarray]:
    """For each ridge, 1 for the rows that its regression gets right."""
    targets = one_hot(labels)
    each = leave_one_out_scores(gram_of(features), targets)
    right = [np.asarray(x.argmax(axis=1) == targets.argmax(axis=1), float) for x in each]
    return dict(zip(RIDGES, right, strict=True))
