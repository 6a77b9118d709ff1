"""Steps that lay each event's geometry over the fences."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
import shapely

from geostreamz.contracts.element import IN, OUT
from geostreamz.contracts.step import Emitter, Operator
from geostreamz.events.batch import Batch, Integers
from geostreamz.events.convert.geometries import Shapes
from geostreamz.events.definition import Definition
from geostreamz.events.problems import Problems
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.geo.geodesy.crs import describe
from geostreamz.geo.geodesy.reshaping import repaired, settled
from geostreamz.steps.base.fences.options import FencedStep, FenceUse
from geostreamz.steps.base.fences.selection import Selection
from geostreamz.steps.base.fences.shapes import FenceShapes
from geostreamz.steps.geometry.fields import GeometryField, GeometryTarget
from geostreamz.steps.geometry.reshaping import GeometryStep


class OverlayStep(FencedStep, GeometryStep):
    """A step that combines a geometry with all the selected fences, taken as one shape."""

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        kind = ClipOperator if isinstance(self, Intersection | Difference) else UnionOperator
        return kind(self, inputs[IN], resources["fences"], getattr(shapely, self.type))


class Intersection(OverlayStep):
    """A step that keeps the part of the geometry that is in the fences. The boundary is inside."""

    type: Literal["intersection"] = "intersection"


class Difference(OverlayStep):
    """A step that keeps the part of the geometry that is in none of the fences."""

    type: Literal["difference"] = "difference"


class SymmetricDifference(OverlayStep):
    """A step that replaces the geometry by what is in it or in the fences, but not in both."""

    type: Literal["symmetric_difference"] = "symmetric_difference"


class Union(OverlayStep):
    """A step that joins the geometry and the fences into one shape."""

    type: Literal["union"] = "union"


class OverlayOperator(Operator):
    """The base of the operators that combine a geometry with fences."""

    keeps_points = False

    def __init__(self, step: OverlayStep, source: Definition, fences: FenceSet, overlay: Callable[..., Shapes]) -> None:
        self._place, self._overlay = GeometryField(source, step.field), overlay
        self._result = GeometryTarget(self._place, step.into, self._place.field.shape if self.keeps_points else "any")
        self.outputs = {OUT: self._result.definition}
        self._selection = Selection(fences, FenceUse(step.select), self._place.view)
        self._fences = FenceShapes(fences, self._place.crs, None)
        self.warnings = self._selection.checked()

    def update(self, resource: str, version: Any, clock: int, out: Emitter) -> None:
        self._selection = self._selection.edited(version, out)
        self._fences = FenceShapes(version, self._place.crs, self._fences)

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        crs = self._place.crs
        shapes = repaired(shapely.force_2d(self._place.shapes(batch)), crs)
        rows, fences = self._fences_for(shapes, self._place.of(batch))
        lost = np.zeros(len(batch), bool)
        lost[rows] = shapely.is_missing(fences)
        result = np.full(len(batch), None) if self._overlay is shapely.intersection else shapes
        result[rows] = self._overlay(shapes[rows], fences)
        problems = Problems.where(lost, f"a fence has no place in {describe(crs)}. Project the events first.")
        out.emit_valid(batch, self._result.with_shapes(batch, settled(result, crs)), problems)

    @abstractmethod
    def _fences_for(self, shapes: Shapes, events: Batch) -> tuple[Integers, Shapes]:
        """Return the rows that any fence matters to, and for each those fences as one shape."""


class ClipOperator(OverlayOperator):
    """The operator of the intersection and difference steps.

    It cuts by the fences that an event meets, as one shape. Cutting by one after another would leave slivers.
    """

    keeps_points = True

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        for part in batch.in_parts(self._selection.rows_at_once(len(batch))):
            if self._place.has_points:
                met = np.bincount(self._selection.locate(self._place.of(part))[0], minlength=len(part)) > 0
                out.emit(self._result.with_own_points(part, met if self._overlay is shapely.intersection else ~met))
            else:
                super().process(port, part, out)

    def _fences_for(self, shapes: Shapes, events: Batch) -> tuple[Integers, Shapes]:
        rows, fences = self._selection.meeting(shapes, self._place.crs, events, events.time)
        rows, fences = self._selection.at_height(events, rows, fences)
        rows, first, counts = np.unique(rows, return_index=True, return_counts=True)
        united = self._fences.at(fences[first])
        for place in np.flatnonzero(counts > 1):
            united[place] = self._fences.as_one(fences[first[place] : first[place] + counts[place]])
        return rows, united


class UnionOperator(OverlayOperator):
    """The operator of the union and symmetric difference steps, to which every usable fence matters."""

    def _fences_for(self, shapes: Shapes, events: Batch) -> tuple[Integers, Shapes]:
        united, matters = np.full(len(shapes), None), np.zeros(len(shapes), bool)
        for rows, usable in self._selection.by_period(events.time, np.flatnonzero(~shapely.is_missing(shapes))):
            if usable.any():
                united[rows], matters[rows] = self._fences.as_one(np.flatnonzero(usable)), True
        return np.flatnonzero(matters), united[matters]
