"""A connection to an MQTT broker. paho speaks the protocol, on our event loop."""

import asyncio
import secrets
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, SecretStr, field_validator, model_validator
from yarl import URL

from geostreamz.connectors.net.listeners import (
    Host,
    Port,
    check_password_is_private,
    host_name,
    is_loopback,
    port_number,
)
from geostreamz.connectors.net.sent_texts import revealed_text
from geostreamz.connectors.net.tls import BrokerTls, client_context
from geostreamz.contracts.link_errors import LinkError
from geostreamz.contracts.secrets import Address, as_written, revealed, shown_address
from geostreamz.extras import needed
from geostreamz.locations import VARIABLE
from geostreamz.messages import Error, about, describe
from geostreamz.options import Options

LONGEST_TOPIC = 65_535  # bytes
SECONDS_TO_ANSWER = 20.0
_KEEPALIVE_SECONDS = 30
_MOST_UNACKNOWLEDGED = 10_000
MOST_HELD = 2 * _MOST_UNACKNOWLEDGED
_MOST_HELD_BYTES = 32 * 2**20
_PACKETS_AT_ONCE = 1_000
# Reason codes of CONNACK, from MQTT 5.0 section 3.2.2.2. paho gives those of 3.1.1 the same numbers.
_PASSING = {0x80, 0x88, 0x89, 0x97, 0x9F}
# Of DISCONNECT, from section 3.14.2.1: busy, shutting down, session taken over, rate, quota, administration.
_OWN_TROUBLE = {0x89, 0x8B, 0x8E, 0x96, 0x97, 0x98}
_ADVICE = {0x84: " Set 'version' to '3.1.1'."} | dict.fromkeys((0x86, 0x87), " Check 'username' and 'password'.")


_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}


class BrokerAddress(NamedTuple):
    """The place to connect to, with its variables read."""

    host: str
    port: int
    has_tls: bool
    path: str | None
    """Of a WebSocket, with any query. None for plain MQTT."""


class MqttBroker(Options):
    """The options that say how to reach a broker."""

    host: Host | None = None
    """The broker's name or address. Give this, or `url`."""
    port: Port | None = None
    """Its port. 1883 unless set, or 8883 with TLS."""
    url: Address | None = None
    """The broker over WebSocket, as ``wss://HOST/mqtt`` or ``ws://``. It may also be ``mqtts://`` or ``mqtt://``."""
    username: str | None = None
    """Who to log in as."""
    password: SecretStr | None = None
    """The password. Write it as ``${NAME}``."""
    tls: BrokerTls = None
    """Use TLS: true, or the files of a private CA and of a client certificate. With false, a password is sent bare."""
    version: Annotated[Literal["5", "3.1.1"], BeforeValidator(str)] = "5"
    """The protocol's version. A 3.1.1 broker cannot say that it has refused a message."""

    @field_validator("host", mode="before")
    @classmethod
    def _is_no_url(cls, host: Any) -> Any:
        if "://" in str(host):
            raise Error("it should be a name or an address alone, and not a URL. Give a URL as 'url'.")
        return host

    @model_validator(mode="after")
    def _names_one_broker(self) -> Self:
        if bool(self.host) == bool(self.url) or (self.url and self.port):
            raise Error("give 'host' and perhaps 'port', or else 'url'.")
        if self.host and self.password:
            check_password_is_private(self.host, self.tls)
        if self.url and not VARIABLE.search(as_written(self.url)):
            self.address()
        return self

    @property
    def place(self) -> str:
        """The host and the port, as written, or the URL without its query, which may be a signature."""
        return shown_address(self.url).partition("?")[0] if self.url else f"{self.host}:{self._port}"

    def address(self) -> BrokerAddress:
        """Return where to connect, with any variable read now."""
        if self.url:
            with about("url"):
                return self._address_in(revealed_text(self.url))
        host = host_name(self.host or "")
        if self.password:
            check_password_is_private(host, self.tls)
        return BrokerAddress(host, port_number(self._port), bool(self.tls), None)

    def _address_in(self, text: str) -> BrokerAddress:
        try:
            url = URL(text)
            host, port = host_name(url.raw_host or ""), url.explicit_port or _PORTS[url.scheme]
        except (ValueError, KeyError):
            raise Error("it should begin with wss://, ws://, mqtts:// or mqtt://, and a host.") from None
        has_tls, is_websocket = url.scheme in ("wss", "mqtts"), url.scheme.startswith("ws")
        if url.user or url.password:
            raise Error("a login goes in 'username' and 'password'.")
        if not is_websocket and url.raw_path_qs != "/":
            raise Error("only a WebSocket has a path. A topic has an option of its own.")
        if self.tls is not None and bool(self.tls) != has_tls:
            raise Error(f"{url.scheme}:// is {'with' if has_tls else 'without'} TLS, and 'tls' says otherwise.")
        if self.password and not has_tls and self.tls is None and not is_loopback(host):
            advice = f"Use {url.scheme}s://, or set tls to false if that is meant."
            raise Error(f"the password would reach {host} unencrypted. {advice}")
        return BrokerAddress(host, port, has_tls, url.raw_path_qs if is_websocket else None)

    @property
    def _port(self) -> int | str:
        return self.port or (8883 if self.tls else 1883)


def new_client_id() -> str:
    """Return an id that every broker must take: 23 letters and digits at most."""
    return f"geostreamz{secrets.token_hex(6)}"


class MqttLink:
    """One connection to a broker. It stops reading while too many messages are held, so the broker keeps the rest."""

    def __init__(self, broker: MqttBroker, client_id: str, *, lasting: bool) -> None:
        self.paho = paho = needed("paho.mqtt.client", "mqtt")
        self.is_modern, self._address = broker.version == "5", broker.address()
        self.client = client = paho.Client(
            paho.CallbackAPIVersion.VERSION2,
            client_id,
            clean_session=None if self.is_modern else not lasting,
            protocol=paho.MQTTv5 if self.is_modern else paho.MQTTv311,
            transport="websockets" if self._address.path else "tcp",
            reconnect_on_failure=False,
            manual_ack=True,
        )
        self.has_session = False
        """Whether the broker remembered this client."""
        self.limits: Any = None
        """The properties of the broker's CONNACK."""
        self.answers: dict[int, Any] = {}
        """The broker's reason codes, by the id of the packet that they answer."""
        self.messages: list[Any] = []
        self.failure: LinkError | None = None
        self.is_brokers_own_trouble = False
        """Whether the broker hung up for a reason that no one message is to blame for."""
        self._broker, self._loop, self._changed = broker, asyncio.get_running_loop(), asyncio.Event()
        self._held_bytes = self._packets = 0
        self._timer: asyncio.TimerHandle | None = None
        client.max_inflight_messages = 0  # paho ignores the broker's own limit, so the writer keeps to that
        client.connect_timeout = SECONDS_TO_ANSWER / 2
        client.on_connect, client.on_disconnect, client.on_message = self._on_connect, self._on_end, self._on_message
        client.on_publish = client.on_subscribe = self._on_answer
        if self._address.path:
            client.ws_set_options(self._address.path)
        if broker.username or broker.password:
            client.username_pw_set(revealed(broker.username or ""), broker.password and revealed(broker.password))
        if self._address.has_tls:
            client.tls_set_context(client_context(broker.tls or None))

    @property
    def is_open(self) -> bool:
        """Whether anything can still be sent."""
        return self.client.on_socket_close is not None and bool(self.client.socket())

    async def until(self, condition: Callable[[], object], timeout: float | None = SECONDS_TO_ANSWER) -> None:
        """Wait for something to be so, or raise why it never will be."""
        try:
            async with asyncio.timeout(timeout):
                while not condition():
                    if self.failure:
                        raise self.failure
                    self._changed.clear()
                    await self._changed.wait()
        except TimeoutError as error:
            raise LinkError.of(error, self._broker.place) from None

    def take_messages(self) -> list[Any]:
        """Return the messages that have come, and make room for more."""
        messages, was_full = self.messages, self.is_full()
        self.messages, self._held_bytes = [], 0
        if was_full and self.client.socket():
            self._listen()
        return messages

    async def _open(self, session_seconds: int) -> None:
        client, options = self.client, {}
        if self.is_modern:
            asked = self.paho.Properties(self.paho.PacketTypes.CONNECT)
            asked.SessionExpiryInterval, asked.ReceiveMaximum = session_seconds, _MOST_UNACKNOWLEDGED
            options = {"clean_start": not session_seconds, "properties": asked}
        host, port, _, path = self._address
        try:
            await asyncio.to_thread(client.connect, host, port, _KEEPALIVE_SECONDS, **options)
        except self.paho.WebsocketConnectionError:
            advice = "Check the URL's scheme, port and path, which is often /mqtt."
            raise LinkError(f"{self._broker.place} did not accept a WebSocket for MQTT. {advice}") from None
        except OSError as error:
            raise LinkError.of(error, self._broker.place) from None
        if not (connection := client.socket()):
            raise self._closed()
        with socket.socket(fileno=socket.dup(connection.fileno())) as plain:  # paho's WebSocket has no setsockopt
            plain.setblocking(False)
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if path:
            connection.send = partial(_send_frame, connection.send)
        client.on_socket_register_write = lambda _, __, sock: self._loop.add_writer(sock, client.loop_write)
        client.on_socket_unregister_write = lambda _, __, sock: self._loop.remove_writer(sock)
        client.on_socket_close = lambda _, __, sock: self._loop.remove_reader(sock)
        self._listen()
        self._keep_alive()
        await self.until(lambda: self.limits is not None)

    def _close(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._timer and (sock := self.client.socket()):
            self.client.disconnect()
            self.client.loop_write()
            if self.client.socket():  # the broker has stopped reading
                self._loop.remove_reader(sock)
                self._loop.remove_writer(sock)
                sock.close()
        client = self.client  # paho would call these again when it is collected
        client.on_socket_close = client.on_socket_register_write = client.on_socket_unregister_write = None

    def is_full(self) -> bool:
        """Tell whether it has stopped reading."""
        return len(self.messages) >= MOST_HELD or self._held_bytes >= _MOST_HELD_BYTES

    def _listen(self) -> None:
        self._loop.add_reader(self.client.socket(), self._read)
        self._loop.call_soon(self._read)

    def _read(self) -> None:
        enough = self._packets + _PACKETS_AT_ONCE
        while (sock := self.client.socket()) and not self.failure:
            if self.is_full():
                self._loop.remove_reader(sock)
                return
            before = self._packets
            try:
                self.client.loop_read()
            except Exception as error:  # noqa: BLE001 - paho raises all kinds for a packet that it cannot read
                self._loop.remove_reader(sock)
                self._fail(LinkError(f"{self._broker.place} sent something that is not MQTT ({describe(error)})."))
            # What TLS has already taken from the socket would never wake us.
            is_buffered = self._address.has_tls and self.client.socket() and sock.pending()
            if not is_buffered and not before < self._packets < enough:
                return

    def _keep_alive(self) -> None:
        self._timer = self._loop.call_later(1, self._keep_alive)
        if not self.is_full():  # the answer to a ping would go unread
            self.client.loop_misc()

    def _fail(self, error: LinkError) -> None:
        self.failure = self.failure or error
        self._changed.set()

    def _closed(self, why: str = "") -> LinkError:
        options = "'url'" if self._broker.url else "'port', 'tls'"
        advice = f" Check {options} and 'version'." if self.limits is None else ""
        return LinkError(f"{self._broker.place} closed the connection{why}.{advice}")

    def _on_connect(self, _: Any, __: Any, flags: Any, reason: Any, properties: Any) -> None:
        if reason.is_failure:
            text = f"{self._broker.place} refused the connection: {reason}.{_ADVICE.get(reason.value, '')}"
            self._fail(LinkError(text, passing=reason.value in _PASSING))
        else:
            self.has_session, self.limits = flags.session_present, properties
            self._changed.set()

    def _on_end(self, _: Any, __: Any, flags: Any, reason: Any, properties: Any) -> None:
        self.is_brokers_own_trouble = reason.value in _OWN_TROUBLE
        self._fail(self._closed(f": {reason}" if flags.is_disconnect_packet_from_server and reason.value else ""))

    def _on_message(self, _: Any, __: Any, message: Any) -> None:
        self.messages.append(message)
        self._held_bytes, self._packets = self._held_bytes + len(message.payload), self._packets + 1
        self._changed.set()

    def _on_answer(self, _: Any, __: Any, packet_id: int, reason: Any, properties: Any) -> None:
        self.answers[packet_id], self._packets = reason, self._packets + 1
        self._changed.set()


def _send_frame(send: Callable[[bytes], int], packet: bytes) -> int:
    """paho's WebSocket gives 0 while a frame is partly sent, at which its client would drop the packet."""
    if sent := send(packet):
        return sent
    raise BlockingIOError


@asynccontextmanager
async def connected(broker: MqttBroker, client_id: str, session_seconds: int = 0) -> AsyncIterator[MqttLink]:
    """Log in. With `session_seconds`, the broker keeps our messages for that long after the connection ends."""
    link = MqttLink(broker, client_id, lasting=bool(session_seconds))
    try:
        await link._open(session_seconds)
        yield link
    finally:
        link._close()
