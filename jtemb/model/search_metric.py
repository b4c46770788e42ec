"""Learning the metric of `search`, and choosing it on classes that are held out."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from jtemb.classify.choosing import choose
from jtemb.classify.metric import SearchMetric
from jtemb.classify.stored import Table, has_target
from jtemb.core.numerics import example_rows
from jtemb.embedding.discriminant import fit_discriminant
from jtemb.embedding.estimator import TEmbedding
from jtemb.embedding.fitting import run_fits
from jtemb.embedding.ridge import sample_by_class
from jtemb.features.axes import principal_axes
from jtemb.run.batches import Labeled
from jtemb.run.callbacks import Hooks
from jtemb.run.keys import host_generator, host_key
from jtemb.run.neighbors import nearest_others
from jtemb.run.rows import Rows

_MOST_AXES, _MOST_ROWS, _MOST_QUERIES, _NEAREST = 384, 8192, 1000, 8
# Two classes are learned, and two others searched.
_FEWEST_CLASSES = 4
# New classes need less of the training rows' own detail than a vote does, and allow a longer way.
_SHRINKAGE, _BETA_FOR_A_ROW, _ITERATIONS = 0.3, 0.1, 6


def _whitening(along: np.ndarray, classes: np.ndarray, seed: int) -> np.ndarray:
    data = Labeled(Rows.of(along), classes)
    return fit_discriminant(host_key(seed), data, along.shape[1], _SHRINKAGE).weights


def _trained(
    along: np.ndarray, classes: np.ndarray, seed: int, hooks: Hooks, n_all: int
) -> np.ndarray:
    """The classifier's own recipe, with all the dimensions kept."""
    n, width = along.shape
    embedding = TEmbedding(width, shrinkage=_SHRINKAGE, standardize=False, schedule="pooled")
    embedding.set_params(beta=_BETA_FOR_A_ROW * width / n, max_epochs=1, n_iterations=_ITERATIONS)
    fit = embedding.set_params(random_state=seed).begin_fit(
        along, classes, hooks, shared_rows=n_all
    )
    embedding.keep(fit, *run_fits([fit]))
    return embedding.components_.astype(np.float32)


def _precision(vectors: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The share of each item's nearest others that are of its class."""
    k = int(np.clip(np.median(np.bincount(classes)[classes]) - 1, 1, _NEAREST))
    return np.asarray((classes[nearest_others(vectors, k)[1]] == classes[:, None]).mean(axis=1))


def fit_search_metric(table: Table, embedding: TEmbedding, seed: int, hooks: Hooks) -> SearchMetric:
    """Whitening within classes, that and then training, or the plain features.

    Two thirds of the classes are learned, and the items of the others search each other.
    """
    key, targets = host_key(seed), table["target"]
    rng, plain = host_generator(key), SearchMetric(embedding.mean_, embedding.scale_)
    everything = Rows.of(table["features"], plain.mean, plain.scale)
    known = np.sort(sample_by_class(rng, np.where(has_target(targets), targets, -1), _MOST_ROWS))
    rows, classes = everything.subset(known), targets[known]
    axes = principal_axes(key, rows, _MOST_AXES)[0].astype(np.float32)
    along = np.vstack([np.asarray(block, np.float32) @ axes.T for _, block in rows.blocks()])
    learners: dict[str, Callable[[np.ndarray, np.ndarray, int], np.ndarray]] = {
        "whitened": _whitening,
        "trained": partial(_trained, hooks=hooks, n_all=len(rows)),
    }

    def learned(name: str, among: np.ndarray) -> SearchMetric:
        if name == "plain":
            return plain
        return replace(plain, axes=axes, matrix=learners[name](along[among], classes[among], seed))

    names, sizes = np.unique(classes, return_counts=True)
    paired, best = rng.permutation(names[sizes > 1]), "whitened"
    if len(paired) >= _FEWEST_CLASSES:
        is_held = np.isin(classes, paired[: max(2, len(paired) // 3)])
        held = np.flatnonzero(is_held)
        held = held[example_rows(len(held), min(len(held), _MOST_QUERIES))]
        queries = replace(rows, image_shape=None).read(held, np.float32)

        def score(name: str) -> np.ndarray:
            return _precision(learned(name, ~is_held).of_scaled(queries), classes[held])

        best = choose(["whitened", "trained", "plain"], score, margin=1, hooks=hooks)
    return learned(best, np.ones(len(rows), bool))
