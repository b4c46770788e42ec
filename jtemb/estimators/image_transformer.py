"""What the estimators on images share: reading pixels, and the order of a fit."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jtemb.callbacks import Progress
from jtemb.console import progress_bars
from jtemb.features.patches import with_channel_axis

_SUSPECT_SCALE = 100


def _as_images(X: Any) -> np.ndarray:
    if isinstance(X, list | tuple) and len(shapes := {np.shape(image) for image in X}) > 1:
        raise ValueError(f"The images must have one shape, got {sorted(shapes)[:4]}.")
    images = np.asarray(X)
    if images.ndim not in (3, 4) or images.size == 0:
        raise ValueError(f"Expected images of shape (n, h, w) or (n, h, w, c), got {images.shape}.")
    if images.dtype.kind not in "buif":
        raise ValueError(f"Pixels must be real numbers, got dtype {images.dtype}.")
    return with_channel_axis(images)


def _pixel_range(image_sets: Sequence[np.ndarray]) -> tuple[float, float]:
    ends = np.array([(images.min(), images.max()) for images in image_sets], float)
    if not np.isfinite(ends).all():
        raise ValueError(f"The images hold {'NaN' if np.isnan(ends).any() else 'infinity'}.")
    return float(ends.min()), float(ends.max())


class ImageTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, ABC):
    """Images to vectors: learn a dictionary, encode, and standardise."""

    value_range: tuple[float, float] | None
    verbose: bool
    value_range_: np.ndarray
    mean_: np.ndarray

    def fit(self, X: Any, y: Any = None, extra_images: Sequence[Any] = ()) -> Self:
        """Learn from `X`. The dictionary also sees each set in `extra_images`, of any size."""
        self.fit_transform(X, extra_images=extra_images)
        return self

    def fit_transform(self, X: Any, y: Any = None, extra_images: Sequence[Any] = ()) -> np.ndarray:
        images = _as_images(X)
        with progress_bars(self.verbose) as progress:
            self._fit_dictionary([images, *map(_as_images, extra_images)], progress)
            return self._fit_standardizer(images, progress)

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "mean_")
        images = _as_images(X)
        low, high = _pixel_range([images])
        ratio = (high - low) / np.ptp(self.value_range_)
        if ratio > _SUSPECT_SCALE or 0 < ratio < 1 / _SUSPECT_SCALE:
            fitted = "{:g} to {:g}".format(*self.value_range_)
            message = f"These pixels run from {low:g} to {high:g}; at fit they ran from {fitted}."
            warnings.warn(message, stacklevel=3)
        with progress_bars(self.verbose) as progress:
            return self._standardize(self._encode(images, progress))

    def _bounds(self, image_sets: Sequence[np.ndarray]) -> tuple[float, float]:
        """The pixel values that map to 0 and 1."""
        found, given = _pixel_range(image_sets), self.value_range
        if found[0] == found[1]:
            raise ValueError(f"Every pixel is {found[0]:g}, so every feature would be constant.")
        if given is None:
            return found
        if np.shape(given) != (2,) or not -np.inf < given[0] < given[1] < np.inf:
            raise ValueError(f"value_range must be (low, high) with low < high, got {given!r}.")
        return given

    @abstractmethod
    def _fit_dictionary(self, image_sets: list[np.ndarray], progress: Progress) -> None: ...

    @abstractmethod
    def _fit_standardizer(self, images: np.ndarray, progress: Progress) -> np.ndarray:
        """Also returns the images' features."""

    @abstractmethod
    def _encode(self, images: np.ndarray, progress: Progress) -> np.ndarray: ...

    @abstractmethod
    def _standardize(self, codes: np.ndarray) -> np.ndarray: ...

    @property
    @abstractmethod
    def _n_channels(self) -> int:
        """How many channels the fitted dictionary's images have."""

    @property
    def _n_features_out(self) -> int:
        return len(self.mean_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
