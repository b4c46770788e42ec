"""Whether probabilities come true, and whether unfamiliar items are told from familiar ones."""

from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict

import jtemb
from experiments.harness.cells import percent
from experiments.harness.run import Record, Run
from experiments.pretrained.sets import Pool, on_features, tuned_regression, with_features

_BINS = 10


def calibration_error(chances: Any, right: Any) -> float:
    """The mean gap between the probability and the accuracy, over ten equal ranges."""
    chances = np.asarray(chances, float)
    bins = np.minimum(chances * _BINS, _BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, chances - np.asarray(right))).sum() / len(chances))


def _scaled_regression(x: np.ndarray, y: np.ndarray, test_x: np.ndarray) -> tuple[Any, Any]:
    """Labels and probabilities, under a temperature that is fitted on cross-validated scores."""
    model, own = tuned_regression(x, y), y[:, None] == np.unique(y)
    scores = cross_val_predict(model, x, y, cv=min(5, own.sum(0).min()), method="decision_function")
    best = minimize_scalar(
        lambda log: -log_softmax(scores / np.exp(log), axis=1)[own].mean(), bounds=(-5, 5)
    )
    chances = softmax(model.decision_function(test_x) / np.exp(best.x), axis=1)
    return model.predict(test_x), chances.max(axis=1)


def confidence(run: Run, pool: Pool, features: str, seed: int) -> Record:
    (train, test), y = pool.split(run, seed), pool.labels
    x, foreign = with_features(run, pool, features)

    def calibrated(rows: np.ndarray) -> Any:
        model = on_features(seed).fit(x[rows], y[rows])
        return jtemb.calibrate(model, x[rows], random_state=seed)

    model = calibrated(train)
    own, others = jtemb.assess(model, x[test]), jtemb.assess(model, foreign)
    right = own["label"] == y[test]
    said, chances = _scaled_regression(x[train], y[train], x[test])
    left_out = y == np.random.default_rng(seed).choice(np.unique(y))
    without = jtemb.assess(calibrated(train[~left_out[train]]), x[test])
    is_foreign = np.arange(len(own) + len(others)) >= len(own)
    return {
        "probability": round(calibration_error(own["probability"], right), 4),
        "regression": round(calibration_error(chances, said == y[test]), 4),
        "flagged": percent(own["unfamiliar"].mean()),
        "other_set": roc_auc_score(is_foreign, [*own["strangeness"], *others["strangeness"]]),
        "unseen_class": roc_auc_score(left_out[test], without["strangeness"]),
    }
