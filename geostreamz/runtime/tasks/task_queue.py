"""Runs a task in a thread of its own, so that a slow branch holds up no other."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from geostreamz.events.batch import AFTER_ALL, Batch
from geostreamz.loop_thread import Worker
from geostreamz.runtime.queues.spill_queue import QUEUE_ROWS, SpillQueue, Waits, is_empty, weight
from geostreamz.runtime.tasks.output import OutputTask
from geostreamz.runtime.tasks.sender import SenderTask
from geostreamz.runtime.tasks.step import StepTask
from geostreamz.runtime.ticks import Message, Ports
from geostreamz.storage.blobs import BlobStore

Task = StepTask | OutputTask
_SECONDS_BETWEEN_EMPTY_TICKS = 0.09
_MOST_JOINED_ROWS = 10_000


class Relay(ABC):
    """A task that passes each tick on in its own time, as when its rows go by way of other processes."""

    send: Callable[[Message], Waits]
    """What takes each tick's result, in order. The graph sets it."""

    @abstractmethod
    def put(self, message: Message) -> Waits:
        """Take a tick."""


class TaskQueue:
    """The queue and the thread of one task. The run's loop owns it, and the task's calls are made in the thread.

    It takes several waiting ticks at once where it can, so that a cost for each call does not make it fall behind.
    """

    def __init__(
        self,
        task: Task,
        emit: Callable[[Message], Waits],
        disk: BlobStore | None,
        crash: Callable[[BaseException], None],
    ) -> None:
        self.worker, self._meter = Worker(task.node.name), task.meter
        self._task, self._emit, self._crash = task, emit, crash
        self._queue = task.queue if isinstance(task, SenderTask) else SpillQueue(disk)
        self._working: asyncio.Task[None] | None = None
        self._given = self._done = 0
        self._next_empty = 0.0
        self._progress = asyncio.Event()

    def put(self, message: Message) -> Waits:
        """Queue a message."""
        if isinstance(self._task, OutputTask) and is_empty(message):  # which only lets it see the time go by
            if (now := time.monotonic()) < self._next_empty:
                return []
            self._next_empty = now + _SECONDS_BETWEEN_EMPTY_TICKS
        task, barrier, rows = self._task, message.signal.barrier, weight(message) - 1
        if barrier and isinstance(task, SenderTask):  # a checkpoint does not wait for its turn, but takes the queue
            self._queue.put(Message(replace(message.signal, barrier=None), message.ports))
            self._queue.seal()
            task.save(barrier)
        else:
            self._queue.put(message)
        self._given += 1
        self._meter.queued += rows
        if isinstance(task, StepTask) and rows:
            task.newest_queued = message
        self._working = self._working or asyncio.create_task(self._work())
        return self._queue.waits()

    async def catch_up(self) -> None:
        """Wait until all that has been queued so far is handled and passed on."""
        given = self._given
        while self._done < given:
            self._progress.clear()
            await self._progress.wait()

    def close(self) -> None:
        """Give up what is still queued."""
        if self._working:
            self._working.cancel()
        self.worker.close()

    async def _work(self) -> None:
        try:
            while self._queue:
                messages = self._take()
                self._meter.oldest = _first_received(messages) if self._task.node.upstream.live else None
                results = await self.worker.do(partial(self._handle, messages))
                self._meter.queued -= sum(map(weight, messages)) - len(messages)
                for wait in [wait for result in results for wait in self._emit(result)]:
                    await wait
                self._done, self._meter.oldest = self._queue.taken, None
                self._progress.set()
        except Exception as error:  # noqa: BLE001 - unreported, it would leave the run hanging
            self._crash(error)
        self._working = None

    def _take(self) -> list[Message]:
        messages = [self._queue.take()]
        total = weight(messages[0])
        while self._queue and not self._queue.joins:
            total += weight(following := self._queue.peek())
            if not self._can_follow(messages, following, total):
                break
            messages.append(self._queue.take())
        return messages

    def _can_follow(self, taken: list[Message], following: Message, total: int) -> bool:
        task, last = self._task, taken[-1]
        if isinstance(task, OutputTask):
            return not last.signal.barrier and total <= 2 * QUEUE_ROWS
        separable = task.joins_ticks and not task.operator.key and len(last.ports) == 1
        return separable and total <= _MOST_JOINED_ROWS and _apart(taken, following)

    def _handle(self, messages: list[Message]) -> list[Message]:
        task = self._task
        ports = {port: Batch.concat([message.ports[port] for message in messages]) for port in messages[0].ports}
        result = task.handle(Message(messages[-1].signal, ports))
        if isinstance(task, StepTask) and len(messages) > 1:
            return _by_tick(messages, {port: result[port] for port in task.node.outgoing})
        return [Message(messages[-1].signal, result)]


def _first_received(messages: list[Message]) -> int | None:
    return next(
        (int(batch.received[0]) for message in messages for batch in message.ports.values() if len(batch)), None
    )


def _apart(taken: list[Message], following: Message) -> bool:
    """Tell whether ticks bring nothing but rows, and their clocks tell the following one's from those before.

    A tick's end will not do for that: an input with a rate ends each at the clock of the row that it holds back.
    """
    (after,) = following.ports.values()
    if not (following.signal.is_plain and following.signal == taken[-1].signal):
        return False
    newest = (batch.clock[-1] for message in reversed(taken) for batch in message.ports.values() if len(batch))
    return not len(after) or all(after.clock[0] > clock for clock in islice(newest, 1))


def _by_tick(messages: list[Message], ports: Ports) -> list[Message]:
    """Give each tick its own results, which a merge further on counts on."""
    given = [batch for message in messages for batch in message.ports.values()]
    ends = [batch.end for batch in given]
    firsts = [batch.clock[0] if len(batch) else AFTER_ALL for batch in given[1:]] + [AFTER_ALL]
    next_rows = np.minimum.accumulate(firsts[::-1])[::-1]
    cuts = {
        port: [0, *np.minimum(np.searchsorted(batch.clock, ends, "right"), np.searchsorted(batch.clock, next_rows))]
        for port, batch in ports.items()
    }
    return [
        Message(
            message.signal,
            {port: batch.slice(cuts[port][tick], cuts[port][tick + 1], end) for port, batch in ports.items()},
        )
        for tick, (message, end) in enumerate(zip(messages, ends, strict=True))
    ]
