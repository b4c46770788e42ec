"""A table's schema: each column's kind, unit and marks, learned once and then used for all tables.

A column is a dict with its `kind`: "number" (and its `unit`), "boolean", "date" (and the `order` of
day and month, if that was seen), "duration" or "category". A column of text also keeps the `mark`
of its decimals, and the `separator` of the file that it was in.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jtemb.flags import Reading
from jtemb.reading import cells
from jtemb.reading.dates import parse_dates, parse_durations
from jtemb.reading.items import texts

Schema = dict[str, dict[str, Any]]

_WITH_UNIT = r"^([+-]?[0-9][0-9., ]*?) ?([a-z\u03bc°][a-z/23]{0,5})$"
_TRUTHS = dict.fromkeys(["true", "yes", "y", "t", "wahr", "vrai", "verdadero"], 1.0)
_TRUTHS |= dict.fromkeys(["false", "no", "n", "f", "falsch", "faux", "falso"], 0.0)
_DTYPES = {
    "b": "boolean",
    "i": "number",
    "u": "number",
    "f": "number",
    "M": "date",
    "m": "duration",
}
_MOST_UNREAD_WORDS = 3


def _kind_of(column: pd.Series) -> str | None:
    """What its dtype says, or None for text."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "category"
    # A float cannot tell such whole numbers apart, and no quantity needs their digits.
    if column.dtype.kind in "iu" and (column.abs() > 2**53).any():
        return "category"
    return _DTYPES.get(column.dtype.kind)


class _Text:
    """Some columns' different cells, each parsed once in every way."""

    def __init__(self, table: pd.DataFrame) -> None:
        given = table.astype(object).where(table.notna(), "").to_numpy(object).ravel()
        codes, different = pd.factorize(texts(given))
        self.table, self.text = table, cells.folded(pd.Series(different))
        self.codes = dict(zip(table.columns, codes.reshape(table.shape).T, strict=True))
        self.missing = self.text.isin(cells.MISSING).to_numpy()
        parts = (
            self.text[~cells.looks_numeric(self.text)]
            .str.extract(_WITH_UNIT)
            .reindex(self.text.index)
        )
        self.bare = parts[0].fillna(self.text).astype(str)
        self.by_mark = {x: cells.parse_numbers(self.bare, x).to_numpy() for x in cells.MARKS}
        self.is_number = ~np.isnan(np.fmax(*self.by_mark.values()))
        self.is_worded = parts[1].notna().to_numpy()
        signs = self.text.str.extract("([$€£¥])")[0]
        units = np.where(self.is_worded, parts[1], np.where(signs.notna(), signs, ""))
        self.units = np.where(self.is_number, units, "")
        self.is_code = self.text.str.fullmatch(r"0\d+|\d{16,}").to_numpy()
        self.truths = self.text.map(_TRUTHS).to_numpy(float)

    @cached_property
    def dates(self) -> np.ndarray:
        return np.asarray(parse_dates(self.text).to_numpy())

    @cached_property
    def seconds(self) -> np.ndarray:
        return np.asarray(parse_durations(self.text).to_numpy(float))

    def learn(self, name: str) -> dict[str, Any]:
        at = self.codes[name][~self.missing[self.codes[name]]]
        words, numbers = ~np.isnan(self.truths[at]), self.is_number[at]
        if words.any() and (words | np.isin(self.by_mark["."][at], (0, 1))).all():
            return {"kind": "boolean"}
        # 03.2024 is a number too, and a month only if all are, and one has its zero.
        dated = ~np.isnat(self.dates[at]).all(axis=1)
        months = dated.all() and self.text.iloc[at].str.match("0").any()
        if dated.any() and cells.mostly(at, dated) and (months or not numbers[dated].all()):
            return {"kind": "date"}
        if (
            (timed := ~np.isnan(self.seconds[at])).any()
            and cells.mostly(at, timed)
            and not numbers[timed].all()
        ):
            return {"kind": "duration"}
        units, counts = np.unique(self.units[at][self.units[at] != ""], return_counts=True)
        unit = units[counts.argmax()] if 2 * counts.max(initial=0) >= max(1, numbers.sum()) else ""
        readable = numbers & (~self.is_worded[at] | (self.units[at] == unit))
        is_number = cells.mostly(at, readable) and not self.is_code[at].any()
        return {"kind": "number", "unit": unit} if is_number else {"kind": "category"}

    def place(self, name: str, marked: np.ndarray) -> str:
        row = marked[self.codes[name]].argmax()
        where = f"{self.table.index.name or 'row'} {self.table.index[row]}"
        return f"{where}, column {name!r}: {self.table[name].iloc[row]!r}"

    def any(self, name: str, marked: np.ndarray) -> bool:
        return bool(marked[self.codes[name]].any())


@dataclass
class _Reader:
    text: _Text
    source: Any
    reading: Reading
    separator: str
    notes: list[str]

    def mark(self, schema: Schema) -> str:
        """The decimal mark that is given, or that the cells prove, or that was there at `fit`."""
        text, (point, comma) = self.text, self.text.by_mark.values()
        used = np.zeros(len(point), bool)
        for name in schema:
            used[text.codes[name]] = True
        votes = [np.sum(used & np.isnan(x) & text.is_number) for x in (comma, point)]
        if self.reading.decimal or any(votes):
            return self.reading.decimal or cells.MARKS[int(votes[1] > votes[0])]
        for how in schema.values():
            if how.get("mark") and how["separator"] == self.separator:
                return str(how["mark"])
        # 1.234 has a point in a file of commas, and may be either in any other.
        doubtful = (
            text.is_number
            & (point != comma)
            & ((self.separator != ",") | (abs(point) > abs(comma)))
        )
        for name in schema:
            if text.any(name, doubtful):
                raise ValueError(
                    f"{self.source}, {text.place(name, doubtful)} may have a decimal mark or a "
                    "thousands separator. Give the decimal mark with --decimal."
                )
        return ""

    def numbers(self, name: str, how: dict[str, Any], mark: str) -> np.ndarray:
        text, at, unit = self.text, self.text.codes[name], how.get("unit")
        values, units = text.by_mark[mark or "."][at], text.units[at]
        if (wrong := text.is_number[at] & ~np.isfinite(values)).any():
            place = self.text.place(name, np.isin(np.arange(len(text.text)), at[wrong]))
            raise ValueError(
                f"{self.source}, {place} is not a number like 1{mark or '.'}5. Mend the cell."
            )
        if others := sorted(set(units) - {"", unit}):
            place = text.place(name, text.units == others[0])
            if unit:
                raise ValueError(
                    f"{self.source}, {place} is in {others[0]}, but the column is in {unit}."
                )
            self.notes.append(f"{place} is read without its unit.")
        return (
            np.where(np.isnan(values), text.truths[at], values)
            if how["kind"] == "boolean"
            else values
        )

    def dates(self, name: str, how: dict[str, Any]) -> np.ndarray:
        both = self.text.dates[self.text.codes[name]]
        proven = np.isnat(both[:, ::-1]) & ~np.isnat(both)
        order = self.reading.date_order or how.get("order")
        if proven.any() and not self.reading.date_order:
            order = ("dmy", "mdy")[proven.sum(axis=0).argmax()]
        doubtful = ~np.isnat(self.text.dates).any(axis=1) & (
            self.text.dates[:, 0] != self.text.dates[:, 1]
        )
        if not order and self.text.any(name, doubtful):
            raise ValueError(
                f"{self.source}, {self.text.place(name, doubtful)} may have its day or its month "
                "first. Give --date-order dmy or mdy, or write dates as 2024-12-31."
            )
        how["order"] = order
        return np.asarray(both[:, int(order == "mdy")])

    def checked(self, name: str, how: dict[str, Any], values: np.ndarray) -> np.ndarray:
        at, unread = self.text.codes[name], np.zeros(len(self.text.text), bool)
        unread[at[pd.isna(values) & ~self.text.missing[at]]] = True
        if unread.sum() > _MOST_UNREAD_WORDS and pd.isna(values).all():
            place = self.text.place(name, unread)
            raise ValueError(
                f"{self.source}, {place} is no {how['kind']}, and nor is any other cell."
            )
        if unread.any():
            self.notes.append(
                f"{unread[at].sum():,} cell(s) are no {how['kind']}, and count as missing, such as "
                f"{self.text.place(name, unread)}."
            )
        return values


def _from_dtype(column: pd.Series, kind: str) -> Any:
    if kind == "date":
        return column.dt.tz_localize(None).to_numpy("datetime64[us]")
    numbers = column.dt.total_seconds() if column.dtype.kind == "m" else column
    values = numbers.to_numpy(float, na_value=np.nan)
    return np.where(np.isfinite(values), values, np.nan)


def read_columns(
    table: pd.DataFrame,
    schema: dict[str, Any],
    source: Any = "The DataFrame",
    reading: Reading = Reading(),
    separator: str = ",",
    notes: list[str] | None = None,
) -> tuple[pd.DataFrame, Schema]:
    """The `schema`'s columns as floats, dates and categories, and the schema that read them.

    A column whose entry is None is learned from this table.
    """
    table = table[list(schema)].infer_objects()
    found = {name: _kind_of(column) for name, column in table.items()}
    given = {
        name: how or ({"kind": found[name]} if found[name] else None)
        for name, how in schema.items()
    }

    def is_ready(name: str) -> bool:
        kind, numeric = (given[name] or {}).get("kind"), ("number", "boolean", "duration")
        return kind is not None and (
            kind in (found[name], "category") or {kind, found[name]} <= set(numeric)
        )

    text = _Text(table[[name for name in schema if not is_ready(name)]])
    used = {name: dict(how or text.learn(name)) for name, how in given.items()}
    reader = _Reader(text, source, reading, separator, [] if notes is None else notes)
    numeric = {
        name: used[name] for name in text.codes if used[name]["kind"] in ("number", "boolean")
    }
    mark, columns = reader.mark(numeric), {}
    for name, how in used.items():
        if how["kind"] == "category":
            columns[name] = table[name].astype("category")
        elif name not in text.codes:
            columns[name] = _from_dtype(table[name], how["kind"])
        elif name in numeric:
            columns[name] = reader.checked(name, how, reader.numbers(name, how, mark))
            how |= {"mark": mark, "separator": separator}
        else:
            values = (
                reader.dates(name, how) if how["kind"] == "date" else text.seconds[text.codes[name]]
            )
            columns[name] = reader.checked(name, how, values)
    return pd.DataFrame(columns, table.index), used


def rough_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """The columns that are half numbers or more, under whichever mark reads more of the cells."""
    text = _Text(table)
    values = min(text.by_mark.values(), key=lambda values: np.isnan(values).sum())
    numbers = pd.DataFrame({name: values[at] for name, at in text.codes.items()}, table.index)
    return numbers.loc[:, numbers.notna().mean() >= 0.5]
