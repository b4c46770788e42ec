"""A pretrained network's features for any number of images, divided among the devices."""

from functools import partial

import numpy as np
from jax import Array

from jtemb.core import hardware
from jtemb.core.augmentation import symmetric_views
from jtemb.core.backbones.backbone import Backbone
from jtemb.run import devices, memory
from jtemb.run.callbacks import Progress
from jtemb.run.patches import Pixels


@partial(devices.jit_on_mesh, static=("symmetry", "precision"))
def _vectors(backbone: Backbone, images: Array, *, symmetry: str, precision: str) -> Array:
    views = symmetric_views(images, symmetry).swapaxes(0, 1)
    with hardware.products_in(precision):
        vectors = backbone(views.reshape(-1, *views.shape[2:]))
    return vectors.reshape(*views.shape[:2], -1).mean(axis=1)


@memory.refusing("The pretrained network", "the size of the images")
def backbone_features(
    backbone: Backbone, pixels: Pixels, progress: Progress, **options: str
) -> np.ndarray:
    """The mean over each image's views. `options` are the symmetry and the precision."""
    on_devices, blocks = devices.copy_to_all(backbone), []
    # A CPU is quickest with few images' activations in its cache.
    at_once = 8 if hardware.on_cpu() else 64
    compute = partial(_vectors, on_devices, **options)
    for place, block in devices.map_rows(compute, pixels.__getitem__, len(pixels), at_once):
        blocks.append(block)
        progress("encoding", place.stop, len(pixels))
    return np.concatenate(blocks)
