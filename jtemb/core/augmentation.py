"""Changes to an image that leave its label as it is: all of its symmetries, or random ones."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Float, PRNGKeyArray, Real

from jtemb.core import hardware
from jtemb.core.checks import check_choice
from jtemb.core.numerics import AnyArray, Number
from jtemb.core.patches.sampling import as_pixels

# How many of the three reflections each has: left to right, top to bottom, and the diagonal.
SYMMETRIES = {"none": 0, "mirror": 1, "turns": 3}
_ZOOM, _TILT, _DRIFT, _LIGHT = 0.2, 0.2, 0.06, 0.25
_LARGEST_BY_PRODUCTS = 96


def _reflections(images: Array, symmetry: str) -> tuple[Array, range]:
    """A quarter turn needs a square, so an oblong image is extended by its mirror image."""
    check_choice("symmetry", symmetry, SYMMETRIES)
    if symmetry == "turns":
        lacking = [max(images.shape[1:3]) - side for side in images.shape[1:3]]
        margins = [(n // 2, n - n // 2) for n in lacking]
        images = jnp.pad(images, [(0, 0), *margins, (0, 0)], "symmetric")
    return images, range(SYMMETRIES[symmetry])


def _reflect(images: Array, number: int) -> Array:
    return images.swapaxes(1, 2) if number == 2 else jnp.flip(images, 2 - number)


def symmetric_views(images: Array, symmetry: str) -> Array:
    """(views, n, h, w, c): 1 for "none", 2 for "mirror" and 8 for "turns"."""
    images, reflections = _reflections(images, symmetry)
    views = [images]
    for number in reflections:
        views += [_reflect(view, number) for view in views]
    return jnp.stack(views)


def reoriented(key: Array, images: Array) -> Array:
    """All the images under one random turn and flip. Oblong ones keep their shape."""
    for number, flip in enumerate(jax.random.bernoulli(key, shape=(3,))):
        if (changed := _reflect(images, number)).shape == images.shape:
            images = jnp.where(flip, changed, images)
    return images


def _shifted(key: Array, image: Array, shift: float) -> Array:
    most = [round(shift * side) for side in image.shape[:2]]
    framed = jnp.pad(image, [*((n, n) for n in most), (0, 0)], "reflect")
    top, left = jax.random.randint(key, (2,), 0, 2 * jnp.array(most) + 1)
    return lax.dynamic_slice(framed, (top, left, 0 * top), image.shape)


def _sampled(image: Array, places: list[Array]) -> Array:
    """The image between its pixels, reflected at its borders."""
    if hardware.platform() != "tpu" or max(image.shape[:2]) > _LARGEST_BY_PRODUCTS:
        return jax.vmap(lambda plane: map_coordinates(plane, places, 1, "mirror"), 2, 2)(image)

    # A TPU gathers one number at a time, and is far quicker at multiplying by weights.
    def weights(place: Array, side: int) -> Array:
        last = max(side - 1, 1e-9)
        inside = last - abs(place % (2 * last) - last)
        return jnp.maximum(1 - abs(inside[..., None] - jnp.arange(side)), 0)

    down, across = map(weights, places, image.shape[:2])
    return jnp.einsum("yxh,hwc,yxw->yxc", down, image, across)


def _distorted(key: Array, image: Array, strength: Number) -> Array:
    draws = strength * jax.random.uniform(key, (8,), image.dtype, -1, 1)
    zoom, stretch, tilt, down, across, colour, contrast, brightness = draws
    (height, width), angle = image.shape[:2], _TILT * tilt
    rows = (jnp.arange(height)[:, None] - (height - 1) / 2) * jnp.exp(_ZOOM * (zoom + stretch / 2))
    columns = (jnp.arange(width)[None] - (width - 1) / 2) * jnp.exp(_ZOOM * (zoom - stretch / 2))
    places = [
        rows * jnp.cos(angle) - columns * jnp.sin(angle) + (height - 1) / 2,
        rows * jnp.sin(angle) + columns * jnp.cos(angle) + (width - 1) / 2,
    ]
    places = [places[0] + _DRIFT * height * down, places[1] + _DRIFT * width * across]
    image = _sampled(image, places)
    grey, mean = image.mean(axis=-1, keepdims=True), image.mean()
    image = grey + (image - grey) * (1 + _LIGHT * colour)
    return mean + (image - mean) * (1 + _LIGHT * contrast) + _LIGHT * brightness * image.std()


def augment(
    key: PRNGKeyArray,
    images: Real[AnyArray, "n h w c"],
    *,
    symmetry: str = "none",
    shift: float = 1 / 16,
    distortion: Number | None = None,
) -> Float[Array, "n height width c"]:
    """Each image, changed at random. What enters at a border is the image's reflection.

    Args:
        symmetry: "mirror" swaps left and right. "turns" draws any quarter turn and flip, for
            images with no "up"; oblong ones are first extended to a square.
        shift: the longest move in whole pixels, as a share of each side.
        distortion: at 1, zoom by up to 20%, tilt by 11°, drift by 6% of a side, and change
            colour, contrast and brightness by 25%.

    >>> row = jnp.arange(3.0).reshape(1, 1, 3, 1).repeat(50, axis=0)
    >>> changed = core.augment(jax.random.key(0), row, symmetry="mirror")
    >>> print(jnp.unique(changed[:, 0, :, 0], axis=0))
    [[0. 1. 2.]
     [2. 1. 0.]]
    """
    pixels, reflections = _reflections(as_pixels(images), symmetry)
    flip_key, shift_key, distortion_key = jax.random.split(key, 3)
    n = len(pixels)
    flips = jax.random.bernoulli(flip_key, shape=(len(reflections), n, 1, 1, 1))
    for number in reflections:
        pixels = jnp.where(flips[number], _reflect(pixels, number), pixels)
    pixels = jax.vmap(_shifted, (0, 0, None))(jax.random.split(shift_key, n), pixels, shift)
    if distortion is None:
        return pixels
    keys = jax.random.split(distortion_key, n)
    return jax.vmap(_distorted, (0, 0, None))(keys, pixels, distortion).astype(pixels.dtype)
