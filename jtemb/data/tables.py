"""Reading a table as labels, and a DataFrame of numbers and text."""

import re
import unicodedata
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jtemb.data import cells
from jtemb.data.identifiers import id_column
from jtemb.data.items import NO_LABEL, Items, Layout, label_text, label_texts, texts
from jtemb.data.labels import tidy_labels
from jtemb.data.sheets import read_sheet, require_columns
from jtemb.flags import Reading

_SUMMARY = r"((grand|sub) ?)?(totals?|sums?|averages?|avg|means?|medians?|summe|gesamt)\W*"
_LAST_ROWS = 5
_WITH_UNIT = re.compile(r"([+-]?[0-9][0-9., ]*)([A-Za-z\u00b5\u03bc°][A-Za-z/²³]{0,5})")


def _distinct(table: pd.DataFrame) -> tuple[np.ndarray, pd.Series]:
    """Each cell's number among the table's different texts, which are then parsed once each."""
    codes, different = pd.factorize(table.to_numpy(object).ravel())
    return codes.reshape(table.shape), cells.folded(pd.Series(different))


def _first_place(table: pd.DataFrame, marked: np.ndarray) -> str:
    row, column = np.argwhere(marked)[0]
    return f"line {table.index[row]}, column {table.columns[column]!r}: {table.iat[row, column]!r}"


def _without_units(table: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Drop the unit from each column that has one throughout, as in "39.1 mm"."""
    plain = {}
    for name, column in table.items():
        first = next((cell for cell in column[:50] if cell[:1].isdigit()), "")
        if not _WITH_UNIT.fullmatch(first):
            continue
        parts = column.str.extract(f"^{_WITH_UNIT.pattern}$")
        if parts[1].nunique() == 1 and parts[1].count() >= column.str.match("[0-9]").sum() / 2:
            plain[name] = parts[0].fillna(column).str.strip()
            notes.append(f"Column {name!r} is read as numbers of {parts[1].dropna().iloc[0]}.")
    return table.assign(**plain)


def _number_columns(table: pd.DataFrame) -> list[str]:
    codes, text = _distinct(table)
    readable = cells.looks_numeric(text)
    return [
        name
        for name, column in zip(table.columns, codes.T, strict=True)
        if cells.mostly_numbers(text.iloc[column], readable.iloc[column])
    ]


def _numbers(path: Path, table: pd.DataFrame, mark: str | None, separator: str) -> pd.DataFrame:
    """Without a `mark`, the cells must prove one. 1.234 proves a point only in a comma's file."""
    codes, text = _distinct(table)
    if mark is None:
        proofs, doubtful = cells.decimal_votes(text)
        doubtful = doubtful[doubtful.str.contains(",")] if separator == "," else doubtful
        if proofs.empty and len(doubtful):
            raise ValueError(
                f"{path}, {_first_place(table, np.isin(codes, doubtful.index))} may have a decimal "
                "mark or a thousands separator. Give the decimal mark with --decimal."
            )
        mark = "," if (proofs == ",").mean() > 0.5 else "."
    values = cells.parse_numbers(text, mark)
    unread = text[~np.isfinite(values)]
    if len(wrong := unread.index[cells.looks_numeric(unread)]):
        place = _first_place(table, np.isin(codes, wrong))
        raise ValueError(f"{path}, {place} is not a number like 1{mark}5. Mend the cell.")
    return pd.DataFrame(values.to_numpy()[codes], table.index, table.columns)


def value_labels(path: Any, labels: pd.Series, mark: str | None, notes: list[str]) -> np.ndarray:
    """Labels that are measured values, each in the one spelling that `float` reads."""
    column = _without_units(labels.astype(str).to_frame("label"), notes)
    values = _numbers(path, column, mark, ",")["label"]
    if len(words := labels[values.isna() & ~cells.folded(labels).isin(cells.MISSING)]):
        notes.append(f"{len(words):,} label(s) are no number, such as {words.iloc[0]!r}.")
    return texts(label_text(value) for value in values.tolist())


def _sums_up(numbers: pd.DataFrame, row: int) -> bool:
    """Whether this row holds the sums or the means of the rows above it."""
    above, own = numbers.iloc[:row], numbers.iloc[row]
    told = own.notna() & (above.std() > 0)
    near = [(own - x).abs() <= above.std() / 100 for x in (above.sum(), above.mean())]
    return bool(row >= 4 and told.sum() > 1 and any(match[told].all() for match in near))


def _not_items(table: pd.DataFrame, numbers: pd.DataFrame, labels: pd.Series) -> dict[int, str]:
    """The lines of totals, units and footnotes, each with what it is."""
    n = len(table)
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
    named = [reading.label, reading.group, reading.id, *reading.ignore, *reading.show]
    require_columns(source, table, [name for name in named if name])
    if layout:
        return {**layout, **{x: name for x in ("label", "id") if (name := getattr(reading, x))}}
    roles = {"label": reading.label, "group": reading.group, "ignore": list(reading.ignore)}
    found = reading.id or id_column(table.drop(columns=list(filter(None, named))))
    return {"kind": "table", **roles, "id": found, "id_given": bool(reading.id)}


def _unused(roles: Layout) -> list[str]:
    return [*filter(None, map(roles.get, ("label", "group", "id"))), *roles.get("ignore", ())]


def _described(table: pd.DataFrame, roles: Layout, reading: Reading) -> dict[str, Any]:
    """The rows' groups and ids, and the cells that may be shown."""
    groups, ids = (
        label_texts(table[x]) if (x := roles.get(role)) in table else None
        for role in ("group", "id")
    )
    hidden = {roles["label"], *roles.get("ignore", ())} - set(reading.show)
    shown = table.drop(columns=list(hidden), errors="ignore").reset_index(drop=True)
    return {"groups": groups, "ids": ids, "cells": shown if reading.thumbnails else None}


def frame_items(frame: pd.DataFrame, layout: Layout | None, reading: Reading) -> Items:
    """A named index counts as a column. Rows are counted from 0."""
    if layout and layout["kind"] != "table":
        named = [reading.label] * bool(reading.label)
        labels = frame[reading.label].to_numpy(object) if named else texts([NO_LABEL] * len(frame))
        rows = frame.drop(columns=named)
        return Items(rows, texts(range(len(frame))), labels, layout, cells=rows)
    table = frame.reset_index(drop=not any(frame.index.names)).rename(columns=str)
    roles = _roles(table, layout, reading, "The DataFrame")
    given = table[roles["label"]] if roles["label"] in table else [NO_LABEL] * len(table)
    values = table if layout else table[sorted(table.columns.drop(_unused(roles)))]
    names, labels = texts(range(len(table))), np.asarray(given, object)
    return Items(values, names, labels, roles, **_described(table, roles, reading))


def read_table(path: Path, layout: Layout | None, reading: Reading) -> Items:
    """Columns are matched by name, and rows are counted from 1."""
    if reading.decimal not in (None, *cells.MARKS):
        raise ValueError(f"--decimal must be . or , but is {reading.decimal!r}.")

    def spelled(name: str | None) -> Any:
        return name and unicodedata.normalize("NFC", name.strip())

    single = {x: spelled(getattr(reading, x)) for x in ("label", "group", "id")}
    reading = replace(reading, **single, ignore=list(map(spelled, reading.ignore)))
    notes: list[str] = []
    columns = dict(layout["columns"]) if layout else {}
    needed = [name for name in (*single.values(), *reading.ignore, *columns) if name]
    label = reading.label or (layout or {}).get("label")
    table, separator = read_sheet(path, reading, needed, notes, optional=label)
    require_columns(path, table, needed)
    roles = _roles(table, layout, reading, path)
    labels = table[label] if label in table else pd.Series(NO_LABEL, table.index, dtype=str)

    if layout is None:
        # An empty tuple stands for text, and None for numbers.
        names = sorted(table.columns.drop(_unused(roles)))
        numeric = _number_columns(_without_units(table[names], []))
        columns = dict.fromkeys(names, ()) | dict.fromkeys(numeric)
    numeric = [name for name, kind in columns.items() if kind is None]
    bare = _without_units(table[numeric], notes)
    measured = label in table and (layout or vars(reading)).get("target") == "values"
    # The values take their decimal mark from the whole table.
    bare = bare.join(_without_units(table[[label]], notes)) if measured else bare
    numbers = _numbers(path, bare, reading.decimal, separator or ",")
    for line, what in (others := _not_items(table, numbers, labels)).items():
        notes.append(f"Line {line} is {what}, and is left out.")
    kept = ~table.index.isin(list(others))
    if not kept.any():
        raise ValueError(f"{path} has no rows but totals.")
    table, numbers, labels = table[kept], numbers[kept], labels[kept]
    for name in numbers.columns[numbers.isna().any()]:
        unread = table.loc[numbers[name].isna(), name]
        if len(remarks := unread[~cells.folded(unread).isin(cells.MISSING)]):
            notes.append(
                f"Column {name!r} has {len(remarks):,} cell(s) that are not numbers, such as "
                f"{remarks.iloc[0]!r} on line {remarks.index[0]}. They count as missing."
            )
    if measured:
        labels = pd.Series(map(label_text, numbers.pop(label).tolist()), table.index, dtype=str)
    words = table[[name for name in columns if name not in numbers]].astype("category")
    return Items(
        pd.concat([numbers, words], axis=1)[list(columns)].reset_index(drop=True),
        texts(range(1, len(table) + 1)),
        texts(labels) if measured else tidy_labels(labels, reading.classes, notes),
        roles | {"columns": columns},
        notes,
        **_described(table.assign(**numbers), roles, reading),
    )
