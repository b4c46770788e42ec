"""The papers' equations as they are written, on whole matrices. Their numbers are the 2012 paper's.

`objectives.py` and `patches/dictionary.py` compute the same a tile at a time, and are tested
against these. `alpha` is None for the Gaussian kernel, and `axis` is None to normalise over all
pairs, or 1 over each row.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jtemb.core.kernels import log_kernel
from jtemb.core.numerics import Number, matmul, safe_divide, safe_log, unit_rows


def omp_round(atoms: Array, patches: Array) -> Array:
    """Equation 1 with q = 1: each patch's best code for these atoms, and then atoms for those."""
    products = matmul(patches, atoms.T)
    codes = products * jax.nn.one_hot(abs(products).argmax(axis=1), len(atoms))
    return unit_rows(matmul(codes.T, patches))


def _others(n: int) -> Array:
    return ~jnp.eye(n, dtype=bool)


def log_q(z: Array, alpha: Number | None, axis: int | None = None) -> Array:
    """Equation 2: q_ij is K(d_ij) over the sum of K over pairs, and q_ii = 0."""
    squared_distances = jnp.sum((z[:, None] - z) ** 2, axis=-1)
    log_k = jnp.where(_others(len(z)), log_kernel(squared_distances, alpha), -jnp.inf)
    return log_k - jax.nn.logsumexp(log_k, axis=axis, keepdims=True)


def cmm(z: Array, label_vectors: Array, alpha: Number | None, axis: int | None = None) -> Array:
    """Equation 3, negated and without its penalty: -r(D_L, Q), where D_L holds labels' cosines."""
    directions, pairs = unit_rows(label_vectors), ~np.eye(len(z), dtype=bool)
    cosines = matmul(directions, directions.T)
    return -jnp.corrcoef(cosines[pairs], jnp.exp(log_q(z, alpha, axis))[pairs])[0, 1]


def _alike(y: Array) -> Array:
    return (y[:, None] == y) & _others(len(y))


def p(y: Array, axis: int | None = None) -> Array:
    """Equation 4: p_ij is the same for all pairs with equal labels, and 0 for the others."""
    alike = _alike(y).astype(float)
    return safe_divide(alike, alike.sum(axis=axis, keepdims=True))


def mcml(z: Array, y: Array, alpha: Number | None, axis: int | None = None) -> Array:
    """Equation 5, without its penalty: the sum of p log(p / q). By rows, it is their mean."""
    target = p(y, axis)
    log_ratio = jnp.where(target > 0, safe_log(target) - log_q(z, alpha, axis), 0)
    return jnp.sum(target * log_ratio) / target.sum()


def nca(z: Array, y: Array, alpha: Number | None, axis: int | None = 1) -> Array:
    """The 2010 slides' NCA: minus the share of Q that lies on pairs with equal labels."""
    q = jnp.exp(log_q(z, alpha, axis))
    return -jnp.sum(q, where=_alike(y)) / q.sum()
