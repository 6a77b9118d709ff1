"""Definitions that any service sent through the API can name."""

from pathlib import Path
from typing import Any

from geostreamz.contracts.description import Description
from geostreamz.events.combined import CombinedDefinition
from geostreamz.events.definition import Definition
from geostreamz.server.state.store import RecordStore
from geostreamz.server.state.vetting import read_document


class ServerDefinitions:
    """The server's definitions, as a service file would hold them."""

    def __init__(self, folder: Path) -> None:
        self._store = RecordStore(folder, "definitions")
        self.plain: dict[str, dict[str, Any]] = self._store.read()
        """Copy it before going over it."""

    def put(self, name: str, text: str) -> bool:
        """Check and keep a definition, and tell whether it is new."""
        with self._store.changing(name):
            plain = Definition(**read_document(text) | {"name": name}).to_plain()
            self._store.write(name, plain)
            new, self.plain[name] = name not in self.plain, plain
        return new

    def remove(self, name: str) -> None:
        """Drop a definition."""
        with self._store.changing(name):
            self._store.remove(name)
            self.plain.pop(name, None)


def definitions_in(description: Description) -> dict[str, Definition]:
    """Return the definitions that a description's elements name."""
    values = [
        option for logical in description.values() for option in (logical.definition, *dict(logical.element).values())
    ]
    found = (
        member for value in values for member in (value.members if isinstance(value, CombinedDefinition) else [value])
    )
    return {definition.name: definition for definition in found if isinstance(definition, Definition)}
