"""The places in a JSON document where its records could be."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from geostreamz.formats.decode.chunks import SAMPLE_SIZE
from geostreamz.formats.decode.files import opened
from geostreamz.formats.json_text.document import Document

_MOST_PLACES = 200
_DEEPEST = 16


class RecordPath(NamedTuple):
    """An object, or an array of objects, that the `records` of `Json` can name."""

    keys: tuple[str, ...]
    """The keys that lead to it. The document itself has none."""
    records: int | None
    """How many objects the array holds, up to 10,000. None for an object."""


def record_paths(path: Path, encoding: str) -> list[RecordPath]:
    """Return the places in the order of the file, each object before its members.

    The search ends at the first array of 10,000 items, so that it does not read a large file to its end.
    """
    found = []
    with opened(path, encoding) as source:
        for place in _places(Document(source, path.name), ()):
            found.append(place)
            if len(found) == _MOST_PLACES or place.records == SAMPLE_SIZE:
                break
    return found


def _places(document: Document, keys: tuple[str, ...]) -> Iterator[RecordPath]:
    if document.peek() == "{" and len(keys) < _DEEPEST:
        yield RecordPath(keys, None)
        for key in document.members():
            if key and "." not in key:
                yield from _places(document, (*keys, key))
            else:  # `records` has no way to spell it
                document.skip()
    elif document.peek() == "[":
        count = 0
        for value, _ in document.items():
            count += isinstance(value, dict)
            if count == SAMPLE_SIZE:
                break
        if count:
            yield RecordPath(keys, count)
    else:
        document.skip()
