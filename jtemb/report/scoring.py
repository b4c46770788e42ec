"""Each shown item's answer, from a map that never saw it, and the scores of those answers."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_regressor

from jtemb.classify.neighbors import Neighbors
from jtemb.classify.stored import has_target, out_of_fold_points
from jtemb.classify.voting import knn_answers
from jtemb.model.identity import known_rows
from jtemb.model.inference import Embedded
from jtemb.model.scores import score_report
from jtemb.model.steps import Model
from jtemb.reading.items import label_texts


def tolerance(errors: Any) -> float:
    """A value counts as a mistake past twice the mean error."""
    return 2 * float(np.nan_to_num(pd.Series(errors).mean()))


def answered(model: Model, embedded: Embedded) -> tuple[pd.DataFrame, np.ndarray]:
    """Each item's answer and point. A stored one has those of the fold that held it out."""
    items, neighbors, stored = embedded.items, model.neighbors, model.stored
    rows = known_rows(model, embedded)
    folds = np.where(rows < 0, -1, stored["fold"][rows] if "fold" in stored else -1)
    held, points = folds >= 0, embedded.points.copy()
    trained = (rows >= 0) & ~held & has_target(stored["target"][rows])
    if of_values := is_regressor(neighbors):
        own = np.where(items.labelled, items.labels, np.nan).astype(float)
    else:
        own = pd.Index(label_texts(neighbors.classes_)).get_indexer(label_texts(items.labels))
    answers = {"predicted": own, "probability": own * np.nan, "doubt": own * np.nan}
    if neighbors.has_labels:
        given = neighbors.answers(points, own)._asdict()
        answers = {name: given[name] for name in answers}
        if neighbors.vote_.kernel is None:
            answers["doubt"] = np.full(len(own), np.nan)
    for name in answers.keys() & stored.keys():
        answers[name][held] = stored[name][rows[held]]
    points[held], said = out_of_fold_points(stored)[rows[held]], answers.pop("predicted")
    wrong, sure = items.labelled & (said != own), answers["probability"]
    if of_values:
        answers["doubt"] = abs(said - own)
        wrong &= answers["doubt"] > tolerance(answers["doubt"])
    else:
        changed = held & (own != stored["target"][rows])
        answers["doubt"][changed] = np.where(wrong, sure, 1 - sure)[changed]
        answers["doubt"][trained | ~items.labelled] = np.nan
    labels = {
        "label": pd.Series(items.labels).where(items.labelled),
        "prediction": neighbors.named(said),
    }
    marks = {"wrong": wrong, "trained": trained, "stored": rows, "fold": folds}
    return pd.DataFrame(labels | answers | marks).infer_objects(), points


def scores_of(neighbors: Neighbors, items: pd.DataFrame, flat_voters: np.ndarray) -> dict[str, Any]:
    if not neighbors.has_labels:
        return {"model": None, "held_out": None}
    scored, (voters, _, targets) = (
        items[items["label"].notna() & ~items["trained"]],
        neighbors.labelled(),
    )
    if scored.empty:
        reported = neighbors.report_.get("held_out")
        return {"model": reported if items["trained"].any() else None, "held_out": None}
    flat, said = scored[["x", "y"]].to_numpy(), np.zeros(len(scored), targets.dtype)
    for fold, rows in scored.groupby("fold").indices.items():
        others = neighbors.items_["fold"][voters] != fold if fold >= 0 else slice(None)
        k = min(neighbors.n_neighbors_, len(targets[others]))
        (said[rows],) = knn_answers(flat[rows], flat_voters[others], targets[others], [k])
    plain: Any = (lambda x: np.array(x, float)) if is_regressor(neighbors) else label_texts
    answers = {"model": scored["prediction"], "held_out": neighbors.named(said)}
    return {name: score_report(plain(x), plain(scored["label"])) for name, x in answers.items()}
