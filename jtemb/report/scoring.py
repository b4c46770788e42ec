"""Each shown item's answer, from a map that never saw it, and the scores of those answers."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_regressor

from jtemb.classify.answers import answer
from jtemb.classify.neighbors import Neighbors
from jtemb.classify.stored import has_target, out_of_fold_points
from jtemb.classify.voting import StoredPoints, knn_answers
from jtemb.model.scores import score_report
from jtemb.reading.items import Items, label_texts
from jtemb.report.reasons import polls


def tolerance(errors: Any) -> float:
    """A value counts as a mistake past twice the mean error."""
    return 2 * float(np.nan_to_num(pd.Series(errors).mean()))


def with_stored_labels(items: Items, neighbors: Neighbors, rows: np.ndarray) -> Items:
    """An item with no label takes the one that the model stores for it, in its row of `rows`."""
    lacking = ~items.labelled & (rows >= 0)
    return replace(items, labels=np.where(lacking, neighbors.labels()[rows], items.labels))


def _doubts(
    neighbors: Neighbors, rows: np.ndarray, points: np.ndarray, own: np.ndarray
) -> np.ndarray:
    """For stored items that now have other labels, `own`: their folds' doubt in those."""
    doubts, targets = np.zeros(len(rows)), neighbors.items_["target"]
    for poll in polls(neighbors, rows, points):
        found = answer(poll.queries, poll.stored(targets[poll.voters]), poll.vote, own[poll.asked])
        doubts[poll.asked] = found.doubt
    return doubts


def answered(
    neighbors: Neighbors, items: Items, rows: np.ndarray, points: np.ndarray
) -> tuple[pd.DataFrame, np.ndarray]:
    """Each item's answer and point. A stored one has those of the fold that held it out.

    `rows` are the items' rows among the stored ones, or -1.
    """
    stored = neighbors.items_
    folds = np.where(rows < 0, -1, stored["fold"][rows] if "fold" in stored else -1)
    held, points = folds >= 0, points.copy()
    trained = (rows >= 0) & ~held & has_target(stored["target"][rows])
    if of_values := is_regressor(neighbors):
        own = np.where(items.labelled, items.labels, np.nan).astype(float)
    else:
        own = pd.Index(label_texts(neighbors.classes_)).get_indexer(label_texts(items.labels))
    answers = {"predicted": own, "probability": own * np.nan, "doubt": own * np.nan}
    if neighbors.has_labels:
        given = neighbors.answers(points, own)._asdict()
        answers = {name: given[name] for name in answers}
    for name in answers.keys() & stored.keys():
        answers[name][held] = stored[name][rows[held]]
    points[held], said = out_of_fold_points(stored)[rows[held]], answers.pop("predicted")
    wrong = items.labelled & (said != own)
    if of_values:
        answers["doubt"] = abs(said - own)
        wrong &= answers["doubt"] > tolerance(answers["doubt"])
    else:
        if (changed := held & (own != stored["target"][rows])).any():
            doubts = _doubts(neighbors, rows[changed], points[changed], own[changed])
            answers["doubt"][changed] = doubts
        # A map that was trained on a label, and agrees with it, tells nothing of it.
        answers["doubt"][(trained & ~wrong) | ~items.labelled] = np.nan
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
        (said[rows],) = knn_answers(
            flat[rows], StoredPoints(flat_voters[others], targets[others]), [k]
        )
    plain: Any = (lambda x: np.array(x, float)) if is_regressor(neighbors) else label_texts
    answers = {"model": scored["prediction"], "held_out": neighbors.named(said)}
    return {name: score_report(plain(x), plain(scored["label"])) for name, x in answers.items()}
