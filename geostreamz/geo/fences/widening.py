"""Fences that take in all within a distance of their shapes."""

from weakref import WeakKeyDictionary

import numpy as np
import shapely

from geostreamz.events.convert.geometries import Shapes
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.geo.geodesy.buffers import buffered
from geostreamz.geo.linework import edges, object_array, simple_parts

MOST_VERTICES_WIDENED = 2_000
"""The memory that GEOS takes to widen a jagged outline grows with the square of its vertices."""
_EDGES_IN_A_PIECE = 200
_WIDENED: WeakKeyDictionary[FenceSet, dict[tuple[type, float], FenceSet]] = WeakKeyDictionary()
"""A step is bound again for each check, preview and run, and widening and indexing its fences takes the longest."""
_WIDTHS_KEPT = 4


class Widening:
    """A width that is added to one version of some fences after another. Each shape is widened once."""

    def __init__(self, metres: float) -> None:
        self.metres = metres
        self._last: tuple[FenceSet, FenceSet] | None = None

    def of(self, fences: FenceSet) -> FenceSet:
        """Return the fences, widened."""
        known, key = _WIDENED.get(fences, {}), (type(self), self.metres)
        if (wide := known.get(key)) is None:
            before = zip(map(id, self._last[0].shapes), self._last[1].shapes, strict=True) if self._last else ()
            shapes = object_array(map(dict(before).get, map(id, fences.shapes)))
            if len(new := np.flatnonzero(shapely.is_missing(shapes))):
                shapes[new] = self.widen(fences.shapes[new], fences.crs)
            wide = fences.reshaped(shapes)
            _WIDENED[fences] = {**(known if len(known) < _WIDTHS_KEPT else {}), key: wide}
        self._last = fences, wide
        return wide

    def widen(self, shapes: Shapes, crs: str) -> Shapes:
        """Return some shapes, widened."""
        is_large = shapely.get_num_coordinates(shapes) > MOST_VERTICES_WIDENED
        wide = buffered(shapes, np.where(is_large, 0.0, self.metres), crs)
        for large in np.flatnonzero(is_large):
            start, end, _ = edges(simple_parts(shapes[large : large + 1])[0])
            lines, numbers = shapely.linestrings(np.stack([start, end], axis=1)), np.arange(len(start))
            pieces = shapely.line_merge(shapely.multilinestrings(lines, indices=numbers // _EDGES_IN_A_PIECE))
            parts = np.append(pieces, shapely.points(start[(start == end).all(axis=1)]))
            wide[large] = shapely.union_all([shapes[large], *buffered(parts, np.full(len(parts), self.metres), crs)])
        return wide
