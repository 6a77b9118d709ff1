"""Subscribe to topics of an MQTT broker."""

import asyncio
import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from itertools import combinations, zip_longest
from typing import Any, Literal
from weakref import WeakKeyDictionary

from pydantic import field_validator

from geostreamz.connectors.base.connector import Client, Reception
from geostreamz.connectors.base.envelopes import EnvelopeDecoder, MessageEnvelope, with_labels
from geostreamz.connectors.base.pending_messages import SECONDS_TO_KEEP, PendingMessages
from geostreamz.connectors.mqtt.client import LONGEST_TOPIC, MqttBroker, MqttLink, connected, new_client_id
from geostreamz.contracts.durations import Duration
from geostreamz.contracts.link_errors import LinkError
from geostreamz.contracts.python_objects import Names
from geostreamz.contracts.secrets import revealed
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import RawChunk
from geostreamz.formats.json.format import Json
from geostreamz.formats.presets.owntracks import OwnTracks, with_topic
from geostreamz.formats.registry import AnyFormat
from geostreamz.messages import Error

_FILTER = re.compile(r"((\+|[^/+#\0]*)/)*(\+|#|[^/+#\0]*)")
_SHARED = re.compile(r"^\$(share/[^/]+|queue)/")
_NEVER_EXPIRES = 2**32 - 1


@dataclass
class _MqttSession:
    """The state of an MQTT input that outlasts a connection. The position itself is the broker's."""

    client_id: str
    decoder: EnvelopeDecoder
    outlasts_a_stop: bool
    has_subscribed: bool = False


_sessions: WeakKeyDictionary[Reception, _MqttSession] = WeakKeyDictionary()

_SECONDS_FOR_A_MESSAGE, _MOST_SECONDS_TO_GATHER = 0.001, 0.02


class Mqtt(MqttBroker, Client):
    """An input that subscribes to an MQTT broker. A message is acknowledged once the service has kept it."""

    needs_add_reader = True
    clash = (
        "client_id: another running input connects under it, and each would put the other out. "
        "Give each its own, or give both the same options so that they share the connection."
    )

    type: Literal["mqtt"] = "mqtt"
    topics: Names
    """One topic or several. ``+`` stands for a level, and ``#`` for all the rest."""
    format: AnyFormat = Json()
    """The format of a message."""
    qos: Literal[0, 1] = 1
    """1 has the broker keep each message until it is acknowledged. 0 does not."""
    topic_field: str | None = None
    """A field to put each message's topic in."""
    retained: bool = True
    """Begin with the messages that the broker has retained. They are not taken again on reconnecting."""
    client_id: str | None = None
    """A name under which the broker also keeps messages while the service is stopped. A state folder makes one up."""
    session_expiry: Duration = timedelta(days=1)
    """How long the broker keeps messages while there is no connection."""

    @field_validator("topics")
    @classmethod
    def _are_filters(cls, topics: tuple[str, ...]) -> tuple[str, ...]:
        for topic in topics or ("",):
            if not 0 < len(topic.encode()) <= LONGEST_TOPIC or not _FILTER.fullmatch(topic):
                raise Error(f"{topic[:80]!r} is not a topic. + stands alone in a level, and # alone in the last.")
        for one, other in combinations(topics, 2):
            if _overlap(_SHARED.sub("", one), _SHARED.sub("", other)):
                raise Error(f"{one!r} and {other!r} overlap, so a broker may send a message twice. Narrow one.")
        return topics

    @property
    def hint(self) -> str:
        return self.topics[0].partition("/")[0].strip("+#")

    @property
    def claims(self) -> frozenset[str]:
        return frozenset([f"mqtt {self.place} {self.client_id}"] if self.client_id else [])

    def gives(self, definition: Definition) -> Definition:
        return with_labels(definition, self.topic_field)

    async def receive(self, reception: Reception) -> None:
        sampling, session = reception.context.sampling, self._session(reception)
        await reception.kept()  # a made-up id is on the disk before the broker keeps anything under it
        seconds = min(max(int(self.session_expiry.total_seconds()), 1), _NEVER_EXPIRES)
        async with connected(self, session.client_id, 0 if sampling else seconds) as link:
            topics = [revealed(topic) for topic in self.topics]
            plain = [_SHARED.sub("", topic) for topic in topics]
            retained = self.retained and not link.has_session and not session.has_subscribed
            if not (session.outlasts_a_stop or sampling or session.has_subscribed):
                reception.exits.push_async_callback(self._end_session, session.client_id)
            # A sample that joined a shared subscription would take messages from its members.
            await self._subscribe(link, plain if sampling else topics, retained, reception.notify)
            if not sampling and (granted := getattr(link.limits, "SessionExpiryInterval", seconds)) < seconds:
                reception.notify(
                    f"{self.place} keeps messages for only {granted:,} s while there is no connection, "
                    f"and not the {seconds:,} s of 'session_expiry'."
                )
            session.has_subscribed = True
            reception.connected()

            def read(messages: list[Any]) -> list[RawChunk]:
                # Only version 5 can ask the broker to hold retained messages back.
                wanted = [message for message in messages if retained or link.is_modern or not message.retain]
                if self.client_id and link.has_session:
                    wanted = _of_topics(wanted, plain, link, reception)
                envelopes = (
                    MessageEnvelope(self._body(message), (message.topic,) if self.topic_field else ())
                    for message in wanted
                )
                return session.decoder.open(envelopes, reception.definition)

            await _take_all(link, reception, read)

    def _body(self, message: Any) -> bytes:
        """OwnTracks names its phone only in the topic."""
        return with_topic(message.payload, message.topic) if isinstance(self.format, OwnTracks) else message.payload

    def _session(self, reception: Reception) -> _MqttSession:
        if reception not in _sessions:
            context = reception.context
            named = self.client_id and not context.sampling and revealed(self.client_id)
            if not named and context.durable:
                if context.position is None:
                    context.put_all([], new_client_id())
                named = context.position
            decoder = EnvelopeDecoder(self.format, [self.topic_field] if self.topic_field else [])
            _sessions[reception] = _MqttSession(named or new_client_id(), decoder, bool(named))
        return _sessions[reception]

    async def _subscribe(
        self, link: MqttLink, topics: list[str], retained: bool, notify: Callable[[str], None]
    ) -> None:
        options: Any = self.qos
        if link.is_modern:
            kind = link.paho.SubscribeOptions
            options = kind(
                self.qos, retainHandling=kind.RETAIN_SEND_ON_SUBSCRIBE if retained else kind.RETAIN_DO_NOT_SEND
            )
        _, packet_id = link.client.subscribe([(topic, options) for topic in topics])
        # Kept messages come first, and may fill the link before the answer does.
        await link.until(lambda: packet_id in link.answers or link.is_full())
        for topic, reason in zip(self.topics, link.answers.pop(packet_id, []), strict=False):
            if reason.is_failure:
                text = f"{self.place} refused the topic {topic!r}: {reason}. Check what this user may read."
                raise LinkError(text, passing=False)
            if reason.value < self.qos:  # a code of success is the QoS that is granted
                notify(
                    f"{self.place} grants only QoS 0 for {topic!r}, and not the QoS 1 that was asked for. "
                    "Delivery is at most once: what is sent while there is no connection is lost."
                )

    async def _end_session(self, client_id: str) -> None:
        """Have the broker forget an id that no one will use again."""
        with contextlib.suppress(LinkError, TimeoutError, RuntimeError):  # no thread can start once Python is exiting
            async with asyncio.timeout(1), connected(self, client_id):
                pass


def _overlap(one: str, other: str) -> bool:
    """Tell whether some topic matches both. No wildcard matches a first level that begins with $."""
    if one.startswith("$") != other.startswith("$"):
        return False
    for levels in zip_longest(one.split("/"), other.split("/")):
        if "#" in levels:
            return True
        if None in levels or ("+" not in levels and levels[0] != levels[1]):
            return False
    return True


def _of_topics(messages: list[Any], topics: list[str], link: MqttLink, reception: Reception) -> list[Any]:
    """Leave out what an earlier run subscribed to under the same id."""
    seen = {message.topic for message in messages}
    others = {name for name in seen if not any(link.paho.topic_matches_sub(topic, name) for topic in topics)}
    if others:
        reception.notify("the broker still sends other topics to this 'client_id'. They are left out.")
    return [message for message in messages if message.topic not in others]


async def _take_all(link: MqttLink, reception: Reception, read: Callable[[list[Any]], list[RawChunk]]) -> None:
    pending, loop = PendingMessages(reception), asyncio.get_running_loop()

    def acknowledge(seconds: float = 0.0) -> None:
        for message in pending.due(seconds):
            if link.is_open:
                link.client.ack(message.mid, message.qos)

    def acknowledge_soon(_: object) -> None:
        with contextlib.suppress(RuntimeError):  # the input has stopped
            loop.call_soon_threadsafe(acknowledge)

    try:
        while True:
            await link.until(lambda: link.messages, None)
            await reception.room()
            pending.check()
            reception.deliver(read(messages := link.take_messages()))
            pending.add(messages).add_done_callback(acknowledge_soon)
            # What comes meanwhile is decoded and stored together.
            await asyncio.sleep(min(len(messages) * _SECONDS_FOR_A_MESSAGE, _MOST_SECONDS_TO_GATHER))
    except asyncio.CancelledError:
        reception.enqueue(read(messages := link.take_messages()))  # the broker may not keep them
        pending.add(messages)
        acknowledge(SECONDS_TO_KEEP)
        raise
