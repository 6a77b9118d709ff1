"""Steps that draw the ground within reach of each event."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import shapely

from geostreamz.contracts.element import IN, OUT
from geostreamz.contracts.step import Emitter, Operator
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.events.problems import Problems
from geostreamz.geo.geodesy.buffers import buffered, from_degrees
from geostreamz.geo.geodesy.crs import describe
from geostreamz.geo.geodesy.sweeps import fans
from geostreamz.steps.fields.calculate import Formula
from geostreamz.steps.geometry.amounts import METRES, Amount, Span
from geostreamz.steps.geometry.fields import GeometryField, Result
from geostreamz.steps.geometry.reshaping import GeometryStep


class Buffer(GeometryStep):
    """Replace the geometry by all that lies within a distance of it, in true metres."""

    positional = "distance"

    type: Literal["buffer"] = "buffer"
    distance: Formula
    """A distance such as ``500m``, or a field or an expression of metres."""

    @property
    def hint(self) -> str:
        return self.distance

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        return _Buffering(self, inputs[IN])


class RangeFan(GeometryStep):
    """Replace the geometry by a sector that opens from it, as the view of a camera or a radar does."""

    type: Literal["range_fan"] = "range_fan"
    range: Formula
    """How far it reaches: a distance such as ``2km``, or a field or an expression of metres."""
    bearing: Formula
    """Where its middle points, in degrees clockwise from true north: a number, a field or an expression."""
    arc: Formula
    """How wide it is, in degrees up to 360: a number, a field or an expression."""

    @property
    def hint(self) -> str:
        return self.range

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        return _Fanning(self, inputs[IN])


class _Buffering(Operator):
    def __init__(self, step: Buffer, source: Definition) -> None:
        self._place = GeometryField(source, step.field)
        self._distance = Amount("distance", step.distance, source, METRES)
        self._result = Result(self._place, step.into, "any")
        self.outputs = {OUT: self._result.definition}

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        shapes = self._place.shapes(batch)
        metres, problems = self._distance.evaluate(batch)
        buffers = buffered(shapes, metres, self._place.crs)
        lost = shapely.is_missing(buffers) & ~shapely.is_missing(shapes) & ~np.isnan(metres)
        astray = Problems.where(lost, f"the buffer has no place in {describe(self._place.crs)}.")
        out.emit_sound(batch, self._result.with_shapes(batch, buffers), Problems.first_of([problems, astray]))


class _Fanning(Operator):
    def __init__(self, step: RangeFan, source: Definition) -> None:
        self._place = GeometryField(source, step.field)
        self._amounts = (
            Amount("range", step.range, source, METRES),
            # Sums of two angles pass, and so do the negative courses that some feeds send.
            Amount("bearing", step.bearing, source, Span(-720, 720, "degrees")),
            Amount("arc", step.arc, source, Span(0, 360, "degrees")),
        )
        self._result = Result(self._place, step.into, "any")
        self.outputs = {OUT: self._result.definition}

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        x, y, astray = self._place.in_degrees(batch)
        (metres, bearings, arcs), problems = zip(*(amount.evaluate(batch) for amount in self._amounts), strict=True)
        drawn = (metres > 0) & (arcs > 0) & ~np.isnan(x + bearings)
        shapes = np.full(len(batch), None)
        sectors = fans(x[drawn], y[drawn], metres[drawn], bearings[drawn], arcs[drawn])
        shapes[drawn] = from_degrees(sectors, self._place.crs)
        reason = f"the fan has no place in {describe(self._place.crs)}."
        lost = Problems.where(drawn & shapely.is_missing(shapes), reason)
        out.emit_sound(batch, self._result.with_shapes(batch, shapes), Problems.first_of([astray, *problems, lost]))
