"""DINOv2's vision transformer (Oquab et al., 2024), up to its normalised class token."""

import math
from collections.abc import Mapping
from itertools import count, takewhile

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jtemb.core.hardware import product

_HEAD_WIDTH = 64
_EPSILON = 1e-6
# PyTorch's cubic, which the checkpoints were made with. `jax.image`'s has -0.5.
_BEND = -0.75

Weights = Mapping[str, Array]


def _cubic_weights(n_given: int, n_wanted: int) -> np.ndarray:
    """The (n_wanted, n_given) matrix that resamples an axis, and repeats its ends."""
    centres = (np.arange(n_wanted) + 0.5) * n_given / n_wanted - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    gap = np.abs(taps - centres[:, None])
    near = ((_BEND + 2) * gap - _BEND - 3) * gap**2 + 1
    shares = np.where(gap <= 1, near, _BEND * (gap - 1) * (gap - 2) ** 2)
    return np.einsum("wt,wtg->wg", shares, np.eye(n_given)[taps.clip(0, n_given - 1)])


def _tokens(weights: Weights, images: Array) -> Array:
    kernel = weights["embeddings.patch_embeddings.projection.weight"]
    (width, _, size, _), n = kernel.shape, len(images)
    side = images.shape[1] // size
    patches = images.reshape(n, side, size, side, size, -1).transpose(0, 1, 3, 5, 2, 4)
    x = product(patches.reshape(n, side**2, -1), kernel.reshape(width, -1).T)
    first, places = jnp.split(weights["embeddings.position_embeddings"][0], [1])
    trained_side = math.isqrt(len(places))
    along = _cubic_weights(trained_side, side).astype(x.dtype)
    grid = places.reshape(trained_side, trained_side, width)
    places = jnp.einsum("ai,bj,ijw->abw", along, along, grid, precision="highest")
    x += weights["embeddings.patch_embeddings.projection.bias"] + places.reshape(-1, width)
    token = jnp.broadcast_to(weights["embeddings.cls_token"] + first, (n, 1, width))
    return jnp.concatenate([token, x], axis=1)


def _normalized(weights: Weights, name: str, x: Array) -> Array:
    unit = jax.nn.standardize(x, epsilon=_EPSILON, variance=x.var(axis=-1, keepdims=True))
    return unit * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def _block(weights: Weights, name: str, x: Array, n_kept: int) -> Array:
    """Only the first `n_kept` tokens' outputs are computed."""

    def dense(part: str, x: Array) -> Array:
        flat = product(x.reshape(-1, x.shape[-1]), weights[f"{name}.{part}.weight"].T)
        return flat.reshape(*x.shape[:-1], -1) + weights[f"{name}.{part}.bias"]

    def heads(part: str, x: Array) -> Array:
        y = dense(f"attention.attention.{part}", x)
        return y.reshape(*x.shape[:2], -1, _HEAD_WIDTH).swapaxes(1, 2)

    unit, x = _normalized(weights, f"{name}.norm1", x), x[:, :n_kept]
    scores = product(heads("query", unit[:, :n_kept]), heads("key", unit).swapaxes(2, 3))
    mixed = product(jax.nn.softmax(scores / _HEAD_WIDTH**0.5), heads("value", unit))
    attended = dense("attention.output.dense", mixed.swapaxes(1, 2).reshape(x.shape))
    x += weights[f"{name}.layer_scale1.lambda1"] * attended
    inner = dense("mlp.fc1", _normalized(weights, f"{name}.norm2", x))
    hidden = inner * (1 + jax.lax.erf(inner / 2**0.5)) / 2
    return x + weights[f"{name}.layer_scale2.lambda1"] * dense("mlp.fc2", hidden)


def dinov2(weights: Weights, images: Array) -> Array:
    x, names = _tokens(weights, images), (f"encoder.layer.{number}" for number in count())
    *lower, top = takewhile(lambda name: f"{name}.norm1.weight" in weights, names)
    for name in lower:
        x = _block(weights, name, x, x.shape[1])
    return _normalized(weights, "layernorm", _block(weights, top, x, 1)[:, 0])
