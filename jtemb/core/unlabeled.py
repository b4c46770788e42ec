"""Losses that need no labels: the slides' t-SNE and autoencoder terms, and binary codes."""

from functools import reduce

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jtemb.core.batches import Batch
from jtemb.core.distances import squared_distances
from jtemb.core.hardware import products_in
from jtemb.core.kernels import log_of
from jtemb.core.loss import PairLoss, Params
from jtemb.core.maps.mlp import forward
from jtemb.core.numerics import Number, safe_divide
from jtemb.core.pytrees import pytree, static

_LOG_PRECISION_REACH = 16.0
_BISECTIONS = 24
_EXAGGERATION = 1.6


@jax.jit
def gaussian_chances(squared: Array, perplexity: Number) -> Array:
    """t-SNE's p(j|i): a Gaussian over each row, whose width gives it this perplexity."""
    gaps = squared - squared.min(axis=1, keepdims=True)
    gaps = safe_divide(gaps, gaps.mean(axis=1, keepdims=True))

    def chances(log_precision: Array) -> Array:
        return jax.nn.softmax(-jnp.exp(log_precision) * gaps, axis=1)

    def bisect(step: Array, log_precision: Array) -> Array:
        entropy = jax.scipy.special.entr(chances(log_precision)).sum(axis=1, keepdims=True)
        move = (_LOG_PRECISION_REACH * 0.5 ** (step + 1)).astype(gaps.dtype)
        return log_precision + jnp.where(entropy > jnp.log(perplexity), move, -move)

    return chances(lax.fori_loop(0, _BISECTIONS, bisect, jnp.zeros_like(gaps[:, :1])))


def reconstruction_error(decoded: Array, x: Array, mask: Array, *, gaussian: bool) -> Array:
    """The mean over columns of half the squared error or, for [0, 1], of the cross-entropy."""
    error = optax.l2_loss if gaussian else optax.sigmoid_binary_cross_entropy
    return error(decoded, x.reshape(decoded.shape)).mean(axis=1).mean(where=mask)


def neighbor_loss(
    z: Array, mask: Array, alpha: Array | None, cauchy: bool = False, pairs: PairLoss = PairLoss()
) -> Array:
    """Rows 2m and 2m + 1 are neighbours, and the other pairs' second rows stand for all the rest.

    The loss is the mean of log sum_j K(2m, 2j + 1) - 1.6 log K(2m, 2m + 1). That is t-SNE's by
    rows, with its attraction exaggerated. With `cauchy`, alpha is 1, and a pair needs no logarithm.
    The kernel and the distance are those of `pairs`.
    """
    first, second, real = z[::2], z[1::2], mask[1::2]
    is_euclidean = pairs.distance == "euclidean"
    if is_euclidean and z.shape[1] <= 3:
        gaps = ((a[:, None] - b) ** 2 for a, b in zip(first.T, second.T, strict=True))
        squared = reduce(jnp.add, gaps)
    else:
        squared = squared_distances(first, second, pairs.distance)
    if cauchy:
        push = jnp.log(jnp.sum(real / (1 + squared), axis=1))
    else:
        push = jax.nn.logsumexp(log_of(pairs.kernel, squared, alpha), axis=1, where=real)
    to_own = jnp.sum((first - second) ** 2, axis=1) if is_euclidean else jnp.diagonal(squared)
    return jnp.mean(push - _EXAGGERATION * log_of(pairs.kernel, to_own, alpha), where=real)


@pytree
class SemiSupervisedLoss:
    """`labeled` on a minibatch, plus the weighted terms on its `unlabeled` rows. None omits one.

    A minibatch with no `unlabeled` part is itself unlabelled, and gets the terms alone. The
    t-SNE term is `neighbor_loss`. The decoder is the head.
    """

    labeled: PairLoss
    tsne: Number | None = None
    autoencoder: Number | None = None
    gaussian_inputs: bool = static(default=False)
    activation: str = static(default="relu")
    precision: str = static(default="highest")
    cauchy: bool = static(default=False)

    def __call__(self, batch: Batch, params: Params, key: Array | None = None) -> Array:
        rows = batch.unlabeled or batch
        value = self.labeled(batch, params) if batch.unlabeled else jnp.zeros((), rows.z.dtype)
        if self.tsne is not None:
            alpha = self.labeled.kernel_alpha(params.alpha)
            value += self.tsne * neighbor_loss(rows.z, rows.mask, alpha, self.cauchy, self.labeled)
        if self.autoencoder is not None:
            own = slice(None, None, 1 if self.tsne is None else 2)
            with products_in(self.precision):
                decoded = forward(params.head, rows.z[own], self.activation)
            value += self.autoencoder * reconstruction_error(
                decoded, rows.x[own], rows.mask[own], gaussian=self.gaussian_inputs
            )
        return value


@pytree
class HashLoss:
    """The squared error of a linear decoder that reads the bits, as -1 and 1, through noise.

    Noise makes bits back each other up, so that they describe the strong directions finely and
    near rows get near codes. The gradient passes through a bit as through a tanh.
    """

    noise: Number

    def __call__(self, batch: Batch, params: Params, key: Array | None = None) -> Array:
        soft = jnp.tanh(batch.z)
        bits = soft + lax.stop_gradient(jnp.sign(soft) - soft)
        if key is not None:
            bits += self.noise * jax.random.normal(key, bits.shape, bits.dtype)
        with products_in("highest"):
            decoded = params.head[0](bits)
        return reconstruction_error(decoded, batch.x, batch.mask, gaussian=True)
