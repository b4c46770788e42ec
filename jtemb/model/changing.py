"""What `add` and `remove` share: changing a model whole or not at all, and learning it again."""

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from jtemb.classify.choosing import Chosen
from jtemb.classify.cross_fit import cross_fit
from jtemb.classify.neighbors import CHANGING
from jtemb.classify.stored import Table
from jtemb.embedding.estimator import TEmbedding
from jtemb.model.budget import Budget
from jtemb.model.candidates import OF_THE_MAP, Request, candidates, describe
from jtemb.model.duplicates import joined_groups, kept_together
from jtemb.model.files import save
from jtemb.model.folds import folds_of
from jtemb.model.learning import (
    calibrate_on,
    calibrate_without_features,
    learn,
    learn_to_search,
    with_sketches,
)
from jtemb.model.steps import Model, ModelOrFile, opened
from jtemb.reading.images import from_thumbnails
from jtemb.run.callbacks import note
from jtemb.run.console import progress_bars
from jtemb.run.files import version_of

Output = str | os.PathLike[str] | None
MAP_STAYS = "This model holds no features, so its map is as it was."
_TUNING_STAYS = "The tuned network and the map are as they were. Fit again to change them."


@contextmanager
def changed(model: ModelOrFile, output: Output) -> Iterator[Model]:
    """Yield copies of the model's steps. They take the steps' place only if all goes well."""
    with CHANGING:
        target = output or (model if isinstance(model, str | os.PathLike) else None)
        version = version_of(target) if target else None
        own = opened(model)
        steps = [*own.features, own.embedding, own.neighbors]
        *features, embedding, neighbors = copies = [copy.copy(step) for step in steps]
        embedding.table_ = copy.copy(embedding.table_)
        yield replace(own, features=features, embedding=embedding, neighbors=neighbors)
        for step, new in zip(steps, copies, strict=True):
            step.__dict__ = new.__dict__
        if target:
            save(own.pipeline, target, replacing=version)


def learn_again(model: Model, fresh: np.ndarray, *, has_new_class: bool = False) -> None:
    """After the stored items have changed. `fresh` marks those whose labels the map never saw."""
    seed, table = model.neighbors.report_.get("seed", 0), model.stored
    found = kept_together(_to_compare(table), table["target"])
    model.neighbors.items_ = table | {
        name: joined_groups(table.get(name), groups) for name, groups in found.items()
    }
    if "features" in table and not model.is_tuned:
        _fit_map(model, seed)
    else:
        _fit_vote(model, fresh, seed, has_new_class)
        note(_TUNING_STAYS if model.is_tuned else MAP_STAYS)


def _to_compare(table: Table) -> np.ndarray:
    """The most that is stored of each item, for finding copies."""
    if "thumbnail" in table and all(table["thumbnail"]):
        return from_thumbnails(table["thumbnail"])
    return table.get("features", table["point"])


def _fit_map(model: Model, seed: int) -> None:
    """The map that `fit` would give these features, or the user's own map fitted to them."""
    embedding, neighbors = model.embedding, model.neighbors
    table, report = dict(neighbors.items_), neighbors.report_
    features, targets = table["features"], table["target"]
    tried = [embedding.unfitted()]
    if "request" in report:
        tried = candidates(Request(**report["request"]), features.shape[1], targets)
    with progress_bars() as progress:
        learned = learn(tried, Chosen(features), targets, folds_of(table, seed), Budget(), progress)
    fresh = learned.embedding.set_params(
        checkpoint_dir=embedding.checkpoint_dir, unlabeled=embedding.unlabeled
    )
    table["point"] = fresh.transform(features).astype(table["point"].dtype)
    neighbors.items_, sketcher = with_sketches(table, fresh)
    neighbors.n_features_in_, neighbors.cells_ = fresh.n_components_, None
    calibrate_on(neighbors, learned.folds, sketcher)
    if "picked" in report:
        of_features = {x: value for x, value in report["picked"].items() if x not in OF_THE_MAP}
        neighbors.report_ = report | {"picked": of_features | describe(fresh)}
    embedding.__dict__ = fresh.read_as(embedding).__dict__
    if model.table_step is not None and embedding.table_ is None:
        _expect_columns(embedding, model.table_step.get_feature_names_out())
    learn_to_search(model)


def _expect_columns(embedding: TEmbedding, names: np.ndarray) -> None:
    """A table's categories may have come or gone."""
    embedding.n_features_in_ = len(names)
    if hasattr(embedding, "feature_names_in_"):
        embedding.feature_names_in_ = names
        embedding.layout_ = embedding.layout_ | {"columns": {x: {"kind": "number"} for x in names}}


def _fit_vote(model: Model, fresh: np.ndarray, seed: int, has_new_class: bool) -> None:
    neighbors, table = model.neighbors, model.stored
    if not neighbors.has_labels:
        return
    if "fold" in table or fresh.all():
        # The map was trained on a copy's twin, so the copy's point would flatter it too.
        has_twin = np.isin(table["copy"], table["copy"][~fresh])
        calibrate_without_features(neighbors, fresh & ~has_twin, seed)
    elif neighbors.vote_.kernel and has_new_class:
        # The map leaves a class that it never saw inside another, where the old kernel drowns it.
        folds = folds_of(table, seed)
        neighbors.fit_vote(cross_fit(None, Chosen(table["point"]), table["target"], folds))
