"""A pretrained network's features for any number of images, divided among the devices."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
from jax import Array

from jtemb.core import hardware
from jtemb.core.augmentation import SYMMETRIES, symmetric_views
from jtemb.core.backbones.backbone import Backbone
from jtemb.core.numerics import as_floats
from jtemb.core.pytrees import pytree, static
from jtemb.run import devices, memory
from jtemb.run.callbacks import Progress
from jtemb.run.patches import Pixels

# A larger block would take a CPU new pages of memory at each call, which costs a fifth of its time.
_CPU_BLOCK, _BLOCK = 8, 128


@pytree
class Viewed:
    """The mean vector over an image's views or, with `n_left`, what the last blocks are given."""

    backbone: Backbone
    symmetry: str = static()
    precision: str = static()
    n_left: int = static()

    def __call__(self, images: Array) -> Array:
        with hardware.products_in(self.precision):
            if self.n_left:
                return as_floats(self.backbone.below(images, self.n_left))
            views = symmetric_views(images, self.symmetry).swapaxes(0, 1)
            vectors = self.backbone(views.reshape(-1, *views.shape[2:]))
        return vectors.reshape(*views.shape[:2], -1).mean(axis=1)


_vectors = devices.jit_on_mesh(Viewed.__call__)


@memory.refusing("The pretrained network", "the size of the images")
def backbone_features(network: Viewed, pixels: Pixels, progress: Progress) -> np.ndarray:
    one = jax.eval_shape(Viewed.__call__, network, pixels[np.arange(1)])
    memory.require(4 * len(pixels) * one.size, memory.host_bytes(), "This", "the number of images")
    with hardware.products_in(network.precision):
        quick = replace(network, backbone=network.backbone.quickened())
    compute = partial(_vectors, devices.copy_to_all(quick))
    at_once = (_CPU_BLOCK if hardware.on_cpu() else _BLOCK) >> SYMMETRIES[network.symmetry]
    out = np.empty((len(pixels), *one.shape[1:]), one.dtype)
    for place, block in devices.map_rows(compute, pixels.__getitem__, len(pixels), at_once):
        out[place] = block
        progress("encoding", place.stop, len(pixels))
    return out
