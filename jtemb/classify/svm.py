"""The linear L2-SVM, one class against the rest."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jtemb import devices
from jtemb.callbacks import Progress, silent
from jtemb.checks import check_number
from jtemb.embedding.batches import Batcher, Labeled
from jtemb.embedding.linear import LinearMap, project
from jtemb.embedding.loss import Batch
from jtemb.embedding.solvers import Descent, minimize
from jtemb.embedding.variables import fit_preconditioner
from jtemb.numerics import working_dtype
from jtemb.rows import Rows, column_moments

_ITERATIONS_PER_RUN = 50
# The bias has far less curvature than the weights, so it is solved for in larger units.
_BIAS_UNIT = 4.0


class SVM(NamedTuple):
    """`gradient` is the final gradient's norm as a share of the norm at zero."""

    weights: np.ndarray
    bias: np.ndarray
    gradient: float
    converged: bool

    def predict(self, x: np.ndarray | Rows) -> np.ndarray:
        rows = x if isinstance(x, Rows) else Rows.of(x)
        return np.asarray((project(rows, self.weights) + self.bias).argmax(axis=1))


def _loss(params: tuple[Array, Array], map_: LinearMap, batch: Batch) -> Array:
    weights, bias = params
    scores = map_.embed(weights, batch.x, None) + _BIAS_UNIT * bias
    margins = jnp.where(batch.y[:, None] == jnp.arange(len(bias)), scores, -scores)
    hinges = jnp.sum(jnp.maximum(1 - margins, 0) ** 2, axis=1)
    return hinges.mean(where=batch.mask) + map_.penalty(weights)


@jax.jit
def _slope(params: tuple[Array, Array], map_: LinearMap, batch: Batch) -> Array:
    return jnp.asarray(optax.tree.norm(jax.grad(_loss)(params, map_, batch)))


@jax.jit
def _descend(params: tuple[Array, Array], map_: LinearMap, batch: Batch, target: Array) -> Descent:
    return minimize(
        lambda point: _loss(point, map_, batch),
        params,
        method="lbfgs",
        n_iterations=_ITERATIONS_PER_RUN,
        tolerance=target,
    )


def svm_path(
    data: Labeled,
    penalties: Sequence[float],
    *,
    tolerance: float = 1e-3,
    max_iterations: int = 1000,
    progress: Progress = silent,
) -> Iterator[SVM]:
    """An SVM for each penalty, each started from the one before. See `fit_svm`."""
    key, dtype, mesh = jax.random.key(0), working_dtype(), devices.row_mesh()
    n_classes = int(data.labels.max()) + 1
    preconditioner = fit_preconditioner(key, data.rows)
    batch = next(Batcher(data, len(data)).epoch(key))
    start = (np.zeros((n_classes, data.rows.width), dtype), np.zeros(n_classes, dtype))
    params = zero = devices.copy_to_all(start, mesh)
    for done, penalty in enumerate(penalties):
        progress("SVM", done, len(penalties))
        check_number("penalty", penalty, positive=True)
        map_ = devices.copy_to_all(LinearMap(np.asarray(penalty / 2, dtype), preconditioner), mesh)
        first = _slope(zero, map_, batch)
        for _ in range(0, max(max_iterations, 1), _ITERATIONS_PER_RUN):
            end = _descend(params, map_, batch, tolerance * first)
            params = end.params
            if end.refused or end.gradient_norm <= tolerance * first:
                break
        gradient = float(end.gradient_norm) / max(float(first), 1e-30)
        weights, bias = devices.to_host((map_.matrix(params[0]), _BIAS_UNIT * params[1]))
        progress("SVM", done + 1, len(penalties))
        yield SVM(weights, bias, gradient, gradient <= tolerance)


def fit_svm(
    x: np.ndarray,
    y: np.ndarray,
    penalty: float = 0.03,
    *,
    tolerance: float = 1e-3,
    max_iterations: int = 1000,
) -> SVM:
    """Minimise the mean squared hinge plus penalty / 2 times |W|², for labels counted from 0.

    L-BFGS runs in preconditioned variables until the gradient's norm is `tolerance` times its
    norm at zero. The bias is not penalised.
    """
    mean, _ = column_moments(Rows.of(x))
    data = Labeled(Rows.of(x, mean), np.asarray(y))
    svm = next(svm_path(data, [penalty], tolerance=tolerance, max_iterations=max_iterations))
    return svm._replace(bias=(svm.bias - svm.weights @ mean).astype(svm.bias.dtype))
