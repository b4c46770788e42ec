"""MNIST, CIFAR-10 and STL-10 through tensorflow-datasets, and scikit-learn's bundled digits."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jtemb.data import archives

DIGITS = tuple("0123456789")
CLASS_NAMES = {
    "mnist": DIGITS,
    "cifar10": (
        *("airplane", "automobile", "bird", "cat", "deer"),
        *("dog", "frog", "horse", "ship", "truck"),
    ),
    "stl10": (
        *("airplane", "bird", "car", "cat", "deer"),
        *("dog", "horse", "monkey", "ship", "truck"),
    ),
    "digits": DIGITS,
}
_READERS: dict[str, Callable[[Mapping[str, Path]], archives.Arrays]] = {
    "mnist": archives.read_mnist,
    "cifar10": archives.read_cifar10,
    "stl10": archives.read_stl10,
}
_REQUIRED = ("train_images", "train_labels", "test_images", "test_labels")


@dataclass(frozen=True, eq=False)
class Dataset:
    """Images are (n, h, w, c). `folds` holds each fold's row numbers in the training images."""

    name: str
    class_names: tuple[str, ...]
    train_images: np.ndarray
    train_labels: np.ndarray
    test_images: np.ndarray
    test_labels: np.ndarray
    unlabeled_images: np.ndarray | None = None
    folds: np.ndarray | None = None


def default_data_dir() -> Path:
    return Path(os.environ.get("JTEMB_DATA_DIR", "~/tensorflow_datasets/downloads")).expanduser()


def _fetch_archives(name: str, folder: Path) -> dict[str, Path]:
    """The set's archives by file name, from `folder` or else downloaded; tfds checks their sums."""
    import tensorflow_datasets as tfds

    url_infos = tfds.builder_cls(name).url_infos
    manager = tfds.download.DownloadManager(
        download_dir=folder, manual_dir=folder, manual_dir_instructions="", url_infos=url_infos
    )
    try:
        return {info.filename: Path(manager.download(url)) for url, info in url_infos.items()}
    except (
        OSError,
        tfds.download.DownloadError,
        tfds.download.download_manager.NonMatchingChecksumError,
    ) as error:
        wanted = "".join(
            f"\n  {url} as {folder / info.filename}" for url, info in url_infos.items()
        )
        raise OSError(
            f"Could not get {name} ({type(error).__name__}). Save{wanted}\n"
            f"or put {name}.npz, with {', '.join(_REQUIRED)}, in {folder}."
        ) from error


def _bundled_digits() -> archives.Arrays:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images, held_out = digits.images.astype(np.uint8), np.arange(len(digits.target)) % 4 == 0
    parts = (images[~held_out], digits.target[~held_out], images[held_out], digits.target[held_out])
    return dict(zip(_REQUIRED, parts, strict=True))


def named_arrays(name: str, folder: Path) -> archives.Arrays:
    """One of `CLASS_NAMES`, from `<name>.npz` or the original archives, which may be downloaded."""
    if name == "digits":
        return _bundled_digits()
    if not (path := folder / f"{name}.npz").exists():
        return _READERS[name](_fetch_archives(name, folder))
    with np.load(path) as stored:
        arrays = dict(stored)
    if missing := [key for key in _REQUIRED if key not in arrays]:
        raise ValueError(f"The {name} data in {folder} lacks {', '.join(missing)}.")
    return arrays
