"""What a recipe is fitted to and scored on, and the ways to take a part of it."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from experiments.harness.cache import Settings, hash_arrays
from jtemb.data import Dataset

NO_LABEL = -1


@dataclass(frozen=True, eq=False)
class Split:
    """Images or rows with their labels, the `settings` that decide them, and what they cost."""

    name: str
    class_names: tuple[str, ...]
    x: np.ndarray
    y: np.ndarray
    test_x: np.ndarray
    test_y: np.ndarray
    settings: Settings
    seconds: dict[str, float] = field(default_factory=dict)
    rows: np.ndarray | None = None
    """The training rows in use. They are copied only when a fit needs them."""

    @classmethod
    def of(cls, data: Dataset) -> Self:
        arrays = (data.train_images, data.train_labels, data.test_images, data.test_labels)
        settings = {
            "data": data.name,
            "data_hash": hash_arrays(*arrays),
            "train_shape": list(data.train_images.shape),
            "test_rows": len(data.test_images),
        }
        return cls(data.name, data.class_names, *arrays, settings)

    def train(self) -> tuple[np.ndarray, np.ndarray]:
        return (self.x, self.y) if self.rows is None else (self.x[self.rows], self.y[self.rows])

    @property
    def n_labelled(self) -> int:
        return int(np.sum((self.y if self.rows is None else self.y[self.rows]) != NO_LABEL))

    def noting(self, **settings: object) -> Self:
        return replace(self, settings={**self.settings, **settings})

    def subset(self, rows: np.ndarray) -> Self:
        if len(rows) == len(self.y):
            return self
        return replace(self, rows=rows).noting(rows=hash_arrays(rows))

    def first(self, n_rows: int) -> Self:
        return self.subset(np.arange(len(self.y))[:n_rows])

    def shares(self, share: float, n_draws: int) -> list[Self]:
        """Stratified draws of a share of the labelled rows."""
        seeds = range(1 if share >= 1 else n_draws)
        return [self.subset(stratified(self.y, share, seed)) for seed in seeds]

    def labelling(self, rows: np.ndarray) -> Self:
        """All the rows, with the labels of these alone."""
        labels = np.full_like(self.y, NO_LABEL)
        labels[rows] = self.y[rows]
        return replace(self, y=labels).noting(labelled=hash_arrays(rows))

    def validation(self, n_train: int | None, n_held: int) -> Self:
        """The first training rows to train on, and the last ones in place of the test set."""
        n_train = n_train or len(self.y) - n_held
        if n_train + n_held > len(self.y):
            raise ValueError(f"{n_train} + {n_held} rows overlap in {len(self.y)}.")
        train, held = slice(n_train), slice(-n_held, None)
        parts = {"x": self.x[train], "y": self.y[train]}
        changed = replace(self, **parts, test_x=self.x[held], test_y=self.y[held])  # type: ignore[arg-type]
        return changed.noting(validation=[n_train, n_held])

    def pixels(self) -> Self:
        """The images as rows on 0..1."""
        white = np.float32(self.x.max())
        x, test_x = (part.reshape(len(part), -1) / white for part in (self.x, self.test_x))
        return replace(self, x=x, test_x=test_x).noting(features="pixels")


def stratified(labels: np.ndarray, share: float, seed: int, least: int = 2) -> np.ndarray:
    """Sorted row numbers of this `share` of each class, and of `least` rows if it has them."""
    order = np.random.default_rng(seed).permutation(len(labels))
    members = [order[labels[order] == label] for label in np.unique(labels)]
    wanted = np.diff(np.round(share * np.cumsum([0, *map(len, members)]))).astype(int)
    parts = [rows[: max(least, n)] for rows, n in zip(members, wanted, strict=True)]
    return np.sort(np.concatenate(parts))
