"""Learning a stack of layers without labels, and the standardised vectors that it gives."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, PRNGKeyArray, Real

from jtemb.core.augmentation import symmetric_views
from jtemb.core.checks import check_choice
from jtemb.core.draws import Uniform, uniform
from jtemb.core.hardware import products_in
from jtemb.core.numerics import AnyArray, Number, ceil_div
from jtemb.core.patches.dictionary import learn_dictionary
from jtemb.core.patches.layer import (
    PAPER_THRESHOLD,
    Coder,
    Layer,
    LayerSettings,
    Recipe,
    paper_layer,
    two_layers,
)
from jtemb.core.patches.sampling import as_pixels, normalize_contrast, sample_patches, shares
from jtemb.core.patches.strips import encode_layers, mixed
from jtemb.core.patches.whitening import partial_whitening, principal_axes, zca
from jtemb.core.pytrees import pytree, static

_SAMPLE_IMAGES = 4096
_FEWEST_MIXED_ROWS = 20_000
_ROWS_PER_CHANNEL = 20
_PATCH_FLOOR = 0.01
_MIXING_FLOOR = 0.001
VARIANCE_FLOOR = 0.01
# With one length for any number of features, one penalty suits every size of stack.
ROW_LENGTH = 10.0


@pytree
class Features:
    """Learned layers, and the standardising of their codes. With no `scale`, each centred row is
    given the length 10. The codes are the mean over the `symmetry`'s views of an image.

    >>> key, images = jax.random.key(0), jnp.eye(6).reshape(1, 6, 6, 1)
    >>> features = core.learn_features(key, images, n_atoms=4, patch_size=3, n_patches=99)
    >>> features.with_atoms(-features.atoms).atoms.shape
    (4, 9)
    """

    layers: tuple[Layer, ...]
    mean: AnyArray
    scale: AnyArray | None = None
    symmetry: str = static(default="none")
    precision: str = static(default="highest")

    @property
    def atoms(self) -> AnyArray:
        """The last layer's."""
        return self.layers[-1].atoms

    def with_atoms(self, atoms: AnyArray, layer: int = -1) -> "Features":
        """These features with other atoms in one layer. The standardising stays as it is."""
        layers = list(self.layers)
        if atoms.shape != layers[layer].atoms.shape:
            raise ValueError(
                f"Expected atoms of shape {layers[layer].atoms.shape}, got {atoms.shape}."
            )
        layers[layer] = replace(layers[layer], atoms=atoms)
        return replace(self, layers=tuple(layers))


class Tools(NamedTuple):
    """What layers are learned with. The host's have progress, bounded memory and few programs.

    `place` puts rows where their sums are to be done.
    """

    draw: Uniform = uniform
    place: Callable[[Any], Any] = jnp.asarray
    eigh: Callable[[Any], Any] = jnp.linalg.eigh
    dictionary: Callable[..., Any] = learn_dictionary
    encode: Callable[..., Any] = lambda maps, which, layer: encode_layers(maps[which], [layer])


def _learn_atoms(
    keys: Any, map_sets: Sequence[Any], settings: LayerSettings, tools: Tools
) -> Layer:
    sizes = (settings.patch_count, settings.patch_size)
    patches = tools.place(sample_patches(keys[0], map_sets, *sizes, tools.draw))
    if settings.contrast:
        patches = normalize_contrast(patches)
    axes = principal_axes(patches, tools.eigh)
    if settings.whitening is None:
        whitening = zca(axes)
    else:
        whitening = partial_whitening(axes, settings.whitening, settings.rank, _PATCH_FLOOR)
    patches -= whitening.mean
    with products_in("highest"):
        patches = patches @ whitening.matrix
    usual = partial(tools.dictionary, method=settings.dictionary, n_rounds=settings.n_rounds)
    return Layer(
        settings, whitening, settings.coder.learn(keys[1], patches, settings.n_atoms, usual)
    )


def _some_outputs(
    key: Array, map_sets: Sequence[Any], count: int, layer: Layer, tools: Tools
) -> list[Any]:
    """The layer's output for about `count` maps, drawn from all the sets."""
    return [
        tools.encode(maps, tools.draw(key, len(maps)).argsort(stable=True)[: max(1, share)], layer)
        for maps, share in zip(map_sets, shares(count, map_sets), strict=True)
    ]


def learn_layers(
    key: Array, image_sets: Sequence[Any], recipe: Recipe, tools: Tools = Tools()
) -> tuple[Layer, ...]:
    """Learn each layer on the output of the one below, from sets of (n, h, w, c) images on 0..1.

    The sets are only indexed.
    """
    map_sets, layers = list(image_sets), []
    for depth, settings in enumerate(recipe):
        settings.check()
        for maps in map_sets:
            settings.check_fits(maps.shape)
            if maps.shape[-1] != map_sets[0].shape[-1]:
                raise ValueError(
                    f"Images of shapes {maps.shape}, {map_sets[0].shape} differ in channels."
                )
        order_key, *keys = (jax.random.fold_in(key, 3 * depth + n) for n in range(3))
        layer = _learn_atoms(keys, map_sets, settings, tools)
        if settings.mixing is not None:
            n_rows = max(_FEWEST_MIXED_ROWS, _ROWS_PER_CHANNEL * 2 * settings.n_atoms)
            cells = settings.cells(map_sets[0].shape[1]) * settings.cells(map_sets[0].shape[2])
            outputs = _some_outputs(order_key, map_sets, ceil_div(n_rows, cells), layer, tools)
            rows = [tools.place(x.reshape(-1, x.shape[-1])) for x in outputs]
            joined = rows[0].__array_namespace__().concat(rows) if len(rows) > 1 else rows[0]
            axes = principal_axes(joined, tools.eigh)
            mixing = partial_whitening(axes, settings.mixing, settings.n_channels, _MIXING_FLOOR)
            layer = replace(layer, mixing=mixing)
        layers.append(layer)
        if depth + 1 < len(recipe):
            map_sets = _some_outputs(order_key, map_sets, _SAMPLE_IMAGES, layer, tools)
    return tuple(layers)


def codes(
    images: AnyArray, layers: Sequence[Layer], symmetry: str = "none", precision: str = "highest"
) -> Array:
    """The last layer's output. It is the mean over the `symmetry`'s views of each image."""
    pixels = as_pixels(images)
    layers[0].settings.check_fits(pixels.shape)
    views = symmetric_views(pixels, symmetry)
    # The last mixing is linear, so it is done once, on the mean.
    unmixed = [*layers[:-1], replace(layers[-1], mixing=None)]
    each = encode_layers(views.reshape(-1, *views.shape[2:]), unmixed, precision)
    with products_in(precision):
        return mixed(each.reshape(*views.shape[:2], *each.shape[1:]).mean(axis=0), layers[-1])


def standardize(rows: Any, mean: Any, scale: Any) -> Any:
    """For JAX's arrays, and in place for NumPy's."""
    rows -= mean
    if scale is None:
        xp = rows.__array_namespace__()
        squares = xp.vecdot(rows, rows)[:, None] if xp is not jnp else (rows**2).sum(1)[:, None]
        scale = xp.sqrt(xp.maximum(squares, xp.finfo(rows.dtype).eps)) / ROW_LENGTH
    rows /= scale
    return rows


def learn_features(
    key: PRNGKeyArray,
    images: Real[AnyArray, "n h w c"],
    *,
    n_atoms: int,
    patch_size: int = 9,
    dictionary: str = "omp",
    contrast: bool | str = "auto",
    threshold: Number = PAPER_THRESHOLD,
    coder: Coder | Callable[[Array, Array], Array] | None = None,
    pool_size: int = 4,
    pool_grid: int = 2,
    n_patches: int | None = None,
    n_rounds: int = 50,
    symmetry: str = "none",
    precision: str = "auto",
) -> Features:
    """The 2012 paper's features of images on 0..1, as a pytree for `extract`.

    A whitened patch s is coded as max(tanh(Ds) - threshold, 0). The codes are standardised at
    each position, pooled to `pool_grid` cells a side, and scaled as (x - mean) / sqrt(var + 0.01).
    The other arguments are those of `jtemb.PatchFeatures`. The atoms are `.atoms`.

    >>> key = jax.random.key(0)
    >>> images = jax.random.uniform(key, (5, 6, 6, 1))
    >>> features = core.learn_features(key, images, n_atoms=4, patch_size=3, n_patches=99)
    >>> core.extract(features, images).shape
    (5, 16)
    """
    check_choice("contrast", contrast, ("auto", True, False))
    pixels = as_pixels(images)
    settings = paper_layer(
        n_atoms,
        patch_size,
        pool_grid,
        threshold=threshold,
        coder=coder,
        contrast=pixels.shape[-1] > 1 if contrast == "auto" else contrast,
        pool_size=pool_size,
        dictionary=dictionary,
        n_patches=n_patches,
        n_rounds=n_rounds,
    )
    layers = learn_layers(key, [pixels], (settings,))
    rows = codes(pixels, layers, symmetry, precision).reshape(len(pixels), -1)
    scale = jnp.sqrt(rows.var(axis=0) + VARIANCE_FLOOR)
    return Features(layers, rows.mean(axis=0), scale, symmetry, precision)


def learn_layered_features(
    key: PRNGKeyArray,
    images: Real[AnyArray, "n h w c"],
    *,
    n_atoms: int,
    pool_grid: int = 4,
    symmetry: str = "none",
    precision: str = "auto",
) -> Features:
    """The features of `jtemb.LayeredFeatures`, as a pytree for `extract`.

    Each of two layers codes a whitened patch s as max(±Ds - t |s|, 0), pools, takes the square
    root, and mixes the channels. A row is then centred, and given the length 10.

    >>> images = jax.ShapeDtypeStruct((5, 8, 8, 3), "float32")
    >>> def features_of(key, images):
    ...     return core.extract(core.learn_layered_features(key, images, n_atoms=8), images)
    >>> jax.eval_shape(features_of, jax.random.key(0), images).shape
    (5, 128)
    """
    pixels = as_pixels(images)
    layers = learn_layers(key, [pixels], two_layers(n_atoms, pool_grid))
    mean = codes(pixels, layers, symmetry, precision).mean(axis=0).ravel()
    return Features(layers, mean, None, symmetry, precision)


@jax.jit
def extract(features: Features, images: Real[AnyArray, "n h w c"]) -> Float[Array, "n features"]:
    """The standardised vectors of images on 0..1, of any size. uint8 images are divided by 255.

    The result has finite gradients in the pixels and in the `features`.

    >>> key = jax.random.key(0)
    >>> images = jax.random.uniform(key, (5, 6, 6, 1))
    >>> features = core.learn_features(key, images, n_atoms=4, patch_size=3, n_patches=99)
    >>> jax.grad(lambda image: core.extract(features, image)[0, 0])(images[:1]).shape
    (1, 6, 6, 1)
    """
    rows = codes(images, features.layers, features.symmetry, features.precision)
    return jnp.asarray(standardize(rows.reshape(len(rows), -1), features.mean, features.scale))
