"""Reading images or rows, with their labels, from an `.npz` file."""

import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jtemb.flags import Reading
from jtemb.reading import images
from jtemb.reading.items import (
    NO_LABEL,
    Items,
    Layout,
    digest,
    label_texts,
    texts,
    with_channel_axis,
)
from jtemb.run import memory

_SHOWN_COLUMNS = 60
_PAIRS = [("images", "labels"), ("X", "y"), ("x", "y"), ("features", "labels"), ("arr_0", "arr_1")]


def load_arrays(
    path: Path, split: str, group: str | None = None
) -> tuple[np.ndarray, Any, Any, str]:
    """The checked values, their labels as text, their groups, and the values' name."""
    values, labels, groups, name = _load(path, split, group)
    if values.ndim not in (2, 3, 4) or values.size == 0 or values.dtype.kind not in "buif":
        raise ValueError(
            f"`{name}` in {path} must be numbers of shape (n, p), (n, h, w) or (n, h, w, c), "
            f"but is {values.dtype} of shape {values.shape}."
        )
    if not np.isfinite([values.min(), values.max()]).all():
        raise ValueError(
            f"`{name}` in {path} holds NaN or infinity. Give missing values in a table."
        )
    if labels is not None and labels.shape not in ((len(values),), (len(values), 1)):
        raise ValueError(f"{path} has {len(values)} items, but labels of shape {labels.shape}.")
    given = [None] * len(values) if labels is None else labels.ravel().tolist()
    return values, label_texts(given), groups, name


def _load(path: Path, split: str, group: str | None) -> tuple[np.ndarray, Any, Any, str]:
    pairs = [*_PAIRS, (f"{split}_images", f"{split}_labels"), (f"x_{split}", f"y_{split}")]
    pairs.append(("train_images", "train_labels"))
    try:
        with zipfile.ZipFile(path) as archive, np.load(path) as stored:
            size = sum(member.file_size for member in archive.infolist())
            memory.require(2 * size, memory.host_bytes(), f"Reading {path}", "the number of rows")
            for name, labels in pairs:
                if name in stored:
                    return stored[name], stored.get(labels), stored.get(group), name
            found = ", ".join(stored.files) or "nothing"
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise ValueError(f"Cannot read {path} as an .npz file: {error}") from error
    raise ValueError(f"{path} must hold `images` and `labels`, or `X` and `y`. It holds: {found}.")


def array_layout(values: Any) -> Layout:
    if len(shape := np.shape(values)) < 3:
        return {"kind": "rows", "width": shape[-1]}
    return {"kind": "images", "shape": [*shape[1:], 1][:3]}


def white_of(pixels: Any) -> Layout:
    """Files are read on 0..255, which must be brought to the scale of these pixels."""
    if pixels.dtype == np.uint16:
        return {"white": 65535}
    return {"white": 1} if pixels.dtype.kind in "bf" and pixels.max() < 1.25 else {}


def array_items(values: Any, layout: Layout | None, reading: Reading) -> Items:
    """Images get a model's shape, unless it was fitted on an array `as_given`."""
    n, own = values.shape[0], array_layout(values)
    items = Items(values, texts(range(n)), texts([NO_LABEL] * n), own)
    if values.ndim == 2:
        shown = reading.thumbnails and isinstance(values, np.ndarray)
        return replace(
            items, cells=pd.DataFrame(values[:, :_SHOWN_COLUMNS], dtype=float) if shown else None
        )
    pictures = with_channel_axis(values)
    items = replace(items, ids=texts(digest(np.ascontiguousarray(x).data) for x in pictures))
    if reading.thumbnails:
        low, high = float(values.min()), float(values.max())
        small = [images.thumbnail(x, low, high) for x in pictures]
        items = replace(items, thumbnails=np.array(small, object))
    if layout and (layout["kind"] != "images" or layout.get("as_given")):
        return replace(items, layout=own | white_of(values))
    if layout:
        items.notes.extend(images.colour_notes(pictures, layout["shape"][2]))
        shape = layout["shape"][0], layout["shape"][1]
        pictures = images.with_channels(pictures, layout["shape"][2])
    else:
        shape = images.working_shape([pictures.shape[1:3]], reading.image_size, reading.most_side)
    items.notes.extend(images.unlike_notes(pictures.shape[1:3], shape))
    if pictures.dtype == np.uint16:
        pictures = pictures / np.float32(257)
    scale = white_of(pictures)
    if pictures.shape[1:3] != tuple(shape):
        pictures = np.stack([images.resize(picture, shape) for picture in pictures])
    return replace(items, values=pictures, layout=images.image_layout(pictures) | scale)


def read_arrays(path: Path, layout: Layout | None, reading: Reading) -> Items:
    """Of a file with a training and a test part, `fit` and `add` read the first."""
    split = "test" if layout and not reading.training else "train"
    group = reading.group or (layout or {}).get("group")
    values, labels, groups, name = load_arrays(path, split, group)
    if np.shape(groups) != (len(values),) and (reading.group or groups is not None):
        raise ValueError(f"--group must name an array in {path} with an entry for each item.")
    return replace(
        items := array_items(values, layout, reading),
        names=texts(range(1, len(values) + 1)),
        labels=labels,
        groups=None if groups is None else label_texts(groups),
        notes=[f"Reading `{name}` from {path.name}."] * ("_" in name) + items.notes,
    )
