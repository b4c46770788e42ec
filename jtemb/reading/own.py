"""One entry to the user's own data, whatever its kind, in files or in memory."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from PIL import Image
from scipy import sparse

from jtemb.flags import Reading, refuse
from jtemb.reading.arrays import array_items, array_layout, read_arrays, white_of
from jtemb.reading.folders import is_image_name, list_given, list_images
from jtemb.reading.ignoring import without_ignored
from jtemb.reading.images import read_images, stream_images
from jtemb.reading.inputs import check_aligned, check_labels_given
from jtemb.reading.items import NO_LABEL, Items, Layout, joined, label_texts, texts
from jtemb.reading.label_files import labels_from_table
from jtemb.reading.sheets import SUFFIXES
from jtemb.reading.tables import frame_items, read_table, value_labels
from jtemb.run.callbacks import Progress, note, silent
from jtemb.run.console import progress_bars

_KINDS = {"images": "images", "table": "a table", "rows": "rows of numbers"}
_OF_FILES = "encoding sheet_name"
_OF_TABLES = "ignore id show columns date_order"
_FILE = str | os.PathLike | Image.Image


def is_files(source: Any) -> bool:
    """A path or a PIL image, or a list of them."""
    listed = isinstance(source, list | tuple) and len(source) > 0
    return isinstance(source[0] if listed else source, _FILE)


def _of_images(
    source: Any, layout: Layout | None, reading: Reading, progress: Progress
) -> Iterator[Items]:
    if layout and layout["kind"] != "images":
        raise ValueError(f"The model reads {_KINDS[layout['kind']]}, but these are images.")
    if isinstance(source, Path):
        known = layout or {}
        exclude, group = [*known.get("exclude", ()), *reading.exclude], known.get("group")
        own = replace(reading, exclude=exclude, group=reading.group or group)
        listing = list_images(source, own, fitting=not layout)
    else:
        refuse(reading, "exclude keep_masks group labels", "it is for a folder of images")
        listing = list_given([source] if isinstance(source, Image.Image) else source)
    if layout:
        yield from stream_images(listing, layout, reading, progress)
    else:
        yield read_images(listing, reading, progress)


def _read_already(items: Items, layout: Layout | None, reading: Reading) -> Items:
    flags = "label group id ignore columns decimal date_order image_size"
    refuse(reading, flags, "these items are read already, so give it to jtemb.read")
    if not (layout and items.are_images):
        return replace(items, notes=[])
    values = array_items(items.values, layout, replace(reading, thumbnails=False)).values
    if (white := layout.get("white", 255)) != (own := items.layout.get("white", 255)):
        values = values * np.float32(white / own)
    return replace(items, values=values, notes=[])


def _of_rows(source: Any, layout: Layout | None, reading: Reading) -> Items:
    refuse(reading, "exclude keep_masks skip_unreadable", "it is for files of images")
    if not (isinstance(source, Path) or reading.labels):
        refuse(reading, _OF_FILES, "it is for a file")
    if isinstance(source, Items):
        items = _read_already(source, layout, reading)
    elif isinstance(source, pd.DataFrame):
        items = frame_items(source, layout, reading)
        items = replace(items, names=texts(source.index), frame_index=source.index)
    elif not isinstance(source, Path):
        refuse(reading, "group", "give each item's group as groups=")
        values = source.tocsr() if sparse.issparse(source) else np.asarray(source)
        if values.ndim < 2 or not values.shape[0]:
            raise ValueError(f"Expected rows or images, got an array of shape {values.shape}.")
        items = array_items(values, layout, reading)
    elif source.suffix.lower() == ".npz":
        items = read_arrays(source, layout, reading)
    elif source.suffix.lower() in SUFFIXES:
        if layout and "columns" not in layout:
            raise ValueError(f"The model reads {_KINDS[layout['kind']]}, but {source} is a table.")
        items = read_table(source, layout, reading)
    else:
        raise ValueError(
            f"{source} is not a folder, an image, or a .csv, .tsv, .xlsx, .parquet or .npz file."
        )
    if layout and items.are_images != (layout["kind"] == "images"):
        found = _KINDS[items.layout["kind"]]
        raise ValueError(f"The model reads {_KINDS[layout['kind']]}, but this data holds {found}.")
    if not reading.labels:
        return items
    # --labels names a table's rows by their keys or numbers, and --label is about the table itself.
    own = Reading(labels=reading.labels, classes=reading.classes)
    if not isinstance(source, Path):
        own = replace(own, encoding=reading.encoding, sheet_name=reading.sheet_name)
    labels = labels_from_table(items.names.tolist(), own, items.notes, items.keys())[0]
    return replace(items, labels=labels)


def read_batches(
    source: Any, layout: Layout | None, reading: Reading, progress: Progress = silent
) -> Iterator[Items]:
    """For a model, read as its `layout` says. Its images come a batch at a time."""
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    for given in filter(None, (path, reading.labels)):
        if not given.exists():
            raise FileNotFoundError(f"{given} does not exist.")
    if path.is_dir() or is_image_name(path) if path else is_files(source):
        batches = _of_images(path or source, layout, reading, progress)
    else:
        batches = iter([_of_rows(path or source, layout, reading)])
    for items in batches:
        if items.layout["kind"] != "table" and "columns" not in items.layout:
            refuse(reading, _OF_TABLES, "it is for a table")
            if not reading.labels:
                refuse(reading, f"label decimal {_OF_FILES}", "it is for a table")
        if not items.are_images:
            refuse(reading, "image_size", "it is for images")
        labels = np.where(pd.isna(items.labels), NO_LABEL, items.labels)
        known = items.layout | ({"group": reading.group} if reading.group else {})
        if (layout or vars(reading)).get("target") == "values":
            if reading.labels or "columns" not in items.layout:
                cells = pd.Series(label_texts(labels), items.names)
                labels = value_labels(reading.labels or path or "y", cells, reading, items.notes)
            known |= {"target": "values"}
        items = replace(items, labels=labels, layout=known, source=path or items.source)
        yield without_ignored(items, layout or known, reading)


def labelled_by(items: Items, y: Any = None, groups: Any = None) -> Items:
    """The items with these labels and groups in place of their own."""
    check_aligned(items.frame_index, y=y, groups=groups)
    if y is not None:
        labels = check_labels_given(y, len(items)).astype(object).reshape(len(items))
        items = replace(items, labels=np.where(pd.isna(labels), NO_LABEL, labels))
    if groups is not None:
        if np.shape(groups) != (len(items),):
            raise ValueError(f"X has {len(items)} rows, but groups has shape {np.shape(groups)}.")
        items = replace(items, groups=label_texts(groups))
    return items


def read(source: Any, **flags: Any) -> Items:
    """Items with `values`, `labels`, `names` and `groups`, with or without labels.

    Args:
        source: a folder of images, an image, a table or an `.npz` file; a list of image files or
            PIL images; a DataFrame; or an array of rows or images.
        flags: those of `jtemb fit` that are about reading, such as `label=` and `group=`.
    """
    with progress_bars() as progress:
        items = joined(list(read_batches(source, None, Reading(**flags), progress)))
    note(*items.notes)
    return items


def values_and_layout(X: Any, **flags: Any) -> tuple[Any, Layout]:
    """What a first step is fitted on, and how it is to read later data."""
    if is_files(X) or isinstance(X, Items):
        items = X if isinstance(X, Items) else read(X, thumbnails=False, **flags)
        return items.values, items.layout
    if isinstance(X, pd.DataFrame):
        return X, {
            "kind": "rows",
            "label": None,
            "columns": {str(name): {"kind": "number"} for name in X.columns},
        }
    if isinstance(X, list | tuple) and len({np.shape(x) for x in X}) == 1:
        X = np.asarray(X) if np.ndim(X[0]) > 1 else X
    if len(getattr(X, "shape", ())) < 3:
        return X, {"kind": "rows"}
    return X, array_layout(X) | {"as_given": True} | white_of(X)


def values_of(X: Any, layout: Layout) -> Any:
    """`X` as a first step with this `layout` takes it."""
    if isinstance(X, jax.core.Tracer):
        raise TypeError("An estimator runs on the host. For jit or grad, use jtemb.as_function.")
    shaped = layout["kind"] == "images" and not layout.get("as_given")
    if not (shaped or is_files(X) or isinstance(X, Items)):
        return X
    items = joined(list(read_batches(X, layout, Reading(thumbnails=False))))
    note(*items.notes)
    return items.values
