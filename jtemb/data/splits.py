"""The one stratified split, and the folds made of it.

scikit-learn's splitters refuse classes smaller than the number of folds, which few-shot data has.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_random_state

from jtemb.core.checks import check_number

N_FOLDS = 5


def _commonest(groups: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each group's commonest class, and of equals the first."""
    counts = sparse.csr_array((np.ones(len(groups)), (groups, classes))).tocoo()
    order = np.lexsort((counts.col, -counts.data, counts.row))
    return np.asarray(counts.col[order][np.diff(counts.row[order], prepend=-1) > 0])


def held_out_mask(
    rng: np.random.Generator,
    labels: np.ndarray,
    fraction: float,
    *,
    keep: int = 1,
    groups: np.ndarray | None = None,
) -> np.ndarray:
    """Mark a stratified `fraction` of the rows. Each class has `keep` rows unmarked, or all.

    With `groups`, whole groups are marked, and each counts as one row of its commonest class.
    """
    classes = np.unique(labels, axis=0 if labels.ndim > 1 else None, return_inverse=True)[1].ravel()
    if groups is not None:
        members = np.unique(groups, return_inverse=True)[1]
        commonest = _commonest(members, classes)
        return np.asarray(held_out_mask(rng, commonest, fraction, keep=keep)[members])
    order = np.lexsort((rng.permutation(len(labels)), classes))
    marks = np.diff(np.floor(np.arange(len(labels) + 1) * fraction + rng.random()))
    sizes, ranked = np.bincount(classes), classes[order]
    counts = np.minimum(np.bincount(ranked, marks), sizes - keep)
    held = np.zeros(len(labels), bool)
    held[order] = np.arange(len(labels)) - (sizes.cumsum() - sizes)[ranked] < counts[ranked]
    return held


def deal_folds(
    rng: np.random.Generator,
    strata: np.ndarray,
    groups: np.ndarray | None = None,
    n_folds: int = N_FOLDS,
) -> np.ndarray:
    """Each row's fold, from 0. Strata are shared out, and no group is parted.

    Rows whose stratum is NaN get -1. The strata's and groups' names change nothing.
    """
    strata, folds = pd.factorize(strata)[0], np.full(len(strata), -1)
    for fold in range(n_folds):
        if len(rest := np.flatnonzero((folds < 0) & (strata >= 0))):
            within = None if groups is None else pd.factorize(groups[rest])[0]
            held = held_out_mask(rng, strata[rest], 1 / (n_folds - fold), keep=0, groups=within)
            folds[rest[held]] = fold
    return folds


def split_by_class(
    labels: Any, unseen: float = 0.5, *, random_state: Any = None
) -> tuple[np.ndarray, np.ndarray]:
    """The row numbers of the classes to train on, and of the share of classes that stay `unseen`.

    Rows with no label are in neither.
    """
    check_number("unseen", unseen, positive=True, below=1)
    classes, names = pd.factorize(pd.Series(labels, dtype=object).replace("", None), sort=True)
    if len(names) < 2:
        raise ValueError(f"A split by class takes two classes or more, got {len(names)}.")
    count = np.clip(int(unseen * len(names)), 1, len(names) - 1)
    held = np.isin(classes, check_random_state(random_state).permutation(len(names))[:count])
    return np.flatnonzero(~held & (classes >= 0)), np.flatnonzero(held)
