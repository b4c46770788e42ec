"""USPS and MNIST as rows of pixels on 0..1, divided as the slides divide them."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.io import loadmat

from experiments.harness.cache import Settings, hash_arrays
from experiments.harness.identity import data_digest
from experiments.harness.run import Run
from jtemb.data.named import default_data_dir
from jtemb.run.batches import Labeled
from jtemb.run.rows import Rows

N_USPS_SPLITS = 6
_USPS_TRAIN_PER_CLASS = 800
_VALIDATION_ROWS = 10_000


@dataclass(frozen=True, eq=False)
class Split:
    name: str
    train: Labeled
    test: Labeled

    @cached_property
    def identity(self) -> Settings:
        """What decides the training rows, as part of a cache key."""
        return {"train": hash_arrays(self.train.rows.read(), self.train.labels)}

    @cached_property
    def described(self) -> Settings:
        return {
            **self.identity,
            "test": hash_arrays(self.test.rows.read(), self.test.labels),
            "data": self.name,
            "rows": [len(self.train), len(self.test)],
        }

    def first(self, n_rows: int) -> "Split":
        return replace(self, train=self.train.subset(np.arange(len(self.train))[:n_rows]))


def _pixels(images: np.ndarray, labels: np.ndarray, white: float) -> Labeled:
    rows = Rows.of(images.reshape(len(images), -1) / np.float32(white))
    return Labeled(rows, labels.astype(np.int32))


def mnist(run: Run) -> Split:
    data = run.dataset("mnist")
    white = data.train_images.max()
    return Split(
        data.name,
        _pixels(data.train_images, data.train_labels, white),
        _pixels(data.test_images, data.test_labels, white),
    )


def validation_split(whole: Split, n_rows: int) -> Split:
    """The first training rows to train on, and the last ones in place of the test set."""
    everything = np.arange(len(whole.train))
    n_held = min(_VALIDATION_ROWS, len(everything) // 5)
    train, held = everything[:-n_held][:n_rows], everything[-n_held:]
    return Split(f"{whole.name} validation", whole.train.subset(train), whole.train.subset(held))


def read_usps(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """Roweis's 11,000 images and their digits, from `usps.npz` or his `usps_all.mat`."""
    if (path := folder / "usps.npz").exists():
        with np.load(path) as stored:
            if not {"images", "labels"} <= set(stored):
                raise ValueError(f"{path} needs the arrays images and labels.")
            return stored["images"], stored["labels"]
    if not (path := folder / "usps_all.mat").exists():
        raise OSError(
            "tensorflow-datasets has no USPS. Put Roweis's usps_all.mat, or usps.npz with images "
            f"and labels, in {folder}."
        )
    # MATLAB's (pixel, image, class), with pixels by columns and the classes 1, 2, ... 9, 0.
    columns = loadmat(path)["data"]
    labels = np.repeat(np.arange(1, 11) % 10, columns.shape[1])
    return columns.T.reshape(-1, 16, 16, 1).swapaxes(1, 2), labels


def usps(run: Run) -> list[Split]:
    """The fixed split (each class's first 800 images against the rest), and five reshuffles."""
    if run.tiny:
        return [mnist(run)]
    images, labels = read_usps((run.args.data_dir or default_data_dir()).expanduser())
    run.uses_data("usps", data_digest(images, labels))
    data, splits = _pixels(images, labels, 255), []
    for seed in range(N_USPS_SPLITS if run.args.preset == "full" else 1):
        rng = np.random.default_rng(seed)
        order = rng.permutation(len(data)) if seed else np.arange(len(data))
        by_class = [order[labels[order] == digit] for digit in np.unique(labels)]
        train = np.concatenate([rows[:_USPS_TRAIN_PER_CLASS] for rows in by_class])
        test = np.setdiff1d(order, train)
        # A smaller size takes rows from the front, so the classes are mixed first.
        train = rng.permutation(train)[: run.size.train_images]
        test = rng.permutation(test)[: run.size.test_images]
        splits.append(Split("usps", data.subset(train), data.subset(test)))
    return splits
