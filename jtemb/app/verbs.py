"""What the verbs compute from a model and data. `views` prints, draws and writes it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import binomtest
from sklearn.metrics import confusion_matrix
from sklearn.pipeline import Pipeline

from jtemb.app.catalog import Catalog, load_model
from jtemb.app.output import note
from jtemb.data.items import Items, Layout
from jtemb.data.own import read_items
from jtemb.run.console import progress_bars
from jtemb.run.neighbors import nearest_neighbors


def accuracy_report(correct: np.ndarray) -> dict[str, Any]:
    """The accuracy with its 95% Wilson interval."""
    interval = binomtest(int(correct.sum()), len(correct)).proportion_ci(method="wilson")
    bounds = [float(interval.low), float(interval.high)]
    return {"accuracy": float(correct.mean()), "interval": bounds, "n": len(correct)}


def read(path: Path, layout: Layout | None, **options: Any) -> Items:
    with progress_bars() as progress:
        items = read_items(path, layout, progress=progress, **options)
    for message in items.notes:
        note(message)
    return items


@dataclass(frozen=True)
class Job:
    """A model, and data read as its own was."""

    model: Pipeline
    catalog: Catalog
    items: Items

    @classmethod
    def open(cls, model_path: Path, data: Path, **reading: Any) -> "Job":
        model, catalog = load_model(model_path)
        return cls(model, catalog, read(data, catalog.layout, **reading))

    @property
    def name_column(self) -> str:
        return "row" if self.items.names[0].isdigit() else "file"

    def names(self) -> list[Any]:
        return [int(name) if self.name_column == "row" else name for name in self.items.names]

    def embed(self) -> np.ndarray:
        return np.asarray(self.model[:-1].transform(self.items.values))

    def classify(self) -> tuple[np.ndarray, np.ndarray]:
        votes = self.model.predict_proba(self.items.values)
        return self.model.classes_[votes.argmax(axis=1)], votes.max(axis=1)

    def thumbnail(self, row: int) -> bytes | None:
        return self.items.thumbnails[row] if self.items.thumbnails else None


class Evaluation(NamedTuple):
    """`report` is what `--json` prints. `wrong` holds the rows of its mistakes."""

    report: dict[str, Any]
    wrong: np.ndarray


def evaluate(job: Job) -> Evaluation:
    items, rows = job.items, np.flatnonzero(job.items.labelled)
    if len(rows) == 0:
        raise ValueError("The data has no labels to compare with. Use `jtemb predict`.")
    predicted = job.classify()[0]
    truth, correct = items.labels[rows], predicted[rows] == items.labels[rows]
    classes, wrong = sorted({*job.model.classes_, *truth}), rows[~correct]
    report = {
        **accuracy_report(correct),
        "given_to_fit": int(np.isin(items.fingerprints()[rows], job.catalog.fingerprints).sum()),
        "per_class": {name: accuracy_report(correct[truth == name]) for name in sorted(set(truth))},
        "classes": classes,
        "confusion": confusion_matrix(truth, predicted[rows], labels=classes).tolist(),
        "mistakes": [
            {"name": items.names[row], "label": items.labels[row], "predicted": predicted[row]}
            for row in wrong
        ],
    }
    return Evaluation(report, wrong)


def search(job: Job, k: int) -> tuple[np.ndarray, np.ndarray]:
    return nearest_neighbors(job.embed(), job.catalog.points, min(k, len(job.catalog.points)))


class Placed(NamedTuple):
    """Items on the 2-D map. `report` scores the labelled ones that it never saw, if any."""

    points: np.ndarray
    held_out: np.ndarray
    report: dict[str, Any] | None


def place(job: Job) -> Placed:
    items, catalog = job.items, job.catalog
    values = job.model[:-2].transform(items.values) if len(job.model) > 2 else items.values
    points = catalog.flat_map[:-1].transform(values)
    trained_on = catalog.fingerprints[~catalog.held_out & (catalog.labels != "")]
    held_out = ~np.isin(items.fingerprints(), trained_on)
    if not (scored := held_out & items.labelled).any():
        return Placed(points, held_out, None)
    correct = catalog.flat_map[-1].predict(points[scored]) == items.labels[scored]
    return Placed(points, held_out, accuracy_report(correct))
