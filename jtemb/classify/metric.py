"""The distance by which `search` compares features, of classes that were learned or not."""

from dataclasses import dataclass

import numpy as np

from jtemb.run.rows import Matrix, Rows

_TINY = 1e-12


@dataclass(frozen=True, eq=False)
class SearchMetric:
    """Scaled features, whose part along the orthonormal `axes` is multiplied by `matrix`.

    The rest stays as it is, since a class that was never learned may differ in just that. With no
    `matrix`, nothing that was learned did better than the features themselves.
    """

    mean: np.ndarray
    scale: np.ndarray
    axes: np.ndarray | None = None
    matrix: np.ndarray | None = None

    def vectors(self, features: Matrix) -> np.ndarray:
        blocks = Rows.of(features, self.mean, self.scale).blocks()
        return np.vstack([self.of_scaled(np.asarray(block, np.float32)) for _, block in blocks])

    def of_scaled(self, rows: np.ndarray) -> np.ndarray:
        """A row's direction and the logarithm of its length, which counts in few dimensions."""
        if self.axes is None or self.matrix is None:
            return rows
        along = rows @ self.axes.T
        moved = rows + (along @ self.matrix.T - along) @ self.axes
        lengths = np.linalg.norm(moved, axis=1, keepdims=True).clip(_TINY)
        return np.hstack([moved / lengths, np.log(lengths)])
