"""The core's vote, for any number of queries and stored points.

Targets are class numbers in an integer array, or values in a float one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jtemb.core import vote as core
from jtemb.core.distances import Distance
from jtemb.core.neighbors import check_search
from jtemb.core.vote import Kernel, Sample, Voters
from jtemb.run.index import Cells, Index

PAPER_KS = (1, 3, 5, 10, 15, 20, 25)
MOST_SAMPLED, _FEWEST_OF_A_CLASS, _MOST_NEAREST = 8192, 8, 64
# The larger keeps a search's calls few, and the smaller keeps a kernel's arrays in the cache.
_NUMBERS_AT_ONCE, _PAIRS_AT_ONCE = 2**22, 2**18


@dataclass(frozen=True)
class Vote:
    """What weighs the stored points: the `k` nearest alone, or a `kernel`.

    With both, the k nearest pick the label, and the kernel gives its probability. `distance` is
    what the model measures its `StoredPoints` by.
    """

    k: int | None = None
    kernel: Kernel | None = None
    distance: Distance = "euclidean"


def are_classes(targets: np.ndarray) -> bool:
    return targets.dtype.kind != "f"


def distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of each kind of row, in an order set by their content, and each row's kind."""
    whole = np.ascontiguousarray(rows).reshape(len(rows), -1)
    as_bytes = whole.view(f"V{whole[0].nbytes}").ravel()
    _, first, kinds = np.unique(as_bytes, return_index=True, return_inverse=True)
    return first, kinds


def blocks(n_rows: int, at_once: int) -> Iterator[slice]:
    at_once = max(1, at_once)
    return (slice(start, start + at_once) for start in range(0, n_rows, at_once))


def even_sample(targets: np.ndarray, size: int, fewest_of_a_class: int = 1) -> Sample:
    """All the rows or, if there are over `size`, an equal share of that for each class."""
    classes = targets if are_classes(targets) else np.zeros(len(targets), int)
    sizes, most = np.bincount(classes), len(classes)
    if most > size:
        most = max(fewest_of_a_class, size // int(np.count_nonzero(sizes)))
    # Every n-th row would miss whatever repeats with that period.
    order = np.lexsort((np.random.default_rng(0).random(len(classes)), classes))
    ranks = np.arange(len(order)) - (sizes.cumsum() - sizes)[classes[order]]
    rows = np.sort(order[ranks < most])
    own_sizes = sizes[classes[rows]]
    return Sample(rows, (own_sizes / np.minimum(own_sizes, most)).astype(np.float32))


@dataclass(frozen=True, eq=False)
class StoredPoints:
    """The points that vote, and their targets. What all queries need of them is worked out once.

    The nearest vote for themselves, and a sample of `n_sampled` stands for the far ones.
    """

    points: np.ndarray
    targets: np.ndarray
    distance: Distance = "euclidean"
    cells: Cells | None = None
    n_sampled: int | None = None

    @cached_property
    def index(self) -> Index:
        return Index.of(self.points, self.distance, self.cells)

    @cached_property
    def sample(self) -> Sample:
        return even_sample(self.targets, self.n_sampled or MOST_SAMPLED, _FEWEST_OF_A_CLASS)

    @cached_property
    def sampled_points(self) -> np.ndarray:
        return self.points[self.sample.rows].astype(float)

    @cached_property
    def class_sizes(self) -> np.ndarray:
        return np.bincount(self.targets)

    @property
    def n_nearest(self) -> int:
        return _MOST_NEAREST if len(self.sample.rows) < len(self.points) else 0


def kernel_voters(queries: np.ndarray, stored: StoredPoints) -> Iterator[tuple[slice, Voters]]:
    """Blocks of the queries, each with its voters."""
    sample, nearest = stored.sample, np.zeros((len(queries), 0), int)
    if stored.n_nearest:
        _, nearest = stored.index.nearest(queries, stored.n_nearest)
    for block in blocks(len(queries), _PAIRS_AT_ONCE // len(sample.rows)):
        asked, own = queries[block].astype(float), nearest[block]
        points = stored.sampled_points, stored.points[own].astype(float)
        yield block, core.kernel_voters(asked, *points, sample, own, stored.distance)


def nearest_with_ties(
    queries: np.ndarray, index: Index, k: int
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Some of the queries' numbers, with the distances and rows of their k nearest and all ties."""
    waiting, count = np.arange(len(queries)), k + 1
    while len(waiting):
        count, unfinished = min(count, index.n), []
        for block in blocks(len(waiting), _NUMBERS_AT_ONCE // count):
            asked = waiting[block]
            distances, found = index.nearest(queries[asked], count)
            open_ended = (distances[:, -1] == distances[:, k - 1]) & (count < index.n)
            unfinished.append(asked[open_ended])
            if not open_ended.all():
                yield asked[~open_ended], distances[~open_ended], found[~open_ended]
        waiting, count = np.concatenate(unfinished), 8 * count


def _knn_means(
    queries: np.ndarray, stored: StoredPoints, ks: Sequence[int]
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """A k's place in `ks`, some queries' numbers, and their classes' shares or mean values."""
    points, targets = stored.points, stored.targets
    check_search(queries, points, max(ks))
    n_columns = len(stored.class_sizes) if are_classes(targets) else 1
    for asked, distances, found in nearest_with_ties(queries, stored.index, max(ks)):
        needed, among_needed = np.unique(found, return_inverse=True)
        places = (points[needed] * core.tie_direction(points.shape[1])).sum(axis=1)
        places = places[among_needed.reshape(found.shape)]
        for block in blocks(len(asked), _NUMBERS_AT_ONCE // n_columns):
            near, rows = distances[block], found[block]
            for number, k in enumerate(ks):
                if are_classes(targets):
                    means = core.knn_shares(near, places[block], targets[rows], k, n_columns)
                else:
                    weights = core.normalized(core.knn_votes(near, k))
                    means = core.mean_values(weights, targets[rows])
                yield number, asked[block], np.asarray(means)


def knn_answers(queries: np.ndarray, stored: StoredPoints, ks: Sequence[int]) -> np.ndarray:
    """(ks, queries) winning classes or mean values, from one search."""
    # Where stored points repeat and so tie, queries repeat too, and each is answered only once.
    (first, kinds), targets = distinct_rows(queries), stored.targets
    answers = np.zeros((len(ks), len(first), *targets.shape[1:]), targets.dtype)
    for number, asked, means in _knn_means(queries[first], stored, ks):
        answers[number, asked] = means.argmax(axis=1) if are_classes(targets) else means
    return answers[:, kinds]


def knn_accuracies(
    queries: np.ndarray,
    query_labels: np.ndarray,
    stored: np.ndarray,
    stored_labels: np.ndarray,
    ks: Sequence[int] = PAPER_KS,
    distance: Distance = "euclidean",
) -> dict[int, float]:
    """The k-NN accuracy for each k, from one search. Labels are integers from 0."""
    known = StoredPoints(np.asarray(stored), np.asarray(stored_labels, int), distance)
    said = knn_answers(np.asarray(queries), known, ks)
    return dict(zip(ks, (said == np.asarray(query_labels)).mean(axis=1).tolist(), strict=True))


def probabilities(queries: np.ndarray, stored: StoredPoints, vote: Vote) -> np.ndarray:
    """Each class's share of the vote. The label is always the likeliest class."""
    sizes = stored.class_sizes
    shares = np.zeros((len(queries), len(sizes)))
    if vote.kernel is None:
        first, kinds = distinct_rows(queries)
        for _, asked, means in _knn_means(queries[first], stored, [vote.k or 1]):
            shares[asked] = means
        return shares[kinds]
    for block, voters in kernel_voters(queries, stored):
        weights = core.kernel_weights(voters.squared, voters.counts, vote.kernel)
        sums = core.class_sums(weights, stored.targets[voters.rows], len(sizes))
        shares[block] = core.kernel_shares(sums, sizes, vote.kernel)
    if vote.k is None:
        return shares
    (winners,) = knn_answers(queries, stored, [vote.k])
    return np.asarray(core.with_likeliest(shares, winners))


def weights_of(
    queries: np.ndarray, stored: StoredPoints, vote: Vote
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Some queries' numbers, their voters' rows, and those rows' weights in the answers.

    A query's weights sum to 1. Those of a class sum to its share of the vote that picks the label.
    """
    if vote.k is not None or vote.kernel is None:
        k = vote.k or 1
        for asked, distances, found in nearest_with_ties(queries, stored.index, k):
            yield asked, found, np.asarray(core.normalized(core.knn_votes(distances, k)))
        return
    numbers = np.arange(len(queries))
    for block, voters in kernel_voters(queries, stored):
        weights = core.kernel_weights(voters.squared, voters.counts, vote.kernel)
        if are_classes(stored.targets):
            labels, sizes = stored.targets[voters.rows], stored.class_sizes
            sums = core.class_sums(weights, labels, len(sizes))
            gains = core.kernel_shares(sums, sizes, vote.kernel) / np.where(sums > 0, sums, 1)
            weights = weights * np.take_along_axis(np.asarray(gains), labels, axis=1)
        yield numbers[block], np.asarray(voters.rows), np.asarray(weights)


def estimates(
    queries: np.ndarray, stored: StoredPoints, vote: Vote
) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean of the stored values, and their weighted deviation."""
    means, deviations = np.zeros((2, len(queries), *stored.targets.shape[1:]))
    for asked, rows, weights in weights_of(queries, stored, vote):
        # Weights in 32 bits do not quite sum to 1, which would shift values on a large offset.
        weights, voters = np.asarray(core.normalized(weights.astype(float))), stored.targets[rows]
        means[asked] = core.mean_values(weights, voters)
        deviations[asked] = core.mean_values(weights, (voters - means[asked, None]) ** 2) ** 0.5
    return means, deviations
