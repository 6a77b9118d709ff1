"""Read a service file."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, get_args

from geostreamz.connectors.arcgis.fences import FenceLayer
from geostreamz.connectors.sql.fences import FenceQuery
from geostreamz.contracts.description import Kind, Link, in_order
from geostreamz.contracts.element import IN, Element
from geostreamz.contracts.input import Input
from geostreamz.contracts.output import Output
from geostreamz.contracts.step import Step
from geostreamz.events.combined import CombinedDefinition
from geostreamz.events.definition import Definition
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.locations import Location, is_confined, relative_to
from geostreamz.messages import Error, about, suggest
from geostreamz.options import Options
from geostreamz.resources.fence_files import FenceFile
from geostreamz.service.files.yaml_file import read_yaml
from geostreamz.service.model.building import build
from geostreamz.service.model.element_types import model_for
from geostreamz.service.model.forms import form_of_entry
from geostreamz.service.model.lineage import Node, Outlet

VERSION = 1
UNCONVERTED = "unconverted"
"""The key with which an importer marks an entry that is not fit to run. It holds the reason."""
KINDS: tuple[Kind, ...] = ("input", "step", "output")
FENCE_SOURCES: tuple[type[Options], ...] = (FenceFile, FenceLayer, FenceQuery)
_KEYS = ("version", "name", "definitions", "geofences", "inputs", "steps", "outputs")
_ROLES = ("track_id", "time", "geometry")
_Entry = TypeVar("_Entry")


class FileEntry(NamedTuple):
    """An entry of a service file, as far as it could be read."""

    name: str
    kind: Kind
    links: Mapping[str, list[Link]] = {}
    """What it reads, by input port. That is "" for the first."""
    model: type[Element] | None = None
    element: Element | None = None
    form: Mapping[str, Any] = {}
    """Its options as a form holds them, if they make no element."""
    definition: Definition | None = None
    reason: str = ""
    """Why it is not fit to run."""


def read_service_file(path: Path) -> tuple[str, list[Node]]:
    """Return the service's name and its elements, each after those that it reads."""
    path = Location.of(path).existing_file()
    with about(path.name), relative_to(path.parent):
        document = _mapping(read_yaml(path), "a service file")
        nodes, _ = read_service(document)
        for node in nodes:
            if isinstance(node.element, Output) and node.element.destination == str(path.resolve()):
                raise Error(f"output {node.name}: it would overwrite the service file. Choose another path.")
        return str(document.get("name") or path.stem), nodes


def read_service(
    document: Mapping[str, Any], vet: Callable[[Options], None] = lambda options: None
) -> tuple[list[Node], dict[str, Geofences]]:
    """Return a document's elements and fences. `vet` sees each declaration before anything is done with it."""
    _check_sections(document)
    _refuse_unconverted(document)
    reader = _ServiceFileReader(document, vet)
    return reader.nodes(), reader.fences


def read_entries(path: Path) -> tuple[str, list[FileEntry]]:
    """Return the service's name and its entries, for an editor. Those that are not fit to run come with the reason."""
    path = Location.of(path).existing_file()
    with about(path.name), relative_to(path.parent):
        _check_sections(document := _mapping(read_yaml(path), "a service file"))
        reader = _ServiceFileReader(document, lambda options: None, is_strict=False)
        return str(document.get("name") or path.stem), reader.entries()


def _check_sections(document: Mapping[str, Any]) -> None:
    for key in document.keys() - _KEYS:
        raise Error(f"a service file has no section {key!r}. {suggest(key, _KEYS)}")
    version = document.get("version", VERSION)
    if str(version).removesuffix(".0") != str(VERSION):
        raise Error(f"it has version {version!r}, and this geostreamz reads version {VERSION}. Upgrade geostreamz.")


def options_of_type(model: type[Options], kind: type) -> list[str]:
    """Return the options that hold a `kind`. In a file they hold its name."""
    fields = model.model_fields.items()
    return [name for name, field in fields if kind in (field.annotation, *get_args(field.annotation))]


class _ServiceFileReader:
    """The reader of one document's definitions, fences and elements."""

    def __init__(self, document: Mapping[str, Any], vet: Callable[[Options], None], *, is_strict: bool = True) -> None:
        self._vet = vet
        self._unread: dict[str, str] = {}  # why some fences could not be had
        self._entries: dict[str, tuple[Kind, dict[str, Any]]] = {}
        for kind in KINDS:
            for name, entry in _section(document, f"{kind}s").items():
                if name in self._entries:
                    raise Error(f"{name!r} is the name of two elements. Rename the {kind}.")
                self._entries[name] = kind, entry
        if not any(kind == "input" for kind, _ in self._entries.values()):
            raise Error("a service needs at least one entry under inputs.")
        self._to_infer = {
            name: entry for name, entry in _section(document, "definitions").items() if "fields" not in entry
        }
        self._definitions: dict[str, Definition] = {}
        for name, entry in _section(document, "definitions").items():
            if name not in self._to_infer:
                with about(f"definition {name}"):
                    self._definitions[name] = Definition(**{"name": name, **entry})
        self.fences: dict[str, Geofences] = {}
        for name, entry in _section(document, "geofences").items():
            try:
                with about(f"geofences {name}"):
                    self.fences[name] = self._declared_fences(name, entry)
            except Error as error:
                if is_strict:
                    raise
                self._unread[name] = str(error)

    def _declared_fences(self, name: str, entry: Mapping[str, Any]) -> Geofences:
        if UNCONVERTED in entry:
            raise Error(str(entry[UNCONVERTED]))
        if not entry and is_confined():  # to be filled through the API
            return Geofences(label=name)
        model = FenceQuery if entry.keys() & {"sql", "query"} else FenceLayer if "url" in entry else FenceFile
        self._vet(source := model(**entry))
        return source.declare()

    def entries(self) -> list[FileEntry]:
        return [self._entry(name, kind, dict(entry)) for name, (kind, entry) in self._entries.items()]

    def _entry(self, name: str, kind: Kind, entry: dict[str, Any]) -> FileEntry:
        reason, found = str(entry.pop(UNCONVERTED, "")), FileEntry(name, kind)
        with about(f"{kind} {name}"):
            found = found._replace(links=self._links(kind, entry) if entry.get("from") else {})
        try:
            with about(""):
                if kind == "input" and isinstance(named := entry.get("definition"), str):
                    found = found._replace(definition=self._definitions.get(named))
                found = found._replace(model=model_for(kind, str(entry["type"]).lower()) if "type" in entry else None)
                found = found._replace(element=(element := self._element(kind, entry)))
                if isinstance(element, Input):
                    found = found._replace(definition=self._definition(name, element, entry))
        except (Error, OSError) as error:
            reason = reason or self._unread.get(str(entry.get("fences"))) or str(error)
        if found.model and not found.element:
            found = found._replace(form=form_of_entry(found.model, entry, self.fences, self._definitions))
        return found._replace(reason=reason)

    def nodes(self) -> list[Node]:
        links = {}
        for name, (kind, entry) in self._entries.items():
            with about(f"{kind} {name}"):
                links[name] = self._links(kind, entry)
        nodes: dict[str, Node] = {}
        reads = {name: [link.name for several in ports.values() for link in several] for name, ports in links.items()}
        for name in in_order(reads):
            kind, entry = self._entries[name]
            with about(f"{kind} {name}"):
                self._vet(element := self._element(kind, entry))
                first_port = element.input_ports[0] if isinstance(element, Step) else IN
                sources = {
                    port or first_port: tuple(Outlet(nodes[link.name], link.port) for link in several)
                    for port, several in links[name].items()
                }
                if kind == "output" and list(sources) != [IN]:
                    raise Error("from: an output has no ports. Give a name, or a list of names.")
                definition = self._definition(name, element, entry) if isinstance(element, Input) else None
                nodes[name] = build(element, name, sources, definition, connect=False)
        return list(nodes.values())

    def _links(self, kind: Kind, entry: Mapping[str, Any]) -> dict[str, list[Link]]:
        if kind == "input":
            return {}
        written = entry.get("from")
        links = {
            port: [Link.parse(str(text)) for text in (several if isinstance(several, list) else [several])]
            for port, several in (written if isinstance(written, dict) else {"": written}).items()
        }
        if written is None or not links or not all(links.values()):
            raise Error("say what it reads with 'from'.")
        for several in links.values():
            for link in several:
                _look_up(self._entries, link.name, "from: there is no element")
        return links

    def _element(self, kind: Kind, entry: Mapping[str, Any]) -> Element:
        if "type" not in entry:
            raise Error("say what it is with 'type'.")
        model = model_for(kind, str(entry["type"]).lower())
        link_keys = ("type", "definition" if kind == "input" else "from")
        options = {key: value for key, value in entry.items() if key not in link_keys}
        for option in options.keys() & options_of_type(model, Geofences):
            options[option] = _look_up(self.fences, options[option], f"{option}: there are no geofences")
        for option in options.keys() & options_of_type(model, Definition):
            options[option] = _look_up(
                self._definitions, options[option], f"{option}: there is no definition with fields"
            )
        for option, value in options.items():
            if isinstance(value, dict) and option in model.model_fields:
                with about(option):
                    options[option] = self._with_fences(model.model_fields[option].annotation, value)
        return model(**options)

    def _with_fences(self, annotation: Any, options: dict[str, Any]) -> dict[str, Any]:
        """Put geofences in place of their names in the options of an option, such as a generator's movers."""
        options = dict(options)
        for model in (annotation, *get_args(annotation)):
            if isinstance(model, type) and issubclass(model, Options):
                for option in options.keys() & options_of_type(model, Geofences):
                    name = options[option]
                    # Other text is a path or WKT.
                    if isinstance(name, str) and (name in self.fences or not set(name) & set(".($")):
                        options[option] = _look_up(self.fences, name, f"{option}: there are no geofences")
        return options

    def _definition(self, name: str, source: Input, entry: Mapping[str, Any]) -> Definition | None:
        if entry.get("definition") is None:
            return _inferred(source, name=name)
        if isinstance(entry["definition"], list):
            return CombinedDefinition.of([self._named_definition(str(key), source) for key in entry["definition"]])
        return self._named_definition(str(entry["definition"]), source)

    def _named_definition(self, wanted: str, source: Input) -> Definition:
        if wanted in self._to_infer and wanted not in self._definitions:
            with about(f"definition {wanted}"):
                inferred = _inferred(source, name=wanted, **_roles(self._to_infer[wanted]))
                if inferred is None:
                    raise Error("it needs fields, since a live input has no records to infer them from.")
            self._definitions[wanted] = inferred
        if wanted not in self._definitions:
            _look_up(self._definitions | self._to_infer, wanted, "there is no definition")
        return self._definitions[wanted]


def _inferred(source: Input, **choices: Any) -> Definition | None:
    if isinstance(path := getattr(source, "path", None), Location) and path.is_url:
        if not (source.own_format and source.own_format.definition):
            raise Error(
                "an input at a URL needs a definition with fields, since loading a service opens no connection. "
                "`geostreamz infer URL` writes one, and so does Service.save."
            )
        return Input.infer(source, **choices)
    return source.infer(**choices)


def _refuse_unconverted(document: Mapping[str, Any]) -> None:
    marked = [
        f"{key if key == 'geofences' else key.removesuffix('s')} {name}: it was not converted: {entry[UNCONVERTED]}"
        for key in ("geofences", "inputs", "steps", "outputs")
        for name, entry in _section(document, key).items()
        if UNCONVERTED in entry
    ]
    if marked:
        raise Error("\n".join([*marked, f"Finish or replace each, and then remove its key {UNCONVERTED!r}."]))


def _roles(entry: Mapping[str, Any]) -> dict[str, Any]:
    for key in entry.keys() - _ROLES:
        raise Error(f"there is no option {key!r}. {suggest(key, ['fields', *_ROLES])}")
    roles = dict(entry)
    if isinstance(roles.get("geometry"), dict):
        for key in roles["geometry"].keys() - {"x", "y", "z", "crs"}:
            raise Error(f"geometry: there is no option {key!r}. Give x and y, and perhaps z and crs.")
        roles |= roles.pop("geometry")
    return {role: str(value) for role, value in roles.items() if value is not None}


def _look_up(entries: Mapping[str, _Entry], name: Any, missing: str) -> _Entry:
    if str(name) not in entries:
        raise Error(f"{missing} called {name!r}. {suggest(str(name), entries)}")
    return entries[str(name)]


def _section(document: Mapping[str, Any], key: str) -> dict[str, dict[str, Any]]:
    entries = _mapping(document.get(key) or {}, key)
    return {name: _mapping({} if entry is None else entry, f"{key}: {name}") for name, entry in entries.items()}


def _mapping(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        found = "is empty" if value is None else f"holds {str(value)[:60]!r}"
        raise Error(f"{what} should hold lines of 'key: value', but it {found}.")
    return value
