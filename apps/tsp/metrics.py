"""The distance functions of TSPLIB95, each from all coordinates to a matrix of whole numbers."""

from collections.abc import Callable, Iterator
from functools import reduce

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def _gaps(points: Floats) -> Iterator[Floats]:
    return (np.abs(axis[:, None] - axis) for axis in points.T)


def _squares(points: Floats) -> Floats:
    return reduce(np.add, (gap * gap for gap in _gaps(points)))


def _nearest(distances: Floats) -> Floats:
    # TSPLIB rounds halves up, where NumPy rounds them to even.
    return np.floor(distances + 0.5)


def _euclidean(points: Floats) -> Floats:
    return _nearest(np.sqrt(_squares(points)))


def _ceiling(points: Floats) -> Floats:
    return np.ceil(np.sqrt(_squares(points)))


def _pseudo_euclidean(points: Floats) -> Floats:
    return np.ceil(np.sqrt(_squares(points) / 10))


def _manhattan(points: Floats) -> Floats:
    return _nearest(reduce(np.add, _gaps(points)))


def _maximum(points: Floats) -> Floats:
    return _nearest(reduce(np.maximum, _gaps(points)))


def _geographical(points: Floats) -> Floats:
    # Coordinates are degrees.minutes. The published optima depend on this short pi and on truncation.
    degrees = np.trunc(points)
    latitude, longitude = (3.141592 * (degrees + 5 * (points - degrees) / 3) / 180).T
    q1 = np.cos(longitude[:, None] - longitude)
    q2 = np.cos(latitude[:, None] - latitude)
    q3 = np.cos(latitude[:, None] + latitude)
    angles: Floats = np.arccos(np.clip(0.5 * ((1 + q1) * q2 - (1 - q1) * q3), -1, 1))
    return np.floor(6378.388 * angles + 1)


METRICS: dict[str, tuple[int, Callable[[Floats], Floats]]] = {
    "EUC_2D": (2, _euclidean),
    "EUC_3D": (3, _euclidean),
    "CEIL_2D": (2, _ceiling),
    "ATT": (2, _pseudo_euclidean),
    "MAN_2D": (2, _manhattan),
    "MAN_3D": (3, _manhattan),
    "MAX_2D": (2, _maximum),
    "MAX_3D": (3, _maximum),
    "GEO": (2, _geographical),
}
"""For each EDGE_WEIGHT_TYPE, the number of coordinates and the function."""
