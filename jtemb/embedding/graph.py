"""Each row's neighbours in the input space, and the sampler of the terms that need no labels."""

from dataclasses import replace

import numpy as np
from jax import Array

from jtemb.core.batches import Graph, Mixed, Sampler, Shuffle, paired
from jtemb.core.unlabeled import gaussian_chances
from jtemb.features.axes import principal_axes, project
from jtemb.run import memory
from jtemb.run.batches import Labeled, padding_multiple
from jtemb.run.keys import host_generator
from jtemb.run.neighbors import nearest_others
from jtemb.run.rows import Rows, column_moments
from jtemb.run.schedules import Schedule

_SEARCH_DIMENSIONS = 50
# Past this, neighbours come from a sample, so that the time stays linear in the rows.
_MOST_SEARCHED = 100_000
_NEIGHBORS_PER_PERPLEXITY = 3


def search_space(key: Array, rows: Rows) -> np.ndarray:
    """The rows in their 50 strongest principal directions, where neighbours are cheap to find."""
    if rows.width <= _SEARCH_DIMENSIONS:
        return rows.read().reshape(rows.shape)
    shift = column_moments(rows)[0] * (1 if rows.scale is None else rows.scale)
    centred = replace(rows, mean=shift if rows.mean is None else rows.mean + shift)
    return project(centred, principal_axes(key, centred, _SEARCH_DIMENSIONS)[0])


def tsne_graph(key: Array, rows: Rows, perplexity: float) -> Graph:
    """t-SNE's affinities. With few rows, the perplexity is lowered to a third of them."""
    among = host_generator(key).permutation(len(rows))[:_MOST_SEARCHED]
    k = min(int(np.ceil(_NEIGHBORS_PER_PERPLEXITY * perplexity)), len(among) - 1)
    memory.require(40 * len(rows) * k, memory.host_bytes(), "The t-SNE term", "perplexity")
    distances, neighbors = nearest_others(search_space(key, rows), k, among=among)
    chances = gaussian_chances(distances**2, min(perplexity, k / _NEIGHBORS_PER_PERPLEXITY))
    return Graph(neighbors, np.asarray(chances))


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
    return unlabeled if data is None else Mixed(numbered(data), unlabeled)
