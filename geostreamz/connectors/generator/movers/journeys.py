"""Tours along route lines, and tours from stop to stop."""

import numpy as np
import shapely
import shapely.affinity

from geostreamz.connectors.generator.movers.places import parts_of, points_in
from geostreamz.connectors.generator.movers.timetable import Legs, following, wrapped
from geostreamz.events.batch import Floats
from geostreamz.events.convert.geometries import Shapes
from geostreamz.geo.geodesy.ellipsoid import between, onward
from geostreamz.geo.linework import simple_parts, spread
from geostreamz.messages import Error

_MOST_TOURS = 400
_ENOUGH_LEGS = 300_000
_CALLS = 24
_METRES_PER_PIECE = 20_000
_MOST_PIECES = 200


def follow(shapes: Shapes, count: int, random: np.random.Generator) -> Legs:
    """Return tours that go round each closed line, and out and back along each open one."""
    lines = [line for shape in shapes if shapely.get_dimensions(shape) >= 1 for line in _lines(shape)]
    if not lines:
        raise Error("it needs lines, and holds none.")
    paths = [_round_trip(lines[each]) for each in random.permutation(len(lines))[:count]]
    # A line stands several times, since each tour has its own speeds.
    copies = min(_ENOUGH_LEGS // int(_legs(paths).pieces().sum()), _MOST_TOURS // len(paths))
    return _legs((paths * max(copies, 1))[:count])


def _lines(shape: shapely.Geometry) -> list[shapely.Geometry]:
    """Return a shape's lines, with those that were cut at the antimeridian whole again."""
    parts, _ = simple_parts(np.array([shape]))
    lines = [each for each in parts if shapely.get_dimensions(each) == 1 and each.length > 0]
    if len(lines) < 2:
        return lines
    if shape.bounds[0] == -180 and shape.bounds[2] == 180:
        lines = [shapely.affinity.translate(each, 360) if each.bounds[0] == -180 else each for each in lines]
    return list(shapely.get_parts(shapely.line_merge(shapely.multilinestrings(lines))))


def _round_trip(line: shapely.Geometry) -> Floats:
    points = shapely.get_coordinates(line)
    return np.asarray(points[:-1] if line.is_closed else np.concatenate([points, points[-2:0:-1]]))


def _legs(paths: list[Floats]) -> Legs:
    return Legs.through(np.concatenate(paths), np.repeat(np.arange(len(paths)), [len(each) for each in paths]))


def travel(shapes: Shapes, count: int, dwell: float, random: np.random.Generator) -> Legs:
    """Return tours that stand in a stop for `dwell` seconds or so, and then take the shortest way to another."""
    if len(shapes) < 2:
        raise Error(f"it needs two or more shapes to travel between, and holds {len(shapes)}.")
    tours = min(count, _MOST_TOURS)
    stops = np.cumsum(random.integers(1, len(shapes), (tours, _CALLS)), axis=1) % len(shapes)
    # The last call must differ from the first too. With two stops it does, as the calls are even in number.
    while (same := (stops[:, -1] == stops[:, 0]) | (stops[:, -1] == stops[:, -2])).any():
        stops[same, -1] = random.integers(len(shapes), size=same.sum())
    tour = np.repeat(np.arange(tours), _CALLS)
    used, calls = np.unique(stops.ravel(), return_inverse=True)
    berths = shapely.get_coordinates(shapely.point_on_surface(shapes[used]))[calls]
    filled = shapely.area(shapes[used])[calls] > 0
    if filled.any():
        polygons = [
            shapely.multipolygons(parts_of(np.array([each]), 2)) if each.area else each for each in shapes[used]
        ]
        berths[filled] = points_in(np.array(polygons), calls[filled], random)
    onto = berths[following(tour)]
    metres, bearings = between(berths[:, 0], berths[:, 1], onto[:, 0], onto[:, 1])
    # A call's first leg is its wait, and the others are pieces of the geodesic.
    pieces = np.ceil(metres / _METRES_PER_PIECE).clip(4, _MOST_PIECES).astype(np.intp)
    call, piece = spread(pieces + 1)
    gone = metres[call] * (piece - 1).clip(0) / pieces[call]
    start = np.column_stack(onward(berths[call, 0], berths[call, 1], np.nan_to_num(bearings)[call], gone))
    start[piece <= 1] = berths[call[piece <= 1]]
    end = start[following(tour[call])]
    end[:, 0] = start[:, 0] + wrapped(end[:, 0] - start[:, 0])
    return Legs(start, end, tour[call], np.where(piece == 0, dwell * random.uniform(0.5, 1.5, len(call)), 0))
