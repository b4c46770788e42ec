"""Each row's neighbours in the input space, and minibatches that pair a row with one of them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jtemb import devices, memory
from jtemb.classify.knn import nearest_others
from jtemb.embedding.batches import Labeled, load_batch, padded_size
from jtemb.embedding.linear import project
from jtemb.embedding.loss import Batch
from jtemb.embedding.variables import strongest_directions
from jtemb.numerics import ceil_div, host_generator, safe_divide
from jtemb.rows import Rows, column_moments

_SEARCH_DIMENSIONS = 50
# Past this, neighbours come from a sample, so that the time stays linear in the rows.
_MOST_SEARCHED = 100_000
_NEIGHBORS_PER_PERPLEXITY = 3
_LOG_PRECISION_REACH = 16.0
_BISECTIONS = 24


class Graph(NamedTuple):
    """(n, k) row numbers, and the chance of drawing each. A row's chances sum to 1."""

    neighbors: np.ndarray
    chances: np.ndarray


@jax.jit
def gaussian_chances(squared_distances: Array, perplexity: float) -> Array:
    """t-SNE's p(j|i): a Gaussian over each row, whose width gives it this perplexity."""
    gaps = squared_distances - squared_distances.min(axis=1, keepdims=True)
    gaps = safe_divide(gaps, gaps.mean(axis=1, keepdims=True))

    def chances(log_precision: Array) -> Array:
        return jax.nn.softmax(-jnp.exp(log_precision) * gaps, axis=1)

    def bisect(step: Array, log_precision: Array) -> Array:
        entropy = jax.scipy.special.entr(chances(log_precision)).sum(axis=1, keepdims=True)
        move = (_LOG_PRECISION_REACH * 0.5 ** (step + 1)).astype(gaps.dtype)
        return log_precision + jnp.where(entropy > jnp.log(perplexity), move, -move)

    return chances(lax.fori_loop(0, _BISECTIONS, bisect, jnp.zeros_like(gaps[:, :1])))


def search_space(key: Array, rows: Rows) -> np.ndarray:
    """The rows in their 50 strongest principal directions, where neighbours are cheap to find."""
    if rows.width <= _SEARCH_DIMENSIONS:
        return rows.read()
    shift = column_moments(rows)[0] * (1 if rows.scale is None else rows.scale)
    centred = replace(rows, mean=shift if rows.mean is None else rows.mean + shift)
    return project(centred, strongest_directions(key, centred, _SEARCH_DIMENSIONS))


def tsne_graph(key: Array, rows: Rows, perplexity: float) -> Graph:
    """t-SNE's affinities. With few rows, the perplexity is lowered to a third of them."""
    among = host_generator(key).permutation(len(rows))[:_MOST_SEARCHED]
    k = min(int(np.ceil(_NEIGHBORS_PER_PERPLEXITY * perplexity)), len(among) - 1)
    memory.require(40 * len(rows) * k, memory.host_bytes(), "The t-SNE term", "perplexity")
    distances, neighbors = nearest_others(search_space(key, rows), k, among=among)
    chances = gaussian_chances(distances**2, min(perplexity, k / _NEIGHBORS_PER_PERPLEXITY))
    return Graph(neighbors, np.asarray(chances))


class PairBatcher:
    """Minibatches of `n_pairs` rows, each followed by a neighbour drawn from the graph."""

    same_problem = False

    def __init__(self, data: Labeled, graph: Graph, n_pairs: int) -> None:
        self.data, self.graph, self.mesh = data, graph, devices.row_mesh()
        self.n_batches = ceil_div(len(data), n_pairs)
        self.padded_size = padded_size(2 * ceil_div(len(data), self.n_batches), self.mesh)

    def _load(self, pairs: np.ndarray) -> Batch:
        return load_batch(self.data, pairs.ravel(), self.padded_size, self.mesh)

    def epoch(self, key: Array) -> Iterator[Batch]:
        rng, (neighbors, chances) = host_generator(key), self.graph
        rows = np.arange(len(neighbors))
        drawn = np.sum(chances.cumsum(axis=1)[:, :-1] <= rng.random((len(rows), 1)), axis=1)
        pairs = rng.permutation(np.column_stack([rows, neighbors[rows, drawn]]))
        return devices.read_ahead(self._load, np.array_split(pairs, self.n_batches))
