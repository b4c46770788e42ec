"""A cell: one recipe on some splits, each fitted and scored by k-NN, in one record."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone

from experiments.harness.cache import Settings, write_array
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


def seeded(run: Run, model: Any, x: np.ndarray, seed: int) -> Any:
    """A copy to fit to `x`. Steps with no seed of their own get this one, and long fits resume."""
    model = clone(model)
    for step in dict(getattr(model, "steps", [("", model)])).values():
        if getattr(step, "random_state", 0) is None:
            step.set_params(random_state=seed)
        is_long = isinstance(step, TEmbedding) and (step.hidden_layers or step.map)
        if is_long or (isinstance(step, TEmbedding) and x.size > _CHECKPOINTED_NUMBERS):
            step.set_params(checkpoint_dir=run.cache.checkpoints)
    return model


def fitted(run: Run, model: Any, x: np.ndarray, y: Any, seed: int, **more: Any) -> Any:
    return seeded(run, model, x, seed).fit(x, y, **more)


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


class Scored(NamedTuple):
    """A model's figures, its embedded test rows, and each of those rows' score on 0..1."""

    figures: Record
    points: np.ndarray
    by_item: np.ndarray


def classified(model: BaseEstimator, classifier: BaseEstimator, split: Split) -> Scored:
    """A copy of the classifier is fitted to the fitted model's points, and scored."""
    x, y = split.train()
    classifier, points = clone(classifier).fit(model.transform(x), y), model.transform(split.test_x)
    right = classifier.predict(points) == split.test_y
    k = getattr(classifier, "n_neighbors_", None)
    return Scored({"accuracy": percent(right.mean()), "k": k}, points, right)


def fit_and_vote(
    run: Run, model: Any, split: Split, seed: int, k: int | str = "auto", supervised: bool = True
) -> tuple[Record, np.ndarray]:
    """The plain trial. "auto" chooses k by five folds."""
    (x, y), started = split.train(), time.perf_counter()
    model = fitted(run, model, x, y if supervised else None, seed)
    seconds = round(time.perf_counter() - started, 1)
    scored = classified(model, NeighborClassifier(k, unlabeled=NO_LABEL, random_state=seed), split)
    return {**scored.figures, "fit_seconds": seconds, **training_facts(model)}, scored.points


def fit_settings(model: BaseEstimator, x: np.ndarray) -> Settings:
    """What tells one model's fit to rows like `x` from another's."""
    code = own_code(model, x)
    return {"fit": describe(model), "code": code} if code else {"fit": describe(model)}


def split_settings(split: Split) -> Settings:
    """What a record says of the rows that its cell was fitted to."""
    return {
        "features": split.settings,
        "feature_seconds": split.seconds,
        "labelled_rows": split.n_labelled,
        "length": split.x[0].size,
    }


def cell(
    run: Run, name: str, model: Any, splits: Sequence[Split], trial: Trial = fit_and_vote
) -> tuple[list[Record], np.ndarray]:
    """Record the model on each split, whose place is its seed.

    Returns the runs, and the first one's embedded test rows.
    """
    settings = {**fit_settings(model, splits[0].x), "trial": describe(trial)}
    keys = [{**one.settings, **settings, "seed": seed} for seed, one in enumerate(splits)]

    def compute(seed: int) -> Record:
        result, points = trial(run, model, splits[seed], seed)
        write_array(run.cache.path("points", keys[seed], ".npy"), points)
        return {"seed": seed, **result}

    runs = [run.measured(key, partial(compute, seed)) for seed, key in enumerate(keys)]
    run.record(name, {**settings, **split_settings(splits[0])}, runs)
    return runs, np.load(run.cache.path("points", keys[0], ".npy"))
