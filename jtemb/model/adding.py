"""`add`: more items or new labels for a model, and its map learned again."""

import copy
import os
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from jtemb.classify.choosing import Chosen
from jtemb.classify.cross_fit import cross_fit
from jtemb.classify.neighbors import Neighbors
from jtemb.classify.stored import Table, private, stacked, take
from jtemb.embedding.estimator import TEmbedding
from jtemb.model.budget import Budget
from jtemb.model.candidates import Request, candidates, describe
from jtemb.model.duplicates import joined_groups, kept_together
from jtemb.model.files import save
from jtemb.model.folds import folds_of
from jtemb.model.identity import is_same_place, stored_rows
from jtemb.model.inference import Embedded, embed_items
from jtemb.model.learning import (
    calibrate_on,
    calibrate_without_features,
    learn,
    stored_features,
    with_sketches,
)
from jtemb.model.notes import check_labels, name_clashes
from jtemb.model.steps import Model, ModelOrFile, opened
from jtemb.reading.items import label_texts, some
from jtemb.reading.labels import look_alikes
from jtemb.run.callbacks import note
from jtemb.run.console import progress_bars
from jtemb.run.files import version_of


class Merged(NamedTuple):
    """The stored items with the given ones. `fresh` marks those whose values are new."""

    table: Table
    labels: np.ndarray
    fresh: np.ndarray
    counts: dict[str, int]


def add(
    model: ModelOrFile,
    X: Any,
    y: Any = None,
    *,
    output: str | os.PathLike[str] | None = None,
    **flags: Any,
) -> Pipeline:
    """Store more labelled items, of old classes or new ones, and return the changed model.

    A model with no labels becomes a classifier. An item that is stored already gets its new label
    and name. A model that holds its features learns its map again. If `model` is a file, that is
    replaced, unless `output` names another. `model[-1].report_["last_add"]` tells what was done.
    """
    target = output or (model if isinstance(model, str | os.PathLike) else None)
    version = version_of(target) if target else None
    own = opened(model)
    _add_items(own, X, y, flags)
    if target:
        save(own.pipeline, target, replacing=version)
    return own.pipeline


def _add_items(model: Model, X: Any, y: Any, flags: dict[str, Any]) -> None:
    flags = {"thumbnails": "thumbnail" in model.stored, "training": True, **flags}
    can_learn = "features" in model.stored
    given = embed_items(model, X, y, flags=flags, with_features=can_learn, with_sketches=True)
    if not given.items.labelled.any():
        raise ValueError("The data has no labelled item to add.")
    if n_unlabelled := np.sum(~given.items.labelled):
        note(f"Left out {n_unlabelled:,} item(s) with no label.")
    name_clashes(given.items)
    if can_learn:
        given.table["features"] = stored_features(model.features, given.table["features"])
    merged = _merged(model.neighbors, given, id_given=bool(flags.get("id")))
    if not model.neighbors.has_labels:
        check_labels(replace(given.items, labels=merged.labels))

    # The model's own steps change only once all has gone well.
    embedding, neighbors = model.embedding, copy.copy(model.neighbors)
    neighbors.relabel(merged.table, merged.labels)
    if merged.fresh.any() or not _same_targets(model.stored["target"], neighbors.items_["target"]):
        seed = neighbors.report_.get("seed", 0)
        if can_learn:
            embedding = _learned_again(embedding, neighbors, seed)
        else:
            _calibrate_again(neighbors, model.neighbors, merged.fresh, seed)
            note("This model holds no features, so its map is as it was. Fit again to learn more.")
    new_classes = sorted(_class_names(neighbors) - _class_names(model.neighbors))
    if new_classes:
        note(f"New classes: {some(new_classes)}.", *look_alikes(label_texts(neighbors.classes_)))
    summary = {**merged.counts, "new_classes": new_classes, "items": len(merged.labels)}
    neighbors.report_ = neighbors.report_ | {"last_add": summary}
    model.embedding.__dict__, model.neighbors.__dict__ = embedding.__dict__, neighbors.__dict__


def _class_names(neighbors: Neighbors) -> set[str]:
    classes = neighbors.known_classes
    return set() if classes is None else set(label_texts(classes))


def _same_targets(old: np.ndarray, new: np.ndarray) -> bool:
    """Whether nothing changed but the names of classes."""
    if old.dtype.kind == "f":
        return np.array_equal(old, new, equal_nan=True)
    same_groups = np.array_equal(pd.factorize(old)[0], pd.factorize(new)[0])
    return same_groups and np.array_equal(old < 0, new < 0)


def _learned_again(embedding: TEmbedding, neighbors: Neighbors, seed: int) -> TEmbedding:
    """The map that `fit` would give these features, or the user's own map fitted to them."""
    table, report = dict(neighbors.items_), neighbors.report_
    features, targets = table["features"], table["target"]
    for name, found in kept_together(features, targets).items():
        table[name] = joined_groups(table[name], found)
    tried = [embedding.unfitted()]
    if "request" in report:
        tried = candidates(Request(**report["request"]), features.shape[1], targets)
    with progress_bars() as progress:
        learned = learn(tried, Chosen(features), targets, folds_of(table, seed), Budget(), progress)
    fresh = learned.embedding.set_params(
        checkpoint_dir=embedding.checkpoint_dir, unlabeled=embedding.unlabeled
    )
    table["point"] = fresh.transform(features).astype(table["point"].dtype)
    neighbors.items_, sketcher = with_sketches(table, fresh)
    neighbors.n_features_in_ = fresh.n_components_
    calibrate_on(neighbors, learned.folds, sketcher)
    if "picked" in report:
        neighbors.report_ = report | {"picked": report["picked"] | describe(fresh)}
    return fresh.read_as(embedding)


def _calibrate_again(neighbors: Neighbors, before: Neighbors, fresh: np.ndarray, seed: int) -> None:
    table = neighbors.items_
    if not before.has_labels:
        calibrate_without_features(neighbors, np.ones_like(fresh), seed)
    elif "fold" in table:
        calibrate_without_features(neighbors, fresh, seed)
    elif before.vote_.kernel and _class_names(neighbors) - _class_names(before):
        # The map leaves a class that it never saw inside another, where the old kernel drowns it.
        folds = folds_of(table, seed)
        neighbors.fit_vote(cross_fit(None, Chosen(table["point"]), table["target"], folds))


def _with_source(stored: Table, given: Embedded, rows: np.ndarray) -> Table:
    """The items' columns, with their source: a new one, or the stored one that they lengthen."""
    items, table, source = given.items, dict(given.table), stored["source"].max() + 1
    in_place = rows[(rows >= 0) & (stored["place"][rows] == table["place"])]
    if len(in_place) and not items.are_images:
        own = stored["source"] == stored["source"][in_place[0]]
        if (table["place"][rows < 0] > stored["place"][own].max()).all():
            source = stored["source"][in_place[0]]
    if items.are_numbered:
        prefix = f"{items.source.name}:" if items.source else f"added {source}:"
        table["name"] = np.where(rows < 0, prefix + items.names if source else items.names, "")
    return table | {"source": np.full(len(items), source)}


def _merged(neighbors: Neighbors, given: Embedded, id_given: bool) -> Merged:
    items, labels, n = given.items, neighbors.labels(), len(neighbors.items_["point"])
    stored = {"source": np.zeros(n, int), "place": np.arange(n)} | neighbors.items_
    rows = stored_rows(neighbors, given)
    columns = _with_source(stored, given, rows)
    is_known, is_new = items.labelled & (rows >= 0), items.labelled & (rows < 0)
    differs = np.zeros(len(items), bool)
    if not items.are_images:
        differs = is_known & ~is_same_place(given.points, stored["point"], rows)
    if differs.sum() > is_known.sum() / 2 and not (id_given or items.layout.get("id_given")):
        raise ValueError(
            f"{differs.sum():,} rows have the ids of stored rows but other values, such as "
            f"{columns['id'][differs][0]!r}. If they are new, give them new ids. If they replace "
            f"the stored rows, give --id {items.layout['id']}."
        )
    if not neighbors.report_.get("store_items", True):
        columns = private(columns, items.are_images)
    is_relabelled = is_known & (label_texts(labels[rows]) != label_texts(items.labels))
    counts = {
        "added": int(is_new.sum()),
        "relabelled": int(is_relabelled.sum()),
        "already_stored": int(np.sum(is_known & ~is_relabelled)),
    }

    table = stacked(stored, take(columns, np.flatnonzero(is_new)))
    for name in columns.keys() - {"source", "place"}:
        updated = is_known & (columns[name] != "") if name in ("name", "id", "group") else differs
        if updated.any():
            table[name][rows[updated]] = columns[name][updated]
    labels = np.append(labels, items.labels[is_new])
    labels[rows[is_known]] = items.labels[is_known]
    fresh = np.arange(len(labels)) >= n
    fresh[rows[differs]] = True
    for name in {"copy", "stretch"} & table.keys():
        table[name] = np.where(fresh, table[name].max() + fresh.cumsum(), table[name])
    # An item that is now there fewer times would keep a wrong label in its other copies.
    ids = pd.Series(table.get("id", ""), range(len(labels)))
    was_given = ids.isin(set(ids[rows[is_known]]) - {""}).to_numpy()
    kept = np.flatnonzero(fresh | np.isin(np.arange(len(labels)), rows) | ~was_given)
    return Merged(take(table, kept), labels[kept], fresh[kept], counts)
