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
from geostreamz.connectors.kafka.ranges import place_of, runs_of, typed
from geostreamz.contracts.link_errors import LinkError
from geostreamz.runtime.metrics.meter import KEPT_RECEIVED
from geostreamz.runtime.sources.remote import RemoteChunk

_WAIT_SECONDS = 1.0
_GATHER_SECONDS = 0.025  # a few messages are not worth one to every worker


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
        cpu = time.thread_time()
        messages = [first, *(link.client.consume(most - 1, _GATHER_SECONDS) if most > 1 else ())]
        latest += int((time.perf_counter() - waited_from) * 1e6)
        if any(map(link.kafka.Message.error, messages)):
            failed = next(message for message in messages if message.error() is not None)
            raise link.explained(failed.error(), failed.topic())
        new = self._offsets.pass_over(messages) if self._offsets else messages
        runs = runs_of(link, messages, has_one_topic=len(self._topics) == 1)
        moved = {(last.topic(), last.partition()): (last.offset() + 1, last.leader_epoch()) for _, last in runs}
        self._cursors |= moved
        if len(new) < len(messages):
            runs = runs_of(link, new, has_one_topic=len(self._topics) == 1)
        envelopes = list(map(self._source.envelope, new))
        records = typed(self._decoder, envelopes, self._reader.definition, latest)
        chunk = replace(self._reader.deal(name, records), seconds=time.thread_time() - cpu) if len(records) else None
        position = self._offsets.position() if self._offsets else []
        return FetchResult(
            chunk, place_of(link, runs, len(new), latest), self._sample(envelopes), moved, position, self._lag()
        )

    def close(self) -> None:
        """Let go of the brokers. This may take a while if they are down."""
        self._link.client.close()

    def _sample(self, envelopes: list[MessageEnvelope]) -> list[MessageEnvelope]:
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
