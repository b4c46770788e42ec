"""What a table's cells say: nothing, a number as people write it, or text."""

import re

import numpy as np
import pandas as pd

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "null", "<na>", "?", "-", "--", ".", "\N{EN DASH}"}
    | {"\N{EM DASH}", "#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#null!", "#name?"}
)
MARKS = (".", ",")
_UNITS = "[$€£¥] ?"
_MOST_OTHERS = 0.1


def folded(cells: pd.Series) -> pd.Series:
    """One spelling for text that differs in case, width, padding or the form of the minus sign."""
    text = cells.astype(object).where(cells.notna(), "").astype(str)
    text = text.str.normalize("NFKC").str.strip().str.casefold()
    return text.str.replace("\N{MINUS SIGN}", "-")


def _bare(text: pd.Series) -> pd.Series:
    """Without currency signs, and with a minus for an accountant's brackets."""
    text = text.str.replace(f"{_UNITS}| {_UNITS}$| (?=%$)", "", regex=True)
    text = text.str.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return text.str.replace(r"^\((.*)\)$", r"-\1", regex=True)


def looks_numeric(text: pd.Series) -> pd.Series:
    """Of `folded` cells, under either decimal mark."""
    return parse_numbers(text, ".").notna() | parse_numbers(text, ",").notna()


def parse_numbers(text: pd.Series, mark: str) -> pd.Series:
    """`folded` cells as floats, or NaN. Thousands may be set apart, and 12% is 0.12."""
    bare, point, gap = _bare(text), re.escape(mark), "[,' ]" if mark == "." else "[.' ]"
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{gap}[0-9]{{2,3}})*{gap}[0-9]{{3}})"
    valid = bare.str.fullmatch(
        f"[+-]?(?:{whole}(?:{point}[0-9]*)?|{point}[0-9]+)(?:e[+-]?[0-9]+)?%?"
    )
    digits = bare.where(valid, "nan").str.replace(f"{gap}|%", "", regex=True)
    values = digits.str.replace(",", ".").to_numpy(object).astype(float)
    return pd.Series(np.where(bare.str.endswith("%"), values / 100, values), text.index)


def mostly(cells: np.ndarray, readable: np.ndarray) -> bool:
    """Whether cells, none of them missing, are of one kind with some remarks among them."""
    others = cells[~readable]
    if len(others) <= _MOST_OTHERS * readable.sum():
        return True
    # One word in many cells, such as "unknown", says that the value is missing.
    return len(set(others)) == 1 and (len(others) <= readable.sum() or len(set(cells)) > 10)
