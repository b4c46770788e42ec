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
from jtemb.app.output import note, prepare_streams
from jtemb.app.targets import MODEL, TABLE, check_targets, file_name
from jtemb.run.files import cache_folder

if TYPE_CHECKING:
    from jtemb.app.verbs import Job

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


def _output(metavar: str, text: str) -> Any:
    return Option("--output", "-o", metavar=metavar, parser=file_name, help=text)


Model = Annotated[Path, Argument(metavar="MODEL", help="A file written by `jtemb fit`.")]
Data = Annotated[
    Path, Argument(metavar="DATA", help="A folder of images, an image, a table or an .npz file.")
]
Json = Annotated[bool, Option("--json", help="Give the result as JSON.")]
Label = Annotated[str | None, Option(metavar="COLUMN", help="A table's column of labels.")]
Decimal = Annotated[str | None, Option(metavar=".|,", help="A table's decimal mark, if in doubt.")]
Target = Annotated[Path | None, _output("FILE", "Write here, not to the terminal.")]
Sheet = Annotated[
    Path | None, Option(metavar="PNG", parser=file_name, help="Also draw thumbnails.")
]
Labels = Annotated[Path | None, Option(metavar="FILE", help="A table of images' names and labels.")]
Encoding = Annotated[str | None, Option(metavar="NAME", help="A table's text encoding.")]
SheetName = Annotated[str | None, Option(metavar="NAME", help="The sheet of an .xlsx file.")]
Exclude = Annotated[list[str] | None, Option(metavar="GLOB", help="Leave these images out.")]
Skip = Annotated[bool, Option("--skip-unreadable", help="List bad images, and go on.")]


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
    flat: bool = False,
    **flags: Any,
) -> "Job":
    check_targets(targets, [model, data, flags.get("labels")])
    from jtemb.app import verbs
    from jtemb.data.items import Reading

    return verbs.Job.open(model, data, Reading(exclude=exclude or (), **flags), flat=flat)


@app.command()
def demo(
    output: Annotated[Path, _output("PNG", "The picture.")] = Path("jtemb-demo.png"),
    as_json: Json = False,
) -> None:
    """Run the whole method on bundled digits, and draw their map."""
    from jtemb.app import demo

    check_targets([(output, [".png"])], [])
    demo.demo(output, as_json)


@app.command()
def fit(
    data: Data,
    output: Annotated[Path, _output("MODEL", "The file to write.")],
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
    """A CSV of each item's name, label and confidence."""
    from jtemb.app import views

    job = _open(
        model,
        data,
        [(output, TABLE)],
        thumbnails=False,
        decimal=decimal,
        encoding=encoding,
        sheet_name=sheet_name,
        exclude=exclude,
        skip_unreadable=skip_unreadable,
    )
    views.show_labels(job, *job.classify(), output, as_json)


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
    output: Annotated[Path, _output("FILE", "A .png or .html.")] = Path("map.png"),
    label: Label = None,
    decimal: Decimal = None,
    as_json: Json = False,
    labels: Labels = None,
    encoding: Encoding = None,
    sheet_name: SheetName = None,
    exclude: Exclude = None,
    skip_unreadable: Skip = False,
) -> None:
    """Place items on the model's 2-D map, as a picture or an interactive page."""
    from jtemb.app import verbs, views

    job = _open(
        model,
        data,
        [(output, [".png", ".html"])],
        flat=True,
        label=label,
        labels=labels,
        decimal=decimal,
        encoding=encoding,
        sheet_name=sheet_name,
        exclude=exclude,
        skip_unreadable=skip_unreadable,
    )
    views.show_map(job, verbs.place(job), output, as_json)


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
