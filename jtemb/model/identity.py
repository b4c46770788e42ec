"""Which of some items a model stores already.

An image is the stored one with the same content or, in a folder that the model knows, with the same
path. A row is the stored one with the same values and the same id, if both have one, wherever it
stands in its file; a second such row is the second stored one. A stored id with other values, and
rows so coarse that chance makes them equal, count only in a file that is plainly a stored one.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from jtemb.classify.calibration import spread
from jtemb.classify.stored import Table
from jtemb.classify.voting import distinct_rows
from jtemb.model.inference import Embedded
from jtemb.model.likeness import chance_of_repeat, leading_columns
from jtemb.model.steps import Model
from jtemb.reading.items import label_texts
from jtemb.run.neighbors import nearest_neighbors

_SAME_PLACE = 1e-4
_FEWEST_IN_ORDER = 10
_NO_CHANCE, _MOST_REPEATED = 1e-3, 0.05
_SHUFFLES, _NEARLY_ALL = 200, 0.9


@dataclass(frozen=True)
class Match:
    """Each item's stored row, or -1, and whether it has been `edited` since.

    `doubt` says why some of these may be other items than the stored ones.
    """

    rows: np.ndarray
    edited: np.ndarray
    doubt: str = ""


def equal_rows(points: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """For each point a stored row at the same place, or -1."""
    distances, found = nearest_neighbors(points, stored, 1)
    return np.where(distances[:, 0] <= _SAME_PLACE * spread(stored) ** 0.5, found[:, 0], -1)


def _kinds(model: Model, embedded: Embedded) -> tuple[np.ndarray, np.ndarray]:
    """Numbers that the given items, and the stored ones, share with their equals."""
    given, stored = embedded.points, model.stored["point"]
    # A map may put different rows in one place. An image's features are rounded when stored.
    if "features" in model.stored and not embedded.items.are_images:
        given, stored = embedded.table["outline"], model.outline(model.stored["features"])
    first, stored_kinds = distinct_rows(stored)
    found = equal_rows(given, stored[first])
    return np.where(found < 0, len(first) + distinct_rows(given)[1], found), stored_kinds


def _paired(rows: np.ndarray, given: pd.DataFrame, stored: pd.DataFrame) -> np.ndarray:
    """`rows`, with more of the `given` paired off in order with equal `stored` ones."""
    sides = given[rows[given.index] < 0], stored[~stored.index.isin(rows)]
    keys = list(given.columns)
    ours, theirs = (x.assign(turn=x.groupby(keys).cumcount()).reset_index() for x in sides)
    pairs = ours.merge(theirs, on=[*keys, "turn"])
    rows = rows.copy()
    rows[pairs["index_x"]] = pairs["index_y"]
    return rows


def _described(table: Table, kinds: np.ndarray, labels: np.ndarray) -> pd.DataFrame:
    texts = {name: table.get(name, "") for name in ("id", "name")}
    columns = {"kind": kinds, "label": label_texts(labels), "source": table.get("source", 0)}
    return pd.DataFrame(columns | texts).astype(dict.fromkeys(("id", "name", "label"), object))


def _main_source(rows: np.ndarray, stored: pd.DataFrame) -> pd.DataFrame:
    """The stored items that came with most of those that were found."""
    sources = stored["source"].iloc[rows[rows >= 0]]
    return stored[stored["source"] == sources.mode()[0]] if len(sources) else stored


def _of_images(
    model: Model, embedded: Embedded, given: pd.DataFrame, stored: pd.DataFrame, unsure: str | None
) -> Match:
    rows, items = np.full(len(given), -1), embedded.items
    # The id is a digest of the file. Saved again with the same pixels, an image is of one kind.
    for keys in (["id", "name"], ["id", "label"], ["id"], ["kind"]):
        rows = _paired(rows, given[keys], stored[keys])
    if items.source is None or items.are_numbered or unsure == "new":
        return Match(rows, np.zeros(len(rows), bool))
    by_path = _paired(rows, given[["name"]], _main_source(rows, stored)[["name"]])
    if not (edited := by_path != rows).any():
        return Match(rows, edited)
    # Another folder may use the same names, but its images would not be nearest their namesakes.
    places = "sketch" if "sketch" in embedded.table and "sketch" in model.stored else "point"
    ours, theirs = embedded.table[places][edited], np.nan_to_num(model.stored[places])
    _, nearest = nearest_neighbors(ours.astype(np.float32), theirs.astype(np.float32), 1)
    n_in_place = np.sum((rows >= 0) & (stored["name"].to_numpy()[rows] == items.names))
    n_alike = n_in_place + np.sum(nearest[:, 0] == by_path[edited])
    if unsure == "stored" or 2 * n_alike > n_in_place + edited.sum():
        return Match(by_path, edited)
    return Match(rows, np.zeros(len(rows), bool))


def _by_id(given: pd.DataFrame, stored: pd.DataFrame, trusted: bool, unsure: str | None) -> Match:
    given_ids, stored_ids = (x[x["id"] != ""] for x in (given, stored))
    rows = np.full(len(given), -1)
    for keys in (["id", "kind", "label"], ["id", "kind"]):
        rows = _paired(rows, given_ids[keys], stored_ids[keys])
    by_id = rows if unsure == "new" else _paired(rows, given_ids[["id"]], stored_ids[["id"]])
    edited = by_id != rows
    repeats = given_ids["id"].duplicated().any() or stored_ids["id"].duplicated().any()
    is_plain = not repeats and edited.sum() <= np.sum(rows >= 0)
    if not edited.any() or is_plain or unsure == "stored" or (trusted and not repeats):
        return Match(by_id, edited)
    example = given["id"][edited].iloc[0]
    doubt = (
        f"{edited.sum():,} rows have the ids of stored rows but other values, such as {example!r}."
    )
    return Match(by_id, edited, doubt)


def _are_coarse(model: Model) -> bool:
    """Whether different records may well have equal values."""
    if "features" not in model.stored:
        points = model.stored["point"]
        return len(distinct_rows(points)[0]) < (1 - _MOST_REPEATED) * len(points)
    columns = leading_columns(model.stored["features"])
    return chance_of_repeat(columns[distinct_rows(columns)[0]]) > _NO_CHANCE


def _is_one_file(given: np.ndarray, stored: np.ndarray) -> bool | None:
    """From coarse rows' kinds: whether they are a stored file's. None if there is no telling.

    They are if they begin alike, or pair off better than they ever do when dealt out at random.
    """
    n = min(len(given), len(stored))
    if n >= _FEWEST_IN_ORDER and np.array_equal(given[:n], stored[:n]):
        return True
    totals = np.bincount(pooled := pd.factorize(np.r_[given, stored])[0])

    def n_pairs(counts: np.ndarray) -> int:
        return int(np.minimum(counts, totals - counts).sum())

    found, rng = (
        n_pairs(np.bincount(pooled[: len(given)], None, len(totals))),
        np.random.default_rng(0),
    )
    dealt = (rng.multivariate_hypergeometric(totals, len(given)) for _ in range(_SHUFFLES))
    if all(n_pairs(counts) < found for counts in dealt):
        return True
    return None if found >= _NEARLY_ALL * n else False


def _by_values(rows: np.ndarray, given: pd.DataFrame, stored: pd.DataFrame) -> np.ndarray:
    """Equal rows pair off in order or, if the file has been sorted, by their labels first."""
    in_order = _paired(rows, given[["kind"]], stored[["kind"]])
    if (np.diff(in_order[in_order != rows]) > 0).all() or (given["label"] == "").any():
        return in_order
    by_label = _paired(rows, given[["kind", "label"]], stored[["kind", "label"]])
    return _paired(by_label, given[["kind"]], stored[["kind"]])


def _of_rows(
    model: Model, embedded: Embedded, given: pd.DataFrame, stored: pd.DataFrame, unsure: str | None
) -> Match:
    match = _by_id(given, stored, bool(embedded.items.layout.get("id_given")), unsure)
    # Two ids that differ are two rows.
    if (given["id"] != "").all():
        stored = stored[stored["id"] == ""]
    elif (stored["id"] != "").all():
        given = given[given["id"] == ""]
    rows = match.rows
    if stored.empty or unsure == "stored" or not _are_coarse(model):
        return replace(match, rows=_by_values(rows, given, stored))
    if unsure == "new":
        return match
    doubtful = []
    for _, source in stored.groupby("source"):
        if (left := given[rows[given.index] < 0]).empty:
            break
        verdict = _is_one_file(left["kind"].to_numpy(), source["kind"].to_numpy())
        if verdict:
            rows = _by_values(rows, left, source)
        elif verdict is None:
            doubtful.append(source)
    if not doubtful or (rows != match.rows).any():
        return replace(match, rows=rows)
    rows = _by_values(rows, given, pd.concat(doubtful))
    doubt = (
        f"{np.sum(rows != match.rows):,} rows equal stored ones, but these columns have so few "
        "values that new rows would too."
    )
    return replace(match, rows=rows, doubt=match.doubt or doubt)


def match_items(model: Model, embedded: Embedded, unsure: str | None = None) -> Match:
    """`unsure` says what items in doubt are: "new" or "stored". They need their `outline`."""
    n = len(embedded.items)
    if model.is_private:
        return Match(np.full(n, -1), np.zeros(n, bool))
    given_kinds, stored_kinds = _kinds(model, embedded)
    given = _described(embedded.table, given_kinds, embedded.items.labels)
    stored = _described(model.stored, stored_kinds, model.neighbors.labels())
    of_kind = _of_images if embedded.items.are_images else _of_rows
    return of_kind(model, embedded, given, stored, unsure)


def known_rows(model: Model, embedded: Embedded) -> np.ndarray:
    """For verbs that change nothing, and must not score what was trained on.

    An item counts only as it was stored. Unless rows are coarse, any further copy counts too.
    """
    if (match := match_items(model, embedded)).doubt:
        match = match_items(model, embedded, "new")
    rows = np.where(match.edited, -1, match.rows)
    if model.is_private or (not embedded.items.are_images and _are_coarse(model)):
        return rows
    given_kinds, stored_kinds = _kinds(model, embedded)
    first = np.unique(stored_kinds, return_index=True)[1]
    copied = np.where(given_kinds < len(first), first[given_kinds.clip(max=len(first) - 1)], -1)
    return np.where(rows < 0, copied, rows)
