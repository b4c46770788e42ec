"""`encoding.encode_image` for many images, in strips of rows and for several grids at once."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jtemb.core import hardware
from jtemb.core.hardware import product
from jtemb.core.numerics import AnyArray, ceil_div, matmul, pad_rows, power_of_two_below, safe_sqrt
from jtemb.core.patches.encoding import Filters, code_moments, filters_of, patch_codes, with_margin
from jtemb.core.patches.layer import Layer, LayerSettings
from jtemb.core.patches.pooling import cell_weights
from jtemb.core.patches.sampling import as_pixels

# The most numbers in the (positions x atoms) codes that exist at once. The contrast step reads a
# whole image's codes, so an image cut into strips is coded twice, and it gets a higher limit.
STRIP_LIMIT = 2**21
MAP_LIMIT = 2**25


def _grids_weights(
    settings: LayerSettings, side: int, n_positions: int
) -> tuple[np.ndarray, np.ndarray]:
    """Along one axis: the weights of every grid's cells, and the grid that each cell is of."""
    grids = np.ravel(settings.grid).tolist()
    counts = [replace(settings, grid=grid).cells(side) for grid in grids]
    weights = np.vstack([cell_weights(n_positions, n, settings.pool_size) for n in counts])
    return weights, np.repeat(range(len(grids)), counts)


def pooled_codes(image: Array, layer: Layer, filters: Filters, strip_limit: int) -> Array:
    """The (cells, cells, codes) averages of one (h, w, c) map.

    With several grids they are (cells, 1, codes), one grid after another.
    """
    settings, size = layer.settings, layer.settings.patch_size
    padded = with_margin(image, settings)
    height, width = (side - size + 1 for side in padded.shape[:2])
    down, grid_down = _grids_weights(settings, image.shape[0], height)
    across, grid_across = _grids_weights(settings, image.shape[1], width)
    n_down, is_one_grid = len(down), grid_down[-1] == 0
    wanted = slice(None) if is_one_grid else np.flatnonzero(grid_down[:, None] == grid_across)

    numbers_a_row = width * max(len(layer.atoms), len(layer.whitening.mean))
    n_strips = ceil_div(height, max(1, strip_limit // numbers_a_row))
    rows = ceil_div(height, n_strips)
    padded = pad_rows(padded, n_strips * rows + size - 1)
    down_by_strip = pad_rows(down.T.astype(image.dtype), n_strips * rows).reshape(-1, rows, n_down)
    across = across.astype(image.dtype)

    def codes_of(strip: Array | int) -> list[Array]:
        if n_strips == 1:
            return patch_codes(padded, settings, filters)
        pixels = lax.dynamic_slice_in_dim(padded, strip * rows, rows + size - 1)
        return patch_codes(pixels, settings, filters)

    usual_sigma = None
    if settings.contrast_step and n_strips > 1:
        sigmas = lax.map(lambda strip: code_moments(codes_of(strip))[1], jnp.arange(n_strips))
        usual_sigma = sigmas.ravel()[: height * width].mean()

    def pool_strip(strip: Array | int) -> Array:
        signs, weights = codes_of(strip), down_by_strip[strip].T
        if not settings.contrast_step:
            columns = [matmul(weights, codes.reshape(rows, -1)) for codes in signs]
            cells = [matmul(across, x.reshape(n_down, width, -1)) for x in columns]
            return lax.collapse(jnp.concatenate(cells, axis=-1), 0, 2)[wanted]
        # The contrast step folds into the pooling weights and an offset.
        mean, sigma = code_moments(signs)
        divisor = jnp.maximum(sigma, sigma.mean() if usual_sigma is None else usual_sigma)
        folded = jnp.kron(weights, across)[wanted] / divisor
        offset = matmul(folded, mean[:, None])
        return jnp.concatenate([matmul(folded, codes) - offset for codes in signs], axis=-1)

    if n_strips == 1:
        pooled = pool_strip(0)
    else:
        zeros = jnp.zeros_like(jax.eval_shape(pool_strip, 0))
        pooled = lax.fori_loop(0, n_strips, lambda i, total: total + pool_strip(i), zeros)
    pooled = pooled.reshape(n_down if is_one_grid else len(pooled), -1, pooled.shape[-1])
    return safe_sqrt(pooled) if settings.root else pooled


def encode_layer(maps: Array, layer: Layer, *, strip_limit: int, at_once: int) -> Array:
    """One layer's output. `at_once` maps are vmapped together."""
    layer.check_channels(maps.shape)
    filters = filters_of(layer, maps.dtype)

    # Under `grad`, an image's codes are made again, so that only a few images' ever exist.
    @partial(jax.checkpoint, prevent_cse=False)
    def pool(image: Array) -> Array:
        return pooled_codes(image, layer, filters, strip_limit)

    return mixed(lax.map(pool, maps, batch_size=None if at_once == 1 else at_once), layer)


def mixed(pooled: Array, layer: Layer) -> Array:
    if layer.mixing is None:
        return pooled
    mean, matrix = (jnp.asarray(x, pooled.dtype) for x in layer.mixing)
    return product(pooled - mean, matrix)


@partial(jax.jit, static_argnames="precision")
def encode_layers(images: AnyArray, layers: Sequence[Layer], precision: str = "highest") -> Array:
    """The last layer's (n, cells, cells, channels) output."""
    maps = as_pixels(images)
    # A CPU is quickest with one image's codes in its cache.
    numbers_at_once = STRIP_LIMIT if hardware.on_cpu() else 2**28
    for layer in layers:
        widest = max(*layer.atoms.shape, len(layer.whitening.mean))
        at_once = power_of_two_below(numbers_at_once // (maps.shape[1] * maps.shape[2] * widest))
        at_once = 1 if hardware.on_cpu() else min(at_once, len(maps))
        limit = max(numbers_at_once, MAP_LIMIT) if layer.settings.contrast_step else numbers_at_once
        with hardware.products_in(precision):
            maps = encode_layer(maps, layer, strip_limit=limit, at_once=at_once)
    return maps
