"""Which files of a folder are items, and each one's name, label and group."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jtemb.flags import Reading
from jtemb.reading.items import NO_LABEL, some, texts
from jtemb.reading.label_files import labels_from_table
from jtemb.reading.masks import without_masks

_READABLE = (
    ".bmp .gif .jfif .jp2 .jpe .jpeg .jpg .pbm .pgm .png .pnm .ppm .tga .tif .tiff .webp .avif"
)
_UNREADABLE = ".arw .cr2 .cr3 .czi .dcm .dng .heic .heif .jxl .nd2 .nef .orf .psd .raf .rw2 .svg"
_SUFFIXES = {*_READABLE.split(), *_UNREADABLE.split()}
_JUNK = ("__MACOSX", ".git", "@eaDir", ".ipynb_checkpoints")
_TRAINING = ("train", "training")
_VALIDATION = ("val", "valid", "validation")
_TEST = ("test", "testing")


class Listing(NamedTuple):
    files: list[Any]
    names: np.ndarray
    labels: np.ndarray
    notes: list[str]
    groups: np.ndarray | None = None
    tested: np.ndarray | None = None


def is_image_name(path: Path) -> bool:
    """Pictures that Pillow cannot read count too, so that they are named and not passed over."""
    return path.suffix.lower() in _SUFFIXES


def _text(name: str) -> str:
    """One spelling of an accent on every system, and no byte that cannot be printed."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace"))


def _walk(root: Path, left_out: dict[str, list[Path]]) -> list[Path]:
    """The images' places below `root`. Links come last, so that a folder keeps its own name."""
    found, visited, pending = [], set(Path(os.path.realpath(root)).parents), [root]
    links: list[Path] = []
    while pending or links:
        folder = (pending or links).pop(0)
        if (real := Path(os.path.realpath(folder))) in visited:
            left_out["links to folders that are read under another name"].append(folder)
            continue
        visited.add(real)
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            path = Path(entry.path)
            if entry.name in _JUNK:
                continue
            if entry.is_symlink() and not os.path.exists(path) and not is_image_name(path):  # noqa: PTH110
                left_out["broken links"].append(path)
            elif not os.path.isdir(entry):  # noqa: PTH112
                found += [path] * (is_image_name(path) and not entry.name.startswith("."))
            elif entry.name.startswith((".", "@")):
                left_out["folders that begin with . or @"].append(path)
            else:
                (links if entry.is_symlink() else pending).append(path)
        left_out["folders with no images"].append(folder)
    used = {
        parent for folder in {path.parent for path in found} for parent in (folder, *folder.parents)
    }
    left_out["folders with no images"] = [
        folder for folder in left_out["folders with no images"] if folder not in used
    ]
    return sorted(
        (path.relative_to(root) for path in found), key=lambda x: (x.parent.parts, x.name)
    )


def _parts_to_read(places: list[Path], depth: int, fitting: bool, adding: bool) -> dict[str, bool]:
    """Of training and test folders: those to read, each with whether it is for measuring."""
    tops = {place.parts[depth] for place in places if len(place.parts) > depth + 1}
    named = {top.casefold(): top for top in sorted(tops)}
    training = [named[name] for name in _TRAINING if name in named]
    order = (*_VALIDATION, *_TEST) if fitting else (*_TEST, *_VALIDATION)
    others = [named[name] for name in order if name in named]
    if not training or not others:
        return {}
    if fitting:
        return {training[0]: False, others[0]: True}
    return {(training if adding else others)[0]: False}


def _class_depth(places: list[Path], classes: Sequence[str]) -> int:
    """Where the class folders are, below any folder that only wraps them."""
    depth = 0
    while all(len(place.parts) > depth + 2 for place in places):
        tops = {_text(place.parts[depth]) for place in places}
        if len(tops) > 1 or tops <= set(classes):
            break
        depth += 1
    return depth


def _by_pattern(names: Sequence[str], pattern: str, notes: list[str], fitting: bool) -> np.ndarray:
    try:
        matches = [re.search(pattern, name) for name in names]
    except re.error as error:
        raise ValueError(f"--group {pattern!r} is not a regular expression: {error}.") from error
    if fitting and not any(matches):
        raise ValueError(f"--group {pattern!r} matches no image's name, such as {names[0]!r}.")
    if others := [name for name, match in zip(names, matches, strict=True) if not match]:
        notes.append(f"--group does not match {some(others, 2)}; each is a group of its own.")
    return texts((match.groups() or match[0]) if match else "" for match in matches)


def _laid_out(
    places: list[Path], reading: Reading, fitting: bool, notes: list[str]
) -> tuple[list[Path], np.ndarray, np.ndarray | None]:
    """The places to read, the folders' labels for them, and which are for measuring."""
    depth, tested = _class_depth(places, reading.classes), None
    if depth:
        notes.append(f"Reading the folders inside {'/'.join(places[0].parts[:depth])!r}.")
    if parts := _parts_to_read(places, depth, fitting, reading.training):
        others = {place.parts[depth] for place in places} - set(parts)
        places = [place for place in places if place.parts[depth] in parts]
        tested = np.array([parts[place.parts[depth]] for place in places])
        what = "Learning from {!r}, and measuring on {!r}" if fitting else "Reading {!r}"
        notes.append(
            what.format(*parts) + f". Left out: {some(sorted(others))}" * bool(others) + "."
        )
        depth += 1
    labels = texts(_text(x.parts[depth]) if len(x.parts) > depth + 1 else NO_LABEL for x in places)
    deeper = {"/".join(x.parts[: depth + 2]) for x in places if len(x.parts) > depth + 2}
    if deeper and not reading.labels:
        notes.append(
            f"Deeper folders count as part of the class above them: {some(sorted(deeper))}."
        )
    return places, labels, tested if fitting else None


def list_images(path: Path, reading: Reading, *, fitting: bool) -> Listing:
    """One image, or all below a folder. An image's label is its first subfolder's name."""
    left_out: dict[str, list[Path]] = defaultdict(list)
    root, places = (
        (path, _walk(path, left_out)) if path.is_dir() else (path.parent, [Path(path.name)])
    )
    notes = [
        f"Left out, as {why}: {some(_text(x.relative_to(root).as_posix()) for x in paths)}."
        for why, paths in left_out.items()
        if paths and places
    ]
    for pattern in reading.exclude if path.is_dir() else ():
        kept = [x for x in places if not any(fnmatch(y, pattern) for y in (x.as_posix(), x.name))]
        notes.append(f"--exclude {pattern!r} leaves out {len(places) - len(kept):,} images.")
        places = kept
    if not places:
        raise ValueError(f"{path} holds no images, in itself or in a subfolder.")
    if not reading.keep_masks:
        places = without_masks(root, places, notes)
    places, labels, tested = _laid_out(places, reading, fitting, notes)
    names, groups = [_text(place.as_posix()) for place in places], None
    if reading.labels:
        labels, groups = labels_from_table(names, reading, notes)
    if reading.group and groups is None:
        groups = _by_pattern(names, reading.group, notes, fitting)
    return Listing([root / x for x in places], texts(names), labels, notes, groups, tested)


def list_given(pictures: Sequence[Any]) -> Listing:
    """Paths or PIL images. One that is not loaded yet is still its file, and is read as that."""
    unloaded = (
        x.filename if getattr(x, "tile", None) and x.filename and not x.tell() else x
        for x in pictures
    )
    files = [Path(x) if isinstance(x, str | os.PathLike) else x for x in unloaded]
    names = texts(
        _text(x.name) if isinstance(x, Path) else f"image {n}" for n, x in enumerate(files)
    )
    return Listing(files, names, texts([NO_LABEL] * len(files)), [])
