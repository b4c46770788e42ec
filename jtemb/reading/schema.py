"""A table's schema: how each column is read, learned once and then used for all tables.

| `kind` | Also keeps |
| number, boolean | the `unit`; and of text, the decimal `mark` and the file's `separator` |
| date | the `order` of day and month, the time `zone`, and the `last_year` of two digits |
| duration | the `first_unit` of 12:30 |
| category | |

A kind that the user named is marked as `given`.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from jtemb.flags import Reading
from jtemb.reading import cells
from jtemb.reading.dates import Dates, in_zone, latest_short_year, parse_dates, parse_durations
from jtemb.reading.kinds import Column, Text, kind_of_dtype

Schema = dict[str, Column]

_NUMERIC = {"number", "boolean", "duration"}
_MOST_UNREAD_WORDS = 3
_YEARS_BETWEEN_CENTURIES = 10


@dataclass
class _Reader:
    text: Text
    source: object
    reading: Reading
    separator: str
    notes: list[str]

    def refuse(self, name: str, marked: np.ndarray, why: str) -> None:
        if marked.any():
            raise ValueError(f"{self.source}, {self.text.place(name, marked)} {why}")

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
        may_be_either = (self.separator != ",") | (abs(point) > abs(comma))
        doubtful = text.is_number & (point != comma) & may_be_either
        for name in schema:
            why = "may have a decimal mark or a thousands separator. Give the mark with --decimal."
            self.refuse(name, doubtful[text.codes[name]], why)
        return ""

    def numbers(self, name: str, how: Column, mark: str) -> np.ndarray:
        text, at, unit = self.text, self.text.codes[name], how.get("unit")
        values, units = text.by_mark[mark or "."][at], text.units[at]
        why = f"is not a number like 1{mark or '.'}5. Mend the cell."
        self.refuse(name, text.is_number[at] & ~np.isfinite(values), why)
        if others := sorted(set(units) - {"", unit}):
            if unit:
                why = f"is in {others[0]}, but the column is in {unit}."
                self.refuse(name, units == others[0], why)
            self.notes.append(f"{text.place(name, units == others[0])} is read without its unit.")
        if how["kind"] == "boolean":
            return np.where(np.isnan(values), text.truths[at], values)
        return np.asarray(values)

    def dates(self, name: str, how: Column, is_new: bool) -> np.ndarray:
        different, places = self.text.different(name)
        last_year = how.setdefault("last_year", latest_short_year())
        dates = Dates(*(part[places] for part in parse_dates(different, last_year)))
        how["order"] = self._order(name, dates, how.get("order"))
        clock = dates.month_first if how["order"] == "mdy" else dates.day_first
        if is_new:
            self._check_century(name, clock, dates.short, last_year)
            how["zone"] = _zone(dates.offset)
        return in_zone(clock, dates.offset, how.get("zone"))

    def _order(self, name: str, dates: Dates, known: str | None) -> str | None:
        """Of day and month: the one that is given, that the cells prove, or that `fit` saw."""
        proofs = {
            "dmy": dates.found & np.isnat(dates.month_first),
            "mdy": dates.found & np.isnat(dates.day_first),
        }
        usual = max(proofs, key=lambda order: proofs[order].sum())
        order = self.reading.date_order or (usual if proofs[usual].any() else known)
        if order is None:
            why = "may have its day or its month first. Give --date-order dmy or mdy."
            self.refuse(name, dates.found & (dates.day_first != dates.month_first), why)
            return None
        why = f"is no date in the column's order, {order}. Mend the cell."
        self.refuse(name, proofs["mdy" if order == "dmy" else "dmy"], why)
        return order

    def _check_century(self, name: str, clock: np.ndarray, short: np.ndarray, last: int) -> None:
        """Years of two digits are in order only if none lies near where the century turns."""
        years = np.where(short, clock.astype("datetime64[Y]").astype(int) + 1970, np.nan)
        if short.any() and np.nanmax(years) - np.nanmin(years) > 100 - _YEARS_BETWEEN_CENTURIES:
            why = f"may be in either century, as in {last} or {last - 100}. Write years in full."
            self.refuse(name, years == np.nanmax(years), why)

    def durations(self, name: str, how: Column) -> np.ndarray:
        different, places = self.text.different(name)
        return np.asarray(parse_durations(different, how.get("first_unit", "hours"))[places])

    def checked(self, name: str, how: Column, values: np.ndarray, is_new: bool) -> np.ndarray:
        at = self.text.codes[name]
        unread = pd.isna(values) & ~self.text.missing[at]
        is_much = is_new or len(set(at[unread])) > _MOST_UNREAD_WORDS
        if is_much and pd.isna(values).all():
            self.refuse(name, unread, f"is no {how['kind']}, and nor is any other cell.")
        if unread.any():
            self.notes.append(
                f"{unread.sum():,} cell(s) are no {how['kind']}, and count as missing, such as "
                f"{self.text.place(name, unread)}."
            )
        return values


def _zone(offsets: np.ndarray) -> float | None:
    """The one farthest ahead, so that a winter's midnight stays on its day."""
    return None if np.isnan(offsets).all() else float(np.nanmax(offsets))


def _from_dtype(column: pd.Series, how: Column, is_new: bool) -> np.ndarray:
    if how["kind"] != "date":
        numbers = column.dt.total_seconds() if column.dtype.kind == "m" else column
        values = numbers.to_numpy(float, na_value=np.nan)
        return np.where(np.isinf(values), np.nan, values) if np.isinf(values).any() else values
    clock = column.dt.tz_localize(None).to_numpy("datetime64[us]")
    if column.dt.tz is None:
        return np.asarray(clock)
    offsets = (clock - column.dt.tz_convert(None).to_numpy()) / np.timedelta64(1, "m")
    if is_new:
        how["zone"] = _zone(offsets)
    return in_zone(clock, offsets, how.get("zone"))


def _is_typed(kind: str | None, of_dtype: str | None) -> bool:
    """Whether a column needs no parsing to be of this kind."""
    return kind is not None and (kind in (of_dtype, "category") or {kind, of_dtype} <= _NUMERIC)


@cache
def _no_text() -> Text:
    """Parsing no cells takes longer than answering a query does."""
    return Text(pd.DataFrame())


def read_columns(
    table: pd.DataFrame,
    schema: dict[str, Any],
    source: object = "The DataFrame",
    reading: Reading = Reading(),
    separator: str = ",",
    notes: list[str] | None = None,
) -> tuple[pd.DataFrame, Schema]:
    """The `schema`'s columns as floats, dates and categories, and the schema that read them.

    A column whose entry is None, or only the name of a kind, is learned from this table.
    """
    table = table[list(schema)].infer_objects()
    given = dict(table.items())
    of_dtype = {name: kind_of_dtype(column) for name, column in given.items()}
    new = {name for name, how in schema.items() if not isinstance(how, dict)}
    kinds = {x: (how or of_dtype[x]) if x in new else how["kind"] for x, how in schema.items()}
    to_parse = [x for x in schema if not _is_typed(kinds[x], of_dtype[x])]
    text = Text(table[to_parse]) if to_parse else _no_text()
    used: Schema = {}
    for name, how in schema.items():
        if name not in new:
            used[name] = dict(how)
            continue
        used[name] = text.learn(name, how) if name in text.codes else {"kind": kinds[name]}
        if how:
            used[name]["given"] = True

    reader = _Reader(text, source, reading, separator, [] if notes is None else notes)
    numeric = {x: used[x] for x in text.codes if used[x]["kind"] in ("number", "boolean")}
    mark, columns = reader.mark(numeric), {}
    for name, how in used.items():
        if how["kind"] == "category":
            columns[name] = given[name].astype("category")
            continue
        if name not in text.codes:
            columns[name] = _from_dtype(given[name], how, name in new)
            continue
        if name in numeric:
            values = reader.numbers(name, how, mark)
            how |= {"mark": mark, "separator": separator}
        elif how["kind"] == "date":
            values = reader.dates(name, how, name in new)
        else:
            values = reader.durations(name, how)
        columns[name] = reader.checked(name, how, values, name in new)
    return pd.DataFrame(columns, table.index, copy=False), used
