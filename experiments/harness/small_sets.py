"""Small sets with no fixed test part, and their splits into a few images a class."""

import numpy as np

from experiments.harness.identity import data_digest
from experiments.harness.run import Run

SETS = {"textures": "KTH-TIPS textures", "faces": "Yale faces", "objects": "COIL-20 objects"}


def small_set(run: Run, name: str) -> tuple[np.ndarray, np.ndarray]:
    """(n, h, w, c) images and their labels as text, from NAME.npz in --data-dir."""
    if run.tiny:
        data = run.dataset("digits")
        return data.train_images, data.train_labels.astype(str)
    if not (path := run.data_dir / f"{name}.npz").exists():
        raise SystemExit(f"{path} is missing. It needs the arrays images and labels.")
    with np.load(path) as stored:
        images, labels = stored["images"], stored["labels"].astype(str)
    run.uses_data(name, data_digest(images, labels))
    return images.reshape(*images.shape[:3], -1), labels


def few_shot_split(labels: np.ndarray, shots: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    order = np.random.default_rng(seed).permutation(len(labels))
    train = np.concatenate([order[labels[order] == c][:shots] for c in np.unique(labels)])
    return train, np.setdiff1d(order, train)
