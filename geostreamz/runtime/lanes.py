"""Bounded queues: where a slow branch waits without holding up the others."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial

from geostreamz.events.batch import Batch
from geostreamz.graph.element import IN
from geostreamz.runtime.ticks import Message, Ports
from geostreamz.runtime.worker import Worker

QUEUE_ROWS = 100_000

Waits = list[Awaitable[object]]
"""What a sender must await before it sends again. This is streamz's backpressure."""


class Backlog:
    """A queue that always takes a message, and tells the sender to wait once it is full."""

    def __init__(self) -> None:
        self._messages: deque[Message] = deque()
        self._weight = 0
        self._room: asyncio.Future[None] | None = None

    def __len__(self) -> int:
        return len(self._messages)

    def put(self, message: Message) -> None:
        """Add a message."""
        self._messages.append(message)
        self._weight += message.weight

    def take(self) -> Message:
        """Remove the oldest message."""
        message = self._messages.popleft()
        self._weight -= message.weight
        if self._room and self._weight <= QUEUE_ROWS:
            self._room.set_result(None)
            self._room = None
        return message

    def waits(self) -> Waits:
        """Return what the sender must await."""
        if self._weight <= QUEUE_ROWS:
            return []
        self._room = self._room or asyncio.get_running_loop().create_future()
        return [asyncio.shield(self._room)]


class Lane:
    """Runs one element in a thread of its own, behind a backlog."""

    def __init__(
        self,
        name: str,
        handle: Callable[[Message], Ports],
        emit: Callable[[Message], Waits],
        *,
        joins: bool,
        crash: Callable[[BaseException], None],
    ) -> None:
        """With `joins`, all the messages that are waiting are handled as one."""
        self.worker = Worker(name)
        self._handle, self._emit, self._joins, self._crash = handle, emit, joins, crash
        self._backlog = Backlog()
        self._task: asyncio.Task[None] | None = None
        self._given = self._done = 0
        self._progress = asyncio.Event()

    def put(self, message: Message) -> Waits:
        """Queue a message."""
        self._backlog.put(message)
        self._given += 1
        if self._task is None:
            self._task = asyncio.create_task(self._work())
        return self._backlog.waits()

    async def catch_up(self) -> None:
        """Wait until all that has been queued so far is handled and passed on."""
        given = self._given
        while self._done < given:
            self._progress.clear()
            await self._progress.wait()

    def close(self) -> None:
        """Give up what is still queued."""
        if self._task:
            self._task.cancel()
        self.worker.close()

    async def _work(self) -> None:
        try:
            while self._backlog:
                messages = [self._backlog.take() for _ in range(len(self._backlog) if self._joins else 1)]
                ports = await self.worker.run(partial(self._handle_as_one, messages))
                for wait in self._emit(Message(messages[-1].signal, ports)):
                    await wait
                self._done += len(messages)
                self._progress.set()
        except Exception as error:  # noqa: BLE001 - unreported, it would leave the run hanging
            self._crash(error)
        self._task = None

    def _handle_as_one(self, messages: list[Message]) -> Ports:
        if len(messages) == 1:
            return self._handle(messages[0])
        return self._handle(Message(messages[-1].signal, {IN: Batch.concat([each.ports[IN] for each in messages])}))
