"""The one table of a model's items: a dict of arrays, each with an entry for every item.

| Column | Holds |
| point, target | the embedded item, and its class's number (-1 for none) or its value (NaN) |
| id, name, group, thumbnail | as in `Items` |
| source, place | the number of the file or array that it came in, and its row there |
| copy, stretch | numbers that it shares with its near-duplicates, and with its part of a log |
| fold | the fold that held it out, or -1 |
| predicted, probability, doubt | that fold's answer, and the chance that the label is wrong |
| unseen | that fold's point for it, turned to fit this map's |
| sketch, features | for telling unfamiliar items, and for fitting the map again |

Only the first two are always there.
"""

from typing import Any

import numpy as np
import pandas as pd

from jtemb.classify.voting import are_classes
from jtemb.data.inputs import encode_labels, has_label, read_values
from jtemb.data.items import NO_LABEL, group_numbers, label_texts

Table = dict[str, np.ndarray]


def take(table: Table, rows: Any) -> Table:
    return {name: column[rows] for name, column in table.items()}


def blank(like: np.ndarray, n_rows: int) -> np.ndarray:
    text = type(next(like.flat))() if like.dtype == object else None
    empty = {"O": text, "f": np.nan}.get(like.dtype.kind, -1)
    return np.full((n_rows, *like.shape[1:]), empty, like.dtype)


def stacked(first: Table, second: Table) -> Table:
    """The rows of both. A column that one lacks is blank there: "", NaN or -1."""
    return {
        name: np.concatenate(
            [x[name] if name in x else blank(like, len(x["point"])) for x in (first, second)]
        )
        for name, like in (second | first).items()
    }


def has_target(targets: np.ndarray) -> np.ndarray:
    return np.asarray(
        targets >= 0
        if are_classes(targets)
        else ~np.isnan(targets.T).reshape(-1, len(targets)).any(axis=0)
    )


def numbered(labels: np.ndarray, unlabeled: Any, of_values: bool) -> tuple[Any, np.ndarray]:
    """The classes, or None for values, and a target for each label."""
    if of_values:
        (rows, known), classes = read_values(labels, len(labels), unlabeled), None
    else:
        rows, classes, known = encode_labels(labels, unlabeled)
    targets = blank(known, len(labels))
    targets[rows] = known
    return classes, targets


def spelled_as(classes: Any, labels: np.ndarray, unlabeled: Any = None) -> np.ndarray:
    """Labels from any source, in the type of the `classes`: a folder "3" is the class 3."""
    given = np.where(has_label(labels, unlabeled), labels.astype(object), NO_LABEL)
    if np.ndim(classes) and not len(classes):
        return given
    texts = label_texts(given)
    own = dict(zip(label_texts(classes), classes.tolist(), strict=True)) if np.ndim(classes) else {}
    if classes is None or not isinstance(classes[0], str):
        others = pd.Series(sorted(set(texts) - set(own)), dtype=object)
        numbers = pd.to_numeric(others, errors="coerce")
        own |= {
            text: x if classes is None else int(x)
            for text, x in zip(others, numbers, strict=True)
            if np.isfinite(x)
        }
    return np.array([own.get(text, text) for text in texts], object)


def private(table: Table, are_images: bool) -> Table:
    """Without whatever names an item or shows its values. An image's id is only a digest."""
    hidden = {"name", "thumbnail", "sketch", "features", *["id"] * (not are_images)}
    kept = {name: column for name, column in table.items() if name not in hidden}
    return kept | (
        {"group": label_texts(group_numbers(table["group"]))} if "group" in table else {}
    )
