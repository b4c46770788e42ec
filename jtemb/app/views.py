"""Each verb's result as text, JSON, CSV or a picture."""

from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import numpy as np
import pandas as pd

from jtemb.app import output
from jtemb.app.catalog import Catalog, Fitted
from jtemb.app.placing import Placed, headline, remarks
from jtemb.app.scores import advice
from jtemb.app.verbs import Evaluation, Job
from jtemb.estimators.answers import answers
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
    classes = f", {report['classes']} classes" if "classes" in report else ""
    print("{items:,} items, {unlabelled:,} unlabelled".format_map(report) + classes)
    picked = (f"{name.replace('_', ' ')} {value}" for name, value in report["picked"].items())
    print(output.printable("Settings: " + ", ".join(picked)))
    if classes:
        _show_accuracies(report)
    else:
        print("Held out:            ", output.describe_errors(report["held_out"]))
        print("Plain k-NN, raw data:", output.describe_errors(report["raw_knn"]))
    if report["cut_short"]:
        print("Stopped early: this is the best model so far.")
    trained_on = "everything" if report["refitted_on_everything"] else "the part not held out"
    if target:
        print(f"Wrote {target}, fitted on {trained_on}.")


def _show_accuracies(report: dict[str, Any]) -> None:
    held_out = report["held_out"]
    print("Held-out accuracy:   ", output.describe_accuracy(held_out))
    print("Plain k-NN, raw data:", output.describe_accuracy(report["raw_knn"]))
    print(f"The largest class:    {report['largest_class']:.1%}")
    print(f"Balanced accuracy:    {held_out['balanced_accuracy']:.1%}")
    worst = sorted(held_out["recall"].items(), key=itemgetter(1))[:_WIDEST_MATRIX]
    lowest = " (the lowest)" * (len(worst) < len(held_out["recall"]))
    print(output.printable(f"Recall{lowest}: " + ", ".join(f"{c} {r:.0%}" for c, r in worst)))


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
    if unknown := sorted(
        set(report.get("per_class", ())) - set(getattr(job.model, "classes_", ()))
    ):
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
    if "r2" in report:
        print(output.describe_errors(report))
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


def _write_frame(table: pd.DataFrame, target: Path | None, as_json: bool) -> None:
    shares = ("confidence", "probability")

    def plain(name: str, cell: Any) -> Any:
        if pd.isna(cell) or not isinstance(cell, float):
            return None if pd.isna(cell) else cell
        return round(cell, 3) if name in shares else float(f"{cell:.6g}")

    columns = ([plain(name, cell) for cell in table[name].tolist()] for name in table)
    output.write_table(list(table), zip(*columns, strict=True), target, as_json)


def show_labels(job: Job, target: Path | None, as_json: bool) -> None:
    if job.sketches is None:
        output.note("This model is from an older jtemb. Fit it again for the last two columns.")
    table = answers(job.model, job.seen).drop(columns="strangeness")
    table.insert(0, job.name_column, job.names())
    _write_frame(table, target, as_json)


def show_audit(
    catalog: Catalog, table: pd.DataFrame, target: Path | None, sheet: Path | None, as_json: bool
) -> None:
    if not (values := catalog.layout.get("target") == "values"):
        doubted = (table["suggested"] != table["label"]).sum()
        output.note(f"{doubted:,} of {len(table):,} labels differ from what is suggested.")
    if copies := (table["duplicate_of"] != "").sum():
        output.note(f"{copies:,} items have a near-duplicate, named in duplicate_of.")
    _write_frame(table, target, as_json)
    if sheet:
        caption = "{item}\nis {label}\nseems {suggested" + (":.4g}" if values else "}")
        shown = table[:_MOST_MISTAKES_SHOWN].to_dict("index")
        tiles = [(catalog.thumbnail(row), caption.format_map(one)) for row, one in shown.items()]
        _save_sheet(tiles, 8, f"The {len(tiles)} most suspect labels", sheet)


def show_suggestions(
    job: Job, table: pd.DataFrame, target: Path | None, sheet: Path | None, as_json: bool
) -> None:
    table = table.rename(columns={"label": "predicted", "value": "predicted"})
    table.insert(0, job.name_column, pd.Series(job.names())[table.index])
    _write_frame(table, target, as_json)
    if sheet:
        shown = table["predicted"][:_MOST_MISTAKES_SHOWN].items()
        tiles = [(job.thumbnail(n), f"{job.items.names[n]}\nsaid {said}") for n, said in shown]
        _save_sheet(tiles, 8, "Worth labelling", sheet)


def show_added(summary: dict[str, Any], target: Path, as_json: bool) -> None:
    if as_json:
        output.write_json({**summary, "model": str(target)})
        return
    counts = "Added {added:,}, relabelled {relabelled:,}, and had {already_stored:,} already."
    print(counts.format_map(summary), f"{target} stores {summary['items']:,} items.")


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


def show_map(job: Job, placed: Placed, subject: str, target: Path, as_json: bool) -> None:
    from jtemb import figures
    from jtemb.app import page, pictures, report

    lines = [f"{headline(placed)}.", *remarks(placed)]
    if target.suffix.lower() == ".html":
        report.check_size(len(job.items))
        page.Page.of(report.page_report(job, placed, subject)).save(target)
    else:
        figures.save_figure(pictures.flat_map(job.items, placed, " ".join(lines[:2])), target)
    output.note(f"Wrote {target}")
    if as_json:
        scores = {"model": placed.model_report, "held_out": placed.plane_report}
        output.write_json({"file": str(target), **scores})
    else:
        print(*lines, sep="\n")
