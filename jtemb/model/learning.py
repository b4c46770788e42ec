"""Learning a map from stored features, and calibrating the vote: what `fit` and `add` share."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline

from jtemb.classify.choosing import Chosen
from jtemb.classify.cross_fit import TOO_FEW, Fold, compare, cross_fit, fold_numbers
from jtemb.classify.familiarity import Placed, Sketcher, fit_familiarity, fit_sketcher
from jtemb.classify.neighbors import NOT_CALIBRATED, Neighbors
from jtemb.classify.stored import Table, as_y, blank, has_target, out_of_fold_points
from jtemb.classify.voting import are_classes
from jtemb.data.splits import N_FOLDS
from jtemb.embedding.discriminant import sharing_closed_forms
from jtemb.embedding.estimator import TEmbedding
from jtemb.embedding.recipes import recipe_of
from jtemb.embedding.training_data import without_warning
from jtemb.model.budget import MEASURING, Budget
from jtemb.model.duplicates import kept_together
from jtemb.model.folds import folds_of
from jtemb.model.inference import embed_items
from jtemb.model.search_metric import fit_search_metric
from jtemb.model.searching import space_of, stored_index
from jtemb.model.steps import Model, ModelOrFile, opened, stored_features
from jtemb.reading.inputs import Seed
from jtemb.reading.own import labelled_by
from jtemb.run.callbacks import Hooks, Progress, silent
from jtemb.run.rows import Matrix

# The answers that pick a map are also those that are reported. With this margin, in standard
# errors, luck seldom picks one. Training can undo what a closed form had, so that needs less.
_MARGIN, _MARGIN_OF_CLOSED_FORM = 2, 1


class Learned(NamedTuple):
    """`on_everything` is False where time ran out, and a fold's map stands in.

    `of_lda` holds the closed form's folds, if it was a candidate.
    """

    embedding: TEmbedding
    folds: list[Fold]
    on_everything: bool = True
    of_lda: Sequence[Fold] = ()


def _all_folds(
    embedding: TEmbedding,
    features: Chosen[Matrix],
    targets: np.ndarray,
    folds: np.ndarray,
    fitted: Sequence[Fold] = (),
    hooks: Hooks = Hooks(),
) -> list[Fold]:
    """The cross-fit, of which some folds may be `fitted` already."""
    numbers = fold_numbers(folds)[: 1 if recipe_of(embedding).learns_features else None]
    missing = sorted(set(numbers) - {fold.number for fold in fitted})
    found = list(fitted)
    if missing and not (fitted and hooks.stopped()):
        found += cross_fit(embedding, features, targets, folds, missing, hooks)
    if not found:
        raise ValueError(TOO_FEW)
    return found


def learn(
    candidates: Sequence[TEmbedding],
    features: Chosen[Matrix],
    targets: np.ndarray,
    folds: np.ndarray,
    budget: Budget,
    progress: Progress = silent,
) -> Learned:
    """Compare the candidates out of fold, and fit the best one on all the items."""
    if not has_target(targets).any():
        embedding = _fitted(candidates[0], features.overall, None, budget, progress)
        points, in_turn = embedding.transform(features.overall), np.arange(len(targets)) % N_FOLDS
        return Learned(embedding, cross_fit(None, Chosen(points), targets, in_turn))
    hooks = budget.hooks(progress, MEASURING)
    margins = [_MARGIN_OF_CLOSED_FORM if x.objective == "lda" else _MARGIN for x in candidates]
    if candidates[0].shrinkage is None:
        margins = [_MARGIN] * len(candidates)
    with sharing_closed_forms():
        found = compare(candidates, features, targets, folds, margin=margins, hooks=hooks)
    fitted = _all_folds(found.best, features, targets, folds, found.folds, hooks)
    of_lda = next((own for one, own in found.tried if one.objective == "lda"), [])
    learned = _on_everything(found.best, fitted, features, targets, budget, progress)
    return learned._replace(of_lda=of_lda)


def _on_everything(
    best: TEmbedding,
    fitted: list[Fold],
    features: Chosen[Matrix],
    targets: np.ndarray,
    budget: Budget,
    progress: Progress,
) -> Learned:
    if whole := cast(TEmbedding | None, fitted[0].whole):
        return Learned(whole, fitted, whole.folds_ is None or len(whole.folds_) > 1)
    # The first fold's map can stand in for the last one, if it has the same features.
    first = cast(TEmbedding, fitted[0].map)
    can_stand_in = fitted[0].number not in features.by_fold
    if can_stand_in and budget.spent():
        return Learned(first, fitted, on_everything=False)
    last = _fitted(best, features.overall, as_y(targets), budget, progress)
    is_behind = last.stop_reason_ == "interrupted" and len(last.history_) < len(first.history_)
    if can_stand_in and is_behind:
        return Learned(first, fitted, on_everything=False)
    return Learned(last, fitted)


def _fitted(
    embedding: TEmbedding, X: Matrix, y: np.ndarray | None, budget: Budget, progress: Progress
) -> TEmbedding:
    with without_warning():
        return embedding.set_params(unlabeled=None).fit(X, y, hooks=budget.hooks(progress, 1))


def with_sketches(table: Table, embedding: TEmbedding) -> tuple[Table, Sketcher | None]:
    if "features" not in table:
        return table, None
    sketcher = fit_sketcher(table["features"], embedding.mean_, embedding.scale_)
    return table | {"sketch": sketcher.sketch(table["features"])}, sketcher


def calibrate_on(
    neighbors: Neighbors,
    folds: Sequence[Fold],
    sketcher: Sketcher | None,
    progress: Progress = silent,
    stand_ins: np.ndarray | None = None,
) -> None:
    """Set the vote, and the bar for an unfamiliar item."""
    table = neighbors.items_
    if neighbors.has_labels:
        neighbors.calibrate(folds, progress)
        neighbors.cells_ = neighbors.stored_points().index.fit_cells()
    placed = Placed(table["point"], table.get("sketch"))
    neighbors.familiarity_ = fit_familiarity(folds, placed, sketcher, stand_ins)


def learn_to_search(model: Model, hooks: Hooks = Hooks()) -> None:
    """For features in one unit, and their classes. A table's columns are mixed in as they are."""
    neighbors, embedding = model.neighbors, model.embedding
    table, report = neighbors.items_, neighbors.report_
    if "request" in report:
        in_one_unit = report["request"]["inputs"] in ("patches", "vectors")
    else:
        in_one_unit = "shrinkage" in embedding.settings_
    has_classes = are_classes(table["target"]) and len(set(table["target"]) - {-1}) > 1
    neighbors.metric_ = None
    if in_one_unit and has_classes and "features" in table and neighbors.distance_ == "euclidean":
        neighbors.metric_ = fit_search_metric(table, embedding, report.get("seed", 0), hooks)
    neighbors.search_cells_ = stored_index(model, space_of(model, None), None)[1].fit_cells()


def calibrate_without_features(neighbors: Neighbors, fresh: np.ndarray, seed: Seed) -> None:
    """For a map that cannot learn again. `fresh` marks the items whose labels it never saw.

    The others are asked at their stored out-of-fold points.
    """
    table = neighbors.items_
    unseen = np.where(fresh[:, None], table["point"], out_of_fold_points(table))
    can_ask, numbers, folds = fresh | (table.get("fold", -1) >= 0), folds_of(table, seed), []
    for fold in cross_fit(None, Chosen(table["point"]), table["target"], numbers):
        points = np.where((numbers == fold.number)[:, None], unseen, fold.points)
        if can_ask[fold.held].any():
            folds.append(replace(fold, held=fold.held[can_ask[fold.held]], points=points))
    if folds:
        neighbors.calibrate(folds)


def calibrate(
    model: ModelOrFile, X: Any, *, groups: Any = None, random_state: Seed = 0
) -> Pipeline:
    """Give a pipeline of your own what `jtemb.fit` gives its models, and return it.

    `X` is what it was fitted on. Its embedding is fitted again without each fifth of the labelled
    items, whose answers then set the probabilities and the bar for an unfamiliar item. Each of the
    `groups` stays in one fold, as near-duplicates do.
    """
    own = opened(model)
    if own.is_private:
        raise ValueError("This model stores only means, and jtemb.fit has calibrated it.")
    if own.is_tuned:
        raise ValueError("This model's features have seen its labels, and jtemb.fit calibrated it.")
    items, table, _ = embed_items(own, X, with_features=True)
    rows, points, targets = own.neighbors.labelled()
    if rows.max() >= len(items) or abs(table["point"][rows] - points).max() > 0.05 * points.std():
        raise ValueError("X must be the rows that the model was fitted on, in the same order.")
    features, table["target"] = table["features"], blank(targets, len(items))
    table["target"][rows], table["point"][rows] = targets, points
    if groups is not None:
        table["group"] = np.asarray(labelled_by(items, groups=groups).groups)
    if len(own.stored["point"]) == len(items):
        table = own.stored | table
    table |= kept_together(features, table["target"])
    numbers = folds_of(table, random_state)
    folds = _all_folds(own.embedding.unfitted(), Chosen(features), table["target"], numbers)
    table["features"] = stored_features(own.features, features)
    own.neighbors.items_, sketcher = with_sketches(table, own.embedding)
    calibrate_on(own.neighbors, folds, sketcher)
    learn_to_search(own)
    return own.pipeline


def with_answers(model: Model) -> Neighbors:
    """The last step or, if it has sketches but no out-of-fold answers, a copy that has both."""
    if "fold" in model.stored or model.is_private or not model.neighbors.has_labels:
        return model.neighbors
    sketcher = model.neighbors.familiarity_ and model.neighbors.familiarity_.sketcher
    if not sketcher or recipe_of(model.embedding).learns_features:
        raise NotFittedError(NOT_CALIBRATED)
    embedding, targets = model.embedding.unfitted(), model.stored["target"]
    if sketcher.axes is not None and embedding.standardize in (True, "auto"):
        embedding.set_params(standardize=False)
    unit = np.float32(np.median(sketcher.scale / model.embedding.scale_))
    features, neighbors = model.stored["sketch"][:, :-1] * unit, copy.copy(model.neighbors)
    neighbors.items_ = model.stored | kept_together(features, targets)
    neighbors.calibrate(
        _all_folds(embedding, Chosen(features), targets, folds_of(neighbors.items_, 0))
    )
    return neighbors
