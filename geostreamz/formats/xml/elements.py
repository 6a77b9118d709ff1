"""XML to elements, one record at a time, however large the document that holds them."""

from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import chain
from typing import Any
from xml.parsers import expat
from xml.sax.saxutils import quoteattr

from geostreamz.events.columns import MOST_NESTING
from geostreamz.formats.decode.chunks import RawColumns
from geostreamz.formats.decode.files import LONGEST_RECORD, TOO_LONG, ByteSource, shown
from geostreamz.formats.xml.runs import ElementRun
from geostreamz.formats.xml.splitting import DocumentSplitter
from geostreamz.messages import Error

_MOST_ELEMENTS = 100_000  # in one record
_MOST_KEPT = 200  # values of an element that holds records
FED_AT_ONCE = 2**16
LEAST_RUN, LONGEST_RUN = 2**14, 2**21  # bytes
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


InBulk = Callable[[list[Found], ElementRun], RawColumns | None]
"""Reads a run of records, given the element of each of its shapes."""


def elements(source: ByteSource, name: str, is_record: IsRecord) -> Iterator[tuple[Found, str]]:
    """Yield each record of one document with its text."""
    if (yield from _in_first_document(source, name, is_record)):
        raise Error(f"{name} is not valid XML: something follows its root element.")


def elements_of_log(source: ByteSource, name: str, is_record: IsRecord, in_bulk: InBulk | None = None) -> Iterator[Any]:
    """Do as `elements` for one document or several. One after the first that is broken gives one error.

    What `in_bulk` makes of a long run of records is yielded in their place.
    """
    if rest := (yield from _in_first_document(source, name, is_record, in_bulk)):
        splitter = DocumentSplitter()
        for block in chain([rest], iter(partial(source.stream.read, FED_AT_ONCE), b"")):
            documents, too_long = splitter.take(block)
            yield from _in_documents(documents, is_record)
            yield from [(Error(TOO_LONG), shown(too_long))] if too_long else ()
        yield from _in_documents(splitter.end(), is_record)


def _in_first_document(
    source: ByteSource, name: str, is_record: IsRecord, in_bulk: InBulk | None = None
) -> Generator[Any, None, bytes]:
    """Yield its records, and return any bytes after it that have been read."""
    parser, block = _ElementParser(name, is_record), source.stream.read(FED_AT_ONCE).lstrip(b" \t\r\n")
    if not block:
        raise Error(f"{name} is empty.")
    at = next_try = 0
    while True:
        if at == len(block):
            block, at, next_try = source.stream.read(LONGEST_RUN if in_bulk else FED_AT_ONCE), 0, 0
        stop = min(at + FED_AT_ONCE, len(block) if at >= next_try else next_try)
        if in_bulk and parser.tags and at >= next_try:
            if parser.is_after_record:
                end = _place_of(parser.tags[1], block, at, len(block))
                if end - at > LEAST_RUN and (skipped := parser.skip_run(block[at:end], in_bulk)):
                    yield skipped[0]
                    at += skipped[1]
                    if len(block) - at < LEAST_RUN:
                        block, at, next_try = block[at:] + source.stream.read(LONGEST_RUN), 0, 0
                    continue
                next_try = min(end + 1, at + LONGEST_RUN // 8, len(block))
                stop = min(stop, next_try)
            else:
                stop = _place_of(parser.tags[0], block, at + 1, stop)
        try:
            rest = parser.feed(block[at:stop])
        except Error:
            yield from parser.found
            raise
        yield from parser.found
        if rest or not block:
            return bytes(rest + block[stop:])
        parser.found, at = [], stop


def _place_of(tag: bytes, block: bytes, start: int, stop: int) -> int:
    return stop if (found := block.find(tag, start, stop)) < 0 else found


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
        self._last_record: XmlElement | None = None
        self._record_end = -1
        self._namespaces: list[tuple[str | None, str | None]] = []
        self._is_utf8 = True
        self._open: list[XmlElement] = []
        self._has_ended = False
        self._depth = self._size = 0  # of the record that is open
        self._bytes, self._passed, self._mark = bytearray(), 0, 0
        self._parser = parser = expat.ParserCreate(namespace_separator=" ")
        parser.namespace_prefixes = parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler, parser.StartDoctypeDeclHandler = self._text, self._doctype
        parser.XmlDeclHandler = self._declaration
        parser.StartNamespaceDeclHandler = lambda prefix, name: self._namespaces.append((prefix, name))
        parser.EndNamespaceDeclHandler = lambda prefix: self._namespaces.pop()

    @property
    def tags(self) -> tuple[bytes, bytes] | None:
        """The start of the tag that opened the last record, and the tag that closes the element that is open."""
        if not (self._last_record and self._open):
            return None
        record, parent = (f"{one.prefix}:{one.name}".lstrip(":") for one in (self._last_record, self._open[-1]))
        return f"<{record}".encode(), f"</{parent}>".encode()

    @property
    def is_after_record(self) -> bool:
        """Whether all that it has been fed since a record is space."""
        return self._record_end >= self._passed and not self._bytes[self._record_end - self._passed :].strip()

    def skip_run(self, block: bytes, in_bulk: InBulk) -> tuple[RawColumns, int] | None:
        """Take a run of records from the start of the next bytes. Return what `in_bulk` made of it, and its size."""
        last, begins_plainly = self._last_record, block.lstrip().startswith(b"<")
        run = ElementRun.at_start_of(block) if begins_plainly and (self._is_utf8 or block.isascii()) else None
        if not (run and last and (shapes := self._parsed(run.shapes))):
            return None
        if not all(shape.name == last.name and self._is_record([*self._open, shape]) for shape in shapes):
            return None
        if not (raw := in_bulk([(shape, tuple(self._open)) for shape in shapes], run)):
            return None
        if (counts := self._open[-1].counts) and last.name in counts:
            counts[last.name] += len(run.starts)
        # Space in its place keeps the line and the column of any later fault.
        self._mark = self._record_end = self._passed + len(self._bytes)
        self.feed(b"\n" * run.block.count(b"\n") + b" " * len(run.block.rpartition(b"\n")[2].decode()))
        self._mark = self._record_end = self._passed + len(self._bytes)
        return raw, len(run.block)

    def _parsed(self, shapes: list[bytes]) -> list[XmlElement]:
        """Return elements as they would be parsed here, or none if any is at fault."""
        depth, spaces = len(self._open), dict(self._namespaces).items()
        declared = "".join(f" xmlns{f':{prefix}' if prefix else ''}={quoteattr(name or '')}" for prefix, name in spaces)
        parser = _ElementParser(self._name, lambda open_now: len(open_now) > depth)
        with suppress(Error):
            parser.feed(f"<w{declared}>".encode() + b"<w>" * (depth - 1) + b"".join(shapes) + b"</w>" * depth)
            parser.feed(b"")
            return [element for (element, _), _ in parser.found] if len(parser.found) == len(shapes) else []
        return []

    def _declaration(self, version: str, encoding: str | None, standalone: int) -> None:
        self._is_utf8 = (encoding or "utf-8").lower() == "utf-8"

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
        named = _told_apart(attributes) if attributes and " " in "".join(attributes) else attributes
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
            self._last_record, self._record_end = element, end + self._passed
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


@lru_cache(maxsize=1024)
def _parts(tag: str) -> tuple[str, str, str]:
    """Return the namespace, the name and the prefix, from the way that expat joins them."""
    parts = tag.split(" ")
    return ("", tag, "") if len(parts) == 1 else (parts[0], parts[1], "".join(parts[2:]))
