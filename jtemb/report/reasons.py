"""Why each item got its answer: the stored items that weigh most in it, and each class's total."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jtemb.classify.calibration import at_scale_of, spread
from jtemb.classify.neighbors import Neighbors
from jtemb.classify.stored import has_target, out_of_fold_points
from jtemb.classify.voting import StoredPoints, Vote, are_classes, weights_of
from jtemb.core.vote import class_sums, mean_values
from jtemb.run.neighbors import nearest_neighbors

MOST_VOTERS, MOST_CLASSES = 8, 4
_MOST_SORTED = 64
# The folds' points are stored in 16 bits.
_ROUNDING = 5e-3


class Poll(NamedTuple):
    """The items that one map was `asked` about, and the stored rows that were its `voters`.

    `queries` and `points` are where that map put each. If the model does not hold those points,
    its last map's stand in for them, and the poll is not `exact`.
    """

    asked: np.ndarray
    queries: np.ndarray
    voters: np.ndarray
    points: np.ndarray
    vote: Vote
    exact: bool = True

    def stored(self, known: np.ndarray) -> StoredPoints:
        """`known` holds the voters' targets."""
        return StoredPoints(self.points, known, self.vote.distance)


class Reasons(NamedTuple):
    """A row for each item: its heaviest `voters` among the stored rows, and its heaviest `classes`.

    -1 fills the places that are left. `exact` is whether these are what gave the item's answer.
    """

    voters: np.ndarray
    weights: np.ndarray
    classes: np.ndarray
    totals: np.ndarray
    exact: np.ndarray


def _vote_among(neighbors: Neighbors, points: np.ndarray) -> Vote:
    """The model's vote, at the scale of a fold's points."""
    k, kernel = neighbors.vote_.k, neighbors.vote_.kernel
    if kernel is not None:
        unscaled = replace(kernel, width=kernel.width / spread(neighbors.labelled().points))
        kernel = at_scale_of(points, unscaled)
    return Vote(k and min(k, len(points)), kernel, neighbors.distance_)


def polls(neighbors: Neighbors, rows: np.ndarray, points: np.ndarray) -> Iterator[Poll]:
    """Group the items by the map that answered them: a fold's, or else the model's own.

    `rows` are the items' rows among the stored ones, or -1, and `points` are the model's for them.
    """
    stored, labelled = neighbors.items_, neighbors.labelled()
    exact = "fold_points" in stored
    stored_maps = stored.get("answered_by", stored.get("fold", np.full(len(stored["point"]), -1)))
    maps = np.where(rows >= 0, stored_maps[rows], -1)
    for number in np.unique(maps):
        asked = np.flatnonzero(maps == number)
        if number < 0:
            yield Poll(asked, points[asked], labelled.rows, labelled.points, neighbors.vote_)
            continue
        if exact:
            of_queries = of_voters = stored["fold_points"][:, number].astype(np.float32)
        else:
            of_queries, of_voters = out_of_fold_points(stored), stored["point"]
        can_vote = has_target(stored["target"]) & ~np.isnan(of_voters[:, 0])
        voters = np.flatnonzero(can_vote & (stored_maps != number))
        vote = _vote_among(neighbors, of_voters[voters])
        yield Poll(asked, of_queries[rows[asked]], voters, of_voters[voters], vote, exact)


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """The places of each row's `count` largest values, the largest first."""
    if values.shape[1] <= _MOST_SORTED:
        return np.argsort(-values, axis=1, kind="stable")[:, :count]
    places = np.argpartition(-values, count - 1, axis=1)[:, :count]
    order = _largest(np.take_along_axis(values, places, axis=1), count)
    return np.take_along_axis(places, order, axis=1)


def _weighed(poll: Poll, known: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """As `weights_of`. Where a small k leaves places free, the next nearest fill them."""
    count = min(MOST_VOTERS, len(known))
    for numbers, rows, weights in weights_of(poll.queries, poll.stored(known), poll.vote):
        if (n_free := count - rows.shape[1]) > 0:
            _, rows = nearest_neighbors(
                poll.queries[numbers], poll.points, count, distance=poll.vote.distance
            )
            weights = np.pad(weights, [(0, 0), (0, n_free)])
        yield numbers, rows, weights


def _heaviest_voters(weights: np.ndarray, for_the_answer: np.ndarray) -> np.ndarray:
    """Many light voters may outweigh a few heavy ones. Then the heaviest of them comes last."""
    places = _largest(weights, MOST_VOTERS)
    lacking = ~np.take_along_axis(for_the_answer, places, axis=1).any(axis=1)
    places[lacking, -1] = np.where(for_the_answer[lacking], weights[lacking], -1).argmax(axis=1)
    return places


def _add_poll(found: Reasons, poll: Poll, targets: np.ndarray, said: np.ndarray) -> None:
    """Fill the rows of the poll's items. `said` holds all the items' answers."""
    known = targets[poll.voters]
    for numbers, rows, weights in _weighed(poll, known):
        items, votes = poll.asked[numbers], known[rows]
        if are_classes(targets):
            totals = np.asarray(class_sums(weights, votes, targets.max() + 1))
            classes = _largest(totals, MOST_CLASSES)
            found.classes[items, : classes.shape[1]] = classes
            found.totals[items, : classes.shape[1]] = np.take_along_axis(totals, classes, axis=1)
            agrees = totals[np.arange(len(items)), said[items]] > totals.max(axis=1) - _ROUNDING
            places = _heaviest_voters(weights, votes == said[items, None])
        else:
            means = mean_values(weights / weights.sum(axis=1, keepdims=True, dtype=float), votes)
            agrees = abs(means - said[items]) <= _ROUNDING * np.ptp(known)
            places = _largest(weights, MOST_VOTERS)
        voters = poll.voters[np.take_along_axis(rows, places, axis=1)]
        found.voters[items, : places.shape[1]] = voters
        found.weights[items, : places.shape[1]] = np.take_along_axis(weights, places, axis=1)
        found.exact[items] = agrees & poll.exact


def _nearest_others(neighbors: Neighbors, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
    stored = neighbors.items_["point"]
    count = min(MOST_VOTERS, len(stored) - 1)
    _, nearest = nearest_neighbors(points, stored, count + 1)
    others = np.argsort(nearest == rows[:, None], axis=1, kind="stable")[:, :count]
    return np.take_along_axis(nearest, others, axis=1)


def reasons(
    neighbors: Neighbors, rows: np.ndarray, points: np.ndarray, said: np.ndarray
) -> Reasons:
    """As `jtemb.explain`, but a stored item's are those of the fold that held it out.

    `said` holds the answers, as class numbers or values. A model with no labels has no vote, so it
    gives each item's nearest others, with no weights.
    """
    n, targets = len(rows), neighbors.items_["target"]
    n_classes = min(MOST_CLASSES, targets.max() + 1) if are_classes(targets) else 0
    found = Reasons(
        voters=np.full((n, MOST_VOTERS), -1),
        weights=np.zeros((n, MOST_VOTERS)),
        classes=np.full((n, n_classes), -1),
        totals=np.zeros((n, n_classes)),
        exact=np.ones(n, bool),
    )
    if not neighbors.has_labels:
        return found._replace(voters=_nearest_others(neighbors, rows, points))
    for poll in polls(neighbors, rows, points):
        _add_poll(found, poll, targets, said)
    return found
