"""Tours that wander inside an area, with rounded turns."""

import numpy as np
import shapely
import shapely.affinity
from numpy.typing import NDArray

from geostreamz.connectors.generator.movers.places import parts_of, points_in
from geostreamz.connectors.generator.movers.timetable import Legs, following
from geostreamz.events.batch import Floats, Integers
from geostreamz.events.convert.geometries import Shapes

_MOST_TOURS = 400
_TURNS = 48
_POINTS_IN_A_TURN = 12
_TRIES = 40
_LONGEST_LEG_DEGREES = 2.0


def wander(shapes: Shapes, count: int, random: np.random.Generator) -> Legs:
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
    return np.concatenate(tours), np.repeat(np.arange(len(tours)), [len(each) for each in tours])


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
