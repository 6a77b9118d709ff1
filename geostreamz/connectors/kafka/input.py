"""Read topics of a Kafka cluster, as a member of a consumer group."""

import asyncio
import contextlib
import sys
import threading
from functools import cached_property
from itertools import repeat
from typing import Annotated, Any, Literal, Protocol
from weakref import WeakKeyDictionary

from pydantic import Field as Bounds

from geostreamz.connectors.base.connector import Client, Reception
from geostreamz.connectors.base.envelopes import EnvelopeDecoder, MessageEnvelope, with_labels
from geostreamz.connectors.base.pending_messages import SECONDS_TO_KEEP, PendingMessages
from geostreamz.connectors.kafka.client import SECONDS_TO_ANSWER, KafkaCluster, KafkaLink
from geostreamz.connectors.kafka.framing import FramedEnvelopeDecoder, framed, key_text, schema_id
from geostreamz.connectors.kafka.offsets import Cursor, Offsets, Partition
from geostreamz.connectors.kafka.ranges import MESSAGES_AT_ONCE, RangeReader
from geostreamz.connectors.kafka.registry import RegistryOption, SchemaCache
from geostreamz.contracts.link_errors import LinkError
from geostreamz.contracts.python_objects import Names
from geostreamz.contracts.secrets import revealed
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import RawChunk
from geostreamz.formats.decode.files import shown
from geostreamz.formats.decode.records import record_text
from geostreamz.formats.json.format import Json
from geostreamz.formats.registry import AnyFormat

_SAMPLED_OF_A_PARTITION = 1_000
_POLL_SECONDS = 0.05
_SECONDS_TO_LEAVE = SECONDS_TO_KEEP + 2.0
_TOMBSTONE = "it is a tombstone: a message with no value, which deletes its key."
_FRAMED = (
    "it begins with a zero byte, as a message does that is framed by a Schema Registry. "
    "Set 'schema_registry' to the registry's URL."
)
_VALUE_SCHEMA, _KEY_SCHEMA = "__value_schema_id", "__key_schema_id"
_caches: WeakKeyDictionary[Reception, SchemaCache] = WeakKeyDictionary()


class Kafka(KafkaCluster, Client):
    """An input that reads Kafka topics. An offset is committed once the service has kept its message."""

    shares_connection = False  # to name one group is to ask for its messages to be shared out
    access_options = Client.access_options | {"schema_registry"}

    type: Literal["kafka"] = "kafka"
    topics: Annotated[Names, Bounds(min_length=1)]
    """One topic or several."""
    group: Annotated[str, Bounds(min_length=1)]
    """The consumer group, which keeps the position. Its members share the messages out."""
    start: Literal["earliest", "latest"] = "earliest"
    """Where to begin if the group has no position yet."""
    format: AnyFormat = Json()
    """The format of a message."""
    topic_field: str | None = None
    """A field to put each message's topic in."""
    key_field: str | None = None
    """A field to put each message's key in, as text."""
    schema_registry: RegistryOption = None
    """The Schema Registry, or its URL, for messages of Avro or JSON that begin with the id of their schema."""

    @property
    def hint(self) -> str:
        return self.topics[0]

    @property
    def claims(self) -> frozenset[str]:
        return frozenset([f"kafka {self.place} {self.group}"])

    def gives(self, definition: Definition) -> Definition:
        return with_labels(definition, self.topic_field, self.key_field)

    async def receive(self, reception: Reception) -> None:
        if self.schema_registry and reception not in _caches:
            _caches[reception] = SchemaCache(self.schema_registry)
            await self._check_registry(reception)
        remote_reader: PartitionReader | None = reception.context.remote_reader
        while True:
            link = self.consumer(commits=not reception.context.sampling)
            new_member = remote_reader.member if remote_reader and remote_reader.can_read else GroupMember
            member = new_member(self, link, reception)
            try:
                member.begin()
                reception.connected()
                await member.read()
            finally:
                # Leaving waits for the cluster, which may be down.
                leaving = threading.Thread(target=member.leave, name="geostreamz leaving kafka", daemon=True)
                leaving.start()
                leaving.join(_SECONDS_TO_LEAVE)

    async def _check_registry(self, reception: Reception) -> None:
        try:
            await _caches[reception].check()
        except LinkError as error:
            if not (self.wait_for_source and error.passing):  # or else its first message waits for the registry
                raise

    def consumer(self, *, commits: bool, tells_of_ends: bool = False) -> KafkaLink:
        """Return a consumer that has yet to be given partitions."""
        settings = {
            "group.id": revealed(self.group),
            "auto.offset.reset": "error",  # any other value would pass over deleted messages without a word
            # What is stored is committed each second, before a rebalance, and on closing.
            "enable.auto.offset.store": False,
            "enable.auto.commit": commits,
            "auto.commit.interval.ms": 1_000,
            "fetch.queue.backoff.ms": 50,
            "enable.partition.eof": tells_of_ends,
        }
        return KafkaLink(self, "Consumer", settings)

    def rereader(self) -> RangeReader:
        return RangeReader(self.consumer(commits=False, tells_of_ends=True), self.decoder(), self.envelope)

    def decoder(self, cache: SchemaCache | None = None) -> EnvelopeDecoder:
        """Return what decodes the envelopes of one consumer."""
        fields = [name for name in (self.topic_field, self.key_field) if name]
        return (
            FramedEnvelopeDecoder(self.format, fields, cache.schemas) if cache else EnvelopeDecoder(self.format, fields)
        )

    def envelope(self, message: Any, cache: SchemaCache | None = None) -> MessageEnvelope:
        """Return a message's value, and its labels. A `cache` must have its `schema_ids`."""
        if (value := _value(message) if cache else message.value()) is None:
            place = {"topic": message.topic(), "partition": message.partition(), "offset": message.offset()}
            return MessageEnvelope(RawChunk.refusing(record_text(place | {"key": _key(message, cache)}), _TOMBSTONE))
        if not cache and value[:1] == b"\0" and schema_id(value) and not self._may_begin_with_zero:
            return MessageEnvelope(RawChunk.refusing(shown(value), _FRAMED))
        labels = (message.topic(),) if self.topic_field else ()
        return MessageEnvelope(value, (*labels, _key(message, cache)) if self.key_field else labels)

    def schema_ids(self, messages: list[Any]) -> set[bytes]:
        """Return the ids of the schemas that it takes to read these messages."""
        sound = [message for message in messages if message.error() is None]
        keyed = [message for message in sound if self.key_field or message.value() is None]
        return {*map(schema_id, map(_value, sound)), *map(schema_id, map(_framed_key, keyed))} - {b""}

    @cached_property
    def _may_begin_with_zero(self) -> bool:
        return any(bits in str(getattr(self.format, "encoding", "")) for bits in ("16", "32"))


class PartitionReader(Protocol):
    """A cluster's workers, as this input sees them."""

    @property
    def can_read(self) -> bool:
        """Whether they are to read it now."""

    def member(self, source: Kafka, link: KafkaLink, reception: Reception) -> "GroupMember":
        """Return the member of the group that has them do so."""


class GroupMember:
    """A member of a consumer group. Its calls block the input's own loop, briefly, and so none overlaps another."""

    def __init__(self, source: Kafka, link: KafkaLink, reception: Reception) -> None:
        self._source, self._link, self._consumer, self._reception = source, link, link.client, reception
        self._topics = [revealed(topic) for topic in source.topics]
        self._cache = _caches.get(reception)
        self._fetching: asyncio.Task[None] | None = None
        self._decoder = source.decoder(self._cache)
        self._pending, self._offsets = PendingMessages(reception), Offsets(reception.context.position)
        self._paused: set[Any] = set()
        self._is_down = False
        self._starts: dict[Partition, int] = {}
        """Where "latest" was at the start, in each partition for which the group had no position."""
        self._ends: dict[Partition, int] = {}
        """Where each partition ended when it was last asked."""

    def begin(self) -> None:
        """Join the group, or with a sample only go to the newest messages."""
        link, consumer, at = self._link, self._consumer, self._link.kafka.TopicPartition
        partitions = [at(topic, number) for topic in self._topics for number in link.partitions(topic)]
        try:
            if self._reception.context.sampling:
                consumer.assign([self._near_end(partition, _SAMPLED_OF_A_PARTITION) for partition in partitions])
                return
            new = [partition for partition in consumer.committed(partitions, SECONDS_TO_ANSWER) if partition.offset < 0]
            for partition in partitions:
                if (offset := self._offsets.next_of(partition)) and offset > self._near_end(partition, 0).offset:
                    self._offsets.forget(partition)  # the topic has been made anew
            if new and self._source.start == "latest":
                # "Latest" is now, and not whenever a partition is next assigned. If the group has lost a position
                # that the journal has, only the messages can tell which of them are new.
                starts = [
                    self._near_end(partition, sys.maxsize if self._offsets.next_of(partition) else 0)
                    for partition in new
                ]
                self._starts = {(start.topic, start.partition): start.offset for start in starts}
                with contextlib.suppress(link.kafka.KafkaException):  # a group with members refuses this
                    consumer.commit(offsets=starts, asynchronous=False)
            self._subscribe()
        except link.kafka.KafkaException as error:
            raise link.explained(error.args[0]) from None

    async def read(self) -> None:
        """Hand over records. It returns only once it is for others to read them."""
        messages: list[Any] = []
        remote_reader: PartitionReader | None = self._reception.context.remote_reader
        try:
            while not (remote_reader and remote_reader.can_read):
                await asyncio.sleep(0)
                has_room = self._reception.has_room()
                self._hold_back(is_held := not has_room or self._fetching is not None)
                # A consumer that stopped polling would be put out of its group.
                if (first := self._consumer.poll(0 if messages and has_room else _POLL_SECONDS)) is not None:
                    messages += [first, *([] if is_held else self._consumer.consume(MESSAGES_AT_ONCE, 0))]
                if messages and has_room and await self._has_schemas(messages):
                    self._hand_over(messages)
                    messages = []
                self._store(self._pending.due())
                self._pending.check()
                self._watch(is_held=is_held)
        finally:
            if self._fetching:
                self._fetching.cancel()

    async def _has_schemas(self, messages: list[Any]) -> bool:
        """Tell whether the messages can be decoded. If not, their schemas are being fetched."""
        if self._cache is None:
            return True
        if self._fetching is None and (lacking := self._cache.lacking(self._source.schema_ids(messages))):
            self._fetching = asyncio.create_task(self._cache.fetch(lacking))
        if self._fetching is None:
            return True
        await asyncio.wait([self._fetching], timeout=_POLL_SECONDS)
        if not self._fetching.done():
            return False
        fetched, self._fetching = self._fetching, None
        fetched.result()
        return self._source.schema_ids(messages) <= self._cache.schemas.keys()

    def leave(self) -> None:
        """Commit what has been kept, and leave the group."""
        self._store(self._pending.due(SECONDS_TO_KEEP))
        with contextlib.suppress(self._link.kafka.KafkaException):
            self._consumer.close()

    def _subscribe(self) -> None:
        self._consumer.subscribe(self._topics, on_assign=self._assign)

    def _assign(self, consumer: Any, partitions: list[Any]) -> dict[Partition, Cursor]:
        """Take partitions, each at an offset that the broker has, and return those."""
        settings = {name: revealed(value) for name, value in (self._source.settings or {}).items()}
        is_cooperative = "cooperative" in settings.get("partition.assignment.strategy", "")
        is_incremental = is_cooperative or settings.get("group.protocol") == "consumer"
        cursors = self._group_cursors(partitions)
        places = [self._link.at(*partition, *cursor) for partition, cursor in cursors.items()]
        (consumer.incremental_assign if is_incremental else consumer.assign)(places)
        return cursors

    def _group_cursors(self, partitions: list[Any]) -> dict[Partition, Cursor]:
        """Return where the group goes on in each ``TopicPartition``."""
        cursors = {}
        try:
            for committed in self._consumer.committed(partitions, SECONDS_TO_ANSWER) if partitions else ():
                if committed.error:
                    raise self._link.explained(committed.error, committed.topic)
                partition = committed.topic, committed.partition
                cursor = (
                    (self._starts.get(partition, -1), None)
                    if committed.offset < 0
                    else (committed.offset, committed.leader_epoch)
                )
                cursors[partition] = self._readable(partition, cursor)
        except self._link.kafka.KafkaException as error:
            raise self._link.explained(error.args[0]) from None
        return cursors

    def _readable(self, partition: Partition, cursor: Cursor) -> Cursor:
        """Return `cursor` if the broker has its offset, or else the earliest. Lost messages give a notice."""
        at, notify = self._link.at(*partition), self._reception.notify
        first, end = self._consumer.get_watermark_offsets(at, SECONDS_TO_ANSWER)
        self._ends[partition] = end
        unread, name = max(cursor[0], self._offsets.next_of(at) or -1), f"{at.topic!r}, partition {at.partition},"
        if 0 <= unread < first:
            notify(
                f"{first - unread:,} messages of {name} were deleted by the broker before they were read: "
                f"offsets {unread} to {first - 1}. It goes on from the earliest that is left."
            )
        elif cursor[0] > end:
            notify(f"{name} has been made anew or cut back, so it is read from its earliest message.")
        return cursor if first <= cursor[0] <= end else (first, None)

    def _hand_over(self, messages: list[Any]) -> None:
        sound = [message for message in messages if message.error() is None]
        if sound:
            context = self._reception.context
            durable = context.durable
            new = self._offsets.pass_over(sound) if durable else sound
            chunks = self._decoder.open(map(self._source.envelope, new, repeat(self._cache)), context.definition)
            self._reception.deliver([] if durable else chunks)
            if durable and new:
                context.put_all(chunks, self._offsets.position())
            last = {(message.topic(), message.partition()): message for message in sound}
            self._pending.add(
                [self._link.at(*at, message.offset() + 1, message.leader_epoch()) for at, message in last.items()]
            )
        for message in messages if len(sound) < len(messages) else ():
            if message.error() is not None:
                raise self._link.explained(message.error(), message.topic())

    def _store(self, places: list[Any]) -> None:
        for place in () if self._reception.context.sampling else places:
            # This fails for a partition that has gone to another member, which reads the message again.
            with contextlib.suppress(self._link.kafka.KafkaException):
                self._consumer.store_offsets(offsets=[place])

    def _hold_back(self, held: bool) -> None:
        if held:
            assigned = self._consumer.assignment()  # a rebalance may have brought new ones
            self._consumer.pause(assigned)
            self._paused.update(assigned)
        elif self._paused:
            self._consumer.resume(list(self._paused))
            self._paused.clear()

    def _watch(self, *, is_held: bool) -> None:
        """Keep the health state true. Time for which we hold the partitions back is no stall."""
        link, was_down = self._link, self._is_down
        self._is_down = link.is_in_doubt and link.ask(self._topics[0], 1) is None
        if self._is_down:
            self._reception.failed(str(link.trouble()))
        elif self._fetching and self._cache and self._cache.trouble:
            self._reception.failed(self._cache.trouble)
        elif was_down or is_held:
            self._reception.connected()

    def _near_end(self, partition: Any, back: int) -> Any:
        first, end = self._consumer.get_watermark_offsets(partition, SECONDS_TO_ANSWER)
        return self._link.kafka.TopicPartition(partition.topic, partition.partition, max(first, end - back))


def _value(message: Any) -> bytes | None:
    return framed(message.value(), message.headers(), _VALUE_SCHEMA)


def _framed_key(message: Any) -> bytes | None:
    return framed(message.key(), message.headers(), _KEY_SCHEMA)


def _key(message: Any, cache: SchemaCache | None) -> str | None:
    key: bytes | None = _framed_key(message) if cache else message.key()
    if key is None:
        return None
    return key_text(key, cache.schemas) if cache else key.decode(errors="backslashreplace")
