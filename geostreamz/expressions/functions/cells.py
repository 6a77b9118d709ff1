"""The cell of a grid that a point is in, and a cell's polygon."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geostreamz.events.batch import Floats
from geostreamz.events.columns import flags
from geostreamz.events.convert.geometries import as_wkb
from geostreamz.events.field import CELL, WGS84, Field, crs_name
from geostreamz.expressions.functions.geometry import coordinates_of, in_degrees
from geostreamz.expressions.syntax import quote
from geostreamz.expressions.terms import Scope, Term, Value, checked
from geostreamz.extras import needed
from geostreamz.geo import cells
from geostreamz.geo.geodesy.crs import metres_per_unit
from geostreamz.geo.geodesy.distances import parse_distance
from geostreamz.messages import Error, about

_LARGEST_SQUARE = 100_000


def h3(text: str, point: Term, resolution: Term) -> Term:
    """Return the H3 hexagon that a point is in."""
    with about(f"in {quote(text)}"):
        needed("h3ronpy", "h3")
        if not 0 <= (level := resolution.known) <= 15:
            raise Error("the resolution should be from 0 to 15. At 8, a hexagon is about 1 km across.")
    return _cell(text, point, lambda x, y: cells.h3_cells(x, y, level))


def geohash(text: str, point: Term, length: Term) -> Term:
    """Return the geohash of a point."""
    if not 1 <= (level := length.known) <= 12:
        raise Error(f"in {quote(text)}, the length should be from 1 to 12. At 6, a cell is about 1 km across.")
    return _cell(text, point, lambda x, y: cells.geohashes(x, y, level))


def square(text: str, point: Term, size: Term, crs: Term | None = None) -> Term:
    """Return the square that a point is in, on the grid of a projected CRS or else of the point's UTM zone."""
    with about(f"in {quote(text)}"):
        metres, grid = parse_distance(size.known), crs_name(crs.known) if crs else None
        if not (metres.is_integer() and metres <= _LARGEST_SQUARE):
            raise Error("the size should be a whole number of metres, up to 100km.")
        if grid and not (metres_per_unit(grid) and re.fullmatch(r"\w+:\w+", grid)):
            raise Error("the CRS should be the code of a projected one, such as 'EPSG:27700'. Or leave it out.")
    own = point.field.crs if grid else None
    return _cell(text, point, lambda x, y: cells.squares(x, y, own or WGS84, int(metres), grid), as_given=bool(own))


def polygon(text: str, cell: Term) -> Term:
    """Return the outline of a cell of any of these kinds, in longitude and latitude."""

    def kernel(scope: Scope, values: Value) -> Value:
        encoded = scope.array(values).dictionary_encode()
        shapes = cells.polygons(encoded.dictionary)
        wrong = flags(pc.take(shapely.is_missing(shapes), encoded.indices))
        scope.reject(wrong, f"in {quote(text)}, the text is no cell that h3(), geohash() or square() gives.")
        return as_wkb(shapes).take(encoded.indices)

    return checked(text, Field("geometry"), kernel, cell)


def _cell(text: str, point: Term, find: Callable[[Floats, Floats], pa.Array], *, as_given: bool = False) -> Term:
    def kernel(scope: Scope, values: Value) -> Value:
        x, y = coordinates_of(scope, text, values)[:2] if as_given else in_degrees(scope, text, point, values)
        if not as_given and (beyond := abs(x) > 180).any():
            x = np.where(beyond, (x + 180) % 360 - 180, x)
        if (placed := ~np.isnan(x + y)).all():
            return find(x, y)
        return find(x[placed], y[placed]).take(pa.array(np.cumsum(placed) - 1, mask=~placed))

    return checked(text, Field("string", tags=[CELL]), kernel, point)
