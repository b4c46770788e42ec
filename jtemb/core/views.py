"""Learning with no labels: two random views of an image are a pair."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jtemb.core.batches import Batch
from jtemb.core.numerics import as_floats, matmul
from jtemb.core.pytrees import pytree, static
from jtemb.core.targets import Target

_LEAST_AREA, _STRETCH, _LIGHT, _HUE, _GREY_SHARE = 0.2, 0.29, 0.4, 0.63, 0.2


def _resampling(side: int, share: Array, place: Array) -> Array:
    """The (side, side) matrix that enlarges this share of an axis to all of it."""
    steps = jnp.arange(side, dtype=share.dtype)
    taken = (side - 1) * place * (1 - share) + share * steps
    return jnp.maximum(1 - abs(taken[:, None] - steps), 0)


def _view(draws: Array, image: Array) -> Array:
    area, stretch, down, across, mirror, grey, *light = draws
    colour, contrast, brightness, hue = (2 * x - 1 for x in light)
    side = (_LEAST_AREA + (1 - _LEAST_AREA) * area) ** 0.5
    tall, wide = (jnp.minimum(side * jnp.exp(x * _STRETCH * (stretch - 0.5)), 1) for x in (1, -1))
    rows, columns = map(_resampling, image.shape[:2], (tall, wide), (down, across))
    columns = jnp.where(mirror < 0.5, columns[::-1], columns)
    image = matmul(matmul(rows, image.transpose(2, 0, 1)), columns.T)
    plain, mean = image.mean(axis=0), image.mean()
    if len(image) == 3:
        # The hue turns about the axis of greys.
        sideways = (jnp.roll(image, 1, 0) - jnp.roll(image, -1, 0)) / 3**0.5
        tint = (image - plain) * jnp.cos(_HUE * hue) + sideways * jnp.sin(_HUE * hue)
        image = plain + tint * (1 + _LIGHT * colour) * (grey >= _GREY_SHARE)
    image = mean + (image - mean) * (1 + _LIGHT * contrast) + _LIGHT * brightness * image.std()
    return image.transpose(1, 2, 0)


def random_views(key: Array, images: Array) -> Array:
    if images.ndim not in (3, 4):
        raise ValueError(f"Views are of (n, h, w) or (n, h, w, c) images, got {images.shape}.")
    pixels = as_floats(images).reshape(*images.shape[:3], -1)
    draws = jax.random.uniform(key, (len(pixels), 10), pixels.dtype)
    return jax.vmap(_view)(draws, pixels).reshape(images.shape)


@pytree
class Views(Target):
    number: Array
    change: Callable[[Array, Any], Array] = static()

    def similarity(self, other: Self) -> Array:
        return self.number[:, None] == other.number


def views(n_rows: int, change: Callable[[Array, Any], Array] = random_views) -> Target:
    """s_ij = 1 for two views of one row. Each step sees each of its rows twice, changed at random.

    `change(key, x)` makes a view of each row. The default is after SimCLR's, for photographs: crop
    to 20% of the area or more, mirror, change the light and the colour, and turn a fifth grey.

    >>> key, images = jax.random.key(0), jnp.arange(96.0).reshape(6, 4, 4) % 7
    >>> core.fit(key, core.linear(2), images, core.views(6), n_epochs=1).params.shape
    (2, 16)
    """
    return Views(jnp.arange(n_rows), change)


def viewed(key: Array, batch: Batch) -> Batch:
    """If its target is `views`, the minibatch with two views of each row in the row's place."""
    if not isinstance(batch.y, Views):
        return batch
    x, number, mask = (jnp.repeat(x, 2, axis=0) for x in (batch.x, batch.y.number, batch.mask))
    groups = batch.groups
    if groups is not None:
        groups = jnp.hstack([2 * groups, 2 * groups + 1])
    changed = batch.y.change(jax.random.fold_in(key, 2), x)
    return Batch(changed, replace(batch.y, number=number), mask, groups)
