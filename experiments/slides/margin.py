"""The large-margin baseline: LMNN with a linear map, DNet-kNN with a deep one, and their energy.

A row's targets are its nearest rows of the same class in the input space. Every row of another
class should be further from it than each target is, by a margin of 1 in squared distance.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jtemb.classify import nearest_neighbors
from jtemb.core.batches import Batch, Graph
from jtemb.core.loss import Params
from jtemb.core.numerics import distance_factors, matmul
from jtemb.core.pytrees import pytree
from jtemb.run.batches import Labeled
from jtemb.run.neighbors import nearest_others

N_TARGETS = 3
_QUERIES_AT_ONCE = 8


def target_graph(data: Labeled) -> Graph:
    targets = np.empty((len(data), N_TARGETS), np.intp)
    for label in np.unique(data.labels):
        members = np.flatnonzero(data.labels == label)
        targets[members] = members[nearest_others(data.rows.read(members), N_TARGETS)[1]]
    return Graph(targets, np.full(targets.shape, 1 / N_TARGETS))


@pytree
class MarginLoss:
    """The mean over (row, target) pairs of `pull` times their squared distance, plus the hinges
    of the minibatch's rows of other classes. Rows 2m and 2m + 1 of a minibatch are such a pair.
    """

    pull: float

    def __call__(self, batch: Batch, params: Params, key: Array | None = None) -> Array:
        z = batch.z - batch.z.mean(axis=0)
        to_target = jnp.sum((z[::2] - z[1::2]) ** 2, axis=1)
        left, right = distance_factors(z[::2], z)
        hinges = jax.nn.relu(1 + to_target[:, None] - matmul(left, right.T))
        push = hinges.sum(axis=1, where=(batch.y[::2, None] != batch.y) & batch.mask)
        return jnp.mean(self.pull * to_target + push, where=batch.mask[::2])


@jax.jit
def _energies(
    queries: Array, to_targets: Array, stored: Array, reach: Array, outside: Array, pull: float
) -> Array:
    def of_query(query: tuple[Array, Array]) -> Array:
        point, to_own = query
        left, right = distance_factors(point, stored)
        squared = matmul(right, left)
        invaded = sum(jax.nn.relu(1 + to_own[:, [j]] - squared) for j in range(N_TARGETS))
        invading = jax.nn.relu(1 + reach - squared).sum(axis=0)
        return pull * to_own.sum(axis=1) + jnp.sum(invaded + invading, axis=1, where=outside)

    return lax.map(of_query, (queries, to_targets), batch_size=_QUERIES_AT_ONCE)


def energies(
    queries: np.ndarray, stored: np.ndarray, labels: np.ndarray, graph: Graph, pull: float
) -> np.ndarray:
    """(queries, classes): what each embedded query would add to the loss under each label.

    That is the pull to its nearest rows of the class, the hinges of other classes' rows that
    come within its margin, and its own hinges within theirs.
    """
    queries, stored = queries - stored.mean(axis=0), stored - stored.mean(axis=0)
    members = labels == np.arange(labels.max() + 1)[:, None]
    to_targets = [nearest_neighbors(queries, stored[own], N_TARGETS)[0] ** 2 for own in members]
    reach = np.sum((stored - stored[graph.neighbors.T]) ** 2, axis=-1)
    return np.asarray(_energies(queries, np.stack(to_targets, 1), stored, reach, ~members, pull))
