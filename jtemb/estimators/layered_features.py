"""`LayeredFeatures`: images to vectors through two layers of patches, without backpropagation."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from jtemb.callbacks import Progress
from jtemb.checks import check_choice, check_count
from jtemb.estimators.image_transformer import ImageTransformer
from jtemb.estimators.inputs import make_key
from jtemb.features import stack
from jtemb.features.layer import Coder, FeatureLayer, LayerSettings
from jtemb.features.pipeline import fit_standardizer
from jtemb.features.whitening import Whitening


class LayeredFeatures(ImageTransformer):
    """Two layers of patch codes: pool_grid² x n_atoms numbers an image, of any size.

    Args:
        n_atoms: the size of the second layer's dictionary.
        pool_grid: the number of pooled regions along each side.
        mirror: whether to average with the mirror image's features. It doubles the cost, and
            helps where left and right do not matter: photographs, but not digits or text.
        value_range: the darkest and brightest pixel values. None takes them from the images
            given to `fit`.
        verbose: whether long work shows a progress bar.
        random_state: fixes the patches and the atoms.

    Attributes:
        layers_: a dict for each layer, with its `settings`, `whitening`, `atoms` and `mixing`.
        value_range_: what `fit` settled on.
        mean_: what is subtracted from the codes, before each row is given a length of 10.
    """

    def __init__(
        self,
        n_atoms: int = 1024,
        *,
        pool_grid: int = 4,
        mirror: bool = False,
        value_range: tuple[float, float] | None = None,
        verbose: bool = True,
        random_state: Any = None,
    ) -> None:
        self.n_atoms = n_atoms
        self.pool_grid = pool_grid
        self.mirror = mirror
        self.value_range = value_range
        self.verbose = verbose
        self.random_state = random_state

    def _fit_dictionary(self, image_sets: list[np.ndarray], progress: Progress) -> None:
        check_count("n_atoms", self.n_atoms, minimum=2)
        check_count("pool_grid", self.pool_grid)
        check_choice("mirror", self.mirror, (True, False))
        recipe = stack.two_layers(self.n_atoms, self.pool_grid)
        stack.check_codes_fit(len(image_sets[0]), self.pool_grid**2 * self.n_atoms, self.mirror)
        key, bounds = make_key(self.random_state), self._bounds(image_sets)
        self.value_range_, layers = stack.fit_stack(key, image_sets, bounds, recipe, progress)
        # The settings are stored, so that a saved model outlives a change to the recipe.
        self.layers_: list[dict[str, Any]] = [
            {"settings": asdict(settings), **layer._asdict()}
            for settings, layer in zip(recipe, layers, strict=True)
        ]

    def _fit_standardizer(self, images: np.ndarray, progress: Progress) -> np.ndarray:
        codes = self._encode(images, progress)
        self.mean_ = fit_standardizer(codes)[0]
        return self._standardize(codes)

    def _encode(self, images: np.ndarray, progress: Progress) -> np.ndarray:
        *lower, top = (
            LayerSettings(**{**layer["settings"], "coder": Coder(**layer["settings"]["coder"])})
            for layer in self.layers_
        )
        layers = [
            FeatureLayer(
                Whitening(*layer["whitening"]), layer["atoms"], Whitening(*layer["mixing"])
            )
            for layer in self.layers_
        ]
        fitted = stack.Stack(self.value_range_, layers)
        recipe = (*lower, replace(top, grid=self.pool_grid))
        return stack.encode_stack(images, fitted, recipe, mirror=self.mirror, progress=progress)

    def _standardize(self, codes: np.ndarray) -> np.ndarray:
        return stack.equalize(codes, self.mean_)

    @property
    def _n_channels(self) -> int:
        first = self.layers_[0]
        return int(len(first["whitening"][0]) // first["settings"]["patch_size"] ** 2)
