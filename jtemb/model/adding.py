"""`add`: more items or new labels for a model, and its map learned again."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from jtemb.classify.neighbors import Neighbors
from jtemb.classify.stored import Table, apart, appended, has_target, names_of, take
from jtemb.core.checks import check_choice
from jtemb.features.table_changes import with_new_categories
from jtemb.model import privacy
from jtemb.model.changing import MAP_STAYS, Output, changed, learn_again
from jtemb.model.identity import Match, match_items
from jtemb.model.inference import Embedded, embed_items
from jtemb.model.notes import check_labels, columns_like_the_label, name_clashes
from jtemb.model.steps import Model, ModelOrFile, stored_features
from jtemb.reading.items import Items, label_texts, some
from jtemb.reading.labels import look_alikes
from jtemb.run.callbacks import note

_OF_VALUES = ("point", "features", "sketch", "thumbnail")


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
    output: Output = None,
    unsure: str | None = None,
    **flags: Any,
) -> Pipeline:
    """Store more labelled items, of old classes or new ones, and return the changed model.

    A model with no labels takes unlabelled items too, and its first labels make it a classifier.
    An item that is stored already gets its new label and name. Where there is no telling, `unsure`
    must say whether such items are "new" or "stored". A model that holds its features learns its
    map again. If `model` is a file, that is replaced, unless `output` names another.
    `model[-1].report_["last_add"]` tells what was done.
    """
    check_choice("unsure", unsure, (None, "new", "stored"))
    with changed(model, output) as own:
        given, known = _read(own, X, y, flags), _class_names(own.neighbors)
        if own.is_private:
            counts = _add_means(own, given, unsure)
        else:
            counts = _add_items(own, given, _matched(own, given, unsure, flags))
        neighbors = own.neighbors
        if new_classes := sorted(_class_names(neighbors) - known):
            alike = look_alikes(label_texts(neighbors.classes_))
            note(f"New classes: {some(new_classes)}.", *alike)
        summary = {**counts, "new_classes": new_classes, "items": own.n_items}
        neighbors.report_ = neighbors.report_ | {"last_add": summary}
    return own.pipeline


def _read(model: Model, X: Any, y: Any, flags: dict[str, Any]) -> Embedded:
    flags = {"thumbnails": "thumbnail" in model.stored, "training": True, **flags}
    can_learn = "features" in model.stored
    given = embed_items(model, X, y, flags=flags, with_features=can_learn, with_sketches=True)
    items = given.items
    if model.neighbors.has_labels and not items.labelled.any():
        raise ValueError("The data has no labelled item to add.")
    if not model.neighbors.has_labels and (inputs := columns_like_the_label(items)):
        raise ValueError(
            f"These labels are the column {inputs[0]!r}, which is one of this model's inputs. Fit "
            f"again, with --label {inputs[0]}."
        )
    name_clashes(items)
    if can_learn:
        given.table["features"] = stored_features(model.features, given.table["features"])
    return given


def _matched(model: Model, given: Embedded, unsure: str | None, flags: dict[str, Any]) -> Match:
    if flags.get("id"):
        given.items.layout["id_given"] = True
    match = match_items(model, given, unsure)
    if match.doubt:
        by_id = match.edited.any() and not given.items.layout.get("id_given")
        same = f"--id {given.items.layout['id']} or " if by_id else ""
        raise ValueError(
            f"{match.doubt} If they are new items, give --unsure new. If they are the stored "
            f"ones, give {same}--unsure stored."
        )
    return match


def _add_means(model: Model, given: Embedded, unsure: str | None) -> dict[str, int]:
    if unsure == "stored":
        raise ValueError(f"--unsure stored cannot be used. {privacy.NO_ITEMS}")
    counts = privacy.add_means(model.neighbors, given, all_new=unsure == "new")
    if counts["added"]:
        note(f"{MAP_STAYS} It cannot tell single items that it has had, so all count as new.")
    return counts | {"replaced": 0}


def _learn_new_categories(model: Model, given: Embedded, match: Match) -> None:
    """A new class may be told by nothing but a new town or product."""
    step, values, rows = model.table_step, given.items.values, match.rows
    is_fresh = match.edited | (
        (rows < 0) & (given.items.labelled | (not model.neighbors.has_labels))
    )
    if step is None or "features" not in model.stored or not is_fresh.any():
        return
    if not isinstance(values, pd.DataFrame) or len(model.features) > 1:
        return
    features = with_new_categories(step, values[is_fresh | (rows >= 0)], model.stored["features"])
    given.table["features"] = np.asarray(step.transform(values))
    is_same = (rows >= 0) & ~match.edited
    features[rows[is_same]] = given.table["features"][is_same]
    model.neighbors.items_ = model.stored | {"features": features}


def _add_items(model: Model, given: Embedded, match: Match) -> dict[str, int]:
    neighbors, before = model.neighbors, model.stored["target"]
    _learn_new_categories(model, given, match)
    merged, known = _merged(neighbors, given, match), _class_names(neighbors)
    if not neighbors.has_labels and given.items.labelled.any():
        check_labels(replace(given.items, labels=merged.labels))
    neighbors.relabel(merged.table, merged.labels)
    if merged.fresh.any() or not _same_targets(before, model.stored["target"]):
        unseen = merged.fresh | (not has_target(before).any())
        learn_again(model, unseen, has_new_class=bool(_class_names(neighbors) - known))
    return merged.counts


def _class_names(neighbors: Neighbors) -> set[str]:
    classes = neighbors.known_classes
    return set() if classes is None else set(label_texts(classes))


def _same_targets(old: np.ndarray, new: np.ndarray) -> bool:
    """Whether nothing changed but the names of classes."""
    if old.dtype.kind == "f":
        return np.array_equal(old, new, equal_nan=True)
    same_groups = np.array_equal(pd.factorize(old)[0], pd.factorize(new)[0])
    return same_groups and np.array_equal(old < 0, new < 0)


def _source_of(stored: Table, rows: np.ndarray) -> int:
    """A stored source, if the items hold over half of it, and else a new one."""
    sources = stored["source"][rows[rows >= 0]]
    for source, count in zip(*np.unique(sources, return_counts=True), strict=True):
        if 2 * count > np.sum(stored["source"] == source):
            return int(source)
    return int(stored["source"].max() + 1)


def _new_names(stored: Table, items: Items, rows: np.ndarray, source: int) -> np.ndarray:
    """A row's number is kept only if it is new, and is set apart if a stored row has it too."""
    if not items.are_numbered:
        return items.names
    names, taken = items.names, names_of(stored)
    if source or set(names[rows < 0]) & set(taken):
        names = (f"{items.source.name}:" if items.source else f"added {source}:") + names
    if set(names[rows < 0]) & set(taken):
        names = names + f" ({len(taken)})"
    return np.where(rows < 0, names, "")


def _columns_to_store(neighbors: Neighbors, stored: Table, given: Embedded, match: Match) -> Table:
    source = _source_of(stored, match.rows)
    columns = {name: x for name, x in given.table.items() if name != "outline"}
    columns["source"] = np.full(len(given.items), source)
    columns["name"] = _new_names(stored, given.items, match.rows, source)
    if neighbors.report_.get("store_items", True):
        return columns
    return {name: columns[name] for name in (columns.keys() & stored.keys()) - {"group"}}


def _stale_copies(stored: Table, labels: np.ndarray, items: Items, rows: np.ndarray) -> np.ndarray:
    """Mark the stored copies of these images that are gone, and had another label."""
    if not items.are_images or items.ids is None or "id" not in stored:
        return np.zeros(len(labels), bool)
    now = dict(zip(items.ids[items.labelled], items.labels[items.labelled], strict=True))
    clashes = [
        now.get(one, label) != label for one, label in zip(stored["id"], labels, strict=True)
    ]
    return np.asarray(clashes & ~np.isin(np.arange(len(labels)), rows))


def _tell(stored: Table, match: Match, source: int, stale: np.ndarray) -> None:
    names = names_of(stored)
    if len(edited := names[match.rows[match.edited]]):
        note(f"Replaced {len(edited):,} item(s) that have changed: {some(edited)}.")
    if stale.any():
        note(
            f"Dropped {stale.sum():,} wrongly labelled copies that are gone: {some(names[stale])}."
        )
    lacking = (stored["source"] == source) & ~stale & ~np.isin(range(len(names)), match.rows)
    if lacking.any():
        note(
            f"{lacking.sum():,} stored item(s) are no longer in this data, and stay until `remove` "
            f"forgets them: {some(names[lacking])}."
        )


def _merged(neighbors: Neighbors, given: Embedded, match: Match) -> Merged:
    items, labels, rows, n = given.items, neighbors.labels(), match.rows, len(neighbors.labels())
    stored = {"source": np.zeros(n, int)} | neighbors.items_
    columns = _columns_to_store(neighbors, stored, given, match)
    is_wanted = items.labelled | (not neighbors.has_labels)
    is_known, is_new = rows >= 0, is_wanted & (rows < 0)
    if n_left_out := np.sum(~is_known & ~is_new):
        note(f"Left out {n_left_out:,} item(s) with no label.")
    has_label = is_known & items.labelled
    is_relabelled = has_label & (label_texts(labels[rows]) != label_texts(items.labels))
    counts = {
        "added": int(is_new.sum()),
        "relabelled": int(is_relabelled.sum()),
        "replaced": int(match.edited.sum()),
        "already_stored": int(np.sum(is_known & is_wanted & ~is_relabelled)),
    }
    stale = _stale_copies(stored, labels, items, rows)
    _tell(stored, match, columns["source"][0], stale)

    table = appended(stored, take(columns, np.flatnonzero(is_new)))
    for name in columns.keys() - {"source"}:
        updated = match.edited if name in _OF_VALUES else is_known & (columns[name] != "")
        if updated.any():
            table[name][rows[updated]] = columns[name][updated]
    labels = np.append(labels, items.labels[is_new])
    labels[rows[has_label]] = items.labels[has_label]
    fresh = np.arange(len(labels)) >= n
    fresh[rows[match.edited]] = True
    kept = np.flatnonzero(~np.pad(stale, (0, is_new.sum())))
    return Merged(take(apart(table, fresh), kept), labels[kept], fresh[kept], counts)
