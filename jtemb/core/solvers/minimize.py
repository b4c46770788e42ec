"""jaxopt's L-BFGS and conjugate gradients, made independent of the loss's scale, and guarded."""

import threading
import warnings
from collections.abc import Callable
from functools import cache
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jtemb.core.numerics import Number
from jtemb.core.solvers.line_search import search_line

_FIRST_STEP = 0.1
# jaxopt's CG turns into steepest descent once the gradient's norm is under 0.001.
_CG_GRADIENT_NORM = 1e4
# Two threads that each put the warnings' filters back would leave one's changes there.
_IMPORTING = threading.Lock()


@cache
def import_jaxopt() -> ModuleType:
    """jaxopt is slow to import, and only a fit needs it."""
    with _IMPORTING, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "JAXopt is no longer maintained", DeprecationWarning)
        import jaxopt

    return jaxopt


class Descent(NamedTuple):
    """Where a run ended. If it was `refused`, that is where it began."""

    params: Any
    loss: Array
    gradient_norm: Array
    n_evaluations: Array
    refused: Array


class _Run(NamedTuple):
    """jaxopt's `variables` are the move so far. `point` is the params, and their linear image."""

    variables: Any
    state: Any
    point: Any
    scale: Array
    loss: Array
    gradient_norm: Array
    n_steps: Array
    fell: Array


def _jaxopt_solver(method: str, search: Callable[..., Any], point: Any) -> Any:
    jaxopt = import_jaxopt()

    class Search(jaxopt.BacktrackingLineSearch):  # type: ignore[name-defined]
        run = staticmethod(search)

    # Only `init_state` calls this. The run opens with a step of length zero instead, which finds
    # the first loss and gradient, so that the loss is compiled once.
    def unknown(variables: Any) -> Any:
        infinity = jnp.full((), jnp.inf, optax.tree.dtype(variables))
        return (infinity, point), optax.tree.zeros_like(variables)

    solver_class = jaxopt.LBFGS if method == "lbfgs" else jaxopt.NonlinearCG
    return solver_class(
        unknown,
        value_and_grad=True,
        has_aux=True,
        linesearch=Search(unknown),
        linesearch_init="max" if method == "lbfgs" else "current",
        implicit_diff=False,
    )


def minimize(
    loss: Callable[[Any, Any], Array],
    params: Any,
    *,
    method: str,
    n_iterations: Number,
    tolerance: Number = 0.0,
    length: Array | None = None,
    linear: Callable[[Any], Any] = lambda params: None,
    precondition: Callable[[Any], Any] = lambda move: move,
) -> Descent:
    """Minimise `loss(params, linear(params))` by "lbfgs" or "cg". Call it under `jit`.

    A line search moves `linear(params)` along with the params, so an iteration applies `linear`
    and its transpose once, however many steps it tries. A move v of the solver's variables moves
    the params by `precondition(v)`. The loss is scaled so that the first trial step is a tenth of
    `length`, by default the norm of `params`.

    The run ends after `n_iterations`, at a gradient whose norm is at most `tolerance`, or at the
    first step that does not lower the loss or is not finite. That step is dropped.
    """
    length = jnp.asarray(optax.tree.norm(params)) if length is None else length
    first_step = _FIRST_STEP * jnp.where(length > 0, length, 1)
    first_norm, flatness = (first_step, 0.9) if method == "lbfgs" else (_CG_GRADIENT_NORM, 0.4)

    def search(
        first_trial: Array,
        variables: Any,
        value: Array,
        grad: Any,
        descent_direction: Any,
        fun_args: tuple[Any, Array, Array],
        fun_kwargs: dict[str, Any],
    ) -> tuple[Array, SimpleNamespace]:
        (params, image), scale, opening = fun_args
        move, to_variables = jax.vjp(precondition, descent_direction)
        # The opening step has no direction, and takes its turn with `linear` to find the image.
        mapped, to_params = jax.vjp(linear, optax.tree.where(opening, params, move))
        image, along = optax.tree.where(opening, (mapped, image), (image, mapped))
        found = search_line(
            jax.value_and_grad(lambda point: scale * loss(*point)),
            (params, image),
            value,
            jnp.asarray(optax.tree.vdot(grad, descent_direction)),
            (move, along),
            first_trial,
            flatness,
        )
        direct, through_image = found.grad
        return found.step, SimpleNamespace(
            params=optax.tree.add_scale(variables, found.step, descent_direction),
            value=found.value,
            grad=to_variables(optax.tree.add(direct, *to_params(through_image)))[0],
            aux=found.params,
            failed=~(found.value < value),
            **dict.fromkeys(("iter_num", "num_fun_eval", "num_grad_eval"), found.n_trials),
        )

    start = (params, optax.tree.zeros_like(jax.eval_shape(linear, params)))
    solver = _jaxopt_solver(method, search, start)

    def iterate(run: _Run) -> _Run:
        opening, state = run.n_steps < 0, run.state._replace(aux=run.point)
        variables, state = solver.update(run.variables, state, run.point, run.scale, opening)
        value = state.value / run.scale
        norm = optax.tree.norm(state.grad) / run.scale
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
        before = (run.point, run.loss, run.gradient_norm)
        point, value, norm = optax.tree.where(fell, (state.aux, value, norm), before)
        state, scale = state._replace(aux=None), run.scale * rescale
        return _Run(variables, state, point, scale, value, norm, run.n_steps + fell, fell)

    one, zeros = jnp.ones_like(first_step), optax.tree.zeros_like(params)
    state = solver.init_state(zeros)
    state = state._replace(aux=None, num_grad_eval=jnp.zeros_like(state.num_grad_eval))
    unknown = jnp.inf * one
    end = lax.while_loop(
        lambda run: run.fell & (run.n_steps < n_iterations) & (run.gradient_norm > tolerance),
        iterate,
        _Run(zeros, state, start, one, unknown, unknown, jnp.array(-1), jnp.array(True)),
    )
    n_evaluations = end.state.num_grad_eval.astype(jnp.int32)
    return Descent(end.point[0], end.loss, end.gradient_norm, n_evaluations, end.n_steps < 1)
