"""A table's cells for the page: the items' own, and their voters' in the columns that matter."""

from typing import Any

import numpy as np
import pandas as pd

from jtemb.features.tables import TableFeatures
from jtemb.model.steps import Model
from jtemb.reading.items import Items

_MOST_COLUMNS, _MOST_CELLS = 60, 2_000_000
_MOST_TELLING = 4


def _written(column: pd.Series) -> list[str]:
    return ["" if pd.isna(cell) else str(cell) for cell in column.array]


def shown_columns(items: Items) -> list[dict[str, Any]]:
    """Each cell as it was written and, in a column of numbers, as it was read."""
    if (cells := items.cells) is None:
        return []
    columns, read = [], items.values if isinstance(items.values, pd.DataFrame) else pd.DataFrame()
    for name, column in list(cells.items())[: min(_MOST_COLUMNS, _MOST_CELLS // len(cells))]:
        as_read, numbers = read.get(name, column), None
        if pd.api.types.is_numeric_dtype(as_read) and as_read.notna().any():
            values = as_read.to_numpy(float, na_value=np.nan).tolist()
            numbers = [value if np.isfinite(value) else None for value in values]
        columns.append({"name": str(name), "text": _written(column), "numbers": numbers})
    return columns


def _from_features(step: TableFeatures, features: np.ndarray, name: str) -> list[str]:
    """A column's cells as the model read them, since it does not store how they were written."""
    how, own = step.columns_[name], features[:, step.sources() == name]
    if "categories" in how:
        return [how["categories"][row.argmax()] if row.any() else "(rare)" for row in own]
    if step.layout_["columns"][name]["kind"] == "date":
        dates = pd.to_datetime(own[:, 0], unit="D").round("s")
        cells = [str(date).removesuffix(" 00:00:00") for date in dates]
    else:
        cells = [f"{number:.10g}" for number in own[:, 0]]
    missing = own[:, 1] > 0 if how["marked"] else np.zeros(len(own), bool)
    return ["" if is_missing else cell for cell, is_missing in zip(cells, missing, strict=True)]


def telling_columns(model: Model, items: Items, others: np.ndarray) -> list[dict[str, Any]]:
    """The columns that the answers lose most without, or the first ones if `fit` did not say.

    Each has the cells of the `items`, and then those of the stored rows `others`.
    """
    if items.cells is None:
        return []
    cells, step = items.cells.rename(columns=str), model.table_step
    losses = model.neighbors.report_.get("columns", {})
    inputs = (items.layout if step is None else step.layout_).get("columns", cells)
    names = sorted((x for x in inputs if x in cells), key=lambda name: -losses.get(name, 0))
    columns = []
    for name in names[:_MOST_TELLING]:
        theirs = [""] * len(others)
        if step is not None and "features" in model.stored and name in step.columns_:
            theirs = _from_features(step, model.stored["features"][others], name)
        columns.append({"name": name, "text": [*_written(cells[name]), *theirs]})
    return columns
