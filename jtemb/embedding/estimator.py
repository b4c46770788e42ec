"""`TEmbedding`: a supervised map to a few dimensions, linear, deep or a user's own."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from operator import itemgetter
from typing import Any, Self, cast

import jax
import numpy as np
import pandas as pd
from jax import Array
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.preprocessing import normalize
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from jtemb import core
from jtemb.classify.choosing import Chosen
from jtemb.classify.cross_fit import FoldFit, compare
from jtemb.classify.points import Points
from jtemb.classify.stored import as_y, has_target
from jtemb.classify.voting import are_classes
from jtemb.core.distances import Distance
from jtemb.core.numerics import working_dtype
from jtemb.data.splits import N_FOLDS, deal_folds
from jtemb.embedding.arguments import (
    Arguments,
    arguments_of,
    built_in_name,
    check_arguments,
    distance_asked,
)
from jtemb.embedding.fitting import Fit, TrainedMap, run_fits
from jtemb.embedding.jobs import Earlier, output_width
from jtemb.embedding.members import joined_points, joining
from jtemb.embedding.objective import is_on_the_sphere, objectives_to_try
from jtemb.embedding.preparing import WarmStart, prepare
from jtemb.embedding.recipes import recipe_of, settings_of
from jtemb.embedding.scaling import Scaling
from jtemb.embedding.stopping import MOST_FLATTERED, in_first_half
from jtemb.embedding.training_data import (
    TrainingData,
    read_training_data,
    without_warning,
)
from jtemb.features.axes import principal_axes
from jtemb.features.pixels import check_scale, pixel_range
from jtemb.features.tables import TableFeatures, is_untidy
from jtemb.reading.inputs import check_aligned, checked_rows, is_lost_code, lost_code, make_key
from jtemb.reading.items import Layout, with_channel_axis
from jtemb.reading.own import values_and_layout, values_of
from jtemb.reading.schema import read_columns
from jtemb.reading.sheets import require_columns
from jtemb.reading.tables import as_table
from jtemb.run.callbacks import Hooks
from jtemb.run.console import progress_bars
from jtemb.run.keys import host_generator, host_key, split_key
from jtemb.run.rows import Matrix, Rows, embed, some_rows
from jtemb.run.steps import n_at_once

_OF_READING = ("layout_", "table_", "n_features_in_", "feature_names_in_", "_sklearn_output_config")


def _filled(frame: pd.DataFrame, means: np.ndarray) -> pd.DataFrame:
    """A gap in a table of numbers changes only its own row."""
    if not frame.isna().any(axis=None) or frame.shape[1] != len(means):
        return frame
    return frame.astype(float).fillna(dict(zip(frame.columns, means, strict=True)))


def _has_pairs(targets: np.ndarray) -> bool:
    """Whether there is anything to learn: targets that differ and, of classes, two alike."""
    n_kinds = len(np.unique(targets))
    return n_kinds > 1 and not (are_classes(targets) and n_kinds == len(targets))


class TEmbedding(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, Arguments):
    """Learn a map under which rows with equal labels are near each other.

    The defaults below are the linear and the deep map's. A map of your own gets the deep map's.
    `core.conv`, `core.table` and a map with no labels have their own, which their pages give.

    Give `objective="mcml", max_epochs=50` for the 2012 paper's method. Linear NCA starts from the
    principal directions. With many small classes, a minibatch takes four rows of a class at a time,
    so that it holds pairs. A few rows with a wild value are left out with a warning, unless they
    are most of a class. To state a default, or what `settings_` says it became, changes nothing.

    Args:
        n_components: the number of dimensions. "auto" is the `map`'s own, or 50. With `shrinkage`
            it is one less than the classes, from 16 to 256.
        objective: "mcml", "cmm", "nca", "log_nca", "supcon", a function like those, or a
            `core.Loss`. If it trains only directions, as "supcon" does, points get a length of 1.
            None is MCML or, for the linear map on the paper's schedule, NCA if a quick look at
            the rows favours that. "auto" fits both, and PCA, and compares them out of fold. "pca"
            ignores the labels. So does "tsne", which draws each row's neighbours together under a
            deep map. "lda" is the closed form of `shrinkage`, untrained.
        kernel: "t", "gaussian", or `f(squared_distance, alpha)`, which gives its logarithm.
        distance: "euclidean", "cosine", or `f(a, b)`, which gives (n, m) squared distances. The
            neighbours that follow in a pipeline use it too. For "cosine", points get a length of 1.
        sampler: a `core.Sampler`, such as `core.balanced`, which draws the minibatches. With
            one, the linear map's "auto" solver is Adam.
        alpha: the Student-t's degrees of freedom. "auto" is max(n_components - 1, 1).
        learn_alpha: whether alpha is trained too.
        hidden_layers: the widths of the deep map's layers. Empty is the linear map.
        unlabeled: rows with this label have none; they serve standardising and, in the deep
            map, pretraining and the t-SNE and autoencoder terms.
        normalization: "joint" or "row". None is the objective's own default.
        beta: the weight of the squared norm of the map. "scaled" is 0.3 / sqrt(labelled rows),
            which suits `LayeredFeatures`. "auto" is 0 for the deep map. For the linear one it is
            0.01, or 0.1 / sqrt(rows) for NCA.
            With `shrinkage` it weighs the squared way from the closed form, and "auto" is half of
            that form's degrees of freedom over the rows.
        shrinkage: with this, the linear map starts from the rows whitened within their classes, as
            in LDA, and is held near that. Points get a length of 1. It is the share of the mean
            variance that is added before whitening. "auto" picks it by leaving one row out, and
            is None wherever there are no classes, or no line search on the linear map.
        solver: "lbfgs", "cg", "adam", "muon" or an optax optimiser. "auto" is "lbfgs" for the
            linear map, and "adam" for the deep one.
        pretrain: whether the deep map starts from RBMs. "auto" does for NCA, "lbfgs" and "cg".
        standardize: whether to scale each column to unit variance. "together" divides them all by
            one number, to a mean variance of 1. "typical" is as True, but counts only the rows that
            differ from a column's median, so a rare category or a seldom lit pixel is not blown up.
            "range" divides each by its range, which leaves pixels much as they are.
            "auto" is "typical" for the linear map. For the deep one it is True, unless all values
            lie in [0, 1].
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
        precision: of the map's products: "highest", "bfloat16", or "auto" for what the device
            favours. None leaves the map's own, or if it has none, "highest".
        centre_weight: the weight of the deep map's term for learned class centres.
        target: "classes", or "values" if `y` holds a measured number for each row. "views" ignores
            the labels, and pairs two random views of each image.
        spread: whether, if most rows have no label, labels are lent to them along the neighbour
            graph. That is skipped where a regression does clearly better than the graph.
        stop_on: what early stopping watches: "objective", "accuracy" or "likelihood". "auto" is
            the likelihood for "log_nca", and else the accuracy wherever there are classes.
        patience: how many epochs without a better score there end the fit. "auto" is 10 or,
            without a line search, a quarter of `max_epochs` if that is more.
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
        settings_: what the objective, and each "auto" of the schedule and the loss, became.
        table_: the `TableFeatures` of a DataFrame with text, categories or dates, or None.
        recipe_, method_: the name of the recipe behind each "auto", and the `core.Method` that ran.
        history_: a dict for each epoch: `loss`, `validation_loss`, `alpha`, `n_evaluations` and
            `n_refused`. `best_epoch_` is the one that was kept.
        head_: the leaves of the loss's own parameters, such as class centres.
        stop_reason_: "max_epochs", "no_improvement", "converged" or "interrupted".
        mean_, components_: for the linear map, `transform(X) = (X - mean_) @ components_.T`.
        map_, params_: `transform(X) = map_.apply(params_, (X - mean_) / scale_)`. With
            `n_members`, each leaf has a first axis of members, and the history is the first's.
    """

    layout_: Layout
    table_: TableFeatures | None
    value_range_: np.ndarray | None
    mean_: np.ndarray
    scale_: np.ndarray
    item_shape_: tuple[int, ...]
    settings_: dict[str, Any]
    map_: core.Map
    weights_: list[np.ndarray]
    folds_: list[int] | None
    joining_: np.ndarray | None
    spherical_: bool
    alpha_: float | None
    head_: list[np.ndarray]
    history_: list[dict[str, float]]
    stop_reason_: str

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
        goes_on = self.warm_start and bool(getattr(self, "history_", None))
        data = self._read(X, y, groups, validation, afresh=not goes_on)
        with progress_bars(self.verbose) as progress:
            hooks = hooks or Hooks(progress)
            fit = self._prepare_further(data, hooks) if goes_on else self._prepare(data, hooks)
            (maps,) = run_fits([fit])
        self.keep(fit, maps)
        return self

    def _read(self, X: Any, y: Any, groups: Any, validation: Any, *, afresh: bool) -> TrainingData:
        check_arguments(self)
        check_aligned(getattr(X, "index", None), y=y, groups=groups, validation=validation)
        source = self._first_numbers(X, y) if afresh else self.numbers(X)
        return read_training_data(self, source, y, groups, validation)

    def _first_numbers(self, X: Any, y: Any) -> Matrix:
        """Forget any earlier fit, and learn how to read `X`."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        X, self.layout_ = values_and_layout(X)
        self.table_, self.value_range_ = None, None
        if is_untidy(X):
            self.table_ = TableFeatures().fit(X, None if isinstance(y, core.Target) else y)
            validate_data(self, X, skip_check_array=True)
            self.layout_ = self.layout_ | self.table_.layout_
            return self.table_.transform(X)
        if isinstance(X, pd.DataFrame):
            X = _filled(X, X.astype(float).mean().fillna(0).to_numpy())
        source = checked_rows(self, X, ensure_min_samples=2, allow_nd=bool(self.map))
        if recipe_of(self).takes_pixels:
            self.value_range_ = np.array(pixel_range([with_channel_axis(source)])[0])
        return source

    def _prepare(self, data: TrainingData, hooks: Hooks, shared_rows: int = 0) -> Fit:
        key = make_key(self.random_state)
        chosen = self._best_out_of_fold(key, data, hooks) if self.objective == "auto" else self
        return prepare(key, arguments_of(chosen), data, hooks, shared_rows=shared_rows)

    def _prepare_further(self, data: TrainingData, hooks: Hooks) -> Fit:
        key = split_key(make_key(self.random_state), 1 + len(self.history_))[-1]
        arguments = replace(arguments_of(self), **self._picked())
        earlier = Earlier(self.params_, self.head_)
        warm = WarmStart(Scaling(self.mean_, self.scale_), self.map_, self.alpha_, earlier)
        return prepare(key, arguments, data, hooks, warm=warm)

    def _best_out_of_fold(self, key: Array, data: TrainingData, hooks: Hooks) -> Self:
        """For objective="auto": MCML, NCA or, in case learning only does harm, PCA."""
        labelled = data.labelled
        if len(labelled) == 0 or self.target != "classes":
            return copy(self).set_params(objective=None)
        if not labelled.has_classes:
            return copy(self).set_params(objective="cmm")
        candidates = [copy(self).set_params(**one) for one in objectives_to_try(self)]
        source = data.rows.source
        if data.rows.image_shape:
            source = source.reshape(-1, *data.rows.image_shape)
        targets = np.full(source.shape[0], -1)
        targets[labelled.rows.index] = labelled.labels
        folds = deal_folds(host_generator(key), as_y(targets), data.groups)
        quiet = Hooks(hooks.progress, should_stop=hooks.should_stop)
        return compare(candidates, Chosen(source), targets, folds, hooks=quiet).best

    def keep(self, fit: Fit, maps: Sequence[TrainedMap]) -> None:
        """Become the fitted model. Until now, a warm start has changed nothing."""
        rows, objective = fit.data.rows, fit.arguments.objective
        self.mean_, self.scale_ = np.asarray(rows.mean), np.asarray(rows.scale)
        self.item_shape_ = rows.image_shape or (rows.width,)
        self.map_, self.recipe_ = fit.plan.map, fit.plan.name
        self.n_components_ = output_width(self.map_, rows)
        self.objective_ = objective if isinstance(objective, str) else None
        self.settings_ = settings_of(fit.arguments, fit.plan, self.n_components_)
        self.folds_, self.joining_ = None, None
        self.spherical_ = is_on_the_sphere(fit.arguments, fit.data.labelled, self.n_components_)
        if not fit.parts:
            self._keep_closed_form(fit)
            return
        first = maps[0].trained
        self.method_, self.weights_ = maps[0].method, jax.tree.leaves(first.weights)
        if self.n_members > 1:
            members = [one.trained.weights for one in maps]
            self.weights_ = jax.tree.leaves(jax.tree.map(lambda *x: np.stack(x), *members))
            self.folds_ = [one.part.fold for one in maps]
            self.joining_ = joining(fit.key, rows, self.map_, members)
        self.alpha_ = first.alpha if self.kernel != "gaussian" else None
        self.head_, self.stop_reason_ = jax.tree.leaves(first.head), first.stop_reason
        before = self.history_ if fit.earlier else []
        self.history_ = before + [epoch._asdict() for epoch in first.history]
        self.best_epoch_ = len(before) + first.best_epoch

    def _keep_closed_form(self, fit: Fit) -> None:
        """LDA's points are in units of a class's deviation. Dimensions past the rows' are zero."""
        if fit.closed_form is not None:
            self.weights_ = [fit.closed_form.weights / fit.closed_form.noise]
        else:
            axes, _ = principal_axes(fit.key, fit.data.rows, self.n_components_)
            self.weights_ = [np.pad(axes, [(0, self.n_components_ - len(axes)), (0, 0)])]
        self.alpha_, self.head_ = None, []
        self.history_, self.best_epoch_, self.stop_reason_ = [], 0, "converged"

    def fit_folds(
        self,
        rows: Chosen[Matrix],
        targets: np.ndarray,
        folds: np.ndarray,
        numbers: Sequence[int],
        hooks: Hooks,
    ) -> Iterator[FoldFit]:
        """For `cross_fit`: copies of this embedding, each of which never saw one fold's labels."""
        template = clone(self).set_params(unlabeled=None, callback=None, warm_start=False)
        if self.objective == "pca":
            return _fit_without_labels(template, rows, folds, numbers)
        if self.n_members == N_FOLDS:
            return _fit_members_as_folds(template, rows.overall, targets, folds, hooks)
        return _fit_each_fold(template, rows, targets, folds, numbers, hooks)

    def begin_fit(
        self,
        X: Matrix,
        targets: np.ndarray,
        hooks: Hooks,
        *,
        folds: np.ndarray | None = None,
        shared_rows: int = 0,
    ) -> Fit:
        """`fit` up to its training, so that several can run side by side. `keep` ends it."""
        with without_warning():
            data = self._read(X, as_y(targets), None, folds, afresh=True)
        return self._prepare(data, hooks, shared_rows)

    def prepared_fit(self, X: Any, y: Any, hooks: Hooks) -> Fit:
        """As `begin_fit`, for whatever `fit` takes."""
        return self._prepare(self._read(X, y, None, None, afresh=True), hooks)

    def members(self) -> dict[int, Self]:
        """After a fit with `n_members`: for each fold, the one map that never trained on it."""
        check_is_fitted(self, "weights_")
        if self.folds_ is None:
            raise NotFittedError("This embedding is one map. Give n_members, and fit it again.")
        return dict(zip(self.folds_, map(self.member, self._members_params()), strict=True))

    def member(self, params: Any) -> Self:
        """One map that reads and scales rows as this does, with these weights."""
        member = copy(self).set_params(n_members=1)
        member.weights_, member.folds_, member.joining_ = jax.tree.leaves(params), None, None
        return member

    def _members_params(self) -> list[Any]:
        params, count = self.params_, len(self.folds_ or ())
        return [jax.tree.map(itemgetter(number), params) for number in range(count)]

    def _picked(self) -> dict[str, Any]:
        """What the last fit picked, if the objective was left to it."""
        if self.objective not in (None, "auto"):
            return {}
        picked = {"objective": self.settings_.get("objective")}
        if self.objective == "auto" and "standardize" in self.settings_:
            picked["standardize"] = self.settings_["standardize"]
        if picked["objective"] == "pca":
            picked["shrinkage"] = None
        return picked

    def unfitted(self) -> Self:
        """A copy to fit again, with the objective that this one picked."""
        unfitted: Self = clone(self).set_params(callback=None, warm_start=False, **self._picked())
        return unfitted

    def read_as(self, other: "TEmbedding") -> Self:
        """Read data as `other` does, since this was fitted on that one's `numbers`."""
        self.__dict__ |= {name: vars(other)[name] for name in _OF_READING if name in vars(other)}
        return self

    def numbers(self, X: Any) -> Matrix:
        """`X` as the numbers that are scaled and mapped."""
        check_is_fitted(self, "history_")
        X = values_of(X, self.layout_)
        if self.table_ is not None:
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
        table = as_table(frame, list(schema))
        require_columns("X", table, list(schema))
        table = read_columns(table, schema)[0] if is_untidy(table) else table[list(schema)]
        if hasattr(self, "feature_names_in_"):
            return table
        return table.set_axis(range(len(schema)), axis=1)

    def transform(self, X: Any) -> np.ndarray:
        source = self.numbers(X)
        if self.value_range_ is not None:
            check_scale(source, self.value_range_)
        rows, map_ = Rows.of(source, self.mean_, self.scale_), self.map_to_apply()
        if self.joining_ is None:
            points = embed(rows, map_, self.params_)
        else:
            points = joined_points(rows, map_, self._members_params(), self.joining_)
        if self.spherical_:
            points = normalize(points)
        points = points.astype(np.float64 if source.dtype == np.float64 else np.float32, copy=False)
        if not callable(self.distance_):
            return points
        output = getattr(self, "_sklearn_output_config", {})
        if output.get("transform", get_config()["transform_output"]) != "default":
            raise ValueError("A DataFrame of points would not tell the next step their distance.")
        return Points(points, self.distance_)

    @property
    def distance_(self) -> Distance:
        check_is_fitted(self, "history_")
        if is_lost_code(distance := distance_asked(self)):
            raise NotFittedError(lost_code("distance"))
        return distance

    @property
    def components_(self) -> np.ndarray:
        if built_in_name(self) != "linear":
            raise AttributeError("Only the linear map has components_. Use params_.")
        matrix = self.weights_[0].reshape(-1, len(self.scale_)) / self.scale_
        return np.asarray(matrix if self.joining_ is None else self.joining_.T @ matrix)

    @property
    def params_(self) -> Any:
        check_is_fitted(self, "weights_")
        examples = jax.ShapeDtypeStruct((2, *self.item_shape_), working_dtype())
        like = jax.eval_shape(self.map_to_apply().init, host_key(0), examples)
        shapes = [x.shape if self.folds_ is None else x.shape[1:] for x in self.weights_]
        if shapes != [x.shape for x in jax.tree.leaves(like)]:
            raise NotFittedError("The weights have other shapes than this map's. Fit it again.")
        return jax.tree.unflatten(jax.tree.structure(like), self.weights_)

    def map_to_apply(self) -> core.Map:
        map_ = self.map_ if isinstance(self.map_, core.Map) else self.map
        if not isinstance(map_, core.Map):
            raise NotFittedError(lost_code("map"))
        return map_.with_precision(self.precision) if map_.made_by and self.precision else map_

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


def _fit_without_labels(
    template: TEmbedding, rows: Chosen[Matrix], folds: np.ndarray, numbers: Sequence[int]
) -> Iterator[FoldFit]:
    """A map that uses no label serves every fold that has the same features."""

    def fitted(X: Matrix) -> TEmbedding:
        with without_warning():
            return cast(TEmbedding, clone(template).set_params(target="classes").fit(X))

    whole = fitted(rows.overall)
    for number in numbers:
        own = fitted(rows.without(number)) if number in rows.by_fold else whole
        yield FoldFit(number, folds == number, own, whole)


def _fit_members_as_folds(
    whole: TEmbedding, X: Matrix, targets: np.ndarray, folds: np.ndarray, hooks: Hooks
) -> Iterator[FoldFit]:
    """Half of each fold picks the stopping step, and the other half is scored. Then they swap.

    Where only a small part of a fold picks the step, that flatters it too little to matter.
    """
    fit = whole.begin_fit(X, targets, hooks, folds=folds)
    is_sampled = fit.plan.schedule.stop_on == "likelihood"
    by_halves = not is_sampled or bool(np.sum(folds >= 0) <= N_FOLDS * MOST_FLATTERED)
    fit = replace(fit, by_halves=by_halves)
    (maps,) = run_fits([fit])
    whole.keep(fit, maps)
    first = in_first_half(np.arange(len(folds)))
    for one in maps:
        parts = [(folds >= 0, one.trained.weights)]
        if by_halves:
            parts = list(zip((~first, first), one.weights_by_half, strict=True))
        for scored, weights in parts:
            if (held := scored & (folds == one.part.fold)).any():
                yield FoldFit(one.part.fold, held, whole.member(weights), whole)


def _fit_each_fold(
    template: TEmbedding,
    rows: Chosen[Matrix],
    targets: np.ndarray,
    folds: np.ndarray,
    numbers: Sequence[int],
    hooks: Hooks,
) -> Iterator[FoldFit]:
    known = has_target(targets)
    waiting = [x for x in numbers if _has_pairs(targets[known & (folds != x)])]
    while waiting:
        count = n_at_once(rows.overall.shape)
        now, waiting = waiting[:count], waiting[count:]
        models, fits = [clone(template) for _ in now], []
        for model, number in zip(models, now, strict=True):
            seen = np.flatnonzero(folds != number)
            X = some_rows(rows.without(number), seen)
            fits.append(model.begin_fit(X, targets[seen], hooks, shared_rows=int(known.sum())))
        for number, model, fit, maps in zip(now, models, fits, run_fits(fits), strict=True):
            if maps or not fit.parts:
                model.keep(fit, maps)
                yield FoldFit(number, folds == number, model)
        if hooks.stopped():
            return
