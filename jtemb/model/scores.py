"""How well a model did, and what to say when that is poor."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.special import ndtri
from sklearn.metrics import mean_absolute_error, r2_score

from jtemb.classify.choosing import Chosen, choose, is_skewed
from jtemb.classify.cross_fit import (
    BestK,
    Fold,
    best_k,
    cross_fit,
    fold_numbers,
    held_rows,
    thinned,
)
from jtemb.classify.neighbors import Neighbors
from jtemb.classify.stored import Table, has_target, names_of
from jtemb.classify.voting import StoredPoints, knn_answers
from jtemb.data.splits import N_FOLDS
from jtemb.embedding.estimator import TEmbedding
from jtemb.model.candidates import Request
from jtemb.model.folds import comparable, groups_of, stored_answers
from jtemb.model.steps import Model
from jtemb.reading.items import Items
from jtemb.run import scratch
from jtemb.run.rows import Matrix, Rows, column_moments

_MOST_HELD, _MOST_HELD_FOR_LDA = 10_000, 2000
_RAW_PAIRS, _RAW_PIXELS, _RAW_SIDES = 2**28, 2**23, (12, 64)
_WORST_VALUES = 64
_Z = float(ndtri(0.975))


def accuracy_report(correct: np.ndarray, groups: np.ndarray | None = None) -> dict[str, Any]:
    """The accuracy with its 95% Wilson interval. The items of a group count as one draw."""
    share, n = float(correct.mean()), len(correct if groups is None else np.unique(groups))
    centre = share + _Z**2 / (2 * n)
    reach = _Z * np.sqrt(share * (1 - share) / n + (_Z / n / 2) ** 2)
    low, high = (float((centre + side * reach) / (1 + _Z**2 / n)) for side in (-1, 1))
    bounds = [max(0.0, min(low, share)), min(1.0, max(high, share))]
    return {"accuracy": share, "interval": bounds, "n": len(correct)}


def score_report(
    said: np.ndarray, truth: np.ndarray, groups: np.ndarray | None = None
) -> dict[str, Any]:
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


def evaluation(
    names: np.ndarray, said: np.ndarray, truth: np.ndarray, groups: np.ndarray | None
) -> dict[str, Any]:
    report = score_report(said, truth, groups)
    if "r2" in report:
        wrong = np.argsort(-abs(said - truth), kind="stable")[:_WORST_VALUES]
        said = np.array([float(f"{value:.6g}") for value in said])
    else:
        wrong, classes = np.flatnonzero(said != truth), sorted({*said, *truth})
        counts = pd.crosstab(truth, said).reindex(index=classes, columns=classes, fill_value=0)
        report["per_class"] = {x: accuracy_report(said[truth == x] == x) for x in report["recall"]}
        report |= {"classes": classes, "confusion": counts.to_numpy().tolist()}
    columns = {"name": names[wrong], "label": truth[wrong], "predicted": said[wrong]}
    return report | {"mistakes": pd.DataFrame(columns).to_dict("records")}


def stored_evaluation(neighbors: Neighbors) -> dict[str, Any]:
    """Of the stored items' out-of-fold answers."""
    (rows, said, truth), stored = stored_answers(neighbors), neighbors.items_
    return evaluation(names_of(stored)[rows], said, truth, groups_of(stored)[rows])


def _thinned_pixels(images: np.ndarray, n_stored: int) -> np.ndarray:
    """The more images are stored, the fewer of their pixels are compared."""
    height, width = images.shape[1:3]
    side = np.clip(np.sqrt(_RAW_PIXELS / n_stored), *_RAW_SIDES)
    step = max(1, round(np.sqrt(height * width) / side))
    parts = [
        part[:, ::step, ::step].reshape(len(part), -1).copy() for part in scratch.blocks(images)
    ]
    return np.vstack(parts)


def _raw_rows(raw: Matrix) -> Iterator[np.ndarray]:
    """For plain k-NN: thinned pixels, or rows with their numbers standardised and as they are."""
    if raw.ndim > 2:
        yield _thinned_pixels(raw, len(raw))
        return
    rows = Rows.of(raw)
    mean, variance = column_moments(rows)
    is_mark = np.all([np.isin(block, (0, 1)).all(axis=0) for _, block in rows.blocks()], axis=0)
    each = np.where(is_mark | (variance == 0), 1, variance**0.5)
    together = np.full_like(each, variance.mean() ** 0.5)
    for scale in (each, together):
        yield Rows.of(raw, mean, scale).read()


def _plain_knn(table: Table, raw: Matrix) -> BestK:
    """k-NN's answers on the better form of the raw rows, over the model's own folds."""
    targets = table["target"]
    # Items that were never held out vote in every fold.
    folds = np.where(has_target(targets) & (table["fold"] < 0), N_FOLDS, table["fold"])
    most = int(np.clip(_RAW_PAIRS // len(targets), _MOST_HELD_FOR_LDA, _MOST_HELD))
    numbers, found = fold_numbers(table["fold"], most), []
    for rows in _raw_rows(raw):
        held_out = thinned(cross_fit(None, Chosen(rows), targets, folds, numbers), most)
        found.append(best_k(held_out, targets, is_skewed(targets)))
    return choose(found, lambda one: one.scores)


def _test_score(neighbors: Neighbors, said: np.ndarray, test: Items) -> dict[str, Any]:
    truth = test.labels.astype(float) if test.has_values else test.labels
    return score_report(comparable(neighbors, said), truth)


def _plain_on_test_folder(
    neighbors: Neighbors, test: Items, raw: np.ndarray, k: int
) -> dict[str, Any]:
    voters = neighbors.labelled()
    new, known = (_thinned_pixels(images, len(raw)) for images in (test.values, raw))
    (said,) = knn_answers(new, StoredPoints(known[voters.rows], voters.targets), [k])
    return _test_score(neighbors, said, test)


def on_test_folder(model: Model, test: Items) -> dict[str, Any]:
    data: object = test
    if test.enlarge and model.pipeline[0].layout_["shape"] != test.layout["shape"]:
        data = test.enlarge(test.names)
    said = model.neighbors.answers(model.pipeline[:-1].transform(data)).predicted
    return _test_score(model.neighbors, said, test)


def fit_scores(model: Model, test: Items | None, raw: Matrix) -> dict[str, Any]:
    """The model's figures and the baselines': on the `test` folder, or else out of fold."""
    neighbors, targets, groups = model.neighbors, model.stored["target"], groups_of(model.stored)
    rows, said, truth = stored_answers(neighbors)
    plain = _plain_knn(model.stored, raw)
    plain_said, plain_truth = (comparable(neighbors, x) for x in (plain.said, targets[plain.rows]))
    scores = {
        "held_out": score_report(said, truth, groups[rows]),
        "raw_knn": score_report(plain_said, plain_truth, groups[plain.rows]),
    }
    if test is not None:
        scores["out_of_fold"] = scores["held_out"]
        scores["raw_knn"] = _plain_on_test_folder(neighbors, test, raw, plain.k)
        truth = test.labels
    if model.has_values:
        return scores
    _, sizes = np.unique(truth, return_counts=True)
    return {
        "classes": len(neighbors.classes_),
        **scores,
        "largest_class": float(sizes.max() / len(truth)),
        "skewed": is_skewed(targets),
    }


def lda_folds(
    request: Request, rows: Chosen[Matrix], targets: np.ndarray, folds: np.ndarray
) -> list[Fold]:
    lda = TEmbedding(objective="lda", standardize=request.linear_scaling, random_state=request.seed)
    return cross_fit(lda, rows, targets, folds, fold_numbers(folds, _MOST_HELD_FOR_LDA))


def lda_score(neighbors: Neighbors, folds: Sequence[Fold]) -> dict[str, Any] | None:
    """Shrinkage LDA on the model's own features, out of fold: the likeliest of Gaussian classes."""
    if not folds:
        return None
    targets, said = neighbors.items_["target"], []
    for fold in folds:
        by_class = pd.DataFrame(fold.train_points).groupby(targets[fold.train])
        means, sizes = by_class.mean(), by_class.size().to_numpy()
        costs = cdist(fold.held_points, means, "sqeuclidean") / 2 - np.log(sizes)
        said.append(means.index[costs.argmin(axis=1)])
    rows = held_rows(folds)
    answers, truth = (comparable(neighbors, x) for x in (np.concatenate(said), targets[rows]))
    return score_report(answers, truth, groups_of(neighbors.items_)[rows])


def advice(report: dict[str, Any]) -> list[str]:
    """What to try, if a fit's model is no better than a baseline that still makes mistakes."""
    if "held_out" not in report:
        return []
    if "r2" in report["held_out"]:
        is_useless = report["held_out"]["r2"] <= 0
        return ["This model is no better than always giving the mean value."] if is_useless else []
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
