"""Geometry columns from WKB, WKT, GeoJSON and coordinates, and back to shapely objects."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely
from numpy.typing import NDArray

from geostreamz.events.batch import Floats
from geostreamz.events.columns import (
    MOST_NESTING,
    Converted,
    flags,
    is_too_deep,
    lost,
    matching,
    merged,
    null_where,
    plain,
)
from geostreamz.events.convert.numbers import parse_doubles
from geostreamz.events.field import Field
from geostreamz.events.problems import NO_PROBLEMS, Problems

Shapes = NDArray[np.object_]

GEOJSON_TYPES = {"Point", "LineString", "Polygon", "MultiPoint", "MultiLineString", "MultiPolygon"}
GEOJSON_TYPES |= {"GeometryCollection"}
NOT_A_GEOMETRY = "is not a geometry. Write WKT, GeoJSON or 'x,y'."
_WKB_OF_LINE_AND_POLYGON = [b"\1\2\0\0\0", b"\1\3\0\0\0"]  # how these begin, which hold no collections
_COORDINATES = r"^(?P<x>[^,\s]+)\s*,\s*(?P<y>[^,\s]+)(?:\s*,\s*(?P<z>[^,\s]+))?$"
_FLAT_WKB_POINT = np.dtype([("order", "u1"), ("type", "<u4"), ("x", "<f8"), ("y", "<f8")])
_WKB_LINE = np.dtype([("order", "u1"), ("type", "<u4"), ("count", "<u4")])
_WKB_POINT = np.dtype([*_FLAT_WKB_POINT.descr, ("z", "<f8")])
_HEX_WKB = r"^0[01](?:[0-9A-Fa-f]{2}){8,}$"


def is_point_type(kind: pa.DataType) -> bool:
    """Tell whether a type is a struct of numbers named x, y and perhaps z."""
    return (
        pa.types.is_struct(kind)
        and [axis.name for axis in kind] in (["x", "y"], ["x", "y", "z"])
        and all(pa.types.is_floating(axis.type) or pa.types.is_integer(axis.type) for axis in kind)
    )


def as_shapes(values: pa.Array) -> Shapes:
    """Return a column of points or of WKB as shapely objects, with None for null and for bad WKB."""
    if not pa.types.is_struct(values.type):
        return _parsed(shapely.from_wkb, values)
    x, y, z = _axes(values)
    shapes: Shapes = shapely.points(x, y)
    high = ~np.isnan(z)
    shapes[high] = shapely.points(x[high], y[high], z[high])
    shapes[np.isnan(x) | np.isnan(y)] = None
    return shapes


def as_points(x: Floats, y: Floats, *z: Floats) -> pa.Array:
    """Return coordinates as a column of points, with null where x or y is NaN."""
    missing = np.isnan(x) | np.isnan(y)
    axes = [pa.array(axis, mask=missing | np.isnan(axis)) for axis in (x, y, *z)]
    return pa.StructArray.from_arrays(axes, list("xyz")[: len(axes)], mask=pa.array(missing))


def as_wkb(shapes: Shapes) -> pa.Array:
    """Return shapely objects as ISO WKB."""
    return pa.array(shapely.to_wkb(shapes, flavor="iso", byte_order=1), pa.binary())


def points_as_wkb(points: pa.Array) -> pa.Array:
    """Do as `as_wkb` for a column of points, with no shapely object for each."""
    x, y, z = _axes(points)
    is_high = ~np.isnan(z)
    records = np.empty(len(points), _WKB_POINT)
    records["order"], records["type"], records["x"], records["y"], records["z"] = 1, 1 + 1000 * is_high, x, y, z
    offsets = np.repeat(np.arange(len(points) + 1, dtype=np.int32) * _WKB_POINT.itemsize, 2)[:-1]
    offsets[1::2] += _WKB_POINT.itemsize - 8 * ~is_high
    with_gaps = pa.Array.from_buffers(pa.binary(), len(offsets) - 1, [None, *map(pa.py_buffer, (offsets, records))])
    return with_gaps.take(pa.array(np.arange(0, len(with_gaps), 2), mask=np.isnan(x) | np.isnan(y)))


def lines_as_wkb(places: Floats, bounds: NDArray[np.int64]) -> pa.Array:
    """Return a line for the places, each an x and then a y, between each two bounds."""
    heads = np.ones(len(bounds) - 1, _WKB_LINE)
    heads["type"], heads["count"] = 2, np.diff(bounds)
    parts = [
        pa.Array.from_buffers(pa.binary(), len(heads), [None, *map(pa.py_buffer, (offsets.astype(np.int32), values))])
        for values, offsets in ((heads.view(np.uint8), heads.itemsize * np.arange(len(bounds))), (places, 16 * bounds))
    ]
    return pc.binary_join_element_wise(*parts, pa.scalar(b""))


def flat_points_in(wkb: pa.Array) -> tuple[Floats, Floats] | None:
    """Return the x and y of a column of WKB, if every value is a finite 2D point as `as_wkb` writes it."""
    size = _FLAT_WKB_POINT.itemsize
    if not len(wkb) or wkb.null_count or not flags(pc.equal(pc.binary_length(wkb), size)).all():
        return None
    first = np.frombuffer(wkb.buffers()[1], np.int32, 1, 4 * wkb.offset)[0]
    records = np.frombuffer(wkb.buffers()[2], _FLAT_WKB_POINT, len(wkb), first)
    x, y = records["x"].copy(), records["y"].copy()
    return (
        (x, y) if ((records["order"] == 1) & (records["type"] == 1) & np.isfinite(x) & np.isfinite(y)).all() else None
    )


def to_geometries(values: pa.Array, field: Field) -> Converted:
    """Convert WKB, trimmed text or x/y structs to a geometry field."""
    if pa.types.is_struct(values.type):
        x, y, z = _axes(values)
        return _from_axes(x, y, z, field, values)
    if values.type == pa.binary():
        if flat := flat_points_in(values):
            return _from_axes(*flat, np.full(len(values), np.nan), field, values)
        values = null_where(values, flags(pc.equal(pc.binary_length(values), 0)))
        return _from_shapes(as_shapes(values), field, values)
    json = flags(pc.starts_with(values, "{"))
    hexadecimal = matching(values, _HEX_WKB)
    pairs = matching(values, _COORDINATES) & matching(values, r"^[-+.0-9]")
    parts = []
    for marked, parse in (
        (json, shapely.from_geojson),
        (hexadecimal, shapely.from_wkb),
        (~(json | hexadecimal | pairs), shapely.from_wkt),
    ):
        if len(rows := np.flatnonzero(marked)):
            texts = values.take(rows)
            parts.append((rows, _from_shapes(_parsed(parse, texts), field, texts)))
    if len(rows := np.flatnonzero(pairs)):
        parts.append((rows, _from_pairs(values.take(rows), field)))
    return merged(parts, len(values), field.arrow_type)


def _axes(points: pa.Array) -> list[Any]:
    axes = [plain(axis).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) for axis in points.flatten()]
    return axes if len(axes) == 3 else [*axes, np.full(len(points), np.nan)]


def _parsed(parse: Callable[..., Shapes], values: pa.Array) -> Shapes:
    sources = null_where(values, _too_deep(values, parse)).to_numpy(zero_copy_only=False)

    def attempt(some: Any) -> Shapes:
        try:
            with np.errstate(all="ignore"):
                shapes = parse(some, on_invalid="ignore")
        except NotImplementedError:  # a curve, which some versions of shapely refuse for the whole array
            halves = np.array_split(some, 2)
            return np.concatenate([attempt(half) for half in halves]) if len(some) > 1 else np.array([None])
        shapes[shapely.get_type_id(shapes) > shapely.GeometryType.GEOMETRYCOLLECTION] = None
        return shapes

    return attempt(sources)


def _too_deep(values: pa.Array, parse: Callable[..., Shapes]) -> NDArray[np.bool_]:
    # GEOS reads collections by recursion, so deep ones would overflow the stack.
    deep = flags(pc.greater(pc.binary_length(values), 9 * MOST_NESTING))
    if not deep.any():
        return deep
    if parse is not shapely.from_wkb:
        deep = deep & flags(pc.greater(pc.count_substring_regex(values, r"[(\[{]"), MOST_NESTING))
    if values.type == pa.binary():
        deep = deep & ~flags(pc.is_in(pc.binary_slice(values, 0, 5), pa.array(_WKB_OF_LINE_AND_POLYGON)))
    deep = deep.copy()
    for row in np.flatnonzero(deep):
        value = values[row].as_py()
        if parse is shapely.from_wkb:
            deep[row] = _wkb_is_too_deep(bytes.fromhex(value) if isinstance(value, str) else value)
        else:
            deep[row] = is_too_deep(value)
    return deep


def _wkb_is_too_deep(wkb: bytes) -> bool:
    left, at = [1], 0  # how many members each open collection has yet to give
    while left and len(left) <= MOST_NESTING and at < len(wkb):
        order: Any = "little" if wkb[at] else "big"
        code = int.from_bytes(wkb[at + 1 : at + 5], order)
        iso_axes, kind = divmod(code & 0xFFFF, 1000)
        point_size = 8 * (2 + (bool(code >> 31) or iso_axes in (1, 3)) + (bool(code >> 30 & 1) or iso_axes > 1))
        at += 9 if code >> 29 & 1 else 5
        count = int.from_bytes(wkb[at : at + 4], order)
        left[-1] -= 1
        if kind not in range(1, 8):
            return True
        if kind in (2, 3) and len(left) == 1:
            return False
        at += point_size if kind == 1 else 4 + (count * point_size if kind == 2 else 0)
        for _ in range(min(count, len(wkb) // 4) if kind == 3 else 0):
            at += 4 + int.from_bytes(wkb[at : at + 4], order) * point_size
        if kind > 3:
            left.append(count)
        while left and not left[-1]:
            left.pop()
    return len(left) > MOST_NESTING


def _from_pairs(texts: pa.Array, field: Field) -> Converted:
    axes = []
    for part in pc.extract_regex(texts, _COORDINATES).flatten():
        numbers = parse_doubles(null_where(part, flags(pc.equal(part, ""))))
        unreadable = flags(numbers.is_null()) & flags(pc.not_equal(part, ""))
        axes.append(np.where(unreadable, np.inf, numbers.to_numpy(zero_copy_only=False)))
    return _from_axes(axes[0], axes[1], axes[2], field, texts)


def _from_axes(x: Any, y: Any, z: Any, field: Field, source: pa.Array) -> Converted:
    wrong = np.isinf(x) | np.isinf(y) | np.isinf(z) | (np.isnan(x) != np.isnan(y))
    points = as_points(np.where(wrong, np.nan, x), y, *([] if field.shape == "point" else [z]))
    result = points_as_wkb(points) if field.shape == "any" else points
    return result, _problems(source, wrong, NOT_A_GEOMETRY)


def _from_shapes(shapes: Shapes, field: Field, source: pa.Array) -> Converted:
    wrong = shapely.is_missing(shapes) & flags(source.is_valid())
    shapes[shapely.is_empty(shapes)] = None
    coordinates, owners = shapely.get_coordinates(shapes, return_index=True)
    wrong[owners[~np.isfinite(coordinates).all(axis=1)]] = True
    shapes[wrong] = None
    unreadable = _problems(source, wrong, NOT_A_GEOMETRY)
    if field.shape == "any":
        return as_wkb(shapes), unreadable
    others = np.flatnonzero(shapely.get_type_id(shapes) > shapely.GeometryType.POINT)
    reasons = [f"a {shape.geom_type} is not a point. Set the field's shape to 'any'." for shape in shapes[others]]
    points, infinite = _from_axes(shapely.get_x(shapes), shapely.get_y(shapes), shapely.get_z(shapes), field, source)
    return points, Problems.first_of([unreadable, Problems(others, reasons), infinite])


def _problems(source: pa.Array, wrong: NDArray[np.bool_], reason: str) -> Problems:
    return lost(source, null_where(source, wrong), lambda _: reason) if wrong.any() else NO_PROBLEMS
