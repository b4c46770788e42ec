"""The losses to minimise, without a penalty.

Each takes (n, d) points `z`, their labels `y`, and the Student-t's degrees of freedom `alpha`
(None is the Gaussian kernel). K is the kernel over pairs i != j, and Q is K divided by its sum
over all pairs (`normalization="joint"`) or over each row (`"row"`). Rows where `mask` is False
are left out. All work under `jit`, `grad` and `vmap`, in the dtype of `z`.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jtemb.checks import check_choice
from jtemb.embedding.kernels import log_kernel
from jtemb.embedding.pairs import Tile, centre, summarize_pairs
from jtemb.numerics import safe_divide, safe_log, unit_rows

NORMALIZATIONS = ("joint", "row")
Objective = Callable[..., Array]

# The peak of a piece with no pairs. It is finite so that differences of peaks are too.
_NO_PEAK = -1e30


def _prepare(
    z: ArrayLike, y: ArrayLike, alpha: ArrayLike | None, normalization: str, mask: ArrayLike | None
) -> tuple[Array, Array, Array | None, Array]:
    check_choice("normalization", normalization, NORMALIZATIONS)
    z, y = jnp.asarray(z), jnp.asarray(y)
    chex.assert_rank(z, 2, exception_type=ValueError)
    chex.assert_type(z, float, exception_type=ValueError)
    kept = jnp.ones(len(z), bool) if mask is None else jnp.asarray(mask, bool)
    chex.assert_equal_shape_prefix([z, y, kept], 1, exception_type=ValueError)
    return centre(z, kept), y, None if alpha is None else jnp.asarray(alpha, z.dtype), kept


def _below_peak(log_k: Array, valid: Array, axis: int | None) -> tuple[Array, Array]:
    """The largest log-kernel along `axis`, and the kernel as a share of that largest value."""
    peak = lax.stop_gradient(jnp.where(valid, log_k, _NO_PEAK).max(axis, keepdims=True))
    return peak.squeeze(axis), jnp.exp(jnp.where(valid, log_k - peak, -jnp.inf))


def _to_common_peak(peaks: Array) -> Array:
    return jnp.exp(peaks - peaks.max(axis=0))


@partial(jax.jit, static_argnames="normalization")
def mcml(
    z: ArrayLike,
    y: ArrayLike,
    alpha: ArrayLike | None,
    *,
    normalization: str = "joint",
    mask: ArrayLike | None = None,
) -> Array:
    """Maximally collapsing metric learning: KL(P, Q) = sum of p log(p / q).

    P is uniform over the pairs with equal labels. By rows, this is the mean of each row's KL,
    over the rows that have such a pair. With no such pair at all, the loss is 0.
    """
    z, y, alpha, mask = _prepare(z, y, alpha, normalization, mask)
    chex.assert_rank(y, 1, exception_type=ValueError)

    def summarize(tile: Tile, axis: int | None, alpha: Array | None) -> tuple[Array, ...]:
        log_k, alike = log_kernel(tile.squared_distance, alpha), tile.valid & tile.similarity
        peak, k = _below_peak(log_k, tile.valid, axis)
        return peak, k.sum(axis), jnp.where(alike, log_k, 0).sum(axis), alike.sum(axis, log_k.dtype)

    peak, total, pull, count = summarize_pairs(
        summarize, z, y, mask, alpha, by_row=normalization == "row"
    )
    log_total = peak.max(axis=0) + safe_log(jnp.sum(total * _to_common_peak(peak), axis=0))
    count = count.sum(axis=0)
    divergence = log_total - safe_log(count) - safe_divide(pull.sum(axis=0), count)
    return safe_divide(jnp.where(count > 0, divergence, 0).sum(), jnp.sum(count > 0, dtype=z.dtype))


@partial(jax.jit, static_argnames="normalization")
def nca(
    z: ArrayLike,
    y: ArrayLike,
    alpha: ArrayLike | None,
    *,
    normalization: str = "row",
    mask: ArrayLike | None = None,
) -> Array:
    """Neighbourhood components analysis: minus the share of Q on pairs with equal labels.

    By rows, that is minus the expected leave-one-out accuracy of a stochastic nearest neighbour.
    """
    z, y, alpha, mask = _prepare(z, y, alpha, normalization, mask)
    chex.assert_rank(y, 1, exception_type=ValueError)

    def summarize(tile: Tile, axis: int | None, alpha: Array | None) -> tuple[Array, ...]:
        peak, k = _below_peak(log_kernel(tile.squared_distance, alpha), tile.valid, axis)
        return peak, k.sum(axis), jnp.where(tile.similarity, k, 0).sum(axis)

    peak, total, alike = summarize_pairs(
        summarize, z, y, mask, alpha, by_row=normalization == "row"
    )
    total, alike = (jnp.sum(sums * _to_common_peak(peak), axis=0) for sums in (total, alike))
    return -safe_divide(safe_divide(alike, total).sum(), jnp.sum(total > 0, dtype=z.dtype))


class _Moments(NamedTuple):
    """Of the kernel k and the label similarity s: their means, and sums of centred products."""

    size: Array
    mean_k: Array
    mean_s: Array
    kk: Array
    ks: Array
    ss: Array

    def scale_k(self, factor: Array) -> "_Moments":
        return self._replace(
            mean_k=self.mean_k * factor, kk=self.kk * factor**2, ks=self.ks * factor
        )


def _moments(k: Array, s: Array, weight: Array, axis: int | None) -> _Moments:
    size = weight.sum(axis, keepdims=True)
    mean_k, mean_s = (safe_divide(jnp.sum(weight * x, axis, keepdims=True), size) for x in (k, s))
    k, s = k - mean_k, s - mean_s
    return _Moments(
        *(x.squeeze(axis) for x in (size, mean_k, mean_s)),
        *(jnp.sum(weight * product, axis) for product in (k * k, k * s, s * s)),
    )


def _merge(pieces: _Moments) -> _Moments:
    """Pool the first axis: the spread within the pieces, plus the spread between their means."""
    between = _moments(pieces.mean_k, pieces.mean_s, pieces.size, 0)
    return between._replace(
        kk=between.kk + pieces.kk.sum(axis=0),
        ks=between.ks + pieces.ks.sum(axis=0),
        ss=between.ss + pieces.ss.sum(axis=0),
    )


@partial(jax.jit, static_argnames="normalization")
def cmm(
    z: ArrayLike,
    y: ArrayLike,
    alpha: ArrayLike | None,
    *,
    normalization: str = "joint",
    mask: ArrayLike | None = None,
) -> Array:
    """Correlative matrix mapping: minus Pearson's r between Q and the labels' cosine similarity.

    `y` holds integer labels, or (n, classes) label vectors. If either side is constant, r is 0.
    """
    z, y, alpha, mask = _prepare(z, y, alpha, normalization, mask)
    chex.assert_rank(y, {1, 2}, exception_type=ValueError)
    if y.ndim == 2:
        y = unit_rows(jnp.where(mask[:, None], y, 0).astype(z.dtype))

    # When all points nearly coincide, K rounds to 1. Then k is (K - 1) / depth, which does not.
    depth = lax.stop_gradient(-log_kernel(4 * jnp.sum(z * z, axis=1).max(), alpha))
    tight = depth < 1
    unit = jnp.where(tight, jnp.maximum(depth, 1e-20), 1)

    def summarize(
        tile: Tile, axis: int | None, alpha: Array | None, tight: Array, unit: Array
    ) -> tuple[Array, _Moments]:
        log_k = log_kernel(tile.squared_distance, alpha)
        peak, k = _below_peak(log_k, tile.valid, axis)
        k = jnp.where(tight, jnp.expm1(log_k) * (1 / unit), k)
        similarity, weight = tile.similarity.astype(k.dtype), tile.valid.astype(k.dtype)
        return jnp.where(tight, 0, peak), _moments(k, similarity, weight, axis)

    peak, pieces = summarize_pairs(
        summarize, z, y, mask, alpha, tight, unit, by_row=normalization == "row"
    )
    rows = _merge(pieces.scale_k(_to_common_peak(peak)))
    # Normalising divides each row by its mean, after which the rows' means are all equal.
    rows = rows.scale_k(safe_divide(1, tight.astype(z.dtype) + unit * rows.mean_k))
    whole = _merge(rows._replace(mean_k=jnp.zeros_like(rows.mean_k)))
    spread = whole.kk * whole.ss
    varied = spread > 1e-20
    return jnp.where(varied, -whole.ks * lax.rsqrt(jnp.where(varied, spread, 1)), 0)


OBJECTIVES: dict[str, Objective] = {"mcml": mcml, "cmm": cmm, "nca": nca}
