"""What the verbs compute from a model and data. `views` prints, draws and writes it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import confusion_matrix
from sklearn.pipeline import Pipeline

from jtemb.app.catalog import Catalog
from jtemb.app.output import note
from jtemb.app.scores import accuracy_report, class_report, value_report
from jtemb.data.arrays import label_text
from jtemb.data.items import Items, Reading, fingerprints, joined
from jtemb.data.own import read_batches
from jtemb.estimators.answers import Seen, is_calibrated, votes
from jtemb.run.callbacks import silent
from jtemb.run.console import progress_bars
from jtemb.run.neighbors import nearest_neighbors

_WORST_VALUES = 64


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
    """A model, and data read as its own was. Of the items' `values`, only their points are kept.

    The last three are None unless the verb needs them. `measured_points` feed the 2-D map.
    """

    model: Pipeline
    catalog: Catalog
    items: Items
    sketches: np.ndarray | None = None
    measured_points: np.ndarray | None = None
    fingerprints: np.ndarray | None = None

    @classmethod
    def open(
        cls, loaded: tuple[Pipeline, Catalog], data: Path, reading: Reading, needs: Sequence[str]
    ) -> "Job":
        (model, catalog), batches = loaded, []
        reading = replace(reading, classes=list(getattr(model, "classes_", ())))
        kept: dict[str, list[np.ndarray]] = defaultdict(list)
        with progress_bars() as progress:
            for batch in read_batches(data, catalog.layout, reading, progress):
                features, content = _features(model, batch)
                for message in batch.notes:
                    note(message)
                batches.append(replace(batch, values=model["embedding"].transform(features)))
                if "sketches" in needs and is_calibrated(model):
                    kept["sketches"].append(model.familiarity_.sketch(features))
                if "measured_points" in needs:
                    kept["measured_points"].append(catalog.flat_map[0].transform(features))
                if "fingerprints" in needs:
                    kept["fingerprints"].append(fingerprints(content))
        arrays = {name: np.concatenate(parts) for name, parts in kept.items()}
        return cls(model, catalog, joined(batches), **arrays)

    @property
    def seen(self) -> Seen:
        return Seen(self.items.values, self.sketches)

    @property
    def class_names(self) -> list[str]:
        return [label_text(label) for label in self.model.classes_.tolist()]

    @property
    def name_column(self) -> str:
        return "row" if self.items.names[0].isdigit() else "file"

    def names(self) -> list[Any]:
        return [int(name) if self.name_column == "row" else name for name in self.items.names]

    def stored_rows(self) -> np.ndarray:
        """Each item's row in the catalog, or -1."""
        different, first = np.unique(self.catalog.fingerprints, return_index=True)
        found = pd.Index(different).get_indexer(self.fingerprints)
        return np.where(found < 0, -1, first[found])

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
    given = {"given_to_fit": int((job.stored_rows()[rows] >= 0).sum())}
    if items.has_values:
        said, truth = job.model[-1].predict(items.values), items.targets
        worst = rows[np.argsort(-abs(said - truth)[rows], kind="stable")[:_WORST_VALUES]]
        mistakes = [
            {"name": items.names[row], "label": truth[row], "predicted": float(f"{said[row]:.6g}")}
            for row in worst
        ]
        return Evaluation(
            value_report(said[rows], truth[rows]) | given | {"mistakes": mistakes}, worst
        )
    predicted = votes(job.model[-1], items.values, calibrated=False)["label"]
    truth, correct = items.labels[rows], predicted[rows] == items.labels[rows]
    classes, wrong = sorted({*job.model.classes_, *truth}), rows[~correct]
    report = {
        **class_report(predicted[rows], truth),
        **given,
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
