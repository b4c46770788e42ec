"""USPS and MNIST as rows of pixels on 0..1, divided as the slides divide them."""

from pathlib import Path

import numpy as np
from scipy.io import loadmat

from experiments.harness.identity import data_digest
from experiments.harness.run import Run
from experiments.harness.splits import Split
from jtemb.data import Dataset

N_USPS_SPLITS = 6
_USPS_TRAIN_PER_CLASS = 800


def mnist(run: Run) -> Split:
    return Split.of(run.dataset("mnist")).pixels()


def read_usps(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """Roweis's 11,000 images and their digits, from `usps.npz` or his `usps_all.mat`."""
    if (path := folder / "usps.npz").exists():
        with np.load(path) as stored:
            if not {"images", "labels"} <= set(stored):
                raise SystemExit(f"{path} needs the arrays images and labels.")
            return stored["images"], stored["labels"]
    if not (path := folder / "usps_all.mat").exists():
        raise SystemExit(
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
    images, labels = read_usps(run.data_dir)
    run.uses_data("usps", data_digest(images, labels))
    splits, labels = [], labels.astype(np.int32)
    for seed in range(N_USPS_SPLITS if run.args.preset == "full" else 1):
        rng = np.random.default_rng(seed)
        order = rng.permutation(len(labels)) if seed else np.arange(len(labels))
        by_class = [order[labels[order] == digit] for digit in np.unique(labels)]
        train = np.concatenate([rows[:_USPS_TRAIN_PER_CLASS] for rows in by_class])
        test = np.setdiff1d(order, train)
        # A smaller size takes rows from the front, so the classes are mixed first.
        train = rng.permutation(train)[: run.size.train_images]
        test = rng.permutation(test)[: run.size.test_images]
        parts = (images[train], labels[train], images[test], labels[test])
        splits.append(Split.of(Dataset("usps", tuple("0123456789"), *parts)).pixels())
    return splits
