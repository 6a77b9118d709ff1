"""Drives the inputs whose flows meet, so that they advance together."""

import asyncio
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from geostreamz.events.batch import NO_TIME
from geostreamz.runtime.arrivals import Arrivals
from geostreamz.runtime.cutting import Pace, cut
from geostreamz.runtime.following import Follower
from geostreamz.runtime.live_feed import LiveFeed
from geostreamz.runtime.stamping import no_records
from geostreamz.runtime.stored_feed import StoredFeed
from geostreamz.runtime.ticks import Ports, Signal

if TYPE_CHECKING:
    from geostreamz.runtime.nodes import Graph

Feed = StoredFeed | LiveFeed

_HEARTBEAT_SECONDS = 0.1
_PACED_SECONDS = 0.02
# Back to back, tiny ticks would use a whole core and keep the GIL from the inputs and outputs, which delays each row.
_LEAST_TICK_SECONDS = 0.004
_FEW_ROWS = 1_000


class Group:
    """Makes ticks of its inputs' records and its steps' updates, and pushes them into the graph."""

    def __init__(self, feeds: Mapping[str, Feed], graph: "Graph", arrivals: Arrivals, batch_rows: int) -> None:
        self.feeds = feeds
        self.follower = Follower(arrivals)
        self.paused_at: int | None = None
        """When the run was paused. Live records that arrived before then still pass."""
        self._graph, self._arrivals, self._batch_rows = graph, arrivals, batch_rows
        self._live = {name: feed for name, feed in feeds.items() if isinstance(feed, LiveFeed)}
        self._stored = {name: feed for name, feed in feeds.items() if isinstance(feed, StoredFeed)}
        self._ranks = {name: rank for rank, name in enumerate(feeds)}
        self._signal = Signal(ended=frozenset(name for name, feed in feeds.items() if feed.ended))
        self._pace = Pace()
        self._turn = asyncio.Lock()
        self._last_tick = 0.0

    @property
    def ended(self) -> bool:
        """Whether every input has ended, and the graph has been told."""
        return len(self._signal.ended) == len(self.feeds)

    async def drive(self) -> None:
        """Make ticks until every input has ended. It may be cancelled at any point, and begun again."""
        self._hold_pace()
        while not self.ended:
            async with self._turn:
                rest = await self._tick()
            await (self._arrivals.sleep(rest) if rest else asyncio.sleep(0))
            if 0 < sum(feed.meter.queued for feed in self._live.values()) < _FEW_ROWS:
                await asyncio.sleep(self._last_tick + _LEAST_TICK_SECONDS - time.monotonic())

    async def flush(self) -> None:
        """Push the live records and the updates that have arrived by now, or by the pause."""
        mark, live_mark = self._arrivals.stamp(), self._now()
        async with self._turn:
            while (self.follower.updates and self.follower.updates[0][0] <= mark) or any(
                feed.has_records_before(live_mark) for feed in self._live.values()
            ):
                if not await self._push_update():
                    await self._push_records({}, hurry=True)

    def set_speed(self, speed: float | None) -> None:
        """Pace the stored inputs that have times anew, from where they stand."""
        for feed in self._stored.values():
            feed.meter.speed = speed if feed.definition.time else None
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
            return 0.0 if self._has_live_records() and await self._push_records({}, hurry=True) else _HEARTBEAT_SECONDS
        reading = [future for feed in self._stored.values() if (future := feed.poll())]
        ended = frozenset(name for name, feed in self._stored.items() if feed.ended)
        if ended != self._signal.ended:
            self._signal = replace(self._signal, ended=ended)
            await self._push(self._signal, {})
            return 0.0
        if reading and not self._live:
            await asyncio.wait(reading, timeout=_HEARTBEAT_SECONDS)
            return 0.0
        stored, rest = ({}, _PACED_SECONDS) if reading else self._take_stored()
        waiting = self._has_live_records()
        if stored or waiting or time.monotonic() - self._last_tick >= _HEARTBEAT_SECONDS:
            taken = await self._push_records(stored, hurry=False)
            if taken and self._has_live_records():
                return 0.0
            if waiting and not taken:
                return min(rest, _PACED_SECONDS)
        return 0.0 if self._has_live_records() or self.follower.updates else rest

    def _hold_pace(self) -> None:
        self._pace.forget()
        for feed in self._stored.values():
            feed.throttle.hold()

    def _now(self) -> int:
        return self.paused_at or self._arrivals.stamp()

    def _has_live_records(self) -> bool:
        now = self._now() if self._live else 0
        return any(feed.has_records_before(now) for feed in self._live.values())

    def _take_stored(self) -> tuple[dict[str, Ports], float]:
        active = {name: (feed, feed.ready.clocks) for name, feed in self._stored.items() if feed.ready}
        if not active:
            return {}, _HEARTBEAT_SECONDS
        clocks = [clocks for _, clocks in active.values()]
        allowed, rest = None, 0.0
        if speed := min((feed.meter.speed for feed, _ in active.values() if feed.meter.speed), default=None):
            clock = min(feed.clock for feed, _ in active.values())
            allowed = self._pace.allowed(speed, clock, min(int(ready[0]) for ready in clocks))
        quotas = [feed.throttle.quota(feed.seq) for feed, _ in active.values()]
        counts, end = cut(clocks, self._batch_rows, allowed, quotas)
        if any(count == quota for count, quota in zip(counts, quotas, strict=True)):
            rest = _PACED_SECONDS
        taken = {
            name: feed.take(count, source=self._ranks[name], end=end)
            for (name, (feed, _)), count in zip(active.items(), counts, strict=True)
        }
        if speed and allowed is not None and end == allowed != NO_TIME:
            following = [int(ready[count]) for ready, count in zip(clocks, counts, strict=True) if count < len(ready)]
            gap = (min(following, default=end) - end) / speed / 1e6
            rest = min(max(gap, _PACED_SECONDS), _HEARTBEAT_SECONDS) if gap > 0 else 0.0
        return taken, rest

    async def _push_update(self) -> bool:
        """Push the oldest update, unless live records came before it."""
        updates = self.follower.updates
        if not updates:
            return False
        stamp, update = min(updates[0][0], self._now()), updates[0][1]
        if any(feed.has_records_before(stamp) for feed in self._live.values()):
            return False
        updates.popleft()
        await self._push_live(replace(self._signal, update=update), {}, stamp)
        return True

    async def _push_records(self, stored: Mapping[str, Ports], *, hurry: bool) -> bool:
        """Push the records of stored inputs with the next live ones. Tell whether there were live ones."""
        with self._arrivals.lock:
            now = min(self.follower.updates[0][0], self._now()) if self.follower.updates else self._now()
            limit = min([now, *(feed.limit(now, hurry=hurry) for feed in self._live.values())])
            any_live = any(feed.has_records_before(limit) for feed in self._live.values())
        await self._push_live(self._signal, stored, limit)
        return any_live

    async def _push_live(self, signal: Signal, stored: Mapping[str, Ports], limit: int) -> None:
        """Push a tick in which the live inputs go on to the stamp `limit`, or with 0 stand still."""
        taken = {name: feed.take(limit, source=self._ranks[name]) for name, feed in self._live.items() if limit}
        if news := [news for _, news in taken.values() if news]:
            signal = replace(signal, news=news)
        await self._push(signal, {**stored, **{name: ports for name, (ports, _) in taken.items()}})

    async def _push(self, signal: Signal, given: Mapping[str, Ports]) -> None:
        self._last_tick = time.monotonic()
        inputs = {name: given.get(name) or no_records(feed.definition, feed.clock) for name, feed in self.feeds.items()}
        for wait in self._graph.push(signal, inputs):
            await wait
