"""`jtemb.fit`: from data to a model, with its settings picked and an answer for every item."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import pipeline

from jtemb.classify.choosing import Chosen
from jtemb.classify.familiarity import Sketcher
from jtemb.classify.neighbors import NeighborClassifier, NeighborRegressor, Neighbors
from jtemb.classify.stored import Table, has_target, numbered
from jtemb.data.backbones import read_checkpoint
from jtemb.embedding.training_data import without_warning
from jtemb.features.encoding import encoded
from jtemb.features.pretrained import PretrainedFeatures
from jtemb.features.tables import TableFeatures
from jtemb.flags import OF_PATCHES, Choices, Reading, refuse, taken
from jtemb.model import feature_search, notes, privacy
from jtemb.model.budget import Budget
from jtemb.model.candidates import Request, candidates, describe
from jtemb.model.duplicates import joined_groups, kept_together, near_duplicates
from jtemb.model.feature_search import ImageFeatures, Search
from jtemb.model.files import load
from jtemb.model.folds import folds_of, strata_of
from jtemb.model.importance import importances
from jtemb.model.inference import columns_of
from jtemb.model.learning import (
    Learned,
    calibrate_on,
    learn,
    learn_to_search,
    with_sketches,
)
from jtemb.model.pipeline import Pipeline
from jtemb.model.scores import advice, fit_scores, lda_folds, lda_score, on_test_folder
from jtemb.model.steps import opened, stored_features
from jtemb.model.tuning import EPOCHS, Tuning
from jtemb.reading.images import with_channels
from jtemb.reading.items import Items, joined, label_texts, some
from jtemb.reading.own import labelled_by, read_batches
from jtemb.run.callbacks import Progress, note
from jtemb.run.console import progress_bars
from jtemb.run.devices import describe_devices
from jtemb.run.feature_cache import FeatureCache
from jtemb.run.rows import Matrix

_FEWEST_UNLABELLED = 10
FeatureStep = TableFeatures | PretrainedFeatures | ImageFeatures


class Features(NamedTuple):
    """The `items` as they were used, the `step` that makes their `rows`, and what was picked."""

    items: Items
    step: FeatureStep | None
    rows: Chosen[Matrix]
    inputs: str
    picked: dict[str, Any]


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
    if _is_own_column(data, y) and not reading.label:
        reading = replace(reading, label=str(y.name))
    budget, reused = Budget(choices.time_limit), _reused_dictionary(choices)
    with progress_bars() as progress:
        items = labelled_by(_read(data, reading, choices, reused, progress), y, groups)
        if reading.labels and not items.labelled.any():
            raise ValueError(f"{reading.labels} gives no item a label.")
        cache = FeatureCache(writes=choices.store_items) if items.are_images else None
        with budget.catching_interrupt(), without_warning():
            model = _fit_items(items, Search(choices, reused, budget, progress, cache))
    if cache and items.ids is not None and not choices.store_items:
        cache.forget(items.ids.tolist())
    note(*advice(model[-1].report_))
    return model


def _is_own_column(data: Any, y: Any) -> bool:
    """Whether `y` was taken from the frame and left in it, where it would be an input too."""
    if not (isinstance(data, pd.DataFrame) and isinstance(y, pd.Series)):
        return False
    return y.name in data and data[y.name].equals(y)


def _test_items(given: Items) -> Items | None:
    """The labelled items of a test folder, but for those with a copy or their group in training."""
    if given.tested is None:
        return None
    copies = near_duplicates(given.values, pd.factorize(given.labels)[0]).copy
    groups, wanted = joined_groups(copies, given.groups), given.tested & given.labelled
    shared = wanted & np.isin(groups, groups[~given.tested])
    if shared.any():
        note(
            f"{shared.sum():,} test items have a copy or their group among the training items, and "
            f"are not measured on: {some(given.names[shared], 3)}."
        )
    return given.subset(wanted & ~shared) if (wanted & ~shared).any() else None


def _that_can_hide(items: Items) -> Items:
    """For a private model: without the classes that are too small for a mean."""
    _, raw = _as_numbers(items, private=False)
    duplicates = near_duplicates(raw, pd.factorize(items.labels)[0]).duplicate
    kept = privacy.in_large_classes(items, duplicates)
    if not items.labelled.any():
        is_enough = bool(kept.all())
    else:
        kept |= ~items.labelled
        is_enough = len(set(label_texts(items.labels[kept & items.labelled]))) > 1
    if not is_enough:
        raise ValueError(
            f"--no-store-items keeps means of {privacy.FEWEST} different items or more, of each of "
            "two classes if there are any. This data has too few."
        )
    return items.subset(kept)


def _fit_items(given: Items, search: Search) -> Pipeline:
    choices, budget = search.choices, search.budget
    items = given if given.tested is None else given.subset(~given.tested)
    if not choices.store_items:
        items = _that_can_hide(items)
    targets, test = _targets(items, choices), _test_items(given)
    table_step, raw = _as_numbers(items, private=not choices.store_items)
    table = columns_of(items) | {"target": targets} | kept_together(raw, targets)
    notes.describe(items, table_step, table)
    folds = folds_of(table, choices.seed)
    if (choices.neighbors or 0) > (n_trained := np.sum(folds > 0)):
        raise ValueError(f"--neighbors is more than the {n_trained} items that a fold trains on.")
    note(f"Fitting {len(items):,} items on {describe_devices()}.")

    if items.are_images:
        features = _image_features(items, targets, folds, search)
    else:
        inputs = "vectors" if choices.vectors else "table" if table_step else "array"
        features = Features(items, table_step, Chosen(raw), inputs, {})
    request = _request(features, choices)
    tried = candidates(request, features.rows.overall.shape[1], targets)
    learned = learn(tried, features.rows, targets, folds, budget, search.progress)
    if not choices.store_items:
        learned = learned._replace(folds=privacy.answered_by_means(learned.folds, table))
    model, sketcher = _assembled(features, learned, table, choices)

    neighbors: Neighbors = model[-1]
    means = None if choices.store_items else privacy.stored_means(neighbors)
    stand_ins = None if means is None else means["point"]
    calibrate_on(neighbors, learned.folds, sketcher, search.progress, stand_ins)
    neighbors.report_ = {
        "items": len(given),
        "unlabelled": int(np.sum(~given.labelled)),
        "seed": choices.seed,
        "picked": features.picked | describe(learned.embedding),
        "refitted_on_everything": learned.on_everything,
        "cut_short": budget.cut_short,
        "store_items": choices.store_items,
        "request": asdict(request),
    }
    neighbors.report_["picked"]["neighbors"] = neighbors.n_neighbors_
    learn_to_search(opened(model), budget.hooks(search.progress, 1))
    if table_step and neighbors.has_labels and not budget.spent():
        columns = importances(learned.folds, raw, table_step.sources(), neighbors)
        neighbors.report_["columns"] = columns
    # Each fold holds a point for every item, and the baselines need that memory.
    learned = learned._replace(folds=[])
    if neighbors.has_labels:
        neighbors.report_ |= fit_scores(opened(model), test, raw)
    if "classes" in neighbors.report_ and features.inputs != "pixels" and not budget.spent():
        of_lda = learned.of_lda or lda_folds(request, features.rows, targets, folds)
        neighbors.report_["lda"] = lda_score(neighbors, of_lda)
    if means is not None:
        privacy.keep_only_means(neighbors, means)
    if test is not None and neighbors.has_labels:
        neighbors.report_["held_out"] = on_test_folder(opened(model), test)
    return model


def _reused_dictionary(choices: Choices) -> ImageFeatures | None:
    if (given := choices.dictionary_from) is None:
        return None
    model = load(given) if isinstance(given, str | Path) else given
    features = model[0] if isinstance(model, pipeline.Pipeline) else model
    if not isinstance(features, ImageFeatures) or not hasattr(features, "value_range_"):
        raise ValueError(f"{given} holds no dictionary.")
    if choices.layers not in (None, layers := feature_search.describe(features)["layers"]):
        raise ValueError(f"{given} has {layers} layer(s), which --layers rules out.")
    return features


def _read(
    data: Any, reading: Reading, choices: Choices, reused: ImageFeatures | None, progress: Progress
) -> Items:
    if choices.backbone:
        side = read_checkpoint(str(choices.backbone)).backbone.short_side
        reading = replace(reading, most_side=side, for_backbone=True)
    items = joined(list(read_batches(data, None, reading, progress)))
    note(*items.notes)
    if items.are_images:
        refuse(choices, "vectors", "it is for rows of numbers")
    else:
        refuse(choices, f"{OF_PATCHES} features backbone symmetry", "it is for images")
    if reused is None:
        return items
    images = with_channels(items.values, reused.n_channels)
    return replace(items, values=images, layout=items.layout | {"shape": [*images.shape[1:]]})


def _targets(items: Items, choices: Choices) -> np.ndarray:
    if not notes.is_unlabelled(items):
        notes.check_labels(items)
        if items.has_values:
            refuse(choices, "tune", "it needs classes")
        return numbered(items.labels, of_values=items.has_values)[1]
    refuse(choices, "map beta neighbors tune", "the data has no labels")
    how = f"Labels go in {'subfolders' if items.are_images else '--label COLUMN'} or --labels."
    if (n := len(items)) < _FEWEST_UNLABELLED:
        raise ValueError(f"With no labels it takes {_FEWEST_UNLABELLED} items, not {n}. {how}")
    note(f"No item has a label, so the model will search, draw and suggest. {how}")
    return np.full(len(items), -1)


def _as_numbers(items: Items, *, private: bool) -> tuple[TableFeatures | None, Matrix]:
    if items.layout["kind"] != "table":
        return None, items.values
    step = TableFeatures(min_count=privacy.FEWEST) if private else TableFeatures()
    step.fit(items, None if notes.is_unlabelled(items) else items.labels)
    return step, step.transform(items.values)


def _backbone_features(
    items: Items, targets: np.ndarray, folds: np.ndarray, search: Search
) -> Features:
    choices, read = search.choices, items.enlarge
    network = PretrainedFeatures(str(choices.backbone), symmetry=choices.symmetry or "none")
    if read is not None:
        items = replace(items, layout=items.layout | {"shape": [*read(items.names[:1]).shape[1:]]})
    network.set_params(tuned_blocks=choices.tune or 0).fit(items)
    rows = encoded(network, items, search.cache, search.progress, read)
    name = network.model if network.revision_ else Path(network.model).name
    picked: dict[str, Any] = {"backbone": name, "symmetry": network.symmetry}
    if not choices.tune:
        return Features(items, network, Chosen(rows), "vectors", picked)
    network.set_params(tuned_blocks=0)
    amounts = choices.epochs or EPOCHS, choices.seed, search.budget, search.progress
    network, tuned = Tuning(network, choices.tune, rows, *amounts).run(targets, folds)
    return Features(items, network, tuned, "vectors", picked | {"tuned_blocks": network.n_tuned_})


def _image_features(
    items: Items, targets: np.ndarray, folds: np.ndarray, search: Search
) -> Features:
    choices, strata = search.choices, strata_of(targets)
    if choices.backbone:
        found = _backbone_features(items, targets, folds, search)
    elif choices.features == "conv":
        symmetry = feature_search.pick_symmetry(items.values, strata, search)
        found = Features(items, None, Chosen(items.values), "pixels", {"symmetry": symmetry})
    else:
        items, step, rows = feature_search.patch_features(items, strata, folds, search)
        found = Features(items, step, rows, "patches", feature_search.describe(step))
    size = "{}x{}".format(*found.items.layout["shape"])
    return found._replace(picked={"image_size": size, **found.picked})


def _request(features: Features, choices: Choices) -> Request:
    return Request(
        features.inputs,
        map=choices.map,
        dimensions=choices.dimensions,
        beta=choices.beta,
        epochs=None if choices.tune else choices.epochs,
        symmetry=features.picked.get("symmetry", "none"),
        seed=choices.seed,
    )


def _assembled(
    features: Features, learned: Learned, table: Table, choices: Choices
) -> tuple[Pipeline, Sketcher | None]:
    """The pipeline with the items stored, and what made their sketches."""
    items, rows = features.items, features.rows.overall
    embedding = learned.embedding.set_params(checkpoint_dir=None)
    table = table | {"point": embedding.transform(rows)}
    if choices.store_items:
        table["features"] = stored_features([features.step], rows)
    table, sketcher = with_sketches(table, embedding)
    kind = NeighborRegressor if items.has_values else NeighborClassifier
    neighbors = kind(choices.neighbors or "auto", random_state=0)
    neighbors.store(table, items.labels if has_target(table["target"]).any() else None)
    steps = [("embedding", embedding), ("neighbors", neighbors)]
    if features.step is not None:
        return Pipeline([("features", features.step), *steps]), sketcher
    embedding.layout_ = items.layout
    return Pipeline(steps), sketcher
