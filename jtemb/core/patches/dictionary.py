"""Dictionaries of unit atoms: OMP-1, or patches drawn at random."""

from functools import partial
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Integer, PRNGKeyArray, Real

from jtemb.core import hardware
from jtemb.core.checks import check_choice, check_count
from jtemb.core.draws import Uniform, normal, uniform
from jtemb.core.numerics import AnyArray, as_floats, ceil_div, matmul, pad_rows

METHODS = ("omp", "random")
_EMPTY_ATOM = 1e-3
_LANES = 64


def best_atoms(
    patches: Float[AnyArray, "n length"], atoms: Float[AnyArray, "atoms length"]
) -> Integer[Array, " n"]:
    """For each patch, the index of the atom with the largest absolute product.

    XLA's argmax is many times slower than its max on a CPU, so a max picks the winning
    lane of atoms first, and argmax sees only that lane.

    >>> print(core.best_atoms(jnp.array([[1.0, -2.0]]), jnp.eye(2)))
    [1]
    """
    padded = jnp.pad(atoms, ((0, -len(atoms) % _LANES), (0, 0)))
    products = matmul(patches, padded.T).reshape(len(patches), -1, _LANES)
    lane = jnp.abs(products).max(axis=1).argmax(axis=1)
    in_lane = jnp.take_along_axis(products, lane[:, None, None], axis=2)[..., 0]
    return jnp.abs(in_lane).argmax(axis=1) * _LANES + lane


def unit_atoms(sums: Any, noise: Any, number: Any) -> Any:
    """The sums at length 1. In round `number`, an empty one is drawn anew from the `noise`."""
    xp = sums.__array_namespace__()
    empty = (sums**2).sum(axis=1, keepdims=True) < _EMPTY_ATOM
    atoms = xp.where(empty, xp.roll(noise, number + 1), sums)
    return atoms / xp.maximum(xp.linalg.norm(atoms, axis=1, keepdims=True), 1e-30)


def first_atoms(key: Array, patches: Any, n_atoms: int, method: str, draw: Uniform) -> Any:
    """The atoms before any round, and the noise for `unit_atoms`."""
    check_choice("method", method, METHODS)
    check_count("n_atoms", n_atoms)
    chex.assert_rank(patches, 2, exception_type=ValueError)
    noise = normal(draw, key, (n_atoms, patches.shape[1])).astype(patches.dtype)
    if method == "omp":
        return unit_atoms(noise, noise, -1), noise
    chosen = draw(key, len(patches)).argsort(stable=True)[np.arange(n_atoms) % len(patches)]
    return unit_atoms(patches[chosen], noise, -1), noise


def block_rows(n_patches: int, n_atoms: int) -> int:
    """How many of one device's patches are assigned at once."""
    scores_at_once = 2**21 if hardware.on_cpu() else 2**28
    return ceil_div(n_patches, ceil_div(n_patches * n_atoms, scores_at_once))


def atom_sums(atoms: Array, patches: Array) -> Array:
    """Assign every patch, and add up each atom's patches, weighted by their codes."""

    def add_block(sums: Array, rows: Array, atoms: Array) -> tuple[Array, None]:
        chosen = best_atoms(rows, atoms)
        weighted = rows * jnp.sum(rows * atoms[chosen], axis=1, keepdims=True)
        if hardware.on_cpu():
            return sums.at[chosen].add(weighted), None
        # A GPU's scatter adds in any order, and one seed would then give different atoms.
        return sums + matmul(jax.nn.one_hot(chosen, len(atoms), dtype=rows.dtype).T, weighted), None

    def own_sums(atoms: Array, patches: Array) -> Array:
        block = block_rows(len(patches), len(atoms))
        # The padding is zero patches, which add nothing to any atom.
        blocks = pad_rows(patches, ceil_div(len(patches), block) * block)
        blocks = blocks.reshape(-1, block, patches.shape[1])
        return lax.scan(partial(add_block, atoms=atoms), jnp.zeros_like(atoms), blocks)[0]

    if (n_devices := hardware.n_dividing_devices()) == 1:
        return own_sums(atoms, patches)
    return jax.shard_map(
        lambda atoms, patches: lax.psum(own_sums(atoms, patches), hardware.AXIS),
        in_specs=(hardware.COPIED, hardware.DIVIDED),
        out_specs=hardware.COPIED,
        check_vma=False,
    )(atoms, pad_rows(patches, ceil_div(len(patches), n_devices) * n_devices))


@partial(jax.jit, static_argnames=("n_atoms", "method", "n_rounds"))
def learn_dictionary(
    key: PRNGKeyArray,
    patches: Real[AnyArray, "n length"],
    n_atoms: int,
    *,
    method: str = "omp",
    n_rounds: int = 50,
) -> Float[Array, "atoms length"]:
    """Unit atoms D that minimise the sum of |s Dᵀ - p|² over whitened patches, with one atom each.

    "omp" alternates between the codes s and the atoms, from a Gaussian start: equation 1 of the
    2012 paper with q = 1. "random" normalises patches drawn at random, which is the paper's RP.

    >>> patches = jnp.array([[3.0, 4.0], [-6.0, -8.0]])
    >>> print(abs(core.learn_dictionary(jax.random.key(0), patches, 1)).round(3))
    [[0.6 0.8]]
    """
    rows = as_floats(patches)
    start, noise = first_atoms(key, rows, n_atoms, method, uniform)

    def one_round(number: Array, atoms: Array) -> Array:
        return unit_atoms(atom_sums(atoms, rows), noise, number)

    return lax.fori_loop(0, n_rounds, one_round, start) if method == "omp" else start
