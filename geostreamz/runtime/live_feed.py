"""A live input in a run: what it has received and not yet handed on."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from geostreamz.events.batch import NO_TIME
from geostreamz.events.definition import Definition
from geostreamz.formats.inference import infer_definition
from geostreamz.formats.lots import Lot
from geostreamz.graph.durations import microseconds
from geostreamz.graph.input import LiveInput, Records
from geostreamz.graph.sampling import as_records
from geostreamz.graph.step import FeedNews
from geostreamz.messages import Error, describe
from geostreamz.runtime.arrivals import Arrivals
from geostreamz.runtime.lanes import QUEUE_ROWS
from geostreamz.runtime.live_typing import parse_arrivals
from geostreamz.runtime.meter import Meter
from geostreamz.runtime.plan import Planned
from geostreamz.runtime.stamping import UNKNOWN, Stamped, no_records
from geostreamz.runtime.ticks import Ports

_ENOUGH_TO_INFER = 1_000
_WAIT_TO_INFER = 1_000_000  # microseconds
_ANY_TIME = 2**63 - 1


class _Arrival(NamedTuple):
    stamp: int
    """Its place in the order of arrivals, and its clock."""
    received: int
    records: Records


class LiveFeed:
    """The `Intake` of a live input. It outlives edits that leave its source alone."""

    sampling = False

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
        self._closing = self._closed = False
        self.go_on_as(planned)
        self._stop: Callable[[], None] | None = None

    def listen(self) -> None:
        """Begin to receive. This may take a while, and raises if the source cannot be had."""
        self._stop = self.source.listen(self)

    def listen_again(self) -> None:
        """Go on after `stop_listening`. If that fails, so does the input."""
        try:
            self.listen()
        except Exception as error:  # noqa: BLE001 - the edit's own error is the one to raise
            self.meter.fail(describe(error))

    def stop_listening(self) -> None:
        """Let go of the source. What it has in hand is queued, however full the queue is."""
        stop, self._stop = self._stop, None
        if stop:
            stop()

    def can_serve(self, planned: Planned) -> bool:
        """Tell whether that input listens to the same source."""
        element = planned.placed.element
        return not self._closed and isinstance(element, LiveInput) and element.has_source_of(self.source)

    def go_on_as(self, planned: Planned) -> None:
        """Go on listening under new options, or a new definition."""
        assert isinstance(planned.placed.element, LiveInput)
        self.source: LiveInput = planned.placed.element
        self.definition = planned.carried or self.definition

    def has_room(self) -> bool:
        """Tell whether the queue can take more."""
        return self._waiting_rows < QUEUE_ROWS or self._closing

    def notify(self, text: str) -> None:
        """Tell the user something, once."""
        self.meter.notify(text)

    def put(self, records: Records, *, wait: bool = True) -> None:
        """Queue records, and perhaps wait while too many are queued."""
        if self.offer(records, wait=wait) < len(records):
            self.meter.notify("records came after the input had stopped, and were not taken.")

    def offer(self, records: Records, *, wait: bool = True) -> int:
        """Do as `put`, and return how many were taken before the input stopped."""
        sliceable = records.iloc if isinstance(records, pd.DataFrame) else records
        for start in range(0, len(records), self._batch_rows):
            part = sliceable[start : start + self._batch_rows]
            with self._arrivals.lock:
                self._arrivals.lock.wait_for(lambda: not wait or self.has_room())
                if self._closed:
                    return start
                stamp = self._arrivals.stamp()
                self._waiting.append(_Arrival(stamp, stamp, part))
                self.meter.queued = self._waiting_rows = self._waiting_rows + len(part)
            self._arrivals.wake()
        return len(records)

    def down(self, reason: str, *, stalled: bool = False) -> None:
        """Stop the clock."""
        with self._arrivals.lock:
            self._down_since = self._down_since or self._arrivals.stamp()
        self.meter.link_down(reason, stalled=stalled)

    def up(self) -> None:
        """Let the clock go on, and have the time that it stood discounted."""
        with self._arrivals.lock:
            if self._down_since:
                self._up_since = self._arrivals.stamp()
                self._outage += self._up_since - self._down_since
            self._down_since = None
        self.meter.link_up()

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
        ahead = microseconds(self.source.max_ahead)
        lots = [(each.records, _ANY_TIME if _is_made(each.records) else each.received + ahead) for each in taken]
        parsed, sizes = parse_arrivals(lots, self.definition, self.seq + 1)
        heard, received = np.repeat([each[:2] for each in taken], sizes, axis=0).T
        stamped = Stamped(parsed, definition, clock=before, received=received, heard=heard)
        self.meter.record({}, time.perf_counter() - began)
        ports = stamped.take(len(received), source=source, seq=self.seq, end=end, meter=self.meter)
        self.seq += len(received)
        return ports, news

    def close(self) -> None:
        """Stop listening. What is queued can still be taken."""
        with self._arrivals.lock:
            self._closing = True
            self._arrivals.lock.notify_all()
        self.stop_listening()
        self._closed = True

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
        sample = first if isinstance(first, pd.DataFrame) else as_records(list(lists))
        try:
            return infer_definition(sample, name=self.meter.placed.name)
        except Error as error:
            self.meter.notify(f"no definition can be inferred yet: {error}")
            return None


def _is_made(records: Records) -> bool:
    return isinstance(records, Lot) and records.made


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
