"""The verbs that ask a model about data: `assess`, `embed`, `evaluate` and `search`.

Each takes a model or its file, whatever `jtemb.read` takes or gives, and the flags for reading.
"""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_regressor
from sklearn.pipeline import Pipeline

from jtemb.classify.calibration import spread
from jtemb.core.checks import check_count, check_number
from jtemb.data.items import label_texts
from jtemb.model.answers import answered, groups_of, is_dear
from jtemb.model.curation import with_answers
from jtemb.model.scores import accuracy_report, score_report
from jtemb.model.seeing import Seen, known_rows, names_of, opened, see, voters
from jtemb.run.callbacks import note
from jtemb.run.neighbors import nearest_neighbors
from jtemb.run.rows import Rows

_WORST_VALUES = 64
_KEEP = 0.8


def strangeness(model: Pipeline, seen: Seen) -> np.ndarray:
    """Over 1 for an unfamiliar item, and NaN if the model is not calibrated."""
    neighbors, table = model[-1], seen.table
    if not hasattr(neighbors, "familiarity_"):
        return np.full(len(seen.items), np.nan)
    points = neighbors.items_["point"][rows := voters(neighbors)]
    sketches = (
        (table["sketch"], neighbors.items_["sketch"][rows]) if "sketch" in table else (None, None)
    )
    return np.asarray(
        np.maximum(
            neighbors.familiarity_.strangeness(table["point"], points, *sketches), table["hidden"]
        )
    )


def assess(model: Any, X: Any, **flags: Any) -> pd.DataFrame:
    """A row for each item: the likeliest `label` and its `probability`, or else the `value`.

    `unfamiliar` is whether `strangeness` is over 1. A model that is not calibrated leaves those,
    and the probability, empty.
    """
    model = opened(model)
    seen, neighbors = see(model, X, needs="sketch", flags=flags), model[-1]
    answers, scores = neighbors.answers(seen.table["point"]), strangeness(model, seen)
    if not (calibrated := hasattr(neighbors, "familiarity_")):
        note("This model has no probabilities. Fit it again, or call jtemb.calibrate.")
    said = {"value": answers["predicted"]}
    if not is_regressor(neighbors):
        said = {"label": neighbors.classes_[said["value"]], "probability": answers["probability"]}
    flagged = {"unfamiliar": scores > 1 if calibrated else pd.NA, "strangeness": scores}
    return pd.DataFrame(said | flagged, seen.items.index)


def _with_features(model: Pipeline, data: Any, keep: float, flags: Any) -> tuple[Any, Any, Any]:
    """The items, and their and the stored points, each beside its features if `keep` is over 0."""
    check_number("keep", keep, positive=False, below=1 + 1e-9)
    stored = model[-1].items_
    if keep and "sketch" not in stored:
        raise ValueError("This model stores no features to keep. See jtemb.calibrate.")
    name = "features" if "features" in stored else "sketch"
    items, table = see(model, data, needs=name * bool(keep), flags=flags)
    if not keep:
        return items, table["point"], stored["point"]

    def unlearned(table: Any) -> np.ndarray:
        # A query is rounded as the stored items were, so that it finds itself at no distance.
        largest, dtype = np.finfo(stored[name].dtype).max, stored[name].dtype
        rounded = np.clip(table[name], -largest, largest).astype(dtype, copy=False)
        if name == "sketch":
            return np.asarray(rounded[:, :-1], np.float32)
        return Rows.of(rounded, model[-2].mean_, model[-2].scale_).read().reshape(len(rounded), -1)

    own = unlearned(stored)
    gains = np.sqrt([1 - keep, keep * spread(stored["point"]) / spread(own)], dtype=np.float32)
    sides = ((table["point"], unlearned(table)), (stored["point"], own))
    queries, known = (np.hstack([gains[0] * z, gains[1] * x]) for z, x in sides)
    return items, queries, known


def embed(model: Any, data: Any, *, keep: float = 0, **flags: Any) -> pd.DataFrame:
    """Each item's point, in the columns z1, z2 and so on. `keep` adds columns, as in `search`."""
    items, points, _ = _with_features(opened(model), data, keep, flags)
    return pd.DataFrame(points, items.index).rename(columns=lambda n: f"z{n + 1}")


def _mistakes(
    names: np.ndarray, said: np.ndarray, truth: np.ndarray, groups: Any
) -> dict[str, Any]:
    report = score_report(said, truth, groups)
    if "r2" in report:
        wrong = np.argsort(-abs(said - truth), kind="stable")[:_WORST_VALUES]
        said = np.array([float(f"{value:.6g}") for value in said])
    else:
        wrong, classes = np.flatnonzero(said != truth), sorted({*said, *truth})
        counts = (
            pd.crosstab(truth, said)
            .reindex(classes, fill_value=0)
            .reindex(columns=classes, fill_value=0)
        )
        report["per_class"] = {x: accuracy_report(said[truth == x] == x) for x in report["recall"]}
        report |= {"classes": classes, "confusion": counts.to_numpy().tolist()}
    columns = {"name": names[wrong], "label": truth[wrong], "predicted": said[wrong]}
    return report | {"mistakes": pd.DataFrame(columns).to_dict("records")}


def evaluate(model: Any, data: Any = None, y: Any = None, **flags: Any) -> dict[str, Any]:
    """The `accuracy` on 0..1 and `n`, each class's recall, the confusions and the mistakes.

    For values it has `r2` and `mean_absolute_error`. With no `data`, these are the figures of the
    stored items' out-of-fold answers.
    """
    model = opened(model)
    if data is None:
        if y is not None or any(flags.values()):
            raise ValueError("Labels and flags for reading need data.")
        (neighbors := with_answers(model)).labelled()
        (rows, said, truth), stored = answered(neighbors), neighbors.items_
        return _mistakes(names_of(stored)[rows], said, truth, groups_of(stored)[rows])
    (items, table), neighbors = (seen := see(model, data, y, flags=flags)), model[-1]
    neighbors.labelled()
    if not (rows := items.labelled).any():
        raise ValueError("The data has no labels to compare with. Use `jtemb predict`.")
    said, truth = neighbors.predict(table["point"][rows]), items.labels[rows]
    if given := int(np.sum(known_rows(neighbors, seen)[rows] >= 0)):
        note(f"{given:,} of these items were given to fit, which flatters the accuracy.")
    if is_regressor(neighbors):
        truth = truth.astype(float)
    else:
        said, truth = label_texts(said), label_texts(truth)
        if unknown := sorted(set(truth) - set(label_texts(neighbors.classes_))):
            note(
                f"The model does not know {len(unknown)} of these classes, such as {unknown[0]!r}."
            )
    return _mistakes(items.names[rows], said, truth, None) | {"given_to_fit": given}


def search(
    model: Any, data: Any, k: int = 8, *, keep: float | None = None, **flags: Any
) -> pd.DataFrame:
    """The k nearest stored items of each query: `query`, `rank`, `match`, `label` and `distance`.

    An embedding forgets whatever does not tell its classes apart. So the share `keep` of the
    squared distance is that of the features, and only the rest is the embedding's. By default that
    is 0.8 for a classifier on fixed features, and else 0.
    The index holds the matches' rows among the stored items.
    """
    check_count("k", k)
    model = opened(model)
    stored = model[-1].items_
    if keep is None:
        keep = _KEEP * ("sketch" in stored and not (is_regressor(model[-1]) or is_dear(model[-2])))
    items, points, known = _with_features(model, data, keep, flags)
    among = np.flatnonzero(stored.get("source", np.zeros(len(stored["point"]))) >= 0)
    distances, found = nearest_neighbors(points, known[among], min(k, len(among)))
    queries, ranks = np.indices(found.shape).reshape(2, -1)
    rows = among[found.ravel()]
    matches = {"match": names_of(stored)[rows], "label": model[-1].labels()[rows]}
    asked = {"query": items.index[queries].to_numpy(), "rank": ranks + 1}
    return pd.DataFrame(asked | matches | {"distance": distances.ravel()}, rows).infer_objects()
