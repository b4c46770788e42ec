"""What `fit` refuses in its data, and what it tells the user of the rest."""

import numpy as np
import pandas as pd

from jtemb.classify.choosing import stray_classes
from jtemb.classify.stored import Table
from jtemb.features.outliers import wild_rows
from jtemb.features.pixels import pixel_range
from jtemb.features.tables import TableFeatures
from jtemb.flags import KINDS
from jtemb.reading.items import Items, label_texts, some
from jtemb.reading.labels import look_alikes, seem_measured
from jtemb.run.callbacks import note
from jtemb.run.rows import Rows

_MOST_CLASSES_NAMED = _MOST_COLUMNS_NAMED = 40


def is_unlabelled(items: Items) -> bool:
    """Whether the items have no labels, and no flag says that they should."""
    return not (items.labelled.any() or items.has_values or items.layout.get("label"))


def check_labels(items: Items) -> None:
    labels = label_texts(items.labels[items.labelled])
    names, sizes = np.unique(labels, return_counts=True)
    if items.layout["kind"] == "table" and not len(labels) and not items.layout.get("label"):
        raise ValueError(f"Name the column of labels with --label: {some(items.values, 12)}.")
    if items.has_values:
        if len(names) < 2 or len(labels) < 10:
            raise ValueError("--target values needs ten numbers or more, and not all alike.")
        return
    if len(names) < 2:
        where = (
            "a subfolder for each class, or --labels" if items.are_images else "different labels"
        )
        raise ValueError(
            f"The data has {len(names)} class(es); it needs two or more, with {where}."
        )
    advice = " For measured numbers, give --target values." if seem_measured(labels) else ""
    if sizes.max() < 3:
        raise ValueError(
            f"No class has three items ({len(names)} classes, {len(labels)} items): it takes two "
            f"to learn from and one to measure with. Are these the right labels?{advice}"
        )
    counted = [f"{name} ({size:,})" for name, size in zip(names, sizes, strict=True)]
    n_more = len(names) - _MOST_CLASSES_NAMED
    more = f", and {n_more:,} more" if n_more > 0 else ""
    note(f"{len(names):,} classes: {', '.join(counted[:_MOST_CLASSES_NAMED])}{more}.{advice}")
    note(*look_alikes(names))
    if len(strays := names[stray_classes(sizes)]):
        note(f"These classes are tiny beside the others, and may be slips: {some(strays)}.")


def name_clashes(items: Items) -> None:
    """Name an item that is there twice, under different labels."""
    if items.ids is not None and items.are_images:
        labels = pd.Series(label_texts(items.labels))[items.labelled & (items.ids != "")]
        ids = items.ids[labels.index]
        if len(rows := labels.index[labels.groupby(ids).transform("nunique") > 1]):
            pair = items.names[items.ids == items.ids[rows[0]]]
            note(f"{len(rows):,} items are the same as another under another label: {some(pair)}.")


def _copies_the_label(items: Items, cells: pd.Series, labels: np.ndarray) -> bool:
    """Whether the column's values and the labels pair off one to one, or rise together."""
    if items.has_values:
        ranks = pd.Series(labels.astype(float), cells.index).rank()
        varied = cells.dtype == float and cells.nunique() > 1
        return bool(varied and abs(cells.rank().corr(ranks)) > 0.9999)
    if cells.nunique() > len(set(labels)):
        return False
    return bool(
        len(set(zip(pd.factorize(cells)[0], labels, strict=True))) == cells.nunique(dropna=False)
    )


def columns_like_the_label(items: Items) -> list[str]:
    """The inputs of a table that give its labels away."""
    if not isinstance(items.values, pd.DataFrame) or len(set(items.labels[items.labelled])) < 2:
        return []
    table, labels = items.values[items.labelled], label_texts(items.labels[items.labelled])
    return [name for name in table if _copies_the_label(items, table[name], labels)]


def _kinds_table(step: TableFeatures) -> list[str]:
    names = {kind: list[str]() for kind in KINDS}
    for name, how in step.layout_["columns"].items():
        names[how["kind"]].append(name)
    lines = [f"  {kind:10}{some(own, _MOST_COLUMNS_NAMED)}" for kind, own in names.items() if own]
    return ["Columns, by kind. --column NAME=KIND overrules one.", *lines]


def _describe_columns(items: Items, step: TableFeatures) -> None:
    left_out = dict(step.left_out_)
    if id_column := items.layout.get("id"):
        left_out[id_column] = "the rows' id"
    note(*_kinds_table(step))
    note(*(f"Column {name!r} is left out: it is {why}." for name, why in left_out.items()))
    note(*step.notes(items.values))
    for name in set(columns_like_the_label(items)) - left_out.keys():
        note(f"Column {name!r} gives the label away. If new rows lack it, give --ignore {name}.")


def _name_wild_items(items: Items) -> None:
    wild = pixel_range([items.values])[1] if items.are_images else wild_rows(Rows.of(items.values))
    if len(wild):
        note(f"Too far from the others to set the scale: {some(items.names[wild])}.")


def describe(items: Items, step: TableFeatures | None, table: Table) -> None:
    """`items` are those that are learned from, and `step` reads their columns."""
    if items.has_values:
        values = items.labels[items.labelled].astype(float)
        note(f"{len(values):,} values, from {values.min():g} to {values.max():g}.")
    if step is None:
        _name_wild_items(items)
    else:
        _describe_columns(items, step)
    name_clashes(items)
    if items.groups is not None:
        note(f"Each of {len(set(items.groups)):,} groups stays in one fold.")
    elif (copies := np.bincount(table["copy"])[table["copy"]] > 1).any():
        pair = items.names[table["copy"] == table["copy"][copies.argmax()]][:2]
        note(
            f"{copies.sum():,} items have near-duplicates, such as {some(pair)}, which stay in one "
            "fold. If items share a patient, part or plant, give --group."
        )
    if table["stretch"].max() + 1 < len(items):
        note("Each row is like the one before, as in a log, so stretches of rows stay in one fold.")
