"""Lines laid end to end, so that one number, the measure, says both which line a place is on and where."""

from typing import Annotated, Any

import numpy as np
import shapely

from geostreamz.compiled import for_loops
from geostreamz.events.batch import Floats, Integers
from geostreamz.events.convert.geometries import Shapes
from geostreamz.events.records import PLACE, RecordArray, record_type, records_of
from geostreamz.geo.geodesy.ellipsoid import from_centre
from geostreamz.geo.linework import divided

VERTEX = record_type(PLACE | {"measure": "f8"})
Vertices = Annotated[RecordArray, VERTEX]
_LONGEST_METRES = 500  # a chord of this length is within 1 cm of a line that is straight in degrees


class MeasuredLines:
    """The vertices of simple lines in WGS 84 degrees. The measure goes on from each line's end at the next's start.

    A vertex begins a segment if the next has a greater measure.
    """

    def __init__(self, lines: Shapes) -> None:
        places, owners = shapely.get_coordinates(lines, return_index=True)
        points = np.column_stack(from_centre(*places.T))
        lengths = _lengths(points, owners)
        if (lengths > _LONGEST_METRES).any():
            places[:, 0] = np.unwrap(places[:, 0], period=360)
            places, sources, _ = divided(places, np.maximum(np.ceil(lengths / _LONGEST_METRES), 1).astype(np.int64))
            points, owners = np.column_stack(from_centre(*places.T)), owners[sources]
            lengths = _lengths(points, owners)
        self.measures: Floats = np.append(0, np.cumsum(lengths))[:-1]
        self.vertices = records_of(
            VERTEX, len(points), **dict(zip(PLACE, points.T, strict=True)), measure=self.measures
        )
        self.bounds: Integers = np.searchsorted(owners, np.arange(len(lines) + 1))
        """The first vertex of each line, and last the number of vertices."""

    @property
    def points(self) -> Floats:
        """A row of x, y and z for each vertex."""
        return self.vertices.view(np.float64).reshape(-1, 4)[:, :3]


def _lengths(points: Floats, owners: Integers) -> Floats:
    steps, lengths = np.diff(points, axis=0), np.zeros(len(points))
    lengths[:-1] = np.sqrt(np.einsum("ij,ij->i", steps, steps)) * (owners[1:] == owners[:-1])
    return lengths


@for_loops
def nearest_on(start: Any, end: Any, place: Any) -> tuple[float, float]:
    """Return the squared metres from a place to a segment that has a length, and the measure of the nearest point."""
    x, y, z = end["x"] - start["x"], end["y"] - start["y"], end["z"] - start["z"]
    to_x, to_y, to_z = place["x"] - start["x"], place["y"] - start["y"], place["z"] - start["z"]
    share = min(max((to_x * x + to_y * y + to_z * z) / (x * x + y * y + z * z), 0.0), 1.0)
    to_x, to_y, to_z = to_x - share * x, to_y - share * y, to_z - share * z
    measure = end["measure"] if share == 1 else start["measure"] + share * (end["measure"] - start["measure"])
    return to_x * to_x + to_y * to_y + to_z * to_z, measure
