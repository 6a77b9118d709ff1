"""Positions on the Web Mercator square: 0 to 1 from west to east, and from north to south."""

from functools import lru_cache

import numpy as np
import pyproj
from numpy.typing import NDArray

Floats = NDArray[np.float64]

WGS84 = "EPSG:4326"
_MOST_LATITUDE = 85.051128


def project(x: Floats, y: Floats, crs: str) -> Floats:
    """Return a row for each point, with NaN in one that has no place on Earth.

    >>> project(np.array([90.0]), np.array([0.0]), WGS84).tolist()
    [[0.75, 0.5]]
    """
    if crs != WGS84:
        x, y = _to_degrees(crs).transform(x, y)
    latitude = np.radians(np.clip(y, -_MOST_LATITUDE, _MOST_LATITUDE))
    places = np.column_stack([x / 360 + 0.5, 0.5 - np.arcsinh(np.tan(latitude)) / (2 * np.pi)])
    places[~(np.isfinite(x) & np.isfinite(y))] = np.nan
    return places


def packed(places: Floats) -> bytes:
    """Return places as pairs of 32-bit fractions, which are good to a centimetre."""
    return (places * 2**32).astype(np.int64).astype("<u4").tobytes()


def extent(places: Floats) -> list[float]:
    """Return the west, north, east and south of some places, across the antimeridian if that is narrower."""
    x, y = places.T
    across = np.where(x < 0.5, x + 1, x)
    x = across if np.ptp(across) < np.ptp(x) - 1e-9 and np.ptp(across) < 0.5 else x
    return [float(edge) for edge in (x.min(), y.min(), x.max(), y.max())]


@lru_cache(maxsize=32)
def _to_degrees(crs: str) -> pyproj.Transformer:
    return pyproj.Transformer.from_crs(crs, WGS84, always_xy=True)
