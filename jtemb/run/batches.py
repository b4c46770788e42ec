"""Labelled rows on the host, and how their minibatches reach the devices."""

from collections.abc import Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jax import Array

from jtemb.core import hardware
from jtemb.core.batches import Batch, Mixed, Sampler
from jtemb.core.numerics import round_up, working_dtype
from jtemb.core.train import plan_epoch
from jtemb.run import devices, memory
from jtemb.run.rows import LARGE_BYTES, Rows


@dataclass(frozen=True, eq=False)
class Labeled:
    """Rows and their labels: (n,) integers, (n, classes) vectors, a `Target`, or None."""

    rows: Rows
    labels: Any = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def has_classes(self) -> bool:
        return isinstance(self.labels, np.ndarray) and self.labels.ndim == 1

    def subset(self, positions: np.ndarray) -> "Labeled":
        labels = jax.tree.map(lambda leaf: np.asarray(leaf)[positions], self.labels)
        return Labeled(self.rows.subset(positions), labels)


def is_used_in_place(rows: Rows) -> bool:
    """Whether the rows are too many to copy, and can go to the devices as they are stored."""
    large = len(rows) * rows.width * working_dtype().itemsize > LARGE_BYTES
    return large and len(rows) % devices.row_mesh().size == 0 and rows.is_stored_as_read


def padding_multiple(n_rows: int, batch_size: int) -> int:
    """Padding lets problems of similar size share a compilation, and devices share a minibatch."""
    coarse = n_rows <= batch_size or batch_size > 1024
    return int(np.lcm(64 if coarse else 8, devices.row_mesh().size))


def on_devices(data: Labeled, size: int, *, with_rows: bool = True) -> Batch:
    """The data padded to `size` with copies of its rows, which are divided among the devices."""
    positions = np.arange(size) % len(data)
    y, mask = devices.copy_to_all((data.subset(positions).labels, np.arange(size) < len(data)))
    if not with_rows:
        return Batch(None, y, mask)
    if size == len(data) and is_used_in_place(data.rows):
        return Batch(
            devices.divide_rows(lambda at: data.rows.source[at[0] : at[-1] + 1], positions), y, mask
        )
    return Batch(devices.divide_rows(data.rows.for_devices, positions), y, mask)


def fits_the_devices(*sources: Rows) -> bool:
    size = sum(len(rows) * rows.width for rows in sources) * working_dtype().itemsize
    if hardware.on_cpu():
        # A CPU's copy of more rows would only double their memory.
        return size <= LARGE_BYTES
    return size <= devices.row_mesh().size * memory.device_bytes() / 2


@jax.jit
def draw_epoch(key: Array, number: Array, sampler: Sampler, data: Batch) -> tuple[Array, Batch]:
    keys, drawn = plan_epoch(
        jax.random.fold_in(jax.random.wrap_key_data(key), number), sampler, data
    )
    return jax.random.key_data(keys), drawn


class Feed:
    """A data set as the core takes it. Unless it is `resident`, its rows stay on the host.

    `others` are the rows of a `Mixed` sampler's unlabelled part.
    """

    def __init__(self, sampler: Any, data: Labeled, others: Rows | None = None) -> None:
        self.sampler, self.sources = sampler, [data.rows, *filter(None, [others])]
        whole = getattr(sampler, "in_place", False)
        self.resident = whole or fits_the_devices(*self.sources)
        n_slots = sampler.n_slots or round_up(len(data), devices.row_mesh().size)
        self.data = on_devices(data, n_slots, with_rows=self.resident)
        if isinstance(sampler, Mixed) and others is not None:
            rest = on_devices(Labeled(others), sampler.unlabeled.n_slots, with_rows=self.resident)
            self.data = self.data._replace(unlabeled=rest)

    def minibatches(self, key: Array, number: Array) -> Iterator[tuple[Array, Batch]]:
        """The keys and minibatches of the core's epoch, each read while the last is in use."""
        plan = devices.to_host(draw_epoch(key, number, self.sampler, self.data))

        def read(drawn: Batch, rows: Rows, *others: Rows) -> Batch:
            x = devices.divide_rows(rows.for_devices, drawn.x % len(rows))
            rest: Batch = devices.copy_to_all(drawn._replace(x=None, unlabeled=None))
            return rest._replace(x=x, unlabeled=drawn.unlabeled and read(drawn.unlabeled, *others))

        def load(step: int) -> tuple[Array, Batch]:
            key, drawn = jax.tree.map(itemgetter(step), plan)
            return devices.copy_to_all(key), read(drawn, *self.sources)

        return devices.in_threads(load, range(self.sampler.n_batches))
