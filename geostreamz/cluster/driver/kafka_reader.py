"""Has workers read a Kafka input. The driver is the group's one member, and shares its partitions out among them.

A partition's cursor moves only as the driver takes the summary of a fetch in. So any other fetch can be dropped.

One worker reads all the partitions while it keeps up, since several readers drift apart, and so make events late
where a track is in several partitions. A large backlog does that to one reader too, and then all workers read.
"""

import asyncio
import contextlib
import time
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from geostreamz.cluster.calls import WorkerError, WorkerLostError
from geostreamz.cluster.driver.assignment import Assignment
from geostreamz.cluster.driver.dealing import ChunkOrigin
from geostreamz.cluster.messages import Reading, Rereading
from geostreamz.cluster.serialization import has_literal_secret, pickled
from geostreamz.cluster.worker.consumer import ConsumerSetup, FetchResult
from geostreamz.cluster.worker_pool import ClusterGoneError, WorkerPool
from geostreamz.connectors.base.connector import Reception
from geostreamz.connectors.kafka.client import KafkaLink
from geostreamz.connectors.kafka.input import GroupMember, Kafka
from geostreamz.connectors.kafka.offsets import Cursor, Partition
from geostreamz.connectors.kafka.ranges import MESSAGES_AT_ONCE
from geostreamz.contracts.durations import microseconds
from geostreamz.events.batch import wall_clock
from geostreamz.events.combined import CombinedDefinition
from geostreamz.events.definition import Definition
from geostreamz.formats.csv.format import Csv
from geostreamz.formats.decode.chunks import TypedRecords
from geostreamz.messages import describe
from geostreamz.runtime.sources.arrivals import RemoteRecords
from geostreamz.runtime.sources.live.live_source import LiveSource

_LOOK_SECONDS, _ROOM_SECONDS = 0.1, 0.01
SECONDS_TO_TRY_AGAIN = 1.0
_MOST_FAILURES = 3  # of one worker in a row, while the driver does reach the brokers
_MOST_MESSAGES = 200_000  # of one fetch
BACKLOG_FOR_ALL_WORKERS = 100_000
# Once they all read, they do so until fewer messages a second have come for a while.
_RATE_FOR_ALL_WORKERS, _CALM_SECONDS = 10_000, 3.0


class RemoteReader:
    """The reader of one Kafka input on a cluster, which settles whether the workers can read it."""

    def __init__(self, pool: WorkerPool, live_source: LiveSource) -> None:
        self.pool, self.live_source = pool, live_source
        self.failures: Counter[str] = Counter()
        self.proven: set[str] = set()
        """The workers that have reached the brokers."""
        self.lags: dict[int, int] = {}
        self.assignment: Assignment | None = None
        """The workers that may read it now. The run's loop sets it, and the input's own loop follows."""
        self.rows_of_a_tick: Callable[[], int] = int
        self.is_dealt = self.follow_plan(is_alone=True)
        """Whether the present plan takes its rows from the workers."""

    @property
    def unread(self) -> int:
        """The messages that wait in the partitions that workers read."""
        return sum(self.lags.copy().values())

    @property
    def is_behind(self) -> bool:
        """Whether more messages wait than are fetched at once."""
        return self.unread >= MESSAGES_AT_ONCE

    @property
    def can_read(self) -> bool:
        """Whether the workers are to read it now. While there are none at all, it waits for them."""
        assignment = self.assignment
        return self.is_dealt and not self.pool.is_gone and not (assignment and not self.able(assignment))

    def able(self, assignment: Assignment) -> list[int]:
        """Return the workers that can read it."""
        return [number for number, worker in enumerate(assignment.workers) if self.failures[worker] < _MOST_FAILURES]

    def follow_plan(self, *, is_alone: bool) -> bool:
        """Tell whether workers are to read it under a new plan."""
        if refusal := self._refusal():
            self.live_source.notify(f"the driver reads it, and not the workers, because {refusal}")
        self.is_dealt = not refusal
        return self.is_dealt

    async def read_on(self, assignment: Assignment, rows_of_a_tick: Callable[[], int]) -> None:
        """Do as `ChunkReader.read_on`."""
        self.rows_of_a_tick, self.assignment = rows_of_a_tick, assignment
        try:
            await asyncio.Event().wait()
        finally:
            self.assignment = None

    def member(self, source: Kafka, link: KafkaLink, reception: Reception) -> GroupMember:
        """Return the member of the group that has them do so."""
        return _RemoteMember(self, source, link, reception)

    async def reread(self, records: RemoteRecords, first_reader: int, assignment: Assignment) -> tuple[int, Reading]:
        """Do as `ChunkOrigin.reread`. What one worker has read stays together, since it follows on."""
        source = self.live_source
        if able := [number for number in self.able(assignment) if assignment.workers[number] in self.proven]:
            return able[first_reader % len(able)], Rereading(pickled(source.element), records.place)
        assert source.definition is not None
        read = await asyncio.shield(source.remote_arrivals.reread(records, source.element, source.definition))
        return 0, read or TypedRecords(source.definition.no_rows, np.empty(0, np.int64))

    def _refusal(self) -> str | None:
        source, definition = self.live_source.element, self.live_source.definition
        assert isinstance(source, Kafka)
        form = source.format
        if not self.live_source.is_declared or isinstance(definition, CombinedDefinition):
            return "it has no definition, or several."
        if source.schema_registry or source.record:
            return f"it has a {'record' if source.record else 'schema_registry'}."
        if isinstance(form, Csv) and (form.skip or form.header or (form.header is None and not form.columns)):
            return "a header in one message would hold for the next. If there is none, set header: false in its format."
        if has_literal_secret(source) and not self.pool.is_private:
            return "its secret would go to them in the clear. Name it as ${NAME}, and set that on each worker."
        return None


class _RemoteMember(GroupMember):
    """A group member that pauses its partitions, and has workers read them. The input's loop thread owns it."""

    def __init__(self, remote_reader: RemoteReader, source: Kafka, link: KafkaLink, reception: Reception) -> None:
        super().__init__(source, link, reception)
        self._remote_reader, self._live_source, self._element = (
            remote_reader,
            remote_reader.live_source,
            pickled(source),
        )
        self._cursors: dict[Partition, Cursor] = {}
        self._shares: dict[tuple[Assignment, int], tuple[Sequence[Partition], asyncio.Task[None]]] = {}
        self._all_read_until: float | None = None

    async def read(self) -> None:
        try:
            while self._remote_reader.can_read:
                self._poll()
                self._store(self._pending.due())
                self._pending.check()
                self._watch(is_held=not (self._has_room() and self._shares))
                self._rebalance()
                await asyncio.sleep(_LOOK_SECONDS)
            if self._remote_reader.is_dealt and self._remote_reader.failures:
                self._live_source.notify("the driver reads it for as long as no worker can.")
        finally:
            self._revoke(list(self._shares))

    def _has_room(self) -> bool:
        """What waits in Kafka costs nothing, but what waits on the workers is read again if they change."""
        return (
            self._live_source.has_room() and self._live_source.meter.queued < 2 * self._remote_reader.rows_of_a_tick()
        )

    def _subscribe(self) -> None:
        def given(consumer: Any, partitions: list[Any]) -> None:
            self._cursors |= self._assign(consumer, partitions)
            self._paused.clear()
            self._note_backlog(sum(self._ends[own] - offset for own, (offset, _) in self._cursors.items()))

        def taken(_: Any, partitions: list[Any]) -> None:
            self._revoke(list(self._shares))
            self._store(self._pending.due())
            for partition in partitions:
                self._cursors.pop((partition.topic, partition.partition), None)

        self._consumer.subscribe(self._topics, on_assign=given, on_revoke=taken)

    def _poll(self) -> None:
        """Stay in the group. A message that comes before its partition is paused is left to a worker."""
        message = self._consumer.poll(0)
        if message is not None and message.error() is not None:
            raise self._link.explained(message.error(), message.topic())
        if not self._paused.issuperset(self._consumer.assignment()):
            self._hold_back(True)

    def _note_backlog(self, unread: int) -> None:
        have_all_fetched = 0 < len(self._shares) == len(self._remote_reader.lags)
        if unread >= BACKLOG_FOR_ALL_WORKERS:
            self._all_read_until = time.monotonic() + _CALM_SECONDS
        elif self._all_read_until and self._all_read_until < time.monotonic() and have_all_fetched:
            self._all_read_until = None

    def _rebalance(self) -> None:
        self._note_backlog(self._remote_reader.unread)
        partitions, assignment = sorted(self._cursors), self._remote_reader.assignment
        able = [(assignment, number) for number in self._remote_reader.able(assignment)] if assignment else []
        readers = able[: len(partitions)][: None if self._all_read_until else 1]
        shares = {reader: partitions[turn :: len(readers)] for turn, reader in enumerate(readers)}
        for _, task in self._shares.values():
            if task.done():
                task.result()
        self._revoke([reader for reader, (own, _) in self._shares.items() if own != shares.get(reader)])
        for reader in shares.keys() - self._shares.keys():
            self._shares[reader] = shares[reader], asyncio.create_task(self._keep_reading(*reader, shares[reader]))

    def _revoke(self, readers: Sequence[tuple[Assignment, int]]) -> None:
        for reader in readers:
            self._remote_reader.lags.pop(reader[1], None)
            self._shares.pop(reader)[1].cancel()

    async def _keep_reading(self, assignment: Assignment, worker: int, partitions: Sequence[Partition]) -> None:
        while True:
            consumer = uuid.uuid4().hex
            try:
                await self._read_on(assignment, worker, consumer, partitions)
            except (WorkerLostError, ClusterGoneError):
                return  # the assignment is about to end
            except WorkerError as error:  # if it is no fault of the worker's, the driver meets it too
                self._note_failure(assignment.workers[worker], error)
            finally:
                with contextlib.suppress(ClusterGoneError):
                    assignment.pool.call(
                        assignment.workers[worker], assignment.name, "put", [("take_end_of_consumer", (consumer,))]
                    )
            await asyncio.sleep(SECONDS_TO_TRY_AGAIN)
            while self._is_down:
                await asyncio.sleep(_LOOK_SECONDS)
            with contextlib.suppress(self._link.kafka.KafkaException):  # its next messages may have been deleted
                self._cursors |= {own: self._readable(own, self._cursors[own]) for own in partitions}

    def _note_failure(self, worker: str, error: Exception) -> None:
        if not self._is_down and self._link.ask(self._topics[0], 1) is not None:
            self._remote_reader.failures[worker] += 1
            if self._remote_reader.failures[worker] == _MOST_FAILURES:
                self._live_source.notify(f"the worker {worker} cannot read it: {describe(error)}")

    async def _read_on(
        self, assignment: Assignment, worker: int, consumer: str, partitions: Sequence[Partition]
    ) -> None:
        source, reader = self._live_source, self._remote_reader
        cursors, definition = {partition: self._cursors[partition] for partition in partitions}, source.definition
        position = [own for own in self._offsets.position() if tuple(own[:2]) in cursors] if source.durable else None
        setup = ConsumerSetup(self._element, self._link.cluster_id, cursors, position)
        await assignment.call(worker, "begin_consumer", source.meter.logical.name, consumer, setup)
        reader.proven.add(assignment.workers[worker])
        while True:
            most, latest = (
                min(reader.rows_of_a_tick(), _MOST_MESSAGES),
                wall_clock() + microseconds(source.element.max_ahead),
            )
            fetched = await assignment.call(worker, "fetch", consumer, uuid.uuid4().hex, most, latest)
            reader.failures.pop(assignment.workers[worker], None)
            reader.lags[worker] = fetched.lag if fetched else 0
            while fetched and not self._has_room():
                await asyncio.sleep(_ROOM_SECONDS)
            if fetched and assignment is reader.assignment:
                self._accept(fetched, assignment, worker, definition)
            elif fetched:
                return

    def _accept(self, fetched: FetchResult, assignment: Assignment, worker: int, definition: Definition | None) -> None:
        source = self._live_source
        self._offsets.adopt(fetched.position)
        self._reception.deliver([])
        if (chunk := fetched.chunk) and definition:
            records = RemoteRecords(chunk.name, len(chunk), fetched.place)
            origin = ChunkOrigin(assignment.name, partial(self._remote_reader.reread, records, worker))
            source.remote_arrivals.add(replace(chunk, origin=origin), definition)
            sampled = replace(records, sample=self._decoder.open(fetched.sample, definition))
            source.put_all([sampled], self._offsets.position() if source.durable else source.position)
            if until := self._all_read_until:
                self._all_read_until = min(until + len(chunk) / _RATE_FOR_ALL_WORKERS, time.monotonic() + _CALM_SECONDS)
        self._cursors |= fetched.cursors
        self._pending.add([self._link.at(*partition, *cursor) for partition, cursor in fetched.cursors.items()])
