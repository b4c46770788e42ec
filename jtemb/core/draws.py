"""Random numbers that the host can draw alike with one compiled program, whatever their count."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jtemb.core.numerics import Number, ceil_div

RUN = 2**18
Uniform = Callable[[Array, int], Any]


def uniform_run(key: Array, number: Number, count: int = RUN) -> Array:
    """A shorter run is the start of a longer one."""
    return jax.random.uniform(jax.random.fold_in(key, number), (count,), jnp.float32)


def uniform(key: Array, count: int) -> Array:
    """`count` numbers in [0, 1)."""
    numbers = jnp.arange(ceil_div(count, RUN))
    return jax.vmap(lambda n: uniform_run(key, n, min(count, RUN)))(numbers).ravel()[:count]


def normal(draw: Uniform, key: Array, shape: tuple[int, ...]) -> Any:
    """By Box and Muller's transform, in the kind of array that `draw` gives."""
    lengths, turns = draw(key, 2 * math.prod(shape)).reshape(2, *shape)
    xp = lengths.__array_namespace__()
    return xp.sqrt(-2 * xp.log1p(-lengths)) * xp.cos(2 * math.pi * turns)
