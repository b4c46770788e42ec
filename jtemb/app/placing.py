"""Items on a model's 2-D map, each with its answer, and how far the map can be trusted."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jtemb.app.scores import accuracy_report, value_report
from jtemb.app.verbs import Job
from jtemb.data.arrays import label_text
from jtemb.data.items import NO_LABEL, texts
from jtemb.estimators.answers import answers, has_values, votes
from jtemb.estimators.flat_map import ClassPlane

MOST_LOSS = 0.03


@dataclass(frozen=True, eq=False)
class Placed:
    """`rows` are the items' own among the stored ones, or -1, and `trained` marks those that the
    map learned from. An item that `fit` held out is `measured`: its answer is that of the model
    without it. The two reports score the labelled items that were not trained on, if there are any.
    """

    points: np.ndarray
    rows: np.ndarray
    trained: np.ndarray
    measured: np.ndarray
    answers: pd.DataFrame
    wrong: np.ndarray
    model_report: dict[str, Any] | None
    plane_report: dict[str, Any] | None


def place(job: Job, rows: np.ndarray) -> Placed:
    items, catalog, values = job.items, job.catalog, has_values(job.model)
    assert job.measured_points is not None
    given = rows >= 0
    held = given & catalog.held_out[rows]
    trained = given & ~held & (catalog.labels[rows] != NO_LABEL)
    measured, table = held & (catalog.measured is not None), answers(job.model, job.seen)

    def comparable(said: np.ndarray) -> np.ndarray:
        return said if values else texts(map(label_text, said.tolist()))

    if measured.any():
        unseen = job.measured_points[measured]
        own = (
            {"value": catalog.measured.predict(unseen)}
            if values
            else votes(catalog.measured, unseen)
        )
        for name, column in own.items():
            table.loc[measured, name] = column
    said, truth = comparable(table["value" if values else "label"].to_numpy()), items.targets
    scored, flat = ~trained & items.labelled, catalog.flat_map[1]
    steered = {"predicted": table["label"].to_numpy()} if isinstance(flat, ClassPlane) else {}
    points = flat.transform(job.measured_points, **steered)

    def report(said: np.ndarray) -> dict[str, Any]:
        right = truth[scored]
        return value_report(said, right) if values else accuracy_report(said == right)

    plane = (
        report(comparable(catalog.flat_map[-1].predict(points[scored]))) if scored.any() else None
    )
    # An older model stores its held-out items, and has only its fit's word for them.
    flattered = (scored & held & ~measured).any() or not scored.any()
    whole = catalog.report.get("held_out") if flattered else report(said[scored])
    wrong = items.labelled & (said != truth)
    if values and items.labelled.any():
        errors = np.abs(said - truth)
        wrong &= errors > 2 * np.mean(errors[items.labelled])
    return Placed(points, rows, trained, measured, table, wrong, whole, plane)


def headline(placed: Placed) -> str:
    if (report := placed.model_report) is None:
        cause = "were all trained on" if placed.trained.any() else "have no labels"
        return f"No score: these items {cause}"
    on = f"on {report['n']:,} items that it did not train on"
    if "r2" in report:
        return f"Model R² {report['r2']:.3f}, mean error {report['mean_absolute_error']:.4g}, {on}"
    return f"Model accuracy {report['accuracy']:.1%}, {on}"


def remarks(placed: Placed) -> list[str]:
    lines, whole, plane = [], placed.model_report, placed.plane_report
    if plane is not None:
        key = "r2" if "r2" in plane else "accuracy"
        score = f"R² {plane[key]:.3f}" if key == "r2" else f"{plane[key]:.1%}"
        lines.append(f"The 2-D plane alone scores {score}.")
        if whole is not None and whole[key] - plane[key] > MOST_LOSS:
            lines[0] += " That is well below the model: do not judge it by where the dots lie."
    if n_trained := placed.trained.sum():
        lines.append(
            f"{n_trained:,} items were trained on, so their places and predictions flatter."
        )
    return lines
