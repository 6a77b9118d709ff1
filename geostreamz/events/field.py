"""One field of a definition: its type, and how its values are written in a feed."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

import pyarrow as pa
import pyproj
from pydantic import BeforeValidator, field_validator, model_validator

from geostreamz.events.date_formats import pattern_for
from geostreamz.events.names import splits
from geostreamz.messages import Error, suggest
from geostreamz.options import ByName, Options

FieldType = Literal["string", "boolean", "short", "integer", "long", "float", "double", "date", "geometry", "group"]
WGS84 = "EPSG:4326"
DATE = pa.timestamp("us", "UTC")
CELL = "CELL"
"""The tag of a field that holds the cells of a grid. Unlike other tags, an expression's result may have it."""
WHOLE_TYPES = ("short", "integer", "long")
NUMBER_TYPES = (*WHOLE_TYPES, "float", "double")

_PLAIN_TYPES = {
    "string": pa.string(),
    "boolean": pa.bool_(),
    "short": pa.int16(),
    "integer": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "date": DATE,
}
_SHAPES = {
    "point": pa.struct([(axis, pa.float64()) for axis in "xy"]),
    "point_z": pa.struct([(axis, pa.float64()) for axis in "xyz"]),
    "any": pa.binary(),
}
_TYPES_OF_OPTION = {
    "fields": ("group",),
    "format": ("date",),
    "timezone": ("date",),
    "time_of_day": ("date",),
    "unit": ("date", *NUMBER_TYPES, "geometry"),
    "decimal": NUMBER_TYPES,
    "thousands": NUMBER_TYPES,
    "leading_zeros": NUMBER_TYPES,
    "shape": ("geometry",),
    "crs": ("geometry",),
}
_BARE = r"[\w@][\w@,.-]*"
# A grid or an init file by its name alone, which PROJ looks for in its own data folders.
_OF_PROJ = re.compile(
    rf"""(init={_BARE}:\w+|grids={_BARE})(?=\s|$|"\s*[],)])
    |(PARAMETERFILE\["[^"]*"|PROJ4_GRIDS")\s*,\s*"{_BARE}"(?!")""",
    re.IGNORECASE | re.VERBOSE,
)
_FILE = re.compile(r"(init|file|grids|model)\s*=|PARAMETERFILE|PROJ4_GRIDS|PROJ\s[^\"]*[/\\]", re.IGNORECASE)


def names_a_path(text: str) -> bool:
    """Tell whether a PROJ string, WKT or PROJJSON names a file that is not one of PROJ's own.

    PROJ opens the files that a CRS names, and a CRS may come in anyone's data.

    >>> names_a_path("+proj=longlat +nadgrids=@null"), names_a_path("+proj=longlat +nadgrids=../grid.gsb")
    (False, True)
    """
    try:
        parts = list(_texts(json.loads(text))) if "{" in text else [text]  # as pyproj tells JSON
    except (ValueError, RecursionError):
        parts = [text]
    return any(_FILE.search(_OF_PROJ.sub(" ", part)) for part in parts)


def _texts(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _texts(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, key)
    elif key == "value" and isinstance(value, str):  # in PROJJSON, a parameter that is text is a file
        yield f"grids={value}" if re.fullmatch(_BARE, value) else "file="
    else:
        yield f"{key}={value}"


@lru_cache(maxsize=256)
def _crs_name(text: str) -> str:
    if names_a_path(text):
        raise Error(f"the CRS {text[:80]!r} names a file. Put that in PROJ's data folder, and give its name alone.")
    try:
        crs = pyproj.CRS.from_user_input(text)
    except pyproj.exceptions.CRSError:
        raise Error(f"{text[:80]!r} is not a known CRS. Give a code such as 'EPSG:4326', or WKT.") from None
    if crs.is_geocentric or len(crs.axis_info) < 2:
        raise Error(f"the CRS {text[:80]!r} ({crs.name}) does not give positions on a map.")
    authority = crs.to_authority(min_confidence=100)
    name = ":".join(authority) if authority else crs.to_wkt()
    # x is always longitude here, so the two orders of WGS 84 are one CRS.
    return WGS84 if name == "OGC:CRS84" else name


@lru_cache(maxsize=256)
def half_turn(name: str) -> float | None:
    """Return the greatest longitude of a CRS, or None if it has no longitudes."""
    crs = pyproj.CRS(name)
    return round(math.pi / crs.axis_info[0].unit_conversion_factor, 6) if crs.is_geographic else None


def crs_name(value: Any) -> str:
    """Return one spelling for a CRS given as a code, WKT or a `pyproj.CRS`."""
    return _crs_name(f"EPSG:{value}" if str(value).isdigit() else str(value))


Crs = Annotated[str, BeforeValidator(crs_name)]


def zone_name(name: str | None) -> str | None:
    """Return the name of a time zone, or None for no name. Refuse one that is unknown."""
    try:
        return ZoneInfo(name).key if name else None
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise Error(f"{name!r:.80} is not a time zone. {suggest(str(name)[:80], _zone_names())}") from None


_zone_names = lru_cache(available_timezones)


def field_at(fields: "Mapping[str, Field]", path: str) -> "Field | None":
    """Return the field of this name, or else the member of a group that it names with dots."""
    groups = ((fields[head], rest) for head, rest in splits(path) if head in fields and not fields[head].many)
    inner = (field_at(group.fields or {}, rest) for group, rest in groups)
    return fields.get(path) or next(filter(None, inner), None)


class Field(Options):
    """The type of a field. Where a definition expects one, the type's name alone will do.

    Examples
    --------
    >>> Field("double", nulls=[511])
    Field(type='double', nulls=(511,))
    """

    positional = "type"

    type: FieldType
    """One of GeoEvent's ten field types."""
    many: bool = False
    """Whether the field holds a list of values."""
    fields: ByName["Field"] | None = None
    """The members of a group."""
    column: str | None = None
    """The column or key that an input reads it from. Its own name unless set."""
    nulls: tuple[int | float | str, ...] = ()
    """Codes that mean "no value", such as 511 for an AIS heading."""
    format: str | None = None
    """How a date is written, in `strptime` codes. ISO 8601 and epoch times need none."""
    timezone: str | None = None
    """The zone of dates written without one. UTC unless set."""
    time_of_day: str | None = None
    """The field with the time of day, where this one's column holds only the day. `format` is then that of both."""
    unit: Literal["s", "ms", "m", "ft"] | None = None
    """For dates written as a count since 1970, s or ms: told from the size of each unless set. For heights, m or ft."""
    decimal: Literal[".", ","] = "."
    """The decimal mark of numbers written as text."""
    thousands: Literal[",", ".", " ", "'"] | None = None
    """The mark between thousands in numbers written as text."""
    leading_zeros: bool = True
    """Whether text such as ``0421`` is read as a number. If not, it is rejected, since it is likely to be a code."""
    shape: Literal["point", "point_z", "any"] = "any"
    """What a geometry field holds. Points are kept as coordinates, which is faster."""
    crs: Crs = WGS84
    """The CRS of a geometry field."""
    tags: tuple[str, ...] = ()
    """Free labels."""

    if TYPE_CHECKING:  # pydantic would tell type checkers that it takes keywords only

        def __init__(self, type: str, **options: Any) -> None: ...

    @model_validator(mode="before")
    @classmethod
    def _from_type_name(cls, value: Any) -> Any:
        return {"type": value} if isinstance(value, str) else value

    @field_validator("type", mode="before")
    @classmethod
    def _known_type(cls, value: Any) -> str:
        name = str(value).lower()
        if name not in get_args(FieldType):
            raise Error(f"{value!r} is not a field type. {suggest(name, get_args(FieldType))}")
        return name

    @field_validator("format")
    @classmethod
    def _known_codes(cls, format: str | None) -> str | None:
        if format:
            pattern_for(format)
        return format

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str | None) -> str | None:
        return zone_name(name)

    @model_validator(mode="after")
    def _options_fit_type(self) -> Self:
        for option, types in _TYPES_OF_OPTION.items():
            is_amiss = option in self.model_fields_set and self.type not in types
            if is_amiss and getattr(self, option) != Field.model_fields[option].default:
                raise Error(f"a {self.type} field has no {option!r}; that is for {', '.join(types)}.")
        if self.type == "group" and not self.fields:
            raise Error("a group needs 'fields'.")
        if self.unit and (self.type == "date") != (self.unit in ("s", "ms")):
            raise Error(f"the unit of a {self.type} is {'s or ms' if self.type == 'date' else 'm or ft'}.")
        if self.format and self.unit:
            raise Error("a date has 'format' or 'unit', not both.")
        if self.decimal == self.thousands:
            raise Error(f"{self.decimal!r} cannot be both the decimal and the thousands mark.")
        return self

    @cached_property
    def arrow_type(self) -> pa.DataType:
        """The Arrow type of this field's column."""
        if self.type == "group":
            one = pa.struct([(name, field.arrow_type) for name, field in (self.fields or {}).items()])
        else:
            one = _SHAPES[self.shape] if self.type == "geometry" else _PLAIN_TYPES[self.type]
        return pa.list_(one) if self.many else one

    @cached_property
    def label(self) -> str:
        """The type in words, such as ``list of string``."""
        return f"list of {self.type}" if self.many else self.type

    def holds_same_as(self, other: "Field") -> bool:
        """Tell whether values of the two fields can share a column, however each was written."""
        if self.arrow_type != other.arrow_type or self.crs != other.crs or (self.unit == "ft") != (other.unit == "ft"):
            return False
        members = zip((self.fields or {}).values(), (other.fields or {}).values(), strict=False)
        return all(ours.holds_same_as(theirs) for ours, theirs in members)

    def to_plain(self) -> str | dict[str, Any]:
        """Return the field as a service file spells it."""
        plain = self.model_dump(mode="json", exclude_defaults=True, exclude={"fields"})
        if self.fields:
            plain["fields"] = {name: field.to_plain() for name, field in self.fields.items()}
        return self.type if len(plain) == 1 else plain

    def __repr_args__(self) -> Any:
        return [(name, value) for name, value in self if value != Field.model_fields[name].default]
