"""The `jtemb` command. Each verb imports its work when it runs, so that `--help` is instant."""

import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from jtemb import __version__
from jtemb.app.budget import Budget
from jtemb.app.options import (
    Data,
    Decimal,
    Encoding,
    Exclude,
    Json,
    Label,
    Labels,
    Model,
    Sheet,
    SheetName,
    Skip,
    Target,
    output_option,
)
from jtemb.app.output import note, prepare_streams
from jtemb.app.targets import MODEL, TABLE, check_targets
from jtemb.run.files import cache_folder

if TYPE_CHECKING:
    from jtemb.app.verbs import Job

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"jtemb {__version__}")
        raise typer.Exit


@app.callback()
def _overview(
    version: Annotated[bool, Option("--version", callback=_show_version, is_eager=True)] = False,
) -> None:
    """Turn labelled images or tables into a classifier, a map and a search."""


def _open(
    model: Path,
    data: Path,
    targets: list[tuple[Path | None, Sequence[str]]],
    *,
    exclude: list[str] | None,
    needs: Sequence[str] = (),
    calibrated_for: str | None = None,
    **flags: Any,
) -> "Job":
    check_targets(targets, [model, data, flags.get("labels")])
    from jtemb.app import catalog, verbs
    from jtemb.data.items import Reading

    loaded = catalog.load_model(model, calibrated_for)
    return verbs.Job.open(loaded, data, Reading(exclude=exclude or (), **flags), needs)


@app.command()
def demo(
    output: Annotated[Path, output_option("PNG", "The picture.")] = Path("jtemb-demo.png"),
    as_json: Json = False,
) -> None:
    """Run the whole method on bundled digits, and draw their map."""
    from jtemb.app import demo

    check_targets([(output, [".png"])], [])
    demo.demo(output, as_json)


@app.command()
def fit(
    data: Data,
    output: Annotated[Path, output_option("MODEL", "The file to write.")],
    label: Label = None,
    ignore: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Leave a column out.")
    ] = None,
    decimal: Decimal = None,
    unlabeled: Annotated[
        list[Path] | None, Option(metavar="DATA", help="More images for the dictionary.")
    ] = None,
    dictionary_from: Annotated[
        Path | None, Option(metavar="MODEL", help="Reuse that model's dictionary.")
    ] = None,
    image_size: Annotated[int | None, Option(min=2, max=1024, help="Mean side, in pixels.")] = None,
    patch_size: Annotated[int | None, Option(min=1, help="Side of a patch.")] = None,
    contrast: Annotated[bool | None, Option(help="Normalise each patch's contrast.")] = None,
    pool_grid: Annotated[int | None, Option(min=1, max=16, help="Regions along a side.")] = None,
    atoms: Annotated[int | None, Option(min=2, help="Size of the dictionary.")] = None,
    dimensions: Annotated[int | None, Option(min=1, help="Of the embedding.")] = None,
    beta: Annotated[float | None, Option(min=0, help="Weight of the penalty.")] = None,
    neighbors: Annotated[int | None, Option("--neighbors", "-k", min=1, help="k of k-NN.")] = None,
    time_limit: Annotated[
        float | None, Option(min=0, metavar="SECONDS", help="Then finish with the best so far.")
    ] = None,
    store_items: Annotated[bool, Option(help="Keep names and thumbnails in the model.")] = True,
    seed: Annotated[int, Option(min=0, max=2**32 - 1, help="Fixes the split and the fit.")] = 0,
    as_json: Json = False,
    layers: Annotated[int | None, Option(min=1, max=2, help="Layers of patch features.")] = None,
    mirror: Annotated[bool | None, Option(help="Treat an image and its mirror alike.")] = None,
    features: Annotated[
        Literal["patches", "conv"], Option(help="Fixed patch features, or a trained network.")
    ] = "patches",
    symmetry: Annotated[
        Literal["none", "mirror", "turns"] | None,
        Option(help="What leaves a label unchanged. turns: the images have no up."),
    ] = None,
    epochs: Annotated[int | None, Option(min=1, help="Of --features conv.")] = None,
    map_: Annotated[
        Literal["linear", "deep"] | None, Option("--map", help="From features to the embedding.")
    ] = None,
    group: Annotated[
        str | None,
        Option(metavar="COLUMN_OR_PATTERN", help="Keep each group on one side of every split."),
    ] = None,
    labels: Labels = None,
    encoding: Encoding = None,
    sheet_name: SheetName = None,
    exclude: Exclude = None,
    skip_unreadable: Skip = False,
    backbone: Annotated[
        str | None, Option(metavar="MODEL", help="A pretrained network: a hub name or a folder.")
    ] = None,
    target: Annotated[
        Literal["classes", "values"], Option(help="Whether labels are classes or measured numbers.")
    ] = "classes",
) -> None:
    """Fit a model, and measure it on held-out items. Settings not given are picked."""
    budget = Budget(time_limit)
    check_targets([(output, MODEL)], [data, labels, *(unlabeled or [])])
    from jtemb.app import fitting, scouting, views

    fitted = fitting.fit(
        data,
        scouting.Choices(
            patch_size,
            contrast,
            pool_grid,
            atoms,
            dimensions,
            beta,
            neighbors,
            seed,
            layers,
            mirror,
            features,
            symmetry,
            epochs,
            map_,
            backbone,
            target,
        ),
        budget,
        unlabeled=unlabeled or [],
        dictionary_from=dictionary_from,
        keep_items=store_items,
        side=image_size,
        label=label,
        ignore=ignore or [],
        decimal=decimal,
        encoding=encoding,
        sheet_name=sheet_name,
        group=group,
        labels=labels,
        exclude=exclude or [],
        skip_unreadable=skip_unreadable,
    )
    fault = fitting.save_or_rescue(fitted, output)
    views.show_fit(fitted, None if fault else output, as_json)
    if fault:
        raise OSError(fault)


@app.command()
def evaluate(
    model: Model,
    data: Data,
    sheet: Sheet = None,
    label: Label = None,
    decimal: Decimal = None,
    as_json: Json = False,
    labels: Labels = None,
    encoding: Encoding = None,
    sheet_name: SheetName = None,
    exclude: Exclude = None,
    skip_unreadable: Skip = False,
) -> None:
    """Accuracy for each class, a confusion matrix, and a sheet of the mistakes."""
    from jtemb.app import verbs, views

    job = _open(
        model,
        data,
        [(sheet, [".png"])],
        needs=["fingerprints"],
        label=label,
        labels=labels,
        thumbnails=bool(sheet),
        decimal=decimal,
        encoding=encoding,
        sheet_name=sheet_name,
        exclude=exclude,
        skip_unreadable=skip_unreadable,
    )
    views.show_evaluation(job, verbs.evaluate(job), sheet, as_json)


@app.command()
def predict(
    model: Model,
    data: Data,
    output: Target = None,
    decimal: Decimal = None,
    as_json: Json = False,
    encoding: Encoding = None,
    sheet_name: SheetName = None,
    exclude: Exclude = None,
    skip_unreadable: Skip = False,
) -> None:
    """A CSV of each item's name, label, confidence and probability, and if it is unfamiliar."""
    from jtemb.app import views

    job = _open(
        model,
        data,
        [(output, TABLE)],
        needs=["sketches"],
        thumbnails=False,
        decimal=decimal,
        encoding=encoding,
        sheet_name=sheet_name,
        exclude=exclude,
        skip_unreadable=skip_unreadable,
    )
    views.show_labels(job, output, as_json)


@app.command()
def embed(
    model: Model,
    data: Data,
    output: Target = None,
    decimal: Decimal = None,
    as_json: Json = False,
    encoding: Encoding = None,
    sheet_name: SheetName = None,
    exclude: Exclude = None,
    skip_unreadable: Skip = False,
) -> None:
    """Each item's coordinates, as CSV or as an .npy file."""
    from jtemb.app import views

    job = _open(
        model,
        data,
        [(output, [*TABLE, ".npy"])],
        thumbnails=False,
        decimal=decimal,
        encoding=encoding,
        sheet_name=sheet_name,
        exclude=exclude,
        skip_unreadable=skip_unreadable,
    )
    views.show_points(job, job.items.values, output, as_json)


@app.command()
def search(
    model: Model,
    query: Annotated[Path, Argument(metavar="QUERY", help="An image, or any DATA.")],
    k: Annotated[int, Option("--neighbors", "-k", min=1, help="Matches for each query.")] = 5,
    output: Target = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    as_json: Json = False,
    encoding: Encoding = None,
    sheet_name: SheetName = None,
    exclude: Exclude = None,
    skip_unreadable: Skip = False,
) -> None:
    """The stored items nearest to each query."""
    from jtemb.app import verbs, views

    job = _open(
        model,
        query,
        [(output, TABLE), (sheet, [".png"])],
        thumbnails=bool(sheet),
        decimal=decimal,
        encoding=encoding,
        sheet_name=sheet_name,
        exclude=exclude,
        skip_unreadable=skip_unreadable,
    )
    if sheet and job.catalog.thumbnail_bytes is None:
        raise ValueError("This model stores no thumbnails, so there is no sheet to draw.")
    views.show_matches(job, *verbs.search(job, k), output, sheet, as_json)


@app.command()
def plot(
    model: Model,
    data: Data,
    output: Annotated[Path, output_option("FILE", "A .png or .html.")] = Path("map.png"),
    label: Label = None,
    decimal: Decimal = None,
    as_json: Json = False,
    labels: Labels = None,
    encoding: Encoding = None,
    sheet_name: SheetName = None,
    exclude: Exclude = None,
    skip_unreadable: Skip = False,
) -> None:
    """Place items on the model's 2-D map, as a picture or as the model's report."""
    from jtemb.app import placing, views

    job = _open(
        model,
        data,
        [(output, [".png", ".html"])],
        needs=["sketches", "measured_points", "fingerprints"],
        thumbnails=output.suffix.lower() == ".html",
        label=label,
        labels=labels,
        decimal=decimal,
        encoding=encoding,
        sheet_name=sheet_name,
        exclude=exclude,
        skip_unreadable=skip_unreadable,
    )
    views.show_map(job, placing.place(job, job.stored_rows()), model.name, output, as_json)


@app.command()
def audit(model: Model, output: Target = None, sheet: Sheet = None, as_json: Json = False) -> None:
    """The stored labels, the most suspect first, and near-duplicates."""
    check_targets([(output, TABLE), (sheet, [".png"])], [model])
    from jtemb.app import curating, views
    from jtemb.app.catalog import load_model

    pipeline, catalog = load_model(model, "audit")
    if sheet and catalog.thumbnail_bytes is None:
        raise ValueError("This model stores no thumbnails, so there is no sheet to draw.")
    views.show_audit(catalog, curating.audit(pipeline, catalog), output, sheet, as_json)


@app.command()
def suggest(
    model: Model,
    data: Data,
    n: Annotated[int, Option("--number", "-n", min=1, help="How many to suggest.")] = 20,
    output: Target = None,
    sheet: Sheet = None,
    decimal: Decimal = None,
    as_json: Json = False,
    encoding: Encoding = None,
    sheet_name: SheetName = None,
    exclude: Exclude = None,
    skip_unreadable: Skip = False,
) -> None:
    """The unlabelled items most worth labelling."""
    from jtemb.app import curating, views

    job = _open(
        model,
        data,
        [(output, TABLE), (sheet, [".png"])],
        needs=["sketches", "fingerprints"],
        calibrated_for="suggest",
        thumbnails=bool(sheet),
        decimal=decimal,
        encoding=encoding,
        sheet_name=sheet_name,
        exclude=exclude,
        skip_unreadable=skip_unreadable,
    )
    views.show_suggestions(job, curating.suggest(job, n), output, sheet, as_json)


@app.command()
def add(
    model: Model,
    data: Data,
    output: Annotated[Path | None, output_option("MODEL", "Write here, and keep MODEL.")] = None,
    label: Label = None,
    decimal: Decimal = None,
    as_json: Json = False,
    labels: Labels = None,
    encoding: Encoding = None,
    sheet_name: SheetName = None,
    exclude: Exclude = None,
    skip_unreadable: Skip = False,
) -> None:
    """Store more labelled items, of old or new classes, with no refit."""
    target = output or model
    check_targets([(target, MODEL)], [data, labels])
    from jtemb.app import curating, views

    version = curating.version_of(target)
    job = _open(
        model,
        data,
        [],
        needs=["sketches", "measured_points", "fingerprints"],
        label=label,
        labels=labels,
        decimal=decimal,
        encoding=encoding,
        sheet_name=sheet_name,
        exclude=exclude,
        skip_unreadable=skip_unreadable,
    )
    catalog, summary = curating.add(job, data)
    curating.save_unless_changed(job, catalog, target, version)
    views.show_added(summary, target, as_json)


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status. A user's mistake is one line, not a traceback."""
    prepare_streams()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(f"jtemb: warning: {message}")
            return int(app(list(arguments) or ["--help"], "jtemb", standalone_mode=False) or 0)
    except typer.TyperException as error:
        note(f"jtemb: {error.format_message()}")
        return 2
    except (OSError, ValueError, MemoryError) as error:
        note(f"jtemb: {error}")
        return 1


def main() -> None:
    # Compiling is most of a small job's time, so it is kept between runs.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_folder() / "compiled"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    sys.exit(run(sys.argv[1:]))
