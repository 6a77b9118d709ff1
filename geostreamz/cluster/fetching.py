"""On a worker: fetches Kafka partitions from the offsets that the driver names, and types their messages."""

import pickle
import threading
import time
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import pyarrow as pa

from geostreamz.cluster import worker_state
from geostreamz.cluster.worker_pool import Rested
from geostreamz.connectors.kafka.input import Kafka
from geostreamz.connectors.kafka.offsets import Cursor, Offsets, Partition
from geostreamz.contracts.durations import microseconds
from geostreamz.contracts.link_errors import LinkError
from geostreamz.events.definition import Definition
from geostreamz.extras import needed
from geostreamz.formats.decode.chunks import RawChunk, TypedRecords, joined
from geostreamz.formats.messages import parse_arrivals

_MESSAGES_OF_A_TASK = 50_000
_WAIT_SECONDS = 1.0
_GATHER_SECONDS = 0.025  # about as long as a task's journey, which a few messages are not worth
_MESSAGE = pa.schema(
    {
        "value": pa.large_binary(),
        "key": pa.large_binary(),
        "topic": pa.string(),
        "partition": "int32",
        "offset": "int64",
    }
)


class Setup(NamedTuple):
    """How to make a consumer. It joins no group, and commits nothing."""

    source: bytes
    """As it was written, so ``${NAME}`` is read on the worker."""
    cluster_id: str | None
    cursors: Mapping[Partition, Cursor]
    position: Sequence[Sequence[Any]] | None
    """What a journal has of these partitions, if there is one."""


class Terms(NamedTuple):
    """What messages are typed by."""

    definition: Definition
    ahead: timedelta


class Fetched(NamedTuple):
    """Typed records, and where their partitions then stand."""

    parsed: TypedRecords
    messages: pa.RecordBatch
    cursors: Mapping[Partition, Cursor]
    position: Sequence[Sequence[Any]]
    lag: int
    """The messages that its partitions have beyond these."""


def fetch(name: str, rounds: int, setup: Setup | None, terms: Terms | None, now: int) -> Rested:
    """Give what has come since the last round, or None after a while. `now` is the driver's clock."""
    began = time.perf_counter()
    if setup:
        worker_state.keep(name, _Fetcher(setup))
    fetcher: _Fetcher = worker_state.find(name, rounds)
    fetcher.terms = terms or fetcher.terms
    with fetcher.lock:
        messages = fetcher.wait()
        waited, ends = time.perf_counter() - began, fetcher.ends()
    fetched = fetcher.typed(messages, ends, now + int(waited * 1e6)) if messages else None
    return Rested(fetched, waited)


def reopened(source: Kafka, messages: pa.RecordBatch, definition: Definition | None) -> RawChunk:
    """On the driver: return the records of `Fetched.messages`, untyped."""
    chunks = source.opener().open(map(source.envelope, map(_Kept, messages.to_pylist())), definition)
    return RawChunk(lambda read: [joined([chunk.raw(read) for chunk in chunks])], definition, str)


class _Kept:
    """A row of `Fetched.messages`, as the message that it was."""

    def __init__(self, row: Mapping[str, Any]) -> None:
        self._row = row

    def __getattr__(self, name: str) -> Any:
        return lambda: self._row[name]


class _Fetcher:
    def __init__(self, setup: Setup) -> None:
        self.terms: Terms | None = None
        self.lock = threading.Lock()
        """Held while the consumer is in use, which must not be closed then."""
        self._source: Kafka = pickle.loads(setup.source)
        self._link = link = self._source.consumer(commits=False)
        self._opener, self._is_released = self._source.opener(), False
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
            raise worker_state.MissingError(self._topic)
        link, consumer = self._link, self._link.client
        if (first := consumer.poll(0)) is None:
            needed("distributed", "dask").secede()  # or a worker with one thread would run no step meanwhile
            first = consumer.poll(_WAIT_SECONDS)
        if first is None and link.is_in_doubt and link.ask(self._topic, 1) is None:
            raise link.trouble()
        return [] if first is None else [first, *consumer.consume(_MESSAGES_OF_A_TASK - 1, _GATHER_SECONDS)]

    def ends(self) -> dict[Partition, int]:
        link = self._link
        return {
            partition: link.client.get_watermark_offsets(link.at(*partition), cached=True)[1]
            for partition in self._cursors
        }

    def typed(self, messages: list[Any], ends: Mapping[Partition, int], now: int) -> Fetched:
        assert self.terms is not None
        definition, latest = self.terms.definition, now + microseconds(self.terms.ahead)
        for message in messages:
            if message.error() is not None:
                raise self._link.explained(message.error(), message.topic())
        new = self._offsets.pass_over(messages) if self._offsets else messages
        chunks = [
            (chunk, latest) for chunk in self._opener.open(map(self._source.envelope, new), definition) if len(chunk)
        ]
        parsed = parse_arrivals(chunks or [([], latest)], definition, 1)[0]
        columns = [list(map(getattr(self._link.kafka.Message, name), new)) for name in _MESSAGE.names]
        position = self._offsets.position() if self._offsets else []
        self._cursors |= (moved := _cursors_after(messages))
        lag = sum(max(ends[partition] - offset, 0) for partition, (offset, _) in self._cursors.items())
        return Fetched(parsed, pa.record_batch(columns, schema=_MESSAGE), moved, position, lag)

    def _close(self) -> None:
        with self.lock:
            self._link.client.close()


def _cursors_after(messages: list[Any]) -> dict[Partition, Cursor]:
    last = {(message.topic(), message.partition()): message for message in messages}
    return {partition: (message.offset() + 1, message.leader_epoch()) for partition, message in last.items()}
