"""Results of long work, stored under a hash of everything that decides them."""

import hashlib
import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

from jtemb.core.numerics import working_dtype
from jtemb.run import store
from jtemb.run.files import atomic_write

# Raise this when a change to the code alters what the same settings compute.
VERSION = 2
_ROWS_PER_SAVE = 2048

Settings = dict[str, Any]
Value = TypeVar("Value")


def hash_arrays(*arrays: np.ndarray) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype}{array.shape}".encode())
        for start in range(0, len(array), 1024):
            digest.update(array[start : start + 1024].tobytes())
    return digest.hexdigest()[:16]


def hash_settings(settings: Settings) -> str:
    text = json.dumps([VERSION, working_dtype().itemsize == 8, settings], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def write_json(path: Path, content: Any) -> None:
    with atomic_write(path) as stream:
        stream.write(json.dumps(content, indent=1, sort_keys=True).encode() + b"\n")


@dataclass(frozen=True)
class Cache:
    root: Path

    def path(self, kind: str, settings: Settings, suffix: str) -> Path:
        return self.root / kind / f"{hash_settings(settings)}{suffix}"

    def kept(
        self, kind: str, settings: Settings, compute: Callable[[], Value], *classes: type
    ) -> tuple[Value, float]:
        """The pytree that `compute` returns, made of `classes`, and the seconds that it took."""
        path = self.path(kind, settings, ".npz")
        if not path.exists():
            started = time.perf_counter()
            value = jax.block_until_ready(compute())
            store.write(path, (value, time.perf_counter() - started))
        value, seconds = store.read(path, classes)
        return value, seconds

    def matrix(
        self,
        kind: str,
        settings: Settings,
        shape: tuple[int, int],
        compute_rows: Callable[[slice], np.ndarray],
    ) -> tuple[np.ndarray, float]:
        """A float32 memory map and the seconds it took. A killed run goes on from its last save."""
        path, state_path = (self.path(kind, settings, suffix) for suffix in (".npy", ".json"))
        if state_path.exists() and path.exists():
            state = json.loads(state_path.read_text(encoding="utf-8"))
        else:
            state = {"rows": 0, "seconds": 0.0}
            write_json(state_path, state)
            with atomic_write(path) as stream:
                header = {"descr": "<f4", "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(stream, header)
                stream.truncate(stream.tell() + 4 * shape[0] * shape[1])
        while state["rows"] < shape[0]:
            started = time.perf_counter()
            place = slice(state["rows"], min(state["rows"] + _ROWS_PER_SAVE, shape[0]))
            matrix = np.lib.format.open_memmap(path, "r+")
            matrix[place] = compute_rows(place)
            matrix.flush()
            state = {
                "rows": place.stop,
                "seconds": state["seconds"] + time.perf_counter() - started,
            }
            write_json(state_path, state)
        return np.load(path, mmap_mode="r"), state["seconds"]
