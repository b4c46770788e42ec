"""Points that tell the next step of any pipeline which distance they were trained for."""

from typing import Self

import numpy as np

from jtemb.core.distances import Distance


class Points(np.ndarray):
    """An array in all else. scikit-learn hands a step nothing but the last one's result."""

    distance: Distance

    def __new__(cls, values: np.ndarray, distance: Distance) -> Self:
        points = np.asarray(values).view(cls)
        points.distance = distance
        return points

    def __array_finalize__(self, parent: object) -> None:
        self.distance = distance_of(parent)

    def __reduce_ex__(self, protocol: object) -> tuple[type, tuple[np.ndarray, Distance]]:
        return Points, (np.asarray(self), self.distance)


def distance_of(points: object) -> Distance:
    return points.distance if isinstance(points, Points) else "euclidean"
