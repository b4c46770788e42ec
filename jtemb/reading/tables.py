"""A table's file or a DataFrame as items: labels, groups, ids, and columns read by a schema."""

import unicodedata
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jtemb.flags import Reading
from jtemb.reading import cells
from jtemb.reading.identifiers import id_column
from jtemb.reading.items import NO_LABEL, Items, Layout, label_texts, texts
from jtemb.reading.kinds import rough_numbers
from jtemb.reading.labels import tidy_labels
from jtemb.reading.schema import read_columns
from jtemb.reading.sheets import by_names, read_sheet, require_columns

_SUMMARY = r"((grand|sub) ?)?(totals?|sums?|averages?|avg|means?|medians?|summe|gesamt)\W*"
_LAST_ROWS = 5
_NUMBER = {"kind": "number"}


def value_labels(source: Any, labels: pd.Series, reading: Reading, notes: list[str]) -> np.ndarray:
    """Labels that are measured values, each in the one spelling that `float` reads."""
    column = labels.to_frame("label")
    return label_texts(
        read_columns(column, {"label": _NUMBER}, source, reading, ",", notes)[0]["label"]
    )


def _sums_up(numbers: pd.DataFrame, row: int) -> bool:
    """Whether this row holds the sums or the means of the rows above it."""
    above, own = numbers.iloc[:row].where(np.isfinite), numbers.iloc[row]
    told = own.notna() & (above.std() > 0)
    near = [(own - x).abs() <= above.std() / 100 for x in (above.sum(), above.mean())]
    return bool(row >= 4 and told.sum() > 1 and any(match[told].all() for match in near))


def _not_items(table: pd.DataFrame, labels: pd.Series) -> dict[int, str]:
    """The lines of totals, units and footnotes, each with what it is."""
    n, numbers = len(table), rough_numbers(table.drop(columns=labels.name or []))
    lone = labels.map(labels.value_counts()) == 1
    no_class = lone | (labels == NO_LABEL)
    summary = cells.folded(labels).str.fullmatch(_SUMMARY)
    found = dict.fromkeys(table.index[summary & lone], "a row of totals or averages")
    for row in range(max(0, n - _LAST_ROWS), n):
        line, words = table.index[row], cells.folded(table.iloc[row])
        said = words.index[words.str.fullmatch(_SUMMARY)]
        titled = any((table[name] == table.at[line, name]).sum() == 1 for name in said)
        if (no_class[line] and titled) or ((no_class | summary)[line] and _sums_up(numbers, row)):
            found[line] = "a row of totals or averages"
    if numbers.shape[1] > 1 and n > 2:
        ends = [table.index[0], *table.index[-_LAST_ROWS:]]
        for line in table.index[table.index.isin(ends) & no_class & numbers.isna().all(axis=1)]:
            words = cells.folded(table.loc[line])
            remarks = ~words.isin(cells.MISSING)
            if remarks[numbers.columns].any() or (remarks.sum() == 1 and remarks.iloc[0]):
                found.setdefault(line, "a remark")
    return found


def _roles(table: pd.DataFrame, layout: Layout | None, reading: Reading, source: Any) -> Layout:
    """Which columns hold the label, the group and the id, and which are ignored."""
    taken = [x for x in (reading.label, reading.group, reading.id, *reading.ignore) if x]
    require_columns(source, table, [*taken, *reading.show, *reading.kinds])
    if clashes := [name for name in reading.kinds if name in taken]:
        raise ValueError(f"--column cannot set {clashes[0]!r}, which another flag makes no input.")
    if layout:
        if reading.label in layout["columns"]:
            raise ValueError(
                f"{reading.label!r} is one of this model's inputs, so it cannot be the label. Fit "
                f"again, with --label {reading.label}."
            )
        roles = layout.copy()
        if reading.label:
            roles["label"] = reading.label
        if reading.group:
            roles["group"] = reading.group
        if reading.id:
            roles["id"] = reading.id
        return roles
    return Layout(
        kind="table",
        label=reading.label,
        group=reading.group,
        ignore=list(reading.ignore),
        id=reading.id or id_column(table.drop(columns=[*taken, *reading.kinds])),
        id_given=bool(reading.id),
    )


def _items(
    table: pd.DataFrame, layout: Layout | None, reading: Reading, source: Any, *how: Any
) -> Items:
    """`how` are the file's separator and the notes so far."""
    roles = _roles(table, layout, reading, source)
    label, of_values = roles.get("label"), (layout or vars(reading)).get("target") == "values"
    unused = [*filter(None, map(roles.get, ("label", "group", "id"))), *roles.get("ignore", ())]
    schema: dict[str, Any] = dict.fromkeys(table.columns.drop(unused, "ignore")) | reading.kinds
    if layout:
        schema = layout["columns"]
    require_columns(source, table, list(schema))
    # Measured values take their decimal mark from the whole table.
    measured: Any = {label: roles.get("measured")} if of_values and label in table else {}
    columns, used = read_columns(table, schema | measured, source, reading, *how)
    labels = table[label] if label in table else pd.Series(NO_LABEL, table.index, dtype=str)
    if measured:
        roles["measured"], labels = used.pop(str(label)), columns.pop(label)
        labels = (
            labels
            if labels.dtype == float
            else pd.Series(value_labels(source, table[label], reading, []))
        )
    groups, ids = (
        label_texts(table[x]) if (x := roles.get(role)) in table else None
        for role in ("group", "id")
    )
    shown = table.drop(columns=list({label} - set(reading.show)), errors="ignore")
    return Items(
        columns.reset_index(drop=True),
        texts(range(len(table))),
        label_texts(labels) if measured else np.asarray(labels, object),
        roles | {"columns": layout["columns"] if layout else used},
        groups=groups,
        ids=ids,
        cells=shown.reset_index(drop=True) if reading.thumbnails else None,
    )


def _needed(layout: Layout | None, reading: Reading) -> tuple[list[str], str | None]:
    named = [
        reading.label,
        reading.group,
        reading.id,
        *reading.ignore,
        *reading.kinds,
        *(layout or {}).get("columns", ()),
    ]
    return [name for name in named if name], (layout or {}).get("label")


def _as_text(layout: Layout | None, reading: Reading) -> list[str]:
    """The columns whose spelling counts."""
    known = layout or {}
    roles = [reading.label, reading.group, reading.id, known.get("label"), known.get("group")]
    columns = known.get("columns", {}).items()
    others = [name for name, how in columns if how["kind"] != "number"]
    return [name for name in (*roles, known.get("id"), *reading.kinds, *others) if name]


def as_table(frame: pd.DataFrame, wanted: Any = (), optional: str | None = None) -> pd.DataFrame:
    """With text for its columns' names. A named index counts as a column."""
    named = any(name and name not in frame for name in frame.index.names)
    table = frame.reset_index(drop=not named).rename(columns=str)
    if table.columns.has_duplicates:
        raise ValueError(f"Two columns are named {table.columns[table.columns.duplicated()][0]!r}.")
    return by_names(table, wanted, optional)


def frame_items(frame: pd.DataFrame, layout: Layout | None, reading: Reading) -> Items:
    """For a model of plain rows, the frame is those rows."""
    if layout and "columns" not in layout:
        labels = frame[reading.label] if reading.label else [NO_LABEL] * len(frame)
        rows = frame.drop(columns=reading.label or [])
        return Items(rows, texts(range(len(frame))), np.asarray(labels, object), layout, cells=rows)
    notes: list[str] = []
    table = as_table(frame, *_needed(layout, reading))
    return replace(_items(table, layout, reading, "The DataFrame", ",", notes), notes=notes)


def read_table(path: Path, layout: Layout | None, reading: Reading) -> Items:
    """Rows are counted from 1. Only `fit` and `add` leave out those that are no items."""

    def spelled(name: str | None) -> Any:
        return name and unicodedata.normalize("NFC", name.strip())

    single = {x: spelled(getattr(reading, x)) for x in ("label", "group", "id")}
    many: dict[str, Any] = {
        x: list(map(spelled, getattr(reading, x))) for x in ("ignore", "columns")
    }
    reading = replace(reading, **single, **many)
    (needed, label), notes = _needed(layout, reading), list[str]()
    table, separator = read_sheet(path, reading, needed, notes, label, _as_text(layout, reading))
    if (reading.training or not layout) and path.suffix.lower() != ".parquet":
        label = reading.label or label
        labels = table[label] if label in table else pd.Series(NO_LABEL, table.index, dtype=str)
        for line, what in (others := _not_items(table, labels)).items():
            notes.append(f"Line {line} is {what}, and is left out.")
        if (table := table.drop(index=list(others))).empty:
            raise ValueError(f"{path} has no rows but totals.")
    items = _items(table, layout, reading, path, separator or ",", notes)
    labels = pd.Series(label_texts(items.labels), dtype=str)
    labels = tidy_labels(labels, reading.classes, notes)
    return replace(items, names=texts(range(1, len(table) + 1)), labels=labels, notes=notes)
