"""Turns the messages or the bytes of one connection into records."""

import codecs
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import Payload, RawChunk, as_message
from geostreamz.formats.decode.files import KEPT_OF_LONG_RECORD, LONGEST_RECORD, TOO_LONG, shown

if TYPE_CHECKING:
    from geostreamz.formats.format import Format

CUT_OFF = "the connection ended in the middle of this record."


class Decoder:
    """Reads each message as a document of its own. On a stream, each line is a message.

    A format whose records are lines, or that remembers something from one message to the next, has a subclass.
    No method raises for bad data: that becomes a reject.
    """

    def __init__(self, format: "Format") -> None:
        self.format = format.in_utf8()
        self._encoding = getattr(format, "encoding", "utf-8")
        self._text = codecs.getincrementaldecoder(self._encoding)("surrogateescape")
        self._rest = bytearray()
        self._skipping = False

    def messages(self, messages: Sequence[bytes], definition: Definition | None) -> list[RawChunk]:
        """Return the records of whole messages, in order. A blank one has none."""
        if self._encoding != "utf-8":
            messages = [self._in_utf8(message, whole=True) for message in messages]
        return self.whole([message.removeprefix(codecs.BOM_UTF8) for message in messages], definition)

    def whole(self, messages: Sequence[bytes], definition: Definition | None) -> list[RawChunk]:
        """Do the work of `messages`, once they are UTF-8."""
        return [document(self.format, message, definition) for message in messages if message.strip()]

    def lines(self, block: bytes, definition: Definition | None) -> list[RawChunk]:
        """Return the records of whole lines of a stream, in UTF-8."""
        return self.whole(block.splitlines(), definition)

    def _in_utf8(self, data: bytes, *, whole: bool) -> bytes:
        try:
            text = data.decode(self._encoding, "surrogateescape") if whole else self._text.decode(data)
        except UnicodeError:
            self._text.reset()
            text = data.decode("ascii", "surrogateescape") + "\udcff"  # which its reader will refuse
        return text.encode(errors="surrogatepass")

    def stream(self, chunk: bytes, definition: Definition | None) -> list[RawChunk]:
        """Take the next bytes of a stream, and return the records of the lines that they complete."""
        chunk = chunk if self._encoding == "utf-8" else self._in_utf8(chunk, whole=False)
        if self._skipping:
            ends = [at for at in (chunk.find(b"\n"), chunk.find(b"\r")) if at >= 0]
            chunk, self._skipping = chunk[min(ends, default=len(chunk)) :], not ends
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
        chunks = self.lines((bytes(self._rest) + chunk[:end]).removeprefix(codecs.BOM_UTF8), definition) if end else []
        self._rest[0 if end else len(self._rest) :] = chunk[end:]
        if len(self._rest) > LONGEST_RECORD:
            chunks.append(RawChunk.refusing(shown(bytes(self._rest[:KEPT_OF_LONG_RECORD])), TOO_LONG))
            self._rest, self._skipping = bytearray(), True
        return chunks

    def end(self, definition: Definition | None, *, cut: bool = False) -> list[RawChunk]:
        """Return what is left when the stream closes. If it was `cut` off, a last part of a line is a reject."""
        rest, self._rest = bytes(self._rest).removeprefix(codecs.BOM_UTF8), bytearray()
        if cut and rest.strip():
            return [RawChunk.refusing(shown(rest), CUT_OFF)]
        return self.lines(rest + b"\n", definition)


class BinaryDecoder(Decoder):
    """For a format that does not mark where a document ends: all that a connection sends is one."""

    def messages(self, messages: Sequence[bytes], definition: Definition | None) -> list[RawChunk]:
        return [document(self.format, message, definition) for message in messages if message]

    def stream(self, chunk: bytes, definition: Definition | None) -> list[RawChunk]:
        self._rest += b"" if self._skipping else chunk
        if len(self._rest) <= LONGEST_RECORD:
            return []
        start, self._rest, self._skipping = bytes(self._rest[:KEPT_OF_LONG_RECORD]), bytearray(), True
        return [RawChunk.refusing(shown(start), TOO_LONG)]

    def end(self, definition: Definition | None, *, cut: bool = False) -> list[RawChunk]:
        rest, self._rest = bytes(self._rest), bytearray()
        return [RawChunk.refusing(shown(rest), CUT_OFF)] if cut and rest else self.messages([rest], definition)


def document(format: "Format", data: bytes, definition: Definition | None, name: str = "the message") -> RawChunk:
    """Return the records of one whole document, read as a file would be."""
    return as_message(
        [RawChunk(partial(format.scan, Payload(data, name)), definition, partial(shown, data))], definition
    )
