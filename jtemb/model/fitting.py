"""`jtemb.fit`: from data to a model, with its settings picked and an answer for every item."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from jtemb.classify.neighbors import NeighborClassifier, NeighborRegressor
from jtemb.classify.stored import has_target, numbered, private
from jtemb.data.backbones import read_checkpoint
from jtemb.data.images import with_channels
from jtemb.data.items import Items, joined
from jtemb.data.own import labelled_by, read_batches
from jtemb.embedding.estimator import TEmbedding
from jtemb.embedding.selection import Picks
from jtemb.embedding.training_data import WildRows
from jtemb.features.pretrained import PretrainedFeatures
from jtemb.features.tables import TableFeatures
from jtemb.flags import OF_PATCHES, Choices, Reading, refuse, taken
from jtemb.model import remarks, scouting, settings
from jtemb.model.answers import Folded, fit_folds, folds_of, settle, strata_of
from jtemb.model.budget import MEASURING, SETTINGS, Budget
from jtemb.model.duplicates import kept_together
from jtemb.model.files import load
from jtemb.model.importance import importances
from jtemb.model.scores import advice, fit_scores
from jtemb.model.seeing import columns_of
from jtemb.run.callbacks import Progress, note
from jtemb.run.console import progress_bars
from jtemb.run.devices import describe_devices

_FEWEST_UNLABELLED = 10


def fit(data: Any, y: Any = None, *, groups: Any = None, **flags: Any) -> Pipeline:
    """The model that `jtemb fit` makes: a pipeline that reads data as this was read.

    Args:
        data: whatever `jtemb.read` takes or gives.
        y: a label or value for each item, if `data` has none. None or NaN marks an item without.
            With no labels at all, the model can search, embed, plot and suggest, until `add`.
        groups: the name of each item's group, where `group=` cannot find them in the data.
        flags: the command's, such as `label="species"`, `target="values"` or `atoms=256`.

    What the command prints is in `model[-1].report_`.
    """
    reading, choices = taken(Reading, flags), taken(Choices, flags)
    if flags:
        raise TypeError(f"jtemb.fit has no flag {next(iter(flags))!r}.")
    budget, reused = Budget(choices.time_limit), _reused_dictionary(choices)
    quietly = warnings.catch_warnings(action="ignore", category=WildRows)
    with progress_bars() as progress:
        items = labelled_by(_read(data, reading, choices, reused, progress), y, groups)
        if reading.labels and not items.labelled.any():
            raise ValueError(f"{reading.labels} gives no item a label.")
        with budget.catching_interrupt(), quietly:
            model = _fit(items, choices, reused, budget, progress)
    note(*advice(model[-1].report_))
    return model


def _read(data: Any, reading: Reading, choices: Choices, reused: Any, progress: Progress) -> Items:
    if choices.backbone:
        side = read_checkpoint(str(choices.backbone)).backbone.short_side
        reading = replace(reading, most_side=side)
    items = joined(list(read_batches(data, None, reading, progress)))
    note(*items.notes)
    if not items.are_images:
        refuse(choices, f"{OF_PATCHES} features backbone symmetry", "it is for images")
    if not reused:
        return items
    images = with_channels(items.values, reused.n_channels)
    return replace(items, values=images, layout=items.layout | {"shape": [*images.shape[1:]]})


def _reused_dictionary(choices: Choices) -> Any:
    if (given := choices.dictionary_from) is None:
        return None
    model = load(given) if isinstance(given, str | Path) else given
    features = model[0] if isinstance(model, Pipeline) else model
    if not isinstance(features, scouting.ImageFeatures) or not hasattr(features, "value_range_"):
        raise ValueError(f"{given} holds no dictionary.")
    if choices.layers not in (None, layers := scouting.describe(features)["layers"]):
        raise ValueError(f"{given} has {layers} layer(s), which --layers rules out.")
    return features


def _fit_maps(
    embeddings: Picks, features: Picks, targets: Any, folds: Any, budget: Budget, progress: Progress
) -> tuple[TEmbedding, Folded, bool]:
    """The model's map, the folds' fits, and whether there was time to fit it on everything."""
    folded = fit_folds(embeddings, features, targets, folds, budget.hooks(progress, MEASURING))
    if folded.whole is not None:
        return folded.whole, folded, len(folded.whole.folds_) > 1
    # The first fold's map can stand in for the last one, if it has the same features.
    first, stands_in = folded.maps[0], folds[folded.trials[0].held[0]] not in features.by_fold
    if stands_in and budget.spent():
        return first, folded, False
    y = np.where(has_target(targets), targets, np.nan)
    last = embeddings.overall.fit(features.overall, y, hooks=budget.hooks(progress, 1))
    behind = last.stop_reason_ == "interrupted" and len(last.history_) < len(first.history_)
    return (first, folded, False) if stands_in and behind else (last, folded, True)


def _check_unlabelled(items: Items, choices: Choices) -> None:
    refuse(choices, "map beta neighbors", "the data has no labels")
    how = f"Labels go in {'subfolders' if items.are_images else '--label COLUMN'} or --labels."
    if (n := len(items)) < _FEWEST_UNLABELLED:
        raise ValueError(f"With no labels it takes {_FEWEST_UNLABELLED} items, not {n}. {how}")
    note(f"No item has a label, so the model will search, draw and suggest. {how}")


def _fit(whole: Items, choices: Choices, reused: Any, budget: Budget, progress: Progress) -> Any:
    items = whole if whole.tested is None else whole.subset(~whole.tested)
    if unlabelled := remarks.is_unlabelled(items):
        _check_unlabelled(items, choices)
        targets, y = np.full(len(items), -1), None
    else:
        remarks.check_labels(items)
        targets, y = numbered(items.labels, None, items.has_values)[1], items.labels
    step: Any = TableFeatures().fit(items, y) if items.layout["kind"] == "table" else None
    raw, picked = items.values if step is None else step.transform(items.values), {}
    table = columns_of(items, targets) | kept_together(raw, targets)
    remarks.describe(whole, items, step, table)
    strata, folds = strata_of(targets), folds_of(table, targets, choices.seed)
    if (choices.neighbors or 0) > (n_trained := np.sum(folds > 0)):
        raise ValueError(f"--neighbors is more than the {n_trained} items that a fold trains on.")
    note(f"Fitting {len(items):,} items on {describe_devices()}.")

    # With no step before it, the embedding is given the items, and learns how they were read.
    features = Picks(items if step is None else raw, {})
    if choices.backbone:
        step = PretrainedFeatures(choices.backbone, symmetry=choices.symmetry or "none")
        features = Picks(step.fit(items).transform(items.values, progress=progress), {})
        name = step.model if step.revision_ else Path(step.model).name
        picked = {"backbone": name, "symmetry": step.symmetry}
    elif choices.features == "conv":
        picked = {"symmetry": scouting.pick_symmetry(raw, strata, choices, budget, progress)}
    elif items.are_images:
        arguments = (strata, folds, choices, reused, budget, progress)
        items, step, features = scouting.patch_features(items, *arguments)
        picked = scouting.describe(step)
    numbers = raw if step is None else features.overall
    if unlabelled:
        embedding, folded = settings.without_labels(choices, picked, numbers), Folded([], [])
        embedding, is_whole = embedding.fit(features.overall, hooks=budget.hooks(progress, 1)), True
    else:
        hooks = budget.hooks(progress, SETTINGS)
        tried = settings.pick_embeddings(choices, picked, numbers, targets, folds, hooks)
        embedding, folded, is_whole = _fit_maps(tried, features, targets, folds, budget, progress)

    table["point"] = embedding.set_params(checkpoint_dir=None).transform(numbers)
    if not choices.store_items:
        table, numbers = private(table, items.are_images), None
    kind = NeighborRegressor if items.has_values else NeighborClassifier
    neighbors = kind(choices.neighbors or "auto", random_state=0)
    neighbors = neighbors.hold(table) if unlabelled else neighbors.store(table, items.labels, k=1)
    settle(embedding, neighbors, numbers, folded.trials)
    steps = [("features", step), ("embedding", embedding), ("neighbors", neighbors)]
    model = Pipeline(steps[step is None :])
    if items.are_images:
        picked = {"image_size": "{}x{}".format(*items.values.shape[1:]), **picked}
    neighbors.report_ = {
        "items": len(whole),
        "unlabelled": int(np.sum(~whole.labelled)),
        **({"dimensions": choices.dimensions} if unlabelled else fit_scores(model, whole, raw)),
        "seed": choices.seed,
        "picked": {**picked, **settings.describe(embedding), "neighbors": neighbors.n_neighbors_},
        "refitted_on_everything": is_whole,
        "cut_short": budget.cut_short,
        "store_items": choices.store_items,
    }
    if isinstance(step, TableFeatures) and folded.maps and not budget.spent():
        neighbors.report_["columns"] = importances(folded, raw, step.sources(), neighbors)
    return model
