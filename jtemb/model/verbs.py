"""The verbs that ask a model about data: `assess`, `explain`, `embed`, `evaluate` and `search`.

Each takes a model or its file, whatever `jtemb.read` takes or gives, and the flags for reading.
"""

from typing import Any

import numpy as np
import pandas as pd

from jtemb.classify.stored import names_of
from jtemb.classify.voting import weights_of
from jtemb.core.checks import check_count
from jtemb.model.folds import comparable
from jtemb.model.identity import known_rows
from jtemb.model.inference import embed_items, strangeness
from jtemb.model.learning import with_answers
from jtemb.model.privacy import NO_ITEMS
from jtemb.model.scores import evaluation, stored_evaluation
from jtemb.model.searching import space_of, stored_index
from jtemb.model.steps import Model, ModelOrFile, opened
from jtemb.reading.items import Items, label_texts
from jtemb.run.callbacks import note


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
        "match": names_of(model.stored, rows),
        "label": model.neighbors.named(model.stored["target"][rows]),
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
        embedded.points, own.neighbors.stored_points(), own.neighbors.vote_
    ):
        heaviest = np.argsort(-each, axis=1, kind="stable")[:, :k]
        count = heaviest.shape[1]
        found[asked, :count] = voters.rows[np.take_along_axis(rows, heaviest, axis=1)]
        weights[asked, :count] = np.take_along_axis(each, heaviest, axis=1)
    matches = _matches(own, embedded.items, found, weight=weights)
    return matches[matches["weight"] > 0]


def embed(model: ModelOrFile, data: Any, *, keep: float | None = 0, **flags: Any) -> pd.DataFrame:
    """Each item's point, in the columns z1, z2 and so on.

    With the `keep` of a `search`, None too, these are the vectors that it compares.
    """
    own = opened(model)
    items, points = space_of(own, keep).of_data(own, data, flags)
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
    items, queries = (space := space_of(own, keep)).of_data(own, data, flags)
    rows, index = stored_index(own, space, keep)
    distances, found = index.nearest(queries, min(k, len(rows)))
    return _matches(own, items, rows[found], distance=distances)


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
