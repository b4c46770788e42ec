"""A plan: everything about a fit that is decided before it starts."""

from dataclasses import dataclass

from jtemb import core
from jtemb.core.distances import Distance
from jtemb.embedding.discriminant import Discriminant
from jtemb.run.batches import Labeled
from jtemb.run.rows import Rows
from jtemb.run.schedules import Schedule


@dataclass(frozen=True)
class Facts:
    """What a plan may depend on: all the `rows`, and the labelled ones that are `trained` on."""

    rows: Rows
    trained: Labeled
    n_labelled: int
    stops_early: bool = False
    discriminant: Discriminant | None = None


@dataclass(frozen=True)
class Terms:
    """The weights of the loss's further terms, and the t-SNE term's perplexity."""

    tsne: float = 0.0
    autoencoder: float = 0.0
    centre: float = 0.0
    perplexity: float = 10.0

    @property
    def use_all_rows(self) -> bool:
        return bool(self.tsne or self.autoencoder)


@dataclass(frozen=True)
class Plan:
    """How a map is trained. The defaults are the 2012 paper's.

    Attributes:
        alpha: where it starts. None is max(d - 1, 1).
        start: "random", the "principal" directions, RBMs ("rbm"), each column's "relevance", or
            the closed-form "anchor", which `beta` then holds the map near.
        is_matrix: whether the weights are one matrix on the rows, which can be solved for in other
            coordinates.
        precondition: whether that matrix's variables even out the rows' strong directions.
        whitening: how far they are evened out for the penalty too, from 0 to 1.
        distance: the loss's, by which held-out rows find their neighbours.
    """

    map: core.Map
    loss: core.Loss = core.PairLoss()
    schedule: Schedule = Schedule()
    beta: float = 0.01
    alpha: float | None = None
    name: str = "paper"
    start: str = "random"
    pretrain_epochs: int = 50
    terms: Terms = Terms()
    is_matrix: bool = False
    precondition: bool = False
    whitening: float = 0.0
    distance: Distance = "euclidean"
