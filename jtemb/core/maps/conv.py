"""The convolutional map: frozen patch whitening, stages of 3x3 convolutions, and a linear top."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jtemb.core import hardware
from jtemb.core.augmentation import SYMMETRIES, augment, reoriented, symmetric_views
from jtemb.core.checks import check_choice, check_count, check_number
from jtemb.core.hardware import narrowed, product
from jtemb.core.maps.base import Map, built_in
from jtemb.core.maps.convolution import convolve, quickened
from jtemb.core.numerics import AnyArray, Number, as_floats, ceil_div, matmul, round_up
from jtemb.core.patches.sampling import as_pixels, sample_patches
from jtemb.core.patches.whitening import partial_whitening, principal_axes

# Batch statistics are taken over this many images. They stay in a CPU's cache, and on one device.
GROUP = 32
_LARGEST_GRID = 48
_N_PATCHES = 20_000
_MOST_FILTERS = 12
_WHITENING_FLOOR = 5e-4
_VARIANCE_FLOOR = 1e-5
_NEWEST_SHARE = 0.4
# The top is stored four times as large as it acts, so that one rate suits it and the biases.
_TOP_GAIN = 0.25


class ConvLayer(NamedTuple):
    """A (3, 3, inputs, outputs) kernel, and the running `mean` and `variance` of what it gives."""

    kernel: AnyArray
    bias: AnyArray
    mean: AnyArray
    variance: AnyArray


class Network(NamedTuple):
    """`centre` and `filters` whiten a patch, and are not trained."""

    centre: AnyArray
    filters: AnyArray
    layers: list[ConvLayer]
    top: AnyArray


def _as_images(x: AnyArray) -> Array:
    if x.ndim not in (3, 4):
        raise ValueError(f"The conv map takes (n, h, w) or (n, h, w, c) images, got {x.shape}.")
    return as_pixels(x if x.ndim == 4 else x[..., None])


def _stem(shape: Sequence[int]) -> tuple[int, int]:
    """The whitening's patch size and stride, for (n, h, w, c) images."""
    stride = math.ceil(math.sqrt(shape[1] * shape[2]) / _LARGEST_GRID)
    return max(stride + 1, 3 if shape[3] == 1 else 2), stride


def _default_widths(shape: Sequence[int]) -> tuple[int, ...]:
    if math.sqrt(shape[1] * shape[2]) / _stem(shape)[1] > 40:
        return 32, 64, 128, 256
    return (32, 128, 128) if shape[3] == 1 else (64, 256, 256)


def _view_shape(images: Array, symmetry: str) -> tuple[int, ...]:
    return tuple(jax.eval_shape(partial(symmetric_views, symmetry=symmetry), images).shape[1:])


def _init(d: int, widths: Sequence[int] | None, symmetry: str, key: Array, x: AnyArray) -> Network:
    images, (patch_key, weight_key) = _as_images(x), jax.random.split(key)
    shape = _view_shape(images, symmetry)
    patches = sample_patches(patch_key, [images], _N_PATCHES, _stem(shape)[0])
    axes = partial_whitening(principal_axes(patches), 0.5, _MOST_FILTERS, _WHITENING_FLOOR).matrix
    sizes = [2 * axes.shape[1], *np.repeat(widths or _default_widths(shape), 2).tolist()]
    shapes = [*((3, 3, m, n) for m, n in pairwise(sizes)), (sizes[-1], d)]
    # Each draw is slow to compile, so all layers share one.
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    noise = jnp.split(jax.random.normal(weight_key, (ends[-1],), images.dtype), ends[:-1])
    layers = []
    for drawn, (m, n) in zip(noise[:-1], pairwise(sizes), strict=True):
        # As many channels as can start as copies of their inputs, and the others at random.
        copies = np.pad(np.eye(m, n, dtype=images.dtype)[None, None], [(1, 1)] * 2 + [(0, 0)] * 2)
        kernel = jnp.where(np.arange(n) < m, copies, drawn.reshape(3, 3, m, n) / math.sqrt(27 * m))
        zeros = jnp.zeros(n, images.dtype)
        layers.append(ConvLayer(kernel, zeros, zeros, zeros + 1))
    top = noise[-1].reshape(-1, d) * (2 / _TOP_GAIN / math.sqrt(sizes[-1]))
    return Network(images.mean(axis=(0, 1, 2)), jnp.hstack([axes, -axes]), layers, top)


def _gelu(x: Array) -> Array:
    return x * jax.nn.sigmoid(1.702 * x)


@jax.checkpoint
def _activated(rows: Array, gain: Array, offset: Array) -> Array:
    return narrowed(_gelu(rows * gain + offset))


def _moments(rows: Array) -> tuple[Array, Array]:
    rows = as_floats(rows)
    # A CPU sums columns quicker by a product.
    shares = jnp.full(len(rows), 1 / len(rows), rows.dtype)
    mean, square = (matmul(shares, x) if hardware.on_cpu() else x.mean(0) for x in (rows, rows**2))
    return mean, jnp.maximum(square - mean**2, 0)


def _forward(network: Network, images: Array, training: bool) -> tuple[Array, Any]:
    """The points, and each layer's statistics: in training, those of these images."""
    size, stride = _stem(images.shape)
    if len(network.filters) != size**2 * images.shape[-1]:
        raise ValueError(f"This network is for images of another size than {images.shape[1:]}.")
    centre, filters = (network.centre, network.filters)
    if training:
        centre, filters = lax.stop_gradient((centre, filters))
    filters = jnp.reshape(filters, (size, size, images.shape[-1], -1))
    kernels = [quickened(jnp.asarray(layer.kernel)) for layer in network.layers]

    def one_group(group: Array) -> tuple[Array, Any]:
        x = _gelu(convolve(filters, (group - centre).transpose(1, 2, 0, 3), stride=stride))
        statistics = []
        for depth, layer in enumerate(network.layers):
            y = convolve(kernels[depth], x, pool=depth % 2 == 0 and min(x.shape[:2]) >= 4)
            rows = y.reshape(-1, y.shape[-1])
            mean, variance = _moments(rows) if training else (layer.mean, layer.variance)
            statistics.append((mean, variance))
            gain = lax.rsqrt(variance + _VARIANCE_FLOOR)
            x = _activated(rows, gain, layer.bias - mean * gain).reshape(y.shape)
        return x.max(axis=(0, 1)), statistics

    n, per_group = len(images), min(GROUP, len(images))
    if n % per_group:
        images = images[np.arange(round_up(n, per_group)) % n]
    groups = images.reshape(ceil_div(n, per_group), per_group, *images.shape[1:])
    in_turn = hardware.runs_in_turn()
    features, statistics = lax.map(one_group, groups) if in_turn else jax.vmap(one_group)(groups)
    gain = _TOP_GAIN / math.sqrt(network.top.shape[1])
    return gain * product(features.reshape(len(images), -1)[:n], network.top), statistics


def _apply(symmetry: str, network: Network, x: AnyArray) -> Array:
    views = symmetric_views(_as_images(x), symmetry).swapaxes(0, 1)
    points = _forward(network, views.reshape(-1, *views.shape[2:]), training=False)[0]
    return points.reshape(*views.shape[:2], -1).mean(axis=1)


def _apply_training(
    changes: dict[str, Any], reorient: bool, network: Network, x: AnyArray, key: Array
) -> tuple[Array, Network]:
    # Rows of a pair often lie side by side. In one group, its statistics would give them away.
    order = np.random.default_rng(0).permutation(len(x))
    images = augment(key, hardware.divided(_as_images(x)[order]), **changes)
    if reorient:
        images = reoriented(jax.random.fold_in(key, 3), images)
    points, statistics = _forward(network, images, training=True)
    layers = [
        layer._replace(
            mean=layer.mean + _NEWEST_SHARE * (means.mean(axis=0) - layer.mean),
            variance=layer.variance + _NEWEST_SHARE * (variances.mean(axis=0) - layer.variance),
        )
        for layer, (means, variances) in zip(network.layers, statistics, strict=True)
    ]
    return points[np.argsort(order)], network._replace(layers=layers)


def _penalty(network: Network) -> Array:
    """The kernels' sizes change nothing, since their outputs are normalised."""
    return jnp.sum((_TOP_GAIN * network.top) ** 2) / network.top.shape[1]


def conv(
    d: int,
    *,
    widths: Sequence[int] | None = None,
    symmetry: str = "none",
    shift: float = 1 / 16,
    distortion: Number | str | None = "auto",
    reorient: bool = False,
    precision: str = "auto",
) -> Map:
    """A small convolutional network for grey or colour images. Train it with `muon`.

    A frozen layer gives small patches' 12 strongest principal directions, whitened and with both
    signs. Its stride leaves at most 48 x 48 of them. Each stage is then (3x3 convolution, 2x2 max,
    normalise, GELU, 3x3 convolution, normalise, GELU), and z = W max(positions). Kernels start as
    copies of their inputs, and statistics are taken over groups of 32 images. A CPU uses Winograd's
    F(4x4, 3x3). The shape follows Jordan's "94% on CIFAR-10 in 3.29 Seconds".

    Args:
        widths: the channels of each stage. By default (64, 256, 256), half of that for grey
            images, and (32, 64, 128, 256) for a grid of over 40 x 40 patches.
        symmetry, shift, distortion: how `augment` changes the images in training. `apply` gives
            the mean over the symmetry's views. A distortion of "auto" is none here, and
            `TEmbedding` picks it by the length of the training.
        reorient: whether training turns and flips each minibatch as a whole. A loss on pairs then
            meets eight times as many classes, and a "6" still differs from a "9". It suits many
            small classes of drawings, and not images that are always upright.

    >>> network, images = core.conv(2, widths=(4, 8)), jnp.zeros((3, 8, 8, 3))
    >>> params = jax.eval_shape(network.init, jax.random.key(0), images)
    >>> [layer.kernel.shape[2:] for layer in params.layers]
    [(24, 4), (4, 4), (4, 8), (8, 8)]
    """
    check_count("n_components", d)
    check_choice("symmetry", symmetry, SYMMETRIES)
    check_number("shift", shift, positive=False, below=1)
    if widths is not None:
        widths = tuple(widths)
        for width in widths or [None]:
            check_count("each of widths", width)
    if isinstance(distortion, str):
        check_choice("distortion", distortion, ["auto"])
    check_choice("reorient", reorient, (True, False))
    changes = {"symmetry": symmetry, "shift": shift, "distortion": distortion}
    used = changes | {"distortion": None} if isinstance(distortion, str) else changes
    network = Map(
        partial(_init, d, widths, symmetry),
        partial(_apply, symmetry),
        apply_training=partial(_apply_training, used, bool(reorient)),
        penalty=_penalty,
    )
    made = built_in(network, "conv", d=d, widths=widths, **changes, reorient=reorient)
    return made.with_precision(precision)
