"""Which column of a table tells its rows apart, and says nothing else of them."""

import re

import numpy as np
import pandas as pd
from scipy.stats import binom, chi2_contingency

_ROW_NUMBER = re.compile(r"(Unnamed: \d+|(?i:index|row))?")
_NAMED_AS_ID = re.compile(r"(.*[\W_])?(?i:id|index|no|nr)\.?|.*[a-z](ID|Id)|(?i:id)[\W_].*")
_NAMED_AS_TIME = re.compile(r"(?i)time|date|year|month|week|day|hour|minute|second|age|step|^t$")
_TELLING = 1e-4


def is_identifier(name: str, values: np.ndarray, strata: np.ndarray | None = None) -> bool:
    """Whole numbers that differ in every row, and that are named so or only count the rows.

    A count that tells the `strata`, such as a day, is none, unless the file is just sorted by them.
    """
    steps, rising = np.diff(np.sort(values)), (np.diff(values) > 0).all()
    if len(values) < 3 or (values % 1).any() or np.mean(steps == 0) > 0.05:
        return False
    if _ROW_NUMBER.fullmatch(name) or _NAMED_AS_ID.fullmatch(name):
        return True
    even = np.unique(steps, return_counts=True)[1].max() >= len(steps) / 2
    spaced = len(values) >= 20 and (even or (rising and np.ptp(values) <= 5 * len(values)))
    if not (counts := bool(spaced or (np.diff(values) == 1).all())) or strata is None:
        return counts
    values, strata = values[strata >= 0], strata[strata >= 0]
    is_sorted = rising and np.count_nonzero(np.diff(strata)) < len(set(strata))
    if len(set(strata)) < 2 or (is_sorted and not _NAMED_AS_TIME.search(name)):
        return True
    # Rows with near counts share their stratum more often than by chance.
    same = np.diff(strata[values.argsort()]) == 0
    chance = np.sum((np.bincount(strata) / len(strata)) ** 2)
    by_range = pd.crosstab(pd.qcut(values, 8, False, duplicates="drop"), strata)
    chances = binom.sf(same.sum() - 1, len(same), chance), chi2_contingency(by_range).pvalue
    return bool(min(chances) > _TELLING)


def id_column(table: pd.DataFrame) -> str | None:
    """The first that is named as an identifier and differs in every row.

    A row's number is none, since it starts again in each file.
    """
    for name, cells in table.items():
        named = _NAMED_AS_ID.fullmatch(name) and not _ROW_NUMBER.fullmatch(name)
        if named and cells.is_unique and not (pd.to_numeric(cells, errors="coerce") % 1).any():
            return str(name)
    return None
