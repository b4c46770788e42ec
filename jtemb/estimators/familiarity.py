"""What a model keeps of its items' features, and how unlike them a new item is."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy.special import ndtr
from sklearn.base import BaseEstimator
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.extmath import randomized_svd

from jtemb.run.calibration import Trial, spread
from jtemb.run.rows import Rows

FLAGGED_SHARE = 0.05
_SEARCHED_COLUMNS = 128
_NARROW, _KEPT_OF_NARROW, _KEPT_OF_WIDE = 1024, 512, 256
_SAMPLE_ROWS = 4096
_MOST_REFERENCES = 20_000
_MOST_HELD = 2000
_NEAREST, _AROUND = 3, 5
_STRONG_COLUMNS, _FEWEST_FOR_PLAINNESS = 32, 500
# Distances are in typical lengths, and their logarithms have floors for data that repeats itself.
_LEAST_DISTANCE, _LEAST_DEVIATION = 0.01, 0.02
_LARGEST = 6e4


def _nearest(queries: np.ndarray, stored: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    search = NearestNeighbors(n_neighbors=min(k, len(stored)), algorithm="brute")
    distances, found = search.fit(stored).kneighbors(queries)
    return distances, found


def _placed(sketches: np.ndarray, stored: bool) -> np.ndarray:
    """What is left out of two sketches is taken to lie at right angles."""
    rows = sketches.astype(np.float32)
    kept = min(_SEARCHED_COLUMNS, rows.shape[1] - 1)
    rest = np.linalg.norm(rows[:, kept:], axis=1, keepdims=True)
    return np.hstack([rows[:, :kept], rest * stored, rest * (not stored)])


def _spacing(sketches: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The mean distance from each sketch, which is one of `among`, to its nearest others."""
    distances = _nearest(_placed(sketches, False), _placed(among, True), _NEAREST + 1)[0]
    return np.asarray(distances[:, min(1, len(among) - 1) :].mean(axis=1))


class Familiarity(BaseEstimator):
    """A sketch of each item's features: their strongest directions, and the length of the rest.

    An embedding drops whatever does not tell classes apart, so the sketches serve wherever that
    matters: unfamiliar items, audits and near-duplicates. `jtemb.calibrate` makes one.
    """

    def fit(self, X: Any, labelled: np.ndarray, mean: np.ndarray, scale: np.ndarray) -> Self:
        """`labelled` are the stored rows' numbers, by class. `mean` and `scale` are the map's."""
        rows = Rows.of(X, mean, scale)
        sample = rows.read(np.arange(0, len(rows), 1 + len(rows) // _SAMPLE_ROWS), np.float32)
        sample = sample.reshape(len(sample), -1)
        lengths = np.linalg.norm(sample, axis=1)
        self.unit_ = float(np.median(lengths) or lengths.max() or 1)
        self.mean_, self.scale_, self.components_ = mean, scale * self.unit_, None
        if rows.width > _SEARCHED_COLUMNS:
            count = min(_KEPT_OF_NARROW if rows.width <= _NARROW else _KEPT_OF_WIDE, *sample.shape)
            tame = sample / np.maximum(lengths / (10 * self.unit_), 1)[:, None]
            self.components_ = randomized_svd(tame, count, n_iter=1, random_state=0)[2].astype("e")
        self.sketches_ = self.sketch(X)
        self.references_ = np.sort(labelled[:: 1 + len(labelled) // _MOST_REFERENCES])
        references = self.sketches_[self.references_]
        self.spacing_ = _spacing(references, references)
        return self

    def sketch(self, X: Any) -> np.ndarray:
        """A row of 16-bit numbers for each item. The last is the length of what the rest omit."""
        axes = None if self.components_ is None else self.components_.astype(np.float32).T
        rows, parts = Rows.of(X, self.mean_, self.scale_), []
        for start in range(0, len(rows), 256):
            block = rows.read(np.arange(start, min(start + 256, len(rows))), np.float32)
            block = block.reshape(len(block), -1).clip(-_LARGEST, _LARGEST)
            kept = block if axes is None else block @ axes
            rest = np.sqrt((np.sum(block**2, axis=1) - np.sum(kept**2, axis=1)).clip(min=0))
            parts.append(np.c_[kept, rest].clip(-_LARGEST, _LARGEST).astype(np.float16))
        return np.vstack(parts)

    def add(self, sketches: np.ndarray, labelled: np.ndarray) -> None:
        """More items, of which those at the places `labelled` are stored."""
        self.sketches_ = np.vstack([self.sketches_, sketches])
        self.refer_to(len(self.sketches_) - len(sketches) + labelled)

    def refer_to(self, rows: np.ndarray) -> None:
        if len(rows := np.setdiff1d(rows, self.references_)):
            self.references_ = np.append(self.references_, rows)
            spacing = _spacing(self.sketches_[rows], self.sketches_[self.references_])
            self.spacing_ = np.append(self.spacing_, spacing)

    def _signs(
        self, sketches: np.ndarray, points: np.ndarray, stored: np.ndarray, rows: Any = None
    ) -> np.ndarray:
        """Four logarithms an item, each larger for a stranger one. `rows` limits the references."""
        references = self.sketches_[self.references_ if rows is None else rows]
        distances, found = _nearest(_placed(sketches, False), _placed(references, True), _AROUND)
        if rows is None:
            around = self.spacing_[found]
        else:
            needed, places = np.unique(found, return_inverse=True)
            around = _spacing(references[needed], references)[places.reshape(found.shape)]
        apart = _nearest(points, stored, _NEAREST)[0].mean(axis=1) / spread(stored) ** 0.5
        lengths = (distances[:, :_NEAREST].mean(axis=1), around.mean(axis=1), apart)
        distance, spacing, embedded = np.log(np.add(lengths, _LEAST_DISTANCE))
        # Among varied photographs, foreign images are not far but plain: few directions hold them.
        energy = sketches.astype(np.float32) ** 2 + 1e-12
        plainness = -np.log(energy[:, _STRONG_COLUMNS:].sum(axis=1) / energy.sum(axis=1) + 1e-6)
        if self.components_ is None or not self.counts_plainness_:
            plainness[:] = 0
        signs = np.stack([distance, distance - spacing, embedded, plainness], axis=1)
        if rows is None:
            # A stored item is familiar, however far it lies from the others.
            for column in found.T:
                gaps = np.linalg.norm(sketches.astype(np.float32) - references[column], axis=1)
                signs[gaps < _LEAST_DISTANCE] = -np.inf
        return signs

    def _strangeness(self, signs: np.ndarray) -> np.ndarray:
        return np.asarray(np.linalg.norm(((signs - self.usual_) / self.deviation_).clip(0), axis=1))

    def calibrate(self, folds: Sequence[tuple[np.ndarray, np.ndarray, Trial]]) -> Self:
        """Each fold has the row numbers trained on, those held out, and their points."""
        # Among few items, each bends the strong directions towards itself.
        self.counts_plainness_, parts = len(self.references_) >= _FEWEST_FOR_PLAINNESS, []
        for train, held, trial in folds:
            some, rows = slice(None, None, 1 + len(held) // _MOST_HELD), self.references_
            if not np.isin(rows, train).any():
                rows = train
            sketches, rows = self.sketches_[held[some]], np.intersect1d(rows, train)
            parts.append(self._signs(sketches, trial.points[some], trial.known, rows))
        signs = np.vstack(parts)
        low, self.usual_, high = np.quantile(signs, ndtr([-1, 0, 1]), axis=0)
        self.deviation_ = np.maximum((high - low) / 2, _LEAST_DEVIATION)
        scores = self._strangeness(signs)
        # Weibull's positions are those at which a new item passes the quantile as often as asked.
        self.threshold_ = max(1.0, float(np.quantile(scores, 1 - FLAGGED_SHARE, method="weibull")))
        return self

    def strangeness(
        self, sketches: np.ndarray, points: np.ndarray, stored: np.ndarray
    ) -> np.ndarray:
        """Over 1 for an unfamiliar item. `points` and `stored` are in the embedding."""
        return self._strangeness(self._signs(sketches, points, stored)) / self.threshold_
