"""A layer of patch features: its settings, its ways of coding a patch, and what it learns."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jtemb.core.checks import check_choice, check_count
from jtemb.core.hardware import product
from jtemb.core.numerics import AnyArray, Number, ceil_div, row_lengths
from jtemb.core.patches.dictionary import METHODS
from jtemb.core.patches.whitening import Whitening
from jtemb.core.pytrees import Foreign, is_pytree, pytree, static

_PATCHES_PER_ATOM = 100
_FEWEST_PATCHES = 20_000
PAPER_THRESHOLD = 0.25


@pytree
class Coder:
    """How whitened patches are coded. Give it as `coder=`.

    This one keeps the products with the atoms that exceed `threshold` times the patch's length. A
    subclass may code, or learn atoms, in another way. Under `@core.pytree` its fields are leaves.

    >>> print(*core.Coder(threshold=0.5)(jnp.array([[2.0, 0.0]]), jnp.eye(2)))
    [[1. 0.]] [[0. 0.]]
    """

    threshold: Number = 0.0
    both_signs: bool = static(default=True)

    def learn(self, key: Array, patches: Array, n_atoms: int, usual: Callable[..., Any]) -> Any:
        """Atoms for whitened patches. `usual` takes the first three, and learns the layer's way."""
        return usual(key, patches, n_atoms)

    def n_codes(self, n_atoms: int) -> int:
        """About how many numbers a patch becomes, for the check on memory."""
        return n_atoms * (1 + self.both_signs)

    def __call__(self, patches: Array, atoms: Array) -> Array | list[Array]:
        """(patches, codes) numbers. A list, such as of one array a sign, is pooled side by side."""
        products = product(patches, atoms.T)
        floor = self.threshold * row_lengths(patches)
        signed = (products, -products) if self.both_signs else (products,)
        return [jnp.maximum(part - floor, 0) for part in signed]


@pytree
class TanhCoder(Coder):
    """The paper's max(tanh(Ds) - threshold, 0). It reads Ds alone, so whitening folds into D.

    >>> print(*core.TanhCoder()(jnp.array([[9.0, 0.0]]), jnp.eye(2) * 9))
    [[0.75 0.  ]]
    """

    threshold: Number = PAPER_THRESHOLD
    both_signs: bool = static(default=False)

    def __call__(self, patches: Array, atoms: Array) -> list[Array]:
        return self.of_products(product(patches, atoms.T))

    def of_products(self, products: Array) -> list[Array]:
        return [jnp.maximum(jnp.tanh(products) - self.threshold, 0)]


@pytree
class _Given(Coder):
    """A user's coder or function, as `leaves` if it is a pytree. `whole` equals no other."""

    leaves: Any = None
    whole: Foreign = static(default=None)

    @property
    def _own(self) -> Any:
        return self.leaves or self.whole.function

    def learn(self, key: Array, patches: Array, n_atoms: int, usual: Callable[..., Any]) -> Any:
        learner = self._own if isinstance(self._own, Coder) else Coder()
        return learner.learn(key, patches, n_atoms, usual)

    def n_codes(self, n_atoms: int) -> int:
        return self._own.n_codes(n_atoms) if isinstance(self._own, Coder) else n_atoms

    def __call__(self, patches: Array, atoms: Array) -> list[Array]:
        codes = jax.tree.leaves(self._own(patches, atoms))
        if not codes or any(x.ndim != 2 or len(x) != len(patches) for x in codes):
            raise ValueError("coder must give (patches, codes) numbers, or a list of such arrays.")
        return [x.astype(patches.dtype) for x in codes]


def as_coder(coder: object, threshold: Number = PAPER_THRESHOLD) -> Coder:
    """What `coder=` and `threshold=` ask for, as a pytree."""
    if coder is None:
        return TanhCoder(threshold)
    if isinstance(threshold, jax.core.Tracer) or threshold != PAPER_THRESHOLD:
        raise ValueError("threshold is the paper's coder's. Any other coder has its own.")
    if isinstance(coder, Coder) and type(coder) in (Coder, TanhCoder, _Given):
        return coder
    if isinstance(coder, type) or not callable(coder):
        raise ValueError(f"coder must be a core.Coder or f(patches, atoms), got {coder!r}.")
    return _Given(leaves=coder if is_pytree(coder) else None, whole=Foreign(coder))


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
        n_codes = self.coder.n_codes(self.n_atoms)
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
    threshold: Number = PAPER_THRESHOLD,
    coder: object = None,
    **changes: Any,
) -> LayerSettings:
    """The 2012 paper's one layer, for colour images."""
    paper = {"contrast": True, "contrast_step": True, "pool_size": 4, "n_rounds": 50}
    plain: dict[str, Any] = {"whitening": None, "mixing": None, "root": False}
    own = as_coder(coder, threshold)
    return LayerSettings(n_atoms, patch_size, pool_grid, own, **{**plain, **paper, **changes})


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
