"""Each verb's result as text, JSON, CSV or a picture."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jtemb.app import output
from jtemb.app.catalog import Catalog
from jtemb.app.verbs import Evaluation, Job, Placed
from jtemb.data.items import Items
from jtemb.run.files import atomic_write

_MOST_MISTAKES_SHOWN = 64
_MOST_QUERIES_SHOWN = 12
_MOST_MATCHES_SHOWN = 12
_WIDEST_MATRIX = 25


def show_fit(items: Items, catalog: Catalog, target: Path, as_json: bool) -> None:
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


def _save_sheet(
    tiles: Sequence[tuple[bytes | None, str]], n_columns: int, title: str, path: Path
) -> None:
    # Drawing is slow to import, and most commands draw nothing.
    from jtemb.app import pictures, plots

    plots.save_figure(pictures.sheet(tiles, n_columns, title), path)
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
    print(f"Accuracy: {output.describe_accuracy(report)}\n")
    classes, per_class = report["classes"], report["per_class"]
    lines = [(name, entry["n"], f"{entry['accuracy']:.1%}") for name, entry in per_class.items()]
    output.print_columns([("class", "items", "accuracy"), *lines])
    if len(classes) > _WIDEST_MATRIX:
        print("\nThe confusion matrix is too wide for a terminal; --json holds it.")
        return
    print("\nConfusion matrix (rows are true classes, columns are predictions)")
    body = [(f"{n + 1:>2} {name}", *report["confusion"][n]) for n, name in enumerate(classes)]
    output.print_columns([("", *range(1, len(classes) + 1)), *body])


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
    from jtemb.app import pictures, plots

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
        plots.save_figure(drawing.figure(), target)
        output.note(f"Wrote {target}")
    if as_json:
        output.write_json({"file": str(target), "held_out": report})
    else:
        print(title)
