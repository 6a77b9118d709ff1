"""Lines and small messages of JSON to records: with Arrow while they are alike, and with Python where they are not."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from geostreamz.events.columns import MOST_NESTING, is_too_deep
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import RawChunk, RawColumns
from geostreamz.formats.decode.files import (
    KEPT_OF_LONG_RECORD,
    NOT_TEXT,
    TOO_LONG,
    longest_feature,
    shown,
)
from geostreamz.formats.decode.parts import Record
from geostreamz.formats.decode.records import raw_records
from geostreamz.formats.format import Decoder, Format
from geostreamz.formats.json_text.columns import all_at_once, schema_for
from geostreamz.messages import Error

TOO_DEEP = f"the record is nested more than {MOST_NESTING} deep."
_UNDECODED = re.compile("[\udc80-\udcff]")
_LINES_STUDIED = (8, 200)  # a few lines mostly show the types, and each post or poll has a decoder of its own
_LEAST_FOR_ARROW = 8192  # bytes. Python reads less sooner than Arrow can be told the types.


def decode_record(text: str) -> Record:
    """Decode one record. Bytes that were not UTF-8 are in `text` as surrogate escapes."""
    if len(text) > longest_feature.get():
        return Error(TOO_LONG), _printable(text[:KEPT_OF_LONG_RECORD])
    try:
        return checked(json.loads(text), text)
    except RecursionError:
        return Error(TOO_DEEP), _printable(text)
    except ValueError as error:
        if _UNDECODED.search(text):
            return Error(NOT_TEXT), _printable(text)
        why = (
            f"{error.msg.lower()}, at character {error.pos + 1}"
            if isinstance(error, json.JSONDecodeError)
            else "a number is too long"
        )
        return Error(f"the record is not valid JSON: {why}."), text


def decode_line(line: bytes) -> Record:
    """Decode one record from UTF-8."""
    return decode_record(line.decode(errors="surrogateescape"))


def is_json_lines(text: bytes) -> bool:
    """Tell JSON Lines, whichever of them are broken, from one document over several lines, whole or cut off."""
    lines = [line.rstrip() for line in text[: 2**18].splitlines() if line.strip()]
    if len(lines) < 2 or not any(line.startswith((b"{", b"[")) and len(line) > 1 for line in lines):
        return len(text) > 2**18 and b'}\n{"' in text.replace(b"\r", b"")
    # No document has two values with nothing between them.
    if any(one.endswith((b"}", b"]")) and other.startswith((b'{"', b"[")) for one, other in pairwise(lines)):
        return not {b"{", b"["} & set(lines)
    whole = (decode_line(line)[0] for line in lines[:100] if line.startswith(b"{"))
    opens = lines[0].endswith((b"[", b"{", b",", b":")) or lines[0].startswith(b"[")
    return not opens and any(isinstance(value, dict) for value in whole)


def _printable(text: str) -> str:
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def checked(value: Any, text: str) -> Record:
    """Return a decoded record, unless its text is not UTF-8 or is nested too deep."""
    if not text.isascii() and _UNDECODED.search(text):
        return Error(NOT_TEXT), _printable(text)
    if text.count("[") + text.count("{") > MOST_NESTING and is_too_deep(text):
        return Error(TOO_DEEP), text
    return value, text


def _line_records(piece: bytes, definition: Definition | None) -> Iterable[Record]:
    """Return the record of a line, or those of a message, which may also be one record over several lines."""
    whole = decode_line(piece.rstrip(b"\r\n"))
    if isinstance(whole[0], Error) and is_json_lines(piece):
        return map(decode_line, filter(bytes.strip, piece.splitlines()))
    return [whole]


class JsonDecoder(Decoder):
    """A decoder that reads many lines or small messages as one chunk, and remembers the types that Arrow needs.

    `records` decodes one line or message, and `flat` says that an object on a line is itself the record.
    A message that holds the bytes `apart` is read as a document.
    """

    def __init__(
        self,
        format: Format,
        records: Callable[[bytes, Definition | None], Iterable[Record]] = _line_records,
        *,
        flat: bool = True,
        apart: bytes | None = None,
    ) -> None:
        super().__init__(format)
        self._records, self._flat, self._apart = records, flat, apart
        self._known: tuple[Definition | None, pa.Schema | None] = None, None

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
            raw = self.raw(block, definition, messages=messages)
            if messages and not raw.message_sizes and len(raw.positions) > len(messages):  # a record on each line
                sizes = [message.strip().count(b"\n") + 1 for message in messages[:-1] if message.strip()]
                raw = replace(raw, message_sizes=[*sizes, len(raw.positions) - sum(sizes)])
            yield raw

        return [RawChunk(reading, wanted, partial(shown, block))] if block.strip() else []

    def raw(
        self, block: bytes, definition: Definition | None, first: int = 1, messages: Sequence[bytes] | None = None
    ) -> RawColumns:
        """Return the records of a block of lines, or of the block that `messages` make, numbered from `first`."""
        quick = definition if self._flat and len(block) > _LEAST_FOR_ARROW else None
        if quick:
            for schema in filter(None, self._likely_types(block, quick)):
                if raw := all_at_once(block, schema, quick, first):
                    return raw
        values, texts, sizes = self._decoded(messages or block.splitlines(), definition)
        if quick:
            self._learn(values, quick)
        raw = raw_records(values, definition, np.arange(first, first + len(values)), texts)
        return replace(raw, message_sizes=sizes) if max(sizes, default=0) > 1 else raw

    def _likely_types(self, block: bytes, definition: Definition) -> Iterator[pa.Schema | None]:
        learnt_for, schema = self._known
        if learnt_for is definition:
            yield schema
            return
        for count in _LINES_STUDIED:
            start = block[: block.rfind(b"\n", 0, 2**16) + 1].split(b"\n", count)[:count]
            yield self._learn(self._decoded(start, definition)[0], definition)

    def _decoded(self, pieces: Sequence[bytes], read: Definition | None) -> tuple[list[Any], list[str], list[int]]:
        """Return the value and the text of each record, and how many records each piece has."""
        found = [list(self._records(piece, read)) for piece in pieces if piece.strip()]
        records = list(chain.from_iterable(found))
        return [value for value, _ in records], [text for _, text in records], list(map(len, found))

    def _learn(self, values: list[Any], definition: Definition) -> pa.Schema | None:
        self._known = definition, (schema := schema_for(values, definition))
        return schema
