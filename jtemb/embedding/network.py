"""The deep map of the 2010 slides: hidden layers and a linear top."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jtemb.numerics import host_generator, matmul, working_dtype

ACTIVATIONS = {"logistic": jax.nn.sigmoid, "relu": jax.nn.relu}


class Layer(NamedTuple):
    """`weights` is (inputs, outputs)."""

    weights: Array | np.ndarray
    bias: Array | np.ndarray

    def __call__(self, x: Array) -> Array:
        return matmul(x, self.weights) + self.bias


def forward(layers: Sequence[Layer], x: Array, activation: str) -> Array:
    for layer in layers[:-1]:
        x = ACTIVATIONS[activation](layer(x))
    return layers[-1](x)


def random_layers(key: Array, widths: Sequence[int]) -> list[Layer]:
    """He's start for ReLU units."""
    rng, dtype = host_generator(key), working_dtype()
    return [
        Layer(rng.standard_normal((m, n), dtype) * (2 / m) ** 0.5, np.zeros(n, dtype))
        for m, n in pairwise(widths)
    ]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DeepMap:
    """The penalty is beta times the squared weights. `dropout` is the share of inputs dropped.

    With `depth`, that many layers embed, and the rest decode.
    """

    beta: np.ndarray
    activation: str = field(metadata={"static": True})
    dropout: float = field(default=0.0, metadata={"static": True})
    depth: int | None = field(default=None, metadata={"static": True})

    def embed(self, weights: Sequence[Layer], x: Array, key: Array | None) -> Array:
        if key is not None and self.dropout:
            x = jnp.where(
                jax.random.bernoulli(key, self.dropout, x.shape), 0, x / (1 - self.dropout)
            )
        return forward(weights[: self.depth], x, self.activation)

    def decode(self, weights: Sequence[Layer], z: Array) -> Array:
        return forward(weights[self.depth :], z, self.activation)

    def penalty(self, weights: Sequence[Layer]) -> Array:
        return jnp.stack([jnp.sum(layer.weights**2) for layer in weights]).sum() * self.beta
