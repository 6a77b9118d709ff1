"""Points and shapes, moved from one coordinate system to another. x is always east."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial

import numpy as np
import pyproj
from numpy.typing import ArrayLike
from pyproj.network import is_network_enabled, set_network_enabled  # type: ignore[attr-defined]

from geostreamz.events.batch import Floats, Integers
from geostreamz.events.convert.geometries import Shapes
from geostreamz.geo import antimeridian
from geostreamz.geo.geodesy.ellipsoid import MOST_METRES_PER_DEGREE
from geostreamz.geo.linework import all_finite, divided, object_array, redraw
from geostreamz.messages import Error

Projection = Callable[[Floats, Floats], tuple[Floats, Floats]]

# Measured at the thirds of an edge, where a bow has 8/9 of its depth; the promise is 1 cm.
_TOLERANCE_METRES = 0.007
# An edge over a tear in the map never straightens, so the work on it must end.
_MOST_ROUNDS = 12
_MOST_PIECES = 32
_MOST_NEW_VERTICES = 20_000_000


def trace(
    vertices: Floats, line: Integers, project: Projection, metres_per_unit: float | None
) -> tuple[Floats, Integers]:
    """Project lines, adding vertices until each new edge is within 1 cm of the true curve.

    `line` numbers the line of each vertex. `metres_per_unit` is None for a result in degrees.
    """
    unsure = np.append(line[1:] == line[:-1], False)
    most_vertices = len(vertices) + _MOST_NEW_VERTICES
    moved = np.array(project(vertices[:, 0], vertices[:, 1]))
    for _ in range(_MOST_ROUNDS):
        first = np.flatnonzero(unsure)
        bow = _bow(vertices[:, :2].T, moved, first, project, metres_per_unit)
        pieces = np.ones(len(vertices), np.int64)
        # Halving an edge quarters its bow. A tenth more pieces usually saves a round.
        needed = np.minimum(np.ceil(1.1 * np.sqrt(bow / _TOLERANCE_METRES)), _MOST_PIECES)
        pieces[first] = np.where(bow > _TOLERANCE_METRES, needed, 1)
        if not len(vertices) < pieces.sum() <= most_vertices:
            break
        vertices, edge, new = divided(vertices, pieces)
        line, unsure, moved = line[edge], pieces[edge] > 1, moved.take(edge, axis=1)
        moved[:, new] = project(vertices[new, 0], vertices[new, 1])
    return np.column_stack([*moved, vertices[:, 2:]]), line


def _bow(given: Floats, moved: Floats, first: Integers, project: Projection, metres_per_unit: float | None) -> Floats:
    """Return the metres by which the edge after each `first` vertex leaves its chord once projected; NaN if unknown.

    `given` and `moved` have a row of x and one of y, before and after the projection.
    """
    start, end = given.take(first, axis=1), given.take(first + 1, axis=1)
    with np.errstate(invalid="ignore", over="ignore"):
        thirds = project(*np.hstack([start + (end - start) * share for share in (1 / 3, 2 / 3)]))
        x, y = (
            np.concatenate([ends[first], within, ends[first + 1]]).reshape(4, -1)
            for ends, within in zip(moved, thirds, strict=True)
        )
        east, north = x[1:] - x[0], y[1:] - y[0]
        if metres_per_unit is None:
            east = ((east + 180) % 360 - 180) * np.cos(np.radians(np.abs(y).min(axis=0)))
        chord = np.maximum(east[2] ** 2 + north[2] ** 2, np.finfo(float).tiny)
        along = np.clip((east[:2] * east[2] + north[:2] * north[2]) / chord, 0, 1)
        bow = np.hypot(east[:2] - along * east[2], north[:2] - along * north[2]).max(axis=0)
    return np.where(np.isfinite(bow), bow * (metres_per_unit or MOST_METRES_PER_DEGREE), np.nan)


@lru_cache(maxsize=256)
def is_geographic(crs: str) -> bool:
    """Tell whether the coordinates of a CRS are longitude and latitude."""
    return pyproj.CRS(crs).is_geographic


@lru_cache(maxsize=256)
def metres_per_unit(crs: str) -> float | None:
    """Return the length of a projected CRS's unit, or None for a geographic CRS."""
    return None if is_geographic(crs) else pyproj.CRS(crs).axis_info[0].unit_conversion_factor


def describe(crs: str) -> str:
    """Return a CRS's code, or its name where it has no code."""
    return pyproj.CRS(crs).name if "[" in crs else crs


def is_same(first: str, second: str) -> bool:
    """Tell whether two texts mean one CRS, as a ``.prj`` file and an EPSG code may."""
    one, other = pyproj.CRS(first).to_2d(), pyproj.CRS(second).to_2d()
    return one.equals(other, ignore_axis_order=True) or (one.to_epsg() or 0) == other.to_epsg()


def transform(x: ArrayLike, y: ArrayLike, source: str, target: str) -> tuple[Floats, Floats]:
    """Transform points. NaN stays NaN, and a point that cannot be transformed becomes infinite.

    Examples
    --------
    >>> x, y = transform([180.0], [0.0], "EPSG:4326", "EPSG:3857")
    >>> x.round(), y.round()
    (array([20037508.]), array([0.]))
    """
    old_x, old_y = np.asarray(x, np.float64), np.asarray(y, np.float64)
    if source == target:
        return old_x, old_y
    with _offline():
        transformer = _transformer(source, target)
        if old_x.size == 1:
            # pyproj would take an array of one for a number, which numpy warns against.
            moved = transformer.transform(old_x.item(), old_y.item())
            new_x, new_y = (np.full(old_x.shape, value) for value in moved)
        else:
            new_x, new_y = transformer.transform(old_x, old_y)
    failed = ~(np.isfinite(new_x) & np.isfinite(new_y))
    if failed.any():
        missing = np.isnan(old_x[failed]) | np.isnan(old_y[failed])
        new_x[failed] = new_y[failed] = np.where(missing, np.nan, np.inf)
    return new_x, new_y


def transform_shapes(shapes: Shapes, source: str, target: str) -> Shapes:
    """Transform shapes, adding vertices to keep within 1 cm of the source's straight edges.

    None stays None and z stays as it is. A vertex that cannot be transformed becomes infinite.
    A result in degrees is cut at the antimeridian.
    """
    shapes = object_array(shapes)
    if source == target:
        return shapes
    sound = all_finite(shapes)
    if is_geographic(source):
        shapes[sound] = antimeridian.cut(shapes[sound])
    project = partial(transform, source=source, target=target)
    with np.errstate(invalid="ignore"):
        shapes[sound] = redraw(shapes[sound], partial(trace, project=project, metres_per_unit=metres_per_unit(target)))
    if is_geographic(target):
        sound = all_finite(shapes)
        shapes[sound] = antimeridian.cut(shapes[sound], every_jump=True)
    return shapes


@lru_cache(maxsize=256)
def _transformer(source: str, target: str) -> pyproj.Transformer:
    # A Transformer keeps one PROJ object for each thread that uses it.
    try:
        return pyproj.Transformer.from_crs(source, target, always_xy=True)
    except pyproj.exceptions.ProjError:
        raise Error(
            f"there is no way to transform from {describe(source)} to {describe(target)}. Check both CRS."
        ) from None


@contextmanager
def _offline() -> Iterator[None]:
    """Keep PROJ from fetching datum grids, which some installations allow by default."""
    allowed = is_network_enabled()
    if allowed:
        set_network_enabled(False)
    try:
        yield
    finally:
        if allowed:
            set_network_enabled(True)
