"""Exact search among binary codes."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jtemb.core.neighbors import check_search
from jtemb.run import devices

_PAIRS_AT_ONCE = 2**23


def _as_words(codes: np.ndarray) -> np.ndarray:
    if codes.dtype != np.uint8:
        raise ValueError(f"Codes must be bits packed into uint8, got {codes.dtype}.")
    return np.ascontiguousarray(np.pad(codes, ((0, 0), (0, -codes.shape[1] % 4)))).view(np.uint32)


@partial(jax.jit, static_argnames="k")
def _search(queries: Array, stored_by_word: Array, k: int) -> tuple[Array, Array]:
    differing = lax.population_count(queries[:, :, None] ^ stored_by_word).sum(axis=1)
    negated, numbers = lax.top_k(-differing.astype(jnp.float32), k)
    return -negated, numbers


def hamming_neighbors(
    queries: np.ndarray, stored: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """The differing bits to each query's k nearest stored codes, and their row numbers.

    Codes are (n, bytes) of uint8. Among equally near codes, the earlier rows come first.
    """
    check_search(queries, stored, k)
    words = _as_words(np.asarray(queries))
    by_word = devices.copy_to_all(_as_words(np.asarray(stored)).T)
    distances, numbers = np.empty((2, len(queries), k), np.intp)
    for place, found in devices.map_rows(
        lambda block: _search(block, by_word, k),
        lambda at: words[at],
        len(words),
        max(1, _PAIRS_AT_ONCE // by_word.size),
    ):
        distances[place], numbers[place] = found
    return distances, numbers
