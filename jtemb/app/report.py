"""What the page shows, as JSON: a column for each fact about the items."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import to_hex

from jtemb import figures
from jtemb.app.page.sprites import sprites
from jtemb.app.placing import Placed, headline, remarks
from jtemb.app.verbs import Job
from jtemb.data.items import NO_LABEL
from jtemb.data.labels import value_bins
from jtemb.estimators.answers import has_values, is_calibrated
from jtemb.estimators.curation import audit

MOST_ITEMS = 200_000
_FEWEST_NEIGHBORS, _MOST_NEIGHBORS = 5, 10
_MOST_COLUMNS, _MOST_CELLS, _LONGEST_CELL = 60, 2_000_000, 200


def check_size(n_items: int) -> None:
    if n_items > MOST_ITEMS:
        raise ValueError(
            f"A page holds up to {MOST_ITEMS:,} items. Draw a .png, or a part of them."
        )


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


def _doubts(job: Job, placed: Placed) -> tuple[np.ndarray, np.ndarray]:
    """The chance that each label is wrong, and a better one where an audit finds it."""
    labels, table, rows = job.items.labels, placed.answers, placed.rows
    calibrated, neighbors = is_calibrated(job.model), job.model[-1]
    own = pd.Index(job.class_names).get_indexer(labels)
    doubts, suggested = np.ones(len(labels)), np.full(len(labels), NO_LABEL, object)
    for part in np.array_split(np.flatnonzero(own >= 0), 1 + len(labels) // 4096):
        if len(part):
            shares = neighbors.predict_proba(job.items.values[part], calibrated=calibrated)
            doubts[part] = 1 - shares[np.arange(len(part)), own[part]]
    # A stored item votes for its own label, so only an audit can doubt that.
    stored = (rows >= 0) & (job.catalog.labels[rows] == labels) & job.items.labelled
    doubts[stored | ~job.items.labelled] = np.nan
    if stored.any() and calibrated:
        with suppress(ValueError):
            table = audit(job.model).reindex(rows[stored])
            names = dict(zip(job.model.classes_, job.class_names, strict=True))
            doubts[stored] = table["score"]
            suggested[stored] = [names.get(label, NO_LABEL) for label in table["suggested"]]
    return doubts, np.where(suggested == labels, NO_LABEL, suggested)


def _of_classes(job: Job, placed: Placed, labels: np.ndarray) -> tuple[list[str], dict[str, Any]]:
    classes = [*job.class_names, *sorted(set(labels) - {NO_LABEL, *job.class_names})]
    codes, (doubts, suggested) = pd.Index(classes).get_indexer, _doubts(job, placed)
    sureness = placed.answers["probability" if is_calibrated(job.model) else "confidence"]
    return classes, {
        "label": codes(labels).tolist(),
        "predicted": pd.Index(job.model.classes_).get_indexer(placed.answers["label"]).tolist(),
        "probability": _numbers(sureness),
        "suspect": _numbers(doubts),
        "suggested": codes(suggested).tolist(),
    }


def _of_values(job: Job, placed: Placed, labels: np.ndarray) -> tuple[list[str], dict[str, Any]]:
    """Ranges of values take the place of classes."""
    said, edges = placed.answers["value"].to_numpy(), value_bins(job.model[-1].values_)
    ends = [f"{edge:.3g}" for edge in edges]
    middle = [f"{low} to {high}" for low, high in zip(ends, ends[1:], strict=False)]  # noqa: RUF007
    values = np.array([float(label or "nan") for label in labels])
    return [f"up to {ends[0]}", *middle, f"over {ends[-1]}"], {
        "value": labels.tolist(),
        "estimate": [f"{value:.5g}" for value in said],
        "label": np.where(np.isnan(values), -1, np.searchsorted(edges, values)).tolist(),
        "predicted": np.searchsorted(edges, said).tolist(),
        "suspect": [x and float(f"{x:.4g}") for x in _numbers(abs(said - job.items.targets), 30)],
        "suggested": [-1] * len(said),
    }


def _neighbors(job: Job, placed: Placed) -> tuple[np.ndarray, str]:
    """Each item's nearest stored rows in the full embedding, and what the page says of them."""
    neighbors, measured = job.model[-1], job.catalog.measured
    n_stored, k = len((measured or neighbors).rows_), neighbors.n_neighbors_
    count = min(int(np.clip(k, _FEWEST_NEIGHBORS, _MOST_NEIGHBORS)), n_stored)
    found = neighbors.kneighbors(job.items.values, count, return_distance=False)
    if placed.measured.any() and job.measured_points is not None:
        unseen = job.measured_points[placed.measured]
        found[placed.measured] = measured.kneighbors(unseen, count, return_distance=False)
    voters = "The nearest decides." if k == 1 else f"The nearest {k} decide."
    return (
        found,
        f"Its nearest stored items, in all {job.items.values.shape[1]} dimensions. {voters}",
    )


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


def _names(job: Job) -> list[str]:
    """A row goes by the first column of text that differs in every row, or of whole numbers."""
    if job.name_column != "row":
        return job.items.names.tolist()
    cells = pd.DataFrame() if job.items.cells is None else job.items.cells
    for _, column in cells.items():
        if not pd.api.types.is_float_dtype(column) and column.is_unique and column.notna().all():
            return [f"{cell} (row {n})" for cell, n in zip(column, job.items.names, strict=True)]
    return [f"row {name}" for name in job.items.names]


def _hex(colours: Sequence[Any] | np.ndarray) -> list[str]:
    return [to_hex(colour) for colour in colours]


def page_report(job: Job, placed: Placed, subject: str) -> dict[str, Any]:
    items, catalog, (found, voting) = job.items, job.catalog, _neighbors(job, placed)
    # Neighbours that are not among the items are listed after them.
    place = np.full(len(catalog.labels), -1)
    place[placed.rows[placed.rows >= 0]] = np.flatnonzero(placed.rows >= 0)
    others = np.unique(found[place[found] < 0])
    place[others] = len(items) + np.arange(len(others))
    describe = _of_values if has_values(job.model) else _of_classes
    classes, facts = describe(job, placed, np.append(items.labels, catalog.labels[others]))
    own: Sequence[bytes | None] = items.thumbnails or [None] * len(items)
    stored = [f"row {x}" if x.isdigit() else x for x in map(catalog.name, others)]
    return {
        "title": f"{subject}: {headline(placed)}",
        "headline": headline(placed),
        "remarks": remarks(placed),
        "key": job.name_column,
        "sureness": "probability" if is_calibrated(job.model) else "share of the vote",
        "voting": voting,
        "classes": classes,
        "colours": _hex(figures.class_colours(len(classes))),
        "ramp": _hex(colormaps["viridis"](np.linspace(0, 0.95, 32))),
        "columns": _columns(items.cells),
        "pictures": sprites([*own, *map(catalog.thumbnail, others)]),
        "items": {
            **_plane(placed.points),
            **facts,
            "name": [*_names(job), *stored],
            "row": items.names.tolist() if job.name_column == "row" else None,
            "wrong": placed.wrong.astype(int).tolist(),
            "trained": placed.trained.astype(int).tolist(),
            "unfamiliar": (placed.answers["strangeness"] > 1).astype(int).tolist(),
            "neighbours": place[found].tolist(),
        },
    }
