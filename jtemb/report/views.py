"""Each verb's result as text, JSON, CSV or a picture."""

from operator import itemgetter
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import numpy as np
import pandas as pd

from jtemb.classify.stored import names_of
from jtemb.flags import Reading
from jtemb.model.folds import stored_answers
from jtemb.reading.own import read_batches
from jtemb.report import output
from jtemb.run.callbacks import note, printable
from jtemb.run.files import atomic_write

_MOST_TILES = 64
_MOST_MATCHES_SHOWN = 12
_WIDEST_MATRIX = 25
_MOST_COLUMNS = 8


def show_fit(model: Any, target: Path | None, as_json: bool) -> None:
    """`target` is None if the model could not be saved."""
    report = model[-1].report_
    if as_json:
        held_out = names_of(model[-1].items_)[stored_answers(model[-1]).rows].tolist()
        output.write_json({**report, "model": target and str(target), "held_out_items": held_out})
        return
    classes = f", {report['classes']} classes" if "classes" in report else ""
    print("{items:,} items, {unlabelled:,} unlabelled".format_map(report) + classes)
    picked = (f"{name.replace('_', ' ')} {value}" for name, value in report["picked"].items())
    print(printable("Settings: " + ", ".join(picked)))
    if classes:
        _show_accuracies(report)
    elif "held_out" in report:
        print("Held out:            ", output.describe_errors(report["held_out"]))
        print("Plain k-NN, raw data:", output.describe_errors(report["raw_knn"]))
    if losses := [x for x in report.get("columns", {}).items() if x[1] > 0][:_MOST_COLUMNS]:
        shown = (f"{name} {x:.1%}" if classes else f"{name} {x:.3f}" for name, x in losses)
        print(printable(f"{'Accuracy' if classes else 'R²'} lost without: {', '.join(shown)}"))
    if report["cut_short"]:
        print("Stopped early: this is the best model so far.")
    trained_on = "everything" if report["refitted_on_everything"] else "four folds of five"
    if target:
        print(f"Wrote {target}, fitted on {trained_on}.")


def _show_accuracies(report: dict[str, Any]) -> None:
    held_out = report["held_out"]
    print("Held-out accuracy:   ", output.describe_accuracy(held_out))
    print("Plain k-NN, raw data:", output.describe_accuracy(report["raw_knn"]))
    if report.get("lda"):
        print("LDA, out of fold:    ", output.describe_accuracy(report["lda"]))
    print(f"The largest class:    {report['largest_class']:.1%}")
    print(f"Balanced accuracy:    {held_out['balanced_accuracy']:.1%}")
    worst = sorted(held_out["recall"].items(), key=itemgetter(1))[:_WIDEST_MATRIX]
    lowest = " (the lowest)" * (len(worst) < len(held_out["recall"]))
    print(printable(f"Recall{lowest}: " + ", ".join(f"{c} {r:.0%}" for c, r in worst)))


def _save_sheet(pictures: Any, captions: Any, title: str, path: Path, n_columns: int = 8) -> None:
    # Drawing is slow to import, and most commands draw nothing.
    from jtemb import figures
    from jtemb.report.pictures import sheet

    figures.save_figure(sheet(list(zip(pictures, captions, strict=True)), n_columns, title), path)
    note(f"Wrote {path}")


def _thumbnails(model: Any, data: Path, flags: dict[str, Any], names: Any) -> list[bytes | None]:
    found = dict.fromkeys(map(str, names))
    for batch in read_batches(data, model[0].layout_, Reading(**flags)):
        pictures = (
            () if batch.thumbnails is None else zip(batch.names, batch.thumbnails, strict=True)
        )
        found |= {name: picture for name, picture in pictures if name in found}
    return [found[str(name)] for name in names]


def check_thumbnails(model: Any, sheet: Path | None) -> None:
    if sheet and "thumbnail" not in model[-1].items_:
        raise ValueError("This model stores no thumbnails, so there is no sheet to draw.")


def mistakes_sheet(model: Any, data: Any, flags: Any, wrong: list[Any], sheet: Path) -> None:
    places = np.linspace(0, len(wrong) - 1, min(len(wrong), _MOST_TILES), dtype=int)
    shown, stored = [wrong[n] for n in places], model[-1].items_
    names = [one["name"] for one in shown]
    if data:
        pictures = _thumbnails(model, data, flags, names)
    else:
        pictures = list(
            map(dict(zip(names_of(stored), stored["thumbnail"], strict=True)).get, names)
        )
    captions = map("{name}\nis {label}\nsaid {predicted}".format_map, shown)
    _save_sheet(pictures, captions, f"{len(shown)} of {len(wrong):,} mistakes", sheet)


def show_evaluation(report: dict[str, Any], as_json: bool) -> None:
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


def write_frame(table: pd.DataFrame, target: Path | None, as_json: bool) -> None:
    if target and target.suffix.lower() == ".npy":
        with atomic_write(target) as stream:
            np.save(stream, table.iloc[:, 1:].to_numpy())
        note(f"Wrote {target}")
        return

    def plain(name: str, cell: Any) -> Any:
        if pd.isna(cell) or not isinstance(cell, float):
            return None if pd.isna(cell) else cell
        return round(cell, 3) if name == "probability" else float(f"{cell:.7g}")

    columns = ([plain(name, cell) for cell in table[name].tolist()] for name in table)
    output.write_table(list(table), zip(*columns, strict=True), target, as_json)


def show_audit(model: Any, table: pd.DataFrame, target: Any, sheet: Any, as_json: bool) -> None:
    if (of_classes := hasattr(model, "classes_")) and model[-1].has_labels:
        doubted = (table["suggested"] != table["label"]).sum()
        note(f"{doubted:,} of {len(table):,} labels differ from what is suggested.")
    if copies := (table["duplicate_of"] != "").sum():
        note(f"{copies:,} items have a near-duplicate, named in duplicate_of.")
    write_frame(table, target, as_json)
    if sheet:
        caption, shown = "{item}\nis {label}\nseems {suggested", table[:_MOST_TILES]
        caption += "}" if of_classes else ":.4g}"
        title = f"The {len(shown)} most suspect labels"
        if not model[-1].has_labels:
            caption, title = "{item}\nis like\n{duplicate_of}", "Near-duplicates"
        pictures = model[-1].items_["thumbnail"][shown.index]
        _save_sheet(pictures, map(caption.format_map, shown.to_dict("records")), title, sheet)


def suggestions_sheet(model: Any, data: Path, flags: Any, table: pd.DataFrame, sheet: Path) -> None:
    shown = table["predicted"][:_MOST_TILES]
    captions = [f"{name}" + f"\nsaid {said}" * (said != "") for name, said in shown.items()]
    _save_sheet(_thumbnails(model, data, flags, shown.index), captions, "Worth labelling", sheet)


def matches_sheet(model: Any, data: Path, flags: Any, table: pd.DataFrame, sheet: Path) -> None:
    k, queries = table["rank"].max(), table["query"][table["rank"] == 1]
    shown, pictures, captions = queries[:_MOST_MATCHES_SHOWN], [], []
    for n, (query, picture) in enumerate(
        zip(shown, _thumbnails(model, data, flags, shown), strict=True)
    ):
        matches = table.iloc[n * k : n * k + min(k, _MOST_MATCHES_SHOWN)]
        pictures += [picture, *model[-1].items_["thumbnail"][matches.index]]
        captions += [f"query\n{query}", *(f"{x.label}\n{x.match}" for x in matches.itertuples())]
    title = f"Nearest stored items, for {len(shown)} of {len(queries):,} queries"
    _save_sheet(pictures, captions, title, sheet, len(matches) + 1)
