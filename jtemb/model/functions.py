"""A fitted model as a pure JAX function."""

import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from jtemb import core
from jtemb.classify.neighbors import NeighborClassifier, Neighbors
from jtemb.core import vote
from jtemb.core.checks import check_choice
from jtemb.core.distances import Distance
from jtemb.core.neighbors import nearest_shares
from jtemb.core.numerics import AnyArray, as_floats, matmul, unit_rows
from jtemb.core.pytrees import Foreign, pytree, static
from jtemb.embedding.estimator import TEmbedding
from jtemb.features.image_transformer import ImageTransformer
from jtemb.features.pretrained import PretrainedFeatures
from jtemb.features.tables import TableFeatures, encode_numbers, kept_parts
from jtemb.model.files import load
from jtemb.model.steps import opened
from jtemb.reading.inputs import is_lost_code
from jtemb.run.backbones import Viewed

Function = Callable[..., AnyArray]
Tree = TypeVar("Tree")


@pytree
class _Pixels:
    """To (n, h, w, c) images on 0..1. `sides` are those that the model would resize images to."""

    value_range: np.ndarray
    clips: bool = static()
    sides: tuple[int, ...] | None = static()

    def __call__(self, images: AnyArray) -> Array:
        if images.ndim not in (3, 4) or images.shape[1:3] != (self.sides or images.shape[1:3]):
            raise ValueError(
                f"Expected images of size {self.sides or '(h, w)'}, got {images.shape}."
            )
        low, high = self.value_range
        pixels = (as_floats(images).reshape(*images.shape[:3], -1) - low) / (high - low)
        return pixels.clip(0, 1) if self.clips else pixels


@pytree
class _Columns:
    """`TableFeatures` of numbers. `kept` picks from the four parts of each."""

    fill: np.ndarray
    usual: tuple[np.ndarray, np.ndarray]
    fences: tuple[np.ndarray, np.ndarray]
    names: tuple[str, ...] = static()
    kept: tuple[int, ...] = static()

    def __call__(self, rows: AnyArray) -> AnyArray:
        if rows.shape[1:] != (len(self.names),):
            raise ValueError(f"Expected rows of {', '.join(self.names)}, got {rows.shape}.")
        parts = encode_numbers(rows, self.fill, self.usual, self.fences)
        return parts.reshape(len(rows), -1)[:, np.array(self.kept)]


@pytree
class _Standardize:
    """In 32 bits, `mean` is subtracted in two parts, so that rows far from the origin lose less."""

    mean: tuple[np.ndarray, np.ndarray]
    scale: np.ndarray
    shape: tuple[int, ...] = static()

    def __call__(self, x: AnyArray) -> AnyArray:
        if (*x.shape[1:], 1)[:3] != (*self.shape, 1)[:3]:
            raise ValueError(f"Expected items of shape {self.shape}, got {x.shape}.")
        scaled = (x.reshape(len(x), -1) - self.mean[0] - self.mean[1]) / self.scale
        return scaled.reshape(-1, *self.shape)


@pytree
class _Map:
    params: Any
    joining: AnyArray | None
    map: core.Map = static()
    is_spherical: bool = static()

    def __call__(self, x: AnyArray) -> Array:
        x = jnp.asarray(x)
        if self.joining is None:
            points = self.map.apply(self.params, x)
        else:
            each = jax.vmap(self.map.apply, (0, None), 1)(self.params, x)
            points = matmul(each.reshape(len(x), -1), self.joining)
        return unit_rows(points) if self.is_spherical else points


@pytree
class _Probabilities:
    """`classify.voting.probabilities`, traced."""

    points: Array
    labels: Array
    class_sizes: Array
    sample: vote.Sample
    kernel: vote.Kernel | None
    k: int | None = static()
    n_nearest: int = static()
    distance: Distance = static()

    def __call__(self, queries: Array) -> AnyArray:
        if self.kernel is None:
            return self._of_nearest(queries)
        nearest = jnp.zeros((len(queries), 0), int)
        if self.n_nearest:
            _, nearest = core.nearest_neighbors(
                queries, self.points, self.n_nearest, distance=self.distance
            )
        points = self.points[self.sample.rows], self.points[nearest]
        voters = vote.kernel_voters(queries, *points, self.sample, nearest, self.distance)
        weights = vote.kernel_weights(voters.squared, voters.counts, self.kernel)
        sums = vote.class_sums(weights, self.labels[voters.rows], len(self.class_sizes))
        shares = vote.kernel_shares(sums, self.class_sizes, self.kernel)
        if self.k is None:
            return shares
        return vote.with_likeliest(shares, self._of_nearest(queries).argmax(axis=1))

    def _of_nearest(self, queries: Array) -> Array:
        queries, points = jax.lax.stop_gradient((queries, self.points))
        return nearest_shares(
            queries, points, self.labels, self.k or 1, len(self.class_sizes), self.distance
        )


def _on_device(tree: Tree) -> Tree:
    placed: Tree = jax.tree.map(jnp.asarray, tree)
    return placed


def _columns(table: TableFeatures) -> _Columns:
    kinds = table.layout_["columns"]
    if others := [x for x, how in kinds.items() if how["kind"] not in ("number", "boolean")]:
        raise ValueError(
            f"Column {others[0]!r} is no number, and JAX takes only those. Use "
            "as_function(model[1:]) on what model[0].transform gives, with a TableFeatures first."
        )
    names = [name for name in table.feature_names_in_ if name in table.columns_]
    kept = [
        4 * names.index(name) + part
        for name, how in table.columns_.items()
        for part in kept_parts(how).tolist()
    ]
    fill, usual, fences = (
        np.array([table.columns_[x][key] for x in names]).T for key in ("fill", "usual", "fences")
    )
    return _Columns(fill, (usual[0], usual[1]), (fences[0], fences[1]), tuple(names), tuple(kept))


def _embedding(step: TEmbedding) -> list[Function]:
    fraction, exponent = np.frexp(step.mean_)
    rough = np.ldexp(fraction.astype(np.float32).astype(float), exponent)
    standardize = _Standardize((rough, step.mean_ - rough), step.scale_, tuple(step.item_shape_))
    params, joining = _on_device((step.params_, step.joining_))
    return [standardize, _Map(params, joining, step.map_to_apply(), step.spherical_)]


def _probabilities(model: object) -> _Probabilities:
    last = model[-1] if isinstance(model, Pipeline) else model
    if not isinstance(last, NeighborClassifier):
        raise ValueError(
            f"output='probabilities' needs a NeighborClassifier last, not a {type(last).__name__}."
        )
    if isinstance(model, Pipeline) and is_lost_code(last.vote_.distance):
        opened(model)  # This hands the embedding's distance on.
    stored = last.stored_points()
    return _Probabilities(
        points=jnp.asarray(stored.points),
        labels=jnp.asarray(stored.targets),
        class_sizes=jnp.asarray(stored.class_sizes),
        sample=_on_device(stored.sample),
        kernel=last.vote_.kernel,
        k=last.vote_.k,
        n_nearest=stored.n_nearest,
        distance=Foreign(last.distance_) if callable(last.distance_) else last.distance_,
    )


def _pixels(step: ImageTransformer | PretrainedFeatures, clips: bool) -> _Pixels:
    resizes = step.layout_["kind"] == "images" and not step.layout_.get("as_given")
    return _Pixels(step.value_range_, clips, tuple(step.layout_["shape"][:2]) if resizes else None)


def _functions(step: object) -> Iterator[Function]:
    if isinstance(step, Pipeline):
        for _, inner in step.steps:
            yield from _functions(inner)
        return
    if step in (None, "passthrough") or isinstance(step, Neighbors):
        return
    if not isinstance(step, ImageTransformer | PretrainedFeatures | TableFeatures | TEmbedding):
        raise ValueError(f"A {type(step).__name__} has no form in JAX. Give the steps around it.")
    check_is_fitted(step)
    if isinstance(step, ImageTransformer):
        yield from (
            _pixels(step, step.clips_),
            Partial(core.extract, _on_device(step.core_features())),
        )
    elif isinstance(step, PretrainedFeatures):
        yield from (_pixels(step, True), _on_device(Viewed(step.backbone(), *step.viewing())))
    elif isinstance(step, TableFeatures):
        yield _columns(step)
    else:
        yield from _functions(step.table_)
        yield from _embedding(step)


def _chain(functions: list[Function], x: ArrayLike) -> Array:
    # NumPy's rows stay on the host until they are scaled, so 64 bits are not rounded too soon.
    result = x if isinstance(x, Array) else np.asarray(x)
    for function in functions:
        result = function(result)
    return jnp.asarray(result)


def as_function(model: Any, output: str = "points") -> Partial:
    """A pytree to call on images or numeric rows, under `jit`, `grad` and `jax.export`.

    `model` is a fitted estimator, a pipeline or its file. The `output` is its "points", or a
    classifier's "probabilities", in the order of `classes_`. Images have the scale of those at
    `fit`, which for files is 0 to 255. A table's rows hold the columns that are in use, in the
    table's order, with NaN for a gap.
    """
    check_choice("output", output, ("points", "probabilities"))
    model = load(model) if isinstance(model, str | os.PathLike) else model
    functions = list(_functions(model))
    if output == "probabilities":
        functions += [Partial(as_floats), _probabilities(model)]
    if not functions:
        raise ValueError("The model has no step that transforms its input.")
    return Partial(_chain, functions)
