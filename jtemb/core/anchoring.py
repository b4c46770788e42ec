"""A loss that holds the linear map near a closed-form metric, and not near zero."""

import math

import jax.numpy as jnp
from jax import Array

from jtemb.core.batches import Batch
from jtemb.core.directions import Preconditioner
from jtemb.core.loss import Loss, Params
from jtemb.core.numerics import AnyArray, Number, unit_rows
from jtemb.core.pytrees import pytree


def point_length(n_classes: int) -> float:
    """The length at which a Gaussian kernel can just set one class apart from all the others."""
    return max(2.0, math.sqrt(2 * math.log(n_classes)))


@pytree
class AnchoredLoss(Loss):
    """`inner` on points of this `length`, plus beta |(W - anchor) P⁻¹|² for the `whitening` P.

    A plain penalty on W forbids the features' weak directions. This one is measured on whitened
    rows, where all directions cost the same.
    """

    inner: Loss
    anchor: AnyArray
    whitening: Preconditioner
    beta: Number
    length: Number

    def init(self, key: Array, n_classes: int | None, d: int) -> object:
        return self.inner.init(key, n_classes, d)

    def __call__(self, batch: Batch, params: Params, key: Array | None = None) -> Array:
        value = self.inner(batch._replace(z=self.length * unit_rows(batch.z)), params, key)
        if params.weights is None:  # Held-out rows are scored with no penalty.
            return value
        moved = self.whitening.inverse().apply(params.weights - self.anchor)
        return value + jnp.asarray(self.beta * jnp.sum(moved**2), value.dtype)
