"""From a caller's data to its items, their points, and whatever else a model would store."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jtemb.classify.familiarity import Placed, References
from jtemb.classify.stored import Table, concatenated, derived
from jtemb.features.encoding import encoded
from jtemb.features.image_transformer import ImageTransformer
from jtemb.features.pixels import as_images, check_scale
from jtemb.features.pretrained import PretrainedFeatures
from jtemb.features.tables import TableFeatures
from jtemb.flags import Reading, refuse
from jtemb.model.steps import Model
from jtemb.reading.items import Items, Layout, joined, label_texts
from jtemb.reading.own import is_files, labelled_by, read_batches
from jtemb.run.callbacks import note
from jtemb.run.console import progress_bars
from jtemb.run.feature_cache import FeatureCache
from jtemb.run.index import Index


class Embedded(NamedTuple):
    """Items as a model sees them. Only a table's items keep their `values`.

    `table` has the columns that the model would store and, beside their sketches, rows' `outline`.
    `hidden` is over 1 for a row whose oddness is hidden by filling gaps and clipping wild values.
    """

    items: Items
    table: Table
    hidden: np.ndarray

    @property
    def points(self) -> np.ndarray:
        return self.table["point"]


def columns_of(items: Items) -> Table:
    """What is stored of these items, beside their points and labels."""
    given = {
        "name": items.names,
        "id": items.ids,
        "group": items.groups,
        "thumbnail": items.thumbnails,
    }
    source = {"source": np.zeros(len(items), int)}
    return source | {name: column for name, column in given.items() if column is not None}


def _layout(model: Model, data: Any) -> Layout | None:
    first = [*model.features, model.embedding][0]
    layout: Layout | None = getattr(first, "layout_", None)
    if layout is None and not is_files(data):
        layout = {"kind": "images" if np.ndim(data) > 2 else "rows", "as_given": True}
    if layout and model.has_values:
        return layout | {"target": "values"}
    return layout


def _cache_of(model: Model) -> FeatureCache | None:
    """For the models of `jtemb.fit`, whose one step before the embedding is known."""
    if "request" not in model.neighbors.report_ or len(model.features) != 1:
        return None
    return FeatureCache(writes=not model.is_private)


def _embed_batch(
    model: Model, items: Items, cache: FeatureCache | None, with_features: bool, with_sketches: bool
) -> Table:
    values, hidden = items.values, np.zeros(len(items))
    for step in (*model.features, model.embedding):
        table_step = model.embedding.table_ if step is model.embedding else step
        if isinstance(table_step, TableFeatures):
            parsed = table_step.parse(values)
            note(*table_step.notes(parsed))
            hidden = table_step.strangeness(parsed)
            values = parsed if step is table_step else values
        if cache is not None and isinstance(step, ImageTransformer | PretrainedFeatures):
            check_scale(as_images(values), step.value_range_)
            values = step.standardized(encoded(step, items, cache))
        elif step is not model.embedding:
            values = step.transform(values)
    columns = {"hidden": hidden, "point": np.asarray(model.embedding.transform(values))}
    if not (with_features or with_sketches):
        return columns
    features, familiarity = model.embedding.numbers(values), model.neighbors.familiarity_
    if with_features:
        columns["features"] = features
    if with_sketches and familiarity and familiarity.sketcher:
        columns["sketch"] = familiarity.sketcher.sketch(features)
    if with_sketches and not items.are_images:
        columns["outline"] = model.outline(features)
    return columns


def embed_items(
    model: Model,
    data: Any,
    y: Any = None,
    *,
    flags: Mapping[str, Any] = {},
    with_features: bool = False,
    with_sketches: bool = False,
) -> Embedded:
    """Read `data` as the model's own was read, and embed it a batch at a time."""
    reading = Reading(**{"thumbnails": False, **flags})
    refuse(reading, "ignore columns target image_size", "the model has fixed that")
    if (classes := model.neighbors.known_classes) is not None:
        reading = replace(reading, classes=list(label_texts(classes)))
    batches, parts, cache = [], [], _cache_of(model)
    with progress_bars() as progress:
        for batch in read_batches(data, _layout(model, data), reading, progress):
            note(*batch.notes)
            parts.append(_embed_batch(model, batch, cache, with_features, with_sketches))
            is_table = isinstance(batch.values, pd.DataFrame)
            batches.append(batch if is_table else replace(batch, values=np.zeros((len(batch), 0))))
    items = labelled_by(joined(batches), y)
    items = replace(items, labels=model.neighbors.spelled(items.labels))
    table = {name: concatenated([part[name] for part in parts]) for name in parts[0]}
    hidden = table.pop("hidden")
    return Embedded(items, columns_of(items) | table, hidden)


def strangeness(model: Model, embedded: Embedded) -> np.ndarray:
    """Over 1 for an unfamiliar item, and NaN if the model is not calibrated."""
    if (familiarity := model.neighbors.familiarity_) is None:
        return np.full(len(embedded.items), np.nan)
    new = Placed(embedded.points, embedded.table.get("sketch"))
    neighbors, table = model.neighbors, model.stored

    def prepared() -> References:
        rows = neighbors.reference_rows()
        if neighbors.cells_ is not None and neighbors.distance_ == "euclidean":
            return References(neighbors.stored_points().index, table.get("sketch"), rows)
        return References(Index.of(table["point"][rows]), table.get("sketch"), rows)

    sources = [*map(table.get, ("point", "target", "sketch")), neighbors.cells_]
    references = derived(neighbors, "references", sources, prepared)
    return np.asarray(np.maximum(familiarity.strangeness(new, references), embedded.hidden))
