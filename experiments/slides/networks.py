"""The deep map's two recipes, and cached pretraining and fine-tuning."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from experiments.harness.cache import Settings, hash_arrays
from experiments.harness.protocol import describe
from experiments.harness.run import Run
from experiments.slides.splits import Split
from jtemb.embedding import deep
from jtemb.embedding.deep import DeepSettings
from jtemb.embedding.loss import PairLoss
from jtemb.embedding.network import Layer
from jtemb.embedding.rbm import RBM, Units, pretrain, train_rbm
from jtemb.embedding.trainer import Hooks, Schedule, Trained
from jtemb.embedding.unlabeled import Terms
from jtemb.rows import Rows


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


class Network(NamedTuple):
    layers: list[Layer]
    activation: str
    facts: dict[str, Any]

    def embed(self, rows: Rows) -> np.ndarray:
        return deep.embed_deep(rows, self.layers, self.activation)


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
    from_rbms = deep.pretrains_by_default(loss, "adam")
    return sized(run, n_components, deep.adam_schedule(n_rows), loss=loss, pretrain=from_rbms)


def slides_recipe(run: Run, n_rows: int, n_components: int, loss: PairLoss) -> DeepSettings:
    schedule = replace(deep.SLIDES_SCHEDULE, max_epochs=run.args.slides_epochs)
    return sized(run, n_components, schedule, loss=loss, pretrain=True, dropout=0.0)


def pretrained(run: Run, rows: Rows, settings: DeepSettings, seed: int) -> tuple[list[RBM], float]:
    """The stack and the seconds it took. Each RBM is cached, so networks share their lower ones."""
    widths = [*settings.hidden_layers, settings.n_components]
    shared = {"rows": hash_arrays(rows.read()), "epochs": settings.pretrain_epochs, "seed": seed}
    seconds = []

    def cached(
        key: Array, rows: Rows, below: list[RBM], width: int, units: Units, *rest: Any
    ) -> RBM:
        def compute() -> dict[str, Any]:
            rbm = train_rbm(key, rows, below, width, units, *rest)
            return {**rbm.up._asdict(), "visible_bias": rbm.visible_bias}

        identity = {**shared, "widths": widths[: len(below) + 1], "units": units}
        stored = run.cache.arrays("rbms", identity, compute)
        seconds.append(float(stored["seconds"]))
        return RBM(Layer(stored["weights"], stored["bias"]), stored["visible_bias"])

    stack = pretrain(
        jax.random.key(seed),
        rows,
        widths,
        gaussian_inputs=settings.gaussian_inputs,
        n_epochs=settings.pretrain_epochs,
        progress=run.progress,
        train_one=cached,
    )
    return stack, sum(seconds)


def tuned(
    run: Run,
    split: Split,
    settings: DeepSettings,
    seed: int,
    identity: Settings,
    fine_tune: Callable[[list[Layer], Hooks], Trained],
) -> Network:
    """Start a network, and `fine_tune` it: cached, and resumed from its last epoch if killed."""
    rows, facts = split.train.rows, {}
    if settings.pretrain:
        stack, seconds = pretrained(run, rows, settings, seed)
        start = deep.unrolled(stack, rows, decoder=settings.terms.autoencoder > 0)
        facts["pretrain_seconds"] = round(seconds, 1)
    else:
        start = deep.start_layers(jax.random.key(seed), rows, settings, Hooks())
    key = {**split.identity, **identity, "network": describe(settings), "seed": seed}

    def compute(hooks: Hooks) -> dict[str, Any]:
        end = fine_tune(start, hooks)
        layers = {f"layer {i}": np.vstack(layer) for i, layer in enumerate(end.weights)}
        return {**layers, "alpha": end.alpha, "loss": end.history[-1].loss}

    stored = run.trained("networks", key, compute)
    stacked = [stored[f"layer {i}"] for i in range(len(settings.hidden_layers) + 1)]
    facts["fit_seconds"] = round(float(stored["seconds"]), 1)
    facts |= {name: round(float(stored[name]), 4) for name in ("alpha", "loss")}
    return Network([Layer(both[:-1], both[-1]) for both in stacked], settings.activation, facts)


def fitted(
    run: Run, split: Split, settings: DeepSettings, seed: int, labelled: np.ndarray | None = None
) -> Network:
    """The deep map, given the labels of the `labelled` training rows: by default, of all."""
    labelled = np.arange(len(split.train)) if labelled is None else labelled
    data = split.train.subset(labelled) if len(labelled) else None

    def fine_tune(start: list[Layer], hooks: Hooks) -> Trained:
        key, rows = jax.random.key(seed), split.train.rows
        return deep.fit_deep(key, data, settings, all_rows=rows, start=start, hooks=hooks)

    return tuned(run, split, settings, seed, {"labelled": hash_arrays(labelled)}, fine_tune)


def unsupervised_recipe(run: Run, n_rows: int, n_components: int, terms: Terms) -> DeepSettings:
    schedule = deep.adam_schedule(n_rows)
    return sized(run, n_components, schedule, pretrain=True, dropout=0.0, terms=terms)
