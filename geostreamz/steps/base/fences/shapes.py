"""The shapes of fences in another CRS."""

import numpy as np
import shapely

from geostreamz.events.batch import Integers
from geostreamz.events.convert.geometries import Shapes
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.geo.geodesy.crs import transform_shapes
from geostreamz.geo.linework import all_finite, mended

_UNIONS_KEPT = 128


class FenceShapes:
    """The fences' shapes in another CRS. Each is transformed when first asked for, and again only if edited."""

    def __init__(self, fences: FenceSet, crs: str, before: "FenceShapes | None") -> None:
        self._fences, self._crs = fences, crs
        self._shapes = np.full(len(fences), None)
        self._united: dict[bytes, shapely.Geometry | None] = {}
        if before is not None and crs != fences.crs:
            moved = dict(zip(map(id, before._fences.shapes), before._shapes, strict=True))
            self._shapes[:] = [moved.get(id(shape)) for shape in fences.shapes]

    def at(self, positions: Integers) -> Shapes:
        """Return the shapes of some fences, or None for one that has no place in the CRS."""
        if self._crs == self._fences.crs:
            return self._fences.shapes[positions]
        if len(new := np.unique(positions[shapely.is_missing(self._shapes[positions])])):
            shapes = transform_shapes(self._fences.shapes[new], self._fences.crs, self._crs)
            shapes[~all_finite(shapes)] = None
            self._shapes[new] = mended(shapes)
        return self._shapes[positions]

    def as_one(self, positions: Integers) -> shapely.Geometry | None:
        """Return the union of some fences, or None if one has no place in the CRS."""
        key = positions.tobytes()
        if key not in self._united:
            if len(self._united) == _UNIONS_KEPT:
                del self._united[next(iter(self._united))]
            parts = self.at(positions)
            self._united[key] = None if shapely.is_missing(parts).any() else shapely.union_all(parts)
        return self._united[key]
