"""How well a model did, and what to say when that is poor."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtri
from sklearn.metrics import mean_absolute_error, r2_score

from jtemb.classify.stored import has_target
from jtemb.classify.voting import (
    Electorate,
    are_classes,
    is_skewed,
    marks,
    plain_trials,
    vote_in_trials,
)
from jtemb.data.items import Items
from jtemb.data.splits import N_FOLDS
from jtemb.model.answers import answered, comparable, groups_of

_RAW_SIDE = 64
_Z = float(ndtri(0.975))


def accuracy_report(correct: np.ndarray, groups: np.ndarray | None = None) -> dict[str, Any]:
    """The accuracy with its 95% Wilson interval. The items of a group count as one draw."""
    share, n = float(correct.mean()), len(correct if groups is None else np.unique(groups))
    centre = share + _Z**2 / (2 * n)
    reach = _Z * np.sqrt(share * (1 - share) / n + (_Z / n / 2) ** 2)
    low, high = (float((centre + side * reach) / (1 + _Z**2 / n)) for side in (-1, 1))
    bounds = [max(0.0, min(low, share)), min(1.0, max(high, share))]
    return {"accuracy": share, "interval": bounds, "n": len(correct)}


def score_report(said: np.ndarray, truth: np.ndarray, groups: Any = None) -> dict[str, Any]:
    """For floats, R² and the mean error. For labels, the accuracy and each class's recall.

    The balanced accuracy is the recalls' mean. Out of fold, which is when there are `groups`, it
    leaves out any class of one item, which no fit can have learned.
    """
    if truth.dtype.kind == "f":
        r2 = r2_score(truth, said) if np.ptp(truth) else 0.0
        return {"r2": r2, "mean_absolute_error": mean_absolute_error(truth, said), "n": len(truth)}
    by_class = pd.Series(said == truth).groupby(truth)
    recalls, learnable = by_class.mean(), (by_class.size() > 1) | (groups is None)
    return {
        **accuracy_report(said == truth, groups),
        "balanced_accuracy": float(recalls[learnable | (not learnable.any())].mean()),
        "recall": recalls.to_dict(),
    }


def _raw_rows(raw: Any) -> list[np.ndarray]:
    """For plain k-NN: thinned pixels, or rows with their numbers standardised and as they are."""
    if sparse.issparse(raw):
        raw = raw.toarray()
    if raw.ndim > 2:
        step = max(1, round(np.sqrt(raw.shape[1] * raw.shape[2]) / _RAW_SIDE))
        return [raw[:, ::step, ::step].reshape(len(raw), -1)]
    is_mark = np.isin(raw, (0, 1)).all(axis=0) | (raw == raw[0]).all(axis=0)
    return [raw / np.where(is_mark, 1, raw.std(axis=0)), raw]


def fit_scores(model: Any, whole: Items, raw: Any) -> dict[str, Any]:
    """The model's figures and the baselines': on the test folder, or else out of fold."""
    neighbors = model[-1]
    table, (rows, said, truth) = neighbors.items_, answered(neighbors)
    targets, groups, known = table["target"], groups_of(table), has_target(table["target"])
    skewed, baselines = are_classes(targets) and is_skewed(targets[known]), []
    folds = np.where(known & (table["fold"] < 0), N_FOLDS, table["fold"])
    for values in _raw_rows(raw):
        trials = plain_trials(values, folds)[: table["fold"].max() + 1]
        held, (k, plain) = (
            np.hstack([x.held for x in trials]),
            vote_in_trials(trials, targets, skewed),
        )
        baselines.append((marks(plain, targets, held, skewed).sum(), k, plain))
    _, k, plain = max(baselines, key=lambda baseline: baseline[0])
    plainly = (comparable(neighbors, plain), comparable(neighbors, targets[held]), groups[held])
    scores = {
        "held_out": score_report(said, truth, groups[rows]),
        "raw_knn": score_report(*plainly),
    }
    if whole.tested is not None and (tested := whole.tested & whole.labelled).any():
        test, scores["out_of_fold"] = whole.subset(tested), scores["held_out"]
        grown = test.enlarge and model[0].layout_["shape"] != test.layout["shape"]
        points = model[:-1].transform(test.enlarge(test.names) if test.enlarge and grown else test)
        plain = Electorate(values[known], targets[known]).answers(_raw_rows(test.values)[0], [k])[0]
        truth = test.labels.astype(float) if test.has_values else test.labels
        for name, said in (
            ("held_out", neighbors.answers(points)["predicted"]),
            ("raw_knn", plain),
        ):
            scores[name] = score_report(comparable(neighbors, said), truth)
    if not are_classes(targets):
        return scores
    largest = float(np.unique(truth, return_counts=True)[1].max() / len(truth))
    return {
        "classes": len(neighbors.classes_),
        **scores,
        "largest_class": largest,
        "skewed": skewed,
    }


def advice(report: dict[str, Any]) -> list[str]:
    """What to try, if a fit's model is no better than a baseline that still makes mistakes."""
    if "held_out" not in report:
        return []
    if "r2" in report["held_out"]:
        useless = report["held_out"]["r2"] <= 0
        return ["This model is no better than always giving the mean value."] * useless
    key = "balanced_accuracy" if report["skewed"] else "accuracy"
    score, raw = report["held_out"][key], report["raw_knn"][key]
    guess = 1 / len(report["held_out"]["recall"]) if report["skewed"] else report["largest_class"]
    lowest = score if report["skewed"] else report["held_out"]["interval"][0]
    if score < 1 and lowest <= guess:
        return [
            "This model is not clearly better than always naming the largest class. Check the "
            "labels, and that the data can show them; then add items."
        ]
    if score <= raw < 1:
        remedy = "more items, or more columns that bear on the label"
        if "image_size" in report["picked"]:
            remedy = (
                "more images, a larger --image-size, --backbone, or --features conv with thousands"
            )
        return [f"This model is no better than k-NN on the raw data. Try {remedy}."]
    return []
