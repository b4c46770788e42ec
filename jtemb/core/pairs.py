"""One tiled pass over all pairs of points, which every objective shares.

The points are cut into an odd number of blocks, T. Pairing each block with the one `offset`
places on, for offsets 0 to (T - 1) / 2, meets every pair once. Each tile is reduced to a
small summary under `jax.checkpoint`, so neither the loss nor its gradient holds an n x n array.
Devices divide the offsets among them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Bool, Float, Shaped

from jtemb.core import hardware
from jtemb.core.distances import Distance, as_measured, squared_distances
from jtemb.core.numerics import AnyArray, ceil_div, distance_factors, matmul, pad_rows
from jtemb.core.targets import Target, as_target

Summary = TypeVar("Summary")


class Tile(NamedTuple):
    """A block of pairs. `similarity` compares their labels, and only `valid` pairs count."""

    squared_distance: Array
    similarity: Array
    valid: Array


class _Points(NamedTuple):
    factor: Array
    target: Target
    mask: Array
    number: Array


def centre(z: Array, mask: Array) -> Array:
    """Move the unmasked points' mean to the origin, and put the masked points there."""
    inside = jnp.where(mask[:, None], z, 0)
    mean = lax.stop_gradient(inside.sum(axis=0) / jnp.maximum(mask.sum(), 1).astype(z.dtype))
    return jnp.where(mask[:, None], inside - mean, 0)


def kept(summary: Array) -> Array:
    """Mark a small array that the gradient should keep from the tile, and not work out again."""
    return checkpoint_name(summary, "kept")


def _remade(function: Callable[..., Any]) -> Callable[..., Any]:
    policy = jax.checkpoint_policies.save_only_these_names("kept")
    return jax.checkpoint(function, prevent_cse=False, policy=policy)


def _largest_tile() -> int:
    return 512 if hardware.on_cpu() else 4096


def working_numbers(n_rows: int, group_size: int | None) -> int:
    """About how many numbers the tiles and their gradients hold at once."""
    side = min(group_size or n_rows, n_rows, _largest_tile())
    n_at_once = 1 if group_size is None or hardware.on_cpu() else ceil_div(n_rows, group_size)
    return 8 * n_at_once * side**2


def _factors(z: Array, mask: Array, n_rows: int, distance: Distance) -> tuple[Array, Array]:
    """What a tile's two sides are cut from, padded to `n_rows`."""
    if callable(distance):
        # A user's distance may have no value at the origin, so a real point stands in for padding.
        filled = jnp.where(pad_rows(mask, n_rows)[:, None], pad_rows(z, n_rows), z[mask.argmax()])
        return filled, filled
    z = jnp.asarray(as_measured(z, distance))
    return distance_factors(z, z)


def _tile(left: _Points, right: _Points, wanted: Array, distance: Distance) -> Tile:
    similarity = left.target.similarity(right.target)
    if callable(distance):
        squared_distance = squared_distances(left.factor, right.factor, distance)
    else:
        squared_distance = jnp.maximum(matmul(left.factor, right.factor.T), 0)
    return Tile(squared_distance, similarity, wanted & left.mask[:, None] & right.mask)


def summarize_pairs(
    summarize: Callable[..., Summary],
    z: Float[AnyArray, "n d"],
    labels: Shaped[AnyArray, "n ..."] | Target,
    mask: Bool[AnyArray, " n"],
    *shared: Array | None,
    by_row: bool,
    distance: Distance = "euclidean",
) -> Summary:
    """Apply `summarize(tile, axis, *shared)` to every tile, and stack the summaries for merging.

    Each array in the result is (pieces, 1), and covers every unordered pair once. With `by_row`
    it is (pieces, n), and column i covers the pairs of point i. For the Euclidean `distance`, `z`
    should be centred.
    `summarize` must get its arrays through `shared`, since `shard_map` cannot differentiate one
    that it closes over.

    >>> def spread(tile, axis):
    ...     return tile.squared_distance.sum(axis, where=tile.valid & tile.similarity)
    >>> z, y = jnp.array([[-2.0], [1.0], [1.0]]), jnp.array([0, 0, 1])
    >>> print(core.summarize_pairs(spread, z, y, jnp.ones(3, bool), by_row=False).sum())
    9.0
    """
    n, n_devices = len(z), hardware.n_dividing_devices()
    n_offsets = n_devices * ceil_div(ceil_div(n, _largest_tile()) + 1, 2 * n_devices)
    n_blocks = 2 * n_offsets - 1
    size = ceil_div(n, n_blocks)

    def in_blocks(x: Array) -> Array:
        return pad_rows(x, n_blocks * size).reshape(n_blocks, size, *x.shape[1:])

    z, target, mask = jnp.asarray(z), as_target(labels), jnp.asarray(mask)
    sides = tuple(
        jax.tree.map(in_blocks, _Points(factor, target, mask, jnp.arange(n)))
        for factor in _factors(z, mask, n_blocks * size, distance)
    )

    if by_row and n_blocks == 1:
        # One tile holds both orders of every pair, so its rows are all that is needed.
        def whole(left: _Points, right: _Points) -> Summary:
            return summarize(_tile(left, right, ~jnp.eye(n, dtype=bool), distance), 1, *shared)

        rows: Summary = jax.vmap(_remade(whole))(*sides)
        return rows

    def at_offset(offset: Array, left: _Points, right: _Points, shared: Any) -> Any:
        def one_tile(blocks: tuple[_Points, _Points]) -> Any:
            once = (offset > 0) | (blocks[0].number[:, None] < blocks[1].number)
            tile = _tile(*blocks, once, distance)
            if by_row:
                return summarize(tile, 1, *shared), summarize(tile, 0, *shared)
            return summarize(tile, None, *shared)

        shifted = jax.tree.map(lambda x: jnp.roll(x, offset, axis=0), right)
        summaries = lax.map(_remade(one_tile), (left, shifted))
        if not by_row:
            return jax.tree.map(lambda x: x[:, None], summaries)
        return jax.tree.map(
            lambda rows, columns: jnp.stack([rows, jnp.roll(columns, -offset, axis=0)]).reshape(
                2, -1
            )[:, :n],
            *summaries,
        )

    def at_offsets(offsets: Array, left: _Points, right: _Points, shared: Any) -> Any:
        # Keeping each offset's shifted copy of the points costs more memory than it is worth.
        step = jax.checkpoint(at_offset, prevent_cse=False) if n_offsets > 8 else at_offset
        return lax.map(lambda offset: step(offset, left, right, shared), offsets)

    run = at_offsets
    if n_devices > 1:
        specs = (hardware.DIVIDED, *[hardware.COPIED] * 3)
        run = jax.shard_map(at_offsets, in_specs=specs, out_specs=hardware.DIVIDED, check_vma=False)
    stacked = run(jnp.arange(n_offsets), sides[0], sides[1], shared)
    result: Summary = jax.tree.map(lambda x: x.reshape(-1, x.shape[-1]), stacked)
    return result
