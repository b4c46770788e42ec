"""The user's own data, once it is read."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypedDict

import numpy as np
import pandas as pd

from jtemb.run import scratch

NO_LABEL = ""
FINGERPRINT = "fingerprint"
DEFAULT_SIDE = 64
_PER_ITEM = ("values", "names", "labels", "groups", "tested", "ids", "cells", "thumbnails")


class Layout(TypedDict, total=False):
    """How a model's data was read, so that later data is read alike. Model files hold these keys.

    Attributes:
        kind: "images", a "table" of named columns, or plain "rows" of numbers.
        target: "values" if the labels are measured numbers.
        group: the column, array or pattern that names each item's group.
        shape, white: the images' (height, width, channels), and a white pixel if it is not 255.
        as_given: whether images came as an array, and later arrays are not to be resized.
        exclude: the patterns of the files that are left out.
        width: the number of columns of plain rows.
        columns, measured: the kind and unit of each column in use, and of measured labels.
        label, id, ignore: the columns that are no inputs. `id_given` is whether a flag named `id`.
    """

    kind: str
    target: str
    group: str | None
    shape: list[Any]
    white: int
    as_given: bool
    exclude: list[str]
    width: int
    columns: dict[str, dict[str, Any]]
    measured: dict[str, Any]
    label: str | None
    id: str | None
    id_given: bool
    ignore: list[str]


@dataclass(frozen=True, eq=False)
class Items:
    """Labelled or unlabelled data, as `jtemb.read` gives it.

    Attributes:
        values: (n, h, w, c) images, (n, p) rows or a DataFrame.
        names: text: each image's path below its folder, or each row's number or index.
        labels: "" where an item has none. A file's labels are text.
        groups: the name of each item's group, or "". None if there are no groups.
        ids: what an item is known by in any source: an image's bytes, or a row's identifier.
        tested: marks the items of a test folder beside a training one.
        cells: a table's cells as they were written, for showing.
        source: the file or folder, or None for data in memory.
        enlarge: reads the named images again at a larger size, if they hold more detail.
        frame_index: the index of the DataFrame that the items came in.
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
    frame_index: pd.Index | None = None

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
    def are_numbered(self) -> bool:
        """Whether the items' names are only their row numbers."""
        return all(map(str.isdecimal, self.names))

    @property
    def index(self) -> pd.Index:
        """What a table of results calls the items: the caller's own index, if there is one."""
        if (index := self.frame_index) is not None:
            return index.rename("row") if index.names == [None] else index
        if self.are_numbered:
            return pd.Index(self.names.astype(int), name="row")
        return pd.Index(self.names, name="file")

    def keys(self) -> tuple[str, np.ndarray]:
        """The column by which a file of labels names each item, however the rows are sorted."""
        if not isinstance(self.values, pd.DataFrame):
            return "row" if self.are_numbered else "file", self.names
        if self.ids is not None and len(set(self.ids) - {""}) == len(self):
            return str(self.layout["id"]), self.ids
        columns = self.values.rename(columns=str).sort_index(axis=1)
        hashes = pd.util.hash_pandas_object(columns, index=False)
        repeats = hashes.groupby(hashes.to_numpy()).cumcount()
        return FINGERPRINT, texts(f"x{x:016x}-{n}" for x, n in zip(hashes, repeats, strict=True))

    def subset(self, marked: np.ndarray) -> Self:
        names = (*_PER_ITEM[1:], "frame_index")
        parts = {name: x[marked] for name in names if (x := getattr(self, name)) is not None}
        if self.are_images:
            parts["values"] = scratch.taken(self.values, np.arange(len(self))[marked])
        else:
            parts["values"] = self.values[marked]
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


def with_channel_axis(images: np.ndarray) -> np.ndarray:
    """(n, h, w) or (n, h, w, c) images as (n, h, w, c)."""
    if images.ndim == 4 and images.shape[1] <= 4 < min(images.shape[2:]):
        raise ValueError(
            f"Images of shape {images.shape} seem to have their channels first. "
            "Expected (n, h, w, c): use np.moveaxis(images, 1, -1)."
        )
    return images[..., None] if images.ndim == 3 else images


def digest(content: Any) -> str:
    return hashlib.blake2b(content, digest_size=12).hexdigest()


def label_text(label: object) -> str:
    if pd.isna(label):
        return NO_LABEL
    if isinstance(label, bytes):
        return label.decode(errors="replace")
    return str(int(label)) if isinstance(label, float) and label.is_integer() else str(label)


def label_texts(labels: Any) -> np.ndarray:
    given = np.asarray(labels, object)
    if pd.api.types.infer_dtype(given, skipna=False) == "string" and given.ndim == 1:
        return texts(given)
    return texts(map(label_text, given.tolist()))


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
