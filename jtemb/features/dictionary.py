"""Dictionaries of unit atoms: OMP-1, or patches drawn at random."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jtemb import devices
from jtemb.callbacks import Progress, silent
from jtemb.checks import check_choice, check_count
from jtemb.numerics import ceil_div, host_generator, matmul, round_up, unit_rows

METHODS = ("omp", "random")
_EMPTY_ATOM = 1e-3
_LANES = 64


def best_atoms(patches: Array, atoms: Array) -> Array:
    """For each patch, the index of the atom with the largest absolute product.

    XLA's argmax is many times slower than its max on a CPU, so a max picks the winning
    lane of atoms first, and argmax sees only that lane.
    """
    chex.assert_equal_shape_suffix([patches, atoms], 1)
    padded = jnp.pad(atoms, ((0, -len(atoms) % _LANES), (0, 0)))
    products = matmul(patches, padded.T).reshape(len(patches), -1, _LANES)
    lane = jnp.abs(products).max(axis=1).argmax(axis=1)
    in_lane = jnp.take_along_axis(products, lane[:, None, None], axis=2)[..., 0]
    return jnp.abs(in_lane).argmax(axis=1) * _LANES + lane


def _normalize_or_redraw(key: Array, sums: Array) -> Array:
    empty = jnp.sum(sums**2, axis=1, keepdims=True) < _EMPTY_ATOM
    return unit_rows(jnp.where(empty, jax.random.normal(key, sums.shape, sums.dtype), sums))


@partial(jax.jit, static_argnames=("block", "mesh"))
def omp_round(key: Array, atoms: Array, patches: Array, *, block: int, mesh: Mesh) -> Array:
    """Assign every patch, then turn each atom towards its patches, weighted by their codes."""

    def local_sums(atoms: Array, patches: Array) -> Array:
        def add_block(sums: Array, rows: Array) -> tuple[Array, None]:
            chosen = best_atoms(rows, atoms)
            codes = jnp.sum(rows * atoms[chosen], axis=1, keepdims=True)
            return sums.at[chosen].add(codes * rows), None

        blocks = patches.reshape(-1, block, patches.shape[1])
        sums, _ = jax.lax.scan(add_block, jnp.zeros_like(atoms), blocks)
        return jax.lax.psum(sums, devices.AXIS)

    sums = jax.shard_map(
        local_sums,
        mesh=mesh,
        in_specs=(devices.COPIED, devices.DIVIDED),
        out_specs=devices.COPIED,
        check_vma=False,
    )(atoms, patches)
    return _normalize_or_redraw(key, sums)


def learn_dictionary(
    key: Array,
    patches: Array | np.ndarray,
    n_atoms: int,
    *,
    method: str = "omp",
    n_rounds: int = 50,
    progress: Progress = silent,
) -> np.ndarray:
    """Learn (n_atoms, length) unit atoms from whitened (n, length) patches.

    "omp" alternates on equation 1 of the 2012 paper with q = 1, from a Gaussian start.
    "random" normalises patches drawn at random, which is the paper's RP.
    """
    chex.assert_rank(patches, 2)
    check_choice("method", method, METHODS)
    check_count("n_atoms", n_atoms)
    rows = np.asarray(patches)
    if method == "random":
        chosen = host_generator(key).choice(len(rows), n_atoms, replace=n_atoms > len(rows))
        return np.asarray(_normalize_or_redraw(key, jnp.asarray(rows[chosen])))

    mesh = devices.row_mesh()
    share = ceil_div(len(rows), mesh.size)
    scores_at_once = 2**22 if devices.on_cpu() else 2**28
    block = ceil_div(share, ceil_div(share * n_atoms, scores_at_once))
    # The padding is zero patches, which add nothing to any atom.
    divided = devices.divide_rows(
        lambda at: rows.take(at, axis=0, mode="clip") * (at < len(rows))[:, None],
        np.arange(round_up(share, block) * mesh.size),
        mesh,
    )
    start = _normalize_or_redraw(key, jnp.zeros((n_atoms, rows.shape[1]), divided.dtype))
    atoms = devices.copy_to_all(start, mesh)
    for done in range(1, n_rounds + 1):
        atoms = omp_round(jax.random.fold_in(key, done), atoms, divided, block=block, mesh=mesh)
        atoms.block_until_ready()
        progress("dictionary", done, n_rounds)
    return np.asarray(atoms)
