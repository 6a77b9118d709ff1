"""Documents of JSON that hold one list of records, and say beside it when they were made."""

from collections.abc import Collection, Iterator
from typing import Any

from geostreamz.formats.decode.files import ByteSource
from geostreamz.formats.decode.parts import Record
from geostreamz.formats.json_text.document import Document
from geostreamz.messages import Error


def lists_in(source: ByteSource, name: str, paths: Collection[str]) -> Iterator[tuple[dict[str, Any], list[Record]]]:
    """Yield the members and the records of each document. The records are at one of the `paths`, joined by dots."""
    document = Document(source, name)
    while document.peek():
        members = _members(document, "", paths)
        if (path := next((path for path in paths if path in members), None)) is None:
            raise Error(f"{name} has no list under {' or '.join(map(repr, paths))}.")
        yield members, members[path]


def _members(document: Document, prefix: str, paths: Collection[str]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key in document.members():
        path = prefix + key
        if path in paths and document.peek() == "[":
            members[path] = list(document.items())
        elif document.peek() == "{" and any(other.startswith(f"{path}.") for other in paths):
            members |= _members(document, f"{path}.", paths)
        elif (value := document.value()[0]) is None and path in paths:  # feeds say null for an empty list
            members[path] = []
        elif path not in paths:
            members[path] = value
    return members
