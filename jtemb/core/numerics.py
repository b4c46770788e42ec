"""Exact products, and the numerical guards that the rest of the core shares."""

from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

AnyArray = Array | np.ndarray
Number = float | int | AnyArray
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def namespace(x: object) -> ModuleType:
    """NumPy for NumPy's arrays, and `jax.numpy` for anything else."""
    return np if isinstance(x, np.ndarray) else jnp


def jit_unless_numpy(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """One program for JAX's arrays, in place of one for each operation. NumPy's need none."""
    compiled = jax.jit(function)

    @wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        has_jax = any(isinstance(leaf, Array) for leaf in jax.tree.leaves(arguments))
        return (compiled if has_jax else function)(*arguments, **options)

    return call


def matmul(a: ArrayLike, b: ArrayLike) -> Array:
    """A product in full precision; a GPU or TPU would otherwise round its inputs."""
    return jnp.matmul(a, b, precision="highest")


def working_dtype() -> np.dtype:
    """float64 when `jax_enable_x64` is on, else float32."""
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


def as_floats(x: ArrayLike) -> Array:
    """The same values in floating point, of 32 bits or more."""
    x = jnp.asarray(x)
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def safe_divide(numerator: ArrayLike, denominator: Array) -> Array:
    """The ratio where the denominator is positive and 0 elsewhere, with a finite gradient."""
    positive = denominator > 0
    return jnp.where(positive, numerator / jnp.where(positive, denominator, 1), 0)


def safe_log(x: Array) -> Array:
    """The logarithm where `x` is positive and 0 elsewhere, with a finite gradient."""
    return jnp.log(jnp.where(x > 0, x, 1))


def log1p(x: AnyArray) -> AnyArray:
    """log(1 + x) for x >= 0. NumPy's own is ten times as slow as its logarithm."""
    if not isinstance(x, np.ndarray):
        return jnp.log1p(x)
    small = np.minimum(x, 1)
    lost_in_rounding = small - ((1 + small) - 1)
    return np.log(1 + x) + lost_in_rounding


def safe_sqrt(x: Array) -> Array:
    """The square root, with a gradient of 0 at 0."""
    return jnp.where(x == 0, 0, jnp.sqrt(jnp.where(x == 0, 1, x)))


def row_lengths(x: Array) -> Array:
    return safe_sqrt(jnp.sum(x * x, axis=-1, keepdims=True))


def unit_rows(x: Array) -> Array:
    """Scale each row to length 1; a zero row stays zero."""
    return safe_divide(x, row_lengths(x))


def distance_factors(a: Array, b: Array) -> tuple[Array, Array]:
    """Two matrices whose product `left @ right.T` holds the squared distances from `a` to `b`.

    Centre the points first: the product's rounding error grows with their squared norms.
    """
    a_norms, b_norms = (jnp.sum(x * x, axis=-1, keepdims=True) for x in (a, b))
    left = jnp.concatenate([-2 * a, a_norms, jnp.ones_like(a_norms)], axis=-1)
    right = jnp.concatenate([b, jnp.ones_like(b_norms), b_norms], axis=-1)
    return left, right


def ceil_div(n: int, divisor: int) -> int:
    return -(-n // divisor)


def round_up(n: int, multiple: int) -> int:
    return ceil_div(n, multiple) * multiple


def power_of_two_below(n: int) -> int:
    """The largest power of two that is at most `n`, and 1 at least."""
    return 1 << (max(1, int(n)).bit_length() - 1)


def pad_rows(x: AnyArray, n_rows: int) -> Array:
    """Append zero rows until there are `n_rows`."""
    return jnp.pad(x, [(0, n_rows - len(x))] + [(0, 0)] * (x.ndim - 1))


def example_rows(n_rows: int, count: int = 256) -> np.ndarray:
    """Evenly spread row numbers. Few rows repeat, so that every size shares one compilation."""
    return np.arange(count) * n_rows // count
