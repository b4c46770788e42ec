"""The user's own data, once it is read."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

NO_LABEL = ""
FINGERPRINT = "fingerprint"
DEFAULT_SIDE = 64
_PER_ITEM = ("values", "names", "labels", "groups", "tested", "ids", "cells", "thumbnails")

Layout = dict[str, Any]
"""How a model's data was read, so that later files are read alike. It is stored as JSON."""


@dataclass(frozen=True, eq=False)
class Items:
    """Labelled or unlabelled data, as `jtemb.read` gives it.

    Attributes:
        values: (n, h, w, c) images, (n, p) rows or a DataFrame.
        names: text: each image's path below its folder, or each row's number.
        labels: "" where an item has none. A file's labels are text.
        groups: the name of each item's group, or "". None if there are no groups.
        ids: what an item is known by in any source: an image's bytes, or a row's identifier.
        tested: marks the items of a test folder beside a training one.
        cells: a table's cells as they were written, for showing.
        source: the file or folder, or None for data in memory.
        enlarge: reads the named images again at a larger size, if they hold far more detail.
    """

    values: Any
    names: np.ndarray
    labels: np.ndarray
    layout: Layout
    notes: list[str] = field(default_factory=list)
    thumbnails: np.ndarray | None = None
    groups: np.ndarray | None = None
    tested: np.ndarray | None = None
    ids: np.ndarray | None = None
    cells: pd.DataFrame | None = None
    source: Path | None = None
    enlarge: Callable[[np.ndarray], np.ndarray] | None = None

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
    def index(self) -> pd.Index:
        """What a table of results calls the items."""
        if all(map(str.isdecimal, self.names)):
            return pd.Index(self.names.astype(int), name="row")
        return pd.Index(self.names, name="file")

    def keys(self) -> tuple[str, np.ndarray]:
        """The column by which a file of labels names each item, however the rows are sorted."""
        if not isinstance(self.values, pd.DataFrame):
            return str(self.index.name), self.names
        if self.ids is not None and len(set(self.ids) - {""}) == len(self):
            return str(self.layout["id"]), self.ids
        columns = self.values.rename(columns=str).sort_index(axis=1)
        hashes = pd.util.hash_pandas_object(columns, index=False)
        repeats = hashes.groupby(hashes.to_numpy()).cumcount()
        return FINGERPRINT, texts(f"x{x:016x}-{n}" for x, n in zip(hashes, repeats, strict=True))

    def subset(self, marked: np.ndarray) -> Self:
        parts = {name: x[marked] for name in _PER_ITEM if (x := getattr(self, name)) is not None}
        return replace(self, **parts)


def joined(batches: Sequence[Items]) -> Items:
    """Consecutive batches of one source as one."""
    if len(batches) == 1:
        return batches[0]
    parts: dict[str, Any] = {
        name: np.concatenate([getattr(batch, name) for batch in batches])
        for name in _PER_ITEM
        if getattr(batches[0], name) is not None
    }
    return replace(batches[0], notes=[note for x in batches for note in x.notes], **parts)


def digest(content: Any) -> str:
    return hashlib.blake2b(content, digest_size=12).hexdigest()


def label_text(label: object) -> str:
    if pd.isna(label):
        return NO_LABEL
    if isinstance(label, bytes):
        return label.decode(errors="replace")
    return str(int(label)) if isinstance(label, float) and label.is_integer() else str(label)


def label_texts(labels: Any) -> np.ndarray:
    return texts(map(label_text, np.asarray(labels, object).tolist()))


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
