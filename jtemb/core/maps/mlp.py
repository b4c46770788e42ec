"""The deep map of the 2010 slides: hidden layers and a linear top."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jtemb.core.checks import check_choice, check_count
from jtemb.core.hardware import product
from jtemb.core.maps.base import Map, built_in
from jtemb.core.numerics import AnyArray, Number, as_floats

ACTIVATIONS = {"logistic": jax.nn.sigmoid, "relu": jax.nn.relu, "silu": jax.nn.silu}


class Dense(NamedTuple):
    """`weights` is (inputs, outputs)."""

    weights: AnyArray
    bias: AnyArray

    def __call__(self, x: AnyArray) -> Array:
        return product(x, self.weights) + self.bias


def forward(layers: Sequence[Dense], x: AnyArray, activation: str) -> Array:
    x = x.reshape(len(x), -1)
    for layer in layers[:-1]:
        x = ACTIVATIONS[activation](layer(x))
    return layers[-1](x)


@partial(jax.jit, static_argnames=("widths", "dtype", "silent"))
def random_layers(
    key: Array, widths: tuple[int, ...], dtype: Any = float, *, silent: bool = False
) -> list[Dense]:
    """He's start. A `silent` network's last layer is zero, which is how a decoder starts: one
    that begins by adding noise teaches the encoder to say nothing.
    """
    shapes = list(pairwise(widths))
    # Each draw is slow to compile, so all layers share one.
    noise = jax.random.normal(key, (sum(m * n for m, n in shapes),), dtype)
    layers, start = [], 0
    for depth, (m, n) in enumerate(shapes, 1):
        gain = 0 if silent and depth == len(shapes) else (2 / m) ** 0.5
        weights = gain * noise[start : start + m * n].reshape(m, n)
        layers.append(Dense(weights, jnp.zeros(n, dtype)))
        start += m * n
    return layers


def _init(widths: tuple[int, ...], activation: str, key: Array, x: AnyArray) -> list[Dense]:
    x = as_floats(x)
    *lower, top = layers = random_layers(key, (x[0].size, *widths), x.dtype)
    # Unit-scaled rows would start many kernel widths apart, and wide ones train badly so.
    squared = 2 * forward(layers, x, activation).var(axis=0).sum()
    in_unit_range = (x.min() >= 0) & (x.max() <= 1)
    gain = jax.lax.rsqrt(jnp.where(in_unit_range, 1, jnp.maximum(squared, 1)))
    return [*lower, top._replace(weights=gain * top.weights)]


def _with_dropout(
    activation: str, share: Number, layers: Sequence[Dense], x: AnyArray, key: Array
) -> tuple[Array, Sequence[Dense]]:
    kept = jnp.where(jax.random.bernoulli(key, share, x.shape), 0, x / (1 - share))
    return forward(layers, kept, activation), layers


def mlp(
    hidden_layers: Sequence[int],
    d: int,
    *,
    activation: str = "relu",
    dropout: Number | None = None,
    precision: str = "highest",
) -> Map:
    """z = f(... f(x W_1 + b_1) ...) W_L + b_L, where `params` is a list of (weights, bias).

    f is "relu", "silu" or "logistic". `dropout` is the share of inputs dropped in training. The
    start is He's; for inputs outside [0, 1], the top is shrunk to put the points about 1 apart.

    >>> network = core.mlp((8,), 2)
    >>> [layer.weights.shape for layer in network.init(jax.random.key(0), jnp.eye(5))]
    [(5, 8), (8, 2)]
    """
    check_count("n_components", d)
    for width in hidden_layers:
        check_count("each of hidden_layers", width)
    check_choice("activation", activation, ACTIVATIONS)
    network = Map(
        partial(_init, (*hidden_layers, d), activation),
        partial(forward, activation=activation),
        apply_training=None if dropout is None else partial(_with_dropout, activation, dropout),
    )
    settings = {"d": d, "activation": activation, "dropout": dropout}
    return built_in(network, "mlp", hidden_layers=tuple(hidden_layers), **settings).with_precision(
        precision
    )
