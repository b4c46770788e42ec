"""Lending a few labels to the many rows that have none (Zhou et al., 2004)."""

from collections.abc import Iterator

import numpy as np
from jax import Array
from scipy import sparse

from jtemb.classify.choosing import choose
from jtemb.core.numerics import ceil_div
from jtemb.embedding.graph import distinct_points, near_rows, search_space
from jtemb.embedding.ridge import is_right_by_ridge, sample_by_class
from jtemb.run.keys import host_generator
from jtemb.run.rows import Rows

_NEIGHBORS, _REACH, _ROUNDS = 10, 0.9, 30
_ROWS_PER_NEIGHBOR, _DIMENSIONS_FOR_ANGLES = 5, 30
_MOST_TESTED, _MOST_TAUGHT = 300, 1200
_COLUMNS_AT_ONCE = 64


def by_angle(points: np.ndarray) -> np.ndarray:
    """The more dimensions, the better a centred row's direction tells its kind than its place."""
    lengths = np.linalg.norm(points, axis=1, keepdims=True)
    power = min(1, points.shape[1] / _DIMENSIONS_FOR_ANGLES) ** 2
    return np.asarray(points / np.where(lengths > 0, lengths, 1) ** power)


def _links(points: np.ndarray) -> sparse.sparray:
    """A symmetric, normalised graph. A link that both ends make counts four times."""
    n = len(points)
    k = min(_NEIGHBORS, ceil_div(n, _ROWS_PER_NEIGHBOR))
    _, found = near_rows(by_angle(points), k)
    ones, starts = np.ones(found.size, np.float32), np.arange(n + 1) * k
    links = sparse.csr_array((ones, found.ravel(), starts), (n, n))
    links = (links + links.T) / 2 + links.multiply(links.T)
    scaling = sparse.diags_array(links.sum(axis=1) ** -0.5)
    return scaling @ links @ scaling


def _diffused(links: sparse.sparray, sources: sparse.sparray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each block of columns' first number, and what every row holds of those columns."""
    for first in range(0, sources.shape[1], _COLUMNS_AT_ONCE):
        held = start = sources[:, first : first + _COLUMNS_AT_ONCE].toarray()
        for _ in range(_ROUNDS):
            held = _REACH * (links @ held) + start
        yield first, held


def _graph_is_right(
    links: sparse.sparray, sources: sparse.sparray, rows: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """1 for each of these labelled rows whose class the others' labels reach most."""
    order = np.arange(len(rows))
    votes = np.hstack([held[rows] for _, held in _diffused(links, sources)])
    own = sparse.csc_array((sources.sum(axis=1)[rows], (rows, order)), (links.shape[0], len(rows)))
    echoes = [held[rows[first:]].diagonal() for first, held in _diffused(links, own)]
    votes[order, labels] -= np.hstack(echoes)
    return np.asarray(votes.argmax(axis=1) == labels, float)


def _most_reached(links: sparse.sparray, sources: sparse.sparray) -> np.ndarray:
    """The class that reaches each row most, or -1."""
    most, classes = np.zeros(links.shape[0]), np.full(links.shape[0], -1)
    for first, held in _diffused(links, sources):
        classes = np.where(held.max(axis=1) > most, first + held.argmax(axis=1), classes)
        most = np.maximum(most, held.max(axis=1))
    return classes


def is_mostly_unlabelled(n_rows: int, n_labelled: int) -> bool:
    return n_rows >= 2 * n_labelled


def spread_labels(
    key: Array, rows: Rows, labelled: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that labels reach along the neighbour graph, and the class that reaches each most.

    Nothing is lent unless most rows lack a label, nor if a ridge regression tells left-out labels
    clearly better than the graph does.
    """
    if not is_mostly_unlabelled(len(rows), len(labels)):
        return labelled, labels
    # A copy is no neighbour, so the graph has one node for a row and all its copies.
    first, nodes = distinct_points(points := search_space(key, rows))
    sizes, links = np.bincount(labels), _links(points[first])
    # Chance leaves a class with few labels as often as rarity does.
    weights = (sizes[labels] ** -0.5).astype(np.float32)
    sources = sparse.csc_array((weights, (nodes[labelled], labels)), (len(first), len(sizes)))

    tested = np.sort(sample_by_class(host_generator(key), labels, _MOST_TESTED))
    rest = host_generator(key).permutation(np.setdiff1d(range(len(labels)), tested))
    taught = np.append(tested, rest)[:_MOST_TAUGHT]
    features = rows.read(labelled[taught]).reshape(len(taught), -1)
    by_regression = max(is_right_by_ridge(features, labels[taught]).values(), key=np.sum)
    scores = {
        "graph": _graph_is_right(links, sources, nodes[labelled[tested]], labels[tested]),
        "regression": by_regression[: len(tested)],
    }
    if choose(list(scores), scores.__getitem__, margin=1) == "regression":
        return labelled, labels
    lent = _most_reached(links, sources)[nodes]
    lent[labelled] = labels
    return np.flatnonzero(lent >= 0), lent[lent >= 0].astype(labels.dtype)
