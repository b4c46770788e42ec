"""A backbone's last blocks as a map, to be tuned."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jtemb.core import hardware
from jtemb.core.backbones.backbone import FAMILIES, Backbone
from jtemb.core.maps.base import Map
from jtemb.core.maps.linear import linear
from jtemb.core.numerics import AnyArray, matmul, safe_divide

# A change to a pretrained weight counts this much, so that one rate suits it and the new top.
_PRETRAINED_GAIN = 0.1
# Longer vectors get a smaller top, which Adam's steps then move enough in a short training.
_LENGTH = 100
_TOKENS_KEPT = 0.25
Upper = tuple[list[Any], Any]


def _finished(family: str, upper: Upper, x: Array) -> Array:
    blocks = [block.quickened(trained=True) for block in upper[0]]
    return jnp.asarray(FAMILIES[family].finish(blocks, upper[1], x))


def upper_features(upper: Upper, x: Array, *, family: str, precision: str) -> Array:
    """A backbone's vectors, from what its last blocks are given."""
    with hardware.products_in(precision):
        return _finished(family, upper, x)


def _some_tokens(key: Array, x: Array) -> Array:
    """A transformer learns from a quarter of its patches, in a quarter of the time."""
    n_patches = x.shape[1] - 1
    patches = 1 + jax.random.permutation(key, n_patches)[: int(_TOKENS_KEPT * n_patches)]
    return x[:, jnp.append(0, patches)]


def held_top_map(backbone: Backbone, n_blocks: int, mean: AnyArray, matrix: AnyArray) -> Map:
    """As `upper_map`, with `(vectors - mean) @ matrix.T` for a top that is not trained."""

    def apply(upper: Upper, x: Array) -> Array:
        vectors = _finished(backbone.family, upper, x)
        return matmul(vectors - mean.astype(vectors.dtype), matrix.T.astype(vectors.dtype))

    def apply_training(upper: Upper, x: Array, key: Array) -> tuple[Array, Upper]:
        return apply(upper, _some_tokens(key, x) if backbone.family == "dinov2" else x), upper

    def init(key: Array, x: Array) -> Upper:
        return backbone.upper(n_blocks)

    return Map(init, apply, apply_training=apply_training, raw_input=True)


def upper_map(backbone: Backbone, n_blocks: int, d: int) -> Map:
    """From `backbone.below(images, n_blocks)`, through the last blocks, to `d` dimensions."""
    line, given = linear(d), backbone.upper(n_blocks)

    def vectors(pretrained: Upper, x: Array) -> Array:
        upper = jax.tree.map(lambda leaf: _PRETRAINED_GAIN * leaf, pretrained)
        found = _finished(backbone.family, upper, x)
        # One scale for all backbones, whatever the size of their features.
        return safe_divide(found, jnp.linalg.norm(found, axis=1, keepdims=True) / _LENGTH)

    def init(key: Array, x: Array) -> Any:
        pretrained = jax.tree.map(lambda leaf: jnp.asarray(leaf) / _PRETRAINED_GAIN, given)
        return {"pretrained": pretrained, "top": line.init(key, vectors(pretrained, x[::8]))}

    def apply(params: Any, x: Array) -> Array:
        return line.apply(params["top"], vectors(params["pretrained"], x))

    return Map(init, apply, penalty=lambda params: jnp.sum(params["top"] ** 2), raw_input=True)
