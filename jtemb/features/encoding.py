"""From images to pooled codes: filter, threshold, contrast step and pooling, in one pass."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jtemb.checks import check_count, check_number
from jtemb.features.patches import CONTRAST_FLOOR, normalize_contrast, unfold
from jtemb.features.pooling import pooling_weights
from jtemb.features.whitening import Whitening
from jtemb.numerics import ceil_div, matmul, pad_rows

_SIGMA_FLOOR = 1e-6
# The most numbers in one image's (positions x atoms) map; larger maps are made in parts, twice.
MAP_LIMIT = 2**25

Filtering = Callable[[Array], Array]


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


def _by_convolution(image: Array, encoding: Encoding) -> Filtering:
    """Filtering as one convolution; a patch's mean and variance come from box filters."""
    size, channels = encoding.patch_size, image.shape[-1]

    def convolve(pixels: Array, filters: Array) -> Array:
        responses = lax.conv_general_dilated(
            pixels[None],
            filters.T.reshape(size, size, channels, -1),
            window_strides=(1, 1),
            padding="VALID",
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            precision=lax.Precision.HIGHEST,
        )
        return responses.reshape(-1, len(filters))

    if not encoding.contrast:
        return partial(convolve, image)
    centred = image - image.mean()
    box = jnp.full((1, size * size * channels), 1 / (size * size * channels), image.dtype)
    variance = jnp.maximum(convolve(centred**2, box) - convolve(centred, box) ** 2, 0)
    gain = lax.rsqrt(variance + CONTRAST_FLOOR)
    # A filter that sums to zero ignores the patch's mean.
    return lambda filters: gain * convolve(centred, filters - filters.mean(axis=1, keepdims=True))


def _by_unfolding(image: Array, encoding: Encoding) -> Filtering:
    """Filtering as one product with the patches, which a CPU runs faster than a convolution."""
    patches = unfold(image, encoding.patch_size)
    if encoding.contrast:
        patches = normalize_contrast(patches)
    return lambda filters: matmul(patches, filters.T)


def _encode_image(
    image: Array, filters: Array, bias: Array, encoding: Encoding, unfolded: bool, map_limit: int
) -> Array:
    height, width = (side - encoding.patch_size + 1 for side in image.shape[:2])
    n_atoms = len(filters)
    pooling = pooling_weights(height, width, encoding.pool_size, encoding.pool_grid)
    weights = jnp.asarray(pooling, image.dtype)
    filtering = (_by_unfolding if unfolded else _by_convolution)(image, encoding)

    def codes(part: tuple[Array, Array]) -> Array:
        return jnp.maximum(jnp.tanh(filtering(part[0]) + part[1]) - encoding.threshold, 0)

    def sums(values: Array) -> Array:
        return jnp.stack([values.sum(axis=1), jnp.sum(values**2, axis=1)])

    def fold_contrast(totals: Array) -> tuple[Array, Array]:
        """Pooling weights and an offset that apply the contrast step as they pool."""
        if not encoding.contrast_step:
            return weights, jnp.zeros((), image.dtype)
        mean, mean_square = totals / n_atoms
        sigma = jnp.sqrt(jnp.maximum(mean_square - mean**2, _SIGMA_FLOOR**2))
        folded = weights / jnp.maximum(sigma, sigma.mean())
        return folded, matmul(folded, mean[:, None])

    n_parts = min(ceil_div(height * width * n_atoms, map_limit), n_atoms)
    if n_parts == 1:
        whole = codes((filters, bias))
        folded, offset = fold_contrast(sums(whole))
        return (matmul(folded, whole) - offset).ravel()

    # A padded atom has a zero filter and bias, so its codes are zero.
    per_part = ceil_div(n_atoms, n_parts)
    parts = (
        pad_rows(filters, n_parts * per_part).reshape(n_parts, per_part, -1),
        pad_rows(bias, n_parts * per_part).reshape(n_parts, per_part),
    )
    totals, _ = lax.scan(
        lambda total, part: (total + sums(codes(part)), None),
        jnp.zeros((2, height * width), image.dtype),
        parts,
    )
    folded, offset = fold_contrast(totals)
    pooled = lax.map(lambda part: matmul(folded, codes(part)), parts)
    return (pooled.swapaxes(0, 1).reshape(len(weights), -1)[:, :n_atoms] - offset).ravel()


@partial(jax.jit, static_argnames=("encoding", "unfolded", "map_limit", "at_once"))
def encode(
    images: Array | np.ndarray,
    whitening: Whitening,
    atoms: Array | np.ndarray,
    encoding: Encoding = Encoding(),
    *,
    unfolded: bool = False,
    map_limit: int = MAP_LIMIT,
    at_once: int = 1,
) -> Array:
    """Encode (n, h, w, c) images on 0..1 as (n, pool_grid² x atoms) pooled codes.

    Each patch s is normalised and whitened, and coded as max(tanh(Ds) - threshold, 0). The
    contrast step standardises the codes at each position across the atoms. `at_once` images
    are vmapped together; `unfolded` swaps the convolution for a matrix product.
    """
    chex.assert_rank(images, 4)
    chex.assert_shape(atoms, (None, encoding.patch_size**2 * images.shape[-1]))
    filters = matmul(atoms, whitening.matrix).astype(images.dtype)
    bias = -matmul(filters, whitening.mean).astype(images.dtype)
    return lax.map(
        lambda image: _encode_image(image, filters, bias, encoding, unfolded, map_limit),
        images,
        batch_size=None if at_once == 1 else at_once,
    )
