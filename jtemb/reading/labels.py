"""Labels as people write them: which mean none, which are one class, and which look alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jtemb.reading.cells import MISSING, folded, looks_numeric
from jtemb.reading.items import NO_LABEL, some, texts

# A dash or a dot may well be a class, as in + and -.
_NO_LABELS = MISSING - {"", "-", "--", "."}


def _whole(labels: pd.Series) -> pd.Series:
    """Three zeros may be thousands, and stay."""
    return labels.str.replace(r"^([+-]?[0-9]+)[.,](0|00|0{4,})$", r"\1", regex=True)


def tidy_labels(cells: pd.Series, classes: Sequence[str], notes: list[str]) -> np.ndarray:
    """A table's labels. 1 and 1.0 get one spelling, which is the model's if it has `classes`."""
    spellings = pd.Series([*classes, *sorted(set(cells) - set(classes), key=len)], dtype=str)
    own = spellings.isin(classes)
    meant = spellings.groupby(_whole(spellings)).transform("first").mask(own, spellings)
    empty = folded(spellings).isin(_NO_LABELS) & ~own
    if empty.any():
        notes.append(
            f"{cells.isin(spellings[empty]).sum():,} label(s) read {some(spellings[empty])}, and "
            "count as unlabelled. If that is a class, rename it."
        )
    return texts(cells.map(dict(zip(spellings, meant.mask(empty, NO_LABEL), strict=True))))


def look_alikes(labels: np.ndarray) -> list[str]:
    """A note on the classes that differ only in case or spacing, if there are any."""
    classes = pd.Series(np.unique(labels), dtype=str)
    twins = classes[folded(classes).str.replace(r"\s+", " ", regex=True).duplicated(keep=False)]
    return [f"These labels look alike, but are different classes: {some(twins)}."][: len(twins)]


def value_bins(values: np.ndarray, most: int = 8) -> np.ndarray:
    """The edges between ranges that hold about as many `values` each, and five or more."""
    count = int(np.clip(len(values) // 5, 2, most))
    edges = np.unique(np.quantile(values, np.arange(1, count) / count, method="lower"))
    return edges[edges < values.max()] if edges[0] < values.max() else np.array([values.min()])


def seem_measured(labels: np.ndarray) -> bool:
    """Whether the labels are numbers, and mostly distinct."""
    kinds = pd.Series(np.unique(labels), dtype=str)
    return bool(len(kinds) > max(10, len(labels) / 2) and looks_numeric(folded(kinds)).mean() > 0.9)


def strata_of_labels(y: Any) -> np.ndarray | None:
    """A number for each label's class, or for its range if they are measured. -1 marks none."""
    if (y := np.asarray(y, object)).ndim != 1:
        return None
    labels = pd.Series(y).replace(NO_LABEL, None)
    values = pd.to_numeric(labels, errors="coerce").to_numpy(float)
    if len(np.unique(known := values[~np.isnan(values)])) < max(20, len(known) / 5):
        return np.asarray(pd.factorize(labels)[0])
    return np.where(np.isnan(values), -1, np.searchsorted(value_bins(known), values))
