"""Reads a broker's messages, and adds what their envelopes say, such as the topic, as fields."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import RawChunk, RawColumns
from geostreamz.formats.decode.files import KEPT_OF_LONG_RECORD, LONGEST_RECORD, TOO_LONG, shown
from geostreamz.formats.format import Format


class MessageEnvelope(NamedTuple):
    """A message, or the reject that stands for one, and a value for each added field."""

    body: bytes | RawChunk
    labels: tuple[str | None, ...] = ()


def with_labels(definition: Definition, *fields: str | None) -> Definition:
    """Return the definition with a text field for each of these names that it lacks."""
    added = {name: "string" for name in fields if name and name not in definition and name not in definition.as_read}
    return definition.with_fields(added) if added else definition


class EnvelopeDecoder:
    """A decoder of a broker's messages. Neighbours with the same labels are decoded together."""

    def __init__(self, format: Format, fields: Sequence[str]) -> None:
        self._decoder, self._fields = format.decoder(), fields
        self._last: tuple[Definition | None, Definition | None] = None, None

    def open(self, envelopes: Iterable[MessageEnvelope], definition: Definition | None) -> list[RawChunk]:
        """Return the records of messages, in order."""
        chunks: list[RawChunk] = []
        for labels, run in groupby(
            map(_bounded, envelopes), lambda envelope: isinstance(envelope.body, bytes) and envelope.labels
        ):
            bodies = [envelope.body for envelope in run]
            chunks += [body for body in bodies if isinstance(body, RawChunk)]
            if labels is not False:
                messages = [body for body in bodies if isinstance(body, bytes)]
                decoded = self._decoder.messages(messages, self._inner(definition))
                chunks += [self._labelled(chunk, labels, definition) for chunk in decoded] if labels else decoded
        return chunks

    def _inner(self, definition: Definition | None) -> Definition | None:
        """Return the definition of what a message itself holds."""
        if definition is None or not self._fields:
            return definition
        read = definition.as_read
        last = self._last  # the service's thread calls this too
        if read is not last[0]:
            names = [name for name in read.fields if name not in self._fields]
            last = self._last = read, read.keeping(names) if names else read
        return last[1]

    def _labelled(self, chunk: RawChunk, labels: Sequence[str | None], definition: Definition | None) -> RawChunk:
        def reading(read: Definition | None) -> Iterator[RawColumns]:
            raw = chunk.raw(self._inner(read))
            added = {name: [label] * len(raw.positions) for name, label in zip(self._fields, labels, strict=True)}
            unknown = [name for name in raw.unknown if name not in added]
            yield replace(raw, columns={**raw.columns, **added}, unknown=unknown)

        return RawChunk(reading, definition, str)


def _bounded(envelope: MessageEnvelope) -> MessageEnvelope:
    if isinstance(envelope.body, bytes) and len(envelope.body) > LONGEST_RECORD:
        return MessageEnvelope(RawChunk.refusing(shown(envelope.body[:KEPT_OF_LONG_RECORD]), TOO_LONG))
    return envelope
