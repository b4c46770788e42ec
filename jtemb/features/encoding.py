"""Images through an extractor, a chunk at a time, with only those encoded that the cache lacks."""

from collections.abc import Callable
from typing import Protocol

import jax
import numpy as np

import jtemb
from jtemb.core import hardware
from jtemb.features.pixels import as_images
from jtemb.reading.items import Items, digest
from jtemb.run import devices, scratch
from jtemb.run.callbacks import Progress, silent
from jtemb.run.feature_cache import FeatureCache

# For each device. A fit that is killed loses the work on one chunk.
_CPU_CHUNK, _CHUNK = 128, 1024


class Extractor(Protocol):
    def encode(self, images: np.ndarray, progress: Progress | None) -> np.ndarray:
        """The features before any standardising."""

    def what_encodes(self) -> str | None:
        """All that decides `encode`'s result but the pixels, or None if that cannot be told."""


def _keys(extractor: str, images: np.ndarray) -> list[str]:
    machine = devices.row_mesh().devices.flat[0].device_kind, jax.enable_x64.value
    setting = repr((jtemb.__version__, machine, extractor, images.shape[1:], images.dtype))
    return [digest(setting.encode() + image.tobytes()) for image in images]


def encoded(
    step: Extractor,
    items: Items,
    cache: FeatureCache | None,
    progress: Progress = silent,
    read: Callable[[np.ndarray], np.ndarray] | None = None,
) -> np.ndarray:
    """`step.encode` of the items' values, or of what `read` gives for their names."""
    # Hosts must all encode the same images, and each has its own cache.
    extractor = step.what_encodes() if cache and jax.process_count() == 1 else None
    size = (_CPU_CHUNK if hardware.on_cpu() else _CHUNK) * devices.row_mesh().size
    n, out = len(items), None
    progress("encoding", 0, n)
    for start in range(0, n, size):
        rows = np.arange(start, min(start + size, n))
        images = as_images(read(items.names[rows]) if read else items.values[start : start + size])
        keys, lacking = np.array([]), np.ones(len(rows), bool)
        if cache and extractor:
            keys = np.array(_keys(extractor, images))
            found = cache.get(keys.tolist())
            lacking = np.array([one is None for one in found])
            if known := [one for one in found if one is not None]:
                out = scratch.with_block(out, n, rows[~lacking], np.array(known))
        if lacking.any():
            fresh = np.asarray(step.encode(images[lacking], silent))
            out = scratch.with_block(out, n, rows[lacking], fresh)
            if cache and extractor:
                ids = keys if items.ids is None else items.ids[rows]
                cache.put(keys[lacking].tolist(), ids[lacking].tolist(), fresh)
        scratch.release(items.values)
        progress("encoding", start + len(rows), n)
    assert out is not None
    return out
