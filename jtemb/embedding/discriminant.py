"""The closed-form metric: rows whitened within their classes, as in shrinkage LDA."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg
from jax import Array
from scipy import sparse

from jtemb.classify.choosing import choose
from jtemb.core.directions import Preconditioner
from jtemb.core.numerics import working_dtype
from jtemb.embedding.ridge import leave_one_out, one_hot, sample_by_class
from jtemb.features.axes import SHARED_MULTIPLE
from jtemb.reading.items import digest
from jtemb.run.batches import Labeled
from jtemb.run.keys import host_generator

SHRINKAGES = (1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 3.0, 10.0, 30.0)
# The sample's shorter side is factorised twice.
_MOST_ROWS, _MOST_FACTORISED = 8192, 1536
_NO_VARIANCE = 1e-6


@dataclass(frozen=True, eq=False)
class Discriminant:
    """`whitening` is (I + S / floor)^(-1/2), for the covariance S within classes.

    The floor is `shrinkage` times the mean variance along the rows' principal axes. `weights` is
    the whitening, and then orthonormal directions: those between the classes' means, and the
    strongest others. Along each, a class has a deviation of about `noise`. `n_free` counts the
    directions that the whitening has learned, by degrees of freedom.
    """

    weights: np.ndarray
    whitening: Preconditioner
    shrinkage: float
    noise: float
    n_free: float


_SHARED = ContextVar[dict[str, Discriminant] | None]("closed forms", default=None)


@contextmanager
def sharing_closed_forms() -> Iterator[None]:
    """Meanwhile, candidates that are fitted to the same rows work their closed form out once."""
    before = _SHARED.set({})
    try:
        yield
    finally:
        _SHARED.reset(before)


def _principal(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """U, s² and Vᵀ of x = U s Vᵀ, strongest first, from the smaller of its two Gram matrices."""
    tall = x if len(x) >= x.shape[1] else x.T
    energy, short = scipy.linalg.eigh(tall.T @ tall, driver="evd", check_finite=False)
    kept = np.flatnonzero(energy > _NO_VARIANCE * energy[-1])[::-1]
    energy, short = energy[kept], short[:, kept]
    long = tall @ (short / np.sqrt(energy))
    return (long, energy, short.T) if tall is x else (short, energy, long.T)


def _class_means(data: Labeled, classes: np.ndarray) -> np.ndarray:
    sizes = np.bincount(classes)
    shares = sparse.csc_array((1 / sizes[classes], (classes, np.arange(len(classes)))))
    return np.asarray(sum(shares[:, at] @ np.asarray(x) for at, x in data.rows.blocks()))


def _best_shrinkage(scores: np.ndarray, energy: np.ndarray, classes: np.ndarray) -> float:
    """Ridge regression on the classes finds LDA's directions, and leaves one out in closed form."""
    targets = one_hot(classes)

    def fit_of(shrinkage: float) -> float:
        predicted = leave_one_out(scores, energy, targets, shrinkage * energy.mean())
        return -float(np.sum((predicted - targets) ** 2))

    return choose(SHRINKAGES, fit_of)


def _directions(means: np.ndarray, others: np.ndarray, d: int) -> np.ndarray:
    """(d, width) orthonormal rows. Dimensions past the width are zero."""
    between = _principal(means - means.mean(axis=0))[2]
    wanted = np.vstack([between, others[:d]])[:d]
    n = min(d, means.shape[1])
    filled = np.pad(wanted[:n], [(0, n - len(wanted[:n])), (0, 0)])
    return np.pad(np.linalg.qr(filled.T)[0].T, [(0, d - n), (0, 0)])


def fit_discriminant(key: Array, data: Labeled, d: int, shrinkage: float | None) -> Discriminant:
    """The classes' means come from all the rows, and the covariance from a sample."""
    data, width = Labeled(replace(data.rows, image_shape=None), data.labels), data.rows.width
    classes = np.unique(data.labels, return_inverse=True)[1]
    most = _MOST_ROWS if width <= _MOST_FACTORISED else _MOST_FACTORISED
    sample = np.sort(sample_by_class(host_generator(key), classes, most))
    x, means = data.rows.read(sample), _class_means(data, classes).astype(working_dtype())
    if (shared := _SHARED.get()) is None:
        return _closed_form(x, classes[sample], means, d, shrinkage)
    name = repr([d, shrinkage, *(digest(one.tobytes()) for one in (x, classes[sample], means))])
    if name not in shared:
        shared[name] = _closed_form(x, classes[sample], means, d, shrinkage)
    return shared[name]


def _closed_form(
    x: np.ndarray, classes: np.ndarray, means: np.ndarray, d: int, shrinkage: float | None
) -> Discriminant:
    (n, width), (scores, energy, axes) = x.shape, _principal(x - x.mean(axis=0))
    if len(energy) == 0:
        raise ValueError("The labelled rows are all alike, so the classes cannot be told apart.")
    shrinkage = shrinkage or _best_shrinkage(scores, energy, classes)

    deviations = scores * np.sqrt(energy) - ((means - x.mean(axis=0)) @ axes.T)[classes]
    within, turn = scipy.linalg.eigh(deviations.T @ deviations, driver="evd", check_finite=False)
    within, directions = within[::-1].clip(0), turn[:, ::-1].T @ axes
    floor = shrinkage * energy.mean()
    # Directions of zeros change nothing, and let the folds of one data set share a program.
    padding = -len(within) % SHARED_MULTIPLE
    whitening = Preconditioner(
        np.pad(directions, [(0, padding), (0, 0)]),
        np.pad(1 - (1 + within / floor) ** -0.5, (0, padding)),
    )
    weights = whitening.apply(_directions(whitening.apply(means), directions, d))
    # Shrinking is to keep the covariance's trace, as it does in LDA.
    kept = (within.sum() + _NO_VARIANCE * floor) / (within.sum() + width * floor)
    noise = float(np.sqrt(kept * floor / n))
    n_free = float(np.sum(within / (within + floor)))
    return Discriminant(weights, whitening, float(shrinkage), noise, n_free)
