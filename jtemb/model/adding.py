"""`add`: more items or new labels for a model, and its map brought up to date."""

import copy
import os
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from jtemb.classify.stored import Table, has_target, private, stacked, take
from jtemb.classify.voting import plain_trials
from jtemb.data.items import label_texts, some
from jtemb.data.labels import look_alikes
from jtemb.embedding.training_data import WildRows
from jtemb.flags import Choices
from jtemb.model import settings
from jtemb.model.answers import MOST_REFITTED, answer_all, folds_of, settle
from jtemb.model.duplicates import joined_groups, kept_together
from jtemb.model.files import save
from jtemb.model.remarks import check_labels, name_clashes
from jtemb.model.seeing import Seen, is_same_place, opened, see, stored_rows
from jtemb.run.callbacks import Hooks, note
from jtemb.run.files import version_of


def add(model: Any, X: Any, y: Any = None, *, output: Any = None, **flags: Any) -> Pipeline:
    """Store more labelled items, of old classes or new ones, and return the changed model.

    A model with no labels becomes a classifier. An item that is stored already gets its new label
    and name. A calibrated model of up to 5,000 items fits its map again. If `model` is a file,
    that is replaced, unless `output` names another. `model[-1].report_["last_add"]` tells
    what was done.
    """
    if isinstance(model, str | os.PathLike) or output is not None:
        version = version_of(target := output or model)
        save(model := add(opened(model), X, y, **flags), target, replacing=version)
        return model
    model = opened(model)
    stored = model[-1].items_
    flags = {"thumbnails": "thumbnail" in stored, "training": True, **flags}
    seen = see(model, X, y, "sketch" + " features" * ("features" in stored), flags)
    if not seen.items.labelled.any():
        raise ValueError("The data has no labelled item to add.")
    if unlabelled := np.sum(~seen.items.labelled):
        note(f"Left out {unlabelled:,} item(s) with no label.")
    name_clashes(seen.items)
    # The steps change only once all has gone well.
    embedding, neighbors, n = model[-2], copy.copy(model[-1]), len(stored["point"])
    table, labels, moved, summary = _merged(neighbors, seen, bool(flags.get("id")))
    if first := not neighbors.has_labels:
        check_labels(replace(seen.items, labels=labels))
    regrouped = neighbors.relabel(table, labels)
    classes = [set(label_texts(getattr(x, "classes_", ()))) for x in (neighbors, model[-1])]
    new_classes = sorted(classes[0] - classes[1])
    if first:
        embedding = _first_learned(embedding, neighbors)
    elif moved.any() or regrouped or len(labels) != n:
        if "features" in table and len(labels) <= MOST_REFITTED:
            embedding = _refitted(embedding, neighbors)
        else:
            neighbors.answer_again(model[-1], moved)
            if new_classes:
                table = neighbors.items_
                neighbors.fit_kernel_again(folds_of(table, table["target"], _seed_of(neighbors)))
            note("The map is as it was. Fit again to learn from these items.")
    if new_classes:
        note(f"New classes: {some(new_classes)}.", *look_alikes(label_texts(neighbors.classes_)))
    summary |= {"new_classes": new_classes, "items": len(labels)}
    neighbors.report_ = getattr(neighbors, "report_", {}) | {"last_add": summary}
    model[-2].__dict__, model[-1].__dict__ = embedding.__dict__, neighbors.__dict__
    return model


def _seed_of(neighbors: Any) -> Any:
    return getattr(neighbors, "report_", {}).get("seed", 0)


def _placed(stored: Table, seen: Seen, rows: np.ndarray) -> Table:
    """The items' columns, with their source: a new one, or the stored one that they lengthen."""
    (items, given), source = seen, stored["source"].max() + 1
    in_place = rows[(rows >= 0) & (stored["place"][rows] == given["place"])]
    if len(in_place) and not items.are_images:
        own = stored["source"] == stored["source"][in_place[0]]
        if (given["place"][rows < 0] > stored["place"][own].max()).all():
            source = stored["source"][in_place[0]]
    given = {name: column for name, column in given.items() if name != "hidden"}
    if items.index.name == "row":
        prefix = (f"{items.source.name}:" if items.source else f"added {source}:") * bool(source)
        given["name"] = np.where(rows < 0, prefix + items.names, "")
    return given | {"source": np.full(len(items), source)}


def _merged(neighbors: Any, seen: Seen, id_given: bool) -> tuple[Table, Any, Any, dict[str, Any]]:
    """The new table and its labels, which of its rows have new values, and what changed."""
    items, n, labels = seen.items, len(neighbors.items_["point"]), neighbors.labels()
    stored = {"source": np.zeros(n, int), "place": np.arange(n)} | neighbors.items_
    rows = stored_rows(neighbors, seen)
    given, known, new = (
        _placed(stored, seen, rows),
        items.labelled & (rows >= 0),
        items.labelled & (rows < 0),
    )
    differs = known & ~is_same_place(given["point"], stored, rows) & (not items.are_images)
    if differs.sum() > known.sum() / 2 and not (id_given or items.layout.get("id_given")):
        raise ValueError(
            f"{differs.sum():,} rows have the ids of stored rows but other values, such as "
            f"{given['id'][differs][0]!r}. If they are new, give them new ids. If they replace the "
            f"stored rows, give --id {items.layout['id']}."
        )
    if not getattr(neighbors, "report_", {}).get("store_items", True):
        given = private(given, items.are_images)
    relabelled = int(np.sum(known & (label_texts(labels[rows]) != label_texts(items.labels))))
    summary = {"added": int(new.sum()), "relabelled": relabelled}
    summary["already_stored"] = int(known.sum()) - relabelled

    table, labels = stacked(stored, take(given, new)), np.append(labels, items.labels[new])
    for name in given.keys() - {"source", "place"}:
        updated = known & (given[name] != "" if name in ("name", "id", "group") else differs)
        table[name][rows[updated]] = given[name][updated]
    labels[rows[known]], moved = items.labels[known], np.arange(len(labels)) >= n
    moved[rows[differs]] = True
    for name in {"copy", "stretch"} & table.keys():
        table[name] = np.where(moved, table[name].max() + moved.cumsum(), table[name])
    # An item that is now there fewer times would keep a wrong label in its other copies.
    kept = moved | np.isin(np.arange(len(labels)), rows)
    ids = pd.Series(table.get("id", ""), range(len(labels)))
    kept |= ~ids.isin(set(ids[rows[known]]) - {""}).to_numpy()
    return take(table, kept), labels[kept], moved[kept], summary


def _first_learned(embedding: Any, neighbors: Any) -> Any:
    """For a model that had no labels, the embedding that `fit` would give it."""
    table, report = neighbors.items_, neighbors.report_
    targets, picked = table["target"], report["picked"]
    folds = folds_of(table, targets, report["seed"])
    if "features" not in table or len(targets) > MOST_REFITTED:
        table.pop("features", None)
        neighbors.calibrate(plain_trials(table["point"], folds), copy.copy(neighbors.familiarity_))
        note("The map is as it was. Fit again with --labels to learn from these labels.")
        return embedding
    given = {"dimensions": report["dimensions"], "seed": report["seed"]}
    choices = Choices(backbone=picked.get("backbone"), **given)
    of_images, numbers = picked if "image_size" in picked else {}, table["features"].astype("f")
    usual = settings.pick_embeddings(choices, of_images, numbers, targets, folds, Hooks()).overall
    learned = _refitted(copy.copy(embedding).set_params(**usual.get_params(False)), neighbors)
    neighbors.n_features_in_ = table["point"].shape[1]
    neighbors.report_ = report | {"picked": picked | settings.describe(learned)}
    return learned


def _refitted(embedding: Any, neighbors: Any) -> Any:
    """The same settings on all the stored features, and new out-of-fold answers."""
    table, seed = neighbors.items_, _seed_of(neighbors)
    numbers = table["features"].astype(np.promote_types(table["features"].dtype, "f"))
    targets = table["target"]
    with warnings.catch_warnings(action="ignore", category=WildRows):
        for name, found in kept_together(numbers, targets).items():
            table[name] = joined_groups(table[name], found)
        _, trials, fresh = answer_all(embedding, neighbors, numbers, seed)
        if fresh is None:
            fresh = embedding.as_picked().set_params(unlabeled=None)
            fresh.fit(numbers, np.where(has_target(targets), targets, np.nan))
    table["point"] = fresh.transform(numbers).astype(table["point"].dtype)
    settle(fresh, neighbors, numbers, trials)
    return copy.copy(embedding).adopt(fresh)
