"""What `distance=` takes: "euclidean", "cosine", or a function of two sets of points.

The function takes (n, d) and (m, d) points, and gives their (n, m) squared distances. The cosine
distance is the Euclidean one between points of length 1, so its square is 2 - 2 cos.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jtemb.core.hardware import products_in
from jtemb.core.numerics import AnyArray, distance_factors, matmul, namespace

Distance = str | Callable[[Array, Array], Array]
DISTANCES = ("euclidean", "cosine")


def check_distance(distance: object) -> None:
    if not callable(distance) and distance not in list(DISTANCES):
        raise ValueError(
            f"distance must be 'euclidean', 'cosine' or a function f(a, b), got {distance!r}."
        )


def as_measured(points: AnyArray, distance: Distance) -> AnyArray:
    """For "cosine", the points at length 1, where the distance is Euclid's. Zeros stay zeros."""
    check_distance(distance)
    if distance != "cosine":
        return points
    xp, squares = namespace(points), (points * points).sum(axis=-1, keepdims=True)
    return points / xp.sqrt(xp.where(squares > 0, squares, 1))


def squared_distances(a: AnyArray, b: AnyArray, distance: Distance = "euclidean") -> Array:
    """(n, m), in full precision."""
    a, b = (jnp.asarray(as_measured(x, distance)) for x in (a, b))
    if not callable(distance):
        left, right = distance_factors(a, b)
        return jnp.maximum(matmul(left, right.T), 0)
    with products_in("highest"):
        squared = jnp.asarray(distance(a, b))
    if squared.shape != (len(a), len(b)):
        raise ValueError(
            f"distance must give (n, m) squared distances, but took {a.shape} and {b.shape} to "
            f"{squared.shape}."
        )
    return jnp.maximum(squared, 0)


def from_one_point(point: Array, others: Array, distance: Distance) -> Array:
    """The squared distances to (m, d) `others`. All are `as_measured` already."""
    if callable(distance):
        return squared_distances(point[None], others, distance)[0]
    return jnp.sum((others - point) ** 2, axis=-1)


def to_own_others(points: AnyArray, others: AnyArray, distance: Distance) -> Array:
    """`from_one_point` for each of (n, d) points, with its own of (n, k, d) `others`."""
    return jax.vmap(lambda a, b: from_one_point(a, b, distance))(points, others)
