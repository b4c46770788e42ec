"""The user's own data, once it is read."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

NO_LABEL = ""

Layout = dict[str, Any]
"""How a model's data was read, so that later files are read alike. It is stored as JSON."""


@dataclass(frozen=True, eq=False)
class Items:
    """(n, h, w, c) images or (n, p) rows, each with a name and a label, both text."""

    values: np.ndarray
    names: np.ndarray
    labels: np.ndarray
    layout: Layout
    notes: list[str] = field(default_factory=list)
    thumbnails: list[bytes] | None = None

    def __len__(self) -> int:
        return len(self.values)

    @property
    def are_images(self) -> bool:
        return self.values.ndim == 4

    @property
    def labelled(self) -> np.ndarray:
        return np.asarray(self.labels != NO_LABEL)

    def fingerprints(self) -> np.ndarray:
        """A number for each item's content, by which a model knows what it was trained on."""
        digests = (
            hashlib.blake2b(item.astype(np.float64).tobytes(), digest_size=8).digest()
            for item in self.values
        )
        return np.frombuffer(b"".join(digests), "<u8")


def texts(values: Any) -> np.ndarray:
    """An object array of text; a fixed-width one would pad every name to the longest."""
    return np.array([str(value) for value in values], dtype=object)
