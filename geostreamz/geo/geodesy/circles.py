"""Circles in metres on the WGS 84 ellipsoid."""

from typing import Any, NamedTuple, Self

import numpy as np
import shapely

from geostreamz.events.batch import Floats
from geostreamz.events.field import WGS84
from geostreamz.geo import antimeridian
from geostreamz.geo.geodesy.crs import describe, is_geographic, metres_per_unit, trace, transform
from geostreamz.geo.geodesy.ellipsoid import onward
from geostreamz.geo.linework import all_finite, object_array
from geostreamz.messages import Error

# Just short of a quarter of a meridian, so that no circle holds both poles.
_LARGEST_RADIUS = 10_000_000


class Circle(NamedTuple):
    """A centre, as longitude and latitude in WGS 84, and a radius in metres."""

    x: float
    y: float
    radius: float

    @classmethod
    def checked(cls, given: Any, crs: str) -> Self:
        """Return the circle for an x and a y in `crs`, and a radius."""
        try:
            x, y, radius = map(float, given)
        except (TypeError, ValueError):
            raise Error(f"a circle is three numbers (x, y, radius in metres), not {given!r}.") from None
        if not 0 < radius <= _LARGEST_RADIUS:
            raise Error(f"the radius should be above 0 and at most {_LARGEST_RADIUS:,} metres, not {radius}.")
        longitude, latitude = map(float, transform(x, y, crs, WGS84))
        if not (abs(longitude) <= 360 and abs(latitude) <= 90):
            raise Error(
                f"the centre ({x}, {y}) is not a place in {describe(crs)}. "
                "Give x (longitude) first, or give the centre's 'crs'."
            )
        return cls(longitude if abs(longitude) <= 180 else (longitude + 180) % 360 - 180, latitude, radius)

    def outline(self, crs: str) -> shapely.Geometry:
        """Return the circle as a polygon in `crs`, true to 1 cm."""

        def rim(azimuth: Floats, radius: Floats) -> tuple[Floats, Floats]:
            centre = np.full_like(azimuth, self.x), np.full_like(azimuth, self.y)
            return transform(*onward(*centre, azimuth % 360, radius), WGS84, crs)

        spokes = np.column_stack([np.linspace(360, 0, 33), np.full(33, self.radius)])
        ring, _ = trace(spokes, np.zeros(len(spokes), np.int64), rim, metres_per_unit(crs))
        shapes = object_array([shapely.polygons(ring)])
        if is_geographic(crs) and all_finite(shapes).all():
            shapes = antimeridian.cut(shapes, every_jump=True)
        return shapes[0]
