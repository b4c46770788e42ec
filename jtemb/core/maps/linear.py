"""The linear map of the 2012 paper."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jtemb.core.checks import check_count
from jtemb.core.hardware import n_dividing_devices, on_cpu, product
from jtemb.core.maps.base import Map, built_in
from jtemb.core.numerics import AnyArray, Number, as_floats

PAPER_START_SCALE = 1e-3
_WIDENED_ON_CPU, _WIDENED_NUMBERS = 2**22, 2**28
_FEWEST_WIDENED_ROWS = 256


def _apply(matrix: Array, x: AnyArray) -> Array:
    x = x.reshape(len(x), -1)
    if x.dtype.itemsize >= matrix.dtype.itemsize:
        return _times(matrix, x)
    n_devices = n_dividing_devices()
    if n_devices == 1 or len(x) % n_devices:
        return _in_blocks(matrix, x)
    # A block cut from all the rows would bring them all to every device.
    shares = x.reshape(n_devices, -1, x.shape[1])
    return jax.vmap(partial(_in_blocks, matrix))(shares).reshape(len(x), -1)


def _times(matrix: Array, x: AnyArray) -> Array:
    """W is (d, p), the layout whose two products a CPU runs fastest."""
    return product(matrix, x.T).T


def _in_blocks(matrix: Array, x: AnyArray) -> Array:
    """Rows in 16 bits are widened a block at a time. The last block overlaps the one before it."""
    numbers = _WIDENED_ON_CPU if on_cpu() else _WIDENED_NUMBERS
    block = max(_FEWEST_WIDENED_ROWS, numbers // x.shape[1])
    if len(x) <= block:
        return _times(matrix, x)

    @partial(jax.checkpoint, prevent_cse=False)
    def widened(start: Array) -> Array:
        return _times(matrix, jax.lax.dynamic_slice_in_dim(x, start, block))

    blocks = jax.lax.map(widened, jnp.arange(0, len(x), block))
    return jnp.concatenate([blocks[:-1].reshape(-1, len(matrix)), blocks[-1, -len(x) % block :]])


def _init(d: int, scale: Number | None, key: Array, x: AnyArray) -> Array:
    x = as_floats(x)
    matrix = jax.random.normal(key, (d, x[0].size), x.dtype)
    if scale is not None:
        return matrix * scale
    spread = 2 * _apply(matrix, x).var(axis=0).sum()
    return matrix * jax.lax.rsqrt(jnp.where(spread > 0, spread, PAPER_START_SCALE**-2))


def linear(d: int, *, start_scale: Number | None = None, precision: str = "highest") -> Map:
    """z = W x, where `params` is the (d, p) matrix W. The penalty is |W|². Images are flattened.

    W starts at `start_scale` N(0, 1). None puts the points about 1 apart, which is what the
    paper's 0.001 does to its features. Much closer, CMM is blind to the scale and stays there.

    >>> line, x = core.linear(2), jnp.eye(5)
    >>> line.apply(line.init(jax.random.key(0), x), x).shape
    (5, 2)
    """
    check_count("n_components", d)
    line = Map(partial(_init, d, start_scale), _apply, is_linear=True)
    return built_in(line, "linear", d=d, start_scale=start_scale).with_precision(precision)
