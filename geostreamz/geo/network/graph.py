"""A street network as a graph.

An *edge* is one of the user's lines. A *link* is a stretch of it from one junction to the next, and an *arc* is a link
in one direction: link ``n`` is arc ``2n`` as it is drawn, and ``2n + 1`` against that.
"""

import hashlib
from collections.abc import Mapping
from typing import Annotated

import numpy as np
import pyarrow as pa
import shapely

from geostreamz.events.batch import Floats, Integers
from geostreamz.events.convert.geometries import Shapes, as_wkb
from geostreamz.events.records import PLACE, RecordArray, record_type
from geostreamz.geo.geodesy.ellipsoid import in_degrees
from geostreamz.geo.linework import simple_parts, spread
from geostreamz.geo.network.junctions import Join, groups, junctions
from geostreamz.geo.network.lines import MeasuredLines
from geostreamz.geo.network.segment_grid import SegmentGrid

LINK = record_type({"start": "f8", "end": "f8", "edge": "i4", "direction": "i4"})
"""Its ends are measures. Its direction is 1 if it may be driven only as drawn, -1 if only against that, and else 0."""
Links = Annotated[RecordArray, LINK]
ARC = record_type(
    PLACE  # where it ends
    | {"length": "f4", "start_heading": "f4", "end_heading": "f4"}  # in radians
    | {"bends": "f4"}  # the sum of the squares of its turns at its own vertices
    | {"exits": "i4", "last_exit": "i4"}  # the range of `exits` that has the arcs that lead on from it
)
Arcs = Annotated[RecordArray, ARC]
_HEADING_METRES, _INSIDE = 10, 1e-4
_FAR_METRES = 20_000
_FEW_PIECES, _MOSTLY = 3, 0.8


class StreetGraph:
    """One version of a network. Its edges are lines in WGS 84 degrees, each with an id, attributes and a direction."""

    def __init__(
        self, shapes: Shapes, ids: pa.Array, attributes: Mapping[str, pa.Array], directions: Integers, join: Join
    ) -> None:
        self.ids, self.attributes, self.shapes = ids, attributes, as_wkb(shapes)
        parts, edges = simple_parts(shapes)
        self.lines = lines = MeasuredLines(parts)
        self.grid = SegmentGrid(lines)
        self._box = lines.points.min(axis=0) - _FAR_METRES, lines.points.max(axis=0) + _FAR_METRES
        first_parts = np.searchsorted(edges, np.arange(len(shapes)))
        self.edge_starts: Floats = np.append(lines.measures[lines.bounds[first_parts]], lines.measures[-1])
        """The measure at which each edge begins, and last that at which they all end."""

        owners, measures, nodes = junctions(lines, self.grid, join)
        firsts = np.flatnonzero((np.diff(owners) == 0) & (np.diff(measures) > 0))
        self.links = links = np.zeros(len(firsts), LINK)
        links["start"], links["end"], links["edge"] = measures[firsts], measures[firsts + 1], edges[owners[firsts]]
        links["direction"] = directions[links["edge"]]
        entries = self.grid.entries
        entries["link"] = np.searchsorted(links["end"], lines.measures, "right")[entries["vertex"]]

        tails = np.column_stack([nodes[firsts], nodes[firsts + 1]])
        is_open = np.column_stack([links["direction"] >= 0, links["direction"] <= 0]).ravel()
        self.exits: Integers = np.flatnonzero(is_open)[np.argsort(tails.ravel()[is_open], kind="stable")]
        bounds = np.append(0, np.cumsum(np.bincount(tails.ravel()[is_open], minlength=nodes.max() + 1)))
        self.arcs = arcs = np.zeros(2 * len(links), ARC)
        arcs["exits"], arcs["last_exit"] = bounds[tails[:, ::-1].ravel()], bounds[tails[:, ::-1].ravel() + 1]
        arcs["length"] = (lengths := links["end"] - links["start"]).repeat(2)
        inward = np.minimum(lengths / 2, _HEADING_METRES)
        for side, (name, sign) in enumerate((("end", -1), ("start", 1))):
            ends = self._points_at(links[name] + sign * np.minimum(inward, _INSIDE))
            headings = _headings(ends, self._points_at(links[name] + sign * inward))
            arcs["start_heading"][1 - side :: 2], arcs["end_heading"][side::2] = headings, headings + np.pi
            for axis, values in zip(PLACE, ends, strict=True):
                arcs[axis][side::2] = values

        steps = np.diff(lines.points, axis=0).astype(np.float32)
        steps /= np.maximum(np.linalg.norm(steps, axis=1, keepdims=True), 1e-9)
        turns = np.arccos(np.einsum("ij,ij->i", steps[:-1], steps[1:]).clip(-1, 1))
        turns *= (np.diff(lines.measures)[:-1] > 0) & (np.diff(lines.measures)[1:] > 0)
        sums = np.cumsum(np.concatenate([[0, 0], turns * turns, [0]]))
        first, last = (
            np.searchsorted(lines.measures, links["start"], "right"),
            np.searchsorted(lines.measures, links["end"]),
        )
        arcs["bends"] = (sums[np.maximum(first, last)] - sums[first]).repeat(2)

        pieces = np.bincount(groups(nodes.max() + 1, *tails.T)[tails[:, 0]], lengths)
        self.pieces, self.largest_share = int(np.count_nonzero(pieces)), float(pieces.max() / pieces.sum())
        self.digest = hashlib.sha256(links.data).hexdigest()
        """What is the same for two graphs if each arc's number means the same in both."""

    def _points_at(self, measures: Floats) -> list[Floats]:
        after = np.searchsorted(self.lines.measures, measures, "right").clip(1, len(self.lines.vertices) - 1)
        start, end = self.lines.vertices.take(after - 1), self.lines.vertices.take(after)
        shares = (measures - start["measure"]) / np.maximum(end["measure"] - start["measure"], 1e-12)
        return [start[axis] + shares * (end[axis] - start[axis]) for axis in PLACE]

    def stretches(self, arcs: Integers, starts: Floats, ends: Floats) -> Shapes:
        """Return as lines in degrees the parts of some arcs between so many metres from their starts."""
        links, is_back, measures = self.links[arcs // 2], arcs % 2 == 1, self.lines.measures
        # Where two lines follow one another, their ends have one measure. Just inside them there is no doubt.
        low = np.maximum(np.where(is_back, links["end"] - ends, links["start"] + starts), links["start"] + _INSIDE)
        high = np.minimum(np.where(is_back, links["end"] - starts, links["start"] + ends), links["end"] - _INSIDE)
        low, high = np.minimum(low, links["end"] - _INSIDE), np.maximum(high, links["start"] + _INSIDE)
        first = np.searchsorted(measures, low, "right")
        owners, vertices = spread(np.maximum(np.searchsorted(measures, high) - first, 0) + 2, first - 1)
        places = np.clip(measures[vertices], low[owners], high[owners])
        return np.asarray(shapely.linestrings(*in_degrees(*self._points_at(places)), indices=owners))

    def lengths_of(self, edges: Integers) -> Floats:
        """Return the metres of some edges."""
        return self.edge_starts[edges + 1] - self.edge_starts[edges]

    def is_far_from(self, places: RecordArray) -> bool:
        """Tell whether any of some places, in metres from the earth's centre, is well outside the network."""
        points = np.column_stack([places[axis] for axis in PLACE])
        return bool(((points < self._box[0]) | (points > self._box[1])).any())

    def warnings(self) -> list[str]:
        """Say so if much of it cannot be reached from the rest."""
        if self.pieces <= _FEW_PIECES or self.largest_share >= _MOSTLY:
            return []
        return [
            f"the network is in {self.pieces:,} loose pieces, of which the largest has {self.largest_share:.0%} of its "
            "length, so no route leads between them. Lines join only where they share a vertex, or where one ends on "
            "another. Split them where they cross, and extend those that stop short."
        ]


def _headings(start: list[Floats], end: list[Floats]) -> Floats:
    """Return the radians from east, anticlockwise, from each point toward another."""
    (x, y, z), (to_x, to_y, to_z) = start, np.subtract(end, start)
    east = (x * to_y - y * to_x) * np.sqrt(x * x + y * y + z * z)
    headings: Floats = np.arctan2((x * x + y * y) * to_z - z * (x * to_x + y * to_y), east)
    return headings
