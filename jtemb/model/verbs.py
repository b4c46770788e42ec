"""The verbs that ask a model about data: `assess`, `explain`, `embed`, `evaluate` and `search`.

Each takes a model or its file, whatever `jtemb.read` takes or gives, and the flags for reading.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jtemb.classify.calibration import spread
from jtemb.classify.stored import names_of
from jtemb.classify.voting import weights_of
from jtemb.core.checks import check_count, check_number
from jtemb.embedding.recipes import recipe_of
from jtemb.model.folds import comparable
from jtemb.model.identity import known_rows
from jtemb.model.inference import embed_items, strangeness
from jtemb.model.learning import stored_features, with_answers
from jtemb.model.privacy import NO_ITEMS
from jtemb.model.scores import evaluation, stored_evaluation
from jtemb.model.steps import Model, ModelOrFile, opened
from jtemb.reading.items import Items, label_texts
from jtemb.run.callbacks import note
from jtemb.run.neighbors import nearest_neighbors
from jtemb.run.rows import Rows

_KEEP = 0.8


def assess(model: ModelOrFile, X: Any, **flags: Any) -> pd.DataFrame:
    """A row for each item: the likeliest `label` and its `probability`, or else the `value`.

    A value's 90% interval runs from `low` to `high`. `unfamiliar` is whether `strangeness` is over
    1. A model that is not calibrated leaves all but the label or the value empty.
    """
    own = opened(model)
    embedded, neighbors = embed_items(own, X, flags=flags, with_sketches=True), own.neighbors
    answers, scores = neighbors.answers(embedded.points), strangeness(own, embedded)
    is_calibrated = neighbors.familiarity_ is not None
    if not is_calibrated:
        note("This model has no probabilities. Fit it again, or call jtemb.calibrate.")
    columns: dict[str, object]
    if own.has_values:
        low, high = np.full((2, len(scores)), np.nan)
        if neighbors.margins_ is not None:
            low, high = neighbors.margins_.around(answers.predicted, answers.deviation)
        columns = {"value": answers.predicted, "low": low, "high": high}
    else:
        probability = answers.probability if neighbors.vote_.kernel else np.nan
        columns = {"label": neighbors.classes_[answers.predicted], "probability": probability}
    columns |= {"unfamiliar": scores > 1 if is_calibrated else pd.NA, "strangeness": scores}
    return pd.DataFrame(columns, embedded.items.index)


def _matches(model: Model, items: Items, found: np.ndarray, **measures: np.ndarray) -> pd.DataFrame:
    """A line for each of the (queries, k) stored rows that were `found`, under that row."""
    queries, ranks = np.indices(found.shape).reshape(2, -1)
    rows = found.ravel()
    columns = {
        "query": items.index[queries].to_numpy(),
        "rank": ranks + 1,
        "match": names_of(model.stored)[rows],
        "label": model.neighbors.labels()[rows],
        **{name: values.ravel() for name, values in measures.items()},
    }
    return pd.DataFrame(columns, rows).infer_objects()


def explain(model: ModelOrFile, data: Any, k: int = 8, **flags: Any) -> pd.DataFrame:
    """The k stored items that weigh most in each answer, as in `search` but with their `weight`.

    Over all the stored items, a query's weights sum to 1. Those of a class sum to its probability,
    and a value is the labels' weighted mean. If the model was given a number of neighbours, the
    weights are their votes. Items of no weight are left out.
    """
    check_count("k", k)
    own = opened(model)
    embedded, voters = embed_items(own, data, flags=flags), own.neighbors.labelled()
    shape = (len(embedded.items), min(k, len(voters.rows)))
    found, weights = np.zeros(shape, int), np.zeros(shape)
    for asked, rows, each in weights_of(
        embedded.points, voters.points, voters.targets, own.neighbors.vote_
    ):
        heaviest = np.argsort(-each, axis=1, kind="stable")[:, :k]
        count = heaviest.shape[1]
        found[asked, :count] = voters.rows[np.take_along_axis(rows, heaviest, axis=1)]
        weights[asked, :count] = np.take_along_axis(each, heaviest, axis=1)
    matches = _matches(own, embedded.items, found, weight=weights)
    return matches[matches["weight"] > 0]


class _Searched(NamedTuple):
    items: Items
    queries: np.ndarray
    stored: np.ndarray


def _has_sketches(model: Model) -> bool:
    return "sketch" in model.stored and not np.isnan(model.stored["sketch"][:, 0]).any()


def _with_features(model: Model, data: Any, keep: float, flags: dict[str, Any]) -> _Searched:
    """The items' points and the stored ones, each beside its features if `keep` is over 0."""
    check_number("keep", keep, positive=False, below=1 + 1e-9)
    stored, embedding = model.stored, model.embedding
    if not keep:
        embedded = embed_items(model, data, flags=flags)
        return _Searched(embedded.items, embedded.points, stored["point"])
    if model.neighbors.distance_ != "euclidean":
        raise ValueError("keep mixes Euclidean distances, and this model measures by another.")
    if "features" in stored:
        embedded = embed_items(model, data, flags=flags, with_features=True)
        # A query is rounded as the stored items were, so that it finds itself at no distance.
        sides = stored_features(model.features, embedded.table["features"]), stored["features"]
        scaled = (Rows.of(side, embedding.mean_, embedding.scale_).read() for side in sides)
        new, known = (rows.reshape(len(rows), -1) for rows in scaled)
    elif _has_sketches(model):
        embedded = embed_items(model, data, flags=flags, with_sketches=True)
        new, known = (x["sketch"][:, :-1].astype(np.float32) for x in (embedded.table, stored))
    else:
        raise ValueError("This model stores no features to keep. See jtemb.calibrate.")
    of_points = np.float32(1 - keep) ** 0.5
    of_features = np.float32(keep * spread(stored["point"]) / spread(known)) ** 0.5
    return _Searched(
        embedded.items,
        np.hstack([of_points * embedded.points, of_features * new]),
        np.hstack([of_points * stored["point"], of_features * known]),
    )


def _as_searched(model: Model, data: Any, flags: dict[str, Any]) -> _Searched:
    """By the learned metric or, for a model that has none, by the usual share of the features."""
    if (metric := model.neighbors.metric_) is not None and "features" in model.stored:
        embedded = embed_items(model, data, flags=flags, with_features=True)
        new = stored_features(model.features, embedded.table["features"])
        return _Searched(embedded.items, *map(metric.vectors, (new, model.stored["features"])))
    on_fixed_features = _has_sketches(model) and not recipe_of(model.embedding).learns_features
    is_euclidean = model.neighbors.distance_ == model.embedding.distance == "euclidean"
    mixes = on_fixed_features and is_euclidean and not model.has_values
    return _with_features(model, data, _KEEP if mixes else 0, flags)


def _vectors(model: Model, data: Any, keep: float | None, flags: dict[str, Any]) -> _Searched:
    if keep is None:
        return _as_searched(model, data, flags)
    return _with_features(model, data, keep, flags)


def embed(model: ModelOrFile, data: Any, *, keep: float | None = 0, **flags: Any) -> pd.DataFrame:
    """Each item's point, in the columns z1, z2 and so on.

    With the `keep` of a `search`, None too, these are the vectors that it compares.
    """
    items, points, _ = _vectors(opened(model), data, keep, flags)
    return pd.DataFrame(points, items.index).rename(columns=lambda n: f"z{n + 1}")


def search(
    model: ModelOrFile, data: Any, k: int = 8, *, keep: float | None = None, **flags: Any
) -> pd.DataFrame:
    """The k nearest stored items of each query: `query`, `rank`, `match`, `label` and `distance`.

    An embedding forgets whatever does not tell its classes apart. So a classifier of images or
    vectors learns a metric on all the features too, and searches by that. With `keep`, that share
    of the squared distance is the features', and the rest the embedding's. Other classifiers on
    fixed features keep 0.8, and the remaining models 0.
    The index holds the matches' rows among the stored items.
    """
    check_count("k", k)
    own = opened(model)
    items, queries, stored = _vectors(own, data, keep, flags)
    among = np.flatnonzero(own.stored.get("source", np.zeros(len(stored))) >= 0)
    count, distance = min(k, len(among)), own.neighbors.distance_
    distances, found = nearest_neighbors(queries, stored[among], count, distance=distance)
    return _matches(own, items, among[found], distance=distances)


def _evaluate_out_of_fold(model: Model) -> dict[str, Any]:
    model.neighbors.labelled()
    if not model.is_private:
        return stored_evaluation(with_answers(model))
    if "evaluation" not in model.neighbors.report_:
        raise ValueError(f"{NO_ITEMS} It has changed since it was measured, so give it data.")
    return dict(model.neighbors.report_["evaluation"])


def evaluate(model: ModelOrFile, data: Any = None, y: Any = None, **flags: Any) -> dict[str, Any]:
    """The `accuracy` on 0..1 and `n`, each class's recall, the confusions and the mistakes.

    For values it has `r2` and `mean_absolute_error`. With no `data`, these are the figures of the
    stored items' out-of-fold answers.
    """
    own = opened(model)
    if data is None:
        if y is not None or any(flags.values()):
            raise ValueError("Labels and flags for reading need data.")
        return _evaluate_out_of_fold(own)
    neighbors = own.neighbors
    neighbors.labelled()
    embedded = embed_items(own, data, y, flags=flags, with_sketches=True)
    items, rows = embedded.items, embedded.items.labelled
    if not rows.any():
        raise ValueError("The data has no labels to compare with. Use `jtemb predict`.")
    said = comparable(neighbors, neighbors.answers(embedded.points[rows]).predicted)
    if n_given := int(np.sum(known_rows(own, embedded)[rows] >= 0)):
        note(f"{n_given:,} of these items were given to fit, which flatters the accuracy.")
    if own.is_private:
        note("This model stores no items, so it cannot tell if these were given to fit.")
    if own.has_values:
        truth = items.labels[rows].astype(float)
    else:
        truth = label_texts(items.labels[rows])
        if unknown := sorted(set(truth) - set(label_texts(neighbors.classes_))):
            note(
                f"The model does not know {len(unknown)} of these classes, such as {unknown[0]!r}."
            )
    return evaluation(items.names[rows], said, truth, None) | {"given_to_fit": n_given}
