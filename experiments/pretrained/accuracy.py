"""Accuracy on fixed features, beside tuned LDA and a tuned logistic regression."""

import time
from functools import partial

import numpy as np

import jtemb
from experiments.harness.cells import percent
from experiments.harness.run import Record, Run
from experiments.pretrained.sets import (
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
