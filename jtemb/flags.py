"""The command's flags, which are the keywords of the functions too. Importing this is quick."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

KINDS = ("number", "category", "date", "duration", "boolean")
Flags = TypeVar("Flags", "Reading", "Choices")


def flag(default: Any, text: str, *names: str, **options: Any) -> Any:
    """`options` are typer's, such as `min` and `metavar`."""
    return field(default=default, metadata={"names": names, "options": {"help": text, **options}})


def _check(flags: "Reading | Choices") -> None:
    for one in fields(flags):
        value, limits = getattr(flags, one.name), one.metadata.get("options", {})
        kinds, name = (one.type, *get_args(one.type)), one.name.replace("_", "-")
        choices = [x for kind in kinds if get_origin(kind) is Literal for x in get_args(kind)]
        if value is not None and choices and value not in choices:
            raise ValueError(f"--{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")
        if value is not None and "min" in limits:
            low, high = limits["min"], limits.get("max", float("inf"))
            if not (isinstance(value, Integral if int in kinds else Real) and low <= value <= high):
                raise ValueError(f"--{name} must be a number from {low} to {high}, not {value!r}.")
        if isinstance(value, Mapping):
            object.__setattr__(flags, one.name, [f"{key}={x}" for key, x in value.items()])
        elif one.default == () and not isinstance(value, list | tuple):
            object.__setattr__(flags, one.name, () if value is None else (value,))


def refuse(flags: "Reading | Choices", names: str, why: str) -> None:
    """Raise if any of the named flags was given."""
    for name in names.split():
        value, default = getattr(flags, name), getattr(type(flags), name)
        if value is not None if default is None else (value or default) != default:
            spelled = "column" if name == "columns" else name.replace("_", "-")
            raise ValueError(f"--{spelled} cannot be used: {why}.")


def taken(kind: type[Flags], keywords: dict[str, Any]) -> Flags:
    """The flags of this kind, which are removed from the `keywords`."""
    return kind(**{x.name: keywords.pop(x.name) for x in fields(kind) if x.name in keywords})


@dataclass(frozen=True)
class Reading:
    """How data is read. The fields that are no flags are set by the verbs."""

    label: str | None = flag(None, "A table's column of labels.", metavar="COLUMN")
    labels: Path | None = flag(None, "A table of items' names and labels.", metavar="FILE")
    id: str | None = flag(None, "The column that identifies a row.", metavar="COLUMN")
    ignore: Sequence[str] = flag((), "Leave a column out.", metavar="COLUMN")
    columns: Sequence[str] = flag((), "Set a column's kind.", "--column", metavar="NAME=KIND")
    show: Sequence[str] = flag((), "Show a column that fit ignored.", metavar="COLUMN")
    group: str | None = flag(None, "Keep each group in one fold.", metavar="COLUMN_OR_PATTERN")
    target: Literal["classes", "values"] = flag("classes", "Are labels classes, or measured?")
    image_size: int | None = flag(None, "Mean side, in pixels.", min=2, max=1024)
    decimal: Literal[".", ","] | None = flag(None, "A table's decimal mark, if in doubt.")
    date_order: Literal["dmy", "mdy"] | None = flag(None, "Of day and month, if in doubt.")
    encoding: str | None = flag(None, "A table's text encoding.", metavar="NAME")
    sheet_name: str | None = flag(None, "The sheet of an .xlsx file.", metavar="NAME")
    exclude: Sequence[str] = flag((), "Leave these images out.", metavar="GLOB")
    keep_masks: bool = flag(False, "Read likely masks as items.", "--keep-masks")
    skip_unreadable: bool = flag(False, "List bad images, and go on.", "--skip-unreadable")
    thumbnails: bool = True
    classes: Sequence[str] = ()
    most_side: int = 64
    for_backbone: bool = False
    training: bool = False

    def __post_init__(self) -> None:
        _check(self)
        if isinstance(self.labels, str | os.PathLike):
            object.__setattr__(self, "labels", Path(self.labels))
        for given in self.columns:
            if given.rpartition("=")[2] not in KINDS or not given.rpartition("=")[0]:
                raise ValueError(f"--column takes NAME={'|'.join(KINDS)}, not {given!r}.")
        if self.id in self.ignore:
            raise ValueError(f"--ignore {self.id} rules out --id {self.id}: ids are stored.")

    @property
    def kinds(self) -> dict[str, str]:
        """The kind of each column that `--column` names."""
        return {x.rpartition("=")[0]: x.rpartition("=")[2] for x in self.columns}


@dataclass(frozen=True)
class Choices:
    """What the user fixed for `fit`. Whatever is None is picked."""

    features: Literal["patches", "conv"] = flag("patches", "Patch features, or a trained network.")
    backbone: str | None = flag(None, "A pretrained network, or its folder.", metavar="MODEL")
    tune: int | None = flag(None, "Train the backbone's last blocks.", min=1, metavar="BLOCKS")
    symmetry: Literal["none", "mirror", "turns"] | None = flag(None, "What keeps a label.")
    layers: int | None = flag(None, "Layers of patch features.", min=1, max=2)
    patch_size: int | None = flag(None, "Side of a patch.", min=1)
    contrast: bool | None = flag(None, "Normalise each patch's contrast.")
    pool_grid: int | None = flag(None, "Regions along a side.", min=1, max=16)
    atoms: int | None = flag(None, "Size of the dictionary.", min=2)
    unlabeled: Sequence[Path] = flag((), "More images for the dictionary.", metavar="DATA")
    dictionary_from: Path | None = flag(None, "Reuse that model's dictionary.", metavar="MODEL")
    vectors: bool = flag(False, "The columns share one unit.", "--vectors")
    map: Literal["linear", "deep"] | None = flag(None, "From features to the embedding.")
    dimensions: int | None = flag(None, "Of the embedding.", min=1)
    beta: float | None = flag(None, "Weight of the penalty.", min=0)
    epochs: int | None = flag(None, "Of --features conv, or of --tune.", min=1)
    neighbors: int | None = flag(None, "Let the k nearest vote.", "--neighbors", "-k", min=1)
    time_limit: float | None = flag(
        None, "Then finish with the best so far.", min=0, metavar="SECONDS"
    )
    store_items: bool = flag(True, "Keep the items, and not only means of ten or more.")
    seed: int = flag(0, "Fixes the folds and the fit.", min=0, max=2**32 - 1)

    def __post_init__(self) -> None:
        _check(self)
        if self.features == "conv":
            refuse(self, f"{OF_PATCHES} backbone map", "--features conv is features and map in one")
        elif not self.tune:
            refuse(self, "epochs", "it is for --features conv, or for --tune")
        if self.backbone:
            refuse(self, OF_PATCHES, "--backbone gives the features")
        else:
            refuse(self, "tune", "it is for --backbone")
        if self.tune and self.symmetry != "none":
            refuse(self, "symmetry", "--tune sees one view of each image")
        if self.dictionary_from is not None:
            refuse(self, "atoms patch_size contrast unlabeled", "--dictionary-from has fixed that")
        if self.layers == 2:
            refuse(self, "patch_size contrast", "--layers 2 has settings of its own")


OF_PATCHES = "layers patch_size contrast pool_grid atoms unlabeled dictionary_from"
