"""Accuracy on a backbone's features, beside a tuned logistic regression and the patch features."""

import tempfile
import time

import numpy as np

from experiments.harness.cells import percent
from experiments.harness.command import command
from experiments.harness.run import Record, Run
from experiments.pretrained.sets import Pool, backbone_features, on_features, tuned_regression


def on_backbone(run: Run, pool: Pool, backbone: str, seed: int) -> Record:
    x, per_image = backbone_features(run, pool.images, backbone)
    (train, test), y = pool.split(run, seed), pool.labels
    result = {"feature_seconds": round(per_image * len(train), 1)}
    for name, fit in (("jtemb", on_features(seed).fit), ("regression", tuned_regression)):
        started = time.process_time()
        model = fit(x[train], y[train])
        result[f"{name}_seconds"] = round(time.process_time() - started, 1)
        result[name] = percent(model.score(x[test], y[test]))
    return result


def on_patches(run: Run, pool: Pool, seed: int) -> Record:
    """`jtemb fit` with its defaults. Its time includes choosing, measuring and calibrating."""
    with tempfile.TemporaryDirectory() as scratch:
        known, unseen, model = (f"{scratch}/{file}" for file in ("a.npz", "b.npz", "model"))
        for path, rows in zip((known, unseen), pool.split(run, seed), strict=True):
            np.savez(path, images=pool.images[rows], labels=pool.labels[rows])
        started = time.process_time()
        command("fit", known, "-o", model, "--seed", seed)
        seconds = round(time.process_time() - started, 1)
        scores = command("plot", model, unseen, "-o", f"{scratch}/map.png")
    return {
        "jtemb": percent(scores["model"]["accuracy"]),
        "plane": percent(scores["held_out"]["accuracy"]),
        "jtemb_seconds": seconds,
    }
