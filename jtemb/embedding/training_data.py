"""How `TEmbedding` reads its targets, and scales its rows."""

import warnings
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtri
from sklearn.utils import check_array

from jtemb.core.targets import Target, values
from jtemb.data.inputs import (
    check_labels_given,
    encode_labels,
    has_label,
    is_auto,
    read_values,
)
from jtemb.data.splits import deal_folds, held_out_mask
from jtemb.features.outliers import wild_rows
from jtemb.run.batches import Labeled
from jtemb.run.keys import host_generator
from jtemb.run.rows import Rows

_BANDWIDTH = 0.5


def read_targets(
    y: Any, n_rows: int, unlabeled: Any, *, optional: bool, vectors_allowed: bool
) -> tuple[np.ndarray, Any]:
    """The numbers of the labelled rows, and their classes, label vectors or `Target`."""
    nothing = np.zeros(0, int), np.zeros(0, np.int32)
    if y is None and optional:
        return nothing
    if isinstance(y, Target):
        return np.arange(n_rows), jax.tree.map(lambda x: check_labels_given(x, n_rows), _finite(y))
    given = check_labels_given(y.toarray() if sparse.issparse(y) else y, n_rows)
    if given.ndim == 2 and given.shape[1] > 1:
        if not vectors_allowed:
            raise ValueError(
                f"y has shape {given.shape}: label vectors need objective='cmm', and measured "
                "columns need target='values'."
            )
        vectors = check_array(
            given, dtype=np.float32, ensure_all_finite="allow-nan", input_name="y"
        )
        rows = np.flatnonzero(~np.isnan(vectors).any(axis=1) & ~(vectors == unlabeled).all(axis=1))
        # Rows with no tag are like each other.
        vectors = np.c_[vectors, ~vectors.any(axis=1)]
        if len(np.unique(vectors[rows], axis=0)) < 2:
            raise ValueError("y needs at least two different label vectors, got one class.")
        return rows, vectors[rows]
    if optional and not has_label(given.ravel(), unlabeled).any():
        return nothing
    rows, classes, labels = encode_labels(given, unlabeled)
    if len(classes) == 1:
        raise ValueError(f"y holds one class ({classes[0]}); an embedding needs at least two.")
    if len(classes) == len(labels):
        raise ValueError("Every label is different, so no two rows belong together.")
    return rows, labels


def value_target(y: Any, n_rows: int, unlabeled: Any) -> tuple[np.ndarray, Target]:
    """The rows that have a value, and their similarity. It is in ranks, which no outlier bends."""
    rows, measured = read_values(y, n_rows, unlabeled)
    if not np.ptp(measured, axis=0).any():
        raise ValueError(f"Every value is {measured.flat[0]:g}, so there is nothing to learn.")
    scores = ndtri(pd.DataFrame(measured).rank().to_numpy() / (len(rows) + 1))
    return rows, jax.tree.map(np.asarray, values(scores, bandwidth=_BANDWIDTH))


def _finite(target: Target) -> Target:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(target)):
        raise ValueError("The target holds NaN or infinity. Leave those rows out.")
    return target


class WildRows(UserWarning):
    """Rows that lie absurdly far from the others were left out of a fit."""


def tame_rows(rows: Rows, labelled: np.ndarray, labels: Any) -> np.ndarray:
    """Mark the rows to learn from: all, or all but the few that hold a wild value."""
    tame = np.ones(len(rows), bool)
    tame[wild := wild_rows(rows)] = False
    if isinstance(labels, np.ndarray) and len(wild) and len(labelled):
        # The far values may be what tells a rare class.
        classes = np.unique(labels, axis=0, return_inverse=True)[1].ravel()
        sizes, kept = np.bincount(classes), np.bincount(classes, tame[labelled])
        tame[labelled] |= ((kept <= sizes / 2) & (sizes > 1))[classes]
    if not tame.all():
        wild = np.flatnonzero(~tame)
        message = f"Left out {len(wild):,} row(s) far from all others, such as row {wild[0]}."
        warnings.warn(message, WildRows, stacklevel=3)
    return tame


def scaled(rows: Rows, moments: Any, standardize: bool | str, *, deep: bool, own_map: bool) -> Rows:
    """Centre and scale the rows, except where a `deep` map can take them as they are."""
    mean, variance = moments
    if not variance.any():
        raise ValueError("Every feature is constant, so the rows cannot be told apart.")
    as_they_are = deep and (is_auto(standardize) or not standardize) and rows.in_unit_range()
    if as_they_are or (own_map and not standardize):
        return replace(rows, mean=np.zeros_like(mean), scale=np.ones_like(mean))
    if rows.image_shape:
        # A network that slides over an image needs one mean and scale for each channel.
        n_channels = rows.image_shape[-1] if len(rows.image_shape) > 2 else 1
        means, variances = (x.reshape(-1, n_channels) for x in (mean, variance))
        pooled = means.mean(axis=0), variances.mean(axis=0) + means.var(axis=0)
        mean, variance = (np.tile(x, len(means)) for x in pooled)
    if not standardize or standardize == "together":
        variance = np.full_like(variance, variance.mean() if deep or standardize else 1)
    # A spread at the level of rounding is a constant column: scaling it amplifies noise.
    constant = variance <= (4 * np.finfo(np.float64).eps * mean) ** 2
    return replace(rows, mean=mean, scale=np.sqrt(np.where(constant, 1, variance)))


def parted(
    key: jax.Array, data: Labeled, marked: Any, fraction: float | None, groups: Any
) -> tuple[Labeled, Labeled | None]:
    """The rows to train on, and to stop early on: the `marked`, or a stratified `fraction`."""
    if marked is None and not fraction:
        return data, None
    if len(data) == 0:
        raise ValueError("Early stopping needs labels, and no row has one.")
    if marked is None:
        strata = data.labels if isinstance(data.labels, np.ndarray) else np.zeros(len(data))
        within = None if groups is None else groups[data.rows.index]
        held = held_out_mask(host_generator(key), strata, fraction or 0, groups=within)
    else:
        held = marked[data.rows.index]
    if min(held.sum(), (~held).sum()) < 2:
        raise ValueError(
            f"{'validation_fraction' if marked is None else 'validation'} holds out {held.sum()} "
            f"of {len(data)} labelled rows; it takes two on each side to make a pair."
        )
    return data.subset(np.flatnonzero(~held)), data.subset(np.flatnonzero(held))


def in_folds(
    key: jax.Array, data: Labeled, folds: Any, n_members: int, groups: Any
) -> list[tuple[int, Labeled, Labeled]]:
    """Each member's fold, the rows that it trains on, and those that it stops early on."""
    if len(data) == 0:
        raise ValueError("Each of n_members stops early on labelled rows, and no row has a label.")
    if folds is None:
        strata = data.labels if data.has_classes else np.zeros(len(data))
        within = None if groups is None else groups[data.rows.index]
        folds = deal_folds(host_generator(key), strata, within, n_members)
    else:
        folds = folds[data.rows.index]
    parts = [
        (
            fold,
            data.subset(np.flatnonzero(folds != fold)),
            data.subset(np.flatnonzero(folds == fold)),
        )
        for fold in np.unique(folds[folds >= 0]).tolist()
        if np.sum(folds != fold) > 1
    ]
    if not parts:
        raise ValueError("There are too few different items or groups to hold any out.")
    return parts
