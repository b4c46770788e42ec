"""`remove`: forgetting stored items, and all that was learned from them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from jtemb.classify.stored import has_target, names_of, take
from jtemb.core.checks import check_choice
from jtemb.features.patches import PatchFeatures
from jtemb.features.table_changes import forget_rows
from jtemb.model.changing import Output, changed, learn_again
from jtemb.model.identity import match_items
from jtemb.model.inference import embed_items
from jtemb.model.privacy import NO_ITEMS
from jtemb.model.steps import Model, ModelOrFile
from jtemb.reading.ignoring import group_code
from jtemb.reading.items import label_texts, some
from jtemb.run.callbacks import note
from jtemb.run.feature_cache import FeatureCache

_KEYS = ("id", "name", "group")
_SCORES = ("held_out", "raw_knn", "lda", "out_of_fold")


def remove(
    model: ModelOrFile, items: Any, *, by: str | None = None, output: Output = None, **flags: Any
) -> Pipeline:
    """Forget these items, learn again from the others, and return the changed model.

    `items` are ids, names as `search` and `audit` give them, or the names of groups; or they are
    data that holds the items. If a word could mean different items, `by` must say whether it is an
    "id", a "name" or a "group". If `model` is a file, that is replaced, unless `output` names
    another. `model[-1].report_["last_remove"]` has the counts.
    """
    check_choice("by", by, (None, *_KEYS))
    with changed(model, output) as own:
        if own.is_private:
            raise ValueError(f"{NO_ITEMS} Fit it again without these items.")
        gone = _found(own, items, by, flags)
        ids = own.stored["id"][gone] if "id" in own.stored else []
        _forget(own, gone)
        FeatureCache().forget(list(ids))
        summary = {"removed": int(gone.sum()), "items": own.n_items}
        own.neighbors.report_ = _report_without_gone(own) | {"last_remove": summary}
    return own.pipeline


def _words(items: Any) -> list[str] | None:
    """None for data in memory."""
    if isinstance(items, str | os.PathLike | int | np.integer):
        items = [items]
    is_flat = isinstance(items, Sequence | set | pd.Index | pd.Series) or np.ndim(items) == 1
    if not is_flat or not all(np.isscalar(x) or isinstance(x, os.PathLike) for x in items):
        return None
    return list(dict.fromkeys(label_texts(np.array(list(items), object))))


def _meanings(word: str, keys: dict[str, dict[str, np.ndarray]]) -> dict[str, Any]:
    """The stored rows that have this word for each kind of key. A path may begin higher up."""
    # A file that is still there is known by its content, and not by how its path ends.
    parts = () if Path(word).exists() else Path(word).parts
    spellings = {
        "id": [word],
        "name": [word, *("/".join(parts[start:]) for start in range(len(parts) - 1))],
        "group": [word, group_code(word)],
    }
    found = {
        key: next((rows[x] for x in spellings[key] if x in rows), None)
        for key, rows in keys.items()
    }
    return {key: rows for key, rows in found.items() if rows is not None}


def _found(model: Model, items: Any, by: str | None, flags: dict[str, Any]) -> np.ndarray:
    """Mark the stored items that are meant. Nothing is removed unless all words are known."""
    table, gone = model.stored, np.zeros(len(model.stored["point"]), bool)
    if (words := _words(items)) is None:
        if by is not None:
            raise ValueError("by= is for ids, names or groups, and this is data.")
        gone[_held_by(model, items, flags)] = True
        return gone
    columns = table | {"name": names_of(table)}
    wanted = [key for key in _KEYS if key in columns and by in (None, key)]
    keys = {key: pd.Series(columns[key]).groupby(columns[key]).indices for key in wanted}
    meanings = {word: _meanings(word, keys) for word in words if word}
    paths = [word for word, found in meanings.items() if not found and Path(word).exists()]
    if unknown := [word for word, found in meanings.items() if not found and word not in paths]:
        raise ValueError(
            f"The model stores no item whose {by or 'id, name or group'} is {some(unknown)}."
        )
    if any(flags.values()) and not paths:
        raise ValueError("Flags for reading need data.")
    # Where all the words are of one kind, a single one that is also of another does not matter.
    shared = {key for key in wanted if all(key in found for found in meanings.values() if found)}
    for word, found in meanings.items():
        found = {key: rows for key, rows in found.items() if key in shared or not shared}
        if len({tuple(rows) for rows in found.values()}) > 1:
            flags_to_give = " or ".join(f"--by {key}" for key in found)
            raise ValueError(f"{word!r} could mean different items. Give {flags_to_give}.")
        gone[next(iter(found.values())) if found else _held_by(model, Path(word), flags)] = True
    return gone


def _held_by(model: Model, data: Any, flags: dict[str, Any]) -> np.ndarray:
    given = embed_items(model, data, flags={"training": True, **flags}, with_sketches=True)
    # The caller says that rows are stored. Another folder's images may only share their names.
    rows = match_items(model, given, None if given.items.are_images else "stored").rows
    if (rows < 0).all():
        raise ValueError("The model stores none of these items.")
    if len(others := given.items.names[rows < 0]):
        note(f"{len(others):,} of these items are not stored: {some(others)}.")
    return np.asarray(rows[rows >= 0])


def _forget(model: Model, gone: np.ndarray) -> None:
    neighbors, kept = model.neighbors, np.flatnonzero(~gone)
    table, labels = take(model.stored, kept), neighbors.labels()[kept]
    if not gone.any():
        raise ValueError("No item was named.")
    n_labels = len(set(labels[has_target(table["target"])]))
    if len(kept) < 2 or (neighbors.has_labels and n_labels < 2):
        raise ValueError(f"That would leave {len(kept):,} items, with too little to learn from.")
    if "features" in table:
        table["features"] = _features_without(model, gone)
    neighbors.relabel(table, labels)
    learn_again(model, np.zeros(len(kept), bool))


def _features_without(model: Model, gone: np.ndarray) -> np.ndarray:
    """The others' features, once the step that makes them holds nothing of the items that go."""
    features = model.stored["features"]
    if model.table_step is not None:
        return forget_rows(model.table_step, features, gone)
    kept: np.ndarray = features[np.flatnonzero(~gone)]
    if model.features and isinstance(step := model.features[-1], PatchFeatures):
        # Standardised features sum to zero, so the others' sum would give a missing one away.
        return step.standardize_codes(kept * step.scale_ + step.mean_).astype(kept.dtype)
    return kept


def _report_without_gone(model: Model) -> dict[str, Any]:
    """The report names classes, and a class may have been one person."""
    report = {name: x for name, x in model.neighbors.report_.items() if name != "last_add"}
    if (classes := model.neighbors.known_classes) is None:
        return report
    names = set(label_texts(classes))
    for score in report.keys() & _SCORES:
        recall = {name: x for name, x in report[score].get("recall", {}).items() if name in names}
        report[score] = report[score] | {"recall": recall}
    return report
