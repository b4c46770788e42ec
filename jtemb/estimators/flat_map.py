"""A plane in which each item lies in the region of the class that the model gives it."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import Pipeline

from jtemb.estimators.answers import votes
from jtemb.estimators.embedding import TEmbedding
from jtemb.estimators.neighbors import NeighborClassifier, NeighborRegressor
from jtemb.run.callbacks import Hooks

_NETWORK: dict[str, Any] = {
    "hidden_layers": (128, 128),
    "learn_alpha": False,
    "dropout": 0.0,
    "max_epochs": 12,
    "learning_rate": 0.01,
    "standardize": False,
}
_N_POINTS = 8000
_REAL_SHARE = 0.15
_MIXTURE = (1, 0.6, 0.6, 0.6, 0.6, 0.6)
_NOISE = 0.6
# The share of the way to a region's border that a point may go, which leaves gaps between classes.
_REACH = 0.85
_OPENING = 0.8


def _strays(rng: np.random.Generator, points: np.ndarray) -> np.ndarray:
    """Stored points and their mixtures: training collapses a class, and new items fall between."""
    drawn = points[rng.integers(len(points), size=(len(_MIXTURE), _N_POINTS))]
    mixed = (rng.dirichlet(_MIXTURE, _N_POINTS).T[..., None] * drawn).sum(axis=0)
    mixed += rng.normal(size=mixed.shape) * rng.random((_N_POINTS, 1)) * _NOISE * points.std(axis=0)
    return np.where(rng.random((_N_POINTS, 1)) < _REAL_SHARE, drawn[0], mixed).astype(np.float32)


class ClassPlane(TransformerMixin, BaseEstimator):
    """From an embedding to two dimensions.

    A small network lays out the classes, and leans each point towards those that it resembles. In
    a plane, the way between two classes often crosses a third. So each point is then drawn back
    to where the centre of its predicted class is the nearest.
    """

    def fit(self, neighbors: NeighborClassifier, seed: int, hooks: Hooks | None = None) -> Self:
        points, labels = neighbors.points_, neighbors.labels_
        strays = _strays(np.random.default_rng(seed), points)
        said = np.searchsorted(neighbors.classes_, votes(neighbors, strays, False)["label"])
        if len(np.unique(said)) < 2:
            strays, said = points, labels
        self.network_ = TEmbedding(2, random_state=seed, **_NETWORK).fit(strays, said, hooks=hooks)
        flat, self.neighbors_ = self.network_.transform(points), neighbors
        self.centres_ = np.array([np.median(flat[labels == n], axis=0) for n in np.unique(labels)])
        return self

    def transform(self, X: np.ndarray, predicted: np.ndarray | None = None) -> np.ndarray:
        """`predicted` are a later fit's answers. They prevail wherever the plane has the class."""
        flat, classes = self.network_.transform(X).astype(float), self.neighbors_.classes_
        said = np.searchsorted(classes, votes(self.neighbors_, X, False)["label"])
        if predicted is not None:
            numbers = pd.Index(classes).get_indexer(predicted)
            said = np.where(numbers < 0, said, numbers)
        for number in np.unique(said):
            centre, own = self.centres_[number], said == number
            offsets, ways = flat[own] - centre, self.centres_ - centre
            # A square root opens the tight middle of a class, so that its items can be told apart.
            half_gap = np.sort(np.linalg.norm(ways, axis=1))[min(1, len(ways) - 1)] / 2
            lengths = np.linalg.norm(offsets, axis=1, keepdims=True) + 1e-30
            offsets *= _OPENING * np.sqrt(half_gap / lengths)
            # How far each point is along the way to its region's border.
            shares = (2 * offsets @ ways.T / (np.sum(ways**2, axis=1) + 1e-30)).max(axis=1)
            shares = np.maximum(shares, 1e-9)[:, None] / _REACH
            flat[own] = centre + offsets * np.tanh(shares) / shares
        return np.asarray(flat, np.float32)


def flat_map(
    embedding: TEmbedding, neighbors: Any, seed: int, hooks: Hooks | None = None
) -> Pipeline:
    """From the `embedding`'s input to two dimensions, with neighbours there.

    Values get the embedding's two strongest directions.
    """
    points = neighbors.points_
    if isinstance(neighbors, NeighborRegressor):
        flat: Any = TEmbedding(2, objective="pca", standardize=False, random_state=seed).fit(points)
        there, targets = NeighborRegressor(random_state=0), neighbors.values_
    else:
        flat = ClassPlane().fit(neighbors, seed, hooks)
        there, targets = NeighborClassifier(random_state=0), neighbors.classes_[neighbors.labels_]
    there.fit(flat.transform(points), targets)
    return Pipeline([("measured", embedding), ("embedding", flat), ("neighbors", there)])
