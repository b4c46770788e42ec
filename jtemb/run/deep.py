"""Fitting the deep map, or a user's own: its start, and the terms for unlabelled rows."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from jtemb.core.checks import check_count, check_number
from jtemb.core.kernels import default_alpha
from jtemb.core.loss import CentreLoss, Loss, PairLoss
from jtemb.core.maps.base import Map
from jtemb.core.maps.mlp import mlp, random_layers
from jtemb.core.maps.rbm import pretrain, unrolled
from jtemb.core.numerics import working_dtype
from jtemb.core.objectives import nca
from jtemb.core.train import Method
from jtemb.core.unlabeled import SemiSupervisedLoss
from jtemb.run import memory
from jtemb.run.batches import Labeled
from jtemb.run.callbacks import Hooks
from jtemb.run.graph import semi_supervised_sampler, tsne_graph
from jtemb.run.rbm import kept_rbm, train_rbm
from jtemb.run.rows import Rows
from jtemb.run.schedules import ADAM_SCHEDULE, Schedule
from jtemb.run.splits import host_generator, split_key
from jtemb.run.training import Trained, embed, train
from jtemb.run.validation import validator

UNLABELED_EPOCHS = 10


@dataclass(frozen=True)
class Terms:
    """The weights of the two terms, beside the labelled objective's 1. False if both are 0."""

    tsne: float = 0.0
    autoencoder: float = 0.0
    perplexity: float = 10.0

    def __post_init__(self) -> None:
        check_number("tsne_weight", self.tsne, positive=False)
        check_number("autoencoder_weight", self.autoencoder, positive=False)
        check_number("perplexity", self.perplexity, positive=True)

    def __bool__(self) -> bool:
        return bool(self.tsne or self.autoencoder)


DEFAULT_TERMS = Terms(tsne=3.0, autoencoder=1.0)


@dataclass(frozen=True)
class DeepSettings:
    """With `pretrain`, logistic units start from RBMs; without, ReLU units start at random.

    `dropout` does not apply under L-BFGS or CG, since a line search needs a loss without noise.
    """

    n_components: int = 2
    hidden_layers: tuple[int, ...] = (500, 500, 2000)
    pretrain: bool = False
    pretrain_epochs: int = 50
    gaussian_inputs: bool = False
    dropout: float = 0.2
    beta: float = 0.0
    alpha: float | None = None
    loss: PairLoss = PairLoss()
    schedule: Schedule = ADAM_SCHEDULE
    terms: Terms = Terms()
    precision: str = "highest"
    centre_weight: float = 0.0

    def __post_init__(self) -> None:
        check_number("beta", self.beta, positive=False)
        check_count("pretrain_epochs", self.pretrain_epochs)
        check_number("centre_weight", self.centre_weight, positive=False)
        check_number("dropout", self.dropout, positive=False, below=1)
        if self.alpha is not None:
            check_number("alpha", self.alpha, positive=True)

    @property
    def activation(self) -> str:
        return "logistic" if self.pretrain else "relu"

    def map(self) -> Map:
        options = {"activation": self.activation, "precision": self.precision}
        return mlp(self.hidden_layers, self.n_components, dropout=self.dropout or None, **options)


def pretrains_by_default(loss: PairLoss, schedule: Schedule) -> bool:
    """Line searches need the RBMs' start, and NCA overfits without it. MCML does better without."""
    return schedule.searches or loss.objective is nca


def fit_deep(
    key: Array,
    data: Labeled | None,
    settings: DeepSettings = DeepSettings(),
    *,
    map_: Map | None = None,
    all_rows: Rows | None = None,
    rbm_dir: str | None = None,
    validation: Labeled | None = None,
    hooks: Hooks = Hooks(),
) -> Trained:
    """Fit `map_`, by default the settings' network, whose RBMs are kept in `rbm_dir`.

    Pretraining and `settings.terms` see `all_rows`, by default the labelled ones. With no
    labelled `data`, those terms are the whole loss.
    """
    start_key, graph_key, train_key = split_key(key, 3)
    terms, schedule, map_ = settings.terms, settings.schedule, map_ or settings.map()
    if all_rows is None and data is not None:
        all_rows = data.rows
    if all_rows is None or (data is None and not terms):
        raise ValueError("Without labels, the deep map needs rows and a t-SNE or autoencoder term.")
    examples = all_rows.examples()
    shapes = jax.eval_shape(map_.init, key, examples)
    n_weights = sum(float(np.prod(leaf.shape, dtype=float)) for leaf in jax.tree.leaves(shapes))
    size = 24 * (1 + (terms.autoencoder > 0)) * n_weights
    memory.require(size, memory.device_bytes(), "This network", "hidden_layers")
    d = jax.eval_shape(map_.apply, shapes, examples).shape[-1]
    widths = (all_rows.width, *settings.hidden_layers, d)

    layers = decoder = None
    if settings.pretrain:
        one = train_rbm if rbm_dir is None else partial(kept_rbm, rbm_dir)
        stack = pretrain(
            start_key,
            all_rows,
            widths[1:],
            gaussian_inputs=settings.gaussian_inputs,
            n_epochs=settings.pretrain_epochs,
            train_one=partial(one, progress=hooks.progress),
        )
        layers, decoder = unrolled(stack, examples)
    if terms.autoencoder and decoder is None:
        decoder = random_layers(start_key, widths[::-1], silent=True)

    loss: Loss = settings.loss
    head: Any = decoder if terms.autoencoder else None
    if terms:
        weights = [float(weight) or None for weight in (terms.tsne, terms.autoencoder)]
        kinds = (settings.gaussian_inputs, settings.activation, settings.precision)
        loss = SemiSupervisedLoss(settings.loss, weights[0], weights[1], *kinds)
        graph = tsne_graph(graph_key, all_rows, terms.perplexity) if terms.tsne else None
        sampler = semi_supervised_sampler(graph, data, all_rows, schedule)
    else:
        assert data is not None
        sampler = schedule.sampler(data)
        if settings.centre_weight:
            loss = CentreLoss(settings.loss, float(settings.centre_weight))
            centres = host_generator(start_key).standard_normal((data.labels.max() + 1, d))
            head = centres.astype(working_dtype())

    def points_of(rows: Rows, weights: Any) -> np.ndarray:
        return embed(rows, map_, weights)

    return train(
        train_key,
        Method(map_, sampler, loss, schedule.core_solver(sampler), float(settings.beta)),
        Labeled(all_rows) if data is None else data,
        schedule,
        others=all_rows if terms and data is not None else None,
        examples=examples,
        validate=validator(points_of, data, validation, settings.loss, schedule.stop_on),
        hooks=hooks,
        alpha=float(settings.alpha or default_alpha(d)),
        params=layers,
        head=head,
    )
