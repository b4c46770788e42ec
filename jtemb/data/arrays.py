"""Reading images or rows, with their labels, from an `.npz` file."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jtemb.data import images
from jtemb.data.items import NO_LABEL, Items, Layout, Reading, group_numbers, texts
from jtemb.data.named import with_channel_axis
from jtemb.run import memory

_SHOWN_COLUMNS = 60
_PAIRS = [("images", "labels"), ("X", "y"), ("x", "y"), ("features", "labels"), ("arr_0", "arr_1")]


def load_arrays(
    path: Path, split: str, group: str | None = None
) -> tuple[np.ndarray, Any, Any, str]:
    """The checked values, their labels as text, their groups' numbers, and the values' name."""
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
    if group and np.shape(groups) != (len(values),):
        raise ValueError(f"--group must name an array in {path} with an entry for each item.")
    groups = group_numbers(groups) if group else None
    given = [None] * len(values) if labels is None else labels.ravel().tolist()
    return values, texts(map(label_text, given)), groups, name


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


def label_text(label: object) -> str:
    if pd.isna(label):
        return NO_LABEL
    if isinstance(label, bytes):
        return label.decode(errors="replace")
    return str(int(label)) if isinstance(label, float) and label.is_integer() else str(label)


def read_arrays(path: Path, layout: Layout | None = None, reading: Reading = Reading()) -> Items:
    """Of a file with a training and a test part, `fit` reads the first and others the second."""
    values, text, groups, name = load_arrays(path, "test" if layout else "train", reading.group)
    names = texts(range(1, len(values) + 1))
    notes = [f"Reading `{name}` from {path.name}."] if "_" in name else []
    if values.ndim == 2:
        cells = (
            pd.DataFrame(values[:, :_SHOWN_COLUMNS], dtype=float) if reading.thumbnails else None
        )
        layout = {"kind": "rows", "width": values.shape[1]}
        return Items(values, names, text, layout, notes, groups=groups, cells=cells)

    pictures = with_channel_axis(values)
    if pictures.dtype == np.uint16:
        pictures = pictures / np.float32(257)
    low, high = float(pictures.min()), float(pictures.max())
    thumbnails = [images.thumbnail(x, low, high) for x in pictures] if reading.thumbnails else None
    if layout and layout["kind"] == "images":
        shape, pictures = layout["shape"][:2], images.with_channels(pictures, layout["shape"][2])
    else:
        shape = images.working_shape([pictures.shape[1:3]], reading.side, reading.most_side)
    pictures = np.stack([images.resize(picture, shape) for picture in pictures])
    return Items(pictures, names, text, images.image_layout(pictures), notes, thumbnails, groups)
