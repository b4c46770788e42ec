"""A layer of patch features: its settings, its ways of coding a patch, and what it learns."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jtemb.core.checks import check_choice, check_count
from jtemb.core.hardware import product
from jtemb.core.numerics import AnyArray, Number, ceil_div, row_lengths
from jtemb.core.patches.dictionary import METHODS
from jtemb.core.patches.whitening import Whitening
from jtemb.core.pytrees import pytree, static

_PATCHES_PER_ATOM = 100
_FEWEST_PATCHES = 20_000


@pytree
class Coder:
    """The products with the atoms that exceed `threshold` times the patch's length.

    A subclass may learn and code in another way.
    """

    threshold: Number = 0.0
    both_signs: bool = static(default=True)

    def learn(self, key: Array, patches: Array, n_atoms: int, usual: Callable[..., Any]) -> Any:
        """Atoms for whitened patches. `usual` takes the first three, and learns the layer's way."""
        return usual(key, patches, n_atoms)

    def __call__(self, patches: Array, atoms: Array) -> list[Array]:
        """Non-negative (patches, atoms) codes: one array for each sign."""
        products = product(patches, atoms.T)
        floor = self.threshold * row_lengths(patches)
        signed = (products, -products) if self.both_signs else (products,)
        return [jnp.maximum(part - floor, 0) for part in signed]


@pytree
class TanhCoder(Coder):
    """The paper's max(tanh(Ds) - threshold, 0). It reads Ds alone, so whitening folds into D."""

    threshold: Number = 0.25
    both_signs: bool = static(default=False)

    def __call__(self, patches: Array, atoms: Array) -> list[Array]:
        return self.of_products(product(patches, atoms.T))

    def of_products(self, products: Array) -> list[Array]:
        return [jnp.maximum(jnp.tanh(products) - self.threshold, 0)]


@pytree
class LayerSettings:
    """A layer's sizes and steps. Model files hold these names.

    Patches are reduced to their `rank` strongest directions, and pooled codes to `n_channels`;
    None keeps all. Each direction is divided by its variance to the power `whitening` or `mixing`.
    A `whitening` of None is the paper's ZCA, and a `mixing` of None leaves the codes as they are.

    The output has `grid` cells a side or, with `halves`, half the input's side if that is fewer.
    Cells are Gaussian or, with `pool_size`, averages of squares of that side. `contrast` normalises
    each patch, and `contrast_step` the codes at each position.
    """

    n_atoms: int = static()
    patch_size: int = static()
    grid: Any = static()
    coder: Coder = Coder()
    rank: int | None = static(default=None)
    n_channels: int | None = static(default=None)
    whitening: Number | None = 0.25
    mixing: Number | None = 0.25
    contrast: bool = static(default=False)
    halves: bool = static(default=False)
    root: bool = static(default=True)
    pool_size: int | None = static(default=None)
    contrast_step: bool = static(default=False)
    dictionary: str = static(default="omp")
    n_patches: int | None = static(default=None)
    n_rounds: int = static(default=10)

    def check(self) -> None:
        check_count("n_atoms", self.n_atoms, minimum=2)
        check_count("pool_grid", self.grid)
        check_choice("dictionary", self.dictionary, METHODS)
        for name in ("patch_size", "n_rounds"):
            check_count(name, getattr(self, name))
        if self.n_patches is not None:
            check_count("n_patches", self.n_patches, minimum=2)
        if isinstance(self.coder, TanhCoder):
            check_count("pool_size", self.pool_size)

    def check_fits(self, shape: tuple[int, ...]) -> None:
        """The paper's layer refuses images smaller than its patches. Others extend them."""
        if isinstance(self.coder, TanhCoder) and min(shape[1:3]) < (size := self.patch_size):
            hint = " If the channels come first, move them last." if shape[1] <= 4 else ""
            raise ValueError(
                f"A {size}x{size} patch does not fit images of shape {shape}, "
                f"read as (n, height, width, channels). Lower patch_size.{hint}"
            )

    def cells(self, side: int) -> int:
        return min(self.grid, ceil_div(side, 2)) if self.halves else self.grid

    @property
    def patch_count(self) -> int:
        return self.n_patches or max(_FEWEST_PATCHES, _PATCHES_PER_ATOM * self.n_atoms)

    @property
    def n_outputs(self) -> int:
        n_codes = self.n_atoms * (1 + self.coder.both_signs)
        return n_codes if self.mixing is None else min(self.n_channels or n_codes, n_codes)


@pytree
class Layer:
    """What a layer has learned. `mixing` is None where the codes are not mixed."""

    settings: LayerSettings
    whitening: Whitening
    atoms: AnyArray
    mixing: Whitening | None = None

    @property
    def n_inputs(self) -> int:
        return len(self.whitening.mean) // self.settings.patch_size**2

    def check_channels(self, shape: tuple[int, ...]) -> None:
        if shape[-1] != self.n_inputs:
            patch = (*[self.settings.patch_size] * 2, self.n_inputs)
            raise ValueError(
                f"Images of shape {shape} have {shape[-1]} channel(s), "
                f"but the dictionary's patches have {self.n_inputs}, with shape {patch}."
            )


Recipe = tuple[LayerSettings, ...]


def paper_layer(
    n_atoms: int = 4000,
    patch_size: int = 9,
    pool_grid: int = 2,
    *,
    threshold: Number = 0.25,
    **changes: Any,
) -> LayerSettings:
    """The 2012 paper's one layer, for colour images."""
    paper = {"contrast": True, "contrast_step": True, "pool_size": 4, "n_rounds": 50}
    plain: dict[str, Any] = {"whitening": None, "mixing": None, "root": False}
    coder = TanhCoder(threshold)
    return LayerSettings(n_atoms, patch_size, pool_grid, coder, **{**plain, **paper, **changes})


def two_layers(n_atoms: int = 1024, pool_grid: int = 4) -> Recipe:
    """The recipe that won the ablation, with `n_atoms` in its second layer."""
    small = n_atoms <= 256
    first = LayerSettings(
        64 if small else 128,
        patch_size=5,
        grid=24,
        coder=Coder(threshold=0.1),
        n_channels=48 if small else 64,
        whitening=0.5,
        contrast=True,
        halves=True,
    )
    second = LayerSettings(
        n_atoms, patch_size=3, grid=pool_grid, rank=192 if small else 256, n_channels=n_atoms
    )
    return first, second
