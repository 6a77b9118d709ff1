"""Writes a history: alone, or beside the workers of a cluster."""

import contextlib
import shutil
import uuid
from collections.abc import Container
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.connectors.history.folder import DRAFT, FULL_ROWS, REMOVED, SPANS, HistoryFolder, Write, opened
from geostreamz.connectors.history.reading import newest_of_day, newest_rows
from geostreamz.contracts.output import Helper, Writer, WriterContext
from geostreamz.events.batch import NO_TIME, Batch, as_dates, as_microseconds
from geostreamz.events.convert.dates import DAY
from geostreamz.events.convert.texts import as_json_objects
from geostreamz.events.definition import Definition
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.messages import Error

_MOST_WRITES = 500  # of a shared part, whose writer never learns which are final


def stored_definition(definition: Definition) -> Definition:
    """Return the definition of a flow's rows in a history. Those with no time get that of their receipt."""
    if not definition.time:
        name = "received" + "_" * ("received" in definition)
        definition = definition.with_fields({name: "date"}).copy(time=name)
    return definition.for_typed_rows()


def widened_definition(old: Definition, new: Definition) -> Definition:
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


class _PartWriter(Writer):
    """A writer of rows to a history's parts. A part says which writes its rows are of, so that some can be undone.

    Alone, it numbers each write. Writers that share a history number the spans between their syncs instead, and each
    keeps to parts of its own, whose numbers no other takes.
    """

    def __init__(self, folder: HistoryFolder, context: WriterContext, position: tuple[str, int]) -> None:
        self._folder, self._context = folder, context
        self._run, self._number = position
        self._settled = self._number
        self._turn: tuple[int, int] | None = None  # if it shares: its place among the writers, and how many they are
        self._own_parts: list[Path] = []  # those that it has made while it shared
        self._unsummed: set[int] = set()  # the days that it has changed since their newest rows were last written

    def write(self, batch: Batch) -> Problems:
        if not len(batch):
            return NO_PROBLEMS
        columns = {str(self._folder.definition.time): as_dates(batch.time)}
        if batch.has_removals:
            self._define(self._folder.definition.with_fields({REMOVED: "boolean"}))
            columns[REMOVED] = pa.array(batch.removals)
        rows, days = batch.with_columns(self._folder.definition, columns).data, batch.time // DAY
        self._number += not self._turn
        for day in (distinct := np.unique(days).tolist()):
            own = rows if len(distinct) == 1 else rows.filter(days == day)
            self._add(day, own if self._context.upstream.live else self._without_known(day, own))
        return NO_PROBLEMS

    def sync(self) -> None:
        self._number += bool(self._turn)

    def _define(self, definition: Definition) -> None:
        folder = self._folder
        widened = widened_definition(folder.definition, definition) if folder.exists else definition
        if not folder.exists or len(widened.fields) > len(folder.definition.fields):
            folder.define(widened)

    def _add(self, day: int, rows: pa.RecordBatch) -> None:
        if not len(rows):
            return
        (place, count), paths = self._turn or (0, 1), self._folder.paths(day)
        number = int(paths[-1].stem) + 1 if paths else 1
        path = self._folder.folder_of(day) / f"{number + (place - number) % count:06}.parquet"
        writes = [Write(self._run, self._number + bool(self._turn), len(rows))]
        try:
            for last in (sorted(set(self._own_parts).intersection(paths)) if self._turn else paths)[-1:]:
                with opened(last) as part:
                    if len(part) < FULL_ROWS and not (self._turn and len(part.writes) >= _MOST_WRITES):
                        rows = pa.concat_batches([part.read(self._folder.definition), rows])
                        path, writes = last, [*self._joined(part.writes), *writes]
        except Error as error:
            self._context.notify(str(error))
        self._change(day)
        self._folder.write(path, rows, writes, is_shared=bool(self._turn))
        if self._turn:
            self._own_parts += [path] * (path not in self._own_parts)
            self._change(day)  # another writer may have summed it up meanwhile

    def _joined(self, writes: list[Write]) -> list[Write]:
        """Return writes with those of one run that can no longer be taken back as one."""
        joined: list[Write] = []
        for write in writes:
            may_be_undone = self._context.durable or self._turn
            is_final = write.run != self._run or not may_be_undone or write.number <= self._settled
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

    def _change(self, day: int) -> None:
        for span in SPANS:
            self._folder.summary_of(day, span).unlink(missing_ok=True)
        self._unsummed.add(day)


class WorkerHistoryWriter(_PartWriter):
    """The writer of a history on a worker. Once its folder of drafts is taken away, it can change nothing."""

    def __init__(self, path: Path, context: WriterContext) -> None:
        assert context.share is not None
        (drafts, position, count), place = context.share
        if not (path / drafts).is_dir():
            raise Error(f"it does not see the driver's folder {path}.")
        super().__init__(HistoryFolder(path, f"{drafts}/{place}"), context, position)
        self._turn = place, count


class HistoryWriter(_PartWriter):
    """The writer that has a history's lock. It also undoes writes, sums days up, and removes those that are old."""

    def __init__(self, path: Path, context: WriterContext, keep_for: int | None) -> None:
        super().__init__(HistoryFolder(path), context, context.resume or (uuid.uuid4().hex, 0))
        self._keep_for, self._newest_time, self._first_day_kept, self._clock = keep_for, NO_TIME, NO_TIME, NO_TIME
        self._helper: Helper = map
        self._writers = 1  # when it last shared
        self._define(stored_definition(context.definition))
        self._shut_out_workers()
        if context.resume:
            self._take_back(self._number)

    def position(self) -> Any:
        return [self._run, self._number]

    def settle(self, position: Any) -> None:
        self._settled = self._number if position is None else position[1]

    def write(self, batch: Batch) -> Problems:
        self._clock = max(self._clock, batch.end)
        if len(batch):
            super().write(batch)
            self._newest_time = max(self._newest_time, int(np.minimum(batch.time, batch.clock).max()))
            self._tidy(but=np.unique(batch.time // DAY).tolist())
        return NO_PROBLEMS

    def sync(self) -> None:
        super().sync()
        if self._turn:
            self._look_at_shared_days()
            self._tidy(but=())

    def share(self, count: int, undo: int | None, helper: Helper | None = None) -> Any:
        self._helper, self._writers = helper or self._helper, count + 1 if count else self._writers
        self._shut_out_workers()
        if self._turn:
            self._look_at_shared_days()
        if undo is not None:
            self._take_back(self._number - undo, but=self._own_parts)
        self._turn, self._own_parts, drafts = (count, count + 1) if count else None, [], f"{DRAFT}_{uuid.uuid4().hex}"
        if count:
            (self._folder.path / drafts).mkdir()
        return drafts, self.position(), count + 1

    def close(self, complete: bool) -> None:
        self.share(0, None)
        self._sum_up(self._unsummed)
        self._retire()

    def _shut_out_workers(self) -> None:
        """Keep workers that were cut off, or whose driver died, from publishing another part."""
        for drafts in list(self._folder.path.glob(f"{DRAFT}_*")):
            shutil.rmtree(drafts.rename(drafts.with_name(f"{DRAFT}_{uuid.uuid4().hex}")), ignore_errors=True)

    def _look_at_shared_days(self) -> None:
        """Learn what workers have written: perhaps a field, days that lack a summary, and the newest time."""
        self._folder = folder = HistoryFolder(self._folder.path)
        self._unsummed = {day for day in folder.days() if not folder.summary_of(day, 1).exists()}
        with contextlib.suppress(Error):  # a query tells of a damaged part
            for day in folder.days(end=self._clock + 1)[-1:]:
                for part in islice(folder.parts(day, backwards=True), 1):
                    self._newest_time = max(self._newest_time, min(part.last, self._clock))

    def _take_back(self, number: int, but: Container[Path] = ()) -> None:
        """Remove the rows that this run wrote after the write of that number."""
        for day in self._folder.days():
            for path in (path for path in reversed(self._folder.paths(day)) if path not in but):
                try:
                    with opened(path) as part:
                        kept = [write.run != self._run or write.number <= number for write in part.writes]
                        rows = None if all(kept) else part.read(self._folder.definition)
                except Error as error:
                    self._context.notify(str(error))
                    continue
                if rows is None and not part.is_shared and any(write.run == self._run for write in part.writes):
                    break  # the parts before it are older still
                if rows is not None:
                    self._change(day)
                    rows = rows.filter(np.repeat(kept, [write.rows for write in part.writes]))
                    writes = [write for write, stays in zip(part.writes, kept, strict=True) if stays]
                    self._folder.write(path, rows, writes, is_shared=part.is_shared) if writes else path.unlink()
            if not self._folder.summary_of(day, 1).exists():
                self._unsummed.add(day)

    def _tidy(self, but: Container[int]) -> None:
        self._sum_up({day for day in self._unsummed if day < self._newest_time // DAY and day not in but})
        self._retire()

    def _sum_up(self, days: set[int]) -> None:
        """Write each track's newest row of these days, and of spans that are over, for `History.at`."""
        folder, self._unsummed = self._folder, self._unsummed - days
        for span in reversed(SPANS) if days and folder.definition.track_id else ():
            over = {day // span for day in folder.days(end=self._newest_time // DAY // span * span * DAY)}
            for first in sorted(days) if span == 1 else (number * span for number in sorted(over)):
                if not (path := folder.summary_of(first, span)).exists():
                    before = self._shared_parts(first, span)
                    with contextlib.suppress(Error):  # a query tells of a damaged part
                        if len(rows := self._newest_of(first, span)):
                            folder.write(path, rows, [])
                    if self._shared_parts(first, span) != before:
                        path.unlink(missing_ok=True)

    def _newest_of(self, first: int, span: int) -> pa.RecordBatch:
        folder = HistoryFolder(self._folder.path)
        if span == 1:
            return newest_of_day(folder, first, self._writers, self._helper)
        return next(iter(self._helper(partial(newest_rows, folder, first * DAY), [(first + span) * DAY])))

    def _shared_parts(self, first: int, span: int) -> list[tuple[Path, int]]:
        """Return what differs once a worker has written to some days."""
        days = self._folder.days(first * DAY, (first + span) * DAY) if self._turn else ()
        return [(path, path.stat().st_size) for day in days for path in self._folder.paths(day)]

    def _retire(self) -> None:
        if self._keep_for and (first := (self._newest_time - self._keep_for) // DAY) > self._first_day_kept:
            self._first_day_kept = first
            for day in self._folder.days(end=first * DAY):
                self._change(day)
                shutil.rmtree(self._folder.folder_of(day))
                self._unsummed.remove(day)
