"""Minibatches of one shape, and the samplers that draw an epoch of them."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jtemb.core import hardware
from jtemb.core.checks import check_count
from jtemb.core.numerics import AnyArray, ceil_div, pad_rows, round_up, safe_divide
from jtemb.core.pytrees import Foreign, is_pytree, pytree, static
from jtemb.core.targets import Classes, Pairs, as_target


class Batch(NamedTuple):
    """Rows `x` and their labels or target `y`: a whole data set, or one minibatch of it.

    Rows where `mask` is False are padding. Pairs form within each row of `groups`, or over all
    rows if it is None. `unlabeled` holds further rows, for the terms that need no labels. In what
    a loss is given, `z` holds the embedded rows.

    >>> data = core.Batch(jnp.zeros((4, 3)), jnp.array([0, 0, 1, 1]), jnp.ones(4, bool))
    >>> data.groups is None
    True
    """

    x: Any
    y: Any
    mask: Any
    groups: Any = None
    unlabeled: "Batch | None" = None
    z: Any = None

    def at_rows(self, rows: Array, mask: Array | None = None) -> "Batch":
        """For a `Sampler`: the minibatches of these (n_batches, size) row numbers.

        `mask` is False where a place is to stay empty. By default that is at the data's padding.
        """
        rows %= len(self.mask)
        mask = jnp.asarray(self.mask)[rows] if mask is None else mask
        return Batch(rows, jax.tree.map(lambda y: jnp.asarray(y)[rows], self.y), mask)


class Sampler(ABC):
    """What cuts a data set into an epoch of `n_batches` minibatches. Give it as `sampler=`.

    A subclass sets `n_batches`, and writes `draw`. Under `@core.pytree` its fields are leaves.

    >>> class WithReplacement(core.Sampler):
    ...     n_batches = 3
    ...     def draw(self, key, data):
    ...         return data.at_rows(jax.random.choice(key, len(data.mask), (self.n_batches, 4)))
    >>> x, y, key = jnp.eye(6), jnp.arange(6) % 2, jax.random.key(0)
    >>> core.fit(key, core.linear(2), x, y, sampler=WithReplacement(), n_epochs=2).losses.shape
    (2,)
    """

    n_batches: int

    @property
    def n_slots(self) -> int:
        """The rows that the data must be padded to, if any."""
        return 0

    @abstractmethod
    def draw(self, key: Array, data: Batch) -> Batch:
        """The minibatches, stacked, as `data.at_rows` makes them. It may not read `data.x`.

        An `x` of None stands for all the rows, where they lie.
        """


@pytree
class _Given(Sampler):
    """A user's sampler, as `leaves` if it is a pytree. `whole` equals no other."""

    leaves: Any
    whole: Foreign = static()
    n_batches: int = static()

    @property
    def n_slots(self) -> int:
        return int(self.whole.function.n_slots)

    def draw(self, key: Array, data: Batch) -> Batch:
        drawn = (self.leaves or self.whole.function).draw(key, data)
        if not isinstance(drawn, Batch) or np.shape(drawn.mask)[:-1] != (self.n_batches,):
            raise ValueError(
                f"draw must give data.at_rows(rows), for rows of shape ({self.n_batches}, size)."
            )
        return drawn


def as_sampler(sampler: object) -> Sampler:
    """What `sampler=` takes, as a pytree."""
    if not isinstance(sampler, Sampler):
        raise ValueError(f"sampler must be a jtemb.core.Sampler, got {sampler!r}.")
    if type(sampler).__module__.startswith("jtemb."):
        return sampler
    check_count("The sampler's n_batches", getattr(sampler, "n_batches", None))
    return _Given(sampler if is_pytree(sampler) else None, Foreign(sampler), sampler.n_batches)


def _deal(key: Array, mask: Array, n_hands: int, size: int) -> Array:
    """(n_hands, size) shuffled positions. Real rows come first, and are shared out evenly."""
    draws = jax.random.bits(key, (n_hands * size,), jnp.uint32) >> 1
    order = jnp.argsort(jnp.where(pad_rows(mask, len(draws)), draws, jnp.uint32(2**31)))
    return order.reshape(size, n_hands).T


def _deal_runs(key: Array, mask: Array, n_hands: int, size: int, labels: Array, run: int) -> Array:
    """As `_deal`, but each class is cut into runs of `run` rows or more, which stay together."""
    slots = jnp.arange(n_hands * size)
    mask, labels = pad_rows(mask, len(slots)), pad_rows(labels, len(slots))
    within, between = jax.random.bits(key, (2, len(slots)), jnp.uint32)
    order = jnp.lexsort((within, labels, ~mask))
    mask, labels = mask[order], labels[order]
    classes = jnp.cumsum((labels != jnp.roll(labels, 1)) | (mask != jnp.roll(mask, 1)))
    start, end = (jnp.searchsorted(classes, classes, side) for side in ("left", "right"))
    runs = start + (slots - start) % jnp.maximum((end - start) // run, 1)
    order = order[jnp.lexsort((runs, between[runs], ~mask))]
    # Each hand takes as many rows as `_deal` would give it, but in one stretch.
    real = slots.reshape(size, n_hands).T.ravel() < mask.sum()
    places = jnp.where(real, jnp.cumsum(real), mask.sum() + jnp.cumsum(~real)) - 1
    return order[places].reshape(n_hands, size)


@pytree
class Shuffle(Sampler):
    """Equal minibatches that drop no row, each in `n_groups` random groups.

    With `in_place`, the one minibatch is the data itself, which is then never copied.
    """

    n_batches: int = static()
    size: int = static()
    n_groups: int = static(default=1)
    in_place: bool = static(default=False)
    together: int = static(default=1)

    @property
    def n_slots(self) -> int:
        return self.n_batches * self.size

    def _hands(self, key: Array, data: Batch, n_hands: int, size: int) -> Array:
        if self.together == 1:
            return _deal(key, data.mask, n_hands, size)
        if not isinstance(target := as_target(data.y), Classes):
            raise ValueError("`together` keeps rows of one class together, so y must be classes.")
        return _deal_runs(key, data.mask, n_hands, size, target.labels, self.together)

    def draw(self, key: Array, data: Batch) -> Batch:
        if self.in_place:
            batch = jax.tree.map(lambda x: jnp.asarray(x)[None], data._replace(x=None))
        else:
            rows = self._hands(key, data, self.n_batches, self.size)
            batch = data.at_rows(rows, pad_rows(data.mask, self.n_slots)[rows])
        if self.n_groups == 1:
            return batch
        size = ceil_div(batch.mask.shape[1], self.n_groups)
        keys = jax.random.split(jax.random.fold_in(key, 1), self.n_batches)
        groups = jax.vmap(lambda key, one: self._hands(key, one, self.n_groups, size))(keys, batch)
        return batch._replace(groups=groups)


def shuffle(
    n_rows: int,
    batch_size: int,
    *,
    group_size: int | None = None,
    multiple: int = 1,
    together: int = 1,
) -> Shuffle:
    """The sampler of equal minibatches of at most `batch_size`, padded to a `multiple`.

    With `group_size`, pairs form only within random groups of that many rows, so that a large
    minibatch costs time in proportion to its rows. With `together`, each class is dealt in runs
    of at least that many rows, so that small classes still form pairs.

    >>> sampler = core.shuffle(10, 4)
    >>> data = core.Batch(None, jnp.arange(10), jnp.ones(10, bool))
    >>> print(sampler.draw(jax.random.key(0), data).mask.sum(axis=1))
    [4 3 3]
    """
    check_count("batch_size", batch_size, minimum=2)
    check_count("together", together)
    n_batches = ceil_div(n_rows, batch_size)
    largest = ceil_div(n_rows, n_batches)
    n_groups = ceil_div(largest, group_size or largest)
    return Shuffle(n_batches, round_up(largest, multiple), n_groups, n_batches == 1, together)


def _rounds(keys: Array, sampler: Sampler, data: Batch) -> Batch:
    """An epoch for each key, end to end."""
    drawn = jax.vmap(lambda key: sampler.draw(key, data))(keys)
    joined: Batch = jax.tree.map(lambda x: x.reshape(math.prod(x.shape[:2]), *x.shape[2:]), drawn)
    return joined


@pytree
class Repeated(Sampler):
    """An epoch of several passes over the rows, for data that would give it too few steps."""

    order: Any
    n_passes: int = static()

    @property
    def n_batches(self) -> int:  # type: ignore[override]
        return int(self.n_passes * self.order.n_batches)

    @property
    def n_slots(self) -> int:
        return int(self.order.n_slots)

    def draw(self, key: Array, data: Batch) -> Batch:
        return _rounds(jax.random.split(key, self.n_passes), self.order, data)


class Graph(NamedTuple):
    """(n, k) row numbers, and the chance of drawing each. A row's chances sum to 1, or are 0."""

    neighbors: AnyArray
    chances: AnyArray


@pytree
class Paired(Sampler):
    """Minibatches in which rows 2m and 2m + 1 are a row and a neighbour drawn from the graph."""

    graph: Graph
    order: Shuffle

    @property
    def n_batches(self) -> int:  # type: ignore[override]
        return self.order.n_batches

    @property
    def n_slots(self) -> int:
        return self.order.n_slots

    def draw(self, key: Array, data: Batch) -> Batch:
        order_key, choice_key = jax.random.split(key)
        first = self.order.draw(order_key, data)
        neighbors, chances = (jnp.take(x, first.x, axis=0, mode="clip") for x in self.graph)
        chosen = jax.random.categorical(choice_key, jnp.log(chances))[..., None]
        second = jnp.take_along_axis(neighbors, chosen, axis=-1)[..., 0]
        rows = jnp.stack([first.x, second], axis=-1).reshape(self.n_batches, -1)
        mask = jnp.stack([first.mask, first.mask & chances.any(axis=-1)], axis=-1)
        return data.at_rows(rows, mask.reshape(rows.shape))


def paired(graph: Graph, n_pairs: int, multiple: int = 1) -> Paired:
    order = shuffle(len(graph.neighbors), max(n_pairs, 2), multiple=multiple)
    return Paired(graph, replace(order, in_place=False))


@pytree
class Mixed(Sampler):
    """An epoch visits each row once, and goes round the labelled ones as often as that takes."""

    labeled: Any
    unlabeled: Any

    @property
    def n_batches(self) -> int:  # type: ignore[override]
        return int(self.unlabeled.n_batches)

    @property
    def n_slots(self) -> int:
        return int(self.labeled.n_slots)

    def draw(self, key: Array, data: Batch) -> Batch:
        keys = jax.random.split(key, 1 + ceil_div(self.n_batches, self.labeled.n_batches))
        rounds = _rounds(keys[1:], self.labeled, data._replace(unlabeled=None))
        labeled: Batch = jax.tree.map(lambda x: x[: self.n_batches], rounds)
        return labeled._replace(unlabeled=self.unlabeled.draw(keys[0], data.unlabeled))


def sampler_for(
    y: Any, n_rows: int, batch_size: int, group_size: int | None = None, **options: int
) -> Sampler:
    """A shuffle, unless that would part the given pairs of `y`."""
    plain = shuffle(n_rows, batch_size, group_size=group_size, **options)
    if not isinstance(y, Pairs) or plain.n_batches == plain.n_groups == 1:
        return plain
    # The rows may be a sorted subset of those that the pairs were given for.
    positions = jnp.searchsorted(y.number, y.partners).clip(max=n_rows - 1)
    present = (jnp.asarray(y.number)[positions] == y.partners).astype(jnp.float32)
    chances = safe_divide(present, present.sum(axis=1, keepdims=True))
    n_pairs = min(batch_size, group_size or n_rows) // 2
    return paired(Graph(positions, chances), n_pairs, options.get("multiple", 1))


def take(data: Batch, drawn: Batch) -> Batch:
    """One drawn minibatch, with its rows in place of their numbers."""
    x = data.x if drawn.x is None else jax.tree.map(lambda x: jnp.asarray(x)[drawn.x], data.x)
    others = data.unlabeled and drawn.unlabeled and take(data.unlabeled, drawn.unlabeled)
    return drawn._replace(x=hardware.divided(x), unlabeled=others)
