"""Triplet, multi-similarity and proxy-anchor losses, as pytorch-metric-learning defines them.

Each sees only the points' directions, so give the points a length of 1 before a search. Each
setting is a leaf, which a sweep can vary within one program.
"""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jtemb import core

_SHORTEST = 1e-12
# Only a proxy's direction counts, so a short one turns quickly. That stands in for a larger
# learning rate of the proxies' own.
_PROXY_SCALE = 0.01


def _cosines(a: Array, b: Array) -> Array:
    a, b = (x / optax.safe_norm(x, _SHORTEST, axis=1, keepdims=True) for x in (a, b))
    return jnp.matmul(a, b.T, precision="highest")


def _classes(batch: core.Batch) -> Array:
    y = batch.y
    if not isinstance(y, Array) or y.ndim != 1 or not jnp.issubdtype(y.dtype, jnp.integer):
        raise ValueError("This loss needs a class for each row, and not another kind of target.")
    return y


def _pairs(batch: core.Batch) -> tuple[Array, Array]:
    """Which other rows are of each row's class, and which are of another. Padding is in neither."""
    y = _classes(batch)
    real = batch.mask[:, None] & batch.mask & ~jnp.eye(len(y), dtype=bool)
    return real & (y[:, None] == y), real & (y[:, None] != y)


def _soft_hinge(exponents: Array, counted: Array) -> Array:
    """log(1 + the sum of exp), over the `counted` entries of each row."""
    exponents = jnp.where(counted, exponents, -jnp.inf)
    return jax.nn.logsumexp(jnp.pad(exponents, [(0, 0), (0, 1)]), axis=1)


@core.pytree
class SemiHardTriplet(core.Loss):
    """The mean of d(a, p) - d(a, n) + margin over the semi-hard triplets (Schroff et al., 2015).

    Those have a negative n that is farther from the anchor a than the positive p, but by less than
    the margin. As in pytorch-metric-learning, d is the distance on the sphere, and is not squared.
    """

    margin: float = 0.2

    def __call__(self, batch: core.Batch, params: core.Params, key: Array | None = None) -> Array:
        squared = 2 - 2 * _cosines(batch.z, batch.z)
        distances = jnp.sqrt(jnp.maximum(squared, _SHORTEST))
        hinges, counts = jax.vmap(self._of_anchor)(distances, *_pairs(batch))
        return hinges.sum() / jnp.maximum(counts.sum(), 1)

    def _of_anchor(self, distances: Array, positive: Array, negative: Array) -> tuple[Array, Array]:
        """The sum of one anchor's hinges, and their number.

        In order of distance, a positive's semi-hard negatives are one stretch. So running sums
        serve, and the n³ triplets are never listed.
        """
        ranked = jnp.sort(jnp.where(negative, distances, jnp.inf))
        sums = jnp.cumulative_sum(jnp.where(ranked < jnp.inf, ranked, 0), include_initial=True)
        first = jnp.searchsorted(ranked, distances, side="right")
        end = jnp.maximum(jnp.searchsorted(ranked, distances + self.margin), first)
        counts = (end - first).astype(distances.dtype)
        hinges = counts * (distances + self.margin) - (sums[end] - sums[first])
        return hinges.sum(where=positive), counts.sum(where=positive)


@core.pytree
class MultiSimilarity(core.Loss):
    """Soft hinges on the cosines of each row's hard pairs (Wang et al., 2019).

    A positive is hard unless it beats the best negative by `epsilon`, and a negative unless the
    worst positive beats it by as much. Their hinges are at `base`, and `alpha` and `beta` sharpen
    them.
    """

    alpha: float = 2.0
    beta: float = 50.0
    base: float = 0.5
    epsilon: float = 0.1

    def __call__(self, batch: core.Batch, params: core.Params, key: Array | None = None) -> Array:
        cosines, (positive, negative) = _cosines(batch.z, batch.z), _pairs(batch)
        worst_positive = cosines.min(axis=1, keepdims=True, where=positive, initial=jnp.inf)
        best_negative = cosines.max(axis=1, keepdims=True, where=negative, initial=-jnp.inf)
        hard_positive = positive & (cosines < best_negative + self.epsilon)
        hard_negative = negative & (cosines > worst_positive - self.epsilon)
        pull = _soft_hinge(self.alpha * (self.base - cosines), hard_positive) / self.alpha
        push = _soft_hinge(self.beta * (cosines - self.base), hard_negative) / self.beta
        return (pull + push).mean(where=batch.mask)


@core.pytree
class ProxyAnchor(core.Loss):
    """A learned proxy for each class pulls its rows, and pushes the others (Kim et al., 2020).

    The pull is a mean over the classes in the minibatch, and the push over all. `alpha` sharpens
    the hinges, which are at cosines of `margin` and `-margin`.
    """

    alpha: float = 32.0
    margin: float = 0.1

    def init(self, key: Array, n_classes: int | None, d: int) -> Array:
        if n_classes is None:
            raise ValueError("ProxyAnchor needs classes counted from 0, to give each a proxy.")
        return _PROXY_SCALE * jax.random.normal(key, (n_classes, d))

    def __call__(self, batch: core.Batch, params: core.Params, key: Array | None = None) -> Array:
        cosines = _cosines(params.head, batch.z)
        is_own = jnp.arange(len(params.head))[:, None] == _classes(batch)
        own, others = is_own & batch.mask, ~is_own & batch.mask
        pull = _soft_hinge(self.alpha * (self.margin - cosines), own)
        push = _soft_hinge(self.alpha * (self.margin + cosines), others)
        return pull.mean(where=own.any(axis=1)) + push.mean()


LOSSES: dict[str, core.Loss] = {
    "triplet": SemiHardTriplet(),
    "multi-similarity": MultiSimilarity(),
    "proxy-anchor": ProxyAnchor(),
}
