"""Finds where one XML document ends and the next begins, on a stream or in a log."""

import codecs
import re

from geostreamz.formats.decode.files import KEPT_OF_LONG_RECORD, LONGEST_RECORD

_SECTION = rb"!\[CDATA\[|!--|!DOCTYPE"
_MARK = re.compile(rb"""<(?:%b)|<(?!%b)(/?)([^\s<>/]*+)(?:[^<>"']++|"[^"<]*+"|'[^'<]*+')*+>""" % (_SECTION, _SECTION))
_CLOSINGS = {b"<![CDATA[": b"]]>", b"<!--": b"-->"}


class DocumentSplitter:
    """A splitter that ends a document with its root, or if it is cut off, at the next declaration or such root."""

    def __init__(self) -> None:
        self._rest, self._at, self._skipping = bytearray(), 0, False
        self._begun, self._root, self._closing = False, b"", b""

    def take(self, chunk: bytes) -> tuple[list[bytes], bytes]:
        """Return the documents that these bytes complete, and the start of any that has now grown too long."""
        self._rest += chunk
        documents: list[bytes] = []
        # No document ends without this mark, and a long tag would be searched anew for each chunk.
        while b">" in chunk and self._step(documents):
            pass
        if len(self._rest) <= LONGEST_RECORD:
            return documents, b""
        start = b"" if self._skipping else bytes(self._rest[:KEPT_OF_LONG_RECORD])
        self._rest, self._at, self._closing, self._skipping = self._rest[-KEPT_OF_LONG_RECORD:], 0, b"", True
        return documents, start

    def end(self) -> list[bytes]:
        """Return what is left, if anything is."""
        documents: list[bytes] = []
        self._cut(len(self._rest), documents)
        self._at, self._closing = 0, b""
        return documents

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
        documents += [] if self._skipping or is_comment or text in (b"", codecs.BOM_UTF8) else [text]
        del self._rest[:end]
        self._at, self._begun, self._root, self._skipping = self._at - end, False, b"", False
