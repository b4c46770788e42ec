"""Which columns of a table matter: what the out-of-fold answers lose when one is shuffled."""

from collections.abc import Sequence

import numpy as np

from jtemb.classify.choosing import is_skewed, item_scores
from jtemb.classify.cross_fit import Fold
from jtemb.classify.neighbors import Neighbors
from jtemb.classify.voting import StoredPoints, knn_answers
from jtemb.core.numerics import ceil_div, example_rows

# The rows that are answered, over all the columns and for one, and those that vote.
_ANSWERS, _MOST_HELD, _FEWEST_HELD, _MOST_VOTERS = 20_000, 1000, 150, 10_000
_ROWS_AT_ONCE = 1000


def importances(
    folds: Sequence[Fold], rows: np.ndarray, sources: np.ndarray, neighbors: Neighbors
) -> dict[str, float]:
    """The loss of accuracy, or of R², for each column, the largest first.

    `sources` names the table's column behind each column of the `rows`.
    """
    names, targets = list(dict.fromkeys(sources)), neighbors.items_["target"]
    n_held = int(np.clip(_ANSWERS // len(names), _FEWEST_HELD, _MOST_HELD)) // len(folds)
    # The first of these shuffles nothing.
    shuffles = np.array([sources == name for name in (None, *names)])
    blocks = np.array_split(shuffles, ceil_div(len(shuffles) * n_held, _ROWS_AT_ONCE))
    rng, losses = np.random.default_rng(0), []
    for fold in folds:
        assert fold.map is not None
        held = rng.permutation(fold.held)[:n_held]
        own, others = rows[held], rows[rng.choice(fold.train, len(held))]
        shuffled = (np.vstack(np.where(block[:, None], others, own)) for block in blocks)
        points = np.vstack([fold.map.transform(block) for block in shuffled])
        voters = fold.train[example_rows(len(fold.train), min(len(fold.train), _MOST_VOTERS))]
        k = min(neighbors.n_neighbors_, len(voters))
        said = knn_answers(points, StoredPoints(fold.points[voters], targets[voters]), [k])
        scores = item_scores(said.reshape(-1, len(held)), targets, held, is_skewed(targets))
        losses.append(scores[0] - scores[1:])
    means = np.hstack(losses).mean(axis=1).round(4)
    return {names[n]: float(means[n]) for n in np.argsort(-means, kind="stable")}
