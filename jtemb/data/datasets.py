"""`load_dataset`: training and test images from a name, an `.npz` file or a folder."""

import os
from pathlib import Path

import numpy as np

from jtemb.core.checks import check_count
from jtemb.data import named
from jtemb.data.archives import Arrays
from jtemb.data.named import Dataset
from jtemb.data.prepared import Part, is_tfds_name, read_prepared, versions
from jtemb.data.splits import held_out_mask
from jtemb.reading.arrays import load_arrays
from jtemb.reading.images import resize, working_shape
from jtemb.reading.items import NO_LABEL, with_channel_axis
from jtemb.reading.own import read

_TEST_SHARE = 0.2


def _of_file(path: Path) -> list[Part]:
    train, test = (load_arrays(path, split) for split in ("train", "test"))
    if train[0].ndim < 3:
        raise ValueError(f"`{train[3]}` in {path} has shape {train[0].shape}; expected images.")
    return [part[:2] for part in ((train,) if train[3] == test[3] else (train, test))]


def _of_folder(path: Path, side: int | None) -> list[Part]:
    items = read(path, image_size=side, thumbnails=False)
    marks = [slice(None)] if items.tested is None else [~items.tested, items.tested]
    return [(items.values[marked], items.labels[marked]) for marked in marks]


def _numbered(parts: list[Part], source: Path) -> tuple[list[Part], list[str]]:
    """Text labels as class numbers, with -1 for none. Whole numbers keep their order."""
    names = sorted({label for _, labels in parts for label in labels} - {NO_LABEL})
    if len(names) < 2:
        raise ValueError(f"{source} needs labels of two classes or more, and has {len(names)}.")
    if all(name.isdecimal() for name in names):
        names.sort(key=int)
    numbers = {NO_LABEL: -1} | {name: number for number, name in enumerate(names)}
    return [(x, np.array([numbers[label] for label in labels])) for x, labels in parts], names


def _arranged(parts: list[Part]) -> Arrays:
    """Without a test part, a fixed stratified fifth is held out as one."""
    images, labels = parts[0]
    arrays = {"unlabeled_images": images[labels < 0]} if (labels < 0).any() else {}
    parts = [(x, y) if (y >= 0).all() else (x[y >= 0], y[y >= 0]) for x, y in parts]
    if len(parts) == 1 or len(parts[1][1]) == 0:
        images, labels = parts[0]
        held = held_out_mask(np.random.default_rng(0), labels, _TEST_SHARE)
        parts = [(images[~held], labels[~held]), (images[held], labels[held])]
    for split, (images, labels) in zip(("train", "test"), parts, strict=True):
        arrays |= {f"{split}_images": images, f"{split}_labels": labels}
    return arrays


def _find(name: str, given: Path | None, side: int | None) -> tuple[str, Arrays, list[str]]:
    folder, path = given or named.default_data_dir(), Path(name).expanduser()
    if name in named.CLASS_NAMES:
        return name, named.named_arrays(name, folder), list(named.CLASS_NAMES[name])
    if name == "glyphs":
        from jtemb.data.glyphs import glyph_arrays

        return name, glyph_arrays(), list("0123456789")
    if not path.exists() and (folder / f"{name}.npz").exists():
        path = folder / f"{name}.npz"
    root = given or Path(os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")).expanduser()
    if path.exists() and not (path.parent.resolve() == root.resolve() and versions(name, root)):
        found = _of_folder(path, side) if path.is_dir() else _of_file(path)
        parts, names = _numbered(found, path)
        return path.resolve().name.removesuffix(".npz"), _arranged(parts), names
    if not is_tfds_name(name, root):
        raise ValueError(
            f"{name!r} is not one of {', '.join(map(repr, named.CLASS_NAMES))}, a set of "
            "tensorflow-datasets, a folder or an .npz file."
        )
    parts, names = read_prepared(name, root, side)
    return name.replace("/", "-"), _arranged(parts), names


def load_dataset(
    name: str | os.PathLike[str],
    data_dir: str | os.PathLike[str] | None = None,
    *,
    side: int | None = None,
) -> Dataset:
    """Load "mnist", "cifar10", "stl10", another image classification set of tensorflow-datasets,
    an `.npz` file, or a folder with a subfolder for each class.

    Two sets need no download: scikit-learn's 8x8 "digits", and "glyphs", which is 28x28 digits
    drawn in matplotlib's fonts.

    `data_dir` may hold `<name>.npz`, the original archives or a prepared set. What it lacks is
    downloaded to it. With `side`, images are resampled to that side's square in area.
    """
    if side is not None:
        check_count("side", side)
    given = None if data_dir is None else Path(data_dir).expanduser()
    # A path is never taken for a name.
    asked = name if isinstance(name, str) else str(Path(name).expanduser().absolute())
    title, arrays, class_names = _find(asked, given, side)
    kept = {}
    for key in (field for field in Dataset.__annotations__ if field in arrays):
        values = arrays[key]
        if key.endswith("_images"):
            values = with_channel_axis(values)
            if side is not None:
                shape = working_shape([arrays["train_images"].shape[1:3]], side)
                values = np.stack([resize(image, shape) for image in values])
        kept[key] = values.astype(np.int32).ravel() if key.endswith("_labels") else values
    if kept["train_images"].shape[1:] != kept["test_images"].shape[1:]:
        shapes = " and ".join(str(kept[f"{part}_images"].shape[1:]) for part in ("train", "test"))
        raise ValueError(f"The training and test images of {title} have the shapes {shapes}.")
    return Dataset(title, tuple(class_names), **kept)
