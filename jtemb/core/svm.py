"""The linear L2-SVM, one class against the rest."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jtemb.core.batches import Batch
from jtemb.core.directions import Preconditioner
from jtemb.core.numerics import AnyArray, Number, matmul
from jtemb.core.solvers.minimize import Descent, minimize

# The bias has far less curvature than the weights, so it is solved for in larger units.
_BIAS_UNIT = 4.0


class Planes(NamedTuple):
    weights: AnyArray
    bias: AnyArray


@jax.jit
def descend_svm(
    start: Planes,
    batch: Batch,
    shrink: Preconditioner,
    penalty: Number,
    n_iterations: Number,
    tolerance: Number,
) -> Descent:
    """L-BFGS on the mean squared hinge plus penalty / 2 times |W|², in preconditioned variables."""

    def scores(planes: Planes) -> Array:
        return matmul(planes.weights, batch.x.T).T + planes.bias

    def loss(planes: Planes, scores: Array) -> Array:
        margins = jnp.where(batch.y[:, None] == jnp.arange(len(planes.bias)), scores, -scores)
        hinges = jnp.sum(jnp.maximum(1 - margins, 0) ** 2, axis=1)
        return hinges.mean(where=batch.mask) + penalty / 2 * jnp.sum(planes.weights**2)

    variables = (shrink.inverse().apply(start.weights), start.bias / _BIAS_UNIT)
    return minimize(
        loss,
        start,
        method="lbfgs",
        n_iterations=n_iterations,
        tolerance=tolerance,
        length=jnp.asarray(optax.tree.norm(variables)),
        linear=scores,
        precondition=lambda move: Planes(shrink.apply(move.weights), _BIAS_UNIT * move.bias),
    )
