"""The one table of a model's items: a dict of arrays, each with an entry for every item.

| Column | Holds |
| point, target | the embedded item, and its class's number (-1 for none) or its value (NaN) |
| id, name, group, thumbnail | as in `Items` |
| source | the number of the file or array that it came in |
| copy, duplicate | numbers that it shares with its likely copies, and with the plain ones |
| stretch | a number that it shares with its part of a log |
| fold | the fold that held it out, or -1 |
| predicted, probability, doubt | that fold's answer, and the chance that the label is wrong |
| unseen | that fold's point for it, turned to fit this map's |
| fold_points, answered_by | its point under each fold's map, and which of those maps answered it |
| sketch, features | for telling unfamiliar items, and for fitting the map again |
| count | in a private model, how many items this is the mean of |

Only the first two are always there.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy import sparse

from jtemb.classify.voting import are_classes
from jtemb.reading.inputs import encode_labels, has_label, read_values
from jtemb.reading.items import NO_LABEL, label_texts

Table = dict[str, np.ndarray]
Derived = TypeVar("Derived")
_DERIVED: WeakKeyDictionary[object, dict[str, tuple[Sequence[object], object]]] = (
    WeakKeyDictionary()
)


def derived(
    owner: object, name: str, sources: Sequence[object], make: Callable[[], Derived]
) -> Derived:
    """What `make` gives, kept for the `owner` until one of its `sources` is another object.

    So a query does not pay again for work on all the items. A change to a model replaces arrays.
    """
    kept = _DERIVED.setdefault(owner, {})
    before, value = kept.get(name, ([], None))
    if [*map(id, before)] != [*map(id, sources)]:
        kept[name] = sources, (value := make())
    return cast(Derived, value)


def take(table: Table, rows: np.ndarray) -> Table:
    return {name: column[rows] for name, column in table.items()}


def blank(like: np.ndarray, n_rows: int) -> np.ndarray:
    """A column of "", NaN or -1."""
    empty: object = np.nan if like.dtype.kind == "f" else -1
    if like.dtype == object:
        empty = b"" if isinstance(like.flat[0], bytes) else ""
    return np.full((n_rows, *like.shape[1:]), empty, like.dtype)


def concatenated(columns: list[np.ndarray]) -> np.ndarray:
    """The rows of these arrays. Features may be sparse."""
    if len(columns) == 1:
        return columns[0]
    if any(map(sparse.issparse, columns)):
        return sparse.vstack([sparse.csr_array(column) for column in columns], "csr")
    return np.concatenate(columns)


def appended(first: Table, second: Table) -> Table:
    """The rows of both. A column that one lacks is blank there, but for the out-of-fold point."""
    if "unseen" in first:
        second = second | {"unseen": second["point"]}
    return {
        name: concatenated(
            [x[name] if name in x else blank(like, len(x["point"])) for x in (first, second)]
        )
        for name, like in (second | first).items()
    }


def apart(table: Table, marked: np.ndarray) -> Table:
    """With each of the `marked` items in groups of its own."""
    names = {"copy", "duplicate", "stretch"} & table.keys()
    own = {x: np.where(marked, table[x].max() + marked.cumsum(), table[x]) for x in names}
    return table | own


def has_target(targets: np.ndarray) -> np.ndarray:
    if are_classes(targets):
        return targets >= 0
    return np.asarray(~np.isnan(targets).reshape(len(targets), -1).any(axis=1))


def as_y(targets: np.ndarray) -> np.ndarray:
    """Targets as an estimator takes them, with NaN for none."""
    return np.where(has_target(targets), targets, np.nan)


def numbered(
    labels: np.ndarray, *, unlabeled: object = None, of_values: bool
) -> tuple[np.ndarray | None, np.ndarray]:
    """The classes, or None for values, and a target for each label."""
    classes = None
    if of_values:
        rows, known = read_values(labels, len(labels), unlabeled)
    else:
        rows, classes, known = encode_labels(labels, unlabeled)
    targets = blank(known, len(labels))
    targets[rows] = known
    return classes, targets


def _as_numbers(texts: set[str]) -> dict[str, float]:
    numbers = pd.to_numeric(pd.Series(list(texts), dtype=object), errors="coerce")
    return {text: x for text, x in zip(texts, numbers, strict=True) if np.isfinite(x)}


def spelled_as(
    classes: np.ndarray | None, labels: np.ndarray, unlabeled: object = None
) -> np.ndarray:
    """Labels from any source, in the type of the `classes`: a folder "3" is the class 3.

    With no `classes`, they are values.
    """
    given = np.where(has_label(labels, unlabeled), labels.astype(object), NO_LABEL)
    texts = label_texts(given)
    spellings: dict[str, object] = {}
    if classes is None:
        spellings.update(_as_numbers(set(texts)))
    elif len(classes) == 0:
        return given
    else:
        if not isinstance(classes[0], str):
            spellings.update({text: int(x) for text, x in _as_numbers(set(texts)).items()})
        spellings.update(zip(label_texts(classes), classes.tolist(), strict=True))
    return np.array([spellings.get(text, text) for text in texts], object)


def names_of(table: Table, rows: np.ndarray | None = None) -> np.ndarray:
    """Of these rows, or of all. An item with no name goes by its number."""
    noun = "mean" if "count" in table else "item"
    rows = np.arange(len(table["point"])) if rows is None else rows
    names = table["name"][rows] if "name" in table else np.full(len(rows), "", object)
    lacking = names == ""
    names[lacking] = [f"{noun} {row + 1}" for row in rows[lacking]]
    return names


def out_of_fold_points(table: Table) -> np.ndarray:
    return table.get("unseen", table["point"])
