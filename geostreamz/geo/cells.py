"""Cells that tile the globe, each known by a text: H3 hexagons, geohashes and squares. Places are in WGS 84 degrees."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geostreamz.events.batch import Floats, Integers
from geostreamz.events.columns import joined, matching
from geostreamz.events.convert.geometries import Shapes, as_shapes
from geostreamz.events.field import WGS84, crs_name
from geostreamz.extras import needed
from geostreamz.geo import antimeridian
from geostreamz.geo.geodesy.crs import metres_per_unit, transform
from geostreamz.geo.linework import all_finite
from geostreamz.messages import Error

_BASE_32 = b"0123456789bcdefghjkmnpqrstuvwxyz"
_H3 = "^8[0-9a-f]{14}$"
_GEOHASH = f"^[{_BASE_32.decode()}]{{1,12}}$"
_SQUARE = r"^(?P<grid>(?:\d\d?[NS]|\w{1,20}:\w{1,20})/\d{1,7})m/(?P<column>-?\d{1,9})/(?P<row>-?\d{1,9})$"
_ZONE_DEGREES = 6


def h3_cells(x: Floats, y: Floats, resolution: int) -> pa.Array:
    """Return the H3 index of each place."""
    cells = pa.array(needed("h3ronpy.vector", "h3").coordinates_to_cells(y, x, resolution)).dictionary_encode()
    return pa.array(needed("h3ronpy", "h3").cells_to_string(cells.dictionary)).cast(pa.string()).take(cells.indices)


def geohashes(x: Floats, y: Floats, length: int) -> pa.Array:
    """Return the geohash of each place. One on a border is in the cell to its north or east.

    >>> geohashes(np.array([10.40744]), np.array([57.64911]), 11).to_pylist()
    ['u4pruydqqvj']
    """
    east, north = (
        (np.floor(degrees * 2.0**29 / half) + 2**29).clip(0, 2**30 - 1).astype(np.int64)
        for degrees, half in ((x, 180), (y, 90))
    )
    which, codes = pd.factorize((_spaced(east) << 1 | _spaced(north)) >> 5 * (12 - length))
    letters = np.frombuffer(_BASE_32, np.uint8)[codes[:, None] >> 5 * np.arange(length)[::-1] & 31]
    return pa.array(letters.view(f"S{length}").ravel(), pa.string()).take(which)


def _spaced(numbers: Integers) -> Integers:
    """Put a zero before each bit."""
    masks = 0x0000FFFF0000FFFF, 0x00FF00FF00FF00FF, 0x0F0F0F0F0F0F0F0F, 0x3333333333333333, 0x5555555555555555
    for shift, mask in zip((16, 8, 4, 2, 1), masks, strict=True):
        numbers = (numbers | numbers << shift) & mask
    return numbers


def squares(x: Floats, y: Floats, crs: str, metres: int, grid: str | None) -> pa.Array:
    """Return the square of each place in `crs`, on the grid of another CRS, or of its UTM zone. Null if it has none.

    >>> squares(np.array([-74.0]), np.array([40.7]), WGS84, 500, None).to_pylist()
    ['18N/500m/1168/9011']
    """
    names, grids = [grid], np.zeros(len(x), np.int64)
    if grid is None:
        grids, zones = pd.factorize(((x + 180) // _ZONE_DEGREES).clip(0, 59).astype(np.int64) * 2 + (y < 0))
        names = [f"{zone // 2 + 1}{'NS'[zone % 2]}" for zone in zones]
    parts, numbers, count = [pa.array([], pa.string())], np.zeros(len(x), np.int64), 0
    for number, name in enumerate(map(str, names)):
        rows, target = slice(None) if len(names) == 1 else grids == number, _crs_of(name)
        places = np.floor(np.array(transform(x[rows], y[rows], crs, target)) / _side(target, metres))
        columns, lines = np.where((abs(places) < 1e9).all(axis=0), places, -(2**31)).astype(np.int64)
        which, cells = pd.factorize(columns << 32 | lines & 0xFFFFFFFF)
        texts = (pa.array(axis, mask=axis == -(2**31)).cast(pa.string()) for axis in (cells >> 32, cells << 32 >> 32))
        parts.append(joined(f"{name}/{metres}m/", next(texts), "/", next(texts)))
        numbers[rows], count = which + count, count + len(cells)
    return pa.concat_arrays(parts).take(numbers)


def polygons(cells: pa.Array) -> Shapes:
    """Return the outline of each cell, cut at the antimeridian, or None for a text that is no cell."""
    shapes = np.full(len(cells), None)
    for pattern, outlines in {_H3: _hexagons, _GEOHASH: _boxes, _SQUARE: _squares}.items():
        if (rows := matching(cells, pattern)).any():
            shapes[rows] = outlines(cells.filter(rows))
    return shapes


def _hexagons(cells: pa.Array) -> Shapes:
    numbers = pa.array(needed("h3ronpy", "h3").cells_parse(cells, set_failing_to_invalid=True))
    shapes, wkb = np.full(len(cells), None), needed("h3ronpy.vector", "h3").cells_to_wkb_polygons(numbers.drop_null())
    shapes[np.asarray(numbers.is_valid())] = as_shapes(pa.array(wkb).cast(pa.binary()))
    return antimeridian.cut(shapes)


def _boxes(cells: pa.Array) -> Shapes:
    letters, lengths = np.array(cells.to_pylist(), "S12").view(np.uint8).reshape(-1, 12), pc.binary_length(cells)
    digits = np.frombuffer(_BASE_32, np.uint8).searchsorted(letters)
    bits = (digits[:, :, None] >> np.arange(5)[::-1] & 1).reshape(-1, 30, 2)
    corner = (bits * 0.5 ** np.arange(1, 31)[:, None]).sum(axis=1) * [360, 180] - [180, 90]
    size = 0.5 ** ((5 * lengths.to_numpy()[:, None] + [1, 0]) // 2) * [360, 180]
    return np.asarray(shapely.box(*corner.T, *(corner + size).T))


def _squares(cells: pa.Array) -> Shapes:
    grids, *axes = pc.extract_regex(cells, _SQUARE).flatten()
    shapes, corners = np.full(len(cells), None), np.array([axis.cast(pa.int64()) for axis in axes])
    for grid in grids.unique().to_pylist():
        rows, (name, metres) = np.asarray(pc.equal(grids, grid)), grid.split("/")
        try:
            crs, side = (crs := _crs_of(name)), _side(crs, int(metres))
        except Error:
            continue
        ring = (corners[:, rows, None] + np.array([[0, 1, 1, 0, 0], [0, 0, 1, 1, 0]])[:, None]) * side
        x, y = transform(ring[0], ring[1], crs, WGS84)
        west = (int(name[:-1]) - 1) * _ZONE_DEGREES - 180 if ":" not in name else None
        x = x if west is None else (x - west + 180) % 360 + west - 180
        own = shapely.polygons(np.stack([x, y], axis=-1))
        own[~all_finite(own)] = None
        if west is not None:  # a square ends where its zone does
            beyond = ((x < west) | (x > west + _ZONE_DEGREES)).any(axis=1)
            own[beyond] = shapely.clip_by_rect(own[beyond], west, -90, west + _ZONE_DEGREES, 90)
        shapes[rows] = antimeridian.cut(np.where(shapely.is_empty(own), np.array(None), own))
    return shapes


def _crs_of(grid: str) -> str:
    zone = re.fullmatch(r"([1-9]|[1-5]\d|60)([NS])", grid)
    return f"EPSG:{(32600 if zone[2] == 'N' else 32700) + int(zone[1])}" if zone else crs_name(grid)


def _side(crs: str, metres: int) -> float:
    if not (unit := metres_per_unit(crs)) or not metres:
        raise Error("squares need a projected CRS.")
    return metres / unit
