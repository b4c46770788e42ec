"""Accuracy on fixed features, beside tuned LDA and a tuned logistic regression."""

import time
from functools import partial

import numpy as np
from sklearn.pipeline import make_pipeline

import jtemb
from experiments.harness.cells import percent
from experiments.harness.run import Record, Run
from experiments.pretrained.sets import (
    BACKBONES,
    Pool,
    tuned_lda,
    tuned_regression,
    with_features,
)


def beside_peers(
    x: np.ndarray, y: np.ndarray, train: np.ndarray, test: np.ndarray, seed: int
) -> Record:
    ours = partial(jtemb.fit, vectors=True, seed=seed)
    result: Record = {"tested": len(test)}
    for name, fit in (("jtemb", ours), ("lda", tuned_lda), ("regression", tuned_regression)):
        started = time.process_time()
        model = fit(x[train], y[train])
        result[f"{name}_seconds"] = round(time.process_time() - started, 1)
        result[name] = percent(model.score(x[test], y[test]))
    return result


def on_backbone(run: Run, pool: Pool, features: str, seed: int) -> Record:
    x, _ = with_features(run, pool, features)
    return beside_peers(x, pool.labels, *pool.split(run, seed), seed)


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
