"""Labels for images or rows, from a table of their file names or numbers."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from jtemb.flags import Reading
from jtemb.reading.items import FINGERPRINT, label_texts, some, texts
from jtemb.reading.labels import tidy_labels
from jtemb.reading.sheets import read_sheet, require_columns


def _keys(name: str) -> list[str]:
    """What a table may call this file, fullest first: each tail of its path, and its stem."""
    parts = PurePosixPath(name).parts
    tails = ["/".join(parts[start:]) for start in range(len(parts))]
    return [key.casefold() for tail in tails for key in (tail, tail.rpartition(".")[0])]


def _rows_of(names: Sequence[str], column: pd.Series) -> list[list[int]]:
    """For each file, the rows that name it."""
    rows = defaultdict(list)
    for row, cell in enumerate(column.str.replace("\\", "/").str.removeprefix("./").str.casefold()):
        rows[cell].append(row)
    # A table may also give a longer path than the one below the folder.
    by_tail: dict[str, list[int]] = defaultdict(list)
    for cell, numbers in rows.items():
        for key in _keys(cell)[2::2]:
            by_tail[key] += numbers
    return [
        next(
            (rows[key] for key in _keys(name) if key and key in rows),
            by_tail.get(name.casefold(), []),
        )
        for name in (name.replace("\\", "/") for name in names)
    ]


def labels_from_table(
    names: Sequence[str], reading: Reading, notes: list[str], keys: tuple[str, Any] = ("", ())
) -> tuple[np.ndarray, np.ndarray | None]:
    """The labels that `--labels` gives, and the groups if `--group` is one of its columns.

    If the file has the column of the items' `keys`, only that names them.
    """
    path = reading.labels
    assert path is not None
    wanted = [reading.label] if reading.label else []
    table = read_sheet(path, reading, wanted, notes, optional=reading.group)[0]
    require_columns(path, table, wanted)
    table = table.apply(lambda column: pd.Series(label_texts(column), column.index, str))
    # jtemb's own CSV files put an apostrophe before whatever a spreadsheet would run.
    table = table.apply(lambda column: column.str.replace(r"^'('*[=+@-])", r"\1", regex=True))
    if keys[0] in table and keys[0] not in ("row", "file"):
        names, places = keys[1], table.groupby(keys[0]).indices
        matches = {keys[0]: [list(places.get(key, ())) for key in names]}
        if keys[0] == FINGERPRINT and not any(matches[FINGERPRINT]):
            raise ValueError(
                f"{path} was saved for other rows or columns. Give the same --label and --ignore, "
                f"or delete its column {FINGERPRINT} to go by the rows' numbers."
            )
    else:
        matches = {name: _rows_of(names, table[name]) for name in table.columns.drop(wanted)}

    def fitness(column: str) -> tuple[int, int, bool]:
        """Row numbers and labels can match stems such as 0 and 1, but no whole file name."""
        cells = table[column].str.casefold()
        whole = (own and "." in cells.iloc[own[0]] for own in matches[column])
        return sum(map(bool, whole)), sum(map(bool, matches[column])), "Unnamed: " not in column

    naming = max(matches, key=fitness, default=None)
    if naming is None or not any(rows := matches[naming]):
        raise ValueError(f"No column of {path} names the items, such as {names[0]!r}.")
    others = (naming, reading.group, "Unnamed: 0", "row", FINGERPRINT)
    rest = [name for name in table.columns if name not in others]
    rest = wanted or [name for name in rest if name.casefold() == "label"] or rest
    if len(rest) != 1:
        raise ValueError(f"Name the column of labels with --label. {path} has {some(table, 12)}.")
    labels = tidy_labels(table[rest[0]], reading.classes, notes)
    for name, own in zip(names, rows, strict=True):
        if len(set(labels[own])) > 1:
            raise ValueError(f"{path} gives {name!r} several labels: {some(set(labels[own]))}.")
    uses = Counter(row for own in rows for row in own)
    if shared := [row for row, count in uses.items() if count > 1]:
        notes.append(
            f"{len(shared):,} row(s) of {path.name} each name several images, such as "
            f"{table[naming].iloc[shared[0]]!r}. Give paths if those differ in their labels."
        )
    if unlisted := [name for name, own in zip(names, rows, strict=True) if not own]:
        notes.append(f"{path.name} lacks {some(unlisted, 2)}, which count as unlabelled.")
    if len(absent := table[naming].drop(table.index[list(uses)])):
        notes.append(f"{path.name} names {some(absent, 2)}, which are not among these items.")

    def each(column: np.ndarray) -> np.ndarray:
        return texts(column[own[0]] if own else "" for own in rows)

    grouped = reading.group in table.columns
    return each(labels), each(table[reading.group].to_numpy(object)) if grouped else None
