"""`TEmbedding`: a supervised map to a few dimensions, linear, deep or a user's own."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.preprocessing import normalize
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from jtemb import core
from jtemb.core.maps.mlp import Dense
from jtemb.core.numerics import working_dtype
from jtemb.core.objectives import Objective
from jtemb.data.named import with_channel_axis
from jtemb.estimators.embedding_settings import (
    DEFAULT_WIDTH,
    Settings,
    check_arguments,
    is_conv,
    is_deep,
    map_of,
    map_to_train,
    settings_of,
    starts_from_pca,
    targets_of,
)
from jtemb.estimators.inputs import LAZY, is_auto, make_key, read_groups, read_marks
from jtemb.estimators.pixels import check_scale, pixel_range
from jtemb.estimators.selection import Trials, choose_objective
from jtemb.estimators.table_features import TableFeatures, is_untidy
from jtemb.estimators.training_data import WildRows, read_targets, scaled, tame_rows
from jtemb.run import deep, linear
from jtemb.run.batches import Labeled, hold_out, parted
from jtemb.run.callbacks import Hooks
from jtemb.run.checkpoints import digest, method_fingerprint, with_checkpoint
from jtemb.run.console import progress_bars
from jtemb.run.deep import Terms
from jtemb.run.rows import Rows
from jtemb.run.splits import host_generator
from jtemb.run.training import embed
from jtemb.run.variables import principal_map


class TEmbedding(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Learn a map under which rows with equal labels are near each other.

    `docs/api.md` gives what each "auto" becomes.

    Args:
        n_components: the number of dimensions.
        objective: "mcml", "cmm", "nca", "supcon", or a function like those in `jtemb.objectives`.
            "auto" tries MCML, NCA and PCA on a validation part. "pca" ignores the labels.
        kernel: "t" or "gaussian".
        alpha: the Student-t's degrees of freedom. "auto" is max(n_components - 1, 1).
        learn_alpha: whether alpha is trained too.
        hidden_layers: the widths of the deep map's layers. Empty is the linear map.
        unlabeled: rows with this label have none; they serve standardising and, in the deep
            map, pretraining and the t-SNE and autoencoder terms.
        normalization: "joint" or "row". None is the objective's own default.
        beta: the weight of the squared norm of the map. "scaled" is 0.3 / sqrt(labelled rows),
            which suits `LayeredFeatures`.
        solver: "lbfgs", "cg", "adam", "muon" or an optax optimiser.
        pretrain: whether the deep map starts from RBMs.
        standardize: whether to scale each column to unit variance. "together" divides them all by
            one number, to a mean variance of 1.
        batch_size: the most rows in a minibatch.
        max_epochs: the most epochs.
        validation_fraction: the share of rows held out to stop early. None uses every row.
        schedule: "paper", or for the linear map the quicker "preconditioned" and "pooled".
        tsne_weight, autoencoder_weight: the weights of the deep map's terms over all rows.
        perplexity: the t-SNE term's effective number of neighbours.
        checkpoint_dir: a folder in which a killed fit finds its last epoch.
        map: a `jtemb.core.Map`, in place of `n_components` and `hidden_layers`. X may be images.
        learning_rate: Adam's or Muon's, before its decay.
        n_iterations: of L-BFGS or CG, on each minibatch.
        precision: of the map's products: "highest", "bfloat16", or "auto" for the faster.
        centre_weight: the weight of the deep map's term for learned class centres.
        target: "classes", or "values" if `y` holds a measured number for each row. Values are
            trained by NCA, unless `objective` is "cmm" or a function such as `core.mcml`.
        stop_on: what early stopping watches on the held-out rows: "objective" or "accuracy".
        patience: how many epochs without a better score there end the fit.
        dropout: the share of the inputs that the deep map drops, under Adam or Muon.
        pretrain_epochs: the epochs of each RBM.
        rbm_dir: a folder that keeps each RBM. Fits with the same rows and seed share them.
        verbose: whether long work shows a progress bar.
        random_state: fixes the start and the shuffles.

    Attributes:
        alpha_: the final alpha, or None for the Gaussian kernel.
        objective_: what "auto" chose.
        table_: the `TableFeatures` of a DataFrame with missing values or text.
        history_: a dict for each epoch.
        stop_reason_: "max_epochs", "no_improvement", "converged" or "interrupted".
        mean_, components_: for the linear map, `transform(X) = (X - mean_) @ components_.T`.
        params_: with `map`, `transform(X) = map.apply(params_, (X - mean_) / scale_)`.
    """

    # Pickles from before these arguments lack them.
    map: core.Map | None = None
    learning_rate: float | str = "auto"
    n_iterations: int | str = "auto"
    precision: str = "highest"
    centre_weight: float | str = "auto"
    stop_on: str = "objective"
    patience: int = 10
    dropout: float = 0.2
    pretrain_epochs: int = 50
    rbm_dir: str | None = None
    target: str = "classes"

    def __init__(
        self,
        n_components: int = DEFAULT_WIDTH,
        *,
        objective: str | Objective = "mcml",
        kernel: str = "t",
        alpha: float | str = "auto",
        learn_alpha: bool = True,
        hidden_layers: tuple[int, ...] = (),
        unlabeled: Any = None,
        normalization: str | None = None,
        beta: float | str = "auto",
        solver: Any = "auto",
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
        map: core.Map | None = None,
        learning_rate: float | str = "auto",
        n_iterations: int | str = "auto",
        precision: str = "highest",
        centre_weight: float | str = "auto",
        stop_on: str = "objective",
        patience: int = 10,
        dropout: float = 0.2,
        pretrain_epochs: int = 50,
        rbm_dir: str | None = None,
        target: str = "classes",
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
        self.map = map
        self.learning_rate = learning_rate
        self.n_iterations = n_iterations
        self.precision = precision
        self.centre_weight = centre_weight
        self.stop_on = stop_on
        self.patience = patience
        self.dropout = dropout
        self.pretrain_epochs = pretrain_epochs
        self.rbm_dir = rbm_dir
        self.target = target
        self.verbose = verbose
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        groups: Any = None,
        validation: Any = None,
        hooks: Hooks | None = None,
    ) -> Self:
        """`y` holds a label for each row, label vectors for CMM, or is a `jtemb.core.Target`.

        The deep map with no labels at all is parametric t-SNE. Rows of one of the `groups` stay on
        one side of every split. `validation` marks the rows to stop early on, in place of
        `validation_fraction`. `hooks` takes the place of the progress bars, and may stop the fit.
        """
        for name in [name for name in vars(self) if name.endswith("_") or name == "_fitted_map"]:
            delattr(self, name)
        check_arguments(self)
        if is_untidy(X):
            self.table_ = TableFeatures().fit(X)
            validate_data(self, X, skip_check_array=True)
            source = self.table_.transform(X)
        else:
            source = validate_data(self, X, ensure_min_samples=2, allow_nd=bool(self.map), **LAZY)
        groups = read_groups(groups, source.shape[0])
        marked = read_marks(validation, source.shape[0])
        with progress_bars(self.verbose) as progress:
            hooks = hooks or Hooks(progress)
            if not is_auto(self.objective) or self.target == "values":
                return self._fit(source, y, groups, marked, hooks)
            changes = self._choose(source, y, groups, hooks)
            chosen = clone(self).set_params(**changes)._fit(source, y, groups, marked, hooks)
        arguments = self.get_params(deep=False)
        self.__dict__.update({k: v for k, v in vars(chosen).items() if k not in arguments})
        self.objective_ = changes["objective"]
        return self

    def _choose(self, source: Any, y: Any, groups: Any, hooks: Hooks) -> dict[str, Any]:
        labelled, labels = read_targets(
            y, source.shape[0], self.unlabeled, optional=False, vectors_allowed=True
        )
        if not Labeled(Rows.of(source), labels).has_classes:
            return {"objective": "cmm"}
        classes = np.full(source.shape[0], -1)
        classes[labelled], rng = labels, host_generator(make_key(self.random_state))
        with warnings.catch_warnings(action="ignore", category=WildRows):
            return choose_objective(
                Trials.of(self, source, classes, rng, rows=labelled, groups=groups, hooks=hooks)
            )

    def _fit(self, source: Any, y: Any, groups: Any, marked: Any, hooks: Hooks) -> Self:
        if is_conv(self):
            with_channel_axis(source)
        labelled, labels = targets_of(self, y, source.shape[0])
        if (self.validation_fraction or marked is not None) and len(labelled) == 0:
            raise ValueError("Early stopping needs labels, and no row has one.")
        rows, key = Rows.of(source), make_key(self.random_state)
        tame = tame_rows(rows, labelled, labels)
        kept, rows = np.flatnonzero(tame[labelled]), rows.subset(np.flatnonzero(tame))
        standardize = self.standardize
        if is_auto(standardize) and starts_from_pca(self, len(labelled)):
            # Scaling each pixel would blow up the rare ones, and spoil the principal directions.
            standardize = not rows.in_unit_range()
        rows = scaled(rows, standardize, deep=is_deep(self), own_map=bool(self.map))
        assert rows.mean is not None and rows.scale is not None
        self.mean_, self.scale_ = rows.mean, rows.scale
        if self.objective == "pca":
            self.components_ = principal_map(key, rows, self.n_components) / rows.scale
            self.alpha_, self.best_epoch_, self.stop_reason_ = None, 0, "converged"
            self.history_: list[dict[str, Any]] = []
            return self
        data = everything = Labeled(replace(rows, index=labelled), labels).subset(kept)
        validation, checkpoint = None, None
        if marked is not None:
            data, validation = parted(data, marked[data.rows.index], "validation")
        elif self.validation_fraction:
            within = None if groups is None else groups[data.rows.index]
            data, validation = hold_out(host_generator(key), data, self.validation_fraction, within)
        settings = settings_of(self, rows, data, len(kept), validation is not None)
        map_ = self.map and map_to_train(self, rows, settings.schedule.max_epochs)
        if self.checkpoint_dir is not None:
            checkpoint = self._checkpoint(
                key, everything, rows, map_ or settings.map(), settings, data.rows.index
            )

        watched: dict[str, Any] = {
            "validation": validation,
            "hooks": with_checkpoint(hooks, checkpoint) if checkpoint else hooks,
        }
        if isinstance(settings, linear.LinearSettings):
            end = linear.fit_linear(key, data, settings, **watched)
            self.components_ = end.weights / rows.scale
        else:
            watched |= {"map_": map_, "all_rows": rows, "rbm_dir": self.rbm_dir}
            end = deep.fit_deep(key, data or None, settings, **watched)
            self._keep_network(end.weights, map_, settings, rows)
        if is_conv(self):
            self.value_range_ = np.array(pixel_range([source])[0])
        self.alpha_ = end.alpha if self.kernel == "t" else None
        self.history_ = [epoch._asdict() for epoch in end.history]
        self.best_epoch_, self.stop_reason_ = end.best_epoch, end.stop_reason
        if checkpoint and jax.process_index() == 0:
            checkpoint.unlink(missing_ok=True)
        return self

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "history_")
        if hasattr(self, "table_"):
            source = self.table_.transform(X)
        else:
            source = validate_data(self, X, reset=False, allow_nd=hasattr(self, "weights_"), **LAZY)
            if is_untidy(X):
                source = np.where(np.isnan(source), self.mean_.astype(source.dtype), source)
        if hasattr(self, "value_range_"):
            check_scale(source, self.value_range_)
        if hasattr(self, "weights_"):
            if source.shape[1:] != self.item_shape_:
                raise ValueError(f"X has shape {source.shape}; its items were {self.item_shape_}.")
            map_, weights = self._map_to_apply(), self.params_
        elif hasattr(self, "components_"):
            map_ = core.linear(self._n_features_out, precision=self.precision)
            weights = self.components_ * self.scale_
        else:
            # Only the activation matters here: the widths are the weights'.
            map_ = core.mlp((), 1, activation=self.activation_, precision=self.precision)
            weights = [Dense(*pair) for pair in self.layers_]
        points = embed(Rows.of(source, self.mean_, self.scale_), map_, weights)
        if self.objective == "supcon" or self.objective is core.supcon:
            points = normalize(points)
        return points.astype(np.float64 if source.dtype == np.float64 else np.float32, copy=False)

    @property
    def params_(self) -> Any:
        check_is_fitted(self, "weights_")
        examples = jax.ShapeDtypeStruct((2, *self.item_shape_), working_dtype())
        shapes = jax.eval_shape(self._map_to_apply().init, jax.random.key(0), examples)
        if [x.shape for x in jax.tree.leaves(shapes)] != [x.shape for x in self.weights_]:
            raise NotFittedError("The weights have other shapes than this map's. Fit it again.")
        return jax.tree.unflatten(jax.tree.structure(shapes), self.weights_)

    def _map_to_apply(self) -> core.Map:
        if not hasattr(self, "_fitted_map") and not isinstance(self.map, core.Map):
            raise NotFittedError(
                "A model file holds no code. Give this model its map again: set_params(map=...)."
            )
        return getattr(self, "_fitted_map", None) or map_of(self)

    def _keep_network(
        self, weights: Any, map_: core.Map | None, settings: deep.DeepSettings, rows: Rows
    ) -> None:
        if map_ is None:
            self.layers_, self.activation_ = list(map(tuple, weights)), settings.activation
            return
        self._fitted_map, self.weights_ = map_, jax.tree.leaves(weights)
        self.item_shape_ = rows.image_shape or (rows.width,)
        self.n_components_ = jax.eval_shape(map_.apply, weights, rows.examples()).shape[1]

    def _checkpoint(
        self,
        key: jax.Array,
        data: Labeled,
        rows: Rows,
        map_: core.Map,
        settings: Settings,
        trained_on: np.ndarray,
    ) -> Path:
        """A file named by the settings, the seed and the data, so that no other fit resumes it."""
        sampler = core.shuffle(2, 2)
        method = core.Method(map_, sampler, settings.loss, settings.schedule.core_solver(sampler))
        # Code is told apart by the program that it makes, and not by its name or address.
        unnamed = dict.fromkeys(("objective", "map", "solver", "verbose", "random_state"))
        code = method_fingerprint(method, data, rows)
        described = repr((self.get_params() | unnamed, code, trained_on.tobytes()))
        return Path(self.checkpoint_dir or "", f"{digest(described, key, data, rows)}.npz")

    @property
    def _n_features_out(self) -> int:
        if hasattr(self, "weights_"):
            return int(self.n_components_)
        return len(self.components_ if hasattr(self, "components_") else self.layers_[-1][1])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.required = not np.size(self.hidden_layers) and self.map is None
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
