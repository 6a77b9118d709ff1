"""Finds where one XML document ends and the next begins on a stream."""

import re

from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import RawChunk
from geostreamz.formats.decode.files import KEPT_OF_LONG_RECORD, LONGEST_RECORD, shown
from geostreamz.formats.format import CUT_OFF, Decoder, Format

_SECTION = rb"!\[CDATA\[|!--|!DOCTYPE"
_MARK = re.compile(rb"""<(?:%b)|<(?!%b)(/?)([^\s<>/]*+)(?:[^<>"']++|"[^"<]*+"|'[^'<]*+')*+>""" % (_SECTION, _SECTION))
_CLOSINGS = {b"<![CDATA[": b"]]>", b"<!--": b"-->"}


class XmlDecoder(Decoder):
    """A decoder that ends a document with its root, or if it is cut off, at the next declaration or such root."""

    def __init__(self, format: Format) -> None:
        super().__init__(format)
        self._at = 0
        self._begun, self._root, self._closing = False, b"", b""

    def stream(self, chunk: bytes, definition: Definition | None) -> list[RawChunk]:
        self._rest += chunk
        documents: list[bytes] = []
        # No document ends without this mark, and a long tag would be searched anew for each chunk.
        while b">" in chunk and self._step(documents):
            pass
        chunks = self.messages(documents, definition)
        if len(self._rest) > LONGEST_RECORD:
            end = self._rest[-KEPT_OF_LONG_RECORD:]
            chunks += [] if self._skipping else [self._too_long()]
            self._rest, self._at, self._closing = end, 0, b""
        return chunks

    def _step(self, documents: list[bytes]) -> bool:
        """Pass one tag, comment or section, if a whole one has come."""
        if self._closing:
            end = self._rest.find(self._closing, self._at)
            self._at = max(self._at, len(self._rest) - 2) if end < 0 else end + 3
            self._closing = self._closing if end < 0 else b""
            return end >= 0
        if not (mark := _MARK.search(self._rest, self._at)):
            last = self._rest.rfind(b"<", self._at)
            self._at = len(self._rest) if last < 0 else last
            return False
        tag, closes, name, self._at = bytes(mark[0]), bool(mark[1]), bytes(mark[2] or b"!"), mark.end()
        self._closing = _CLOSINGS.get(tag, b"")
        opens = not closes and not name.startswith((b"?", b"!"))
        anew = name == b"?xml" or (opens and name == self._root)
        if anew or (not self._begun and not closes and not self._closing):
            self._cut(mark.start(), documents)
            self._begun = True
        self._root = self._root or (name if opens else b"")
        if name == self._root and (closes or tag.endswith(b"/>")):
            self._cut(self._at, documents)
        return True

    def _cut(self, end: int, documents: list[bytes]) -> None:
        text = bytes(self._rest[:end]).strip()
        is_comment = not self._begun and text.startswith(b"<!--") and text.endswith(b"-->")
        documents += [] if self._skipping or is_comment else [text]
        del self._rest[:end]
        self._at, self._begun, self._root, self._skipping = self._at - end, False, b"", False

    def end(self, definition: Definition | None, *, cut: bool = False) -> list[RawChunk]:
        documents: list[bytes] = []
        self._cut(len(self._rest), documents)
        self._at, self._closing = 0, b""
        if cut:
            return [RawChunk.refusing(shown(text), CUT_OFF) for text in documents if text]
        return self.messages(documents, definition)
