"""Steps that make a new geometry of each event's own."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
import shapely

from geostreamz.contracts.element import IN, OUT
from geostreamz.contracts.step import Emitter, Operator, Step
from geostreamz.events.batch import Batch
from geostreamz.events.convert.geometries import Shapes
from geostreamz.events.definition import Definition
from geostreamz.geo.geodesy import reshaping
from geostreamz.geo.geodesy.distances import Distance
from geostreamz.steps.geometry.fields import FieldName, GeometryField, GeometryTarget


class GeometryStep(Step):
    """A step that makes one geometry of another."""

    field: FieldName = None
    """The geometry field to work on. The one with the role unless set."""
    into: str | None = None
    """A new geometry field for the result, which takes over any role. Unless set, the old geometry is replaced."""


class ConvexHull(GeometryStep):
    """A step that replaces the geometry by the smallest convex shape that covers it."""

    type: Literal["convex_hull"] = "convex_hull"

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        return ReshapeOperator(self, inputs[IN], reshaping.convex_hulls)


class Envelope(GeometryStep):
    """A step that replaces the geometry by the smallest upright rectangle that covers it."""

    type: Literal["envelope"] = "envelope"

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        return ReshapeOperator(self, inputs[IN], reshaping.envelopes)


class Centroid(GeometryStep):
    """A step that replaces a line or a polygon by the point at its centre of mass."""

    type: Literal["centroid"] = "centroid"

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        return CentroidOperator(self, inputs[IN])


class Simplify(GeometryStep):
    """A step that drops the vertices that a line or a polygon can do without. A valid shape stays valid."""

    positional = "tolerance"

    type: Literal["simplify"] = "simplify"
    tolerance: Distance
    """How far the result may lie from the geometry, such as ``10m``."""

    @property
    def hint(self) -> str:
        return str(self.tolerance)

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        return ReshapeOperator(self, inputs[IN], lambda shapes, crs: reshaping.simplified(shapes, self.tolerance, crs))


class Repair(GeometryStep):
    """A step that makes an invalid geometry valid, and cuts one in degrees where it crosses the antimeridian."""

    type: Literal["repair"] = "repair"

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        return ReshapeOperator(self, inputs[IN], reshaping.repaired)


class ReshapeOperator(Operator):
    """An operator that changes each line or polygon, and leaves a point as it is."""

    def __init__(self, step: GeometryStep, source: Definition, change: Callable[[Shapes, str], Shapes]) -> None:
        self._place, self._change = GeometryField(source, step.field), change
        self._result = GeometryTarget(self._place, step.into, self._place.field.shape)
        self.outputs = {OUT: self._result.definition}

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        if self._place.has_points:
            out.emit(self._result.with_own_points(batch, np.ones(len(batch), bool)))
            return
        shapes = self._place.shapes(batch)
        changed = self._change(shapes, self._place.crs)
        lost = self._place.off_globe(shapely.is_missing(changed) & ~shapely.is_missing(shapes))
        out.emit_valid(batch, self._result.with_shapes(batch, changed), lost)


class CentroidOperator(Operator):
    """The operator of the centroid step."""

    def __init__(self, step: Centroid, source: Definition) -> None:
        self._place = GeometryField(source, step.field)
        self._result = GeometryTarget(
            self._place, step.into, self._place.field.shape if self._place.has_points else "point"
        )
        self.outputs = {OUT: self._result.definition}

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        if self._place.has_points:
            out.emit(self._result.with_own_points(batch, np.ones(len(batch), bool)))
        else:
            out.emit(self._result.with_points(batch, *self._place.centres(batch)))
