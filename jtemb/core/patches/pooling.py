"""Average pooling, written as matrices of weights over positions."""

import numpy as np

from jtemb.core.numerics import ceil_div


def axis_weights(n_positions: int, pool_size: int, pool_grid: int) -> np.ndarray:
    """(pool_grid, n_positions) weights that average into cells, then cells into regions.

    Cells shrink on a small map, leftover positions join the last cell, and a cell that
    straddles two regions counts in both.
    """
    cell_size = min(pool_size, max(1, n_positions // pool_grid))
    n_cells = n_positions // cell_size
    cell = np.minimum(np.arange(n_positions) // cell_size, n_cells - 1)
    region = np.arange(pool_grid)[:, None]
    first = region * n_cells // pool_grid
    stop = np.array([[ceil_div((r + 1) * n_cells, pool_grid)] for r in range(pool_grid)])
    return ((first <= cell) & (cell < stop)) / (np.bincount(cell)[cell] * (stop - first))


def gaussian_weights(n_positions: int, n_cells: int) -> np.ndarray:
    """(n_cells, n_positions) weights of Gaussian cells, with a deviation of half a spacing."""
    spacing = n_positions / n_cells
    centres = (np.arange(n_cells)[:, None] + 0.5) * spacing - 0.5
    weights = np.exp(-2 * ((np.arange(n_positions) - centres) / max(spacing, 1)) ** 2)
    # Far tails would be denormal in float32, which a CPU multiplies slowly.
    weights[weights < 1e-4] = 0
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def cell_weights(n_positions: int, n_cells: int, pool_size: int | None) -> np.ndarray:
    """The paper's two levels of averages or, with no `pool_size`, Gaussian cells."""
    if pool_size is None:
        return gaussian_weights(n_positions, n_cells)
    return axis_weights(n_positions, pool_size, n_cells)
