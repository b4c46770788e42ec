"""How unlike the stored items a new one is, from its point and a short sketch of its features.

An embedding drops whatever does not tell classes apart, and a foreign item may differ in just that.
Where a model may keep no sketches, the distance in the embedding is all that counts.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from jtemb.classify.calibration import spread
from jtemb.classify.cross_fit import Fold, thinned
from jtemb.core.hardware import products_in
from jtemb.features.axes import principal_axes
from jtemb.run.index import MOST_EXACT, Index
from jtemb.run.keys import host_key
from jtemb.run.rows import Matrix, Rows

FLAGGED_SHARE = 0.05
_COLUMNS, _STRONG_COLUMNS = 128, 32
_MOST_REFERENCES = 20_000
_MOST_HELD = 2000
_NEAREST, _AROUND = 3, 5
_ITEMS_FOR_PLAINNESS = 500
# Distances are in typical lengths, and their logarithms have floors for data that repeats itself.
_LEAST_DISTANCE, _LEAST_DEVIATION = 0.01, 0.02
_LARGEST = 6e4
_IN_THE_EMBEDDING = 2


@dataclass(frozen=True, eq=False)
class Sketcher:
    """A sketch is an item's features in their strongest directions, and the length of the rest.

    `axes` is None where the features are so few that all are kept.
    """

    mean: np.ndarray
    scale: np.ndarray
    axes: np.ndarray | None

    def sketch(self, features: Matrix) -> np.ndarray:
        parts = []
        for _, block in Rows.of(features, self.mean, self.scale).blocks():
            block = block.clip(-_LARGEST, _LARGEST).astype(np.float32, copy=False)
            with products_in("highest"):
                kept = block if self.axes is None else block @ self.axes.astype(np.float32).T
            rest = ((block**2).sum(axis=1) - (kept**2).sum(axis=1)).clip(min=0) ** 0.5
            parts.append(np.c_[kept, rest].clip(-_LARGEST, _LARGEST).astype(np.float16))
        return np.vstack(parts)


def fit_sketcher(features: Matrix, mean: np.ndarray, scale: np.ndarray) -> Sketcher:
    """`mean` and `scale` are the map's. A typical sketch gets the length 1."""
    rows, axes = Rows.of(features, mean, scale), None
    lengths = np.concatenate([(block * block).sum(axis=1) ** 0.5 for _, block in rows.blocks()])
    unit = float(np.median(lengths) or lengths.max() or 1)
    if rows.width > _COLUMNS:
        inliers = rows.subset(np.flatnonzero(lengths <= 10 * unit))
        axes = principal_axes(host_key(0), inliers, _COLUMNS)[0].astype(np.float16)
    return Sketcher(mean, scale * unit, axes)


class Placed(NamedTuple):
    """Items' points, and their sketches if the model keeps any."""

    points: np.ndarray
    sketches: np.ndarray | None


def _nearest(queries: np.ndarray, stored: Index, k: int) -> tuple[np.ndarray, np.ndarray]:
    return stored.nearest(queries, min(k, stored.n))


def _log_mean(distances: np.ndarray) -> np.ndarray:
    return np.asarray(np.log(distances.mean(axis=1) + _LEAST_DISTANCE))


def _with_rest_apart(sketches: np.ndarray, *, stored: bool) -> np.ndarray:
    """What is left out of a stored and a new sketch is taken to lie at right angles."""
    rows = sketches.astype(np.float32)
    kept = min(_COLUMNS, rows.shape[1] - 1)
    rest = np.linalg.norm(rows[:, kept:], axis=1, keepdims=True)
    columns = [rest, np.zeros_like(rest)] if stored else [np.zeros_like(rest), rest]
    return np.hstack([rows[:, :kept], *columns])


def _plainness(sketches: np.ndarray) -> np.ndarray:
    """Among varied photographs, foreign images are not far but plain: they lack weak directions."""
    if sketches.shape[1] <= _STRONG_COLUMNS + 1:
        return np.zeros(len(sketches))
    energy = sketches.astype(np.float32) ** 2 + 1e-12
    return np.asarray(-np.log(energy[:, _STRONG_COLUMNS:].sum(axis=1) / energy.sum(axis=1) + 1e-6))


@dataclass(frozen=True, eq=False)
class References:
    """The stored items that a new one is compared with: their points, and `rows` of `sketches`."""

    points: Index
    sketches: np.ndarray | None
    rows: np.ndarray

    @cached_property
    def unit(self) -> float:
        return float(spread(self.points.read(slice(None))) ** 0.5)

    @cached_property
    def lacks_sketch(self) -> np.ndarray:
        if self.sketches is None:
            return np.zeros(len(self.rows), bool)
        return np.asarray(np.isnan(self.sketches[self.rows, 0]))

    @cached_property
    def some_sketches(self) -> tuple[np.ndarray, Index]:
        assert self.sketches is not None
        rows = self.rows[~self.lacks_sketch]
        known = np.asarray(self.sketches[rows[:: 1 + len(rows) // _MOST_REFERENCES]])
        return known, Index.of(_with_rest_apart(known, stored=True))


def _signs(new: Placed, stored: References) -> tuple[np.ndarray, np.ndarray]:
    """Four logarithms an item, each larger for a stranger one, and whether it is a stored one."""
    apart = _nearest(new.points, stored.points, _NEAREST)[0] / stored.unit
    if new.sketches is None or stored.sketches is None:
        signs = np.zeros((len(apart), 4))
        signs[:, _IN_THE_EMBEDDING] = _log_mean(apart)
        return signs, apart[:, 0] < _LEAST_DISTANCE**2
    known, references = stored.some_sketches
    distances, found = _nearest(_with_rest_apart(new.sketches, stored=False), references, _AROUND)
    needed, places = np.unique(found, return_inverse=True)
    spacings, _ = _nearest(_with_rest_apart(known[needed], stored=False), references, _NEAREST + 1)
    spacings = spacings[:, min(1, len(known) - 1) :].mean(axis=1)[places.reshape(found.shape)]
    far = _log_mean(distances[:, :_NEAREST])
    signs = np.c_[far, far - _log_mean(spacings), _log_mean(apart), _plainness(new.sketches)]
    gaps = [np.linalg.norm(new.sketches.astype(np.float32) - known[x], axis=1) for x in found.T]
    return signs, np.min(gaps, axis=0) < _LEAST_DISTANCE


@dataclass(frozen=True, eq=False)
class Familiarity:
    """Each sign's `usual` size among held-out items, and how much its excess over that weighs."""

    sketcher: Sketcher | None
    usual: np.ndarray
    weights: np.ndarray

    def strangeness(self, new: Placed, stored: References) -> np.ndarray:
        """Over 1 for an unfamiliar item. A stored one is familiar, however far from the others."""
        signs, is_stored = _signs(new, stored)
        if (lacking := stored.lacks_sketch).any():
            # Beside an item that was stored as a bare point, only the embedding can tell.
            beside = lacking[_nearest(new.points, stored.points, 1)[1][:, 0]]
            of_sketches = np.arange(signs.shape[1]) != _IN_THE_EMBEDDING
            signs = np.where(beside[:, None] & of_sketches, self.usual, signs)
        return np.where(is_stored, 0, _excess(signs, self.usual, self.weights))


def _excess(signs: np.ndarray, usual: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.asarray(np.linalg.norm(((signs - usual) * weights).clip(0), axis=1))


def _distances_within(points: np.ndarray, stand_ins: np.ndarray | None, n_asked: int) -> np.ndarray:
    """The sign in the embedding for some of these points, against the others or their stand-ins."""
    some = points[:: 1 + len(points) // n_asked]
    known, n_own = (points, 1) if stand_ins is None else (stand_ins, 0)
    apart = _nearest(some, Index.of(known), _NEAREST + n_own)[0][:, n_own:]
    return _log_mean(apart / spread(known) ** 0.5)


def _allowance(folds: Sequence[Fold], points: np.ndarray, stand_ins: np.ndarray | None) -> float:
    """How much farther apart the training rows lie in the mean of all members than in one."""
    in_one, in_all, n_asked = [], [], _MOST_HELD // len(folds)
    for fold in folds:
        rows = fold.train[:: 1 + len(fold.train) // MOST_EXACT]
        own = None if fold.stand_ins is None else fold.stand_ins.points
        in_one.append(_distances_within(fold.points[rows], own, n_asked))
        in_all.append(_distances_within(points[rows], stand_ins, n_asked))
    # The bar lies among the farthest rows, and these move less than the usual ones.
    before, after = np.quantile([np.hstack(in_one), np.hstack(in_all)], 1 - FLAGGED_SHARE, axis=1)
    # Training rows are no ground for a stricter bar than the held-out ones set.
    return max(0.0, float(after - before))


def fit_familiarity(
    folds: Sequence[Fold],
    stored: Placed,
    sketcher: Sketcher | None,
    stand_ins: np.ndarray | None = None,
) -> Familiarity:
    """Set the bar that 95% of the held-out items stay under.

    `stand_ins` are the points that the model will keep in place of its items.
    """
    parts = []
    for fold in thinned(folds, _MOST_HELD):
        if fold.stand_ins is None:
            known = References(Index.of(fold.train_points), stored.sketches, fold.train)
        else:
            known = References(Index.of(fold.stand_ins.points), None, fold.train)
        sketches = None if stored.sketches is None else stored.sketches[fold.held]
        parts.append(_signs(Placed(fold.held_points, sketches), known)[0])
    signs = np.vstack(parts)
    low, usual, high = np.quantile(signs, ndtr([-1, 0, 1]), axis=0)
    weights = 1 / np.maximum((high - low) / 2, _LEAST_DEVIATION)
    # Among few items, each bends the strong directions towards itself, and so seems plain.
    has_weak_directions = sketcher is not None and sketcher.axes is not None
    weights[-1] *= (
        min(1, len(stored.points) / _ITEMS_FOR_PLAINNESS) ** 2 if has_weak_directions else 0
    )
    # Weibull's positions are those at which a new item passes the quantile as often as asked.
    bar = np.quantile(_excess(signs, usual, weights), 1 - FLAGGED_SHARE, method="weibull")
    if folds[0].whole is not None:
        usual[_IN_THE_EMBEDDING] += _allowance(folds, stored.points, stand_ins)
    return Familiarity(sketcher, usual, weights / max(1.0, float(bar)))
