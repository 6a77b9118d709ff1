"""Send events to a Kafka topic."""

import time
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal

import pyarrow as pa
from pydantic import Field as Bounds

from geostreamz.connectors.base.writers import ID_HEADER, Confirmations
from geostreamz.connectors.kafka.client import KafkaCluster, KafkaLink
from geostreamz.contracts.link_errors import LinkError
from geostreamz.contracts.output import Sender, UpstreamInfo, Writer, WriterContext
from geostreamz.contracts.secrets import revealed
from geostreamz.events.batch import Batch
from geostreamz.events.convert.texts import as_text
from geostreamz.events.definition import Definition
from geostreamz.events.problems import Problems
from geostreamz.formats.json.format import Json
from geostreamz.formats.registry import AnyFormat
from geostreamz.messages import about
from geostreamz.options import Holds

_SETTINGS = {
    "enable.idempotence": True,
    "acks": "all",
    "partitioner": "murmur2_random",  # the Java client's, so that both put a key in one partition
    "message.timeout.ms": 30_000,
}
_REFUSALS = {"MSG_SIZE_TOO_LARGE", "RECORD_LIST_TOO_LARGE", "INVALID_RECORD", "INVALID_MSG", "INVALID_TIMESTAMP"}
_SECONDS_TO_CREATE = 1.0

_Message = tuple[int, bytes | None, bytes, str]
"""A row, its key, its value and its id."""


class Kafka(KafkaCluster, Sender):
    """An output that sends each event as a Kafka message. It counts once all replicas in sync have it."""

    type: Literal["kafka"] = "kafka"
    topic: Annotated[str, Bounds(min_length=1)]
    """The topic."""
    format: AnyFormat = Json()
    """The format of a message."""
    key: Annotated[str | None, Holds.FIELD] = None
    """The field whose text is the message's key. The track id unless set."""

    @property
    def hint(self) -> str:
        return self.topic

    @property
    def destination(self) -> str:
        return f"kafka://{self.place}/{self.topic}"

    @property
    def most_rows(self) -> int:
        return 10_000

    def shared_key(self, definition: Definition) -> tuple[str, ...] | None:
        return (key,) if (key := self.key or definition.track_id) else None

    def check(self, definition: Definition | None, upstream: UpstreamInfo) -> None:
        self.format.check_writable()
        if definition and self.key:
            with about("key"):
                definition.at(self.key)

    def open(self, context: WriterContext) -> Writer:
        self.check(context.definition, context.upstream)
        return KafkaWriter(self, self.key or context.definition.track_id, context.ids)


class KafkaWriter(Writer):
    """The writer of a Kafka output."""

    def __init__(self, output: Kafka, key: str | None, ids: Callable[[Batch], list[str]]) -> None:
        self._ids = ids
        self._output, self._key, self._topic = output, key, revealed(output.topic)
        self._confirmations = Confirmations()
        self._link: KafkaLink | None = None

    def connect(self) -> None:
        self.close(False)
        self._link = link = KafkaLink(self._output, "Producer", _SETTINGS)
        try:
            link.partitions(self._topic)
        except LinkError:
            if link.is_in_doubt:
                raise
            time.sleep(_SECONDS_TO_CREATE)  # a cluster that creates topics on demand first says that there is none
            link.partitions(self._topic)

    def write(self, batch: Batch) -> Problems:
        link = self._link
        assert link is not None
        self._wait(link)
        if rows := self._confirmations.waiting(batch):
            keys = as_text(batch[self._key], batch.definition.at(self._key)) if self._key else pa.nulls(len(batch))
            keys, ids = keys.cast(pa.binary()).to_pylist(), self._ids(batch)
            values = self._output.format.as_messages(batch.data, batch.definition)
            messages = {row: (row, keys[row], values[row], ids[row]) for row in rows}
            # A broker refuses a whole set of messages for one, so each is then tried alone.
            for row in sorted(self._send(link, list(messages.values()))):
                for error in self._send(link, [messages[row]]).values():
                    self._confirmations.answers[row] = f"Kafka refused it: {error.str().removeprefix('Broker: ')}."
        return self._confirmations.finish()

    def close(self, complete: bool) -> None:
        link, self._link = self._link, None
        if link:
            link.client.purge()
            link.client.flush(0)

    def _send(self, link: KafkaLink, messages: list[_Message]) -> dict[int, Any]:
        """Send messages, and return the error of each that is refused."""
        failures: dict[int, Any] = {}

        def report(row: int, error: Any, _: Any) -> None:
            if error is None:
                self._confirmations.answers[row] = None
            else:
                failures[row] = error

        try:
            for row, key, value, row_id in messages:
                produce = partial(link.client.produce, self._topic, value, key, on_delivery=partial(report, row))
                try:
                    self._queue(link, partial(produce, headers=[(ID_HEADER, row_id)]))
                except link.kafka.KafkaException as error:
                    failures[row] = error.args[0]
            self._wait(link)
        except LinkError:
            self.close(False)  # or it would go on sending rows that may by then be rejects
            raise
        for failure in failures.values():
            if failure.name() not in _REFUSALS:
                raise link.explained(failure, self._topic)
        return failures

    def _queue(self, link: KafkaLink, produce: partial[None]) -> None:
        try:
            produce()
        except BufferError:
            self._wait(link)
            produce()

    def _wait(self, link: KafkaLink) -> None:
        """Wait for every delivery report, for as long as a broker answers."""
        while True:
            waiting = link.client.flush(0.2 if len(link.client) else 0)
            if link.is_in_doubt and link.ask(self._topic, 2) is None:
                raise link.trouble()
            if not waiting:
                return
