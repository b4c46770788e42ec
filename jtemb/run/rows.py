"""A view of feature rows, read in blocks.

The source is an array, a memory map, a sparse matrix, or an array that an accelerator holds.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import numpy as np
from jax import Array
from scipy import sparse

from jtemb.core.hardware import on_cpu
from jtemb.core.maps.base import Map
from jtemb.core.numerics import example_rows, working_dtype
from jtemb.run import devices, memory, scratch

_BLOCK_NUMBERS = 2**19
_CPU_NUMBERS, _DEVICE_NUMBERS = 2**23, 2**26
_DEVICE_ROWS = 1024
# The host works through fewer bytes sooner than an accelerator would compile the steps.
LARGE_BYTES = 2**28
_CPU_IMAGES = 64


Matrix = Any
"""Rows or images of numbers, in any of the forms above. They share no type."""


def some_rows(source: Matrix, rows: np.ndarray) -> Matrix:
    """`source[rows]`, which stays out of memory if it is large."""
    return scratch.taken(source, rows) if isinstance(source, np.ndarray) else source[rows]


def should_stay_on_device(n_bytes: int) -> bool:
    alone = not on_cpu() and devices.row_mesh().size == 1
    return alone and LARGE_BYTES < n_bytes <= memory.device_bytes() / 8


@jax.jit
def _gathered(source: Array, index: Array, mean: Array | None, scale: Array | None) -> Array:
    block = source[index].astype(working_dtype())
    return (block - (0 if mean is None else mean)) / (1 if scale is None else scale)


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows `(source[index] - mean) / scale`, none of which is read until it is needed.

    With `image_shape`, each row is given to a map in that shape.
    """

    source: Matrix
    index: np.ndarray
    mean: np.ndarray | None = None
    scale: np.ndarray | None = None
    image_shape: tuple[int, ...] | None = None

    @classmethod
    def of(
        cls, source: Any, mean: np.ndarray | None = None, scale: np.ndarray | None = None
    ) -> Self:
        if devices.holds(source) and source.ndim == 2:
            return cls(source, np.arange(len(source)), mean, scale)
        matrix = source.tocsr() if sparse.issparse(source) else np.asarray(source)
        if matrix.ndim > 2:
            flat = matrix.reshape(len(matrix), -1)
            return cls(flat, np.arange(len(flat)), mean, scale, matrix.shape[1:])
        return cls(matrix, np.arange(matrix.shape[0]), mean, scale)

    def __len__(self) -> int:
        return len(self.index)

    @property
    def width(self) -> int:
        return int(self.source.shape[1])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    def subset(self, positions: np.ndarray) -> Self:
        return replace(self, index=self.index[positions])

    def blocks(self) -> Iterator[tuple[slice, Any]]:
        """Dense blocks in 32 bits or more, with their places. They lie where the source does."""
        held = isinstance(self.source, Array)
        step = max(1, (_DEVICE_NUMBERS if held else _BLOCK_NUMBERS) // self.width)
        dtype = np.result_type(self.source.dtype, np.float32)
        for start in range(0, len(self), step):
            place = slice(start, min(start + step, len(self)))
            if held:
                yield place, _gathered(self.source, self.index[place], self.mean, self.scale)
                continue
            block = self.source[self.index[place]]
            scratch.release(self.source)
            block = (block.toarray() if sparse.issparse(block) else block).astype(dtype, copy=False)
            # Centre before rounding to 32 bits, which would lose the detail on a large offset.
            if self.mean is not None:
                block -= self.mean.astype(dtype, copy=False)
            if self.scale is not None:
                block /= self.scale.astype(dtype, copy=False)
            yield place, block

    def in_unit_range(self) -> bool:
        return all(block.min() >= 0 and block.max() <= 1 for _, block in self.blocks())

    def read(self, positions: np.ndarray | None = None, dtype: Any = None) -> np.ndarray:
        """The rows at `positions`, or all, aligned so that a CPU device needs no copy."""
        chosen = self if positions is None else self.subset(positions)
        out = scratch.aligned_empty(chosen.shape, dtype or working_dtype())
        for place, block in chosen.blocks():
            out[place] = block
        return out.reshape(len(out), *self.image_shape or [self.width])

    def for_devices(self, positions: np.ndarray) -> Any:
        """As `read`, but rows that a device holds stay there."""
        if not isinstance(self.source, Array):
            return self.read(positions)
        return _gathered(self.source, self.index[positions], self.mean, self.scale)

    @property
    def is_stored_as_read(self) -> bool:
        """Whether the rows are the whole source, in a dtype and layout that a device takes."""
        source = self.source
        dense = isinstance(source, np.ndarray) and source.flags.c_contiguous
        dense |= isinstance(source, Array)
        plain = self.mean is None and self.scale is None and self.image_shape is None
        return (
            dense
            and plain
            and source.dtype in (np.float16, working_dtype())
            and np.array_equal(self.index, np.arange(len(source)))
        )

    def examples(self) -> np.ndarray:
        """The rows that a map's `init` is shown."""
        return self.read(example_rows(len(self)))

    def map(self, compute: Callable[[Array], Array]) -> np.ndarray:
        """Stream the rows through a function on the devices, which gives a vector for each."""

        def read_finite(positions: np.ndarray) -> Any:
            block = self.for_devices(positions)
            check_finite(block.reshape(len(block), -1), self.index[positions])
            return block

        out = np.zeros(0)
        at_once = min(
            _DEVICE_ROWS, max(1, (_CPU_NUMBERS if on_cpu() else _DEVICE_NUMBERS) // self.width)
        )
        if self.image_shape and on_cpu():
            at_once = min(at_once, _CPU_IMAGES)
        blocks = devices.map_rows(compute, read_finite, len(self), at_once, shrink=False)
        with memory.refusing("Embedding", "the size of the map"):
            for place, values in blocks:
                out = out if out.size else np.empty((len(self), values.shape[1]), working_dtype())
                out[place] = values
        return out


@jax.jit
def _apply(map_: Map, weights: Any, x: Array) -> Array:
    return map_.apply(weights, x)


def embed(rows: Rows, map_: Map, weights: Any) -> np.ndarray:
    """The map's points for any number of rows, in bounded memory."""
    cast = jax.tree.map(lambda x: x.astype(working_dtype()), devices.to_host(weights))
    on_devices = devices.copy_to_all(cast)
    return rows.map(lambda x: _apply(map_, on_devices, x))


def column_moments(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and variance in float64, in one pass. Refuses NaN and infinity."""
    total, squares = np.zeros((2, rows.width))
    # Sums taken around a real row do not cancel, and are exactly 0 for a constant column.
    origin = rows.read(np.arange(1), np.float64).ravel()
    for place, block in rows.blocks():
        check_finite(block, rows.index[place])
        shifted = block - origin
        total += np.asarray(shifted.sum(axis=0))
        shifted *= shifted
        squares += np.asarray(shifted.sum(axis=0))
    shift = total / len(rows)
    return origin + shift, np.maximum(squares / len(rows) - shift**2, 0)


def check_finite(block: Any, row_numbers: np.ndarray) -> None:
    finite = block.__array_namespace__().isfinite(block)
    if not finite.all():
        row, column = np.argwhere(~finite)[0]
        cause = "NaN" if np.isnan(block[row, column]) else "infinity"
        advice = " jtemb.TableFeatures fills missing values." * (cause == "NaN")
        raise ValueError(
            f"The input holds {cause} at row {row_numbers[row]}, column {column}.{advice}"
        )
