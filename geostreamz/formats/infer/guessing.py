"""Guesses from a sample: the type of each column from its values, and its role from its name."""

from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import shapely

from geostreamz.events.columns import MOST_NESTING, matching
from geostreamz.events.convert.geometries import GEOJSON_TYPES, as_shapes
from geostreamz.events.convert.numbers import parse_doubles
from geostreamz.events.convert.values import convert, field_for, is_null_type
from geostreamz.events.field import NUMBER_TYPES, Field
from geostreamz.events.names import can_name_a_field, folded
from geostreamz.formats.decode.chunks import Column, convert_raw, take_raw
from geostreamz.formats.infer.format_detection import count_dates, count_numbers, texts_of
from geostreamz.messages import Error

_NEARLY_ALL = 0.99
_LOOKS_LIKE_AN_ID = r"^[+-]?(?:0[0-9]|[0-9]{16,}$)"
_WKT = r"(?i)^(?:(?:multi)?(?:point|linestring|polygon)|geometrycollection)\s*[zm]*\s*(?:\(|empty)"
_STRING, _GEOMETRY, _DATE = Field(type="string"), Field(type="geometry"), Field(type="date")
# In order of preference, in lower case, and without spaces, dashes and underscores.
_USUAL_NAMES = {
    "track_id": ("trackid", "mmsi", "icao24", "vehicleid", "deviceid", "assetid", "vehicle", "track", "id"),
    "time": ("time", "timestamp", "datetime", "basedatetime", "eventtime", "recordedat", "when", "ts", "date", "t"),
    "x": ("lon", "longitude", "lng", "long", "x", "easting"),
    "y": ("lat", "latitude", "y", "northing"),
}
# The types that a role takes. A field of another type is given the first.
ROLE_TYPES: dict[str, tuple[Any, ...]] = {"time": ("date",), "geometry": ("geometry",)}
ROLE_TYPES |= dict.fromkeys("xyz", ("double", *NUMBER_TYPES))


def guess_field(column: Column, kind: str, nulls: Any = (), depth: int = 0) -> Field:
    """Return the field for a column of a source whose `kind` is text, json or typed. `nulls` are ignored."""
    codes = Field(type="string", nulls=nulls)
    if not isinstance(column, list):
        if kind == "typed":
            field = field_for(column.type)
            return _geometry_or_text(column) if field.label == "geometry" else field
        if column.type == pa.string():
            texts = texts_of(column, codes)
            return _from_texts(texts if len(texts) else texts_of(column), kind)
        column = column.to_pylist()
    if depth > MOST_NESTING:
        raise Error(f"the records are nested more than {MOST_NESTING} deep.")
    values = [value for value in column if not _is_empty(value)]
    if not values:
        return _STRING

    def those(*kinds: Any) -> list[Any]:
        return [value for value in values if isinstance(value, kinds)]

    def most(count: int) -> bool:
        return count >= _NEARLY_ALL * len(values)

    groups = those(Mapping)
    if most(len(those(shapely.Geometry, bytes)) + sum(map(_is_geojson, groups))):
        return _geometry_or_text(column)
    if most(len(groups)):
        keys = [key for key in dict.fromkeys(chain.from_iterable(groups)) if can_name_a_field(str(key))]
        members = {str(key): guess_field([group.get(key) for group in groups], kind, (), depth + 1) for key in keys}
        return Field(type="group", fields=_needing_no_spelling(members, groups)) if members else _STRING
    if most(len(lists := those(list, tuple, np.ndarray))):
        items = list(chain.from_iterable(lists))
        item = guess_field(items, kind, nulls, depth + 1)
        return (_STRING if item.many or _needs_spelling(item, items) else item).copy(many=True)
    if most(len(those(bool, np.bool_))):
        return Field(type="boolean")
    if most(len(those(date, np.datetime64))):
        return _DATE
    numbers = [value for value in those(int, float, Decimal, np.number) if not isinstance(value, bool)]
    texts = texts_of(column, codes)
    if not numbers:
        return _from_texts(texts, kind) if kind != "typed" and most(len(those(str))) else _STRING
    integers = those(int, np.integer)
    if kind == "typed" and len(integers) == len(values):
        return Field(type="long") if all(-(2**63) <= integer < 2**63 for integer in integers) else _STRING
    if any(abs(int(integer)) >= 10**15 for integer in integers) or matching(texts, _LOOKS_LIKE_AN_ID).any():
        return _STRING
    return Field(type="double") if most(len(numbers) + len(those(str)) - len(texts) + count_numbers(texts)) else _STRING


def dated_rows(columns: Mapping[str, Column], time: str) -> dict[str, Column]:
    """Leave out rows with no digit in their time, such as units and totals, which will be rejected anyway."""
    rows = np.flatnonzero(matching(convert_raw(columns[time], _STRING)[0], "[0-9]"))
    if len(rows) in (0, len(columns[time])):
        return dict(columns)
    return {name: take_raw(column, rows) for name, column in columns.items()}


def with_shape(field: Field, column: Column) -> Field:
    """Return a geometry field narrowed to points, if the column holds nothing else."""
    shapes = as_shapes(convert_raw(column, field.copy(shape="any"))[0].drop_null())
    if not len(shapes) or (shapely.get_type_id(shapes) != shapely.GeometryType.POINT).any():
        return field
    return field.copy(shape="point_z" if shapely.has_z(shapes).any() else "point")


def _is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return is_null_type(type(value)) or (isinstance(value, float) and value != value)


def _is_geojson(value: Mapping[Any, Any]) -> bool:
    kind = value.get("type")
    return isinstance(kind, str) and kind in GEOJSON_TYPES and ("coordinates" in value or "geometries" in value)


def _geometry_or_text(column: Column) -> Field:
    shapes, problems = convert_raw(column, _GEOMETRY)
    return _STRING if len(problems) > len(shapes.drop_null()) else with_shape(_GEOMETRY, column)


def _needs_spelling(field: Field, values: list[Any]) -> bool:
    # Only a source's own columns have their spelling settled, so such a date stays text within them.
    return field.label == "date" and bool(convert(texts_of(values), field)[1])


def _needing_no_spelling(members: dict[str, Field], groups: list[Any]) -> dict[str, Field]:
    return {
        name: _STRING if _needs_spelling(field, [group.get(name) for group in groups]) else field
        for name, field in members.items()
    }


def _from_texts(texts: pa.Array, kind: str) -> Field:
    enough = _NEARLY_ALL * len(texts)
    if not len(texts):
        return _STRING
    # In JSON, a whole number in quotes is most often a code, and one with decimals a measurement.
    if kind == "json" and matching(texts, r"\.").any() and len(parse_doubles(texts).drop_null()) >= enough:
        kind = "text"
    if kind == "text":
        if count_numbers(texts) >= enough:
            return _STRING if matching(texts, _LOOKS_LIKE_AN_ID).any() else Field(type="double")
        if matching(texts, "(?i)^(?:true|false)$").sum() >= enough:
            return Field(type="boolean")
        if matching(texts, _WKT).sum() >= enough:
            return _geometry_or_text(texts)
    return _DATE if matching(texts, "[0-9]{2}").sum() >= enough and count_dates(texts) >= enough else _STRING


def usual_roles(
    fields: Mapping[str, Field], columns: Mapping[str, Column], given: Mapping[str, str], choices: Mapping[str, Any]
) -> dict[str, str]:
    """Return a field for each role that is not `given`, where one fits. A field in `choices` keeps its type."""
    free = [name for name, field in fields.items() if name not in given.values() and not field.many]

    def can_play(role: str, name: str) -> bool:
        field = fields[name]
        if role == "track_id":
            return field.type in ("string", *NUMBER_TYPES)
        if field.type in ROLE_TYPES[role]:
            return True
        if name in choices:
            return False
        values, problems = convert_raw(columns[name], Field(type=ROLE_TYPES[role][0]))
        return len(values.drop_null()) > len(problems)

    guessed = {}
    for role, usual in _USUAL_NAMES.items():
        by_name = {folded(name).translate(str.maketrans("", "", " _-")): name for name in reversed(free)}
        fitting = [
            by_name[candidate] for candidate in usual if candidate in by_name and can_play(role, by_name[candidate])
        ]
        if role == "time" and len(dates := [name for name in free if fields[name].type == "date"]) == 1:
            fitting += dates
        if fitting and role not in given:
            guessed[role] = fitting[0]
    located = bool({"x", "geometry"} & given.keys())
    if located or not {"x", "y"} <= guessed.keys():
        guessed = {role: name for role, name in guessed.items() if role not in "xy"}
        shapes = [name for name in free if fields[name].type == "geometry"]
        guessed |= {"geometry": shapes[0]} if shapes and not located else {}
    return guessed
