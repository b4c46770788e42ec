"""Giving every labelled item an answer from a map that never saw it."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from jtemb.classify.familiarity import Familiarity
from jtemb.classify.neighbors import Neighbors
from jtemb.classify.stored import Table, blank, has_target
from jtemb.classify.voting import Trial, are_classes, plain_trials
from jtemb.data.inputs import make_key
from jtemb.data.items import label_texts
from jtemb.data.labels import value_bins
from jtemb.data.own import labelled_by
from jtemb.data.splits import N_FOLDS, deal_folds
from jtemb.embedding.arguments import built_in_name
from jtemb.embedding.estimator import TEmbedding
from jtemb.embedding.selection import Picks, out_of_fold, trial_of
from jtemb.model.duplicates import joined_groups, kept_together
from jtemb.model.seeing import opened, see
from jtemb.run.callbacks import Hooks
from jtemb.run.keys import host_generator

MOST_REFITTED = 5000
_MOST_FEATURE_BYTES = 2**26
_WIDEST_IN_32_BITS = 1024


def strata_of(targets: np.ndarray) -> np.ndarray:
    """Class numbers, or the numbers of ranges of the values. -1 marks an item with neither."""
    if are_classes(targets):
        return targets
    known = has_target(targets)
    return np.where(known, np.searchsorted(value_bins(targets[known]), targets), -1)


def groups_of(table: Table) -> np.ndarray:
    alone = np.arange(len(table["point"]))
    return joined_groups(alone, *map(table.get, ("group", "copy", "stretch")))


def folds_of(table: Table, targets: np.ndarray, seed: Any) -> np.ndarray:
    strata = np.where(has_target(targets), strata_of(targets), np.nan)
    return deal_folds(host_generator(make_key(seed)), strata, groups_of(table))


def is_dear(embedding: TEmbedding) -> bool:
    """Whether the map learns its own features, and so is too slow to fit five times."""
    return built_in_name(embedding) not in ("linear", "mlp", "table")


class Folded(NamedTuple):
    """The folds' maps and their trials, and the map of all the items if those make it up."""

    maps: list[TEmbedding]
    trials: list[Trial]
    whole: TEmbedding | None = None


def fit_folds(
    embeddings: Picks, features: Picks, targets: np.ndarray, folds: np.ndarray, hooks: Hooks
) -> Folded:
    known, template, whole = has_target(targets), embeddings.overall, None
    if template.n_members == N_FOLDS:
        X, y = features.overall, np.where(known, targets, np.nan)
        whole = clone(template).set_params(unlabeled=None)
        found = [
            (member, trial_of(member, X, known & (folds != fold), held))
            for fold, held, member in whole.fit_blind(X, y, folds, hooks)
        ]
    else:
        fits = [
            (embeddings.without(fold), features.without(fold), folds != fold, folds == fold)
            for fold in np.unique(folds[folds >= 0]).tolist()
        ]
        found = list(out_of_fold(fits[:1] if is_dear(template) else fits, targets, hooks))
    if not found:
        raise ValueError("There are too few different items or groups to hold any out.")
    found = [fit for fit in found if fit[0].stop_reason_ != "interrupted"] or found[:1]
    return Folded([model for model, _ in found], [trial for _, trial in found], whole)


def settle(embedding: TEmbedding, neighbors: Neighbors, numbers: Any, trials: list[Trial]) -> None:
    """Calibrate the `neighbors`, and store what they may keep of the embedding's input."""
    table, familiarity = neighbors.items_, Familiarity()
    table.pop("features", None)
    if numbers is not None:
        table["sketch"] = familiarity.fit(numbers, embedding.mean_, embedding.scale_).sketch(
            numbers
        )
        if isinstance(numbers, np.ndarray) and not is_dear(embedding):
            wide = numbers[0].size > _WIDEST_IN_32_BITS and max(-numbers.min(), numbers.max()) < 6e4
            dtype = np.dtype("float16" if wide else np.result_type(numbers.dtype, "f"))
            if (
                len(numbers) <= MOST_REFITTED
                and numbers.size * dtype.itemsize <= _MOST_FEATURE_BYTES
            ):
                table["features"] = numbers.astype(dtype)
    if not neighbors.has_labels:
        trials = plain_trials(table["point"], np.arange(len(table["point"])) % N_FOLDS)
        neighbors.familiarity_ = familiarity.calibrate(trials, table.get("sketch"))
        return
    neighbors.calibrate(trials, familiarity)
    if embedding.n_members > 1:
        familiarity.allow_for_joining(trials, table["point"])


def answer_all(embedding: TEmbedding, neighbors: Neighbors, numbers: Any, seed: Any) -> Folded:
    """Out-of-fold fits to the stored items, with the embedding's own settings."""
    targets, template = neighbors.items_["target"], Picks(embedding.as_picked(), {})
    folds = folds_of(neighbors.items_, targets, seed)
    return fit_folds(template, Picks(numbers, {}), targets, folds, Hooks())


def calibrate(model: Pipeline, X: Any, *, groups: Any = None, random_state: Any = 0) -> Pipeline:
    """Give a pipeline of your own what `jtemb.fit` gives its models, and return it.

    `X` is what it was fitted on. Its embedding is fitted again without each fifth of the labelled
    items, whose answers then set the probabilities and the bar for an unfamiliar item. Each of the
    `groups` stays in one fold, as near-duplicates do.
    """
    model = opened(model)
    embedding, neighbors = model[-2], model[-1]
    (items, table), (rows, stored, targets) = see(model, X, needs="features"), neighbors.labelled()
    if rows.max() >= len(items) or abs(table["point"][rows] - stored).max() > 0.05 * stored.std():
        raise ValueError("X must be the rows that the model was fitted on, in the same order.")
    numbers, before = table.pop("features"), neighbors.items_
    table["target"] = blank(targets, len(items))
    table["target"][rows], table["point"][rows] = targets, stored
    del table["hidden"]
    if groups is not None:
        table["group"] = np.asarray(labelled_by(items, groups=groups).groups)
    kept = before if len(before["point"]) == len(items) else {}
    neighbors.items_ = kept | table | kept_together(numbers, table["target"])
    settle(
        embedding,
        neighbors,
        numbers,
        answer_all(embedding, neighbors, numbers, random_state).trials,
    )
    return model


def answered(neighbors: Neighbors) -> tuple[np.ndarray, Any, Any]:
    """The labelled rows that have an out-of-fold answer, those answers, and their labels."""
    table = neighbors.items_
    rows = np.flatnonzero(has_target(table["target"]) & (table.get("fold", -1) >= 0))
    said, truth = table.get("predicted", table["target"])[rows], table["target"][rows]
    return rows, comparable(neighbors, said), comparable(neighbors, truth)


def comparable(neighbors: Neighbors, targets: np.ndarray) -> np.ndarray:
    """Values as they are, and classes as text."""
    return label_texts(neighbors.named(targets)) if are_classes(targets) else targets
