"""The part that `fit` measures on, which shares no group or near-duplicate with the rest."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from jtemb.app.output import note
from jtemb.data.items import Items, some
from jtemb.data.labels import seem_measured
from jtemb.estimators.table_features import TableFeatures
from jtemb.run.neighbors import nearest_others
from jtemb.run.rows import Rows
from jtemb.run.splits import held_out_mask
from jtemb.run.voting import distinct_rows

HELD_OUT_SHARE = 0.2
_MOST_COPIES = 30
_SKETCH = 64
_FEWEST_COLUMNS, _MANY_COLUMNS = 4, 8
_MANY_VALUES, _SAMPLE = 30, 5000


class Split(NamedTuple):
    """`groups` is None if every item stands alone. `given` says that the user made the split."""

    held: np.ndarray
    groups: np.ndarray | None
    given: bool = False


def _numbers(items: Items) -> np.ndarray:
    table = isinstance(items.values, pd.DataFrame)
    return np.asarray(TableFeatures().fit_transform(items.values) if table else items.values)


def _fine_columns(rows: np.ndarray) -> np.ndarray:
    """The standardised columns of many values. Unrelated rows often agree in the others."""
    n_values = 1 + np.count_nonzero(np.diff(np.sort(rows[:_SAMPLE], axis=0), axis=0), axis=0)
    fine = rows[:, n_values >= min(_MANY_VALUES, len(rows) / 2 + 1)]
    return np.asarray((fine - fine.mean(axis=0)) / fine.std(axis=0))


def _sketch(values: np.ndarray) -> np.ndarray:
    """At most 64 numbers an item, whose distances are about those of the `values`."""
    rows = Rows.of(values)
    if rows.width <= _SKETCH:
        return rows.read().reshape(len(rows), -1)
    mixing = np.random.default_rng(0).standard_normal((rows.width, _SKETCH), np.float32)
    return np.vstack([block @ mixing for _, block in rows.blocks()])


def _repeats_by_nature(items: Items) -> bool:
    """Whether the columns take so few values that new rows will repeat the old ones too."""
    if items.are_images:
        return False
    n_values = pd.DataFrame(items.values).nunique(dropna=False)
    # A column that differs in every row, beside such columns, is an identifier.
    few = n_values[n_values < len(items)]
    coarse = len(few) >= max(1, len(n_values) - 1) and few.max() <= len(items) / 10
    return bool(coarse and np.log(few).sum() <= np.log(10 * len(items)))


def near_duplicates(items: Items) -> np.ndarray:
    """A group for each item. Items are joined if each is far nearer the other than the rest.

    A tight group that holds most of a class is that class, and only closer items are joined.
    """
    values = _numbers(items)
    fine = values if items.are_images else _fine_columns(values)
    if fine[0].size < _FEWEST_COLUMNS:
        return distinct_rows(values)[1]
    first, kinds = distinct_rows(sketch := _sketch(fine))
    if len(first) < 4:
        return kinds
    distances, found = nearest_others(sketch[first], min(_MOST_COPIES + 1, len(first) - 1))
    # In few dimensions, chance alone leaves wide gaps between the nearest neighbours.
    gap = 0.5 if sketch.shape[1] >= _MANY_COLUMNS else 0.1
    usual = np.sqrt(2 * sketch.var(axis=0).sum())
    before_gap = (distances[:, :-1] < gap * distances[:, 1:]) & (distances[:, :-1] < gap * usual)
    labels, groups, counts = pd.Series(items.labels), kinds, np.arange(1, found.shape[1])
    last_gap, shape = (before_gap * counts).max(axis=1), (len(first), len(first))
    for n_near in (np.minimum(before_gap.argmax(axis=1) + 1, last_gap), last_gap):
        rows, ranks = np.nonzero(counts <= n_near[:, None])
        links = sparse.csr_array((np.ones(len(rows)), (rows, found[rows, ranks])), shape)
        wider = connected_components(links.multiply(links.T), directed=False)[1][kinds]
        sizes = labels.groupby([wider, labels]).transform("size")
        is_class = (sizes > labels.map(labels.value_counts()) / 2).groupby(wider).transform("any")
        groups = np.where(is_class, groups, groups.max() + 1 + wider)
    return np.asarray(np.unique(groups, return_inverse=True)[1])


def _check_classes(items: Items, labels: np.ndarray) -> None:
    counts = np.unique(labels, return_counts=True)[1]
    if len(counts) < 2:
        where = (
            "a subfolder for each class, or --labels" if items.are_images else "different labels"
        )
        raise ValueError(
            f"The data has {len(counts)} class(es); it needs two or more, with {where}."
        )
    if counts.max() < 3:
        raise ValueError(
            f"No class has three items ({len(counts)} classes, {len(labels)} items): it takes two "
            "to learn from and one to measure with. Are these the right labels?"
            + " For measured numbers, give --target values."
            * seem_measured(labels)
        )


def duplicate_groups(items: Items) -> np.ndarray | None:
    return None if _repeats_by_nature(items) else near_duplicates(items)


def _groups(items: Items) -> np.ndarray | None:
    if items.groups is not None:
        note(f"Each of {len(np.unique(items.groups)):,} groups stays on one side of every split.")
        return items.groups
    groups = duplicate_groups(items)
    if groups is None or not (copies := np.bincount(groups)[groups] > 1).any():
        return None
    pair = items.names[groups == groups[copies.argmax()]][:2]
    note(
        f"{copies.sum():,} items have near-duplicates, such as {some(pair)}, which stay on one "
        "side of every split. If items share a patient, part or plant, give --group."
    )
    return groups


def split_off(items: Items, seed: int) -> Split:
    """The test folder if there is one, and otherwise a stratified fifth of the groups."""
    tested = np.zeros(len(items), bool) if items.tested is None else items.tested
    _check_classes(items, items.labels[items.labelled & ~tested])
    groups, labelled = _groups(items), items.labelled
    if (tested & labelled).any():
        if groups is not None and (shared := np.isin(groups[tested], groups[~tested]).sum()):
            note(f"{shared:,} test items share a group with training items, which flatters them.")
        return Split(tested & labelled, groups, given=True)
    labels, held = items.labels[labelled], np.zeros(len(items), bool)
    within = None if groups is None else groups[labelled]
    rng, (_, classes, sizes) = np.random.default_rng(seed), np.unique(labels, False, True, True)
    held[labelled] = held_out_mask(rng, classes, HELD_OUT_SHARE, groups=within)
    if groups is None:
        held[labelled] &= sizes[classes] > 2
    elif not held.any():
        held[labelled] = held_out_mask(rng, classes, 0.5, groups=within)
    if not held.any():
        raise ValueError("Too few different items or groups to hold any out for measuring.")
    return Split(held, groups)
