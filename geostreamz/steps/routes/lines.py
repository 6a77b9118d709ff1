"""The operators that follow tracks along lines."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geostreamz.contracts.element import OUT
from geostreamz.contracts.step import Emitter
from geostreamz.events.batch import Batch, Integers
from geostreamz.events.columns import flags, joined, marks_if_any
from geostreamz.events.definition import Definition
from geostreamz.events.field import WGS84, Field
from geostreamz.events.keys import KeyIndex, as_key, stable_hash
from geostreamz.events.records import PLACE, RecordArray, records_of
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.geo.geodesy.crs import transform, transform_shapes
from geostreamz.geo.geodesy.ellipsoid import from_centre
from geostreamz.geo.network.routes import NEAR, RouteLines
from geostreamz.messages import Error
from geostreamz.resources.timetables import CALL, TRIP
from geostreamz.steps.base.checks import with_new_fields
from geostreamz.steps.base.grouping import Grouped
from geostreamz.steps.base.keyed import KeyedOperator
from geostreamz.steps.routes.progress import NO_PROGRESS, POSITION, follow_lines

_FIELDS = {"along_m": "double", "off_route_m": "double", "on_route": "boolean"}
_FORGET_AFTER, _MOST_PLACES = 24 * 3_600_000_000, 32


class RouteOperator(KeyedOperator):
    """The base of the operators of the along step, which keep each track's candidates for where it is on its line."""

    on_removal = "pass"

    def __init__(
        self, source: Definition, key: str | None, within: float, prefix: str, fields: Mapping[str, Any], **state: Any
    ) -> None:
        super().__init__(source, [str(source.track_id)], _FORGET_AFTER, {"progress": NO_PROGRESS, **state})
        self.line_key, self.within, self.reads = key, within, self.reads | {key} if key else self.reads
        self._new = {prefix + name: Field(kind) for name, kind in {**_FIELDS, **fields}.items()}
        self.outputs = {OUT: with_new_fields(source, self._new, "Set a prefix, such as prefix='route_'.")}
        self.arrays: dict[str, Any] = {"found": np.zeros(_MOST_PLACES, NEAR), "within": within}

    def use_lines(self, lines: RouteLines, names: pa.Array) -> None:
        """Take the lines, and the names that events may give."""
        self.arrays |= {"vertices": lines.lines.vertices, "blocks": lines.blocks, "routes": lines.routes}
        self._names, self._example = KeyIndex(), names[0].as_py() if len(names) else None
        slots = self._names.add(names)
        self._numbers = np.full(self._names.capacity + 1, -1)
        self._numbers[slots[::-1]] = np.arange(len(names))[::-1]
        self.name_hashes = np.append(stable_hash(names).view(np.int64), 0)

    def numbers_of(self, batch: Batch) -> Integers:
        """Return which of the names each event gives, or -1."""
        if self.line_key is None:
            return np.full(len(batch), 0 if len(self._numbers) > 1 else -1)
        keys = as_key(batch[self.line_key])
        if not keys.null_count:
            return self._numbers[self._names.find(keys)]
        return np.where(flags(keys.is_valid()), self._numbers[self._names.find(keys.fill_null(""))], -1)

    @abstractmethod
    def assign(self, positions: RecordArray, numbers: Integers) -> None:
        """Write each position's line, and any trip, given which name its event has."""

    def further_columns(self, batch: Batch, positions: RecordArray, out: Emitter) -> list[pa.Array]:
        """Return the values of a subclass's own fields."""
        return []

    def follow(self, batch: Batch, grouped: Grouped, out: Emitter) -> None:
        slots = np.full(len(batch), -1)
        slots[grouped.rows] = grouped.slots
        if len(grouped.rows) < len(batch):
            batch, slots = batch.filter(slots >= 0), slots[slots >= 0]
        if not len(batch):
            return
        numbers = self.numbers_of(batch)
        if unknown := np.count_nonzero(numbers < 0):
            out.count("unmatched", unknown)
            if self.line_key and unknown > batch[self.line_key].null_count:
                out.notify(f"some events' {self.line_key} names no line, as {self._example!r} does. They get nulls.")
        lon, lat = transform(*batch.points(), str(self.source.crs), WGS84)
        is_placed = np.isfinite(lon) & (np.abs(lat) <= 90)
        axes = dict(zip(PLACE, from_centre(np.where(is_placed, lon, 0), np.where(is_placed, lat, 0)), strict=True))
        positions = records_of(POSITION, len(batch), slot=slots, time=batch.time, run=self.name_hashes[numbers], **axes)
        self.assign(positions, np.where(is_placed, numbers, -1))
        follow_lines({**self.state, **self.arrays}, positions=positions)
        off, mask = positions["off"], marks_if_any(positions["route"] < 0)
        columns = [pa.array(own, mask=mask) for own in (positions["along"].round(2), off.round(2), off <= self.within)]
        columns += self.further_columns(batch, positions, out)
        out.emit(batch.with_columns(self.outputs[OUT], dict(zip(self._new, columns, strict=True))))

    def set_back(self, slot: int, time: int, clock: int) -> None:
        times = self.state["progress"]["time"]
        times[slot] = min(times[slot], time)


class LinesOperator(RouteOperator):
    """The operator of the along step for lines that are fences. An event names one as ``name`` or ``category/name``."""

    rules = (follow_lines,)

    def __init__(self, source: Definition, key: str | None, within: float, prefix: str, fences: FenceSet) -> None:
        super().__init__(source, key, within, prefix, {})
        self.arrays |= {"trips": np.zeros(0, TRIP), "calls": np.zeros(0, CALL)}
        self._use(fences)
        if len(fences) and not self._count:
            raise Error("lines: none of them is a line. Give the routes as lines, not as areas or points.")

    def _use(self, fences: FenceSet) -> None:
        self._fences, shapes = fences, fences.shapes
        rows = np.flatnonzero(np.isin(shapely.get_type_id(shapes), (1, 2, 5)) & (shapely.length(shapes) > 0))
        lines = np.array(list(map(_as_one_line, transform_shapes(shapes[rows], fences.crs, WGS84))), object)
        names, self._count = fences.names.take(rows), len(rows)
        full_names = joined(fences.categories.take(rows), "/", names)
        counts = names.value_counts()
        shared = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
        self.use_lines(
            RouteLines(lines), pa.concat_arrays([pc.if_else(pc.is_in(names, shared), full_names, names), full_names])
        )
        self.warnings = [
            f"several lines are called {name!r}, so events must give category/name." for name in shared[:1].to_pylist()
        ]

    def update(self, resource: str, version: Any, clock: int, out: Emitter) -> None:
        if version is not self._fences:
            self._use(version)

    def assign(self, positions: RecordArray, numbers: Integers) -> None:
        positions["route"], positions["trip"] = np.where(numbers < 0, -1, numbers % max(self._count, 1)), -1


def _as_one_line(shape: shapely.Geometry) -> shapely.Geometry:
    """Return a line's parts end to end: in their own order if they follow on, and else as they can be joined."""
    parts = shapely.get_parts(shape)
    if not shapely.equals_exact(shapely.get_point(parts[1:], 0), shapely.get_point(parts[:-1], -1)).all():
        merged = min((shapely.line_merge(shape, directed=way) for way in (True, False)), key=shapely.get_num_geometries)
        shape = merged if shapely.get_num_geometries(merged) == 1 else shape
    return shapely.linestrings(shapely.get_coordinates(shape))
