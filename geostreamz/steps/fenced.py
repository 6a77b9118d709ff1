"""What the steps that test events against fences have in common."""

from collections.abc import Mapping

from geostreamz.events.batch import Batch, Integers
from geostreamz.events.definition import Definition
from geostreamz.geo.fence_set import FenceSet
from geostreamz.geo.geofences import Geofences
from geostreamz.graph.step import Resource, Step
from geostreamz.messages import Error, about
from geostreamz.resources.fences import FenceResource


class FencedStep(Step):
    """A step with fences."""

    positional = "fences"

    fences: Geofences
    """The fences. Edits to them reach the running step."""
    select: str | None = None
    """Use only the fences that match this ``category/name`` pattern."""

    @property
    def hint(self) -> str:
        return self.fences.label

    def resources(self, inputs: Mapping[str, Definition]) -> Mapping[str, Resource]:
        return {"fences": FenceResource(self.fences)}


class Selection:
    """The fences of one version that a step uses."""

    def __init__(self, fences: FenceSet, pattern: str | None) -> None:
        self.fences = fences
        with about("select"):
            self._chosen = None if pattern is None else fences.matching(pattern)

    def locate(self, batch: Batch) -> tuple[Integers, Integers]:
        """Return each (row, fence) pair where the event touches the fence, by row and then by fence."""
        crs = batch.definition.crs
        if crs is None:
            raise Error("the events have no geometry.")
        if batch.definition.has_points:
            rows, fences = self.fences.locate(*batch.points(), crs)
        else:
            rows, fences = self.fences.locate_shapes(batch.shapes(), crs)
        if self._chosen is None:
            return rows, fences
        chosen = self._chosen[fences]
        return rows[chosen], fences[chosen]

    def warnings(self) -> list[str]:
        """Say so if the pattern leaves no fence."""
        if self._chosen is not None and len(self.fences) and not self._chosen.any():
            example = f"{self.fences.categories[0]}/{self.fences.names[0]}"
            return [f"select matches none of the fences, whose names are like {example!r}."]
        return []
