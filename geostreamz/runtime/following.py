"""Keeps steps' resources current."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from geostreamz.graph.step import Resource
from geostreamz.messages import describe
from geostreamz.runtime.arrivals import Arrivals
from geostreamz.runtime.meter import Meter
from geostreamz.runtime.plan import Planned
from geostreamz.runtime.ticks import Update
from geostreamz.runtime.worker import Worker


class Follower:
    """Queues each new version of the resources of a group's steps, stamped with when it came."""

    def __init__(self, arrivals: Arrivals) -> None:
        self.updates: deque[tuple[int, Update]] = deque()
        self._arrivals = arrivals
        self._endings: list[Callable[[], object]] = []

    def follow(self, planned: Planned, meter: Meter) -> None:
        """Begin to follow a step's resources."""
        for name, resource in planned.resources.items():
            self._subscribe(resource, partial(Update, planned.name, name))
            if resource.refresh:
                meter.loaded_at = meter.loaded_at or time.monotonic()
                task = asyncio.create_task(self._refresh(resource, partial(Update, planned.name, name), meter))
                self._endings.append(task.cancel)

    def close(self) -> None:
        """Stop following."""
        while self._endings:
            self._endings.pop()()

    def _subscribe(self, resource: Resource, update: Callable[[Any], Update]) -> None:
        caught_up = False

        def receive(version: Any) -> None:
            nonlocal caught_up
            if caught_up:
                self._offer(update(version))
                return
            # The version in force goes ahead of every row that is waiting.
            with self._arrivals.lock:
                self.updates.appendleft((0, update(version)))
            caught_up = True

        self._endings.append(resource.subscribe(receive))

    def _offer(self, update: Update) -> None:
        with self._arrivals.lock:
            self.updates.append((self._arrivals.stamp(), update))
        self._arrivals.wake()

    async def _refresh(self, resource: Resource, update: Callable[[Any], Update], meter: Meter) -> None:
        assert resource.refresh is not None
        worker, offered = Worker(f"{meter.placed.name} refresh"), None
        try:
            while True:
                await asyncio.sleep(resource.refresh.total_seconds())
                try:
                    version = await worker.do(resource.reload)
                except Exception as error:  # noqa: BLE001 - the last good version stays, whatever went wrong
                    meter.trouble = f"the refresh failed, so the last good version stays: {describe(error)}"
                    meter.notify(meter.trouble)
                    continue
                if version is not None and version is not offered:
                    self._offer(update(offered := version))
                meter.trouble, meter.loaded_at = None, time.monotonic()
        finally:
            worker.close()
