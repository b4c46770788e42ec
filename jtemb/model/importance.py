"""Which columns of a table matter: what the out-of-fold answers lose when one is shuffled."""

import numpy as np

from jtemb.classify.neighbors import Neighbors
from jtemb.classify.voting import Electorate, are_classes, is_skewed, marks
from jtemb.core.numerics import ceil_div, example_rows
from jtemb.model.answers import Folded

# The rows that are answered, over all the columns and for one, and those that vote.
_ANSWERS, _MOST_HELD, _FEWEST_HELD, _MOST_VOTERS = 20_000, 1000, 150, 10_000
_ROWS_AT_ONCE = 1000


def importances(
    folded: Folded, rows: np.ndarray, sources: np.ndarray, neighbors: Neighbors
) -> dict[str, float]:
    """The loss of accuracy, or of R², for each column, the largest first.

    `sources` names the table's column behind each column of the `rows`.
    """
    names, targets = list(dict.fromkeys(sources)), neighbors.items_["target"]
    balanced = are_classes(targets) and is_skewed(targets[targets >= 0])
    count = int(np.clip(_ANSWERS // len(names), _FEWEST_HELD, _MOST_HELD)) // len(folded.trials)
    shuffled = np.array([sources == name for name in (None, *names)])
    at_once = np.array_split(shuffled, ceil_div(len(shuffled) * count, _ROWS_AT_ONCE))
    rng, losses = np.random.default_rng(0), []
    for model, (train, held, known, _) in zip(folded.maps, folded.trials, strict=True):
        held = rng.permutation(held)[:count]
        own, others = rows[held], rows[rng.choice(train, len(held))]
        blocks = (np.vstack(np.where(x[:, None], others, own)) for x in at_once)
        points = np.vstack([model.transform(block) for block in blocks])
        voters = example_rows(len(train), min(len(train), _MOST_VOTERS))
        k = min(neighbors.n_neighbors_, len(voters))
        said = Electorate(known[voters], targets[train[voters]]).answers(points, [k])
        earned = marks(said.reshape(-1, len(held)), targets, held, balanced)
        losses.append(earned[0] - earned[1:])
    means = np.hstack(losses).mean(axis=1).round(4)
    return {names[n]: float(means[n]) for n in np.argsort(-means, kind="stable")}
