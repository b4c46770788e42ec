"""Making a model's data better: which labels to check, which items to label, and storing more."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances
from sklearn.pipeline import Pipeline

from jtemb.core.checks import check_count
from jtemb.estimators.answers import (
    Fold,
    Seen,
    check_pipeline,
    familiarity_of,
    features_of,
    has_values,
    is_calibrated,
    out_of_fold,
    see,
    stored_targets,
)
from jtemb.estimators.inputs import make_key
from jtemb.estimators.neighbors import NeighborRegressor
from jtemb.run.calibration import fit_kernel, kernel_shares, spread
from jtemb.run.splits import host_generator, stratified_folds
from jtemb.run.voting import distinct_rows

_CANDIDATES_FOR_EACH = 5
_DISTRUSTED = 0.9


def _unseen_folds(model: Pipeline, random_state: Any, trusted: Any = None) -> list[Fold]:
    """The model's embedding, fitted five times on the sketches of four fifths of its items."""
    familiarity, template = familiarity_of(model), clone(model[-2])
    if template.map:
        raise ValueError(
            "An audit fits the map five times on fixed features, and this model learns its own. "
            "Fit one with patch features or a backbone, and audit that."
        )
    if familiarity.components_ is not None and template.standardize in (True, "auto"):
        template.set_params(standardize=False)
    sketches = familiarity.sketches_[:, :-1].astype(np.float32) * familiarity.unit_
    targets, rng = stored_targets(model), host_generator(make_key(random_state))
    masks = stratified_folds(rng, np.zeros(len(targets)) if has_values(model) else targets, None)
    if not (
        folds := list(
            out_of_fold(template, sketches, model[-1].rows_, targets, masks, None, trusted)
        )
    ):
        raise ValueError("There are too few labelled items to audit.")
    return folds


def _doubts(fold: Fold, classes: np.ndarray, width: float, alpha: float) -> pd.DataFrame:
    _, held, (known, known_labels, points, labels) = fold
    shares = kernel_shares(points, known, known_labels, width * spread(known), alpha)
    shares = np.pad(shares, [(0, 0), (0, len(classes) - shares.shape[1])])
    doubt = 1 - shares[np.arange(len(held)), labels]
    suggested = classes[shares.argmax(axis=1)]
    return pd.DataFrame({"label": classes[labels], "suggested": suggested, "score": doubt}, held)


def _scored(folds: list[Fold], classes: np.ndarray) -> pd.DataFrame:
    kernel = fit_kernel([trial for *_, trial in folds])
    return pd.concat(_doubts(fold, classes, *kernel) for fold in folds)


def _errors(fold: Fold) -> pd.DataFrame:
    _, held, (known, known_values, points, values) = fold
    said = NeighborRegressor(random_state=0).fit(known, known_values).predict(points)
    return pd.DataFrame({"label": values, "suggested": said, "score": abs(said - values)}, held)


def audit(model: Pipeline, *, random_state: Any = 0) -> pd.DataFrame:
    """A calibrated pipeline's stored labels, the most suspect first, indexed by their rows in X.

    `suggested` is what a model that never saw the `label` says, and `score` is that model's
    probability that the label is another. For values, it is the absolute error.
    """
    check_pipeline(model)
    folds = _unseen_folds(model, random_state)
    if has_values(model):
        table = pd.concat(map(_errors, folds))
    else:
        table = _scored(folds, model[-1].classes_)
        # Wrong labels blur the map, so it is fitted again without the likeliest of them.
        bar = table.groupby("label")["score"].transform("median").clip(lower=_DISTRUSTED)
        trusted = ~np.isin(model[-1].rows_, table.index[table["score"] > bar])
        if not trusted.all():
            again = _scored(_unseen_folds(model, random_state, trusted), model[-1].classes_)
            again["score"] = (again["score"] + table["score"].reindex(again.index)) / 2
            table = pd.concat([again, table.drop(again.index)])
    table = table.sort_index().rename_axis("row")
    return table.sort_values("score", ascending=False, kind="stable")


def _doubt(model: Pipeline, seen: Seen) -> np.ndarray:
    """How near the second class is to the first; for values, how much the neighbours differ."""
    neighbors = model[-1]
    if has_values(model):
        count = min(max(neighbors.n_neighbors_, 5), len(neighbors.rows_))
        found = np.searchsorted(neighbors.rows_, neighbors.kneighbors(seen.points, count)[1])
        return np.asarray(neighbors.values_[found].std(axis=1))
    ranked = np.sort(neighbors.predict_proba(seen.points, calibrated=True), axis=1)
    return np.asarray(1 - ranked[:, -1] + ranked[:, -2])


def worth_labelling(model: Pipeline, seen: Seen, n: int, seed: int) -> pd.DataFrame:
    """One item from each of `n` clusters of the most doubtful ones."""
    check_count("n", n)
    assert seen.sketches is not None
    doubt, rows = _doubt(model, seen), distinct_rows(seen.sketches)[0]
    rows = rows[np.argsort(-doubt[rows], kind="stable")][: _CANDIDATES_FOR_EACH * n]
    if len(rows) > n:
        places, weights = seen.sketches[rows, :-1].astype(float), doubt[rows] + 1e-9
        clusters = KMeans(n, n_init=3, random_state=seed).fit(places, sample_weight=weights)
        gaps, chosen = pairwise_distances(clusters.cluster_centers_, places), []
        for gap in gaps:
            chosen.append(gap.argmin())
            gaps[:, chosen[-1]] = np.inf
        rows = rows[np.sort(chosen)]
    said = {"value" if has_values(model) else "label": model[-1].predict(seen.points[rows])}
    return pd.DataFrame({**said, "score": doubt[rows]}, rows).rename_axis("row")


def suggest(model: Pipeline, X: Any, n: int = 20, *, random_state: int = 0) -> pd.DataFrame:
    """The `n` rows of unlabelled `X` most worth labelling, with the model's guess and doubt."""
    check_pipeline(model)
    familiarity_of(model)
    return worth_labelling(model, see(model, features_of(model, X)), n, random_state)


def store(model: Pipeline, seen: Seen, y: Any, first_row: int | None = None) -> None:
    neighbors, before = model[-1], len(model[-1].rows_)
    if seen.sketches is None or not is_calibrated(model):
        neighbors.add(seen.points, y, first_row=first_row)
        return
    first_row = len(model.familiarity_.sketches_)
    neighbors.add(seen.points, y, first_row=first_row)
    model.familiarity_.add(seen.sketches, neighbors.rows_[before:] - first_row)


def add(model: Pipeline, X: Any, y: Any) -> Pipeline:
    """Store more labelled items, of old classes or new ones, with no refit. Returns the model."""
    check_pipeline(model)
    if hasattr(model, "catalog_"):
        raise ValueError("This model keeps its items' names and pictures too. Use `jtemb add`.")
    store(model, see(model, features_of(model, X)), y)
    return model
