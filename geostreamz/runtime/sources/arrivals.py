"""The one order in which live records and edits arrive."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from geostreamz.events.batch import Integers, wall_clock
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import Records, TypedRecords
from geostreamz.formats.live_records import LongMessage, parse_arrivals
from geostreamz.storage.log import LogOffset

ArrivalKind = Literal["records", "down", "up", "lost"]


@dataclass
class RemoteRecords:
    """A stand-in for records that a cluster's workers have read. The other system keeps them, and a journal this."""

    name: str
    count: int
    place: Any
    """JSON values, from which the input's `Rereader` gives them again."""
    sample: Sequence[Records] = ()
    """The last of them as they came, for previews."""

    def __len__(self) -> int:
        return self.count


@dataclass(slots=True)
class Arrival:
    """One item in the order of a live input: records that came together, or a mark with no rows.

    ``down`` and ``up`` give the other system's health from then on. ``lost`` says that the service took nothing from
    `first` to `last`, which is no silence of any track.
    """

    kind: ArrivalKind
    first: int = 0
    """Its stamp. That is its place in the order of arrivals, and the clock of its records."""
    last: int = 0
    rows: int = 0
    records: Any = None
    """`Records` as they came, `RemoteRecords` or, from a journal, a record table."""
    received: int = 0
    latest: int = 0
    """The latest time that a record may hold."""
    part_of: tuple[LongMessage, int] | None = None
    """If the records are cut from a long message: that, and where in it they begin."""
    position: Any = None
    """Where the other system goes on after it, behind the digest of the options for which that holds."""
    offset: LogOffset = LogOffset()  # noqa: RUF009 - it is a tuple
    """Where it is in a journal."""
    definition: Definition | None = None
    """For a post that a journal keeps as it came: what to type it by."""


def type_arrivals(
    arrivals: Sequence[Arrival], definition: Definition | None, first: int
) -> tuple[TypedRecords, Integers, Integers]:
    """Return their records, numbered from `first`, with the stamp of each and when each was received."""
    given, receipts = [], [arrival.received for arrival in arrivals]
    for arrival in arrivals:
        message, start = arrival.part_of or (None, 0)
        part = message and message.part(start, start + arrival.rows, definition)
        given.append((arrival.records if part is None else part, arrival.latest))
    records, sizes = parse_arrivals(given, definition, first, receipts)
    arrival_stamps, received = np.repeat([[arrival.first for arrival in arrivals], receipts], sizes, axis=1)
    return records, arrival_stamps, received


class ArrivalClock:
    """The clock that stamps what other threads hand to a run. It also wakes the run's loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.lock = threading.Condition()
        """Held while stamping and queueing, so that every queue is in the order of its stamps."""
        self._loop = loop
        self._last = self._last_steady = 0
        self._sleepers: set[asyncio.Event] = set()
        self._woken = False

    def stamp(self, after: int = 0) -> int:
        """Return the wall clock, and never the same or an earlier time again.

        If the wall clock is set back, this goes on at half speed until that has caught up, so timers still fire.
        """
        with self.lock:
            steady = time.monotonic_ns() // 2000
            passed = max(steady - self._last_steady, 1) if self._last else 0
            self._last, self._last_steady = max(self._last + passed, after + 1, wall_clock()), steady
            return self._last

    def wake(self) -> None:
        """End every `sleep`. Any thread may call this."""
        if not self._woken:
            self._woken = True
            with contextlib.suppress(RuntimeError):  # the run has ended
                self._loop.call_soon_threadsafe(self._wake)

    async def sleep(self, seconds: float) -> None:
        """Wait for `wake`, or for this long."""
        event = asyncio.Event()
        self._sleepers.add(event)
        timer = self._loop.call_later(seconds, event.set)
        try:
            await event.wait()
        finally:
            timer.cancel()
            self._sleepers.remove(event)

    def _wake(self) -> None:
        self._woken = False
        for event in self._sleepers:
            event.set()
