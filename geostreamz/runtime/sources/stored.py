"""A stored input in a run: where it is, and the records that it has read ahead."""

import asyncio
import logging
import time
from collections.abc import Generator, Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from geostreamz.contracts.input import StoredInput
from geostreamz.contracts.pacing import Pacing
from geostreamz.events.batch import NO_TIME, Integers
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import TypedRecords
from geostreamz.loop_thread import Worker
from geostreamz.messages import describe
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.plan import PhysicalNode
from geostreamz.runtime.sources.pacing import RateLimit
from geostreamz.runtime.sources.recorder import Recorder
from geostreamz.runtime.sources.replay import LastRow, Replay, ReplayStoppedError, has_same_times
from geostreamz.runtime.sources.stamping import StampedRecords, no_records
from geostreamz.runtime.ticks import CheckpointBarrier, Ports

_log = logging.getLogger(__name__)
_Reading = asyncio.Future[tuple[TypedRecords, int, int] | None]


class StoredSource:
    """The source of a stored input. The run's loop owns it, and a thread of its own reads one chunk ahead."""

    def __init__(self, node: PhysicalNode, meter: Meter, saved: Mapping[str, Any] | None, signature: Any) -> None:
        saved = saved or {"clock": NO_TIME, "seq": 0, "position": 0, "ended": False, "place": None}
        self.meter = meter
        self.clock: int = saved["clock"]
        self.seq: int = saved["seq"]
        self.position: int = saved["position"]
        """That of the last record handed on."""
        self.ended: bool = saved["ended"]
        self.throttle = RateLimit()
        self.recorder: Recorder | None = None
        self.ready: StampedRecords | None = None
        """The records that can be handed on now."""
        self._signature = signature
        self._place = LastRow(**saved["place"]) if saved["place"] else None
        self._refused: set[int] = set()
        self._shift = self._passes = self._passes_of_place = 0
        self._progress = (0.0, 0.0)
        self._worker = Worker(node.name)
        self._reading: _Reading
        self._adopt(node)
        self._begin()

    @property
    def clocks(self) -> Integers | None:
        """The clock at each record that is ready."""
        return self.ready.clocks if self.ready else None

    @property
    def reached(self) -> int:
        """The clock of its group, as far as it has taken part."""
        return self.clock

    def quota(self) -> int | None:
        """Return how many records may go now, or None for any number."""
        return self.throttle.quota(self.seq)

    def can_serve(self, node: PhysicalNode) -> bool:
        """Tell whether that input replays the same records in the same order."""
        element = node.logical.element
        is_same = isinstance(element, StoredInput) and element.has_source_of(self.element)
        return is_same and has_same_times(self.definition, node.input_definition)

    def reconfigure(self, node: PhysicalNode) -> None:
        """Keep the position under new options, or a new definition."""
        source, before = self.element, self.definition
        self._adopt(node)
        if not self.ended and not (before.is_like(self.definition) and self._reads_as(source)):
            self._give_up()
            self._begin()

    def poll(self) -> "asyncio.Future[Any] | None":
        """Get records ready, or reach the end. Return what to wait for if neither can be done yet."""
        while not self.ready and not self.ended:
            if not self._reading.done():
                return self._reading
            chunk = self._reading.result()
            if chunk is None:
                self.ended = True
                self.meter.progress = None if self.meter.error else 1.0
                self.meter.end()
                break
            if chunk[2] != self._passes:
                self._progress = (0.0, 0.0)
            records, self._shift, self._passes = chunk
            self._reading = self._worker.do(partial(self._read, self._replay))
            self.ready = StampedRecords(records, self.definition, clock=self.clock)
            reached = records.progress or 0.0
            self._progress = (self._progress[1] if self._progress[1] <= reached else 0.0, reached)
            for notice in records.notices:
                self.meter.notify(notice)
        return None

    def take(self, count: int, *, source: int, end: int) -> Ports:
        """Hand on `count` of the records that are ready, and move the clock to `end`."""
        ready = self.ready
        if not self.ended:
            self.meter.clock = self.clock = max(self.clock, end)
        if not count or ready is None:
            return no_records(self.definition, self.clock)
        taken = ready.rows_taken
        ports = ready.take(count, source=source, seq=self.seq, end=self.clock, meter=self.meter, recorder=self.recorder)
        self.seq, self.position = self.seq + count, ready.position
        place = self._place if self._place and self._passes == self._passes_of_place else LastRow(self._shift)
        self._place = replace(place, refused=max(place.refused, ready.last_refused))
        self._passes_of_place = self._passes
        if (last := ready.rows_taken - 1) >= taken:
            times = ready.records.data[self.definition.time] if self.definition.time else None
            row_time = 0 if times is None else times[last].value - self._shift
            self._place = replace(self._place, time=row_time, position=int(ready.records.positions[last]))
        before, after = self._progress
        if ready.records.progress is not None or not self.element.endless:
            self.meter.progress = after - (after - before) * len(ready) / len(ready.records)
        return ports

    def save(self, barrier: CheckpointBarrier) -> dict[str, Any]:
        """Return its part of a checkpoint."""
        own = {"position": self.position, "place": self._place and asdict(self._place)}
        return {"clock": self.clock, "seq": self.seq, "ended": self.ended, "signature": self._signature, **own}

    def close(self) -> None:
        """Stop reading."""
        self._give_up()
        self._worker.close()

    def _adopt(self, node: PhysicalNode) -> None:
        element, definition = node.logical.element, node.input_definition
        assert isinstance(element, StoredInput)
        assert definition is not None
        self.element: StoredInput = element
        self.definition: Definition = definition
        self.meter.speed = element.speed
        self._pace(element.pacing)

    def _pace(self, pacing: Pacing) -> None:
        self.throttle.change(pacing, self.seq)
        self.meter.asked_rate = pacing.rate or (pacing.blocksize / pacing.period if pacing.period else None)

    def _reads_as(self, before: object) -> bool:
        """Tell whether what was read ahead for the source `before` holds for the present one."""
        return True

    def _chunks(self) -> Generator[tuple[TypedRecords, int]] | None:
        """Return the chunks from `position` on, if the source needs no replay to find them."""
        return None

    def _begin(self) -> None:
        self.ready, self._passes_of_place = None, 0
        self._replay = Replay(
            self.element,
            self.definition,
            loops=lambda: self.element.loop,
            after=self._place,
            refused=self._refused,
            chunks=self._chunks(),
        )
        if not self.ended:
            self._reading = self._worker.do(partial(self._read, self._replay))

    def _give_up(self) -> None:
        self._replay.given_up = True
        self._worker.do(self._replay.close)

    def _read(self, replay: Replay) -> tuple[TypedRecords, int, int] | None:
        began = time.perf_counter()
        try:
            chunk = replay.next_chunk()
            return chunk and (*chunk, replay.passes)
        except ReplayStoppedError:
            return None
        except Exception as error:  # noqa: BLE001 - it fails this input, and no other
            _log.debug("%s raised", self.meter.logical.name, exc_info=True)
            if not replay.given_up:
                self.meter.fail(describe(error))
            return None
        finally:
            self.meter.record({}, time.perf_counter() - began)
