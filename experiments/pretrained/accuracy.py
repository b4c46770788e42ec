"""Accuracy on a backbone's features, beside a tuned logistic regression."""

import time

from sklearn.pipeline import make_pipeline

import jtemb
from experiments.harness.cells import percent
from experiments.harness.run import Record, Run
from experiments.pretrained.sets import (
    BACKBONES,
    Pool,
    backbone_features,
    on_features,
    tuned_regression,
)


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


def tuning(run: Run, pool: Pool, backbone: str, seed: int) -> Record:
    """The last two blocks are tuned, as in docs/extending.md, beside the frozen network."""
    features = jtemb.PretrainedFeatures(BACKBONES[backbone], tuned_blocks=2)
    embedding = jtemb.TEmbedding(map=features.top(50), max_epochs=30, random_state=seed)
    model = make_pipeline(features, embedding, jtemb.NeighborClassifier())
    (train, test), started = pool.split(run, seed), time.perf_counter()
    model.fit(pool.images[train], pool.labels[train])
    seconds = round(time.perf_counter() - started, 1)
    tuned = percent(model.score(pool.images[test], pool.labels[test]))
    return {"tuned": tuned, "tuned_seconds": seconds, **on_backbone(run, pool, backbone, seed)}
