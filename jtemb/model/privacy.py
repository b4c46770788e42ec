"""A private model: means of ten items or more stand in for its items."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from jtemb.classify.calibration import spread
from jtemb.classify.choosing import Chosen
from jtemb.classify.cross_fit import Fold, cross_fit
from jtemb.classify.neighbors import Neighbors
from jtemb.classify.stored import Table, numbered, take
from jtemb.classify.voting import StoredPoints, are_classes, distinct_rows
from jtemb.model.duplicates import kept_together
from jtemb.model.folds import folds_of
from jtemb.model.identity import equal_rows
from jtemb.model.inference import Embedded
from jtemb.model.learning import calibrate_on
from jtemb.model.scores import stored_evaluation
from jtemb.reading.items import NO_LABEL, Items, label_texts, some
from jtemb.run.callbacks import note

FEWEST = 10
NO_ITEMS = "This model stores only means, since it was fitted with --no-store-items."


def in_large_classes(items: Items, duplicates: np.ndarray) -> np.ndarray:
    """Mark the items that a mean can hide. Copies of one item count once."""
    classes = (
        np.where(items.labelled, "value", NO_LABEL)
        if items.has_values
        else label_texts(items.labels)
    )
    sizes = pd.Series(duplicates).groupby(classes).transform("nunique").to_numpy()
    if len(small := sorted(set(classes[(sizes < FEWEST) & items.labelled]))):
        note(f"Left out, since a mean takes {FEWEST} items of a class: {some(small)}.")
    return np.asarray(sizes >= FEWEST)


def _parts(points: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """Halve these rows across their longest direction, until a part has too few for two means."""
    n_parts = len(rows) // FEWEST
    if n_parts < 2:
        return [rows]
    centred = points[rows] - points[rows].mean(axis=0)
    along = centred[np.linalg.norm(centred, axis=1).argmax()]
    for _ in range(8):
        along = centred.T @ (centred @ along)
        along /= np.linalg.norm(along) or 1
    ordered, cut = (
        rows[np.argsort(centred @ along, kind="stable")],
        len(rows) * (n_parts // 2) // n_parts,
    )
    return _parts(points, ordered[:cut]) + _parts(points, ordered[cut:])


def means_of(table: Table) -> Table:
    """The `point`, `target` and `count` of groups of ten near items or more, each of one class."""
    targets = table["target"]
    classes = targets if are_classes(targets) else np.zeros(len(targets), int)
    items = pd.DataFrame(table["point"].astype(float)).assign(target=targets.astype(float))
    # Ten copies would hide nothing, so an item's copies are one point to begin with.
    copies = items.groupby([classes, table["duplicate"]])
    units, sizes = copies.mean(), copies.size().to_numpy()
    numbers, found = units.to_numpy(), []
    for rows in units.groupby(level=0).indices.values():
        # In an order set by their content, so that the same items give the same means.
        found += _parts(numbers[:, :-1], rows[np.argsort(numbers[rows, 0], kind="stable")])
    means = np.array([numbers[rows].mean(axis=0) for rows in found])
    return {
        "point": means[:, :-1].astype(table["point"].dtype),
        "target": means[:, -1].astype(targets.dtype),
        "count": np.array([sizes[rows].sum() for rows in found]),
    }


def answered_by_means(folds: Sequence[Fold], table: Table) -> list[Fold]:
    """The folds, with means to vote in place of their training items, as they will in the model."""

    def stand_ins(fold: Fold) -> StoredPoints:
        own = {"point": fold.points, "target": table["target"], "duplicate": table["duplicate"]}
        means = means_of(take(own, fold.train))
        return StoredPoints(means["point"], means["target"])

    return [replace(fold, stand_ins=stand_ins(fold)) for fold in folds]


def stored_means(neighbors: Neighbors) -> Table:
    rows = neighbors.reference_rows()
    return means_of({x: neighbors.items_[x][rows] for x in ("point", "target", "duplicate")})


def keep_only_means(neighbors: Neighbors, means: Table) -> None:
    """After calibrating on folds that are `answered_by_means`. Only totals of the answers stay."""
    points = neighbors.items_["point"][neighbors.reference_rows()]
    if neighbors.has_labels:
        totals = stored_evaluation(neighbors)
        totals["mistakes"] = []
        neighbors.report_ = neighbors.report_ | {"evaluation": totals}
    if kernel := neighbors.vote_.kernel:
        width = kernel.width * spread(means["point"]) / spread(points)
        neighbors.vote_ = replace(neighbors.vote_, kernel=replace(kernel, width=width))
    # A cell's centre may be the mean of fewer than ten items.
    neighbors.cells_, neighbors.search_cells_ = None, None
    neighbors.relabel(means, neighbors.named(means["target"]))


def add_means(neighbors: Neighbors, given: Embedded, *, all_new: bool) -> dict[str, int]:
    """Store means of the given items, and count those. The same items give the same means."""
    items, points = given.items, given.points
    duplicates = distinct_rows(points)[1]
    wanted = items.labelled if items.labelled.any() else np.ones(len(items), bool)
    rows = np.flatnonzero(wanted & in_large_classes(items, duplicates))
    if len(rows) == 0:
        raise ValueError(f"{NO_ITEMS} It takes {FEWEST} different items of a class to make one.")
    table, labels = {"point": points[rows], "duplicate": duplicates[rows]}, items.labels[rows]
    if items.labelled.any() and not neighbors.has_labels:
        _take_first_labels(neighbors, table, labels)
        return {"added": len(rows), "relabelled": 0, "already_stored": 0}
    classes: np.ndarray | None = np.array([NO_LABEL], object)
    targets = np.zeros(len(rows), int)
    if neighbors.has_labels:
        classes, targets = numbered(labels, of_values=neighbors.known_classes is None)
    means = means_of(table | {"target": targets})
    named = means["target"].astype(object) if classes is None else classes[means["target"]]
    found = equal_rows(means["point"], neighbors.items_["point"])
    if all_new or (found < 0).all():
        both = {name: np.concatenate([neighbors.items_[name], means[name]]) for name in means}
        neighbors.relabel(both, np.append(neighbors.labels(), named))
        counts = {"added": len(rows), "relabelled": 0, "already_stored": 0}
    else:
        counts = _rename_means(neighbors, found, named, means["count"])
    if counts["added"] or counts["relabelled"]:
        neighbors.report_ = {x: y for x, y in neighbors.report_.items() if x != "evaluation"}
    return counts


def _rename_means(
    neighbors: Neighbors, rows: np.ndarray, named: np.ndarray, sizes: np.ndarray
) -> dict[str, int]:
    if (rows < 0).any():
        raise ValueError(
            f"{NO_ITEMS} It has had some of these items, and cannot tell which. Fit it again or, "
            "to count them all once more, give --unsure new."
        )
    labels = neighbors.labels()
    n_changed = int(sizes[label_texts(labels[rows]) != label_texts(named)].sum())
    labels[rows] = named
    neighbors.relabel(neighbors.items_, labels)
    return {"added": 0, "relabelled": n_changed, "already_stored": int(sizes.sum()) - n_changed}


def _take_first_labels(neighbors: Neighbors, table: Table, labels: np.ndarray) -> None:
    """The map never saw a label, so its points serve every fold. The unlabelled means go."""
    if len(set(labels)) < 2:
        raise ValueError(f"The first labels need two classes of {FEWEST} items or more.")
    neighbors.relabel(table, labels)
    table = neighbors.items_ = (
        neighbors.items_ | kept_together(table["point"], neighbors.items_["target"]) | table
    )
    numbers = folds_of(table, neighbors.report_["seed"])
    folds = cross_fit(None, Chosen(table["point"]), table["target"], numbers)
    calibrate_on(neighbors, answered_by_means(folds, table), None)
    keep_only_means(neighbors, stored_means(neighbors))
