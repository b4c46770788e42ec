"""Each verb's result as text, JSON, CSV or a picture."""

from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path
from string import ascii_lowercase

import numpy as np

from jtemb.app import output
from jtemb.app.catalog import Fitted
from jtemb.app.scores import advice
from jtemb.app.verbs import Evaluation, Job, Placed
from jtemb.run.files import atomic_write

_MOST_MISTAKES_SHOWN = 64
_MOST_QUERIES_SHOWN = 12
_MOST_MATCHES_SHOWN = 12
_WIDEST_MATRIX = 25


def show_fit(fitted: Fitted, target: Path | None, as_json: bool) -> None:
    """`target` is None if the model could not be saved."""
    report = fitted.catalog.report
    for message in advice(report):
        output.note(message)
    if as_json:
        held_out, model = fitted.held_out_names.tolist(), target and str(target)
        output.write_json({**report, "model": model, "held_out_items": held_out})
        return
    print("{items:,} items, {unlabelled:,} unlabelled, {classes} classes".format_map(report))
    picked = (f"{name.replace('_', ' ')} {value}" for name, value in report["picked"].items())
    print("Settings:", ", ".join(picked))
    held_out = report["held_out"]
    print("Held-out accuracy:   ", output.describe_accuracy(held_out))
    print("Plain k-NN, raw data:", output.describe_accuracy(report["raw_knn"]))
    print(f"The largest class:    {report['largest_class']:.1%}")
    print(f"Balanced accuracy:    {held_out['balanced_accuracy']:.1%}")
    worst = sorted(held_out["recall"].items(), key=itemgetter(1))[:_WIDEST_MATRIX]
    lowest = " (the lowest)" * (len(worst) < len(held_out["recall"]))
    print(output.printable(f"Recall{lowest}: " + ", ".join(f"{c} {r:.0%}" for c, r in worst)))
    if report["cut_short"]:
        print("Stopped early: this is the best model so far.")
    trained_on = "everything" if report["refitted_on_everything"] else "the part not held out"
    if target:
        print(f"Wrote {target}, fitted on {trained_on}.")


def _save_sheet(
    tiles: Sequence[tuple[bytes | None, str]], n_columns: int, title: str, path: Path
) -> None:
    # Drawing is slow to import, and most commands draw nothing.
    from jtemb import figures
    from jtemb.app import pictures

    figures.save_figure(pictures.sheet(tiles, n_columns, title), path)
    output.note(f"Wrote {path}")


def show_evaluation(job: Job, result: Evaluation, sheet: Path | None, as_json: bool) -> None:
    report, wrong = result
    if given := report["given_to_fit"]:
        output.note(f"{given:,} of these items were given to fit, which flatters the accuracy.")
    if unknown := sorted(set(report["per_class"]) - set(job.model.classes_)):
        output.note(
            f"The model does not know {len(unknown)} of these classes, such as {unknown[0]!r}."
        )
    if sheet:
        shown = np.linspace(0, len(wrong) - 1, min(len(wrong), _MOST_MISTAKES_SHOWN), dtype=int)
        caption = "{name}\nis {label}\nsaid {predicted}".format_map
        tiles = [(job.thumbnail(wrong[n]), caption(report["mistakes"][n])) for n in shown]
        _save_sheet(tiles, 8, f"{len(tiles)} of {len(wrong):,} mistakes", sheet)
    if as_json:
        output.write_json(report)
        return
    print(f"Accuracy: {output.describe_accuracy(report)}")
    print(f"Balanced accuracy: {report['balanced_accuracy']:.1%}\n")
    classes, per_class = report["classes"], report["per_class"]
    lines = [(name, entry["n"], f"{entry['accuracy']:.1%}") for name, entry in per_class.items()]
    output.print_columns([("class", "items", "recall"), *lines])
    if len(classes) > _WIDEST_MATRIX:
        print("\nThe confusion matrix is too wide for a terminal; --json holds it.")
        return
    print("\nConfusion matrix (rows are true classes, columns are predictions)")
    # Wide names get letters, since numbers would be taken for classes.
    short = max(map(len, classes)) <= 6
    heads = classes if short else [f"({letter})" for letter in ascii_lowercase[: len(classes)]]
    rows = classes if short else map(" ".join, zip(heads, classes, strict=True))
    body = [(name, *counts) for name, counts in zip(rows, report["confusion"], strict=True)]
    output.print_columns([("", *heads), *body])


def show_labels(
    job: Job, labels: np.ndarray, confidence: np.ndarray, target: Path | None, as_json: bool
) -> None:
    rows = zip(job.names(), labels, confidence.round(3).tolist(), strict=True)
    output.write_table((job.name_column, "label", "confidence"), rows, target, as_json)


def show_points(job: Job, points: np.ndarray, target: Path | None, as_json: bool) -> None:
    if target and target.suffix.lower() == ".npy":
        with atomic_write(target) as stream:
            np.save(stream, points)
        output.note(f"Wrote {target}")
        return
    header = (job.name_column, *(f"z{n + 1}" for n in range(points.shape[1])))
    rounded = ([float(f"{x:.7g}") for x in point] for point in points.tolist())
    rows = ((name, *point) for name, point in zip(job.names(), rounded, strict=True))
    output.write_table(header, rows, target, as_json)


def show_matches(
    job: Job,
    distances: np.ndarray,
    found: np.ndarray,
    target: Path | None,
    sheet: Path | None,
    as_json: bool,
) -> None:
    catalog = job.catalog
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


def show_map(job: Job, placed: Placed, target: Path, as_json: bool) -> None:
    from jtemb import figures
    from jtemb.app import pictures

    items, (points, held_out, report) = job.items, placed
    if report:
        title = f"Held-out accuracy in 2-D: {report['accuracy']:.1%} (n = {report['n']:,})"
    elif items.labelled.any():
        title = "No labelled point here is held out, so this map flatters"
    else:
        title = "Unlabelled points, placed on the model's map"
    drawing = pictures.FlatMap(points, items.labels, items.names, held_out, items.thumbnails, title)
    if target.suffix.lower() == ".html":
        output.write_text(drawing.page(), target)
    else:
        figures.save_figure(drawing.figure(), target)
        output.note(f"Wrote {target}")
    if as_json:
        output.write_json({"file": str(target), "held_out": report})
    else:
        print(title)
