"""The backbones' features and the convolutional map's gradient, beside PyTorch's."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import jax
import numpy as np

from experiments.benchmarks.timing import side_by_side, square_product, stage_record
from experiments.harness.run import Record, Run
from jtemb import PretrainedFeatures, core

BACKBONES = {"resnet18": "timm/resnet18.a1_in1k", "dinov2": "facebook/dinov2-small"}
# Of one image, with plain convolutions.
_FLOPS = {"resnet18": 3.63e9, "dinov2": 12.3e9}
_MEAN, _DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
_PEER_BATCHES = (8, 32)


def _torch_resnet(weights: Any) -> Callable[[Any], Any]:
    from torch.nn import functional as f

    def layer(x: Any, conv: str, norm: str, stride: int = 1) -> Any:
        kernel = weights[f"{conv}.weight"]
        parts = (weights[f"{norm}.{x}"] for x in ("running_mean", "running_var", "weight", "bias"))
        return f.batch_norm(f.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2), *parts)

    def forward(x: Any) -> Any:
        x = f.max_pool2d(layer(x, "conv1", "bn1", 2).relu_(), 3, 2, 1)
        for stage, block in np.ndindex(4, 2):
            at, stride = f"layer{stage + 1}.{block}", 2 if stage and not block else 1
            y = layer(x, f"{at}.conv1", f"{at}.bn1", stride).relu_()
            x = layer(x, f"{at}.downsample.0", f"{at}.downsample.1", 2) if stride == 2 else x
            x = layer(y, f"{at}.conv2", f"{at}.bn2").add_(x).relu_()
        return x.mean((2, 3))

    return forward


def _torch_dinov2(weights: Any) -> Callable[[Any], Any]:
    import torch
    from torch.nn import functional as f

    def of(name: str) -> list[Any]:
        return [weights[f"{name}.weight"], weights[f"{name}.bias"]]

    def norm(x: Any, name: str) -> Any:
        return f.layer_norm(x, x.shape[-1:], *of(name), 1e-6)

    first, grid = weights["embeddings.position_embeddings"].split([1, 37**2], 1)
    grid = f.interpolate(grid.reshape(1, 37, 37, -1).permute(0, 3, 1, 2), 16, mode="bicubic")

    def forward(x: Any) -> Any:
        x = f.conv2d(x, *of("embeddings.patch_embeddings.projection"), 14) + grid
        token = (weights["embeddings.cls_token"] + first).expand(len(x), -1, -1)
        x = torch.cat([token, x.flatten(2).transpose(1, 2)], 1)
        for at in (f"encoder.layer.{number}" for number in range(12)):
            unit, parts = norm(x, f"{at}.norm1"), ("query", "key", "value")
            each = (f.linear(unit, *of(f"{at}.attention.attention.{part}")) for part in parts)
            heads = (y.unflatten(2, (-1, 64)).transpose(1, 2) for y in each)
            y = f.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
            y = f.linear(y, *of(f"{at}.attention.output.dense"))
            x = x + weights[f"{at}.layer_scale1.lambda1"] * y
            y = f.gelu(f.linear(norm(x, f"{at}.norm2"), *of(f"{at}.mlp.fc1")))
            x = x + weights[f"{at}.layer_scale2.lambda1"] * f.linear(y, *of(f"{at}.mlp.fc2"))
        return norm(x[:, 0], "layernorm")

    return forward


def _torch_features(name: str) -> Callable[[np.ndarray, int], np.ndarray]:
    import torch
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    weights = {
        key: x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x
        for key, x in load_file(hf_hub_download(BACKBONES[name], "model.safetensors")).items()
    }
    forward = (_torch_resnet if name == "resnet18" else _torch_dinov2)(weights)

    def features(images: np.ndarray, size: int) -> np.ndarray:
        with torch.inference_mode():
            parts = np.array_split(
                (images / np.float32(255) - _MEAN) / _DEVIATION, len(images) // size
            )
            return np.vstack([forward(torch.from_numpy(x).permute(0, 3, 1, 2)) for x in parts])

    return features


def _has_peer() -> bool:
    """The peer runs on the CPU, where it would be no match for an accelerator."""
    return jax.default_backend() == "cpu" and find_spec("torch") is not None


def backbone(run: Run, name: str) -> Record:
    """From 8-bit images of 224x224 to features. PyTorch gets the better of two batch sizes."""
    n = 1024 if jax.default_backend() != "cpu" else 96 if name == "resnet18" else 32
    images = np.random.default_rng(0).integers(256, size=(n, 224, 224, 3), dtype=np.uint8)
    model, (product, flops) = PretrainedFeatures(BACKBONES[name]).fit(images), square_product()
    works: dict[str, Any] = {"product": product, "jtemb": lambda: model.transform(images)}
    if _has_peer():
        peer = _torch_features(name)
        works |= {f"torch{size}": lambda size=size: peer(images, size) for size in _PEER_BATCHES}
    timings, facts = side_by_side(2, **works), {}
    if _has_peer():
        timings["torch"] = min(
            (timings.pop(f"torch{x}") for x in _PEER_BATCHES), key=lambda x: x[0]
        )
        ours, theirs = timings["jtemb"].value, timings["torch"].value
        facts["difference"] = float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))
    return stage_record(timings, n * _FLOPS[name], flops, images=n, **facts)


def _torch_gradient(network: Any, images: np.ndarray) -> Callable[[], Any]:
    """The same layers, channels last, with no augmentation."""
    import torch
    from torch import nn

    stem = nn.Conv2d(3, network.filters.shape[1], 2, padding=1).requires_grad_(False)
    layers: list[Any] = [stem, nn.GELU()]
    for depth, layer in enumerate(network.layers):
        m, n = layer.kernel.shape[2:]
        layers += [nn.Conv2d(m, n, 3, padding=1, bias=False), *[nn.MaxPool2d(2)] * (depth % 2 == 0)]
        layers += [nn.BatchNorm2d(n), nn.GELU()]
    top = (nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(*network.top.shape))
    model: Any = nn.Sequential(*layers, *top)
    # The stem pads both sides, which brings these back to the full size.
    model, x = (
        model.to(memory_format=torch.channels_last),
        torch.from_numpy(images[:, 1:, 1:].copy()),
    )
    return lambda: model(x.permute(0, 3, 1, 2)).square().sum().backward()


def conv_gradient(run: Run) -> Record:
    images = np.random.default_rng(0).random((256, 32, 32, 3), np.float32)
    map_, key = core.conv(50, symmetry="mirror"), jax.random.key(0)
    network, (product, flops) = jax.jit(map_.init)(key, images), square_product()
    forward: Any = map_.apply_training
    gradient = jax.jit(jax.grad(lambda x, images: (forward(x, images, key)[0] ** 2).sum()))
    works: dict[str, Any] = {"product": product, "jtemb": lambda: gradient(network, images)}
    if _has_peer():
        works["torch"] = _torch_gradient(network, images)
    return stage_record(side_by_side(4, **works), len(images) * 0.78e9, flops, images=len(images))
