"""The core's patch features for any number of images, in bounded memory and with progress."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jtemb.core import hardware
from jtemb.core.numerics import ceil_div, power_of_two_below
from jtemb.core.patches import dictionary, features
from jtemb.core.patches.layer import Layer, Recipe
from jtemb.run import devices, memory
from jtemb.run.callbacks import Progress, silent
from jtemb.run.rows import Rows, aligned_empty, column_moments


class Stack(NamedTuple):
    """`value_range` holds the pixel values that map to 0 and 1, and `clips` keeps them there."""

    value_range: np.ndarray
    layers: tuple[Layer, ...]
    clips: bool = False


@dataclass(frozen=True, eq=False)
class Pixels:
    """(n, h, w, c) images that give floats on 0..1 when indexed, and read nothing else."""

    images: np.ndarray
    value_range: np.ndarray
    clips: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return self.images.shape

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: Any) -> np.ndarray:
        pixels, (low, high) = self.images[devices.to_host(index)], map(float, self.value_range)
        shifted = np.subtract(pixels, low, dtype=np.result_type(pixels.dtype, np.float32))
        shifted /= high - low
        if self.clips:
            shifted.clip(0, 1, out=shifted)
        return np.asarray(shifted.astype(np.float32, copy=False))


_omp_round = devices.jit_on_mesh(dictionary.omp_round)


@memory.refusing("The dictionary", "n_patches, n_atoms or patch_size")
def learn_dictionary(
    key: Array,
    patches: Array | np.ndarray,
    n_atoms: int,
    *,
    method: str = "omp",
    n_rounds: int = 50,
    progress: Progress = silent,
) -> np.ndarray:
    """(n_atoms, length) unit atoms from whitened (n, length) patches.

    This is `core.learn_dictionary` a round at a time, with the patches divided among the devices.
    """
    rows = np.asarray(patches)
    atoms = dictionary.learn_dictionary(key, rows, n_atoms, method=method, n_rounds=0)
    if method == "omp":
        n_devices, dtype = devices.row_mesh().size, atoms.dtype
        block = dictionary.block_rows(share := ceil_div(len(rows), n_devices), n_atoms)
        # Padding here, with patches of zeros, spares each round a copy.
        divided = devices.divide_rows(
            lambda at: (rows.take(at, 0, mode="clip") * (at < len(rows))[:, None]).astype(dtype),
            np.arange(ceil_div(share, block) * block * n_devices),
        )
        atoms = devices.copy_to_all(atoms)
        for done in range(n_rounds):
            atoms = _omp_round(key, done, atoms, divided).block_until_ready()
            progress("dictionary", done + 1, n_rounds)
    return np.asarray(atoms)


@partial(devices.jit_on_mesh, static=("symmetry", "precision"))
def encode_divided(images: Array, layers: Sequence[Layer], **options: Any) -> Array:
    """Each device encodes its share of the images."""
    specs = (hardware.DIVIDED, hardware.COPIED)
    encode: Any = partial(features.codes, **options)
    return jax.shard_map(encode, in_specs=specs, out_specs=specs[0], check_vma=False)(
        images, layers
    )


@memory.refusing("Encoding", "n_atoms or the size of the images")
def _outputs(
    maps: Any,
    which: Any,
    layers: Sequence[Layer],
    *,
    dtype: Any = np.float32,
    progress: Progress = silent,
    **options: Any,
) -> np.ndarray:
    """`encode_divided`'s output for the maps `which`, a block at a time."""
    which, layers, out = np.asarray(which), devices.copy_to_all(layers), np.zeros(0)
    pixels_per_block = 2**16 if hardware.on_cpu() else 2**21 if len(layers) == 1 else 2**18
    pixels_per_block //= 8 if options.get("symmetry") == "turns" else 1
    for place, block in devices.map_rows(
        lambda block: encode_divided(block, layers, **options),
        lambda at: maps[which[at]],
        len(which),
        power_of_two_below(min(pixels_per_block // (maps.shape[1] * maps.shape[2]), 2048)),
    ):
        out = out if out.size else aligned_empty((len(which), *block.shape[1:]), dtype)
        out[place] = block
        progress("encoding", place.stop, len(which))
    return out


def fit_stack(
    key: Array,
    image_sets: Sequence[np.ndarray],
    value_range: tuple[float, float],
    recipe: Recipe,
    progress: Progress = silent,
    clips: bool = False,
) -> Stack:
    """Learn each layer from sets of (n, h, w, c) images, which may differ in size."""
    channels = image_sets[0].shape[-1]
    for settings in recipe:
        settings.check()
        length, n_codes = settings.patch_size**2 * channels, 2 * settings.n_atoms
        size = 4 * length * (5 * settings.patch_count + 5 * settings.n_atoms + 8 * length)
        size += 0 if settings.mixing is None else 150 * n_codes * (n_codes + 3000)
        lower = "n_patches, n_atoms or patch_size" if len(recipe) == 1 else "n_atoms"
        memory.require(size, memory.host_bytes(), "The dictionary", lower)
        channels = settings.n_outputs
    bounds = np.array(value_range, np.float64)
    layers = features.learn_layers(
        key,
        [Pixels(images, bounds, clips) for images in image_sets],
        recipe,
        dictionary=partial(learn_dictionary, progress=progress),
        encode=lambda maps, which, layer: _outputs(maps, which, [layer]),
    )
    on_host = jax.tree.map(lambda x: np.asarray(x) if isinstance(x, Array) else x, layers)
    return Stack(bounds, on_host, clips)


def n_features(recipe: Recipe) -> int:
    return recipe[-1].grid ** 2 * recipe[-1].n_outputs


def check_codes_fit(n_images: int, recipe: Recipe, dtype: Any) -> None:
    size = np.dtype(dtype).itemsize * n_images * n_features(recipe)
    memory.require(
        size, memory.host_bytes(), f"Encoding {n_images:,} images", "n_atoms or pool_grid"
    )


def encode_stack(
    images: np.ndarray,
    stack: Stack,
    *,
    symmetry: str = "none",
    precision: str = "highest",
    dtype: Any = np.float32,
    progress: Progress = silent,
) -> np.ndarray:
    """The last layer's output as rows. It is the mean over the `symmetry`'s views."""
    stack.layers[0].settings.check_fits(images.shape)
    stack.layers[0].check_channels(images.shape)
    check_codes_fit(len(images), tuple(layer.settings for layer in stack.layers), dtype)
    pixels = Pixels(images, stack.value_range, stack.clips)
    options = {"symmetry": symmetry, "precision": precision}
    codes = _outputs(
        pixels, np.arange(len(images)), stack.layers, dtype=dtype, progress=progress, **options
    )
    return codes.reshape(len(images), -1)


def standardize(codes: np.ndarray, mean: np.ndarray, scale: np.ndarray | None) -> np.ndarray:
    """The core's standardising, in place. The sums are in 32 bits, whatever `codes` are held in."""
    for place, block in Rows.of(codes).blocks():
        codes[place] = features.standardize(block, mean, scale)
    return codes


def fit_standardizer(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and scale of the paper's (x - mean) / sqrt(variance + 0.01)."""
    mean, variance = column_moments(Rows.of(codes))
    if len(codes) > 1 and variance.max() < 1e-12:
        raise ValueError(
            "Every feature is constant: the images are all alike, or too faint for value_range. "
            "Check value_range, or set contrast=True."
        )
    return mean.astype(np.float32), np.sqrt(variance + features.VARIANCE_FLOOR).astype(np.float32)
