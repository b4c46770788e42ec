"""Autodiff against central differences, for any map, loss and target."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from jtemb import core
from jtemb.core.distances import Distance
from jtemb.core.kernels import LogKernel
from jtemb.core.loss import as_loss
from jtemb.core.train import as_batch, count_classes
from jtemb.core.views import viewed

STEPS = np.logspace(-1, -9, 9)
_N_DIRECTIONS = 4
# A slope under this share of the loss is lost in rounding, and counts as none.
_NEGLIGIBLE = 1e-7
_FROZEN = {"table": ["weights.encoding"], "conv": ["weights.centre", "weights.filters"]}
_MOST_NAMED = 12


@dataclass(frozen=True)
class GradientCheck:
    """`curves` holds each parameter's relative error at each of `STEPS`."""

    curves: dict[str, np.ndarray]
    tolerance: float

    @property
    def errors(self) -> dict[str, float]:
        """Each parameter's error at its best step. It is NaN if the gradient is not finite."""
        return {name: float(np.fmin.reduce(curve)) for name, curve in self.curves.items()}

    @property
    def failed(self) -> list[str]:
        return [name for name, error in self.errors.items() if not error <= self.tolerance]

    @property
    def passed(self) -> bool:
        return not self.failed

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        if self.passed:
            return f"Passed: the largest relative error is {max(self.errors.values()):.1e}."
        return "Failed: " + ", ".join(f"{x} is off by {self.errors[x]:.1e}" for x in self.failed)

    @property
    def figure(self) -> Any:
        """The error against the step. A right gradient gives a deep V, and a wrong one a floor."""
        from matplotlib.figure import Figure

        axes = Figure(figsize=(6, 4), layout="constrained").subplots()
        worst_first = sorted(self.curves, key=lambda x: (x not in self.failed, -self.errors[x]))
        for number, name in enumerate(worst_first):
            style: Any = {"label": name} if number < _MOST_NAMED else {"color": "0.8", "zorder": 0}
            axes.loglog(STEPS, self.curves[name].clip(1e-16), ".-", **style)
        axes.axhline(self.tolerance, color="black", linestyle=":", label="tolerance")
        axes.set(xlabel="step of the central difference", ylabel="relative error")
        for text in axes.legend(fontsize=8).get_texts():
            text.set_parse_math(False)
        return axes.figure


def _widened(tree: Any) -> Any:
    def wide(leaf: Any) -> Any:
        is_float = jax.numpy.issubdtype(jax.numpy.result_type(leaf), np.floating)
        return np.array(leaf, np.float64) if is_float else leaf

    return jax.tree.map(wide, tree)


def _names(params: core.Params) -> list[str]:
    paths = (jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(params))
    return ["alpha" if path == ".log_alpha" else path.removeprefix(".") for path in paths]


def _curve(loss: Any, point: Any, gradient: Any, part: slice, rng: np.random.Generator) -> Any:
    directions = np.zeros((min(_N_DIRECTIONS, len(point[part])), len(point)))
    directions[:, part] = np.linalg.qr(rng.normal(size=directions[:, part].T.shape))[0].T
    slopes = directions[:, part] @ gradient[part]
    rises = [[loss(point + h * x) - loss(point - h * x) for x in directions] for h in STEPS]
    found = np.array(rises) / (2 * STEPS[:, None])
    size = np.maximum(np.linalg.norm(found, axis=1), np.linalg.norm(slopes))
    return np.linalg.norm(found - slopes, axis=1) / (size + _NEGLIGIBLE * abs(loss(point)) + 1e-300)


def check_gradients(
    map: core.Map,
    x: Any,
    y: Any,
    *,
    objective: Any = core.mcml,
    kernel: LogKernel = "t",
    distance: Distance = "euclidean",
    normalization: str | None = None,
    alpha: float = 2.5,
    beta: float = 0.01,
    params: Any = None,
    skip: Sequence[str] = (),
    tolerance: float = 1e-6,
    random_state: int = 0,
) -> GradientCheck:
    """Compare the gradient that trains `map` on these rows with central differences.

    Each array of the weights, alpha, and each of the loss's own parameters is moved along four
    random directions, by steps from 0.1 to 1e-9. All of it runs in float64 on the CPU, so give a
    few dozen rows. A map with `apply_training` is checked through that, under one key.

    Args:
        objective: a function of the points, or a `core.Loss`.
        kernel, distance: as in `core.fit`.
        params: the map's weights, in place of its start.
        skip: the beginnings of the names of parameters that are frozen on purpose.
        tolerance: the largest relative error that passes, at the best step.

    Returns:
        `passed`, the names that `failed`, the `errors` by name, and a `figure`.
    """
    rng = np.random.default_rng(random_state)
    loss = as_loss(objective, kernel, normalization, distance=distance)
    skipped = (*np.ravel(skip).tolist(), *_FROZEN.get((map.made_by or [""])[0], ()))
    with jax.default_device(jax.devices("cpu")[0]), jax.enable_x64():
        key, batch = jax.random.key(random_state), as_batch(*_widened((np.asarray(x), y)))
        sampler = core.shuffle(len(batch.x), max(2, len(batch.x)))
        method = core.Method(map.with_precision("highest"), sampler, loss, beta=beta)
        options: Any = {"alpha": alpha, "n_classes": count_classes(batch.y)}
        begin = jax.jit(
            lambda x, params: core.init(key, method, x, params=params, **options).params
        )
        start = _widened(begin(batch.x, _widened(params)))
        flat, unflatten = ravel_pytree(start)

        def of_point(point: jax.Array, batch: core.Batch) -> jax.Array:
            problem, trained = method.problem(viewed(key, batch)), unflatten(point)
            return problem.score(trained, problem.embed(trained.weights, key)[0], key)

        both, point = jax.jit(jax.value_and_grad(of_point)), np.asarray(flat)
        value, gradient = (np.asarray(x) for x in both(point, batch))
        if not np.isfinite(value):
            raise ValueError(f"The loss is {value} at the start, so it has no gradient to check.")
        ends = np.cumsum([0, *(leaf.size for leaf in jax.tree.leaves(start))])
        curves = {
            name: _curve(
                lambda at: float(both(at, batch)[0]), point, gradient, slice(low, high), rng
            )
            for name, low, high in zip(_names(start), ends[:-1], ends[1:], strict=True)
            if high > low and not name.startswith(skipped)
        }
    if not curves:
        raise ValueError(f"skip={skip!r} leaves no parameter to check.")
    return GradientCheck(curves, tolerance)
