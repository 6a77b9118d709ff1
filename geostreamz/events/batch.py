"""A batch: the rows that travel together, with the time and place of each."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely
from numpy.typing import NDArray

from geostreamz.events.columns import marks_if_any, taken
from geostreamz.events.definition import Coordinates, Definition
from geostreamz.events.field import DATE, field_at
from geostreamz.events.names import splits
from geostreamz.messages import Error

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]

BATCH_ROWS = 50_000  # a batch costs about as much as 5,000 rows do, whatever its size
NO_TIME = -(2**62)
"""The time of a row that has none, and a clock that has not begun. Adding a duration cannot overflow."""
AFTER_ALL = 2**62
"""The `source` and `seq` of a row made by a timer: it follows every row with the same clock."""

TIME, RECEIVED, CLOCK, SOURCE, SEQ = range(5)
REMOVAL = 2**60
"""Added to the `RECEIVED` stamp of a removal, so that the mark goes wherever the row does, whatever fields it keeps."""
_UNSEEN = 2 * REMOVAL  # in its place for a removal that is only on its way to the steps that follow tracks
_SKEW = 2_000_000  # by which two clocks that are both kept right may differ


def column_at(data: pa.RecordBatch | pa.Table, path: str) -> pa.Array:
    """Return a column, or the member of a group that is named with dots."""
    if "." not in path or path in data.schema.names:
        return data.column(path)
    head, rest = next(split for split in splits(path) if split[0] in data.schema.names)
    members = data.column(head)
    return column_at(type(data).from_arrays(members.flatten(), [member.name for member in members.type]), rest)


@dataclass(frozen=True, slots=True, eq=False)
class Batch:
    """An immutable run of rows of one definition. All times are microseconds since 1970, in UTC.

    Rows stand in the order of (`clock`, `source`, `seq`), wherever the batches are cut.
    """

    definition: Definition
    data: pa.RecordBatch
    """The fields, with the schema of `definition`."""
    stamps: Integers
    """Five rows, by `TIME`, `RECEIVED`, `CLOCK`, `SOURCE` and `SEQ`, with a column for each event."""
    end: int
    """The clock after the last row. No later batch has a row with an earlier clock."""
    _points: list[tuple[Floats, Floats]] = field(default_factory=list, init=False, repr=False)

    @classmethod
    def empty(cls, definition: Definition, end: int = NO_TIME) -> "Batch":
        """Return a batch that carries nothing but the clock."""
        return cls(definition, definition.no_rows, _NO_STAMPS, end)

    @classmethod
    def from_timer(cls, definition: Definition, data: pa.RecordBatch, due: Integers | int) -> "Batch":
        """Return rows that no event caused. Each has the time `due`, in its time field too."""
        stamps = np.full((5, data.num_rows), AFTER_ALL)
        stamps[[TIME, RECEIVED, CLOCK]] = due
        if definition.time:
            position = data.schema.get_field_index(definition.time)
            data = data.set_column(position, definition.time, as_dates(stamps[TIME]))
        return cls(definition, data, stamps, int(stamps[CLOCK].max(initial=NO_TIME)))

    @classmethod
    def of_rows(cls, definition: Definition, data: pa.RecordBatch) -> "Batch":
        """Return stored rows, each as if it had come at its own time."""
        stamps = np.zeros((5, data.num_rows), np.int64)
        stamps[[TIME, RECEIVED, CLOCK]] = as_microseconds(data.column(definition.time)) if definition.time else NO_TIME
        return cls(definition, data, stamps, int(stamps[CLOCK].max(initial=NO_TIME)))

    @classmethod
    def concat(cls, batches: Sequence["Batch"]) -> "Batch":
        """Join one or more batches of one definition, end to end."""
        filled = [batch for batch in batches if len(batch)] or [batches[0]]
        end = max(batch.end for batch in batches)
        if len(filled) == 1:
            return filled[0].ending(end)
        data = pa.concat_batches([batch.data for batch in filled])
        return cls(filled[0].definition, data, np.concatenate([batch.stamps for batch in filled], axis=1), end)

    def __len__(self) -> int:
        return self.stamps.shape[1]  # type: ignore[no-any-return]

    def __getitem__(self, name: str) -> pa.Array:
        return column_at(self.data, name)

    @property
    def time(self) -> Integers:
        """When each event happened."""
        return self.stamps[TIME]  # type: ignore[no-any-return]

    @property
    def received(self) -> Integers:
        """When each event reached its input, by the wall clock."""
        received = self._stamp(RECEIVED)
        return np.where(self.removals, received % REMOVAL, received) if self.has_removals else received

    @property
    def removals(self) -> NDArray[np.bool_]:
        """Which rows say that a record has left a snapshot. Such a row has its last values, and is no position."""
        return self._stamp(RECEIVED) >= REMOVAL

    @property
    def has_removals(self) -> bool:
        """Whether any row is one of `removals`."""
        stamps = self.stamps
        return (stamps.item(RECEIVED) if stamps.size == 5 else greatest(stamps[RECEIVED], 0)) >= REMOVAL

    @property
    def clock(self) -> Integers:
        """The input's clock at each row. It never goes back."""
        return self.stamps[CLOCK]  # type: ignore[no-any-return]

    @property
    def seq(self) -> Integers:
        """Each row's position at its input."""
        return self._stamp(SEQ)

    def _stamp(self, which: int) -> Integers:
        stamp: Integers = self.stamps[which]
        return stamp

    def take(self, rows: NDArray[np.integer]) -> "Batch":
        """Return these rows, in this order."""
        if len(self) == 1 and rows.tolist() == [0]:
            return Batch(self.definition, self.data, self.stamps.copy(), self.end)
        data = pc.call_function("take", [self.data, pa.array(rows)])
        return Batch(self.definition, data, self._stamps_at(rows), self.end)

    def filter(self, keep: NDArray[np.bool_]) -> "Batch":
        """Return the rows that `keep` marks."""
        if len(keep) != len(self):
            raise ValueError(f"{len(keep)} marks cannot filter {len(self)} rows")
        if keep.all():
            return self
        (rows,) = keep.nonzero()
        return Batch(self.definition, taken(self.data, pa.array(rows)), self._stamps_at(rows), self.end)

    def _stamps_at(self, rows: NDArray[np.integer]) -> Integers:
        if self.stamps.flags.c_contiguous:
            return self.stamps.take(rows, axis=1)
        # numpy would first copy all the stamps of a slice.
        stamps = np.empty((len(self.stamps), len(rows)), np.int64)
        for stamp, into in zip(self.stamps, stamps, strict=True):
            stamp.take(rows, out=into, mode="clip")
        return stamps

    def slice(self, start: int, stop: int, end: int) -> "Batch":
        """Return rows `start` to `stop` without copying them, with the clock `end`."""
        if not start and stop == len(self):
            return self.ending(end)
        return Batch(self.definition, self.data.slice(start, stop - start), self.stamps[:, start:stop], end)

    def in_parts(self, rows: int) -> list["Batch"]:
        """Return the rows in parts of at most so many."""
        if len(self) <= rows:
            return [self]
        cuts = pairwise([*range(0, len(self), rows), len(self)])
        return [self.slice(start, stop, int(self.clock[stop - 1])) for start, stop in cuts]

    def ending(self, end: int) -> "Batch":
        """Return the same rows with the clock `end`."""
        return self if end == self.end else Batch(self.definition, self.data, self.stamps, end)

    def without_marks(self) -> "Batch":
        """Return the same rows, of which none is a removal."""
        stamps = self.stamps.copy()
        stamps[RECEIVED] = self.received
        return Batch(self.definition, self.data, stamps, self.end)

    def hidden_removals(self) -> "Batch":
        """Return copies of the removals that end tracks and do nothing else. No output or count has them."""
        rows = self.take(np.flatnonzero(self.removals))
        rows.stamps[RECEIVED] = rows.received + _UNSEEN
        return rows

    def visible(self) -> "Batch":
        """Return the rows without any `hidden_removals`."""
        return self.filter(self._stamp(RECEIVED) < _UNSEEN) if self.has_removals else self

    def split_at_removals(self) -> list["Batch"]:
        """Return the rows in parts: those with no removal, and those of removals that have one clock."""
        marked, clocks = self.removals, self.clock
        cuts = np.flatnonzero((marked[1:] != marked[:-1]) | (marked[1:] & (clocks[1:] != clocks[:-1]))) + 1
        return [self.slice(start, stop, int(clocks[stop - 1])) for start, stop in pairwise([0, *cuts, len(self)])]

    def at_times(self, times: Integers) -> "Batch":
        """Return the same rows with these event times. Their fields stay as they are."""
        stamps = self.stamps.copy()
        stamps[TIME] = times
        return Batch(self.definition, self.data, stamps, self.end)

    def sure_times(self) -> Integers:
        """Return for each row a time that has surely been reached, and that makes an older row late.

        That is its own, unless it is ahead of its clock: by a little it is the clock, and otherwise `NO_TIME`.
        """
        times, clocks = self.time, self.clock
        if not (ahead := (times > clocks) & (clocks != NO_TIME)).any():
            return times
        return np.where(ahead, np.where(times <= clocks + _SKEW, clocks, NO_TIME), times)

    def newest_of_each(self, tracks: NDArray[np.integer], rows: Integers) -> Integers:
        """Return which of some rising `rows` has each track's latest time; the last of those that tie.

        `tracks` has a number for the track of each row of the batch. A row that is well ahead of its clock is the
        newest only until another comes.
        """
        times, tracks = self.sure_times()[rows], tracks[rows]
        latest, chosen = np.full((2, tracks.max(initial=-1) + 1), NO_TIME)
        np.maximum.at(latest, tracks, times)
        newest = times == latest[tracks]
        if (unsure := times == NO_TIME).any():
            np.maximum.at(chosen, tracks, rows)
            newest |= unsure & (rows == chosen[tracks])
            chosen[:] = NO_TIME
        np.maximum.at(chosen, tracks[newest], rows[newest])
        found: Integers = chosen[chosen >= 0]
        return found

    def order(self) -> Integers:
        """Return the rows' numbers in the order in which they belong. Ties keep their order."""
        return np.lexsort((self.stamps[SEQ], self.stamps[SOURCE], self.stamps[CLOCK]))

    def with_columns(self, definition: Definition, columns: Mapping[str, pa.Array] | None = None) -> "Batch":
        """Return the same events under `definition`.

        Each field comes from `columns`, else from this batch, else is null. New values in the time
        field become the events' times.
        """
        columns = columns or {}
        arrays = [
            columns[name]
            if name in columns
            else self[name]
            if name in self.definition.fields or ("." in name and field_at(self.definition.fields, name))
            else pa.nulls(len(self), own.arrow_type)
            for name, own in definition.fields.items()
        ]
        data = pa.RecordBatch.from_arrays(arrays, schema=definition.arrow_schema)
        stamps = self.stamps
        if definition.time and (definition.time in columns or definition.time != self.definition.time):
            times = as_microseconds(data.column(definition.time))
            stamps = stamps.copy()
            stamps[TIME] = np.where(times == NO_TIME, self.time, times)
        return Batch(definition, data, stamps, self.end)

    def has_geometry(self) -> NDArray[np.bool_]:
        """Tell which events have a geometry."""
        if self.definition.has_points:
            return ~np.isnan(self.points()[0])
        return ~np.asarray(shapely.is_missing(self.shapes()))

    def points(self) -> tuple[Floats, Floats]:
        """Return the x and y of each event, NaN where it has none. A line or area gives a point on it."""
        if not self._points:
            x, y = points_of(self.data, self.definition)
            x.flags.writeable = y.flags.writeable = False
            self._points.append((x, y))
        return self._points[0]

    def shapes(self) -> NDArray[np.object_]:
        """Return each event's geometry as a shapely object, or None."""
        return shapes_of(self.data, self.definition)


_NO_STAMPS = np.empty((5, 0), np.int64)


def greatest(values: Integers, initial: int) -> int:
    """Return the greatest of some integers and `initial`. For a single one, numpy's way costs ten times as much."""
    return max(values.item(), initial) if len(values) == 1 else int(values.max(initial=initial))


def least(values: Integers, initial: int) -> int:
    """Do as `greatest`, for the least."""
    return min(values.item(), initial) if len(values) == 1 else int(values.min(initial=initial))


def wall_clock() -> int:
    """Return the time now, in microseconds."""
    return time.time_ns() // 1000


def as_microseconds(dates: pa.Array) -> Integers:
    """Return a date column as integers, with `NO_TIME` for null."""
    if len(dates) == 1 and type(dates) is pa.TimestampArray:
        return np.array([NO_TIME if (lone := dates[0].value) is None else lone])
    integers = dates.view(pa.int64())
    times: Integers = (integers.fill_null(NO_TIME) if integers.null_count else integers).to_numpy()
    return times


def as_dates(times: Integers) -> pa.Array:
    """Return integers as a date column, with null for `NO_TIME`."""
    return pa.array(times, pa.int64(), mask=marks_if_any(times == NO_TIME)).view(DATE)


def points_of(data: pa.RecordBatch, definition: Definition) -> tuple[Floats, Floats]:
    """Return the x and y of each row's geometry, NaN in both where it has none."""
    role = definition.geometry
    if isinstance(role, Coordinates):
        columns = [data.column(role.x), data.column(role.y)]
    elif definition.has_points:
        columns = [pc.struct_field(data.column(role), axis) for axis in "xy"]
    else:
        points = shapely.point_on_surface(shapes_of(data, definition))
        return shapely.get_x(points), shapely.get_y(points)
    x, y = [column.to_numpy(zero_copy_only=False).astype(np.float64, copy=False) for column in columns]
    if columns[0].null_count or columns[1].null_count:
        missing = np.isnan(x) | np.isnan(y)
        return np.where(missing, np.nan, x), np.where(missing, np.nan, y)
    return x, y


def shapes_of(data: pa.RecordBatch, definition: Definition) -> NDArray[np.object_]:
    """Return each row's geometry as a shapely object in two dimensions or more, or None."""
    if definition.geometry is None:
        raise Error(f"the definition {definition.name!r} has no geometry.")
    shapes: NDArray[np.object_]
    if definition.has_points:
        x, y = points_of(data, definition)
        shapes = np.where(np.isnan(x), np.array(None), shapely.points(x, y))
    else:
        shapes = shapely.from_wkb(data.column(definition.geometry).to_numpy(zero_copy_only=False))
        shapes[shapely.is_empty(shapes)] = None
    return shapes


def geometry_column(data: pa.RecordBatch, definition: Definition) -> pa.Array:
    """Return the geometry role as one column, of points or of WKB."""
    names = definition.geometry_fields
    if isinstance(definition.geometry, str):
        return data.column(names[0])
    axes = [data.column(name).cast(pa.float64(), safe=False) for name in names]
    return pa.StructArray.from_arrays(axes, list("xyz"[: len(axes)]))
