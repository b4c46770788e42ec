"""Cutting patches from images, and normalising their contrast."""

from collections.abc import Sequence

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jtemb.numerics import host_generator

# Coates and Ng add 10 to the variance of pixels on 0..255; ours are on 0..1.
CONTRAST_FLOOR = 10 / 255**2


def with_channel_axis(images: np.ndarray) -> np.ndarray:
    """(n, h, w) or (n, h, w, c) images as (n, h, w, c)."""
    if images.ndim == 4 and images.shape[1] <= 4 < min(images.shape[2:]):
        raise ValueError(
            f"Images of shape {images.shape} seem to have their channels first. "
            "Expected (n, h, w, c): use np.moveaxis(images, 1, -1)."
        )
    return images[..., None] if images.ndim == 3 else images


def to_unit_range(pixels: np.ndarray, value_range: np.ndarray) -> np.ndarray:
    low, high = map(float, value_range)
    shifted = np.subtract(pixels, low, dtype=np.result_type(pixels.dtype, np.float32))
    shifted /= high - low
    return shifted.astype(np.float32, copy=False)


def sample_patches(
    key: Array, image_sets: Sequence[np.ndarray], n_patches: int, patch_size: int
) -> np.ndarray:
    """Draw flattened patches from sets of (n, h, w, c) images. Every image is equally likely.

    The sets may differ in size and may be memory maps: only the patches are read.
    """
    rng = host_generator(key)
    sizes = np.array([len(images) for images in image_sets])
    parts = []
    for images, count in zip(
        image_sets, rng.multinomial(n_patches, sizes / sizes.sum()), strict=True
    ):
        windows = np.lib.stride_tricks.sliding_window_view(images, (patch_size,) * 2, axis=(1, 2))
        image, top, left = (rng.integers(size, size=count) for size in windows.shape[:3])
        patches = np.moveaxis(windows[np.sort(image), top, left], 1, -1)
        parts.append(patches.reshape(count, patch_size**2 * images.shape[-1]))
    return np.concatenate(parts)


def unfold(image: Array, patch_size: int) -> Array:
    """Every patch of one (h, w, c) image, as (positions, patch_size² c)."""
    chex.assert_rank(image, 3)
    index = np.arange(image.shape[0] * image.shape[1], dtype=np.int32).reshape(image.shape[:2])
    windows = np.lib.stride_tricks.sliding_window_view(index, (patch_size, patch_size))
    pixels = image.reshape(-1, image.shape[2])[windows.reshape(-1, patch_size**2)]
    return pixels.reshape(len(pixels), -1)


@jax.jit
def normalize_contrast(patches: Array) -> Array:
    """Remove each patch's brightness and contrast. Pixels are on 0..1."""
    centred = patches - patches.mean(axis=-1, keepdims=True)
    return centred * jax.lax.rsqrt(jnp.mean(centred**2, axis=-1, keepdims=True) + CONTRAST_FLOOR)
