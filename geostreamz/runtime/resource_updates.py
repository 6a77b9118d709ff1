"""Keeps steps' resources current."""

import asyncio
import time
from bisect import insort
from collections import deque
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any

from geostreamz.contracts.step import Resource
from geostreamz.loop_thread import Worker
from geostreamz.messages import describe
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.sources.arrivals import ArrivalClock
from geostreamz.runtime.tasks.step import StepTask
from geostreamz.runtime.ticks import Update
from geostreamz.runtime.versions import Version
from geostreamz.storage.entries import Entry
from geostreamz.storage.log import Log


class ResourceUpdates:
    """The queue of new versions of the resources of some steps, each stamped with when it came.

    Any thread adds to it under the lock of the `ArrivalClock`, and the run's loop takes from it.
    """

    def __init__(self, arrivals: ArrivalClock, log: Log | None) -> None:
        """A version is in `log` before any row meets it."""
        self.updates: deque[tuple[int, Update]] = deque()
        self._arrivals, self._log = arrivals, log
        self._steps: dict[str, StepTask] = {}
        self._endings: list[Callable[[], object]] = []

    def follow(self, step: StepTask, *, subscribe: bool, started_at: int | None) -> None:
        """Queue the versions of a step's resources, and with `subscribe` all that come from now on.

        The versions in force go ahead of every row that is waiting. At a start, what has changed since the last run
        goes ahead of the rows that have come since `started_at`.
        """
        self._steps[step.node.name] = step
        for name, held in step.versions.items():
            with self._arrivals.lock:
                for stamp, version in [(0, held.in_force), *((later.stamp, later) for later in held.waiting)]:
                    insort(self.updates, (stamp, Update(step.node.name, name, version)), key=itemgetter(0))
            held.waiting, successor, held.successor = [], held.successor, None
            if not subscribe:
                continue
            if successor is not None or (started_at and held.resource.editable and not held.replayed):
                self._offer(step, name, held.resource.load() if successor is None else successor, started_at)
            self._endings.append(held.resource.subscribe(partial(self._offer, step, name)))
            if held.resource.refresh and not held.replayed:
                step.meter.loaded_at = step.meter.loaded_at or time.monotonic()
                self._endings.append(asyncio.create_task(self._refresh(step, name)).cancel)

    def resource_of(self, update: Update, source: str) -> Resource | None:
        """Return the resource that an update is for, if it can be stored and the events of that input meet it."""
        node = self._steps[update.step].node
        resource = node.resources[update.resource]
        return resource if resource.storable and source in node.inputs else None

    def close(self) -> None:
        """Stop following."""
        while self._endings:
            self._endings.pop()()

    def _offer(self, step: StepTask, name: str, value: Any, stamp: int | None = None) -> None:
        held = step.versions[name]
        if value is held.newest.value:
            return
        tables = held.resource.pack(value, held.newest.value) if self._log and held.resource.storable else None
        with self._arrivals.lock:
            before, held.newest = held.newest, Version.of(held.resource, value, stamp or self._arrivals.stamp())
            metadata = {"step": step.node.name, "resource": name, "stamp": held.newest.stamp, "after": before.stamp}
            try:
                if self._log and tables:
                    self._log.append([Entry(metadata, tables)], durably=True)
            except OSError as error:
                step.meter.notify(f"a change to {held.resource.label} is not stored yet: {describe(error)}")
            insort(self.updates, (held.newest.stamp, Update(step.node.name, name, held.newest)), key=itemgetter(0))
        self._arrivals.wake()

    async def _refresh(self, step: StepTask, name: str) -> None:
        held, meter = step.versions[name], step.meter
        assert held.resource.refresh is not None
        worker = Worker(f"{meter.logical.name} refresh")
        try:
            while True:
                await asyncio.sleep(held.resource.refresh.total_seconds())
                before = held.newest
                try:
                    value = await worker.do(held.resource.reload)
                except Exception as error:  # noqa: BLE001 - the last good version stays, whatever went wrong
                    refresh_failed(meter, error)
                    continue
                if value is not None:
                    self._offer(step, name, value)
                held.loaded = held.loaded if held.newest is before else held.newest
                meter.trouble, meter.loaded_at = None, time.monotonic()
        finally:
            worker.close()


def refresh_failed(meter: Meter, error: Exception) -> None:
    """Tell the user that a step's resource could not be read again."""
    meter.trouble = f"the refresh failed, so the last good version stays: {describe(error)}"
    meter.notify(meter.trouble)
