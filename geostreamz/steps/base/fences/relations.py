"""How events lie against fences, for the conditions of expressions."""

import weakref
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geostreamz.events.batch import Batch, Integers
from geostreamz.events.columns import Flags, joined
from geostreamz.events.convert.geometries import Shapes
from geostreamz.events.definition import Definition
from geostreamz.events.keys import KeyIndex, stable_hash
from geostreamz.geo import antimeridian
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.geo.geodesy.crs import is_geographic, transform, transform_shapes
from geostreamz.steps.base.fences.options import FenceUse
from geostreamz.steps.base.fences.selection import Selection

# GEOS is quick when the prepared shape comes first, so each relation is asked from the fence's side.
_OF_THE_FENCE = {
    "inside": shapely.covers,
    "within": shapely.contains,
    "contains": shapely.within,
    "crosses": shapely.crosses,
    "equals": shapely.equals,
    "overlaps": shapely.overlaps,
    "touches": shapely.touches,
}


class Relations(Selection):
    """A selection that can tell more than whether an event meets a fence."""

    def __init__(self, version: FenceSet, use: FenceUse, source: Definition, before: Selection | None = None) -> None:
        version.matching(use.select or "*")  # so that a mistake is not blamed on a `select` option
        super().__init__(version, use, source, before)
        self._prepared = np.full(len(version), None)
        self._located: tuple[weakref.ref[Any], weakref.ref[Any], tuple[Integers, Integers]] | None = None

    @cached_property
    def identities(self) -> Integers:
        """A hash of each fence's category and name."""
        categories = self.fences.categories
        texts = joined(pc.binary_length(categories).cast(pa.string()), "/", categories, self.fences.names)
        return stable_hash(texts).view(np.int64)

    def has_named(self, names: pa.Array) -> Flags:
        """Tell which texts are the name, or the ``category/name``, of any fence."""
        return self._names.find(names) >= 0

    @cached_property
    def _names(self) -> KeyIndex:
        index = KeyIndex()
        index.add(self.fences.names)
        index.add(joined(self.fences.categories, "/", self.fences.names))
        return index

    def related(self, batch: Batch, relation: str) -> tuple[Integers, Integers]:
        """Return each (row, fence) pair in which the event has `relation` to the fence, by row."""
        # A step's expressions may test one batch several times, as with enter() and exit().
        if not self._located or self._located[0]() is not batch.data or self._located[1]() is not batch.stamps:
            self._located = weakref.ref(batch.data), weakref.ref(batch.stamps), self.locate(batch)
        rows, fences = self._located[2]
        if relation == "intersects" or (relation == "inside" and batch.definition.has_points) or not len(rows):
            return rows, fences
        meeting, which = np.unique(rows, return_inverse=True)
        holds = _OF_THE_FENCE[relation](self._prepared_at(fences), self._in_fence_crs(batch.take(meeting))[which])
        return rows[holds], fences[holds]

    def _in_fence_crs(self, batch: Batch) -> Shapes:
        source, target = str(batch.definition.crs), self.fences.crs
        if batch.definition.has_points:
            return np.asarray(shapely.points(*transform(*batch.points(), source, target)))
        shapes = transform_shapes(batch.shapes(), source, target)
        return antimeridian.cut(shapes) if source == target and is_geographic(source) else shapes

    def _prepared_at(self, fences: Integers) -> Shapes:
        new = np.unique(fences[shapely.is_missing(self._prepared[fences])])
        # Copies, because GEOS fills in a prepared shape as it is used, and other threads hold these.
        self._prepared[new] = shapely.force_2d(self.fences.shapes[new])
        shapely.prepare(self._prepared[new])
        return self._prepared[fences]
