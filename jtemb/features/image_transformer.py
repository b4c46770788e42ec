"""What the estimators on images share: reading pixels, and the order of a fit."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from types import NoneType
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jtemb.core.augmentation import SYMMETRIES
from jtemb.core.checks import check_choice
from jtemb.core.hardware import PRECISIONS
from jtemb.core.patches.features import Features
from jtemb.core.patches.layer import Coder, Recipe, TanhCoder
from jtemb.features.pixels import as_images, check_scale, check_value_range, pixel_range
from jtemb.reading.inputs import make_key
from jtemb.reading.items import digest
from jtemb.reading.own import is_files, read, values_and_layout, values_of
from jtemb.run import patches
from jtemb.run.callbacks import Progress
from jtemb.run.console import progress_bars


class ImageTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, ABC):
    """Images to vectors: learn a dictionary, encode, and standardise."""

    value_range: tuple[float, float] | None
    verbose: bool
    random_state: Any
    precision: str
    dtype: str
    symmetry: str
    value_range_: np.ndarray
    mean_: np.ndarray

    def fit(self, X: Any, y: Any = None, extra_images: Sequence[Any] = ()) -> Self:
        """Learn from `X`. The dictionary also sees each set in `extra_images`, of any size."""
        self.fit_transform(X, extra_images=extra_images)
        return self

    def fit_transform(self, X: Any, y: Any = None, extra_images: Sequence[Any] = ()) -> np.ndarray:
        X = read(X, thumbnails=False) if is_files(X) else X
        return self.fit_dictionary(X, extra_images).fit_standardizer(X)

    def fit_dictionary(
        self, X: Any, extra_images: Sequence[Any] = (), *, progress: Progress | None = None
    ) -> Self:
        """The first half of `fit`. `progress(stage, done, total)` takes the place of the bars."""
        X, self.layout_ = values_and_layout(X)
        others = (values_of(images, self.layout_) for images in extra_images)
        image_sets = [as_images(images) for images in (X, *others)]
        check_choice("precision", self.precision, PRECISIONS)
        check_choice("symmetry", self.symmetry, SYMMETRIES)
        check_choice("dtype", self.dtype, ("float32", "float16"))
        recipe = self._recipe(image_sets[0])
        for settings in recipe:
            settings.check()
        patches.check_codes_fit(len(image_sets[0]), recipe, self.dtype)
        key, bounds = make_key(self.random_state), self._bounds(image_sets)
        with progress_bars(self.verbose, progress) as report:
            self._keep(patches.fit_stack(key, image_sets, bounds, recipe, report, self.clips_))
        return self

    def fit_standardizer(self, X: Any, *, progress: Progress | None = None) -> np.ndarray:
        """The second half of `fit`, which returns the features of `X`.

        Call it again to try another `pool_grid` or `symmetry` on the same dictionary.
        """
        return self.standardize_codes(self.codes(X, progress=progress))

    def codes(self, X: Any, *, progress: Progress | None = None) -> np.ndarray:
        """The pooled codes, cell after cell, before any standardising. It needs only the atoms."""
        check_is_fitted(self, "value_range_")
        return self.encode(as_images(values_of(X, self.layout_)), progress)

    def codes_by_grid(self, images: np.ndarray, grids: Sequence[int]) -> dict[int, np.ndarray]:
        """The codes that each `pool_grid` would give, from one encoding."""
        *lower, top = (stack := self._stack()).layers
        top = replace(top, settings=replace(top.settings, grid=tuple(grids)))
        stack = stack._replace(layers=(*lower, top), clips=self.clips_)
        options: Any = {"symmetry": self.symmetry, "precision": self.precision}
        codes = np.array(patches.encode_stack(as_images(images), stack, **options))
        cells = np.cumsum(np.square(grids))
        ends = cells * (codes.shape[1] // cells[-1])
        return dict(zip(grids, np.split(codes, ends[:-1], axis=1), strict=True))

    def standardize_codes(self, codes: np.ndarray) -> np.ndarray:
        """Learn the standardising of these codes, and apply it to them in place."""
        self._keep_moments(*patches.fit_standardizer(codes))
        return self.standardized(codes)

    def transform(self, X: Any, *, progress: Progress | None = None) -> np.ndarray:
        check_is_fitted(self, "mean_")
        images = as_images(values_of(X, self.layout_))
        check_scale(images, self.value_range_)
        return self.standardized(self.encode(images, progress))

    def core_features(self) -> Features:
        """What `core.extract` takes to give these features, for images on 0..1."""
        scale = getattr(self, "scale_", None)
        return Features(self._stack().layers, self.mean_, scale, self.symmetry, self.precision)

    @property
    def n_channels(self) -> int:
        """How many channels the fitted dictionary's images have."""
        return self._stack().layers[0].n_inputs

    def what_encodes(self) -> str | None:
        """None for a user's own coder, whose code may change under one name."""
        if type(getattr(self, "coder", None)) not in (NoneType, Coder, TanhCoder):
            return None
        leaves, structure = jax.tree.flatten(self._stack())
        numbers = [digest(np.ascontiguousarray(leaf).data) for leaf in leaves]
        return repr((structure, numbers, self.clips_, self.symmetry, self.precision, self.dtype))

    def encode(self, images: np.ndarray, progress: Progress | None) -> np.ndarray:
        """`codes`, for images that are read already."""
        with progress_bars(self.verbose, progress) as report:
            return patches.encode_stack(
                images,
                self._stack()._replace(clips=self.clips_),
                symmetry=self.symmetry,
                precision=self.precision,
                dtype=self.dtype,
                progress=report,
            )

    def standardized(self, codes: np.ndarray) -> np.ndarray:
        """The features of these codes, in their place."""
        return patches.standardize(codes, self.mean_, getattr(self, "scale_", None))

    def _bounds(self, image_sets: Sequence[np.ndarray]) -> tuple[float, float]:
        """The pixel values that map to 0 and 1. If wild images lie outside, all are clipped."""
        found, wild = pixel_range(image_sets)
        self.clips_ = len(wild) > 0
        if found[0] == found[1]:
            raise ValueError(f"Every pixel is {found[0]:g}, so every feature would be constant.")
        return check_value_range(self.value_range) or found

    @abstractmethod
    def _recipe(self, images: np.ndarray) -> Recipe: ...

    @abstractmethod
    def _keep(self, stack: patches.Stack) -> None:
        """Set the fitted attributes that `_stack` reads."""

    @abstractmethod
    def _stack(self) -> patches.Stack: ...

    @abstractmethod
    def _keep_moments(self, mean: np.ndarray, scale: np.ndarray) -> None: ...

    @property
    def _n_features_out(self) -> int:
        return len(self.mean_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.transformer_tags.preserves_dtype = [self.dtype]
        return tags
