"""The lines of trips in progress."""

import numpy as np
import pyarrow as pa

from geostreamz.compiled import for_loops
from geostreamz.events.batch import Floats, Integers
from geostreamz.events.convert.geometries import lines_as_wkb
from geostreamz.events.records import RecordArray
from geostreamz.geo import antimeridian
from geostreamz.steps.base.rules import Rule
from geostreamz.steps.base.track_lists import TrackLists
from geostreamz.steps.trips.sums import VERTEX, Sums, Vertices

MOST_VERTICES = 2_000


@for_loops
def _stride(count: int) -> int:
    """Return the least power of two that, as a step, leaves a line of so many vertices short enough."""
    stride = 1
    while count > MOST_VERTICES * stride:
        stride *= 2
    return stride


@Rule
def thin_lines(
    vertices: Vertices,
    starts: Integers,
    stops: Integers,
    grown: Integers,
    ended: Sums,
    sums: Sums,
    places: Floats,
    bounds: Integers,
) -> None:
    """Move the lines of `ended` trips to `places`. Of the long lines that have `grown`, drop what will never show."""
    count = 0
    for number, trip in enumerate(ended):
        slot, mask, last, is_whole = trip["slot"], _stride(trip["vertices"]) - 1, trip["vertices"] - 1, False
        while not is_whole:
            vertex = vertices[starts[slot]]
            is_whole, starts[slot] = vertex["number"] == last, starts[slot] + 1
            for _ in range((is_whole or not vertex["number"] & mask) + (last == 0)):  # a line needs two
                places[2 * count], places[2 * count + 1], count = vertex["lon"], vertex["lat"], count + 1
        bounds[number + 1] = count
    for slot in grown:
        if stops[slot] - starts[slot] > 2 * MOST_VERTICES:
            mask, stop, stops[slot] = _stride(sums[slot]["vertices"]) - 1, stops[slot], starts[slot]
            for place in range(starts[slot], stop):
                if not vertices[place]["number"] & mask:
                    vertices[stops[slot]] = vertices[place]
                    stops[slot] += 1


class TripLines(TrackLists):
    """The vertices of each track's trip. A long line keeps every second, every fourth and so on, and its last."""

    def __init__(self) -> None:
        super().__init__({"vertices": VERTEX})

    def draw(self, vertices: RecordArray, ended: RecordArray, sums: RecordArray) -> pa.Array | None:
        """Add vertices, which come slot by slot. Remove the lines of the trips that have ended, and return them."""
        if not len(vertices):
            return None
        grown = self.add("vertices", vertices["slot"].astype(np.int64), vertices)
        places, bounds = (
            np.empty(2 * (np.minimum(ended["vertices"], MOST_VERTICES) + 1).sum()),
            np.zeros(len(ended) + 1, np.int64),
        )
        thin_lines(
            self.columns,
            starts=self.starts,
            stops=self.stops,
            grown=grown,
            ended=ended,
            sums=sums,
            places=places,
            bounds=bounds,
        )
        if not len(ended):
            return None
        return antimeridian.cut_wkb(lines_as_wkb(places, bounds), places[: 2 * bounds[-1] : 2])
