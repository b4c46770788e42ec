"""How unlike the stored items a new one is, from short sketches of their features."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy.special import ndtr
from sklearn.base import BaseEstimator
from sklearn.neighbors import NearestNeighbors

from jtemb.classify.calibration import spread
from jtemb.classify.voting import Trial
from jtemb.core.hardware import products_in
from jtemb.features.axes import principal_axes
from jtemb.run.keys import host_key
from jtemb.run.rows import Rows

FLAGGED_SHARE = 0.05
_COLUMNS = 128
_MOST_REFERENCES = 20_000
_MOST_HELD = 2000
_NEAREST, _AROUND = 3, 5
_STRONG_COLUMNS, _FEWEST_FOR_PLAINNESS = 32, 500
# Distances are in typical lengths, and their logarithms have floors for data that repeats itself.
_LEAST_DISTANCE, _LEAST_DEVIATION = 0.01, 0.02
_LARGEST = 6e4


def _nearest(queries: np.ndarray, stored: np.ndarray, k: int) -> Any:
    search = NearestNeighbors(n_neighbors=min(k, len(stored)), algorithm="brute")
    return search.fit(stored).kneighbors(queries)


def _placed(sketches: np.ndarray, stored: bool) -> np.ndarray:
    """What is left out of two sketches is taken to lie at right angles."""
    rows = sketches.astype(np.float32)
    kept = min(_COLUMNS, rows.shape[1] - 1)
    rest = np.linalg.norm(rows[:, kept:], axis=1, keepdims=True)
    return np.hstack([rows[:, :kept], rest * stored, rest * (not stored)])


class Familiarity(BaseEstimator):
    """A sketch is an item's features in their strongest directions, and the length of the rest.

    An embedding drops whatever does not tell classes apart, and a foreign item may differ in just
    that. Where a model may keep no sketches, the distance in the embedding is all that counts.
    """

    def fit(self, X: Any, mean: np.ndarray, scale: np.ndarray) -> Self:
        """`mean` and `scale` are the map's."""
        rows = Rows.of(X, mean, scale)
        lengths = np.concatenate([(block * block).sum(axis=1) ** 0.5 for _, block in rows.blocks()])
        unit = float(np.median(lengths) or lengths.max() or 1)
        self.mean_, self.scale_, self.components_ = mean, scale * unit, None
        if rows.width > _COLUMNS:
            tame = rows.subset(np.flatnonzero(lengths <= 10 * unit))
            self.components_ = principal_axes(host_key(0), tame, _COLUMNS)[0].astype("e")
        return self

    def sketch(self, X: Any) -> np.ndarray:
        """A row of 16-bit numbers for each item. The last is the length of what the rest omit."""
        axes = None if self.components_ is None else self.components_.astype(np.float32).T
        parts = []
        for _, block in Rows.of(X, self.mean_, self.scale_).blocks():
            block = block.clip(-_LARGEST, _LARGEST).astype(np.float32, copy=False)
            with products_in("highest"):
                kept = block if axes is None else block @ axes
            rest = ((block**2).sum(axis=1) - (kept**2).sum(axis=1)).clip(min=0) ** 0.5
            parts.append(np.c_[kept, rest].clip(-_LARGEST, _LARGEST).astype(np.float16))
        return np.vstack(parts)

    def _signs(self, points: np.ndarray, known: np.ndarray, sketches: Any, stored: Any) -> Any:
        """Four logarithms an item, each larger for a stranger one, and whether it is stored."""
        apart = _nearest(points, known, _NEAREST)[0] / spread(known) ** 0.5
        signs, gaps = np.zeros((len(points), 4)), apart[:, 0] * 100
        signs[:, 2] = np.log(apart.mean(axis=1) + _LEAST_DISTANCE)
        if sketches is not None:
            stored = stored[:: 1 + len(stored) // _MOST_REFERENCES]
            among = _placed(stored, True)
            distances, found = _nearest(_placed(sketches, False), among, _AROUND)
            needed, places = np.unique(found, return_inverse=True)
            around = _nearest(_placed(stored[needed], False), among, _NEAREST + 1)[0]
            around = around[:, min(1, len(among) - 1) :].mean(axis=1)[places.reshape(found.shape)]
            signs[:, 0] = np.log(distances[:, :_NEAREST].mean(axis=1) + _LEAST_DISTANCE)
            signs[:, 1] = signs[:, 0] - np.log(around.mean(axis=1) + _LEAST_DISTANCE)
            wide = sketches.astype(np.float32)
            gaps = np.min([np.linalg.norm(wide - stored[x], axis=1) for x in found.T], axis=0)
            if self.counts_plainness_ and self.components_ is not None:
                # Among varied photographs, foreign images are not far but plain.
                energy = wide**2 + 1e-12
                signs[:, 3] = -np.log(energy[:, _STRONG_COLUMNS:].sum(1) / energy.sum(1) + 1e-6)
        return signs, gaps < _LEAST_DISTANCE

    def _strangeness(self, signs: np.ndarray) -> np.ndarray:
        return np.asarray(np.linalg.norm(((signs - self.usual_) / self.deviation_).clip(0), axis=1))

    def calibrate(self, trials: Sequence[Trial], sketches: np.ndarray | None) -> Self:
        # Among few items, each bends the strong directions towards itself.
        labelled, parts = np.union1d(trials[0].train, np.hstack([x.held for x in trials])), []
        self.counts_plainness_ = len(labelled) >= _FEWEST_FOR_PLAINNESS
        for train, held, known, points in trials:
            some = slice(None, None, 1 + len(held) * len(trials) // _MOST_HELD)
            sides = (None, None) if sketches is None else (sketches[held[some]], sketches[train])
            parts.append(self._signs(points[some], known, *sides)[0])
        low, self.usual_, high = np.quantile(signs := np.vstack(parts), ndtr([-1, 0, 1]), axis=0)
        self.deviation_ = np.maximum((high - low) / 2, _LEAST_DEVIATION)
        scores = self._strangeness(signs)
        # Weibull's positions are those at which a new item passes the quantile as often as asked.
        self.threshold_ = max(1.0, float(np.quantile(scores, 1 - FLAGGED_SHARE, method="weibull")))
        return self

    def allow_for_joining(self, trials: Sequence[Trial], joined: np.ndarray) -> None:
        """Rows that are neighbours in one member are farther apart in the mean of all."""

        def spacing(points: np.ndarray) -> float:
            some = points[:: 1 + len(points) * len(trials) // _MOST_HELD]
            apart = _nearest(some, points, _NEAREST + 1)[0][:, 1:] / spread(points) ** 0.5
            return float(np.median(np.log(apart.mean(axis=1) + _LEAST_DISTANCE)))

        self.usual_[2] += np.mean([spacing(joined[x.train]) - spacing(x.known) for x in trials])

    def strangeness(self, points: np.ndarray, known: np.ndarray, sketches: Any, stored: Any) -> Any:
        """Over 1 for an unfamiliar item. A stored one is familiar, however far from the others."""
        signs, is_stored = self._signs(points, known, sketches, stored)
        return ~is_stored * self._strangeness(signs) / self.threshold_
