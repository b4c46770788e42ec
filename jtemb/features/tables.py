"""`TableFeatures`: a DataFrame with missing values, text, categories and dates to numbers."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from jtemb.core.checks import check_count
from jtemb.core.numerics import AnyArray, Number, namespace
from jtemb.features.outliers import fences, usual_range
from jtemb.reading.cells import MISSING, folded
from jtemb.reading.identifiers import id_column, is_identifier
from jtemb.reading.inputs import check_aligned
from jtemb.reading.items import Items, label_texts
from jtemb.reading.labels import strata_of_labels
from jtemb.reading.own import is_files, read, values_of
from jtemb.reading.schema import read_columns
from jtemb.reading.sheets import require_columns
from jtemb.reading.tables import as_table
from jtemb.run import scratch

_MOST_UNKNOWN = 1 / 3
_FEWEST_FAR = 3
_ROWS_AT_ONCE = 2**14
_SIDES = ("is far below", "is far above")


def _as_frame(X: Any, names: Any = None, wanted: Any = ()) -> pd.DataFrame:
    if not isinstance(X, pd.DataFrame) or X.empty:
        least = 2 if names is None else 1
        X = check_array(X, dtype=None, ensure_all_finite=False, ensure_min_samples=least)
        if names is not None and X.shape[1] != len(names):
            raise ValueError(
                f"X has {X.shape[1]} features, but TableFeatures is expecting {len(names)} "
                "features as input."
            )
        X = pd.DataFrame(X, columns=names)
    return as_table(X, wanted)


def _spellings(cells: pd.Series) -> tuple[pd.Series, pd.Series, pd.Series]:
    """Of each category, and last of a missing cell: as written, `folded`, and in its plain form.

    Plainly, missing cells are the category "", and a whole number is the same as 3, 3.0 and 03.
    """
    written = pd.Series([*label_texts(cells.cat.categories), ""], dtype=object).str.strip()
    text = folded(written)
    plain = text.str.replace(r"^(-?)0*([0-9]+)(\.0)?$", r"\1\2", regex=True).str.rstrip(".")
    return written, text, plain.mask(text.isin(MISSING), "")


def category_words(cells: pd.Series, known: Sequence[str] = ()) -> np.ndarray:
    """Each cell in the fullest of its spellings that is `known`, or else in its plain form."""
    written, text, plain = (x.to_numpy(object) for x in _spellings(cells))
    known_texts = set(known)
    words = [
        next((x for x in own if x in known_texts), own[-1])
        for own in zip(written, text, plain, strict=True)
    ]
    return np.array(words, object)[cells.cat.codes]


def _codes_apart(cells: pd.Series) -> list[str]:
    """Codes with one plain form that are each in use: Aa and aa, 01 and 1, NA and ""."""
    written, _, plain = _spellings(cells)
    counts = np.bincount(cells.cat.codes.to_numpy(int) % len(written), minlength=len(written))
    is_code = ((written.str.len() <= 2) | written.str.isdecimal()) & (counts > 1)
    codes = pd.DataFrame({"written": written, "plain": plain})[is_code].drop_duplicates()
    return list(codes["written"][codes["plain"].duplicated(keep=False)])


def _parts(name: str, cells: pd.Series) -> dict[str, pd.Series]:
    """A date is its days since 1970, and its place in the year, the month, the week and the day."""
    if cells.dtype.kind != "M":
        return {name: cells}
    days, dates = (cells - pd.Timestamp(0)) / pd.Timedelta(days=1), cells.dt
    parts = {
        name: days,
        f"{name}: weekend": (dates.day_of_week >= 5).astype(float).where(cells.notna()),
    }
    turns = {"year": dates.day_of_year / 365.25, "month": (dates.day - 1) / dates.days_in_month}
    for cycle, turn in (turns | {"week": dates.day_of_week / 7, "day": days % 1}).items():
        parts |= {f"{name}: {cycle} {f.__name__}": f(2 * np.pi * turn) for f in (np.sin, np.cos)}
    return parts


def _far(values: np.ndarray, how: dict[str, Any]) -> np.ndarray:
    """(2, n): whether each is below the lower fence, and above the upper."""
    return np.array([values < how["fences"][0], values > how["fences"][1]])


def encode_numbers(
    values: AnyArray, fill: Number, usual: Sequence[Number], fences: Sequence[Number]
) -> AnyArray:
    """Along a new last axis: each number filled and clipped, and if it is missing, low or high."""
    xp = namespace(values)
    missing, low, high = xp.isnan(values), values < fences[0], values > fences[1]
    filled = xp.where(missing, fill, values)
    numbers = xp.where(low | high, xp.clip(filled, usual[0], usual[1]), filled)
    return xp.stack([numbers, missing, low, high], axis=-1)


def kept_parts(how: dict[str, Any]) -> np.ndarray:
    """Which of the four parts of `encode_numbers` a column uses."""
    return np.flatnonzero([True, how["marked"], *how["far"]])


def _encoded(how: dict[str, Any], values: np.ndarray) -> np.ndarray:
    if "categories" in how:
        places = pd.Index(how["categories"]).get_indexer(values)
        return np.asarray(places[:, None] == np.arange(len(how["categories"])))
    numbers = encode_numbers(values, how["fill"], how["usual"], how["fences"])
    return np.asarray(numbers[:, kept_parts(how)])


@dataclass(frozen=True, eq=False)
class Parsed:
    """Each column in use, with its encoding and its words or numbers; and the reader's notes."""

    columns: list[tuple[str, dict[str, Any], np.ndarray]]
    notes: list[str]


@dataclass(eq=False, repr=False)
class TableFeatures(TransformerMixin, BaseEstimator):
    """Turn a table into numbers, with nothing missing. Later tables are matched by column name.

    Each column's kind and unit are learned at `fit`. A missing number becomes the column's median,
    and a rare wild one, such as -9999, the edge of the usual range; a column of 0 and 1 marks each.
    Text becomes such a column for each common value, and a date its time and its cycles.
    Identifiers, constant columns and free text are left out.

    Args:
        max_categories: the most values of one column that get a column of their own.
        min_count: the fewest rows that must share such a value. No rarer text is kept.

    Attributes:
        columns_: for each column in use, a dict of its `categories`, or of its `fill`, whether
            it is `marked`, its `usual` range, its `fences`, and which `far` sides are marked.
            `late` lists the categories that `jtemb.add` brought.
        left_out_: for each other column, the reason.
    """

    max_categories: int = 256
    _: KW_ONLY
    min_count: int = 2

    def fit(self, X: Any, y: Any = None) -> Self:
        """`y` only tells a column that counts the rows from one that counts days."""
        check_count("max_categories", self.max_categories)
        check_count("min_count", self.min_count)
        check_aligned(getattr(X, "index", None), y=y)
        if isinstance(X := read(X, thumbnails=False) if is_files(X) else X, Items):
            frame, layout, order = X.values, X.layout, sorted(X.values)
        else:
            table = _as_frame(X)
            frame, schema = read_columns(table, dict.fromkeys(order := list(table)))
            layout = {"kind": "table", "label": None, "id": id_column(table), "columns": schema}
        strata, kinds = strata_of_labels(y), layout["columns"]
        self.columns_, self.left_out_, used = dict[str, Any](), dict[str, str](), {}
        for name in order:
            is_given = kinds[name].get("given", False)
            counted = (
                kinds[name]["kind"] == "number" and not is_given and frame[name].notna().to_numpy()
            )
            if np.any(counted) and is_identifier(
                name, frame[name].to_numpy()[counted], strata if strata is None else strata[counted]
            ):
                self.left_out_[name] = "an identifier"
                continue
            learned = {
                part: self._learn(cells) for part, cells in _parts(name, frame[name]).items()
            }
            if isinstance(learned[name], str) and is_given:
                raise ValueError(
                    f"--column cannot make an input of {name!r}: it is {learned[name]}."
                )
            if isinstance(learned[name], str):
                self.left_out_[name] = learned[name]
                continue
            self.columns_ |= {part: how for part, how in learned.items() if isinstance(how, dict)}
            used[name] = kinds[name]
        if not used:
            reasons = "".join(
                f" {name!r} is {why}." for name, why in list(self.left_out_.items())[:4]
            )
            raise ValueError(f"The table has no column of numbers or categories to use.{reasons}")
        # Later tables need only the columns that are used.
        self.layout_, self.n_features_in_ = layout | {"columns": used}, frame.shape[1]
        self.feature_names_in_ = frame.columns.to_numpy(object)
        return self

    def _learn(self, cells: pd.Series) -> Any:
        """How to encode the column, or why it is left out."""
        if isinstance(cells.dtype, pd.CategoricalDtype):
            counts = (
                pd.Series(category_words(cells, _codes_apart(cells))).value_counts().sort_index()
            )
            common = counts[counts >= self.min_count].sort_values(ascending=False, kind="stable")[
                : self.max_categories
            ]
            if len(counts) == 1 or common.sum() < len(cells) / 2:
                return "constant" if len(counts) == 1 else "text, with too many values"
            return {"categories": sorted(common.index)}
        known = cells.dropna().to_numpy()
        if len(known) == 0 or (len(known) == len(cells) and np.ptp(known) == 0):
            return "constant" if len(known) else "empty"
        how = {"fill": float(np.median(known)), "marked": len(known) < len(cells)}
        how |= {"usual": usual_range(known).tolist(), "fences": fences(known).tolist()}
        # Several far values may be what tells a rare class.
        return how | {"far": (_far(known, how).sum(axis=1) >= _FEWEST_FAR).tolist()}

    def parse(self, X: Any) -> Parsed:
        """`transform`, `strangeness` and `notes` all take this, in place of parsing `X` again."""
        check_is_fitted(self, "columns_")
        if isinstance(X, Parsed):
            return X
        schema, found = self.layout_["columns"], Parsed([], [])
        table = _as_frame(values_of(X, self.layout_), self.feature_names_in_, list(schema))
        require_columns("X", table, list(schema))
        frame = read_columns(table, schema, notes=found.notes)[0]
        parts = {
            part: x for name, cells in frame.items() for part, x in _parts(name, cells).items()
        }
        for name, how in self.columns_.items():
            if "categories" in how:
                found.columns.append((name, how, category_words(parts[name], how["categories"])))
            else:
                found.columns.append((name, how, parts[name].to_numpy()))
        return found

    def transform(self, X: Any) -> np.ndarray:
        columns, out = self.parse(X).columns, None
        n_rows = len(columns[0][2])
        for start in range(0, n_rows, _ROWS_AT_ONCE):
            place = slice(start, start + _ROWS_AT_ONCE)
            block = np.column_stack([_encoded(how, values[place]) for _, how, values in columns])
            out = scratch.with_block(out, n_rows, place, block.astype(float, copy=False))
        return np.asarray(out)

    def strangeness(self, X: Any) -> np.ndarray:
        """Over 1 where `transform` hides much: a wild cell, or a third that fit never met."""
        wild, unknown = 0.0, 0
        for _, how, values in self.parse(X).columns:
            if "categories" in how:
                unknown += pd.Index(how["categories"]).get_indexer(values) < 0
                continue
            unknown += np.isnan(values) * (not how["marked"])
            excess = (
                abs(values - values.clip(*how["usual"])) / (how["fences"][1] - how["usual"][1])
                if np.isfinite(how["fences"][1])
                else 0
            )
            wild = np.fmax(wild, excess * ~_far(values, how)[how["far"]].any(axis=0))
        hidden = np.maximum(wild, unknown / (_MOST_UNKNOWN * len(self.columns_)))
        return np.where(hidden > 1, hidden, 0)

    def notes(self, X: Any) -> list[str]:
        """What `transform` changes in this table. Rows are counted from 1."""
        parsed = self.parse(X)
        notes, filled = list(parsed.notes), {}
        for name, how, values in parsed.columns:
            if "categories" in how:
                if len(others := values[pd.Index(how["categories"]).get_indexer(values) < 0]):
                    notes.append(
                        f"Column {name!r} has {len(others):,} value(s) that fit saw seldom or "
                        f"never, such as {others[0] or '(empty)'!r}. They count as no category."
                    )
                continue
            if name in self.layout_["columns"] and (count := int(np.isnan(values).sum())):
                filled[name] = count
            if len(wild := np.flatnonzero(_far(values, how).any(axis=0))):
                more = f", as are {len(wild) - 1:,} more" if len(wild) > 1 else ""
                notes.append(
                    f"Row {wild[0] + 1}, column {name!r}: {values[wild[0]]:g} is far outside the "
                    f"usual range{more}. It counts as that range's edge."
                )
        if filled:
            most = sorted(filled, key=filled.__getitem__, reverse=True)[:4]
            where = ", ".join(f"{filled[name]:,} in {name!r}" for name in most)
            total = sum(filled.values())
            notes.append(f"Filled {total:,} missing cell(s) from the training rows: {where}.")
        return notes

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self, "columns_")
        names = []
        for name, how in self.columns_.items():
            if "categories" in how:
                names += [f"{name}={value}" for value in how["categories"]]
            else:
                marks = compress(("is missing", *_SIDES), (how["marked"], *how["far"]))
                names += [name, *(f"{name} {mark}" for mark in marks)]
        return np.array(names, object)

    def sources(self) -> np.ndarray:
        """For each column that `transform` gives, the name of the table's column behind it."""
        names: list[str] = []
        for name, how in self.columns_.items():
            count = len(how["categories"] if "categories" in how else kept_parts(how))
            names += [name if name in self.layout_["columns"] else name.rpartition(": ")[0]] * count
        return np.array(names, object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


def is_untidy(X: Any) -> bool:
    """Whether `X` is a DataFrame with more than numbers and gaps, and so needs `TableFeatures`."""
    if not isinstance(X, pd.DataFrame) or X.empty:
        return False
    words = (cells.dropna() for _, cells in X.items() if cells.dtype.kind not in "biufc")
    return any(
        x.dtype.kind in "mM" or x.dtype == "category" or pd.to_numeric(x, "coerce").isna().any()
        for x in words
    )
