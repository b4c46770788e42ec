"""A table's file as a grid of text: CSV in any dialect, a spreadsheet, or Parquet."""

import csv
import gzip
import io
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import pandas as pd

from jtemb.flags import Reading
from jtemb.reading.cells import folded, looks_numeric
from jtemb.reading.items import some
from jtemb.reading.long_files import check_cells, read_body

MAX_BYTES = 256 * 2**20
MAX_COLUMNS = 20_000
SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".gz", ".xlsx", ".xlsm", ".parquet")
_UNREADABLE = (
    ValueError,
    LookupError,
    EOFError,
    OSError,
    ParseError,
    zlib.error,
    zipfile.BadZipFile,
)
_LINES_SEARCHED = 50
_LONG_BYTES, _HEAD_BYTES = 2**23, 2**19


class _TooLarge(ValueError):
    """For the reader of text."""


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise _TooLarge(f"it is over the limit of {MAX_BYTES >> 20} MiB; save it as Parquet")


def _check_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise ValueError(f"it is over the limit of {MAX_COLUMNS:,} columns")


def _first_bytes(path: Path, count: int) -> bytes:
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as stream:
        content: Any = stream.read(count)
    return bytes(content)


def _text(path: Path, encoding: str | None, notes: list[str]) -> str:
    from bs4 import UnicodeDammit

    _check_size(len(content := _first_bytes(path, MAX_BYTES + 1)))
    if not content:
        raise ValueError("it is empty")
    if encoding:
        return str(content.decode(encoding))
    # A byte order mark comes first, so UTF-16 needs no place in the list.
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    if (found := decoded.original_encoding) and not found.startswith("utf"):
        notes.append(f"{path.name} is read as {found}; --encoding overrides that.")
    return decoded.unicode_markup or ""


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    # The limit is the process's own. Lowering it again would break another thread's reading.
    csv.field_size_limit(max(MAX_BYTES, csv.field_size_limit()))
    line = 1
    for record in reader:
        yield line, record
        line = reader.line_num + 1


def _separator(text: str) -> str:
    """The one that cuts the most lines into equally many cells."""

    def evenness(separator: str) -> int:
        records = islice(_records(text[: 2**17 - 1], separator), _LINES_SEARCHED)
        widths = Counter(len(record) for _, record in records if len(record) > 1)
        return max(widths.values(), default=0)

    return max("\t;,|", key=evenness) if any(map(evenness, "\t;,|")) else ","


def _from_text(text: str) -> tuple[pd.DataFrame, str]:
    if "\0" in text:
        raise ValueError("it is not text; if it is UTF-16, give --encoding utf-16-le")
    separator = _separator(text)
    records = dict(_records(text, separator))
    width = max(map(len, records.values()), default=0)
    _check_width(width)
    _check_size(width * len(records) // 2)
    # In prose a space follows a comma. In the file's own lines it does if it does in the first.
    spaced = f"{separator} " in text.lstrip().partition("\n")[0]
    for line, record in records.items():
        for cell in record if "\n" in (whole := "".join(record)) or "\r" in whole else ():
            lines = cell.splitlines()
            n_cuts = cell.count(separator) - (not spaced) * cell.count(f"{separator} ")
            swallowed = n_cuts >= (len(lines) - 1) * (width - 1)
            if len(lines) > 1 and (swallowed or len(record) < width):
                raise ValueError(f"line {line} has a stray quote, which swallows the next lines")
    rows = [record + [None] * (width - len(record)) for record in records.values()]
    return pd.DataFrame(rows, list(records), dtype=object), separator


def _from_workbook(path: Path, name: str | None, notes: list[str]) -> pd.DataFrame:
    with zipfile.ZipFile(path) as archive:
        _check_size(sum(member.file_size for member in archive.infolist()))
    with pd.ExcelFile(path, engine="openpyxl") as book:
        sheets = book.sheet_names
        if name is not None and name not in sheets:
            raise ValueError(f"it has no sheet {name!r}, but {some(sheets, 12)}")
        if name is None and len(sheets) > 1:
            notes.append(f"Reading the first sheet of {some(sheets)}; --sheet-name picks another.")
        cells = pd.read_excel(book, name or 0, header=None, dtype=str, keep_default_na=False)
    _check_formulas(path, name or sheets[0])
    return cells.set_axis(cells.index + 1)


def _check_formulas(path: Path, sheet: Any) -> None:
    """Programs other than spreadsheets write formulas without their results."""
    from openpyxl import load_workbook

    content = path.read_bytes()
    formulas, values = (
        chain.from_iterable(load_workbook(io.BytesIO(content), True, data_only=x)[sheet].rows)
        for x in (False, True)
    )
    for cell, result in zip(formulas, values, strict=True):
        if cell.data_type == "f" and result.value is None and result.data_type == "n":
            raise ValueError(
                f"{cell.coordinate} is a formula with no stored value; open the file in a "
                "spreadsheet and save it again"
            )


def _from_parquet(path: Path) -> pd.DataFrame:
    from pyarrow import parquet

    described = parquet.read_metadata(path)
    check_cells(described.num_rows * described.num_columns)
    frame = pd.read_parquet(path, dtype_backend="numpy_nullable")
    frame = frame.reset_index(drop=not any(frame.index.names)).rename(columns=str)
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))


def _stripped(cells: pd.DataFrame) -> pd.DataFrame:
    text = pd.Series(cells.to_numpy(object).ravel()).fillna("").astype(str).str.normalize("NFC")
    text = text.str.replace("[\ufeff\u200b\x1a]", "", regex=True).str.strip()
    return pd.DataFrame(text.to_numpy(object).reshape(cells.shape), cells.index, dtype=object)


def _header(cells: pd.DataFrame, wanted: Sequence[str]) -> int:
    """The line of the column names: the first full one, or a later one that has those wanted."""
    top = cells.head(_LINES_SEARCHED)
    filled = (top != "").sum(axis=1)
    full = top[filled > filled.median() / 2]
    names = {name.casefold() for name in wanted}
    has_names = [line for line, row in full.iterrows() if names <= set(row.str.casefold())]
    return int([*has_names, full.index[0]][0])


def _no_header(names: Any) -> str:
    numeric = looks_numeric(folded(pd.Series(names, dtype=object))).mean() >= 0.5
    return " Its first line holds numbers: if it has no header, add a line of names." * bool(
        numeric
    )


def _named(path: Path, cells: pd.DataFrame, header: int, notes: list[str]) -> pd.DataFrame:
    names, table = cells.loc[header], cells.loc[header + 1 :]
    if header > cells.index[0]:
        notes.append(f"The column names are on line {header}; what is above them is left out.")
    if table.empty:
        raise ValueError(f"{path} has no rows below a line of column names.")
    beyond = (table.loc[:, names[names != ""].index[-1] :].iloc[:, 1:] != "").any(axis=1)
    if beyond.all() and names.iloc[0] and (names == "").sum() == 1:
        names = names.shift(fill_value="")  # R names every column but the first
    elif beyond.any():
        raise ValueError(
            f"{path}, line {beyond.idxmax()} has more cells than line {header} has names."
        )
    named = [name or f"Unnamed: {place}" for place, name in enumerate(names)]
    if twice := [name for name, count in Counter(named).items() if count > 1]:
        raise ValueError(f"{path} has two columns named {twice[0]!r}.{_no_header(named)}")
    if (again := (table == names).all(axis=1)).any():
        notes.append(f"Line {again.idxmax()} repeats the column names, and is left out.")
    used = (names != "").to_numpy() | (table != "").any().to_numpy()
    return table[~again].set_axis(named, axis=1).loc[:, used]


def _below_names(
    path: Path, cells: pd.DataFrame, wanted: Sequence[str], notes: list[str]
) -> pd.DataFrame:
    cells = _stripped(cells)
    cells = cells[(cells != "").any(axis=1)]
    if cells.empty:
        raise ValueError(f"Cannot read the table {path}: it is empty.")
    return _named(path, cells, _header(cells, wanted), notes)


def _from_long_text(
    path: Path, reading: Reading, wanted: Sequence[str], as_text: Sequence[str], notes: list[str]
) -> tuple[pd.DataFrame, str]:
    """The first lines are read as any file's are, and say how to read the others."""
    encoding, start = reading.encoding or "utf-8", _first_bytes(path, _HEAD_BYTES)
    text = start[: start.rindex(b"\n")].decode(encoding).lstrip("\ufeff")
    (cells, separator), own_notes = _from_text(text), list[str]()
    head = _below_names(path, cells, wanted, own_notes)
    folded_names = {name.casefold() for name in as_text}
    kept = [name for name in head if reading.decimal == "," or name.casefold() in folded_names]
    body = read_body(path, head, separator, encoding, kept)
    words = list(body.select_dtypes(exclude=float))
    body[words] = _stripped(body[words]).to_numpy()
    if (body.loc[head.index, words] != head[words]).any(axis=None):
        raise ValueError("its quotes are not plain")
    if words and (again := (body[words] == words).all(axis=1)).any():
        raise ValueError(f"line {again.idxmax()} repeats the column names")
    notes += own_notes
    is_filled = (body[words] != "").any(axis=1) | body.drop(columns=words).notna().any(axis=1)
    return body if is_filled.all() else body[is_filled], separator


def read_sheet(
    path: Path,
    reading: Reading,
    wanted: Sequence[str],
    notes: list[str],
    optional: str | None = None,
    as_text: Sequence[str] | None = None,
) -> tuple[pd.DataFrame, str | None]:
    """The cells by line and column name, without empty rows; and a text file's separator.

    They are text, except in Parquet, which has types of its own. If the columns that must stay
    `as_text` are named, a long file's other columns of plain decimals are floats.
    """
    suffix, separator, irregular = path.suffix.lower(), None, ""
    with path.open("rb") as stream:
        is_workbook = stream.read(4) == b"PK\x03\x04" or suffix.startswith(".xls")
    if reading.sheet_name is not None and not is_workbook:
        raise ValueError(f"--sheet-name is for .xlsx files, and {path} is not one.")
    is_long = not is_workbook and suffix != ".parquet" and path.stat().st_size > _LONG_BYTES
    if is_long and as_text is not None:
        try:
            table, separator = _from_long_text(path, reading, wanted, as_text, notes)
            return by_names(table.rename_axis("line"), wanted, optional), separator
        except _UNREADABLE as error:
            irregular = f" A longer file must be regular, and in this one: {str(error)[:200]}."
    try:
        if suffix == ".parquet":
            return by_names(_from_parquet(path), wanted, optional), None
        _check_size(path.stat().st_size)
        if is_workbook:
            cells = _from_workbook(path, reading.sheet_name, notes)
        else:
            cells, separator = _from_text(_text(path, reading.encoding, notes).lstrip("\ufeff"))
        _check_width(cells.shape[1])
    except _UNREADABLE as error:
        why = irregular if isinstance(error, _TooLarge) else ""
        raise ValueError(f"Cannot read the table {path}: {error}.{why}") from error
    lengths, table = cells.notna().sum(axis=1), _below_names(path, cells, wanted, notes)
    if separator and len(short := table.index[lengths[table.index] < table.shape[1]]):
        notes.append(f"{len(short):,} line(s) end early, such as line {short[0]}.")
    return by_names(table.rename_axis("line"), wanted, optional), separator


def by_names(table: pd.DataFrame, wanted: Sequence[str], optional: str | None) -> pd.DataFrame:
    """A `wanted` or `optional` name is given to the one column that has it in another case."""
    for name in {*wanted, optional or ""} - {"", *table.columns}:
        alike = [column for column in table.columns if column.casefold() == name.casefold()]
        if len(alike) == 1 and alike[0] not in wanted:
            table = table.rename(columns={alike[0]: name})
    return table


def require_columns(path: Path | str, table: pd.DataFrame, names: Sequence[str]) -> None:
    if missing := [name for name in names if name not in table]:
        found = f"It has {some(table.columns, 12)}.{_no_header(table.columns)}"
        raise ValueError(f"{path} has no column {missing[0]!r}. {found}")
