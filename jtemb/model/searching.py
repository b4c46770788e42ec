"""The vectors that `search` compares, for new items and for the stored ones."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from jtemb.classify.calibration import spread
from jtemb.classify.stored import Table, derived, take
from jtemb.core.checks import check_number
from jtemb.embedding.recipes import recipe_of
from jtemb.model.inference import embed_items
from jtemb.model.steps import Model, stored_features
from jtemb.reading.items import Items
from jtemb.run.index import MOST_EXACT, Index
from jtemb.run.rows import Rows

_KEEP = 0.8


@dataclass(frozen=True)
class Space:
    """`vectors` of a table that has these `columns`."""

    columns: tuple[str, ...]
    vectors: Callable[[Table], np.ndarray]

    def of_data(
        self, model: Model, data: object, flags: Mapping[str, object]
    ) -> tuple[Items, np.ndarray]:
        with_features, with_sketches = "features" in self.columns, "sketch" in self.columns
        items, table, _ = embed_items(
            model, data, flags=flags, with_features=with_features, with_sketches=with_sketches
        )
        if with_features:
            # A query is rounded as the stored items were, so that it finds itself at no distance.
            table["features"] = stored_features(model.features, table["features"])
        return items, self.vectors(table)


def _has_sketches(model: Model) -> bool:
    return "sketch" in model.stored and not np.isnan(model.stored["sketch"][:, 0]).any()


def _scaled_features(mean: np.ndarray, scale: np.ndarray, features: np.ndarray) -> np.ndarray:
    rows = Rows.of(features, mean, scale)
    return rows.read().reshape(rows.shape)


def _without_rest(sketches: np.ndarray) -> np.ndarray:
    return sketches[:, :-1].astype(np.float32)


def _mixed(model: Model, keep: float) -> Space:
    """Points, each beside its features if `keep` is over 0."""
    check_number("keep", keep, positive=False, below=1 + 1e-9)
    stored, embedding = model.stored, model.embedding
    if not keep:
        return Space(("point",), lambda table: table["point"])
    if model.neighbors.distance_ != "euclidean":
        raise ValueError("keep mixes Euclidean distances, and this model measures by another.")
    unlearned: Callable[[np.ndarray], np.ndarray]
    if "features" in stored:
        column, unlearned = "features", partial(_scaled_features, embedding.mean_, embedding.scale_)
    elif _has_sketches(model):
        column, unlearned = "sketch", _without_rest
    else:
        raise ValueError("This model stores no features to keep. See jtemb.calibrate.")
    some = unlearned(stored[column][:: 1 + len(stored["point"]) // MOST_EXACT])
    of_points = np.float32(1 - keep) ** 0.5
    of_features = np.float32(keep * spread(stored["point"]) / spread(some)) ** 0.5

    def vectors(table: Table) -> np.ndarray:
        return np.hstack([of_points * table["point"], of_features * unlearned(table[column])])

    return Space(("point", column), vectors)


def _usual(model: Model) -> Space:
    """By the learned metric or, for a model that has none, by the usual share of the features."""
    if (metric := model.neighbors.metric_) is not None and "features" in model.stored:
        return Space(("features",), lambda table: metric.vectors(table["features"]))
    on_fixed_features = _has_sketches(model) and not recipe_of(model.embedding).learns_features
    is_euclidean = model.neighbors.distance_ == model.embedding.distance == "euclidean"
    mixes = on_fixed_features and is_euclidean and not model.has_values
    return _mixed(model, _KEEP if mixes else 0)


def space_of(model: Model, keep: float | None) -> Space:
    neighbors = model.neighbors
    make = partial(_usual, model) if keep is None else partial(_mixed, model, keep)
    sources = [*map(model.stored.get, ("point", "features", "sketch")), neighbors.metric_, keep]
    return derived(neighbors, "space", [*sources, neighbors.distance_], make)


def stored_index(model: Model, space: Space, keep: float | None) -> tuple[np.ndarray, Index]:
    """The stored rows that can be found, and their vectors. Only the usual ones have cells."""
    neighbors, table = model.neighbors, {name: model.stored[name] for name in space.columns}
    source, cells = model.stored.get("source"), neighbors.search_cells_ if keep is None else None

    def prepared() -> tuple[np.ndarray, Index]:
        rows = np.arange(len(model.stored["point"]))
        rows = rows if source is None else rows[source >= 0]

        def read(at: slice | np.ndarray) -> np.ndarray:
            return space.vectors(take(table, rows[at]))

        return rows, Index(read, len(rows), neighbors.distance_, cells)

    return derived(neighbors, "searched", [space, source, cells], prepared)
