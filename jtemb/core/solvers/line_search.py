"""A strong-Wolfe line search that evaluates the loss in one place.

jaxopt's own evaluates it in several, each of which is compiled, and it prints on failure
through a host callback, which keeps the whole step out of JAX's compilation cache.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array, lax

_SUFFICIENT_DECREASE = 1e-4
_MAX_TRIALS = 20
_GROWTH = 4.0


class _Trial(NamedTuple):
    step: Array
    value: Array
    slope: Array


class Found(NamedTuple):
    """The last point tried. It is no lower than the start if the search failed."""

    step: Array
    params: Any
    value: Array
    grad: Any
    n_trials: Array


def _interpolate(low: _Trial, high: _Trial) -> Array:
    """The minimum of the cubic through both ends, kept well inside the bracket."""
    width = high.step - low.step
    bend = low.slope + high.slope - 3 * (high.value - low.value) / width
    root = jnp.sqrt(bend**2 - low.slope * high.slope)
    share = 1 - (high.slope + root - bend) / (high.slope - low.slope + 2 * root)
    return low.step + width * jnp.where(jnp.isfinite(share), jnp.clip(share, 0.02, 0.9), 0.25)


def search_line(
    value_and_grad: Callable[[Any], tuple[Array, Any]],
    params: Any,
    value: Array,
    slope: Array,
    direction: Any,
    first_step: Array | float,
    flatness: float,
) -> Found:
    """Find a step that lowers the loss and shrinks its slope to `flatness` times the first."""
    zero = jnp.zeros_like(value)

    def attempt(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        found, step, low, high, _ = carry
        point = optax.tree.add_scale(params, step, direction)
        new_value, new_grad = value_and_grad(point)
        trial = _Trial(step, new_value, jnp.asarray(optax.tree.vdot(new_grad, direction)))
        lower = jnp.isfinite(new_value + trial.slope) & (
            new_value <= jnp.minimum(value + _SUFFICIENT_DECREASE * step * slope, low.value)
        )
        too_short = lower & (trial.slope < 0)
        low, high = optax.tree.where(too_short, (trial, high), (low, trial))
        found = Found(step, point, new_value, new_grad, found.n_trials + 1)

        following = jnp.where(jnp.isinf(high.step), _GROWTH * step, _interpolate(low, high))
        settle = (found.n_trials == _MAX_TRIALS - 1) & (low.step > 0)
        lost_in_rounding = -slope * (high.step - low.step) <= jnp.finfo(zero.dtype).eps * abs(value)
        done = (lower & (abs(trial.slope) <= -flatness * slope)) | lost_in_rounding | ~(slope < 0)
        done |= found.n_trials == _MAX_TRIALS
        return found, jnp.where(settle, low.step, following), low, high, done

    start = (
        Found(zero, params, value, optax.tree.zeros_like(params), jnp.zeros((), jnp.int32)),
        zero + first_step,
        _Trial(zero, value, slope),
        _Trial(zero + jnp.inf, zero, zero),
        jnp.array(False),
    )
    found: Found = lax.while_loop(lambda carry: ~carry[-1], attempt, start)[0]
    return found
