"""Data as a model sees it, and which of those items the model stores already."""

import os
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from jtemb.classify.calibration import spread
from jtemb.classify.neighbors import Neighbors
from jtemb.classify.stored import Table
from jtemb.classify.voting import distinct_rows
from jtemb.data.items import Items, joined, label_texts
from jtemb.data.own import is_files, labelled_by, read_batches
from jtemb.embedding.estimator import TEmbedding
from jtemb.features.tables import TableFeatures
from jtemb.flags import Reading, refuse
from jtemb.model.files import load
from jtemb.run.callbacks import note
from jtemb.run.console import progress_bars
from jtemb.run.neighbors import nearest_neighbors

_SAME_PLACE = 1e-4
_FEWEST_TO_KNOW_A_FILE = 10
_MOST_REPEATED = 0.05


class Seen(NamedTuple):
    """`table` has the columns that the model would store. Only a table keeps its `values`."""

    items: Items
    table: Table


def opened(model: Any) -> Pipeline:
    """A fitted pipeline that ends in `TEmbedding` and neighbours, or the one in this file."""
    model = load(model) if isinstance(model, str | os.PathLike) else model
    steps = [step for _, step in model.steps[-2:]] if isinstance(model, Pipeline) else []
    if len(steps) < 2 or not (isinstance(steps[0], TEmbedding) and isinstance(steps[1], Neighbors)):
        raise NotAModel(
            "Expected a Pipeline that ends in TEmbedding and then NeighborClassifier or "
            f"NeighborRegressor, got {type(model).__name__}."
        )
    check_is_fitted(model[-1])
    if model[-1].items_["target"].ndim > 1:
        raise ValueError("This model has several values an item. Use its predict and score.")
    return model


class NotAModel(TypeError, ValueError):
    """A mistake of type in Python, and in the command a wrong file."""


def _steps(model: Pipeline) -> list[Any]:
    return [step for _, step in model.steps[:-1] if step not in (None, "passthrough")]


def columns_of(items: Items, points: np.ndarray, source: int = 0) -> Table:
    """What is stored of these items, beside their labels."""
    given = {
        "name": items.names,
        "id": items.ids,
        "group": items.groups,
        "thumbnail": items.thumbnails,
    }
    place = {"source": np.full(len(items), source), "place": np.arange(len(items))}
    return {"point": points, **place, **{name: x for name, x in given.items() if x is not None}}


def see(
    model: Pipeline, data: Any, y: Any = None, needs: str = "", flags: dict[str, Any] | None = None
) -> Seen:
    """Read a batch at a time. `needs` may name "sketch" and "features"."""
    (*before, embedding), neighbors = _steps(model), model[-1]
    reading = Reading(**{"thumbnails": False, **(flags or {})})
    refuse(reading, "ignore target image_size", "the model has fixed that")
    if not is_regressor(neighbors):
        reading = replace(reading, classes=list(label_texts(neighbors.classes_)))
    if (layout := getattr(_steps(model)[0], "layout_", None)) is None and not is_files(data):
        layout = {"kind": "images" if np.ndim(data) > 2 else "rows", "as_given": True}
    if layout and is_regressor(neighbors):
        layout = layout | {"target": "values"}
    batches, parts = [], []
    with progress_bars() as progress:
        for batch in read_batches(data, layout, reading, progress):
            note(*batch.notes)
            values, part = batch.values, {"hidden": np.zeros(len(batch))}
            for step in (*before, getattr(embedding, "table_", None)):
                if isinstance(step, TableFeatures):
                    note(*step.notes(values))
                    part["hidden"] = step.strangeness(values)
                values = step.transform(values) if step and step in before else values
            part["point"] = np.asarray(embedding.transform(values))
            if "features" in needs:
                part["features"] = embedding.numbers(values)
            if "sketch" in needs and "sketch" in neighbors.items_:
                part["sketch"] = neighbors.familiarity_.sketch(embedding.numbers(values))
            is_table = isinstance(batch.values, pd.DataFrame)
            batches.append(batch if is_table else replace(batch, values=part["hidden"]))
            parts.append(part)
    items = labelled_by(joined(batches), y)
    table = (
        parts[0]
        if len(parts) == 1
        else {x: np.concatenate([p[x] for p in parts]) for x in parts[0]}
    )
    labels = neighbors.spelled(items.labels)
    return Seen(replace(items, labels=labels), columns_of(items, table["point"]) | table)


def is_same_place(points: np.ndarray, stored: Table, rows: np.ndarray) -> np.ndarray:
    gaps = np.linalg.norm(points - stored["point"][rows], axis=1)
    return np.asarray(gaps <= _SAME_PLACE * spread(stored["point"]) ** 0.5)


def equal_rows(points: np.ndarray, stored: Table) -> np.ndarray:
    """For each point a stored row at the same place, or -1."""
    found = nearest_neighbors(points, stored["point"], 1)[1][:, 0]
    return np.where(is_same_place(points, stored, found), found, -1)


def _by_id(ids: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """An id's second item is its second stored row, or else its first."""

    def keys(ids: np.ndarray) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([ids, pd.Series(ids).groupby(ids).cumcount()])

    own, first = keys(stored), pd.MultiIndex.from_arrays([ids, np.zeros(len(ids), int)])
    rows = own.get_indexer(keys(ids))
    return np.where(ids == "", -1, np.where(rows < 0, own.get_indexer(first), rows))


def _repeats(stored: Table) -> bool:
    """Whether rows are so coarse that different ones are often equal."""
    return len(distinct_rows(stored["point"])[0]) < (1 - _MOST_REPEATED) * len(stored["point"])


def stored_rows(neighbors: Neighbors, seen: Seen) -> np.ndarray:
    """Each item's row among the stored ones, or -1.

    Items with ids are known by those. Others are known if their source is one that is stored, row
    for row, or that source grown longer. Equal values alone make two images one, and no two rows.
    """
    stored, new, n = neighbors.items_, seen.table, len(neighbors.items_["point"])
    ids, own_ids = (x.get("id", np.full(len(x["point"]), "", object)) for x in (stored, new))
    rows, places = _by_id(own_ids, ids), stored.get("place", np.arange(n))
    if seen.items.are_images:
        return np.where(rows < 0, equal_rows(new["point"], stored), rows)
    for source in pd.Series(places).groupby(stored.get("source", np.zeros(n))).indices.values():
        both = source[places[source] < len(rows)]
        same: Any = len(both) >= min(len(source), _FEWEST_TO_KNOW_A_FILE)
        same = same and is_same_place(new["point"][places[both]], stored, both).all()
        if same and len(both) < _FEWEST_TO_KNOW_A_FILE and _repeats(stored):
            # A few coarse rows can agree by chance, which must not change a label.
            same = (neighbors.labels()[both] == seen.items.labels[places[both]]).all()
        # Two ids that differ are two rows.
        both = both[same & ((ids[both] == "") | (own_ids[places[both]] == ""))]
        rows[places[both]] = both
    return rows


def known_rows(neighbors: Neighbors, seen: Seen) -> np.ndarray:
    """`stored_rows`, for verbs that change nothing and must not score what was trained on.

    An item counts only with the values that were stored. Unless rows repeat, those are enough.
    """
    rows, points, stored = stored_rows(neighbors, seen), seen.table["point"], neighbors.items_
    # An image is known by its bytes, and its point may be rounded otherwise on another device.
    rows[~is_same_place(points, stored, rows) & (not seen.items.are_images)] = -1
    return rows if _repeats(stored) else np.where(rows < 0, equal_rows(points, stored), rows)


def voters(neighbors: Neighbors) -> np.ndarray:
    """The stored rows that have a label or, if none has, all of them."""
    everything = np.arange(len(neighbors.items_["point"]))
    return neighbors.labelled()[0] if neighbors.has_labels else everything


def names_of(stored: Table) -> np.ndarray:
    numbered = np.array([f"item {row + 1}" for row in range(len(stored["point"]))], object)
    return np.where(stored.get("name", numbered) == "", numbered, stored.get("name", numbered))
