"""What `fit` learns from items that an embedding never saw: its score, and its calibration."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from jtemb.app.scores import class_report, value_report
from jtemb.app.scouting import Choices
from jtemb.app.splitting import Split
from jtemb.data.images import LARGER_SIDE
from jtemb.data.items import DEFAULT_SIDE, NO_LABEL, Items
from jtemb.estimators.answers import Fold, enough_folds, out_of_fold
from jtemb.estimators.embedding import TEmbedding
from jtemb.estimators.neighbors import NeighborClassifier, NeighborRegressor
from jtemb.run.calibration import Trial
from jtemb.run.callbacks import Hooks
from jtemb.run.splits import stratified_folds
from jtemb.run.voting import is_skewed


def neighbors_for(items: Items, k: int | str = "auto", skewed: bool = False) -> Any:
    if items.has_values:
        return NeighborRegressor(k, random_state=0)
    return NeighborClassifier(k, unlabeled=NO_LABEL, balanced=skewed, random_state=0)


def _numbered(items: Items) -> np.ndarray:
    return items.targets if items.has_values else pd.factorize(items.labels, sort=True)[0]


def _raw(items: Items, choices: Choices) -> np.ndarray:
    """A backbone's large images are thinned, to about the size that others are read at."""
    values = items.values
    if choices.backbone and (side := np.sqrt(values[0, ..., 0].size)) > LARGER_SIDE:
        values = values[:, :: round(side / DEFAULT_SIDE), :: round(side / DEFAULT_SIDE)]
    return np.asarray(values.reshape(len(items), -1))


def measure(
    embedding: TEmbedding, items: Items, values: np.ndarray, split: Split, choices: Choices
) -> tuple[Any, Fold, dict[str, Any]]:
    """The neighbours of the part that the `embedding` was fitted on, its fold, and the report."""
    (held, groups, _), targets, codes = split, items.targets, _numbered(items)
    train = items.labelled & ~held
    known = (targets[train], None if groups is None else groups[train])
    skewed = not items.has_values and is_skewed(known[0])
    points, raw = embedding.transform(values), _raw(items, choices)
    measured = neighbors_for(items, choices.neighbors or "auto", skewed).fit(points[train], *known)
    measured.rows_ = np.flatnonzero(train)
    plain = neighbors_for(items, "auto", skewed).fit(raw[train], *known)
    said = {"held_out": measured.predict(points[held]), "raw_knn": plain.predict(raw[held])}
    report: dict[str, Any] = {"items": len(items), "unlabelled": int((~items.labelled).sum())}
    if items.has_values:
        report |= {name: value_report(one, targets[held]) for name, one in said.items()}
    else:
        truth = (targets[held], None if groups is None else groups[held])
        report |= {
            "classes": len(measured.classes_),
            **{name: class_report(one, *truth) for name, one in said.items()},
            "largest_class": float(np.bincount(codes[held]).max() / held.sum()),
            "skewed": skewed,
        }
    trial = Trial(points[train], codes[train], points[held], codes[held])
    return measured, (measured.rows_, np.flatnonzero(held), trial), report | {"seed": choices.seed}


def more_folds(
    template: TEmbedding,
    items: Items,
    values: np.ndarray,
    strata: np.ndarray,
    split: Split,
    seed: int,
    hooks: Hooks,
) -> list[Fold]:
    """If few items were held out, other fifths are too. A network is too slow to fit again."""
    if template.map:
        return []
    rows = np.flatnonzero(items.labelled & ~(split.held & split.given))
    rest, rng = np.flatnonzero(~split.held[rows]), np.random.default_rng(seed)
    within = None if split.groups is None else split.groups[rows[rest]]
    parts = stratified_folds(rng, strata[rows[rest]], within, 4)
    masks = [np.isin(np.arange(len(rows)), rest[part]) for part in parts]
    masks = enough_folds(masks, split.held.sum())
    return list(out_of_fold(template, values, rows, _numbered(items)[rows], masks, hooks))


def forget(model: Pipeline, kept: np.ndarray) -> None:
    """Number the model's rows as if there were only the `kept` ones. No other is stored."""
    numbers, familiarity = kept.cumsum() - 1, model.familiarity_
    model[-1].rows_, familiarity.references_ = (
        numbers[model[-1].rows_],
        numbers[familiarity.references_],
    )
    familiarity.sketches_ = familiarity.sketches_[kept]
