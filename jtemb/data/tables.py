"""Reading a table, as a spreadsheet saves it, with pandas."""

import re
import unicodedata
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from jtemb.data.items import NO_LABEL, Items, Layout, texts

MAX_BYTES = 256 * 2**20
MAX_COLUMNS = 20_000
_MOST_CATEGORIES = 32
_NUMBER = r"[+-]?(?:\d+{0}?\d*|{0}\d+)(?:[eE][+-]?\d+)?"
_LIKE_THOUSANDS = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
_MARKS = {".": r"\.", ",": ","}


def _read_cells(path: Path) -> tuple[pd.DataFrame, str]:
    """Every cell as text, indexed by its line, without empty rows; and the separator."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB; use an .npz file.")
    as_text = {"header": None, "dtype": str, "keep_default_na": False}
    try:
        if path.suffix.lower() == ".xlsx":
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                    raise ValueError(f"it unpacks to more than the limit of {MAX_BYTES >> 20} MiB")
            cells, separator, first = pd.read_excel(path, **as_text), ",", 0
        else:
            with path.open(encoding="utf-8-sig") as stream:
                first, header = next(((n, x) for n, x in enumerate(stream) if x.strip()), (0, ""))
            separator = max("\t;,|", key=re.sub(r'"[^"]*"', "", header).count)
            if header.count(separator) >= MAX_COLUMNS:
                raise ValueError(f"it is over the limit of {MAX_COLUMNS:,} columns")
            options = {"skiprows": first, "skip_blank_lines": False, "skipinitialspace": True}
            cells = pd.read_csv(path, sep=separator, encoding="utf-8-sig", **options, **as_text)
    except UnicodeDecodeError as error:
        raise ValueError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8" or .xlsx.') from error
    except pd.errors.ParserError as error:
        raise ValueError(f"{path}: {error} The first line must name every column.") from error
    except (ValueError, KeyError, zipfile.BadZipFile) as error:
        raise ValueError(f"Cannot read the table {path}: {error}") from error
    cells = cells.fillna("").apply(lambda column: column.str.strip().str.normalize("NFC"))
    cells.index += first + 1
    return cells[(cells != "").any(axis=1)], separator


def _name_columns(path: Path, cells: pd.DataFrame) -> pd.DataFrame:
    if len(cells) < 2:
        raise ValueError(f"{path} has no rows below a line of column names.")
    cells = cells.loc[:, (cells != "").any()]
    names, table = cells.iloc[0], cells.iloc[1:]
    if (names == "").sum() > 1:
        raise ValueError(f"{path}: line {cells.index[0]} must name the columns; remove any title.")
    if names.duplicated().any():
        raise ValueError(f"{path} has two columns named {names[names.duplicated()].iloc[0]!r}.")
    return table.set_axis(list(names), axis=1)


def _folded(cells: pd.Series) -> pd.Series:
    """One spelling for values that differ in case, width or the form of the minus sign."""
    return cells.str.normalize("NFKC").str.casefold().str.replace("\N{MINUS SIGN}", "-")


def _match_names(table: pd.DataFrame, wanted: Sequence[str]) -> pd.DataFrame:
    """Give a wanted name to the one column that has it in another case."""
    for name in wanted:
        alike = [column for column in table.columns if column.casefold() == name.casefold()]
        if len(alike) == 1 and alike[0] not in wanted:
            table = table.rename(columns={alike[0]: name})
    return table


def _refuse_totals(path: Path, numbers: list[np.ndarray], line: int) -> None:
    if (
        len(numbers) > 1
        and len(numbers[0]) > 4
        and all(
            column[-1] and np.isclose(column[-1], column[:-1].sum(), atol=0) for column in numbers
        )
    ):
        raise ValueError(f"{path}, line {line} is a row of totals. Remove it.")


def _is_number(cells: pd.Series, marks: str = "[.,]") -> pd.Series:
    return cells.str.fullmatch(_NUMBER.format(marks))


def _decimal_mark(path: Path, numbers: pd.DataFrame, separator: str) -> str:
    """The mark that the cells prove. 1,234 proves nothing, and 1.234 only in a comma's file."""
    cells = numbers.stack()
    marked = cells[cells.str.contains(r"[.,]")]
    marked = marked[_is_number(marked)]
    proof = marked[~marked.str.fullmatch(_LIKE_THOUSANDS)]
    if len(proof):
        return "," if proof.str.contains(",").mean() > 0.5 else "."
    doubtful = marked[marked.str.contains(",")] if separator == "," else marked
    if len(doubtful):
        (line, name), value = doubtful.index[0], doubtful.iloc[0]
        raise ValueError(
            f"{path}, line {line}, column {name!r}: {value} may have a decimal mark or a "
            "thousands separator. Give --decimal, or save the numbers without separators."
        )
    return "."


def _numbers(path: Path, cells: pd.Series, mark: str) -> np.ndarray:
    plain = _folded(cells)
    values = (
        plain.where(_is_number(plain, _MARKS[mark]), "nan").str.replace(",", ".").to_numpy(float)
    )
    if not np.isfinite(values).all():
        line = cells.index[np.isfinite(values).argmin()]
        fault = f"{cells[line]!r} is not a number like 1{mark}5" if cells[line] else "it is empty"
        raise ValueError(
            f"{path}, line {line}, column {cells.name!r}: {fault}. Mend the cell, or fit with "
            "--ignore for the column."
        )
    return np.asarray(values)


def _choose_columns(table: pd.DataFrame, notes: list[str]) -> dict[str, list[str] | None]:
    """The columns that are features: None for numbers, or the categories of a column of text."""
    chosen: dict[str, list[str] | None] = {}
    counting = [[str(n + start) for n in range(len(table))] for start in (0, 1)]
    for name in sorted(table.columns):
        cells = _folded(table[name])
        filled = cells[cells != ""]
        if name == "" or cells.nunique() == 1 or list(cells) in counting:
            notes.append(f"Column {name!r} is left out: it is unnamed, constant or a row number.")
        elif filled.str.fullmatch(r"\W{0,3}\d[\d\s.,']*(?:[eE][+-]?\d+)?\W{0,3}").mean() >= 0.5:
            chosen[name] = None
        elif cells.nunique() <= min(_MOST_CATEGORIES, len(cells) // 2):
            chosen[name] = sorted(cells.unique())
            notes.append(f"Column {name!r} is read as {cells.nunique()} categories.")
        else:
            notes.append(f"Column {name!r} is left out: it is text, with too many values.")
    return chosen


def read_table(
    path: Path,
    layout: Layout | None = None,
    *,
    label: str | None = None,
    ignore: Sequence[str] = (),
    decimal: str | None = None,
) -> Items:
    """Read a CSV, TSV or .xlsx file. Columns are matched by name, and rows are counted from 1."""
    if decimal not in (None, *_MARKS):
        raise ValueError(f"--decimal must be . or , but is {decimal!r}.")
    cells, separator = _read_cells(path)
    table = _name_columns(path, cells)
    label = label and unicodedata.normalize("NFC", label)
    ignore = [unicodedata.normalize("NFC", name) for name in ignore]
    known = ", ".join(map(repr, table.columns[:12])) + (", ..." if table.shape[1] > 12 else "")
    if label is None and layout is None:
        raise ValueError(f"Name the column of labels with --label. {path} has: {known}.")
    wanted = [name for name in (label, *ignore, *(layout or {}).get("columns", ())) if name]
    table = _match_names(table, wanted)
    if missing := [name for name in wanted if name not in table]:
        raise ValueError(f"{path} has no column {missing[0]!r}. Its first line names: {known}.")

    notes: list[str] = []
    if layout is None:
        columns = _choose_columns(table.drop(columns=wanted), notes)
        if not columns:
            raise ValueError(f"{path} has no column of numbers or categories beside the labels.")
        layout = {"kind": "table", "label": label, "columns": columns}
    columns, label = layout["columns"], label or layout["label"]
    numeric = [name for name, categories in columns.items() if categories is None]
    features = table[list(columns)].apply(_folded)
    mark = decimal or (_decimal_mark(path, features[numeric], separator) if numeric else ".")
    parts = {name: _numbers(path, table[name], mark) for name in numeric}
    _refuse_totals(path, list(parts.values()), table.index[-1])
    for name in columns.keys() - parts.keys():
        parts[name] = features[name].to_numpy(object)[:, None] == np.array(columns[name], object)
        if unseen := sorted(set(features[name]) - set(columns[name])):
            notes.append(f"Column {name!r} has values that fit never saw, such as {unseen[0]!r}.")
    labels = texts(table[label] if label in table else [NO_LABEL] * len(table))
    classes = pd.Series(np.unique(labels), dtype=str)
    if len(twins := classes[_folded(classes).duplicated(keep=False)]):
        notes.append(f"These labels look alike, but are different classes: {list(twins)[:4]}.")
    values = np.column_stack([parts[name] for name in columns]).astype(float)
    return Items(values, texts(range(1, len(table) + 1)), labels, layout, notes)
