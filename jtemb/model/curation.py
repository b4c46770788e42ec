"""Which stored labels to check, and which items to label next."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans

from jtemb.classify.stored import Table, has_target, names_of
from jtemb.classify.voting import distinct_rows, probabilities
from jtemb.core.checks import check_count
from jtemb.embedding.spreading import by_angle
from jtemb.model.folds import stored_answers
from jtemb.model.identity import equal_rows, known_rows
from jtemb.model.inference import Embedded, embed_items
from jtemb.model.learning import with_answers
from jtemb.model.privacy import NO_ITEMS
from jtemb.model.steps import Model, ModelOrFile, opened
from jtemb.run.callbacks import note
from jtemb.run.neighbors import nearest_neighbors

_CANDIDATES_FOR_EACH = 5
_FEWEST_TO_DIFFER = 5


def _twins(table: Table) -> np.ndarray:
    """For each item the name of a near-duplicate, or ""."""
    names, twins = names_of(table), np.full(len(table["point"]), "", object)
    for members in pd.Series(names).groupby(table["duplicate"]).indices.values():
        if len(members) > 1:
            twins[members] = names[members[0]]
            twins[members[0]] = names[members[1]]
    return twins


def audit(model: ModelOrFile) -> pd.DataFrame:
    """The stored labels, the most suspect first, indexed by their rows among the stored items.

    `suggested` is the answer of a map that never saw the `item`, and `score` is its probability
    that the `label` is another. For values, it is the absolute error. `duplicate_of` names a
    near-duplicate. A model with no labels lists only the items that have one.
    """
    own = opened(model)
    if own.is_private:
        raise ValueError(f"{NO_ITEMS} It has no item to audit.")
    neighbors = with_answers(own)
    table, (rows, said, truth) = neighbors.items_, stored_answers(neighbors)
    if unanswered := np.sum(has_target(table["target"])) - len(rows):
        note(f"{unanswered:,} labels were never held out, and cannot be audited.")
    twins = _twins(table)
    if not neighbors.has_labels:
        rows = np.flatnonzero(twins != "")
    doubts = table.get("doubt", np.full(len(twins), np.nan))
    columns = {
        "item": names_of(table)[rows],
        "label": neighbors.labels()[rows],
        "suggested": neighbors.named(table.get("predicted", table["target"])[rows]),
        "score": abs(said - truth) if own.has_values else doubts[rows],
        "duplicate_of": twins[rows],
    }
    found = pd.DataFrame(columns, pd.Index(rows, name="row")).infer_objects()
    return found.sort_values("score", ascending=False, kind="stable")


def _doubt(model: Model, points: np.ndarray) -> np.ndarray:
    """How near the second class is to the first; for values, how much the neighbours differ."""
    neighbors, voters = model.neighbors, model.neighbors.stored_points()
    if model.has_values:
        count = min(max(neighbors.n_neighbors_, _FEWEST_TO_DIFFER), len(voters.points))
        _, found = voters.index.nearest(points, count)
        return np.asarray(voters.targets[found].std(axis=1))
    ranked = np.sort(probabilities(points, voters, neighbors.vote_), axis=1)
    return np.asarray(1 - ranked[:, -1] + ranked[:, -2])


def _nearest_each(centres: np.ndarray, places: np.ndarray) -> np.ndarray:
    """A different one of the `places` for each centre."""
    chosen: list[int] = []
    for nearest in nearest_neighbors(centres, places, len(centres))[1]:
        chosen.append(next(row for row in nearest if row not in chosen))
    return np.array(chosen)


def one_of_each_kind(points: np.ndarray, n: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows at the centres of clusters, the largest first, and the clusters' shares."""
    places = by_angle(points.astype(float))
    rows, _ = distinct_rows(places)
    clusters = KMeans(min(n, len(rows)), n_init=3, random_state=seed).fit(places[rows])
    shares = np.bincount(clusters.labels_, minlength=clusters.n_clusters) / len(rows)
    order = np.argsort(-shares, kind="stable")
    return rows[_nearest_each(clusters.cluster_centers_[order], places[rows])], shares[order]


def _lacking_labels(model: Model, embedded: Embedded) -> np.ndarray:
    """The rows of the items that have no label of the model's, in the data or as stored items."""
    neighbors, items = model.neighbors, embedded.items
    rows = known_rows(model, embedded)
    is_stored = (rows >= 0) & has_target(model.stored["target"][rows])
    is_stored |= equal_rows(embedded.points, neighbors.labelled().points) >= 0
    if is_stored.all():
        raise ValueError("The model already stores a label for each of these items.")
    has_label = items.labelled
    if not model.has_values:
        has_label = pd.Series(items.labels).isin(neighbors.classes_).to_numpy()
    if (is_stored | has_label).all():
        note("All of these items have labels, which are ignored here.")
        return np.flatnonzero(~is_stored)
    return np.flatnonzero(~is_stored & ~has_label)


def suggest(
    model: ModelOrFile, X: Any, n: int = 20, *, random_state: int = 0, **flags: Any
) -> pd.DataFrame:
    """The `n` items most worth labelling: one from each cluster of the most doubtful ones.

    Each has the model's guess and its doubt. Items that have a label of the model's, in `X` or as
    stored items, are passed over. A model with no labels gives the most typical item of each of `n`
    clusters, and its score is that cluster's share of the items.
    """
    check_count("n", n)
    own = opened(model)
    embedded = embed_items(own, X, flags=flags, with_sketches=True)
    points, index = embedded.points, embedded.items.index
    if not own.neighbors.has_labels:
        rows, shares = one_of_each_kind(points, n, random_state)
        return pd.DataFrame({"label": "", "score": shares}, index[rows])
    rows, doubt = _lacking_labels(own, embedded), _doubt(own, points)
    places = embedded.table.get("sketch", points).astype(float)
    rows = rows[distinct_rows(places[rows])[0]]
    rows = rows[np.argsort(-doubt[rows], kind="stable")][: _CANDIDATES_FOR_EACH * n]
    if len(rows) > n:
        clusters = KMeans(n, n_init=3, random_state=random_state)
        clusters.fit(places[rows], sample_weight=doubt[rows] + 1e-9)
        rows = rows[np.sort(_nearest_each(clusters.cluster_centers_, places[rows]))]
    said = own.neighbors.named(own.neighbors.answers(points[rows]).predicted)
    columns = {"value" if own.has_values else "label": said, "score": doubt[rows]}
    return pd.DataFrame(columns, index[rows]).infer_objects()
