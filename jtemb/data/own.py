"""One entry to the user's own files, whatever their kind."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from jtemb.data.arrays import read_arrays
from jtemb.data.folders import is_image_name
from jtemb.data.images import read_images, stream_images
from jtemb.data.items import Items, Layout, Reading, joined
from jtemb.data.label_files import labels_from_table
from jtemb.data.sheets import SUFFIXES
from jtemb.data.tables import read_table, value_labels
from jtemb.run.callbacks import Progress, silent

_KINDS = {"images": "images", "table": "a table", "rows": "rows in an .npz file"}


def _check_kind(path: Path, kind: str, layout: Layout | None) -> None:
    if layout and layout["kind"] != kind:
        raise ValueError(f"The model reads {_KINDS[layout['kind']]}, but {path} is {_KINDS[kind]}.")


def _relabelled(items: Items, reading: Reading) -> Items:
    """--labels names a table's rows by their numbers, and --label is about the table itself."""
    own = Reading(labels=reading.labels, classes=reading.classes)
    return replace(items, labels=labels_from_table(items.names.tolist(), own, items.notes)[0])


def read_batches(
    path: Path, layout: Layout | None, reading: Reading, progress: Progress = silent
) -> Iterator[Items]:
    """Read a folder, an image, a table or an `.npz` file; for a model, as its `layout` says.

    A model's images come a batch at a time, and anything else whole.
    """
    for items in _batches(path, layout, reading, progress):
        if reading.labels and not (path.is_dir() or is_image_name(path)):
            items = _relabelled(items, reading)
        if (layout or vars(reading)).get("target") == "values":
            labels = items.labels
            if reading.labels or items.layout["kind"] != "table":
                given, source = pd.Series(labels, items.names), reading.labels or path
                labels = value_labels(source, given, reading.decimal, items.notes)
            items = replace(items, labels=labels, layout=items.layout | {"target": "values"})
        yield items


def _batches(
    path: Path, layout: Layout | None, reading: Reading, progress: Progress
) -> Iterator[Items]:
    for given in filter(None, (path, reading.labels)):
        if not given.exists():
            raise FileNotFoundError(f"{given} does not exist.")
    if path.is_dir() or is_image_name(path):
        _check_kind(path, "images", layout)
        if layout:
            yield from stream_images(path, layout, reading, progress)
        else:
            yield read_images(path, reading, progress)
        return
    if reading.exclude:
        raise ValueError(f"--exclude is for a folder of images, and {path} is none.")
    if path.suffix.lower() == ".npz":
        items = read_arrays(path, layout, reading)
        _check_kind(path, items.layout["kind"], layout)
        yield items
    elif path.suffix.lower() in SUFFIXES:
        _check_kind(path, "table", layout)
        yield read_table(path, layout, reading)
    else:
        raise ValueError(
            f"{path} is not a folder, an image, or a .csv, .tsv, .xlsx, .parquet or .npz file."
        )


def read_items(
    path: Path, layout: Layout | None = None, progress: Progress = silent, **flags: Any
) -> Items:
    """All of `read_batches` at once. `flags` are those of `Reading`."""
    return joined(list(read_batches(path, layout, Reading(**flags), progress)))
