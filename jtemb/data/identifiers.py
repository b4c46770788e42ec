"""Which column of a table tells its rows apart, and says nothing else of them."""

import re

import numpy as np
import pandas as pd

_ROW_NUMBER = re.compile(r"(Unnamed: \d+|(?i:index|row))?")
_NAMED_AS_ID = re.compile(r"(.*[\W_])?(?i:id|index|no|nr)\.?|.*[a-z](ID|Id)|(?i:id)[\W_].*")


def is_identifier(name: str, values: np.ndarray) -> bool:
    """Whole numbers that differ in every row, and that count the rows or are named so."""
    steps = np.diff(np.sort(values))
    if len(values) < 3 or (values % 1).any() or np.mean(steps == 0) > 0.05:
        return False
    if _ROW_NUMBER.fullmatch(name) or _NAMED_AS_ID.fullmatch(name) or (np.diff(values) == 1).all():
        return True
    even = np.unique(steps, return_counts=True)[1].max() >= len(steps) / 2
    ordered = (np.diff(values) > 0).all() and np.ptp(values) <= 5 * len(values)
    return bool(len(values) >= 20 and (even or ordered))


def id_column(table: pd.DataFrame) -> str | None:
    """The first that is named as an identifier and differs in every row.

    A row's number is none, since it starts again in each file.
    """
    for name, cells in table.items():
        named = _NAMED_AS_ID.fullmatch(name) and not _ROW_NUMBER.fullmatch(name)
        whole = not (pd.to_numeric(cells, errors="coerce") % 1).any()
        if named and whole and cells.is_unique:
            return str(name)
    return None
