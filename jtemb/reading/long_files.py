"""The body of a long text file, whose columns of plain decimals Arrow parses.

A cell that is held as text takes fifty times the time and memory. Whatever is irregular is left to
the reader of text, which names the line.
"""

from collections.abc import Collection
from pathlib import Path

import pandas as pd

from jtemb.reading.cells import MISSING

MAX_CELLS = 250_000_000
_PLAIN = r"-?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?"
# 1.234 may have a thousands separator, and 03.2024 may be a month.
_PROVES_A_DECIMAL = r"-?(0\.[0-9]+|[0-9]+\.([0-9]{1,2}|[0-9]{5,}))"
_GAPS = ["NaN", *{spell(word) for word in MISSING for spell in (str.lower, str.upper, str.title)}]


def check_cells(n_cells: int) -> None:
    if n_cells > MAX_CELLS:
        raise ValueError(f"it is over the limit of {MAX_CELLS:,} cells")


def _are_decimals(cells: pd.Series) -> bool:
    given = cells[~cells.isin(_GAPS)].astype(str)
    return bool(given.str.fullmatch(_PLAIN).all() and given.str.fullmatch(_PROVES_A_DECIMAL).any())


def read_body(
    path: Path, head: pd.DataFrame, separator: str, encoding: str, as_text: Collection[str]
) -> pd.DataFrame:
    """All the rows, by line, given the `head` of them as text. It raises if they are irregular."""
    import pyarrow as pa
    from pyarrow import csv

    decimals = {name for name in head if name not in as_text and _are_decimals(head[name])}
    types = {name: pa.float64() if name in decimals else pa.string() for name in head}
    options = (
        csv.ReadOptions(skip_rows=head.index[0] - 1, column_names=list(head), encoding=encoding),
        csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
        csv.ConvertOptions(column_types=types, null_values=_GAPS),
    )
    batches, n_rows = [], 0
    with csv.open_csv(path, *options) as reader:
        for batch in reader:
            batches.append(batch)
            check_cells((n_rows := n_rows + len(batch)) * len(types))
    body = pa.Table.from_batches(batches).to_pandas()
    if any(body[name].str.contains("[\r\n\0]").any() for name in set(head) - decimals):
        raise ValueError("a cell holds a line break")
    return body.set_axis(body.index + head.index[0])
