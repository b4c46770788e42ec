"""`BinaryCodes`: rows to short bit strings, for search by Hamming distance."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from jax import Array
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from jtemb.core.checks import check_count, check_number
from jtemb.core.maps.mlp import mlp, random_layers
from jtemb.core.numerics import ceil_div
from jtemb.core.train import Method
from jtemb.core.unlabeled import HashLoss
from jtemb.features.axes import principal_axes, project
from jtemb.reading.inputs import LAZY, make_key
from jtemb.run import memory
from jtemb.run.batches import Labeled
from jtemb.run.callbacks import Hooks
from jtemb.run.console import progress_bars
from jtemb.run.keys import split_key
from jtemb.run.rows import Rows, column_moments
from jtemb.run.schedules import adam_schedule
from jtemb.run.training import Job, Start, train

_MOST_DIRECTIONS = 256


def _fit_hash(
    key: Array, rows: Rows, n_bits: int, noise: float, hooks: Hooks
) -> tuple[np.ndarray, np.ndarray]:
    """An autoencoder's first layer, with the strongest principal directions folded in."""
    # A bit has a drive for each row, a weight for each column, and Adam's state in two layers.
    per_bit = 4.0 * (len(rows) + rows.width) + 48 * _MOST_DIRECTIONS
    memory.require(per_bit * n_bits, memory.device_bytes(), "This code", "n_bits")
    direction_key, start_key, train_key = split_key(key, 3)
    directions = principal_axes(direction_key, rows, _MOST_DIRECTIONS)[0]
    points = project(rows, directions)
    spread = np.sqrt(np.mean(np.square(points, dtype=float))).item()
    data, schedule = Labeled(Rows.of(points / spread)), adam_schedule(len(rows))
    widths, sampler = (len(directions), n_bits, len(directions)), schedule.sampler(data)
    encoder, decoder = random_layers(start_key, widths, silent=True)
    method = Method(mlp((), n_bits), sampler, HashLoss(noise), schedule.core_solver(sampler), 0.0)
    start = Start(data.rows.examples(), params=[encoder], head=[decoder])
    (end,) = train([Job(train_key, method, data, schedule, start, hooks=hooks)])
    ((weights, bias),) = end.weights
    return weights.T @ directions / spread, bias


@dataclass(eq=False, repr=False)
class BinaryCodes(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Learn, without labels, codes whose Hamming distances follow the rows' distances.

    Columns are used in their own units. After a `TEmbedding`, the codes follow the labels.

    An autoencoder with one hidden layer of bits and a linear decoder rebuilds the rows' 256
    strongest principal components. Adam trains it, and the gradient passes through a bit as through
    a tanh. Gaussian noise on the bits makes them back each other up. They then describe the strong
    directions finely, which is what ranking by Hamming distance needs.

    Args:
        n_bits: the length of a code. `transform` packs eight bits into each uint8.
        noise: the deviation of the noise on the bits in training. More keeps the coarse
            structure; less keeps the detail.
        verbose: whether long work shows a progress bar.
        random_state: fixes the start and the shuffles.

    Attributes:
        mean_, components_, bias_: a bit is set where `(X - mean_) @ components_.T + bias_ > 0`. The
            first bit is the first byte's lowest.
    """

    n_bits: int = 64
    _: KW_ONLY
    noise: float = 2.0
    verbose: bool = True
    random_state: Any = None

    def fit(self, X: Any, y: Any = None) -> Self:
        source = validate_data(self, X, ensure_min_samples=2, **LAZY)
        check_count("n_bits", self.n_bits)
        check_number("noise", self.noise, positive=False)
        mean, variance = column_moments(Rows.of(source))
        if not variance.any():
            raise ValueError("Every feature is constant, so the rows cannot be told apart.")
        given = (make_key(self.random_state), Rows.of(source, mean), int(self.n_bits))
        with progress_bars(self.verbose) as progress:
            self.components_, self.bias_ = _fit_hash(*given, float(self.noise), Hooks(progress))
        self.mean_ = mean
        return self

    def transform(self, X: Any) -> np.ndarray:
        """(n, bits / 8) bytes, with the first bit in the lowest place, as faiss packs them."""
        check_is_fitted(self, "bias_")
        rows = Rows.of(validate_data(self, X, reset=False, **LAZY), self.mean_)
        drive = project(rows, self.components_) + self.bias_
        return np.packbits(drive > 0, axis=1, bitorder="little")

    @property
    def _n_features_out(self) -> int:
        return ceil_div(len(self.bias_), 8)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = []
        return tags
