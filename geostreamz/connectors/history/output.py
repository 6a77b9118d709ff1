"""The history output."""

import contextlib
import shutil
import uuid
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.connectors.history.folder import LOCK, REMOVED, SPANS, HistoryFolder, Write, opened
from geostreamz.connectors.history.reading import newest_rows
from geostreamz.contracts.durations import Duration, microseconds
from geostreamz.contracts.output import Output, UpstreamInfo, Writer, WriterContext
from geostreamz.events.batch import NO_TIME, Batch, as_dates, as_microseconds
from geostreamz.events.convert.dates import DAY
from geostreamz.events.convert.texts import as_json_objects
from geostreamz.events.definition import Definition
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.locations import Location
from geostreamz.messages import Error

FULL_ROWS = 30_000
"""New rows are merged into their day's last part until it has this many."""
_SECONDS_BETWEEN_WRITES = 3.0


class History(Output):
    """An output that keeps every row, as GeoParquet in a folder for each day, for ``gs.History`` to query."""

    positional = "path"
    most_gathered: ClassVar[int] = 200_000

    type: Literal["history"] = "history"
    path: Location
    """The history's folder. Rows are added to those that are there."""
    keep_for: Duration | None = None
    """How long to keep rows, such as ``90d``. For good unless set."""

    if TYPE_CHECKING:  # pydantic would tell type checkers that it takes keywords only

        def __init__(self, path: str | PathLike[str], **options: Any) -> None: ...

    @property
    def hint(self) -> str:
        return self.path.stem

    @property
    def destination(self) -> str:
        return f"history {self.path.path.resolve()}"

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.path.path.resolve(),)

    @property
    def lock_file(self) -> Path:
        return self.path.path.resolve() / LOCK

    def seconds_to_gather(self, upstream: UpstreamInfo) -> float:
        return _SECONDS_BETWEEN_WRITES

    def check(self, definition: Definition | None, upstream: UpstreamInfo) -> None:
        if self.path.is_url:
            raise Error("path: a history is a folder on this machine, not a URL.")
        folder, path = HistoryFolder(self.path.path), self.path.path
        if not folder.exists and path.exists() and (path.is_file() or any(path.glob("[!_]*"))):
            raise Error(f"path: {path} is not a history. Name an empty or a new folder.")
        if definition and not definition.time and not upstream.live:
            raise Error(f"a history is kept by time, and {definition.name!r} has none. Give the definition time=.")
        if folder.exists:
            _widened(folder.definition, _stored(definition) if definition else folder.definition)

    def open(self, context: WriterContext) -> Writer:
        self.check(context.definition, context.upstream)
        return _HistoryWriter(self, context)


def _stored(definition: Definition) -> Definition:
    """Return the definition of a flow's rows in a history. Those with no time get that of their receipt."""
    if not definition.time:
        name = "received" + "_" * ("received" in definition)
        definition = definition.with_fields({name: "date"}).copy(time=name)
    return definition.for_typed_rows()


def _widened(old: Definition, new: Definition) -> Definition:
    """Return a history's definition with the fields that a flow has gained."""
    advice = "Keep to what the history has, or begin another."
    if (old.track_id, old.time, old.geometry) != (new.track_id, new.time, new.geometry):
        raise Error(f"the history's track id, time or geometry is in other fields than the flow's. {advice}")
    for name in (name for name in new.fields if name in old and not old[name].holds_same_as(new[name])):
        kinds = [
            field.label if old[name].label != new[name].label else field.to_plain() for field in (old[name], new[name])
        ]
        raise Error(f"the history holds {name!r} as {kinds[0]}, and the flow has it as {kinds[1]}. {advice}")
    return old.with_fields({name: field for name, field in new.fields.items() if name not in old})


class _HistoryWriter(Writer):
    """The writer of a history. A part says which writes its rows are of, so that a resumed run can undo some."""

    def __init__(self, output: History, context: WriterContext) -> None:
        self._folder, self._context = HistoryFolder(output.path.path), context
        self._keep_for = output.keep_for and microseconds(output.keep_for)
        position: tuple[str, int] = context.resume or (uuid.uuid4().hex, 0)
        self._run, self._number = position
        self._settled, self._newest_time, self._first_day_kept = self._number, NO_TIME, NO_TIME
        self._unsummed: set[int] = set()  # the days that it has changed since their newest rows were last written
        self._define(_stored(context.definition))
        if context.resume:
            self._take_back()

    def position(self) -> Any:
        return [self._run, self._number]

    def settle(self, position: Any) -> None:
        self._settled = self._number if position is None else position[1]

    def write(self, batch: Batch) -> Problems:
        if not len(batch):
            return NO_PROBLEMS
        columns = {str(self._folder.definition.time): as_dates(batch.time)}
        if batch.has_removals:
            self._define(self._folder.definition.with_fields({REMOVED: "boolean"}))
            columns[REMOVED] = pa.array(batch.removals)
        rows, days = batch.with_columns(self._folder.definition, columns).data, batch.time // DAY
        self._number += 1
        self._newest_time = max(self._newest_time, int(np.minimum(batch.time, batch.clock).max()))
        for day in (distinct := np.unique(days).tolist()):
            own = rows if len(distinct) == 1 else rows.filter(days == day)
            self._add(day, own if self._context.upstream.live else self._without_known(day, own))
        self._sum_up({day for day in self._unsummed if day < self._newest_time // DAY and day not in distinct})
        self._retire()
        return NO_PROBLEMS

    def close(self, complete: bool) -> None:
        self._sum_up(self._unsummed)

    def _define(self, definition: Definition) -> None:
        folder = self._folder
        widened = _widened(folder.definition, definition) if folder.exists else definition
        if not folder.exists or len(widened.fields) > len(folder.definition.fields):
            folder.define(widened)

    def _add(self, day: int, rows: pa.RecordBatch) -> None:
        if not len(rows):
            return
        paths, writes = self._folder.paths(day), [Write(self._run, self._number, len(rows))]
        path = self._folder.folder_of(day) / f"{int(paths[-1].stem) + 1 if paths else 1:06}.parquet"
        try:
            for last in paths[-1:]:
                with opened(last) as part:
                    if len(part) < FULL_ROWS:
                        rows = pa.concat_batches([part.read(self._folder.definition), rows])
                        path, writes = last, [*self._joined(part.writes), *writes]
        except Error as error:
            self._context.notify(str(error))
        self._change(day)
        self._folder.write(path, rows, writes)

    def _joined(self, writes: list[Write]) -> list[Write]:
        """Return writes with those of one run that can no longer be taken back as one."""
        joined: list[Write] = []
        for write in writes:
            is_final = write.run != self._run or not self._context.durable or write.number <= self._settled
            is_more = is_final and joined and joined[-1].run == write.run
            joined.append(write._replace(rows=joined.pop().rows + write.rows) if is_more else write)
        return joined

    def _without_known(self, day: int, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Return the rows that no other run has written, so that a file can be run through again."""
        definition = self._folder.definition
        times = as_microseconds(rows[str(definition.time)])
        first, last = times.min(), times.max()
        for part in self._folder.parts(day):
            others = [write.run != self._run for write in part.writes]
            if any(others) and part.first <= last and part.last >= first:
                shared = [name for name in list(definition.fields)[: part.fields] if name != REMOVED]
                known = part.read(definition).filter(np.repeat(others, [write.rows for write in part.writes]))
                old, new = (
                    as_json_objects(((name, own[name]) for name in shared), definition.fields, len(own))
                    for own in (known, rows)
                )
                if (is_known := pc.is_in(new, old)).true_count:
                    self._context.notify("rows that the history already has are not written again.")
                    rows = rows.filter(pc.invert(is_known))
        return rows

    def _take_back(self) -> None:
        """Remove the rows that this run wrote after its position."""
        for day in self._folder.days():
            for path in reversed(self._folder.paths(day)):
                try:
                    with opened(path) as part:
                        kept = [write.run != self._run or write.number <= self._number for write in part.writes]
                        rows = None if all(kept) else part.read(self._folder.definition)
                except Error as error:
                    self._context.notify(str(error))
                    continue
                if rows is None and any(write.run == self._run for write in part.writes):
                    break  # the parts before it are older still
                if rows is not None:
                    self._change(day)
                    rows = rows.filter(np.repeat(kept, [write.rows for write in part.writes]))
                    writes = [write for write, stays in zip(part.writes, kept, strict=True) if stays]
                    self._folder.write(path, rows, writes) if writes else path.unlink()
            if not self._folder.summary_of(day, 1).exists():
                self._unsummed.add(day)

    def _change(self, day: int) -> None:
        for span in SPANS:
            self._folder.summary_of(day, span).unlink(missing_ok=True)
        self._unsummed.add(day)

    def _sum_up(self, days: set[int]) -> None:
        """Write each track's newest row of these days, and of spans that are over, for `History.at`."""
        folder, self._unsummed = self._folder, self._unsummed - days
        for span in reversed(SPANS) if days and folder.definition.track_id else ():
            over = {day // span for day in folder.days(end=self._newest_time // DAY // span * span * DAY)}
            for first in sorted(days) if span == 1 else (number * span for number in sorted(over)):
                if not (path := folder.summary_of(first, span)).exists():
                    with contextlib.suppress(Error):  # a query tells of a damaged part
                        if len(rows := newest_rows(folder, first * DAY, (first + span) * DAY)):
                            folder.write(path, rows, [])

    def _retire(self) -> None:
        if self._keep_for and (first := (self._newest_time - self._keep_for) // DAY) > self._first_day_kept:
            self._first_day_kept = first
            for day in self._folder.days(end=first * DAY):
                self._change(day)
                shutil.rmtree(self._folder.folder_of(day))
                self._unsummed.remove(day)
