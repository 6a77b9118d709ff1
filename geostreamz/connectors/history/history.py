"""A history, to query or to replay."""

import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geostreamz.connectors.history.folder import FULL_ROWS, REMOVED, HistoryFolder, opened
from geostreamz.connectors.history.reading import newest_rows, rows_between
from geostreamz.contracts.durations import DurationLike, MomentLike, microseconds, moment_microseconds, parse_duration
from geostreamz.contracts.input import RangedInput
from geostreamz.events.batch import AFTER_ALL, NO_TIME, Batch, Integers, as_microseconds
from geostreamz.events.columns import flags
from geostreamz.events.convert.dates import DAY
from geostreamz.events.convert.values import convert
from geostreamz.events.definition import Definition
from geostreamz.extras import needed
from geostreamz.formats.decode.chunks import TypedRecords
from geostreamz.formats.parquet import GeoParquetLayout
from geostreamz.formats.to_frames import to_convertible_pandas
from geostreamz.geo.fences.fence_set import Fence
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.locations import Location
from geostreamz.messages import Error, about

ROWS_OF_A_PIECE = 500_000
_SECONDS_IN_USE = 3_600  # a small part that was written since may be replaced while it is being read


class HistoryQueries:
    """The questions that a history answers, here or on a server."""

    def at(self, time: MomentLike, *, max_age: DurationLike | None = None) -> pd.DataFrame:
        """Return each track's last event at or before a time, unless that is older than `max_age` or a removal."""
        return _frame(self.batch_at(time, max_age=max_age))

    def between(
        self, start: MomentLike | None = None, end: MomentLike | None = None, *, track: Any = None, within: Any = None
    ) -> pd.DataFrame:
        """Return the events from `start` up to but not at `end`, in time order.

        `track` is an id or a list of them. `within` is a shape or a box in longitude and latitude, or some fences.
        """
        return _frame(self.batch_between(start, end, track=track, within=within))

    def batch_at(self, time: MomentLike, *, max_age: DurationLike | None = None) -> Batch:
        """Do as `at`, and return a batch."""
        raise NotImplementedError

    def batch_between(
        self, start: MomentLike | None = None, end: MomentLike | None = None, *, track: Any = None, within: Any = None
    ) -> Batch:
        """Do as `between`, and return a batch."""
        raise NotImplementedError


class History(RangedInput, HistoryQueries):
    """A history that a ``history`` output has written. It answers questions about the past, and replays it as an input.

    Each call sees the rows that are there at that moment, within `start` and `end`. Times with no zone are in UTC.
    """

    positional = "path"
    has_pieces = True

    type: Literal["history"] = "history"
    path: Location
    """The history's folder."""

    if TYPE_CHECKING:  # pydantic would tell type checkers that it takes keywords only

        def __init__(self, path: str | PathLike[str], **options: Any) -> None: ...

    @property
    def definition(self) -> Definition:
        """The definition of its rows."""
        return self._folder.definition

    def sql(self, query: str, parameters: Any = None) -> pd.DataFrame:
        """Return DuckDB's answer to a query of the table ``events``. `parameters` are the values of its ``?`` marks."""
        duckdb, folder, (start, end) = needed("duckdb", "history"), self._folder, self.range
        layout, paths, held = GeoParquetLayout(folder.definition), [], [folder.definition.no_rows]
        for part in (part for day in folder.days(start, end) for part in folder.parts(day)):
            if len(part) < FULL_ROWS and time.time() - part.path.stat().st_mtime < _SECONDS_IN_USE:
                held.append(part.read(folder.definition))
            else:
                paths.append(str(part.path).replace("[", "[[]").replace("*", "[*]").replace("?", "[?]"))
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            try:
                database.execute("set TimeZone = 'UTC'; set enable_geoparquet_conversion = false")
                database.register("newest_parts", pa.Table.from_batches(map(layout.stored, held)))
                source = "select * from newest_parts"
                if paths:
                    database.read_parquet(paths, union_by_name=True, hive_partitioning=False).create_view("older_parts")
                    source += " union all by name select * from older_parts"
                column = '"' + str(folder.definition.time).replace('"', '""') + '"'
                limits = f"where epoch_us({column}) >= {start} and epoch_us({column}) < {end}" * bool(
                    self.start or self.end
                )
                database.execute(f"create view events as select * from ({source}) {limits}")
                return database.execute(query, parameters).df()
            except duckdb.Error as error:
                raise Error(f"sql: {error}") from None

    def batch_at(self, time: MomentLike, *, max_age: DurationLike | None = None) -> Batch:
        folder, (start, end), moment = self._folder, self.range, moment_microseconds(time)
        if not folder.definition.track_id:
            raise Error(f"the events of {self.path} have no track id. Ask for those between two times.")
        since = NO_TIME if max_age is None else moment - microseconds(parse_duration(max_age))
        rows = newest_rows(folder, max(start, since), min(end, moment + 1))
        return _batch(folder.definition, [rows.filter(~flags(rows[REMOVED])) if REMOVED in folder.definition else rows])

    def batch_between(
        self,
        start: MomentLike | None = None,
        end: MomentLike | None = None,
        *,
        track: Any = None,
        within: Any = None,
        most: int | None = None,
    ) -> Batch:
        """Do as `between`, and return a batch. More than `most` rows are refused."""
        folder, definition = self._folder, self.definition
        first = max(self.range[0], NO_TIME if start is None else moment_microseconds(start))
        stop = min(self.range[1], AFTER_ALL if end is None else moment_microseconds(end))
        if start is not None and end is not None and moment_microseconds(end) < moment_microseconds(start):
            raise Error("end: it should not be before 'start'.")
        with about("track"):
            tracks = None if track is None else _ids(track, definition)
        with about("within"):
            area = None if within is None else _area(within, definition).current()
        parts, count = [], 0
        for rows in rows_between(folder, first, stop, tracks):
            if area is not None:
                events, crs = _batch(definition, [rows]), str(definition.crs)
                met = (
                    area.locate(*events.points(), crs)
                    if definition.has_points
                    else area.locate_shapes(events.shapes(), crs)
                )
                rows = rows.take(np.unique(met[0]))
            parts.append(rows)
            if most is not None and (count := count + len(rows)) > most:
                raise Error(f"that is more than {most:,} rows. Ask for a shorter time, one track or an area.")
        return _batch(definition, parts)

    def activity(self, bins: int = 200) -> tuple[int, int, Integers]:
        """Return the microseconds of its first and last rows, and about how many rows lie in each of so many bins."""
        folder, (start, end) = self._folder, self.range
        spans = [
            (part.path, part.first, part.last, len(part))
            for day in folder.days(start, end)
            for part in folder.parts(day)
        ]
        spans = [span for span in spans if span[2] >= start and span[1] < end]
        if not spans:
            return 0, 0, np.zeros(bins, np.int64)
        first, last = max(min(span[1] for span in spans), start), min(max(span[2] for span in spans), end - 1)
        edges, counts = np.linspace(first, last + 1, bins + 1), np.zeros(bins)
        for path, low, high, rows in spans:
            if high - low > edges[1] - edges[0]:  # the rows of a shorter part are spread evenly, and not read
                with opened(path) as part:
                    times = as_microseconds(part.read(folder.definition, [str(folder.definition.time)])[0])
                counts += np.histogram(times, bins, (first, last + 1))[0]
            else:
                counts += rows * np.diff((edges - low).clip(0, high + 1 - low)) / (high + 1 - low)
        return first, last, np.ceil(counts).astype(np.int64)

    def batch_of_firsts(self, field: str, most: int) -> Batch:
        """Return the first row with each value of a field, such as each incident's ``id``: the newest `most`."""
        folder, (start, end), seen = self._folder, self.range, pa.array([], self.definition[field].arrow_type)
        found: list[pa.RecordBatch] = []
        for day in reversed(folder.days(start, end)):
            own, seen = list[pa.RecordBatch](), seen[:0]
            for rows in rows_between(folder, max(start, day * DAY), min(end, (day + 1) * DAY)):
                rows = _firsts(rows.filter(pc.invert(pc.is_in(rows[field], seen))), field)
                own, seen = [*own, rows], pa.concat_arrays([seen, rows[field]])
            if sum(map(len, found := own + found)) >= most:
                break
        return _batch(folder.definition, [_firsts(_batch(folder.definition, found).data, field)[-most:]])

    @property
    def files(self) -> tuple[Path, ...]:
        folder = self._folder
        return tuple(path for day in folder.days(*self.range) for path in folder.paths(day)) if folder.exists else ()

    @property
    def is_simulated(self) -> bool:
        return True

    def watches(self, path: Path) -> bool:
        return path.is_relative_to(self.path.path.resolve())

    def signature(self) -> Any:
        return [len(paths := self.files), sum(path.stat().st_size for path in paths)]

    def infer(self, **choices: Any) -> Definition:
        return self.definition.keeping([name for name in self.definition.fields if name != REMOVED])

    def check(self, definition: Definition) -> None:
        super().check(definition)
        kept = self.definition
        for name in (name for name in definition.role_fields if name not in kept):
            raise Error(f"the history has no field {name!r}. Those that it has: {', '.join(kept.fields)}.")

    def scan(self, definition: Definition, *, only: str | None, latest: int) -> Iterator[TypedRecords]:
        folder, done, (start, end) = self._folder, 0, self.range
        wanted = definition.keeping([only]) if only else definition.for_typed_rows()
        kept = [str(folder.definition.time), *wanted.fields, REMOVED]
        names, days = (
            [name for name in dict.fromkeys(kept) if name in folder.definition],
            folder.days(start, end) or [0],
        )
        for rows in rows_between(folder, start, end, names=names):
            day = int(as_microseconds(rows[0])[-1]) / DAY
            rows = rows.filter(~flags(rows[REMOVED])) if REMOVED in names else rows
            columns = []
            for name, field in wanted.fields.items():
                values, problems = convert(rows[name] if name in names else pa.nulls(len(rows)), field)
                if problems:
                    raise Error(f"{name}: {problems.reasons[0]}")
                columns.append(values)
            data, progress = (
                pa.record_batch(columns, schema=wanted.arrow_schema),
                (day - days[0]) / (days[-1] + 1 - days[0]),
            )
            yield TypedRecords(data, np.arange(done + 1, (done := done + len(rows)) + 1), progress=progress)

    def pieces(self) -> "list[History]":
        """Each is a range of time, since parts overlap where rows were late or several workers wrote them."""
        folder, (start, end), cuts = self._folder, self.range, set[int]()
        for day in folder.days(start, end):
            firsts, sizes = np.array([(day * DAY, 0), *sorted((part.first, len(part)) for part in folder.parts(day))]).T
            begins = np.diff((np.cumsum(sizes) - sizes) // ROWS_OF_A_PIECE, prepend=-1) > 0
            cuts.update(first for first in firsts[begins].tolist() if start < first < end)
        moments = [datetime.fromtimestamp(0, UTC) + timedelta(microseconds=cut) for cut in sorted(cuts)]
        return [self.copy(start=first, end=stop) for first, stop in pairwise([self.start, *moments, self.end])]

    @property
    def _folder(self) -> HistoryFolder:
        return HistoryFolder(self.path.path)


def _batch(definition: Definition, parts: Iterable[pa.RecordBatch]) -> Batch:
    return Batch.of_rows(definition, pa.concat_batches([definition.no_rows, *parts]))


def _firsts(rows: pa.RecordBatch, field: str) -> pa.RecordBatch:
    return rows.take(pc.index_in(pc.unique(rows[field]), rows[field]))


def _frame(rows: Batch) -> pd.DataFrame:
    return to_convertible_pandas(pa.table(rows.data), rows.definition)


def _ids(track: Any, definition: Definition) -> pa.Array:
    if not definition.track_id:
        raise Error("the events have no track id.")
    several = track if isinstance(track, Iterable) and not isinstance(track, str) else [track]
    ids, problems = convert(pa.array(map(str, several), pa.string()), definition[definition.track_id])
    if problems:
        raise Error(problems.reasons[0])
    return ids


def _area(within: Any, definition: Definition) -> Geofences:
    if not definition.geometry:
        raise Error("the events have no geometry.")
    if isinstance(within, Fence):
        raise Error("give the fence with its CRS, as fences.select(name).")
    if isinstance(within, list | tuple) and len(within) == 4 and not isinstance(within[0], shapely.Geometry):
        within = shapely.box(*within)
    return within if isinstance(within, Geofences) else Geofences(within)
