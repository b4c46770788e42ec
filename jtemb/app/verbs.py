"""What the verbs compute from a model and data. `views` prints, draws and writes it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import confusion_matrix
from sklearn.pipeline import Pipeline

from jtemb.app.catalog import Catalog, load_model
from jtemb.app.output import note
from jtemb.app.scores import accuracy_report, class_report
from jtemb.data.items import Items, Reading, fingerprints, joined
from jtemb.data.own import read_batches
from jtemb.run.callbacks import silent
from jtemb.run.console import progress_bars
from jtemb.run.neighbors import nearest_neighbors

_VOTED_AT_ONCE = 16_384


def _features(model: Pipeline, batch: Items) -> tuple[np.ndarray, np.ndarray]:
    """What the model's embedding takes, and what its fingerprints were made of."""
    if "features" not in model.named_steps:
        return batch.values, batch.values
    if batch.are_images:
        return model["features"].transform(batch.values, progress=silent), batch.values
    batch.notes.extend(model["features"].notes(batch.values))
    return (numbers := model["features"].transform(batch.values)), numbers


@dataclass(frozen=True)
class Job:
    """A model, and data read as its own was. Of the items' `values`, only their points are kept."""

    model: Pipeline
    catalog: Catalog
    items: Items
    fingerprints: np.ndarray

    @classmethod
    def open(cls, model_path: Path, data: Path, reading: Reading, *, flat: bool = False) -> "Job":
        """With `flat`, the points are those of the 2-D map."""
        model, catalog = load_model(model_path)
        embedding = catalog.flat_map[:-1] if flat else model["embedding"]
        reading, batches, prints = replace(reading, classes=list(model.classes_)), [], []
        with progress_bars() as progress:
            for batch in read_batches(data, catalog.layout, reading, progress):
                features, content = _features(model, batch)
                for message in batch.notes:
                    note(message)
                batches.append(replace(batch, values=embedding.transform(features)))
                prints.append(fingerprints(content))
        return cls(model, catalog, joined(batches), np.concatenate(prints))

    @property
    def name_column(self) -> str:
        return "row" if self.items.names[0].isdigit() else "file"

    def names(self) -> list[Any]:
        return [int(name) if self.name_column == "row" else name for name in self.items.names]

    def classify(self) -> tuple[np.ndarray, np.ndarray]:
        labels, shares, points = [], [], self.items.values
        for start in range(0, len(points), _VOTED_AT_ONCE):
            votes = self.model[-1].predict_proba(points[start : start + _VOTED_AT_ONCE])
            labels.append(self.model.classes_[votes.argmax(axis=1)])
            shares.append(votes.max(axis=1))
        return np.concatenate(labels), np.concatenate(shares)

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
        **class_report(predicted[rows], truth),
        "given_to_fit": int(np.isin(job.fingerprints[rows], job.catalog.fingerprints).sum()),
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
    return nearest_neighbors(job.items.values, job.catalog.points, min(k, len(job.catalog.points)))


class Placed(NamedTuple):
    """Items on the 2-D map. `report` scores the labelled ones that it never saw, if any."""

    points: np.ndarray
    held_out: np.ndarray
    report: dict[str, Any] | None


def place(job: Job) -> Placed:
    items, catalog = job.items, job.catalog
    points = items.values
    trained_on = catalog.fingerprints[~catalog.held_out & (catalog.labels != "")]
    held_out = ~np.isin(job.fingerprints, trained_on)
    if not (scored := held_out & items.labelled).any():
        return Placed(points, held_out, None)
    correct = catalog.flat_map[-1].predict(points[scored]) == items.labels[scored]
    return Placed(points, held_out, accuracy_report(correct))
