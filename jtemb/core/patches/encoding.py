"""From images to pooled codes: filter, code, contrast step and pooling, in strips of rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jtemb.core import hardware
from jtemb.core.hardware import product
from jtemb.core.numerics import (
    AnyArray,
    ceil_div,
    matmul,
    pad_rows,
    power_of_two_below,
    safe_sqrt,
)
from jtemb.core.patches.layer import Layer, LayerSettings, TanhCoder
from jtemb.core.patches.pooling import axis_weights, gaussian_weights
from jtemb.core.patches.sampling import CONTRAST_FLOOR, as_pixels, normalize_contrast, unfold

_SIGMA_FLOOR = 1e-6
# The most numbers in the (positions x atoms) codes that exist at once. The contrast step reads a
# whole image's codes, so an image cut into strips is coded twice, and it gets a higher limit.
STRIP_LIMIT = 2**21
MAP_LIMIT = 2**25

Coding = Callable[[Array], list[Array]]


def _convolve(pixels: Array, filters: Array, size: int) -> Array:
    responses = lax.conv_general_dilated(
        pixels[None],
        filters.T.reshape(size, size, pixels.shape[-1], -1),
        window_strides=(1, 1),
        padding="VALID",
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        precision=lax.Precision.HIGHEST,
    )
    return responses.reshape(-1, len(filters))


def _by_convolution(image: Array, filters: Array, settings: LayerSettings) -> Array:
    """Filtering as one convolution; a patch's mean and variance come from box filters."""
    convolve = partial(_convolve, size=settings.patch_size)
    if not settings.contrast:
        return convolve(image, filters)
    centred = image - image.mean()
    box = jnp.full_like(filters[:1], 1 / filters.shape[1])
    variance = jnp.maximum(convolve(centred**2, box) - convolve(centred, box) ** 2, 0)
    # A filter that sums to zero ignores the patch's mean.
    responses = convolve(centred, filters - filters.mean(axis=1, keepdims=True))
    return responses * lax.rsqrt(variance + CONTRAST_FLOOR)


def coding(layer: Layer, dtype: np.dtype, unfolded: bool = True) -> Coding:
    """The function from a strip of pixels to its (positions, atoms) codes, one array a sign."""
    settings, coder = layer.settings, layer.settings.coder
    mean, matrix, atoms = (jnp.asarray(x, dtype) for x in (*layer.whitening, layer.atoms))

    def patches(strip: Array) -> Array:
        cut = unfold(strip, settings.patch_size)
        return (normalize_contrast(cut) if settings.contrast else cut) - mean

    if not isinstance(coder, TanhCoder):
        return lambda strip: coder(product(patches(strip), matrix), atoms)
    filters = matmul(matrix, atoms.T)
    if unfolded:
        return lambda strip: coder.of_products(product(patches(strip), filters))
    bias = -matmul(mean, filters)
    return lambda strip: coder.of_products(_by_convolution(strip, filters.T, settings) + bias)


def _cell_weights(n_positions: int, counts: Sequence[int], settings: LayerSettings) -> np.ndarray:
    if settings.pool_size is None:
        return np.vstack([gaussian_weights(n_positions, n) for n in counts])
    return np.vstack([axis_weights(n_positions, settings.pool_size, n) for n in counts])


def pooled_codes(image: Array, layer: Layer, code: Coding, strip_limit: int) -> Array:
    """The (cells, cells, codes) averages of one (h, w, c) map.

    With several grids they are (cells, 1, codes), one grid after another.
    """
    settings, size = layer.settings, layer.settings.patch_size
    grids = [replace(settings, grid=grid) for grid in np.ravel(settings.grid).tolist()]
    downs, acrosses = ([grid.cells(side) for grid in grids] for side in image.shape[:2])
    n_down, wanted = sum(downs), np.arange(sum(downs) * sum(acrosses))
    wanted = wanted[
        np.equal.outer(*(np.repeat(range(len(x)), x) for x in (downs, acrosses))).ravel()
    ]
    if settings.halves or min(image.shape[:2]) < size:
        margin = ((size - 1) // 2, size // 2)
        image = jnp.pad(image, (margin, margin, (0, 0)), mode="reflect")
    height, width = (side - size + 1 for side in image.shape[:2])
    per_row = width * max(len(layer.atoms), len(layer.whitening.mean))
    n_strips = ceil_div(height, max(1, strip_limit // per_row))
    rows = ceil_div(height, n_strips)
    image = pad_rows(image, n_strips * rows + size - 1)
    down = jnp.asarray(_cell_weights(height, downs, settings).T, image.dtype)
    down = pad_rows(down, n_strips * rows).reshape(n_strips, rows, n_down)
    across = jnp.asarray(_cell_weights(width, acrosses, settings), image.dtype)

    def of_one_grid(cells: Array) -> Array:
        return cells[wanted] if len(grids) > 1 else cells

    def codes_of(strip: Array | int) -> list[Array]:
        return code(lax.dynamic_slice_in_dim(image, strip * rows, rows + size - 1))

    def moments(parts: list[Array]) -> tuple[Array, Array]:
        """Each position's mean and deviation across the atoms."""
        mean, square = (sum(jnp.mean(x**n, axis=1) for x in parts) / len(parts) for n in (1, 2))
        return jnp.asarray(mean), jnp.sqrt(jnp.maximum(square - mean**2, _SIGMA_FLOOR**2))

    if settings.contrast_step and n_strips > 1:
        sigmas = lax.map(lambda strip: moments(codes_of(strip))[1], jnp.arange(n_strips))

    def pool_strip(strip: Array | int) -> Array:
        parts, weights = codes_of(strip), down[strip].T
        if not settings.contrast_step:
            columns = [matmul(weights, x.reshape(rows, -1)) for x in parts]
            pooled = [matmul(across, x.reshape(n_down, width, -1)) for x in columns]
            return of_one_grid(lax.collapse(jnp.concatenate(pooled, axis=-1), 0, 2))
        # The contrast step folds into the pooling weights and an offset.
        mean, sigma = moments(parts)
        usual = (sigma if n_strips == 1 else sigmas.ravel()[: height * width]).mean()
        folded = of_one_grid(jnp.kron(weights, across)) / jnp.maximum(sigma, usual)
        pooled = [matmul(folded, x) - matmul(folded, mean[:, None]) for x in parts]
        return jnp.concatenate(pooled, axis=-1)

    if n_strips == 1:
        pooled = pool_strip(0)
    else:
        zeros = jnp.zeros_like(jax.eval_shape(pool_strip, 0))
        pooled = lax.fori_loop(0, n_strips, lambda i, total: total + pool_strip(i), zeros)
    pooled = pooled.reshape(n_down if len(grids) == 1 else len(pooled), -1, pooled.shape[-1])
    return safe_sqrt(pooled) if settings.root else pooled


def encode_layer(
    maps: Array, layer: Layer, *, unfolded: bool, strip_limit: int, at_once: int
) -> Array:
    """One layer's output. `at_once` maps are vmapped together."""
    layer.check_channels(maps.shape)
    code = coding(layer, maps.dtype, unfolded)
    # Under `grad`, an image's codes are made again, so that only a few images' ever exist.
    pool = jax.checkpoint(lambda x: pooled_codes(x, layer, code, strip_limit), prevent_cse=False)
    return mixed(lax.map(pool, maps, batch_size=None if at_once == 1 else at_once), layer)


def mixed(pooled: Array, layer: Layer) -> Array:
    if layer.mixing is None:
        return pooled
    mean, matrix = (jnp.asarray(x, pooled.dtype) for x in layer.mixing)
    return product(pooled - mean, matrix)


@partial(jax.jit, static_argnames="precision")
def encode_layers(images: AnyArray, layers: Sequence[Layer], precision: str = "highest") -> Array:
    """The last layer's (n, cells, cells, channels) output, in the form that suits the hardware."""
    maps, cpu = as_pixels(images), hardware.on_cpu()
    for layer in layers:
        # A CPU is quickest with one image's codes in its cache.
        numbers_at_once = STRIP_LIMIT if cpu else 2**28
        per_image = (
            maps.shape[1] * maps.shape[2] * max(*layer.atoms.shape, len(layer.whitening.mean))
        )
        at_once = min(power_of_two_below(numbers_at_once // per_image), len(maps))
        with hardware.products_in(precision):
            maps = encode_layer(
                maps,
                layer,
                # A CPU multiplies patches faster than it convolves. So does bfloat16, in effect:
                # rounded filters would no longer ignore the brightness of a flat patch.
                unfolded=cpu or hardware.in_bfloat16(precision),
                strip_limit=max(numbers_at_once, MAP_LIMIT * layer.settings.contrast_step),
                at_once=1 if cpu else at_once,
            )
    return maps
