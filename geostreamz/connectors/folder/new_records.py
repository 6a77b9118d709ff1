"""The records of one file that have not been handed over yet, on their way to being so in the order of their times."""

import asyncio
import heapq
import json
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import IO, NamedTuple

import numpy as np

from geostreamz.connectors.base.bookmark import Bookmark
from geostreamz.connectors.base.connector import Reception
from geostreamz.connectors.folder.listing import FileStamp
from geostreamz.events.batch import NO_TIME, as_microseconds
from geostreamz.formats.decode.chunks import RawChunk, RejectedRecord, TypedRecords, as_message
from geostreamz.formats.decode.sorting import Sorter
from geostreamz.formats.messages import parse_raw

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
    """Of the bytes that the file had, to tell one that has grown from one that was replaced."""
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

    async def hand_over(self) -> bool:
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
        self._reception.give([])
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
