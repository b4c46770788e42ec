"""A cell: one recipe on some splits, each fitted and scored by k-NN, in one record."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import stats
from sklearn.base import clone

from experiments.harness.cache import write_array
from experiments.harness.identity import describe, own_code
from experiments.harness.run import Record, Run
from experiments.harness.splits import NO_LABEL, Split
from jtemb import NeighborClassifier, TEmbedding

# Below this many numbers, a fit is over before a checkpoint would be worth its digest.
_CHECKPOINTED_NUMBERS = 10**8

Trial = Callable[[Run, Any, Split, int], tuple[Record, np.ndarray]]
"""Fits a model to a split with a seed. Returns the result, and the embedded test rows."""


def percent(share: float | np.floating) -> float:
    return round(100 * float(share), 2)


def mean_and_deviation(values: Sequence[float], decimals: int = 2) -> str:
    text = f"{np.mean(values):.{decimals}f}"
    return text if len(values) == 1 else f"{text} ± {np.std(values, ddof=1):.{decimals}f}"


def paired_interval(
    ours: Sequence[float], theirs: Sequence[float], n_items: int
) -> tuple[float, float]:
    """The mean lead in points of accuracy, and the half-width of its 95% interval.

    Several runs are paired by seed. One is paired by test item, where the interval is widest if no
    item is missed by both.
    """
    leads = np.subtract(ours, theirs)
    if len(leads) > 1:
        return leads.mean(), stats.t.ppf(0.975, len(leads) - 1) * stats.sem(leads)
    return leads[0], stats.norm.ppf(0.975) * np.sqrt(100 * (200 - ours[0] - theirs[0]) / n_items)


def fitted(run: Run, model: Any, x: np.ndarray, y: Any, seed: int, **more: Any) -> Any:
    """A fitted copy. Steps with no seed of their own get this one, and long fits can resume."""
    model = clone(model)
    for step in dict(getattr(model, "steps", [("", model)])).values():
        if getattr(step, "random_state", 0) is None:
            step.set_params(random_state=seed)
        is_long = isinstance(step, TEmbedding) and (step.hidden_layers or step.map)
        if is_long or (isinstance(step, TEmbedding) and x.size > _CHECKPOINTED_NUMBERS):
            step.set_params(checkpoint_dir=run.cache.checkpoints)
    return model.fit(x, y, **more)


def training_facts(model: Any) -> Record:
    """How the first step's training went, if it is a `TEmbedding`."""
    first = model[0] if hasattr(model, "steps") else model
    if not getattr(first, "history_", None):
        return {}
    columns = {key: [epoch[key] for epoch in first.history_] for key in first.history_[0]}
    facts = {
        "epochs": first.best_epoch_,
        "alpha": first.alpha_ and round(first.alpha_, 2),
        "loss": np.round(columns["loss"], 4).tolist(),
        "evaluations": sum(columns["n_evaluations"]),
        "refused": sum(columns["n_refused"]),
    }
    if np.isfinite(columns["validation_loss"]).all():
        facts["validation_loss"] = np.round(columns["validation_loss"], 4).tolist()
    return facts


def fit_and_vote(
    run: Run, model: Any, split: Split, seed: int, k: Any = "auto", supervised: bool = True
) -> tuple[Record, np.ndarray]:
    """The plain trial. "auto" chooses k by five folds. A classifier may stand in for k."""
    (x, y), started = split.train(), time.perf_counter()
    model = fitted(run, model, x, y if supervised else None, seed)
    seconds = round(time.perf_counter() - started, 1)
    own = hasattr(k, "fit")
    neighbors = clone(k) if own else NeighborClassifier(k, unlabeled=NO_LABEL, random_state=seed)
    points = model.transform(split.test_x)
    accuracy = percent(neighbors.fit(model.transform(x), y).score(points, split.test_y))
    scored = {
        "accuracy": accuracy,
        "k": getattr(neighbors, "n_neighbors_", None),
        "fit_seconds": seconds,
    }
    return {**scored, **training_facts(model)}, points


def cell(
    run: Run, name: str, model: Any, splits: Sequence[Split], trial: Trial = fit_and_vote
) -> tuple[list[Record], np.ndarray]:
    """Record the model on each split, whose place is its seed.

    Returns the runs, and the first one's embedded test rows.
    """
    settings = {"fit": describe(model), "trial": describe(trial)}
    if code := own_code(model, splits[0].x):
        settings["code"] = code
    keys = [{**one.settings, **settings, "seed": seed} for seed, one in enumerate(splits)]

    def compute(seed: int) -> Record:
        result, points = trial(run, model, splits[seed], seed)
        write_array(run.cache.path("points", keys[seed], ".npy"), points)
        return {"seed": seed, **result}

    runs = [run.measured(key, partial(compute, seed)) for seed, key in enumerate(keys)]
    first = splits[0]
    data = {"features": first.settings, "feature_seconds": first.seconds}
    sizes = {"labelled_rows": first.n_labelled, "length": first.x[0].size}
    run.record(name, {**settings, **data, **sizes}, runs)
    return runs, np.load(run.cache.path("points", keys[0], ".npy"))
