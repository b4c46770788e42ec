"""`PatchFeatures`: images to standardised vectors, without backpropagation."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from jax import Array
from sklearn.exceptions import NotFittedError

from jtemb.core.checks import check_choice, check_number
from jtemb.core.patches.layer import PAPER_THRESHOLD, Coder, Layer, Recipe, as_coder, paper_layer
from jtemb.core.patches.whitening import Whitening
from jtemb.features.image_transformer import ImageTransformer
from jtemb.features.pixels import have_blank_ground
from jtemb.reading.inputs import is_auto, is_lost_code, lost_code
from jtemb.run.patches import Stack


@dataclass(eq=False, repr=False)
class PatchFeatures(ImageTransformer):
    """The 2012 paper's features: pool_grid² x n_atoms numbers an image. The defaults are its own.

    It takes (n, h, w) or (n, h, w, c) images, and `fit(X, extra_images=[...])` lets the dictionary
    see more sets. `fit` is `fit_dictionary(X)` and then `fit_standardizer(X)`, which returns the
    features. Call the second again to try another `pool_grid`.

    Args:
        n_atoms: the size of the dictionary.
        patch_size: the side of a patch.
        dictionary: "omp" learns the atoms; "random" draws them from the patches.
        contrast: whether to normalise each patch. "auto" does, but for grey drawings on a blank
            ground, such as digits.
        contrast_step: whether to standardise the codes at each position, across the atoms.
        threshold: of the paper's code, max(tanh(Ds) - threshold, 0).
        coder: another code: a `core.Coder`, or `f(patches, atoms)` of whitened patches.
        pool_size: the side of the first level's pooling cells. With a `coder`, None pools by
            Gaussian cells.
        pool_grid: the number of pooled regions along each side.
        value_range: the darkest and brightest pixel values. None takes them from the images
            given to `fit`. A rare image far outside the others' range is clipped to it, and a
            later batch on another scale is refused.
        n_patches: how many patches to learn from. "auto" is 100 an atom, and 20,000 at least.
        n_rounds: rounds of OMP-1.
        symmetry: average the features over an image's views: 2 for "mirror", and 8 for "turns",
            which is for images with no "up". The cost grows as the views do.
        precision: of the products: "highest" or "bfloat16". "auto" is what the device favours.
        dtype: of the features: "float32", or "float16" for half the memory.
        verbose: whether long work shows a progress bar.
        random_state: fixes the patches and the atoms.

    Attributes:
        atoms_: (n_atoms, patch_size² x channels), in whitened space.
        value_range_, contrast_: what `fit` settled on.
        mean_, scale_: the standardising of the pooled codes.
    """

    n_atoms: int = 4000
    _: KW_ONLY
    patch_size: int = 9
    dictionary: str = "omp"
    contrast: bool | str = "auto"
    pool_size: int | None = 4
    pool_grid: int = 2
    value_range: tuple[float, float] | None = None
    n_patches: int | str = "auto"
    n_rounds: int = 50
    symmetry: str = "none"
    precision: str = "auto"
    dtype: str = "float32"
    contrast_step: bool = True
    threshold: float = PAPER_THRESHOLD
    coder: Coder | Callable[[Array, Array], Array] | None = None
    verbose: bool = True
    random_state: Any = None

    def _recipe(self, images: np.ndarray) -> Recipe:
        check_choice("contrast", self.contrast, ("auto", True, False))
        check_choice("contrast_step", self.contrast_step, (True, False))
        are_drawings = images.shape[-1] == 1 and have_blank_ground(images)
        settings = paper_layer(
            self.n_atoms,
            self.patch_size,
            self.pool_grid,
            contrast=not are_drawings if is_auto(self.contrast) else bool(self.contrast),
            contrast_step=bool(self.contrast_step),
            coder=self._coder(),
            pool_size=self.pool_size,
            dictionary=self.dictionary,
            n_patches=None if is_auto(self.n_patches) else self.n_patches,
            n_rounds=self.n_rounds,
        )
        return (settings,)

    def _coder(self) -> Coder:
        if is_lost_code(self.coder):
            raise NotFittedError(lost_code("coder"))
        check_number("threshold", self.threshold, positive=False, below=1)
        return as_coder(self.coder, self.threshold)

    def _keep(self, stack: Stack) -> None:
        self.value_range_, (layer,) = stack.value_range, stack.layers
        self.atoms_, self.contrast_ = layer.atoms, layer.settings.contrast
        self.whitening_mean_, self.whitening_matrix_ = layer.whitening

    def _stack(self) -> Stack:
        sizes = (len(self.atoms_), self.patch_size, self.pool_grid)
        steps = {"contrast": self.contrast_, "contrast_step": bool(self.contrast_step)}
        settings = paper_layer(*sizes, **steps, coder=self._coder(), pool_size=self.pool_size)
        settings.check()
        whitening = Whitening(self.whitening_mean_, self.whitening_matrix_)
        return Stack(self.value_range_, (Layer(settings, whitening, self.atoms_),))

    def _keep_moments(self, mean: np.ndarray, scale: np.ndarray) -> None:
        self.mean_, self.scale_ = mean, scale
