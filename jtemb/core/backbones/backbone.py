"""A pretrained network together with the resizing and normalising that it was trained under."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jtemb.core import hardware
from jtemb.core.backbones import dinov2, resnet
from jtemb.core.numerics import AnyArray
from jtemb.core.patches.sampling import as_pixels
from jtemb.core.pytrees import pytree, static

FAMILIES: dict[str, Any] = {"resnet": resnet, "dinov2": dinov2}
_CPU_GROUP = 2


@pytree
class Backbone:
    """Called on (n, h, w, c) images on 0..1, grey or colour, it gives a vector for each.

    Each is stretched to `crop` x `crop`. Unless it is to be seen `whole`, its shorter side is
    resampled to `short_side` instead, and the middle is kept, as the network's makers do.
    """

    stem: Any
    blocks: list[Any]
    top: Any
    mean: AnyArray
    deviation: AnyArray
    family: str = static()
    short_side: int = static()
    crop: int = static()
    resampling: str = static(default="cubic")
    whole: bool = static(default=True)

    def _resampled(self, pixels: Array) -> Array:
        n, *sides, channels = pixels.shape
        scaled = [self.crop if self.whole else x * self.short_side // min(sides) for x in sides]
        # timm rounds an odd margin's half to even, and transformers rounds it down.
        halve = (lambda x: round(x / 2)) if self.family == "resnet" else (lambda x: x // 2)
        shift = jnp.array([-halve(side - self.crop) for side in scaled], pixels.dtype)
        zoom = jnp.array(np.divide(scaled, sides), pixels.dtype)
        # With the channels last, XLA finds no way to tile this product for an H100.
        planes, shape = jnp.moveaxis(pixels, 3, 1), (n, channels, self.crop, self.crop)
        planes = jax.image.scale_and_translate(planes, shape, (2, 3), zoom, shift, self.resampling)
        return jnp.moveaxis(planes, 1, 3)

    def prepared(self, images: AnyArray) -> Array:
        pixels = as_pixels(images)
        _, *sides, channels = pixels.shape
        if channels not in (1, 3):
            raise ValueError(f"A pretrained network takes grey or RGB images, got {pixels.shape}.")
        if sides != [self.crop] * 2 or not self.whole:
            pixels = self._resampled(pixels)
        return (jnp.clip(pixels, 0, 1) - self.mean) / self.deviation

    def quickened(self) -> "Backbone":
        """The same function, in the form that suits the device and the precision in force."""
        return replace(self, blocks=[block.quickened() for block in self.blocks])

    def upper(self, n_blocks: int) -> tuple[list[Any], Any]:
        """The weights of the last `n_blocks` blocks, and of the top."""
        return self.blocks[-n_blocks:], self.top

    def with_upper(self, n_blocks: int, leaves: list[np.ndarray]) -> "Backbone":
        blocks, top = jax.tree.unflatten(jax.tree.structure(self.upper(n_blocks)), leaves)
        return replace(self, blocks=[*self.blocks[:-n_blocks], *blocks], top=top)

    def below(self, images: AnyArray, n_blocks: int) -> Array:
        """What the last `n_blocks` blocks are given."""
        family, blocks = FAMILIES[self.family], self.blocks[:-n_blocks]

        def lower(images: AnyArray) -> Any:
            return family.through(blocks, family.begin(self.stem, self.prepared(images)))

        # A ResNet's first maps are large, and a CPU is quickest with few of them in its cache.
        in_groups = self.family == "resnet" and hardware.runs_in_turn()
        if not in_groups or len(images) % _CPU_GROUP:
            return jnp.asarray(lower(images))
        return lax.collapse(lax.map(lower, images.reshape(-1, _CPU_GROUP, *images.shape[1:])), 0, 2)

    def __call__(self, images: AnyArray) -> Array:
        n_upper = (len(self.blocks) + 1) // 2
        x = self.below(images, n_upper)
        return jnp.asarray(FAMILIES[self.family].finish(self.blocks[-n_upper:], self.top, x))
