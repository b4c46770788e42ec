"""`add`: more items or new labels for a model, and its map brought up to date."""

import copy
import os
import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from jtemb.classify.stored import Table, has_target, private, stacked, take
from jtemb.data.items import label_texts, some
from jtemb.data.labels import look_alikes
from jtemb.embedding.training_data import WildRows
from jtemb.model.answers import MOST_REFITTED, answer_all, settle
from jtemb.model.duplicates import joined_groups, kept_together
from jtemb.model.files import save
from jtemb.model.remarks import name_clashes
from jtemb.model.seeing import Seen, is_same_place, opened, see, stored_rows
from jtemb.run.callbacks import note
from jtemb.run.files import version_of


def add(model: Any, X: Any, y: Any = None, *, output: Any = None, **flags: Any) -> Pipeline:
    """Store more labelled items, of old classes or new ones, and return the changed model.

    An item that is stored already gets its new label and name. A calibrated model of up to 5,000
    items fits its map again. If `model` is a file, that is replaced, unless `output` names another.
    What was done is in `model[-1].report_["last_add"]`.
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
    regrouped = neighbors.relabel(table, labels)
    if moved.any() or regrouped or len(labels) != n:
        if "features" in table and len(labels) <= MOST_REFITTED:
            embedding = _refitted(embedding, neighbors)
        else:
            neighbors.answer_again(model[-1], moved)
            note("The map is as it was. Fit again to learn from these items.")
    classes = [set(label_texts(getattr(x, "classes_", ()))) for x in (neighbors, model[-1])]
    if new_classes := sorted(classes[0] - classes[1]):
        note(f"New classes: {some(new_classes)}.", *look_alikes(label_texts(neighbors.classes_)))
    summary |= {
        "new_classes": new_classes,
        "items": len(labels),
        "refitted": embedding is not model[-2],
    }
    neighbors.report_ = getattr(neighbors, "report_", {}) | {"last_add": summary}
    model[-2].__dict__, model[-1].__dict__ = embedding.__dict__, neighbors.__dict__
    return model


def _merged(
    neighbors: Any, seen: Seen, id_given: bool
) -> tuple[Table, np.ndarray, np.ndarray, dict[str, Any]]:
    """The new table and its labels, which of its rows have new values, and what changed."""
    (items, given), n = seen, len(neighbors.items_["point"])
    stored = {"source": np.zeros(n, int), "place": np.arange(n)} | neighbors.items_
    rows, labels = stored_rows(stored, seen), neighbors.labels()
    known, new = items.labelled & (rows >= 0), items.labelled & (rows < 0)
    differs = known & ~is_same_place(given["point"], stored, rows) & (not items.are_images)
    if differs.sum() > known.sum() / 2 and not (id_given or items.layout.get("id_given")):
        raise ValueError(
            f"{differs.sum():,} rows have the ids of stored rows but other values, such as "
            f"{given['id'][differs][0]!r}. If they are new, give them new ids. If they replace the "
            f"stored rows, give --id {items.layout['id']}."
        )
    # Rows that lengthen a stored file join its source.
    in_place = known & (stored["place"][rows] == given["place"])
    source = stored["source"][rows[in_place]][0] if in_place.any() and not items.are_images else -1
    last = stored["place"][stored["source"] == source].max(initial=-1)
    longer = source >= 0 and (given["place"][new] > last).all()
    given = given | {
        "source": np.full(len(items), source if longer else stored["source"].max() + 1)
    }
    if items.index.name == "row" and not longer:
        prefix = items.source.name if items.source else f"added {given['source'][0]}"
        given["name"] = np.where(known, "", f"{prefix}:" + items.names)
    if not getattr(neighbors, "report_", {}).get("store_items", True):
        given = private(given, items.are_images)
    del given["hidden"]

    relabelled = known & (label_texts(labels[rows]) != label_texts(items.labels))
    table = stacked(stored, take(given, new))
    for name in given.keys() - {"source", "place"}:
        updated = known & (given[name] != "" if name in ("name", "id", "group") else differs)
        table[name][rows[updated]] = given[name][updated]
    labels = np.append(labels, items.labels[new])
    labels[rows[known]] = items.labels[known]
    moved = np.arange(len(labels)) >= n
    moved[rows[differs]] = True
    # Further copies of a picture that is now there fewer times would keep its wrong label.
    gone = np.isin(np.arange(len(labels)), rows[known], invert=True) & ~moved
    gone &= (
        pd.Series(table["id"]).isin(set(given["id"][known]) - {""}).to_numpy()
        if "id" in given
        else False
    )
    summary = {
        "added": int(new.sum()),
        "relabelled": int(relabelled.sum()),
        "already_stored": int(np.sum(known & ~relabelled)),
    }
    for name in {"copy", "stretch"} & table.keys():
        table[name] = np.where(moved, len(moved) + table[name].max() + moved.cumsum(), table[name])
    return take(table, ~gone), labels[~gone], moved[~gone], summary


def _refitted(embedding: Any, neighbors: Any) -> Any:
    """The same settings on all the stored features, and new out-of-fold answers."""
    table, seed = neighbors.items_, getattr(neighbors, "report_", {}).get("seed", 0)
    numbers, targets = (
        table["features"].astype(np.promote_types(table["features"].dtype, "f")),
        table["target"],
    )
    with warnings.catch_warnings(action="ignore", category=WildRows):
        fresh = embedding.as_picked().set_params(unlabeled=None)
        fresh.fit(numbers, np.where(has_target(targets), targets, np.nan))
    table["point"] = fresh.transform(numbers).astype(table["point"].dtype)
    table |= {
        name: joined_groups(table[name], x) for name, x in kept_together(numbers, targets).items()
    }
    settle(fresh, neighbors, numbers, answer_all(fresh, neighbors, numbers, seed))
    return copy.copy(embedding).adopt(fresh)
