"""Which stored labels to check, and which items to label next."""

import copy
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_regressor
from sklearn.cluster import KMeans
from sklearn.exceptions import NotFittedError
from sklearn.metrics import pairwise_distances
from sklearn.pipeline import Pipeline

from jtemb.classify.neighbors import NOT_CALIBRATED, Neighbors
from jtemb.classify.stored import has_target
from jtemb.classify.voting import distinct_rows
from jtemb.core.checks import check_count
from jtemb.embedding.spreading import by_angle
from jtemb.model.answers import answer_all, answered, is_dear
from jtemb.model.duplicates import kept_together
from jtemb.model.seeing import equal_rows, names_of, opened, see, stored_rows
from jtemb.run.callbacks import note

_CANDIDATES_FOR_EACH = 5


def with_answers(model: Pipeline) -> Neighbors:
    """The last step or, if it has sketches but no out-of-fold answers, a copy that has both."""
    neighbors: Neighbors = model[-1]
    if "fold" in neighbors.items_ or not neighbors.has_labels:
        return neighbors
    if "sketch" not in neighbors.items_ or is_dear(model[-2]):
        raise NotFittedError(NOT_CALIBRATED)
    neighbors, embedding = copy.deepcopy(neighbors), model[-2].as_picked()
    table, familiarity = neighbors.items_, neighbors.familiarity_
    if familiarity.components_ is not None and embedding.standardize in (True, "auto"):
        embedding.set_params(standardize=False)
    numbers = table["sketch"][:, :-1] * np.float32(np.median(familiarity.scale_ / model[-2].scale_))
    table |= kept_together(numbers, table["target"])
    neighbors.calibrate(answer_all(embedding, neighbors, numbers, 0).trials, familiarity)
    return neighbors


def audit(model: Any) -> pd.DataFrame:
    """The stored labels, the most suspect first, indexed by their rows among the stored items.

    `suggested` is the answer of a map that never saw the `item`, and `score` is its probability
    that the `label` is another. For values, it is the absolute error. `duplicate_of` names a
    near-duplicate. A model with no labels lists only the items that have one.
    """
    neighbors = with_answers(opened(model))
    table, (rows, said, truth) = neighbors.items_, answered(neighbors)
    if unanswered := np.sum(has_target(table["target"])) - len(rows):
        note(f"{unanswered:,} labels were never held out, and cannot be audited.")
    names, twins = names_of(table), np.full(len(table["copy"]), "", object)
    for members in pd.Series(table["copy"]).groupby(table["copy"]).indices.values():
        if len(members) > 1:
            twins[members] = names[members[(members == members[0]).astype(int)]]
    rows = rows if neighbors.has_labels else np.flatnonzero(twins != "")
    doubts = table.get("doubt", np.full(len(names), np.nan))
    columns = {
        "item": names[rows],
        "label": neighbors.labels()[rows],
        "suggested": neighbors.named(table.get("predicted", table["target"])[rows]),
        "score": abs(said - truth) if is_regressor(neighbors) else doubts[rows],
        "duplicate_of": twins[rows],
    }
    found = pd.DataFrame(columns, pd.Index(rows, name="row")).infer_objects()
    return found.sort_values("score", ascending=False, kind="stable")


def _doubt(neighbors: Any, points: np.ndarray) -> np.ndarray:
    """How near the second class is to the first; for values, how much the neighbours differ."""
    if is_regressor(neighbors):
        count = min(max(neighbors.n_neighbors_, 5), len(neighbors.labelled()[0]))
        return np.asarray(neighbors.items_["target"][neighbors.kneighbors(points, count)[1]].std(1))
    ranked = np.sort(neighbors.predict_proba(points), axis=1)
    return np.asarray(1 - ranked[:, -1] + ranked[:, -2])


def _nearest_each(centres: np.ndarray, places: np.ndarray) -> np.ndarray:
    """A different one of the `places` for each centre."""
    gaps, chosen = pairwise_distances(centres, places), []
    for gap in gaps:
        chosen.append(gap.argmin())
        gaps[:, chosen[-1]] = np.inf
    return np.array(chosen)


def one_of_each_kind(points: np.ndarray, n: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows at the centres of clusters, the largest first, and the clusters' shares."""
    places = by_angle(points.astype(float))
    rows = distinct_rows(places)[0]
    clusters = KMeans(min(n, len(rows)), n_init=3, random_state=seed).fit(places[rows])
    shares = np.bincount(clusters.labels_, minlength=clusters.n_clusters) / len(rows)
    order = np.argsort(-shares, kind="stable")
    return rows[_nearest_each(clusters.cluster_centers_[order], places[rows])], shares[order]


def suggest(
    model: Any, X: Any, n: int = 20, *, random_state: int = 0, **flags: Any
) -> pd.DataFrame:
    """The `n` items most worth labelling: one from each cluster of the most doubtful ones.

    Each has the model's guess and its doubt. Items that have a label of the model's, in `X` or as
    stored items, are passed over. A model with no labels gives the most typical item of each of `n`
    clusters, and its score is that cluster's share of the items.
    """
    check_count("n", n)
    model = opened(model)
    (items, table), neighbors = (seen := see(model, X, needs="sketch", flags=flags)), model[-1]
    if not neighbors.has_labels:
        rows, shares = one_of_each_kind(table["point"], n, random_state)
        return pd.DataFrame({"label": "", "score": shares}, items.index[rows])
    stored, points, (_, known, _) = neighbors.items_, table["point"], neighbors.labelled()
    rows = stored_rows(neighbors, seen)
    new = (equal_rows(points, {"point": known}) < 0) & ~(
        (rows >= 0) & has_target(stored["target"][rows])
    )
    if not new.any():
        raise ValueError("The model already stores a label for each of these items.")
    named = (
        items.labelled
        if is_regressor(neighbors)
        else pd.Series(items.labels).isin(neighbors.classes_).to_numpy()
    )
    if (new & ~named).any():
        new &= ~named
    else:
        note("All of these items have labels, which are ignored here.")
    places, doubt = table.get("sketch", points).astype(float), _doubt(neighbors, points)
    rows = np.flatnonzero(new)[distinct_rows(places[new])[0]]
    rows = rows[np.argsort(-doubt[rows], kind="stable")][: _CANDIDATES_FOR_EACH * n]
    if len(rows) > n:
        clusters = KMeans(n, n_init=3, random_state=random_state)
        clusters.fit(places[rows], sample_weight=doubt[rows] + 1e-9)
        rows = rows[np.sort(_nearest_each(clusters.cluster_centers_, places[rows]))]
    said = {"value" if is_regressor(neighbors) else "label": neighbors.predict(points[rows])}
    return pd.DataFrame({**said, "score": doubt[rows]}, items.index[rows])
