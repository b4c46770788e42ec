"""Lending a few labels to the many rows that have none (Zhou et al., 2004)."""

from typing import Any

import numpy as np
from jax import Array
from scipy import sparse
from sklearn.preprocessing import normalize

from jtemb.embedding.graph import near_rows, search_space
from jtemb.embedding.probes import best_ridge, sample_by_class
from jtemb.run.keys import host_generator
from jtemb.run.rows import Rows

_NEIGHBORS, _REACH, _ROUNDS = 10, 0.9, 30
_FEWEST_ROWS, _FEWEST_FOR_ANGLES = 50, 20
_FEW_A_CLASS, _MOST_TESTED, _MOST_TAUGHT = 10, 300, 1200
_COLUMNS_AT_ONCE = 64


def by_angle(points: np.ndarray) -> np.ndarray:
    """In many dimensions, a centred row's direction tells its kind better than its place does."""
    return np.asarray(normalize(points)) if points.shape[1] >= _FEWEST_FOR_ANGLES else points


def _links(points: np.ndarray) -> Any:
    """A symmetric, normalised graph. A link that both ends make counts four times."""
    found, n = near_rows(by_angle(points), _NEIGHBORS)[1], len(points)
    ones, starts = np.ones(found.size, np.float32), np.arange(n + 1) * _NEIGHBORS
    links = sparse.csr_array((ones, found.ravel(), starts), (n, n))
    links = (links + links.T) / 2 + links.multiply(links.T)
    scaling = sparse.diags_array(links.sum(axis=1) ** -0.5)
    return scaling @ links @ scaling


def _diffused(links: Any, sources: Any) -> Any:
    """Yield each block of columns' first number, and what every row holds of those columns."""
    for first in range(0, sources.shape[1], _COLUMNS_AT_ONCE):
        held = start = sources[:, first : first + _COLUMNS_AT_ONCE].toarray()
        for _ in range(_ROUNDS):
            held = _REACH * (links @ held) + start
        yield first, held


def _regression_is_better(
    key: Array, rows: Rows, labelled: np.ndarray, labels: np.ndarray, links: Any, classes: Any
) -> bool:
    """Than the graph, with one label left out at a time."""
    tested = np.sort(sample_by_class(host_generator(key), labels, _MOST_TESTED))
    places, order = labelled[tested], np.arange(len(tested))
    votes = np.hstack([held[places] for _, held in _diffused(links, classes)])
    own = sparse.csc_array((classes.sum(axis=1)[places], (places, order)), (len(rows), len(order)))
    echoes = [held[places[first:]].diagonal() for first, held in _diffused(links, own)]
    votes[order, labels[tested]] -= np.hstack(echoes)
    rest = host_generator(key).permutation(np.setdiff1d(range(len(labels)), tested))
    taught = np.append(tested, rest)[:_MOST_TAUGHT]
    x = rows.read(labelled[taught]).reshape(len(taught), -1)
    right = best_ridge(x, np.eye(classes.shape[1])[labels[taught]])[0][: len(tested)]
    return bool(right.sum() > np.sum(votes.argmax(axis=1) == labels[tested]))


def spread_labels(
    key: Array, rows: Rows, labelled: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that labels reach along the neighbour graph, and the class that reaches each most.

    Nothing is lent unless most rows lack a label. Past ten labels a class, the graph must also
    tell the labelled rows as well as a ridge regression does.
    """
    n, sizes = len(rows), np.bincount(labels)
    if n < max(2 * len(labelled), _FEWEST_ROWS):
        return labelled, labels
    # Chance leaves a class with few labels as often as rarity does.
    weights = (sizes[labels] ** -0.5).astype(np.float32)
    classes = sparse.csc_array((weights, (labelled, labels)), (n, len(sizes)))
    links, tested = _links(search_space(key, rows)), len(labels) > _FEW_A_CLASS * len(sizes)
    if tested and _regression_is_better(key, rows, labelled, labels, links, classes):
        return labelled, labels
    most, lent = np.zeros(n), np.full(n, -1)
    for first, held in _diffused(links, classes):
        lent = np.where(held.max(axis=1) > most, first + held.argmax(axis=1), lent)
        most = np.maximum(most, held.max(axis=1))
    lent[labelled] = labels
    return np.flatnonzero(lent >= 0), lent[lent >= 0].astype(labels.dtype)
