"""A user's sampler and distance, made ready for the rows of one fit."""

import jax
import jax.numpy as jnp
import numpy as np

from jtemb import core
from jtemb.core.balancing import Balanced
from jtemb.core.batches import as_sampler
from jtemb.core.distances import squared_distances
from jtemb.run.batches import Labeled


def sampler_on(sampler: core.Sampler, data: Labeled) -> core.Sampler:
    """For the rows that are trained on, which may be only some of those that it was made for."""
    if data.labels is None or len(data) == 0:
        raise ValueError("A sampler draws labelled rows, and there are none.")
    if not isinstance(sampler, Balanced):
        sampler = as_sampler(sampler)
        if 0 < sampler.n_slots < len(data):
            raise ValueError(f"The sampler is for {sampler.n_slots} rows, of {len(data)}.")
        return sampler
    if len(sampler.classes) == data.rows.source.shape[0]:
        labels = np.asarray(sampler.classes)[data.rows.index]
    elif data.has_classes:
        labels = data.labels  # A cross-validation has taken some of the rows.
    else:
        raise ValueError("The sampler has other rows' labels, and y holds no classes to go by.")
    return core.balanced(labels, sampler.n_classes, sampler.per_class)


def check_slope_at_zero(pairs: core.PairLoss, d: int, alpha: float) -> None:
    """A tile holds each point's distance to itself, where one NaN would spoil every gradient."""
    if not (callable(pairs.kernel) or callable(pairs.distance)):
        return

    def total(points: jax.Array) -> jax.Array:
        squared = squared_distances(points, points, pairs.distance)
        return jnp.sum(pairs.log_kernel(squared, jnp.asarray(alpha)))

    # These sums are exact, so that rounding leaves no distance just above 0.
    points = jnp.eye(2, d) / 4 + 1 / 16
    if not np.isfinite(jax.jit(jax.grad(total))(points)).all():
        raise ValueError(
            "The kernel or the distance has no finite gradient where two points coincide. Add a "
            "small number, such as 1e-6, inside its root, logarithm or arccosh."
        )
