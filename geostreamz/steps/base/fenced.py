"""The fences that a step uses, and how events lie against them."""

import weakref
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geostreamz.contracts.step import Resource, Step
from geostreamz.events.batch import Batch, Integers
from geostreamz.events.columns import Flags, joined
from geostreamz.events.convert.geometries import Shapes
from geostreamz.events.definition import Definition
from geostreamz.events.keys import KeyIndex, stable_hash
from geostreamz.geo import antimeridian
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.geo.geodesy.crs import is_geographic, transform, transform_shapes
from geostreamz.geo.linework import all_finite, mended
from geostreamz.messages import Error, about
from geostreamz.resources.fences import FenceResource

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
_UNIONS_KEPT = 128


class FencedStep(Step):
    """A step with fences."""

    positional = "fences"

    fences: Geofences
    """The fences. Edits to them reach the running step."""
    select: str | None = None
    """Use only the fences that match this ``category/name`` pattern."""

    @property
    def hint(self) -> str:
        return self.fences.label

    def resources(self, inputs: Mapping[str, Definition]) -> Mapping[str, Resource]:
        return {"fences": FenceResource(self.fences)}


class Selection:
    """The fences of one version that a step uses. An event meets only those that are active at its time."""

    def __init__(self, fences: FenceSet, pattern: str | None) -> None:
        self.fences = fences
        with about("select"):
            self._chosen = None if pattern is None else fences.matching(pattern)

    @property
    def changes(self) -> Integers:
        """The times at which `usable` may change, in order."""
        return self.fences.activity.changes if self.fences.activity else np.empty(0, np.int64)

    def usable(self, time: int) -> Flags:
        """Tell which fences are selected, and active at `time`."""
        return self.admits(np.arange(len(self.fences)), time)

    def admits(self, fences: Integers, times: Integers | int) -> Flags:
        """Tell whether each of `fences` is selected, and active at its time."""
        chosen = np.ones(len(fences), bool) if self._chosen is None else self._chosen[fences]
        return chosen & self.fences.activity.holds(fences, times) if self.fences.activity else chosen

    def count(self, batch: Batch) -> Integers:
        """Return for each event the number of fences that it could meet."""
        chosen, activity = slice(None) if self._chosen is None else self._chosen, self.fences.activity
        if activity is None:
            return np.full(len(batch), len(self.fences.shapes[chosen]))
        begun, over = (
            np.searchsorted(np.sort(limits[chosen]), batch.time, "right") for limits in (activity.starts, activity.ends)
        )
        return begun - over

    def rows_at_once(self, rows: int) -> int:
        """Return how many of so many events to `locate` in one call."""
        return self.fences.index.rows_at_once(rows)

    def locate(self, batch: Batch, times: Integers | None = None) -> tuple[Integers, Integers]:
        """Return each (row, fence) pair where the event touches the fence, by row and then by fence.

        `times` stands for the events' own.
        """
        crs = batch.definition.crs
        if crs is None:
            raise Error("the events have no geometry.")
        if batch.definition.has_points:
            rows, fences = self.fences.index.locate(*transform(*batch.points(), crs, self.fences.crs))
        else:
            rows, fences = self.fences.locate_shapes(batch.shapes(), crs)
        if self._chosen is None and self.fences.activity is None:
            return rows, fences
        admitted = self.admits(fences, (batch.time if times is None else times)[rows])
        return rows[admitted], fences[admitted]

    def warnings(self) -> list[str]:
        """Say so if the pattern leaves no fence."""
        if self._chosen is not None and len(self.fences) and not self._chosen.any():
            example = f"{self.fences.categories[0]}/{self.fences.names[0]}"
            return [f"select matches none of the fences, whose names are like {example!r}."]
        return []


class Relations(Selection):
    """A selection that can tell more than whether an event meets a fence."""

    def __init__(self, fences: FenceSet, pattern: str | None) -> None:
        fences.matching(pattern or "*")  # so that a mistake is not blamed on a `select` option
        super().__init__(fences, pattern)
        self._prepared = np.full(len(fences), None)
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


def by_period(selection: Selection, times: Integers, rows: Integers) -> Iterator[tuple[Integers, Flags]]:
    """Split `rows` into those at whose times the same fences are usable, and tell which fences."""
    periods = np.searchsorted(selection.changes, times[rows], "right")
    for period in np.flatnonzero(np.bincount(periods)):
        some = rows[periods == period]
        yield some, selection.usable(int(times[some[0]]))
