"""Steps that draw the ground within reach of each event."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import shapely

from geostreamz.contracts.element import IN, OUT
from geostreamz.contracts.step import Emitter, Operator
from geostreamz.events.batch import Batch, Floats
from geostreamz.events.definition import Definition
from geostreamz.events.field import NUMBER_TYPES, WGS84
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.expressions import Expression, compile_expression
from geostreamz.geo.geodesy.buffers import buffered, from_degrees
from geostreamz.geo.geodesy.crs import describe
from geostreamz.geo.geodesy.distances import parse_distance
from geostreamz.geo.geodesy.planes import LARGEST_RADIUS, fans
from geostreamz.geo.geodesy.small_circles import are_small, small_circles
from geostreamz.messages import Error, about
from geostreamz.steps.base.expression_step import Formula
from geostreamz.steps.geometry.fields import GeometryField, GeometryTarget, wkb_of
from geostreamz.steps.geometry.reshaping import GeometryStep

_NUMBER = re.compile(r"-?\d+(\.\d*)?")
_WITH_UNIT = re.compile(r"-?[\d.]+ ?[A-Za-z]+")


@dataclass(frozen=True)
class AmountRange:
    """The values that an amount may have."""

    least: float
    most: float
    unit: str

    def refusal(self, value: float) -> str:
        """Say what is wrong with a value outside it."""
        return f"it should be from {self.least:,.10g} to {self.most:,.10g} {self.unit}, not {value:,.10g}."


METRES = AmountRange(0, LARGEST_RADIUS, "metres")


class Amount:
    """An option's value for each event. A constant number of metres may have a unit, as in ``2km``."""

    def __init__(self, option: str, text: str, source: Definition, span: AmountRange) -> None:
        self._option, self._span, text = option, span, text.strip()
        self._value: Expression | float
        with about(option):
            if _NUMBER.fullmatch(text) or (span is METRES and _WITH_UNIT.fullmatch(text)):
                self._value = float(text if _NUMBER.fullmatch(text) else parse_distance(text))
                if not span.least <= self._value <= span.most:
                    raise Error(span.refusal(self._value))
            else:
                self._value = compile_expression(text, source)
                if self._value.field.label not in NUMBER_TYPES:
                    raise Error(f"{text!r} gives a {self._value.field.label}; it should give a number of {span.unit}.")

    def evaluate(self, batch: Batch) -> tuple[Floats, Problems]:
        """Return the values, and the rows whose value fails or is out of its span. Those and nulls are NaN."""
        if not isinstance(self._value, Expression):
            return np.full(len(batch), self._value), NO_PROBLEMS
        column, failed = self._value.evaluate(batch)
        values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        wrong = (values < self._span.least) | (values > self._span.most)
        outside = Problems(np.flatnonzero(wrong), [self._span.refusal(value) for value in values[wrong]])
        return np.where(wrong, np.nan, values), Problems.first_of([failed, outside]).prefixed(f"{self._option}: ")


class Buffer(GeometryStep):
    """A step that replaces the geometry by all that lies within a distance of it, in true metres."""

    positional = "distance"

    type: Literal["buffer"] = "buffer"
    distance: Formula
    """A distance such as ``500m``, or a field or an expression of metres."""

    @property
    def hint(self) -> str:
        return self.distance

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        return BufferOperator(self, inputs[IN])


class RangeFan(GeometryStep):
    """A step that replaces the geometry by a sector that opens from it, as the view of a camera or a radar does."""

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
        return RangeFanOperator(self, inputs[IN])


class BufferOperator(Operator):
    """The operator of the buffer step."""

    def __init__(self, step: Buffer, source: Definition) -> None:
        self._place = GeometryField(source, step.field)
        self._distance = Amount("distance", step.distance, source, METRES)
        self._result = GeometryTarget(self._place, step.into, "any")
        self.outputs = {OUT: self._result.definition}

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        metres, problems = self._distance.evaluate(batch)
        small, lost, column = np.zeros(len(batch), bool), np.zeros(len(batch), bool), pa.array([], pa.binary())
        if self._place.has_points and self._place.crs == WGS84:
            x, y = self._place.centres(batch)
            small = are_small(x, y, metres)
            column = small_circles(x[small], y[small], metres[small])
        if len(others := np.flatnonzero(~small)):
            shapes = self._place.shapes(batch.take(others))
            buffers = buffered(shapes, metres[others], self._place.crs)
            lost[others] = shapely.is_missing(buffers) & ~shapely.is_missing(shapes) & ~np.isnan(metres[others])
            places = np.where(small, np.cumsum(small), len(column) + np.cumsum(~small)) - 1
            column = pa.concat_arrays([column, wkb_of(buffers)]).take(places)
        off_globe = Problems.where(lost, f"the buffer has no place in {describe(self._place.crs)}.")
        out.emit_valid(batch, self._result.with_wkb(batch, column), Problems.first_of([problems, off_globe]))


class RangeFanOperator(Operator):
    """The operator of the range fan step."""

    def __init__(self, step: RangeFan, source: Definition) -> None:
        self._place = GeometryField(source, step.field)
        self._amounts = (
            Amount("range", step.range, source, METRES),
            # Sums of two angles pass, and so do the negative courses that some feeds send.
            Amount("bearing", step.bearing, source, AmountRange(-720, 720, "degrees")),
            Amount("arc", step.arc, source, AmountRange(0, 360, "degrees")),
        )
        self._result = GeometryTarget(self._place, step.into, "any")
        self.outputs = {OUT: self._result.definition}

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        x, y, off_globe = self._place.in_degrees(batch)
        (metres, bearings, arcs), problems = zip(*(amount.evaluate(batch) for amount in self._amounts), strict=True)
        drawn = (metres > 0) & (arcs > 0) & ~np.isnan(x + bearings)
        shapes = np.full(len(batch), None)
        sectors = fans(x[drawn], y[drawn], metres[drawn], bearings[drawn], arcs[drawn])
        shapes[drawn] = from_degrees(sectors, self._place.crs)
        reason = f"the fan has no place in {describe(self._place.crs)}."
        lost = Problems.where(drawn & shapely.is_missing(shapes), reason)
        out.emit_valid(batch, self._result.with_shapes(batch, shapes), Problems.first_of([off_globe, *problems, lost]))
