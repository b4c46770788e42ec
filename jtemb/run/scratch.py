"""Large arrays in temporary files, of which only the part in use takes memory."""

import errno
import math
import mmap
import shutil
import tempfile
from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

_MOST_IN_MEMORY, _BLOCK_BYTES = 2**25, 2**23
_ALIGNMENT = 64


class _File(mmap.mmap):
    """Its pages are shared with the file, so dropping them loses nothing."""


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An array in memory that a CPU device can use where it lies."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(n_bytes + _ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % _ALIGNMENT
    return buffer[start : start + n_bytes].view(dtype).reshape(shape)


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """A large one lies in a file with no name, which goes when the array or the process does."""
    if (n_bytes := math.prod(shape) * np.dtype(dtype).itemsize) <= _MOST_IN_MEMORY:
        return aligned_empty(shape, dtype)
    folder = tempfile.gettempdir()
    # Writing to a mapped file on a full disk would end the process with no message.
    if n_bytes > (free := shutil.disk_usage(folder).free):
        raise OSError(
            errno.ENOSPC,
            f"This needs {n_bytes / 2**30:,.1f} GiB in {folder}, which has {free / 2**30:,.1f}. "
            "Set TMPDIR to a larger disk.",
        )
    with tempfile.TemporaryFile() as file:
        file.truncate(n_bytes)
        return np.ndarray(shape, dtype, _File(file.fileno(), n_bytes))


def release(array: object) -> None:
    """Give back the memory of what has been read or written, if this is a view of such a file."""
    while isinstance(array, np.ndarray):
        array = array.base
    if isinstance(array, _File) and hasattr(array, "madvise"):
        array.madvise(mmap.MADV_DONTNEED)


def _places(n_rows: int, row_bytes: int) -> Iterator[slice]:
    step = max(1, _BLOCK_BYTES // max(row_bytes, 1))
    return (slice(start, start + step) for start in range(0, n_rows, step))


def blocks(array: np.ndarray) -> Iterator[np.ndarray]:
    """Consecutive views of it, each released once the next is asked for."""
    for place in _places(len(array), array[:1].nbytes):
        yield array[place]
        release(array)


def taken(
    array: np.ndarray, rows: np.ndarray | None = None, dtype: DTypeLike | None = None
) -> np.ndarray:
    """A copy of these rows, or of all."""
    rows = np.arange(len(array)) if rows is None else rows
    out = empty((len(rows), *array.shape[1:]), dtype or array.dtype)
    for place in _places(len(rows), array[:1].nbytes):
        out[place] = array[rows[place]]
        release(array)
        release(out)
    return out


def with_block(
    out: np.ndarray | None, n_rows: int, place: slice | np.ndarray, block: np.ndarray
) -> np.ndarray:
    """Write a block into an array of `n_rows` like it, which is made or widened if need be."""
    if out is None:
        out = empty((n_rows, *block.shape[1:]), block.dtype)
    elif not np.can_cast(block.dtype, out.dtype):
        out = taken(out, dtype=np.result_type(out, block))
    out[place] = block
    release(out)
    return out
