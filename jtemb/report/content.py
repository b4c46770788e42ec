"""What the page shows, as JSON: a column for each fact about the items."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import to_hex
from sklearn.base import is_regressor

from jtemb import figures
from jtemb.data.items import NO_LABEL, Items, label_texts
from jtemb.data.labels import value_bins
from jtemb.model.seeing import names_of
from jtemb.report.page.sprites import sprites

MOST_ITEMS = 200_000
_FEWEST_NEIGHBORS, _MOST_NEIGHBORS = 5, 10
_MOST_COLUMNS, _MOST_CELLS, _LONGEST_CELL = 60, 2_000_000, 200


def _numbers(values: Any, decimals: int = 3) -> list[float | None]:
    rounded = np.asarray(values, float).round(decimals)
    return [value if np.isfinite(value) else None for value in rounded.tolist()]


def _plane(points: np.ndarray) -> dict[str, Any]:
    """Between -1 and 1, with the longer side across."""
    points = points.astype(float)[:, np.argsort(-np.ptp(points, axis=0))]
    reach = np.ptp(points, axis=0) / 2
    x, y = ((points - points.min(axis=0) - reach) / (reach.max() or 1)).T
    reach = np.maximum(reach / (reach.max() or 1), 0.05)
    return {"x": _numbers(x, 6), "y": _numbers(y, 6), "reach": reach.tolist()}


def _of_classes(page: Any, labels: np.ndarray) -> tuple[list[str], dict[str, Any]]:
    known, items = label_texts(page.neighbors.classes_).tolist(), page.items
    classes = [*known, *sorted(set(labels) - {NO_LABEL, *known})]
    codes = pd.Index(classes).get_indexer
    predicted = codes(label_texts(items["prediction"]))
    return classes, {
        "label": codes(labels).tolist(),
        "predicted": predicted.tolist(),
        "probability": _numbers(items["probability"]),
        "suspect": _numbers(items["doubt"]),
        "suggested": np.where(items["wrong"] & (items["stored"] >= 0), predicted, -1).tolist(),
    }


def _of_values(page: Any, labels: np.ndarray) -> tuple[list[str], dict[str, Any]]:
    """Ranges of values take the place of classes."""
    said, edges = page.items["prediction"].to_numpy(), value_bins(page.neighbors.labelled()[2])
    ends = [f"{edge:.3g}" for edge in edges]
    middle = [f"{low} to {high}" for low, high in zip(ends, ends[1:], strict=False)]  # noqa: RUF007
    values = np.array([float(label or "nan") for label in labels])
    return [f"up to {ends[0]}", *middle, f"over {ends[-1]}"], {
        "value": labels.tolist(),
        "estimate": [f"{value:.5g}" for value in said],
        "label": np.where(np.isnan(values), -1, np.searchsorted(edges, values)).tolist(),
        "predicted": np.searchsorted(edges, said).tolist(),
        "suspect": [x and float(f"{x:.4g}") for x in _numbers(page.items["doubt"], 30)],
        "suggested": [-1] * len(said),
    }


def _neighbors(page: Any) -> np.ndarray:
    """Each item's nearest stored rows in the full embedding, other than its own."""
    neighbors, own = page.neighbors, page.items["stored"].to_numpy()
    count = int(np.clip(neighbors.n_neighbors_, _FEWEST_NEIGHBORS, _MOST_NEIGHBORS))
    count = min(count, len(neighbors.labelled()[0]) - 1)
    found = neighbors.kneighbors(page.points, count + 1, return_distance=False)
    others = np.argsort(found == own[:, None], axis=1, kind="stable")[:, :count]
    return np.take_along_axis(found, others, axis=1)


def _columns(cells: pd.DataFrame | None) -> list[dict[str, Any]]:
    if cells is None:
        return []
    columns = []
    for name, column in list(cells.items())[: min(_MOST_COLUMNS, _MOST_CELLS // len(cells))]:
        numeric = pd.api.types.is_numeric_dtype(column) and column.notna().any()
        show = "{:.7g}".format if numeric else lambda cell: str(cell)[:_LONGEST_CELL]
        text = ["" if pd.isna(cell) else show(cell) for cell in column.astype(object)]
        numbers = _numbers(column.to_numpy(float, na_value=np.nan), 30) if numeric else None
        columns.append({"name": str(name), "text": text, "numbers": numbers})
    return columns


def _names(items: Items) -> list[str]:
    """A row goes by its id, or by the first column of text that differs in every row."""
    if items.index.name != "row":
        return list(items.names)
    cells = pd.DataFrame() if items.cells is None else items.cells
    for _, column in [
        ("", pd.Series(None if items.are_images else items.ids, dtype=object)),
        *cells.items(),
    ]:
        if len(column) and column.is_unique and column.notna().all() and column.dtype.kind != "f":
            return [f"{cell} (row {n})" for cell, n in zip(column, items.names, strict=True)]
    return [f"row {name}" for name in items.names]


def _hex(colours: Sequence[Any] | np.ndarray) -> list[str]:
    return [to_hex(colour) for colour in colours]


def page_report(page: Any) -> dict[str, Any]:
    given, items, neighbors = page.given, page.items, page.neighbors
    if len(items) > MOST_ITEMS:
        raise ValueError(
            f"A page holds up to {MOST_ITEMS:,} items. Draw a .png, or a part of them."
        )
    found, rows, stored = _neighbors(page), items["stored"].to_numpy(), neighbors.items_
    # Neighbours that are not among the items are listed after them.
    place = np.full(len(stored["point"]), -1)
    place[rows[rows >= 0]] = np.flatnonzero(rows >= 0)
    others = np.unique(found[place[found] < 0])
    place[others] = len(items) + np.arange(len(others))
    describe = _of_values if is_regressor(neighbors) else _of_classes
    classes, facts = describe(page, label_texts([*given.labels, *neighbors.labels()[others]]))
    own = [None] * len(items) if given.thumbnails is None else given.thumbnails
    theirs = stored["thumbnail"][others] if "thumbnail" in stored else [None] * len(others)
    names = [f"row {x}" if x.isdigit() else x for x in names_of(stored)[others]]
    return {
        "title": page.title,
        "headline": page.headline,
        "remarks": page.remarks,
        "key": given.index.name,
        "sureness": "probability" if hasattr(neighbors, "kernel_") else "share of the vote",
        "voting": f"Its nearest stored items, in all {page.points.shape[1]} dimensions.",
        "classes": classes,
        "colours": _hex(figures.class_colours(len(classes))),
        "ramp": _hex(colormaps["viridis"](np.linspace(0, 0.95, 32))),
        "columns": _columns(given.cells),
        "pictures": sprites([*own, *theirs]),
        "items": {
            **_plane(items[["x", "y"]].to_numpy()),
            **facts,
            **{
                name: items[name].astype(int).tolist()
                for name in ("wrong", "trained", "unfamiliar")
            },
            "name": [*_names(given), *names],
            "row": given.names.tolist() if given.index.name == "row" else None,
            "neighbours": place[found].tolist(),
        },
    }
