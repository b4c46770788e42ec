"""`BinaryCodes`: rows to short bit strings, for search by Hamming distance."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from jtemb.core.maps.mlp import Dense
from jtemb.core.numerics import ceil_div
from jtemb.estimators.inputs import LAZY, make_key
from jtemb.run.callbacks import Hooks
from jtemb.run.console import progress_bars
from jtemb.run.hashing import fit_hash, hash_rows
from jtemb.run.rows import Rows, column_moments


class BinaryCodes(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Learn, without labels, codes whose Hamming distances follow the rows' distances.

    Columns are used in their own units. After a `TEmbedding`, the codes follow the labels.

    Args:
        n_bits: the length of a code. `transform` packs eight bits into each uint8.
        noise: the deviation of the noise on the bits in training. More keeps the coarse
            structure; less keeps the detail.
        verbose: whether long work shows a progress bar.
        random_state: fixes the start and the shuffles.

    Attributes:
        mean_, components_, bias_: a bit is set where `(X - mean_) @ components_.T + bias_ > 0`.
    """

    def __init__(
        self,
        n_bits: int = 64,
        *,
        noise: float = 2.0,
        verbose: bool = True,
        random_state: Any = None,
    ) -> None:
        self.n_bits = n_bits
        self.noise = noise
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        source = validate_data(self, X, ensure_min_samples=2, **LAZY)
        key = make_key(self.random_state)
        mean, variance = column_moments(Rows.of(source))
        if not variance.any():
            raise ValueError("Every feature is constant, so the rows cannot be told apart.")
        with progress_bars(self.verbose) as progress:
            weights, bias = fit_hash(
                key, Rows.of(source, mean), self.n_bits, self.noise, Hooks(progress)
            )
        self.mean_, self.components_, self.bias_ = mean, weights.T, bias
        return self

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "bias_")
        rows = Rows.of(validate_data(self, X, reset=False, **LAZY), self.mean_)
        return hash_rows(rows, Dense(self.components_.T, self.bias_))

    @property
    def _n_features_out(self) -> int:
        return ceil_div(len(self.bias_), 8)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = []
        return tags
