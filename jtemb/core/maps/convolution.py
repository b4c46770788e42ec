"""Convolutions of (h, w, n, c) maps that keep their size, with a choice of 2x2 max pooling.

XLA's convolution is slow on a CPU, and its gradient slower. There a 3x3 kernel goes through
Winograd's F(4x4, 3x3): 36 products for 16 outputs, where the sum takes 144. It is written as
matrix products alone, so its gradient is made of them too.
"""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jtemb.core import hardware
from jtemb.core.numerics import ceil_div, matmul

_TILE, _SPAN = 4, 6
# Up to this many positions, one product with both axes' transforms beats one for each axis.
_SMALL_MAP = 64


def _evaluation(n_terms: int) -> np.ndarray:
    """A polynomial's values at five points that round well, and at infinity."""
    powers = np.vander([0, 1, -1, 2, -0.5], n_terms, increasing=True)
    return np.vstack([powers, np.eye(n_terms)[-1]])


_FROM_KERNEL = np.kron(_evaluation(3), _evaluation(3))
_TO_OUTPUT = np.kron(_evaluation(_TILE), _evaluation(_TILE)).T


def _from_input(side: int) -> np.ndarray:
    """(6, tiles, side): cuts one axis into overlapping tiles, pads it, and transforms each."""
    n_tiles = ceil_div(side, _TILE)
    matrix = np.zeros((_SPAN, n_tiles, n_tiles * _TILE + 2))
    for tile in range(n_tiles):
        matrix[:, tile, tile * _TILE :][:, :_SPAN] = np.linalg.inv(_evaluation(_SPAN)).T
    return matrix[..., 1 : side + 1]


def _times(matrix: np.ndarray, x: Array) -> Array:
    return matmul(matrix.astype(x.dtype), x.reshape(*matrix.shape[:-2], matrix.shape[-1], -1))


def _larger(x: Array, axis: int) -> Array:
    """Of the two along `axis`. The gradient then keeps a bit for each pair, and not the values."""
    first, second = jnp.unstack(x, axis=axis)
    return jnp.where(first > second, first, second)


def _winograd(kernel: Array, pool: bool, x: Array) -> Array:
    height, width, n, n_inputs = x.shape
    down, across = _from_input(height), _from_input(width)
    n_tiles = down.shape[1], across.shape[1]
    if height * width <= _SMALL_MAP:
        x = _times(np.einsum("ath,buw->abtuhw", down, across).reshape(-1, height * width), x)
    else:
        x = _times(down.reshape(-1, height), x)
        x = _times(np.tile(across.reshape(-1, width), (len(x), 1, 1)), x)
        x = x.reshape(_SPAN, n_tiles[0], _SPAN, n_tiles[1], -1).swapaxes(1, 2)
    y = _times(_TO_OUTPUT, matmul(x.reshape(_SPAN**2, -1, n_inputs), kernel))
    y = y.reshape(_TILE, _TILE, *n_tiles, n, -1)
    if pool:
        y = _larger(_larger(y.reshape(2, 2, 2, 2, *y.shape[2:]), 1), 2)
        height, width = height // 2, width // 2
    whole = y.transpose(2, 0, 3, 1, 4, 5).reshape(len(y) * n_tiles[0], len(y) * n_tiles[1], n, -1)
    return whole[:height, :width]


def convolve(kernel: Array, pool: bool, x: Array, stride: int = 1) -> Array:
    """The plain form, for any (rows, columns, inputs, outputs) kernel."""
    dtype = jnp.bfloat16 if hardware.rounds_products() else x.dtype
    y = lax.conv_general_dilated(
        x.astype(dtype),
        kernel.astype(dtype),
        (stride, stride),
        "SAME",
        dimension_numbers=("HWNC", "HWIO", "HWNC"),
        precision="highest",
    ).astype(x.dtype)
    if not pool:
        return y
    height, width = y.shape[0] // 2, y.shape[1] // 2
    cells = y[: 2 * height, : 2 * width].reshape(height, 2, width, 2, *y.shape[2:])
    return _larger(_larger(cells, 1), 2)


def convolver(kernel: Array) -> Callable[[bool, Array], Array]:
    """`(pool, x) -> y` for a 3x3 kernel, in the quicker form. Make it once for many `x`."""
    # Winograd's transforms would magnify bfloat16's rounding.
    if not hardware.on_cpu() or hardware.rounds_products():
        return partial(convolve, kernel)
    return partial(_winograd, _times(_FROM_KERNEL, kernel).reshape(-1, *kernel.shape[2:]))
