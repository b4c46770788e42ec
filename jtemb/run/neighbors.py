"""The exact search for nearest neighbours, for any number of rows."""

from functools import partial

import jax
import numpy as np
from jax import Array, lax
from scipy.spatial.distance import cdist

from jtemb import core
from jtemb.core.distances import Distance, as_measured
from jtemb.core.hardware import AXIS, COPIED, DIVIDED
from jtemb.core.neighbors import STORED_MULTIPLE, check_search, search
from jtemb.core.numerics import ceil_div, example_rows, round_up, working_dtype
from jtemb.core.pytrees import Foreign
from jtemb.run import devices, memory
from jtemb.run.rows import Rows

_QUERIES_AT_ONCE = 1024
# A search within both limits takes the host less time than compiling for its shape would.
_HOST_PAIRS, _HOST_PRODUCTS = 2**21, 2**28


@partial(devices.jit_on_mesh, static=["k"])
def search_divided(queries: Array, stored: Array, n_real: Array, *, k: int) -> tuple[Array, Array]:
    """Every device's nearest from its share of the stored rows, side by side."""

    def own_nearest(queries: Array, share: Array, n_real: Array) -> tuple[Array, Array]:
        first = lax.axis_index(AXIS) * len(share)
        squared, numbers = search(queries, share, n_real - first, k)
        return squared, first + numbers

    specs = (COPIED, DIVIDED, COPIED)
    run = jax.shard_map(own_nearest, in_specs=specs, out_specs=jax.P(None, AXIS), check_vma=False)
    return run(queries, stored, n_real)


def nearest_neighbors(
    queries: np.ndarray,
    stored: np.ndarray,
    k: int,
    *,
    distance: Distance = "euclidean",
) -> tuple[np.ndarray, np.ndarray]:
    """The distances to each query's k nearest stored rows, and their row numbers."""
    check_search(queries, stored, k)
    if callable(distance):
        return _by_function(queries, stored, k, distance)
    queries, stored = (np.asarray(as_measured(x, distance)) for x in (queries, stored))
    pairs = len(queries) * len(stored)
    if pairs <= _HOST_PAIRS and pairs * stored.shape[1] <= _HOST_PRODUCTS:
        return _on_the_host(queries, stored, k)
    return _on_the_devices(queries, stored, k)


def _by_function(
    queries: np.ndarray, stored: np.ndarray, k: int, distance: Distance
) -> tuple[np.ndarray, np.ndarray]:
    """Always exact. Each device takes a share of the queries, and holds all the stored rows."""
    on_devices = devices.copy_to_all(Rows.of(stored).read())
    find = partial(core.nearest_neighbors, stored=on_devices, k=k, distance=Foreign(distance))
    blocks = devices.map_rows(find, Rows.of(queries).read, len(queries), _QUERIES_AT_ONCE)
    distances, numbers = map(np.vstack, zip(*(found for _, found in blocks), strict=True))
    if not np.isfinite(distances).all():
        raise ValueError("distance gave NaN or infinity for some of these points.")
    return distances, numbers


def _on_the_host(queries: np.ndarray, stored: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    distances = cdist(queries, stored)
    # Only those as near as the k-th are sorted. Of equals, the earlier row comes first.
    rows, near = np.nonzero(~(distances > np.partition(distances, k - 1)[:, k - 1, None]))
    near = near[np.lexsort((distances[rows, near], rows))]
    nearest = near[np.searchsorted(rows, range(len(queries)))[:, None] + np.arange(k)]
    return np.take_along_axis(distances, nearest, 1).astype(working_dtype()), nearest


def _on_the_devices(
    queries: np.ndarray, stored: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    n, n_devices = len(stored), devices.row_mesh().size
    # Centring here keeps the detail that float64 rows have on a large offset.
    sample = np.asarray(stored)[example_rows(n)].astype(float)
    origin = np.quantile(sample, 0.5, axis=0, method="lower")
    share = round_up(ceil_div(n, n_devices), STORED_MULTIPLE)
    squared = np.empty((len(queries), k), working_dtype())
    numbers = np.empty((len(queries), k), np.intp)
    with memory.refusing("The search", "the number of stored rows, or their dimensions"):
        positions = np.arange(share * n_devices).clip(max=n - 1)
        divided = devices.divide_rows(Rows.of(stored, origin).read, positions)
        for place, (exact, number) in devices.map_rows(
            lambda block: search_divided(block, divided, n, k=k),
            Rows.of(queries, origin).read,
            len(queries),
            _QUERIES_AT_ONCE,
        ):
            best = np.argsort(exact, axis=1, kind="stable")[:, :k]
            squared[place] = np.take_along_axis(exact, best, axis=1)
            numbers[place] = np.take_along_axis(number, best, axis=1)
    return np.sqrt(squared), numbers


def without_themselves(
    near: tuple[np.ndarray, np.ndarray], own: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """All but one of the neighbours that were found for the stored rows with the numbers `own`."""
    distances, numbers = near
    others = np.argsort(numbers == own[:, None], axis=1, kind="stable")[:, :-1]
    return np.take_along_axis(distances, others, 1), np.take_along_axis(numbers, others, 1)


def nearest_others(
    stored: np.ndarray, k: int, *, distance: Distance = "euclidean"
) -> tuple[np.ndarray, np.ndarray]:
    """`nearest_neighbors` for the stored rows, each leaving itself out."""
    near = nearest_neighbors(stored, stored, k + 1, distance=distance)
    return without_themselves(near, np.arange(len(stored)))
