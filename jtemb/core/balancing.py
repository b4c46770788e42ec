"""Minibatches with as many rows of each of some classes."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Shaped

from jtemb.core.batches import Batch, Sampler
from jtemb.core.checks import check_count
from jtemb.core.numerics import AnyArray, ceil_div
from jtemb.core.pytrees import pytree, static


@pytree
class Balanced(Sampler):
    """`classes` numbers each row's class, from 0 to below `n_known`."""

    classes: AnyArray
    n_known: int = static()
    n_classes: int = static()
    per_class: int = static()
    n_batches: int = static()

    def draw(self, key: Array, data: Batch) -> Batch:
        n = len(self.classes)
        if len(data.mask) < n:
            raise ValueError(f"The sampler has {n} labels, but there are {len(data.mask)} rows.")
        order_key, batches_key = jax.random.split(key)
        classes = jnp.where(data.mask[:n], self.classes, self.n_known)
        by_class = jnp.lexsort((jax.random.bits(order_key, (n,)), classes))
        sizes = jnp.bincount(classes, length=self.n_known + 1)[:-1]
        starts, places = jnp.cumsum(sizes) - sizes, jnp.arange(self.per_class)

        def one_batch(key: Array) -> tuple[Array, Array]:
            class_key, row_key = jax.random.split(key)
            luck = jax.random.uniform(class_key, sizes.shape) + (sizes > 0)
            chosen = lax.top_k(luck, self.n_classes)[1][:, None]
            size = jnp.maximum(sizes[chosen], 1)
            first = jax.random.randint(row_key, size.shape, 0, size)
            rows = by_class[starts[chosen] + (first + places) % size]
            return rows.ravel(), (places < sizes[chosen]).ravel()

        return data.at_rows(*lax.map(one_batch, jax.random.split(batches_key, self.n_batches)))


def balanced(labels: Shaped[AnyArray, " n"], n_classes: int, per_class: int) -> Balanced:
    """Each minibatch has `n_classes` classes, drawn evenly, and `per_class` rows of each.

    A smaller class gives all its rows, and none twice. An epoch has about as many rows as the data.

    >>> labels = jnp.array([0, 0, 0, 0, 0, 0, 1, 1])
    >>> data = core.Batch(None, labels, jnp.ones(8, bool))
    >>> print(core.balanced(labels, 2, 2).draw(jax.random.key(0), data).y.sum(axis=1))
    [2 2]
    """
    check_count("n_classes", n_classes)
    check_count("per_class", per_class, minimum=2)
    if np.ndim(labels) != 1:
        raise ValueError(f"labels must have a class for each row, got shape {np.shape(labels)}.")
    if isinstance(labels, jax.core.Tracer):
        names, classes = jnp.unique(labels, return_inverse=True, size=len(labels))
    else:
        names, classes = np.unique(np.asarray(labels), return_inverse=True)
    if n_classes > len(names):
        raise ValueError(f"n_classes={n_classes} is more than the labels' {len(names)} classes.")
    n_batches = ceil_div(len(labels), n_classes * per_class)
    return Balanced(classes, len(names), n_classes, per_class, n_batches)
