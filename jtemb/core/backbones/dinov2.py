"""DINOv2's vision transformer (Oquab et al., 2024), up to its normalised class token."""

import math
from collections.abc import Mapping, Sequence
from itertools import count, takewhile
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jtemb.core.hardware import product
from jtemb.core.maps.mlp import Dense
from jtemb.core.numerics import AnyArray

_HEAD_WIDTH = 64
_EPSILON = 1e-6
# PyTorch's cubic, which the checkpoints were made with. `jax.image`'s has -0.5.
_BEND = -0.75
_LAYERS = (
    *(f"attention.attention.{part}" for part in ("query", "key", "value")),
    *("attention.output.dense", "mlp.fc1", "mlp.fc2"),
)


class Norm(NamedTuple):
    gain: AnyArray
    offset: AnyArray

    def __call__(self, x: Array) -> Array:
        unit = jax.nn.standardize(x, epsilon=_EPSILON, variance=x.var(axis=-1, keepdims=True))
        return unit * self.gain + self.offset


class Stem(NamedTuple):
    """`places` are resampled to the network's size. Row 0 is the class token with its own."""

    patches: Dense
    places: AnyArray


class Block(NamedTuple):
    norms: list[Norm]
    query: Dense
    key: Dense
    value: Dense
    attended: Dense
    inner: Dense
    outer: Dense
    scales: list[AnyArray]

    def quickened(self, trained: bool = False) -> "Block":
        return self

    def __call__(self, x: Array, n_kept: int | None = None) -> Array:
        """Only the first `n_kept` tokens' outputs are computed."""

        def heads(layer: Dense, x: Array) -> Array:
            return layer(x).reshape(*x.shape[:2], -1, _HEAD_WIDTH).swapaxes(1, 2)

        unit, x = self.norms[0](x), x[:, :n_kept]
        queries = heads(self.query, unit[:, :n_kept]) / _HEAD_WIDTH**0.5
        scores = product(queries, heads(self.key, unit).swapaxes(2, 3))
        weights = jnp.exp(scores - lax.stop_gradient(scores).max(axis=-1, keepdims=True))
        mixed = product(weights, heads(self.value, unit)) / weights.sum(axis=-1, keepdims=True)
        x += self.scales[0] * self.attended(mixed.swapaxes(1, 2).reshape(x.shape))
        inner = self.inner(self.norms[1](x))
        return x + self.scales[1] * self.outer(inner * (1 + lax.erf(inner * 0.5**0.5)) / 2)


def _cubic_weights(n_given: int, n_wanted: int) -> np.ndarray:
    """The (n_wanted, n_given) matrix that resamples an axis, and repeats its ends."""
    centres = (np.arange(n_wanted) + 0.5) * n_given / n_wanted - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    gap = np.abs(taps - centres[:, None])
    near = ((_BEND + 2) * gap - _BEND - 3) * gap**2 + 1
    shares = np.where(gap <= 1, near, _BEND * (gap - 1) * (gap - 2) ** 2)
    return np.einsum("wt,wtg->wg", shares, np.eye(n_given)[taps.clip(0, n_given - 1)])


def arranged(weights: Mapping[str, np.ndarray], side: int) -> tuple[Stem, list[Block], Norm]:
    def dense(name: str) -> Dense:
        matrix = np.moveaxis(weights[f"{name}.weight"], (0, 1), (-1, -2))
        flat = np.ascontiguousarray(matrix.reshape(-1, matrix.shape[-1]))
        return Dense(flat, weights[f"{name}.bias"])

    def norm(name: str) -> Norm:
        return Norm(weights[f"{name}.weight"], weights[f"{name}.bias"])

    def block(name: str) -> Block:
        norms = [norm(f"{name}.norm{n}") for n in (1, 2)]
        scales = [weights[f"{name}.layer_scale{n}.lambda1"] for n in (1, 2)]
        parts: list[Any] = [norms, *(dense(f"{name}.{part}") for part in _LAYERS), scales]
        return Block(*parts)

    projection, places = "embeddings.patch_embeddings.projection", "embeddings.position_embeddings"
    first, grid = np.split(weights[places][0], [1])
    n_trained, n_wanted = math.isqrt(len(grid)), side // weights[f"{projection}.weight"].shape[-1]
    along = _cubic_weights(n_trained, n_wanted).astype(grid.dtype)
    grid = along @ (along @ grid.reshape(n_trained, -1)).reshape(n_wanted, n_trained, -1)
    rows = [weights["embeddings.cls_token"][0] + first, grid.reshape(n_wanted**2, -1)]
    names = (f"encoder.layer.{number}" for number in count())
    blocks = map(block, takewhile(lambda name: f"{name}.norm1.weight" in weights, names))
    return Stem(dense(projection), np.vstack(rows)), list(blocks), norm("layernorm")


def begin(stem: Stem, images: Array) -> Array:
    n, side = len(images), math.isqrt(len(stem.places))
    size = images.shape[1] // side
    patches = images.reshape(n, side, size, side, -1).swapaxes(2, 3).reshape(n, side**2, -1)
    return jnp.pad(stem.patches(patches), [(0, 0), (1, 0), (0, 0)]) + stem.places


def through(blocks: Sequence[Block], x: Array) -> Array:
    for block in blocks:
        x = block(x)
    return x


def finish(blocks: Sequence[Block], top: Norm, x: Array) -> Array:
    return top(blocks[-1](through(blocks[:-1], x), n_kept=1)[:, 0])
