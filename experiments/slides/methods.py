"""Every method of the slides' tables. Each embeds one split's training and test rows."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import version
from typing import Any

import jax
import numpy as np
from sklearn.decomposition import PCA

from experiments.harness import protocol
from experiments.harness.cache import Settings
from experiments.harness.run import Run
from experiments.slides import margin, networks
from experiments.slides.networks import Network
from experiments.slides.splits import Split
from jtemb.core import Method as CoreMethod
from jtemb.core.batches import paired
from jtemb.core.loss import PairLoss
from jtemb.core.maps.mlp import Dense
from jtemb.objectives import mcml, nca
from jtemb.run.batches import Labeled, padding_multiple
from jtemb.run.callbacks import Hooks
from jtemb.run.deep import DeepSettings, Terms
from jtemb.run.linear import LinearSettings, pooled
from jtemb.run.rows import Rows, column_moments
from jtemb.run.schedules import adam_schedule
from jtemb.run.training import Trained, train
from jtemb.run.variables import project

_UMAP_WARM_UP_ROWS = 4200  # enough to compile its path for large data

Recipe = Callable[[Run, int, int, PairLoss], DeepSettings]


@dataclass(frozen=True, eq=False)
class Embedded:
    """`facts` go into the run's result. `by_energy` holds the test labels of an "-E" row."""

    train: np.ndarray
    test: np.ndarray
    facts: dict[str, Any] = field(default_factory=dict)
    by_energy: np.ndarray | None = None


@dataclass(frozen=True)
class Plan:
    """A method made ready for one size of problem: its settings, and how to run it with a seed."""

    settings: Settings
    embed: Callable[[Split, int], Embedded]


Method = Callable[[Run, int, int], Plan]
"""Called with the run, the number of training rows and the number of dimensions."""


def _through(network: Network, split: Split) -> Embedded:
    return Embedded(network.embed(split.train.rows), network.embed(split.test.rows), network.facts)


def network_plan(run: Run, settings: DeepSettings, labelled: np.ndarray | None = None) -> Plan:
    return Plan(
        protocol.describe(settings),
        lambda split, seed: _through(networks.fitted(run, split, settings, seed, labelled), split),
    )


def _deep(recipe: Recipe, loss: PairLoss, run: Run, n_rows: int, n_components: int) -> Plan:
    return network_plan(run, recipe(run, n_rows, n_components, loss))


def _unsupervised(terms: Terms, run: Run, n_rows: int, n_components: int) -> Plan:
    settings = networks.unsupervised_recipe(run, n_rows, n_components, terms)
    return network_plan(run, settings, labelled=np.arange(0))


def _pixels(run: Run, n_rows: int, n_components: int) -> Plan:
    return Plan({}, lambda split, seed: Embedded(split.train.rows.read(), split.test.rows.read()))


def _timed(make: Callable[[], Any], split: Split) -> Embedded:
    x, started = split.train.rows.read(), time.perf_counter()
    model = make()
    points = model.fit_transform(x, split.train.labels)
    seconds = round(time.perf_counter() - started, 1)
    return Embedded(points, model.transform(split.test.rows.read()), {"fit_seconds": seconds})


def _pca(run: Run, n_rows: int, n_components: int) -> Plan:
    return Plan({}, lambda split, seed: _timed(lambda: PCA(n_components, random_state=seed), split))


def _umap(run: Run, n_rows: int, n_components: int) -> Plan:
    def embed(split: Split, seed: int) -> Embedded:
        from umap import UMAP

        if seed == 0:
            few = split.first(_UMAP_WARM_UP_ROWS).train
            UMAP(n_epochs=11).fit(few.rows.read(), few.labels)
        return _timed(lambda: UMAP(n_components=n_components), split)

    return Plan({"umap-learn": version("umap-learn")}, embed)


def _linear_mcml(run: Run, n_rows: int, n_components: int) -> Plan:
    plain = LinearSettings(n_components, beta=0.0, loss=PairLoss(mcml, "gaussian", "row"))
    # The width only caps the rows of a minibatch, far above any that these sets have.
    settings = pooled(plain, (n_rows, n_components), run.size.pooled_epochs)

    def embed(split: Split, seed: int) -> Embedded:
        rows = split.train.rows
        centred = Labeled(replace(rows, mean=column_moments(rows)[0]), split.train.labels)
        end, seconds = protocol.fit(run, split.identity, centred, settings, seed)
        points = (project(part.rows, end.weights) for part in (split.train, split.test))
        return Embedded(next(points), next(points), {"fit_seconds": round(seconds, 1)})

    return Plan(protocol.describe(settings), embed)


def _principal_layer(rows: Rows, n_components: int) -> Dense:
    pca = PCA(n_components, random_state=0).fit(rows.read())
    return Dense(pca.components_.T, -pca.mean_ @ pca.components_.T)


def _large_margin(linear: bool, run: Run, n_rows: int, n_components: int) -> Plan:
    """LMNN starts from PCA and has a pull. DNet-kNN starts from RBMs and has hinges alone."""
    settings = networks.sized(run, n_components, adam_schedule(n_rows), pretrain=True)
    if linear:
        settings = replace(settings, hidden_layers=(), pretrain=False, dropout=0.0)
    n_pairs = settings.schedule.batch_size
    # LMNN weighs its pull like one hinge. A minibatch holds only a share of the hinges.
    loss = margin.MarginLoss(min(1.0, 2 * n_pairs / n_rows) if linear else 0.0)
    described = {"margin_pull": loss.pull, "targets": margin.N_TARGETS}

    def embed(split: Split, seed: int) -> Embedded:
        data, graph = split.train, margin.target_graph(split.train)

        def fine_tune(start: networks.Start, hooks: Hooks) -> Trained:
            layers = start[0] if start else [_principal_layer(data.rows, n_components)]
            sampler = paired(graph, n_pairs, padding_multiple(n_rows, n_pairs))
            solver = settings.schedule.core_solver(sampler)
            method = CoreMethod(settings.map(), sampler, loss, solver, settings.beta)
            key = jax.random.key(seed)
            return train(key, method, data, settings.schedule, hooks=hooks, params=layers)

        points = _through(networks.tuned(run, split, settings, seed, described, fine_tune), split)
        energies = margin.energies(points.test, points.train, data.labels, graph, float(linear))
        return replace(points, by_energy=energies.argmin(axis=1))

    return Plan({**protocol.describe(settings), "loss": described}, embed)


def _kernel_family(name: str, loss: PairLoss) -> dict[str, Method]:
    fixed = replace(loss, learn_alpha=False)
    return {
        f"dt-{name}": partial(_deep, networks.default_recipe, loss),
        f"dt-{name}-slides": partial(_deep, networks.slides_recipe, fixed),
        f"dt-{name}-fixed": partial(_deep, networks.default_recipe, fixed),
        f"dg-{name}": partial(_deep, networks.default_recipe, replace(fixed, kernel="gaussian")),
    }


METHODS: dict[str, Method] = {
    **_kernel_family("mcml", PairLoss(mcml)),
    **_kernel_family("nca", PairLoss(nca)),
    "pixels": _pixels,
    "pca": _pca,
    "mcml": _linear_mcml,
    "autoencoder": partial(_unsupervised, Terms(autoencoder=1.0)),
    "tsne": partial(_unsupervised, Terms(tsne=1.0)),
    "lmnn": partial(_large_margin, True),
    "dnet-knn": partial(_large_margin, False),
    "umap": _umap,
}

TITLES = {
    **{
        cell: title
        for name in ("mcml", "nca")
        for cell, title in {
            f"dt-{name}": f"dt-{name.upper()}, learned alpha",
            f"dt-{name}-fixed": f"dt-{name.upper()}, alpha = d - 1",
            f"dt-{name}-slides": f"dt-{name.upper()}, alpha = d - 1, the slides' recipe",
            f"dg-{name}": f"dG-{name.upper()}",
        }.items()
    },
    "pixels": "k-NN on the pixels",
    "pca": "PCA",
    "mcml": "linear MCML",
    "autoencoder": "deep autoencoder",
    "tsne": "parametric t-SNE",
    "lmnn": "LMNN",
    "dnet-knn": "DNet-kNN",
    "umap": "supervised UMAP",
}
