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


def _surprise(points: np.ndarray, known: np.ndarray, alike: np.ndarray, alpha: Any) -> float:
    """Minus the mean log of the share of each point's kernel that lies on `alike` known points.

    Trained points are too sure of themselves, so the best of several powers of the kernel counts.
    """
    squared = euclidean_distances(points, known, squared=True).astype(np.float32)
    log_k = -squared if alpha is None else -(alpha + 1) / 2 * np.log(1 + squared / alpha)
    kernel, scores = np.exp((log_k - log_k.max(axis=1, keepdims=True)).clip(-40) / 4), []
    # A share far below chance is a wrong label, which must not favour the map that errs with it.
    floor = 0.2 * alike.mean(axis=1) + 1e-3
    for _ in range(4):
        shares = np.einsum("ij,ij->i", kernel, alike) / kernel.sum(axis=1)
        scores.append(-np.log(shares + floor).mean())
        kernel *= kernel
    return float(min(scores))


def validator(
    points_of: Callable[[Rows, Any], np.ndarray],
    data: Labeled,
    held: Labeled | None,
    loss: Loss,
    stop_on: str,
) -> Callable[[Params], float] | None:
    """A score of `held` that is lower for better weights. `points_of(rows, weights)` embeds."""
    if held is None:
        return None
    if stop_on == "accuracy" and not data.has_classes:
        raise ValueError("stop_on='accuracy' needs classes for y.")
    if stop_on == "likelihood":
        held, data = _sample(held, _MOST_HELD), _sample(data, _MOST_KNOWN)
        alike = np.asarray(as_target(held.labels).similarity(as_target(data.labels)), "f").clip(0)

    def score(params: Params) -> float:
        points = points_of(held.rows, params.weights)
        if stop_on == "objective":
            return validation_loss(points, held.labels, params, loss)
        known = points_of(data.rows, params.weights)
        if stop_on == "likelihood":
            alpha = float(np.exp(devices.to_host(params.log_alpha)))
            alpha = alpha if getattr(loss, "kernel", "t") == "t" else None  # type: ignore[assignment]
            return _surprise(points, known, alike, alpha)
        # One k would give a few held-out rows many tied epochs.
        by_k = knn_accuracies(points, held.labels, known, data.labels, usable_ks(data.labels))
        return 1 - float(np.mean(list(by_k.values())))

    return score
