"""One layer of a feature stack: whiten each patch of a map, code it, pool, and mix the channels."""

from dataclasses import dataclass
from typing import NamedTuple

import chex
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jtemb.checks import check_count, check_number
from jtemb.features.dictionary import learn_dictionary
from jtemb.features.patches import normalize_contrast, unfold
from jtemb.features.pooling import gaussian_weights
from jtemb.features.whitening import Whitening, whiten
from jtemb.numerics import ceil_div, matmul, pad_rows

# The most numbers in the (positions x atoms) codes that exist at once.
STRIP_LIMIT = 2**21
_ROUNDS = 10


@dataclass(frozen=True)
class Coder:
    """OMP-1 atoms, and the products with them that exceed `threshold` times the patch's length.

    A subclass may learn and code in another way.
    """

    threshold: float = 0.0
    both_signs: bool = True

    def learn(self, key: Array, patches: np.ndarray, n_atoms: int) -> np.ndarray:
        return learn_dictionary(key, patches, n_atoms, n_rounds=_ROUNDS)

    def __call__(self, patches: Array, atoms: Array) -> list[Array]:
        """Non-negative (patches, atoms) codes: one array for each sign."""
        products = matmul(patches, atoms.T)
        floor = self.threshold * jnp.linalg.norm(patches, axis=1, keepdims=True)
        signed = (products, -products) if self.both_signs else (products,)
        return [jnp.maximum(part - floor, 0) for part in signed]


@dataclass(frozen=True)
class LayerSettings:
    """A layer's sizes and steps.

    Patches are reduced to their `rank` strongest directions, and pooled codes to `n_channels`;
    None keeps all. Each direction is divided by its variance to the power `whitening` or `mixing`.
    The output has `grid` cells a side or, with `halves`, half the input's side if that is fewer.
    """

    n_atoms: int
    patch_size: int
    grid: int
    coder: Coder = Coder()
    rank: int | None = None
    n_channels: int | None = None
    whitening: float = 0.25
    mixing: float = 0.25
    contrast: bool = False
    halves: bool = False
    root: bool = True

    def __post_init__(self) -> None:
        for name in ("n_atoms", "patch_size", "grid"):
            check_count(name, getattr(self, name))
        check_number("threshold", self.coder.threshold, positive=False, below=1)

    def cells(self, side: int) -> int:
        return min(self.grid, ceil_div(side, 2)) if self.halves else self.grid


class FeatureLayer(NamedTuple):
    """`mixing` is None only while the layer is being learned."""

    whitening: Whitening
    atoms: np.ndarray
    mixing: Whitening | None


def pooled_codes(
    image: Array,
    whitening: Whitening,
    atoms: Array | np.ndarray,
    settings: LayerSettings,
    strip_limit: int = STRIP_LIMIT,
) -> Array:
    """The (cells, cells, codes) averages of one (h, w, c) map, which is coded in strips of rows."""
    chex.assert_rank(image, 3)
    size, (n_down, n_across) = settings.patch_size, map(settings.cells, image.shape[:2])
    if settings.halves or min(image.shape[:2]) < size:
        margin = ((size - 1) // 2, size // 2)
        image = jnp.pad(image, (margin, margin, (0, 0)), mode="reflect")
    height, width = (side - size + 1 for side in image.shape[:2])
    per_row = width * max(len(atoms), len(whitening.mean))
    n_strips = ceil_div(height, max(1, strip_limit // per_row))
    rows = ceil_div(height, n_strips)
    image = pad_rows(image, n_strips * rows + size - 1)
    down = pad_rows(jnp.asarray(gaussian_weights(height, n_down).T, image.dtype), n_strips * rows)
    across = jnp.asarray(gaussian_weights(width, n_across), image.dtype)

    def pool_strip(top: Array | int) -> Array:
        patches = unfold(lax.dynamic_slice_in_dim(image, top, rows + size - 1), size)
        if settings.contrast:
            patches = normalize_contrast(patches)
        weights = lax.dynamic_slice_in_dim(down, top, rows).T
        columns = [
            matmul(weights, codes.reshape(rows, -1)).reshape(n_down, width, -1)
            for codes in settings.coder(whiten(patches, whitening), jnp.asarray(atoms))
        ]
        return jnp.concatenate([matmul(across, part) for part in columns], axis=-1)

    pooled = pool_strip(0)
    if n_strips > 1:
        pooled = lax.fori_loop(1, n_strips, lambda i, total: total + pool_strip(i * rows), pooled)
    return jnp.sqrt(pooled) if settings.root else pooled
