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
from jtemb.app.catalog import Catalog, Fitted
from jtemb.app.output import note
from jtemb.app.scores import class_report
from jtemb.app.scouting import Choices, ImageFeatures
from jtemb.app.settings import pick_embedding
from jtemb.app.splitting import split_off
from jtemb.data.items import NO_LABEL, Items, fingerprints, some
from jtemb.estimators.embedding import TEmbedding
from jtemb.estimators.neighbors import NeighborClassifier
from jtemb.estimators.pixels import pixel_range
from jtemb.estimators.table_features import TableFeatures
from jtemb.run.callbacks import Hooks, Progress
from jtemb.run.outliers import wild_rows
from jtemb.run.rows import Rows
from jtemb.run.voting import is_skewed

_FLAT_LAYERS = (64, 64)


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


def _neighbors(
    points: np.ndarray, labels: np.ndarray, groups: Any = None, **settings: Any
) -> NeighborClassifier:
    neighbors = NeighborClassifier(unlabeled=NO_LABEL, random_state=0, **settings)
    return neighbors.fit(points, labels, groups)


def _flat_map(
    measured: TEmbedding, points: np.ndarray, labels: np.ndarray, hooks: Hooks, seed: int
) -> Pipeline:
    """A small deep map from its `points` to 2-D; a linear one cannot keep many classes apart."""
    flat = TEmbedding(
        2, hidden_layers=_FLAT_LAYERS, standardize=False, learn_alpha=False, random_state=seed
    ).fit(points, labels, hooks=hooks)
    neighbors = _neighbors(flat.transform(points), labels)
    return Pipeline([("measured", measured), ("embedding", flat), ("neighbors", neighbors)])


def _catalog(items: Items, keep_items: bool, **parts: Any) -> Catalog:
    thumbnails = items.thumbnails if keep_items else None
    return Catalog(
        layout=items.layout,
        labels=items.labels,
        fingerprints=fingerprints(items.values),
        names=items.names if keep_items else None,
        thumbnail_bytes=np.frombuffer(b"".join(thumbnails), np.uint8) if thumbnails else None,
        thumbnail_ends=np.cumsum([len(x) for x in thumbnails]) if thumbnails else None,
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
    held, groups, given = split_off(items, choices.seed)
    labels, train = items.labels, items.labelled & ~held
    if (choices.neighbors or 0) > train.sum():
        raise ValueError(f"--neighbors is more than the {train.sum()} items that are trained on.")
    steps: list[Any] = []
    values, picked = items.values, {}
    if items.layout["kind"] == "table":
        items, table = _table_features(items, held)
        steps, values = [("features", table)], items.values
    else:
        _name_wild_items(items)
    if items.are_images and choices.features == "patches":
        arguments = (extra_images, choices, reused, budget, progress)
        items, features, values = _image_features(items, held, *arguments)
        steps, picked = [("features", features)], scouting.describe(features)
    if items.are_images:
        picked = {"image_size": "{}x{}".format(*items.values.shape[1:]), **picked}

    known = (values[train], labels[train], None if groups is None else groups[train])
    template, chosen = pick_embedding(*known, picked, choices, budget, progress)
    hooks, skewed = budget.hooks(progress, 1 if given else stages.MEASURING), is_skewed(known[1])
    embedding = first = clone(template).fit(*known[:2], hooks=hooks)
    k: Any = choices.neighbors or "auto"
    known_points = first.transform(known[0])
    measured = _neighbors(known_points, *known[1:], n_neighbors=k, balanced=skewed)
    raw = items.values.reshape(len(items), -1)
    plain = _neighbors(raw[train], *known[1:], balanced=skewed)
    truth = (labels[held], None if groups is None else groups[held])
    report = {
        "items": len(items),
        "unlabelled": int((~items.labelled).sum()),
        "classes": len(set(labels[train])),
        "held_out": class_report(measured.predict(first.transform(values[held])), *truth),
        "raw_knn": class_report(plain.predict(raw[held]), *truth),
        "largest_class": float(np.unique(truth[0], return_counts=True)[1].max() / held.sum()),
        "skewed": skewed,
        "seed": choices.seed,
    }
    flat_map = _flat_map(first, known_points, known[1], Hooks(progress), choices.seed)

    held_out_names, k = items.names[held], measured.n_neighbors_
    if given:
        items, values, held = items.subset(~held), values[~held], held[~held]
    elif not budget.spent():
        final = clone(template).fit(values, labels, hooks=budget.hooks(progress, 1))
        # Cut short, it is still the better of the two if it got as far as a cut-short first.
        as_far = first.stop_reason_ == "interrupted" and len(final.history_) >= len(first.history_)
        if final.stop_reason_ != "interrupted" or as_far:
            embedding = final
    # The cache's path is nobody else's business.
    for fitted in (first, embedding):
        fitted.set_params(checkpoint_dir=None)
    points = embedding.transform(values)
    neighbors = _neighbors(points, items.labels, n_neighbors=k)
    epochs = {"epochs": len(first.history_)} if choices.features == "conv" else {}
    report |= {
        "picked": {**picked, **chosen, **epochs, "neighbors": k},
        "refitted_on_everything": embedding is not first,
        "cut_short": budget.cut_short,
    }
    parts = {"report": report, "flat_map": flat_map, "points": points, "held_out": held}
    model = Pipeline([*steps, ("embedding", embedding), ("neighbors", neighbors)])
    return Fitted(model, _catalog(items, keep_items, **parts), held_out_names)
