"""Has workers read a Kafka input. The driver is the group's one member, and shares its partitions out among them.

A partition's cursor moves only as the driver takes its rows in. So what a worker has fetched can always be dropped.
"""

import asyncio
import contextlib
import pickle
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from functools import cache, partial
from typing import Any, NamedTuple

import pyarrow as pa
from pydantic import SecretStr

from geostreamz.cluster import worker_state
from geostreamz.cluster.remote_task import RowCost
from geostreamz.cluster.worker_pool import ClusterGoneError, IdleResult, RunEndedError, WorkerPool
from geostreamz.connectors.base.connector import Reception
from geostreamz.connectors.kafka.client import KafkaLink
from geostreamz.connectors.kafka.input import GroupMember, Kafka
from geostreamz.connectors.kafka.offsets import Cursor, Offsets, Partition
from geostreamz.contracts.durations import microseconds
from geostreamz.contracts.link_errors import LinkError
from geostreamz.contracts.secrets import as_written
from geostreamz.events.batch import wall_clock
from geostreamz.events.definition import Definition
from geostreamz.extras import needed
from geostreamz.formats.csv.format import Csv
from geostreamz.formats.decode.chunks import RawChunk, TypedRecords, joined
from geostreamz.formats.live_records import parse_arrivals
from geostreamz.locations import VARIABLE
from geostreamz.messages import describe
from geostreamz.runtime.sources.live.live_source import LiveSource

_LOOK_SECONDS, _ROOM_SECONDS = 0.05, 0.005
SECONDS_TO_TRY_AGAIN = 1.0
_MOST_FAILURES = 3  # of one worker in a row, while the driver does reach the brokers
_HELD_SECONDS = 1.0  # with no room for this long, more readers would not help
MESSAGES_OF_A_TASK = 50_000
_WAIT_SECONDS = 1.0
_GATHER_SECONDS = 0.025  # about as long as a task's round trip, which a few messages are not worth
_MESSAGE = pa.schema(
    {
        "value": pa.large_binary(),
        "key": pa.large_binary(),
        "topic": pa.string(),
        "partition": "int32",
        "offset": "int64",
    }
)


class ConsumerSetup(NamedTuple):
    """The settings of a worker's consumer. It joins no group, and commits nothing."""

    source: bytes
    """As it was written, so ``${NAME}`` is read on the worker."""
    cluster_id: str | None
    cursors: Mapping[Partition, Cursor]
    position: Sequence[Sequence[Any]] | None
    """What a journal has of these partitions, if there is one."""


class DecodeSettings(NamedTuple):
    """The definition that messages are typed by, and how far ahead their times may be."""

    definition: Definition
    ahead: timedelta


class FetchResult(NamedTuple):
    """The typed records of one fetch, and where their partitions then stand."""

    parsed: TypedRecords
    messages: pa.RecordBatch
    cursors: Mapping[Partition, Cursor]
    position: Sequence[Sequence[Any]]
    lag: int
    """The messages that its partitions have beyond these."""


class RemoteReader:
    """The reader of one Kafka input on a cluster, which settles whether the workers can read it."""

    def __init__(self, pool: WorkerPool, live_source: LiveSource) -> None:
        self.pool, self.live_source = pool, live_source
        self.failures: Counter[str] = Counter()
        assert isinstance(live_source.element, Kafka)
        self._refusal = _refusal(live_source.element, pool)
        if self._refusal:
            live_source.notify(f"the driver reads it, and not the workers, because {self._refusal}")

    @property
    def workers(self) -> list[str]:
        """Those that can read it."""
        return [worker for worker in self.pool.workers if self.failures[worker] < _MOST_FAILURES]

    @property
    def can_read(self) -> bool:
        """Whether the workers are to read it now. While there are none at all, it waits for them."""
        is_sound = not self._refusal and self.live_source.definition is not None and not self.pool.is_gone
        return is_sound and bool(self.workers or not self.pool.workers)

    def member(self, source: Kafka, link: KafkaLink, reception: Reception) -> GroupMember:
        """Return the member of the group that has them do so."""
        return _RemoteMember(self, source, link, reception)


def _refusal(source: Kafka, pool: WorkerPool) -> str | None:
    form, secrets = source.format, [source.password, *(source.settings or {}).values()]
    if isinstance(form, Csv) and (form.skip or form.header or (form.header is None and not form.columns)):
        return "a header in one message would hold for the next. If there is none, set header: false in its format."
    literal = any(isinstance(secret, SecretStr) and not VARIABLE.fullmatch(as_written(secret)) for secret in secrets)
    if literal and not pool.is_private:
        return "its secret would go to them in the clear. Name it as ${NAME}, and set that on each worker."
    return None


class _RemoteMember(GroupMember):
    """A group member that pauses its partitions, and has workers read them. The input's loop thread owns it."""

    def __init__(self, remote_reader: RemoteReader, source: Kafka, link: KafkaLink, reception: Reception) -> None:
        super().__init__(source, link, reception)
        self._remote_reader, self._pool = remote_reader, remote_reader.pool
        self._cursors: dict[Partition, Cursor] = {}
        self._assignments: dict[str, tuple[Sequence[Partition], asyncio.Task[None]]] = {}
        self._lags: dict[str, int] = {}
        self._cost, self._had_room = RowCost(), time.monotonic()

    @property
    def workers(self) -> Sequence[str]:
        return list(self._assignments.copy())

    @property
    def backlog(self) -> float:
        would_help = len(self._assignments) < len(self._cursors) and time.monotonic() - self._had_room < _HELD_SECONDS
        return sum(self._lags.copy().values()) * (self._cost.per_row or 0.0) if would_help else 0.0

    async def read(self) -> None:
        self._pool.users.add(self)
        try:
            while self._remote_reader.can_read:
                self._poll()
                if has_room := self._reception.context.has_room():
                    self._had_room = time.monotonic()
                self._store(self._pending.due())
                self._pending.check()
                self._watch(is_held=not has_room)
                self._rebalance()
                await asyncio.sleep(_LOOK_SECONDS)
        finally:
            self._pool.users.discard(self)
            self._revoke(self.workers)

    def _subscribe(self) -> None:
        def given(consumer: Any, partitions: list[Any]) -> None:
            self._cursors |= self._assign(consumer, partitions)

        def taken(_: Any, partitions: list[Any]) -> None:
            self._revoke(self.workers)
            self._store(self._pending.due())
            for partition in partitions:
                self._cursors.pop((partition.topic, partition.partition), None)

        self._consumer.subscribe(self._topics, on_assign=given, on_revoke=taken)

    def _poll(self) -> None:
        """Stay in the group. A message that comes before its partition is paused is left to a worker."""
        message = self._consumer.poll(0)
        if message is not None and message.error() is not None:
            raise self._link.explained(message.error(), message.topic())
        self._hold_back(True)

    def _rebalance(self) -> None:
        partitions, workers = sorted(self._cursors), self._remote_reader.workers
        shares = {worker: partitions[turn :: len(workers)] for turn, worker in enumerate(workers[: len(partitions)])}
        for _, task in self._assignments.values():
            if task.done():
                task.result()
        self._revoke([worker for worker, (own, _) in self._assignments.items() if own != shares.get(worker)])
        for worker in shares.keys() - self._assignments.keys():
            self._assignments[worker] = shares[worker], asyncio.create_task(self._keep_reading(worker, shares[worker]))

    def _revoke(self, workers: Sequence[str]) -> None:
        for worker in workers:
            self._lags.pop(worker, None)
            self._assignments.pop(worker)[1].cancel()

    async def _keep_reading(self, worker: str, partitions: Sequence[Partition]) -> None:
        while True:
            name = f"{self._pool.name}-{uuid.uuid4().hex}"
            try:
                await self._read_on(worker, name, partitions)
            except (RunEndedError, ClusterGoneError):
                raise
            except Exception as error:  # noqa: BLE001 - if it is no fault of the worker's, the driver meets it too
                self._note_failure(worker, error)
            finally:
                with contextlib.suppress(RunEndedError, ClusterGoneError):
                    self._pool.fire_and_forget(worker, worker_state.remove_for_good, name)
            await asyncio.sleep(SECONDS_TO_TRY_AGAIN)
            while self._is_down:
                await asyncio.sleep(_LOOK_SECONDS)
            with contextlib.suppress(self._link.kafka.KafkaException):  # its next messages may have been deleted
                self._cursors |= {
                    partition: self._readable(partition, self._cursors[partition]) for partition in partitions
                }

    def _note_failure(self, worker: str, error: Exception) -> None:
        self._lags.pop(worker, None)
        if not self._is_down and self._link.ask(self._topics[0], 1) is not None:
            self._remote_reader.failures[worker] += 1
            if self._remote_reader.failures[worker] == _MOST_FAILURES:
                rest = "The others read" if self._remote_reader.workers else "The driver reads"
                why = describe(error).rstrip(".")
                self._remote_reader.live_source.notify(f"the worker {worker} cannot read it: {why}. {rest} it instead.")

    async def _read_on(self, worker: str, name: str, partitions: Sequence[Partition]) -> None:
        import cloudpickle

        context, cursors = self._reception.context, {partition: self._cursors[partition] for partition in partitions}
        position = (
            [entry for entry in self._offsets.position() if tuple(entry[:2]) in cursors] if context.durable else None
        )
        setup = ConsumerSetup(cloudpickle.dumps(self._source), self._link.cluster_id, cursors, position)
        rounds, before = 0, None
        while True:
            settings = self._settings()
            changes = (None if rounds else setup), (None if settings == before else settings)
            call = self._pool.submit(worker, fetch, name, rounds, *changes, wall_clock())
            fetched, seconds = await self._pool.awaited(call)
            self._remote_reader.failures.pop(worker, None)
            self._lags[worker], rounds, before = fetched.lag if fetched else 0, rounds + 1, settings
            if fetched:
                self._cost.add(seconds, len(fetched.messages))
                await _until(context.has_room)
                self._accept(fetched, settings)

    def _settings(self) -> DecodeSettings:
        live_source = self._remote_reader.live_source
        assert live_source.definition is not None
        return DecodeSettings(live_source.definition, live_source.element.max_ahead)

    def _accept(self, fetched: FetchResult, settings: DecodeSettings) -> None:
        context, now = self._reception.context, self._settings()
        opened = cache(partial(reopened, self._source, fetched.messages, now.definition))
        chunk = RawChunk.of_typed(fetched.parsed, now.definition, opened) if now == settings else opened()
        self._reception.deliver([] if context.durable else [chunk])
        if context.durable and len(fetched.messages):
            self._offsets.adopt(fetched.position)
            context.put_all([chunk], self._offsets.position())
        self._cursors |= fetched.cursors
        self._pending.add([self._link.at(*partition, *cursor) for partition, cursor in fetched.cursors.items()])


async def _until(condition: Callable[[], bool]) -> None:
    while not condition():
        await asyncio.sleep(_ROOM_SECONDS)


def fetch(name: str, rounds: int, setup: ConsumerSetup | None, settings: DecodeSettings | None, now: int) -> IdleResult:
    """Give what has come since the last round, or None after a while. `now` is the driver's clock."""
    began = time.perf_counter()
    if setup:
        worker_state.keep(name, WorkerConsumer(setup))
    fetcher: WorkerConsumer = worker_state.find(name, rounds)
    fetcher.settings = settings or fetcher.settings
    with fetcher.lock:
        messages = fetcher.wait()
        waited, ends = time.perf_counter() - began, fetcher.ends()
    fetched = fetcher.typed(messages, ends, now + int(waited * 1e6)) if messages else None
    return IdleResult(fetched, waited)


def reopened(source: Kafka, messages: pa.RecordBatch, definition: Definition | None) -> RawChunk:
    """On the driver: return the records of `FetchResult.messages`, untyped."""
    chunks = source.decoder().open(map(source.envelope, map(_StoredMessage, messages.to_pylist())), definition)
    return RawChunk(lambda read: [joined([chunk.raw(read) for chunk in chunks])], definition, str)


class _StoredMessage:
    """A row of `FetchResult.messages`, as the message that it was."""

    def __init__(self, row: Mapping[str, Any]) -> None:
        self._row = row

    def __getattr__(self, name: str) -> Any:
        return lambda: self._row[name]


class WorkerConsumer:
    """A Kafka consumer on a worker. Whichever thread runs a fetch holds `lock`."""

    def __init__(self, setup: ConsumerSetup) -> None:
        self.settings: DecodeSettings | None = None
        self.lock = threading.Lock()
        """Held while the consumer is in use, which must not be closed then."""
        self._source: Kafka = pickle.loads(setup.source)
        self._link = link = self._source.consumer(commits=False)
        self._decoder, self._is_released = self._source.decoder(), False
        self._offsets = None if setup.position is None else Offsets(setup.position)
        self._cursors, self._topic = dict(setup.cursors), next(iter(setup.cursors))[0]
        try:
            link.partitions(self._topic)
            if link.cluster_id != setup.cluster_id:
                raise LinkError(f"{self._source.place} is another Kafka cluster there.")
            link.client.assign([link.at(*partition, *cursor) for partition, cursor in setup.cursors.items()])
        except BaseException:
            link.client.close()
            raise

    def release(self) -> None:
        self._is_released = True
        # Closing waits for the cluster, which may be down.
        threading.Thread(target=self._close, name="geostreamz leaving kafka", daemon=True).start()

    def wait(self) -> list[Any]:
        if self._is_released:
            raise worker_state.MissingStateError(self._topic)
        link, consumer = self._link, self._link.client
        if (first := consumer.poll(0)) is None:
            needed("distributed", "dask").secede()  # or a worker with one thread would run no step meanwhile
            first = consumer.poll(_WAIT_SECONDS)
        if first is None and link.is_in_doubt and link.ask(self._topic, 1) is None:
            raise link.trouble()
        return [] if first is None else [first, *consumer.consume(MESSAGES_OF_A_TASK - 1, _GATHER_SECONDS)]

    def ends(self) -> dict[Partition, int]:
        link = self._link
        return {
            partition: link.client.get_watermark_offsets(link.at(*partition), cached=True)[1]
            for partition in self._cursors
        }

    def typed(self, messages: list[Any], ends: Mapping[Partition, int], now: int) -> FetchResult:
        assert self.settings is not None
        definition, latest = self.settings.definition, now + microseconds(self.settings.ahead)
        for message in messages:
            if message.error() is not None:
                raise self._link.explained(message.error(), message.topic())
        new = self._offsets.pass_over(messages) if self._offsets else messages
        chunks = [
            (chunk, latest) for chunk in self._decoder.open(map(self._source.envelope, new), definition) if len(chunk)
        ]
        parsed = parse_arrivals(chunks or [([], latest)], definition, 1)[0]
        columns = [list(map(getattr(self._link.kafka.Message, name), new)) for name in _MESSAGE.names]
        position = self._offsets.position() if self._offsets else []
        self._cursors |= (moved := _cursors_after(messages))
        lag = sum(max(ends[partition] - offset, 0) for partition, (offset, _) in self._cursors.items())
        return FetchResult(parsed, pa.record_batch(columns, schema=_MESSAGE), moved, position, lag)

    def _close(self) -> None:
        with self.lock:
            self._link.client.close()


def _cursors_after(messages: list[Any]) -> dict[Partition, Cursor]:
    last = {(message.topic(), message.partition()): message for message in messages}
    return {partition: (message.offset() + 1, message.leader_epoch()) for partition, message in last.items()}
