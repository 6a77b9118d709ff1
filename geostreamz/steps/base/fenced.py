"""What the steps that test events against fences have in common."""

from collections.abc import Mapping

import numpy as np

from geostreamz.contracts.step import Resource, Step
from geostreamz.events.batch import Batch, Integers
from geostreamz.events.columns import Flags
from geostreamz.events.definition import Definition
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.geo.geodesy.crs import transform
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
    """The fences of one version that a step uses. An event meets only those that are active at its time."""

    def __init__(self, fences: FenceSet, pattern: str | None) -> None:
        self.fences = fences
        with about("select"):
            self._chosen = None if pattern is None else fences.matching(pattern)

    @property
    def changes(self) -> Integers:
        """The times at which `usable` may change, in order."""
        return self.fences.activity.changes if self.fences.activity else np.empty(0, np.int64)

    def usable(self, time: int) -> Flags:
        """Tell which fences are selected, and active at `time`."""
        return self.admits(np.arange(len(self.fences)), time)

    def admits(self, fences: Integers, times: Integers | int) -> Flags:
        """Tell whether each of `fences` is selected, and active at its time."""
        chosen = np.ones(len(fences), bool) if self._chosen is None else self._chosen[fences]
        return chosen & self.fences.activity.holds(fences, times) if self.fences.activity else chosen

    def count(self, batch: Batch) -> Integers:
        """Return for each event the number of fences that it could meet."""
        chosen, activity = slice(None) if self._chosen is None else self._chosen, self.fences.activity
        if activity is None:
            return np.full(len(batch), len(self.fences.shapes[chosen]))
        begun, over = (
            np.searchsorted(np.sort(limits[chosen]), batch.time, "right") for limits in (activity.starts, activity.ends)
        )
        return begun - over

    def rows_at_once(self, rows: int) -> int:
        """Return how many of so many events to `locate` in one call."""
        return self.fences.index.rows_at_once(rows)

    def locate(self, batch: Batch, times: Integers | None = None) -> tuple[Integers, Integers]:
        """Return each (row, fence) pair where the event touches the fence, by row and then by fence.

        `times` stands for the events' own.
        """
        crs = batch.definition.crs
        if crs is None:
            raise Error("the events have no geometry.")
        if batch.definition.has_points:
            rows, fences = self.fences.index.locate(*transform(*batch.points(), crs, self.fences.crs))
        else:
            rows, fences = self.fences.locate_shapes(batch.shapes(), crs)
        if self._chosen is None and self.fences.activity is None:
            return rows, fences
        admitted = self.admits(fences, (batch.time if times is None else times)[rows])
        return rows[admitted], fences[admitted]

    def warnings(self) -> list[str]:
        """Say so if the pattern leaves no fence."""
        if self._chosen is not None and len(self.fences) and not self._chosen.any():
            example = f"{self.fences.categories[0]}/{self.fences.names[0]}"
            return [f"select matches none of the fences, whose names are like {example!r}."]
        return []
