"""JAX keys on the host."""

from functools import cache

import jax
import numpy as np
from jax import Array

from jtemb.core import draws

_uniform_run = jax.jit(draws.uniform_run)


@cache
def _key_words(implementation: str) -> int:
    return int(jax.eval_shape(lambda: jax.random.key_data(jax.random.key(0))).size)


def host_key(seed: int) -> Array:
    """A key with no program to compile. By JAX's defaults it is `jax.random.key(seed)`."""
    words = np.zeros(_key_words(jax.config.values["jax_default_prng_impl"]), np.uint32)
    words[-1] = seed
    return jax.random.wrap_key_data(jax.device_put(words))


def host_generator(key: Array) -> np.random.Generator:
    """A NumPy generator fixed by a JAX key."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def host_uniform(key: Array, count: int) -> np.ndarray:
    """The numbers of `core.draws.uniform`."""
    runs = [np.asarray(_uniform_run(key, n)) for n in range(1 + (count - 1) // draws.RUN)]
    return np.concatenate(runs)[:count]


def split_key(key: Array, count: int = 2) -> list[Array]:
    """As `jax.random.split`, without the program that it would have to compile."""
    words = np.asarray(jax.random.key_data(key))
    drawn = host_generator(key).spawn(1)[0].integers(2**32, size=(count, *words.shape))
    return [jax.random.wrap_key_data(row.astype(words.dtype)) for row in drawn]
