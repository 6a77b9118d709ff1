"""Making points, and measuring geometries in metres on the ellipsoid."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import shapely

from geostreamz.events.batch import Batch, Floats
from geostreamz.events.convert.geometries import Shapes, as_points, as_shapes
from geostreamz.events.definition import Definition
from geostreamz.events.field import WGS84, Field, crs_name
from geostreamz.expressions.functions.conversions import converted
from geostreamz.expressions.syntax import quote
from geostreamz.expressions.terms import DOUBLE, Scope, Term, Value, cast, checked
from geostreamz.geo.geodesy import ellipsoid, measures
from geostreamz.geo.geodesy.crs import is_geographic, transform, transform_shapes


def position_field(definition: Definition) -> Field:
    """Return the type of the geometry role as one field."""
    role, unit = definition.geometry, definition.height_unit
    shape = definition[role].shape if isinstance(role, str) else "point_z" if definition.height_field else "point"
    return Field("geometry", shape=shape, crs=definition.crs, **({"unit": unit} if unit else {}))


def positions(events: Batch) -> pa.Array:
    """Return the geometry role as one column."""
    names = events.definition.geometry_fields
    if len(names) == 1:
        return events[names[0]]
    heights = [events[name].to_numpy(zero_copy_only=False).astype(np.float64) for name in names[2:]]
    return as_points(*events.points(), *heights)


def point(text: str, x: Term, y: Term, crs: Term | None = None) -> Term:
    """Return the point at `x` and `y`."""
    field = Field("geometry", shape="point", crs=crs_name(crs.known) if crs else WGS84)
    reason = f"in {quote(text)}, the numbers are not a longitude and a latitude. Swap them, or give their CRS."

    def kernel(scope: Scope, *values: Value) -> Value:
        (east, north), missing = scope.numbers(*values)
        wrong = ~missing & ((abs(east) > 360) | (abs(north) > 90)) & is_geographic(field.crs)
        scope.reject(wrong, reason)
        return as_points(np.where(missing | wrong, np.nan, east), north)

    return checked(text, field, kernel, cast(x, DOUBLE), cast(y, DOUBLE))


def from_text(text: str, term: Term, crs: Term | None = None) -> Term:
    """Return the geometry that WKT, GeoJSON or ``x,y`` spells."""
    return converted(text, Field("geometry", crs=crs_name(crs.known) if crs else WGS84), term)


def coordinate(axis: int) -> Callable[[str, Term], Term]:
    """Return the builder of a point's x, y or z, in its own CRS."""
    return lambda text, term: checked(
        text, DOUBLE, lambda scope, values: _doubles(coordinates_of(scope, text, values)[axis]), term
    )


def distance(text: str, first: Term, second: Term) -> Term:
    """Return the metres between the nearest points of two geometries."""
    if "any" not in (first.field.shape, second.field.shape):
        return _between_points(text, 0, first, second)

    def kernel(scope: Scope, one: Value, other: Value) -> Value:
        return _doubles(measures.distance(_shapes(scope, text, first, one), _shapes(scope, text, second, other)))

    return checked(text, DOUBLE, kernel, first, second)


def bearing(text: str, first: Term, second: Term) -> Term:
    """Return the direction from one point to another, in degrees clockwise from north."""
    return _between_points(text, 1, first, second)


def measured(measure: Callable[[Shapes], Floats]) -> Callable[[str, Term], Term]:
    """Return the builder of a measure of one geometry."""
    return lambda text, term: checked(
        text, DOUBLE, lambda scope, values: _doubles(measure(_shapes(scope, text, term, values))), term
    )


def _between_points(text: str, which: int, first: Term, second: Term) -> Term:
    def kernel(scope: Scope, one: Value, other: Value) -> Value:
        ends = *in_degrees(scope, text, first, one), *in_degrees(scope, text, second, other)
        return _doubles(ellipsoid.between(*ends)[which])

    return checked(text, DOUBLE, kernel, first, second)


def in_degrees(scope: Scope, text: str, term: Term, values: Value) -> tuple[Floats, Floats]:
    """Return the longitude and latitude of some points, with NaN for null. One that is not on the earth is rejected."""
    x, y, *_ = coordinates_of(scope, text, values)
    x, y = transform(x, y, term.field.crs, WGS84)
    wrong = np.isinf(x) | (abs(y) > 90)
    scope.reject(wrong, _off_the_earth(text))
    return np.where(wrong, np.nan, x), np.where(wrong, np.nan, y)


def coordinates_of(scope: Scope, text: str, values: Value) -> list[Floats]:
    """Return x, y and z, with NaN for null. A geometry that is no point rejects its row."""
    values = scope.array(values)
    if pa.types.is_struct(values.type):
        return [*(axis.to_numpy(zero_copy_only=False) for axis in values.flatten()), np.full(len(values), np.nan)]
    shapes = _present(as_shapes(values))
    scope.reject(shapely.get_type_id(shapes) > shapely.GeometryType.POINT, f"{quote(text)} takes only points.")
    return [shapely.get_x(shapes), shapely.get_y(shapes), shapely.get_z(shapes)]


def _shapes(scope: Scope, text: str, term: Term, values: Value) -> Shapes:
    shapes = transform_shapes(_present(as_shapes(scope.array(values))), term.field.crs, WGS84)
    coordinates, owners = shapely.get_coordinates(shapes, return_index=True)
    wrong = np.zeros(scope.count, np.bool_)
    wrong[owners[~(np.isfinite(coordinates[:, 0]) & (abs(coordinates[:, 1]) <= 90))]] = True
    scope.reject(wrong, _off_the_earth(text))
    shapes[wrong] = None
    return shapes


def _present(shapes: Shapes) -> Shapes:
    shapes[shapely.is_empty(shapes)] = None
    return shapes


def _doubles(numbers: Floats) -> pa.Array:
    return pa.array(numbers, pa.float64(), mask=np.isnan(numbers))


def _off_the_earth(text: str) -> str:
    return f"in {quote(text)}, a position is not on the earth. Check its CRS."
