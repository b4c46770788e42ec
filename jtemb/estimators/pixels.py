"""The scale of images' pixels: what it is at `fit`, and whether later images are on it."""

import warnings
from collections.abc import Sequence

import numpy as np

from jtemb.run.outliers import tame_images

# 12-bit values in 16-bit files are 16 times too dim.
_SUSPECT_SCALE = 12


def pixel_range(image_sets: Sequence[np.ndarray]) -> tuple[tuple[float, float], np.ndarray]:
    """The darkest and brightest pixel, and the numbers of the wild images that it leaves out."""
    axes = tuple(range(1, image_sets[0].ndim))
    ends = [(images.min(axis=axes), images.max(axis=axes)) for images in image_sets]
    lows, highs = np.hstack(ends).astype(float)
    if not np.isfinite([lows, highs]).all():
        raise ValueError(f"The images hold {'NaN' if np.isnan(lows).any() else 'infinity'}.")
    tame = tame_images(lows, highs)
    return (float(lows[tame].min()), float(highs[tame].max())), np.flatnonzero(~tame)


def check_scale(images: np.ndarray, fitted: np.ndarray) -> None:
    low, high = pixel_range([images])[0]
    ratio = (high - low) / np.ptp(fitted)
    # A faint image on a bright ground is on the right scale.
    dim = 0 < ratio < 1 / _SUSPECT_SCALE and abs(high) < np.abs(fitted).max() / _SUSPECT_SCALE
    if dim or ratio > _SUSPECT_SCALE:
        before = "{:g} to {:g}".format(*fitted)
        message = f"These pixels run from {low:g} to {high:g}; at fit they ran from {before}."
        warnings.warn(message, stacklevel=4)
