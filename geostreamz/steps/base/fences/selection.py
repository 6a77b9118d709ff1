"""The fences that a step uses, and which of them each event is in."""

from collections.abc import Iterator
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from geostreamz.contracts.step import Emitter
from geostreamz.events.batch import Batch, Floats, Integers
from geostreamz.events.columns import Flags
from geostreamz.events.convert.geometries import Shapes
from geostreamz.events.definition import Definition
from geostreamz.geo.fences.attributes import CEILING
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.geo.fences.heights import Heights, heights_of
from geostreamz.geo.fences.widening import Widening
from geostreamz.geo.geodesy.crs import transform
from geostreamz.geo.index.grid import Pairs
from geostreamz.geo.index.owner_index import OwnerIndex
from geostreamz.messages import Error, about
from geostreamz.steps.base.checks import single_valued
from geostreamz.steps.base.fences.attributes import Owners
from geostreamz.steps.base.fences.options import FenceUse

Points = tuple[Floats, Floats]


class Selection:
    """The fences of one version that a step uses.

    An event meets only those that are active at its time, that are its own if the step matches them, and whose floor
    and ceiling it lies between.
    """

    def __init__(self, version: FenceSet, use: FenceUse, source: Definition, before: "Selection | None" = None) -> None:
        self.version, self.use, self.source = version, use, source
        self._widening: Widening | None = before._widening if before else Widening(use.within) if use.within else None
        self.fences = self._widening.of(version) if self._widening else version
        """The version, with the shapes that events are tested against."""
        with about("select"):
            self._chosen = None if use.select is None else version.matching(use.select)
        heights = version.heights
        self.heights: Heights | None = heights if heights and heights.units and source.height_field else None

    def checked(self) -> list[str]:
        """Refuse fences that do not fit the events, and return warnings."""
        fences, warnings = self.version, []
        with about("match"):
            for attribute, field in (self.use.match or {}).items():
                single_valued(self.source, field)
                if attribute not in ("name", "category") and (len(fences) or fences.attribute_names):
                    fences.attribute(attribute)  # refuses an unknown name
        if problem := self._height_problem():
            raise Error(problem)
        if fences.heights and fences.heights.problem and CEILING in map(str.casefold, fences.attribute_names):
            warnings.append(f"{fences.heights.problem} Until then, it is a plain attribute.")
        if self._chosen is not None and len(fences) and not self._chosen.any():
            example = f"{fences.categories[0]}/{fences.names[0]}"
            warnings.append(f"select matches none of the fences, whose names are like {example!r}.")
        if self.owners and (unowned := np.count_nonzero(self.owners.of_fences < 0)):
            warnings.append(f"match: {unowned:,} of the fences have no value to match, so no event is ever in them.")
        return warnings

    def edited(self, version: FenceSet, out: Emitter) -> Self:
        """Return the selection of another version, and tell of what in it does not fit the events."""
        if version is self.version:
            return self
        selection = type(self)(version, self.use, self.source, self)
        if problem := selection._height_problem():
            out.notify(problem)
        return selection

    def _height_problem(self) -> str | None:
        heights, source = self.version.heights, self.source
        if heights is None:
            return None
        if source.height_field is None:
            limited = np.isfinite(heights.floors) | np.isfinite(heights.ceilings)
            if heights.units and limited[slice(None) if self._chosen is None else self._chosen].any():
                return (
                    f"some fences have a floor or a ceiling, but the events of {source.name!r} have no height. "
                    "Give the definition z=, or put with_roles(z=...) first."
                )
        elif heights.problem and (heights.units or source.has_points):
            return heights.problem
        elif "ft" in heights.units and not source.height_unit:
            name = source.height_field
            return (
                f"the fences' heights are in feet, and {name!r} states no unit. "
                f"Give the definition fields={{{name!r}: {{'unit': 'm'}}}} or 'ft', or put with_roles(unit=...) first."
            )
        return None

    @cached_property
    def owners(self) -> Owners | None:
        """Whose each fence is, if the step matches them."""
        return Owners(self.version, self.use.match, self.source) if self.use.match else None

    @cached_property
    def _own_index(self) -> OwnerIndex:
        assert self.owners
        return OwnerIndex(self.fences.shapes, self.owners.of_fences)

    def admits(self, fences: Integers, times: Integers | int) -> Flags:
        """Tell whether each of `fences` is selected, and active at its time."""
        chosen = np.ones(len(fences), bool) if self._chosen is None else self._chosen[fences]
        return chosen & self.version.activity.holds(fences, times) if self.version.activity else chosen

    def by_period(self, times: Integers, rows: Integers) -> Iterator[tuple[Integers, Flags]]:
        """Split `rows` into those at whose times the same fences are admitted, and tell which fences."""
        activity = self.version.activity
        periods = pd.factorize(activity.last_changes(times[rows]))[0] if activity else np.zeros(len(rows), np.int64)
        for period in range(periods.max(initial=-1) + 1):
            some = rows[periods == period]
            yield some, self.admits(np.arange(len(self.version)), int(times[some[0]]))

    def count(self, batch: Batch) -> Integers:
        """Return for each event the number of fences that it could meet."""
        counts, owners = np.zeros(len(batch), np.int64), self.owners
        own = owners.of(batch) if owners else counts.copy()
        for rows, usable in self.by_period(batch.time, np.flatnonzero(own >= 0)):
            of_fences = owners.of_fences[usable] if owners else np.zeros(np.count_nonzero(usable), np.int64)
            counts[rows] = np.bincount(of_fences + 1, minlength=own.max() + 2)[own[rows] + 1]
        return counts

    def rows_at_once(self, rows: int) -> int:
        """Return how many of so many events to `locate` in one call."""
        return (self._own_index if self.use.match else self.fences.index).rows_at_once(rows)

    def locate(self, batch: Batch) -> Pairs:
        """Return each (row, fence) pair where the event is in the fence or touches it, by row and then by fence."""
        return self.at_height(batch, *self.in_outlines(batch, batch.time))

    def at_height(self, batch: Batch, rows: Integers, fences: Integers) -> Pairs:
        """Return those of some pairs whose event lies between the fence's floor and its ceiling."""
        if self.heights:
            level = self.heights.gaps(fences, heights_of(batch)[rows]) == 0
            return rows[level], fences[level]
        return rows, fences

    def undecided(self, batch: Batch) -> Flags:
        """Tell which events have no height, and lie in the outline of a fence that has a floor or a ceiling."""
        marks = np.zeros(len(batch), bool)
        if self.heights and len(unknown := np.flatnonzero(np.isnan(heights_of(batch)) & batch.has_geometry())):
            rows, fences = self.in_outlines(batch.take(unknown), batch.time[unknown])
            marks[unknown[rows[np.isnan(self.heights.gaps(fences, np.full(len(rows), np.nan)))]]] = True
        return marks

    def in_outlines(self, batch: Batch, times: Integers, points: Points | None = None) -> Pairs:
        """Do as `locate`, at `times` and whatever the heights. `points` are the events' own, in the fences' CRS."""
        crs = batch.definition.crs
        if crs is None:
            raise Error("the events have no geometry.")
        if not batch.definition.has_points:
            return self.meeting(batch.shapes(), crs, batch, times)
        x, y = points or transform(*batch.points(), crs, self.fences.crs)
        owners = self.owners
        return self._admitted(
            self._own_index.locate(x, y, owners.of(batch)) if owners else self.fences.index.locate(x, y), times
        )

    def meeting(self, shapes: Shapes, crs: str, events: Batch, times: Integers) -> Pairs:
        """Do as `in_outlines`, for a shape of each event."""
        shapes, owners = self.fences.in_own_crs(shapes, crs), self.owners
        found = self._own_index.locate_shapes(shapes, owners.of(events)) if owners else None
        return self._admitted(found or self.fences.index.locate_shapes(shapes), times)

    def _admitted(self, pairs: Pairs, times: Integers) -> Pairs:
        if self._chosen is None and self.version.activity is None:
            return pairs
        admitted = self.admits(pairs[1], times[pairs[0]])
        return pairs[0][admitted], pairs[1][admitted]
