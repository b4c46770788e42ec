"""Features from a stack of layers, each learned without labels on the output of the one below."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from jtemb import devices, memory
from jtemb.callbacks import Progress, silent
from jtemb.features.layer import Coder, FeatureLayer, LayerSettings, pooled_codes
from jtemb.features.patches import normalize_contrast, sample_patches, to_unit_range
from jtemb.features.whitening import fit_partial_whitening, whiten
from jtemb.numerics import ceil_div, host_generator

_SAMPLE_IMAGES = 4096
_PATCHES_PER_ATOM = 100
_FEWEST_PATCHES = 20_000
_ROWS_PER_CHANNEL = 20
_PATCH_FLOOR = 0.01
_MIXING_FLOOR = 0.001
# With one length for any number of features, one penalty suits every size of stack.
ROW_LENGTH = 10.0

Recipe = tuple[LayerSettings, ...]


class Stack(NamedTuple):
    """`value_range` holds the pixel values that map to 0 and 1."""

    value_range: np.ndarray
    layers: list[FeatureLayer]


def two_layers(n_atoms: int = 1024, pool_grid: int = 4) -> Recipe:
    """The recipe that won the ablation, with `n_atoms` in its second layer."""
    small = n_atoms <= 256
    first = LayerSettings(
        64 if small else 128,
        patch_size=5,
        grid=24,
        coder=Coder(threshold=0.1),
        n_channels=48 if small else 64,
        whitening=0.5,
        contrast=True,
        halves=True,
    )
    second = LayerSettings(
        n_atoms, patch_size=3, grid=pool_grid, rank=192 if small else 256, n_channels=n_atoms
    )
    return first, second


@partial(jax.jit, static_argnames=("recipe", "mesh"))
def _through_layers(maps: Array, layers: list[FeatureLayer], recipe: Recipe, mesh: Mesh) -> Array:
    def share(maps: Array, layers: list[FeatureLayer]) -> Array:
        for (whitening, atoms, mixing), settings in zip(layers, recipe, strict=True):
            pool = partial(pooled_codes, whitening=whitening, atoms=atoms, settings=settings)
            # A CPU is quickest with one image's codes in its cache.
            at_once = None if mesh.devices.flat[0].platform == "cpu" else len(maps)
            maps = lax.map(pool, maps, batch_size=at_once)
            maps = maps if mixing is None else whiten(maps, mixing)
        return maps

    specs = (devices.DIVIDED, devices.COPIED)
    run = jax.shard_map(share, mesh=mesh, in_specs=specs, out_specs=specs[0], check_vma=False)
    return run(maps, layers)


def _outputs(
    maps: np.ndarray, stack: Stack, recipe: Recipe, progress: Progress = silent
) -> np.ndarray:
    """The (n, cells, cells, channels) output for (n, h, w, c) inputs, a block at a time."""
    mesh, out = devices.row_mesh(), None
    layers = devices.copy_to_all(stack.layers, mesh)
    pixels_per_block = 2**16 if devices.on_cpu() else 2**18
    per_block = int(np.clip(pixels_per_block // (maps.shape[1] * maps.shape[2]), 1, 256))
    for place, block in devices.map_rows(
        lambda block: _through_layers(block, layers, recipe, mesh),
        lambda at: to_unit_range(maps[at], stack.value_range),
        len(maps),
        1 << (per_block.bit_length() - 1),
    ):
        out = np.empty((len(maps), *block.shape[1:]), np.float32) if out is None else out
        out[place] = block
        progress("encoding", place.stop, len(maps))
    assert out is not None
    return out


def _fit_layer(
    key: Array, map_sets: list[np.ndarray], value_range: np.ndarray, settings: LayerSettings
) -> FeatureLayer:
    sample_key, atom_key = jax.random.split(key)
    size = settings.patch_size
    wide_enough = [
        np.pad(maps, ((0, 0), *[(0, max(0, size - n)) for n in maps.shape[1:3]], (0, 0)), "reflect")
        for maps in map_sets
    ]
    n_patches = max(_FEWEST_PATCHES, _PATCHES_PER_ATOM * settings.n_atoms)
    patches = to_unit_range(sample_patches(sample_key, wide_enough, n_patches, size), value_range)
    if settings.contrast:
        patches = np.asarray(normalize_contrast(patches))
    whitening = fit_partial_whitening(patches, settings.whitening, settings.rank, _PATCH_FLOOR)
    atoms = settings.coder.learn(atom_key, np.asarray(whiten(patches, whitening)), settings.n_atoms)

    unmixed = FeatureLayer(whitening, atoms, None)
    n_rows = max(_FEWEST_PATCHES, _ROWS_PER_CHANNEL * 2 * settings.n_atoms)
    n_images, parts = sum(map(len, map_sets)), []
    for maps in map_sets:
        n_cells = settings.cells(maps.shape[1]) * settings.cells(maps.shape[2])
        some = maps[: ceil_div(n_rows * len(maps), n_images * n_cells)]
        codes = _outputs(some, Stack(value_range, [unmixed]), (settings,))
        parts.append(codes.reshape(-1, codes.shape[-1]))
    rows = np.concatenate(parts)
    mixing = fit_partial_whitening(rows, settings.mixing, settings.n_channels, _MIXING_FLOOR)
    return unmixed._replace(mixing=mixing)


def fit_stack(
    key: Array,
    image_sets: Sequence[np.ndarray],
    value_range: tuple[float, float],
    recipe: Recipe,
    progress: Progress = silent,
) -> Stack:
    """Learn each layer from a sample of the (n, h, w, c) image sets, which may differ in size."""
    for images in image_sets:
        _check_channels(images, image_sets[0].shape[-1])
    widest = max(settings.n_atoms for settings in recipe)
    memory.require(600 * widest * (widest + 1500), memory.host_bytes(), "This stack", "n_atoms")
    rng, total = host_generator(key), sum(map(len, image_sets))
    # A random order lets each step take as many images from the front as it needs.
    map_sets = [
        images[rng.permutation(len(images))[: ceil_div(_SAMPLE_IMAGES * len(images), total)]]
        for images in image_sets
    ]
    stack = Stack(np.array(value_range, np.float64), [])
    bounds = stack.value_range
    for depth, settings in enumerate(recipe):
        progress("layers", depth, len(recipe))
        layer = _fit_layer(jax.random.fold_in(key, depth), map_sets, bounds, settings)
        stack.layers.append(layer)
        if depth + 1 < len(recipe):
            map_sets = [_outputs(maps, Stack(bounds, [layer]), (settings,)) for maps in map_sets]
            bounds = np.array([0.0, 1.0])
    progress("layers", len(recipe), len(recipe))
    return stack


def _check_channels(images: np.ndarray, n_channels: int) -> None:
    if images.shape[-1] != n_channels:
        raise ValueError(
            f"Images of shape {images.shape} have {images.shape[-1]} channel(s), "
            f"but the first layer's patches have {n_channels}."
        )


def n_features(stack: Stack, recipe: Recipe) -> int:
    mixing = stack.layers[-1].mixing
    assert mixing is not None
    return int(recipe[-1].grid ** 2 * mixing.matrix.shape[1])


def check_codes_fit(n_images: int, width: int, mirror: bool) -> None:
    size, job = 4 * (1 + mirror) * n_images * width, f"Encoding {n_images:,} images"
    memory.require(size, memory.host_bytes(), job, "n_atoms or pool_grid")


def encode_stack(
    images: np.ndarray,
    stack: Stack,
    recipe: Recipe,
    *,
    mirror: bool = False,
    progress: Progress = silent,
) -> np.ndarray:
    """The last layer's output as rows. With `mirror`, the mean of the image's and its mirror's."""
    _check_channels(images, len(stack.layers[0].whitening.mean) // recipe[0].patch_size ** 2)
    check_codes_fit(len(images), n_features(stack, recipe), mirror)
    codes = _outputs(images, stack, recipe, progress)
    if mirror:
        codes += _outputs(images[:, :, ::-1], stack, recipe, progress)
        codes /= 2
    return codes.reshape(len(images), -1)


def equalize(codes: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Centre the rows and give each the length `ROW_LENGTH`, in place."""
    codes -= mean
    squares = np.einsum("ij,ij->i", codes, codes)[:, None]
    codes *= ROW_LENGTH / np.sqrt(np.maximum(squares, np.finfo(codes.dtype).eps))
    return codes
