"""Write a geometry's coordinates as number fields."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from geostreamz.contracts.element import IN, OUT
from geostreamz.contracts.step import Emitter, Operator, Step
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.events.field import Crs, Field
from geostreamz.events.problems import Problems
from geostreamz.geo.geodesy.crs import describe, transform
from geostreamz.steps.base.checks import with_new_fields
from geostreamz.steps.geometry.fields import FieldName, GeometryField


class AddXyz(Step):
    """Add the fields ``x``, ``y`` and ``z`` of each point. A line or a polygon gives its centroid, with no z."""

    type: Literal["add_xyz"] = "add_xyz"
    field: FieldName = None
    """The geometry field to read. The one with the role unless set."""
    crs: Crs | None = None
    """The CRS of the new x and y. The geometry's own unless set."""
    prefix: str = ""
    """Put before the name of each new field."""

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        return _Adding(self, inputs[IN])


class _Adding(Operator):
    def __init__(self, step: AddXyz, source: Definition) -> None:
        self._place = GeometryField(source, step.field)
        self._crs = step.crs or self._place.crs
        self._new = {step.prefix + axis: Field("double") for axis in "xyz"}
        self.outputs = {OUT: with_new_fields(source, self._new, "Set a prefix, such as prefix='point_'.")}

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        x, y = transform(*self._place.centres(batch), self._place.crs, self._crs)
        axes = pa.array(x, from_pandas=True), pa.array(y, from_pandas=True), self._place.heights(batch)
        problems = Problems.where(np.isinf(x), f"the geometry has no place in {describe(self._crs)}.")
        out.emit_sound(batch, batch.with_columns(self.outputs[OUT], dict(zip(self._new, axes, strict=True))), problems)
