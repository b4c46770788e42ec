"""Shuffling labelled rows into minibatches of one shape, and putting them on the devices."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from jax import Array
from jax.sharding import Mesh

from jtemb import devices
from jtemb.embedding.loss import Batch
from jtemb.numerics import ceil_div, host_generator, round_up
from jtemb.rows import Rows

# Padding a minibatch to a multiple of this lets problems of similar size share a compilation.
_ROW_MULTIPLE = 64


@dataclass(frozen=True, eq=False)
class Labeled:
    """Rows and their labels, which are (n,) integers or (n, classes) vectors."""

    rows: Rows
    labels: np.ndarray

    @classmethod
    def blank(cls, rows: Rows) -> "Labeled":
        """Rows for work that reads no label."""
        return cls(rows, np.zeros(len(rows), np.int32))

    def __len__(self) -> int:
        return len(self.rows)

    def subset(self, positions: np.ndarray) -> "Labeled":
        return Labeled(self.rows.subset(positions), self.labels[positions])


def held_out_mask(rng: np.random.Generator, labels: np.ndarray, fraction: float) -> np.ndarray:
    """Mark a stratified `fraction` of the rows. Every class keeps at least one row unmarked."""
    classes = np.unique(labels, axis=0, return_inverse=True)[1].ravel()
    order = np.lexsort((rng.permutation(len(labels)), classes))
    held = np.zeros(len(labels), bool)
    held[order] = np.diff(np.floor(np.arange(len(labels) + 1) * fraction + rng.random())) > 0
    whole = np.bincount(classes, held) == np.bincount(classes)
    held[np.unique(classes, return_index=True)[1][whole]] = False
    return held


def hold_out(key: Array, data: Labeled, fraction: float) -> tuple[Labeled, Labeled]:
    held = held_out_mask(host_generator(key), data.labels, fraction)
    if held.sum() < 2:
        raise ValueError(
            f"validation_fraction={fraction} holds out {held.sum()} of {len(data)} labelled rows; "
            "it takes two to make a pair."
        )
    return data.subset(np.flatnonzero(~held)), data.subset(np.flatnonzero(held))


class Batches(Protocol):
    """A source of minibatches. With `same_problem`, every epoch is one and the same minibatch."""

    n_batches: int
    same_problem: bool

    def epoch(self, key: Array) -> Iterator[Batch]: ...


def padded_size(n_rows: int, mesh: Mesh, multiple: int = _ROW_MULTIPLE) -> int:
    return round_up(n_rows, int(np.lcm(multiple, mesh.size)))


def load_batch(data: Labeled, positions: np.ndarray, size: int, mesh: Mesh) -> Batch:
    """The rows at `positions`, in that order, padded to `size` and divided among the devices."""
    padded = np.resize(positions, size)
    y, mask = devices.copy_to_all((data.labels[padded], np.arange(size) < len(positions)), mesh)
    return Batch(devices.divide_rows(data.rows.read, padded, mesh), y, mask)


class Batcher:
    """Cuts each epoch into equal minibatches of at most `batch_size` rows, and drops none."""

    def __init__(self, data: Labeled, batch_size: int, group_size: int | None = None) -> None:
        self.data, self.mesh = data, devices.row_mesh()
        self.n_batches = ceil_div(len(data), batch_size)
        largest = ceil_div(len(data), self.n_batches)
        self.n_groups = ceil_div(largest, group_size or largest)
        self.same_problem = self.n_batches == self.n_groups == 1
        multiple = _ROW_MULTIPLE if self.n_groups == 1 else self.n_groups
        self.padded_size = padded_size(largest, self.mesh, multiple)
        # A single minibatch holds the same rows in every epoch, so it stays on the devices.
        self._resident = self._load(np.arange(len(data))) if self.n_batches == 1 else None

    def _load(self, positions: np.ndarray) -> Batch:
        return load_batch(self.data, np.sort(positions), self.padded_size, self.mesh)

    def epoch(self, key: Array) -> Iterator[Batch]:
        rng = host_generator(key)
        parts = np.array_split(rng.permutation(len(self.data)), self.n_batches)
        for batch in [self._resident] if self._resident else devices.read_ahead(self._load, parts):
            if self.n_groups == 1:
                yield batch
            else:
                groups = rng.permutation(self.padded_size).reshape(self.n_groups, -1)
                yield batch._replace(groups=devices.copy_to_all(groups, self.mesh))
