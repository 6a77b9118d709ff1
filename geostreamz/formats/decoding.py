"""Turns the messages or the bytes of one connection into records."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from geostreamz.events.definition import Definition
from geostreamz.formats.files import KEPT_OF_LONG_RECORD, LONGEST_RECORD, TOO_LONG, shown
from geostreamz.formats.lots import Lot, Payload

if TYPE_CHECKING:
    from geostreamz.formats.format import Format


class Decoder:
    """Reads each message as a document of its own. On a stream, each line is a message.

    A format whose records are lines, or that remembers something from one message to the next, has a subclass.
    No method raises for bad data: that becomes a reject.
    """

    def __init__(self, format: "Format") -> None:
        self.format = format
        self._rest = bytearray()
        self._skipping = False

    def messages(self, messages: Sequence[bytes], definition: Definition | None) -> list[Lot]:
        """Return the records of whole messages, in order. A blank one has none."""
        return [document(self.format, message, definition) for message in messages if message.strip()]

    def lines(self, block: bytes, definition: Definition | None) -> list[Lot]:
        """Return the records of whole lines of a stream."""
        return self.messages(block.splitlines(), definition)

    def stream(self, chunk: bytes, definition: Definition | None) -> list[Lot]:
        """Take the next bytes of a stream, and return the records of the lines that they complete."""
        if self._skipping:
            ends = [at for at in (chunk.find(b"\n"), chunk.find(b"\r")) if at >= 0]
            chunk, self._skipping = chunk[min(ends, default=len(chunk)) :], not ends
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
        lots = self.lines(bytes(self._rest) + chunk[:end], definition) if end else []
        self._rest[0 if end else len(self._rest) :] = chunk[end:]
        if len(self._rest) > LONGEST_RECORD:
            lots.append(Lot.refusing(shown(bytes(self._rest[:KEPT_OF_LONG_RECORD])), TOO_LONG))
            self._rest, self._skipping = bytearray(), True
        return lots

    def end(self, definition: Definition | None, *, cut: bool = False) -> list[Lot]:
        """Return what is left when the stream closes. If it was `cut` off, a last part of a line is a reject."""
        rest, self._rest = bytes(self._rest), bytearray()
        if cut and rest.strip():
            return [Lot.refusing(shown(rest), "the connection ended in the middle of this record.")]
        return self.lines(rest + b"\n", definition)


class LineDecoder(Decoder):
    """For a format with a record on each line: many messages are read at once."""

    def messages(self, messages: Sequence[bytes], definition: Definition | None) -> list[Lot]:
        block = b"".join(message if message.endswith(b"\n") else message + b"\n" for message in messages)
        return self.lines(block, definition)

    def lines(self, block: bytes, definition: Definition | None) -> list[Lot]:
        return [document(self.format, block, definition)] if block.strip() else []


def document(format: "Format", data: bytes, definition: Definition | None, name: str = "the message") -> Lot:
    """Return the records of one whole document, read as a file would be."""
    return Lot(partial(format.scan, Payload(data, name)), definition, partial(shown, data))
