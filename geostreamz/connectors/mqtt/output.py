"""Publish events to an MQTT broker."""

import re
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from typing import Literal
from urllib.parse import quote

from pydantic import field_validator

from geostreamz.connectors.base.writers import ID_HEADER, AsyncWriter, Confirmations
from geostreamz.connectors.mqtt.client import LONGEST_TOPIC, MqttBroker, MqttLink, connected, new_client_id
from geostreamz.contracts.link_errors import LinkError
from geostreamz.contracts.output import Sender, UpstreamInfo, Writer, WriterContext
from geostreamz.contracts.secrets import revealed
from geostreamz.contracts.templates import Template
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.events.problems import Problems
from geostreamz.formats.json.format import Json
from geostreamz.formats.registry import AnyFormat
from geostreamz.messages import Error, about

# A broker may drop a client for a control character or a non-character (MQTT 5.0 section 1.5.4).
_PLANE_ENDS = "".join(chr(plane << 16 | end) for plane in range(17) for end in (0xFFFE, 0xFFFF))
_FORBIDDEN = rf"+#\x00-\x1f\x7f-\x9f\ufdd0-\ufdef{_PLANE_ENDS}"
_ESCAPED = re.compile(rf"^\$|[/%{_FORBIDDEN}]")
_LARGEST_PACKET = 2**28 - 1
_MOST_FRAMING = 10  # bytes of a PUBLISH besides its topic and its payload
_PROPERTY_FRAMING = 5
_MOST_IN_FLIGHT = 100
_QUOTA_EXCEEDED = 0x97
_TRIES_ALONE = 3
_HUNG_UP = "the broker closes the connection whenever it is sent this. It may be too large, or not allowed."

_Message = tuple[int, str | None, bytes, str | None]
"""A row, its topic, its payload and, in MQTT 5, its id."""


class Mqtt(MqttBroker, Sender):
    """An output that publishes each event as an MQTT message. It counts once the broker has confirmed it."""

    type: Literal["mqtt"] = "mqtt"
    topic: str
    """The topic, with ``{field}`` for an event's value. A value never adds a level or a wildcard."""
    format: AnyFormat = Json()
    """The format of a message."""
    qos: Literal[0, 1] = 1
    """1 has the broker confirm each message. With 0, an event counts once it is sent."""
    retain: bool = False
    """Have the broker keep the newest message of each topic for later subscribers."""
    client_id: str | None = None
    """The name to connect under, for a broker that demands a certain one."""

    @field_validator("topic")
    @classmethod
    def _is_topic(cls, topic: str) -> str:
        if not topic or re.search(f"[{_FORBIDDEN}]", "".join(Template(topic).texts)):
            raise Error(f"{topic!r} cannot be published to. Give a topic with no +, # or control character.")
        return topic

    @property
    def hint(self) -> str:
        return Template(self.topic).texts[0].partition("/")[0]

    @property
    def destination(self) -> str:
        return f"{self.place} {self.topic}" if self.url else f"mqtt://{self.place}/{self.topic}"

    @property
    def claims(self) -> frozenset[str]:
        return frozenset([f"mqtt {self.place} {self.client_id}"] if self.client_id else [])

    def check(self, definition: Definition | None, upstream: UpstreamInfo) -> None:
        self.format.check_writable()
        if definition:
            with about("topic"):
                Template(self.topic).check(definition)

    def open(self, context: WriterContext) -> Writer:
        self.check(context.definition, context.upstream)
        return MqttWriter(self, context.ids)

    def show(self, batch: Batch) -> Sequence[str]:
        topics = Template(self.topic).fill(batch, _in_level, "").to_pylist()
        bodies = self.format.as_messages(batch.data, batch.definition)
        return [f"{topic} {body.decode(errors='replace')}" for topic, body in zip(topics, bodies, strict=True)]


def _in_level(text: str) -> str:
    return _ESCAPED.sub(lambda found: quote(found[0], safe=""), text)


class MqttWriter(AsyncWriter):
    """The writer of an MQTT output."""

    _link: MqttLink

    def __init__(self, output: Mqtt, ids: Callable[[Batch], list[str]]) -> None:
        self._ids = ids
        self._output, self._topic = output, Template(output.topic)
        self._topic.read_variables()
        self._client_id = revealed(output.client_id or new_client_id())
        self._confirmations = Confirmations()
        super().__init__(output.type, needs_add_reader=True)

    def check_connection(self) -> None:
        if self._link.failure:
            raise self._link.failure

    async def send(self, batch: Batch) -> Problems:
        if rows := self._confirmations.waiting(batch):
            topics = self._topic.fill(batch, _in_level).to_pylist()
            bodies = self._output.format.as_messages(batch.data, batch.definition)
            ids = self._ids(batch) if self._link.is_modern else [None] * len(batch)
            await self._deliver([(row, topics[row], bodies[row], ids[row]) for row in rows])
        return self._confirmations.finish()

    async def open(self, exits: AsyncExitStack) -> None:
        output = self._output
        self._link = await exits.enter_async_context(connected(output, self._client_id))
        if output.retain and not getattr(self._link.limits, "RetainAvailable", True):
            raise LinkError(f"{output.place} does not retain messages. Leave 'retain' out.", passing=False)
        if output.qos > getattr(self._link.limits, "MaximumQoS", 1):
            raise LinkError(f"{output.place} does not confirm messages. Set 'qos' to 0.", passing=False)

    async def _deliver(self, messages: list[_Message]) -> None:
        """Hanging up is how some brokers refuse a message, which must not hold the rest up for ever."""
        if await self._gets_through(messages):
            return
        for message in messages:
            for _ in range(_TRIES_ALONE):
                if message[0] in self._confirmations.answers or await self._gets_through([message]):
                    break
            else:
                self._confirmations.answers[message[0]] = _HUNG_UP

    async def _gets_through(self, messages: list[_Message]) -> bool:
        """Publish, and tell whether the connection lasted. Raise if the broker cannot be had again at once."""
        try:
            await self._publish(messages)
        except LinkError as error:
            if error is not self._link.failure or self._link.is_brokers_own_trouble:
                raise
            await self.reopen()
            return False
        return True

    async def _publish(self, messages: list[_Message]) -> None:
        link, output = self._link, self._output
        window = min(getattr(link.limits, "ReceiveMaximum", _MOST_IN_FLIGHT), _MOST_IN_FLIGHT)
        in_flight: dict[int, int] = {}
        for row, topic, body, row_id in messages:
            if refusal := self._refusal(topic, body, row_id):
                self._confirmations.answers[row] = refusal
                continue
            await self._settle(in_flight, window - 1)
            properties = link.paho.Properties(link.paho.PacketTypes.PUBLISH) if row_id else None
            if properties:
                properties.UserProperty = ID_HEADER, row_id
            in_flight[link.client.publish(topic, body, output.qos, output.retain, properties).mid] = row
        await self._settle(in_flight, 0)

    def _refusal(self, topic: str | None, body: bytes, row_id: str | None) -> str | None:
        if not topic:
            return f"the topic {self._output.topic!r} needs a value that this event lacks."
        if (length := len(topic.encode())) > LONGEST_TOPIC:
            return f"the topic has {length:,} bytes, and MQTT allows {LONGEST_TOPIC:,}."
        largest = getattr(self._link.limits, "MaximumPacketSize", _LARGEST_PACKET)
        framing = _MOST_FRAMING + (_PROPERTY_FRAMING + len(ID_HEADER) + len(row_id) if row_id else 0)
        if (size := length + len(body) + framing) > largest:
            return f"the message has {size:,} bytes, and the broker takes {largest:,}."
        return None

    async def _settle(self, in_flight: dict[int, int], most: int) -> None:
        """Take the broker's answers until no more than `most` are awaited."""
        link = self._link
        while len(in_flight) > most:
            await link.until(lambda: link.answers)
            answers, link.answers = link.answers, {}
            for packet_id, reason in answers.items():
                if reason.value == _QUOTA_EXCEEDED:
                    raise LinkError(f"{self._output.place} takes no more for now: {reason}.")
                refusal = f"the broker refused it: {reason}." if reason.is_failure else None
                self._confirmations.answers[in_flight.pop(packet_id)] = refusal
