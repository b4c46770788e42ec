"""The ways from features to a few dimensions, and the cell that scores one by k-NN."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import jax
import numpy as np

from experiments.harness import protocol
from experiments.harness.cache import Settings
from experiments.harness.cells import percent, summarize
from experiments.harness.features import Features
from experiments.harness.run import Record, Run
from jtemb import NeighborClassifier
from jtemb.core.loss import PairLoss
from jtemb.estimators.presets import BEST_BATCH_SIZE
from jtemb.objectives import OBJECTIVES
from jtemb.run import deep
from jtemb.run.batches import Labeled
from jtemb.run.callbacks import Hooks
from jtemb.run.linear import LinearSettings, fit_linear, pooled, scaled_beta
from jtemb.run.rows import Rows, column_moments
from jtemb.run.training import TrainState
from jtemb.run.training import embed as embed_rows
from jtemb.run.variables import project, strongest_directions

Embed = Callable[[Rows], np.ndarray]


@dataclass(frozen=True)
class Map:
    """`fit` takes the labelled rows, what decides them, and a seed. It returns the seconds too."""

    settings: Settings
    fit: Callable[[Labeled, Settings, int], tuple[Embed, float]]


def best_settings(run: Run, shape: tuple[int, int], objective: str = "mcml") -> LinearSettings:
    """The embedding of the "best" preset, for data of this shape."""
    beta = scaled_beta(shape[0])
    plain = LinearSettings(run.size.dimensions, beta, loss=PairLoss(OBJECTIVES[objective]))
    best = pooled(plain, shape, run.size.pooled_epochs)
    return replace(best, schedule=replace(best.schedule, batch_size=BEST_BATCH_SIZE))


def linear(run: Run, settings: LinearSettings) -> Map:
    def fit(data: Labeled, identity: Settings, seed: int) -> tuple[Embed, float]:
        end, seconds = protocol.refit(
            run, identity, data, settings, seed, settings.schedule.max_epochs
        )
        return lambda rows: project(rows, end.weights), seconds

    return Map(protocol.describe(settings), fit)


def _uncached(settings: Settings, learn: Callable[[jax.Array, Labeled], Embed]) -> Map:
    def fit(data: Labeled, identity: Settings, seed: int) -> tuple[Embed, float]:
        started = time.perf_counter()
        return learn(jax.random.key(seed), data), time.perf_counter() - started

    return Map(settings, fit)


def averaged(run: Run, settings: LinearSettings) -> Map:
    """W as its mean over the last half of the epochs."""
    plain = replace(settings, precondition=False, use_span=False)

    def learn(key: jax.Array, data: Labeled) -> Embed:
        states: list[TrainState] = []
        fit_linear(key, data, plain, hooks=Hooks(run.progress, on_epoch=states.append))
        weights = np.mean(
            [state.latest.params.weights for state in states[len(states) // 2 :]], axis=0
        )
        return lambda rows: project(rows, weights)

    return _uncached({**protocol.describe(plain), "averaged": True}, learn)


def principal(n_components: int) -> Map:
    def learn(key: jax.Array, data: Labeled) -> Embed:
        directions = strongest_directions(key, data.rows, n_components)
        return lambda rows: project(rows, directions)

    return _uncached({"principal_directions": n_components}, learn)


def network(
    run: Run, settings: deep.DeepSettings, *, labels: bool = True, others: Rows | None = None
) -> Map:
    """The deep map. Its terms see the `others` if there are any, and else the labelled rows."""
    assert others is None or not settings.hidden_layers, "the others would not be scaled"

    def learn(key: jax.Array, data: Labeled) -> Embed:
        rows, hooks = data.rows if others is None else others, Hooks(run.progress)
        end = deep.fit_deep(key, data if labels else None, settings, all_rows=rows, hooks=hooks)
        return lambda rows: embed_rows(rows, settings.map(), end.weights)

    extra = {"labels": labels, "other_rows": 0 if others is None else len(others)}
    map_ = _uncached({**protocol.describe(settings), **extra}, learn)
    return unit_scaled(map_) if settings.hidden_layers else map_


def unit_scaled(map_: Map) -> Map:
    """The map on centred rows with a mean square of 1, as `TEmbedding` gives its deep map."""

    def fit(data: Labeled, identity: Settings, seed: int) -> tuple[Embed, float]:
        mean, variance = column_moments(data.rows)
        scaled = partial(replace, mean=mean, scale=np.sqrt(variance.mean(keepdims=True)))
        embed, seconds = map_.fit(Labeled(scaled(data.rows), data.labels), identity, seed)
        return lambda rows: embed(scaled(rows)), seconds

    return Map({**map_.settings, "unit_scaled": True}, fit)


def then(first: Map, second: Map) -> Map:
    """The second map on the first one's points."""

    def fit(data: Labeled, identity: Settings, seed: int) -> tuple[Embed, float]:
        lower, seconds = first.fit(data, identity, seed)
        between = Labeled(Rows.of(lower(data.rows)), data.labels)
        upper, more = second.fit(between, {**identity, "below": first.settings}, seed)
        return lambda rows: upper(Rows.of(lower(rows))), seconds + more

    return Map({"first": first.settings, "second": second.settings}, fit)


def map_cell(
    run: Run, cell: str, features: Features, map_: Map, row_sets: Sequence[np.ndarray] = ()
) -> None:
    """Record the accuracy with each set of labelled rows, by default all. k is "auto"."""

    def one_set(seed: int, rows: np.ndarray) -> Record:
        data = Labeled(features.train, features.data.train_labels).subset(rows)
        identity = features.identity(rows)

        def compute() -> Record:
            embed, seconds = map_.fit(data, identity, seed)
            neighbors = NeighborClassifier(random_state=seed).fit(embed(data.rows), data.labels)
            accuracy = neighbors.score(embed(features.test), features.data.test_labels)
            chosen = {"seed": seed, "k": neighbors.n_neighbors_}
            return {**chosen, "accuracy": percent(accuracy), "fit_seconds": round(seconds, 1)}

        return run.measured({**identity, "map": map_.settings, "seed": seed}, compute)

    row_sets = row_sets or [np.arange(len(features.train))]
    runs = [one_set(seed, rows) for seed, rows in enumerate(row_sets)]
    sizes = {"labelled_rows": len(row_sets[0]), "length": features.train.width}
    run.record(cell, {**features.described(), "fit": map_.settings, **sizes}, runs, summarize(runs))
