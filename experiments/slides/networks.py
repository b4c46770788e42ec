"""The deep map's two recipes, and cached pretraining and fine-tuning."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from experiments.harness.cache import Settings, hash_arrays
from experiments.harness.protocol import describe
from experiments.harness.run import Run
from experiments.slides.splits import Split
from jtemb.core import Map
from jtemb.core.loss import PairLoss
from jtemb.core.maps.mlp import Dense
from jtemb.core.maps.rbm import RBM, Units, pretrain, unrolled
from jtemb.run import deep
from jtemb.run.callbacks import Hooks
from jtemb.run.deep import DeepSettings, Terms
from jtemb.run.rbm import train_rbm
from jtemb.run.rows import Rows
from jtemb.run.schedules import ADAM_SCHEDULE, SLIDES_SCHEDULE, Schedule, adam_schedule
from jtemb.run.training import Trained, embed


@dataclass(frozen=True)
class NetworkSize:
    hidden_layers: tuple[int, ...] = DeepSettings.hidden_layers
    pretrain_epochs: int = DeepSettings.pretrain_epochs
    most_epochs: int | None = None


_SIZES = {
    "full": NetworkSize(),
    "quick": NetworkSize((100, 200), 10, 10),
    "tiny": NetworkSize((32,), 40, 100),
}


Start = tuple[list[Dense], list[Dense]] | None
"""Pretrained layers going up and coming down, or None for a random start."""


class Network(NamedTuple):
    map: Map
    layers: list[Dense]
    facts: dict[str, Any]

    def embed(self, rows: Rows) -> np.ndarray:
        return embed(rows, self.map, self.layers)


def sized(run: Run, n_components: int, schedule: Schedule, **settings: Any) -> DeepSettings:
    size = _SIZES[run.args.preset]
    epochs = min(schedule.max_epochs, size.most_epochs or schedule.max_epochs)
    return DeepSettings(
        n_components,
        size.hidden_layers,
        pretrain_epochs=size.pretrain_epochs,
        schedule=replace(schedule, max_epochs=epochs),
        **settings,
    )


def default_recipe(run: Run, n_rows: int, n_components: int, loss: PairLoss) -> DeepSettings:
    """What `TEmbedding(hidden_layers=...)` does unasked."""
    from_rbms = deep.pretrains_by_default(loss, ADAM_SCHEDULE)
    return sized(run, n_components, adam_schedule(n_rows), loss=loss, pretrain=from_rbms)


def slides_recipe(run: Run, n_rows: int, n_components: int, loss: PairLoss) -> DeepSettings:
    schedule = replace(SLIDES_SCHEDULE, max_epochs=run.args.slides_epochs)
    return sized(run, n_components, schedule, loss=loss, pretrain=True, dropout=0.0)


def pretrained(run: Run, rows: Rows, settings: DeepSettings, seed: int) -> tuple[list[RBM], float]:
    """The stack and the seconds it took. Each RBM is cached, so networks share their lower ones."""
    widths = [*settings.hidden_layers, settings.n_components]
    shared = {"rows": hash_arrays(rows.read()), "epochs": settings.pretrain_epochs, "seed": seed}
    seconds = []

    def cached(
        key: Array, rows: Rows, below: list[RBM], width: int, units: Units, n_epochs: int
    ) -> RBM:
        compute = partial(train_rbm, key, rows, below, width, units, n_epochs, run.progress)
        identity = {**shared, "widths": widths[: len(below) + 1], "units": units}
        rbm, cost = run.cache.kept("rbms", identity, compute, RBM, Dense)
        seconds.append(cost)
        return rbm

    stack = pretrain(
        jax.random.key(seed),
        rows,
        widths,
        gaussian_inputs=settings.gaussian_inputs,
        n_epochs=settings.pretrain_epochs,
        train_one=cached,
    )
    return stack, sum(seconds)


def tuned(
    run: Run,
    split: Split,
    settings: DeepSettings,
    seed: int,
    identity: Settings,
    fine_tune: Callable[[Start, Hooks], Trained],
) -> Network:
    """Start a network, and `fine_tune` it: cached, and resumed from its last epoch if killed."""
    rows, facts, start = split.train.rows, {}, None
    if settings.pretrain:
        stack, seconds = pretrained(run, rows, settings, seed)
        start = unrolled(stack, rows.examples())
        facts["pretrain_seconds"] = round(seconds, 1)
    key = {**split.identity, **identity, "network": describe(settings), "seed": seed}
    end, seconds = run.trained("networks", key, partial(fine_tune, start))
    facts["fit_seconds"] = round(seconds, 1)
    facts |= {"alpha": round(end.alpha, 4), "loss": round(end.history[-1].loss, 4)}
    return Network(settings.map(), end.weights, facts)


def fitted(
    run: Run, split: Split, settings: DeepSettings, seed: int, labelled: np.ndarray | None = None
) -> Network:
    """The deep map, given the labels of the `labelled` training rows: by default, of all."""
    labelled = np.arange(len(split.train)) if labelled is None else labelled
    data = split.train.subset(labelled) if len(labelled) else None

    def fine_tune(start: Start, hooks: Hooks) -> Trained:
        key, rows = jax.random.key(seed), split.train.rows
        return deep.fit_deep(key, data, settings, all_rows=rows, start=start, hooks=hooks)

    return tuned(run, split, settings, seed, {"labelled": hash_arrays(labelled)}, fine_tune)


def unsupervised_recipe(run: Run, n_rows: int, n_components: int, terms: Terms) -> DeepSettings:
    schedule = adam_schedule(n_rows)
    return sized(run, n_components, schedule, pretrain=True, dropout=0.0, terms=terms)
