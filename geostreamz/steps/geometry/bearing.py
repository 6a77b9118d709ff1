"""The direction from one place of an event to another."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
import shapely

from geostreamz.contracts.element import IN, OUT
from geostreamz.contracts.python_objects import Names
from geostreamz.contracts.step import Emitter, Operator, Step
from geostreamz.events.batch import Batch
from geostreamz.events.convert.geometries import as_wkb
from geostreamz.events.definition import Coordinates, Definition
from geostreamz.events.field import WGS84, Crs, Field
from geostreamz.events.problems import Problems
from geostreamz.geo.geodesy.buffers import from_degrees
from geostreamz.geo.geodesy.crs import describe
from geostreamz.geo.geodesy.ellipsoid import between
from geostreamz.geo.geodesy.planes import shortest_lines
from geostreamz.messages import Error
from geostreamz.options import Holds
from geostreamz.steps.base.checks import OTHER_INTO, with_new_fields
from geostreamz.steps.geometry.fields import GeometryField


class Bearing(Step):
    """A step that adds the direction of the shortest way to a destination, in degrees clockwise from true north."""

    positional = "destination"

    type: Literal["bearing"] = "bearing"
    destination: Annotated[Names, Holds.FIELD]
    """A geometry field, or an x and a y field."""
    origin: Annotated[Names, Holds.FIELD] = ()
    """A geometry field, or an x and a y field. The geometry with the role unless set."""
    crs: Crs | None = None
    """The CRS of x and y fields. That of the events' geometry, else EPSG:4326, unless set."""
    into: str = "bearing"
    """The new field."""
    line: str | None = None
    """A new geometry field for the way itself, in the origin's CRS. It takes the role."""

    @property
    def hint(self) -> str:
        return next(iter(self.destination), "")

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        return BearingOperator(self, inputs[IN])


class BearingOperator(Operator):
    """The operator of the bearing step."""

    def __init__(self, step: Bearing, source: Definition) -> None:
        self._step, crs = step, step.crs or source.crs or WGS84
        self._origin = _place(source, "origin", step.origin, crs) if step.origin else GeometryField(source, None)
        self._destination = _place(source, "destination", step.destination, crs)
        target = with_new_fields(source, {step.into: Field("double")}, OTHER_INTO)
        if step.line:
            line = {step.line: Field("geometry", crs=self._origin.crs)}
            target = with_new_fields(target, line, "Choose another name with 'line'.").copy(geometry=step.line)
        self.outputs = {OUT: target}

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        (x, y, off_globe), (to_x, to_y, lost) = self._origin.in_degrees(batch), self._destination.in_degrees(batch)
        _, bearings = between(x, y, to_x, to_y)
        apart = ~np.isnan(bearings)
        columns, problems = {self._step.into: pa.array(bearings, mask=~apart)}, [off_globe, lost]
        if self._step.line:
            lines, crs = np.full(len(batch), None), self._origin.crs
            lines[apart] = from_degrees(shortest_lines(x[apart], y[apart], to_x[apart], to_y[apart]), crs)
            columns[self._step.line] = as_wkb(lines)
            problems.append(
                Problems.where(apart & shapely.is_missing(lines), f"the line has no place in {describe(crs)}.")
            )
        out.emit_valid(batch, batch.with_columns(self.outputs[OUT], columns), Problems.first_of(problems))


def _place(source: Definition, option: str, names: tuple[str, ...], crs: str) -> GeometryField:
    if len(names) not in (1, 2):
        raise Error(f"{option}: name a geometry field, or an x and a y field, not {len(names)} fields.")
    if len(names) == 1:
        return GeometryField(source, names[0], option)
    role = source.geometry
    has_role = isinstance(role, Coordinates) and names == (role.x, role.y)
    return GeometryField(source, None if has_role else Coordinates(x=names[0], y=names[1], crs=crs), option)
