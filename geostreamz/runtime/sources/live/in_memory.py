"""A live input of a service with no state folder, whose records wait in memory."""

import time
from collections import deque
from collections.abc import Sequence

from geostreamz.contracts.step import InputStatus
from geostreamz.events.batch import NO_TIME
from geostreamz.events.definition import UNKNOWN
from geostreamz.runtime.sources.arrivals import Arrivals
from geostreamz.runtime.sources.live.live_source import LiveSource
from geostreamz.runtime.sources.stamping import StampedRecords, no_records
from geostreamz.runtime.ticks import Ports


class MemoryFeed(LiveSource):
    """Records are typed as they are taken."""

    _down_since: int | None = None
    _up_since = NO_TIME
    _outage = 0
    _told_down = False

    def down(self, reason: str, *, stalled: bool = False) -> None:
        with self._arrivals.lock:
            self._down_since = self._down_since or self._arrivals.stamp()
        self.meter.link_down(reason, stalled=stalled)

    def up(self) -> None:
        with self._arrivals.lock:
            if self._down_since:
                self._up_since = self._arrivals.stamp()
                self._outage += self._up_since - self._down_since
            self._down_since = None
        self.meter.link_up()

    def discount_since(self, stopped_at: int) -> None:
        """Have the time since an earlier run stopped not count as silence."""
        self._outage += self._arrivals.stamp(after=stopped_at) - stopped_at

    def limit(self, now: int, *, hurry: bool) -> int:
        if not hurry and self._waits_to_infer(now):
            return self._waiting[0].stamp - 1
        if self._waiting_rows > self._batch_rows:
            rows = 0
            for arrival in self._waiting:
                rows += len(arrival.records)
                if rows > self._batch_rows:
                    return arrival.stamp - 1
        return now

    def has_records_before(self, stamp: int) -> bool:
        return bool(self._waiting) and self._waiting[0].stamp <= stamp

    def take(self, cut: int, *, source: int) -> tuple[Ports, InputStatus | None]:
        began = time.perf_counter()
        with self._arrivals.lock:
            if self.has_records_before(cut):
                self._infer()
            taken = []
            while self.has_records_before(cut):
                taken.append(self._waiting.popleft())
                self._waiting_rows -= len(taken[-1].records)
            self._show_queue()
            self._arrivals.lock.notify_all()
            down, since = bool(self._down_since), self._down_since or self._up_since
            changed = self._outage or down != self._told_down
            news = InputStatus(self.meter.logical.name, source, down, since, self._outage) if changed else None
            self._outage, self._told_down = 0, down
            end = max(self.clock, min(cut, self._down_since or cut), taken[-1].stamp if taken else NO_TIME)
        definition, before = self.definition or UNKNOWN, self.clock
        self.meter.clock = self.clock = end
        if not taken:
            return no_records(definition, end), news
        self._remember(taken)
        parsed, heard, received = self._typed(taken, self.seq + 1)
        stamped = StampedRecords(parsed, definition, clock=before, received=received, heard=heard)
        self.meter.record({}, time.perf_counter() - began)
        ports = stamped.take(
            len(parsed), source=source, seq=self.seq, end=end, meter=self.meter, recorder=self.recorder
        )
        self.seq += len(parsed)
        return ports, news

    def _note_arrival(self) -> None:
        self._show_queue()
        self._arrivals.wake()

    def _show_queue(self) -> None:
        self.meter.queued = self._waiting_rows
        self.meter.oldest = self._waiting[0].received if self._waiting else None


def resume_all(feeds: Sequence[MemoryFeed], paused_at: int, arrivals: Arrivals) -> int:
    """Discount a pause, and stamp what arrived in it anew, in the same order. Return a later stamp."""
    with arrivals.lock:
        outage = arrivals.stamp() - paused_at
        held = sorted(each.stamp for feed in feeds for each in feed._waiting)
        stamps = {stamp: arrivals.stamp() for stamp in held}
        for feed in feeds:
            feed._outage += outage
            feed._waiting = deque(each._replace(stamp=stamps[each.stamp]) for each in feed._waiting)
        return arrivals.stamp()
