"""JAX keys on the host."""

import jax
import numpy as np
from jax import Array


def host_generator(key: Array) -> np.random.Generator:
    """A NumPy generator fixed by a JAX key."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def split_key(key: Array, count: int = 2) -> list[Array]:
    """As `jax.random.split`, without the program that it would have to compile."""
    words = np.asarray(jax.random.key_data(key))
    drawn = host_generator(key).spawn(1)[0].integers(2**32, size=(count, *words.shape))
    return [jax.random.wrap_key_data(row.astype(words.dtype)) for row in drawn]
