"""A service file in the making. Each entry is built as it is added, which gives the definitions that flow on."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from geostreamz.contracts.description import Kind
from geostreamz.contracts.element import IN
from geostreamz.contracts.output import Output
from geostreamz.events.combined import CombinedDefinition
from geostreamz.events.definition import Definition
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.messages import Error
from geostreamz.service.files.loading import KINDS, UNCONVERTED, VERSION
from geostreamz.service.files.yaml_file import to_yaml
from geostreamz.service.model.building import build
from geostreamz.service.model.element_types import model_for
from geostreamz.service.model.lineage import Node, Outlet
from geostreamz.service.model.planner import definition_at, merged
from geostreamz.tools.importers.geoevent.fences import FenceEntry
from geostreamz.tools.importers.geoevent.names import UniqueNames

Entry = dict[str, Any]
"""An element's keys in a service file, with definitions and fences in the place of their names."""


class TypedFlow(NamedTuple):
    """The events of one GeoEvent definition, at one place in a service."""

    links: tuple[str, ...]
    called: str | None = None
    """GeoEvent's name for their definition, if it is known."""
    outlets: tuple[Outlet, ...] = ()
    """There are none after an element that was not converted."""

    @property
    def definition(self) -> Definition | None:
        """Their definition here, if it is known."""
        found = [definition_at(outlet.node.physical, outlet.port) for outlet in self.outlets]
        return merged(found) if found else None

    @classmethod
    def of_all(cls, streams: Sequence["TypedFlow"]) -> "TypedFlow":
        """Return several as one."""
        outlets = [outlet for stream in streams for outlet in stream.outlets] * all(
            stream.outlets for stream in streams
        )
        names = {stream.called for stream in streams}
        links = dict.fromkeys(link for stream in streams for link in stream.links)
        return cls(tuple(links), names.pop() if len(names) == 1 else None, tuple(dict.fromkeys(outlets)))


class ServiceFile:
    """The entries of one service."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.failures: dict[str, str] = {}
        """Why each entry that is marked as unconverted is."""
        self.names = UniqueNames()
        self._keys = UniqueNames()
        self._definitions: dict[str, Definition] = {}
        self._fences: dict[str, Entry] = {}
        self._entries: dict[Kind, dict[str, Entry]] = {kind: {} for kind in KINDS}

    @property
    def watched(self) -> list[str]:
        """The folders that its inputs watch."""
        return [entry["path"] for entry in self._entries["input"].values() if entry.get("type") == "folder"]

    def add_input(self, name: str, entry: Entry, definitions: Sequence[Definition]) -> list[TypedFlow]:
        """Add an input, and return a stream for each of its definitions."""
        keys = [self._key(definition) for definition in definitions]
        self._entries["input"][name] = entry | ({"definition": keys if keys[1:] else keys[0]} if keys else {})
        node = self._built("input", name, entry, None, definitions)
        if len(definitions) < 2:
            return [TypedFlow((name,), definitions[0].name if definitions else None, _outlets(node))]
        return [
            TypedFlow((f"{name}.{definition.name}",), definition.name, _outlets(node, definition.name))
            for definition in definitions
        ]

    def add(self, kind: Kind, name: str, entry: Entry, source: TypedFlow, called: str | None = None) -> TypedFlow:
        """Add a step or an output. One that does not build is marked as unconverted."""
        written = {key: entry[key] for key in ("type", UNCONVERTED) if key in entry}
        if source.links:
            written["from"] = list(source.links) if source.links[1:] else source.links[0]
        self._entries[kind][name] = written | {key: self._written(value) for key, value in entry.items()}
        node = self._built(kind, name, entry, source, ())
        if (fences := entry.get("fences")) and UNCONVERTED in fences.entry and name not in self.failures:
            self._mark(kind, name, f"it needs the geofences {fences.name}: {fences.entry[UNCONVERTED]}")
        return TypedFlow((name,), called, _outlets(node))

    def text(self) -> str:
        """Return the file."""
        definitions = {
            key: ({"name": definition.name} if definition.name != key else {}) | definition.to_plain()
            for key, definition in self._definitions.items()
        }
        sections = {"definitions": definitions, "geofences": self._fences}
        sections |= {f"{kind}s": entries for kind, entries in self._entries.items()}
        return to_yaml(
            {"version": VERSION, "name": self.name} | {key: section for key, section in sections.items() if section}
        )

    def _built(
        self, kind: Kind, name: str, entry: Entry, source: TypedFlow | None, definitions: Sequence[Definition]
    ) -> Node | None:
        if UNCONVERTED in entry:
            self.failures[name] = entry[UNCONVERTED]
            return None
        options: Entry = {key: Geofences() if isinstance(value, FenceEntry) else value for key, value in entry.items()}
        try:
            element = model_for(kind, entry["type"])(**options)
            if source and not source.outlets:
                return None
            sources: Mapping[str, tuple[Outlet, ...]] = {IN: source.outlets} if source else {}
            definition = CombinedDefinition.of(definitions) if definitions[1:] else next(iter(definitions), None)
            node = build(element, name, sources, definition)
            if isinstance(element, Output):
                element.check_flow(node.physical.incoming[IN], node.physical.upstream)
        except Error as error:
            self._mark(kind, name, str(error))
            return None
        return node

    def _mark(self, kind: Kind, name: str, why: str) -> None:
        self.failures[name] = why
        self._entries[kind][name] = {UNCONVERTED: why, **self._entries[kind][name]}

    def _written(self, value: Any) -> Any:
        if isinstance(value, FenceEntry):
            self._fences[value.name] = value.entry
            return value.name
        return self._key(value) if isinstance(value, Definition) else value

    def _key(self, definition: Definition) -> str:
        for key, known in self._definitions.items():
            if known.name == definition.name and known.is_like(definition):
                return key
        self._definitions[key := self._keys.take(definition.name)] = definition
        return key


def _outlets(node: Node | None, port: str | None = None) -> tuple[Outlet, ...]:
    return (Outlet(node, port),) if node else ()
