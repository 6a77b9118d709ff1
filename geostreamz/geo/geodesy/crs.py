"""Points and shapes, moved from one coordinate system to another. x is always east."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial

import numpy as np
import pyproj
from numpy.typing import ArrayLike
from pyproj.network import is_network_enabled, set_network_enabled  # type: ignore[attr-defined]

from geostreamz.events.batch import Floats
from geostreamz.events.convert.geometries import Shapes
from geostreamz.geo import antimeridian
from geostreamz.geo.geodesy.curves import trace
from geostreamz.geo.linework import all_finite, object_array, redraw
from geostreamz.messages import Error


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
    """Tell whether two spellings mean one CRS, as a ``.prj`` file and an EPSG code may."""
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
