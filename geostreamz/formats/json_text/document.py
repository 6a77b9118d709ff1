"""JSON text to Python records, one at a time, however large the document that holds them."""

import codecs
import json
import re
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar

import msgspec

from geostreamz.events.columns import MOST_NESTING
from geostreamz.formats.decode.files import ByteSource, Readable, longest_feature, opened
from geostreamz.formats.decode.parts import Record
from geostreamz.formats.json_text.lines import TOO_DEEP, checked, decode_record
from geostreamz.messages import Error

_MOST_OUTLINED = 2000  # members of one object
_DECODER = json.JSONDecoder()
_SPACE = re.compile(r"[ \t\r\n]*")
_STRING = r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"'
_TOKEN = re.compile(_STRING + r'|["\[\]{},]')
_FIRST_KEY = re.compile(r"\{[ \t\r\n]*" + _STRING)
_AFTER_OBJECT = re.compile(r"\}[ \t\r\n]*,(?=[ \t\r\n]*\Z)")
LEAST_RUN = 8192  # characters
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])
_Read = TypeVar("_Read")

Run = list[msgspec.Raw]
"""The texts of consecutive items of an array, each of which is JSON."""


class Document:
    """A JSON document, read from front to back."""

    def __init__(self, source: ByteSource, name: str) -> None:
        self._source, self.name, self._longest = source, name, longest_feature.get()
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._text, self._at, self._lines_before = "", 0, 0
        self._has_tried_run = False  # in this block
        if not self.peek():
            raise Error(f"{name} is empty.")

    def _more(self) -> bool:
        block = self._source.read()
        self._lines_before += self._text.count("\n", 0, self._at)
        self._text, self._at = self._text[self._at :] + self._decoder.decode(block, not block), 0
        self._has_tried_run = False
        return bool(block)

    def broken(self, why: str) -> Error:
        """Return the error for a document that cannot be read on from here."""
        line = self._lines_before + self._text.count("\n", 0, self._at) + 1
        return Error(f"{self.name} is not valid JSON at line {line:,}: {why}")

    def peek(self) -> str:
        """Return the next character that is not a space, or nothing at the end."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._more():
                return self._text[self._at : self._at + 1]

    def _take(self, expected: str) -> str:
        found = self.peek()
        if not found or found not in expected:
            instead = f"found {found!r}" if found else "the file ends"
            raise self.broken(f"expected {' or '.join(map(repr, expected))}, but {instead}.")
        self._at += 1
        return found

    def value(self) -> Record:
        """Read one value. If it is broken but its brackets match, reading can go on after it."""
        self.peek()
        try:
            value, end = _DECODER.raw_decode(self._text, self._at)
        except (ValueError, RecursionError):
            pass
        else:
            # Anything else may be a number that the end of the block has cut.
            if isinstance(value, dict | list | str) and end - self._at <= self._longest:
                text, self._at = self._text[self._at : end], end
                return checked(value, text)
        length = self._length()
        text = self._text[self._at : self._at + length]
        self._at += length
        return decode_record(text.rstrip())

    def _length(self) -> int:
        depth = seen = 0
        while True:
            for token in _TOKEN.finditer(self._text, self._at + seen):
                mark = token[0]
                if mark == '"':
                    if self._text.find("\n", token.end()) < 0:
                        break
                    raise self.broken("a quote is not closed.")
                if not depth and mark in (",", "]", "}"):
                    return token.start() - self._at
                depth += (mark in ("[", "{")) - (mark in ("]", "}"))
                seen = token.end() - self._at
                if not depth:
                    return seen
                if depth > 1000 * MOST_NESTING:
                    raise self.broken(TOO_DEEP)
            if len(self._text) - self._at > self._longest:
                raise Error(f"{self.name} has a record longer than {self._longest // 2**20} MB.")
            if not self._more():
                raise self.broken("the file ends within a record.")

    def items(self) -> Iterator[Record]:
        """Yield the values of the array that begins here."""
        return self.runs(None)

    def runs(self, read: Callable[[Run], _Read | None] | None) -> Iterator[Record | _Read]:
        """Do as `items`, but yield what `read` makes of a long run of objects, unless that is None."""
        self._take("[")
        is_first = not read  # which may be all that a caller wants
        while self.peek() != "]":
            (run, end), is_first = ([], 0) if is_first else self._run(), False
            some = read(run) if run and read else None
            if found := [some] if some is not None else _records_of(run):
                self._at = end
                yield from found
                self._more()
                continue
            yield self.value()
            if self._take(",]") == "]":
                return
        self._at += 1

    def _run(self) -> tuple[Run, int]:
        """Return the items before the block's last object that begins as the next does, and where their comma ends.

        That object is only a guess at an item, which is right if what comes before it is an array's content.
        """
        text, at = self._text, self._at
        if self._has_tried_run or not (opening := _FIRST_KEY.match(text, at)):
            return [], at
        self._has_tried_run, last = True, len(text)
        for _ in range(100):
            if (last := text.rfind(opening[0], at + LEAST_RUN, last)) < 0 or last - at > self._longest:
                break
            if comma := _AFTER_OBJECT.search(text, last - 200, last):
                with suppress(ValueError, RecursionError):
                    return _ITEMS.decode(f"[{text[at : comma.start()]}}}]".encode()), comma.end()
                break
        return [], at

    def members(self) -> Iterator[str]:
        """Yield the keys of the object that begins here. The caller reads the value after each."""
        self._take("{")
        while self.peek() != "}":
            key = self.value()[0] if self.peek() == '"' else None
            if not isinstance(key, str):
                raise self.broken("expected a name in double quotes.")
            self._take(":")
            yield key
            if self._take(",}") == "}":
                return
        self._at += 1

    def skip(self) -> None:
        """Pass over one value, which may be a long array."""
        for _ in self.runs(len) if self.peek() == "[" else [self.value()]:
            pass

    def outline(self, depth: int = 0) -> Any:
        """Read one value, but give an empty list for each array, however long, and None for what is broken."""
        if self.peek() == "{" and depth < MOST_NESTING:
            members = ((key, self.outline(depth + 1)) for key in self.members())
            kept = dict(islice(members, _MOST_OUTLINED))
            deque(members, 0)
            return kept
        if self.peek() == "[":
            self.skip()
            return []
        value = self.value()[0]
        return None if isinstance(value, Error) else value


def _records_of(run: Run) -> list[Any]:
    """Decode a run with one call, unless some item needs a closer look."""
    texts = [str(item, "utf-8") for item in run]
    try:
        values = json.loads(f"[{','.join(texts)}]") if run else []
    except (ValueError, RecursionError):
        return []
    records = zip(values, texts, strict=True)
    return [checked(*record) if len(record[1]) > MOST_NESTING else record for record in records]


class LookAhead:
    """A second reader of a file, for what a document says only after its records."""

    def __init__(self, path: Readable, encoding: str, read: Callable[[Document], Any]) -> None:
        self._values, self._passed = self._all(path, encoding, read), 0

    def _all(self, path: Readable, encoding: str, read: Callable[[Document], Any]) -> Generator[Any, None, None]:
        with opened(path, encoding) as source:
            document = Document(source, path.name)
            while document.peek():
                yield read(document)

    def at(self, number: int) -> Any:
        """Return what `read` makes of the document with this number, from 1. Numbers must rise."""
        skipped, self._passed = number - self._passed - 1, number
        return next(islice(self._values, skipped, None), None)

    def close(self) -> None:
        """Close the file."""
        self._values.close()
