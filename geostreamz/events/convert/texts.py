"""Columns as text and as JSON, the way our outputs write them."""

import json
import math
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geostreamz.events.columns import (
    flags,
    is_list,
    joined,
    list_lengths,
    lists_of,
    matching,
    may_hold,
    null_where,
    plain,
    taken,
)
from geostreamz.events.convert.dates import to_dates
from geostreamz.events.convert.geometries import as_shapes, is_point_type
from geostreamz.events.field import Field

_DATE = Field(type="date")
_LONGEST_DATE = len("2024-05-01T10:00:00.250001Z")
_FIRST_WITH_EXPONENT = 1e16
_EXACT_DECIMALS = 24  # GEOS's "full precision" stops at 16 decimals, which rounds numbers below 1
_ESCAPED_IN_JSON = b'"\\' + bytes(range(32))
_AS_THEY_ARE = frozenset([str, int, bool, type(None)])
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def as_text(values: pa.Array, field: Field | None = None) -> pa.Array:
    """Return any column as text: dates in ISO 8601 UTC, geometry as WKT, lists and groups as JSON.

    `field` tells a point from a group of numbers named x and y. Without it, that is a point.

    Examples
    --------
    >>> as_text(pa.array([12.0, 0.5, None])).to_pylist()
    ['12', '0.5', None]
    """
    values = plain(values)
    kind = values.type
    if kind == pa.string():
        return values
    if pa.types.is_duration(kind):
        values = as_seconds(values)
    if pa.types.is_floating(values.type):
        return _floats(values)
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return _dates(values)
    if pa.types.is_decimal(kind):
        return pc.replace_substring_regex(values.cast(pa.string()), r"(?:\.0*|(\.[0-9]*[1-9])0*)$", r"\1")
    if kind == pa.binary():
        return _bytes(values)
    if _holds_points(kind, field):
        flat, high = _point_coordinates(values, " ")
        return pc.coalesce(joined("POINT Z (", high, ")"), joined("POINT (", flat, ")"))
    if pa.types.is_nested(kind):
        return null_where(as_json(values, field), flags(values.is_null()))
    return values.cast(pa.string())


def as_seconds(durations: pa.Array) -> pa.Array:
    """Return Arrow durations as seconds."""
    return pc.divide(durations.view(pa.int64()).cast(pa.float64(), safe=False), _PER_SECOND[durations.type.unit])


def as_json(values: pa.Array, field: Field | None = None, *, wind: bool = True) -> pa.Array:
    """Return each value as JSON text: ``null`` for null, and GeoJSON for geometry. `wind` turns rings by RFC 7946."""
    values = plain(values)
    kind = values.type
    if pa.types.is_map(kind):
        texts = pa.array(
            [object_as_json(None if pairs is None else dict(pairs)) for pairs in values.to_pylist()], pa.string()
        )
    elif is_list(kind):
        items = lists_of(as_json(values.flatten(), field, wind=wind), list_lengths(values), flags(values.is_null()))
        texts = joined("[", pc.binary_join(items, ","), "]")
    elif _holds_points(kind, field):
        flat, high = _point_coordinates(values, ",")
        texts = joined('{"type":"Point","coordinates":[', pc.coalesce(high, flat), "]}")
    elif pa.types.is_struct(kind):
        members = zip([member.name for member in kind], values.flatten(), strict=True)
        objects = as_json_objects(members, (field and field.fields) or {}, len(values), wind=wind)
        texts = null_where(objects, flags(values.is_null()))
    elif kind == pa.binary():
        shapes = as_shapes(values)
        texts = pa.array(shapely.to_geojson(shapely.orient_polygons(shapes) if wind else shapes), pa.string())
        if texts.null_count > values.null_count:
            texts = pc.coalesce(texts, _json_strings(as_text(values)))
    elif pa.types.is_floating(kind):
        texts = as_text(null_where(values, flags(pc.is_inf(values))))
    elif pa.types.is_integer(kind) or pa.types.is_decimal(kind) or kind == pa.bool_():
        texts = as_text(values)
    else:
        texts = _json_strings(as_text(values))
    return texts.fill_null("null")


def as_json_objects(
    columns: Iterable[tuple[str, pa.Array]], fields: Mapping[str, Field], count: int, *, wind: bool = True
) -> pa.Array:
    """Return a JSON object for each of the `count` rows of some named columns."""
    parts: list[Any] = []
    for name, column in columns:
        key = json.dumps(name, ensure_ascii=False)
        parts += [f"{',' if parts else '{'}{key}:", as_json(column, fields.get(name), wind=wind)]
    return joined(*parts, "}") if parts else pa.repeat("{}", count)


def object_as_json(value: Any) -> str:
    """Return any Python value as compact JSON. What JSON has no word for is written as text."""
    return json.dumps(_jsonable(value), ensure_ascii=False, separators=(",", ":"))


def _jsonable(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, float):
        if math.isfinite(value):
            return int(value) if value.is_integer() and abs(value) < _FIRST_WITH_EXPONENT else value
        return None if math.isnan(value) else str(value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {
            str(key): member if type(member) in _AS_THEY_ARE else _jsonable(member) for key, member in value.items()
        }
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, datetime) and value.tzinfo is UTC:
        return value.isoformat().replace("+00:00", "Z")
    return value.isoformat() if isinstance(value, date) else str(value)


def _holds_points(kind: pa.DataType, field: Field | None) -> bool:
    return is_point_type(kind) and (field is None or field.type == "geometry")


def _point_coordinates(points: pa.Array, between: str) -> tuple[pa.Array, pa.Array]:
    x, y, *z = (as_text(axis) for axis in points.flatten())
    flat = joined(x, between, y)
    return flat, joined(flat, between, z[0]) if z else pa.nulls(len(points), pa.string())


def _floats(values: pa.Array) -> pa.Array:
    texts = values.cast(pa.string())
    if not may_hold(texts, b"+"):
        return texts
    numbers = values.to_numpy(zero_copy_only=False)
    # From 1e10 on, Arrow writes an exponent, which would disguise an id or an epoch time.
    large = (np.abs(numbers) >= 1e10) & (np.abs(numbers) < _FIRST_WITH_EXPONENT) & (numbers == np.floor(numbers))
    if not large.any():
        return texts
    return pc.coalesce(null_where(values, ~large).cast(pa.int64(), safe=False).cast(pa.string()), texts)


def _dates(values: pa.Array) -> pa.Array:
    times = to_dates(values, _DATE)[0].view(pa.int64())
    counts = (times.fill_null(0) if times.null_count else times).to_numpy()
    written = pa.array(counts, pa.timestamp("us")).cast(pa.string()).buffers()[2]
    # Arrow writes each as 2024-05-01 10:00:00.250000. The Z goes after the seconds, or after three decimals or six.
    letters = np.empty((len(counts), _LONGEST_DATE), np.uint8)
    letters[:, :-1] = np.frombuffer(written or b"", np.uint8, len(counts) * 26).reshape(-1, 26)
    lengths = 20 + 4 * (counts // 1_000_000 * 1_000_000 != counts) + 3 * (counts // 1_000 * 1_000 != counts)
    letters[:, 10] = ord("T")
    cuts = np.empty(2 * len(counts) + 1, np.int32)
    cuts[::2] = np.arange(0, letters.size + 1, _LONGEST_DATE)
    cuts[1::2] = ends = cuts[:-1:2] + lengths
    letters.ravel()[ends - 1] = ord("Z")
    and_rests = pa.StringArray.from_buffers(2 * len(counts), pa.py_buffer(cuts), pa.py_buffer(letters))
    missing = flags(times.is_null()) if times.null_count else None
    return taken(and_rests, pa.array(np.arange(0, 2 * len(counts), 2), mask=missing))


def _bytes(values: pa.Array) -> pa.Array:
    texts = shapely.to_wkt(as_shapes(values), rounding_precision=_EXACT_DECIMALS)
    for row in np.flatnonzero(np.equal(texts, np.array(None)) & flags(values.is_valid())):
        value = values[row].as_py()
        try:
            texts[row] = value.decode()
        except UnicodeDecodeError:
            texts[row] = value.hex()
    return pa.array(texts, pa.string())


def _json_strings(texts: pa.Array) -> pa.Array:
    if may_hold(texts, _ESCAPED_IN_JSON):
        texts = pc.replace_substring_regex(texts, r'["\\]', r"\\\0")
        for control in map(chr, range(32)) if matching(texts, r"[\x00-\x1f]").any() else ():
            texts = pc.replace_substring(texts, control, json.dumps(control)[1:-1])
    return joined('"', texts, '"')
