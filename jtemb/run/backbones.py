"""A pretrained network's features for any number of images, divided among the devices."""

from functools import partial

import numpy as np
from jax import Array

from jtemb.core import hardware
from jtemb.core.augmentation import SYMMETRIES, symmetric_views
from jtemb.core.backbones.backbone import Backbone
from jtemb.run import devices, memory
from jtemb.run.callbacks import Progress
from jtemb.run.patches import Pixels

# A larger block would take a CPU new pages of memory at each call, which costs a fifth of its time.
_CPU_BLOCK, _BLOCK = 8, 128


@partial(devices.jit_on_mesh, static=("symmetry", "precision"))
def _vectors(backbone: Backbone, images: Array, *, symmetry: str, precision: str) -> Array:
    views = symmetric_views(images, symmetry).swapaxes(0, 1)
    with hardware.products_in(precision):
        vectors = backbone(views.reshape(-1, *views.shape[2:]))
    return vectors.reshape(*views.shape[:2], -1).mean(axis=1)


@memory.refusing("The pretrained network", "the size of the images")
def backbone_features(
    backbone: Backbone, pixels: Pixels, progress: Progress, *, symmetry: str, precision: str
) -> np.ndarray:
    """The mean over each image's views."""
    with hardware.products_in(precision):
        on_devices, blocks = devices.copy_to_all(backbone.quickened()), []
    at_once = (_CPU_BLOCK if hardware.on_cpu() else _BLOCK) >> SYMMETRIES[symmetry]
    compute = partial(_vectors, on_devices, symmetry=symmetry, precision=precision)
    for place, block in devices.map_rows(compute, pixels.__getitem__, len(pixels), at_once):
        blocks.append(block)
        progress("encoding", place.stop, len(pixels))
    return np.concatenate(blocks)
