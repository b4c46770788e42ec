"""Record pytorch-metric-learning's value and gradient of each loss on one batch, for the tests.

It needs torch and pytorch-metric-learning 2.9.0, and neither jtemb nor JAX. Version 3 leaves the
rows that have no hard pair out of the multi-similarity loss's mean, and the paper does not.
"""

import argparse
import json
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from pytorch_metric_learning import losses, miners

RECORD = Path(__file__).parents[2] / "tests" / "experiments" / "field_values.json"
# Classes of several sizes. One has a single row, and the last has none.
_CLASS_SIZES = (6, 5, 4, 2, 1, 0)
_DIMENSIONS = 4
# Each loss at its defaults here, and at other settings.
CASES: list[tuple[str, dict[str, float]]] = [
    ("triplet", {"margin": 0.2}),
    ("triplet", {"margin": 0.7}),
    ("multi-similarity", {"alpha": 2.0, "beta": 50.0, "base": 0.5, "epsilon": 0.1}),
    ("multi-similarity", {"alpha": 3.0, "beta": 10.0, "base": 0.2, "epsilon": 0.3}),
    ("proxy-anchor", {"alpha": 32.0, "margin": 0.1}),
    ("proxy-anchor", {"alpha": 5.0, "margin": 0.4}),
]


def measure(
    name: str, settings: dict[str, float], points: np.ndarray, y: np.ndarray, proxies: np.ndarray
) -> dict[str, object]:
    z, labels = torch.tensor(points, requires_grad=True), torch.tensor(y)
    if name == "triplet":
        mined = miners.TripletMarginMiner(**settings, type_of_triplets="semihard")(z, labels)
        loss = losses.TripletMarginLoss(**settings)
    elif name == "multi-similarity":
        mined = miners.MultiSimilarityMiner(settings["epsilon"])(z, labels)
        loss = losses.MultiSimilarityLoss(settings["alpha"], settings["beta"], settings["base"])
    else:
        mined, loss = None, losses.ProxyAnchorLoss(*proxies.shape, **settings)
        loss.proxies.data = torch.tensor(proxies)
    value = loss(z, labels, mined)
    gradients = torch.autograd.grad(value, [z, *loss.parameters()])
    slopes = torch.cat(gradients).numpy().round(12).ravel().tolist()
    return {"loss": name, "settings": settings, "value": value.item(), "gradient": slopes}


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    rng = np.random.default_rng(0)
    y = rng.permutation(np.repeat(range(len(_CLASS_SIZES)), _CLASS_SIZES))
    centres, proxies = rng.normal(size=(2, len(_CLASS_SIZES), _DIMENSIONS)).round(3)
    points = (centres[y] + 0.7 * rng.normal(size=(len(y), _DIMENSIONS))).round(3)
    batch = {"points": points.tolist(), "labels": y.tolist(), "proxies": proxies.tolist()}
    versions = {name: version(name) for name in ("torch", "pytorch-metric-learning")}
    entries = [{"versions": versions, **batch}]
    entries += [measure(name, settings, points, y, proxies) for name, settings in CASES]
    RECORD.write_text("[\n" + ",\n".join(map(json.dumps, entries)) + "\n]\n", encoding="utf-8")
    print(f"Wrote {RECORD}")


if __name__ == "__main__":
    main()
