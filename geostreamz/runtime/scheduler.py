"""Schedules the inputs whose flows meet, so that they advance together."""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from geostreamz.events.batch import NO_TIME
from geostreamz.runtime.queues.spill_queue import Waits
from geostreamz.runtime.resource_updates import ResourceUpdates
from geostreamz.runtime.sources.arrivals import ArrivalClock
from geostreamz.runtime.sources.live.live_source import LiveSource
from geostreamz.runtime.sources.pacing import ReplayPace, cut
from geostreamz.runtime.sources.recorded import RecordedSource
from geostreamz.runtime.sources.stamping import no_records
from geostreamz.runtime.sources.stored import StoredSource
from geostreamz.runtime.ticks import CheckpointBarrier, Message, Ports, Resent, Signal
from geostreamz.runtime.workers import ClusterPipeline

Source = StoredSource | RecordedSource | LiveSource

_HEARTBEAT_SECONDS = 0.1
_PACED_SECONDS = 0.02
_STORING_SECONDS = 0.002
# Back to back, tiny ticks would use a whole core and keep the GIL from the inputs and outputs, which delays each row.
_LEAST_TICK_SECONDS = 0.004
# While rows go on coming sooner than that, the ticks spread out to this.
_STEADY_TICK_SECONDS = 0.016
# A heavy stream gathers for longer, since a tick's fixed cost would otherwise be paid for each message.
_SECONDS_FOR_A_ROW, _MOST_TICK_SECONDS = 2e-5, 0.05
_MANY_ROWS = 20_000


class SourceScheduler:
    """The maker of ticks for one group of inputs, from their records and their steps' updates. The loop owns it."""

    def __init__(
        self,
        sources: Mapping[str, Source],
        sends: Mapping[str, Callable[[Message], Waits]],
        arrivals: ArrivalClock,
        batch_rows: int,
        resources: ResourceUpdates,
        alive: Callable[[int], None] | None,
    ) -> None:
        """`alive` is told the time before each tick of live inputs."""
        self.sources, self.resources, self._alive = sources, resources, alive
        self.paused_at: int | None = None
        """When the run was paused. Live records that arrived before then still pass."""
        self.least_tick = _LEAST_TICK_SECONDS
        """The seconds from one tick of a few live rows to the next."""
        self.pipeline: ClusterPipeline | None = None
        """On a cluster: what takes the ticks."""
        self._sends, self._arrivals, self._batch_rows = sends, arrivals, batch_rows
        self.live = {name: source for name, source in sources.items() if isinstance(source, LiveSource)}
        self._stored = {name: source for name, source in sources.items() if not isinstance(source, LiveSource)}
        self._recorded = {name: source for name, source in sources.items() if isinstance(source, RecordedSource)}
        self._clocks = {name: source.clock for name, source in sources.items()}
        self._ranks = {name: rank for rank, name in enumerate(sources)}
        self._signal = Signal(ended=frozenset(name for name, source in sources.items() if source.ended))
        self._pace = ReplayPace()
        self._pushing = asyncio.Lock()
        self._last_tick = 0.0

    @property
    def ended(self) -> bool:
        """Whether every input has ended, and the graph has been told."""
        return len(self._signal.ended) == len(self.sources)

    async def drive(self) -> None:
        """Make ticks until every input has ended. It may be cancelled at any point, and begun again."""
        self._hold_pace()
        steady = 0.0
        while not self.ended:
            before = self._live_rows()
            async with self._pushing:
                rest = await self._tick()
            await (self._arrivals.sleep(rest) if rest else asyncio.sleep(0))
            if 0 < sum(source.meter.queued for source in self.live.values()) < min(self._batch_rows, _MANY_ROWS):
                gathering = min((self._live_rows() - before) * _SECONDS_FOR_A_ROW, _MOST_TICK_SECONDS)
                pause = self._last_tick + max(self.least_tick, steady, gathering) - time.monotonic()
                steady = min(steady + _LEAST_TICK_SECONDS / 4, _STEADY_TICK_SECONDS) if pause > 0 else 0.0
                await asyncio.sleep(pause)

    def _live_rows(self) -> int:
        return sum(source.seq for source in self.live.values())

    async def flush(self) -> None:
        """Push the live records and the updates that have arrived by now, or by the pause."""
        mark, live_mark = self._arrivals.stamp(), self._now()
        async with self._pushing:
            while (self.resources.updates and self.resources.updates[0][0] <= mark) or any(
                source.has_pending_before(live_mark) for source in self.live.values()
            ):
                moved = await self._push_update() or await self._push_records({}, force=True)
                await asyncio.sleep(0 if moved else _STORING_SECONDS)

    def send_barrier(self, barrier: CheckpointBarrier) -> None:
        """Send a checkpoint's barrier. Any moment will do, since records are taken and pushed in one go."""
        for source in self.sources.values():
            recorder = source.recorder and {
                "folder": str(source.element.record),
                "place": source.recorder.save(barrier),
            }
            barrier.give(source.meter, recorder=recorder, **source.save(barrier))
        self._send(replace(self._signal, barrier=barrier), {})

    def resend(self, resent: Resent) -> None:
        """Give an element rows to try again."""
        self._send(replace(self._signal, resent=resent), {})

    def set_speed(self, speed: float | None) -> None:
        """Pace the stored inputs that have times anew, from where they stand."""
        for source in self._stored.values():
            source.meter.speed = speed if source.definition.time or isinstance(source, RecordedSource) else None
        self._pace.forget()

    async def reset(self, steps: Iterable[str]) -> None:
        """Have these steps close what they hold open."""
        await self._push(replace(self._signal, resets=frozenset(steps)), {})

    async def stop(self) -> None:
        """Have the steps give the rows that they hold back."""
        if not self.ended:
            await self._push(replace(self._signal, stopping=True), {})

    async def _tick(self) -> float:
        """Push what is due. Return how long to rest, unless something arrives."""
        if await self._push_update():
            return 0.0
        if self.paused_at:
            self._hold_pace()
            return 0.0 if self._has_live_records() and await self._push_records({}, force=True) else _HEARTBEAT_SECONDS
        reading = [future for source in self._stored.values() if (future := source.poll())]
        ended = frozenset(name for name, source in self._stored.items() if source.ended)
        if ended != self._signal.ended:
            self._signal = replace(self._signal, ended=ended)
            await self._push(self._signal, {})
            return 0.0
        if reading and not self.live:
            await asyncio.wait(reading, timeout=_HEARTBEAT_SECONDS)
            return 0.0
        if await self._play_recorded_ticks():
            return 0.0
        stored, rest = ({}, _PACED_SECONDS) if reading else self._take_stored()
        waiting = self._has_live_records()
        if stored or waiting or time.monotonic() - self._last_tick >= _HEARTBEAT_SECONDS:
            taken = await self._push_records(stored, force=False)
            if taken and self._has_live_records():
                return 0.0
            if waiting and not taken:
                return min(rest, _PACED_SECONDS)
        if self._has_live_records() or self._recorded_ticks_due():
            return 0.0
        return min(rest, _STORING_SECONDS) if self.resources.updates else rest

    def _recorded_ticks_due(self) -> dict[str, RecordedSource]:
        times = {
            name: source.recorded_tick.metadata["at"] for name, source in self._recorded.items() if source.recorded_tick
        }
        first = min(times.values(), default=None)
        if first is None or first > max(source.reached for source in self._recorded.values()):
            return {}
        return {name: self._recorded[name] for name, at in times.items() if at == first}

    async def _play_recorded_ticks(self) -> bool:
        """Push the next recorded tick that has more than records, as it was pushed then."""
        played = {name: source.play(self._ranks[name]) for name, source in self._recorded_ticks_due().items()}
        if not played:
            return False
        if news := [news for _, news, _ in played.values() if news]:
            self._pace.forget()  # an outage is not waited for
        others = [update for _, _, updates in played.values() for update in updates]
        first = others.pop(0) if others else None
        await self._push(
            replace(self._signal, statuses=news or (), update=first),
            {name: recorded_tick[0] for name, recorded_tick in played.items()},
        )
        for update in others:
            await self._push(replace(self._signal, update=update), {})
        return True

    def _hold_pace(self) -> None:
        self._pace.forget()
        for source in self._stored.values():
            source.throttle.hold()

    def _now(self) -> int:
        return self.paused_at or self._arrivals.stamp()

    def _has_live_records(self) -> bool:
        now = self._now() if self.live else 0
        return any(source.has_records_before(now) for source in self.live.values())

    def _take_stored(self) -> tuple[dict[str, Ports], float]:
        active = {
            name: (source, ready) for name, source in self._stored.items() if (ready := source.clocks) is not None
        }
        if not active:
            return {}, _HEARTBEAT_SECONDS
        clocks = [clocks for _, clocks in active.values()]
        allowed, rest = None, 0.0
        if speed := min((source.meter.speed for source, _ in active.values() if source.meter.speed), default=None):
            clock = min(source.reached for source, _ in active.values())
            allowed = self._pace.allowed(speed, clock, min(int(ready[0]) for ready in clocks))
        if self.live:  # or its clock would carry the live flow's into the future
            now = self._now()
            due = min(source.limit(now, force=False) for source in self.live.values())
            allowed = due if allowed is None else min(allowed, due)
        quotas = [source.quota() for source, _ in active.values()]
        counts, end = cut(clocks, self._batch_rows, allowed, quotas)
        if any(
            count == quota and name not in self._recorded
            for name, count, quota in zip(active, counts, quotas, strict=True)
        ):
            rest = _PACED_SECONDS
        taken = {
            name: source.take(count, source=self._ranks[name], end=end)
            for (name, (source, _)), count in zip(active.items(), counts, strict=True)
        }
        if speed and allowed is not None and end == allowed != NO_TIME:
            following = [int(ready[count]) for ready, count in zip(clocks, counts, strict=True) if count < len(ready)]
            gap = (min(following, default=end) - end) / speed / 1e6
            rest = min(max(gap, _PACED_SECONDS), _HEARTBEAT_SECONDS) if gap > 0 else 0.0
        elif end == allowed and not any(counts):
            return {}, _PACED_SECONDS
        return taken, rest

    async def _push_update(self) -> bool:
        """Push the oldest update, unless live records came before it."""
        updates = self.resources.updates
        if not updates:
            return False
        stamp, update = min(updates[0][0], self._now()), updates[0][1]
        if any(source.has_pending_before(stamp) for source in self.live.values()):
            return False
        updates.popleft()
        await self._push_live(replace(self._signal, update=update), {}, stamp)
        return True

    async def _push_records(self, stored: Mapping[str, Ports], *, force: bool) -> bool:
        """Push the records of stored inputs with the next live ones. Tell whether there were live ones."""
        with self._arrivals.lock:
            now = min(self.resources.updates[0][0], self._now()) if self.resources.updates else self._now()
        limit = min([now, *(source.limit(now, force=force) for source in self.live.values())])
        any_live = any(source.has_records_before(limit) for source in self.live.values())
        await self._push_live(self._signal, stored, limit)
        return any_live

    async def _push_live(self, signal: Signal, stored: Mapping[str, Ports], limit: int) -> None:
        """Push a tick in which the live inputs go on to the stamp `limit`, or with 0 stand still."""
        taken = {name: source.take(limit, rank=self._ranks[name]) for name, source in self.live.items() if limit}
        if news := [news for _, news in taken.values() if news]:
            signal = replace(signal, statuses=news)
        await self._push(signal, {**stored, **{name: ports for name, (ports, _) in taken.items()}})

    async def _push(self, signal: Signal, given: Mapping[str, Ports]) -> None:
        for wait in self._send(signal, given):
            await wait

    def _send(self, signal: Signal, given: Mapping[str, Ports]) -> Waits:
        self._last_tick = time.monotonic()
        if self._alive and self.live:
            self._alive(self._arrivals.stamp())
        self._record(signal)
        inputs = {
            name: given[name] if name in given else no_records(source.definition, source.clock)
            for name, source in self.sources.items()
        }
        if self.pipeline:
            return self.pipeline.send(signal, inputs)
        return [wait for name, ports in inputs.items() for wait in self._sends[name](Message(signal, ports))]

    def _record(self, signal: Signal) -> None:
        before, self._clocks = self._clocks, {name: source.clock for name, source in self.sources.items()}
        for name, source in self.sources.items():
            if source.recorder:
                alike = self.live if name in self.live else self._stored
                at = max((before if signal.statuses else self._clocks)[other] for other in alike)
                resource = signal.update and self.resources.resource_of(signal.update, name)
                source.recorder.tick(signal, resource, at=at, end=source.clock)
