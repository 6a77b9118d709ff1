"""The methods of a flow that make and change geometry."""

from collections.abc import Sequence
from typing import Any, Self

from geostreamz import steps
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.geo.geodesy.distances import DistanceLike
from geostreamz.service.methods.base import StepMethods


class GeometryMethods(StepMethods):
    """Part of `Flow`."""

    def project(self, crs: Any, *, into: str | None = None, name: str | None = None) -> Self:
        """Transform the geometry to another CRS."""
        return self._add(steps.Project, locals())

    def buffer(
        self, distance: DistanceLike, *, field: str | None = None, into: str | None = None, name: str | None = None
    ) -> Self:
        """Replace the geometry by all within `distance` of it: ``500m``, or an expression of metres."""
        return self._add(steps.Buffer, locals())

    def range_fan(
        self,
        *,
        range: DistanceLike,
        bearing: str | float,
        arc: str | float,
        field: str | None = None,
        into: str | None = None,
        name: str | None = None,
    ) -> Self:
        """Replace the geometry by a sector that opens from it. Each of its three measures may be an expression."""
        return self._add(steps.RangeFan, locals())

    def convex_hull(self, *, field: str | None = None, into: str | None = None, name: str | None = None) -> Self:
        """Replace the geometry by the smallest convex shape that covers it."""
        return self._add(steps.ConvexHull, locals())

    def envelope(self, *, field: str | None = None, into: str | None = None, name: str | None = None) -> Self:
        """Replace the geometry by the smallest upright rectangle that covers it."""
        return self._add(steps.Envelope, locals())

    def centroid(self, *, field: str | None = None, into: str | None = None, name: str | None = None) -> Self:
        """Replace a line or a polygon by the point at its centre of mass."""
        return self._add(steps.Centroid, locals())

    def simplify(
        self, tolerance: DistanceLike, *, field: str | None = None, into: str | None = None, name: str | None = None
    ) -> Self:
        """Drop vertices, so that the geometry moves by no more than `tolerance`."""
        return self._add(steps.Simplify, locals())

    def repair(self, *, field: str | None = None, into: str | None = None, name: str | None = None) -> Self:
        """Make an invalid geometry valid."""
        return self._add(steps.Repair, locals())

    def intersection(
        self,
        fences: Geofences,
        *,
        select: str | None = None,
        field: str | None = None,
        into: str | None = None,
        name: str | None = None,
    ) -> Self:
        """Keep the part of the geometry that is in the fences."""
        return self._add(steps.Intersection, locals())

    def difference(
        self,
        fences: Geofences,
        *,
        select: str | None = None,
        field: str | None = None,
        into: str | None = None,
        name: str | None = None,
    ) -> Self:
        """Keep the part of the geometry that is in none of the fences."""
        return self._add(steps.Difference, locals())

    def symmetric_difference(
        self,
        fences: Geofences,
        *,
        select: str | None = None,
        field: str | None = None,
        into: str | None = None,
        name: str | None = None,
    ) -> Self:
        """Replace the geometry by what is in it or in the fences, but not in both."""
        return self._add(steps.SymmetricDifference, locals())

    def union(
        self,
        fences: Geofences,
        *,
        select: str | None = None,
        field: str | None = None,
        into: str | None = None,
        name: str | None = None,
    ) -> Self:
        """Join the geometry and the fences into one shape."""
        return self._add(steps.Union, locals())

    def nearest(
        self,
        fences: Geofences,
        *,
        select: str | None = None,
        within: DistanceLike | None = None,
        field: str | None = None,
        into: str = "nearest",
        name: str | None = None,
    ) -> Self:
        """Add the nearest fence's name and category, and the metres to it."""
        return self._add(steps.Nearest, locals())

    def bearing(
        self,
        destination: str | Sequence[str],
        *,
        origin: str | Sequence[str] = (),
        crs: Any = None,
        into: str = "bearing",
        line: str | None = None,
        name: str | None = None,
    ) -> Self:
        """Add the direction to `destination`, which is a geometry field, or an x and a y field."""
        return self._add(steps.Bearing, locals())

    def add_xyz(self, *, field: str | None = None, crs: Any = None, prefix: str = "", name: str | None = None) -> Self:
        """Add the geometry's coordinates as the fields ``x``, ``y`` and ``z``."""
        return self._add(steps.AddXyz, locals())
