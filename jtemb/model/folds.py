"""The folds of a model's items, and the out-of-fold answers that it stores."""

from typing import NamedTuple

import numpy as np

from jtemb.classify.neighbors import Neighbors
from jtemb.classify.stored import Table, has_target
from jtemb.classify.voting import are_classes
from jtemb.data.splits import deal_folds
from jtemb.model.duplicates import joined_groups
from jtemb.reading.inputs import Seed, make_key
from jtemb.reading.items import label_texts
from jtemb.reading.labels import value_bins
from jtemb.run.keys import host_generator


def strata_of(targets: np.ndarray) -> np.ndarray:
    """Class numbers, or the numbers of ranges of the values. -1 marks an item with neither."""
    if are_classes(targets):
        return targets
    known = has_target(targets)
    return np.where(known, np.searchsorted(value_bins(targets[known]), targets), -1)


def groups_of(table: Table) -> np.ndarray:
    """A number that items share if they must stay in one fold."""
    alone = np.arange(len(table["target"]))
    return joined_groups(alone, *map(table.get, ("group", "copy", "stretch")))


def folds_of(table: Table, seed: Seed) -> np.ndarray:
    """Each labelled item's fold, and -1 for the others."""
    strata = np.where(has_target(table["target"]), strata_of(table["target"]), np.nan)
    return deal_folds(host_generator(make_key(seed)), strata, groups_of(table))


def comparable(neighbors: Neighbors, targets: np.ndarray) -> np.ndarray:
    """Values as they are, and classes as text."""
    return label_texts(neighbors.named(targets)) if are_classes(targets) else targets


class StoredAnswers(NamedTuple):
    """The labelled rows that were held out, their out-of-fold answers, and their labels."""

    rows: np.ndarray
    said: np.ndarray
    truth: np.ndarray


def stored_answers(neighbors: Neighbors) -> StoredAnswers:
    table = neighbors.items_
    rows = np.flatnonzero(has_target(table["target"]) & (table.get("fold", -1) >= 0))
    said, truth = table.get("predicted", table["target"])[rows], table["target"][rows]
    return StoredAnswers(rows, comparable(neighbors, said), comparable(neighbors, truth))
