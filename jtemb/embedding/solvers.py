"""jaxopt's L-BFGS and conjugate gradients, made independent of the loss's scale, and guarded."""

import warnings
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jtemb.embedding.line_search import search_line

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "JAXopt is no longer maintained", DeprecationWarning)
    import jaxopt
    from jaxopt._src.base import IterativeLineSearch

_FIRST_STEP = 0.1
# jaxopt's CG turns into steepest descent once the gradient's norm is under 0.001.
_CG_GRADIENT_NORM = 1e4


class Descent(NamedTuple):
    """Where a run ended. If it was `refused`, that is where it began."""

    params: Any
    loss: Array
    gradient_norm: Array
    n_evaluations: Array
    refused: Array


class _LineSearch(IterativeLineSearch):
    """`search_line` behind jaxopt's interface."""

    def __init__(self, scaled: Callable[[Any, Array], tuple[Array, Any]], flatness: float) -> None:
        self.scaled, self.flatness = scaled, flatness

    def run(
        self,
        first_step: Array,
        params: Any,
        value: Array,
        grad: Any,
        descent_direction: Any,
        fun_args: tuple[Array],
        fun_kwargs: dict[str, Any],
    ) -> tuple[Array, SimpleNamespace]:
        found = search_line(
            lambda point: self.scaled(point, *fun_args),
            params,
            value,
            grad,
            descent_direction,
            first_step,
            self.flatness,
        )
        counts = dict.fromkeys(("iter_num", "num_fun_eval", "num_grad_eval"), found.n_trials)
        failed = ~(found.value < value)
        return found.step, SimpleNamespace(**found._asdict(), **counts, aux=None, failed=failed)


class _Run(NamedTuple):
    params: Any
    state: Any
    scale: Array
    loss: Array
    gradient_norm: Array
    n_steps: Array
    fell: Array


def minimize(
    loss: Callable[[Any], Array],
    params: Any,
    *,
    method: str,
    n_iterations: int | Array,
    tolerance: float | Array = 0.0,
    length: Array | None = None,
) -> Descent:
    """Run "lbfgs" or "cg" for `n_iterations`, or until the gradient's norm is at most `tolerance`.

    Call it under `jit`. The loss is scaled so that the first trial step is a tenth of `length`,
    by default the norm of `params`. The run ends at the first step that does not lower the
    loss or is not finite, and that step is dropped.
    """
    value_and_grad = jax.jit(jax.value_and_grad(loss))
    length = jnp.asarray(optax.tree.norm(params)) if length is None else length
    first_step = _FIRST_STEP * jnp.where(length > 0, length, 1)

    first_norm = first_step if method == "lbfgs" else _CG_GRADIENT_NORM

    def scaled(point: Any, scale: Array) -> tuple[Array, Any]:
        value, grad = optax.tree.scale(scale, value_and_grad(point))
        return value, grad

    solver_class, first_trial, flatness = {
        "lbfgs": (jaxopt.LBFGS, "max", 0.9),
        "cg": (jaxopt.NonlinearCG, "current", 0.4),
    }[method]
    solver = solver_class(
        scaled,
        value_and_grad=True,
        linesearch=_LineSearch(scaled, flatness),
        linesearch_init=first_trial,
        implicit_diff=False,
    )

    def iterate(run: _Run) -> _Run:
        moved, state = solver.update(run.params, run.state, run.scale)
        value = state.value / run.scale
        norm = optax.tree.norm(state.grad) / run.scale
        opening = run.n_steps < 0
        rescale = jnp.where(opening & (norm > 0), first_norm / norm, 1)
        state = state._replace(
            value=rescale * state.value, grad=optax.tree.scale(rescale, state.grad)
        )
        if method == "lbfgs":
            state = state._replace(gamma=jnp.where(opening, 1, state.gamma))
        else:
            direction = optax.tree.scale(rescale, state.descent_direction)
            downhill = optax.tree.vdot(direction, state.grad) < 0
            steepest = optax.tree.scale(-1, state.grad)
            state = state._replace(
                descent_direction=optax.tree.where(downhill, direction, steepest),
                stepsize=jnp.where(opening, first_step / first_norm, state.stepsize),
            )
        fell = (value < run.loss) & jnp.isfinite(value + norm)
        before = (run.params, run.loss, run.gradient_norm)
        moved, value, norm = optax.tree.where(fell, (moved, value, norm), before)
        return _Run(moved, state, run.scale * rescale, value, norm, run.n_steps + fell, fell)

    # The run opens with a step of length zero, which finds the first loss and gradient. That way
    # the loss is compiled once: the evaluation in `init_state` is unused, and is dropped.
    one, zeros = jnp.ones_like(first_step), optax.tree.zeros_like(params)
    state = solver.init_state(params, one)._replace(value=jnp.inf * one, grad=zeros)
    state = state._replace(error=one, num_grad_eval=jnp.zeros_like(state.num_grad_eval))
    if method == "cg":
        state = state._replace(descent_direction=zeros)
    end = lax.while_loop(
        lambda run: run.fell & (run.n_steps < n_iterations) & (run.gradient_norm > tolerance),
        iterate,
        _Run(params, state, one, jnp.inf * one, jnp.inf * one, jnp.array(-1), jnp.array(True)),
    )
    return Descent(
        end.params, end.loss, end.gradient_norm, end.state.num_grad_eval, end.n_steps < 1
    )
