"""What a table's different cells say, and so what kind of column each one of them makes."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jtemb.reading import cells
from jtemb.reading.dates import first_unit, latest_short_year, parse_dates, parse_durations
from jtemb.reading.items import texts

Column = dict[str, Any]

_WITH_UNIT = r"^([+-]?[0-9][0-9., ]*?) ?([a-z\u03bc°][a-z/23]{0,5})$"
# The words for true and for false, in each way of saying them.
_TRUTHS = (
    (("true", "t"), ("false", "f")),
    (("yes", "y"), ("no", "n")),
    (("wahr",), ("falsch",)),
    (("vrai",), ("faux",)),
    (("verdadero",), ("falso",)),
)
_VALUE_OF = {word: 1.0 - side for way in _TRUTHS for side in (0, 1) for word in way[side]}
_WAY_OF = {word: n for n, way in enumerate(_TRUTHS) for side in way for word in side}
_SHORTEST_CODE = 3
_CELLS_TRIED = 200
_DTYPES = {"b": "boolean", "M": "date", "m": "duration"} | dict.fromkeys("iuf", "number")


def kind_of_dtype(column: pd.Series) -> str | None:
    """None for text."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "category"
    # A float cannot tell such whole numbers apart, and no quantity needs their digits.
    if column.dtype.kind in "iu" and (column.abs() > 2**53).sum() > column.count() / 2:
        return "category"
    return _DTYPES.get(column.dtype.kind)


class Text:
    """Some columns' different cells, each parsed once. `codes` has each column's cells' numbers."""

    def __init__(self, table: pd.DataFrame) -> None:
        given = table.to_numpy(object).ravel()
        codes, different = pd.factorize(texts(np.where(pd.isna(given), "", given)))
        self.table, self.text = table, cells.folded(pd.Series(different))
        self.codes = dict(zip(table.columns, codes.reshape(table.shape).T, strict=True))
        self.missing = self.text.isin(cells.MISSING).to_numpy()
        self.by_mark = {
            x: cells.parse_numbers(self.text, x).to_numpy(copy=True) for x in cells.MARKS
        }
        words = self.text[np.isnan(np.fmax(*self.by_mark.values()))]
        with_unit = words.str.extract(_WITH_UNIT).dropna()
        for mark, values in self.by_mark.items():
            values[with_unit.index] = cells.parse_numbers(with_unit[0], mark)
        self.is_number = ~np.isnan(np.fmax(*self.by_mark.values()))
        self.is_worded = np.isin(np.arange(len(self.text)), with_unit.index)
        self.units = np.full(len(self.text), "", object)
        signs = self.text[self.text.str.contains("[$€£¥]")].str.extract("([$€£¥])")[0]
        self.units[signs.index], self.units[with_unit.index] = signs, with_unit[1]
        self.units[~self.is_number] = ""
        self.truths = self.text.map(_VALUE_OF).to_numpy(float)

    @cached_property
    def _ways(self) -> np.ndarray:
        return self.text.map(_WAY_OF).fillna(-1).to_numpy(int)

    @cached_property
    def _n_digits(self) -> np.ndarray:
        """0 for a cell that holds anything else."""
        return np.where(self.text.str.fullmatch("[0-9]+"), self.text.str.len(), 0)

    @cached_property
    def _has_zero(self) -> np.ndarray:
        return self.text.str.match("0[0-9]").to_numpy(bool)

    def different(self, name: str) -> tuple[pd.Series, np.ndarray]:
        """A column's different cells, and each row's place among them."""
        codes, places = np.unique(self.codes[name], return_inverse=True)
        return self.text.iloc[codes].reset_index(drop=True), places

    def learn(self, name: str, kind: str | None = None) -> Column:
        """How to read the column, as this `kind` if one is given."""
        at = self.codes[name][~self.missing[self.codes[name]]]
        kind = kind or self._kind(at)
        if kind == "number":
            return {"kind": kind, "unit": self._unit(at)}
        if kind == "duration":
            return {"kind": kind, "first_unit": first_unit(self.different(name)[0])}
        return {"kind": kind}

    def _kind(self, at: np.ndarray) -> str:
        """Of the cells that are not missing."""
        if self._are_truths(at):
            return "boolean"
        numbers = self.is_number[at] & (~self.is_worded[at] | (self.units[at] == self._unit(at)))
        if not cells.mostly(at, numbers):
            return self._kind_of_words(at)
        # 03.2024 is a number too, and a month only if all are, and one has its zero.
        if self._has_zero[at].any() and self.text.iloc[at].str.fullmatch(r"\d\d\.[12]\d{3}").all():
            return "date"
        return "category" if self._are_codes(at[numbers]) else "number"

    def _kind_of_words(self, at: np.ndarray) -> str:
        tried = at[:: 1 + len(at) // _CELLS_TRIED]
        words = self.text.iloc[tried]
        is_bare = self.is_number[tried] & ~self.is_worded[tried]
        if not words[~is_bare].str.contains(r"\d").any():
            return "category"
        dated = parse_dates(words, latest_short_year()).found & ~is_bare
        if dated.any() and cells.mostly(tried, dated):
            return "date"
        timed = ~np.isnan(parse_durations(words))
        return "duration" if timed.any() and cells.mostly(tried, timed) else "category"

    def _are_truths(self, at: np.ndarray) -> bool:
        """Whether all cells but one say yes or no in one way. F, N and T are three codes."""
        ways = self._ways[at]
        n_alike = np.bincount(ways[ways >= 0], minlength=1).max()
        return bool(n_alike > len(at) / 2 and n_alike >= len(at) - 1)

    def _are_codes(self, at: np.ndarray) -> bool:
        """Digits too many for a float, or repeated ones that zeros pad to one width."""
        widths = self._n_digits[at]
        if np.sum(widths > 15) > len(at) / 2:
            return True
        is_padded = self._has_zero[at].sum() > 1 and widths.min() == widths.max() >= _SHORTEST_CODE
        return bool(is_padded and len(np.unique(at)) <= len(at) / 2)

    def _unit(self, at: np.ndarray) -> str:
        """The one that half of the numbers have, or none."""
        units, counts = np.unique(self.units[at][self.units[at] != ""], return_counts=True)
        is_common = 2 * counts.max(initial=0) >= max(1, self.is_number[at].sum())
        return str(units[counts.argmax()]) if is_common else ""

    def place(self, name: str, marked: np.ndarray) -> str:
        """The first of a column's `marked` rows, for a message."""
        row = marked.argmax()
        where = f"{self.table.index.name or 'row'} {self.table.index[row]}"
        return f"{where}, column {name!r}: {self.table[name].iloc[row]!r}"


def rough_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """The columns that are half numbers or more, under whichever mark reads more of the cells."""
    text = Text(table.select_dtypes(exclude=float))
    values = min(text.by_mark.values(), key=lambda values: np.isnan(values).sum())
    columns = {x: values[text.codes[x]] if x in text.codes else table[x] for x in table}
    numbers = pd.DataFrame(columns, table.index, copy=False)
    return numbers.loc[:, numbers.notna().mean() >= 0.5]
