"""Random choices made on the host: its generator and keys, and the stratified split."""

import jax
import numpy as np
from jax import Array
from scipy import sparse


def host_generator(key: Array) -> np.random.Generator:
    """A NumPy generator fixed by a JAX key."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def split_key(key: Array, count: int = 2) -> list[Array]:
    """As `jax.random.split`, without the program that it would have to compile."""
    words = np.asarray(jax.random.key_data(key))
    drawn = host_generator(key).spawn(1)[0].integers(2**32, size=(count, *words.shape))
    return [jax.random.wrap_key_data(row.astype(words.dtype)) for row in drawn]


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
        commonest = sparse.csr_array((np.ones(len(labels)), (members, classes))).argmax(axis=1)
        return np.asarray(held_out_mask(rng, np.ravel(commonest), fraction, keep=keep)[members])
    order = np.lexsort((rng.permutation(len(labels)), classes))
    marks = np.diff(np.floor(np.arange(len(labels) + 1) * fraction + rng.random()))
    sizes, ranked = np.bincount(classes), classes[order]
    counts = np.minimum(np.bincount(ranked, marks), sizes - keep)
    held = np.zeros(len(labels), bool)
    held[order] = np.arange(len(labels)) - (sizes.cumsum() - sizes)[ranked] < counts[ranked]
    return held


def folds_of_groups(
    rng: np.random.Generator, groups: np.ndarray, most: int = 5
) -> list[np.ndarray]:
    """Masks that mark each row once, and never part a group."""
    members = np.unique(groups, return_inverse=True)[1]
    folds = rng.permutation(members.max() + 1)[members] % most
    return [folds == number for number in range(folds.max() + 1)]


def stratified_folds(
    rng: np.random.Generator, labels: np.ndarray, groups: np.ndarray | None, n_folds: int = 5
) -> list[np.ndarray]:
    """Masks that mark each row once, share out each class, and never part a group."""
    _, first, members = np.unique(np.arange(len(labels)) if groups is None else groups, True, True)
    classes = np.unique(labels[first], return_inverse=True)[1]
    folds = np.argsort(np.lexsort((rng.permutation(len(first)), classes)))[members] % n_folds
    return [folds == number for number in range(folds.max() + 1)]
