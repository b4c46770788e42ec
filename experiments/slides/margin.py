"""The large-margin baseline: LMNN with a linear map, DNet-kNN with a deep one, and their energy.

A row's targets are its 3 nearest rows of the same class in the input space. Every row of another
class should be further from it than each target is, by a margin of 1 in squared distance. Adam
minimises those hinges on drawn pairs. LMNN adds the squared distances to the targets.

In the columns marked -E, a test point takes the label under which it would add least to that loss.
Its targets are found in the embedding.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jtemb import NeighborClassifier, core
from jtemb.classify import nearest_neighbors

N_TARGETS = 3
_QUERIES_AT_ONCE = 8


@core.pytree
class Targets(core.Pairs):
    """`partners` are each row's targets, so a minibatch draws a row together with one of them."""

    labels: Any


def targets_of(x: np.ndarray, y: np.ndarray) -> Targets:
    partners = np.empty((len(y), N_TARGETS), np.int32)
    for label in np.unique(y):
        members = np.flatnonzero(y == label)
        search = NeighborClassifier(N_TARGETS).fit(x[members], y[members])
        partners[members] = members[search.kneighbors(return_distance=False)]
    return Targets(np.arange(len(y), dtype=np.int32), partners, y)  # type: ignore[arg-type]


def _squared_distances(left: Array, right: Array) -> Array:
    products = jnp.matmul(left, right.T, precision="highest")
    return jnp.sum(left**2, axis=-1, keepdims=True) + jnp.sum(right**2, axis=-1) - 2 * products


@dataclass(frozen=True)
class Margin:
    """The objective: over the (row, target) pairs of a minibatch, the mean of `pull` times their
    squared distance plus the hinges of its rows of other classes.
    """

    pull: float

    def __call__(self, z: Array, y: Targets, alpha: Any, *, mask: Array) -> Array:
        z = z - z.mean(axis=0)
        places = (y.partners[:, :, None] == y.number) & mask
        present = places.any(axis=2) & mask[:, None]
        to_target = jnp.sum((z[:, None] - z[places.argmax(axis=2)]) ** 2, axis=2)
        hinges = jax.nn.relu(1 + to_target[:, :, None] - _squared_distances(z, z)[:, None])
        push = hinges.sum(axis=2, where=((y.labels[:, None] != y.labels) & mask)[:, None])
        return jnp.mean(self.pull * to_target + push, where=present)


@jax.jit
def _energies(
    queries: Array, to_targets: Array, stored: Array, reach: Array, outside: Array, pull: float
) -> Array:
    def of_query(query: tuple[Array, Array]) -> Array:
        point, to_own = query
        squared = _squared_distances(point, stored)
        invaded = sum(jax.nn.relu(1 + to_own[:, [j]] - squared) for j in range(N_TARGETS))
        invading = jax.nn.relu(1 + reach - squared).sum(axis=0)
        return pull * to_own.sum(axis=1) + jnp.sum(invaded + invading, axis=1, where=outside)

    return lax.map(of_query, (queries, to_targets), batch_size=_QUERIES_AT_ONCE)


def energies(queries: np.ndarray, stored: np.ndarray, targets: Targets, pull: float) -> np.ndarray:
    """(queries, classes): what each embedded query would add to the loss under each label.

    That is the pull to its nearest rows of the class, the hinges of other classes' rows that
    come within its margin, and its own hinges within theirs.
    """
    queries, stored = queries - stored.mean(axis=0), stored - stored.mean(axis=0)
    members = targets.labels == np.arange(targets.labels.max() + 1)[:, None]
    to_targets = [nearest_neighbors(queries, stored[own], N_TARGETS)[0] ** 2 for own in members]
    reach = np.sum((stored - stored[targets.partners.T]) ** 2, axis=-1)
    return np.asarray(_energies(queries, np.stack(to_targets, 1), stored, reach, ~members, pull))
