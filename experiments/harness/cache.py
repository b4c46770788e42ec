"""Results of long work, stored under a hash of everything that decides them."""

import hashlib
import json
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import jax
import numpy as np

import jtemb
from experiments.harness import hosts
from experiments.harness.sources import code_digest
from jtemb.run.files import atomic_write

Settings = dict[str, Any]


def hash_arrays(*arrays: np.ndarray) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype}{array.shape}".encode())
        for start in range(0, len(array), 1024):
            digest.update(array[start : start + 1024].tobytes())
    return digest.hexdigest()[:16]


def hash_settings(settings: Settings) -> str:
    text = json.dumps([jax.config.values["jax_enable_x64"], settings], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _write(path: Path, fill: Callable[[BinaryIO], object]) -> None:
    """Every host calls this. The first writes, and the others may read the file once it returns."""
    if hosts.is_first():
        with atomic_write(path) as stream:
            fill(stream)
    hosts.wait_for_all()


def write_text(path: Path, text: str) -> None:
    _write(path, lambda stream: stream.write(text.encode()))


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=1, sort_keys=True) + "\n")


def write_array(path: Path, array: np.ndarray) -> None:
    _write(path, lambda stream: np.save(stream, array))


@dataclass(frozen=True)
class Cache:
    """`code` is a digest of the source that does the work. Other code's entries are never read."""

    root: Path
    code: str

    def of_code(self, files: set[Path]) -> "Cache":
        """For work that only these files decide. Experiments share it, and it outlives the rest."""
        return replace(self, code=code_digest(files))

    @property
    def checkpoints(self) -> str:
        return str(self.root / "checkpoints" / self.code)

    def path(self, kind: str, settings: Settings, suffix: str) -> Path:
        return self.root / kind / self.code / f"{hash_settings(settings)}{suffix}"

    def seconds(self, kind: str, settings: Settings, work: Callable[[], Any]) -> float:
        """Do `work`, which writes files, unless it has been done. Returns the time that it took."""
        path = self.path(kind, settings, ".json")
        if not hosts.exists(path):
            started = time.perf_counter()
            work()
            write_json(path, time.perf_counter() - started)
        return float(path.read_text(encoding="utf-8"))

    def array(
        self, kind: str, settings: Settings, compute: Callable[[], np.ndarray]
    ) -> tuple[np.ndarray, float]:
        """What `compute` returns, as a memory map, and the seconds that it took."""
        path = self.path(kind, settings, ".npy")
        seconds = self.seconds(kind, settings, lambda: write_array(path, compute()))
        return np.load(path, mmap_mode="r"), seconds

    def model(self, kind: str, settings: Settings, fit: Callable[[], Any]) -> tuple[Any, float]:
        """The estimator that `fit` returns, and the seconds that it took."""
        path = self.path(kind, settings, ".jtemb")
        seconds = self.seconds(kind, settings, lambda: jtemb.save(fit(), path))
        return jtemb.load(path), seconds
