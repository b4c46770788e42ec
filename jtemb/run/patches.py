"""The core's patch features for any number of images, in bounded memory and with progress."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array

from jtemb.core import hardware
from jtemb.core.numerics import ceil_div, power_of_two_below, round_up
from jtemb.core.patches import dictionary, features
from jtemb.core.patches.layer import Layer, LayerSettings, Recipe
from jtemb.run import devices, memory, scratch
from jtemb.run.callbacks import Progress, silent
from jtemb.run.keys import host_uniform
from jtemb.run.rows import Rows, column_moments, should_stay_on_device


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
        scratch.release(self.images)
        shifted = np.subtract(pixels, low, dtype=np.result_type(pixels.dtype, np.float32))
        shifted /= high - low
        if self.clips:
            shifted.clip(0, 1, out=shifted)
        return np.asarray(shifted.astype(np.float32, copy=False))


_atom_sums = devices.jit_on_mesh(dictionary.atom_sums)
# The number is fixed, so that the sums' rounding does not depend on the cores.
_CPU_PARTS = 8


def _eigh(matrix: Any) -> Any:
    """A TPU takes minutes to compile its own for thousands of columns."""
    if isinstance(matrix, Array) and hardware.platform() == "gpu":
        return jnp.linalg.eigh(matrix)
    return scipy.linalg.eigh(np.asarray(matrix), driver="evd", check_finite=False)


def _place(rows: Any) -> Any:
    """On a CPU, NumPy is as quick at these few sums, and has nothing to compile."""
    return rows if hardware.on_cpu() else jnp.asarray(rows)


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
    rows = patches if devices.holds(patches) else np.asarray(patches)
    rows = rows.astype(jax.dtypes.canonicalize_dtype(np.result_type(rows.dtype, "f")), copy=False)
    atoms, noise = dictionary.first_atoms(key, rows, n_atoms, method, host_uniform)
    if method != "omp":
        return np.asarray(atoms)
    n_devices, xp = devices.row_mesh().size, rows.__array_namespace__()
    n_parts = _CPU_PARTS if hardware.runs_in_turn() and n_devices == 1 else 1
    block = dictionary.block_rows(share := ceil_div(len(rows), n_devices * n_parts), n_atoms)

    def padded(at: np.ndarray) -> Any:
        """Padding here, with patches of zeros, spares each round a copy."""
        real = rows[at[0] : at[-1] + 1]
        return xp.pad(real, [(0, len(at) - len(real)), (0, 0)])

    positions = np.arange(round_up(share, block) * n_devices * n_parts).reshape(n_parts, -1)
    parts = [devices.divide_rows(padded, at) for at in positions]
    for done in range(n_rounds):
        sums = devices.in_lanes(partial(_atom_sums, devices.copy_to_all(atoms)), parts)
        atoms = dictionary.unit_atoms(sum(map(np.asarray, sums)), noise, done)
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
    then: Callable[[Any], Any] = lambda block: block,
    **options: Any,
) -> Any:
    """`encode_divided`'s output for the maps `which`. If it is large, an accelerator keeps it."""
    which, (_, height, width, _) = np.asarray(which), maps.shape
    size = len(which) * np.dtype(dtype).itemsize * _n_outputs(layers[-1].settings, height, width)
    layers, stays, out = devices.copy_to_all(layers), should_stay_on_device(size), list[Any]()
    # On a CPU, a larger block would take new pages of memory at each call.
    pixels_per_block = 2**14 if hardware.on_cpu() else 2**21 if len(layers) == 1 else 2**18
    pixels_per_block //= 8 if options.get("symmetry") == "turns" else 1
    for place, block in devices.map_rows(
        lambda block: encode_divided(block, layers, **options),
        lambda at: maps[which[at]],
        len(which),
        power_of_two_below(min(pixels_per_block // (height * width), 2048)),
        fetch=(lambda block: block.astype(dtype).block_until_ready()) if stays else devices.to_host,
    ):
        block = then(block)
        if stays:
            out.append(block)
        else:
            out = out or [scratch.aligned_empty((len(which), *block.shape[1:]), dtype)]
            out[0][place] = block
        progress("encoding", place.stop, len(which))
    return jnp.concatenate(out) if stays else out[0]


def _layer_outputs(maps: Any, which: Any, layer: Layer) -> Any:
    """The mixing is done apart, so that a layer has one program before it is learned and after."""

    def mixed(block: Any) -> Any:
        with hardware.products_in("highest"):
            mixing = layer.mixing
            return block if mixing is None else (_place(block) - mixing.mean) @ mixing.matrix

    return _outputs(maps, which, [replace(layer, mixing=None)], then=mixed)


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
    tools = features.Tools(
        host_uniform,
        _place,
        _eigh,
        partial(learn_dictionary, progress=progress),
        _layer_outputs,
    )
    pixels = [Pixels(images, bounds, clips) for images in image_sets]
    layers = features.learn_layers(key, pixels, recipe, tools)
    on_host = jax.tree.map(lambda x: np.asarray(x) if isinstance(x, Array) else x, layers)
    return Stack(bounds, on_host, clips)


def _n_outputs(settings: LayerSettings, height: int = 2**20, width: int = 2**20) -> int:
    """At most, for maps of this size."""
    grids = [replace(settings, grid=grid) for grid in np.ravel(settings.grid).tolist()]
    return settings.n_outputs * sum(grid.cells(height) * grid.cells(width) for grid in grids)


def check_codes_fit(n_images: int, recipe: Recipe, dtype: Any) -> None:
    size = np.dtype(dtype).itemsize * n_images * _n_outputs(recipe[-1])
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
) -> Any:
    """The last layer's output as rows. It is the mean over the `symmetry`'s views."""
    stack.layers[0].settings.check_fits(images.shape)
    stack.layers[0].check_channels(images.shape)
    check_codes_fit(len(images), tuple(layer.settings for layer in stack.layers), dtype)
    pixels = Pixels(images, stack.value_range, stack.clips)
    options: Any = {"symmetry": symmetry, "precision": precision, "dtype": dtype}
    codes = _outputs(pixels, np.arange(len(images)), stack.layers, progress=progress, **options)
    return codes.reshape(len(images), -1)


@partial(jax.jit, donate_argnums=0)
def _standardized(codes: Array, mean: Array, scale: Array | None) -> Any:
    return features.standardize(codes.astype(np.float32), mean, scale).astype(codes.dtype)


def standardize(codes: Any, mean: np.ndarray, scale: np.ndarray | None) -> Any:
    """The core's standardising, in place. The sums are in 32 bits, whatever `codes` are held in."""
    if devices.holds(codes):
        return _standardized(codes, mean, scale)
    for place, block in Rows.of(codes).blocks():
        codes[place] = features.standardize(block, mean, scale)
    scratch.release(codes)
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
