"""A fitted model as a pure JAX function."""

import os
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from jtemb import core
from jtemb.classify.neighbors import Neighbors
from jtemb.core.numerics import as_floats, matmul, unit_rows
from jtemb.core.pytrees import pytree, static
from jtemb.embedding.estimator import TEmbedding
from jtemb.features.image_transformer import ImageTransformer
from jtemb.features.pretrained import PretrainedFeatures
from jtemb.features.tables import TableFeatures
from jtemb.model.files import load
from jtemb.run.backbones import Viewed


@pytree
class _Pixels:
    """To (n, h, w, c) images on 0..1. `sides` are those that the model would resize images to."""

    value_range: Any
    clips: bool = static()
    sides: tuple[int, ...] | None = static()

    def __call__(self, images: Array) -> Array:
        if images.ndim not in (3, 4) or images.shape[1:3] != (self.sides or images.shape[1:3]):
            raise ValueError(
                f"Expected images of size {self.sides or '(h, w)'}, got {images.shape}."
            )
        low, high = self.value_range
        pixels = (as_floats(images).reshape(*images.shape[:3], -1) - low) / (high - low)
        return pixels.clip(0, 1) if self.clips else pixels


@pytree
class _Columns:
    """`TableFeatures` of numbers. `kept` picks from the numbers and their three marks."""

    fill: Any
    usual: Any
    fences: Any
    names: tuple[str, ...] = static()
    kept: tuple[int, ...] = static()

    def __call__(self, rows: Array) -> Array:
        if rows.shape[1:] != (len(self.names),):
            raise ValueError(f"Expected rows of {', '.join(self.names)}, got {rows.shape}.")
        missing, low, high = jnp.isnan(rows), rows < self.fences[0], rows > self.fences[1]
        filled = jnp.where(missing, self.fill, as_floats(rows))
        tamed = jnp.where(low | high, filled.clip(*self.usual), filled)
        return jnp.stack([tamed, missing, low, high], 2).reshape(len(rows), -1)[
            :, np.array(self.kept)
        ]


@pytree
class _Embedding:
    """`mean` is in two parts, so that rows far from the origin lose no more than they must."""

    mean: Any
    scale: Any
    params: Any
    joining: Any
    map: core.Map = static()
    shape: tuple[int, ...] = static()
    unit: bool = static()

    def __call__(self, x: Array) -> Array:
        if (*x.shape[1:], 1)[:3] != (*self.shape, 1)[:3]:
            raise ValueError(f"Expected items of shape {self.shape}, got {x.shape}.")
        x = (x.reshape(len(x), -1) - self.mean[0] - self.mean[1]) / self.scale
        x = x.reshape(-1, *self.shape)
        if self.joining is None:
            points = self.map.apply(self.params, x)
        else:
            each = jax.vmap(self.map.apply, (0, None), 1)(self.params, x)
            points = matmul(each.reshape(len(x), -1), self.joining)
        return unit_rows(points) if self.unit else points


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
        for part in np.flatnonzero([True, how["marked"], *how["far"]]).tolist()
    ]
    fill, usual, fences = (
        np.array([table.columns_[x][key] for x in names]).T for key in ("fill", "usual", "fences")
    )
    return _Columns(fill, usual, fences, tuple(names), tuple(kept))


def _pixels(step: Any, clips: bool) -> _Pixels:
    resizes = step.layout_["kind"] == "images" and not step.layout_.get("as_given")
    return _Pixels(step.value_range_, clips, tuple(step.layout_["shape"][:2]) if resizes else None)


def _functions(step: Any) -> Iterator[Any]:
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
        yield from (_pixels(step, step.clips_), Partial(core.extract, step.core_features()))
    elif isinstance(step, PretrainedFeatures):
        yield from (_pixels(step, True), Viewed(step.backbone(), *step.viewing()))
    elif isinstance(step, TableFeatures):
        yield _columns(step)
    else:
        yield from _functions(getattr(step, "table_", None))
        mean = np.array([rough := step.mean_.astype(np.float32), step.mean_ - rough])
        arrays = (mean, step.scale_, step.params_, getattr(step, "joining_", None))
        yield _Embedding(*arrays, step.map_to_apply(), tuple(step.item_shape_), step.is_spherical)


def _chain(functions: list[Any], x: Any) -> Array:
    x = jnp.asarray(x)
    for function in functions:
        x = function(x)
    return jnp.asarray(x)


def as_function(model: Any) -> Partial:
    """A pytree to call on images or numeric rows, under `jit`, `grad` and `jax.export`.

    `model` is a fitted estimator, a pipeline or its file. Its neighbours are left out. Images have
    the scale of those at `fit`, which for files is 0 to 255. A table's rows hold the columns that
    are in use, in the table's order, with NaN for a gap.
    """
    functions = list(_functions(load(model) if isinstance(model, str | os.PathLike) else model))
    if not functions:
        raise ValueError("The model has no step that transforms its input.")
    return Partial(_chain, jax.tree.map(jnp.asarray, functions))
