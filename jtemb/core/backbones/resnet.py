"""ResNets of basic or bottleneck blocks (He et al., 2016), up to the average over positions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import count, takewhile
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jtemb.core.hardware import narrowed, on_cpu, product
from jtemb.core.maps.convolution import convolve, quickened
from jtemb.core.numerics import AnyArray, as_floats
from jtemb.core.pytrees import pytree, static

_EPSILON = 1e-5


def _taps(x: Array, size: int, stride: int) -> list[Array]:
    """The map as each place of a window sees it, with zeros beyond its edge."""
    height, width = x.shape[:2]
    x = jnp.pad(x, [(size // 2,) * 2] * 2 + [(0, 0)] * 2)
    return [x[i : i + height : stride, j : j + width : stride] for i, j in np.ndindex(size, size)]


@pytree
class Convolution:
    """Of (h, w, n, c) maps. The batch statistics are folded into `gain` and `offset`."""

    kernel: AnyArray
    gain: AnyArray
    offset: AnyArray
    stride: int = static()
    by_taps: bool = static(default=False)

    def quickened(self, trained: bool) -> "Convolution":
        kernel = self.kernel if self.stride > 1 else quickened(self.kernel)
        # In a loop, a CPU's own gradient of a convolution is fifty times slower than products.
        return replace(self, kernel=kernel, by_taps=trained and kernel.ndim == 4 and on_cpu())

    def __call__(self, x: Array) -> Array:
        size = len(self.kernel)
        if self.by_taps:
            taps = jnp.concatenate(_taps(x, size, self.stride), axis=-1)
            y = product(taps, self.kernel.reshape(taps.shape[-1], -1))
        else:
            y = convolve(self.kernel, x, stride=self.stride, padding=[(size // 2,) * 2] * 2)
        return y * self.gain + self.offset


class Block(NamedTuple):
    path: list[Convolution]
    shortcut: Convolution | None

    def quickened(self, trained: bool = False) -> "Block":
        shortcut = self.shortcut and self.shortcut.quickened(trained)
        return Block([convolution.quickened(trained) for convolution in self.path], shortcut)

    def __call__(self, x: Array) -> Array:
        y = x
        for convolution in self.path[:-1]:
            y = jax.nn.relu(convolution(y))
        return narrowed(jax.nn.relu(self.path[-1](y) + (self.shortcut(x) if self.shortcut else x)))


def arranged(weights: Mapping[str, np.ndarray], side: int) -> tuple[Any, list[Block], None]:
    def convolution(name: str, norm: str, stride: int) -> Convolution:
        gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + _EPSILON)
        offset = weights[f"{norm}.bias"] - gain * weights[f"{norm}.running_mean"]
        kernel = np.ascontiguousarray(weights[f"{name}.weight"].transpose(2, 3, 1, 0))
        return Convolution(kernel, gain, offset, stride)

    def block(name: str, stride: int) -> Block:
        depth = 3 if f"{name}.conv3.weight" in weights else 2
        path = [
            convolution(f"{name}.conv{n}", f"{name}.bn{n}", stride if n == depth - 1 else 1)
            for n in range(1, depth + 1)
        ]
        if f"{name}.downsample.0.weight" not in weights:
            return Block(path, None)
        return Block(path, convolution(f"{name}.downsample.0", f"{name}.downsample.1", stride))

    blocks = []
    for stage in range(1, 5):
        names = (f"layer{stage}.{number}" for number in count())
        for number, name in enumerate(takewhile(lambda x: f"{x}.conv1.weight" in weights, names)):
            blocks.append(block(name, 2 if stage > 1 and number == 0 else 1))
    return convolution("conv1", "bn1", 2), blocks, None


def begin(stem: Convolution, images: Array) -> Array:
    x = jax.nn.relu(stem(images.transpose(1, 2, 0, 3)))
    return narrowed(reduce(jnp.maximum, _taps(x, 3, 2))).transpose(2, 0, 1, 3)


def through(blocks: Sequence[Block], x: Array) -> Array:
    x = x.transpose(1, 2, 0, 3)
    for block in blocks:
        x = block(x)
    return x.transpose(2, 0, 1, 3)


def finish(blocks: Sequence[Block], top: None, x: Array) -> Array:
    return as_floats(through(blocks, x)).mean(axis=(1, 2))
