"""Converts GeoEvent definitions and their tags."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.formats.xml.elements import XmlElement
from geostreamz.messages import Error, about
from geostreamz.tools.importers.geoevent.export import Sections, below
from geostreamz.tools.importers.geoevent.names import UniqueNames
from geostreamz.tools.importers.geoevent.report import Outcome

_ROLES = {"TRACK_ID": "track_id", "TIME_START": "time", "GEOMETRY": "geometry"}


class ExportedDefinitions:
    """The definitions of an export."""

    def __init__(self, sections: Sections) -> None:
        self.files: dict[str, Definition] = {}
        self.by_name: dict[str, Definition] = {}
        self.by_guid: dict[str, Definition] = {}
        self.guessed: set[str] = set()
        """The names of those that GeoEvent made from an input's first event."""
        self.outcomes: list[Outcome] = []
        self._file_names = UniqueNames()
        for entry in sections["geoEventDefinitions"]:
            self._add(entry)
        used = {*_ROLES, *(tag for definition in self.files.values() for tag in _tags(definition.fields))}
        for name in (child.text or "" for tag in sections["tags"] for child in below(tag, "name")):
            notes = [] if name in used else ["No field has it, and a tag exists here only on a field."]
            self.outcomes.append(Outcome.of("tag", name, notes=notes))

    def __getitem__(self, name: str) -> Definition:
        if name not in self.by_name:
            raise Error(f"the export has no usable definition {name!r}. Export again, with the definitions.")
        return self.by_name[name]

    def field_called(self, name: str) -> Field | None:
        """Return the field that a name or a tag stands for, if all definitions that have one agree on its type."""
        found = {
            field.label: field
            for definition in self.by_name.values()
            for other, field in definition.fields.items()
            if name in (other, *field.tags) or (name in _ROLES and getattr(definition, _ROLES[name]) == other)
        }
        return found.popitem()[1] if len(found) == 1 else None

    def _add(self, entry: XmlElement) -> None:
        name, notes = entry.attributes.get("name", ""), list[str]()
        try:
            definition = with_roles(Definition(name, fields=_fields(entry, notes)), notes)
        except Error as error:
            self.outcomes.append(Outcome.of("definition", name, failure=str(error)))
            return
        if self.by_name.setdefault(name, definition) != definition:
            notes.append("An earlier definition has the same name, and is the one that the name stands for.")
        if entry.attributes.get("owner", "").startswith("auto-generated"):
            self.guessed.add(name)
        file = f"definitions/{self._file_names.take(name)}.json"
        self.files[file] = self.by_guid[entry.attributes.get("guid", file)] = definition
        self.outcomes.append(Outcome.of("definition", name, file, notes))


def with_roles(definition: Definition, notes: list[str]) -> Definition:
    """Turn the tags that are roles here into roles."""
    for name, field in definition.fields.items():
        for tag in (tag for tag in field.tags if tag in _ROLES):
            untagged = definition[name].copy(tags=[given for given in definition[name].tags if given != tag])
            try:
                definition = definition.with_fields({name: untagged}).copy(**{_ROLES[tag]: name})
            except Error:
                notes.append(f"{tag} is a plain tag on {name}, since a {field.label} cannot play that role.")
    return definition


def _fields(owner: XmlElement, notes: list[str]) -> dict[str, Field]:
    fields = {}
    for entry in below(owner, "fieldDefinitions", "fieldDefinition"):
        name = entry.attributes.get("name", "")
        if name in fields:
            raise Error(f"two of its fields are called {name!r}.")
        options: dict[str, Any] = {
            "type": entry.attributes.get("type", "").lower(),
            "many": entry.attributes.get("cardinality", "").lower() == "many",
            "tags": [tag.text for tag in below(entry, "fieldDefinitionTag", "name") if tag.text],
        }
        with about(f"field {name}"):
            if options["type"] == "group" and (members := _fields(entry, notes)):
                options["fields"] = members
            elif options["type"] == "group":
                options["type"] = "string"
                notes.append(f"The group {name} has no members, so it holds JSON text.")
            fields[name] = Field(**options)
    return fields


def _tags(fields: Mapping[str, Field]) -> Iterator[str]:
    for field in fields.values():
        yield from field.tags
        yield from _tags(field.fields or {})


def distinct(definitions: Iterable[Definition | None]) -> list[Definition]:
    """Return the first definition of each name."""
    found: dict[str, Definition] = {}
    for definition in filter(None, definitions):
        found.setdefault(definition.name, definition)
    return list(found.values())
