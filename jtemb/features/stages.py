"""The paper's features, a stage at a time. `jtemb.core.learn_features` is all of them."""

from dataclasses import dataclass
from functools import partial

import jax
import numpy as np
from jax import Array

from jtemb.core.checks import check_count, check_number
from jtemb.core.hardware import products_in
from jtemb.core.patches import whitening as _whitening
from jtemb.core.patches.layer import Layer, LayerSettings, paper_layer
from jtemb.core.patches.sampling import as_pixels
from jtemb.core.patches.strips import MAP_LIMIT, encode_layer
from jtemb.core.patches.whitening import Whitening


@dataclass(frozen=True)
class Encoding:
    """How an image is encoded. The defaults are the paper's for colour images."""

    patch_size: int = 9
    contrast: bool = True
    contrast_step: bool = True
    threshold: float = 0.25
    pool_size: int = 4
    pool_grid: int = 2

    def __post_init__(self) -> None:
        for name in ("patch_size", "pool_size", "pool_grid"):
            check_count(name, getattr(self, name))
        check_number("threshold", self.threshold, positive=False, below=1)

    def layer(self, n_atoms: int) -> LayerSettings:
        return paper_layer(n_atoms, **vars(self))


def fit_whitening(patches: Array | np.ndarray, epsilon: float = 0.1) -> Whitening:
    """Fit V (D + epsilon)^(-1/2) Vᵀ, where V D Vᵀ is the covariance of (n, length) `patches`."""
    return Whitening(*map(np.array, _whitening.fit_whitening(patches, epsilon)))


@partial(jax.jit, static_argnames=("encoding", "map_limit", "at_once"))
def encode(
    images: Array | np.ndarray,
    whitening: Whitening,
    atoms: Array | np.ndarray,
    encoding: Encoding = Encoding(),
    *,
    map_limit: int = MAP_LIMIT,
    at_once: int = 1,
) -> Array:
    """Encode (n, h, w, c) images, on 0..1 or uint8, as (n, pool_grid² x atoms) pooled codes.

    Each patch s is normalised and whitened, and coded as max(tanh(Ds) - threshold, 0). The
    contrast step standardises the codes at each position across the atoms. `at_once` images
    are vmapped together.
    """
    layer, pixels = Layer(encoding.layer(len(atoms)), whitening, atoms), as_pixels(images)
    layer.settings.check_fits(pixels.shape)
    with products_in("highest"):
        codes = encode_layer(pixels, layer, strip_limit=map_limit, at_once=at_once)
    return codes.reshape(len(images), -1)
