"""Take records from UDP datagrams."""

import asyncio
import contextlib
import socket
from functools import lru_cache
from itertools import groupby
from typing import Literal

from geostreamz.connectors.base.connector import Connector, Reception
from geostreamz.connectors.net.listeners import Port, PortOptions
from geostreamz.formats.decode.chunks import RawChunk
from geostreamz.formats.json.lines import JsonLines
from geostreamz.formats.registry import AnyFormat

_LONGEST_DATAGRAM = 65_535
_BUFFER = 8 << 20
_MOST_AT_ONCE = 2_000
_SENDERS_REMEMBERED = 1_000


class Udp(Connector, PortOptions):
    """An input that listens for datagrams, each with one record or several."""

    type: Literal["udp"] = "udp"
    port: Port
    """The port to listen on."""
    format: AnyFormat = JsonLines()
    """The format of a datagram."""

    @property
    def claims(self) -> frozenset[str]:
        return frozenset({f"udp {self.port}"})

    async def begin(self, reception: Reception) -> None:
        port = reception.exits.enter_context(self.bound(self.port, socket.SOCK_DGRAM))
        port.setblocking(False)
        with contextlib.suppress(OSError):  # some systems refuse a size that others cut down
            port.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER)
        reception.exits.callback(asyncio.create_task(self._read(port, reception)).cancel)
        reception.connected()

    async def _read(self, port: socket.socket, reception: Reception) -> None:
        # A format may remember a header, or the first part of a sentence, which belong to one sender.
        decoder_of = lru_cache(_SENDERS_REMEMBERED)(self.format.decoder_for)
        while True:
            datagrams = [await asyncio.get_running_loop().sock_recvfrom(port, _LONGEST_DATAGRAM)]
            with contextlib.suppress(BlockingIOError):
                while len(datagrams) < _MOST_AT_ONCE:
                    datagrams.append(port.recvfrom(_LONGEST_DATAGRAM))
            if reception.has_room():
                for sender, run in groupby(datagrams, lambda datagram: datagram[1][0]):
                    reception.deliver(decoder_of(sender).messages([data for data, _ in run], reception.definition))
            else:
                await _count_lost(port, len(datagrams), reception)
            await asyncio.sleep(0)


async def _count_lost(port: socket.socket, lost: int, reception: Reception) -> None:
    """A sender cannot be made to wait. Left to the system, its datagrams would be dropped without a word."""
    reason = "the service was too far behind, and UDP cannot make a sender wait."
    reception.notify(f"datagrams are being lost: {reason}")
    try:
        while not reception.has_room():
            reception.deliver([])
            await asyncio.sleep(0.01)
            with contextlib.suppress(BlockingIOError):
                for _ in range(10 * _MOST_AT_ONCE):
                    port.recv(_LONGEST_DATAGRAM)
                    lost += 1
    finally:
        reception.enqueue([RawChunk.refusing(f"{lost} datagrams", reason)])
