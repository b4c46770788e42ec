"""The user's own data, once it is read, and the options for reading it."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

NO_LABEL = ""
DEFAULT_SIDE = 64
_PER_ITEM = ("values", "names", "labels", "groups", "tested", "cells")

Layout = dict[str, Any]
"""How a model's data was read, so that later files are read alike. It is stored as JSON."""


@dataclass(frozen=True)
class Reading:
    """The command's flags for reading. `classes` are the model's, if there is one."""

    label: str | None = None
    ignore: Sequence[str] = ()
    decimal: str | None = None
    encoding: str | None = None
    sheet_name: str | None = None
    group: str | None = None
    side: int | None = None
    labels: Path | None = None
    exclude: Sequence[str] = ()
    skip_unreadable: bool = False
    thumbnails: bool = True
    classes: Sequence[str] = ()
    target: str = "classes"
    most_side: int = DEFAULT_SIDE


@dataclass(frozen=True, eq=False)
class Items:
    """(n, h, w, c) images, (n, p) rows or a DataFrame. Each item has a name and a label, both text.

    `tested` marks the items of a test folder beside a training one. `enlarge(names)` reads
    images again at a larger size, and is given if their files hold far more detail. `cells` are
    all of a table's columns, for showing.
    """

    values: Any
    names: np.ndarray
    labels: np.ndarray
    layout: Layout
    notes: list[str] = field(default_factory=list)
    thumbnails: list[bytes] | None = None
    groups: np.ndarray | None = None
    tested: np.ndarray | None = None
    enlarge: Callable[[np.ndarray], np.ndarray] | None = None
    cells: pd.DataFrame | None = None

    def __len__(self) -> int:
        return len(self.names)

    @property
    def are_images(self) -> bool:
        return bool(self.layout["kind"] == "images")

    @property
    def labelled(self) -> np.ndarray:
        return np.asarray(self.labels != NO_LABEL)

    @property
    def has_values(self) -> bool:
        return self.layout.get("target") == "values"

    @property
    def targets(self) -> np.ndarray:
        """The labels or, if they are measured values, those numbers with NaN for none."""
        return (
            np.array([float(x or "nan") for x in self.labels]) if self.has_values else self.labels
        )

    def subset(self, marked: np.ndarray) -> Self:
        parts = {name: x[marked] for name in _PER_ITEM if (x := getattr(self, name)) is not None}
        pictures = self.thumbnails and [self.thumbnails[row] for row in np.flatnonzero(marked)]
        return replace(self, thumbnails=pictures, **parts)


def joined(batches: Sequence[Items]) -> Items:
    """Consecutive batches of one source as one."""
    if len(batches) == 1:
        return batches[0]
    parts = {
        name: np.concatenate([getattr(batch, name) for batch in batches])
        for name in _PER_ITEM
        if getattr(batches[0], name) is not None
    }
    return replace(
        batches[0],
        notes=[note for batch in batches for note in batch.notes],
        thumbnails=[picture for batch in batches for picture in batch.thumbnails or ()] or None,
        **parts,  # type: ignore[arg-type]
    )


def fingerprints(values: np.ndarray) -> np.ndarray:
    """A number for each item's content, by which a model knows what it was trained on."""
    digests = (
        hashlib.blake2b(item.astype(np.float64).tobytes(), digest_size=8).digest()
        for item in values
    )
    return np.frombuffer(b"".join(digests), "<u8")


def texts(values: Any) -> np.ndarray:
    """An object array of text; a fixed-width one would pad every name to the longest."""
    return np.array([str(value) for value in values], dtype=object)


def some(names: Any, most: int = 5) -> str:
    """The first few of many names, for a note."""
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def group_numbers(names: Any) -> np.ndarray:
    """Each item's group as a number. An item with no group's name is alone in its own."""
    numbers = pd.factorize(pd.Series(names, dtype=object).replace("", None))[0]
    return np.asarray(np.where(numbers < 0, len(numbers) + np.arange(len(numbers)), numbers))
