"""`jtemb fit`: pick the settings on one part, measure on the other, then fit on everything."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from jtemb.app.budget import Budget, OutOfTime
from jtemb.app.catalog import Catalog
from jtemb.app.scouting import (
    Choices,
    ImageFeatures,
    affordable_atoms,
    describe,
    pick_symmetry,
    scout,
)
from jtemb.app.verbs import accuracy_report
from jtemb.data.items import NO_LABEL, Items
from jtemb.estimators.embedding import TEmbedding
from jtemb.estimators.neighbors import NeighborClassifier
from jtemb.estimators.presets import preset
from jtemb.run.callbacks import Hooks, Progress
from jtemb.run.files import cache_folder
from jtemb.run.linear import scaled_beta
from jtemb.run.splits import held_out_mask

HELD_OUT_SHARE = 0.2
_BETAS = (0.01, 0.001, 0.1)
_FEWEST_TO_CHOOSE_BETA = 50
_MOST_TO_CHOOSE_BETA = 5000
_FLAT_LAYERS = (64, 64)


def split_off(items: Items, fingerprints: np.ndarray, seed: int) -> np.ndarray:
    """Mark the held-out items: a stratified fifth, less any that has a twin in the rest."""
    classes, codes, counts = np.unique(
        items.labels[items.labelled], return_inverse=True, return_counts=True
    )
    if len(classes) < 2:
        where = "a subfolder for each class" if items.are_images else "different labels"
        raise ValueError(
            f"The data has {len(classes)} class(es); it needs two or more, with {where}."
        )
    if counts.max() < 3:
        raise ValueError(
            f"No class has three items ({len(classes)} classes, {len(codes)} items): it takes two "
            "to learn from and one to measure with. Are these the right labels?"
        )
    held = np.zeros(len(items), bool)
    held[items.labelled] = held_out_mask(np.random.default_rng(seed), codes, HELD_OUT_SHARE)
    held[items.labelled] &= counts[codes] > 2
    held &= ~np.isin(fingerprints, fingerprints[items.labelled & ~held])
    return held


def _fit_features(
    items: Items,
    held: np.ndarray,
    extra: Sequence[np.ndarray],
    choices: Choices,
    reused: ImageFeatures | None,
    budget: Budget,
    progress: Progress,
) -> tuple[ImageFeatures, np.ndarray]:
    """Features that never saw the held-out images, and every image's values under them."""
    seen = items.values[~held]
    value_range = (float(seen.min()), float(seen.max()))
    train = items.labelled & ~held
    trial = scout(
        items.values[train], items.labels[train], value_range, choices, reused, budget, progress
    )

    def encode(features: ImageFeatures, report: Progress) -> tuple[ImageFeatures, np.ndarray]:
        known = features.fit_standardizer(seen, progress=report)
        values = np.empty((len(items), known.shape[1]), np.float32)
        values[~held] = known
        values[held] = features.transform(items.values[held], progress=report)
        return features, values

    if not reused and not budget.spent():
        shape = (len(items), *seen.shape[1:])
        full = clone(trial).set_params(
            n_atoms=choices.atoms or affordable_atoms(shape, trial, budget)
        )
        with suppress(OutOfTime):
            full.fit_dictionary(seen, extra, progress=budget.guard(progress))
            return encode(full, budget.guard(progress))
    return encode(trial, progress)


def _network(symmetry: str, choices: Choices) -> TEmbedding:
    """The preset's embedding. The same command goes on from its last epoch if it is killed."""
    network: TEmbedding = preset("conv", symmetry=symmetry, random_state=choices.seed)["embedding"]
    return network.set_params(
        n_components=choices.dimensions or network.n_components,
        max_epochs=choices.epochs or "auto",
        unlabeled=NO_LABEL,
        checkpoint_dir=str(cache_folder() / "checkpoints"),
    )


def _with_neighbors(
    embedding: TEmbedding, values: np.ndarray, labels: np.ndarray, k: int | None
) -> Pipeline:
    neighbors = NeighborClassifier(k or "auto", unlabeled=NO_LABEL, random_state=0)
    neighbors.fit(embedding.transform(values), labels)
    return Pipeline([("embedding", embedding), ("neighbors", neighbors)])


def _choose_beta(
    template: TEmbedding, values: np.ndarray, labels: np.ndarray, hooks: Hooks, seed: int
) -> float:
    """The paper's beta, unless another is clearly more accurate on a fifth of these rows."""
    rng = np.random.default_rng(seed)
    rows = np.sort(rng.permutation(len(labels))[:_MOST_TO_CHOOSE_BETA])
    inner = held_out_mask(rng, np.unique(labels[rows], return_inverse=True)[1], HELD_OUT_SHARE)
    train, test = rows[~inner], rows[inner]
    if len(test) < _FEWEST_TO_CHOOSE_BETA or not 1 < len(set(labels[train])) < len(train):
        return _BETAS[0]
    correct = {}
    for beta in _BETAS:
        if hooks.should_stop and hooks.should_stop():
            break
        trial = clone(template).set_params(beta=beta).fit(values[train], labels[train], hooks=hooks)
        if trial.stop_reason_ != "interrupted":
            model = _with_neighbors(trial, values[train], labels[train], None)
            correct[beta] = model.predict(values[test]) == labels[test]
    best = max(correct, key=lambda beta: correct[beta].sum(), default=_BETAS[0])
    if best == _BETAS[0]:
        return best
    gains = correct[best].astype(int) - correct[_BETAS[0]]
    return best if gains.sum() > np.sqrt(np.abs(gains).sum()) else _BETAS[0]


def _raw_baseline(items: Items, train: np.ndarray, held: np.ndarray) -> dict[str, Any]:
    raw = items.values.reshape(len(items), -1)
    baseline = NeighborClassifier(random_state=0).fit(raw[train], items.labels[train])
    return accuracy_report(baseline.predict(raw[held]) == items.labels[held])


def _flat_map(
    measured: Pipeline, values: np.ndarray, labels: np.ndarray, hooks: Hooks, seed: int
) -> Pipeline:
    """A small deep map from the embedding to 2-D; a linear one cannot keep many classes apart."""
    points = measured["embedding"].transform(values)
    flat = TEmbedding(
        2, hidden_layers=_FLAT_LAYERS, standardize=False, learn_alpha=False, random_state=seed
    )
    steps = _with_neighbors(flat.fit(points, labels, hooks=hooks), points, labels, None).steps
    return Pipeline([("measured", measured["embedding"]), *steps])


def autofit(
    items: Items,
    choices: Choices,
    budget: Budget,
    progress: Progress,
    *,
    extra_images: Sequence[np.ndarray] = (),
    reused: ImageFeatures | None = None,
    keep_items: bool = True,
) -> tuple[Pipeline, Catalog]:
    """A pipeline from the items to labels, and its catalog. A spent `budget` leaves stages out."""
    fingerprints, labels = items.fingerprints(), items.labels
    held = split_off(items, fingerprints, choices.seed)
    train = items.labelled & ~held
    if not held.any():
        raise ValueError("Too few different items to hold any out for measuring. Add some.")
    if (choices.neighbors or 0) > train.sum():
        raise ValueError(f"--neighbors is more than the {train.sum()} items that are trained on.")
    steps, values, picked = [], items.values, {}
    if items.are_images:
        picked = {"image_size": "{}x{}".format(*items.values.shape[1:])}
    if items.are_images and choices.features == "patches":
        features, values = _fit_features(
            items, held, extra_images, choices, reused, budget, progress
        )
        steps.append(("features", features))
        picked |= describe(features)

    hooks = Hooks(progress, should_stop=budget.spent)
    n_classes = len(set(labels[train]))
    template = TEmbedding(
        choices.dimensions or int(np.clip(n_classes, 16, 128)),
        unlabeled=NO_LABEL,
        standardize=not items.are_images,
        schedule="pooled",
        random_state=choices.seed,
    )
    known, known_labels = values[train], labels[train]
    beta = choices.beta
    if choices.features == "conv":
        symmetry = pick_symmetry(known, known_labels, choices, budget, progress)
        template, beta = _network(symmetry, choices), beta or 0.0
        picked |= {"features": "conv", "symmetry": symmetry}
    if beta is None and picked.get("layers", 1) > 1:
        beta = round(scaled_beta(len(known)), 4)
    if beta is None:
        beta = _choose_beta(template, known, known_labels, hooks, choices.seed)
    embedding = clone(template.set_params(beta=beta)).fit(known, known_labels, hooks=hooks)
    if choices.features == "conv":
        picked["epochs"] = len(embedding.history_)
    measured = _with_neighbors(embedding, known, known_labels, choices.neighbors)
    held_out = accuracy_report(measured.predict(values[held]) == labels[held])
    flat_map = _flat_map(measured, known, known_labels, Hooks(progress), choices.seed)

    refitted = False
    if not budget.spent():
        final = clone(template).fit(values, labels, hooks=hooks)
        if refitted := final.stop_reason_ != "interrupted":
            embedding = final
    # The cache's path is nobody else's business.
    for fitted in (embedding, measured["embedding"]):
        fitted.set_params(checkpoint_dir=None)
    k = measured["neighbors"].n_neighbors_
    model = Pipeline([*steps, *_with_neighbors(embedding, values, labels, k).steps])
    report = {
        "items": len(items),
        "unlabelled": int((~items.labelled).sum()),
        "classes": n_classes,
        "picked": {**picked, "dimensions": template.n_components, "beta": beta, "neighbors": k},
        "held_out": held_out,
        "raw_knn": _raw_baseline(items, train, held),
        "seed": choices.seed,
        "refitted_on_everything": refitted,
        "cut_short": budget.cut_short,
    }
    thumbnails = items.thumbnails if keep_items else None
    catalog = Catalog(
        items.layout,
        report,
        flat_map,
        embedding.transform(values),
        labels,
        held,
        fingerprints,
        items.names if keep_items else None,
        np.frombuffer(b"".join(thumbnails), np.uint8) if thumbnails else None,
        np.cumsum([len(picture) for picture in thumbnails]) if thumbnails else None,
    )
    return model, catalog
