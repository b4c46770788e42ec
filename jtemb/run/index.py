"""Stored rows that are searched many times: exactly or, if they are many, in faiss's near cells."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np
from sklearn.metrics import euclidean_distances

from jtemb.core.distances import Distance, as_measured
from jtemb.run.callbacks import note
from jtemb.run.neighbors import nearest_neighbors, without_themselves

if TYPE_CHECKING:
    import faiss

MOST_EXACT = 2**16
_RECALL, _QUERIES, _NEAREST = 0.99, 256, 8
_ROWS_FOR_A_CENTRE, _ROUNDS = 32, 10
_NUMBERS_AT_ONCE = 2**22
Found = tuple[np.ndarray, np.ndarray]
"""(queries, k) distances in rising order, and the stored rows' numbers."""


@dataclass(frozen=True, eq=False)
class Cells:
    """A row belongs to its nearest centre. A query searches the rows of its `n_probed` nearest."""

    centres: np.ndarray
    n_probed: int


@cache
def _has_faiss() -> bool:
    if find_spec("faiss"):
        return True
    note(
        "Without faiss every search is exact, which is slow among this many rows. "
        "On macOS 14 or later: pip install faiss-cpu"
    )
    return False


@dataclass(frozen=True, eq=False)
class Index:
    """`read` gives those of the `n` stored rows that a slice or some numbers pick."""

    read: Callable[[slice | np.ndarray], np.ndarray]
    n: int
    distance: Distance = "euclidean"
    cells: Cells | None = None

    @classmethod
    def of(
        cls, rows: np.ndarray, distance: Distance = "euclidean", cells: Cells | None = None
    ) -> "Index":
        return cls(rows.__getitem__, len(rows), distance, cells)

    def nearest(self, queries: np.ndarray, k: int) -> Found:
        if self.cells is None or not _has_faiss():
            return nearest_neighbors(queries, self._whole, k, distance=self.distance)
        import faiss

        shifted = self._shifted(np.asarray(as_measured(queries, self.distance)), self.cells)
        probing = faiss.SearchParametersIVF()
        probing.nprobe = self.cells.n_probed
        squared, found = self._lists.search(shifted, k, params=probing)
        if (too_few := (found < 0).any(axis=1)).any():
            probing.nprobe = len(self.cells.centres)
            again = self._lists.search(shifted[too_few], k, params=probing)
            squared[too_few], found[too_few] = again
        distances = np.sqrt(squared.clip(0)) * np.asarray(self._unit, queries.dtype)
        if (beyond := (found < 0).any(axis=1)).any():  # Their squares overflow 32 bits.
            distances[beyond], found[beyond] = self._streamed(queries[beyond], k)
        return distances, found

    def fit_cells(self, n_probed: int | None = None) -> Cells | None:
        """None where an exact search is quick enough, or the only one.

        Unless it is given, `n_probed` is the fewest that find 99% of some rows' nearest others.
        """
        if self.n <= MOST_EXACT or callable(self.distance) or not _has_faiss():
            return None
        import faiss

        n_cells, order = int(self.n**0.5), np.random.default_rng(0).permutation(self.n)
        sample = self._measured(np.sort(order[-n_cells * _ROWS_FOR_A_CENTRE :]))
        origin = sample.mean(axis=0, dtype=float)
        unit = float(sample.std(axis=0).max()) or 1.0
        means = faiss.Kmeans(sample.shape[1], n_cells, niter=_ROUNDS, min_points_per_centroid=1)
        means.train(((sample - origin) / unit).astype(np.float32))
        centres = origin + unit * np.asarray(means.centroids, float)
        return Cells(centres, n_probed or self._fewest_to_probe(centres, order[:_QUERIES]))

    def _fewest_to_probe(self, centres: np.ndarray, asked: np.ndarray) -> int:
        origin = centres.mean(axis=0)

        def to_centres(rows: np.ndarray) -> np.ndarray:
            return np.asarray(euclidean_distances(self._measured(rows) - origin, centres - origin))

        _, found = without_themselves(self._streamed(self.read(asked), _NEAREST + 1), asked)
        their_cells = to_centres(found.ravel()).argmin(axis=1).reshape(found.shape)
        ranks = to_centres(asked).argsort(axis=1, kind="stable").argsort(axis=1)
        needed = 1 + np.take_along_axis(ranks, their_cells, axis=1)
        return int(np.quantile(needed, _RECALL, method="higher"))

    def _measured(self, rows: slice | np.ndarray) -> np.ndarray:
        return np.asarray(as_measured(self.read(rows), self.distance))

    def _blocks(self) -> Iterator[slice]:
        step = max(1, _NUMBERS_AT_ONCE // self.read(slice(1)).shape[1])
        return (slice(start, min(start + step, self.n)) for start in range(0, self.n, step))

    def _streamed(self, queries: np.ndarray, k: int) -> Found:
        """The exact search, with one block of the stored rows in memory at a time."""
        parts = []
        for block in self._blocks():
            rows = self.read(block)
            near = nearest_neighbors(queries, rows, min(k, len(rows)), distance=self.distance)
            parts.append((near[0], block.start + near[1]))
        distances, found = map(np.hstack, zip(*parts, strict=True))
        best = np.argsort(distances, axis=1, kind="stable")[:, :k]
        return np.take_along_axis(distances, best, 1), np.take_along_axis(found, best, 1)

    @cached_property
    def _whole(self) -> np.ndarray:
        return self.read(slice(None))

    @cached_property
    def _unit(self) -> float:
        assert self.cells is not None
        return float(self.cells.centres.std(axis=0).max()) or 1.0

    def _shifted(self, rows: np.ndarray, cells: Cells) -> np.ndarray:
        """faiss works in 32 bits, which would lose the detail on a large offset."""
        return np.ascontiguousarray((rows - cells.centres[0]) / self._unit, np.float32)

    @cached_property
    def _lists(self) -> "faiss.IndexIVFFlat":
        import faiss

        assert self.cells is not None
        n_cells, width = self.cells.centres.shape
        centres = faiss.IndexFlatL2(width)
        centres.add(self._shifted(self.cells.centres, self.cells))
        lists = faiss.IndexIVFFlat(centres, width, n_cells)
        for block in self._blocks():
            lists.add(self._shifted(self._measured(block), self.cells))
        return lists


def near_others(rows: np.ndarray, k: int, n_probed: int) -> Found:
    """Each row's k nearest others. Among many rows, only `n_probed` cells are searched."""
    index = Index.of(rows, cells=Index.of(rows).fit_cells(n_probed))
    step, parts = _NUMBERS_AT_ONCE // (k + 1), []
    for asked in np.split(np.arange(len(rows)), range(step, len(rows), step)):
        parts.append(without_themselves(index.nearest(rows[asked], k + 1), asked))
    distances, found = map(np.vstack, zip(*parts, strict=True))
    return distances, found
