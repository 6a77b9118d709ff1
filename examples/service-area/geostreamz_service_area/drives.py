"""How far one can drive on a street network."""

import heapq
import math

import numpy as np
import pandas as pd
import pyproj
import shapely
from numpy.typing import NDArray

import geostreamz as gs

Floats = NDArray[np.float64]
_Stretch = tuple[int, float, float]
"""An arc, and the metres along it at which a drive begins and ends."""
_METRES_IN_A_DEGREE = 110_000  # or a little more


class Drives:
    """A network with a speed for each road. Link ``n`` of its graph is arc ``2n`` as drawn, and ``2n + 1`` against."""

    def __init__(self, graph: gs.steps.StreetGraph, speed: str | None, default_speed: float) -> None:
        self._graph = graph
        self._speeds = _speeds(graph, speed, default_speed)[graph.links["edge"]] / 3.6
        self._open = np.flatnonzero(self._speeds > 0)
        self._lines = graph.stretches(2 * self._open, np.zeros(len(self._open)), graph.arcs["length"][2 * self._open])
        self._tree = shapely.STRtree(self._lines)

    def area(self, x: float, y: float, seconds: float, snap: float, margin: float) -> shapely.Geometry | None:
        """Return in degrees all within `margin` metres of the roads that a drive from a place reaches.

        Return None if no road is within `snap` metres.
        """
        if not abs(y) < 90 or not math.isfinite(x):
            return None
        reach = snap / _METRES_IN_A_DEGREE / math.cos(math.radians(y))
        if not len(near := np.sort(self._tree.query(shapely.Point(x, y), "dwithin", reach))):
            return None
        plane, here = pyproj.Proj(proj="aeqd", ellps="WGS84", lon_0=x, lat_0=y), shapely.Point(0, 0)
        lines = shapely.transform(self._lines[near], plane, interleaved=False)
        if (metres := shapely.distance(lines, here)).min() > snap:
            return None
        stretches = np.array(
            self._drive(int(self._open[near[metres.argmin()]]), lines[metres.argmin()].project(here), seconds)
        )
        roads = self._graph.stretches(stretches[:, 0].astype(np.int64), stretches[:, 1], stretches[:, 2])
        area = shapely.union_all(shapely.buffer(shapely.transform(roads, plane, interleaved=False), margin))
        # Short edges keep their course when they become straight in degrees.
        return shapely.transform(
            shapely.segmentize(area, 500), lambda x, y: plane(x, y, inverse=True), interleaved=False
        )

    def _drive(self, link: int, along: float, limit: float) -> list[_Stretch]:
        """Search outward from a place on a link, the soonest arc first (Dijkstra's method)."""
        arcs, direction = self._graph.arcs, self._graph.links["direction"][link]
        queue = [(0.0, 2 * link, along)] * bool(direction >= 0)
        queue += [(0.0, 2 * link + 1, arcs["length"][2 * link] - along)] * bool(direction <= 0)
        stretches: dict[tuple[int, float], float] = {}
        while queue:
            now, arc, start = heapq.heappop(queue)
            if (arc, start) not in stretches and (speed := self._speeds[arc // 2]):
                length = float(arcs["length"][arc])
                stretches[arc, start] = min(start + (limit - now) * speed, length)
                if (then := now + (length - start) / speed) <= limit:
                    for onward in self._graph.exits[arcs["exits"][arc] : arcs["last_exit"][arc]].tolist():
                        heapq.heappush(queue, (then, onward, 0.0))
        return [(arc, start, end) for (arc, start), end in stretches.items()]


def _speeds(graph: gs.steps.StreetGraph, name: str | None, default: float) -> Floats:
    if name is None:
        return np.full(len(graph.ids), default)
    if name not in graph.attributes:
        raise gs.Error(f"speed: there is no column {name!r}. Choose from: {', '.join(graph.attributes)}.")
    texts = graph.attributes[name].to_pandas().astype("string").fillna("").str.strip()
    speeds: Floats = pd.to_numeric(texts.replace("", str(default)), errors="coerce").to_numpy(float, na_value=np.nan)
    if (wrong := ~(np.isfinite(speeds) & (speeds >= 0))).any():
        raise gs.Error(f"{name}: {texts[wrong].iloc[0]!r} is not a speed. Write a number of km/h, or nothing.")
    return speeds
