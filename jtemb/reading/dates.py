"""Dates and durations as people and spreadsheets write them. Every function takes `folded` text.

pandas and dateutil parse them. What is here keeps those from guessing.
"""

from datetime import date, datetime, timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd
from dateutil import parser

_YEARS_AHEAD = 10
_LONGEST = 64
# A field that a cell lacks is taken from these, and so differs between the two readings.
_DEFAULTS = datetime(4, 1, 1), datetime(8, 3, 3)
_UNITS_OF_CLOCK = {"hours": r"\1:00", "minutes": r"0:\1"}


class Dates(NamedTuple):
    """Cells as the clock showed them, with the day first and with the month first, or NaT.

    `offset` is the minutes ahead of UTC, or NaN. `short` marks the years of two digits.
    """

    day_first: np.ndarray
    month_first: np.ndarray
    offset: np.ndarray
    short: np.ndarray

    @property
    def found(self) -> np.ndarray:
        return np.asarray(~np.isnat(self.day_first) | ~np.isnat(self.month_first))


def latest_short_year() -> int:
    """The last year that two digits can mean."""
    return date.today().year + _YEARS_AHEAD


class _Century(parser.parserinfo):
    def __init__(self, last_year: int) -> None:
        super().__init__()
        self.last_year, self.was_short = last_year, False

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        self.was_short = year < 100 and not century_specified
        return self.last_year - (self.last_year - year) % 100 if self.was_short else year


def _parsed(cell: str, century: _Century, default: datetime, day_first: bool) -> datetime | None:
    try:
        # With no zones given, dateutil would take a zone's name for this computer's own.
        return parser.parser(century).parse(
            cell, default, dayfirst=day_first, tzinfos=lambda name, offset: offset
        )
    except (ValueError, OverflowError, ArithmeticError):
        return None


def _readings(cell: str, century: _Century) -> tuple[datetime | None, datetime | None]:
    """With the day first, and with the month first. A date needs its year and its month."""
    usual = _parsed(cell, century, _DEFAULTS[0], day_first=False)
    if usual is None or usual.year == _DEFAULTS[0].year:
        return None, None
    if usual.day == _DEFAULTS[0].day:
        other = _parsed(cell, century, _DEFAULTS[1], day_first=False)
        if other is None or other.month != usual.month:
            return None, None
        if other.day != usual.day:
            return (None, None) if century.was_short else (usual, usual)
    numbers = cell.replace("-", "/").replace(".", "/").split("/")
    first = numbers[0].split()[-1] if numbers[0].split() else ""
    if (
        len(numbers) < 3
        or not first.isdecimal()
        or len(first) > 2
        or not numbers[1].strip().isdecimal()
    ):
        return usual, usual
    if int(first) > 31:
        return usual, usual
    swapped = _parsed(cell, century, _DEFAULTS[0], day_first=True)
    day_first = swapped if swapped and swapped.day == int(first) else None
    # No country puts the month first between dots.
    month_first = day_first if f"{first}." in cell else usual if usual.month == int(first) else None
    return day_first, month_first


def _spelled_out(text: pd.Series) -> pd.Series:
    """Months and quarters, in forms that the parsers would take for days or not know."""
    months = {"1": "01", "2": "04", "3": "07", "4": "10"}
    text = text.str.replace(r"^q([1-4])[ /-]?(\d{4})$", r"\2q\1", regex=True)
    text = text.str.replace(
        r"^(\d{4})[ -]?q([1-4])$", lambda x: f"{x[1]}-{months[x[2]]}", regex=True
    )
    text = text.str.replace(r"^(\d\d)\.(\d{4})$", r"\2-\1", regex=True)
    text = text.str.replace(r"^(\d\d?)\. (\d\d?)\. ", r"\1.\2.", regex=True)
    return text.str.replace(r"^([a-z]{3})-(\d\d)$", r"1-\1-\2", regex=True).str.upper()


def parse_dates(text: pd.Series, last_year: int) -> Dates:
    """A year of two digits is the latest such year up to `last_year`."""
    text = _spelled_out(text.reset_index(drop=True))
    both = np.full((2, len(text)), "NaT", "datetime64[us]")
    offset, short = np.full(len(text), np.nan), np.zeros(len(text), bool)
    # pandas reads the commonest form far faster than dateutil does.
    is_plain = text.str.fullmatch(r"\d{4}(-\d\d(-\d\d([ T][\d:.]+)?)?|\d{4})?").to_numpy(bool)
    plain = pd.to_datetime(text[is_plain], errors="coerce", format="ISO8601")
    both[:, is_plain] = plain.to_numpy("datetime64[us]")
    is_likely = text.str.contains(r"\d\d") & (text.str.len() <= _LONGEST) & ~is_plain
    century = _Century(last_year)
    for row, cell in text[is_likely].items():
        for order, found in enumerate(_readings(cell, century)):
            if found is not None:
                both[order, row], short[row] = found.replace(tzinfo=None), century.was_short
                if (ahead := found.utcoffset()) is not None:
                    offset[row] = ahead / timedelta(minutes=1)
    return Dates(both[0], both[1], offset, short)


def in_zone(clock: np.ndarray, offset: np.ndarray, zone: float | None) -> np.ndarray:
    """What a clock `zone` minutes ahead of UTC showed. A time with no offset is on that clock."""
    if zone is None:
        return clock
    return np.asarray(clock + np.nan_to_num(60 * (zone - offset)).astype("timedelta64[s]"))


def first_unit(text: pd.Series) -> str:
    """Whether 12:30 begins with "hours" or, as in a race's 59:30 beside 1:02:10, with "minutes"."""
    firsts = text.str.extract(r"^(\d+):\d\d$")[0].dropna().astype(int)
    longer = text.str.fullmatch(r"\d+:\d\d:[\d.]+").any()
    return "minutes" if longer and 24 < firsts.max() < 60 else "hours"


def parse_durations(text: pd.Series, unit: str = "hours") -> np.ndarray:
    """Seconds, or NaN. A time of day is the seconds since midnight. `unit` is `first_unit`'s."""
    text = text.str.replace(r"^(\d+:\d\d)$", _UNITS_OF_CLOCK[unit], regex=True)
    text = text.str.replace(r"^(\d+:\d\d\.\d+)$", _UNITS_OF_CLOCK["minutes"], regex=True)
    text = text.str.replace(r"(?<=\d)( ?)d\b", r"\1D", regex=True).str.replace(
        r"days?,", "days", regex=True
    )
    is_iso = text.str.match(r"pt?\d")
    # pandas takes a bare number for nanoseconds, and skips a comma.
    has_unit = text.str.contains(r"\d ?[:a-zD]") & ~text.str.contains(",", regex=False)
    spans = text.mask(is_iso, text.str.upper()).where(has_unit).astype(object)
    seconds = pd.to_timedelta(spans, errors="coerce").dt.total_seconds().to_numpy(float, copy=True)
    is_clock = text.str.fullmatch(r"\d\d?(:[\d:]+)? ?[ap]\.?m\.?").to_numpy(bool)
    for row in np.flatnonzero(is_clock):
        if found := _parsed(text.iloc[row], _Century(0), _DEFAULTS[0], day_first=False):
            seconds[row] = (found - _DEFAULTS[0]).total_seconds()
    return np.asarray(seconds)
