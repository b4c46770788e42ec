"""Autodiff against central differences in float64, for every objective, kernel and normalisation.

Cells are named MAP-OBJECTIVE-KERNEL-NORMALISATION, such as linear-cmm-t-row or deep-nca-t-row.
The deep map's other losses are term-tsne, term-autoencoder, term-gaussian-autoencoder,
term-semi-supervised and term-margin.
The exit status is 1 if any relative error is above 1e-6.
"""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from matplotlib.figure import Figure

from experiments.harness.provenance import provenance
from experiments.harness.run import parser, start
from experiments.slides.margin import MarginLoss
from jtemb import plots
from jtemb.embedding.kernels import KERNELS
from jtemb.embedding.linear import LinearMap
from jtemb.embedding.loss import Batch, Loss, PairLoss, Params
from jtemb.embedding.network import DeepMap, random_layers
from jtemb.embedding.unlabeled import SemiSupervisedLoss, Terms
from jtemb.objectives import NORMALIZATIONS, OBJECTIVES

STEPS = np.logspace(-1, -10, 10)
REPORTED_STEP = 1e-5
TOLERANCE = 1e-6
_N_ROWS = 520  # enough for several tiles
_WIDTHS = (4, 3, 2)
# A hinge has no derivative at its corner. Among few rows, none is within a step of one.
_N_MARGIN_ROWS = 24


class Case(NamedTuple):
    """`kind` is "linear", "deep", "autoencoder" or "mixed", which adds unlabelled rows."""

    kind: str
    loss: Loss
    has_alpha: bool = True
    n_rows: int = _N_ROWS


def _terms(terms: Terms, gaussian_inputs: bool = False) -> Loss:
    return SemiSupervisedLoss(PairLoss(), terms, gaussian_inputs)


CASES = {
    f"{kind}-{objective}-{kernel}-{normalization}": Case(
        kind, PairLoss(OBJECTIVES[objective], kernel, normalization), kernel == "t"
    )
    for kind, objective, kernel, normalization in product(
        ("linear", "deep"), OBJECTIVES, KERNELS, NORMALIZATIONS
    )
} | {
    "term-tsne": Case("deep", _terms(Terms(tsne=1.0))),
    "term-autoencoder": Case("autoencoder", _terms(Terms(autoencoder=1.0)), False),
    "term-gaussian-autoencoder": Case("autoencoder", _terms(Terms(autoencoder=1.0), True), False),
    "term-semi-supervised": Case("mixed", _terms(Terms(0.5, 2.0))),
    "term-margin": Case("deep", MarginLoss(0.5), False, _N_MARGIN_ROWS),
}


def central_differences(f: Callable[[Array], Any], point: Array, step: float) -> np.ndarray:
    moves = step * np.eye(len(point))
    return np.array([(f(point + move) - f(point - move)) / (2 * step) for move in moves])


def _problem(case: Case) -> tuple[Any, Any, Batch]:
    """A map, its weights and a minibatch."""
    rng, beta = np.random.default_rng(0), np.array(0.01)
    y = rng.integers(3, size=case.n_rows)
    x = rng.normal(size=(len(y), _WIDTHS[0])) + rng.normal(size=(3, _WIDTHS[0]))[y]
    batch = Batch(jnp.asarray(x), jnp.asarray(y), jnp.ones(len(y), bool))
    if case.kind == "linear":
        return LinearMap(beta), 0.5 * rng.normal(size=(_WIDTHS[-1], _WIDTHS[0])), batch
    if case.kind == "mixed":
        batch = batch._replace(unlabeled=batch._replace(x=jnp.asarray(rng.random(x.shape))))
    widths = _WIDTHS if case.kind == "deep" else _WIDTHS + _WIDTHS[-2::-1]
    map_ = DeepMap(beta, "logistic", depth=len(_WIDTHS) - 1)
    return map_, random_layers(jax.random.key(0), widths), batch


def relative_errors(case: Case, steps: Sequence[float]) -> dict[str, list[float]]:
    """|autodiff - differences| / |autodiff| at each step, for the weights and for alpha."""
    map_, weights, batch = _problem(case)
    flat, unflatten = ravel_pytree(weights)
    point = jnp.append(flat, 2.5)

    def of_point(point: Array) -> Array:
        return case.loss(Params(unflatten(point[:-1]), jnp.log(point[-1])), map_, batch)

    value_and_grad = jax.jit(jax.value_and_grad(of_point))
    exact = np.asarray(value_and_grad(point)[1])
    gaps = [central_differences(lambda p: value_and_grad(p)[0], point, h) - exact for h in steps]
    parts = {"W": slice(-1)} | ({"alpha": slice(-1, None)} if case.has_alpha else {})
    return {
        name: [float(np.linalg.norm(gap[part]) / np.linalg.norm(exact[part])) for gap in gaps]
        for name, part in parts.items()
    }


def error_figure(errors: dict[str, dict[str, list[float]]], steps: np.ndarray) -> Figure:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    for axes, part in zip(figure.subplots(1, 2, sharey=True), ("W", "alpha"), strict=True):
        axes.axhline(TOLERANCE, color="black", linestyle=":", label="tolerance")
        for colour, objective in enumerate([*OBJECTIVES, "term"]):
            curves = [e[part] for cell, e in errors.items() if objective in cell and part in e]
            for number, curve in enumerate(curves):
                name = objective.upper() if objective in OBJECTIVES else "other terms"
                label = None if number else name
                axes.loglog(steps, curve, ".-", color=f"C{colour}", alpha=0.6, label=label)
        axes.set(title=f"gradient for {part}", xlabel="step of the central difference")
    figure.axes[0].set_ylabel("relative error")
    figure.axes[0].legend()
    return figure


def main(argv: Sequence[str] | None = None) -> None:
    args = parser(__doc__, sizes=False).parse_args(argv)
    steps = (
        STEPS if args.preset == "full" else STEPS[[1, 4] if args.preset == "tiny" else [1, 4, 7]]
    )
    reported = int(np.argmin(abs(np.log(steps / REPORTED_STEP))))
    errors = {}
    with start("gradients", args) as run, jax.enable_x64():
        for cell, case in CASES.items():
            if run.wants(cell):
                errors[cell] = relative_errors(case, steps.tolist())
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
