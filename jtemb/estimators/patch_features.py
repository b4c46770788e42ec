"""`PatchFeatures`: images to standardised vectors, without backpropagation."""

from typing import Any

import numpy as np

from jtemb.callbacks import Progress
from jtemb.checks import check_choice, check_count
from jtemb.estimators.image_transformer import ImageTransformer
from jtemb.estimators.inputs import is_auto, make_key
from jtemb.features import pipeline
from jtemb.features.encoding import Encoding
from jtemb.features.whitening import Whitening

_PATCHES_PER_ATOM = 100
_FEWEST_PATCHES = 20_000


class PatchFeatures(ImageTransformer):
    """The 2012 paper's features: pool_grid² x n_atoms numbers an image. The defaults are its own.

    Args:
        n_atoms: the size of the dictionary.
        patch_size: the side of a patch.
        dictionary: "omp" learns the atoms; "random" draws them from the patches.
        contrast: whether to normalise each patch. "auto" does so for colour images only.
        pool_size: the side of the first level's pooling cells.
        pool_grid: the number of pooled regions along each side.
        value_range: the darkest and brightest pixel values. None takes them from the images
            given to `fit`.
        n_patches: how many patches to learn from. "auto" is 100 an atom, and 20,000 at least.
        n_rounds: rounds of OMP-1.
        verbose: whether long work shows a progress bar.
        random_state: fixes the patches and the atoms.

    Attributes:
        atoms_: (n_atoms, patch_size² x channels), in whitened space.
        value_range_, contrast_: what `fit` settled on.
        mean_, scale_: the standardising of the pooled codes.
    """

    def __init__(
        self,
        n_atoms: int = 4000,
        *,
        patch_size: int = 9,
        dictionary: str = "omp",
        contrast: bool | str = "auto",
        pool_size: int = 4,
        pool_grid: int = 2,
        value_range: tuple[float, float] | None = None,
        n_patches: int | str = "auto",
        n_rounds: int = 50,
        verbose: bool = True,
        random_state: Any = None,
    ) -> None:
        self.n_atoms = n_atoms
        self.patch_size = patch_size
        self.dictionary = dictionary
        self.contrast = contrast
        self.pool_size = pool_size
        self.pool_grid = pool_grid
        self.value_range = value_range
        self.n_patches = n_patches
        self.n_rounds = n_rounds
        self.verbose = verbose
        self.random_state = random_state

    def _encoding(self, contrast: bool) -> Encoding:
        return Encoding(
            self.patch_size, contrast, pool_size=self.pool_size, pool_grid=self.pool_grid
        )

    def _fit_dictionary(self, image_sets: list[np.ndarray], progress: Progress) -> None:
        check_choice("contrast", self.contrast, ("auto", True, False))
        check_count("n_atoms", self.n_atoms, minimum=2)
        contrast = image_sets[0].shape[-1] > 1 if is_auto(self.contrast) else bool(self.contrast)
        encoding = self._encoding(contrast)
        enough = max(_FEWEST_PATCHES, _PATCHES_PER_ATOM * self.n_atoms)
        n_patches: Any = enough if is_auto(self.n_patches) else self.n_patches
        settings = pipeline.DictionarySettings(
            self.n_atoms, self.dictionary, n_patches, self.n_rounds
        )
        pipeline.check_codes_fit(len(image_sets[0]), self.n_atoms, encoding)
        key, bounds = make_key(self.random_state), self._bounds(image_sets)
        book = pipeline.fit_codebook(key, image_sets, bounds, settings, encoding, progress)
        self.value_range_, self.atoms_, self.contrast_ = book.value_range, book.atoms, contrast
        self.whitening_mean_, self.whitening_matrix_ = book.whitening

    def _fit_standardizer(self, images: np.ndarray, progress: Progress) -> np.ndarray:
        codes = self._encode(images, progress)
        self.mean_, self.scale_ = pipeline.fit_standardizer(codes)
        return self._standardize(codes)

    def _encode(self, images: np.ndarray, progress: Progress) -> np.ndarray:
        whitening = Whitening(self.whitening_mean_, self.whitening_matrix_)
        book = pipeline.Codebook(self.value_range_, whitening, self.atoms_)
        return pipeline.encode_images(
            images, book, self._encoding(self.contrast_), progress=progress
        )

    def _standardize(self, codes: np.ndarray) -> np.ndarray:
        codes -= self.mean_
        codes /= self.scale_
        return codes

    @property
    def _n_channels(self) -> int:
        return int(self.atoms_.shape[1] // self.patch_size**2)
