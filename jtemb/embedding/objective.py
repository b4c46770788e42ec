"""Which objective to train, and with what penalty, where that is left open."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from jtemb import core
from jtemb.classify.choosing import Chosen, choose
from jtemb.classify.cross_fit import best_k, cross_fit
from jtemb.core.objectives import NAMED_OBJECTIVES
from jtemb.data.splits import deal_folds
from jtemb.embedding.arguments import Arguments, distance_asked, is_deep, objective_of
from jtemb.embedding.plan import Plan
from jtemb.embedding.ridge import RIDGES, is_right_by_ridge, sample_by_class
from jtemb.reading.inputs import is_auto
from jtemb.run.batches import Labeled
from jtemb.run.keys import host_generator

_MOST_ROWS, _FEWEST_ROWS, _MOST_NUMBERS = 1000, 200, 2**24
# The regression learns from all rows but one, and the neighbours from only four fifths.
_MARGIN = 3
_BETA_FOR_RIDGE = 0.15
_PROBED, _SAME_LOSS = 16, 1e-3


def objectives_to_try(arguments: Arguments) -> list[dict[str, object]]:
    """The changes that objective="auto" compares."""
    changes: list[dict[str, object]] = [{"objective": "mcml"}, {"objective": "nca"}]
    if arguments.map is not None or is_deep(arguments):
        return changes
    if not (arguments.spread or arguments.n_members > 1 or arguments.warm_start):
        changes.append({"objective": "pca", "callback": None, "shrinkage": None})
    if is_auto(arguments.standardize) and arguments.shrinkage is None:
        # Columns in one unit are often better left in it.
        changes += [one | {"standardize": False} for one in changes[1:]]
    return changes


def is_on_the_sphere(arguments: Arguments, labelled: Labeled, d: int) -> bool:
    """Whether the objective heeds the points' directions, and not their lengths."""
    if arguments.shrinkage is not None and arguments.objective != "lda":
        return True
    if (distance := distance_asked(arguments)) != "euclidean":
        return distance == "cosine"
    objective = objective_of(arguments)
    if isinstance(objective, core.PairLoss):
        objective = objective.objective
    if objective in NAMED_OBJECTIVES.values() or isinstance(objective, core.Loss):
        return objective is core.supcon
    # A function of the user's own is asked. Rows come twice, so that every row has a pair.
    rng = np.random.default_rng(0)
    y = labelled.subset(rng.integers(len(labelled), size=_PROBED).repeat(2)).labels
    z, other = rng.standard_normal((2, 2 * _PROBED, d), np.float32)
    stretched = z * rng.uniform(0.5, 2, (len(z), 1)).astype(np.float32)
    loss, mask = (
        core.PairLoss(objective, arguments.kernel, arguments.normalization),
        np.ones(len(z), bool),
    )
    usual, longer, moved = (
        loss.of_points(*jax.tree.map(jnp.asarray, (x, y, mask, 1.0))) for x in (z, stretched, other)
    )
    return bool(abs(longer - usual) < _SAME_LOSS * abs(moved - usual))


def probed(key: jax.Array, arguments: Arguments, labelled: Labeled) -> Arguments:
    """The arguments with the objective, and MCML's penalty, that suit a sample of the rows.

    NCA sharpens the neighbourhoods that there are. MCML can find directions that noise hides, but
    pulls together a class that lies in several places. So it is taken only if flat boundaries tell
    the classes clearly better than neighbours do, and its penalty follows theirs.
    """
    # The ridge is in units of the columns' variance, so the columns must have been scaled.
    is_beta_open = is_auto(arguments.beta) and arguments.standardize in (True, "typical")
    if arguments.objective and not (objective_of(arguments) is core.mcml and is_beta_open):
        return arguments
    rng = host_generator(key)
    most = int(np.clip(_MOST_NUMBERS // labelled.rows.width, _FEWEST_ROWS, _MOST_ROWS))
    sample = labelled.subset(np.sort(sample_by_class(rng, labelled.labels, most)))
    x, labels = replace(sample.rows, image_shape=None).read(), sample.labels
    by_ridge = is_right_by_ridge(x, labels)
    if arguments.objective is None:
        near = best_k(cross_fit(None, Chosen(x), labels, deal_folds(rng, labels)), labels, False)
        scores = {"nca": near.scores, "mcml": max(by_ridge.values(), key=np.sum)[near.rows]}
        objective = choose(list(scores), scores.__getitem__, margin=_MARGIN)
        arguments = replace(arguments, objective=objective)
    if objective_of(arguments) is not core.mcml or not is_beta_open:
        return arguments
    ridge = choose(RIDGES, by_ridge.__getitem__, margin=1)
    return replace(arguments, beta=max(Plan.beta, round(_BETA_FOR_RIDGE * ridge, 3)))
