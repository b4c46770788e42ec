"""`TEmbedding`: a supervised map to a few dimensions, linear or deep."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from jtemb.checkpoints import with_checkpoint
from jtemb.checks import check_choice, check_number
from jtemb.console import progress_bars
from jtemb.embedding import deep, linear
from jtemb.embedding.batches import Labeled, hold_out
from jtemb.embedding.loss import PairLoss
from jtemb.embedding.network import Layer
from jtemb.embedding.trainer import Hooks, Schedule, Trained
from jtemb.embedding.unlabeled import DEFAULT_TERMS, UNLABELED_EPOCHS, Terms
from jtemb.estimators.inputs import (
    LAZY,
    check_labels_given,
    encode_labels,
    has_label,
    is_auto,
    make_key,
)
from jtemb.numerics import working_dtype
from jtemb.objectives import OBJECTIVES, Objective
from jtemb.rows import Rows, column_moments


class TEmbedding(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Learn a map under which rows with equal labels are near each other.

    `docs/api.md` gives what each "auto" becomes.

    Args:
        n_components: the number of dimensions.
        objective: "mcml", "cmm", "nca", or a function shaped like those in `jtemb.objectives`.
        kernel: "t" or "gaussian".
        alpha: the Student-t's degrees of freedom. "auto" is max(n_components - 1, 1).
        learn_alpha: whether alpha is trained too.
        hidden_layers: the widths of the deep map's layers. Empty is the linear map.
        unlabeled: rows with this label have none; they serve standardising and, in the deep
            map, pretraining and the t-SNE and autoencoder terms.
        normalization: "joint" or "row". None is the objective's own default.
        beta: the weight of the squared norm of the map. "scaled" is 0.3 / sqrt(labelled rows),
            which suits `LayeredFeatures`.
        solver: "lbfgs", "cg" or "adam".
        pretrain: whether the deep map starts from RBMs.
        standardize: whether to scale each column to unit variance.
        batch_size: the most rows in a minibatch.
        max_epochs: the most epochs.
        validation_fraction: the share of rows held out to stop early. None uses every row.
        schedule: "paper", or for the linear map the quicker "preconditioned" and "pooled".
        tsne_weight, autoencoder_weight: the weights of the deep map's terms over all rows.
        perplexity: the t-SNE term's effective number of neighbours.
        checkpoint_dir: a folder in which a killed fit finds its last epoch.
        verbose: whether long work shows a progress bar.
        random_state: fixes the start and the shuffles.

    Attributes:
        alpha_: the final alpha, or None for the Gaussian kernel.
        history_: a dict for each epoch.
        stop_reason_: "max_epochs", "no_improvement", "converged" or "interrupted".
        mean_, components_: for the linear map, `transform(X) = (X - mean_) @ components_.T`.
    """

    def __init__(
        self,
        n_components: int = 50,
        *,
        objective: str | Objective = "mcml",
        kernel: str = "t",
        alpha: float | str = "auto",
        learn_alpha: bool = True,
        hidden_layers: tuple[int, ...] = (),
        unlabeled: Any = None,
        normalization: str | None = None,
        beta: float | str = "auto",
        solver: str = "auto",
        pretrain: bool | str = "auto",
        standardize: bool | str = "auto",
        batch_size: int | str = "auto",
        max_epochs: int | str = "auto",
        validation_fraction: float | None = None,
        schedule: str = "paper",
        tsne_weight: float | str = "auto",
        autoencoder_weight: float | str = "auto",
        perplexity: float = Terms.perplexity,
        checkpoint_dir: str | None = None,
        verbose: bool = True,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.objective = objective
        self.kernel = kernel
        self.alpha = alpha
        self.learn_alpha = learn_alpha
        self.hidden_layers = hidden_layers
        self.unlabeled = unlabeled
        self.normalization = normalization
        self.beta = beta
        self.solver = solver
        self.pretrain = pretrain
        self.standardize = standardize
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.validation_fraction = validation_fraction
        self.schedule = schedule
        self.tsne_weight = tsne_weight
        self.autoencoder_weight = autoencoder_weight
        self.perplexity = perplexity
        self.checkpoint_dir = checkpoint_dir
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """`y` holds a label for each row or, for CMM, a (rows, classes) matrix of label vectors.

        The deep map with no labels at all is parametric t-SNE.
        """
        with progress_bars(self.verbose) as progress:
            return self._fit(X, y, Hooks(progress))

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "history_")
        source = validate_data(self, X, reset=False, **LAZY)
        rows = Rows.of(source, self.mean_, self.scale_)
        if hasattr(self, "components_"):
            points = linear.project(rows, self.components_ * self.scale_)
        else:
            points = deep.embed_deep(
                rows, [Layer(*pair) for pair in self.layers_], self.activation_
            )
        return points.astype(np.float64 if source.dtype == np.float64 else np.float32, copy=False)

    def _fit(self, X: Any, y: Any, hooks: Hooks) -> Self:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        source = validate_data(self, X, ensure_min_samples=2, **LAZY)
        self._check_arguments()
        labelled, labels = self._read_labels(y, source.shape[0])
        if self.validation_fraction and len(labelled) == 0:
            raise ValueError("validation_fraction needs labels, and no row has one.")
        rows = self._scale(Rows.of(source))
        key, split_key = jax.random.split(make_key(self.random_state))
        data, validation = Labeled(rows.subset(labelled), labels), None
        if self.validation_fraction:
            data, validation = hold_out(split_key, data, self.validation_fraction)
        checkpoint = self._checkpoint(key, rows, labels)
        if checkpoint:
            hooks = with_checkpoint(hooks, checkpoint)

        if len(self.hidden_layers):
            terms = self._terms(len(labelled), len(rows))
            end = self._fit_deep(key, rows, data, terms, validation, hooks)
        else:
            settings = self._linear_settings(data)
            end = linear.fit_linear(key, data, settings, validation=validation, hooks=hooks)
            self.components_ = end.weights / rows.scale
        self.mean_, self.scale_ = rows.mean, rows.scale
        self.alpha_ = end.alpha if self.kernel == "t" else None
        self.history_ = [epoch._asdict() for epoch in end.history]
        self.best_epoch_, self.stop_reason_ = end.best_epoch, end.stop_reason
        if checkpoint and jax.process_index() == 0:
            checkpoint.unlink(missing_ok=True)
        return self

    def _check_arguments(self) -> None:
        if not callable(self.objective):
            check_choice("objective", self.objective, OBJECTIVES)
        check_choice("standardize", self.standardize, ("auto", True, False))
        check_choice("pretrain", self.pretrain, ("auto", True, False))
        check_choice("schedule", self.schedule, ("paper", "preconditioned", "pooled"))
        if np.ndim(self.hidden_layers) != 1:
            raise ValueError(
                f"hidden_layers must be a tuple of widths, got {self.hidden_layers!r}."
            )
        if self.schedule != "paper" and (len(self.hidden_layers) or self.solver == "adam"):
            raise ValueError(
                f"schedule={self.schedule!r} is for the linear map, with L-BFGS or CG."
            )
        for name in ("tsne_weight", "autoencoder_weight"):
            if not (
                len(self.hidden_layers) or is_auto(weight := getattr(self, name)) or not weight
            ):
                raise ValueError(f"{name}={weight!r} is for the deep map: give hidden_layers.")
        if self.validation_fraction is not None:
            check_number("validation_fraction", self.validation_fraction, positive=False, below=1)

    def _read_labels(self, y: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        deep_map, nothing = len(self.hidden_layers) > 0, (np.zeros(0, int), np.zeros(0, np.int32))
        if y is None and deep_map:
            return nothing
        given = check_labels_given(y.toarray() if sparse.issparse(y) else y, n_rows)
        if given.ndim == 2 and given.shape[1] > 1:
            if self.objective in ("mcml", "nca"):
                raise ValueError(f"y has shape {given.shape}: label vectors need objective='cmm'.")
            vectors = check_array(given, dtype=np.float32, input_name="y")
            rows = np.flatnonzero(vectors.any(axis=1) & ~(vectors == self.unlabeled).all(axis=1))
            if len(np.unique(vectors[rows], axis=0)) < 2:
                raise ValueError("y needs at least two different label vectors, got one class.")
            return rows, vectors[rows]
        if deep_map and not has_label(given.ravel(), self.unlabeled).any():
            return nothing
        rows, classes, labels = encode_labels(given, self.unlabeled)
        if len(classes) == 1:
            raise ValueError(f"y holds one class ({classes[0]}); an embedding needs at least two.")
        if len(classes) == len(labels):
            raise ValueError("Every label is different, so no two rows belong together.")
        return rows, labels

    def _scale(self, rows: Rows) -> Rows:
        """Centre and scale the rows, except where the deep map can take them as they are."""
        mean, variance = column_moments(rows)
        if not variance.any():
            raise ValueError("Every feature is constant, so the rows cannot be told apart.")
        deep_map, forced = len(self.hidden_layers) > 0, not is_auto(self.standardize)
        if deep_map and not (forced and self.standardize) and rows.in_unit_range():
            return replace(rows, mean=np.zeros_like(mean), scale=np.ones_like(mean))
        if not self.standardize:
            variance = np.full_like(variance, variance.mean() if deep_map else 1)
        # A spread at the level of rounding is a constant column: scaling it amplifies noise.
        constant = variance <= (4 * np.finfo(np.float64).eps * mean) ** 2
        return replace(rows, mean=mean, scale=np.sqrt(np.where(constant, 1, variance)))

    def _loss(self) -> PairLoss:
        objective = self.objective if callable(self.objective) else OBJECTIVES[self.objective]
        return PairLoss(objective, self.kernel, self.normalization, bool(self.learn_alpha))

    def _shared_settings(self, schedule: Schedule, beta: float, n_rows: int) -> dict[str, Any]:
        named = {"auto": beta, "scaled": linear.scaled_beta(n_rows)}
        given = {name: getattr(self, name) for name in ("solver", "batch_size", "max_epochs")}
        return {
            "n_components": self.n_components,
            "beta": named.get(self.beta, self.beta) if isinstance(self.beta, str) else self.beta,
            "alpha": None if is_auto(self.alpha) else self.alpha,
            "loss": self._loss(),
            "schedule": replace(schedule, **{k: v for k, v in given.items() if not is_auto(v)}),
        }

    def _linear_settings(self, data: Labeled) -> linear.LinearSettings:
        base = linear.LinearSettings(loss=self._loss())
        if self.solver == "adam":
            base = replace(base, schedule=deep.adam_schedule(len(data)))
        elif self.schedule == "pooled":
            base = linear.pooled(
                base, data.rows.shape, early_stopping=bool(self.validation_fraction)
            )
        elif self.schedule == "preconditioned":
            base = linear.preconditioned(base)
        return replace(base, **self._shared_settings(base.schedule, base.beta, len(data)))

    def _terms(self, n_labelled: int, n_rows: int) -> Terms:
        """By default both terms when some rows lack a label, and t-SNE alone when all do."""
        auto = Terms() if n_labelled == n_rows else DEFAULT_TERMS if n_labelled else Terms(tsne=1.0)
        weights: tuple[Any, Any] = (
            auto.tsne if is_auto(self.tsne_weight) else self.tsne_weight,
            auto.autoencoder if is_auto(self.autoencoder_weight) else self.autoencoder_weight,
        )
        terms = Terms(*weights, self.perplexity)
        if not (terms or n_labelled):
            raise ValueError(
                "No row has a label, so tsne_weight or autoencoder_weight must be > 0."
            )
        return terms

    def _fit_deep(
        self,
        key: jax.Array,
        rows: Rows,
        data: Labeled,
        terms: Terms,
        validation: Labeled | None,
        hooks: Hooks,
    ) -> Trained:
        if self.solver in ("lbfgs", "cg"):
            schedule = deep.SLIDES_SCHEDULE
        elif terms:
            schedule = deep.adam_schedule(len(rows), UNLABELED_EPOCHS)
        else:
            schedule = deep.adam_schedule(len(data))
        by_default = deep.pretrains_by_default(self._loss(), schedule.solver)
        settings = deep.DeepSettings(
            **self._shared_settings(schedule, deep.DeepSettings.beta, len(data) or len(rows)),
            hidden_layers=tuple(self.hidden_layers),
            pretrain=by_default if is_auto(self.pretrain) else bool(self.pretrain),
            gaussian_inputs=not rows.in_unit_range(),
            terms=terms,
        )
        start_key, key = jax.random.split(key)
        end = deep.fit_deep(
            key,
            data if len(data) else None,
            settings,
            all_rows=rows,
            start=deep.start_layers(start_key, rows, settings, hooks),
            validation=validation,
            hooks=hooks,
        )
        self.layers_, self.activation_ = (
            [tuple(layer) for layer in end.weights],
            settings.activation,
        )
        return end

    def _checkpoint(self, key: jax.Array, rows: Rows, labels: np.ndarray) -> Path | None:
        """A file named by the settings, the seed and the data, so that no other fit resumes it."""
        if self.checkpoint_dir is None:
            return None
        arguments = self.get_params() | {"verbose": None, "random_state": None}
        arguments["objective"] = getattr(self.objective, "__qualname__", self.objective)
        digest = hashlib.sha256(repr((arguments, working_dtype())).encode())
        for array in (np.asarray(jax.random.key_data(key)), labels):
            digest.update(array.tobytes())
        for _, block in rows.blocks():
            digest.update(block.tobytes())
        return Path(self.checkpoint_dir) / f"{digest.hexdigest()[:16]}.npz"

    @property
    def _n_features_out(self) -> int:
        return len(self.components_ if hasattr(self, "components_") else self.layers_[-1][1])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.required = not np.size(self.hidden_layers)
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
