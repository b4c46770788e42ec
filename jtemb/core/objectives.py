"""The losses to minimise, without a penalty.

Each takes points `z`, their labels or a `Target` `y`, and the Student-t's degrees of freedom
`alpha` (None is the Gaussian kernel). K is the kernel over pairs i != j, and Q is K divided by its
sum over all pairs (`normalization="joint"`) or over each row (`"row"`). S is the target's
similarity. Rows where `mask` is False are left out. The result has the dtype of `z`.

`kernel` may be a function `f(squared_distance, alpha)` that gives log K. `distance` is "euclidean",
"cosine", or a symmetric function `f(a, b)` that gives (n, m) squared distances. Both are static.

`equations.py` has the papers' objectives as they are written. These are their tiled forms.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, Shaped

from jtemb.core.checks import check_choice
from jtemb.core.distances import Distance, as_measured
from jtemb.core.kernels import LogKernel, log_of
from jtemb.core.numerics import AnyArray, safe_divide, safe_log, unit_rows
from jtemb.core.pairs import Tile, centre, kept, summarize_pairs
from jtemb.core.targets import Target, as_target

NORMALIZATIONS = ("joint", "row")
Objective = Callable[..., Array]

# The peak of a piece with no pairs. It is finite so that differences of peaks are too.
_NO_PEAK = -1e30
_LEAST_AFFINITY = 1e-12
_STATIC = ("normalization", "kernel", "distance")


def _prepare(
    z: ArrayLike,
    y: Any,
    alpha: ArrayLike | None,
    normalization: str,
    mask: ArrayLike | None,
    distance: Distance,
) -> tuple[Array, Target, Array | None, Array, Distance]:
    """The cosine distance becomes Euclid's, between points of length 1."""
    check_choice("normalization", normalization, NORMALIZATIONS)
    z, target = jnp.asarray(z), as_target(y)
    chex.assert_rank(z, 2, exception_type=ValueError)
    chex.assert_type(z, float, exception_type=ValueError)
    if alpha is not None and jnp.ndim(alpha):
        raise ValueError(f"alpha must be one number for all pairs, got shape {jnp.shape(alpha)}.")
    real = jnp.ones(len(z), bool) if mask is None else jnp.asarray(mask, bool)
    chex.assert_equal_shape_prefix(
        [z, real, *jax.tree.leaves(target)], 1, exception_type=ValueError
    )
    target = jax.tree.map(lambda x: jnp.where(real, x.T, jnp.zeros_like(x.T)).T, target)
    alpha = None if alpha is None else jnp.asarray(alpha, z.dtype)
    if callable(distance):
        return z, target, alpha, real, distance
    z = jnp.asarray(as_measured(jnp.where(real[:, None], z, 0), distance))
    return centre(z, real), target, alpha, real, "euclidean"


def _affinity(tile: Tile) -> Array:
    """S as a weight for each valid pair. A negative similarity counts as none."""
    weight = jnp.maximum(tile.similarity.astype(tile.squared_distance.dtype), 0)
    return jnp.where(tile.valid, weight, 0)


def _below_peak(log_k: AnyArray, valid: Array, axis: int | None) -> tuple[Array, Array]:
    """The largest log-kernel along `axis`, and the kernel as a share of that largest value."""
    peak = kept(jnp.where(valid, lax.stop_gradient(log_k), _NO_PEAK).max(axis, keepdims=True))
    return peak.squeeze(axis), jnp.exp(jnp.where(valid, log_k - peak, -jnp.inf))


def _to_common_peak(peaks: Array) -> Array:
    return jnp.exp(peaks - peaks.max(axis=0))


def _log_sum(peaks: Array, sums: Array) -> Array:
    """The logarithm of the pieces' total, each being a share of its own peak."""
    return peaks.max(axis=0) + safe_log(jnp.sum(sums * _to_common_peak(peaks), axis=0))


def _cross_entropy(
    z: Any,
    y: Any,
    alpha: Any,
    normalization: str,
    mask: Any,
    kernel: LogKernel,
    distance: Distance,
    *,
    less_entropy: bool,
) -> Array:
    z, y, alpha, mask, distance = _prepare(z, y, alpha, normalization, mask, distance)

    def summarize(tile: Tile, axis: int | None, alpha: Array | None) -> tuple[Array, ...]:
        log_k, s = log_of(kernel, tile.squared_distance, alpha), _affinity(tile)
        peak, k = _below_peak(log_k, tile.valid, axis)
        log_s = safe_log(s) if less_entropy and tile.similarity.dtype != bool else 0
        return peak, k.sum(axis), jnp.sum(s * (log_k - log_s), axis), s.sum(axis)

    peak, total, pull, count = summarize_pairs(
        summarize, z, y, mask, alpha, by_row=normalization == "row", distance=distance
    )
    log_total, count = _log_sum(peak, total), count.sum(axis=0)
    loss = (
        log_total - (safe_log(count) if less_entropy else 0) - safe_divide(pull.sum(axis=0), count)
    )
    return safe_divide(jnp.where(count > 0, loss, 0).sum(), jnp.sum(count > 0, dtype=z.dtype))


@partial(jax.jit, static_argnames=_STATIC)
def mcml(
    z: Float[AnyArray, "n d"],
    y: Shaped[AnyArray, "n ..."] | Target,
    alpha: ArrayLike | None,
    *,
    normalization: str = "joint",
    mask: Shaped[AnyArray, " n"] | None = None,
    kernel: LogKernel = "t",
    distance: Distance = "euclidean",
) -> Float[Array, ""]:
    """Maximally collapsing metric learning: KL(P, Q) = sum of p log(p / q), the paper's equation 5.

    P is proportional to S: for classes, uniform over the pairs with equal labels. By rows, this
    is the mean of each row's KL, over the rows that have such a pair. With none, the loss is 0.

    >>> z = jnp.zeros((4, 2))  # Q is even over 6 pairs, and P over 2
    >>> print(f"{jnp.exp(core.mcml(z, jnp.array([0, 0, 1, 1]), 1.0)):.3f}")
    3.000
    """
    return _cross_entropy(z, y, alpha, normalization, mask, kernel, distance, less_entropy=True)


@partial(jax.jit, static_argnames="normalization")
def supcon(
    z: Float[AnyArray, "n d"],
    y: Shaped[AnyArray, "n ..."] | Target,
    alpha: ArrayLike | None = None,
    *,
    normalization: str = "row",
    mask: Shaped[AnyArray, " n"] | None = None,
    temperature: ArrayLike = 0.1,
) -> Float[Array, ""]:
    """The supervised contrastive loss (Khosla et al., 2020): minus the sum of p log q.

    P is MCML's. K is exp(cos(z_i, z_j) / temperature), and `alpha` is not used. Only directions
    are trained, so give the points a length of 1 before any search.

    >>> z = jnp.ones((4, 2))  # each row's Q is even over 3 others
    >>> print(f"{jnp.exp(core.supcon(z, jnp.array([0, 0, 1, 1]))):.3f}")
    3.000
    """
    z = jnp.asarray(z)
    if jnp.ndim(temperature):
        raise ValueError(f"temperature must be one number, got shape {jnp.shape(temperature)}.")
    if mask is not None:
        z = jnp.where(jnp.asarray(mask, bool)[:, None], z, 0)
    on_sphere = unit_rows(z) * lax.rsqrt(2 * jnp.asarray(temperature, z.dtype))
    return _cross_entropy(
        on_sphere, y, None, normalization, mask, "gaussian", "euclidean", less_entropy=False
    )


@partial(jax.jit, static_argnames=_STATIC)
def nca(
    z: Float[AnyArray, "n d"],
    y: Shaped[AnyArray, "n ..."] | Target,
    alpha: ArrayLike | None,
    *,
    normalization: str = "row",
    mask: Shaped[AnyArray, " n"] | None = None,
    kernel: LogKernel = "t",
    distance: Distance = "euclidean",
) -> Float[Array, ""]:
    """Neighbourhood components analysis: minus the sum of s q.

    For classes and by rows, that is minus the expected leave-one-out accuracy of a stochastic
    nearest neighbour.

    >>> z = jnp.array([[0.0], [0.0], [9.0], [9.0]])
    >>> print(core.nca(z, jnp.array([0, 0, 1, 1]), None))
    -1.0
    """
    z, y, alpha, mask, distance = _prepare(z, y, alpha, normalization, mask, distance)

    def summarize(tile: Tile, axis: int | None, alpha: Array | None) -> tuple[Array, ...]:
        peak, k = _below_peak(log_of(kernel, tile.squared_distance, alpha), tile.valid, axis)
        return peak, k.sum(axis), jnp.sum(_affinity(tile) * k, axis)

    peak, total, alike = summarize_pairs(
        summarize, z, y, mask, alpha, by_row=normalization == "row", distance=distance
    )
    total, alike = (jnp.sum(sums * _to_common_peak(peak), axis=0) for sums in (total, alike))
    return -safe_divide(safe_divide(alike, total).sum(), jnp.sum(total > 0, dtype=z.dtype))


@partial(jax.jit, static_argnames=_STATIC)
def log_nca(
    z: Float[AnyArray, "n d"],
    y: Shaped[AnyArray, "n ..."] | Target,
    alpha: ArrayLike | None,
    *,
    normalization: str = "row",
    mask: Shaped[AnyArray, " n"] | None = None,
    kernel: LogKernel = "t",
    distance: Distance = "euclidean",
) -> Float[Array, ""]:
    """Minus the logarithm of the sum of s q: for classes, of each row's same-class share of Q.

    The mean is over the rows that have a like one. Unlike NCA's, its gradient is largest for the
    rows that are worst placed, so it learns from a random start.

    >>> z = jnp.zeros((4, 2))  # one of each row's three others is of its class
    >>> print(f"{jnp.exp(core.log_nca(z, jnp.array([0, 0, 1, 1]), 1.0)):.3f}")
    3.000
    """
    z, y, alpha, mask, distance = _prepare(z, y, alpha, normalization, mask, distance)

    def summarize(tile: Tile, axis: int | None, alpha: Array | None) -> Any:
        log_k, s = log_of(kernel, tile.squared_distance, alpha), _affinity(tile)
        # A far class would round to nothing below the peak of all the pairs.
        peak, k = _below_peak(log_k, tile.valid, axis)
        own_peak, own_k = _below_peak(log_k, s > _LEAST_AFFINITY, axis)
        weighed = own_k if tile.similarity.dtype == bool else s * own_k
        return (peak, k.sum(axis)), (own_peak, weighed.sum(axis))

    total, alike = summarize_pairs(
        summarize, z, y, mask, alpha, by_row=normalization == "row", distance=distance
    )
    paired = alike[1].sum(axis=0) > 0
    loss = jnp.where(paired, _log_sum(*total) - _log_sum(*alike), 0)
    return safe_divide(loss.sum(), jnp.sum(paired, dtype=z.dtype))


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
    size = kept(weight.sum(axis, keepdims=True))
    mean_k, mean_s = (safe_divide(jnp.sum(weight * x, axis, keepdims=True), size) for x in (k, s))
    # Centred values sum to zero, so the means add nothing to the gradient of their products.
    k, s = k - kept(lax.stop_gradient(mean_k)), s - kept(lax.stop_gradient(mean_s))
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


@partial(jax.jit, static_argnames=_STATIC)
def cmm(
    z: Float[AnyArray, "n d"],
    y: Shaped[AnyArray, "n ..."] | Target,
    alpha: ArrayLike | None,
    *,
    normalization: str = "joint",
    mask: Shaped[AnyArray, " n"] | None = None,
    kernel: LogKernel = "t",
    distance: Distance = "euclidean",
) -> Float[Array, ""]:
    """Correlative matrix mapping: minus Pearson's r between Q and S, the paper's equation 3.

    r = cov(q, s) / sqrt(var(q) var(s)), over the pairs. If either side is constant, r is 0.

    >>> z = jnp.array([[0.0], [0.0], [9.0], [9.0]])
    >>> print(core.cmm(z, core.values(jnp.array([1.5, 1.5, 4.0, 4.0])), 1.0).round(3))
    -1.0
    """
    z, y, alpha, mask, distance = _prepare(z, y, alpha, normalization, mask, distance)

    # When all points nearly coincide, K rounds to 1. Then k is (K - 1) / depth, which does not.
    # Of a user's kernel or distance, no such depth is known.
    depth = jnp.ones((), z.dtype)
    if not (callable(kernel) or callable(distance)):
        farthest = 4 * jnp.sum(z * z, axis=1).max()
        depth = lax.stop_gradient(-jnp.asarray(log_of(kernel, farthest, alpha)))
    tight = depth < 1
    unit = jnp.where(tight, jnp.maximum(depth, 1e-20), 1)

    def summarize(
        tile: Tile, axis: int | None, alpha: Array | None, tight: Array, unit: Array
    ) -> tuple[Array, _Moments]:
        log_k = log_of(kernel, tile.squared_distance, alpha)
        peak, k = _below_peak(log_k, tile.valid, axis)
        k = jnp.where(tight, jnp.expm1(jnp.minimum(log_k, 1)) * (1 / unit), k)
        similarity, weight = tile.similarity.astype(k.dtype), tile.valid.astype(k.dtype)
        return jnp.where(tight, 0, peak), _moments(k, similarity, weight, axis)

    peak, pieces = summarize_pairs(
        summarize, z, y, mask, alpha, tight, unit, by_row=normalization == "row", distance=distance
    )
    rows = _merge(pieces.scale_k(_to_common_peak(peak)))
    # Normalising divides each row by its mean, after which the rows' means are all equal.
    rows = rows.scale_k(safe_divide(1, tight.astype(z.dtype) + unit * rows.mean_k))
    whole = _merge(rows._replace(mean_k=jnp.zeros_like(rows.mean_k)))
    spread = whole.kk * whole.ss
    varied = spread > 1e-20
    return jnp.where(varied, -whole.ks * lax.rsqrt(jnp.where(varied, spread, 1)), 0)


# Those that take either kernel, and all that `TEmbedding` knows by name.
OBJECTIVES: dict[str, Objective] = {"mcml": mcml, "cmm": cmm, "nca": nca, "log_nca": log_nca}
NAMED_OBJECTIVES: dict[str, Objective] = {**OBJECTIVES, "supcon": supcon}
