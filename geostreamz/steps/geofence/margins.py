"""A margin round each fence, which a track must cross to be outside."""

import numpy as np
import pandas as pd
import shapely

from geostreamz.events.batch import Batch
from geostreamz.events.columns import Flags
from geostreamz.events.convert.geometries import Shapes
from geostreamz.events.field import WGS84
from geostreamz.geo import antimeridian
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.geo.fences.widening import MOST_VERTICES_WIDENED, Widening
from geostreamz.geo.geodesy.buffers import buffered
from geostreamz.geo.geodesy.crs import transform, transform_shapes
from geostreamz.geo.geodesy.measures import outlines
from geostreamz.geo.index.grid import Pairs
from geostreamz.geo.index.nearest_edge import NearIndex
from geostreamz.geo.linework import object_array
from geostreamz.steps.base.grouping import Grouped
from geostreamz.steps.geofence.visits import FENCE, OpenVisits


class Margins(Widening):
    """The fences with their margins.

    Of a fence with many vertices it widens the box, and measures the positions in that from the outline.
    """

    def __init__(self, metres: float) -> None:
        super().__init__(metres)
        self._shapes, self._crs = np.empty(0, object), WGS84
        self._measured: Flags = np.empty(0, bool)
        self._outlines: dict[int, NearIndex] = {}  # by the identity of the shape

    def of(self, fences: FenceSet) -> FenceSet:
        """Return shapes that hold the fences with their margins."""
        self._measured = shapely.get_num_coordinates(fences.shapes) > MOST_VERTICES_WIDENED
        kept = set(map(id, fences.shapes[self._measured]))
        self._outlines = {key: index for key, index in self._outlines.items() if key in kept}
        self._shapes, self._crs = fences.shapes, fences.crs
        return super().of(fences)

    def widen(self, shapes: Shapes, crs: str) -> Shapes:
        measured = shapely.get_num_coordinates(shapes) > MOST_VERTICES_WIDENED
        shapes[measured] = _boxes(shapes[measured])
        return buffered(shapes, self.metres * np.where(measured, 1.01, 1), crs)

    def narrow(self, events: Batch, grouped: Grouped, inside: Pairs, near: Pairs, open_visits: OpenVisits) -> Pairs:
        """Return the (row, fence) pairs of `near`, which are in the shapes of `of`, less those beyond a margin."""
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
        found = self._outlines[id(shape)].nearest(start, end, rows, np.ones(1, bool), self.metres)[0]
        return np.isin(np.arange(len(events)), found)


def _boxes(shapes: Shapes) -> Shapes:
    """Return the box round each shape, with enough vertices to keep its place in another CRS."""
    boxes: Shapes = shapely.envelope(shapes)
    return np.asarray(shapely.segmentize(boxes, np.maximum(shapely.length(boxes) / 400, 1e-9)))
