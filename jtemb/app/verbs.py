"""The work of each verb. `jtemb/cli.py` declares their flags."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from jtemb import plots
from jtemb.app import output, pictures
from jtemb.app.autofit import accuracy_report, autofit
from jtemb.app.budget import Budget
from jtemb.app.catalog import Catalog, load_model, save_model
from jtemb.app.scouting import Choices, ImageFeatures, describe
from jtemb.classify.knn import nearest_neighbors
from jtemb.console import progress_bars
from jtemb.data.items import Items, Layout
from jtemb.data.own import read_items
from jtemb.devices import describe_devices
from jtemb.estimators.model_file import load
from jtemb.files import atomic_write

_MOST_MISTAKES_SHOWN = 64
_MOST_QUERIES_SHOWN = 12
_MOST_MATCHES_SHOWN = 12
_WIDEST_MATRIX = 25


def check_target(path: Path | None, inputs: Sequence[Path], suffixes: Sequence[str] = ()) -> None:
    """Refuse, before the work, a file that cannot be written or that would replace an input."""
    if path is None:
        return
    if suffixes and path.suffix.lower() not in suffixes:
        raise ValueError(f"{path} must end in {' or '.join(suffixes)}.")
    if path.is_dir():
        raise ValueError(f"{path} is a folder; give a file's name.")
    if path.resolve() in [given.resolve() for given in inputs]:
        raise ValueError(f"{path} is an input of this command; write to another file.")
    parent = next(folder for folder in path.resolve().parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise ValueError(f"Cannot write {path}: {parent} is not a folder that can be written to.")


def _read(path: Path, layout: Layout | None, **options: Any) -> Items:
    with progress_bars() as progress:
        items = read_items(path, layout, progress=progress, **options)
    for message in items.notes:
        output.note(message)
    return items


def _reused_dictionary(path: Path, choices: Choices) -> ImageFeatures:
    model = load(path)
    features = model[0] if isinstance(model, Pipeline) else model
    if not isinstance(features, ImageFeatures) or not hasattr(features, "value_range_"):
        raise ValueError(f"{path} holds no dictionary.")
    if (choices.atoms, choices.patch_size, choices.contrast) != (None, None, None):
        raise ValueError("--dictionary-from fixes --atoms, --patch-size and --contrast; drop them.")
    if (layers := describe(features)["layers"]) not in choices.depths:
        raise ValueError(f"{path} has {layers} layer(s), which --layers or --mirror rules out.")
    return features


def fit(
    data: Path,
    target: Path,
    choices: Choices,
    budget: Budget,
    *,
    unlabeled: Sequence[Path],
    dictionary_from: Path | None,
    keep_items: bool,
    as_json: bool,
    **reading: Any,
) -> None:
    check_target(target, [data, *unlabeled])
    reused = _reused_dictionary(dictionary_from, choices) if dictionary_from else None
    items = _read(data, None, **reading)
    if (unlabeled or reused) and not items.are_images:
        raise ValueError("--unlabeled and --dictionary-from are for images.")
    if unlabeled and reused:
        raise ValueError("--unlabeled serves the dictionary, which --dictionary-from has fixed.")
    if reused:
        n_channels = reused._n_channels
        if n_channels != items.values.shape[-1]:
            items = _read(data, {**items.layout, "shape": [*items.values.shape[1:3], n_channels]})
    extra = [_read(path, items.layout).values for path in unlabeled]
    with budget.catching_interrupt(), progress_bars() as progress:
        output.note(f"Fitting {len(items):,} items on {describe_devices()}.")
        model, catalog = autofit(
            items,
            choices,
            budget,
            progress,
            extra_images=extra,
            reused=reused,
            keep_items=keep_items,
        )
        save_model(model, catalog, target)

    report = catalog.report
    if as_json:
        held_out = items.names[catalog.held_out].tolist()
        output.write_json({**report, "model": str(target), "held_out_items": held_out})
        return
    print(f"{len(items):,} items, {report['unlabelled']:,} unlabelled, {report['classes']} classes")
    picked = (f"{name.replace('_', ' ')} {value}" for name, value in report["picked"].items())
    print("Settings:", ", ".join(picked))
    print("Held-out accuracy: ", output.describe_accuracy(report["held_out"]))
    print("Plain k-NN, raw data:", output.describe_accuracy(report["raw_knn"]))
    if report["cut_short"]:
        print("Stopped early: this is the best model so far.")
    trained_on = "everything" if report["refitted_on_everything"] else "the part not held out"
    print(f"Wrote {target}, fitted on {trained_on}.")


@dataclass(frozen=True)
class Job:
    """A model, and data read as its own was."""

    model: Pipeline
    catalog: Catalog
    items: Items

    @classmethod
    def open(cls, model_path: Path, data: Path, **reading: Any) -> "Job":
        model, catalog = load_model(model_path)
        return cls(model, catalog, _read(data, catalog.layout, **reading))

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


def _save_sheet(tiles: Sequence[pictures.Tile], n_columns: int, title: str, path: Path) -> None:
    plots.save_figure(pictures.sheet(tiles, n_columns, title), path)
    output.note(f"Wrote {path}")


def evaluate(job: Job, sheet: Path | None, as_json: bool) -> None:
    items, rows = job.items, np.flatnonzero(job.items.labelled)
    if len(rows) == 0:
        raise ValueError("The data has no labels to compare with. Use `jtemb predict`.")
    predicted = job.classify()[0]
    truth, correct = items.labels[rows], predicted[rows] == items.labels[rows]
    classes = sorted({*job.model.classes_, *truth})
    matrix = np.zeros((len(classes),) * 2, int)
    np.add.at(matrix, tuple(np.searchsorted(classes, x) for x in (truth, predicted[rows])), 1)
    trained_on = int(np.isin(items.fingerprints()[rows], job.catalog.fingerprints).sum())
    if trained_on:
        output.note(
            f"{trained_on:,} of these items were given to fit, which flatters the accuracy."
        )
    if unknown := sorted(set(truth) - set(job.model.classes_)):
        output.note(
            f"The model does not know {len(unknown)} of these classes, such as {unknown[0]!r}."
        )
    wrong = rows[~correct]
    if sheet:
        tiles = [
            (
                job.thumbnail(row),
                f"{items.names[row]}\nis {items.labels[row]}\nsaid {predicted[row]}",
            )
            for row in wrong[
                np.linspace(0, len(wrong) - 1, min(len(wrong), _MOST_MISTAKES_SHOWN), dtype=int)
            ]
        ]
        _save_sheet(tiles, 8, f"{len(tiles)} of {len(wrong):,} mistakes", sheet)

    per_class = {name: accuracy_report(correct[truth == name]) for name in sorted(set(truth))}
    if as_json:
        mistakes = [
            {"name": items.names[row], "label": items.labels[row], "predicted": predicted[row]}
            for row in wrong
        ]
        confusion = {"classes": classes, "confusion": matrix.tolist(), "mistakes": mistakes}
        summary = {**accuracy_report(correct), "given_to_fit": trained_on}
        output.write_json({**summary, "per_class": per_class, **confusion})
        return
    print(f"Accuracy: {output.describe_accuracy(accuracy_report(correct))}\n")
    lines = [(name, entry["n"], f"{entry['accuracy']:.1%}") for name, entry in per_class.items()]
    output.print_columns([("class", "items", "accuracy"), *lines])
    if len(classes) > _WIDEST_MATRIX:
        print("\nThe confusion matrix is too wide for a terminal; --json holds it.")
        return
    print("\nConfusion matrix (rows are true classes, columns are predictions)")
    body = [(f"{n + 1:>2} {name}", *matrix[n]) for n, name in enumerate(classes)]
    output.print_columns([("", *range(1, len(classes) + 1)), *body])


def predict(job: Job, target: Path | None, as_json: bool) -> None:
    labels, confidence = job.classify()
    rows = zip(job.names(), labels, confidence.round(3).tolist(), strict=True)
    output.write_table((job.name_column, "label", "confidence"), rows, target, as_json)


def embed(job: Job, target: Path | None, as_json: bool) -> None:
    points = job.embed()
    if target and target.suffix.lower() == ".npy":
        with atomic_write(target) as stream:
            np.save(stream, points)
        output.note(f"Wrote {target}")
        return
    header = (job.name_column, *(f"z{n + 1}" for n in range(points.shape[1])))
    rounded = ([float(f"{x:.7g}") for x in point] for point in points.tolist())
    rows = ((name, *point) for name, point in zip(job.names(), rounded, strict=True))
    output.write_table(header, rows, target, as_json)


def search(job: Job, k: int, target: Path | None, sheet: Path | None, as_json: bool) -> None:
    catalog = job.catalog
    if sheet and catalog.thumbnail_bytes is None:
        raise ValueError("This model stores no thumbnails, so there is no sheet to draw.")
    distances, found = nearest_neighbors(job.embed(), catalog.points, min(k, len(catalog.points)))
    rows = [
        (query, rank + 1, catalog.name(match), catalog.labels[match], round(distance, 4))
        for query, matches, lengths in zip(job.names(), found, distances.tolist(), strict=True)
        for rank, (match, distance) in enumerate(zip(matches, lengths, strict=True))
    ]
    output.write_table(("query", "rank", "match", "label", "distance"), rows, target, as_json)
    if sheet:
        tiles, shown = [], found[:_MOST_QUERIES_SHOWN, :_MOST_MATCHES_SHOWN]
        for query, matches in enumerate(shown):
            tiles.append((job.thumbnail(query), f"query\n{job.items.names[query]}"))
            tiles += [
                (catalog.thumbnail(m), f"{catalog.labels[m]}\n{catalog.name(m)}") for m in matches
            ]
        title = f"Nearest stored items, for {len(shown)} of {len(found):,} queries"
        _save_sheet(tiles, shown.shape[1] + 1, title, sheet)


def plot(job: Job, target: Path, as_json: bool) -> None:
    items, catalog = job.items, job.catalog
    values = job.model[0].transform(items.values) if items.are_images else items.values
    points = catalog.flat_map[:-1].transform(values)
    trained_on = catalog.fingerprints[~catalog.held_out & (catalog.labels != "")]
    held_out = ~np.isin(items.fingerprints(), trained_on)
    report, title = None, "No labelled point here is held out, so this map flatters"
    if (scored := held_out & items.labelled).any():
        report = accuracy_report(
            catalog.flat_map[-1].predict(points[scored]) == items.labels[scored]
        )
        title = f"Held-out accuracy in 2-D: {report['accuracy']:.1%} (n = {report['n']:,})"
    elif not items.labelled.any():
        title = "Unlabelled points, placed on the model's map"
    drawing = pictures.FlatMap(points, items.labels, items.names, held_out, items.thumbnails, title)
    if target.suffix.lower() == ".html":
        output.write_text(drawing.page(), target)
    else:
        plots.save_figure(drawing.figure(), target)
        output.note(f"Wrote {target}")
    if as_json:
        output.write_json({"file": str(target), "held_out": report})
    else:
        print(title)
