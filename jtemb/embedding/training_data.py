"""The rows and targets that `TEmbedding` learns from, and the parts that it holds out."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtri
from sklearn.utils import check_array

from jtemb import core
from jtemb.core.views import Views
from jtemb.data.splits import deal_folds, held_out_mask
from jtemb.embedding.arguments import WITHOUT_LABELS, Arguments, is_deep
from jtemb.embedding.discriminant import Discriminant
from jtemb.features.outliers import wild_rows
from jtemb.reading.inputs import (
    check_labels_given,
    encode_labels,
    has_label,
    read_groups,
    read_marks,
    read_values,
)
from jtemb.run.batches import Labeled
from jtemb.run.keys import host_generator
from jtemb.run.rows import Matrix, Rows

_BANDWIDTH = 0.5
Labels = np.ndarray | core.Target
_WARNS = ContextVar("warns", default=True)


class WildRows(UserWarning):
    """Rows that lie absurdly far from the others were left out of a fit."""


@contextmanager
def without_warning() -> Iterator[None]:
    """Of wild rows, in this thread alone. The `warnings` module's filters are all threads' own."""
    before = _WARNS.set(False)
    try:
        yield
    finally:
        _WARNS.reset(before)


@dataclass(frozen=True)
class TrainingData:
    """All the `rows` but the wild ones, and those of them that are `labelled`.

    `groups` and `held_out` have an entry for each row of the source. The second marks the rows to
    stop early on or, for several members, holds each row's fold.
    """

    rows: Rows
    labelled: Labeled
    groups: np.ndarray | None = None
    held_out: np.ndarray | None = None

    def scaled(self, mean: np.ndarray, scale: np.ndarray) -> "TrainingData":
        rows = replace(self.rows, mean=mean, scale=scale)
        labelled = Labeled(replace(rows, index=self.labelled.rows.index), self.labelled.labels)
        return replace(self, rows=rows, labelled=labelled)

    def of_labelled(self, column: np.ndarray | None) -> np.ndarray | None:
        return None if column is None else column[self.labelled.rows.index]


def read_training_data(
    arguments: Arguments, source: Matrix, y: Any, groups: Any, validation: Any
) -> TrainingData:
    rows = Rows.of(source)
    numbers, labels = _read_targets(arguments, y, len(rows))
    if len(numbers) == 0 and arguments.objective not in (None, "auto", *WITHOUT_LABELS):
        raise ValueError("No row has a label, so the objective would go unused. Leave it out.")
    held_out = read_marks(validation, len(rows), arguments.n_members)
    if held_out is not None and arguments.validation_fraction:
        raise ValueError("Give `validation` or `validation_fraction`, and not both.")
    stops_early = held_out is not None or arguments.validation_fraction or arguments.n_members > 1
    if stops_early and (arguments.spread or isinstance(labels, Views)):
        raise ValueError("Early stopping needs labels that are given, and not lent or views.")
    is_raw = arguments.map is not None and arguments.map.raw_input
    kept = np.ones(len(rows), bool) if is_raw else _inliers(rows, numbers, labels)
    return TrainingData(
        rows=rows.subset(np.flatnonzero(kept)),
        labelled=Labeled(rows.subset(numbers), labels).subset(np.flatnonzero(kept[numbers])),
        groups=read_groups(groups, len(rows)),
        held_out=held_out,
    )


def _read_targets(arguments: Arguments, y: Any, n_rows: int) -> tuple[np.ndarray, Labels]:
    """The numbers of the labelled rows, and their classes, label vectors or `Target`."""
    no_labels = np.zeros(0, int), np.zeros(0, np.int32)
    can_do_without = arguments.objective == "pca" or is_deep(arguments)
    if arguments.target == "values":
        return _value_target(y, n_rows, arguments.unlabeled)
    if arguments.target == "views":
        y = core.views(n_rows)
    if arguments.objective == "tsne" or (y is None and can_do_without):
        return no_labels
    if isinstance(y, core.Target):
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(y)):
            raise ValueError("The target holds NaN or infinity. Leave those rows out.")
        return np.arange(n_rows), jax.tree.map(lambda leaf: check_labels_given(leaf, n_rows), y)
    given = check_labels_given(y.toarray() if sparse.issparse(y) else y, n_rows)
    if given.ndim == 2 and given.shape[1] > 1:
        return _label_vectors(arguments, given)
    if can_do_without and not has_label(given.ravel(), arguments.unlabeled).any():
        return no_labels
    rows, classes, labels = encode_labels(given, arguments.unlabeled)
    if len(classes) == 1:
        raise ValueError(f"y holds one class ({classes[0]}); an embedding needs at least two.")
    if len(classes) == len(labels):
        raise ValueError("Every label is different, so no two rows belong together.")
    return rows, labels


def _label_vectors(arguments: Arguments, given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if arguments.objective in (None, "mcml", "nca"):
        raise ValueError(
            f"y has shape {given.shape}: label vectors need objective='cmm', and measured "
            "columns need target='values'."
        )
    vectors = check_array(given, dtype=np.float32, ensure_all_finite="allow-nan", input_name="y")
    has_none = np.isnan(vectors).any(axis=1) | (vectors == arguments.unlabeled).all(axis=1)
    rows = np.flatnonzero(~has_none)
    # Rows with no tag are like each other.
    vectors = np.c_[vectors, ~vectors.any(axis=1)]
    if len(np.unique(vectors[rows], axis=0)) < 2:
        raise ValueError("y needs at least two different label vectors, got one class.")
    return rows, vectors[rows]


def _value_target(y: Any, n_rows: int, unlabeled: object) -> tuple[np.ndarray, core.Target]:
    """The rows that have a value, and their similarity. It is in ranks, which no outlier bends."""
    rows, measured = read_values(y, n_rows, unlabeled)
    if not np.ptp(measured, axis=0).any():
        raise ValueError(f"Every value is {measured.flat[0]:g}, so there is nothing to learn.")
    scores = ndtri(pd.DataFrame(measured).rank().to_numpy() / (len(rows) + 1))
    return rows, jax.tree.map(np.asarray, core.values(scores, bandwidth=_BANDWIDTH))


def _inliers(rows: Rows, labelled: np.ndarray, labels: Labels) -> np.ndarray:
    """Mark the rows to learn from: all, or all but the few that hold a wild value."""
    kept = np.ones(len(rows), bool)
    kept[wild_rows(rows)] = False
    if isinstance(labels, np.ndarray) and len(labelled) and not kept.all():
        # The far values may be what tells a rare class.
        classes = np.unique(labels, axis=0, return_inverse=True)[1].ravel()
        sizes, n_kept = np.bincount(classes), np.bincount(classes, kept[labelled])
        kept[labelled] |= ((n_kept <= sizes / 2) & (sizes > 1))[classes]
    if _WARNS.get() and not kept.all():
        wild = np.flatnonzero(~kept)
        message = f"Left out {len(wild):,} row(s) far from all others, such as row {wild[0]}."
        warnings.warn(message, WildRows, stacklevel=3)
    return kept


class Part(NamedTuple):
    """What one map is trained on, and what it stops early on. `fold` is a member's."""

    trained: Labeled
    held: Labeled | None = None
    fold: int = 0
    discriminant: Discriminant | None = None


def parts_of(key: jax.Array, arguments: Arguments, data: TrainingData) -> list[Part]:
    """A part for each of the maps."""
    if arguments.n_members > 1:
        return _members_parts(key, data, arguments.n_members)
    if data.held_out is None and not arguments.validation_fraction:
        return [Part(data.labelled)]
    return [_stopping_part(key, data, arguments.validation_fraction or 0)]


def _split(labelled: Labeled, held: np.ndarray, fold: int = 0) -> Part:
    return Part(labelled.subset(np.flatnonzero(~held)), labelled.subset(np.flatnonzero(held)), fold)


def _stopping_part(key: jax.Array, data: TrainingData, fraction: float) -> Part:
    labels, n = data.labelled.labels, len(data.labelled)
    if n == 0:
        raise ValueError("Early stopping needs labels, and no row has one.")
    held, argument = data.of_labelled(data.held_out), "validation"
    if held is None:
        strata = labels if isinstance(labels, np.ndarray) else np.zeros(n)
        groups, argument = data.of_labelled(data.groups), "validation_fraction"
        held = held_out_mask(host_generator(key), strata, fraction, groups=groups)
    if min(held.sum(), (~held).sum()) < 2:
        raise ValueError(
            f"{argument} holds out {held.sum()} of {n} labelled rows; it takes two on each side to "
            "make a pair."
        )
    return _split(data.labelled, held)


def _members_parts(key: jax.Array, data: TrainingData, n_members: int) -> list[Part]:
    labelled = data.labelled
    if len(labelled) == 0:
        raise ValueError("Each of n_members stops early on labelled rows, and no row has a label.")
    folds = data.of_labelled(data.held_out)
    if folds is None:
        strata = labelled.labels if labelled.has_classes else np.zeros(len(labelled))
        folds = deal_folds(host_generator(key), strata, data.of_labelled(data.groups), n_members)
    parts = [_split(labelled, folds == x, x) for x in np.unique(folds[folds >= 0]).tolist()]
    parts = [part for part in parts if len(part.trained) > 1]
    if not parts:
        raise ValueError("There are too few different items or groups to hold any out.")
    return parts
