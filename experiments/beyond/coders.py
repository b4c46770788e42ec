"""Other ways to learn and apply a layer's dictionary, from the 2012 paper's future work."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jtemb.core.numerics import matmul, unit_rows
from jtemb.core.patches.dictionary import best_atoms
from jtemb.core.patches.layer import Coder
from jtemb.core.pytrees import pytree, static
from jtemb.run.splits import host_generator

_REFIT_ROUNDS = 5
_RIDGE = 1e-3


@pytree
class _Reconstructing(Coder):
    """Codes that rebuild the patch. The atoms start as OMP-1's, and are refitted to such codes."""

    def signed(self, patches: Array, atoms: Array) -> Array:
        raise NotImplementedError

    def learn(
        self, key: Array, patches: Any, n_atoms: int, usual: Callable[..., Any]
    ) -> np.ndarray:
        @jax.jit
        def refit(atoms: Array, patches: Array) -> Array:
            codes = self.signed(patches, atoms)
            # The ridge pulls towards the old atoms, so that an unused one stays.
            gram = matmul(codes.T, codes) + _RIDGE * jnp.eye(n_atoms)
            return unit_rows(jnp.linalg.solve(gram, matmul(codes.T, patches) + _RIDGE * atoms))

        atoms = usual(key, patches, n_atoms)
        for _ in range(_REFIT_ROUNDS):
            atoms = np.asarray(refit(atoms, patches))
        return atoms

    def __call__(self, patches: Array, atoms: Array) -> list[Array]:
        codes = self.signed(patches, atoms)
        return [jnp.maximum(codes, 0), jnp.maximum(-codes, 0)]


@pytree
class SparseCoding(_Reconstructing):
    """Minimises half the squared error plus `penalty` times the codes' L1 norm, by FISTA."""

    penalty: float = 0.5
    n_steps: int = static(default=10)

    def signed(self, patches: Array, atoms: Array) -> Array:
        gram, products = matmul(atoms, atoms.T), matmul(patches, atoms.T)
        probe = lax.fori_loop(0, 20, lambda _, v: unit_rows(matmul(v, gram)), gram[0])
        # The power method falls short of the largest eigenvalue, which bounds the step.
        rate = 0.95 / jnp.linalg.norm(matmul(probe, gram))

        def step(number: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            codes, ahead = state
            moved = ahead + rate * (products - matmul(ahead, gram))
            shrunk = moved - jnp.clip(moved, -rate * self.penalty, rate * self.penalty)
            return shrunk, shrunk + (shrunk - codes) * (number / (number + 3)).astype(codes.dtype)

        zeros = jnp.zeros_like(products)
        return lax.fori_loop(0, self.n_steps, step, (zeros, zeros))[0]


@pytree
class MatchingPursuit(_Reconstructing):
    """OMP: `n_active` atoms chosen greedily, with least-squares weights."""

    n_active: int = static(default=4)

    def signed(self, patches: Array, atoms: Array) -> Array:
        # Gram-Schmidt on the chosen atoms. Each basis vector carries the codes that make it.
        residual, codes = patches, jnp.zeros((len(patches), len(atoms)), patches.dtype)
        basis: list[tuple[Array, Array]] = []
        for _ in range(self.n_active):
            chosen = best_atoms(residual, atoms)
            vector, recipe = atoms[chosen], jax.nn.one_hot(chosen, len(atoms), dtype=codes.dtype)
            for earlier, its_recipe in basis:
                overlap = jnp.sum(vector * earlier, axis=1, keepdims=True)
                vector, recipe = vector - overlap * earlier, recipe - overlap * its_recipe
            gain = lax.rsqrt(jnp.sum(vector**2, axis=1, keepdims=True) + 1e-6)
            basis.append((gain * vector, gain * recipe))
            weight = jnp.sum(residual * basis[-1][0], axis=1, keepdims=True)
            residual, codes = residual - weight * basis[-1][0], codes + weight * basis[-1][1]
        return codes


@pytree
class ReceptiveFields(Coder):
    """Coates and Ng's fields: each atom sees only inputs whose energies rise and fall together.

    A field is a random input and the `share` of all inputs most like it. It has its own atoms.
    """

    n_fields: int = static(default=8)
    share: float = static(default=0.25)

    def learn(
        self, key: Array, patches: Any, n_atoms: int, usual: Callable[..., Any]
    ) -> np.ndarray:
        patches, length = np.asarray(patches), patches.shape[1]
        likeness = np.corrcoef(patches**2, rowvar=False)
        seeds = host_generator(key).choice(length, self.n_fields, replace=False)
        atoms = np.zeros((n_atoms, length), patches.dtype)
        owned = np.array_split(np.arange(n_atoms), self.n_fields)
        for seed, own in zip(seeds, owned, strict=True):
            field = np.argsort(-likeness[seed])[: round(self.share * length)]
            field_key = jax.random.fold_in(key, seed)
            atoms[np.ix_(own, field)] = usual(field_key, patches[:, field], len(own))
        return atoms
