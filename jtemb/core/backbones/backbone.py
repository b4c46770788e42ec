"""A pretrained network together with the resizing and normalising that it was trained under."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jtemb.core.backbones.dinov2 import dinov2
from jtemb.core.backbones.resnet import resnet
from jtemb.core.numerics import AnyArray
from jtemb.core.patches.sampling import as_pixels
from jtemb.core.pytrees import pytree, static

_FAMILIES = {"resnet": resnet, "dinov2": dinov2}


@pytree
class Backbone:
    """Called on (n, h, w, c) images on 0..1, grey or colour, it gives a vector for each.

    Each is stretched to `crop` x `crop`. Unless it is to be seen `whole`, its shorter side is
    resampled to `short_side` instead, and the middle is kept, as the network's makers do.
    """

    weights: dict[str, Any]
    mean: AnyArray
    deviation: AnyArray
    family: str = static()
    short_side: int = static()
    crop: int = static()
    resampling: str = static(default="cubic")
    whole: bool = static(default=True)

    def prepared(self, images: AnyArray) -> Array:
        pixels = as_pixels(images)
        n, *sides, channels = pixels.shape
        if channels not in (1, 3):
            raise ValueError(f"A pretrained network takes grey or RGB images, got {pixels.shape}.")
        given = jnp.array(sides, pixels.dtype)
        scaled = [self.crop if self.whole else x * self.short_side // min(sides) for x in sides]
        # timm rounds an odd margin's half to even, and transformers rounds it down.
        halve = (lambda x: round(x / 2)) if self.family == "resnet" else (lambda x: x // 2)
        shift = jnp.array([-halve(side - self.crop) for side in scaled], pixels.dtype)
        shape, zoom = (n, self.crop, self.crop, channels), jnp.array(scaled) / given
        middle = jax.image.scale_and_translate(pixels, shape, (1, 2), zoom, shift, self.resampling)
        return (jnp.clip(middle, 0, 1) - self.mean) / self.deviation

    def __call__(self, images: AnyArray) -> Array:
        return _FAMILIES[self.family](self.weights, self.prepared(images))
