"""Tag each event with the fences that it is in."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import model_validator

from geostreamz.contracts.element import IN, OUT
from geostreamz.contracts.python_objects import Names
from geostreamz.contracts.step import Emitter, Operator
from geostreamz.events.batch import Batch, Integers
from geostreamz.events.convert.values import convert
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.geo.geodesy.distances import Distance
from geostreamz.messages import Error, about
from geostreamz.steps.base.checks import OTHER_INTO, need_roles, with_new_fields
from geostreamz.steps.base.fences.attributes import AddedAttributes, attribute_of
from geostreamz.steps.base.fences.options import FencedStep, FenceUse, Match, check_joined
from geostreamz.steps.base.fences.selection import Selection


class Geotag(FencedStep):
    """A step that adds the names of the fences that each event is in. The boundary is inside."""

    keeps_values = True

    type: Literal["geotag"] = "geotag"
    into: str = "fences"
    """The new field."""
    choose: Literal["all", "first", "priority", "smallest"] = "all"
    """``all`` gives a list of names, in the fences' order. The others give one name, or null."""
    priority: str | None = None
    """The fences' attribute whose highest value wins, for ``choose: priority``."""
    with_category: bool = False
    """Write each name as ``category/name``."""
    attributes: Names = ()
    """Attributes of the fences to add too, each as ``INTO_ATTRIBUTE``."""
    within: Distance | None = None
    """Count all within this distance of a fence as inside, which makes a corridor of a line and a circle of a point."""
    match: Match = None
    """Attributes of the fences, each with a field of the events. An event meets only the fences that match it."""

    @model_validator(mode="after")
    def _priority_fits_choice(self) -> Self:
        if (self.choose == "priority") != (self.priority is not None):
            raise Error("choose='priority' and priority='ATTRIBUTE' go together.")
        return self

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        need_roles(inputs[IN], "geometry")
        check_joined(self.fences, self.match)
        return GeotagOperator(self, inputs[IN], resources["fences"])


class GeotagOperator(Operator):
    """The operator of the geotag step."""

    def __init__(self, step: Geotag, source: Definition, fences: FenceSet) -> None:
        self._step, self._attributes = step, AddedAttributes(step.attributes, step.into, fences)
        if step.priority:
            with about("priority"):
                fences.attribute(step.priority)  # refuses an unknown name
        new = {step.into: Field("string")} | self._attributes.fields
        if step.choose == "all":
            new = {name: field.copy(many=True) for name, field in new.items()}
        self.outputs = {OUT: with_new_fields(source, new, OTHER_INTO)}
        self._use(Selection(fences, FenceUse.of(step), source))
        self.warnings = self._selection.checked()

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        for part in batch.in_parts(self._selection.rows_at_once(len(batch))):
            self._tag(part, out)

    def _tag(self, batch: Batch, out: Emitter) -> None:
        rows, fences = self._selection.locate(batch)
        counts = np.bincount(rows, minlength=len(batch))
        starts, untagged = np.append(0, np.cumsum(counts)), counts == 0
        if self._step.choose == "all":
            offsets = pa.array(starts.astype(np.int32))
            columns = {
                name: pa.ListArray.from_arrays(offsets, values.take(fences)) for name, values in self._values.items()
            }
        else:
            best_first = fences[np.argsort(rows << 32 | self._ranks[fences], kind="stable")]
            chosen = pa.array(np.append(best_first, 0)[starts[:-1]], mask=untagged)
            columns = {name: values.take(chosen) for name, values in self._values.items()}
        out.count("unmatched", np.count_nonzero(untagged))
        out.emit(batch.with_columns(self.outputs[OUT], columns))

    def update(self, resource: str, version: Any, clock: int, out: Emitter) -> None:
        self._use(self._selection.edited(version, out))

    def _use(self, selection: Selection) -> None:
        self._selection, step, fences = selection, self._step, selection.version
        names = (
            pc.binary_join_element_wise(fences.categories, fences.names, "/") if step.with_category else fences.names
        )
        self._values = {step.into: names} | self._attributes.values(fences)
        self._ranks = _ranks(step, fences)


def _ranks(step: Geotag, fences: FenceSet) -> Integers:
    """Return each fence's place in the order of choice. Ties go to the earlier fence."""
    if step.choose == "smallest":
        return np.argsort(np.argsort(fences.areas, kind="stable"))
    if not step.priority:
        return np.arange(len(fences))
    priorities = attribute_of(fences, step.priority)
    numbers, not_numbers = convert(priorities, Field("double"))
    # Text such as "9" and "10", which is all that KML can hold, ranks as numbers.
    return np.argsort(pc.array_sort_indices(priorities if not_numbers else numbers, order="descending"))
