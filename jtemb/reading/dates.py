"""Dates and durations as people and spreadsheets write them. Every function takes `folded` text."""

import numpy as np
import pandas as pd

_TIME = (
    r"(?:[ t,]+(?P<time>\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?) ?(?:z|utc|[+-]\d\d:?\d\d)?)?"
)
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_YEAR, _NAME = r"(?P<year>[12]\d{3})", rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?"
_ANY_YEAR = r"(?P<year>[12]\d{3}|\d\d)"
# In the last form, `day` and `month` may be the other way round.
_FORMS = (
    rf"{_YEAR}[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    rf"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?{_YEAR}",
    r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
    rf"(?P<day>\d\d?)\.?[- ]{_NAME},?[- ]{_ANY_YEAR}",
    rf"{_NAME} (?:(?P<day>\d\d?),? )?{_YEAR}",
    rf"{_YEAR}-(?P<month>\d\d)",
    rf"(?P<month>\d\d?(?=/)|\d\d)[./]{_YEAR}",
    rf"(?P<day>\d\d?)[-/](?P<month>\d\d?)[-/]{_ANY_YEAR}",
)
_DURATION = r"(-?\d+ days?,? )?\+?\d+:[0-5]\d(:[0-5]\d(\.\d+)?)?|-?\d+ days"


def _dates(parts: pd.DataFrame) -> pd.Series:
    month = parts["month"].replace({name: str(n) for n, name in enumerate(_MONTHS, 1)})
    year = parts["year"].astype(int)
    year = np.where(year < 100, year + np.where(year < 69, 2000, 1900), year)
    day = parts["day"].fillna("1") if "day" in parts else "1"
    whole = pd.Series(year, parts.index).astype(str) + "-" + month + "-" + day
    times = pd.to_datetime("2000-01-01 " + parts["time"].fillna("0:00"), "coerce", format="mixed")
    return pd.to_datetime(whole, "coerce", format="%Y-%m-%d") + (times - pd.Timestamp(2000, 1, 1))


def parse_dates(text: pd.Series) -> pd.DataFrame:
    """Each cell with its day first ("dmy") and its month first ("mdy"), or NaT.

    A time is the clock's where it was written, since days and weeks go by that.
    """
    found = pd.DataFrame(pd.NaT, text.index, ["dmy", "mdy"], "datetime64[us]")
    likely = text[text.str.contains(r"\d[-/. ]+\w+[-/., ]+\d|[12]\d{3}-\d|[./ ][12]\d{3}$")]
    for form in _FORMS:
        parts = likely.str.extract(f"^{form}{_TIME}$").dropna(subset="year")
        if len(parts):
            swapped = parts.rename(columns={"day": "month", "month": "day"})
            found.loc[parts.index, "dmy"] = _dates(parts).dt.as_unit("us")
            found.loc[parts.index, "mdy"] = _dates(
                swapped if form == _FORMS[-1] else parts
            ).dt.as_unit("us")
    return found


def parse_durations(text: pd.Series) -> pd.Series:
    """Seconds, or NaN. A time of day is the seconds since midnight."""
    spans = text[text.str.fullmatch(_DURATION)].str.replace(r"^([^:]*:\d\d)$", r"\1:00", regex=True)
    return (
        pd.to_timedelta(spans.str.replace(",", ""), errors="coerce")
        .dt.total_seconds()
        .reindex(text.index)
    )
