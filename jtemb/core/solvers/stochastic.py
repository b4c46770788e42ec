"""One step of an optax optimiser on each minibatch."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jtemb.core.loss import Params
from jtemb.core.numerics import Number, safe_divide
from jtemb.core.pytrees import pytree, static
from jtemb.core.solvers.base import Problem, Report

_ALPHA_RATE = 1e-3
_KERNEL_RATE = 7
_NEVER = 2**31 - 1


def _cosine_adam(rate: Number, n_steps: Number) -> optax.GradientTransformation:
    # optax wants a concrete number of steps, so its schedule is read at the share that is done.
    cosine = optax.cosine_decay_schedule(1.0, 1)
    # `eps_root` gives the update a gradient where the loss has none, for `grad` through a fit.
    return optax.adam(lambda count: rate * cosine(count / n_steps), eps_root=1e-20)


def _kept_in_size(rate: optax.Schedule) -> optax.GradientTransformationExtraArgs:
    """Step a kernel by `rate` for each unit of an output's length, and then restore that length.

    Otherwise the kernels would grow, and their steps would count for less and less.
    """

    def moved(direction: Array, kernel: Array, share: Any) -> Array:
        size = jnp.linalg.norm(kernel.ravel())
        ahead = kernel - share * size / math.sqrt(kernel.shape[-1]) * direction
        return ahead * safe_divide(size, jnp.linalg.norm(ahead.ravel())) - kernel

    def update(directions: Any, count: Any, params: Any = None, **_: Any) -> tuple[Any, Any]:
        return jax.tree.map(partial(moved, share=rate(count)), directions, params), count + 1

    return optax.GradientTransformationExtraArgs(lambda _: jnp.zeros((), jnp.int32), update)


def _muon(rate: Number, n_steps: Number) -> optax.GradientTransformation:
    def falling(count: Any) -> Any:
        return rate * jnp.maximum(1 - count / n_steps, 0)

    axes = optax.contrib.MuonDimensionNumbers((0, 1, 2), 3)
    orthogonal = optax.contrib.scale_by_muon(
        ns_steps=3, beta=0.6, weight_dimension_numbers=partial(jax.tree.map, lambda _: axes)
    )
    kernels = optax.chain(orthogonal, _kept_in_size(lambda count: _KERNEL_RATE * falling(count)))
    return optax.partition(
        {"kernels": kernels, "others": optax.adam(falling, 0.85, 0.95, eps_root=1e-20)},
        partial(jax.tree.map, lambda leaf: "kernels" if leaf.ndim == 4 else "others"),
    )


@pytree
class Stochastic:
    """`make(learning_rate, n_steps)` moves the map's weights, and Adam moves alpha and the head.

    So an optimiser meets the map's own pytree, and its weight decay spares alpha.
    """

    learning_rate: Number
    n_steps: Number
    make: Callable[[Number, Number], optax.GradientTransformation] = static(default=_cosine_adam)

    def _optimizers(self) -> list[optax.GradientTransformationExtraArgs]:
        made = (make(self.learning_rate, self.n_steps) for make in (self.make, _cosine_adam))
        return [optax.apply_if_finite(optimizer, _NEVER) for optimizer in made]

    def init(self, params: Params) -> Any:
        own, other = self._optimizers()
        return own.init(params.weights), other.init(params._replace(weights=None))

    def update(
        self, key: Array, problem: Problem, params: Params, state: Any
    ) -> tuple[Params, Any, Report]:
        map_key, loss_key = jax.random.split(key)

        def loss(params: Params) -> tuple[Array, Any]:
            points, refreshed = problem.embed(params.weights, map_key)
            return problem.score(params, points, loss_key), refreshed

        (value, refreshed), gradient = jax.value_and_grad(loss, has_aux=True)(params)
        own, other = self._optimizers()
        # Optimisers with a line search, such as optax.lbfgs, ask for the loss itself.
        change, own_state = own.update(
            gradient.weights,
            state[0],
            params.weights,
            value=value,
            grad=gradient.weights,
            value_fn=lambda weights: loss(params._replace(weights=weights))[0],
        )
        rest, other_state = other.update(gradient._replace(weights=None), state[1])
        finite = own_state.last_finite
        before = jax.tree.map(
            lambda new, old: old if new is old else jnp.where(finite, new, old),
            refreshed,
            params.weights,
        )
        moved: Any = optax.apply_updates(
            params._replace(weights=before),
            rest._replace(weights=change),
        )
        return moved, (own_state, other_state), Report(value, jnp.ones((), jnp.int32), ~finite)


def adam(learning_rate: Number = 1e-3, *, n_steps: Number = math.inf) -> Stochastic:
    """optax's Adam, at step t with the rate learning_rate (1 + cos(pi t / n_steps)) / 2.

    Both numbers may be swept. A step whose gradient is not finite is refused.

    >>> core.adam(0.01, n_steps=400).learning_rate
    0.01
    """
    return Stochastic(learning_rate, n_steps)


def muon(learning_rate: Number = 0.02, *, n_steps: Number = math.inf) -> Stochastic:
    """Orthogonalised momentum for convolutions' kernels, and Adam for all other weights.

    At step t the rate is learning_rate (1 - t / n_steps). A kernel is a leaf with four axes, the
    last for its outputs. It takes optax's Muon step at 7 times the rate, and keeps its norm, so
    its outputs should be normalised. Both numbers may be swept.

    >>> core.muon(n_steps=400).learning_rate
    0.02
    """
    return Stochastic(learning_rate, n_steps, _muon)


def as_solver(solver: Any) -> Any:
    """An optax optimiser as a solver. Any other solver is left as it is."""
    if isinstance(solver, optax.GradientTransformation):
        return Stochastic(_ALPHA_RATE, math.inf, lambda *_: solver)
    return solver
