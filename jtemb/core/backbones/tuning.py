"""A backbone's last blocks as a map, to be tuned."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jtemb.core.backbones.backbone import FAMILIES, Backbone
from jtemb.core.maps.base import Map
from jtemb.core.maps.linear import linear
from jtemb.core.numerics import safe_divide

# A change to a pretrained weight counts this much, so that one rate suits it and the new top.
_PRETRAINED_GAIN = 0.1
# Longer vectors get a smaller top, which Adam's steps then move enough in a short training.
_LENGTH = 100


def upper_map(backbone: Backbone, n_blocks: int, d: int) -> Map:
    """From `backbone.below(images, n_blocks)`, through the last blocks, to `d` dimensions."""
    family, line = FAMILIES[backbone.family], linear(d)
    given = (backbone.blocks[-n_blocks:], backbone.top)

    def vectors(pretrained: Any, x: Array) -> Array:
        blocks, top = jax.tree.map(lambda leaf: _PRETRAINED_GAIN * leaf, pretrained)
        found = family.finish([block.quickened(trained=True) for block in blocks], top, x)
        # One scale for all backbones, whatever the size of their features.
        return safe_divide(found, jnp.linalg.norm(found, axis=1, keepdims=True) / _LENGTH)

    def init(key: Array, x: Array) -> Any:
        pretrained = jax.tree.map(lambda leaf: jnp.asarray(leaf) / _PRETRAINED_GAIN, given)
        return {"pretrained": pretrained, "top": line.init(key, vectors(pretrained, x[::8]))}

    def apply(params: Any, x: Array) -> Array:
        return line.apply(params["top"], vectors(params["pretrained"], x))

    return Map(init, apply, penalty=lambda params: jnp.sum(params["top"] ** 2), raw_input=True)
