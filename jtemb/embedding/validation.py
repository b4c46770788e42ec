"""What early stopping watches: the objective on held-out rows, or their k-NN error."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jtemb.classify.voting import knn_accuracies, usable_ks
from jtemb.core.batches import Batch
from jtemb.core.loss import PairLoss, Params
from jtemb.run import devices
from jtemb.run.batches import Feed, Labeled
from jtemb.run.rows import Rows
from jtemb.run.schedules import Schedule


@jax.jit
def _loss_of_points(loss: PairLoss, batch: Batch, params: Params) -> Array:
    return loss(batch._replace(z=batch.x), params)


def validation_loss(points: np.ndarray, labels: Any, params: Params, loss: PairLoss) -> float:
    """The objective on embedded points, as the mean over fixed minibatches of at most 3,000."""
    data = Labeled(Rows.of(points), labels)
    feed, alpha = Feed(Schedule().sampler(data), data, None, True), Params(None, params.log_alpha)
    fixed = devices.copy_to_all((jax.random.key_data(jax.random.key(0)), 0))
    batches = [feed.data] if feed.resident else (batch for _, batch in feed.minibatches(*fixed))
    return float(np.mean([float(_loss_of_points(loss, batch, alpha)) for batch in batches]))


def validator(
    points_of: Callable[[Rows, Any], np.ndarray],
    data: Labeled,
    held: Labeled | None,
    loss: PairLoss,
    stop_on: str,
) -> Callable[[Params], float] | None:
    """A score of `held` that is lower for better weights. `points_of(rows, weights)` embeds."""
    if held is None:
        return None
    if stop_on == "accuracy" and not data.has_classes:
        raise ValueError("stop_on='accuracy' needs classes for y.")

    def score(params: Params) -> float:
        points = points_of(held.rows, params.weights)
        if stop_on == "objective":
            return validation_loss(points, held.labels, params, loss)
        known, ks = points_of(data.rows, params.weights), usable_ks(data.labels)
        # One k would give a few held-out rows many tied epochs.
        by_k = knn_accuracies(points, held.labels, known, data.labels, ks)
        return 1 - float(np.mean(list(by_k.values())))

    return score
