"""Autodiff against central differences in float64, for every objective, kernel and normalisation.

Cells are named MAP-OBJECTIVE-KERNEL-NORMALISATION, such as linear-cmm-t-row or deep-nca-t-row.
The exit status is 1 if any relative error is above 1e-6.
"""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from matplotlib.figure import Figure

from experiments.harness.provenance import provenance
from experiments.harness.run import parser, start
from jtemb import plots
from jtemb.embedding.kernels import KERNELS
from jtemb.embedding.linear import LinearMap
from jtemb.embedding.loss import Batch, Map, PairLoss, Params
from jtemb.embedding.network import DeepMap, random_layers
from jtemb.objectives import NORMALIZATIONS, OBJECTIVES

STEPS = np.logspace(-1, -10, 10)
REPORTED_STEP = 1e-5
TOLERANCE = 1e-6
_N_ROWS = 520  # enough for several tiles
_WIDTHS = (4, 3, 2)


def central_differences(f: Callable[[Array], Any], point: Array, step: float) -> np.ndarray:
    moves = step * np.eye(len(point))
    return np.array([(f(point + move) - f(point - move)) / (2 * step) for move in moves])


def relative_errors(kind: str, loss: PairLoss, steps: Sequence[float]) -> dict[str, list[float]]:
    """|autodiff - differences| / |autodiff| at each step, for the weights and for alpha."""
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=_N_ROWS)
    x = rng.normal(size=(_N_ROWS, _WIDTHS[0])) + rng.normal(size=(3, _WIDTHS[0]))[y]
    batch = Batch(jnp.asarray(x), jnp.asarray(y), jnp.ones(_N_ROWS, bool))
    beta = np.array(0.01)
    map_: Map
    weights: Any
    if kind == "linear":
        map_, weights = LinearMap(beta), 0.5 * rng.normal(size=(_WIDTHS[-1], _WIDTHS[0]))
    else:
        map_, weights = DeepMap(beta, "logistic"), random_layers(jax.random.key(0), _WIDTHS)
    flat, unflatten = ravel_pytree(weights)
    point = jnp.append(flat, 2.5)

    def of_point(point: Array) -> Array:
        return loss(Params(unflatten(point[:-1]), jnp.log(point[-1])), map_, batch)

    value_and_grad = jax.jit(jax.value_and_grad(of_point))
    exact = np.asarray(value_and_grad(point)[1])
    gaps = [central_differences(lambda p: value_and_grad(p)[0], point, h) - exact for h in steps]
    parts = {"W": slice(-1)} | ({"alpha": slice(-1, None)} if loss.kernel == "t" else {})
    return {
        name: [float(np.linalg.norm(gap[part]) / np.linalg.norm(exact[part])) for gap in gaps]
        for name, part in parts.items()
    }


def error_figure(errors: dict[str, dict[str, list[float]]], steps: np.ndarray) -> Figure:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    for axes, part in zip(figure.subplots(1, 2, sharey=True), ("W", "alpha"), strict=True):
        axes.axhline(TOLERANCE, color="black", linestyle=":", label="tolerance")
        for colour, objective in enumerate(OBJECTIVES):
            curves = [e[part] for cell, e in errors.items() if objective in cell and part in e]
            for number, curve in enumerate(curves):
                label = None if number else objective.upper()
                axes.loglog(steps, curve, ".-", color=f"C{colour}", alpha=0.6, label=label)
        axes.set(title=f"gradient for {part}", xlabel="step of the central difference")
    figure.axes[0].set_ylabel("relative error")
    figure.axes[0].legend()
    return figure


def main(argv: Sequence[str] | None = None) -> None:
    args = parser(__doc__, sizes=False).parse_args(argv)
    steps = STEPS if args.preset == "full" else STEPS[[1, 4, 7]]
    reported = int(np.argmin(abs(np.log(steps / REPORTED_STEP))))
    errors = {}
    with start("gradients", args) as run, jax.enable_x64():
        for kind, objective, kernel, normalization in product(
            ("linear", "deep"), OBJECTIVES, KERNELS, NORMALIZATIONS
        ):
            if run.wants(cell := f"{kind}-{objective}-{kernel}-{normalization}"):
                loss = PairLoss(OBJECTIVES[objective], kernel, normalization)
                errors[cell] = relative_errors(kind, loss, steps.tolist())
                print(f"{cell:28}", *(f"{p} {e[reported]:.1e} " for p, e in errors[cell].items()))
        if not errors:
            raise ValueError(f"No cell matches {' '.join(args.only)}.")
        plots.save_figure(error_figure(errors, steps), run.figure("errors"))
        at_step = {
            cell: {p: e[reported] for p, e in parts.items()} for cell, parts in errors.items()
        }
        worst = max(error for parts in at_step.values() for error in parts.values())
        record = {"result": {"errors": at_step, "worst": worst}, **provenance()}
        summary = f"largest relative error {worst:.1e} at a step of {REPORTED_STEP:g}"
        run.record("errors", {"rows": _N_ROWS, "step": REPORTED_STEP}, [record], summary)
    if not worst <= TOLERANCE:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
