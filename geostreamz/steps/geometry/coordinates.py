"""Steps that move the events' geometry to another CRS, and write its coordinates as fields."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray

from geostreamz.contracts.element import IN, OUT
from geostreamz.contracts.step import Emitter, Operator, Step
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Coordinates, Definition
from geostreamz.events.field import Crs, Field
from geostreamz.events.problems import Problems
from geostreamz.geo.geodesy.crs import describe, transform, transform_shapes
from geostreamz.geo.linework import all_finite
from geostreamz.steps.base.checks import OTHER_INTO, with_new_fields
from geostreamz.steps.geometry.fields import FieldName, GeometryField

_Projected = tuple[dict[str, pa.Array], NDArray[np.bool_]]


class Project(Step):
    """A step that transforms the geometry to another CRS. Heights stay as they are."""

    positional = "crs"

    type: Literal["project"] = "project"
    crs: Crs
    """The new CRS, such as ``EPSG:2263``."""
    into: str | None = None
    """A new geometry field for the result, which takes the role. Unless set, the old fields are replaced."""

    @property
    def hint(self) -> str:
        return self.crs.replace(":", "")

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        return ProjectOperator(self, inputs[IN])


class ProjectOperator(Operator):
    """The operator of the project step."""

    def __init__(self, step: Project, source: Definition) -> None:
        self._place, self._to, role = GeometryField(source, None), step.crs, source.geometry
        field = (source[role] if isinstance(role, str) else self._place.field).copy(crs=step.crs)
        if step.into:
            target = with_new_fields(source, {step.into: field}, OTHER_INTO)
            target = target.copy(geometry=step.into)
        elif isinstance(role, Coordinates):
            target = source.with_fields({role.x: "double", role.y: "double"})
            target = target.copy(geometry=role.copy(crs=step.crs))
        else:
            target = source.with_fields({str(role): field})
        self.outputs = {OUT: target}

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        columns, lost = self._points(batch) if batch.definition.has_points else self._shapes(batch)
        problems = Problems.where(lost, f"the geometry has no place in {describe(self._to)}.")
        out.emit_valid(batch, batch.with_columns(self.outputs[OUT], columns), problems)

    def _points(self, batch: Batch) -> _Projected:
        x, y = batch.points()
        missing = np.isnan(x)
        x, y = transform(x, y, self._place.crs, self._to)
        lost = ~(missing | (np.isfinite(x) & np.isfinite(y)))
        target = self.outputs[OUT]
        if isinstance(role := target.geometry, Coordinates):
            return {role.x: pa.array(x, mask=missing), role.y: pa.array(y, mask=missing)}, lost
        return {str(role): self._place.point_column(batch, x, y, missing, target[str(role)].arrow_type)}, lost

    def _shapes(self, batch: Batch) -> _Projected:
        shapes = transform_shapes(batch.shapes(), self._place.crs, self._to)
        return {str(self.outputs[OUT].geometry): pa.array(shapely.to_wkb(shapes), pa.binary())}, ~all_finite(shapes)


class AddXyz(Step):
    """A step that adds each point's ``x``, ``y`` and ``z``. A line or a polygon gives its centroid, with no z."""

    type: Literal["add_xyz"] = "add_xyz"
    field: FieldName = None
    """The geometry field to read. The one with the role unless set."""
    crs: Crs | None = None
    """The CRS of the new x and y. The geometry's own unless set."""
    prefix: str = ""
    """Put before the name of each new field."""

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        return AddXyzOperator(self, inputs[IN])


class AddXyzOperator(Operator):
    """The operator of the add_xyz step."""

    def __init__(self, step: AddXyz, source: Definition) -> None:
        self._place = GeometryField(source, step.field)
        self._crs = step.crs or self._place.crs
        self._new = {step.prefix + axis: Field("double") for axis in "xyz"}
        self.outputs = {OUT: with_new_fields(source, self._new, "Set a prefix, such as prefix='point_'.")}

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        x, y = transform(*self._place.centres(batch), self._place.crs, self._crs)
        axes = pa.array(x, from_pandas=True), pa.array(y, from_pandas=True), self._place.heights(batch)
        problems = Problems.where(np.isinf(x), f"the geometry has no place in {describe(self._crs)}.")
        out.emit_valid(batch, batch.with_columns(self.outputs[OUT], dict(zip(self._new, axes, strict=True))), problems)
