"""`TableFeatures`: a DataFrame with missing values, text and categories to numbers."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jtemb.core.checks import check_count
from jtemb.data.cells import MISSING, folded, mostly_numbers, parse_numbers
from jtemb.data.identifiers import is_identifier
from jtemb.data.own import values_and_layout, values_of
from jtemb.features.outliers import fences, usual_range

_MOST_UNKNOWN = 1 / 3


def _as_frame(X: Any, names: Any = None) -> pd.DataFrame:
    if np.ndim(X) != 2 or len(X) == 0:
        raise ValueError(f"Expected a table with rows and columns, got shape {np.shape(X)}.")
    if not isinstance(X, pd.DataFrame):
        if names is not None and np.shape(X)[1] != len(names):
            raise ValueError(f"X has {np.shape(X)[1]} columns, and at fit it had {len(names)}.")
        X = pd.DataFrame(X, columns=names)
    frame = X.rename(columns=str).infer_objects()
    if frame.columns.has_duplicates:
        raise ValueError(f"Two columns are named {frame.columns[frame.columns.duplicated()][0]!r}.")
    return frame


def _holds_numbers(cells: pd.Series) -> bool:
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return False
    if pd.api.types.is_numeric_dtype(cells):
        return True
    text = folded(cells)
    return mostly_numbers(text, parse_numbers(text, ".").notna())


def _numbers(cells: pd.Series) -> np.ndarray:
    if not pd.api.types.is_numeric_dtype(cells):
        cells = parse_numbers(folded(cells), ".")
    values = cells.to_numpy(float, na_value=np.nan)
    return np.asarray(np.where(np.isfinite(values), values, np.nan))


def _words(cells: pd.Series, known: Any = ()) -> pd.Series:
    """Missing cells are the category "". A whole number is one category as 3 and as 3.0."""
    text = folded(cells)
    plain = text.str.replace(r"^(-?[0-9]+)\.0$", r"\1", regex=True).str.rstrip(".")
    plain = plain.mask(text.isin(MISSING), "")
    return text.where(text.isin(known), plain)


@dataclass(eq=False, repr=False)
class TableFeatures(TransformerMixin, BaseEstimator):
    """Turn a table into numbers, with nothing missing. Later tables are matched by column name.

    A missing number becomes the column's median, with a column that marks it. A rare wild one,
    such as -9999, moves to the edge of the usual range. Text becomes a column of 0 and 1 for each
    common value. Identifiers, constant columns and free text are left out.

    Args:
        max_categories: the most values of one column that get a column of their own.

    Attributes:
        columns_: for each column in use, a dict of its `categories`, or of its `fill`, whether
            it is `marked`, its `usual` range and its `fences`.
        left_out_: for each other column, the reason.
    """

    max_categories: int = 32

    def fit(self, X: Any, y: Any = None) -> Self:
        check_count("max_categories", self.max_categories)
        X, layout = values_and_layout(X)
        frame = _as_frame(X)
        learned = {
            name: self._of_numbers(name, _numbers(cells))
            if _holds_numbers(cells)
            else self._of_text(_words(cells))
            for name, cells in frame.items()
        }
        left_out = {name: why for name, why in learned.items() if isinstance(why, str)}
        if len(left_out) == len(learned):
            reasons = "".join(f" {name!r} is {why}." for name, why in list(left_out.items())[:4])
            raise ValueError(f"The table has no column of numbers or categories to use.{reasons}")
        self.columns_ = {name: how for name, how in learned.items() if isinstance(how, dict)}
        self.left_out_, self.n_features_in_ = left_out, frame.shape[1]
        self.feature_names_in_ = frame.columns.to_numpy(object)
        # Later files need only the columns that are used.
        kinds = {name: () if "categories" in how else None for name, how in self.columns_.items()}
        self.layout_ = {"label": None, **layout, "kind": "table", "columns": kinds}
        return self

    def _of_numbers(self, name: str, values: np.ndarray) -> dict[str, Any] | str:
        known = values[~np.isnan(values)]
        if len(known) == 0:
            return "empty"
        if len(known) == len(values) and np.ptp(known) == 0:
            return "constant"
        if is_identifier(name, known):
            return "an identifier"
        return {
            "fill": float(np.median(known)),
            "marked": len(known) < len(values),
            "usual": usual_range(known).tolist(),
            "fences": fences(known).tolist(),
        }

    def _of_text(self, words: pd.Series) -> dict[str, Any] | str:
        counts = words.value_counts().sort_index().sort_values(ascending=False, kind="stable")
        if len(counts) == 1:
            return "constant"
        common = counts[counts > 1][: self.max_categories]
        if common.sum() < len(words) / 2:
            return "text, with too many values"
        return {"categories": sorted(common.index)}

    def _read(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self, "columns_")
        frame = _as_frame(values_of(X, self.layout_), self.feature_names_in_)
        if lacking := [name for name in self.columns_ if name not in frame]:
            raise ValueError(f"X has no column {lacking[0]!r}, which it had at fit.")
        return frame

    def transform(self, X: Any) -> np.ndarray:
        frame, parts = self._read(X), []
        for name, how in self.columns_.items():
            if "categories" in how:
                words = _words(frame[name], how["categories"]).to_numpy(object)[:, None]
                options = {"handle_unknown": "ignore", "sparse_output": False}
                encoder = OneHotEncoder(categories=[how["categories"]], **options)
                parts.append(encoder.fit_transform(words))
                continue
            values = _numbers(frame[name])
            tamed = np.where(self._is_wild(values, how), values.clip(*how["usual"]), values)
            parts.append(np.nan_to_num(tamed, nan=how["fill"]))
            if how["marked"]:
                parts.append(np.isnan(values))
        return np.column_stack(parts).astype(float, copy=False)

    @staticmethod
    def _is_wild(values: np.ndarray, how: dict[str, Any]) -> np.ndarray:
        return np.asarray((values < how["fences"][0]) | (values > how["fences"][1]))

    def strangeness(self, X: Any) -> np.ndarray:
        """Over 1 where `transform` hides much: a wild cell, or a third that fit never met."""
        frame = self._read(X)
        wild, unknown = np.zeros((2, len(frame)))
        for name, how in self.columns_.items():
            if "categories" in how:
                unknown += ~np.array(_words(frame[name], how["categories"]).isin(how["categories"]))
                continue
            values = _numbers(frame[name])
            unknown += np.isnan(values) * (not how["marked"])
            if np.isfinite(reach := how["fences"][1] - how["usual"][1]):
                wild = np.fmax(wild, abs(values - values.clip(*how["usual"])) / reach)
        hidden = np.maximum(wild, unknown / (_MOST_UNKNOWN * len(self.columns_)))
        return np.where(hidden > 1, hidden, 0)

    def notes(self, X: Any) -> list[str]:
        """What `transform` changes in this table. Rows are counted from 1."""
        frame, notes, filled = self._read(X), [], {}
        for name, how in self.columns_.items():
            if "categories" in how:
                words = _words(frame[name], how["categories"])
                if len(others := words[~words.isin(how["categories"])].replace("", "(empty)")):
                    notes.append(
                        f"Column {name!r} has {len(others):,} value(s) that fit saw seldom or "
                        f"never, such as {others.iloc[0]!r}. They count as no category."
                    )
                continue
            values = _numbers(frame[name])
            if count := int(np.isnan(values).sum()):
                filled[name] = count
            if len(wild := np.flatnonzero(self._is_wild(values, how))):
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
                names += [name, *[f"{name} is missing"] * how["marked"]]
        return np.array(names, object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


def is_untidy(X: Any) -> bool:
    """Whether `X` is a DataFrame that needs `TableFeatures`."""
    if not isinstance(X, pd.DataFrame) or X.empty:
        return False
    words = X.select_dtypes(exclude=["number", "bool"]).astype(object)
    unreadable = words.apply(pd.to_numeric, errors="coerce").isna()
    return bool(X.isna().to_numpy().any() or unreadable.to_numpy().any())
