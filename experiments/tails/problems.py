"""The study's data: each set as 50 numbers a row, in three pools that seeds draw from."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

import jtemb
from experiments.harness.run import Run
from experiments.slides.splits import read_usps
from experiments.tables import table


class Problem(NamedTuple):
    title: str
    data: str
    n_classes: int


FOUND_ON = {
    "letter-6": Problem("Letters, 6 classes", "letter", 6),
    "mnist": Problem("MNIST, 10", "mnist", 10),
    "letter-26": Problem("Letters, 26", "letter", 26),
    "omniglot": Problem("Omniglot, 200", "omniglot", 200),
}
HELD_OUT = {
    "cifar10": Problem("CIFAR-10 patches, 10", "cifar10", 10),
    "usps": Problem("USPS, 10", "usps", 10),
}
PROBLEMS = FOUND_ON | HELD_OUT
_POOLS = {"training": 0.55, "validation": 0.2, "test": 0.25}
_WIDTH, _MOST_ROWS, _CIFAR_IMAGES = 50, 2000, 16_000


class Draw(NamedTuple):
    """Some of the training labels `y` may be wrong. The held rows' are all true."""

    x: np.ndarray
    y: np.ndarray
    held_x: np.ndarray
    held_y: np.ndarray


def _characters(run: Run) -> tuple[np.ndarray, np.ndarray]:
    """Shrunk to 21x21 and blurred, since thin strokes seldom overlap."""
    with np.load(run.data_dir / "omniglot.npz") as stored:
        images, labels = stored["train_images"], stored["train_labels"]
    small = images.reshape(-1, 21, 5, 21, 5).mean(axis=(2, 4), dtype=np.float32)
    return gaussian_filter(small, (0, 1, 1)), labels


def _inputs(run: Run, name: str) -> tuple[np.ndarray, np.ndarray]:
    if run.tiny or name == "mnist":
        data = run.dataset("mnist")
        return data.train_images, data.train_labels
    if name == "letter":
        frame, labels = table(run, name)
        return scale(frame), labels
    if name == "omniglot":
        return _characters(run)
    if name == "usps":
        return read_usps(run.data_dir)
    data = run.dataset(name)
    patches = jtemb.PatchFeatures(128, patch_size=6, n_rounds=10, random_state=0, verbose=False)
    images, labels = data.train_images[:_CIFAR_IMAGES], data.train_labels[:_CIFAR_IMAGES]
    return patches.fit_transform(images), labels


def _dealt(labels: np.ndarray) -> np.ndarray:
    """The name of each row's pool. Every class is shared out alike."""
    order, place = np.random.default_rng(0).permutation(len(labels)), np.zeros(len(labels))
    for label in np.unique(labels):
        members = order[labels[order] == label]
        place[members] = (np.arange(len(members)) + 0.5) / len(members)
    return np.array([*_POOLS])[np.searchsorted(np.cumsum([*_POOLS.values()]), place)]


@dataclass(frozen=True, eq=False)
class Pools:
    x: np.ndarray
    labels: np.ndarray
    pool: np.ndarray

    @classmethod
    def of(cls, run: Run, problem: Problem) -> "Pools":
        inputs, labels = _inputs(run, problem.data)
        classes = np.random.default_rng(0).permutation(np.unique(labels))[: problem.n_classes]
        inputs, labels = inputs[kept := np.isin(labels, classes)], labels[kept]
        rows, pool = np.asarray(inputs, np.float32).reshape(len(labels), -1), _dealt(labels)
        axes = PCA(min(_WIDTH, rows.shape[1]), random_state=0).fit(rows[pool == "training"])
        x = axes.transform(rows) / np.sqrt(axes.explained_variance_.mean())
        return cls(x, np.unique(labels, return_inverse=True)[1], pool)

    def draw(self, held: str, seed: int, wrong: float) -> Draw:
        """Each seed draws its rows from the pools. The share `wrong` gets a random label."""
        rng = np.random.default_rng([seed, held == "test"])
        trained, scored = (
            rng.permutation(np.flatnonzero(self.pool == name))[:_MOST_ROWS]
            for name in ("training", held)
        )
        at_random = rng.integers(self.labels.max() + 1, size=len(trained))
        y = np.where(rng.random(len(trained)) < wrong, at_random, self.labels[trained])
        return Draw(self.x[trained], y, self.x[scored], self.labels[scored])
