"""The map for tables: each number as a score and some ramps, then a line beside a hidden layer."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Real, Shaped

from jtemb.core.checks import check_count, check_number
from jtemb.core.hardware import product
from jtemb.core.maps.base import Map, built_in
from jtemb.core.numerics import AnyArray, as_floats, ceil_div, example_rows, matmul, safe_divide
from jtemb.core.patches.whitening import principal_axes
from jtemb.core.targets import Target, as_target

_N_WIDE, _N_CUTS = 4, 3
_N_RAMPS = _N_WIDE + _N_CUTS
_N_CANDIDATES = 64
_N_PROBES = 128
_CLIP = 3
_NARROWEST = 1e-3
_SCORE_GAIN, _RAMP_GAIN = 1.5, 0.45
_WHITENING = 0.25
_LEAST_RELEVANCE = 1.0


class Encoding(NamedTuple):
    """What is not trained. Ramp k of a number rises from `starts[k]` over `widths[k]` of its score.

    `centre`, `spread` and `relevance` have the numbers first, and then the other columns.
    """

    centre: AnyArray
    spread: AnyArray
    relevance: AnyArray
    mixing: AnyArray
    starts: AnyArray
    widths: AnyArray
    means: AnyArray


class Network(NamedTuple):
    """`first` holds the linear map beside the hidden layer. A gain of 0 changes nothing."""

    encoding: Encoding
    gains: AnyArray
    first: AnyArray
    bias: AnyArray
    top: AnyArray


def _in_order(numbers: tuple[int, ...] | None, x: AnyArray) -> Array:
    x = as_floats(x).reshape(len(x), -1)
    if numbers is None:
        return x
    if max(numbers, default=0) >= x.shape[1]:
        raise ValueError(f"numbers names column {max(numbers)}, but the rows have {x.shape[1]}.")
    return x[:, np.r_[numbers, np.setdiff1d(range(x.shape[1]), numbers)].astype(int)]


def _scores(centre: AnyArray, spread: AnyArray, n_numbers: int, x: Array) -> tuple[Array, Array]:
    """The numbers, softly clipped so that no outlier counts for much, and the other columns."""
    scores, marks = jnp.split((x - centre) / spread, [n_numbers], axis=1)
    scores = scores.clip(-1e9, 1e9)
    return scores * lax.rsqrt(1 + (scores / _CLIP) ** 2), marks.clip(-1, 1)


def _ramps(scores: Array, starts: AnyArray, widths: AnyArray) -> Array:
    """(rows, ramps, numbers)"""
    return ((scores[:, None] - starts) / widths).clip(0, 1)


def _between_quantiles(ordered: Array, count: int) -> tuple[Array, Array]:
    knots = ordered[np.linspace(0, len(ordered) - 1, count + 1).round().astype(int)]
    return knots[:-1], jnp.maximum(jnp.diff(knots, axis=0), _NARROWEST)


def _init(d: int, hidden: int, numbers: tuple[int, ...] | None, key: Array, x: AnyArray) -> Network:
    x = _in_order(numbers, x)
    p = x.shape[1] if numbers is None else len(numbers)
    ordered, n = jnp.sort(x[:, :p], axis=0), len(x)
    quartiles = ordered[3 * n // 4] - ordered[n // 4]
    robust = jnp.where(quartiles > 0, quartiles, 2 * ordered.std(axis=0))
    others = x[:, p:]
    is_mark = ((others == others.min(axis=0)) | (others == others.max(axis=0))).all(axis=0)
    reach = jnp.where(is_mark, jnp.ptp(others, axis=0), 2 * others.std(axis=0))
    spread = jnp.concatenate([robust, reach])
    spread = jnp.where(spread > 0, spread, 1)
    centre = jnp.concatenate([ordered[n // 2], x[:, p:].mean(axis=0)])
    scores = _scores(centre, spread, p, x)[0]
    # A class often lies in a small difference of like columns, which this makes easier to reach.
    # With few rows for each column, the small directions are only noise.
    _, energy, axes = principal_axes(scores)
    shares = safe_divide(energy.clip(0) * p, energy.sum())
    mixing = matmul(axes * (shares + 0.01) ** -(_WHITENING * max(0, 1 - 5 * p / n)), axes.T)
    ramps = _between_quantiles(_scores(centre[:p], spread[:p], p, ordered)[0], _N_RAMPS)
    means = _ramps(scores, *ramps).mean(axis=0)
    encoding = Encoding(centre, spread, jnp.ones_like(centre), mixing, *ramps, means)

    n_inputs = x.shape[1] + means.size
    # Each draw is slow to compile, so both layers share one.
    noise = jax.random.uniform(key, (n_inputs + d, d + hidden), x.dtype, -1, 1)
    first, top = noise[:n_inputs] / n_inputs**0.5, noise[n_inputs:, d:].T / hidden**0.5
    gains, bias = jnp.zeros(x.shape[1] + p, x.dtype), jnp.zeros(hidden, x.dtype)
    return Network(encoding, gains, first, bias, top)


def _apply(numbers: tuple[int, ...] | None, params: Network, x: AnyArray, kept: Any = 1) -> Array:
    fixed = jax.tree.map(lax.stop_gradient, params.encoding)
    x, p, d = _in_order(numbers, x), len(fixed.mixing), params.top.shape[1]
    scores, marks = _scores(fixed.centre, fixed.spread, p, x)
    scales = (1 + params.gains) * jnp.concatenate([fixed.relevance, fixed.relevance[:p]])
    of_scores, of_marks, of_ramps = jnp.split(scales, [p, x.shape[1]])
    ramps = _ramps(scores, fixed.starts, fixed.widths) - fixed.means
    inputs = jnp.hstack([matmul(scores, fixed.mixing), marks, ramps.reshape(len(x), -1)])
    # Scaling the weights, and not the inputs, spares the gradient a product as large as this one.
    of_ramps = jnp.tile(_RAMP_GAIN * of_ramps, len(fixed.means))
    scales = jnp.concatenate([_SCORE_GAIN * of_scores, of_marks, of_ramps])
    both = product(inputs, scales[:, None] * params.first)
    return both[:, :d] + product(kept * jax.nn.gelu(both[:, d:] + params.bias), params.top)


def _with_dropout(
    numbers: tuple[int, ...] | None, share: float, params: Network, x: AnyArray, key: Array
) -> tuple[Array, Network]:
    # A word costs as much to draw as a byte does.
    words = jax.random.bits(key, (len(x), ceil_div(len(params.bias), 4)), jnp.uint32)
    draws = lax.bitcast_convert_type(words, jnp.uint8).reshape(len(x), -1)[:, : len(params.bias)]
    dropped = min(round(256 * share), 255)
    kept = (draws >= dropped).astype(params.bias.dtype) / (1 - dropped / 256)
    return _apply(numbers, params, x, kept), params


def _penalty(params: Network) -> Any:
    return jnp.sum(params.first**2)


def table(
    d: int = 32,
    *,
    hidden: int = 128,
    dropout: float = 0.15,
    numbers: Sequence[int] | None = None,
    precision: str = "highest",
) -> Map:
    """z = e W + gelu(e U + b) V, where e holds each column's inputs times a learned scale.

    A column of `numbers` gives a robust score, softly clipped, and seven ramps between its
    quantiles. Any other gives one input. None takes all columns for numbers, and `TEmbedding`
    takes the first 512 that have over two values.
    `dropout` is the share of the `hidden` units dropped.

    >>> network, x = core.table(2, numbers=[0]), jnp.eye(5)
    >>> network.apply(network.init(jax.random.key(0), x), x).shape
    (5, 2)
    """
    check_count("n_components", d)
    check_count("hidden", hidden)
    check_number("dropout", dropout, positive=False, below=1)
    columns = None if numbers is None else tuple(sorted({int(x) for x in numbers}))
    network = Map(
        partial(_init, d, hidden, columns),
        partial(_apply, columns),
        apply_training=partial(_with_dropout, columns, dropout),
        penalty=_penalty,
    )
    settings = {"d": d, "hidden": hidden, "dropout": dropout, "numbers": columns}
    return built_in(network, "table", **settings).with_precision(precision)


def _probes(y: Any, dtype: Any) -> Array:
    """Each row's similarity to some others. Every class weighs the same, unless it is tiny."""
    target = as_target(y)
    n = len(jax.tree.leaves(target)[0])
    some = jax.tree.map(lambda x: x[example_rows(n, min(n, _N_PROBES))], target)
    alike = target.similarity(some).astype(dtype).clip(0)
    return (alike - alike.mean(axis=0)) / (alike.sum(axis=0) + 5)


def _gains(inputs: Array, probes: Array) -> Array:
    """How much of the `probes` each of the centred (..., rows) `inputs` explains."""
    return jnp.sum(matmul(inputs, probes) ** 2, axis=-1) / (jnp.sum(inputs**2, axis=-1) + 1)


def _cuts(probes: Array, scores: Array) -> tuple[Array, Array, Array]:
    """One number's wide ramps and its most telling steep ones, and the best wide one's gain."""

    def centred(starts: Array, widths: Array) -> Array:
        ramps = ((scores - starts[:, None]) / widths[:, None]).clip(0, 1)
        return ramps - ramps.mean(axis=1, keepdims=True)

    def best(left: Array, _: None) -> tuple[Array, Array]:
        one = left[place := _gains(left, probes).argmax()]
        return left - jnp.outer(matmul(left, one) / (jnp.sum(one**2) + 1e-6), one), place

    ordered = jnp.sort(scores)
    wide, steep = (_between_quantiles(ordered, count) for count in (_N_WIDE, _N_CANDIDATES))
    places = lax.scan(best, centred(*steep), length=_N_CUTS)[1]
    starts, widths = (jnp.concatenate([a, b[places]]) for a, b in zip(wide, steep, strict=True))
    return starts, widths, _gains(centred(*wide), probes).max()


def table_start(
    key: Array, map: Map, x: Real[AnyArray, "n ..."], y: Shaped[AnyArray, "n ..."] | Target
) -> Any:
    """`params` for a `table` map that begin from what each column alone tells of `y`.

    Three of each number's ramps become steep ones, at the thresholds that tell most. Each column's
    scale starts in proportion to how much it tells, so that few columns can matter among many.

    >>> network, x = core.table(2), jnp.stack([jnp.arange(8) % 2, jnp.arange(8) // 4], axis=1)
    >>> start = core.table_start(jax.random.key(0), network, x, x[:, 1])
    >>> print(start.encoding.relevance.argmax())
    1
    """
    if not map.made_by or map.made_by[0] != "table":
        raise ValueError(f"table_start is for a map made by core.table, got {map!r}.")
    params = map.init(key, x)
    fixed, x = params.encoding, _in_order(map.made_by[1]["numbers"], x)
    scores, marks = _scores(fixed.centre, fixed.spread, len(fixed.mixing), x)
    probes = _probes(y, x.dtype)
    starts, widths, gains = lax.map(partial(_cuts, probes), scores.T)
    gains = jnp.concatenate([gains, _gains(marks.T, probes)])
    relevance = _LEAST_RELEVANCE + safe_divide(gains, gains.mean())
    encoding = fixed._replace(
        relevance=relevance * lax.rsqrt(jnp.mean(relevance**2)),
        starts=starts.T,
        widths=widths.T,
        means=_ramps(scores, starts.T, widths.T).mean(axis=0),
    )
    return params._replace(encoding=encoding)
