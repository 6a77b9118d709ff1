"""Roads as a graph, and how far one can drive on it."""

import heapq
import math

import numpy as np
import pyproj
import shapely
from numpy.typing import NDArray

import geostreamz as gs

Floats = NDArray[np.float64]
_Stretch = tuple[int, float, float]
"""A segment, and where on it a drive begins and ends, from 0 at its start to 1 at its end."""

# Within this of its middle, the plane's lengths are true to 0.1%.
_WIDEST_METRES = 500_000


class Network:
    """A road network: straight segments in a plane of metres about the roads' middle. It never changes.

    `ahead` and `back` are each line's km/h as it is drawn and against that; 0 where it may not be driven.
    """

    def __init__(self, lines: NDArray[np.object_], crs: str, ahead: Floats, back: Floats) -> None:
        parts, roads = shapely.get_parts(lines, return_index=True)
        vertices, part = shapely.get_coordinates(parts, return_index=True)
        x, y = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True).transform(*vertices.T)
        if not ((np.abs(x) <= 180) & (np.abs(y) <= 90)).all():
            raise gs.Error("its coordinates do not fit the CRS that it states.")
        self._plane = pyproj.Proj(
            proj="aeqd", ellps="WGS84", lon_0=(x.min() + x.max()) / 2, lat_0=(y.min() + y.max()) / 2
        )
        vertices = np.column_stack(self._plane(x, y))
        if np.hypot(*vertices.T).max() > _WIDEST_METRES:
            raise gs.Error("they reach over 500 km from their middle, or across longitude 180. Cut out a region.")
        self._places, nodes = np.unique(vertices.round(2), axis=0, return_inverse=True)
        road = roads[part[1:]]
        driven = (part[1:] == part[:-1]) & (nodes[1:] != nodes[:-1]) & (ahead + back > 0)[road]
        self._ends, road = np.column_stack([nodes[:-1], nodes[1:]])[driven], road[driven]
        self._segments = shapely.linestrings(self._places[self._ends])
        self._tree = shapely.STRtree(self._segments)
        with np.errstate(divide="ignore"):
            # Column 0 is the drive to a segment's start, and column 1 to its end.
            self._seconds = 3.6 * shapely.length(self._segments)[:, None] / np.column_stack([back, ahead])[road]
        self._exits: list[list[tuple[int, int, int, float]]] = [[] for _ in self._places]
        for segment, (ends, seconds) in enumerate(zip(self._ends.tolist(), self._seconds.tolist(), strict=True)):
            for side in (0, 1):
                if math.isfinite(seconds[side]):
                    self._exits[ends[1 - side]].append((segment, side, ends[side], seconds[side]))

    def area(self, x: float, y: float, seconds: float, snap: float, margin: float) -> shapely.Geometry | None:
        """Return in degrees all within `margin` metres of the roads that a drive from a place reaches.

        Return None if no road is within `snap` metres.
        """
        place = self._plane(x, y)
        if not np.isfinite(place).all():
            return None
        point = shapely.Point(place)
        if not len(nearest := self._tree.query_nearest(point, max_distance=snap)):
            return None
        first = int(nearest.min())
        stretches = np.array(self._drive(first, self._segments[first].project(point, normalized=True), seconds))
        corners, shares = self._places[self._ends[stretches[:, 0].astype(int)]], stretches[:, 1:, None]
        pieces = shapely.linestrings(corners[:, :1] * (1 - shares) + corners[:, 1:] * shares)
        area = shapely.union_all(shapely.buffer(pieces, margin))
        # Short edges keep their course when they become straight in degrees.
        return shapely.transform(
            shapely.segmentize(area, 500), lambda xy: np.column_stack(self._plane(xy[:, 0], xy[:, 1], inverse=True))
        )

    def _drive(self, first: int, share: float, limit: float) -> list[_Stretch]:
        """Search outward from a place on a segment, the soonest junction first (Dijkstra's method)."""
        stretches: set[_Stretch] = set()
        queue: list[tuple[float, int]] = []

        def follow(segment: int, begin: float, side: int, node: int, seconds: float, now: float) -> None:
            end: float = side
            needed = abs(side - begin) * seconds if begin != side else 0
            if now + needed <= limit:
                heapq.heappush(queue, (now + needed, node))
            else:
                end = begin + (side - begin) * (limit - now) / needed
            stretches.add((segment, min(begin, end), max(begin, end)))

        for side in (0, 1):
            follow(first, share, side, int(self._ends[first, side]), self._seconds[first, side], 0)
        visited = set()
        while queue:
            now, node = heapq.heappop(queue)
            if node not in visited:
                visited.add(node)
                for segment, side, onward, seconds in self._exits[node]:
                    follow(segment, 1 - side, side, onward, seconds, now)
        return sorted(stretches)
