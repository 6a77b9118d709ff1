"""Decoders that read many small JSON messages as one lot."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import RawChunk, RawColumns
from geostreamz.formats.decode.files import shown
from geostreamz.formats.decode.parts import Record
from geostreamz.formats.format import Decoder, Format, document
from geostreamz.formats.json_text.columns import LineReader
from geostreamz.formats.json_text.document import decode_line

_BARE = re.compile(rb"\s*+\{[^\r\n]*+\s*+")


class JsonDecoder(Decoder):
    """`reader` reads all but the messages that hold `apart`, each of which is a document."""

    def __init__(self, format: Format, reader: LineReader, apart: bytes | None = None) -> None:
        super().__init__(format)
        self._reader, self._apart = reader, apart

    def whole(self, messages: Sequence[bytes], definition: Definition | None) -> list[RawChunk]:
        block = b"\n".join([message.strip() for message in messages])
        if not (apart := self._apart) or apart not in block:
            return self._together(block, messages, definition)
        chunks = []
        for is_apart, group in groupby(messages, lambda message: apart in message):
            some = list(group)
            chunks += super().whole(some, definition) if is_apart else self.whole(some, definition)
        return chunks

    def lines(self, block: bytes, definition: Definition | None) -> list[RawChunk]:
        if self._apart and self._apart in block:
            return super().lines(block, definition)
        return self._together(block.strip(), None, definition)

    def _together(self, block: bytes, messages: Sequence[bytes] | None, wanted: Definition | None) -> list[RawChunk]:
        """With no `messages`, each line of the block is one."""

        def reading(definition: Definition | None) -> Iterator[RawColumns]:
            raw = self._reader.raw(block, lambda: messages or block.splitlines(), definition)
            if messages and not raw.message_sizes and len(raw.positions) > len(messages):  # a record on each line
                sizes = [message.strip().count(b"\n") + 1 for message in messages[:-1] if message.strip()]
                raw = replace(raw, message_sizes=[*sizes, len(raw.positions) - sum(sizes)])
            yield raw

        return [RawChunk(reading, wanted, partial(shown, block))] if block.strip() else []


class FeatureDecoder(Decoder):
    """`raw` puts decoded features into columns. A message that is not one bare feature is a document."""

    def __init__(self, format: Format, raw: Callable[[Sequence[Record], Definition | None], RawColumns]) -> None:
        super().__init__(format)
        self._raw = raw

    def whole(self, messages: Sequence[bytes], definition: Definition | None) -> list[RawChunk]:
        chunks = []
        # RFC 8142 puts a record separator before each feature.
        for are_bare, group in groupby((message.lstrip(b"\x1e") for message in messages if message.strip()), _is_bare):
            some = list(group)
            if are_bare:
                chunks.append(RawChunk(partial(self._read, some), definition, partial(_shown_together, some)))
            else:
                chunks += [document(self.format, message, definition) for message in some]
        return chunks

    def _read(self, messages: Sequence[bytes], definition: Definition | None) -> Iterator[RawColumns]:
        yield self._raw([decode_line(message.strip()) for message in messages], definition)


def _shown_together(messages: Sequence[bytes]) -> str:
    return shown(b"\n".join(messages))


def _is_bare(message: bytes) -> bool:
    return bool(_BARE.fullmatch(message)) and b'"features"' not in message and b'"crs"' not in message
