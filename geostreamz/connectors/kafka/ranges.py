"""Messages that are known by their offsets alone, since the broker keeps them, and how to read them again."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from geostreamz.connectors.base.envelopes import EnvelopeDecoder, MessageEnvelope
from geostreamz.connectors.kafka.client import SECONDS_TO_ANSWER, KafkaLink
from geostreamz.connectors.kafka.offsets import Partition
from geostreamz.contracts.input import OtherSourceError
from geostreamz.contracts.link_errors import LinkError
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import TypedRecords
from geostreamz.formats.live_records import parse_arrivals

MESSAGES_AT_ONCE = 10_000
_MOST_KEPT = 50_000  # of each partition
_POLL_SECONDS = 0.02


def runs_of(link: KafkaLink, messages: Sequence[Any], *, has_one_topic: bool) -> list[tuple[Any, Any]]:
    """Return the first and the last message of each run of messages from one partition."""
    kind = link.kafka.Message
    changes = np.diff(np.fromiter(map(kind.partition, messages), np.int32, len(messages))) != 0
    if not has_one_topic:
        changes |= np.array([one != other for one, other in pairwise(map(kind.topic, messages))], bool)
    cuts = [0, *(np.flatnonzero(changes) + 1).tolist(), len(messages)] if messages else []
    return [(messages[start], messages[stop - 1]) for start, stop in pairwise(cuts)]


def place_of(link: KafkaLink, runs: Sequence[tuple[Any, Any]], count: int, latest: int) -> dict[str, Any]:
    """Return, as JSON values, all that it takes to read so many messages again and to type them alike."""
    ranges = [[first.topic(), first.partition(), first.offset(), last.offset() + 1] for first, last in runs]
    return {"cluster": link.cluster_id, "ranges": ranges, "messages": count, "latest": latest}


def typed(
    decoder: EnvelopeDecoder, envelopes: Sequence[MessageEnvelope], definition: Definition | None, latest: int
) -> TypedRecords:
    """Return the records of some messages, numbered from 1."""
    chunks = [(chunk, latest) for chunk in decoder.open(envelopes, definition) if len(chunk)]
    return parse_arrivals(chunks or [([], latest)], definition, 1)[0]


class RangeReader:
    """The `Rereader` of a Kafka input. It keeps what it fetches too early, since the next place mostly follows on."""

    def __init__(self, link: KafkaLink, decoder: EnvelopeDecoder, envelope: Callable[[Any], MessageEnvelope]) -> None:
        self._link, self._decoder, self._envelope = link, decoder, envelope
        self._fetched: dict[Partition, deque[Any]] = {}
        self._given: dict[Partition, int] = {}  # the offset after the last range
        self._reached: dict[Partition, float] = {}  # the offset before which all has been fetched
        self._paused: set[Partition] = set()

    def read(self, place: Any, definition: Definition | None) -> TypedRecords:
        link = self._link
        if link.cluster_id is None:
            link.partitions(place["ranges"][0][0])
        if link.cluster_id != place["cluster"]:
            raise OtherSourceError("they were read from another Kafka cluster.")
        try:
            messages = [
                message
                for topic, number, *offsets in place["ranges"]
                for message in self._range(topic, number, *offsets)
            ]
        except link.kafka.KafkaException as error:
            raise link.explained(error.args[0]) from None
        records = typed(self._decoder, list(map(self._envelope, messages)), definition, place["latest"])
        if (lost := place["messages"] - len(messages)) > 0:
            notice = f"{lost:,} messages were deleted by the broker before they could be read again."
            return replace(records, notices=[*records.notices, notice])
        return records

    def close(self) -> None:
        self._link.client.close()

    def _range(self, topic: str, number: int, first: int, stop: int) -> list[Any]:
        partition = topic, number
        if first < self._given.get(partition, float("inf")) or first > self._reached[partition] + _MOST_KEPT:
            self._go_to(partition, first)
        self._given[partition], deadline = stop, time.monotonic() + SECONDS_TO_ANSWER
        while self._reached[partition] < stop:
            if self._fetch(partition):
                deadline = time.monotonic() + SECONDS_TO_ANSWER
            elif time.monotonic() > deadline:
                raise LinkError(f"the broker does not give the messages of {topic!r} that are to be read again.")
        fetched, messages = self._fetched[partition], []
        while fetched and (offset := fetched[0].offset()) < stop:
            message = fetched.popleft()
            if offset >= first:
                messages.append(message)
        return messages

    def _go_to(self, partition: Partition, offset: int) -> None:
        link, consumer = self._link, self._link.client
        earliest, end = consumer.get_watermark_offsets(link.at(*partition), SECONDS_TO_ANSWER)
        if partition in self._fetched:
            consumer.incremental_unassign([link.at(*partition)])
        self._fetched[partition], self._reached[partition] = deque(), min(max(offset, earliest), end)
        consumer.incremental_assign([link.at(*partition, int(self._reached[partition]))])
        if offset >= end:  # the topic has been made anew, or cut back
            self._reached[partition] = float("inf")

    def _fetch(self, wanted: Partition) -> bool:
        """Take in what has come, and tell whether there was anything."""
        link, consumer = self._link, self._link.client
        full = {partition for partition, kept in self._fetched.items() if len(kept) > _MOST_KEPT} - {wanted}
        for change, partitions in ((consumer.pause, full - self._paused), (consumer.resume, self._paused - full)):
            if partitions:
                change([link.at(*partition) for partition in partitions])
        self._paused = full
        for message in (messages := consumer.consume(MESSAGES_AT_ONCE, _POLL_SECONDS)):
            partition, error = (message.topic(), message.partition()), message.error()
            if error is not None and error.code() != link.codes._PARTITION_EOF:
                raise link.explained(error, message.topic())
            self._reached[partition] = max(self._reached[partition], message.offset() + (error is None))
            if error is None:
                self._fetched[partition].append(message)
        return bool(messages)
