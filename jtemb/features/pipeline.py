"""The whole feature pipeline, streamed over images in bounded memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jtemb import devices, memory
from jtemb.callbacks import Progress, silent
from jtemb.checks import check_choice, check_count
from jtemb.features.dictionary import METHODS, learn_dictionary
from jtemb.features.encoding import MAP_LIMIT, Encoding, encode
from jtemb.features.patches import normalize_contrast, sample_patches, to_unit_range
from jtemb.features.whitening import Whitening, fit_whitening, whiten
from jtemb.rows import Rows, column_moments

_VARIANCE_FLOOR = 0.01


@dataclass(frozen=True)
class DictionarySettings:
    """How the dictionary is learned. The defaults are the paper's."""

    n_atoms: int = 4000
    method: str = "omp"
    n_patches: int = 400_000
    n_rounds: int = 50

    def __post_init__(self) -> None:
        check_choice("dictionary", self.method, METHODS)
        check_count("n_atoms", self.n_atoms, minimum=2)
        check_count("n_patches", self.n_patches, minimum=2)
        check_count("n_rounds", self.n_rounds)


class Codebook(NamedTuple):
    """What is learned from patches. `value_range` holds the pixel values that map to 0 and 1."""

    value_range: np.ndarray
    whitening: Whitening
    atoms: np.ndarray


def check_images(images: np.ndarray, patch_size: int, n_channels: int) -> None:
    """Refuse (n, h, w, c) images that the patches do not fit."""
    _, height, width, channels = images.shape
    if min(height, width) < patch_size:
        hint = " If the channels come first, move them last." if height <= 4 else ""
        raise ValueError(
            f"A {patch_size}x{patch_size} patch does not fit images of shape {images.shape}, "
            f"read as (n, height, width, channels). Lower patch_size.{hint}"
        )
    if channels != n_channels:
        raise ValueError(
            f"Images of shape {images.shape} have {channels} channel(s), "
            f"but the dictionary's patches have shape {(patch_size, patch_size, n_channels)}."
        )


def fit_codebook(
    key: Array,
    image_sets: Sequence[np.ndarray],
    value_range: tuple[float, float],
    settings: DictionarySettings,
    encoding: Encoding,
    progress: Progress = silent,
) -> Codebook:
    """Sample, normalise and whiten patches of (n, h, w, c) image sets, and learn their atoms."""
    for images in image_sets:
        check_images(images, encoding.patch_size, image_sets[0].shape[-1])
    length = encoding.patch_size**2 * image_sets[0].shape[-1]
    size = 4 * length * (5 * settings.n_patches + 5 * settings.n_atoms + 8 * length)
    memory.require(size, memory.host_bytes(), "The dictionary", "n_patches, n_atoms or patch_size")
    sample_key, atom_key = jax.random.split(key)
    bounds = np.array(value_range, np.float64)
    sampled = sample_patches(sample_key, image_sets, settings.n_patches, encoding.patch_size)
    patches = to_unit_range(sampled, bounds)
    if encoding.contrast:
        patches = normalize_contrast(patches)
    whitening = fit_whitening(patches)
    atoms = learn_dictionary(
        atom_key,
        whiten(patches, whitening),
        settings.n_atoms,
        method=settings.method,
        n_rounds=settings.n_rounds,
        progress=progress,
    )
    return Codebook(bounds, whitening, atoms)


@partial(jax.jit, static_argnames=("encoding", "mesh"))
def encode_divided(
    images: Array, whitening: Whitening, atoms: Array, *, encoding: Encoding, mesh: Mesh
) -> Array:
    """`encode` in the form that suits the hardware, each device on its share of the images."""
    cpu = mesh.devices.flat[0].platform == "cpu"
    pixels = images.shape[1] * images.shape[2]
    numbers_at_once = 2**21 if cpu else 2**28
    at_once = max(1, numbers_at_once // (pixels * max(atoms.shape)))
    return jax.shard_map(
        partial(
            encode,
            encoding=encoding,
            unfolded=cpu and pixels * atoms.shape[1] <= MAP_LIMIT // 4,
            map_limit=max(MAP_LIMIT, numbers_at_once),
            at_once=min(1 << (at_once.bit_length() - 1), len(images) // mesh.size),
        ),
        mesh=mesh,
        in_specs=(devices.DIVIDED, devices.COPIED, devices.COPIED),
        out_specs=devices.DIVIDED,
        check_vma=False,
    )(images, whitening, atoms)


def check_codes_fit(n_images: int, n_atoms: int, encoding: Encoding) -> None:
    size = 4 * n_images * encoding.pool_grid**2 * n_atoms
    job = f"Encoding {n_images:,} images"
    memory.require(size, memory.host_bytes(), job, "n_atoms or pool_grid")


def encode_images(
    images: np.ndarray,
    codebook: Codebook,
    encoding: Encoding,
    *,
    out: np.ndarray | None = None,
    progress: Progress = silent,
) -> np.ndarray:
    """The pooled codes of any number of (n, h, w, c) images, written to `out` if it is given."""
    n_atoms, length = codebook.atoms.shape
    check_images(images, encoding.patch_size, length // encoding.patch_size**2)
    if out is None:
        check_codes_fit(len(images), n_atoms, encoding)
        out = np.empty((len(images), encoding.pool_grid**2 * n_atoms), np.float32)
    mesh = devices.row_mesh()
    whitening, atoms = devices.copy_to_all((codebook.whitening, codebook.atoms), mesh)
    pixels_per_block = 2**17 if devices.on_cpu() else 2**21
    per_block = max(1, pixels_per_block // (images.shape[1] * images.shape[2]))
    for place, codes in devices.map_rows(
        lambda block: encode_divided(block, whitening, atoms, encoding=encoding, mesh=mesh),
        lambda at: to_unit_range(images[at], codebook.value_range),
        len(images),
        1 << (per_block.bit_length() - 1),
    ):
        out[place] = codes
        progress("encoding", place.stop, len(images))
    return out


def fit_standardizer(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and scale of the paper's (x - mean) / sqrt(variance + 0.01)."""
    mean, variance = column_moments(Rows.of(codes))
    if len(codes) > 1 and variance.max() < 1e-12:
        raise ValueError(
            "Every feature is constant: the images are all alike, or too faint for value_range. "
            "Check value_range, or set contrast=True."
        )
    return mean.astype(np.float32), np.sqrt(variance + _VARIANCE_FLOOR).astype(np.float32)
