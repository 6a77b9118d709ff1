"""Plans the tours of movers: along route lines, from stop to stop, or at random inside an area."""

import numpy as np
import shapely
import shapely.affinity
from numpy.typing import NDArray

from geostreamz.connectors.generator.movers.places import parts_of, points_in
from geostreamz.connectors.generator.movers.timetable import Legs, following, wrapped
from geostreamz.events.batch import Floats, Integers
from geostreamz.events.convert.geometries import Shapes
from geostreamz.geo.geodesy.ellipsoid import between, onward
from geostreamz.geo.linework import simple_parts, spread
from geostreamz.messages import Error

_MOST_TOURS = 400
_ENOUGH_LEGS = 300_000
_CALLS = 24
_METRES_PER_PIECE = 20_000
_MOST_PIECES = 200
_TURNS = 48
_POINTS_IN_A_TURN = 12
_TRIES = 40
_LONGEST_LEG_DEGREES = 2.0


def tours_along_routes(shapes: Shapes, count: int, random: np.random.Generator) -> Legs:
    """Return tours that go round each closed line, and out and back along each open one."""
    lines = [line for shape in shapes if shapely.get_dimensions(shape) >= 1 for line in _lines(shape)]
    if not lines:
        raise Error("it needs lines, and holds none.")
    paths = [_round_trip(lines[number]) for number in random.permutation(len(lines))[:count]]
    # A line stands several times, since each tour has its own speeds.
    copies = min(_ENOUGH_LEGS // int(_legs(paths).pieces().sum()), _MOST_TOURS // len(paths))
    return _legs((paths * max(copies, 1))[:count])


def _lines(shape: shapely.Geometry) -> list[shapely.Geometry]:
    """Return a shape's lines, with those that were cut at the antimeridian whole again."""
    parts, _ = simple_parts(np.array([shape]))
    lines = [part for part in parts if shapely.get_dimensions(part) == 1 and part.length > 0]
    if len(lines) < 2:
        return lines
    if shape.bounds[0] == -180 and shape.bounds[2] == 180:
        lines = [shapely.affinity.translate(line, 360) if line.bounds[0] == -180 else line for line in lines]
    return list(shapely.get_parts(shapely.line_merge(shapely.multilinestrings(lines))))


def _round_trip(line: shapely.Geometry) -> Floats:
    points = shapely.get_coordinates(line)
    return np.asarray(points[:-1] if line.is_closed else np.concatenate([points, points[-2:0:-1]]))


def _legs(paths: list[Floats]) -> Legs:
    return Legs.through(np.concatenate(paths), np.repeat(np.arange(len(paths)), [len(path) for path in paths]))


def tours_between_stops(shapes: Shapes, count: int, dwell: float, random: np.random.Generator) -> Legs:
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
            shapely.multipolygons(parts_of(np.array([stop]), 2)) if stop.area else stop for stop in shapes[used]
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


def tours_in_area(shapes: Shapes, count: int, random: np.random.Generator) -> Legs:
    """Return tours for `count` vehicles, none of which touches the edge of the area."""
    polygons = parts_of(np.array([shapely.union_all(parts_of(shapes, 2))]), 2)
    area = shapely.multipolygons(polygons)
    if area.bounds[0] == -180 and area.bounds[2] == 180:  # the antimeridian is no edge
        area = shapely.union_all([shapely.affinity.translate(area, shift) for shift in (-360, 0, 360)])
    shapely.prepare(area)
    sizes = shapely.area(polygons) * np.cos(np.radians(shapely.get_y(shapely.centroid(polygons))))
    homes = random.choice(len(polygons), min(count, _MOST_TOURS), p=sizes / sizes.sum())
    reach = np.minimum(0.3 * np.sqrt(sizes[homes]), _LONGEST_LEG_DEGREES)
    points, tour = _closed(area, _walks(area, points_in(polygons, homes, random), reach, random))
    return Legs.through(_rounded(area, points, tour), np.repeat(tour, _POINTS_IN_A_TURN))


def _clear(area: shapely.Geometry, start: Floats, end: Floats) -> NDArray[np.bool_]:
    return np.asarray(shapely.contains_properly(area, shapely.linestrings(np.stack([start, end], axis=1))))


def _walks(area: shapely.Geometry, homes: Floats, reach: Floats, random: np.random.Generator) -> Floats:
    """Return points by walk and turn. A leg that is blocked is tried again, shorter and turning further."""
    walks = np.repeat(homes[:, None], _TURNS, axis=1)
    headings = random.uniform(0, 2 * np.pi, len(homes))
    for turn in range(1, _TURNS):
        walks[:, turn] = walks[:, turn - 1]
        blocked = np.arange(len(homes))
        for attempt in range(_TRIES):
            here = walks[blocked, turn]
            heading = headings[blocked] + random.uniform(-1, 1, len(blocked)) * min(1.1 + 0.4 * attempt, 2.7)
            length = reach[blocked] * random.uniform(0.3, 1, len(blocked)) * 0.75**attempt
            east = np.sin(heading) / np.cos(np.radians(here[:, 1])).clip(0.05)
            there = here + length[:, None] * np.column_stack([east, np.cos(heading)])
            clear = _clear(area, here, there)
            walks[blocked[clear], turn], headings[blocked[clear]] = there[clear], heading[clear]
            blocked = blocked[~clear]
            if not len(blocked):
                break
    return walks


def _closed(area: shapely.Geometry, walks: Floats) -> tuple[Floats, Integers]:
    """Close each walk from its last point that sees its first, or if that is early, by going back the way it came."""
    homes = np.repeat(walks[:, 0], _TURNS, axis=0)
    sees_home = _clear(area, walks.reshape(-1, 2), homes).reshape(-1, _TURNS)
    lengths = _TURNS - sees_home[:, ::-1].argmax(axis=1)
    tours = [
        walk[:length] if sees[length - 1] and length > _TURNS // 2 else np.concatenate([walk, walk[-2:0:-1]])
        for walk, length, sees in zip(walks, lengths, sees_home, strict=True)
    ]
    return np.concatenate(tours), np.repeat(np.arange(len(tours)), [len(tour) for tour in tours])


def _rounded(area: shapely.Geometry, points: Floats, tour: Integers) -> Floats:
    """Put a Bézier curve in place of each corner. It stays in the corner's triangle, which shrinks until it fits."""
    after = following(tour)
    back, ahead = (points[np.argsort(after)] - points) / 2, (points[after] - points) / 2
    blocked = np.arange(len(points))
    for _ in range(12):
        corner = points[blocked]
        triangles = shapely.polygons(np.stack([corner + back[blocked], corner, corner + ahead[blocked]], axis=1))
        blocked = blocked[~shapely.contains_properly(area, shapely.convex_hull(triangles))]
        back[blocked] /= 2
        ahead[blocked] /= 2
        if not len(blocked):
            break
    back[blocked] = ahead[blocked] = 0
    along = np.linspace(0.02, 0.98, _POINTS_IN_A_TURN)[:, None]
    curves = points[:, None] + (1 - along) ** 2 * back[:, None] + along**2 * ahead[:, None]
    return np.asarray(curves.reshape(-1, 2))
