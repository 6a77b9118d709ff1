"""Send a UDP datagram for each event."""

import errno
import socket
from typing import Literal

import numpy as np

from geostreamz.connectors.base.writers import check_lines
from geostreamz.connectors.net.listeners import Host, Port, host_name, port_number
from geostreamz.contracts.link_errors import LinkError
from geostreamz.contracts.output import Sender, UpstreamInfo, Writer, WriterContext
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.events.problems import Problems
from geostreamz.formats.json.lines import JsonLines
from geostreamz.formats.registry import AnyFormat


class Udp(Sender):
    """An output that sends each event as one line in one datagram. Nothing says whether it arrives."""

    type: Literal["udp"] = "udp"
    port: Port
    """The port to send to."""
    host: Host = "127.0.0.1"
    """The name or address to send to, which may be a broadcast address."""
    format: AnyFormat = JsonLines()
    """The format of a datagram. CSV has no header."""

    @property
    def destination(self) -> str:
        return f"udp://{self.host}:{self.port}"

    def check(self, definition: Definition | None, upstream: UpstreamInfo) -> None:
        check_lines(self.format)

    def open(self, context: WriterContext) -> Writer:
        return UdpWriter(self)


class UdpWriter(Writer):
    """The writer of a UDP output."""

    def __init__(self, output: Udp) -> None:
        self._format, self._host, self._port = output.format, host_name(output.host), port_number(output.port)
        self._socket: socket.socket | None = None

    def connect(self) -> None:
        self.close(False)
        try:
            found = socket.getaddrinfo(self._host, self._port, type=socket.SOCK_DGRAM)
            # There is no answer to tell which address of a name is listened on, and most receivers use IPv4.
            family, *_, address = min(found, key=lambda candidate: candidate[0] != socket.AF_INET)
            self._address = address
            self._socket = socket.socket(family, socket.SOCK_DGRAM)
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        except OSError as error:
            raise LinkError.of(error, f"{self._host}:{self._port}") from None

    def write(self, batch: Batch) -> Problems:
        assert self._socket is not None
        too_long = np.zeros(len(batch), bool)
        for row, message in enumerate(self._format.as_messages(batch.data, batch.definition) if len(batch) else ()):
            try:
                self._socket.sendto(message + b"\n", self._address)
            except OSError as error:
                if error.errno != errno.EMSGSIZE:
                    raise LinkError.of(error, f"{self._host}:{self._port}") from None
                too_long[row] = True
        return Problems.where(too_long, "it is too long for a datagram, which holds about 65,000 bytes.")

    def close(self, complete: bool) -> None:
        if self._socket:
            self._socket.close()
