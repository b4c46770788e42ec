"""Refusing, before the work, an output that cannot be written or that would destroy a file."""

import os
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

import typer

from jtemb.run.files import is_stream

# "" stands for any ending that names no other format.
TABLE = (".csv", ".tsv", ".json", "")
MODEL = (".jtemb", "")
_FORMATS = {
    *(".csv", ".tsv", ".json", ".npy", ".npz", ".xlsx", ".xls", ".ods", ".parquet", ".gz"),
    *(".zip", ".html", ".pdf", ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".jtemb"),
}


def file_name(text: str) -> Path:
    """A `Path` would drop the slash that says that a folder is meant."""
    if str(text).endswith(("/", os.sep)):
        raise typer.BadParameter(f"{text} is a folder; give a file's name.")
    return Path(text)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _same(one: Path, other: Path) -> bool:
    return _real(one) == _real(other) or (one.exists() and other.exists() and one.samefile(other))


def _is_model(path: Path) -> bool:
    """A zip archive names its last member, a model's manifest, near its end."""
    with path.open("rb") as stream:
        start = stream.read(2)
        stream.seek(max(0, path.stat().st_size - 256))
        return start == b"PK" and b"model.json" in stream.read()


def _is_item(path: Path, inputs: Sequence[Path]) -> bool:
    """Whether this is an image that exists inside an input folder, by its own name or a link's."""
    from jtemb.reading.folders import is_image_name

    places = {*_real(path).parents, *map(_real, path.absolute().parents)}
    return is_image_name(path) and any(_real(given) in places for given in inputs)


def _check(path: Path, suffixes: Sequence[str], inputs: Sequence[Path]) -> None:
    if _real(path).is_symlink():
        raise ValueError(f"Cannot write {path}: it is a link that leads back to itself.")
    if path.is_dir():
        raise ValueError(f"{path} is a folder; give a file's name.")
    exists = path.exists()
    if any(_same(path, given) for given in inputs) or (exists and _is_item(path, inputs)):
        raise ValueError(f"{path} is an input of this command; write to another file.")
    suffix = path.suffix.lower()
    free = suffixes == MODEL or ("" in suffixes and suffix not in _FORMATS)
    if suffix not in suffixes and not free:
        raise ValueError(f"{path} must end in {' or '.join(filter(None, suffixes))}.")
    if is_stream(path):
        return
    if exists and path.stat().st_size and _is_model(path) != (suffixes == MODEL):
        what = "is not a model" if suffixes == MODEL else "is a model"
        raise ValueError(f"{path} exists and {what}. Remove it, or write to another file.")
    parent = next(folder for folder in _real(path).parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise ValueError(f"Cannot write {path}: {parent} is not a folder that can be written to.")
    if exists and not os.access(path, os.W_OK):
        raise ValueError(f"Cannot write {path}: it is read-only.")


def check_targets(
    targets: Sequence[tuple[Path | None, Sequence[str]]], inputs: Sequence[Path | None]
) -> None:
    """Each target comes with the endings that it may have."""
    given = [(path, suffixes) for path, suffixes in targets if path is not None]
    for (one, _), (other, _) in combinations(given, 2):
        if _same(one, other):
            raise ValueError(f"{one} is named for two outputs; give each its own file.")
    for path, suffixes in given:
        _check(path, suffixes, [path for path in inputs if path is not None])
