"""Finding flipped labels, choosing items to label, and adding items to a model."""

import copy
import time
from importlib.util import find_spec

import numpy as np
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict

import jtemb
from experiments.harness.cells import percent
from experiments.harness.run import Record, Run
from experiments.harness.splits import stratified
from experiments.pretrained.sets import Pool, on_features, tuned_regression, with_features

_FLIPPED = 0.1
_FIRST_LABELS, _BATCH, _ROUNDS = 3, 20, 4
_RANDOM_DRAWS = 3


def audit(run: Run, pool: Pool, features: str, seed: int) -> Record:
    """cleanlab gets five-fold probabilities from a logistic regression that is tuned first."""
    rows, rng = pool.split(run, seed, shots=None)[0], np.random.default_rng(seed)
    x, (classes, y) = (
        with_features(run, pool, features)[0][rows],
        np.unique(pool.labels[rows], False, True),
    )
    flipped = rng.permutation(len(y)) < _FLIPPED * len(y)
    y = (y + flipped * rng.integers(1, len(classes), len(y))) % len(classes)
    model = jtemb.fit(x, y, vectors=True, seed=seed)
    doubts = {"jtemb": jtemb.audit(model)["score"].sort_index()}
    if find_spec("cleanlab"):
        from cleanlab.rank import get_label_quality_scores

        chances = cross_val_predict(tuned_regression(x, y), x, y, method="predict_proba")
        doubts["cleanlab"] = -get_label_quality_scores(y, chances)
    return {name: percent(average_precision_score(flipped, one)) for name, one in doubts.items()}


def suggest(run: Run, pool: Pool, features: str, seed: int) -> Record:
    """From three labels a class, four rounds of 20. Random labelling also gets half more."""
    (rows, test), x, y = (
        pool.split(run, seed, None),
        with_features(run, pool, features)[0],
        pool.labels,
    )
    first = known = rows[stratified(y[rows], 0, seed, least=_FIRST_LABELS)]
    for _ in range(_ROUNDS):
        model = jtemb.calibrate(on_features(seed).fit(x[known], y[known]), x[known])
        rest = np.setdiff1d(rows, known)
        known = np.append(
            known, rest[jtemb.suggest(model, x[rest], _BATCH, random_state=seed).index]
        )

    def accuracy(labelled: np.ndarray) -> float:
        return float(on_features(seed).fit(x[labelled], y[labelled]).score(x[test], y[test]))

    def at_random(n: int) -> float:
        rng, rest = np.random.default_rng(seed), np.setdiff1d(rows, first)
        draws = (rng.permutation(rest)[: n - len(first)] for _ in range(_RANDOM_DRAWS))
        return percent(np.mean([accuracy(np.append(first, drawn)) for drawn in draws]))

    return {
        "labels": len(known),
        "jtemb": percent(accuracy(known)),
        "random": at_random(len(known)),
        "random_with_more": at_random(3 * len(known) // 2),
    }


def add(run: Run, pool: Pool, features: str, seed: int) -> Record:
    """Half of the items are added to a model of the rest, or else a fifth of the classes."""
    (rows, test), x, y = pool.split(run, seed), with_features(run, pool, features)[0], pool.labels
    classes = np.random.default_rng(seed).permutation(np.unique(y))
    halves = np.isin(np.arange(len(rows)), stratified(y[rows], 0.5, seed))
    started = time.process_time()
    refitted = jtemb.calibrate(on_features(seed).fit(x[rows], y[rows]), x[rows])
    result = {"refit_seconds": round(time.process_time() - started, 2)}
    result["refit"] = percent(refitted.score(x[test], y[test]))
    for name, old in (("items", halves), ("classes", ~np.isin(y[rows], classes[::5]))):
        before = jtemb.calibrate(on_features(seed).fit(x[rows[old]], y[rows[old]]), x[rows[old]])
        started = time.process_time()
        after = jtemb.add(copy.deepcopy(before), x[rows[~old]], y[rows[~old]])
        result[f"{name}_seconds"] = round(time.process_time() - started, 3)
        for moment, model in (("before", before), ("after", after)):
            result[f"{name}_{moment}"] = percent(model.score(x[test], y[test]))
    return result
