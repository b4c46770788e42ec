"""The compiled programs that the training loop calls, and running several fits' calls at once."""

import math
from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jtemb.core import hardware, pairs
from jtemb.core import train as core
from jtemb.core.batches import Batch, take
from jtemb.core.numerics import working_dtype
from jtemb.core.solvers.base import Report
from jtemb.run import devices, memory
from jtemb.run.batches import draw_epoch
from jtemb.run.rows import LARGE_BYTES


class Steps(NamedTuple):
    """The steps in `span` of an epoch, on rows that lie on the devices.

    `drawn` holds the epoch's keys and minibatches, if they are drawn already. Keys are plain
    numbers, which hosts can share.
    """

    key: Array
    epoch: Array
    span: Array
    drawn: tuple[Array, Batch] | None
    method: core.Method
    state: core.State
    data: Batch


class Outcome(NamedTuple):
    """`reports` has an entry for each step of the epoch, of which only those taken are filled."""

    state: core.State
    reports: Report
    alpha: Array


def _take_steps(steps: Steps) -> Outcome:
    method, n_batches = steps.method, steps.method.sampler.n_batches
    if n_batches == 1:
        key = jax.random.fold_in(jax.random.wrap_key_data(steps.key), steps.epoch)
        state, reports = core.epoch(key, method, steps.state, steps.data)
        return Outcome(state, reports, state.params.alpha)
    drawn = steps.drawn or draw_epoch(steps.key, steps.epoch, method.sampler, steps.data)

    def one_step(at: Array, so_far: tuple[core.State, Report]) -> tuple[core.State, Report]:
        state, reports = so_far
        key, minibatch = jax.tree.map(itemgetter(at), drawn)
        batch = take(steps.data, minibatch)
        state, report = core.step(jax.random.wrap_key_data(key), method, state, batch)
        return state, jax.tree.map(lambda old, new: old.at[at].set(new), reports, report)

    blank = Report(*(jnp.zeros(n_batches, dtype) for dtype in (float, np.int32, bool)))
    first, last = steps.span
    state, reports = jax.lax.fori_loop(first, last, one_step, (steps.state, blank))
    return Outcome(state, reports, state.params.alpha)


take_steps = devices.jit_on_mesh(_take_steps)


@devices.jit_on_mesh
def take_side_by_side(calls: Sequence[Steps]) -> list[Outcome]:
    stacked = jax.vmap(_take_steps)(jax.tree.map(lambda *leaves: jnp.stack(leaves), *calls))
    return [jax.tree.map(itemgetter(at), stacked) for at in range(len(calls))]


@devices.jit_on_mesh
def take_step(key: Array, method: core.Method, state: core.State, batch: Batch) -> Outcome:
    """One step on a minibatch that the host has read. Its report is the only one."""
    state, report = core.step(jax.random.wrap_key_data(key), method, state, batch)
    return Outcome(state, report, state.params.alpha)


class Together:
    """Takes several fits' steps. Those of one shape are vmapped or, on a CPU, run in threads.

    A fit that has ended leaves its place to a copy of another's call, so one program serves all
    of a training.
    """

    def __init__(self, quick: bool) -> None:
        self.quick = quick
        self.n_places: dict[object, int] = {}

    def take(self, calls: Sequence[Steps]) -> list[Outcome]:
        by_shape: dict[object, list[int]] = {}
        for number, call in enumerate(calls):
            leaves, structure = jax.tree.flatten(call)
            by_shape.setdefault((structure, *map(np.shape, leaves)), []).append(number)
        outcomes: dict[int, Outcome] = {}
        for shape, numbers in by_shape.items():
            n_places = self.n_places.setdefault(shape, len(numbers))
            alike = self._take_alike([calls[number] for number in numbers], n_places)
            outcomes.update(zip(numbers, alike, strict=True))
        return [outcomes[number] for number in range(len(calls))]

    def _take_alike(self, calls: list[Steps], n_places: int) -> list[Outcome]:
        if n_places == 1 or hardware.on_cpu():
            return list(devices.in_lanes(partial(take_steps, quick=self.quick), calls))
        stand_ins = [calls[0]] * (n_places - len(calls))
        return list(take_side_by_side(calls + stand_ins)[: len(calls)])


def n_at_once(shape: Sequence[int]) -> int:
    """How many fits to data of this shape there is memory, and on a CPU there are cores, for."""
    if devices.row_mesh().size > 1:
        return 1
    itemsize = working_dtype().itemsize
    numbers = 3 * math.prod(shape) + pairs.working_numbers(shape[0], None)
    most = max(1, memory.device_bytes() // (2 * itemsize * numbers))
    if not hardware.on_cpu():
        return most
    return min(most, devices.n_lanes()) if itemsize * math.prod(shape) <= LARGE_BYTES else 1
