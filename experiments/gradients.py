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
from experiments.harness.run import NoSuchCell, parser, start
from experiments.slides.margin import Margin, targets_of
from jtemb import core, figures
from jtemb.core import Batch, PairLoss
from jtemb.core.unlabeled import SemiSupervisedLoss
from jtemb.objectives import NORMALIZATIONS, OBJECTIVES

STEPS = np.logspace(-1, -10, 10)
REPORTED_STEP = 1e-5
TOLERANCE = 1e-6
_N_ROWS = 520  # enough for several tiles
_WIDTHS = (4, 3, 2)
# A hinge has no derivative at its corner. Among few rows, none is within a step of one.
_N_MARGIN_ROWS = 24


class Case(NamedTuple):
    """`kind` is "linear", "deep", "margin", "autoencoder" or "mixed", with unlabelled rows."""

    kind: str
    loss: Any
    has_alpha: bool = True
    n_rows: int = _N_ROWS


def _terms(tsne: float | None, autoencoder: float | None, gaussian_inputs: bool = False) -> Any:
    return SemiSupervisedLoss(PairLoss(), tsne, autoencoder, gaussian_inputs, "logistic")


CASES = {
    f"{kind}-{objective}-{kernel}-{normalization}": Case(
        kind, PairLoss(OBJECTIVES[objective], kernel, normalization), kernel == "t"
    )
    for kind, objective, kernel, normalization in product(
        ("linear", "deep"), OBJECTIVES, ("t", "gaussian"), NORMALIZATIONS
    )
} | {
    "term-tsne": Case("deep", _terms(1.0, None)),
    "term-autoencoder": Case("autoencoder", _terms(None, 1.0), False),
    "term-gaussian-autoencoder": Case("autoencoder", _terms(None, 1.0, True), False),
    "term-semi-supervised": Case("mixed", _terms(0.5, 2.0)),
    "term-margin": Case("margin", PairLoss(Margin(0.5)), False, _N_MARGIN_ROWS),
}


def central_differences(f: Callable[[Array], Any], point: Array, step: float) -> np.ndarray:
    moves = step * np.eye(len(point))
    return np.array([(f(point + move) - f(point - move)) / (2 * step) for move in moves])


def _problem(case: Case) -> tuple[core.Map, Any, Any, Batch]:
    """A map, its weights, the loss's own, and a minibatch."""
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=case.n_rows)
    x = rng.normal(size=(len(y), _WIDTHS[0])) + rng.normal(size=(3, _WIDTHS[0]))[y]
    batch, d = Batch(jnp.asarray(x), jnp.asarray(y), jnp.ones(len(y), bool)), _WIDTHS[-1]
    if case.kind == "linear":
        return core.linear(d), 0.5 * rng.normal(size=(d, _WIDTHS[0])), None, batch
    if case.kind == "mixed":
        batch = batch._replace(unlabeled=batch._replace(x=jnp.asarray(rng.random(x.shape))))
    if case.kind == "margin":
        batch = batch._replace(y=jax.tree.map(jnp.asarray, targets_of(x, y)))
    decoder = None
    if case.kind in ("autoencoder", "mixed"):
        decoder = core.mlp(_WIDTHS[-2:0:-1], _WIDTHS[0]).init(jax.random.key(1), x[:, :d])
    map_ = core.mlp(_WIDTHS[1:-1], d, activation="logistic")
    return map_, map_.init(jax.random.key(0), np.eye(_WIDTHS[0])), decoder, batch


def relative_errors(case: Case, steps: Sequence[float]) -> dict[str, list[float]]:
    """|autodiff - differences| / |autodiff| at each step, for the weights and for alpha."""
    map_, *trained, batch = _problem(case)
    method = core.Method(map_, core.shuffle(case.n_rows, case.n_rows), case.loss)
    problem = method.problem(batch)
    flat, unflatten = ravel_pytree(trained)
    point, key = jnp.append(flat, 2.5), jax.random.key(0)

    def of_point(point: Array) -> Array:
        weights, head = unflatten(point[:-1])
        params = core.init(key, method, batch.x, alpha=point[-1], params=weights, head=head).params
        return problem.score(params, problem.embed(weights, None)[0], None)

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
            curves = [
                e[part] for cell, e in errors.items() if objective in cell.split("-") and part in e
            ]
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
            raise NoSuchCell(run.name, set(args.only))
        figures.save_figure(error_figure(errors, steps), run.figure("errors"))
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
