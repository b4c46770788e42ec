"""Each row's neighbours in the input space, and the sampler of the terms that need no labels."""

from dataclasses import replace

import numpy as np
from jax import Array

from jtemb.classify.voting import distinct_rows
from jtemb.core.batches import Graph, Mixed, Repeated, Sampler, Shuffle, paired
from jtemb.core.unlabeled import gaussian_chances
from jtemb.features.axes import principal_axes, project
from jtemb.run import memory
from jtemb.run.batches import Labeled, padding_multiple
from jtemb.run.index import near_others
from jtemb.run.rows import Rows, column_moments
from jtemb.run.schedules import Schedule

_SEARCH_DIMENSIONS = 50
_CELLS_PROBED = 6
_NEIGHBORS_PER_PERPLEXITY = 3


def search_space(key: Array, rows: Rows) -> np.ndarray:
    """The rows in their 50 strongest principal directions, where neighbours are cheap to find."""
    if rows.width <= _SEARCH_DIMENSIONS:
        return rows.read().reshape(rows.shape)
    shift = column_moments(rows)[0] * (1 if rows.scale is None else rows.scale)
    centred = replace(rows, mean=shift if rows.mean is None else rows.mean + shift)
    return project(centred, principal_axes(key, centred, _SEARCH_DIMENSIONS)[0])


def distinct_points(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of each kind of point, in the rows' order, and each row's kind."""
    first, kinds = distinct_rows(points)
    return np.sort(first), np.argsort(np.argsort(first))[kinds]


def near_rows(points: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's k nearest others, and their distances. Among many they are approximate."""
    return near_others(points, k, _CELLS_PROBED)


def tsne_graph(key: Array, rows: Rows, perplexity: float) -> Graph:
    """t-SNE's affinities. With few rows, the perplexity is lowered to a third of them.

    A row keeps its two nearest, and those others that have it among their own. A copy of a row is
    no neighbour of it, and has the same ones.
    """
    points = search_space(key, rows)
    first, kinds = distinct_points(points)
    n = len(first)
    k = min(int(np.ceil(_NEIGHBORS_PER_PERPLEXITY * perplexity)), n - 1)
    memory.require(40 * len(rows) * k, memory.host_bytes(), "The t-SNE term", "perplexity")
    distances, neighbors = near_rows(points[first], k)
    chances = np.array(
        gaussian_chances(distances**2, min(perplexity, k / _NEIGHBORS_PER_PERPLEXITY))
    )
    for rank in range(2, k):
        chances[:, rank] *= (neighbors[neighbors[:, rank]] == np.arange(n)[:, None]).any(axis=1)
    chances /= chances.sum(axis=1, keepdims=True)
    return Graph(first[neighbors[kinds]].astype(np.int32), chances[kinds])


def semi_supervised_sampler(
    graph: Graph | None, data: Labeled | None, all_rows: Rows, schedule: Schedule
) -> Sampler:
    """Minibatches of all the rows, paired by the `graph`, each beside one of labelled `data`."""

    def numbered(part: Labeled) -> Sampler:
        sampler = schedule.sampler(part)
        return replace(sampler, in_place=False) if isinstance(sampler, Shuffle) else sampler

    size = schedule.batch_size
    multiple = padding_multiple(len(all_rows), size)
    unlabeled = numbered(Labeled(all_rows)) if graph is None else paired(graph, size, multiple)
    if data is not None:
        return Mixed(numbered(data), unlabeled)
    return Repeated(unlabeled, schedule.n_passes) if graph and schedule.n_passes else unlabeled
