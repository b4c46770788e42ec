"""ResNets of basic or bottleneck blocks (He et al., 2016), up to the average over positions."""

from collections.abc import Mapping
from itertools import count, takewhile

import jax
import jax.numpy as jnp
from jax import Array, lax

from jtemb.core import hardware

_EPSILON = 1e-5


def _convolved(weights: Mapping[str, Array], conv: str, norm: str, x: Array, stride: int) -> Array:
    kernel = weights[f"{conv}.weight"].transpose(2, 3, 1, 0)
    dtype = jnp.bfloat16 if hardware.rounds_products() else x.dtype
    y = lax.conv_general_dilated(
        x.astype(dtype),
        kernel.astype(dtype),
        (stride, stride),
        [(len(kernel) // 2,) * 2] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        precision="highest",
    ).astype(x.dtype)
    gain = weights[f"{norm}.weight"] * lax.rsqrt(weights[f"{norm}.running_var"] + _EPSILON)
    return (y - weights[f"{norm}.running_mean"]) * gain + weights[f"{norm}.bias"]


def _block(weights: Mapping[str, Array], name: str, x: Array, stride: int) -> Array:
    depth = 3 if f"{name}.conv3.weight" in weights else 2
    y = x
    for number in range(1, depth + 1):
        step = stride if number == depth - 1 else 1
        y = _convolved(weights, f"{name}.conv{number}", f"{name}.bn{number}", y, step)
        y = jax.nn.relu(y) if number < depth else y
    if f"{name}.downsample.0.weight" in weights:
        x = _convolved(weights, f"{name}.downsample.0", f"{name}.downsample.1", x, stride)
    return jax.nn.relu(x + y)


def resnet(weights: Mapping[str, Array], images: Array) -> Array:
    x = jax.nn.relu(_convolved(weights, "conv1", "bn1", images, 2))
    margins = [(0, 0), (1, 1), (1, 1), (0, 0)]
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), margins)
    for stage in range(1, 5):
        names = (f"layer{stage}.{number}" for number in count())
        for number, name in enumerate(takewhile(lambda x: f"{x}.conv1.weight" in weights, names)):
            x = _block(weights, name, x, 2 if stage > 1 and number == 0 else 1)
    return x.mean(axis=(1, 2))
