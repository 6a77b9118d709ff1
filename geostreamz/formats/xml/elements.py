"""XML to elements, one record at a time, however large the document that holds them."""

from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from xml.parsers import expat

from geostreamz.events.columns import MOST_NESTING
from geostreamz.formats.decode.files import LONGEST_RECORD, TOO_LONG, ByteSource, shown
from geostreamz.formats.xml.splitting import DocumentSplitter
from geostreamz.messages import Error

_MOST_ELEMENTS = 100_000  # in one record
_MOST_KEPT = 200  # values of an element that holds records
_FED_AT_ONCE = 2**16
_SCHEMA_HINTS = "http://www.w3.org/2001/XMLSchema-instance "


@dataclass(slots=True)
class XmlElement:
    """An element, under its name without any prefix."""

    name: str
    namespace: str
    prefix: str
    attributes: dict[str, str]
    number: int
    """Its place among the children of its parent that have its name, from 1."""
    children: list["XmlElement"] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    """The text within it, that of its children too."""
    has_own_text: bool = False
    counts: Counter[str] | None = None

    @property
    def text(self) -> str | None:
        """Its text without the spaces round it, unless it holds other elements only."""
        return "".join(self.texts).strip() if self.has_own_text else None

    def find(self, *names: str) -> "XmlElement | None":
        """Return the child with the first of these names that any has."""
        return next((child for name in names for child in self.children if child.name == name), None)


Found = tuple[XmlElement, tuple[XmlElement, ...]]
"""A record's element, and those round it from the root on. Those have only the plain children that came before."""


IsRecord = Callable[[Sequence[XmlElement]], bool]
"""Given the open elements, the newest last."""


def elements(source: ByteSource, name: str, is_record: IsRecord) -> Iterator[tuple[Found, str]]:
    """Yield each record of one document with its text."""
    if (yield from _in_first_document(source, name, is_record)):
        raise Error(f"{name} is not valid XML: something follows its root element.")


def elements_of_log(source: ByteSource, name: str, is_record: IsRecord) -> Iterator[tuple[Found | Error, str]]:
    """Do as `elements` for one document or several. One after the first that is broken gives one error."""
    if rest := (yield from _in_first_document(source, name, is_record)):
        splitter = DocumentSplitter()
        for block in chain([rest], iter(partial(source.stream.read, _FED_AT_ONCE), b"")):
            documents, too_long = splitter.take(block)
            yield from _in_documents(documents, is_record)
            yield from [(Error(TOO_LONG), shown(too_long))] if too_long else ()
        yield from _in_documents(splitter.end(), is_record)


def _in_first_document(source: ByteSource, name: str, is_record: IsRecord) -> Generator[tuple[Found, str], None, bytes]:
    """Yield its records, and return any bytes after it that have been read."""
    parser, block = _ElementParser(name, is_record), source.stream.read(_FED_AT_ONCE).lstrip(b" \t\r\n")
    if not block:
        raise Error(f"{name} is empty.")
    while True:
        try:
            rest = parser.feed(block)
        except Error:
            yield from parser.found
            raise
        yield from parser.found
        if rest or not block:
            return rest
        parser.found, block = [], source.stream.read(_FED_AT_ONCE)


def _in_documents(documents: Sequence[bytes], is_record: IsRecord) -> Iterator[tuple[Found | Error, str]]:
    for document in documents:
        parser, failure = _ElementParser("the document", is_record), None
        try:
            parser.feed(document)
            parser.feed(b"")
        except Error as error:
            failure = error
        yield from parser.found
        if failure:
            yield failure, shown(document)


class _ElementParser:
    """A streaming parser that builds the elements of each record, and keeps little else."""

    def __init__(self, name: str, is_record: IsRecord) -> None:
        self.found: list[tuple[Found, str]] = []
        self._name, self._is_record = name, is_record
        self._open: list[XmlElement] = []
        self._has_ended = False
        self._depth = self._size = 0  # of the record that is open
        self._bytes, self._passed, self._mark = bytearray(), 0, 0
        self._parser = parser = expat.ParserCreate(namespace_separator=" ")
        parser.namespace_prefixes = parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler, parser.StartDoctypeDeclHandler = self._text, self._doctype

    def feed(self, block: bytes) -> bytes:
        """Take the next bytes, or none at the end. Return those that follow the document, if it has ended."""
        del self._bytes[: self._mark - self._passed]
        self._passed = self._mark
        self._bytes += block
        if len(self._bytes) > LONGEST_RECORD:
            raise Error(f"{self._name} has a record longer than {LONGEST_RECORD // 2**20} MB.")
        try:
            self._parser.Parse(block, not block)
        except Error:
            raise
        except (expat.ExpatError, ValueError, LookupError) as error:  # the last two are for an odd encoding
            if self._has_ended and (rest := self._bytes[self._parser.ErrorByteIndex - self._passed :]):
                return bytes(rest)
            raise Error(f"{self._name} is not valid XML: {error}.") from None
        return b""

    def _doctype(self, *_: object) -> None:
        raise Error(f"{self._name} has a DOCTYPE, which is refused: its entities could read files or fill memory.")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if len(self._open) == MOST_NESTING:
            raise Error(f"{self._name} is nested more than {MOST_NESTING} deep.")
        namespace, name, prefix = _parts(tag)
        named = {_parts(key)[1]: value for key, value in attributes.items() if not key.startswith(_SCHEMA_HINTS)}
        if len(named) < len(attributes):
            named = _told_apart(attributes)
        self._open.append(XmlElement(name, namespace, prefix, named, 1 if self._depth else self._number(name)))
        if self._depth:
            self._size += 1
            if self._size > _MOST_ELEMENTS:
                raise Error(f"{self._name} has a record of more than {_MOST_ELEMENTS:,} elements.")
            return
        self._mark = self._parser.CurrentByteIndex
        if self._is_record(self._open):
            self._depth, self._size = len(self._open), 0

    def _number(self, name: str) -> int:
        if not self._open:
            return 1
        counts = self._open[-1].counts = self._open[-1].counts or Counter()
        if len(counts) < _MOST_KEPT or name in counts:
            counts[name] += 1
        return counts[name]

    def _text(self, text: str) -> None:
        element = self._open[-1]
        if self._depth or not element.counts:
            element.has_own_text |= not text.isspace()
            element.texts.append(text)

    def _end(self, tag: str) -> None:
        element = self._open.pop()
        self._has_ended = not self._open
        if len(self._open) + 1 == self._depth:
            start, end = self._mark - self._passed, self._parser.CurrentByteIndex - self._passed
            if element.children or element.texts or self._bytes[end - 2 : end] != b"/>":
                end = self._bytes.find(b">", end) + 1
            self.found.append(((element, tuple(self._open)), self._bytes[start:end].decode(errors="backslashreplace")))
            self._depth, self._mark = 0, self._parser.CurrentByteIndex
        elif self._depth:
            self._open[-1].children.append(element)
            self._open[-1].texts.append("".join(element.texts))
        elif self._open and not element.counts and element.number == 1 and len(self._open[-1].children) < _MOST_KEPT:
            # A record that waits to be handed on must not see what came after it.
            self._open[-1] = replace(self._open[-1], children=[*self._open[-1].children, element])


def _told_apart(attributes: dict[str, str]) -> dict[str, str]:
    """Return attributes by name. Where two namespaces share a name, a prefix tells them apart."""
    kept = [(*_parts(key)[1:], value) for key, value in attributes.items() if not key.startswith(_SCHEMA_HINTS)]
    counts = Counter(name for name, _, _ in kept)
    return {f"{prefix}:{name}" if prefix and counts[name] > 1 else name: value for name, prefix, value in kept}


def _parts(tag: str) -> tuple[str, str, str]:
    """Return the namespace, the name and the prefix, from the way that expat joins them."""
    parts = tag.split(" ")
    return ("", tag, "") if len(parts) == 1 else (parts[0], parts[1], "".join(parts[2:]))
