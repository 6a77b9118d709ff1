"""XML documents on a connection."""

from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import RawChunk
from geostreamz.formats.decode.files import TOO_LONG, shown
from geostreamz.formats.format import CUT_OFF, Decoder, Format
from geostreamz.formats.xml.splitting import DocumentSplitter


class XmlDecoder(Decoder):
    """A decoder for which each document on a stream is a message."""

    def __init__(self, format: Format) -> None:
        super().__init__(format)
        self._splitter = DocumentSplitter()

    def stream(self, chunk: bytes, definition: Definition | None) -> list[RawChunk]:
        documents, too_long = self._splitter.take(chunk)
        chunks = self.messages(documents, definition)
        return [*chunks, RawChunk.refusing(shown(too_long), TOO_LONG)] if too_long else chunks

    def end(self, definition: Definition | None, *, cut: bool = False) -> list[RawChunk]:
        if cut:
            return [RawChunk.refusing(shown(text), CUT_OFF) for text in self._splitter.end()]
        return self.messages(self._splitter.end(), definition)
