"""The slides' semi-supervised extension: a t-SNE term and an autoencoder term over all rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jtemb.checks import check_number
from jtemb.embedding.batches import Batcher, Batches, Labeled
from jtemb.embedding.graph import PairBatcher, tsne_graph
from jtemb.embedding.loss import Batch, PairLoss, Params
from jtemb.embedding.network import DeepMap
from jtemb.objectives import mcml
from jtemb.rows import Rows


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
UNLABELED_EPOCHS = 10


def reconstruction_error(decoded: Array, x: Array, mask: Array, *, gaussian: bool) -> Array:
    """The mean over columns of half the squared error or, for [0, 1], of the cross-entropy."""
    error = optax.l2_loss if gaussian else optax.sigmoid_binary_cross_entropy
    return error(decoded, x).mean(axis=1).mean(where=mask)


@dataclass(frozen=True)
class SemiSupervisedLoss:
    """`labeled` on a minibatch, plus the terms on its `unlabeled` rows.

    A minibatch with no `unlabeled` part is itself unlabelled, and gets the terms alone.

    For the t-SNE term, rows 2m and 2m + 1 are a pair drawn from t-SNE's P. KL(P, Q) is then
    estimated by MCML, with each pair as a class.
    """

    labeled: PairLoss
    terms: Terms
    gaussian_inputs: bool

    def __call__(
        self, params: Params, map_: DeepMap, batch: Batch, key: Array | None = None
    ) -> Array:
        if batch.unlabeled is None:
            rows, value = batch, map_.penalty(params.weights)
        else:
            rows, value = batch.unlabeled, self.labeled(params, map_, batch, key)
        z = map_.embed(params.weights, rows.x, None if key is None else jax.random.fold_in(key, 1))
        if self.terms.tsne:
            tsne = replace(self.labeled, objective=mcml, normalization="joint")
            pair = jnp.arange(len(z)) // 2
            value += self.terms.tsne * tsne.of_points(z, pair, rows.mask, params.alpha)
        if self.terms.autoencoder:
            own = slice(None, None, 2 if self.terms.tsne else 1)
            value += self.terms.autoencoder * reconstruction_error(
                map_.decode(params.weights, z[own]),
                rows.x[own],
                rows.mask[own],
                gaussian=self.gaussian_inputs,
            )
        return value


class _Mixed:
    """An epoch visits each row once, and goes round the labelled ones as often as that takes."""

    same_problem = False

    def __init__(self, labeled: Batches, unlabeled: Batches) -> None:
        self.labeled, self.unlabeled, self.n_batches = labeled, unlabeled, unlabeled.n_batches

    def epoch(self, key: Array) -> Iterator[Batch]:
        rounds = (self.labeled.epoch(jax.random.fold_in(key, turn)) for turn in count())
        endless = (batch for batches in rounds for batch in batches)
        for unlabeled, labeled in zip(self.unlabeled.epoch(key), endless, strict=False):
            yield labeled._replace(unlabeled=unlabeled)


def semi_supervised_batches(
    key: Array, data: Labeled | None, all_rows: Rows, terms: Terms, batch_size: int
) -> Batches:
    """The minibatches that `SemiSupervisedLoss` takes."""
    blank = Labeled.blank(all_rows)
    unlabeled: Batches = (
        PairBatcher(blank, tsne_graph(key, all_rows, terms.perplexity), batch_size)
        if terms.tsne
        else Batcher(blank, batch_size)
    )
    return unlabeled if data is None else _Mixed(Batcher(data, batch_size), unlabeled)
