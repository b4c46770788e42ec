"""Each shown item's answer, from a map that never saw it, and the scores of those answers."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_regressor

from jtemb.classify.stored import has_target
from jtemb.classify.voting import Electorate
from jtemb.data.items import label_texts
from jtemb.model.scores import score_report
from jtemb.model.seeing import Seen, known_rows


def tolerance(errors: Any) -> float:
    """A value counts as a mistake past twice the mean error."""
    return 2 * float(np.nan_to_num(pd.Series(errors).mean()))


def answered(neighbors: Any, seen: Seen) -> tuple[pd.DataFrame, np.ndarray]:
    """Each item's answer and point. A stored one has those of the fold that held it out."""
    (items, table), stored, rows = seen, neighbors.items_, known_rows(neighbors, seen)
    folds = np.where(rows < 0, -1, stored["fold"][rows] if "fold" in stored else -1)
    held, points = folds >= 0, table["point"].copy()
    trained = (rows >= 0) & ~held & has_target(stored["target"][rows])
    if of_values := is_regressor(neighbors):
        own = np.where(items.labelled, items.labels, np.nan).astype(float)
    else:
        own = pd.Index(label_texts(neighbors.classes_)).get_indexer(label_texts(items.labels))
    answers = {"predicted": own, "probability": own * np.nan, "doubt": own * np.nan}
    if learned := neighbors.has_labels:
        answers = neighbors.answers(points, own)
    if learned and not of_values and not hasattr(neighbors, "kernel_"):
        answers["probability"] = neighbors.predict_proba(points).max(axis=1)
    for name in answers.keys() & stored.keys():
        answers[name][held] = stored[name][rows[held]]
    points[held], said = stored.get("unseen", stored["point"])[rows[held]], answers.pop("predicted")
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


def scores_of(neighbors: Any, items: pd.DataFrame, flat_voters: np.ndarray) -> dict[str, Any]:
    if not neighbors.has_labels:
        return {"model": None, "held_out": None}
    scored, (voters, _, targets) = (
        items[items["label"].notna() & ~items["trained"]],
        neighbors.labelled(),
    )
    if scored.empty:
        reported = getattr(neighbors, "report_", {}).get("held_out")
        return {"model": reported if items["trained"].any() else None, "held_out": None}
    flat, said = scored[["x", "y"]].to_numpy(), np.zeros(len(scored), targets.dtype)
    for fold, rows in scored.groupby("fold").indices.items():
        others = neighbors.items_["fold"][voters] != fold if fold >= 0 else slice(None)
        electorate = Electorate(flat_voters[others], targets[others])
        said[rows] = electorate.answers(flat[rows], [neighbors.n_neighbors_])[0]
    plain: Any = (lambda x: np.array(x, float)) if is_regressor(neighbors) else label_texts
    answers = {"model": scored["prediction"], "held_out": neighbors.named(said)}
    return {name: score_report(plain(x), plain(scored["label"])) for name, x in answers.items()}
