"""One image to its pooled codes, as in section 2.1 of the 2012 paper.

`encode_image` is the whole of it, step by step. `strips.py` gives the same in bounded memory.
"""

from functools import reduce
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from jtemb.core import hardware
from jtemb.core.numerics import matmul, safe_sqrt
from jtemb.core.patches.layer import Layer, LayerSettings, TanhCoder
from jtemb.core.patches.pooling import cell_weights
from jtemb.core.patches.sampling import CONTRAST_FLOOR

_SIGMA_FLOOR = 1e-6
_MOST_FOLDED = 5


def convolve(image: Array, filters: Array, size: int) -> Array:
    """(positions, filters) products of each size x size patch with (patch length, filters)."""
    responses = lax.conv_general_dilated(
        image[None],
        filters.reshape(size, size, image.shape[-1], -1),
        window_strides=(1, 1),
        padding="VALID",
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        precision=None if image.dtype == jnp.bfloat16 else "highest",
        preferred_element_type=jnp.promote_types(image.dtype, jnp.float32),
    )
    return responses.reshape(-1, filters.shape[1])


def _patch_means(image: Array, size: int) -> Array:
    """(positions, 1), by a box filter along each axis."""
    plane = image.mean(axis=2)
    height, width = (side - size + 1 for side in plane.shape)
    columns = reduce(jnp.add, (plane[at : at + height] for at in range(size)))
    sums = reduce(jnp.add, (columns[:, at : at + width] for at in range(size)))
    return jnp.reshape(sums, (-1, 1)) / size**2


def filter_patches(image: Array, filters: Array, settings: LayerSettings) -> Array:
    """pᵀ F for each patch p. With `contrast`, p is first made (p - mean) / sqrt(variance + c)."""
    size, rounded = settings.patch_size, hardware.narrowed
    if not settings.contrast:
        return convolve(rounded(image), rounded(filters), size)
    # A filter that sums to zero ignores the patch's mean. Once rounded it does not quite.
    pixels, filters = rounded(image - image.mean()), rounded(filters - filters.mean(axis=0))
    responses = convolve(pixels, filters, size)
    pixels = pixels.astype(responses.dtype)
    means = _patch_means(pixels, size)
    if hardware.rounds_products():
        responses -= means * filters.astype(responses.dtype).sum(axis=0)
    variances = jnp.maximum(_patch_means(pixels**2, size) - means**2, 0)
    return responses * lax.rsqrt(variances + CONTRAST_FLOOR)


class Filters(NamedTuple):
    """What whitens a patch, and the `atoms` that then code it, unless they are folded in."""

    weights: Array
    bias: Array
    atoms: Array | None


def filters_of(layer: Layer, dtype: jnp.dtype) -> Filters:
    """The paper's code reads Dᵀs alone, so its atoms can be folded into the whitening.

    That spares a product, which pays unless the atoms far outnumber a patch's pixels.
    """
    mean, matrix, atoms = (jnp.asarray(x, dtype) for x in (*layer.whitening, layer.atoms))
    if isinstance(layer.settings.coder, TanhCoder) and len(atoms) <= _MOST_FOLDED * len(mean):
        weights = matmul(matrix, atoms.T)
        return Filters(weights, -matmul(mean, weights), None)
    return Filters(matrix, -matmul(mean, matrix), atoms)


def patch_codes(image: Array, settings: LayerSettings, filters: Filters) -> list[Array]:
    """(positions, atoms) codes, one array a sign. The paper's are max(tanh(Dᵀs) - alpha, 0)."""
    responses = filter_patches(image, filters.weights, settings) + filters.bias
    if filters.atoms is None:
        return cast(TanhCoder, settings.coder).of_products(responses)
    return jax.tree.leaves(settings.coder(responses, filters.atoms))


def code_moments(signs: list[Array]) -> tuple[Array, Array]:
    """Each position's mean and deviation across the atoms."""
    mean = sum(codes.mean(axis=1) for codes in signs) / len(signs)
    square = sum((codes**2).mean(axis=1) for codes in signs) / len(signs)
    return jnp.asarray(mean), jnp.sqrt(jnp.maximum(square - mean**2, _SIGMA_FLOOR**2))


def contrast_step(codes: Array) -> Array:
    """(f - mean) / max(sigma, the image's mean sigma), at each position across the atoms."""
    mean, sigma = code_moments([codes])
    return (codes - mean[:, None]) / jnp.maximum(sigma, sigma.mean())[:, None]


def with_margin(image: Array, settings: LayerSettings) -> Array:
    """A layer that halves its input, or whose patches would not fit, mirrors the border."""
    size = settings.patch_size
    if not (settings.halves or min(image.shape[:2]) < size):
        return image
    margin = ((size - 1) // 2, size // 2)
    return jnp.pad(image, (margin, margin, (0, 0)), mode="reflect")


def encode_image(image: Array, layer: Layer) -> Array:
    """The (cells, cells, codes) averages of one (h, w, c) image: code, contrast step and pool."""
    settings, padded = layer.settings, with_margin(image, layer.settings)
    codes = jnp.hstack(patch_codes(padded, settings, filters_of(layer, image.dtype)))
    if settings.contrast_step:
        codes = contrast_step(codes)
    height, width = (side - settings.patch_size + 1 for side in padded.shape[:2])
    down = cell_weights(height, settings.cells(image.shape[0]), settings.pool_size)
    across = cell_weights(width, settings.cells(image.shape[1]), settings.pool_size)
    maps = codes.reshape(height, width, -1)
    pooled = jnp.einsum("ai,bj,ijk->abk", down, across, maps, precision="highest")
    return safe_sqrt(pooled) if settings.root else pooled
