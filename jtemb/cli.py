"""The `jtemb` command. Each verb imports its work when it runs, so that `--help` is instant."""

import inspect
import os
import sys
import tempfile
import uuid
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal, get_origin

import typer
from typer import Argument, Option

import jtemb
from jtemb.flags import Choices, Reading
from jtemb.report.output import prepare_streams, write_json
from jtemb.report.targets import MODEL, TABLE, check_targets, file_name
from jtemb.run.callbacks import note
from jtemb.run.files import cache_folder, drops_damaged_programs

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


def _output(metavar: str, text: str) -> Any:
    return Option("--output", "-o", metavar=metavar, parser=file_name, help=text)


_DATA = Argument(metavar="DATA", help="A folder of images, an image, a table or an .npz file.")
Model = Annotated[Path, Argument(metavar="MODEL", help="A model's file.")]
Data = Annotated[Path, _DATA]
Json = Annotated[bool, Option("--json", help="Give the result as JSON.")]
Target = Annotated[Path | None, _output("FILE", "Write here, not to the terminal.")]
Changed = Annotated[Path | None, _output("MODEL", "Write here, and keep MODEL.")]
Sheet = Annotated[
    Path | None, Option(metavar="PNG", parser=file_name, help="Also draw thumbnails.")
]
Keep = Annotated[
    float | None, Option(min=0, max=1, help="The unlearned features' share of the distance.")
]
_FLAGS = {flag.name: flag for kind in (Reading, Choices) for flag in fields(kind) if flag.metadata}
_READING = "decimal date_order encoding sheet_name exclude keep_masks skip_unreadable"
_LABELLED = f"label labels {_READING}"


def _verb(names: str = "") -> Callable[[Any], Any]:
    """Register a verb, with these flags of `jtemb.flags` as its `**flags`."""

    def register(verb: Any) -> Any:
        signature = inspect.signature(verb)
        parameters = [x for x in signature.parameters.values() if x.kind != x.VAR_KEYWORD]
        for flag in map(_FLAGS.__getitem__, names.split()):
            kind: Any = flag.type
            many = get_origin(kind) is Sequence
            option = Option(*flag.metadata["names"], **flag.metadata["options"])
            annotation = Annotated[list[kind.__args__[0]] | None if many else kind, option]  # type: ignore[valid-type]
            own = {"default": None if many else flag.default, "annotation": annotation}
            parameters.append(inspect.Parameter(flag.name, inspect.Parameter.KEYWORD_ONLY, **own))
        verb.__signature__ = signature.replace(parameters=parameters)
        verb.__annotations__ = {x.name: x.annotation for x in parameters}
        return app.command()(verb)

    return register


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"jtemb {jtemb.__version__}")
        raise typer.Exit


@app.callback()
def _overview(
    version: Annotated[bool, Option("--version", callback=_show_version, is_eager=True)] = False,
) -> None:
    """Turn labelled images or tables into a classifier, a map and a search."""


def _views() -> Any:
    from jtemb.report import views

    return views


@_verb()
def demo(
    output: Annotated[Path, _output("PNG", "The picture.")] = Path("jtemb-demo.png"),
    as_json: Json = False,
) -> None:
    """Run the whole method on bundled digits, and draw their map."""
    check_targets([(output, [".png"])], [])
    from jtemb.report import demo

    demo.demo(output, as_json)


@_verb(" ".join(name for name in _FLAGS if name != "show"))
def fit(
    data: Data,
    output: Annotated[Path, _output("MODEL", "The file to write.")],
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Fit a model, and measure it on held-out items. Settings not given are picked."""
    check_targets([(output, MODEL)], [data, flags["labels"], *(flags["unlabeled"] or [])])
    model = jtemb.fit(data, **flags)
    try:
        jtemb.save(model, output)
    except OSError as error:
        _views().show_fit(model, None, as_json)
        raise OSError(f"Cannot write {output}: {error.strerror}. {_rescue(model)}") from error
    _views().show_fit(model, output, as_json)


def _rescue(model: Any) -> str:
    for folder in (cache_folder(), Path(tempfile.gettempdir()), Path.cwd()):
        with suppress(OSError):
            jtemb.save(model, rescued := folder / f"unsaved-{uuid.uuid4().hex[:8]}.jtemb")
            return f"The model is in {rescued}; move it from there."
    return "No other folder would take the model either."


@_verb(_LABELLED)
def evaluate(
    model: Model,
    data: Annotated[Path | None, _DATA] = None,
    sheet: Sheet = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Accuracy for each class, a confusion matrix, and the mistakes. With no DATA, out of fold."""
    check_targets([(sheet, [".png"])], [model, data, flags["labels"]])
    report = jtemb.evaluate(loaded := jtemb.load(model), data, **flags)
    if sheet:
        _views().check_thumbnails(loaded, None if data else sheet)
        _views().mistakes_sheet(loaded, data, flags, report["mistakes"], sheet)
    _views().show_evaluation(report, as_json)


@_verb(_READING)
def predict(
    model: Model, data: Data, output: Target = None, as_json: Json = False, **flags: Any
) -> None:
    """Each item's label and probability, or value and interval, and whether it is unfamiliar."""
    check_targets([(output, TABLE)], [model, data])
    table = jtemb.assess(model, data, **flags).drop(columns="strangeness")
    _views().write_frame(table.reset_index(), output, as_json)


@_verb(_READING)
def embed(
    model: Model,
    data: Data,
    keep: Keep = None,
    output: Target = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Each item's coordinates, as CSV or as an .npy file."""
    check_targets([(output, [*TABLE, ".npy"])], [model, data])
    table = jtemb.embed(model, data, keep=keep or 0, **flags)
    _views().write_frame(table.reset_index(), output, as_json)


@_verb(_READING)
def search(
    model: Model,
    query: Annotated[Path, Argument(metavar="QUERY", help="An image, or any DATA.")],
    k: Annotated[int, Option("--neighbors", "-k", min=1, help="Matches for each query.")] = 5,
    keep: Keep = None,
    output: Target = None,
    sheet: Sheet = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """The stored items nearest to each query."""
    check_targets([(output, TABLE), (sheet, [".png"])], [model, query])
    table = jtemb.search(loaded := jtemb.load(model), query, k, keep=keep, **flags)
    _views().check_thumbnails(loaded, sheet)
    _views().write_frame(table.round({"distance": 4}), output, as_json)
    if sheet:
        _views().matches_sheet(loaded, query, flags, table, sheet)


@_verb(_READING)
def explain(
    model: Model,
    data: Data,
    k: Annotated[int, Option("--number", "-k", min=1, help="Stored items for each answer.")] = 8,
    output: Target = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """The stored items that weigh most in each item's answer."""
    check_targets([(output, TABLE)], [model, data])
    _views().write_frame(jtemb.explain(model, data, k, **flags), output, as_json)


@_verb(f"{_LABELLED} show")
def plot(
    model: Model,
    data: Data,
    output: Annotated[Path, _output("FILE", "A .png or .html.")] = Path("map.png"),
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Place items on a 2-D map, as a picture or as the model's report."""
    check_targets([(output, [".png", ".html"])], [model, data, flags["labels"]])
    page = jtemb.plot(model, data, thumbnails=output.suffix.lower() == ".html", **flags)
    page.save(output)
    note(f"Wrote {output}")
    if as_json:
        write_json({"file": str(output), **page.scores})
    else:
        print(f"{page.headline}.", *page.remarks, sep="\n")


@_verb()
def audit(model: Model, output: Target = None, sheet: Sheet = None, as_json: Json = False) -> None:
    """The stored labels, the most suspect first, and near-duplicates."""
    check_targets([(output, TABLE), (sheet, [".png"])], [model])
    table = jtemb.audit(loaded := jtemb.load(model))
    _views().check_thumbnails(loaded, sheet)
    _views().show_audit(loaded, table, output, sheet, as_json)


@_verb(_READING)
def suggest(
    model: Model,
    data: Data,
    n: Annotated[int, Option("--number", "-n", min=1, help="How many to suggest.")] = 20,
    output: Target = None,
    sheet: Sheet = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """The unlabelled items most worth labelling."""
    check_targets([(output, TABLE), (sheet, [".png"])], [model, data])
    table = jtemb.suggest(loaded := jtemb.load(model), data, n, **flags)
    table = table.rename(columns={"label": "predicted", "value": "predicted"})
    _views().write_frame(table.reset_index(), output, as_json)
    if sheet:
        _views().suggestions_sheet(loaded, data, flags, table, sheet)


@_verb(f"{_LABELLED} id")
def add(
    model: Model,
    data: Data,
    output: Changed = None,
    unsure: Annotated[
        Literal["new", "stored"] | None, Option(help="What items are, if there is no telling.")
    ] = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Store more labelled items, of old or new classes, and bring the map up to date."""
    check_targets([(target := output or model, MODEL)], [data, flags["labels"]])
    summary = jtemb.add(model, data, output=output, unsure=unsure, **flags)[-1].report_["last_add"]
    counts = "Added {added:,}, relabelled {relabelled:,}, and had {already_stored:,} already."
    _show_change(summary, counts, target, as_json)


@_verb(_READING)
def remove(
    model: Model,
    items: Annotated[
        list[str],
        Argument(metavar="ITEM...", help="Ids, names or groups, or DATA that holds them."),
    ],
    output: Changed = None,
    by: Annotated[
        Literal["id", "name", "group"] | None, Option(help="What ITEM is, if in doubt.")
    ] = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Forget stored items, and learn again from the others."""
    check_targets([(target := output or model, MODEL)], [Path(item) for item in items])
    report = jtemb.remove(model, items, by=by, output=output, **flags)[-1].report_
    _show_change(report["last_remove"], "Removed {removed:,}.", target, as_json)


@_verb()
def cache(
    clear: Annotated[bool, Option("--clear", help="Empty it.")] = False, as_json: Json = False
) -> None:
    """The size of the cache of images' features."""
    found = jtemb.cache(clear=clear)
    if as_json:
        write_json(found)
    else:
        size, limit = (int(found[key]) / 2**30 for key in ("bytes", "limit"))
        print(f"{found['file']} holds {size:.2f} GiB of at most {limit:g}.")


def _show_change(summary: dict[str, Any], counts: str, target: Path, as_json: bool) -> None:
    if as_json:
        write_json({**summary, "model": str(target)})
    else:
        print(counts.format_map(summary), f"{target} stores {summary['items']:,} items.")


def _warn(message: Any, *_: Any, **__: Any) -> None:
    note(f"jtemb: warning: {message}")


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status. A user's mistake is one line, not a traceback."""
    prepare_streams()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = drops_damaged_programs(_warn, cache_folder() / "compiled")
            return int(app(list(arguments) or ["--help"], "jtemb", standalone_mode=False) or 0)
    except typer.TyperException as error:
        note(f"jtemb: {error.format_message()}")
        return 2
    except (OSError, ValueError, MemoryError) as error:
        note(f"jtemb: {error}")
        return 1


def main() -> None:
    # Compiled programs are kept between runs.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_folder() / "compiled"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    sys.exit(run(sys.argv[1:]))
