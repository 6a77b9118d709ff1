"""Small circles round points in WGS 84 degrees, written straight as WKB.

They have the vertices that `fans` gives a circle. Each is placed by Legendre's series for the end of a geodesic, up to
the cube of its length.
"""

import numpy as np
import pyarrow as pa

from geostreamz.events.batch import Floats
from geostreamz.events.columns import Flags
from geostreamz.geo.geodesy.ellipsoid import ELLIPSOID
from geostreamz.geo.geodesy.planes import QUARTER_EDGES

_LEAST_METRES = 0.001
# A radius, as a share of the distance from the Earth's axis. The series is then true to half a millimetre.
_WIDEST = 0.003
_VERTICES = 4 * QUARTER_EDGES + 1
_BEARINGS = np.linspace(np.pi, -np.pi, _VERTICES)
_EAST, _NORTH = np.sin(_BEARINGS), np.cos(_BEARINGS)
_TERMS_OF_X = np.array([_EAST, _EAST * _NORTH, _EAST**3, _EAST * _NORTH**2])
_TERMS_OF_Y = np.array([_NORTH, _EAST**2, _NORTH**2, _EAST**2 * _NORTH, _NORTH**3])
_POLYGON = np.dtype(
    [("order", "u1"), ("kind", "<u4"), ("rings", "<u4"), ("count", "<u4"), ("ring", "<f8", (_VERTICES, 2))]
)
_CIRCLES_AT_ONCE = 256  # which the processor's cache holds


def are_small(x: Floats, y: Floats, metres: Floats) -> Flags:
    """Tell which circles `small_circles` can draw: those well clear of the poles and of the antimeridian."""
    with np.errstate(invalid="ignore"):
        narrow = metres <= _WIDEST * ELLIPSOID.a * np.cos(np.radians(y))
    small: Flags = narrow & (metres >= _LEAST_METRES) & (np.abs(x) < 179.8) & (np.abs(y) < 90)
    return small


def small_circles(x: Floats, y: Floats, metres: Floats) -> pa.Array:
    """Return a polygon for each centre and radius."""
    cosine, tangent = np.cos(np.radians(y)), np.tan(np.radians(y))
    square, bulge = tangent**2, ELLIPSOID.es / (1 - ELLIPSOID.es) * cosine**2
    arc = metres * np.sqrt(1 - ELLIPSOID.es * (1 - cosine**2)) / ELLIPSOID.a
    second, third, mixed = arc * arc * tangent, arc * arc * arc, 1 + 3 * square + bulge
    of_x = np.column_stack([arc, second, -third * square / 3, third * mixed / 3]) * np.degrees(1 / cosine)[:, None]
    cubes = -third * (mixed - 9 * bulge * square) / 6, -third * bulge * (1 - square) / 2
    of_y = np.column_stack([arc, -second / 2, -1.5 * bulge * second, *cubes]) * np.degrees(1 + bulge)[:, None]

    data = pa.allocate_buffer(len(x) * _POLYGON.itemsize)
    polygons = np.frombuffer(data, _POLYGON)
    for begin in range(0, len(x), _CIRCLES_AT_ONCE):
        some = slice(begin, begin + _CIRCLES_AT_ONCE)
        part = polygons[some]
        part["order"], part["kind"], part["rings"], part["count"] = 1, 3, 1, _VERTICES
        for axis, (centres, factors, terms) in enumerate([(x, of_x, _TERMS_OF_X), (y, of_y, _TERMS_OF_Y)]):
            # Not a matrix product, whose rounding depends on the number of rows.
            part["ring"][..., axis] = np.einsum("ct,tv->cv", factors[some], terms) + centres[some, None]
        part["ring"][:, -1] = part["ring"][:, 0]
    return pa.Array.from_buffers(pa.binary(_POLYGON.itemsize), len(x), [None, data]).cast(pa.binary())
