"""`LayeredFeatures`: images to vectors through two layers of patches, without backpropagation."""

from dataclasses import KW_ONLY, asdict, dataclass, replace
from typing import Any

import numpy as np

from jtemb.core.checks import check_count
from jtemb.core.patches.layer import Coder, Layer, LayerSettings, Recipe, two_layers
from jtemb.core.patches.whitening import Whitening
from jtemb.features.image_transformer import ImageTransformer
from jtemb.run.patches import Stack


@dataclass(eq=False, repr=False)
class LayeredFeatures(ImageTransformer):
    """Two layers of patch codes: pool_grid² x n_atoms numbers an image, of any size.

    Follow it with `TEmbedding(beta="scaled", standardize=False)`. Its methods are those of
    `PatchFeatures`.

    Args:
        n_atoms: the size of the second layer's dictionary.
        pool_grid: the number of pooled regions along each side.
        value_range: the darkest and brightest pixel values. None takes them from the images
            given to `fit`.
        symmetry: average the features over an image's views: 2 for "mirror", and 8 for "turns",
            which is for images with no "up". The cost grows as the views do.
        precision: of the products: "highest" or "bfloat16". "auto" is what the device favours.
        dtype: of the features: "float32", or "float16" for half the memory.
        verbose: whether long work shows a progress bar.
        random_state: fixes the patches and the atoms.

    Attributes:
        layers_: a dict for each layer, with its `settings`, `whitening`, `atoms` and `mixing`.
        value_range_: what `fit` settled on.
        mean_: what is subtracted from the codes, before each row is given a length of 10.
    """

    n_atoms: int = 1024
    _: KW_ONLY
    pool_grid: int = 4
    value_range: tuple[float, float] | None = None
    symmetry: str = "none"
    precision: str = "auto"
    dtype: str = "float32"
    verbose: bool = True
    random_state: Any = None

    def _recipe(self, images: np.ndarray) -> Recipe:
        check_count("n_atoms", self.n_atoms, minimum=2)
        return two_layers(self.n_atoms, self.pool_grid)

    def _keep(self, stack: Stack) -> None:
        self.value_range_ = stack.value_range
        # The settings are stored, so that a saved model outlives a change to the recipe.
        self.layers_ = [{**vars(x), "settings": asdict(x.settings)} for x in stack.layers]

    def _stack(self) -> Stack:
        *lower, top = (
            Layer(
                LayerSettings(**{**x["settings"], "coder": Coder(**x["settings"]["coder"])}),
                Whitening(*x["whitening"]),
                x["atoms"],
                Whitening(*x["mixing"]),
            )
            for x in self.layers_
        )
        top = replace(top, settings=replace(top.settings, grid=self.pool_grid))
        return Stack(self.value_range_, (*lower, top))

    def _keep_moments(self, mean: np.ndarray, scale: np.ndarray) -> None:
        self.mean_ = mean
