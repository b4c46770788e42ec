"""What the page shows, as JSON: a column for each fact about the items."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import to_hex
from sklearn.base import is_regressor

from jtemb import figures
from jtemb.classify.stored import names_of
from jtemb.model.curation import one_of_each_kind
from jtemb.reading.items import FINGERPRINT, NO_LABEL, Items, label_texts
from jtemb.reading.labels import value_bins
from jtemb.report.page.sprites import sprites
from jtemb.report.scoring import tolerance
from jtemb.run.neighbors import nearest_neighbors

MOST_ITEMS = 200_000
_KINDS = 30
_FEWEST_NEIGHBORS, _MOST_NEIGHBORS = 5, 10
_MOST_COLUMNS, _MOST_CELLS = 60, 2_000_000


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
    return classes, {
        "label": codes(labels).tolist(),
        "predicted": codes(label_texts(items["prediction"])).tolist(),
        "probability": _numbers(items["probability"]),
        "suspect": _numbers(items["doubt"]),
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
    }


def _neighbors(page: Any) -> np.ndarray:
    """Each item's nearest stored rows in the full embedding, other than its own."""
    neighbors, own = page.neighbors, page.items["stored"].to_numpy()
    count = int(np.clip(neighbors.n_neighbors_, _FEWEST_NEIGHBORS, _MOST_NEIGHBORS))
    rows, stored = neighbors.reference_rows(), neighbors.items_["point"]
    count = min(count, len(rows) - 1)
    found = rows[nearest_neighbors(page.points, stored[rows], count + 1)[1]]
    others = np.argsort(found == own[:, None], axis=1, kind="stable")[:, :count]
    return np.take_along_axis(found, others, axis=1)


def _columns(items: Items) -> list[dict[str, Any]]:
    """Each cell as it was written and, in a column of numbers, as it was read."""
    if (cells := items.cells) is None:
        return []
    columns, read = [], items.values if isinstance(items.values, pd.DataFrame) else pd.DataFrame()
    for name, column in list(cells.items())[: min(_MOST_COLUMNS, _MOST_CELLS // len(cells))]:
        text = ["" if pd.isna(cell) else str(cell) for cell in column.array]
        column = read.get(name, column)
        numeric = pd.api.types.is_numeric_dtype(column) and column.notna().any()
        numbers = _numbers(column.to_numpy(float, na_value=np.nan), 30) if numeric else None
        columns.append({"name": str(name), "text": text, "numbers": numbers})
    return columns


def _names(items: Items, columns: list[dict[str, Any]]) -> list[str]:
    """A row goes by its id, or by the first column of text that differs in every row."""
    if not items.are_numbered:
        return list(items.names)
    ids = [] if items.are_images or items.ids is None else [items.ids]
    for cells in [*ids, *(x["text"] for x in columns if x["numbers"] is None)]:
        if len(set(cells) - {""}) == len(items):
            return [f"{cell} (row {n})" for cell, n in zip(cells, items.names, strict=True)]
    return [f"row {name}" for name in items.names]


def _typical(page: Any) -> list[int] | None:
    """For a model with no labels, each item's rank among those to label first."""
    if page.neighbors.has_labels:
        return None
    ranks, first = np.full(len(page.points), _KINDS), one_of_each_kind(page.points, _KINDS, 0)[0]
    ranks[first] = range(len(first))
    return list(map(int, ranks))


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
    (key, keys), columns, unlearned = given.keys(), _columns(given), page.unlearned
    of_values = is_regressor(neighbors)
    return {
        "identity": page.identity,
        "target": (given.layout.get("label") or "value") if of_values else "label",
        "edges": value_bins(neighbors.labelled()[2]).tolist() if of_values else None,
        "tolerance": tolerance(items["doubt"]) if of_values else None,
        "unlearned": None if unlearned is None else _plane(unlearned),
        "title": page.title,
        "headline": page.headline,
        "remarks": page.remarks,
        "key": key,
        "sureness": "probability" if neighbors.vote_.kernel else "share of the vote",
        "voting": f"Its nearest stored items, in all {page.points.shape[1]} dimensions.",
        "classes": classes,
        "colours": _hex(figures.class_colours(len(classes))),
        "ramp": _hex(colormaps["viridis"](np.linspace(0, 0.95, 32))),
        "columns": columns,
        "pictures": sprites([*own, *theirs]),
        "items": {
            **_plane(items[["x", "y"]].to_numpy()),
            **facts,
            **{
                name: items[name].astype(int).tolist()
                for name in ("wrong", "trained", "unfamiliar")
            },
            "name": [*_names(given, columns), *names],
            "key": keys.tolist(),
            "row": given.names.tolist() if key == FINGERPRINT else None,
            "typical": _typical(page),
            "neighbours": place[found].tolist(),
        },
    }
