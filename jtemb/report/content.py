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
from jtemb.report.cells import shown_columns, telling_columns
from jtemb.report.page.sprites import sprites
from jtemb.report.reasons import Reasons, reasons
from jtemb.report.scoring import tolerance

MOST_ITEMS = 200_000
_KINDS = 30
_WEIGHT_UNITS = 10_000
_DOUBT_OF_MANY_CLASSES = 0.9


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
        "suspect": _numbers(items["doubt"], 6),
    }


def _of_values(page: Any, labels: np.ndarray) -> tuple[list[str], dict[str, Any]]:
    """Ranges of values take the place of classes."""
    said, edges = page.items["prediction"].to_numpy(), value_bins(page.neighbors.labelled()[2])
    ends = [f"{edge:.3g}" for edge in edges]
    middle = [f"{low} to {high}" for low, high in zip(ends, ends[1:], strict=False)]  # noqa: RUF007
    values = np.array([float(label or "nan") for label in labels])
    # An estimate has enough digits to give its error to three, however large the values are.
    usual_error = tolerance(page.items["doubt"]) or np.ptp(said) / 10 or abs(said[0]) / 100 or 1
    decimals = 2 - int(np.floor(np.log10(usual_error)))
    return [f"up to {ends[0]}", *middle, f"over {ends[-1]}"], {
        "value": labels.tolist(),
        "estimate": [f"{value:.12g}" for value in said.round(decimals)],
        "label": np.where(np.isnan(values), -1, np.searchsorted(edges, values)).tolist(),
        "predicted": np.searchsorted(edges, said).tolist(),
        "suspect": [x and float(f"{x:.4g}") for x in _numbers(page.items["doubt"], 30)],
    }


def _least_suspect(page: Any) -> float:
    """The doubt, or the error, past which a label is suspect.

    A class is if it gets less than an even share of the probability, or under a tenth.
    """
    if is_regressor(page.neighbors):
        return 2 * tolerance(page.items["doubt"])
    return min(1 - 1 / max(len(page.neighbors.classes_), 2), _DOUBT_OF_MANY_CLASSES)


def page_reasons(page: Any) -> Reasons:
    said, classes = page.items["prediction"].to_numpy(), page.neighbors.known_classes
    if classes is not None:
        said = pd.Index(label_texts(classes)).get_indexer(label_texts(said))
    return reasons(page.neighbors, page.items["stored"].to_numpy(), page.points, said)


def _why(page: Any, found: Reasons, place: np.ndarray, others: np.ndarray) -> dict[str, Any]:
    """`place` is each stored row's among the page's items, which end with the `others`."""
    rows = np.append(page.items["stored"], others)
    stored_labels = np.where(rows >= 0, page.neighbors.labels()[rows], NO_LABEL)
    # Whole numbers are shorter in the file than decimals. Only an item with no vote weighs 0.
    return {
        "voters": np.where(found.voters >= 0, place[found.voters], -1).tolist(),
        "weights": np.ceil(_WEIGHT_UNITS * found.weights).astype(int).tolist(),
        "classes": found.classes.tolist(),
        "totals": np.rint(_WEIGHT_UNITS * found.totals).astype(int).tolist(),
        "units": _WEIGHT_UNITS,
        "exact": found.exact.astype(int).tolist(),
        "stored": label_texts(stored_labels).tolist(),
        "ranked": "columns" in page.neighbors.report_,
        "columns": telling_columns(page.model, page.given, others),
    }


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
    rows, stored = items["stored"].to_numpy(), neighbors.items_
    found = page_reasons(page)
    # Voters that are not among the items are listed after them.
    place = np.full(len(stored["point"]), -1)
    place[rows[rows >= 0]] = np.flatnonzero(rows >= 0)
    voters = found.voters[found.voters >= 0]
    others = np.unique(voters[place[voters] < 0])
    place[others] = len(items) + np.arange(len(others))
    describe = _of_values if is_regressor(neighbors) else _of_classes
    classes, facts = describe(page, label_texts([*given.labels, *neighbors.labels()[others]]))
    own = [None] * len(items) if given.thumbnails is None else given.thumbnails
    theirs = stored["thumbnail"][others] if "thumbnail" in stored else [None] * len(others)
    names = [f"stored row {x}" if x.isdigit() else x for x in names_of(stored)[others]]
    (key, keys), columns, unlearned = given.keys(), shown_columns(given), page.unlearned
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
        "leastSuspect": _least_suspect(page),
        "why": _why(page, found, place, others),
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
        },
    }
