"""The core's vote, for any number of queries and stored points.

Targets are class numbers in an integer array, or values in a float one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from jtemb.core import vote as core
from jtemb.core.distances import Distance
from jtemb.core.neighbors import check_search
from jtemb.core.vote import Kernel, Sample, Voters
from jtemb.run.neighbors import nearest_neighbors

PAPER_KS = (1, 3, 5, 10, 15, 20, 25)
_MOST_SAMPLED, _FEWEST_OF_A_CLASS, _MOST_NEAREST = 8192, 8, 64
# The larger keeps a search's calls few, and the smaller keeps a kernel's arrays in the cache.
_NUMBERS_AT_ONCE, _PAIRS_AT_ONCE = 2**22, 2**18


@dataclass(frozen=True)
class Vote:
    """What weighs the stored points: the `k` nearest alone, or a `kernel`.

    With both, the k nearest pick the label, and the kernel gives its probability.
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


def sample_of(targets: np.ndarray) -> Sample:
    """The stored rows that stand for the far ones."""
    return even_sample(targets, _MOST_SAMPLED, _FEWEST_OF_A_CLASS)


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


def n_nearest(sample: Sample, n_stored: int) -> int:
    """How many of the nearest rows vote for themselves, beside the sample."""
    return _MOST_NEAREST if len(sample.rows) < n_stored else 0


def kernel_voters(
    queries: np.ndarray, points: np.ndarray, targets: np.ndarray, distance: Distance = "euclidean"
) -> Iterator[tuple[slice, Voters]]:
    """Blocks of the queries, each with its voters."""
    sample, nearest = sample_of(targets), np.zeros((len(queries), 0), int)
    if count := n_nearest(sample, len(points)):
        _, nearest = nearest_neighbors(queries, points, count, distance=distance)
    queries, points = queries.astype(float), points.astype(float)
    for block in blocks(len(queries), _PAIRS_AT_ONCE // len(sample.rows)):
        yield block, core.kernel_voters(queries[block], points, sample, nearest[block], distance)


def nearest_with_ties(
    queries: np.ndarray, points: np.ndarray, k: int, distance: Distance
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Some of the queries' numbers, with the distances and rows of their k nearest and all ties."""
    waiting, count = np.arange(len(queries)), k + 1
    while len(waiting):
        count, unfinished = min(count, len(points)), []
        for block in blocks(len(waiting), _NUMBERS_AT_ONCE // count):
            asked = waiting[block]
            distances, found = nearest_neighbors(queries[asked], points, count, distance=distance)
            open_ended = (distances[:, -1] == distances[:, k - 1]) & (count < len(points))
            unfinished.append(asked[open_ended])
            if not open_ended.all():
                yield asked[~open_ended], distances[~open_ended], found[~open_ended]
        waiting, count = np.concatenate(unfinished), 8 * count


def _knn_means(
    queries: np.ndarray,
    points: np.ndarray,
    targets: np.ndarray,
    ks: Sequence[int],
    distance: Distance,
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """A k's place in `ks`, some queries' numbers, and their classes' shares or mean values."""
    check_search(queries, points, max(ks))
    places = (points * core.tie_direction(points.shape[1])).sum(axis=1)
    n_columns = int(targets.max()) + 1 if are_classes(targets) else 1
    for asked, distances, found in nearest_with_ties(queries, points, max(ks), distance):
        for block in blocks(len(asked), _NUMBERS_AT_ONCE // n_columns):
            near, rows = distances[block], found[block]
            for number, k in enumerate(ks):
                if are_classes(targets):
                    means = core.knn_shares(near, places[rows], targets[rows], k, n_columns)
                else:
                    weights = core.normalized(core.knn_votes(near, k))
                    means = core.mean_values(weights, targets[rows])
                yield number, asked[block], np.asarray(means)


def knn_answers(
    queries: np.ndarray,
    points: np.ndarray,
    targets: np.ndarray,
    ks: Sequence[int],
    distance: Distance = "euclidean",
) -> np.ndarray:
    """(ks, queries) winning classes or mean values, from one search."""
    # Where stored points repeat and so tie, queries repeat too, and each is answered only once.
    first, kinds = distinct_rows(queries)
    answers = np.zeros((len(ks), len(first), *targets.shape[1:]), targets.dtype)
    for number, asked, means in _knn_means(queries[first], points, targets, ks, distance):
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
    known = np.asarray(stored_labels, int)
    said = knn_answers(np.asarray(queries), np.asarray(stored), known, ks, distance)
    return dict(zip(ks, (said == np.asarray(query_labels)).mean(axis=1).tolist(), strict=True))


def probabilities(
    queries: np.ndarray, points: np.ndarray, labels: np.ndarray, vote: Vote
) -> np.ndarray:
    """Each class's share of the vote. The label is always the likeliest class."""
    sizes = np.bincount(labels)
    shares = np.zeros((len(queries), len(sizes)))
    if vote.kernel is None:
        first, kinds = distinct_rows(queries)
        for _, asked, means in _knn_means(
            queries[first], points, labels, [vote.k or 1], vote.distance
        ):
            shares[asked] = means
        return shares[kinds]
    for block, voters in kernel_voters(queries, points, labels, vote.distance):
        weights = core.kernel_weights(voters.squared, voters.counts, vote.kernel)
        sums = core.class_sums(weights, labels[voters.rows], len(sizes))
        shares[block] = core.kernel_shares(sums, sizes, vote.kernel)
    if vote.k is None:
        return shares
    (winners,) = knn_answers(queries, points, labels, [vote.k], vote.distance)
    return np.asarray(core.with_likeliest(shares, winners))


def weights_of(
    queries: np.ndarray, points: np.ndarray, targets: np.ndarray, vote: Vote
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Some queries' numbers, their voters' rows, and those rows' weights in the answers.

    A query's weights sum to 1. Those of a class sum to its share of the vote that picks the label.
    """
    if vote.k is not None or vote.kernel is None:
        k = vote.k or 1
        for asked, distances, found in nearest_with_ties(queries, points, k, vote.distance):
            yield asked, found, np.asarray(core.normalized(core.knn_votes(distances, k)))
        return
    numbers = np.arange(len(queries))
    sizes = np.bincount(targets) if are_classes(targets) else None
    for block, voters in kernel_voters(queries, points, targets, vote.distance):
        weights = core.kernel_weights(voters.squared, voters.counts, vote.kernel)
        if sizes is not None:
            labels = targets[voters.rows]
            sums = core.class_sums(weights, labels, len(sizes))
            gains = core.kernel_shares(sums, sizes, vote.kernel) / np.where(sums > 0, sums, 1)
            weights = weights * np.take_along_axis(np.asarray(gains), labels, axis=1)
        yield numbers[block], np.asarray(voters.rows), np.asarray(weights)


def estimates(
    queries: np.ndarray, points: np.ndarray, values: np.ndarray, vote: Vote
) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean of the stored values, and their weighted deviation."""
    means, deviations = np.zeros((2, len(queries), *values.shape[1:]))
    for asked, rows, weights in weights_of(queries, points, values, vote):
        # Weights in 32 bits do not quite sum to 1, which would shift values on a large offset.
        weights, voters = np.asarray(core.normalized(weights.astype(float))), values[rows]
        means[asked] = core.mean_values(weights, voters)
        deviations[asked] = core.mean_values(weights, (voters - means[asked, None]) ** 2) ** 0.5
    return means, deviations
