"""What the conversion of any element has to hand."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from geostreamz.contracts.description import Kind
from geostreamz.events.definition import Definition
from geostreamz.messages import Error
from geostreamz.tools.importers.geoevent.credentials import Credentials
from geostreamz.tools.importers.geoevent.definitions import ExportedDefinitions
from geostreamz.tools.importers.geoevent.export import Sections, Settings
from geostreamz.tools.importers.geoevent.expressions.operands import Operands
from geostreamz.tools.importers.geoevent.fences import ExportedFences
from geostreamz.tools.importers.geoevent.service_file import Entry, ServiceFile, TypedFlow
from geostreamz.tools.importers.geoevent.tables import ExportedTables

FIRST_WEB_PORT = 6180
"""GeoEvent serves all its endpoints on this port. Here each has a port of its own, from this one up."""


class SharedSections(NamedTuple):
    """The parts of an export that its services have in common."""

    sections: Sections
    definitions: ExportedDefinitions
    fences: ExportedFences
    tables: ExportedTables
    credentials: Credentials
    web_ports: dict[str, int]
    """The port of each endpoint so far."""
    listeners: dict[tuple[bool, int], str]
    """The first service to listen on each port, by UDP or not."""
    kafka_groups: dict[str, str]
    """The first service to read as each consumer group."""


@dataclass
class ElementConversion:
    """The conversion of one element, into one entry or several."""

    shared: SharedSections
    file: ServiceFile
    kind: Kind
    label: str
    """What GeoEvent calls the element."""
    name: str
    notes: list[str] = field(default_factory=list)
    """How the result differs."""
    entries: list[str] = field(default_factory=list)
    one_of_several: bool = False
    """Whether events of several definitions reach it. It is then converted for each."""

    def next_name(self, purpose: str = "") -> str:
        """Return a name for another entry. The first has the element's own."""
        self.entries.append(self.file.names.take(f"{self.name} {purpose}") if self.entries else self.name)
        return self.entries[-1]

    def step(self, entry: Entry, source: TypedFlow, called: str | None = None, purpose: str = "") -> TypedFlow:
        """Add a step. Its events' definition is `called` something new, or else as before."""
        return self.file.add("step", self.next_name(purpose), entry, source, called or source.called)

    def redefined(self, source: TypedFlow, target: Definition, fields: Mapping[str, str] | None = None) -> TypedFlow:
        """Add a step that gives the events other roles, tags or field names, unless they have those."""
        if not (events := source.definition) or events.is_like(target):
            return source
        entry = {"type": "map_fields", **({"fields": fields} if fields else {}), "to": target}
        return self.step(entry, source, purpose="fields")

    def other_geometry(self, name: str, source: TypedFlow) -> str | None:
        """Return the field that a name or a tag stands for, or None if that is the geometry with the role."""
        if name in ("", "GEOMETRY"):
            return None
        operands, events = self.operands(source), source.definition
        if operands[name].kind not in ("geometry", "unknown"):
            raise Error(f"its field {name} is no geometry.")
        return None if events and events.geometry == operands.field(name) else operands.field(name)

    def operands(self, source: TypedFlow) -> Operands:
        """Return what the names in a condition or an expression stand for."""
        return Operands(source.definition, self.shared.definitions)

    def web_port(self) -> int:
        """Return a port that no other endpoint of the export has."""
        ports = self.shared.web_ports
        return ports.setdefault(f"{self.kind} {self.label}", FIRST_WEB_PORT + len(ports))

    def note_listener(self, entry: Entry) -> None:
        """If an input or an output listens, say who can reach it, and what else wants its port."""
        if "port" not in entry or "host" in entry:
            return
        is_udp = entry["type"] == "udp"
        way = "allow_anyone" if is_udp else "a token"
        self.notes.append(f"It listens on port {entry['port']} for this machine alone. For others, set host and {way}.")
        if (first := self.shared.listeners.setdefault((is_udp, entry["port"]), self.file.name)) != self.file.name:
            self.notes.append(f"The service {first} has that port too. To run both, change one.")

    def failures(self) -> Iterator[str]:
        """Yield why each of its entries is not converted, if it is not."""
        return (self.file.failures[name] for name in self.entries if name in self.file.failures)


def known_definition(source: TypedFlow, wanted: str) -> Definition:
    """Return the definition of some events, without which the importer cannot tell what is `wanted`."""
    if not (definition := source.definition):
        raise Error(f"it follows an element that was not converted, so the importer cannot tell {wanted}.")
    return definition


def spare_name(name: str, events: Definition | None) -> str:
    """Return `name`, or if the events have such a field a name for the value that is to replace it."""
    names = (f"{name}_{number}" if number > 1 else name for number in count(1))
    return next(spare for spare in names if not events or spare not in events)


Converter = tuple[Callable[[Settings, TypedFlow, ElementConversion], TypedFlow | None], str]
"""What adds the steps for a processor, and the settings that it accounts for. None says that no event passes."""
