"""`PretrainedFeatures`: images to the vectors of a frozen pretrained network."""

import os
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jtemb.core.augmentation import SYMMETRIES
from jtemb.core.backbones.backbone import Backbone
from jtemb.core.backbones.tuning import upper_map
from jtemb.core.checks import check_choice, check_count
from jtemb.core.hardware import PRECISIONS
from jtemb.core.maps.base import Map
from jtemb.data.backbones import read_checkpoint
from jtemb.features.pixels import as_images, check_scale, check_value_range, pixel_range
from jtemb.reading.items import digest
from jtemb.reading.own import values_and_layout, values_of
from jtemb.run.backbones import Viewed, backbone_features
from jtemb.run.callbacks import Progress
from jtemb.run.console import progress_bars
from jtemb.run.patches import Pixels

DEFAULT_MODEL = "facebook/dinov2-small"
# Resampling overshoots black and white a little.
_OVERSHOOT = 0.25


def _usual_range(low: float, high: float) -> tuple[float, float]:
    """A network knows true brightness, so dim images must not be stretched."""
    for white in (1.0, 255.0, 65535.0):
        if low >= -_OVERSHOOT * high and high <= (1 + _OVERSHOOT) * white:
            return 0.0, white
    return low, high


@dataclass(eq=False, repr=False)
class PretrainedFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A frozen network's last features, after its own resizing and normalising, in JAX.

    It needs `jtemb[pretrained]`. A model file holds the weights' name and hash, not the weights.

    Args:
        model: a Hugging Face name, or a folder with `model.safetensors` and its configuration:
            one of timm's ResNets, such as "timm/resnet18.a1_in1k", or a DINOv2.
        value_range: black and white. None is 0 to 1, 255 or 65,535, as the images of `fit` suit.
        symmetry: average the features over an image's views: 2 for "mirror", and 8 for "turns".
        precision: of the products: "highest" or "bfloat16". "auto" is what the device favours.
        crop: whether to keep only the middle square, as the network's makers do. Otherwise the
            whole picture is stretched to the network's size.
        tuned_blocks: leave out this many of the last blocks, and give what they take. `top` is
            those blocks as a map.
        verbose: whether long work shows a progress bar.

    Attributes:
        revision_: the hub's commit, or None for a folder.
        sha256_: the hash of the weights' file. Other weights are refused.
        value_range_: what `fit` settled on.
        n_tuned_, tuned_: after `jtemb.fit(tune=)`, how many blocks were tuned, and their weights.
    """

    model: str | os.PathLike[str] = DEFAULT_MODEL
    _: KW_ONLY
    value_range: tuple[float, float] | None = None
    symmetry: str = "none"
    precision: str = "auto"
    crop: bool = False
    tuned_blocks: int = 0
    verbose: bool = True

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fetch the weights, and note the pixels' scale. Nothing is learned."""
        check_choice("precision", self.precision, PRECISIONS)
        self.n_tuned_ = 0
        self.tuned_: list[np.ndarray] | None = None
        check_choice("symmetry", self.symmetry, SYMMETRIES)
        backbone, source, self.revision_, self.sha256_ = read_checkpoint(os.fspath(self.model))
        self._check_blocks(backbone, least=0)
        X, self.layout_ = values_and_layout(X, most_side=backbone.short_side)
        found = _usual_range(*pixel_range([images := as_images(X)])[0])
        self.value_range_ = np.array(check_value_range(self.value_range) or found, np.float64)
        self.source_ = {"given": os.fspath(self.model), "found": source}
        try:
            self.n_features_ = jax.eval_shape(backbone, images[:1].astype(np.float32)).shape[1]
        except (KeyError, TypeError) as error:
            raise ValueError(f"The weights of {source} do not fit its configuration.") from error
        return self

    def folder(self) -> Path | None:
        """Where the weights are, unless that is the hub."""
        name, source = os.fspath(self.model), getattr(self, "source_", {})
        if name == source.get("given"):
            return None if self.revision_ else Path(source["found"])
        return path.resolve() if (path := Path(name).expanduser()).is_dir() else None

    def backbone(self) -> Backbone:
        """The network as a pytree to call on images on 0..1, under `jit`, `vmap` or `grad`."""
        check_is_fitted(self, "sha256_")
        # Setting `model` again says where the same weights have moved to.
        if (name := os.fspath(self.model)) == self.source_["given"]:
            found = read_checkpoint(self.source_["found"], self.revision_)
        else:
            found = read_checkpoint(name)
        if found.sha256 != self.sha256_:
            raise ValueError(
                f"The weights of {found.source} have changed since this model was fitted. "
                "Restore them, or fit again."
            )
        backbone = replace(found.backbone, whole=not self.crop)
        return backbone if self.tuned_ is None else backbone.with_upper(self.n_tuned_, self.tuned_)

    def _check_blocks(self, backbone: Backbone, least: int) -> None:
        check_count("tuned_blocks", self.tuned_blocks, minimum=least)
        if self.tuned_blocks > len(backbone.blocks):
            raise ValueError(f"tuned_blocks is more than this network's {len(backbone.blocks)}.")
        if self.tuned_blocks and self.symmetry != "none":
            raise ValueError("tuned_blocks rules out symmetry: only last features can be averaged.")

    def top(self, n_components: int = 50) -> Map:
        """The `tuned_blocks` and a linear layer, as a `map=` for `TEmbedding`. It needs no fit."""
        fitted = hasattr(self, "sha256_")
        backbone = self.backbone() if fitted else read_checkpoint(os.fspath(self.model)).backbone
        self._check_blocks(backbone, least=1)
        return upper_map(backbone, self.tuned_blocks, n_components).with_precision(self.precision)

    def viewing(self) -> tuple[str, str, int]:
        return self.symmetry, self.precision, self.tuned_blocks

    def transform(self, X: Any, *, progress: Progress | None = None) -> np.ndarray:
        check_is_fitted(self, "sha256_")
        images = as_images(values_of(X, self.layout_))
        check_scale(images, self.value_range_)
        return self.encode(images, progress)

    def encode(self, images: np.ndarray, progress: Progress | None) -> np.ndarray:
        """`transform`, for images that are read and checked."""
        pixels = Pixels(images, self.value_range_, clips=True)
        with progress_bars(self.verbose, progress) as report:
            return backbone_features(Viewed(self.backbone(), *self.viewing()), pixels, report)

    def what_encodes(self) -> str:
        backbone = self.backbone()
        sizes = backbone.family, backbone.short_side, backbone.crop, backbone.resampling
        scaling = [*self.value_range_, *np.ravel([backbone.mean, backbone.deviation])]
        tuned = [digest(np.ascontiguousarray(leaf).data) for leaf in self.tuned_ or ()]
        return repr((self.sha256_, sizes, self.crop, self.viewing(), scaling, tuned))

    def standardized(self, features: np.ndarray) -> np.ndarray:
        return features

    @property
    def _n_features_out(self) -> int:
        return int(self.n_features_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
