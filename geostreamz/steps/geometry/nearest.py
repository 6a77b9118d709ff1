"""Find the fence that is nearest to each event."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import shapely

from geostreamz.contracts.element import IN, OUT
from geostreamz.contracts.step import Emitter, Operator
from geostreamz.events.batch import Batch, Floats, Integers
from geostreamz.events.definition import Definition
from geostreamz.events.field import WGS84, Field
from geostreamz.events.problems import Problems
from geostreamz.geo import antimeridian
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.geo.geodesy.crs import transform_shapes
from geostreamz.geo.geodesy.distances import Distance
from geostreamz.geo.geodesy.measures import on_globe, outlines
from geostreamz.geo.index.nearest_edge import NearIndex
from geostreamz.steps.base.checks import OTHER_INTO, with_new_fields
from geostreamz.steps.base.fenced import FencedStep, FenceShapes, Selection, by_period
from geostreamz.steps.geometry.fields import FieldName, GeometryField


class Nearest(FencedStep):
    """A step that adds the nearest fence's name and category, and the metres to it, which are 0 inside it."""

    type: Literal["nearest"] = "nearest"
    within: Distance | None = None
    """Look no further than this, such as ``5km``. An event with no fence so near gets nulls."""
    field: FieldName = None
    """The geometry field to measure from. The one with the role unless set."""
    into: str = "nearest"
    """The new field for the name. The others are ``INTO_category`` and ``INTO_distance_m``."""

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        return NearestOperator(self, inputs[IN], resources["fences"])


class NearestOperator(Operator):
    """The operator of the nearest step."""

    def __init__(self, step: Nearest, source: Definition, fences: FenceSet) -> None:
        self._step, self._place = step, GeometryField(source, step.field)
        kinds = {step.into: "string", f"{step.into}_category": "string", f"{step.into}_distance_m": "double"}
        self._new = {name: Field(kind) for name, kind in kinds.items()}
        self.outputs = {OUT: with_new_fields(source, self._new, OTHER_INTO)}
        self._selection = Selection(fences, step.select)
        self._in_degrees = FenceShapes(fences, WGS84, None)
        self._index: NearIndex | None = None
        self.warnings = self._selection.warnings()

    def update(self, resource: str, version: Any, clock: int, out: Emitter) -> None:
        if version is not self._selection.fences:
            self._selection = Selection(version, self._step.select)
            self._in_degrees, self._index = FenceShapes(version, WGS84, self._in_degrees), None

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        for part in batch.in_parts(self._selection.rows_at_once(len(batch))):
            self._measure(part, out)

    def _measure(self, batch: Batch, out: Emitter) -> None:
        fences = self._selection.fences
        if self._index is None:
            self._index = NearIndex(self._in_degrees.at(np.arange(len(fences))))
        nearest, metres = np.zeros(len(batch), np.int64), np.full(len(batch), np.nan)
        rows, holders = self._selection.locate(self._place.of(batch))
        first = np.diff(rows, prepend=-1) > 0
        nearest[rows[first]], metres[rows] = holders[first], 0
        start, end, owners, problems = self._edges(batch)
        limit = self._step.within or np.inf
        for edges, usable in by_period(self._selection, batch.time[owners], np.flatnonzero(np.isnan(metres)[owners])):
            starts, ends = start.take(edges, axis=0), end.take(edges, axis=0)
            rows, found, gaps = self._index.nearest(starts, ends, owners[edges], usable, limit)
            nearest[rows], metres[rows] = found, gaps
        unmatched = np.isnan(metres)
        chosen = pa.array(nearest, mask=unmatched)
        values = fences.names.take(chosen), fences.categories.take(chosen), pa.array(metres, mask=unmatched)
        out.count("unmatched", np.count_nonzero(unmatched[problems.valid_rows(len(batch))]))
        out.emit_valid(
            batch, batch.with_columns(self.outputs[OUT], dict(zip(self._new, values, strict=True))), problems
        )

    def _edges(self, batch: Batch) -> tuple[Floats, Floats, Integers, Problems]:
        """Return the start and end in degrees, and the row, of the events' edges, and the rows not on the globe."""
        if self._place.has_points:
            x, y, problems = self._place.in_degrees(batch)
            rows = np.flatnonzero(~np.isnan(x))
            points = np.column_stack([x[rows], y[rows]])
            return points, points, rows, problems
        shapes = transform_shapes(self._place.shapes(batch), self._place.crs, WGS84)
        sound = on_globe(shapes)
        problems = self._place.off_globe(~sound & ~shapely.is_missing(shapes))
        return *outlines(antimeridian.cut(np.where(sound, shapes, np.array(None)))), problems
