"""The rows of a history in a range of time, and each track's newest."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.connectors.history.folder import SPANS, HistoryFolder, Part, opened
from geostreamz.contracts.output import Helper
from geostreamz.events.batch import AFTER_ALL, NO_TIME, Integers, as_microseconds
from geostreamz.events.convert.dates import DAY
from geostreamz.events.keys import KeyIndex, as_key


def rows_between(
    folder: HistoryFolder, start: int, end: int, tracks: pa.Array | None = None, names: Sequence[str] | None = None
) -> Iterator[pa.RecordBatch]:
    """Yield the rows from `start` and before `end`, of some tracks or of all, in time order. Ties keep their order."""
    definition, time = folder.definition, str(folder.definition.time)
    for day in folder.days(start, end):
        spans = [(part.path, part.first) for part in folder.parts(day) if part.last >= start and part.first < end]
        # No part from each one on has an earlier row than this.
        floors = np.minimum.accumulate([AFTER_ALL, *(first for _, first in reversed(spans))])[::-1]
        waiting: list[pa.RecordBatch] = []
        for (path, _), floor in zip(spans, floors[1:], strict=True):
            with contextlib.suppress(FileNotFoundError), opened(path) as part:
                wanted = (
                    None if tracks is None else pc.is_in(part.read(definition, [str(definition.track_id)])[0], tracks)
                )
                if wanted is None or wanted.true_count:
                    rows = part.read(definition, names)
                    rows = rows if wanted is None else rows.filter(wanted)
                    times = as_microseconds(rows[time])
                    is_whole = part.first >= start and part.last < end
                    waiting.append(rows if is_whole else rows.filter((times >= start) & (times < end)))
            if waiting and (tracks is None or floor == AFTER_ALL):
                rows = pa.concat_batches(waiting)
                times = as_microseconds(rows[time])
                if (times[1:] < times[:-1]).any():
                    rows, times = rows.take(order := np.argsort(times, kind="stable")), times[order]
                ready = int(times.searchsorted(floor, "right"))
                waiting = [rows[ready:]] if ready < len(rows) else []
                if ready:
                    yield rows[:ready]


def newest_rows(folder: HistoryFolder, start: int, end: int) -> pa.RecordBatch:
    """Return each track's last row from `start` and before `end`, in time order. Of a tie, the last one written."""
    newest, unseen_before = _Newest(folder), AFTER_ALL
    for day in reversed(folder.days(start, end)):
        for span in SPANS if day < unseen_before else ():
            first = day // span * span
            if (first + span) * DAY <= end and first + span <= unseen_before:
                with contextlib.suppress(FileNotFoundError), opened(folder.summary_of(day, span)) as summary:
                    newest.look_at([summary], start, end)
                    unseen_before = first
                    break
        if day < unseen_before:
            newest.look_at(folder.parts(day, backwards=True), start, end)
            unseen_before = day
    return newest.rows()[0]


def newest_of_day(folder: HistoryFolder, day: int, writers: int, helper: Helper) -> pa.RecordBatch:
    """Do as `newest_rows` for a day, with a call for each of the writers that have taken turns to number its parts."""
    found = list(helper(partial(_newest_of_writer, folder, day, writers), range(writers)))
    rows, numbers = pa.concat_batches([rows for rows, _ in found]), np.concatenate([own for _, own in found])
    order = np.lexsort((numbers, as_microseconds(rows[str(folder.definition.time)])))
    slots = KeyIndex().add(as_key(rows[str(folder.definition.track_id)]))
    return rows.take(order[::-1][np.sort(np.unique(slots[order[::-1]], return_index=True)[1])][::-1])


def _newest_of_writer(folder: HistoryFolder, day: int, writers: int, place: int) -> tuple[pa.RecordBatch, Integers]:
    newest = _Newest(folder)
    own = (part for part in folder.parts(day, backwards=True) if part.number % writers == place)
    newest.look_at(own, day * DAY, (day + 1) * DAY)
    return newest.rows()


class _Newest:
    """The newest row of each track among the parts that it has looked at, from the last that was written."""

    def __init__(self, folder: HistoryFolder) -> None:
        self._definition, self._index = folder.definition, KeyIndex()
        self._times: Integers = np.empty(0, np.int64)
        self._found: list[tuple[Integers, pa.RecordBatch, int]] = []

    def look_at(self, parts: Iterable[Part], start: int, end: int) -> None:
        definition, track, time = self._definition, str(self._definition.track_id), str(self._definition.time)
        for part in (part for part in parts if part.last >= start and part.first < end):
            tracks = part.read(definition, [track])[0].dictionary_encode()
            slots = self._index.add(as_key(tracks.dictionary))
            self._times = np.append(self._times, np.full(self._index.capacity - len(self._times), NO_TIME))
            if (self._times[slots] >= part.last).all():
                continue
            times, codes = as_microseconds(part.read(definition, [time])[0]), tracks.indices.fill_null(-1).to_numpy()
            rows = np.flatnonzero((times >= start) & (times < end) & (codes >= 0))
            rows = rows[times[rows] > self._times[slots[codes[rows]]]]
            np.maximum.at(self._times, slots[codes[rows]], times[rows])
            rows, last = rows[times[rows] == self._times[slots[codes[rows]]]], np.full(len(slots), -1)
            np.maximum.at(last, codes[rows], rows)
            if len(rows := np.sort(last[last >= 0])):
                self._found.append((slots[codes[rows]], part.read(definition).take(rows), part.number))

    def rows(self) -> tuple[pa.RecordBatch, Integers]:
        """Return them in time order, and the number of the part of each."""
        slots, batches, numbers = zip(
            (np.empty(0, np.int64), self._definition.no_rows, 0), *reversed(self._found), strict=True
        )
        rows = pa.concat_batches(batches)
        times = as_microseconds(rows[str(self._definition.time)])
        kept = np.flatnonzero(times == self._times[np.concatenate(slots)])
        kept = kept[np.argsort(times[kept], kind="stable")]
        return rows.take(kept), np.repeat(numbers, list(map(len, batches)))[kept]
