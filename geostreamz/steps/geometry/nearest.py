"""Find the fence that is nearest to each event."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import shapely

from geostreamz.contracts.element import IN, OUT
from geostreamz.contracts.python_objects import Names
from geostreamz.contracts.step import Emitter, Operator
from geostreamz.events.batch import Batch, Floats, Integers
from geostreamz.events.columns import Flags
from geostreamz.events.definition import Definition
from geostreamz.events.field import WGS84, Field
from geostreamz.events.problems import Problems
from geostreamz.geo import antimeridian
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.geo.fences.heights import heights_of
from geostreamz.geo.geodesy.crs import transform_shapes
from geostreamz.geo.geodesy.distances import Distance
from geostreamz.geo.geodesy.measures import on_globe, outlines
from geostreamz.geo.index.nearest_edge import NearIndex
from geostreamz.steps.base.checks import OTHER_INTO, with_new_fields
from geostreamz.steps.base.fences.attributes import AddedAttributes
from geostreamz.steps.base.fences.options import FencedStep, FenceUse, Match, check_joined
from geostreamz.steps.base.fences.selection import Selection
from geostreamz.steps.base.fences.shapes import FenceShapes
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
    attributes: Names = ()
    """Attributes of the fence to add too, each as ``INTO_ATTRIBUTE``."""
    match: Match = None
    """Attributes of the fences, each with a field of the events. An event meets only the fences that match it."""

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        check_joined(self.fences, self.match)
        return NearestOperator(self, inputs[IN], resources["fences"])


class NearestOperator(Operator):
    """The operator of the nearest step."""

    def __init__(self, step: Nearest, source: Definition, fences: FenceSet) -> None:
        self._step, self._place = step, GeometryField(source, step.field)
        kinds = {step.into: "string", f"{step.into}_category": "string", f"{step.into}_distance_m": "double"}
        self._attributes = AddedAttributes(step.attributes, step.into, fences)
        self._new = {name: Field(kind) for name, kind in kinds.items()} | self._attributes.fields
        self.outputs = {OUT: with_new_fields(source, self._new, OTHER_INTO)}
        self._use(Selection(fences, FenceUse.of(step), self._place.view), None)
        self.warnings = self._selection.checked()

    def update(self, resource: str, version: Any, clock: int, out: Emitter) -> None:
        if version is not self._selection.version:
            self._use(self._selection.edited(version, out), self._in_degrees)

    def _use(self, selection: Selection, before: FenceShapes | None) -> None:
        self._selection, self._in_degrees = selection, FenceShapes(selection.version, WGS84, before)
        self._values = list(self._attributes.values(selection.version).values())
        self._index: NearIndex | None = None
        self._layers: list[Flags] = [np.ones(len(selection.version), bool)]  # the fences of each floor and ceiling
        if heights := selection.heights:
            layers = np.unique(np.column_stack([heights.floors, heights.ceilings]), axis=0, return_inverse=True)[1]
            self._layers = [layers.ravel() == layer for layer in range(layers.max() + 1)]

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        for part in batch.in_parts(self._selection.rows_at_once(len(batch))):
            self._measure(part, out)

    def _measure(self, batch: Batch, out: Emitter) -> None:
        selection, events, limit = self._selection, self._place.of(batch), self._step.within or np.inf
        fences, owners = selection.fences, selection.owners
        if self._index is None:
            self._index = NearIndex(self._in_degrees.at(np.arange(len(fences))), owners.of_fences if owners else None)
        nearest, metres = np.zeros(len(batch), np.int64), np.full(len(batch), np.inf)
        heights, own = heights_of(events) if selection.heights else None, owners.of(events) if owners else None

        def offer(rows: Integers, found: Integers, gaps: Floats) -> None:
            if selection.heights and heights is not None:  # an event with no height is measured along the ground
                gaps = np.hypot(gaps, np.nan_to_num(selection.heights.gaps(found, heights[rows])))
                is_nearer = (gaps < metres[rows]) | ((gaps == metres[rows]) & (found < nearest[rows]))
                rows, found, gaps = (values[is_nearer & (gaps <= limit)] for values in (rows, found, gaps))
            nearest[rows], metres[rows] = found, gaps

        rows, holders = selection.in_outlines(events, batch.time)
        for layer in self._layers:
            held = np.flatnonzero(layer[holders])
            first = held[np.diff(rows[held], prepend=-1) > 0]
            offer(rows[first], holders[first], np.zeros(len(first)))
        start, end, rows, problems = self._edges(batch)
        for edges, usable in selection.by_period(batch.time[rows], np.flatnonzero(metres[rows] > 0)):
            starts, ends = start.take(edges, axis=0), end.take(edges, axis=0)
            for layer in self._layers:
                offer(*self._index.nearest(starts, ends, rows[edges], usable & layer, limit, own))
        unmatched = np.isinf(metres)
        chosen = pa.array(nearest, mask=unmatched)
        values = [fences.names.take(chosen), fences.categories.take(chosen), pa.array(metres, mask=unmatched)]
        values += [column.take(chosen) for column in self._values]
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
