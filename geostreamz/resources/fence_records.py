"""The records of any source as the shapes and columns of fences."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from shapely.geometry import shape as shape_of

from geostreamz.events.batch import Floats
from geostreamz.events.convert.geometries import Shapes, as_points, as_shapes
from geostreamz.events.field import WGS84, Field
from geostreamz.events.names import folded, match_names
from geostreamz.formats.decode.chunks import Column, RawColumns, convert_raw, joined, raw_values
from geostreamz.formats.decode.members import member_columns
from geostreamz.formats.infer.guessing import usual_roles
from geostreamz.formats.infer.sample import RecordSample
from geostreamz.formats.inference import column_fields
from geostreamz.geo.fences.attributes import as_column
from geostreamz.geo.fences.features import Features
from geostreamz.geo.geodesy.circles import Circle
from geostreamz.geo.geodesy.distances import METRES_IN, parse_distance
from geostreamz.geo.linework import object_array
from geostreamz.messages import Error, about, suggest

_TEXT, _DOUBLE = Field("string"), Field("double")
GEOMETRY_NAMES = ("geometry", "geom", "wkt", "the_geom", "shape")
_RADIUS = re.compile(r"(?:[a-z]+[ _])?radius(?:[\s_(\[-]*(?:in[\s_]+)?([a-z]+)[)\]]?)?")
_TOTAL = re.compile(r"(grand )?total|sum|gesamt|totaal", re.IGNORECASE)
_UNITS = {"metres": "m", "meters": "m", "kilometres": "km", "kilometers": "km", "feet": "ft", "miles": "mi"}
_UNITS |= {"yards": "yd", "nm": "nmi"} | {unit: unit for unit in METRES_IN}


def features_from(parts: Iterable[RawColumns], columns: Mapping[str, str | None], crs: str | None) -> Features:
    """Return records that were read for no definition as features. No record may be lost.

    `columns` has those of the options ``geometry``, ``x``, ``y``, ``radius``, ``name`` and ``category`` that are set.
    """
    raw = joined(list(map(_with_shapes, parts)))
    for refused in raw.refused[:1]:
        raise Error(f"record {refused.position}: {refused.reason}")
    if not raw.columns:
        return Features(object_array([]), usual_crs=WGS84)
    paths = [name for name in columns.values() if name and not match_names([name], raw.columns)]
    raw = replace(raw, columns={**raw.columns, **member_columns(paths, raw.columns, raw.columns.__getitem__)[0]})
    roles = {role: _column(role, columns[role], raw) for role in ("geometry", "x", "y") if columns.get(role)}
    if len(roles.keys() & {"x", "y"}) == 1:
        raise Error("a position needs both x and y.")
    if not roles:
        roles = {role: name for role, name in raw.roles.items() if role in ("geometry", "x", "y")}
        roles = {"geometry": next(iter(raw.geometries))} if raw.geometries else roles
    as_texts = match_names([columns.get("name") or "name", columns.get("category") or ""], raw.columns).values()
    values, fields = _typed(raw, [*raw.geometries, roles.get("geometry", "")], as_texts)
    roles = roles or _usual_position(fields, raw)
    if "geometry" in roles:
        shapes = _shapes(raw, roles["geometry"])
    else:
        x, y = (_numbers(raw, roles[axis], fields[roles[axis]]) for axis in "xy")
        for row in np.flatnonzero(np.isnan(x) != np.isnan(y))[:1]:
            raise Error(f"record {raw.positions[row]} has only one of {roles['x']!r} and {roles['y']!r}.")
        shapes = as_shapes(as_points(x, y))
        if _ends_in_totals(values, x, y):
            shapes[-1] = None
    stated = raw.geometries.get(roles.get("geometry", ""))
    # A format that has a place for a CRS, and leaves it empty, gives no ground to think of degrees.
    usual = None if raw.kind == "typed" and raw.geometries else WGS84
    radius = columns.get("radius") or next((n for n in values if "x" in roles and _RADIUS.fullmatch(folded(n))), None)
    circles = None
    if radius:
        shapes, circles = _circles(raw, shapes, _radii(raw, radius, fields), stated or crs or WGS84)
    kept = {name: column for name, column in values.items() if name not in roles.values()}
    return Features(shapes, kept, stated, usual, circles)


def _column(option: str, name: Any, raw: RawColumns) -> str:
    if not (found := match_names([name], raw.columns)):
        raise Error(f"{option}: there is no column {name!r}. {suggest(name, raw.columns)}")
    return str(found[name])


def _typed(raw: RawColumns, but: list[str], as_texts: Iterable[str]) -> tuple[dict[str, pa.Array], dict[str, Field]]:
    """Return the columns as attributes, and what inference makes of them."""
    names = [name for name in raw.columns if name not in but]
    guessed = names if raw.kind == "text" or not raw.geometries else []
    fields = column_fields(RecordSample(iter([raw])), {name: name for name in guessed if name not in as_texts})
    values = {}
    for name in names:
        column = raw.columns[name]
        if raw.kind == "text" or name in raw.stated:
            field = fields.get(name) or (_TEXT if name in as_texts else raw.stated.get(name, _TEXT))
            typed, problems = convert_raw(column, _TEXT if field.type == "geometry" else field)
            column = convert_raw(column, _TEXT)[0] if problems else typed
        values[name] = as_column(column)
    return values, dict.fromkeys(names, _TEXT) | fields


def _usual_position(fields: Mapping[str, Field], raw: RawColumns) -> dict[str, str]:
    """Return the column of shapes, or else those of x and y. A table of areas often has their centres too."""
    shapes = [name for name, field in fields.items() if field.label == "geometry"]
    shapes = shapes or list(match_names(GEOMETRY_NAMES[:-1], fields).values())
    if len(shapes) > 1 and not (shapes := list(match_names(GEOMETRY_NAMES, shapes).values())[:1]):
        raise Error("several columns hold shapes. Set 'geometry' to the one that is meant.")
    axes = {role: name for role, name in usual_roles(fields, raw.columns, {}, {}).items() if role in ("x", "y")}
    if not shapes and not axes:
        raise Error(
            "no column holds shapes. Set 'geometry' to a column of WKT, or 'x' and 'y' to those of points. "
            f"Its columns are: {', '.join(raw.columns):.300}."
        )
    return {"geometry": shapes[0]} if shapes else axes


def _ends_in_totals(values: Mapping[str, pa.Array], x: Floats, y: Floats) -> bool:
    """Tell whether a spreadsheet's last row adds up the others, coordinates and all."""
    says_so = any(_TOTAL.match(str(column[-1].as_py())) for column in values.values())
    return says_so and bool(np.allclose([np.nansum(x[:-1]), np.nansum(y[:-1])], [x[-1], y[-1]], atol=0.01))


def _numbers(raw: RawColumns, name: str, field: Field) -> Floats:
    numbers, problems = convert_raw(raw.columns[name], field if field.label == "double" else _DOUBLE)
    if problems:
        raise Error(f"record {raw.positions[problems.rows[0]]}: {name}: {problems.reasons[0]}")
    return np.asarray(numbers.to_numpy(zero_copy_only=False))


def _shapes(raw: RawColumns, name: str) -> Shapes:
    """Return a column as shapes. Unlike an event's, a fence's ring may be left open."""
    column: Column = raw.columns[name]
    if not isinstance(column, list) and column.type == pa.binary():
        try:
            return np.asarray(shapely.from_wkb(column.to_numpy(zero_copy_only=False), on_invalid="fix"))
        except (shapely.errors.ShapelyError, NotImplementedError) as error:
            raise Error(f"it has a shape that cannot be a fence ({error}). Save it with straight edges.") from None
    if isinstance(column, list):
        column = _with_shapes(raw, [name]).columns[name]
        if all(value is None or isinstance(value, shapely.Geometry) for value in column):
            return object_array(column)
    shapes, problems = convert_raw(column, Field("geometry"))
    if problems:
        raise Error(f"record {raw.positions[problems.rows[0]]}: {name}: {problems.reasons[0]}")
    return as_shapes(shapes)


def _with_shapes(raw: RawColumns, names: Iterable[str] = ()) -> RawColumns:
    """Return records with shapes in place of GeoJSON, whose many small lists would slow the garbage collector."""
    lists = {name: column for name in names or raw.geometries if isinstance(column := raw.columns.get(name), list)}
    shapes = {name: list(map(_from_geojson, column, raw.positions)) for name, column in lists.items()}
    return replace(raw, columns={**raw.columns, **shapes}, record=str)


def _from_geojson(value: Any, position: int) -> Any:
    if not isinstance(value, Mapping) or "type" not in value:
        return value
    try:
        if value["type"] == "Polygon" and len(rings := value["coordinates"]) == 1 and len(rings[0]) > 3:
            return shapely.polygons(rings[0])  # several times quicker
        return shape_of(value)
    except (LookupError, TypeError, ValueError, AttributeError, shapely.errors.ShapelyError) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise Error(f"feature {position} is not a GeoJSON feature: {reason}.") from None


def _radii(raw: RawColumns, radius: str, fields: Mapping[str, Field]) -> list[float | None]:
    """Return each record's radius in metres, from one distance for all, or from a column whose name may give a unit."""
    if radius[:1].isdigit() and not match_names([radius], raw.columns):
        with about("radius"):
            return [parse_distance(radius)] * len(raw.positions)
    name = _column("radius", radius, raw)
    unit = re.split(r"[^a-z]+", folded(name).rstrip(")]"))[-1].removeprefix("radius")
    if unit not in _UNITS and (named := _RADIUS.fullmatch(folded(name))) and named[1]:
        raise Error(f"the unit of the column {name!r} is not known. Name it radius_m, or use {', '.join(METRES_IN)}.")
    column, beside = raw.columns[name], match_names(["unit", "units", "radius_unit", "radius_units"], raw.columns)
    units = [unit] * len(column)
    if beside and unit not in _UNITS:  # which may as well be that of another column, or a vehicle
        given = [folded(value) for value in raw_values(raw.columns[next(iter(beside.values()))])]
        units = given if set(given) <= {*_UNITS, "none"} else units
    radii: list[float | None] = []
    numbers = convert_raw(column, fields[name] if fields[name].label == "double" else _DOUBLE)[0].to_pylist()
    for number, unit, value, position in zip(numbers, units, raw_values(column), raw.positions, strict=True):
        with about(f"record {position}: {name}"):
            value = value if number is None else number * METRES_IN[_UNITS.get(unit, "m")]
            radii.append(None if value is None else parse_distance(value))
    return radii


def _circles(raw: RawColumns, shapes: Shapes, radii: list[float | None], crs: str) -> tuple[Shapes, Shapes]:
    """Return the shapes with a circle in place of each point, and those circles."""
    shapes, circles = shapes.copy(), np.full(len(shapes), None)
    for row in np.flatnonzero((shapely.get_type_id(shapes) == shapely.GeometryType.POINT) & ~shapely.is_empty(shapes)):
        with about(f"record {raw.positions[row]}"):
            if radii[row] is None:
                raise Error("it has a position, but no radius.")
            circles[row] = Circle.checked((shapes[row].x, shapes[row].y, radii[row]), crs)
            shapes[row] = circles[row].outline(crs)
    return shapes, circles
