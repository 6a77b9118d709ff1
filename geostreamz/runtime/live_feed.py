"""A live input in a run: what it has received and not yet handed on."""

import time
from collections import deque
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from geostreamz.events.batch import NO_TIME, Integers, as_microseconds
from geostreamz.events.definition import Definition
from geostreamz.formats.frames import parse_frame
from geostreamz.formats.inference import infer_definition
from geostreamz.formats.parsed import Parsed, Refused
from geostreamz.formats.records import parse_records
from geostreamz.graph.durations import microseconds
from geostreamz.graph.element import OUT
from geostreamz.graph.input import LiveInput, Records
from geostreamz.graph.step import FeedNews
from geostreamz.messages import Error, describe
from geostreamz.runtime.arrivals import Arrivals
from geostreamz.runtime.lanes import QUEUE_ROWS
from geostreamz.runtime.meter import Meter
from geostreamz.runtime.plan import Planned
from geostreamz.runtime.stamping import UNKNOWN, Stamped, no_records
from geostreamz.runtime.ticks import Ports

_ENOUGH_TO_INFER = 1_000
_WAIT_TO_INFER = 1_000_000  # microseconds


class _Arrival(NamedTuple):
    stamp: int
    """Its place in the order of arrivals, and its clock."""
    received: int
    records: Records


class LiveFeed:
    """The `Intake` of a live input. It outlives edits that leave its source alone."""

    def __init__(self, planned: Planned, meter: Meter, arrivals: Arrivals, batch_rows: int) -> None:
        self.meter = meter
        self.clock = NO_TIME
        self.seq = 0
        self.ended = False
        self.definition: Definition | None = None
        self._arrivals, self._batch_rows = arrivals, batch_rows
        self._waiting: deque[_Arrival] = deque()
        self._waiting_rows = self._remembered = 0
        self._down_since: int | None = None
        self._outage = 0
        self._up_since, self._told_down = NO_TIME, False
        self._closed = False
        self.go_on_as(planned)
        self._stop_listening = self.source.listen(self)

    def can_serve(self, planned: Planned) -> bool:
        """Tell whether that input listens to the same source."""
        element = planned.placed.element
        return not self._closed and isinstance(element, LiveInput) and element.has_source_of(self.source)

    def go_on_as(self, planned: Planned) -> None:
        """Go on listening under new options, or a new definition."""
        assert isinstance(planned.placed.element, LiveInput)
        self.source: LiveInput = planned.placed.element
        self.definition = planned.outgoing[OUT] or self.definition

    def put(self, records: Records) -> None:
        """Queue records, and wait while too many are queued."""
        sliceable = records.iloc if isinstance(records, pd.DataFrame) else records
        for start in range(0, len(records), self._batch_rows):
            part = sliceable[start : start + self._batch_rows]
            with self._arrivals.lock:
                self._arrivals.lock.wait_for(lambda: self._waiting_rows < QUEUE_ROWS or self._closed)
                if self._closed:
                    self.meter.notify("records came after the input had stopped, and were not taken.")
                    return
                stamp = self._arrivals.stamp()
                self._waiting.append(_Arrival(stamp, stamp, part))
                self.meter.queued = self._waiting_rows = self._waiting_rows + len(part)
            self._arrivals.wake()

    def down(self, reason: str) -> None:
        """Stop the clock."""
        with self._arrivals.lock:
            self._down_since = self._down_since or self._arrivals.stamp()
            self.meter.trouble = reason

    def up(self) -> None:
        """Let the clock go on, and have the time that it stood discounted."""
        with self._arrivals.lock:
            if self._down_since:
                self._up_since = self._arrivals.stamp()
                self._outage += self._up_since - self._down_since
            self._down_since = self.meter.trouble = None

    def limit(self, now: int, *, hurry: bool) -> int:
        """Return the stamp up to which this feed can give one batch. Hold the lock of `Arrivals`."""
        if self.definition is None and self._waiting and not hurry:
            first = self._waiting[0].stamp
            if self._waiting_rows < _ENOUGH_TO_INFER and now - first < _WAIT_TO_INFER:
                return first - 1
        if self._waiting_rows > self._batch_rows:
            rows = 0
            for arrival in self._waiting:
                rows += len(arrival.records)
                if rows > self._batch_rows:
                    return arrival.stamp - 1
        return now

    def has_records_before(self, stamp: int) -> bool:
        """Tell whether a record that arrived by then is still waiting."""
        return bool(self._waiting) and self._waiting[0].stamp <= stamp

    def take(self, cut: int, *, source: int) -> tuple[Ports, FeedNews | None]:
        """Hand on what arrived up to the stamp `cut`. Also return what steps have yet to hear of its health."""
        began = time.perf_counter()
        with self._arrivals.lock:
            if self.definition is None and self.has_records_before(cut):
                self.definition = self._infer()
            taken = []
            while self.has_records_before(cut):
                taken.append(self._waiting.popleft())
                self._waiting_rows -= len(taken[-1].records)
            self.meter.queued = self._waiting_rows
            self._arrivals.lock.notify_all()
            down, since = bool(self._down_since), self._down_since or self._up_since
            changed = self._outage or down != self._told_down
            news = FeedNews(self.meter.placed.name, source, down, since, self._outage) if changed else None
            self._outage, self._told_down = 0, down
            end = max(self.clock, min(cut, self._down_since or cut), taken[-1].stamp if taken else NO_TIME)
        definition, before = self.definition or UNKNOWN, self.clock
        self.meter.clock = self.clock = end
        if not taken:
            return no_records(definition, end), news
        self._remember(taken)
        sizes = [len(each.records) for each in taken]
        heard, received = np.repeat([each[:2] for each in taken], sizes, axis=0).T
        stamped = Stamped(self._parse(taken, received), definition, clock=before, received=received, heard=heard)
        self.meter.record({}, time.perf_counter() - began)
        ports = stamped.take(len(received), source=source, seq=self.seq, end=end, meter=self.meter)
        self.seq += len(received)
        return ports, news

    def close(self) -> None:
        """Stop listening. What is queued can still be taken."""
        with self._arrivals.lock:
            was_closed, self._closed = self._closed, True
            self._arrivals.lock.notify_all()
        if not was_closed:
            self._stop_listening()

    def _remember(self, taken: list[_Arrival]) -> None:
        kept = self.meter.received
        for arrival in taken[-_ENOUGH_TO_INFER:]:
            kept.append(arrival.records)
            self._remembered += len(arrival.records)
            while self._remembered - len(kept[0]) >= _ENOUGH_TO_INFER:
                self._remembered -= len(kept.popleft())

    def _infer(self) -> Definition | None:
        first = self._waiting[0].records
        lists = (each.records for each in self._waiting if not isinstance(each.records, pd.DataFrame))
        sample = first if isinstance(first, pd.DataFrame) else [record for each in lists for record in each]
        try:
            return infer_definition(sample, name=self.meter.placed.name)
        except Error as error:
            self.meter.notify(f"no definition can be inferred yet: {error}")
            return None

    def _parse(self, taken: list[_Arrival], received: Integers) -> Parsed:
        ahead = microseconds(self.source.max_ahead)
        lots: list[Records] = []
        for is_frame, arrivals in groupby(taken, lambda each: isinstance(each.records, pd.DataFrame)):
            several = [each.records for each in arrivals]
            lots += several if is_frame else [[record for each in several for record in each]]
        parsed = self._parse_lots([(records, taken[-1].received + ahead) for records in lots])
        if len(taken) > 1 and self.definition and self.definition.time:
            times = as_microseconds(parsed.data[self.definition.time])
            if (times > received[parsed.positions - self.seq - 1] + ahead).any():
                # A row was too far ahead when it came, though not by the time that the last one did.
                return self._parse_lots([(each.records, each.received + ahead) for each in taken])
        return parsed

    def _parse_lots(self, lots: list[tuple[Records, int]]) -> Parsed:
        parts, first = [], self.seq + 1
        for records, latest in lots:
            parts.append(self._parse_lot(records, first, latest))
            first += len(records)
        if len(parts) == 1:
            return parts[0]
        return Parsed(
            pa.concat_batches([part.data for part in parts]),
            np.concatenate([part.positions for part in parts]),
            [refused for part in parts for refused in part.refused],
            [notice for part in parts for notice in part.notices],
        )

    def _parse_lot(self, records: Records, first: int, latest: int) -> Parsed:
        reason = "no definition could be inferred from it."
        if self.definition:
            try:
                parse = parse_frame if isinstance(records, pd.DataFrame) else parse_records
                return parse(records, self.definition, first=first, latest=latest)
            except Exception as error:  # noqa: BLE001 - a frame with the wrong columns must not end the input
                reason = describe(error)
        raw = records.to_dict("records") if isinstance(records, pd.DataFrame) else records
        refused = [Refused(first + number, repr(record), reason) for number, record in enumerate(raw)]
        return Parsed((self.definition or UNKNOWN).no_rows, np.empty(0, np.int64), refused)


def resume_all(feeds: Sequence[LiveFeed], paused_at: int, arrivals: Arrivals) -> int:
    """Discount a pause, and stamp what arrived in it anew, in the same order. Return a later stamp."""
    with arrivals.lock:
        outage = arrivals.stamp() - paused_at
        held = sorted(each.stamp for feed in feeds for each in feed._waiting)
        stamps = {stamp: arrivals.stamp() for stamp in held}
        for feed in feeds:
            feed._outage += outage
            feed._waiting = deque(each._replace(stamp=stamps[each.stamp]) for each in feed._waiting)
        return arrivals.stamp()
