"""One entry to the user's own files, whatever their kind."""

from collections.abc import Sequence
from pathlib import Path

from jtemb.data.arrays import read_arrays
from jtemb.data.images import is_image_name, read_images
from jtemb.data.items import Items, Layout
from jtemb.data.tables import read_table
from jtemb.run.callbacks import Progress, silent

_KINDS = {"images": "images", "table": "a table", "rows": "rows in an .npz file"}


def _check_kind(path: Path, kind: str, layout: Layout | None) -> None:
    if layout and layout["kind"] != kind:
        raise ValueError(f"The model reads {_KINDS[layout['kind']]}, but {path} is {_KINDS[kind]}.")


def read_items(
    path: Path,
    layout: Layout | None = None,
    *,
    side: int | None = None,
    label: str | None = None,
    ignore: Sequence[str] = (),
    decimal: str | None = None,
    progress: Progress = silent,
) -> Items:
    """Read a folder, an image, a table or an `.npz` file; for a model, as its `layout` says."""
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    if path.is_dir() or is_image_name(path):
        _check_kind(path, "images", layout)
        return read_images(path, layout, side, progress)
    if path.suffix.lower() == ".npz":
        items = read_arrays(path, layout, side)
        _check_kind(path, items.layout["kind"], layout)
        return items
    if path.suffix.lower() not in (".csv", ".tsv", ".txt", ".tab", ".xlsx"):
        raise ValueError(f"{path} is not a folder, an image, or a .csv, .tsv, .xlsx or .npz file.")
    _check_kind(path, "table", layout)
    return read_table(path, layout, label=label, ignore=ignore, decimal=decimal)
