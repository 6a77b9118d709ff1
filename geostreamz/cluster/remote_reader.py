"""Has workers read a Kafka input. The driver is the group's one member, and deals out the partitions that it is given.

A partition's cursor moves only as the driver takes its rows in. So what a worker has in hand can always be given up.
"""

import asyncio
import contextlib
import time
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from pydantic import SecretStr

from geostreamz.cluster import fetching, worker_state
from geostreamz.cluster.fetching import Fetched, Setup, Terms
from geostreamz.cluster.parts import Cost
from geostreamz.cluster.worker_pool import GivenUpError, GoneError, WorkerPool
from geostreamz.connectors.base.connector import Reception
from geostreamz.connectors.kafka.client import KafkaLink
from geostreamz.connectors.kafka.input import Kafka, Member
from geostreamz.connectors.kafka.offsets import Cursor, Partition
from geostreamz.contracts.secrets import as_written
from geostreamz.events.batch import wall_clock
from geostreamz.formats.csv.format import Csv
from geostreamz.formats.decode.chunks import RawChunk
from geostreamz.locations import VARIABLE
from geostreamz.messages import describe
from geostreamz.runtime.sources.live.live_source import LiveSource

_LOOK_SECONDS, _ROOM_SECONDS = 0.05, 0.005
_SECONDS_TO_TRY_AGAIN = 1.0
_MOST_FAILURES = 3  # of one worker in a row, while the driver does reach the brokers
_HELD_SECONDS = 1.0  # with no room for this long, more readers would not help


class RemoteReader:
    """Settles whether the workers can read one input."""

    def __init__(self, pool: WorkerPool, feed: LiveSource) -> None:
        self.pool, self.feed = pool, feed
        self.failures: Counter[str] = Counter()
        assert isinstance(feed.source, Kafka)
        self._refusal = _refusal(feed.source, pool)
        if self._refusal:
            feed.notify(f"the driver reads it, and not the workers, because {self._refusal}")

    @property
    def workers(self) -> list[str]:
        """Those that can read it."""
        return [worker for worker in self.pool.workers if self.failures[worker] < _MOST_FAILURES]

    @property
    def can_read(self) -> bool:
        """Whether the workers are to read it now. While there are none at all, it waits for them."""
        is_sound = not self._refusal and self.feed.definition is not None and not self.pool.is_gone
        return is_sound and bool(self.workers or not self.pool.workers)

    def member(self, source: Kafka, link: KafkaLink, reception: Reception) -> Member:
        """Return the member of the group that has them do so."""
        return _Dealer(self, source, link, reception)


def _refusal(source: Kafka, pool: WorkerPool) -> str | None:
    form, secrets = source.format, [source.password, *(source.settings or {}).values()]
    if isinstance(form, Csv) and (form.skip or form.header or (form.header is None and not form.columns)):
        return "a header in one message would hold for the next. If there is none, set header: false in its format."
    literal = any(isinstance(secret, SecretStr) and not VARIABLE.fullmatch(as_written(secret)) for secret in secrets)
    if literal and not pool.is_private:
        return "its secret would go to them in the clear. Name it as ${NAME}, and set that on each worker."
    return None


class _Dealer(Member):
    """It keeps its own partitions paused, and runs a task for each worker that has some."""

    def __init__(self, remote_reader: RemoteReader, source: Kafka, link: KafkaLink, reception: Reception) -> None:
        super().__init__(source, link, reception)
        self._remote_reader, self._pool = remote_reader, remote_reader.pool
        self._cursors: dict[Partition, Cursor] = {}
        self._hands: dict[str, tuple[Sequence[Partition], asyncio.Task[None]]] = {}
        self._lags: dict[str, int] = {}
        self._cost, self._had_room = Cost(), time.monotonic()

    @property
    def workers(self) -> Sequence[str]:
        return list(self._hands.copy())

    @property
    def backlog(self) -> float:
        would_help = len(self._hands) < len(self._cursors) and time.monotonic() - self._had_room < _HELD_SECONDS
        return sum(self._lags.copy().values()) * (self._cost.per_row or 0.0) if would_help else 0.0

    async def read(self) -> None:
        self._pool.tenants.add(self)
        try:
            while self._remote_reader.can_read:
                self._poll()
                if has_room := self._reception.context.has_room():
                    self._had_room = time.monotonic()
                self._store(self._receipts.due())
                self._receipts.check()
                self._watch(is_held=not has_room)
                self._deal()
                await asyncio.sleep(_LOOK_SECONDS)
        finally:
            self._pool.tenants.discard(self)
            self._recall(self.workers)

    def _subscribe(self) -> None:
        def given(consumer: Any, partitions: list[Any]) -> None:
            self._cursors |= self._assign(consumer, partitions)

        def taken(_: Any, partitions: list[Any]) -> None:
            self._recall(self.workers)
            self._store(self._receipts.due())
            for partition in partitions:
                self._cursors.pop((partition.topic, partition.partition), None)

        self._consumer.subscribe(self._topics, on_assign=given, on_revoke=taken)

    def _poll(self) -> None:
        """Stay in the group. A message that comes before its partition is paused is left to a worker."""
        message = self._consumer.poll(0)
        if message is not None and message.error() is not None:
            raise self._link.explained(message.error(), message.topic())
        self._hold_back(True)

    def _deal(self) -> None:
        partitions, workers = sorted(self._cursors), self._remote_reader.workers
        shares = {worker: partitions[turn :: len(workers)] for turn, worker in enumerate(workers[: len(partitions)])}
        for _, task in self._hands.values():
            if task.done():
                task.result()
        self._recall([worker for worker, (own, _) in self._hands.items() if own != shares.get(worker)])
        for worker in shares.keys() - self._hands.keys():
            self._hands[worker] = shares[worker], asyncio.create_task(self._keep_reading(worker, shares[worker]))

    def _recall(self, workers: Sequence[str]) -> None:
        for worker in workers:
            self._lags.pop(worker, None)
            self._hands.pop(worker)[1].cancel()

    async def _keep_reading(self, worker: str, partitions: Sequence[Partition]) -> None:
        while True:
            name = f"{self._pool.name}-{uuid.uuid4().hex}"
            try:
                await self._read_on(worker, name, partitions)
            except (GivenUpError, GoneError):
                raise
            except Exception as error:  # noqa: BLE001 - if it is no fault of the worker's, the driver meets it too
                self._blame(worker, error)
            finally:
                with contextlib.suppress(GivenUpError, GoneError):
                    self._pool.leave(worker, worker_state.dismiss, name)
            await asyncio.sleep(_SECONDS_TO_TRY_AGAIN)
            while self._is_down:
                await asyncio.sleep(_LOOK_SECONDS)
            with contextlib.suppress(self._link.kafka.KafkaException):  # its next messages may have been deleted
                self._cursors |= {
                    partition: self._readable(partition, self._cursors[partition]) for partition in partitions
                }

    def _blame(self, worker: str, error: Exception) -> None:
        self._lags.pop(worker, None)
        if not self._is_down and self._link.ask(self._topics[0], 1) is not None:
            self._remote_reader.failures[worker] += 1
            if self._remote_reader.failures[worker] == _MOST_FAILURES:
                rest = "The others read" if self._remote_reader.workers else "The driver reads"
                why = describe(error).rstrip(".")
                self._remote_reader.feed.notify(f"the worker {worker} cannot read it: {why}. {rest} it instead.")

    async def _read_on(self, worker: str, name: str, partitions: Sequence[Partition]) -> None:
        import cloudpickle

        context, cursors = self._reception.context, {partition: self._cursors[partition] for partition in partitions}
        position = (
            [entry for entry in self._offsets.position() if tuple(entry[:2]) in cursors] if context.durable else None
        )
        setup = Setup(cloudpickle.dumps(self._source), self._link.cluster_id, cursors, position)
        rounds, before = 0, None
        while True:
            terms = self._terms()
            news = (None if rounds else setup), (None if terms == before else terms)
            call = self._pool.submit(worker, fetching.fetch, name, rounds, *news, wall_clock())
            fetched, seconds = await self._pool.awaited(call)
            self._remote_reader.failures.pop(worker, None)
            self._lags[worker], rounds, before = fetched.lag if fetched else 0, rounds + 1, terms
            if fetched:
                self._cost.add(seconds, len(fetched.messages))
                await _until(context.has_room)
                self._take_in(fetched, terms)

    def _terms(self) -> Terms:
        feed = self._remote_reader.feed
        assert feed.definition is not None
        return Terms(feed.definition, feed.source.max_ahead)

    def _take_in(self, fetched: Fetched, terms: Terms) -> None:
        context, now = self._reception.context, self._terms()
        opened = cache(partial(fetching.reopened, self._source, fetched.messages, now.definition))
        chunk = RawChunk.of_typed(fetched.parsed, now.definition, opened) if now == terms else opened()
        self._reception.give([] if context.durable else [chunk])
        if context.durable and len(fetched.messages):
            self._offsets.adopt(fetched.position)
            context.put_all([chunk], self._offsets.position())
        self._cursors |= fetched.cursors
        self._receipts.owe([self._link.at(*partition, *cursor) for partition, cursor in fetched.cursors.items()])


async def _until(condition: Callable[[], bool]) -> None:
    while not condition():
        await asyncio.sleep(_ROOM_SECONDS)
