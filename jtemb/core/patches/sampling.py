"""Cutting patches from images, and normalising their contrast."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jtemb.core.draws import Uniform, uniform
from jtemb.core.numerics import AnyArray, as_floats, jit_unless_numpy

# Coates and Ng add 10 to the variance of pixels on 0..255; ours are on 0..1.
CONTRAST_FLOOR = 10 / 255**2


def as_pixels(images: AnyArray) -> Array:
    """(n, h, w, c) floats. 8-bit and 16-bit images are put on 0..1."""
    if images.ndim != 4:
        raise ValueError(f"Expected images of shape (n, h, w, c), got {images.shape}.")
    if images.dtype in (np.uint8, np.uint16):
        return as_floats(images) / np.iinfo(images.dtype).max
    if jnp.issubdtype(images.dtype, jnp.integer):
        raise ValueError(f"Pixels of dtype {images.dtype} have no known range. Put them on 0..1.")
    return as_floats(images)


def shares(total: int, image_sets: Sequence[Any]) -> list[int]:
    """`total`, shared among the sets in proportion to their images."""
    ends = np.cumsum([0, *map(len, image_sets)])
    return np.diff(total * ends // ends[-1]).tolist()


def _patch_indices(draws: Any, shape: tuple[int, ...], patch_size: int) -> Any:
    # An image smaller than a patch is extended by its reflection.
    rows, columns = (
        np.pad(np.arange(n), (0, max(0, patch_size - n)), "reflect") for n in shape[1:3]
    )
    limits = np.array([shape[0], len(rows) - patch_size + 1, len(columns) - patch_size + 1], "f4")
    image, top, left = (draws.reshape(3, -1, 1, 1) * limits.reshape(3, 1, 1, 1)).astype(np.int32)
    xp, steps = draws.__array_namespace__(), np.arange(patch_size)
    return image, xp.asarray(rows)[top + steps[:, None]], xp.asarray(columns)[left + steps]


def sample_patches(
    key: Array, image_sets: Sequence[Any], n_patches: int, patch_size: int, draw: Uniform = uniform
) -> Any:
    """Draw flattened patches from sets of (n, h, w, c) images. Every image is equally likely.

    The sets may differ in size. They are only indexed, so they may be memory maps.
    """
    parts, draws, start = [], draw(key, 3 * n_patches), 0
    for images, count in zip(image_sets, shares(n_patches, image_sets), strict=True):
        patches = images[_patch_indices(draws[start : start + 3 * count], images.shape, patch_size)]
        parts.append(patches.reshape(count, patch_size**2 * images.shape[-1]))
        start += 3 * count
    return parts[0].__array_namespace__().concat(parts) if len(parts) > 1 else parts[0]


@jit_unless_numpy
def normalize_contrast(patches: Any) -> Any:
    """Remove each patch's brightness and contrast. Pixels are on 0..1."""
    centred = patches - patches.mean(axis=-1, keepdims=True)
    return centred * ((centred * centred).mean(axis=-1, keepdims=True) + CONTRAST_FLOOR) ** -0.5
