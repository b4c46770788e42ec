"""Items that must share a fold, and those among them that a person would call duplicates.

For the folds, a false match costs little and a missed copy flatters the report. For `audit`, a
false match wastes someone's time. So `copy` is generous, and `duplicate` is strict.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from jtemb.classify.voting import blocks, distinct_rows
from jtemb.model.likeness import (
    Near,
    chance_of_repeat,
    chances_of_nearness,
    is_fine,
    leading_columns,
    nearest_images,
    sketch,
)
from jtemb.reading.items import group_numbers
from jtemb.run.index import MOST_EXACT, near_others
from jtemb.run.rows import Matrix, Rows

_MOST_COPIES, _CELLS_PROBED = 30, 2
_ROWS_AT_ONCE = 4096
_FEWEST_COLUMNS, _MANY_COLUMNS = 4, 8
_LEAST_AUTOCORRELATION = 0.8
# Past this `chance_of_repeat`, equal rows are different records, as new rows will be too.
_REPEATS_BY_NATURE = 0.2
# A duplicate row is this near in every column, in deviations, and chance is this seldom as near.
_ROUNDING, _BY_CHANCE = 0.05, 0.002
# A copy of an image is nearer than the next image by this ratio. A duplicate is also this near.
_GAP_OF_COPY, _SIDE_FOR_GAP = 0.75, 16
_GAP_OF_DUPLICATE, _DISTANCE_OF_DUPLICATE = 0.5, 0.45


class Copies(NamedTuple):
    """Numbers that items share: with all that may be their copies, and with the plain ones."""

    copy: np.ndarray
    duplicate: np.ndarray


def _linked(n: int, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    links = sparse.csr_array((np.ones(len(starts)), (starts, ends)), (n, n))
    return np.asarray(connected_components(links, directed=False)[1])


def joined_groups(*groupings: np.ndarray | None) -> np.ndarray:
    """Numbers that two items share if a chain of these groupings' groups leads between them."""
    numbers = [group_numbers(one) for one in groupings if one is not None]
    n = len(numbers[0])
    firsts = [np.unique(one, True, True) for one in numbers]
    return _linked(n, *np.hstack([[np.arange(n), first[kinds]] for _, first, kinds in firsts]))


def _n_before_gaps(near: Near, gap: float, farthest: float) -> tuple[np.ndarray, np.ndarray]:
    """How many of each item's nearest come before the first gap, and before the last."""
    closer, farther = near.distances[:, :-1], near.distances[:, 1:]
    before_gap = (closer < gap * farther) & (closer < farthest)
    last = (before_gap * np.arange(1, near.found.shape[1])).max(axis=1)
    return np.minimum(before_gap.argmax(axis=1) + 1, last), last


def _mutual(near: Near, counts: np.ndarray) -> np.ndarray:
    """Join the items that each have the other among that many of their nearest."""
    n = len(counts)
    rows, ranks = np.nonzero(np.arange(near.found.shape[1]) < counts[:, None])
    links = sparse.csr_array((np.ones(len(rows)), (rows, near.found[rows, ranks])), (n, n))
    return _linked(n, *links.multiply(links.T).nonzero())


def _widened(groups: np.ndarray, wider: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A tight group that would hold most of a class is that class, and is not joined."""
    classes, wider = pd.Series(labels), joined_groups(groups, wider)
    sizes = classes.groupby([wider, classes]).transform("size")
    is_class = (sizes > classes.map(classes.value_counts()) / 2).groupby(wider).transform("any")
    return np.asarray(pd.factorize(np.where(is_class, groups, groups.max() + 1 + wider))[0])


def _of_images(images: np.ndarray, labels: np.ndarray) -> Copies:
    first, kinds = distinct_rows(sketch(images))
    if len(first) < 4:
        return Copies(kinds, kinds)
    near = nearest_images(images, first, min(_MOST_COPIES + 1, len(first) - 1))
    copies = duplicates = kinds
    for counts in _n_before_gaps(near, _GAP_OF_DUPLICATE, _DISTANCE_OF_DUPLICATE):
        copies = duplicates = _widened(duplicates, _mutual(near, counts)[kinds], labels)
    # Among few pixels, chance alone leaves wide gaps between the nearest neighbours.
    gap = _GAP_OF_COPY ** max(1, _SIDE_FOR_GAP / min(images.shape[1:3]))
    for counts in _n_before_gaps(near, gap, gap * 2**0.5):
        copies = _widened(copies, _mutual(near, counts)[kinds], labels)
    return Copies(copies, duplicates)


def _rounded_copies(columns: np.ndarray) -> np.ndarray:
    """Among distinct rows, join those that differ by little in every column, and not by chance."""
    n = len(columns)
    some = columns[:: 1 + n // MOST_EXACT]
    low, high = np.quantile(some, [0.25, 0.75], axis=0)
    deviations = np.where(low < high, np.minimum(high - low, some.std(0)), some.std(0))
    scaled = (columns - low) / np.where(deviations > 0, deviations, 1)
    found = near_others(sketch(scaled), 1, 1)[1][:, 0]
    parts = blocks(n, _ROWS_AT_ONCE)
    gaps = np.hstack([abs(scaled[part] - scaled[found[part]]).max(axis=1) for part in parts])
    # Whole numbers that differ were not rounded, and so tell two records apart.
    counts = columns[:, ~(some % 1).any(axis=0)]
    rows = np.flatnonzero((gaps < _ROUNDING) & (counts == counts[found]).all(axis=1))
    if len(rows):
        rows = rows[chances_of_nearness(scaled, rows, 1.001 * gaps[rows]) < _BY_CHANCE]
    return _linked(n, rows, found[rows])


def _of_rows(rows: Matrix, labels: np.ndarray) -> Copies:
    columns = leading_columns(rows)
    first, kinds = distinct_rows(columns if columns.shape == rows.shape else sketch(rows))
    columns = columns[first]
    if chance_of_repeat(columns) > _REPEATS_BY_NATURE:
        return Copies(np.arange(len(kinds)), np.arange(len(kinds)))
    if len(first) < 4 or not (fine := is_fine(columns)).any():
        return Copies(kinds, kinds)
    copies = duplicates = _rounded_copies(columns)[kinds]
    if fine.sum() >= _FEWEST_COLUMNS:
        columns = columns[:, fine]
        places = sketch(Rows.of(columns, columns.mean(axis=0), columns.std(axis=0)))
        near = Near(*near_others(places, min(_MOST_COPIES + 1, len(first) - 1), _CELLS_PROBED))
        # In few dimensions, chance alone leaves wide gaps between the nearest neighbours.
        gap = 0.5 if fine.sum() >= _MANY_COLUMNS else 0.1
        for counts in _n_before_gaps(near, gap, gap * np.sqrt(2 * places.var(axis=0).sum())):
            copies = _widened(copies, _mutual(near, counts)[kinds], labels)
    return Copies(copies, duplicates)


def near_duplicates(values: Matrix, labels: np.ndarray) -> Copies:
    """Of images or rows."""
    return _of_images(np.asarray(values), labels) if values.ndim > 2 else _of_rows(values, labels)


def stretches(rows: Matrix, targets: np.ndarray) -> np.ndarray | None:
    """If each row is like the one before, as in a log, a number for each stretch of rows.

    A stretch is a run of one class, and at most a tenth of the class.
    """
    classes = pd.Series(targets if targets.dtype.kind != "f" else np.zeros(len(targets)))
    columns, runs = leading_columns(rows, MOST_EXACT), (classes != classes.shift()).cumsum()
    fine = pd.DataFrame(columns[:, is_fine(columns)], dtype=float)
    steps, around = fine.groupby(runs).diff(), fine - fine.groupby(classes).transform("mean")
    alike = 1 - (steps**2).mean() / (2 * (around**2).mean() + 1e-300)
    if len(alike) < 2 or not alike.median() > _LEAST_AUTOCORRELATION:
        return None
    longest = np.maximum(classes.map(classes.value_counts()) // 10, 1)
    return np.asarray(runs.groupby([runs, runs.groupby(runs).cumcount() // longest]).ngroup())


def kept_together(values: Matrix, targets: np.ndarray) -> dict[str, np.ndarray]:
    """The stored columns `copy`, `duplicate` and `stretch`."""
    found = stretches(values, targets) if values.ndim == 2 else None
    stretch = np.arange(len(targets)) if found is None else found
    return near_duplicates(values, targets)._asdict() | {"stretch": stretch}
