"""Definitions that any service sent through the API can name."""

from pathlib import Path
from typing import Any

from geostreamz.contracts.description import Description
from geostreamz.events.combined import CombinedDefinition
from geostreamz.events.definition import Definition
from geostreamz.server.state.store import Shelf
from geostreamz.server.state.vetting import read_document


class Definitions:
    """The server's definitions, as a service file would hold them."""

    def __init__(self, folder: Path) -> None:
        self._shelf = Shelf(folder, "definitions")
        self.plain: dict[str, dict[str, Any]] = self._shelf.read()
        """Copy it before going over it."""

    def put(self, name: str, text: str) -> bool:
        """Check and keep a definition, and tell whether it is new."""
        with self._shelf.changing(name):
            plain = Definition(**read_document(text) | {"name": name}).to_plain()
            self._shelf.write(name, plain)
            new, self.plain[name] = name not in self.plain, plain
        return new

    def remove(self, name: str) -> None:
        """Drop a definition."""
        with self._shelf.changing(name):
            self._shelf.remove(name)
            self.plain.pop(name, None)


def definitions_in(description: Description) -> dict[str, Definition]:
    """Return the definitions that a description's elements name."""
    values = [
        each for logical in description.values() for each in (logical.definition, *dict(logical.element).values())
    ]
    found = (each for value in values for each in (value.members if isinstance(value, CombinedDefinition) else [value]))
    return {each.name: each for each in found if isinstance(each, Definition)}
