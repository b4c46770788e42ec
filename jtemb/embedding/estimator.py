"""`TEmbedding`: a supervised map to a few dimensions, linear, deep or a user's own."""

import zlib
from collections.abc import Callable
from copy import copy
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.preprocessing import normalize
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from jtemb import core
from jtemb.core.loss import as_loss
from jtemb.core.numerics import working_dtype
from jtemb.core.objectives import Objective
from jtemb.core.views import Views
from jtemb.data.inputs import checked_rows, is_auto, make_key, read_groups, read_marks
from jtemb.data.named import with_channel_axis
from jtemb.data.own import values_and_layout, values_of
from jtemb.data.schema import read_columns
from jtemb.data.sheets import require_columns
from jtemb.data.splits import deal_folds
from jtemb.data.tables import as_table
from jtemb.embedding.arguments import (
    built_in_name,
    check_arguments,
    has_plain_schedule,
    is_deep,
    objective_of,
)
from jtemb.embedding.members import fit_members, joining, side_by_side
from jtemb.embedding.planning import fitting
from jtemb.embedding.probes import likely_objectives
from jtemb.embedding.recipes import Recipe, map_of, recipe_of, same_map, starts_from_pca
from jtemb.embedding.selection import choose, objectives_to_try
from jtemb.embedding.spreading import spread_labels
from jtemb.embedding.training_data import (
    in_folds,
    parted,
    read_targets,
    scaled,
    tame_rows,
    value_target,
)
from jtemb.embedding.validation import in_first_half
from jtemb.features.axes import principal_axes
from jtemb.features.pixels import check_scale, pixel_range
from jtemb.features.tables import TableFeatures, is_untidy
from jtemb.run.batches import Labeled
from jtemb.run.callbacks import Hooks
from jtemb.run.checkpoints import digest, method_fingerprint, with_checkpoint
from jtemb.run.console import progress_bars
from jtemb.run.keys import host_generator, host_key, split_key
from jtemb.run.rows import Rows, column_moments
from jtemb.run.training import Epoch, Fit, Trained, embed, finish

_MOST_TO_TRY_UNASKED = 1200
# Past this many rows, padding a fit costs more time than compiling it would.
_MOST_SHARED = 2000
_OF_READING = ("layout_", "n_features_in_")


def _filled(frame: pd.DataFrame, means: Any) -> pd.DataFrame:
    """A gap in a table of numbers changes only its own row."""
    if not frame.isna().any(axis=None) or frame.shape[1] != len(means):
        return frame
    return frame.astype(float).fillna(dict(zip(frame.columns, means, strict=True)))


@dataclass(eq=False, repr=False)
class TEmbedding(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Learn a map under which rows with equal labels are near each other.

    The defaults below are the linear and the deep map's. A map of your own gets the deep map's.
    `core.conv`, `core.table` and a map with no labels have their own, which their pages give.

    Give `objective="mcml", max_epochs=50` for the 2012 paper's method. Linear NCA to 10 dimensions
    or more has its own schedule, unless `solver`, `batch_size` or `schedule` is given. With many
    small classes, a minibatch takes four rows of a class at a time, so that it holds pairs. A few
    rows with a wild value are left out with a warning, unless they are most of a class.

    Args:
        n_components: the number of dimensions. "auto" is the `map`'s own, or 50.
        objective: "mcml", "cmm", "nca", "log_nca", "supcon", a function like those, or a
            `core.Loss`. With "supcon", `transform` gives points of length 1.
            None is MCML or NCA, by a quick look at the rows. "auto" fits both, and PCA, and
            compares them on a validation part. "pca" ignores the labels. So does "tsne", which
            draws each row's neighbours together under a deep map.
        kernel: "t" or "gaussian".
        alpha: the Student-t's degrees of freedom. "auto" is max(n_components - 1, 1).
        learn_alpha: whether alpha is trained too.
        hidden_layers: the widths of the deep map's layers. Empty is the linear map.
        unlabeled: rows with this label have none; they serve standardising and, in the deep
            map, pretraining and the t-SNE and autoencoder terms.
        normalization: "joint" or "row". None is the objective's own default.
        beta: the weight of the squared norm of the map. "scaled" is 0.3 / sqrt(labelled rows),
            which suits `LayeredFeatures`. "auto" is 0 for the deep map. For the linear one it is
            0.01, or up to 0.45 if the default objective picks MCML, and 0.1 / sqrt(rows) on NCA's
            own schedule. With `standardize="together"` it is 0.2 at 2,000 rows, and falls in
            proportion below that, to 0.01, and as 1 / sqrt(rows) above.
        solver: "lbfgs", "cg", "adam", "muon" or an optax optimiser. "auto" is "lbfgs" for the
            linear map, and "adam" for the deep one.
        pretrain: whether the deep map starts from RBMs. "auto" does for NCA, "lbfgs" and "cg".
        standardize: whether to scale each column to unit variance. "together" divides them all by
            one number, to a mean variance of 1. "auto" scales each, unless the default objective
            finds one unit better, or the map is deep and all values lie in [0, 1].
        batch_size: the most rows in a minibatch. "auto" is 3,000 for the linear map, or if it is
            pooled, what fits 4 GiB a device. The deep map gets 250, or 5,000 with "lbfgs" or "cg".
        max_epochs: the most epochs. "auto" is 50 for the linear map, until it stops gaining, and 2
            if it is pooled. The deep map gets 40 (10 with either term) or enough for 400 steps,
            and 30 with "lbfgs" or "cg".
        validation_fraction: the share of rows held out to stop early, and to pick the best epoch.
            None uses every row.
        schedule: "paper", or for the linear map the quicker "pooled".
        tsne_weight, autoencoder_weight: the weights of the deep map's terms over all rows. Set both
            to 0 to train on the labelled rows alone. "auto" is 0 and 0 if every row has a label, 3
            and 1 if some have, and 1 and 0 if none has.
        perplexity: the t-SNE term's effective number of neighbours.
        checkpoint_dir: a folder in which a killed fit finds its last epoch. It keeps each RBM too,
            so that fits with the same rows and seed share them.
        map: a `jtemb.core.Map`, in place of `hidden_layers`. X may be images, which are scaled by
            channel unless `standardize=False`.
        learning_rate: Adam's or Muon's, before its decay. Adam's "auto" is 0.001, times
            sqrt(2,000 / the widest layer) for a narrower network.
        n_iterations: of L-BFGS or CG, on each minibatch. "auto" is 10, 20 if pooled, and 3 if deep.
        precision: of the map's products: "highest", "bfloat16", or "auto" for bfloat16 on a GPU or
            TPU. None leaves the map's own, or if it has none, "highest".
        centre_weight: the weight of the deep map's term for learned class centres.
        target: "classes", or "values" if `y` holds a measured number for each row. "views" ignores
            the labels, and pairs two random views of each image.
        spread: whether, if most rows have no label, labels are lent to them along the neighbour
            graph. With many labels, that is skipped where a regression does better than the graph.
        stop_on: what early stopping watches: "objective", "accuracy" or "likelihood". "auto" is
            the likelihood for "log_nca", and else the accuracy wherever there are classes.
        patience: how many epochs without a better score there end the fit.
        dropout: the share of the inputs that the deep map drops, under Adam or Muon. "auto" is 0.2.
        pretrain_epochs: the epochs of each RBM.
        n_members: how many maps to train. Each leaves out one fold, and stops early on it. Their
            points are joined into `n_components` dimensions.
        callback: a function that is given each epoch's line of `history_` as the epoch ends.
        warm_start: whether `fit` goes on from the last fit's weights, alpha and scaling, for
            `max_epochs` more. The optimiser starts afresh.
        verbose: whether long work shows a progress bar.
        random_state: fixes the start and the shuffles.

    Attributes:
        alpha_: the final alpha, or None for the Gaussian kernel.
        objective_: the name of the objective that was trained.
        table_: the `TableFeatures` of a DataFrame with text, categories or dates.
        recipe_, method_: the name of the recipe behind each "auto", and the `core.Method` that ran.
        history_: a dict for each epoch: `loss`, `validation_loss`, `alpha`, `n_evaluations` and
            `n_refused`. `best_epoch_` is the one that was kept.
        head_: the leaves of the loss's own parameters, such as class centres.
        stop_reason_: "max_epochs", "no_improvement", "converged" or "interrupted".
        mean_, components_: for the linear map, `transform(X) = (X - mean_) @ components_.T`.
        map_, params_: `transform(X) = map_.apply(params_, (X - mean_) / scale_)`. With
            `n_members`, each leaf has a first axis of members, and the history is the first's.
    """

    n_components: int | str = "auto"
    _: KW_ONLY
    objective: str | Objective | core.Loss | None = None
    kernel: str = "t"
    alpha: float | str = "auto"
    learn_alpha: bool = True
    hidden_layers: tuple[int, ...] = ()
    unlabeled: Any = None
    normalization: str | None = None
    beta: float | str = "auto"
    solver: Any = "auto"
    pretrain: bool | str = "auto"
    standardize: bool | str = "auto"
    batch_size: int | str = "auto"
    max_epochs: int | str = "auto"
    validation_fraction: float | None = None
    schedule: str = "paper"
    tsne_weight: float | str = "auto"
    autoencoder_weight: float | str = "auto"
    perplexity: float = 10
    checkpoint_dir: str | None = None
    map: core.Map | None = None
    learning_rate: float | str = "auto"
    n_iterations: int | str = "auto"
    precision: str | None = None
    centre_weight: float | str = "auto"
    stop_on: str = "auto"
    patience: int = 10
    dropout: float | str = "auto"
    pretrain_epochs: int = 50
    target: str = "classes"
    n_members: int = 1
    callback: Callable[[dict[str, float]], Any] | None = None
    warm_start: bool = False
    spread: bool = False
    verbose: bool = True
    random_state: Any = None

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
        `validation_fraction`; with `n_members`, it holds each row's fold. `hooks` takes the place
        of the progress bars, and may stop the fit.
        """
        with progress_bars(self.verbose) as progress:
            return finish(self.fitting(X, y, groups, validation, hooks or Hooks(progress)))[0]

    def fitting(self, X: Any, y: Any, groups: Any, validation: Any, hooks: Hooks) -> Fit[Self]:
        """`fit` an epoch at a time, so that several fits can run as one program."""
        check_arguments(self)
        if self.warm_start and getattr(self, "history_", None):
            # The model changes only once all has gone well.
            further = copy(self)
            yield from further.training_on(self.numbers(X), y, groups, validation, hooks, self)
            return self.adopt(further)
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        yield from self.training_on(self._first_numbers(X, y), y, groups, validation, hooks)
        return self

    def _first_numbers(self, X: Any, y: Any) -> Any:
        X, self.layout_ = values_and_layout(X)
        if is_untidy(X):
            self.table_ = TableFeatures().fit(X, None if isinstance(y, core.Target) else y)
            validate_data(self, X, skip_check_array=True)
            self.layout_ = self.layout_ | self.table_.layout_
            return self.table_.transform(X)
        X = _filled(X, X.astype(float).mean().fillna(0)) if isinstance(X, pd.DataFrame) else X
        source = checked_rows(self, X, ensure_min_samples=2, allow_nd=bool(self.map))
        if built_in_name(self) == "conv":
            self.value_range_ = np.array(pixel_range([with_channel_axis(source)])[0])
        return source

    def training_on(
        self,
        source: Any,
        y: Any,
        groups: Any,
        validation: Any,
        hooks: Hooks,
        last: Any = None,
        halved: bool = False,
    ) -> Fit[list[Trained]]:
        """`fitting` of rows that are numbers. With the `last` fit, it goes on from that."""
        n, key = source.shape[0], make_key(self.random_state)
        key = split_key(key, 1 + len(last.history_))[-1] if last else key
        groups, marked = read_groups(groups, n), read_marks(validation, n, self.n_members)
        if self.target == "values":
            labelled, labels = value_target(y, n, self.unlabeled)
        else:
            y = core.views(n) if self.target == "views" else None if self.objective == "tsne" else y
            optional = self.objective == "pca" or is_deep(self)
            vectors = self.objective not in (None, "mcml", "nca")
            labelled, labels = read_targets(
                y, n, self.unlabeled, optional=optional, vectors_allowed=vectors
            )
        if not len(labelled) and self.objective not in (None, "auto", "pca", "tsne"):
            raise ValueError("No row has a label, so the objective would go unused. Leave it out.")
        holds_out = marked is not None or self.validation_fraction or self.n_members > 1
        if holds_out and (self.spread or isinstance(labels, Views)):
            raise ValueError("Early stopping needs labels that are given, and not lent or views.")
        raw = self.map is not None and self.map.raw_input
        tame = np.ones(n, bool) if raw else tame_rows(Rows.of(source), labelled, labels)
        kept, rows = np.flatnonzero(tame[labelled]), Rows.of(source).subset(np.flatnonzero(tame))
        moments = column_moments(rows)
        everything, model = Labeled(Rows.of(source).subset(labelled), labels).subset(kept), self
        if self.objective in (None, "auto"):
            picked = getattr(last, "picked_", None)
            self.picked_ = picked or self._choose(key, everything, groups, hooks)
            model = copy(self).set_params(**self.picked_)
        self.objective_ = model.objective if isinstance(model.objective, str) else None

        standardize = False if raw and is_auto(model.standardize) else model.standardize
        if is_auto(standardize) and starts_from_pca(model, len(labelled)):
            # Scaling each pixel would blow up the rare ones, and spoil the principal directions.
            standardize = not rows.in_unit_range()
        if last:
            rows = replace(rows, mean=last.mean_, scale=last.scale_)
        else:
            rows = scaled(rows, moments, standardize, deep=is_deep(self), own_map=bool(self.map))
        self.mean_, self.scale_ = np.asarray(rows.mean), np.asarray(rows.scale)
        self.item_shape_ = rows.image_shape or (rows.width,)
        if model.objective == "pca":
            self._keep_axes(key, rows)
            return []
        everything = Labeled(replace(rows, index=labelled), labels).subset(kept)
        if self.spread and everything.has_classes and len(everything):
            places = np.searchsorted(np.flatnonzero(tame), labelled[kept])
            kept, lent = spread_labels(key, rows, places, everything.labels)
            everything = Labeled(rows.subset(kept), lent)
        if marked is not None and self.validation_fraction:
            raise ValueError("Give `validation` or `validation_fraction`, and not both.")
        parts: list[Any] = (
            in_folds(key, everything, marked, self.n_members, groups)
            if self.n_members > 1
            else [(0, *parted(key, everything, marked, self.validation_fraction, groups))]
        )
        recipe = recipe_of(model, rows, parts[0][1], len(kept), parts[0][2] is not None)
        room = max(len(data) for _, data, _ in parts) if self.n_members > 1 else 0
        if built_in_name(self) == "linear" and hooks.room <= min(
            _MOST_SHARED, recipe.schedule.batch_size
        ):
            room = max(room, hooks.room)
        if room:
            recipe = replace(recipe, schedule=replace(recipe.schedule, room=room))
        self.map_, self.recipe_ = map_of(model, recipe, rows), recipe.name
        if last:
            self.map_ = same_map(self.map_, last.map_)
        by_rows = isinstance(labels, Views) and objective_of(model) is core.mcml
        normalization = self.normalization or ("row" if by_rows else recipe.normalization)
        loss = as_loss(objective_of(model), self.kernel, normalization, bool(self.learn_alpha))
        keys = split_key(key, len(parts)) if self.n_members > 1 else [key]
        watchers = [self._with_callback(hooks), *[hooks] * (len(parts) - 1)]
        fits = [
            self._training(own, loss, recipe, everything, rows, data, held, watching, last, halved)
            for own, (_, data, held), watching in zip(keys, parts, watchers, strict=True)
        ]
        ends = fit_members(fits, rows, hooks) if self.n_members > 1 else [(yield from fits[0])]
        end, self.method_ = ends[0]
        weights, self.alpha_ = end.weights, end.alpha if self.kernel == "t" else None
        self.n_components_ = jax.eval_shape(self.map_.apply, weights, rows.examples()).shape[1]
        if self.n_members > 1:
            weights = jax.tree.map(lambda *x: np.stack(x), *(one.weights for one, _ in ends))
            self.folds_ = [fold for fold, *_ in parts[: len(ends)]]
            self.joining_ = joining(key, rows, self.map_to_apply(), weights, self.n_components_)
        self.weights_ = jax.tree.leaves(weights)
        self.head_, before = jax.tree.leaves(end.head), last.history_ if last else []
        self.history_ = before + [epoch._asdict() for epoch in end.history]
        self.best_epoch_, self.stop_reason_ = len(before) + end.best_epoch, end.stop_reason
        return [one for one, _ in ends]

    def _with_callback(self, hooks: Hooks) -> Hooks:
        def on_epoch(state: Any) -> None:
            hooks.on_epoch(state)
            if self.callback is not None:
                self.callback(Epoch.of(state.history[-1])._asdict())

        return replace(hooks, on_epoch=on_epoch)

    def _training(
        self,
        key: jax.Array,
        loss: core.Loss,
        recipe: Recipe,
        everything: Labeled,
        rows: Rows,
        data: Labeled,
        held: Labeled | None,
        hooks: Hooks,
        last: Any,
        halved: bool,
    ) -> Fit[Any]:
        alpha = None if is_auto(self.alpha) else float(self.alpha)
        earlier = last and (self.params_, getattr(last, "head_", []))
        if last and self.learn_alpha and last.alpha_:
            alpha = last.alpha_
        if self.checkpoint_dir is not None:
            checkpoint = self._checkpoint(
                key, everything, rows, loss, recipe, [data.rows.index, earlier]
            )
            hooks = with_checkpoint(hooks, checkpoint)
        result = yield from fitting(
            key,
            self.map_to_apply(),
            loss,
            recipe,
            data,
            rows=rows,
            alpha=alpha,
            validation=held,
            halved=halved,
            hooks=hooks,
            folder=self.checkpoint_dir,
            earlier=earlier,
        )
        if self.checkpoint_dir is not None and jax.process_index() == 0:
            checkpoint.unlink(missing_ok=True)
        return result

    def members(self) -> dict[int, Self]:
        """After a fit with `n_members`: for each fold, the one map that never trained on it."""
        check_is_fitted(self, "folds_")
        return {
            fold: self._member([leaf[number] for leaf in self.weights_])
            for number, fold in enumerate(self.folds_)
        }

    def _member(self, weights: Any) -> Self:
        member = copy(self).set_params(n_members=1)
        member.weights_ = jax.tree.leaves(weights)
        del member.folds_, member.joining_
        return member

    def fit_blind(
        self, X: Any, y: Any, folds: np.ndarray, hooks: Hooks
    ) -> list[tuple[int, np.ndarray, Self]]:
        """A first `fit`. It gives each fold's halves, with its member as the other stopped it."""
        check_arguments(self)
        source, first = self._first_numbers(X, y), in_first_half(np.arange(len(folds)))
        (ends,) = finish(self.training_on(source, y, None, folds, hooks, halved=True))
        return [
            (fold, held, self._member(weights))
            for fold, end in zip(self.folds_, ends, strict=True)
            for half, weights in zip((~first, first), end.by_halves, strict=True)
            if (held := half & (folds == fold)).any()
        ]

    def _choose(self, key: jax.Array, data: Labeled, groups: Any, hooks: Hooks) -> dict[str, Any]:
        if self.target == "views":
            return {"objective": "mcml"}
        if self.objective is None and built_in_name(self) == "table":
            return {"objective": "log_nca"} if len(data) else {}
        if self.target == "values":
            # MCML on values finds one straight trend. NCA follows a curved one too.
            return {"objective": "nca"}
        if not data.has_classes or len(data) == 0:
            return {"objective": "cmm" if self.objective else "mcml"} if len(data) else {}
        if self.objective is None and not has_plain_schedule(self):
            return {"objective": "mcml"}
        candidates, limit = objectives_to_try(self), dict[str, Any]()
        if self.objective is None:
            candidates = likely_objectives(host_generator(key), data, self.standardize, self.beta)
            limit = {"most_rows": _MOST_TO_TRY_UNASKED}
        source, classes = data.rows.source, np.full(data.rows.source.shape[0], np.nan)
        classes[data.rows.index] = data.labels
        folds = deal_folds(host_generator(key), classes, groups)
        X = source.reshape(-1, *data.rows.image_shape) if data.rows.image_shape else source
        targets = np.nan_to_num(classes, nan=-1).astype(int)
        return choose(self, candidates, X, targets, folds, hooks, **limit).overall

    def as_picked(self) -> Self:
        """An unfitted copy, with the objective that this one picked."""
        unfitted: Self = clone(self).set_params(callback=None, **getattr(self, "picked_", {}))
        return unfitted

    def adopt(self, other: Self) -> Self:
        """Take the map that `other` learned from this one's `numbers`, and read as before."""
        learned = {name: x for name, x in vars(other).items() if name.endswith("_")}
        self.__dict__ |= {name: x for name, x in learned.items() if name not in _OF_READING}
        return self

    def _keep_axes(self, key: jax.Array, rows: Rows) -> None:
        """PCA. Dimensions past the rows' own are zero."""
        self.map_, self.recipe_ = map_of(self, Recipe(), rows), "pca"
        self.n_components_ = jax.eval_shape(self.map_.init, key, rows.examples()).shape[0]
        axes = principal_axes(key, rows, self.n_components_)[0]
        self.weights_ = [np.pad(axes, [(0, self.n_components_ - len(axes)), (0, 0)])]
        self.alpha_, self.history_, self.best_epoch_, self.stop_reason_ = None, [], 0, "converged"

    def numbers(self, X: Any) -> Any:
        """`X` as the numbers that are scaled and mapped."""
        check_is_fitted(self, "history_")
        X = values_of(X, self.layout_)
        if hasattr(self, "table_"):
            return self.table_.transform(X)
        if isinstance(X, pd.DataFrame):
            X = _filled(self._by_name(X), self.mean_)
        source = checked_rows(self, X, reset=False, allow_nd=len(self.item_shape_) > 1)
        # Grey images may come with their one channel, or without.
        if (*source.shape[1:], 1)[:3] != (*self.item_shape_, 1)[:3]:
            raise ValueError(f"X has shape {source.shape}; its items were {self.item_shape_}.")
        return source.reshape(-1, *self.item_shape_) if source.ndim > 2 else source

    def _by_name(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The columns of `fit`, whatever their order and the type of their names."""
        if (schema := self.layout_.get("columns")) is None:
            return frame
        require_columns("X", table := as_table(frame, list(schema)), list(schema))
        table = read_columns(table, schema)[0] if is_untidy(table) else table[list(schema)]
        return (
            table
            if hasattr(self, "feature_names_in_")
            else table.set_axis(range(len(schema)), axis=1)
        )

    def transform(self, X: Any) -> np.ndarray:
        source = self.numbers(X)
        if hasattr(self, "value_range_"):
            check_scale(source, self.value_range_)
        mapped = (Rows.of(source, self.mean_, self.scale_), self.map_to_apply(), self.params_)
        points = (
            side_by_side(*mapped) @ self.joining_ if hasattr(self, "folds_") else embed(*mapped)
        )
        if self.is_spherical:
            points = normalize(points)
        return points.astype(np.float64 if source.dtype == np.float64 else np.float32, copy=False)

    @property
    def is_spherical(self) -> bool:
        return self.objective == "supcon" or self.objective is core.supcon

    @property
    def components_(self) -> np.ndarray:
        if built_in_name(self) != "linear":
            raise AttributeError("Only the linear map has components_. Use params_.")
        matrix = self.weights_[0].reshape(-1, len(self.scale_)) / self.scale_
        return np.asarray(self.joining_.T @ matrix if hasattr(self, "folds_") else matrix)

    @property
    def params_(self) -> Any:
        check_is_fitted(self, "weights_")
        examples = jax.ShapeDtypeStruct((2, *self.item_shape_), working_dtype())
        shapes = jax.eval_shape(self.map_to_apply().init, host_key(0), examples)
        stacked = hasattr(self, "folds_")
        if [x.shape for x in jax.tree.leaves(shapes)] != [x.shape[stacked:] for x in self.weights_]:
            raise NotFittedError("The weights have other shapes than this map's. Fit it again.")
        return jax.tree.unflatten(jax.tree.structure(shapes), self.weights_)

    def map_to_apply(self) -> core.Map:
        map_ = self.map_ if isinstance(self.map_, core.Map) else self.map
        if not isinstance(map_, core.Map):
            raise NotFittedError(
                "A model file holds no code. Give this model its map again: set_params(map=...)."
            )
        return map_.with_precision(self.precision) if map_.made_by and self.precision else map_

    def _checkpoint(
        self, key: jax.Array, data: Labeled, rows: Rows, loss: Any, recipe: Recipe, used: Any
    ) -> Path:
        """A file named by the settings, the seed and the data, so that no other fit resumes it."""
        sampler = core.shuffle(2, 2)
        method = core.Method(self.map_, sampler, loss, recipe.schedule.core_solver(sampler))
        # Code is told apart by the program that it makes, and not by its name or address.
        unnamed = dict.fromkeys(
            ("objective", "map", "solver", "verbose", "random_state", "callback")
        )
        used = [zlib.crc32(np.ascontiguousarray(x).data) for x in jax.tree.leaves(used)]
        code = method_fingerprint(method, data, rows)
        described = repr((self.get_params() | unnamed, code, used))
        return Path(self.checkpoint_dir or "", f"{digest(described, key, data, rows)}.npz")

    @property
    def _n_features_out(self) -> int:
        return int(self.n_components_)

    def __sklearn_clone__(self) -> Self:
        """A callback is shared, since a copy of it would write to a copy of its log."""
        unfitted: Self = BaseEstimator.__sklearn_clone__(copy(self).set_params(callback=None))
        unfitted.callback = self.callback
        return unfitted

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.required = not np.size(self.hidden_layers) and self.map is None
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
