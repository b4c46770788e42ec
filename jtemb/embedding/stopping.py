"""What early stopping watches: held-out rows' objective, k-NN error or likelihood."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from sklearn.metrics import euclidean_distances

from jtemb.classify.choosing import usable_ks
from jtemb.classify.voting import knn_accuracies
from jtemb.core.batches import Batch, Shuffle
from jtemb.core.distances import Distance, squared_distances
from jtemb.core.kernels import log_of
from jtemb.core.loss import Loss, PairLoss, Params
from jtemb.core.numerics import example_rows
from jtemb.core.targets import as_target
from jtemb.run import devices
from jtemb.run.batches import Feed, Labeled
from jtemb.run.keys import host_key
from jtemb.run.rows import Rows
from jtemb.run.schedules import Schedule

_MOST_HELD, _MOST_KNOWN, _ROWS_AT_ONCE = 1000, 2000, 32
# The likelihood is taken on a tenth of so many held rows.
MOST_FLATTERED = 10 * _MOST_HELD
_N_POWERS = 4
_GOLDEN = (5**0.5 - 1) / 2
Score = Callable[[np.ndarray], float]
"""Of some of the held rows, given by their places. Lower is better."""


@jax.jit
def _loss_of_points(loss: Loss, batch: Batch, params: Params) -> Array:
    return loss(batch._replace(z=batch.x), params)


def _mean_loss(embedded: Labeled, params: Params, loss: Loss) -> float:
    """The objective on embedded points, as the mean over fixed minibatches of at most 3,000."""
    feed = Feed(Schedule().sampler(embedded), embedded)
    batches = [feed.data]
    if not (isinstance(feed.sampler, Shuffle) and feed.sampler.in_place):
        key, epoch = devices.copy_to_all((jax.random.key_data(host_key(0)), 0))
        batches = [batch for _, batch in feed.minibatches(key, epoch)]
    own = params._replace(weights=None)
    return float(np.mean([float(_loss_of_points(loss, batch, own)) for batch in batches]))


def _sample(data: Labeled, most: int) -> Labeled:
    return data.subset(example_rows(len(data), min(len(data), most)))


def _surprises(log_k: np.ndarray, alike: np.ndarray) -> np.ndarray:
    """Minus the log of the share of each point's kernel that lies on `alike` known points.

    Trained points are too sure of themselves, so there is a row for each of the kernel's powers
    1/4, 1/2, 1 and 2.
    """
    kernel = np.exp((log_k - log_k.max(axis=1, keepdims=True)).clip(-40) / 4)
    # A share far below chance is a wrong label, which must not favour the map that errs with it.
    floor, surprises = 0.2 * alike.mean(axis=1) + 1e-3, []
    for _ in range(_N_POWERS):
        shares = np.einsum("ij,ij->i", kernel, alike) / kernel.sum(axis=1)
        surprises.append(-np.log(shares + floor))
        kernel *= kernel
    return np.array(surprises)


def in_first_half(rows: np.ndarray) -> np.ndarray:
    """Halves row numbers evenly, whatever period their labels have."""
    return rows * _GOLDEN % 1 < 0.5


class _Best(NamedTuple):
    score: float
    weights: Any


class Validator:
    """A score of `held` that is lower for better weights. `points_of(rows, weights)` embeds.

    The best of many epochs flatters the rows that chose it. So with `by_halves`, each half of those
    rows also picks its own weights, which can then answer the other half.
    """

    def __init__(
        self,
        points_of: Callable[[Rows, Any], np.ndarray],
        trained: Labeled,
        held: Labeled,
        loss: Loss,
        stop_on: str,
        by_halves: bool,
        distance: Distance = "euclidean",
    ) -> None:
        if stop_on == "accuracy" and not trained.has_classes:
            raise ValueError("stop_on='accuracy' needs classes for y.")
        if stop_on == "likelihood":
            held, trained = _sample(held, _MOST_HELD), _sample(trained, _MOST_KNOWN)
            alike = as_target(held.labels).similarity(as_target(trained.labels))
            self.alike = np.asarray(alike, np.float32).clip(0)
        self.points_of, self.trained, self.held = points_of, trained, held
        self.loss, self.stop_on, self.distance = loss, stop_on, distance
        first = in_first_half(np.asarray(held.rows.index))
        self.halves = [np.flatnonzero(first), np.flatnonzero(~first)] if by_halves else []
        self.best_by_half = [_Best(np.inf, None) for _ in self.halves]

    def __call__(self, params: Params) -> float:
        scoring = {"objective": self._loss, "likelihood": self._surprise, "accuracy": self._error}
        score = scoring[self.stop_on](params, self.points_of(self.held.rows, params.weights))
        for number, half in enumerate(self.halves):
            own = score(half) if len(half) else np.inf
            # A half with nothing to judge by takes the latest.
            if not own > self.best_by_half[number].score:
                self.best_by_half[number] = _Best(own, params.weights)
        return score(np.arange(len(self.held)))

    def _loss(self, params: Params, points: np.ndarray) -> Score:
        embedded = Labeled(Rows.of(points), self.held.labels)
        return lambda at: _mean_loss(embedded.subset(at), params, self.loss)

    def _surprise(self, params: Params, points: np.ndarray) -> Score:
        known = self.points_of(self.trained.rows, params.weights)
        if self.distance == "euclidean":
            squared = euclidean_distances(points, known, squared=True).astype(np.float32)
        else:
            squared = np.asarray(squared_distances(points, known, self.distance))
        kernel = self.loss.kernel if isinstance(self.loss, PairLoss) else "t"
        alpha = float(np.exp(devices.to_host(params.log_alpha)))
        # A few rows at a time stay in the cache.
        blocks = (slice(at, at + _ROWS_AT_ONCE) for at in range(0, len(points), _ROWS_AT_ONCE))
        surprises = np.hstack(
            [
                _surprises(np.asarray(log_of(kernel, squared[x], alpha)), self.alike[x])
                for x in blocks
            ]
        )
        return lambda at: float(surprises[:, at].mean(axis=1).min())

    def _error(self, params: Params, points: np.ndarray) -> Score:
        known, labels = self.points_of(self.trained.rows, params.weights), self.trained.labels

        def error(at: np.ndarray) -> float:
            # One k would give a few held-out rows many tied epochs.
            ks = usable_ks(labels)
            by_k = knn_accuracies(
                points[at], self.held.labels[at], known, labels, ks, self.distance
            )
            return 1 - float(np.mean(list(by_k.values())))

        return error
