"""A margin round each fence, which a track must cross to be outside."""

from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import shapely

from geostreamz.events.batch import Batch
from geostreamz.events.columns import Flags
from geostreamz.events.convert.geometries import Shapes
from geostreamz.events.field import WGS84
from geostreamz.geo import antimeridian
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.geo.geodesy.buffers import buffered
from geostreamz.geo.geodesy.crs import transform, transform_shapes
from geostreamz.geo.geodesy.measures import outlines
from geostreamz.geo.index.grid import Pairs
from geostreamz.geo.index.nearest_edge import NearIndex
from geostreamz.geo.linework import object_array
from geostreamz.steps.base.grouping import Grouped
from geostreamz.steps.geofence.visits import FENCE, OpenVisits

MOST_VERTICES_WIDENED = 2_000
"""The memory that GEOS takes to widen a jagged outline grows with the square of its vertices."""

_LAST_WIDENED: WeakKeyDictionary[FenceSet, tuple[float, FenceSet]] = WeakKeyDictionary()
"""A step is bound again for each check, preview and run, and widening and indexing its fences takes the longest."""


class Margins:
    """The fences with their margins. Each shape is widened once, however many versions hold it.

    Of a fence with many vertices it widens the box, and measures the positions in that from the outline.
    """

    def __init__(self, metres: float) -> None:
        self._metres, self._crs = metres, WGS84
        self._shapes = self._widened = np.empty(0, object)
        self._measured: Flags = np.empty(0, bool)
        self._outlines: dict[int, NearIndex] = {}  # by the identity of the shape

    def around(self, fences: FenceSet) -> FenceSet:
        """Return shapes that hold the fences with their margins."""
        self._measured = shapely.get_num_coordinates(fences.shapes) > MOST_VERTICES_WIDENED
        last = _LAST_WIDENED.get(fences)
        if last is None or last[0] != self._metres:
            last = _LAST_WIDENED[fences] = self._metres, fences.reshaped(self._widen(fences))
        kept = set(map(id, fences.shapes[self._measured]))
        self._outlines = {key: index for key, index in self._outlines.items() if key in kept}
        self._shapes, self._widened, self._crs = fences.shapes, last[1].shapes, fences.crs
        return last[1]

    def _widen(self, fences: FenceSet) -> Shapes:
        known, measured = dict(zip(map(id, self._shapes), self._widened, strict=True)), self._measured
        widened = object_array(known.get(id(shape)) for shape in fences.shapes)
        if len(new := np.flatnonzero(np.equal(widened, np.array(None)))):
            shapes = fences.shapes[new]
            shapes[measured[new]] = _boxes(shapes[measured[new]])
            widened[new] = buffered(shapes, self._metres * np.where(measured[new], 1.01, 1), fences.crs)
        return widened

    def narrow(self, events: Batch, grouped: Grouped, inside: Pairs, near: Pairs, open_visits: OpenVisits) -> Pairs:
        """Return the (row, fence) pairs of `near`, which are in the shapes of `around`, less those beyond a margin."""
        rows, fences = near
        if not len(unsure := np.flatnonzero(self._measured[fences])):
            return near
        # A margin matters only outside the fence, and to a track that has been inside.
        slots = np.full(len(events), -1)
        slots[grouped.rows] = grouped.slots
        visits, owners = open_visits.of(grouped.tracks)
        visited = np.append(slots[inside[0]] << 32 | inside[1], grouped.tracks[owners] << 32 | visits[FENCE])
        unsure = unsure[~pd.Index(rows[unsure] << 32 | fences[unsure]).isin(inside[0] << 32 | inside[1])]
        unsure = unsure[pd.Index(slots[rows[unsure]] << 32 | fences[unsure]).isin(visited)]
        within = ~self._measured[fences]
        for fence in np.unique(fences[unsure]):
            pairs = unsure[fences[unsure] == fence]
            within[pairs] = self._within(events.take(rows[pairs]), self._shapes[fence])
        return rows[within], fences[within]

    def _within(self, events: Batch, shape: shapely.Geometry) -> Flags:
        """Tell which events, none of which meets a fence, are within its margin."""
        if id(shape) not in self._outlines:
            self._outlines[id(shape)] = NearIndex(transform_shapes(object_array([shape]), self._crs, WGS84))
        crs = str(events.definition.crs)
        if events.definition.has_points:
            start = end = np.column_stack(transform(*events.points(), crs, WGS84))
            rows = np.arange(len(events))
        else:
            start, end, rows = outlines(antimeridian.cut(transform_shapes(events.shapes(), crs, WGS84)))
        found = self._outlines[id(shape)].nearest(start, end, rows, np.ones(1, bool), self._metres)[0]
        return np.isin(np.arange(len(events)), found)


def _boxes(shapes: Shapes) -> Shapes:
    """Return the box round each shape, with enough vertices to keep its place in another CRS."""
    boxes: Shapes = shapely.envelope(shapes)
    return np.asarray(shapely.segmentize(boxes, np.maximum(shapely.length(boxes) / 400, 1e-9)))
