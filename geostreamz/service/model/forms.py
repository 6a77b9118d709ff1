"""An element's options as a form shows them, and as plain values."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cache
from operator import attrgetter
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import shapely
from pydantic import SecretStr

from geostreamz.connectors.arcgis.layer import FeatureLayer
from geostreamz.connectors.sql.query import SqlQuery
from geostreamz.contracts.durations import write_duration
from geostreamz.contracts.element import Element
from geostreamz.contracts.python_objects import FrameOption, FunctionName
from geostreamz.contracts.secrets import holds_a_secret, names_a_secret
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.formats.format import Format
from geostreamz.formats.registry import FORMATS
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.geo.geodesy.distances import Metres
from geostreamz.locations import VARIABLE, Location
from geostreamz.options import Holds, Options, chosen, descriptions_of
from geostreamz.resources.remote_tables import RemoteFile
from geostreamz.steps.base.expiry import NEVER

_KIND_OF_TYPE = {
    Location: "path",
    FunctionName: "function",
    Definition: "definition",
    Geofences: "geofences",
    SecretStr: "secret",
    timedelta: "duration",
    Metres: "distance",
    FrameOption: "object",
}
_SETTING = re.compile(r"""([\w-]{1,80})["']? *[:=](?=([^,;\n]*))""")
_SEVERAL = {"text": "names", "field": "fields", "choice": "choices"}


@dataclass(frozen=True)
class Option:
    """One option of an input, a step or an output."""

    name: str
    kind: str
    """What a form holds for it.

    Text for ``text``, ``expression``, ``field``, ``number``, ``duration``, ``distance``, ``path``, ``function``,
    ``secret``, ``choice`` and ``yaml``, which is any other type. A list of texts for ``names``,
    ``fields`` and ``choices``, and of pairs for ``expressions``. The value itself for ``boolean``,
    ``definition``, ``geofences`` and ``object``, which only Python can make.
    """
    description: str
    required: bool
    default: Any
    """As a form holds it; None if there is none."""
    choices: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Held:
    """A stand-in, in a form, for a value that has no text, such as a DataFrame, or that must not be shown."""

    label: str


@cache
def options_of(model: type[Options]) -> tuple[Option, ...]:
    """Describe a model's options: those that are required, then its own, then those that it inherits.

    >>> from geostreamz.steps import Geotag
    >>> [(option.name, option.kind, option.default) for option in options_of(Geotag)][:3]
    [('fences', 'geofences', None), ('into', 'text', 'fences'), ('choose', 'choice', 'all')]
    """
    options = []
    for name, field in model.model_fields.items():
        if part := inline_part(model, name):
            options += [replace(option, name=f"{name}.{option.name}") for option in options_of(part)]
        elif name != "type":
            kind, choices = _kind(field.annotation, field.metadata)
            required = field.is_required()
            default = None if required else _shown(kind, field.get_default(call_default_factory=True))
            description = " ".join(descriptions_of(model).get(name, "").split())
            options.append(Option(name, kind, description, required, default, choices))

    def generations(option: Option) -> int:
        return sum(
            option.name.partition(".")[0] in getattr(parent, "model_fields", ()) for parent in model.__mro__[1:-2]
        )

    return tuple(sorted(options, key=lambda option: (not option.required, generations(option))))


def inline_part(model: type[Options], option: str) -> type[Options] | None:
    """Return the model of an option whose own options each have a place in the form."""
    kind = model.model_fields[option].annotation
    return kind if isinstance(kind, type) and issubclass(kind, Options) and kind.is_inline else None


def to_form(element: Element) -> dict[str, Any]:
    """Return what a form holds for each option."""
    shown = {}
    for option in options_of(type(element)):
        value = attrgetter(option.name)(element)
        is_never = value is None and option.kind == "duration" and option.default is not None
        shown[option.name] = NEVER if is_never else _shown(option.kind, value)
    return shown


def form_of_entry(
    model: type[Element],
    entry: Mapping[str, Any],
    fences: Mapping[str, Geofences],
    definitions: Mapping[str, Definition],
) -> dict[str, Any]:
    """Return what a form holds for the options of a service file's entry, however wrong they are."""
    named: dict[str, Mapping[str, Any]] = {"geofences": fences, "definition": definitions}
    shown, entry = {}, dict(entry)
    for name in model.model_fields.keys() & entry.keys():
        if part := inline_part(model, name):
            own = entry[name] if isinstance(entry[name], Mapping) else {part.positional: entry[name]}
            entry |= {f"{name}.{inner}": value for inner, value in own.items()}
    for option in (option for option in options_of(model) if entry.get(option.name) is not None):
        value = entry[option.name]
        if option.kind in named:
            value = named[option.kind].get(str(value))
        elif option.kind == "path" and isinstance(value, str) and value.strip():
            value = Location.of(value)
        elif option.kind in _SEVERAL.values() and not isinstance(value, list):
            value = [value]
        elif option.kind == "expressions":
            value = {name: str(text) for name, text in value.items()} if isinstance(value, dict) else None
        shown[option.name] = _shown(option.kind, value)
    return shown


def may_be_secret(option: Option, value: Any) -> bool:
    """Tell whether what is typed in a form looks like a password or a token, which no file may be given."""
    if not isinstance(value, str) or option.kind not in ("secret", "text", "yaml", "path"):
        return False
    if option.kind == "secret":
        return not VARIABLE.fullmatch(value)
    settings = _SETTING.findall(value)
    return holds_a_secret(value) or any(names_a_secret(name) and "${" not in text for name, text in settings)


def _members(annotation: Any, marks: list[Any]) -> list[Any]:
    """Return the types that an annotation allows besides None, and add what it is annotated with to `marks`."""
    if get_origin(annotation) is Annotated:
        marks += annotation.__metadata__
        return _members(annotation.__origin__, marks)
    if get_origin(annotation) in (Union, UnionType):
        return [member for argument in get_args(annotation) for member in _members(argument, marks)]
    return [] if annotation is NoneType else [annotation]


def _kind(annotation: Any, metadata: list[Any]) -> tuple[str, tuple[Any, ...]]:
    marks = list(metadata)
    members = _members(annotation, marks)
    holds = next((mark for mark in marks if isinstance(mark, Holds)), None)
    if set(members) == {str, SecretStr}:
        return "text", ()
    for known, kind in _KIND_OF_TYPE.items():
        if known in members:
            return kind, ()
    if holds is Holds.OBJECT:
        return "object", ()
    if members and (set(members) <= {int, float} or set(members) == {int, str}):
        return "number", ()
    if len(members) != 1:
        return "yaml", ()
    member, origin, arguments = members[0], get_origin(members[0]), get_args(members[0])
    if member is str:
        return (holds.value if holds else "text"), ()
    if member is bool:
        return "boolean", ()
    if origin is Literal:
        return "choice", arguments
    if origin is Callable:
        return "function", ()
    if (origin is list and arguments) or (origin is tuple and arguments[1:] == (...,)):
        kind, choices = _kind(arguments[0], [holds])
        return (_SEVERAL[kind], choices) if kind in _SEVERAL else ("yaml", ())
    if origin in (dict, Mapping) and arguments and _kind(arguments[1], [])[0] in ("expression", "field"):
        return "expressions", ()
    return "yaml", tuple(FORMATS) if member is Format else ()


def _shown(kind: str, value: Any) -> Any:
    if value is None or kind in ("boolean", "definition", "geofences"):
        return value
    if isinstance(value, FeatureLayer):
        return Held(f"the layer {value.label}")
    if isinstance(value, SqlQuery):
        return Held(f"the query of {value.label}")
    value = value.path if isinstance(value, RemoteFile) else value
    try:
        plain = plain_value(value)
    except TypeError:
        label = repr(value) if isinstance(value, FrameOption) else getattr(value, "__name__", type(value).__name__)
        return Held("a secret" if isinstance(value, SecretStr | Location) else label.strip("<>"))
    if kind == "expressions":
        return [list(pair) for pair in plain.items()]
    if kind in _SEVERAL.values():
        return list(map(str, plain))
    if kind == "yaml" and not (isinstance(value, Options) and isinstance(plain, str)):
        return json.dumps(plain, ensure_ascii=False)
    return str(plain).removesuffix(".0") if kind == "number" else str(plain)


def plain_value(value: Any) -> Any:
    """Return an option as JSON values that its model takes. Raise `TypeError` for an object or a literal secret."""
    match value:
        case Metres() | FunctionName():
            return str(value)
        case None | bool() | int() | float() | str():
            return value
        case Location() if not holds_a_secret(value.text):
            return value.as_given()
        case timedelta():
            return write_duration(value)
        case SecretStr() if VARIABLE.fullmatch(value.get_secret_value()):
            return value.get_secret_value()
        case shapely.Geometry():
            return shapely.to_wkt(value, rounding_precision=-1)
        case Field():
            return value.to_plain()
        case Options():
            plain = plain_value(chosen(value))
            return plain["type"] if list(plain) == ["type"] else plain
        case Mapping():
            return {name: plain_value(item) for name, item in value.items()}
        case tuple() | list():
            return [plain_value(item) for item in value]
    raise TypeError(type(value))
