"""The scale of images' pixels: what it is at `fit`, and whether later images are on it."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from jtemb.features.outliers import tame_images
from jtemb.reading.items import with_channel_axis
from jtemb.run import scratch

# 12-bit values in 16-bit files are 16 times too dim.
_SUSPECT_SCALE, _OTHER_SCALE = 12, 32
_BLANK_SHARE = 0.45
_MARGIN, _MOST_OUTSIDE = 0.1, 0.05


def as_images(X: Any) -> np.ndarray:
    if isinstance(X, list | tuple) and len(shapes := {np.shape(image) for image in X}) > 1:
        raise ValueError(f"The images must have one shape, got {sorted(shapes)[:4]}.")
    images = np.asarray(X)
    if images.ndim not in (3, 4) or images.size == 0:
        raise ValueError(f"Expected images of shape (n, h, w) or (n, h, w, c), got {images.shape}.")
    if images.dtype.kind not in "buif":
        raise ValueError(f"Pixels must be real numbers, got dtype {images.dtype}.")
    return with_channel_axis(images)


def check_value_range(given: Any) -> tuple[float, float] | None:
    if given is not None and (
        np.shape(given) != (2,) or not -np.inf < given[0] < given[1] < np.inf
    ):
        raise ValueError(f"value_range must be (low, high) with low < high, got {given!r}.")
    return None if given is None else (given[0], given[1])


def pixel_range(image_sets: Sequence[np.ndarray]) -> tuple[tuple[float, float], np.ndarray]:
    """The darkest and brightest pixel, and the numbers of the wild images that it leaves out."""
    axes = tuple(range(1, image_sets[0].ndim))
    parts = (part for images in image_sets for part in scratch.blocks(images))
    ends = [(part.min(axis=axes), part.max(axis=axes)) for part in parts]
    lows, highs = np.hstack(ends).astype(float)
    if not np.isfinite([lows, highs]).all():
        raise ValueError(f"The images hold {'NaN' if np.isnan(lows).any() else 'infinity'}.")
    tame = tame_images(lows, highs)
    return (float(lows[tame].min()), float(highs[tame].max())), np.flatnonzero(~tame)


def check_scale(images: np.ndarray, fitted: np.ndarray) -> None:
    """Refuse pixels on another scale. Those that may only be dark or bright get a warning."""
    low, high = pixel_range([images])[0]
    ratio, level = (high - low) / np.ptp(fitted), abs(high) / np.abs(fitted).max()
    # A faint image on a bright ground is on the right scale, and so is a blank one.
    dimming = 1 / max(ratio, level) if ratio else 1
    sample, margin = images[:: 1 + len(images) // 256], _MARGIN * np.ptp(fitted)
    below, above = np.mean(sample < fitted[0] - margin), np.mean(sample > fitted[1] + margin)
    before = "{:g} to {:g}".format(*fitted)
    message = f"These pixels run from {low:g} to {high:g}; at fit they ran from {before}."
    # A dark frame has small whole numbers, and only another scale has fractions.
    is_shrunk = dimming > _OTHER_SCALE and (sample % 1).any()
    is_shifted = low < 0 <= fitted[0] and below > _MOST_OUTSIDE
    if is_shrunk or is_shifted or ratio > _SUSPECT_SCALE:
        raise ValueError(f"{message} Give them on that scale.")
    if dimming > _SUSPECT_SCALE or below + above > _MOST_OUTSIDE:
        warnings.warn(message, stacklevel=4)


def have_blank_ground(images: np.ndarray) -> bool:
    """Whether these are drawings, such as digits: one level fills much of nearly every image."""
    sample = np.asarray(images[:: 1 + len(images) // 256])
    pixels = sample.reshape(len(sample), -1)
    at_ends = [(pixels == end(axis=1, keepdims=True)).mean() for end in (pixels.min, pixels.max)]
    return bool(max(at_ends) > _BLANK_SHARE)
