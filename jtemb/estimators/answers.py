"""A pipeline's answers with how sure each is: `calibrate` sets that up, and `assess` gives them."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

from jtemb.estimators.embedding import TEmbedding
from jtemb.estimators.familiarity import Familiarity
from jtemb.estimators.inputs import make_key, read_groups
from jtemb.estimators.neighbors import NeighborClassifier, NeighborRegressor
from jtemb.run.calibration import Trial, fit_kernel, spread
from jtemb.run.callbacks import Hooks
from jtemb.run.splits import host_generator, stratified_folds

_ENOUGH_HELD = 600
_VOTED_AT_ONCE = 16_384

Fold = tuple[np.ndarray, np.ndarray, Trial]
"""The row numbers trained on, those held out, and the points of both."""


class Seen(NamedTuple):
    """Items as a model sees them. `sketches` is None if it is not calibrated."""

    points: np.ndarray
    sketches: np.ndarray | None


def check_pipeline(model: Any) -> None:
    last = (NeighborClassifier, NeighborRegressor)
    steps = [step for _, step in model.steps[-2:]] if isinstance(model, Pipeline) else []
    if len(steps) < 2 or not (isinstance(steps[0], TEmbedding) and isinstance(steps[1], last)):
        raise TypeError(
            "Expected a Pipeline that ends in TEmbedding and then NeighborClassifier or "
            f"NeighborRegressor, got {type(model).__name__}."
        )
    check_is_fitted(model[-1])


def familiarity_of(model: Pipeline) -> Familiarity:
    if not hasattr(model, "familiarity_"):
        raise NotFittedError("This model is not calibrated. Call jtemb.calibrate(model, X).")
    # `fit` drops what `calibrate` set on the last step, and cannot drop what is on the pipeline.
    if not hasattr(model[-1], "kernel_"):
        raise NotFittedError("This model was fitted again. Call jtemb.calibrate(model, X).")
    familiarity: Familiarity = model.familiarity_
    return familiarity


def is_calibrated(model: Pipeline) -> bool:
    return hasattr(model, "familiarity_") and hasattr(model[-1], "kernel_")


def has_values(model: Pipeline) -> bool:
    return isinstance(model[-1], NeighborRegressor)


def stored_targets(model: Pipeline) -> np.ndarray:
    """The stored rows' values, or their classes' numbers."""
    return np.asarray(model[-1].values_ if has_values(model) else model[-1].labels_)


def features_of(model: Pipeline, X: Any) -> Any:
    """What the model's embedding takes."""
    for _, step in model.steps[:-2]:
        X = X if step in (None, "passthrough") else step.transform(X)
    return X


def _numbers(embedding: TEmbedding, features: Any) -> Any:
    if hasattr(embedding, "table_"):
        return embedding.table_.transform(features)
    if isinstance(features, pd.DataFrame):
        numbers = features.to_numpy(float, na_value=np.nan)
        return np.where(np.isnan(numbers), embedding.mean_, numbers)
    return features


def see(model: Pipeline, features: Any) -> Seen:
    points = np.asarray(model[-2].transform(features))
    if not is_calibrated(model):
        return Seen(points, None)
    return Seen(points, model.familiarity_.sketch(_numbers(model[-2], features)))


def out_of_fold(
    template: TEmbedding,
    features: Any,
    rows: np.ndarray,
    targets: np.ndarray,
    folds: Iterable[np.ndarray],
    hooks: Hooks | None = None,
    trusted: np.ndarray | None = None,
) -> Iterator[Fold]:
    """For each mask over the `rows`, a fit to the `trusted` others' targets, while time lasts."""
    for held in folds:
        train = ~held if trusted is None else ~held & trusted
        kinds = len(np.unique(targets[train]))
        if kinds < 2 or (template.target != "values" and kinds == train.sum()):
            continue
        if hooks and hooks.should_stop and hooks.should_stop():
            return
        known, unseen = (_safe_indexing(features, rows[part]) for part in (train, held))
        model = clone(template).set_params(unlabeled=None, checkpoint_dir=None)
        if model.fit(known, targets[train], hooks=hooks).stop_reason_ == "interrupted":
            return
        first, second = (np.asarray(model.transform(part)) for part in (known, unseen))
        yield rows[train], rows[held], Trial(first, targets[train], second, targets[held])


def enough_folds(masks: list[np.ndarray], n_held: int = 0) -> list[np.ndarray]:
    """The first masks, until with `n_held` they hold out enough rows to calibrate on."""
    before = n_held + np.cumsum([0, *(mask.sum() for mask in masks)])
    return [mask for mask, n in zip(masks, before, strict=False) if n < _ENOUGH_HELD]


def calibrate_on(model: Pipeline, features: Any, folds: list[Fold], twin: Any = None) -> None:
    """The folds number the rows of `features`, as the model's last step does.

    `twin` is a classifier of another fit of the embedding, which gets the same calibration.
    """
    embedding, neighbors = model[-2], model[-1]
    if not folds:
        raise ValueError("There are too few labelled items to hold any out for calibrating.")
    neighbors.kernel_ = None
    if not has_values(model):
        width, alpha = fit_kernel([trial for *_, trial in folds])
        for classifier in filter(None, (neighbors, twin)):
            classifier.kernel_ = (width * spread(classifier.points_), alpha)
    by_class = neighbors.rows_[np.argsort(stored_targets(model), kind="stable")]
    numbers = _numbers(embedding, features)
    familiarity = Familiarity().fit(numbers, by_class, embedding.mean_, embedding.scale_)
    model.familiarity_ = familiarity.calibrate(folds)


def calibrate(model: Pipeline, X: Any, *, groups: Any = None, random_state: Any = 0) -> Pipeline:
    """Ready a fitted pipeline for `assess`, `audit` and `suggest`, and return it.

    `X` is what it was fitted on. Its embedding is fitted again without a fifth of the labelled
    rows, up to five times or until 600 have been held out, and those set the probabilities and the
    bar for an unfamiliar item. Predictions do not change. Each of the `groups` stays together.
    """
    check_pipeline(model)
    features, rows, targets = features_of(model, X), model[-1].rows_, stored_targets(model)
    points = np.asarray(model[-2].transform(features))
    stored = model[-1].points_
    if rows.max() >= len(points) or np.abs(points[rows] - stored).max() > 0.05 * stored.std():
        raise ValueError("X must be the rows that the model was fitted on, in the same order.")
    within, rng = read_groups(groups, len(points)), host_generator(make_key(random_state))
    strata = np.zeros(len(rows)) if has_values(model) else targets
    masks = stratified_folds(rng, strata, None if within is None else within[rows])
    folds = out_of_fold(model[-2], features, rows, targets, enough_folds(masks))
    calibrate_on(model, features, list(folds))
    return model


def votes(
    neighbors: NeighborClassifier, points: np.ndarray, calibrated: bool = True
) -> dict[str, np.ndarray]:
    """Each point's `label`, its share of the vote and, if that is calibrated, its probability."""
    parts = []
    for start in range(0, len(points), _VOTED_AT_ONCE):
        block = points[start : start + _VOTED_AT_ONCE]
        shares, chances = neighbors.predict_proba(block), np.full(len(block), np.nan)
        if calibrated and hasattr(neighbors, "kernel_"):
            chances = neighbors.predict_proba(block, calibrated=True)
            chances = chances[np.arange(len(block)), shares.argmax(axis=1)]
        parts.append((neighbors.classes_[shares.argmax(axis=1)], shares.max(axis=1), chances))
    columns = map(np.concatenate, zip(*parts, strict=True))
    return dict(zip(("label", "confidence", "probability"), columns, strict=True))


def answers(model: Pipeline, seen: Seen) -> pd.DataFrame:
    """`assess`'s table, with NaN and NA for what an uncalibrated model cannot say."""
    neighbors, scores = model[-1], np.full(len(seen.points), np.nan)
    if has_values(model):
        table = pd.DataFrame({"value": neighbors.predict(seen.points)})
    else:
        table = pd.DataFrame(votes(neighbors, seen.points))
    if seen.sketches is None:
        return table.assign(unfamiliar=pd.NA, strangeness=scores)
    scores = model.familiarity_.strangeness(seen.sketches, seen.points, neighbors.points_)
    return table.assign(unfamiliar=scores > 1, strangeness=scores)


def assess(model: Pipeline, X: Any) -> pd.DataFrame:
    """A row for each item, from a pipeline of `jtemb fit` or of `calibrate`.

    The columns are `label`, `confidence` (its share of the vote) and `probability`, or for a
    regressor `value`; then `unfamiliar`, which is whether `strangeness` is over 1.
    """
    check_pipeline(model)
    familiarity_of(model)
    return answers(model, see(model, features_of(model, X)))
