"""Reads the records of one watched file that have not been handed over yet, in the order of their times."""

import asyncio
import hashlib
import heapq
import json
import tempfile
import time
import zlib
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.connectors.base.bookmark import Bookmark
from geostreamz.connectors.base.connector import Reception
from geostreamz.connectors.base.record_selection import as_chunk, select_records
from geostreamz.connectors.folder.listing import FileStamp, stamp_of
from geostreamz.events.batch import NO_TIME, as_microseconds
from geostreamz.events.convert.texts import as_text
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.formats.decode.chunks import (
    RawChunk,
    RawColumns,
    RejectedRecord,
    TypedRecords,
    as_message,
    convert_raw,
    raw_values,
)
from geostreamz.formats.decode.files import BLOCK_SIZE, suffixes_of
from geostreamz.formats.decode.sorting import Sorter
from geostreamz.formats.decode.times_of_day import with_times_of_day
from geostreamz.formats.excel.format import Excel
from geostreamz.formats.format import Format, TextFormat
from geostreamz.formats.gis.layers import LayerFormat
from geostreamz.formats.infer.format_detection import detect_formats
from geostreamz.formats.infer.sample import RecordSample
from geostreamz.formats.live_records import parse_raw
from geostreamz.formats.registry import format_for
from geostreamz.messages import Error, describe

MOST_AS_A_MESSAGE = 50_000  # records


class SortProgress(NamedTuple):
    """The place reached in a large, sorted file. A time and a position still hold if an edit rejects other rows."""

    clock: int
    """A checksum of the time field that it is sorted by."""
    through: int
    """The position of the last record that takes part."""
    time: int = NO_TIME
    position: int = 0
    """These two are those of the last row handed over."""
    refused: int = 0
    """The position of the last reject handed over."""
    handed: int = 0


@dataclass
class FileProgress:
    """The place up to which one file has been read."""

    stamp: FileStamp
    digest: str
    """Of the file's bytes, or a workbook's or a layer's rows, to tell one that has grown from one that was replaced."""
    records: int = 0
    """How many of its first records have been handed over."""
    doubtful: bool = False
    """The last of them may have been cut short."""
    state: str = "begun"
    """``begun``, ``unfinished`` while its end is held back, ``bad`` or ``done``."""
    sorting: SortProgress | None = None
    """Which of the records after those have been handed over."""


class NewRecords(ExitStack):
    """The records of one file that have yet to be handed over.

    A few records go as one message, which the service sorts. Many are typed and sorted here, on disk if need be.
    """

    def __init__(self, progress: FileProgress, reception: Reception, bookmark: Bookmark, most_ahead: int) -> None:
        super().__init__()
        self.progress, self._reception, self.bookmark = progress, reception, bookmark
        self.definition = definition = reception.definition
        self._latest = time.time_ns() // 1000 + most_ahead
        self._chunks: list[RawChunk] = []
        self._end = self._typed_to = progress.records
        self._sorter = self.enter_context(Sorter(definition)) if definition and definition.time else None
        self._refused: IO[bytes] | None = None
        self._notices: dict[str, None] = {}
        field = (
            definition and definition.time and [definition.time, definition[definition.time].model_dump(mode="json")]
        )
        self._clock = zlib.crc32(json.dumps(field).encode())
        begun = progress.sorting and SortProgress(*progress.sorting)
        self._begun = progress.sorting = begun if begun and begun.clock == self._clock else None
        self._first: RawChunk | None = None

    @property
    def is_resumed(self) -> bool:
        """Whether an earlier reading was cut short, so that just its records take part."""
        return self._begun is not None

    async def add(self, chunk: RawChunk, start: int) -> None:
        """Take the records that follow the first `start` of the file."""
        first = max(self._end - start, 0)
        stop = min(len(chunk), self._begun.through - start) if self._begun else len(chunk)
        if first >= stop:
            return
        self._chunks.append(chunk[first:stop])
        self._first, self._end = self._first or chunk[first : first + 1], start + stop
        if self._begun or self._end - self.progress.records > MOST_AS_A_MESSAGE:
            await (self._sort(self._sorter) if self._sorter else self._hand_over_as_message())

    def are_later_than(self, record: RawChunk) -> bool:
        """Tell whether the first of them is later than that record, as in a file with its newest row first."""
        if not (self._first and self.definition and self.definition.time):
            return False
        first, last = (
            as_microseconds(self._typed(chunk).data[self.definition.time]) for chunk in (self._first, record)
        )
        return bool(len(first) and len(last) and first[0] > last[0])

    async def enqueue(self) -> bool:
        """Hand over all that was added. Return false if an edit of the definition cuts that short."""
        progress, definition = self.progress, self.definition
        if not (self._sorter and definition and self._typed_to > progress.records):
            await self._hand_over_as_message()
            return True
        place = self._begun or SortProgress(self._clock, self._end)
        for part, place in self._parts(self._sorter, place, str(definition.time)):  # noqa: B020
            if self._reception.definition != definition:
                return False
            await self.bookmark.take(RawChunk.of_typed(part, definition))
            progress.sorting = place
        progress.records, progress.doubtful, progress.sorting = self._end, False, None
        return True

    async def _hand_over_as_message(self) -> None:
        chunks, self._chunks = self._chunks, []
        if chunks:
            await self.bookmark.take(as_message(chunks, self.definition))
            self.progress.records, self.progress.doubtful = self._end, False

    def _typed(self, chunk: RawChunk) -> TypedRecords:
        assert self.definition is not None
        return parse_raw(chunk.raw(self.definition), self.definition, self._latest)

    async def _sort(self, sorter: Sorter) -> None:
        self._refused = self._refused or self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        while self._chunks:
            parsed = self._typed(self._chunks.pop(0)).moved(self._typed_to)
            self._typed_to += len(parsed)
            self._notices |= dict.fromkeys(parsed.notices)
            refused = ([reject.position, reject.record, reject.reason, reject.values] for reject in sorter.add(parsed))
            self._refused.writelines(json.dumps(values).encode() + b"\n" for values in refused)
        self._reception.deliver([])
        await asyncio.sleep(0)  # lets a stop in

    def _spilled_refusals(self) -> Iterator[RejectedRecord]:
        assert self._refused is not None
        self._refused.seek(0)
        return (RejectedRecord(*json.loads(line)) for line in self._refused)

    def _parts(
        self, sorter: Sorter, place: SortProgress, time_field: str
    ) -> Iterator[tuple[TypedRecords, SortProgress]]:
        """Yield the records past `place`, numbered from 1 in each part. A reject keeps its place in the file."""
        unsettled, chunks = sorter.finish()
        refusals = heapq.merge(self._spilled_refusals(), unsettled, key=attrgetter("position"))
        waiting = next((reject for reject in refusals if reject.position > place.refused), None)
        assert self.definition is not None
        rows = nothing = TypedRecords(self.definition.no_rows, np.empty(0, np.int64))
        has_more = True
        while has_more or len(rows) or waiting:
            if has_more and not len(rows):
                has_more = (chunk := next(chunks, None)) is not None
                rows = _past(chunk, place, time_field) if chunk else nothing
                continue
            before, refused = self.progress.records + place.handed, list[RejectedRecord]()
            while waiting and len(refused) < MOST_AS_A_MESSAGE:
                if has_more and waiting.position > before + len(rows) + len(refused):
                    break
                at = min(waiting.position - before, len(rows) + len(refused) + 1)
                refused.append(replace(waiting, position=max(at, refused[-1].position + 1 if refused else 1)))
                place, waiting = place._replace(refused=waiting.position), next(refusals, None)
            count = refused[-1].position - len(refused) if len(refused) == MOST_AS_A_MESSAGE else len(rows)
            positions = np.delete(np.arange(1, count + len(refused) + 1), [reject.position - 1 for reject in refused])
            if count:
                last_time = rows.data[time_field][count - 1].value
                place = place._replace(time=last_time, position=int(rows.positions[count - 1]))
            place = place._replace(handed=place.handed + count + len(refused))
            yield TypedRecords(rows.data[:count], positions, refused, list(self._notices)), place
            rows = TypedRecords(rows.data[count:], rows.positions[count:])


def _past(rows: TypedRecords, place: SortProgress, time_field: str) -> TypedRecords:
    times = as_microseconds(rows.data[time_field])
    done = int(((times < place.time) | ((times == place.time) & (rows.positions <= place.position))).sum())
    return TypedRecords(rows.data[done:], rows.positions[done:])


def _after_same_records(path: Path, format: Format, progress: FileProgress, before: FileProgress | None) -> None:
    """Do the work of `starting_progress` for a file whose bytes all change when rows are added to it."""
    digest, count = hashlib.sha256(), 0
    with suppress(Error):  # the reading itself will come to it
        for raw in format.scan(path, None):
            for row in zip(*map(raw_values, raw.columns.values()), strict=True):
                digest.update(repr(row).encode(errors="replace"))
                count += 1
                if before and before.digest.startswith(f"{count} ") and before.digest.endswith(digest.hexdigest()[:24]):
                    progress.records, progress.sorting = before.records, before.sorting
    progress.digest = f"{count} {digest.hexdigest()[:24]}"


def starting_progress(path: Path, format: Format | None, stamp: FileStamp, before: FileProgress | None) -> FileProgress:
    """Return where to begin: after the records that were handed over, if the file still begins as it did."""
    digest, progress = hashlib.sha256(), FileProgress(stamp, "")
    with suppress(Error):
        if isinstance(format := format_for(path, format), Excel | LayerFormat):
            _after_same_records(path, format, progress, before)
            return progress
    grown = before if before and before.stamp.size <= stamp.size else None
    with path.open("rb") as file:

        def digest_up_to(size: int) -> str:
            while block := file.read(min(BLOCK_SIZE, size - file.tell())):
                digest.update(block)
            return digest.hexdigest()[:24]

        if grown and digest_up_to(grown.stamp.size) == grown.digest:
            was_cut = grown.doubtful and file.peek(1)[:1] not in (b"", b"\r", b"\n")
            progress.records, progress.doubtful = grown.records - was_cut, grown.doubtful and not was_cut
            progress.sorting = None if was_cut else grown.sorting
        progress.digest = digest_up_to(stamp.size)
    return progress


async def read_rest(path: Path, format: Format | None, new: NewRecords, *, last: bool) -> None:
    """Hand over the rest of a file. Unless this is the `last` try, an end that looks cut short is held back."""
    definition, progress, count, tail = new.definition, new.progress, 0, None
    failure: str | None = None
    with new:
        try:
            file_format = format_for(path, format)
            open_ended = isinstance(file_format, TextFormat) and _ends_within_a_line(path)
            with closing(_chunks(path, file_format, definition)) as chunks:
                for chunk in chunks:
                    if stamp_of(path) != progress.stamp:
                        break
                    if tail:
                        await new.add(tail, count - 1)
                    await new.add(chunk[0 : len(chunk) - 1], count)
                    count, tail = count + len(chunk), chunk[len(chunk) - 1 : len(chunk)]
        except Exception as error:
            if isinstance(error, OSError) and path.exists():
                raise  # such as no room to sort in. All else is the file's fault, and never costs its input.
            failure, open_ended = describe(error), False
        if (has_changed := stamp_of(path) != progress.stamp) and new.is_resumed:
            return
        doubtful = bool(tail and not failure and (open_ended or tail.raw(definition).refused))
        takes_tail = not has_changed and (last or not doubtful or new.is_resumed)
        if tail and takes_tail:
            await new.add(tail, count - 1)
        elif tail and not has_changed and new.are_later_than(tail):  # the end must go first, so all wait for it
            progress.state = "unfinished"
            return
        if not await new.enqueue() or has_changed or (new.is_resumed and progress.records < count):
            return
    if tail and takes_tail:
        progress.doubtful = doubtful and open_ended
    if not last and (doubtful or (failure and count)):
        progress.state = "unfinished"
    elif failure:
        await new.bookmark.take(
            RawChunk.refusing(str(path), failure if path.name in failure else f"{path.name}: {failure}")
        )
        progress.state = "bad"
    else:
        progress.state = "done"


def _chunks(path: Path, file_format: Format, definition: Definition | None) -> Generator[RawChunk, None, None]:
    read = definition and definition.as_read

    def readable_parts() -> Generator[RawColumns, None, None]:
        with suppress(Error):  # the reading proper meets it too, after the records before it
            yield from file_format.scan(path, read)

    detected = {}
    if read:
        with closing(readable_parts()) as start:
            detected = {
                name: field
                for name, field in detect_formats(read, RecordSample(start)).fields.items()
                if field != read[name]
            }
    with closing(file_format.scan(path, read)) as parts:
        yield from (chunk for raw in parts if len(chunk := as_chunk(_converted(raw, detected), definition)))


def _converted(raw: RawColumns, detected: dict[str, Field]) -> RawColumns:
    """Convert the dates and numbers that this file writes in a way of its own, such as ``1,5``."""
    refusals: dict[int, str] = {}
    raw = replace(raw, columns=with_times_of_day(raw.columns, detected))
    for name in [name for name in detected if name in raw.columns]:
        values, problems = convert_raw(raw.columns[name], detected[name])
        if problems and detected[name].timezone:  # a time at a change of the clocks stays local, to be settled later
            local, problems = convert_raw(raw.columns[name], detected[name].copy(timezone=None))
            values = pc.coalesce(as_text(values), local.cast(pa.timestamp("us")).cast(pa.string()))
        raw = replace(raw, columns={**raw.columns, name: values})
        for row, reason in zip(problems.rows, problems.reasons, strict=True):
            refusals.setdefault(int(raw.positions[row]), f"{name}: {reason}")
    if not refusals:
        return raw
    return select_records(
        raw, sorted([*raw.positions.tolist(), *(reject.position for reject in raw.refused)]), refusals
    )


def _ends_within_a_line(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 4, 0))
        end = file.read(4).rstrip(b"\0")  # as UTF-16 has
    return not suffixes_of(path)[1] and not end.endswith((b"\n", b"\r", b"}", b"]", b">"))
