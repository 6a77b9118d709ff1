"""Guesses from a sample: the type of each column from its values, and its role from its name."""

import re
from collections.abc import Iterable, Mapping
from datetime import date
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geostreamz.events.batch import as_microseconds
from geostreamz.events.columns import MOST_NESTING, matching
from geostreamz.events.convert.geometries import GEOJSON_TYPES, as_shapes
from geostreamz.events.convert.numbers import parse_doubles
from geostreamz.events.convert.values import convert, field_for, is_null_type
from geostreamz.events.field import NUMBER_TYPES, Field
from geostreamz.events.names import can_name_a_field, folded
from geostreamz.formats.decode.chunks import Column, convert_raw, take_raw
from geostreamz.formats.decode.times_of_day import TIME_OF_DAY
from geostreamz.formats.infer.format_detection import count_dates, count_numbers, texts_of
from geostreamz.messages import Error

_NEARLY_ALL = 0.99
_LONGEST_SNAPSHOT = 15 * 60 * 10**6  # microseconds
_MOST_NULL_WORDS = 10
_NULL_MARKS = r"(?i)^(?:#?n/?a|null|none|-{1,3}|[\x{2013}\x{2014}?]|#(?:div/0|value|ref|num)!)$"
_LOOKED_AT = 100
_DAY = r"^(?:[0-9]{1,4}[-/. ](?:[0-9]{1,2}|[A-Za-z]{3,9})[-/. ][0-9]{2,4}(?:T00:00:00Z?)?|(?:19|20)[0-9]{6})$"
_NAME_OF_A_CLOCK = re.compile(r"time|utc|gmt|zeit|heure|hora|tijd", re.IGNORECASE)
_WIDTH_OF_A_CODE = 4  # courses are often padded to three digits
_NAME_OF_A_CODE = re.compile(r"(?:(?i:(?:^|[^a-z])(?:id|no|nr)|code|zip|squawk|number)|[a-z](?:Id|ID|No))$")
_LOOKS_LIKE_AN_ID = r"^[+-]?(?:0[0-9]|[0-9]{16,}$)"
_WKT = r"(?i)^(?:(?:multi)?(?:point|linestring|polygon)|geometrycollection)\s*[zm]*\s*(?:\(|empty)"
_STRING, _GEOMETRY, _DATE = Field(type="string"), Field(type="geometry"), Field(type="date")
# In order of preference, in lower case, and without spaces, dashes and underscores.
_USUAL_NAMES = {
    "track_id": (
        *("trackid", "mmsi", "icao24", "vehicleid", "deviceid", "assetid", "trajectoryid", "trajid", "unitid"),
        *("bikeid", "imei", "vehicle", "track", "device", "id"),
    ),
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


def split_time(time: str, columns: Mapping[str, Column]) -> tuple[str, str] | None:
    """Return the column of days and that of times of day, if `time` is one of just one such pair."""

    def those(pattern: str) -> list[str]:
        texts = {name: convert_raw(values[:_LOOKED_AT], _STRING)[0].drop_null() for name, values in columns.items()}
        return [name for name, some in texts.items() if len(some) and matching(some, pattern).mean() > 0.5]

    if not matching(convert_raw(columns[time][:_LOOKED_AT], _STRING)[0], f"{TIME_OF_DAY}|{_DAY}").any():
        return None
    days, clocks = those(_DAY), those(TIME_OF_DAY)
    # A column such as "duration" looks like a time of day too.
    clocks = [time] if time in clocks else [name for name in clocks if _NAME_OF_A_CLOCK.search(name)]
    days = [time] if time in days else days if time in clocks else []
    return (days[0], clocks[0]) if len(days) == len(clocks) == 1 else None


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


def _bare(name: str) -> str:
    return folded(name).translate(str.maketrans("", "", " _-."))


def usual_roles_among(names: Iterable[str]) -> set[str]:
    """Return the roles that some of these names usually have, whatever their values."""
    bare = {_bare(part) for name in names for part in (name, name.rpartition(".")[2])}
    return {role for role, usual in _USUAL_NAMES.items() if not bare.isdisjoint(usual)}


def _likely_track_ids(names: list[str], columns: Mapping[str, Column]) -> list[str]:
    """Return those columns whose values repeat, or else those that can be the ids of a snapshot, each seen once."""
    texts = {name: convert_raw(columns[name], _STRING)[0].drop_null() for name in names}
    repeating = [name for name in names if len(texts[name].unique()) < len(texts[name])]
    return repeating or [name for name in names if _bare(name) != "id" or _is_snapshot(texts[name], columns)]


def _is_snapshot(ids: pa.Array, columns: Mapping[str, Column]) -> bool:
    """Tell whether rows are of about one moment, and their ids are more than a count of them."""
    if len(ids) < 3:
        return True
    numbers = parse_doubles(ids).to_numpy(zero_copy_only=False)
    times = (convert_raw(values, _DATE)[0] for name, values in columns.items() if "time" in usual_roles_among([name]))
    spans = [np.ptp(as_microseconds(dates.drop_null())) for dates in times if dates.null_count < len(dates)]
    return not (np.diff(numbers) == 1).all() and int(min(spans, default=0)) <= _LONGEST_SNAPSHOT


def with_null_marks(column: Column, kind: str) -> Field | None:
    """Return a number field for a column that holds only numbers and the usual marks for none, such as ``n/a``."""
    texts = texts_of(column)
    marks = texts.filter(matching(texts, _NULL_MARKS)).unique().to_pylist()
    field = guess_field(column, kind, marks) if marks and kind != "typed" else _STRING
    return field.copy(nulls=marks) if field.label == "double" else None


def with_null_words(field: Field, column: Column) -> Field:
    """Return a number field with each plain word among its values, such as ``ground``, as a null code."""
    texts = texts_of(column, field)
    words = texts.filter(~matching(texts, "[0-9]")).unique().to_pylist()
    return field.copy(nulls=(*field.nulls, *words)) if 0 < len(words) <= _MOST_NULL_WORDS else field


def could_be_codes(name: str, column: Column) -> bool:
    """Tell whether numbers that are written as text are all whole, and by their width or their name may be codes."""
    texts = texts_of(column)
    texts = texts.filter(matching(texts, "[0-9]"))
    if not len(texts) or not matching(texts, "^[0-9]+$").all():
        return False
    widths = pc.binary_length(texts).unique().to_pylist()
    return (len(widths) == 1 and widths[0] >= _WIDTH_OF_A_CODE) or bool(_NAME_OF_A_CODE.search(name))


def usual_roles(
    fields: Mapping[str, Field], columns: Mapping[str, Column], given: Mapping[str, str], choices: Mapping[str, Any]
) -> dict[str, str]:
    """Return a field for each role that is not `given`, where one fits. A field in `choices` keeps its type."""
    free = [name for name, field in fields.items() if name not in given.values() and not field.many]

    def can_play(role: str, name: str) -> bool:
        field = fields[name]
        if role == "track_id":
            return field.type in ("string", *NUMBER_TYPES)
        if role == "time" and convert_raw(columns[name], _STRING)[0].null_count > len(columns[name]) / 2:
            return False  # most records would be rejected for having no time
        if field.type in ROLE_TYPES[role]:
            return True
        if name in choices:
            return False
        values, problems = convert_raw(columns[name], Field(type=ROLE_TYPES[role][0]))
        return len(values.drop_null()) > len(problems)

    guessed = {}
    for role, usual in _USUAL_NAMES.items():
        # The last part of a dotted name will do for a time or an axis. The id of some inner thing is no track id.
        by_name = {} if role == "track_id" else {_bare(name.rpartition(".")[2]): name for name in reversed(free)}
        by_name |= {_bare(name): name for name in reversed(free)}
        fitting = [
            by_name[candidate] for candidate in usual if candidate in by_name and can_play(role, by_name[candidate])
        ]
        if role == "time" and len(dates := [name for name in free if fields[name].type == "date"]) == 1:
            fitting += [name for name in dates if can_play(role, name)]
        if role == "track_id":
            fitting = _likely_track_ids(fitting, columns)
        if fitting and role not in given:
            guessed[role] = fitting[0]
    located = bool({"x", "geometry"} & given.keys())
    if located or not {"x", "y"} <= guessed.keys():
        guessed = {role: name for role, name in guessed.items() if role not in "xy"}
        shapes = [name for name in free if fields[name].type == "geometry"]
        guessed |= {"geometry": shapes[0]} if shapes and not located else {}
    return guessed
