"""A worker's consumer of some Kafka partitions. It joins no group, and commits nothing."""

import pickle
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from geostreamz.cluster.worker.reading import InputReader
from geostreamz.connectors.base.envelopes import MessageEnvelope
from geostreamz.connectors.kafka.input import Kafka
from geostreamz.connectors.kafka.offsets import Cursor, Offsets, Partition
from geostreamz.connectors.kafka.ranges import MESSAGES_AT_ONCE, place_of, runs_of, typed
from geostreamz.contracts.link_errors import LinkError
from geostreamz.formats.decode.chunks import TypedRecords, interleaved
from geostreamz.runtime.metrics.meter import KEPT_RECEIVED
from geostreamz.runtime.sources.remote import RemoteChunk

_WAIT_SECONDS, _MOST_SECONDS = 1.0, 2.0  # for a first message, and for all those of a backlog
_GATHER_SECONDS = 0.025  # a few messages are not worth one to every worker
_SECONDS_BETWEEN_SAMPLES_OF_A_BACKLOG = 10


class ConsumerSetup(NamedTuple):
    """The settings of a worker's consumer."""

    source: bytes
    """As it was written, so ``${NAME}`` is read on the worker."""
    cluster_id: str | None
    cursors: Mapping[Partition, Cursor]
    position: Sequence[Sequence[Any]] | None
    """What a journal has of these partitions, if there is one."""


class FetchResult(NamedTuple):
    """The summary of one fetch, and where its partitions then stand."""

    chunk: RemoteChunk | None
    place: Any
    sample: Sequence[MessageEnvelope]
    """Its last messages, if it has not given many lately."""
    cursors: Mapping[Partition, Cursor]
    position: Sequence[Sequence[Any]]
    lag: int
    """The messages that its partitions have beyond these."""


class WorkerConsumer:
    """A Kafka consumer on a worker. One thread owns it."""

    def __init__(self, setup: ConsumerSetup, reader: InputReader) -> None:
        self._source: Kafka = pickle.loads(setup.source)
        self._link = link = self._source.consumer(commits=False)
        self._decoder, self._reader = self._source.decoder(), reader
        self._offsets = None if setup.position is None else Offsets(setup.position)
        self._cursors, self._topics = dict(setup.cursors), sorted({topic for topic, _ in setup.cursors})
        self._sampled = 0, 0  # in which second, and how many
        try:
            link.partitions(self._topics[0])
            if link.cluster_id != setup.cluster_id:
                raise LinkError(f"{self._source.place} is another Kafka cluster there.")
            link.client.assign([link.at(*partition, *cursor) for partition, cursor in setup.cursors.items()])
        except BaseException:
            link.client.close()
            raise

    def fetch(self, name: str, most: int, latest: int) -> FetchResult | None:
        """Deal out what has come, under a name. Return None if nothing comes for a while."""
        link, waited_from = self._link, time.perf_counter()
        if (first := link.client.poll(_WAIT_SECONDS)) is None:
            if link.is_in_doubt and link.ask(self._topics[0], 1) is None:
                raise link.trouble()
            return None
        cpu, latest = time.thread_time(), latest + int((time.perf_counter() - waited_from) * 1e6)
        parts: list[TypedRecords] = []
        runs: list[tuple[Any, Any]] = []
        moved, count, taken, deadline = dict[Partition, Cursor](), 0, 0, time.monotonic() + _MOST_SECONDS
        messages = [first, *self._next_messages(most - 1, _GATHER_SECONDS)]
        while messages:  # a few at a time, which keeps them in the processor's cache
            new, own_runs, cursors = self._sorted_out(messages)
            envelopes = list(map(self._source.envelope, new))
            parts.append(typed(self._decoder, envelopes, self._reader.definition, latest).moved(sum(map(len, parts))))
            runs, moved, count, taken = [*runs, *own_runs], moved | cursors, count + len(new), taken + len(messages)
            self._cursors |= cursors
            is_behind = time.monotonic() < deadline and self._lag() >= MESSAGES_AT_ONCE
            messages = self._next_messages(most - taken, _WAIT_SECONDS) if is_behind else []
        records = parts[0] if len(parts) == 1 else interleaved(parts)
        chunk = replace(self._reader.deal(name, records), seconds=time.thread_time() - cpu) if len(records) else None
        place, position = place_of(link, runs, count, latest), self._offsets.position() if self._offsets else []
        return FetchResult(chunk, place, self._sample(envelopes, lag := self._lag()), moved, position, lag)

    def close(self) -> None:
        """Let go of the brokers. This may take a while if they are down."""
        self._link.client.close()

    def _next_messages(self, most: int, seconds: float) -> list[Any]:
        return self._link.client.consume(min(most, MESSAGES_AT_ONCE), seconds) if most > 0 else []

    def _sorted_out(self, messages: list[Any]) -> tuple[list[Any], list[tuple[Any, Any]], dict[Partition, Cursor]]:
        """Return the messages that the journal lacks, their runs, and where the partitions stand after them all."""
        link, has_one_topic = self._link, len(self._topics) == 1
        if any(map(link.kafka.Message.error, messages)):
            failed = next(message for message in messages if message.error() is not None)
            raise link.explained(failed.error(), failed.topic())
        new = self._offsets.pass_over(messages) if self._offsets else messages
        runs = runs_of(link, messages, has_one_topic=has_one_topic)
        cursors = {(last.topic(), last.partition()): (last.offset() + 1, last.leader_epoch()) for _, last in runs}
        return new, runs if len(new) == len(messages) else runs_of(link, new, has_one_topic=has_one_topic), cursors

    def _sample(self, envelopes: list[MessageEnvelope], lag: int) -> list[MessageEnvelope]:
        if lag >= MESSAGES_AT_ONCE and time.monotonic() - self._sampled[0] < _SECONDS_BETWEEN_SAMPLES_OF_A_BACKLOG:
            return []
        second, count = self._sampled if self._sampled[0] == int(time.monotonic()) else (int(time.monotonic()), 0)
        sample = envelopes[max(len(envelopes) - (KEPT_RECEIVED - count), 0) :]
        self._sampled = second, count + len(sample)
        return [envelope for envelope in sample if isinstance(envelope.body, bytes)]

    def _lag(self) -> int:
        link = self._link
        return sum(
            max(link.client.get_watermark_offsets(link.at(*partition), cached=True)[1] - offset, 0)
            for partition, (offset, _) in self._cursors.items()
        )
