"""Solving the linear L2-SVM to a tolerance, along a path of penalties."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jtemb.core.checks import check_number
from jtemb.core.numerics import round_up, working_dtype
from jtemb.core.svm import Planes, descend_svm
from jtemb.features.axes import preconditioner, project
from jtemb.run import devices, memory
from jtemb.run.batches import Labeled, on_devices, padding_multiple
from jtemb.run.rows import Rows, column_moments

_ITERATIONS_PER_RUN = 50


class SVM(NamedTuple):
    """`gradient` is the final gradient's norm as a share of the norm at zero."""

    weights: np.ndarray
    bias: np.ndarray
    gradient: float
    converged: bool

    def predict(self, x: np.ndarray) -> np.ndarray:
        return np.asarray((project(Rows.of(x), self.weights) + self.bias).argmax(axis=1))


def _path(
    data: Labeled,
    penalties: Sequence[float],
    *,
    tolerance: float,
    max_iterations: int,
) -> Iterator[SVM]:
    n_classes, dtype = int(data.labels.max()) + 1, working_dtype()
    shrink = devices.copy_to_all(preconditioner(jax.random.key(0), data.rows)[0])
    batch = on_devices(data, round_up(len(data), padding_multiple(len(data), len(data))))
    start = Planes(np.zeros((n_classes, data.rows.width), dtype), np.zeros(n_classes, dtype))
    planes = zero = devices.copy_to_all(start)
    for penalty in penalties:
        check_number("penalty", penalty, positive=True)
        with memory.refusing("The SVM", "the number of rows or features"):
            first = float(descend_svm(zero, batch, shrink, penalty, 0, 0.0).gradient_norm)
            for _ in range(0, max(max_iterations, 1), _ITERATIONS_PER_RUN):
                target = tolerance * first
                end = descend_svm(planes, batch, shrink, penalty, _ITERATIONS_PER_RUN, target)
                planes = end.params
                if end.refused or end.gradient_norm <= target:
                    break
        gradient = float(end.gradient_norm) / max(first, 1e-30)
        weights, bias = devices.to_host(planes)
        yield SVM(weights, bias, gradient, gradient <= tolerance)


def svm_path(
    x: np.ndarray,
    y: np.ndarray,
    penalties: Sequence[float],
    *,
    tolerance: float = 1e-3,
    max_iterations: int = 1000,
) -> Iterator[SVM]:
    """`fit_svm` for each penalty in turn, started from the one before. Put the strongest first."""
    mean, _ = column_moments(Rows.of(x))
    data = Labeled(Rows.of(x, mean), np.asarray(y))
    for svm in _path(data, penalties, tolerance=tolerance, max_iterations=max_iterations):
        yield svm._replace(bias=(svm.bias - svm.weights @ mean).astype(svm.bias.dtype))


def fit_svm(
    x: np.ndarray,
    y: np.ndarray,
    penalty: float = 0.03,
    *,
    tolerance: float = 1e-3,
    max_iterations: int = 1000,
) -> SVM:
    """Minimise the mean squared hinge plus penalty / 2 times |W|², for labels counted from 0.

    Each class is set against the rest. L-BFGS runs in preconditioned variables until the gradient's
    norm is `tolerance` times its norm at zero. The bias is not penalised.
    """
    return next(svm_path(x, y, [penalty], tolerance=tolerance, max_iterations=max_iterations))
