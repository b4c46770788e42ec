"""Convolutions of (h, w, n, c) maps that keep their size, with a choice of 2x2 max pooling.

XLA's convolution is slow on a CPU, and its gradient slower. There a 3x3 kernel goes through
Winograd's F(4x4, 3x3): 36 products for 16 outputs, where the sum takes 144. It is written as
products and sums alone, so its gradient is made of them too.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jtemb.core import hardware
from jtemb.core.numerics import AnyArray, ceil_div, matmul

_TILE, _SPAN = 4, 6
# Up to this many positions, the input's transform is quicker as one product than as sums of slices.
_SMALL_MAP = 64


def _evaluation(n_terms: int) -> np.ndarray:
    """A polynomial's values at five points that round well, and at infinity."""
    powers = np.vander([0, 1, -1, 2, -0.5], n_terms, increasing=True)
    return np.vstack([powers, np.eye(n_terms)[-1]])


_FROM_KERNEL = np.kron(_evaluation(3), _evaluation(3))
_FROM_TILE = np.linalg.inv(_evaluation(_SPAN)).T.round(12)
_TO_OUTPUT = np.kron(_evaluation(_TILE), _evaluation(_TILE)).T


def _from_input(side: int) -> np.ndarray:
    """(6, tiles, side): cuts one axis into overlapping tiles, pads it, and transforms each."""
    n_tiles = ceil_div(side, _TILE)
    matrix = np.zeros((_SPAN, n_tiles, n_tiles * _TILE + 2))
    for tile in range(n_tiles):
        matrix[:, tile, tile * _TILE :][:, :_SPAN] = _FROM_TILE
    return matrix[..., 1 : side + 1]


def _times(matrix: np.ndarray, x: Array) -> Array:
    return matmul(matrix.astype(x.dtype), x.reshape(matrix.shape[1], -1))


def _along(x: Array, axis: int) -> Array:
    """`_from_input` along an axis that is padded to a tile more than it needs, as a first axis."""
    cut = x.reshape(*x.shape[:axis], -1, _TILE, *x.shape[axis + 1 :])
    tiles = (slice(None, -1), slice(1, None))
    taps = [cut[*[slice(None)] * axis, tiles[tap // _TILE], tap % _TILE] for tap in range(_SPAN)]
    terms = (
        [w * tap for w, tap in zip(row, taps, strict=True) if w] for row in _FROM_TILE.tolist()
    )
    return jnp.stack([sum(rest, first) for first, *rest in terms], axis=axis // 2)


def _tiles(x: Array) -> Array:
    """(6, 6, tiles down, tiles across, n, c), in that order."""
    height, width = x.shape[:2]
    if height * width <= _SMALL_MAP:
        both = np.einsum("ath,buw->abtuhw", _from_input(height), _from_input(width))
        return _times(both.reshape(-1, height * width), x)
    x = jnp.pad(x, [*((1, -side % _TILE + _TILE - 1) for side in (height, width)), (0, 0), (0, 0)])
    # Fused, the second pass would work out each of the first's sums six times.
    return _along(lax.optimization_barrier(_along(x, 0)), 2)


def _largest(cells: Array, axes: tuple[int, int]) -> Array:
    """Of each 2x2 cell. The gradient keeps only a byte for the winner's place."""
    first, *others = (
        lax.index_in_dim(lax.index_in_dim(cells, row, axes[0]), column, axes[1])
        for row, column in np.ndindex(2, 2)
    )
    best, winner = first, jnp.zeros(first.shape, jnp.uint8)
    for place, other in enumerate(others, 1):
        best, winner = jnp.maximum(best, other), jnp.where(other > best, place, winner)
    shape = [2 if axis in axes else 1 for axis in range(cells.ndim)]
    return jnp.where(winner == np.arange(4, dtype=np.uint8).reshape(shape), cells, 0).sum(axes)


# The gradient makes the tiles again, since they take twice the memory of the map.
@partial(jax.checkpoint, prevent_cse=False)
def _products(kernel: AnyArray, x: Array) -> Array:
    return matmul(_tiles(x).reshape(_SPAN**2, -1, x.shape[-1]), kernel)


def _winograd(kernel: AnyArray, pool: bool, x: Array) -> Array:
    height, width, n, _ = x.shape
    n_tiles = ceil_div(height, _TILE), ceil_div(width, _TILE)
    y = _times(_TO_OUTPUT, _products(kernel, x))
    if pool:
        y, height, width = _largest(y.reshape(2, 2, 2, 2, -1), (1, 3)), height // 2, width // 2
    side = _TILE // 2 if pool else _TILE
    y = y.reshape(side, side, *n_tiles, n, -1).transpose(2, 0, 3, 1, 4, 5)
    return y.reshape(side * n_tiles[0], side * n_tiles[1], n, -1)[:height, :width]


def quickened(kernel: AnyArray) -> AnyArray:
    """The form in which `convolve` runs a kernel with no stride fastest. Make it only once."""
    # Winograd's transforms would magnify bfloat16's rounding.
    if kernel.shape[:2] != (3, 3) or not hardware.on_cpu() or hardware.rounds_products():
        return kernel
    return (_FROM_KERNEL.astype(kernel.dtype) @ kernel.reshape(9, -1)).reshape(
        -1, *kernel.shape[2:]
    )


def convolve(
    kernel: AnyArray, x: Array, *, pool: bool = False, stride: int = 1, padding: Any = "SAME"
) -> Array:
    """With a (rows, columns, inputs, outputs) kernel, or a `quickened` one."""
    if kernel.ndim == 3:
        return _winograd(kernel, pool, x)
    # Inside a loop, a CPU runs any other order of the axes fifty times slower.
    x = hardware.narrowed(x).transpose(2, 0, 1, 3)
    y = lax.conv_general_dilated(
        x,
        jnp.asarray(kernel, x.dtype),
        (stride, stride),
        padding,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        precision="default" if hardware.rounds_products() else "highest",
    ).transpose(1, 2, 0, 3)
    if not pool:
        return y
    height, width = y.shape[0] // 2, y.shape[1] // 2
    return _largest(y[: 2 * height, : 2 * width].reshape(height, 2, width, 2, *y.shape[2:]), (1, 3))
