"""Where arrays live: rows are divided among all devices, and everything else is copied to each."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial, wraps
from itertools import islice
from operator import itemgetter
from threading import Lock
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding

from jtemb.core import hardware
from jtemb.core.hardware import AXIS, COPIED, DIVIDED, on_cpu
from jtemb.core.numerics import ceil_div
from jtemb.run.idle_gpu import note_idle_gpu

Item = TypeVar("Item")
Loaded = TypeVar("Loaded")
_MOST_LANES = 4


def row_mesh() -> Mesh:
    """Every device of every host, or only the one chosen with `jax.default_device`."""
    chosen = jax.default_device.value
    if chosen is None:
        note_idle_gpu()
        return Mesh(np.array(jax.devices()), (AXIS,))
    return Mesh(np.array(jax.devices(chosen) if isinstance(chosen, str) else [chosen]), (AXIS,))


def off_the_tpu() -> AbstractContextManager[object]:
    """For work that factorises a matrix: a TPU takes minutes to compile its QR, SVD or `eigh`."""
    allowed = jax.config.values["jax_platforms"] or "cpu"
    if hardware.platform() != "tpu" or "cpu" not in allowed:
        return nullcontext()
    return jax.default_device(jax.local_devices(backend="cpu")[0])


def _compiler_options(quick: bool) -> dict[str, Any]:
    """XLA refuses an option that it does not know, so each is given only where it was measured."""
    if not on_cpu() or jax.__version_info__ >= (0, 13):
        return {}
    # Without this, each iteration of L-BFGS copies its whole history twice.
    options: dict[str, Any] = {"xla_cpu_copy_insertion_use_region_analysis": not quick}
    if quick:
        options["xla_cpu_parallel_codegen_split_count"] = 1
    if quick and jax.__version_info__ < (0, 11):
        options["xla_cpu_use_fusion_emitters"] = False
    return options


def jit_on_mesh(function: Callable[..., Any], static: Sequence[str] = ()) -> Callable[..., Any]:
    """`jax.jit`, with the core told that it may divide its work among the devices.

    A call with `quick=True` is small work, and is compiled in half the time to slower code.
    """

    compiling = Lock()

    @cache
    def compiled(mesh: Mesh, **settings: Any) -> Callable[..., Any]:
        @wraps(function)
        def within(*arguments: Any, **options: Any) -> Any:
            with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
                return function(*arguments, **options)

        return jax.jit(within, static_argnames=static, compiler_options=settings or None)

    def call(*arguments: Any, quick: bool = False, **options: Any) -> Any:
        with compiling:
            jitted = compiled(row_mesh(), **_compiler_options(quick))
        return jitted(*arguments, **options)

    return call


def jit_small(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit` for small work, which each host does alone on one device, and compiles quickly."""

    @cache
    def compiled(**settings: Any) -> Callable[..., Any]:
        return jax.jit(function, compiler_options=settings or None)

    return lambda *arguments: compiled(**_compiler_options(quick=True))(*arguments)


def holds(rows: Any) -> bool:
    """Whether these are on the one accelerator already, and are to be worked on there."""
    return isinstance(rows, Array) and rows.ndim > 1 and not on_cpu() and row_mesh().size == 1


def describe_devices() -> str:
    mesh = row_mesh()
    kind = mesh.devices.flat[0].device_kind
    return kind if mesh.size == 1 else f"{mesh.size} x {kind}"


def divide_rows(read: Callable[[np.ndarray], Any], positions: np.ndarray) -> Array:
    """`read(positions)` as one array divided among the devices. A host reads only its own share."""
    sharding = NamedSharding(row_mesh(), DIVIDED)
    shares = [
        jax.device_put(read(positions[index]), device, may_alias=True)
        for device, index in sharding.addressable_devices_indices_map(positions.shape).items()
    ]
    shape = (len(positions), *shares[0].shape[1:])
    return jax.make_array_from_single_device_arrays(shape, sharding, shares)


def copy_to_all(tree: Any) -> Any:
    """Put a copy of each of a pytree's arrays on every device."""
    sharding = NamedSharding(row_mesh(), COPIED)
    if jax.process_count() == 1:  # One call for all the leaves, and not one for each.
        return jax.device_put(to_host(tree), sharding)
    return jax.tree.map(partial(jax.make_array_from_process_local_data, sharding), to_host(tree))


def to_host(tree: Any) -> Any:
    """A pytree's arrays, whole, as NumPy arrays on every host."""

    def whole(leaf: Any) -> np.ndarray:
        if isinstance(leaf, Array) and not (leaf.is_fully_addressable or leaf.is_fully_replicated):
            leaf = jax.device_put(leaf, NamedSharding(row_mesh(), COPIED))
        return np.asarray(leaf)

    return jax.tree.map(whole, tree)


def n_lanes() -> int:
    """How many programs to run at once. One alone leaves a quarter of a CPU's time idle."""
    if not on_cpu() or row_mesh().size > 1:
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_LANES)


def in_threads(
    work: Callable[[Item], Loaded], items: Iterable[Item], n_threads: int = 1
) -> Iterator[Loaded]:
    """Yield `work(item)` for each item, and work on the next ones while the caller has this one."""
    device, x64 = jax.default_device.value, jax.enable_x64.value
    precision = jax.default_matmul_precision.value

    def as_the_caller(item: Item) -> Loaded:
        with (
            jax.default_device(device),
            jax.enable_x64(x64),
            jax.default_matmul_precision(precision),
        ):
            return work(item)

    with ThreadPoolExecutor(n_threads) as pool:
        begun = (pool.submit(as_the_caller, item) for item in items)
        pending = deque(islice(begun, 2 * n_threads - 1))
        while pending:
            pending.extend(islice(begun, 1))
            yield pending.popleft().result()


def in_lanes(work: Callable[[Item], Loaded], items: Sequence[Item]) -> Iterable[Loaded]:
    """`work(item)` for each item, finished, in as many threads as pay."""
    if n_lanes() == 1 or len(items) <= 1:
        return map(work, items)
    return in_threads(lambda item: jax.block_until_ready(work(item)), items, n_lanes())


def map_rows(
    compute: Callable[[Array], Any],
    read: Callable[[np.ndarray], Any],
    n_rows: int,
    rows_per_device: int,
    *,
    shrink: bool = True,
    fetch: Callable[[Any], Any] = to_host,
) -> Iterator[tuple[slice, Any]]:
    """Stream rows through `compute`, and yield each block's place and its result on the host.

    The last block is padded. With `shrink`, few rows get a smaller block, a power of two, so that
    few shapes are ever compiled. Without it, a row's result is the same to the bit in any batch.
    """
    mesh = row_mesh()
    needed = max(1, ceil_div(n_rows, mesh.size)) if shrink else rows_per_device
    block = mesh.size * min(rows_per_device, 1 << (needed - 1).bit_length())
    starts = range(0, n_rows, block)

    def load(start: int) -> Array:
        return divide_rows(read, np.arange(start, start + block).clip(max=n_rows - 1))

    if n_lanes() > 1:
        results = in_lanes(lambda start: compute(load(start)), starts)
    else:
        results = map(compute, in_threads(load, starts))
    for start, values in zip(starts, results, strict=True):
        count = min(block, n_rows - start)
        yield slice(start, start + count), jax.tree.map(itemgetter(slice(count)), fetch(values))
