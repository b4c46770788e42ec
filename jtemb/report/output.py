"""Writing results so that the user's text stays text."""

import csv
import io
import json
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from jtemb.run.callbacks import note, printable
from jtemb.run.files import atomic_write

_PLAIN_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")


def prepare_streams() -> None:
    """A pipe gets UTF-8 on every system, and a console shows what it lacks as an escape."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            encoding = None if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def _as_text(cell: Any) -> Any:
    """A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first."""
    if isinstance(cell, bool):
        return str(cell).lower()
    risky = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if risky and not _PLAIN_NUMBER.fullmatch(cell) else cell


def write_text(text: str, path: Path | None) -> None:
    if path is None:
        sys.stdout.write(text)
        return
    with atomic_write(path) as stream:
        stream.write(text.encode())
    note(f"Wrote {path}")


def write_json(content: Any, path: Path | None = None) -> None:
    write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", path)


def write_table(
    header: Sequence[str], rows: Iterable[Sequence[Any]], path: Path | None, as_json: bool
) -> None:
    """CSV, TSV, or a JSON list with an object for each row."""
    suffix = path.suffix.lower() if path else ""
    if as_json or suffix == ".json":
        write_json([dict(zip(header, row, strict=True)) for row in rows], path)
        return
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t" if suffix == ".tsv" else ",", lineterminator="\n")
    writer.writerows([header, *(map(_as_text, row) for row in rows)])
    write_text(text.getvalue(), path)


def print_columns(rows: Sequence[Sequence[Any]]) -> None:
    """An aligned table for the terminal: the first column to the left, the rest to the right."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    for name, *rest in cells:
        print("  ".join([name.ljust(first), *map(str.rjust, rest, widths)]))


def describe_accuracy(report: dict[str, Any]) -> str:
    low, high = report["interval"]
    return f"{report['accuracy']:.1%} (95% interval {low:.1%} to {high:.1%}, n = {report['n']:,})"


def describe_errors(report: dict[str, Any]) -> str:
    return "R² {r2:.3f}, mean absolute error {mean_absolute_error:.4g} (n = {n:,})".format_map(
        report
    )
