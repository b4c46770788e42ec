"""Changing a fitted `TableFeatures`, and its stored features with it, as rows come and go."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from jtemb.features.outliers import fences_of
from jtemb.features.tables import TableFeatures, category_words, kept_parts

Encoding = dict[str, Any]


def _by_column(
    step: TableFeatures, features: np.ndarray
) -> Iterator[tuple[str, Encoding, np.ndarray]]:
    """Each column's name, its encoding, and its part of the features."""
    start = 0
    for name, how in step.columns_.items():
        width = len(how["categories"] if "categories" in how else kept_parts(how))
        yield name, how, features[:, start : start + width]
        start += width


def are_late(step: TableFeatures) -> np.ndarray:
    """Mark the features of the categories that came after `fit`."""
    marks: list[bool] = []
    for how in step.columns_.values():
        late = set(how.get("late", ()))
        marks += [
            x in late for x in (how["categories"] if "categories" in how else kept_parts(how))
        ]
    return np.array(marks)


def with_new_categories(
    step: TableFeatures, table: pd.DataFrame, features: np.ndarray
) -> np.ndarray:
    """Give the `table`'s common new values a column each. The stored `features` get zeros there."""
    columns, parts = {}, []
    for name, how, own in _by_column(step, features):
        if "categories" in how:
            known = how["categories"]
            counts = pd.Series(category_words(table[name].astype("category"), known)).value_counts()
            common = counts.index[counts >= step.min_count]
            new = [x for x in common if x not in known][: step.max_categories - len(known)]
            how = {"categories": [*known, *new], "late": [*how.get("late", ()), *new]}
            own = np.pad(own, [(0, 0), (0, len(new))])
        columns[name] = how
        parts.append(own)
    step.columns_ = columns
    return np.column_stack(parts)


def _without_values(
    how: Encoding, encoded: np.ndarray, gone: np.ndarray
) -> tuple[Encoding, np.ndarray]:
    """A column's encoding and numbers, with the nearest real value for any that is `gone`."""
    numbers, is_real = encoded[:, 0].copy(), ~encoded[:, 1:].any(axis=1)
    real, kept = numbers[is_real], []
    for value in (how["fill"], *how["usual"]):
        if value in gone and value not in real:
            nearest = float(real[abs(real - value).argmin()]) if len(real) else 0.0
            numbers[numbers == value], value = nearest, nearest
        kept.append(value)
    fill, *usual = kept
    limits = fences_of(np.array(usual)).tolist() if np.isfinite(how["fences"][1]) else how["fences"]
    return how | {"fill": fill, "usual": usual, "fences": limits}, numbers


def forget_rows(step: TableFeatures, features: np.ndarray, gone: np.ndarray) -> np.ndarray:
    """Drop what only the rows that are `gone` had, and return the others' `features`.

    That is a category of theirs, or a value of theirs that fills gaps or ends the usual range.
    """
    columns, parts = {}, []
    for name, how, own in _by_column(step, features):
        theirs, ours = own[gone], own[~gone]
        if "categories" in how:
            stays = np.flatnonzero(ours.any(axis=0) | ~theirs.any(axis=0))
            kept = [how["categories"][place] for place in stays]
            columns[name] = {
                "categories": kept,
                "late": [x for x in how.get("late", ()) if x in kept],
            }
            parts.append(ours[:, stays])
        else:
            columns[name], ours[:, 0] = _without_values(how, ours, theirs[:, 0])
            parts.append(ours)
    step.columns_ = columns
    return np.column_stack(parts)
