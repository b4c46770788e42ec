"""`jtemb fit`: pick the settings on one part, measure on the other, then fit on everything."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from jtemb.app import budget as stages
from jtemb.app import scouting
from jtemb.app.budget import Budget, OutOfTime
from jtemb.app.catalog import Catalog, Fitted, packed_thumbnails
from jtemb.app.measuring import forget, measure, more_folds, neighbors_for
from jtemb.app.output import note
from jtemb.app.scouting import Choices, ImageFeatures
from jtemb.app.settings import pick_embedding
from jtemb.app.splitting import split_off
from jtemb.data.items import NO_LABEL, Items, fingerprints, some, texts
from jtemb.data.labels import value_bins
from jtemb.estimators.answers import calibrate_on
from jtemb.estimators.flat_map import flat_map
from jtemb.estimators.pixels import pixel_range
from jtemb.estimators.pretrained_features import PretrainedFeatures
from jtemb.estimators.table_features import TableFeatures
from jtemb.run.callbacks import Hooks, Progress
from jtemb.run.outliers import wild_rows
from jtemb.run.rows import Rows


def _image_features(
    items: Items,
    held: np.ndarray,
    extra: Sequence[np.ndarray],
    choices: Choices,
    reused: ImageFeatures | None,
    budget: Budget,
    progress: Progress,
) -> tuple[Items, ImageFeatures, np.ndarray]:
    """The items at their best size, features that never saw the held-out ones, and all values."""
    train = np.flatnonzero(items.labelled & ~held)
    trial = scouting.scout(
        items.values[train], items.labels[train], choices, reused, budget, progress
    )
    may_grow = not reused and not budget.spent(stages.SCOUTING)
    if items.enlarge and may_grow and scouting.gains_from_size(items, train, trial, choices.seed):
        with suppress(MemoryError):
            larger = items.enlarge(items.names)
            layout = items.layout | {"shape": list(larger.shape[1:])}
            items = replace(items, values=larger, layout=layout)
    seen = items.values[~held]

    def encode(features: ImageFeatures, report: Progress) -> tuple[Items, Any, np.ndarray]:
        known = features.fit_standardizer(seen, progress=report)
        values = np.empty((len(items), known.shape[1]), np.float32)
        values[~held] = known
        values[held] = features.transform(items.values[held], progress=report)
        return items, features, values

    if not reused and not budget.spent(stages.FEATURES):
        n_atoms = choices.atoms or scouting.affordable_atoms(items.values.shape, trial, budget)
        full, guarded = clone(trial), budget.guard(progress, stages.FEATURES)
        with suppress(OutOfTime):
            full.set_params(n_atoms=n_atoms).fit_dictionary(seen, extra, progress=guarded)
            return encode(full, guarded)
    return encode(trial, progress)


def _table_features(items: Items, held: np.ndarray) -> tuple[Items, TableFeatures]:
    """The items as numbers. Later files need only the columns that are used."""
    features = TableFeatures().fit(items.values[~held])
    for name, why in features.left_out_.items():
        note(f"Column {name!r} is left out: it is {why}.")
    if worded := [name for name, how in features.columns_.items() if "categories" in how]:
        note(f"Read as categories: {some(worded, 12)}.")
    for message in features.notes(items.values):
        note(message)
    used = {name: items.layout["columns"][name] for name in features.columns_}
    numbers = features.transform(items.values)
    return replace(items, values=numbers, layout=items.layout | {"columns": used}), features


def _name_wild_items(items: Items) -> None:
    images = items.are_images
    wild = pixel_range([items.values])[1] if images else wild_rows(Rows.of(items.values))
    if len(wild):
        named = f"{'image' if images else 'row'} {some(items.names[wild])}"
        note(f"Far outside the others' range, and kept from setting the scale: {named}.")


def _backbone_features(
    items: Items, choices: Choices, progress: Progress
) -> tuple[Any, np.ndarray]:
    assert choices.backbone is not None
    features = PretrainedFeatures(choices.backbone, symmetry=choices.given_symmetry)
    return features, features.fit(items.values).transform(items.values, progress=progress)


def _by_ranges(items: Items) -> Items:
    """Ranges of the values stand in for classes, in splitting and in trying features."""
    if len(np.unique(values := items.targets[items.labelled])) < 2 or len(values) < 10:
        raise ValueError("--target values needs ten numbers or more, and not all alike.")
    ranges = texts(np.searchsorted(value_bins(values), items.targets))
    return replace(items, labels=np.where(items.labelled, ranges, NO_LABEL))


def _catalog(items: Items, keep_items: bool, **parts: Any) -> Catalog:
    thumbnails = items.thumbnails if keep_items else None
    content, ends = packed_thumbnails(thumbnails) if thumbnails else (None, None)
    return Catalog(
        layout=items.layout,
        labels=items.labels,
        fingerprints=fingerprints(items.values),
        names=items.names if keep_items else None,
        thumbnail_bytes=content,
        thumbnail_ends=ends,
        **parts,
    )


def autofit(
    items: Items,
    choices: Choices,
    budget: Budget,
    progress: Progress,
    *,
    extra_images: Sequence[np.ndarray] = (),
    reused: ImageFeatures | None = None,
    keep_items: bool = True,
) -> Fitted:
    """A pipeline from the items to labels, and its catalog. A spent `budget` leaves stages out."""
    labels, targets = items.labels, items.targets
    items = _by_ranges(items) if items.has_values else items
    held, groups, given = split = split_off(items, choices.seed)
    train = items.labelled & ~held
    if (choices.neighbors or 0) > train.sum():
        raise ValueError(f"--neighbors is more than the {train.sum()} items that are trained on.")
    features: Any = None
    values, picked = items.values, {}
    if items.layout["kind"] == "table":
        items, features = _table_features(items, held)
        values = items.values
    else:
        _name_wild_items(items)
    if choices.backbone:
        features, values = _backbone_features(items, choices, progress)
        picked = {"backbone": choices.backbone, "symmetry": features.symmetry}
    elif items.are_images and choices.features == "patches":
        arguments = (extra_images, choices, reused, budget, progress)
        items, features, values = _image_features(items, held, *arguments)
        picked = scouting.describe(features)
    if items.are_images:
        picked = {"image_size": "{}x{}".format(*items.values.shape[1:]), **picked}

    known = (values[train], items.labels[train], targets[train] if items.has_values else None)
    within = None if groups is None else groups[train]
    template, chosen = pick_embedding(*known, within, picked, choices, budget, progress)
    hooks = budget.hooks(progress, 1 if given else stages.MEASURING)
    embedding = first = clone(template).fit(known[0], targets[train], hooks=hooks)
    strata, items = items.labels, replace(items, labels=labels)
    measured, fold, report = measure(first, items, values, split, choices)
    flat, k = flat_map(first, measured, choices.seed, Hooks(progress)), measured.n_neighbors_

    kept = ~held if given else np.ones(len(items), bool)
    if not given and not budget.spent():
        final = clone(template).fit(values, targets, hooks=budget.hooks(progress, 1))
        # Cut short, it is still the better of the two if it got as far as a cut-short first.
        as_far = first.stop_reason_ == "interrupted" and len(final.history_) >= len(first.history_)
        if final.stop_reason_ != "interrupted" or as_far:
            embedding = final
    # The cache's path is nobody else's business.
    for fitted in (first, embedding):
        fitted.set_params(checkpoint_dir=None)
    epochs = {"epochs": len(first.history_)} if choices.features == "conv" else {}
    report |= {
        "picked": {**picked, **chosen, **epochs, "neighbors": k},
        "refitted_on_everything": embedding is not first,
        "cut_short": budget.cut_short,
    }
    points = embedding.transform(values)
    stored = replace(items, labels=np.where(kept, labels, NO_LABEL)).targets
    steps = [("embedding", embedding), ("neighbors", neighbors_for(items, k).fit(points, stored))]
    model = Pipeline([("features", features)] * (features is not None) + steps)
    more = more_folds(first, items, values, strata, split, choices.seed, budget.hooks(progress, 1))
    calibrate_on(model, values, [fold, *more], measured)
    if given:
        forget(model, kept)
    parts = {"report": report, "flat_map": flat, "points": points[kept], "held_out": held[kept]}
    parts["regressor"] = measured if items.has_values else None
    catalog = _catalog(items.subset(kept) if given else items, keep_items, **parts)
    return Fitted(model, catalog, items.names[held])
