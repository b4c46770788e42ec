"""What early stopping watches: held-out rows' objective, k-NN error or likelihood."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from sklearn.metrics import euclidean_distances

from jtemb.classify.voting import knn_accuracies, usable_ks
from jtemb.core.batches import Batch
from jtemb.core.loss import Loss, Params
from jtemb.core.numerics import example_rows
from jtemb.core.targets import as_target
from jtemb.run import devices
from jtemb.run.batches import Feed, Labeled
from jtemb.run.keys import host_key
from jtemb.run.rows import Rows
from jtemb.run.schedules import Schedule

_MOST_HELD, _MOST_KNOWN = 1000, 2000
_GOLDEN = (5**0.5 - 1) / 2


@jax.jit
def _loss_of_points(loss: Loss, batch: Batch, params: Params) -> Array:
    return loss(batch._replace(z=batch.x), params)


def validation_loss(points: np.ndarray, labels: Any, params: Params, loss: Loss) -> float:
    """The objective on embedded points, as the mean over fixed minibatches of at most 3,000."""
    data = Labeled(Rows.of(points), labels)
    feed, own = Feed(Schedule().sampler(data), data), params._replace(weights=None)
    fixed = devices.copy_to_all((jax.random.key_data(host_key(0)), 0))
    whole = getattr(feed.sampler, "in_place", False)
    batches = [feed.data] if whole else (batch for _, batch in feed.minibatches(*fixed))
    return float(np.mean([float(_loss_of_points(loss, batch, own)) for batch in batches]))


def _sample(data: Labeled, most: int) -> Labeled:
    return data.subset(example_rows(len(data), min(len(data), most)))


def _surprises(points: np.ndarray, known: np.ndarray, alike: np.ndarray, alpha: Any) -> np.ndarray:
    """Minus the log of the share of each point's kernel that lies on `alike` known points.

    Trained points are too sure of themselves, so there is a row for each of several powers of it.
    """
    squared = euclidean_distances(points, known, squared=True).astype(np.float32)
    log_k = -squared if alpha is None else -(alpha + 1) / 2 * np.log(1 + squared / alpha)
    kernel, scores = np.exp((log_k - log_k.max(axis=1, keepdims=True)).clip(-40) / 4), []
    # A share far below chance is a wrong label, which must not favour the map that errs with it.
    floor = 0.2 * alike.mean(axis=1) + 1e-3
    for _ in range(4):
        shares = np.einsum("ij,ij->i", kernel, alike) / kernel.sum(axis=1)
        scores.append(-np.log(shares + floor))
        kernel *= kernel
    return np.array(scores)


def in_first_half(rows: np.ndarray) -> np.ndarray:
    """Halves row numbers evenly, whatever period their labels have."""
    return rows * _GOLDEN % 1 < 0.5


class Validator:
    """A score of `held` that is lower for better weights. `points_of(rows, weights)` embeds.

    The best of many epochs flatters the rows that chose it. If `halved`, `chosen` therefore keeps
    the weights that are best for each half of them, by which the other half can be answered.
    """

    def __init__(
        self,
        points_of: Callable[[Rows, Any], np.ndarray],
        data: Labeled,
        held: Labeled,
        loss: Loss,
        stop_on: str,
        halved: bool,
    ) -> None:
        if stop_on == "accuracy" and not data.has_classes:
            raise ValueError("stop_on='accuracy' needs classes for y.")
        if stop_on == "likelihood":
            held, data = _sample(held, _MOST_HELD), _sample(data, _MOST_KNOWN)
            alike = as_target(held.labels).similarity(as_target(data.labels))
            self.alike = np.asarray(alike, "f").clip(0)
        self.points_of, self.data, self.held = points_of, data, held
        self.loss, self.stop_on, self.parts = loss, stop_on, [np.arange(len(held))]
        if halved:
            first = in_first_half(np.asarray(held.rows.index))
            self.parts += [np.flatnonzero(first), np.flatnonzero(~first)]
        self.chosen: list[tuple[float, Any]] = [(np.inf, None)] * (len(self.parts) - 1)

    def __call__(self, params: Params) -> float:
        score = self._scoring(params)
        whole, *halves = (score(part) if len(part) else np.inf for part in self.parts)
        for number, half in enumerate(halves):
            # A half with nothing to judge by takes the latest.
            if not half > self.chosen[number][0]:
                self.chosen[number] = half, params.weights
        return whole

    def _scoring(self, params: Params) -> Callable[[np.ndarray], float]:
        """The score of any of the held rows."""
        points, held = self.points_of(self.held.rows, params.weights), self.held
        if self.stop_on == "objective":
            return lambda at: validation_loss(points[at], held.subset(at).labels, params, self.loss)
        known, labels = self.points_of(self.data.rows, params.weights), self.data.labels
        if self.stop_on == "likelihood":
            alpha = float(np.exp(devices.to_host(params.log_alpha)))
            is_t = getattr(self.loss, "kernel", "t") == "t"
            surprises = _surprises(points, known, self.alike, alpha if is_t else None)
            return lambda at: float(surprises[:, at].mean(axis=1).min())

        def error(at: np.ndarray) -> float:
            # One k would give a few held-out rows many tied epochs.
            by_k = knn_accuracies(points[at], held.labels[at], known, labels, usable_ks(labels))
            return 1 - float(np.mean(list(by_k.values())))

        return error
