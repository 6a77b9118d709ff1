"""What the formats of tracking apps share: small messages, which may be HTTP requests that expect a set answer."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple

from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import RawChunk
from geostreamz.formats.decode.files import ByteSource, Readable
from geostreamz.formats.decode.parts import Record
from geostreamz.formats.fixed_format import FixedFormat
from geostreamz.formats.format import Decoder
from geostreamz.formats.json_text.document import Document


class AppRequest(NamedTuple):
    """The parts of an HTTP request that an app may put its report or its name in."""

    body: bytes
    query: str
    """As it was sent, with its escapes."""
    headers: Mapping[str, str]
    user: str | None
    """The name that it gave for Basic authentication."""


class AppFormat(FixedFormat):
    """A format that a tracking app sends."""

    answer: ClassVar[str]
    """The body with which the app expects a request to be answered."""

    def decoder(self) -> Decoder:
        return _AppDecoder(self)

    @abstractmethod
    def in_request(self, request: AppRequest) -> list[Record]:
        """Return the records of an HTTP request."""


def json_values(source: ByteSource, path: Readable) -> Iterator[Record]:
    """Yield one value after another, and for an array its items."""
    document = Document(source, path.name)
    while start := document.peek():
        if start not in "[{":
            raise document.broken(f"expected '[' or '{{', but found {start!r}.")
        yield from document.items() if start == "[" else [document.value()]


class _AppDecoder(Decoder):
    """A decoder that reads the messages which have come as one chunk."""

    format: AppFormat

    def whole(self, messages: Sequence[bytes], definition: Definition | None) -> list[RawChunk]:
        return self.format.as_chunks(list(map(self.format.found_in, messages)), definition)
