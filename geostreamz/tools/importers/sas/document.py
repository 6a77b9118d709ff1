"""Reads an ``<event-generator>`` document."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from geostreamz.formats.decode.files import Payload, opened
from geostreamz.formats.xml.elements import XmlElement, elements
from geostreamz.inputs import Generator
from geostreamz.locations import relative_to
from geostreamz.messages import Error, about, suggest
from geostreamz.tools.importers.sas.expressions import translate
from geostreamz.tools.importers.sas.functions import Kind, SasValue

_PARTS = ("publish-target", "resources", "init", "fields", "exists-opcode")
_RESOURCES = ("list", "set", "map", "list-url", "set-url", "map-url")
_TARGET = re.compile(r"dfESP://[^/]*/([^/]+)/[^/]+/([^/]+)/?", re.IGNORECASE)
_WHOLE = re.compile(r"-?(0|[1-9]\d{0,14})")
_DOUBLE = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?")


class SasGenerator(NamedTuple):
    """A generator, and where it publishes: the project and the window of its ``publish-target``."""

    generator: Generator
    service: str | None
    input: str | None


def read_sas(text: str | bytes, folder: Path | None = None) -> SasGenerator:
    """Translate a document. The files that it names start at `folder`.

    >>> xml = "<event-generator><fields><field name='n'>product(2, 21)</field></fields></event-generator>"
    >>> dict(read_sas(xml).generator.fields)
    {'n': '(2 * 21)'}
    """
    data = re.sub(r"^\ufeff?\s*<\?xml[^>]*>", "", text).encode() if isinstance(text, str) else text
    with opened(Payload(data)) as source:
        (((root, _), _),) = elements(source, "the document", lambda path: len(path) == 1)
    if root.name != "event-generator":
        raise Error(f"the document should be an <event-generator>, not a <{root.name}>.")
    for part in root.children:
        if part.name == "event-source":
            raise Error("<event-source> replays a file, which a file input does here, or geostreamz simulate.")
        if part.name not in _PARTS:
            raise Error(f"a generator has no <{part.name}>. {suggest(part.name, _PARTS)}")
    init, fields, given = (_named(root, part) for part in ("init", "fields", "resources"))
    names, resources = dict[str, SasValue](), {}
    for name, element in given.items():
        ours = f"{name}_items" if name in init or name in fields else name
        with about(f"resource {name}"):
            resources[ours], values, keys = _resource(element)
        names[f"#{name}"] = SasValue(_spelt(ours), values, keys)
    once, per_event = _translated(init, names, "init"), _translated(fields, names, "field")
    with relative_to(folder or Path.cwd()):
        generator = Generator(resources=resources, init=once, fields=per_event)
    generator.infer()
    return SasGenerator(generator, *_target(root.find("publish-target")))


def _named(root: XmlElement, part: str) -> dict[str, XmlElement]:
    found: dict[str, XmlElement] = {}
    for entry in (child for section in root.children if section.name == part for child in section.children):
        if not (name := entry.attributes.get("name")) or name in found:
            raise Error(f"<{part}>: each <{entry.name}> needs a name of its own, and one has {name!r}.")
        found[name] = entry
    return found


def _translated(section: dict[str, XmlElement], names: dict[str, SasValue], what: str) -> dict[str, str]:
    """Translate each in turn, and add it to `names`."""
    expressions = {}
    for name, element in section.items():
        with about(f"{what} {name}"):
            own = names.get(f"${name}", SasValue("", "whole"))
            last = own._replace(text="last()" if own.text else "last(0)")
            part = translate(element.text or "", names | {f"${name}": last} if what == "field" else names)
        expressions[name], names[f"${name}"] = part.text, SasValue(_spelt(name), part.kind)
    return expressions


def _spelt(name: str) -> str:
    if "`" in name:
        raise Error(f"the name {name!r} may not hold a backtick.")
    return f"`{name}`"


def _resource(element: XmlElement) -> tuple[Any, Kind, Kind]:
    """Return a resource, the kind of its values, and that of what is looked up in it."""
    if element.name not in _RESOURCES:
        raise Error(f"<{element.name}> is no resource. {suggest(element.name, _RESOURCES)}")
    kind, text = element.name.removesuffix("-url"), element.text or ""
    marks = {name: mark.replace("\\n", "\n").replace("\\t", "\t") for name, mark in element.attributes.items()}
    between, inner = marks.get("outer" if kind == "map" else "delimiter") or " ", marks.get("inner") or "="
    if kind != element.name:
        path = unquote(text.removeprefix("file://")) if text.startswith("file://") else text
        return {"path": path, "kind": kind, "delimiter": between, "separator": inner}, "text", "text"
    items = [item for part in text.replace(between, "\n").split("\n") if (item := part.strip())]
    if kind != "map":
        values, found = _typed(items)
        return values if kind == "list" else {"set": values}, found, found
    for item in items:
        if inner not in item:
            raise Error(f"the entry {item[:80]!r} has no {inner!r}. Check the attributes outer and inner.")
    entries = [item.split(inner, 1) for item in items]
    values, found = _typed([value.strip() for _, value in entries])
    return {"map": dict(zip((key.strip() for key, _ in entries), values, strict=True))}, found, "text"


def _typed(items: Sequence[str]) -> tuple[list[Any], Kind]:
    if all(map(_WHOLE.fullmatch, items)):
        return list(map(int, items)), "whole"
    return (list(map(float, items)), "double") if all(map(_DOUBLE.fullmatch, items)) else (list(items), "text")


def _target(element: XmlElement | None) -> tuple[str | None, str | None]:
    if element is None:
        return None, None
    if not (found := _TARGET.fullmatch(element.text or "")):
        raise Error("publish-target: it should be dfESP://host:port/project/query/window.")
    return found[1], found[2]
