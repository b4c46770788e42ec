"""Which of some items a model stores already."""

import numpy as np
import pandas as pd

from jtemb.classify.calibration import spread
from jtemb.classify.neighbors import Neighbors
from jtemb.classify.stored import Table
from jtemb.classify.voting import distinct_rows
from jtemb.model.inference import Embedded
from jtemb.run.neighbors import nearest_neighbors

_SAME_PLACE = 1e-4
_FEWEST_TO_KNOW_A_FILE = 10
_MOST_REPEATED = 0.05


def is_same_place(points: np.ndarray, stored: np.ndarray, rows: np.ndarray) -> np.ndarray:
    gaps = np.linalg.norm(points - stored[rows], axis=1)
    return np.asarray(gaps <= _SAME_PLACE * spread(stored) ** 0.5)


def equal_rows(points: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """For each point a stored row at the same place, or -1."""
    found = nearest_neighbors(points, stored, 1)[1][:, 0]
    return np.where(is_same_place(points, stored, found), found, -1)


def _ids_of(table: Table) -> np.ndarray:
    return table.get("id", np.full(len(table["point"]), "", object))


def _by_id(ids: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """An id's second item is its second stored row, or else its first."""

    def keys(ids: np.ndarray) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([ids, pd.Series(ids).groupby(ids).cumcount()])

    own, first = keys(stored), pd.MultiIndex.from_arrays([ids, np.zeros(len(ids), int)])
    rows = own.get_indexer(keys(ids))
    return np.where(ids == "", -1, np.where(rows < 0, own.get_indexer(first), rows))


def _repeats(points: np.ndarray) -> bool:
    """Whether rows are so coarse that different ones are often equal."""
    return len(distinct_rows(points)[0]) < (1 - _MOST_REPEATED) * len(points)


def _is_the_source(
    neighbors: Neighbors, embedded: Embedded, rows: np.ndarray, places: np.ndarray, size: int
) -> bool:
    """Whether the items at these `places` are the stored `rows`, of a source of that `size`."""
    points = neighbors.items_["point"]
    if len(rows) < min(size, _FEWEST_TO_KNOW_A_FILE):
        return False
    if not is_same_place(embedded.points[places], points, rows).all():
        return False
    if len(rows) < _FEWEST_TO_KNOW_A_FILE and _repeats(points):
        # A few coarse rows can agree by chance, which must not change a label.
        return bool((neighbors.labels()[rows] == embedded.items.labels[places]).all())
    return True


def stored_rows(neighbors: Neighbors, embedded: Embedded) -> np.ndarray:
    """Each item's row among the stored ones, or -1.

    Items with ids are known by those. Others are known if their source is one that is stored, row
    for row, or that source grown longer. Equal values alone make two images one, and no two rows.
    """
    stored, n = neighbors.items_, len(neighbors.items_["point"])
    stored_ids, ids = _ids_of(stored), _ids_of(embedded.table)
    found = _by_id(ids, stored_ids)
    if embedded.items.are_images:
        return np.where(found < 0, equal_rows(embedded.points, stored["point"]), found)
    places, sources = stored.get("place", np.arange(n)), stored.get("source", np.zeros(n))
    for source in pd.Series(places).groupby(sources).indices.values():
        rows = source[places[source] < len(found)]
        if _is_the_source(neighbors, embedded, rows, places[rows], len(source)):
            # Two ids that differ are two rows.
            rows = rows[(stored_ids[rows] == "") | (ids[places[rows]] == "")]
            found[places[rows]] = rows
    return found


def known_rows(neighbors: Neighbors, embedded: Embedded) -> np.ndarray:
    """`stored_rows`, for verbs that change nothing and must not score what was trained on.

    An item counts only with the values that were stored. Unless rows repeat, those are enough.
    """
    rows, stored = stored_rows(neighbors, embedded), neighbors.items_["point"]
    # An image is known by its bytes, and its point may be rounded otherwise on another device.
    if not embedded.items.are_images:
        rows[~is_same_place(embedded.points, stored, rows)] = -1
    if _repeats(stored):
        return rows
    return np.where(rows < 0, equal_rows(embedded.points, stored), rows)
