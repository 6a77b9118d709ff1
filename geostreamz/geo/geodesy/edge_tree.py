"""The edges of shapes in WGS 84 degrees, in nested boxes about the Earth's centre, and the gaps to other edges.

Such boxes know neither an antimeridian nor a pole, and the straight line between two is never longer than
the way over the ground.
"""

import math
from collections.abc import Callable

import numpy as np

from geostreamz.compiled import compiled
from geostreamz.events.batch import Floats, Integers
from geostreamz.geo.geodesy.ellipsoid import ELLIPSOID, GEODESIC, from_centre
from geostreamz.geo.linework import spread

_Place = tuple[float, float, float, float, float]
"""x, y and z in metres from the Earth's centre, then longitude and latitude."""

_BRANCHES = 4
_LONGEST_DEGREES = 2.0
# The most metres by which an edge that is straight in degrees leaves its chord, for each square degree of its span.
_SAG = 6_500_000 * math.radians(1) ** 2 / 8
_FLAT_METRES = 0.0005
_FLAT_SHARE = 5e-8
_TIE_METRES = 1e-4
# Up to here, the arc of a circle over a chord is the way over the ground, to the rounding of the coordinates.
_NEAR_METRES = 50_000
# From here on, chords tell too little of the way over the ground to choose between boxes.
_FAR_METRES = 1_000_000
_MOST_BOXES_WAITING = 128  # three for each level of a tree
_MOST_HINTS = 16_381
_A, _B, _ES = ELLIPSOID.a, ELLIPSOID.b, ELLIPSOID.es


def shortened(start: Floats, end: Floats) -> tuple[Floats, Floats, Integers]:
    """Cut edges, given as rows of longitude and latitude, into short pieces. Also return the edge of each."""
    span = end - start
    counts = np.maximum(np.ceil(np.abs(span).max(axis=0) / _LONGEST_DEGREES), 1).astype(np.int64)
    edge, piece = spread(counts)
    step = (span / counts)[:, edge]
    return start[:, edge] + step * piece, end[:, edge] - step * (counts[edge] - 1 - piece), edge


class EdgeTree:
    """A tree for each group of edges. The lowest level has a box for each edge, the highest one for each group.

    `start` and `end` have a row for each edge. `groups` numbers them from 0, and leaves no number out.
    Edges that lie together should stand together. `owners` says whose each edge is.
    """

    def __init__(self, start: Floats, end: Floats, groups: Integers, owners: Integers) -> None:
        order = np.argsort(groups, kind="stable")
        start, end, pieces = shortened(start[order].T, end[order].T)
        groups, self._owners = groups[order[pieces]], owners[order[pieces]]
        one, other = np.array(from_centre(*start)), np.array(from_centre(*end))
        self._ends = np.ascontiguousarray(np.concatenate([one, start, other, end]).T)
        # Boxes are tightest with two axes along the ground, so the axes are east, north and up at one of the edges.
        x, y = np.radians(start[:, len(groups) // 2])
        east, up = [-np.sin(x), np.cos(x), 0], [np.cos(x) * np.cos(y), np.sin(x) * np.cos(y), np.sin(y)]
        self._axes = np.array([east, np.cross(up, east), up])
        one, other, slack = self._axes @ one, self._axes @ other, _SAG * np.abs(end - start).sum(axis=0) ** 2
        low, high = np.minimum(one, other) - slack, np.maximum(one, other) + slack
        boxes, children, below = [np.concatenate([low, high]).T], [np.empty((0, 2), np.int64)], 0
        while len(groups) > groups[-1] + 1:
            first = np.flatnonzero(spread(np.bincount(groups))[1] % _BRANCHES == 0)
            low, high = np.minimum.reduceat(low, first, axis=1), np.maximum.reduceat(high, first, axis=1)
            boxes.append(np.concatenate([low, high]).T)
            children.append(np.column_stack([first, np.append(first[1:], len(groups))]) + below)
            groups, below = groups[first], below + len(groups)
        self._boxes, self._children = np.ascontiguousarray(np.concatenate(boxes)), np.concatenate(children)
        self._first_root = below

    def gaps(
        self, start: Floats, end: Floats, askers: Integers, groups: Integers, limit: float = np.inf
    ) -> tuple[Floats, Integers]:
        """Return the metres from each asker to the nearest edge of its group, and that edge's owner.

        `askers` says whose each of the given edges is, and `groups` has each asker's group. Of owners that are equally
        near, the least is returned. Beyond `limit` metres, the answer is some greater number of them.
        """
        if has_lines := not np.array_equal(start, end):
            start, end, pieces = shortened(start.T, end.T)
            start, end, askers = start.T, end.T, askers[pieces]
        metres, owners = np.full(len(groups), np.inf), np.zeros(len(groups), np.int64)
        tree = self._axes, self._boxes, self._children, self._ends, self._owners
        given = map(np.ascontiguousarray, (start, end, askers, groups + self._first_root))
        compiled(_measure_gaps)(*tree, *given, has_lines, float(limit), GEODESIC, metres, owners)
        return metres, owners


def _measure_gaps(
    axes: Floats,
    boxes: Floats,
    children: Integers,
    ends: Floats,
    owners: Integers,
    starts_asked: Floats,
    ends_asked: Floats,
    askers: Integers,
    roots: Integers,
    has_lines: bool,
    limit: float,
    geodesic: Callable[[float, float, float, float], float],
    least: Floats,
    nearest: Integers,
) -> None:
    """Search a tree for each edge asked about, nearest box first, and keep each asker's `least` and `nearest`."""

    def place(x: float, y: float) -> _Place:
        sine, cosine = math.sin(math.radians(y)), math.cos(math.radians(y))
        radius = _A / math.sqrt(1 - _ES * sine * sine)
        out = radius * cosine
        return out * math.cos(math.radians(x)), out * math.sin(math.radians(x)), radius * (1 - _ES) * sine, x, y

    def between(one: _Place, other: _Place, share: float) -> _Place:
        x, y = one[3] + (other[3] - one[3]) * share, one[4] + (other[4] - one[4]) * share
        return one if x == one[3] and y == one[4] else place(x, y)

    def sag(one: _Place, other: _Place) -> float:
        return _SAG * (abs(other[3] - one[3]) + abs(other[4] - one[4])) ** 2

    def worth(chord: float) -> float:
        # The Earth curves 1% more in some places than in others, so a longer chord may span a shorter way.
        return chord * (1 + 0.0015 / _A**2 * chord * chord + 4 * _FLAT_SHARE) + 4 * _FLAT_METRES

    leaves = len(ends)
    waiting, squares = np.empty(_MOST_BOXES_WAITING, np.int64), np.empty(_MOST_BOXES_WAITING)
    low, high = np.empty(3), np.empty(3)
    nowhere = (0.0, 0.0, 0.0, 0.0, 0.0)
    halves = [(nowhere, nowhere, nowhere, nowhere)]
    halves.pop()
    # For places of about 100 m, by a hash: the root last searched from there, and the edge found. That edge is
    # measured first, and then few boxes are worth opening.
    hints = np.full((min(len(askers), _MOST_HINTS), 2), -1)
    # For each asker, the shortest straight line and the shortest way over the ground that are known.
    chords, ways = np.full(len(least), limit), np.full(len(least), limit)
    # Where askers have several edges, a rough round finds their chords first. Few edges are then worth measuring.
    for turn in range(-len(askers) if has_lines else 0, len(askers)):
        is_rough, edge = turn < 0, turn if turn >= 0 else ~turn
        asker = askers[edge]
        start = end = place(starts_asked[edge, 0], starts_asked[edge, 1])
        if ends_asked[edge, 0] != start[3] or ends_asked[edge, 1] != start[4]:
            end = place(ends_asked[edge, 0], ends_asked[edge, 1])
        slack, width = sag(start, end), 0.0
        for axis in range(3):
            one = axes[axis, 0] * start[0] + axes[axis, 1] * start[1] + axes[axis, 2] * start[2]
            other = axes[axis, 0] * end[0] + axes[axis, 1] * end[1] + axes[axis, 2] * end[2]
            low[axis], high[axis] = min(one, other) - slack, max(one, other) + slack
            width += high[axis] - low[axis]
        x0, y0, z0, x1, y1, z1 = low[0], low[1], low[2], high[0], high[1], high[2]
        reach = chords[asker] if is_rough else worth(chords[asker])
        waiting[0], squares[0], count = roots[asker], 0.0, 1
        hint = (int(start[3] * 1000) * 7919 + int(start[4] * 1000)) % len(hints)
        if hints[hint, 0] == roots[asker]:
            waiting[1], squares[1], count = hints[hint, 1], 0.0, 2
        while count:
            count -= 1
            box = waiting[count]
            if squares[count] > reach * reach:
                continue
            if box >= leaves:
                if squares[count] > _FAR_METRES**2 and not is_rough:
                    sample, across = box, 0.0
                    while sample >= leaves:
                        sample = children[sample - leaves, 0]
                    for axis in range(3):
                        across += (boxes[box, axis + 3] - boxes[box, axis]) ** 2
                    metres = geodesic(start[3], start[4], ends[sample, 3], ends[sample, 4])
                    way = ways[asker] = min(ways[asker], metres)
                    if metres - math.sqrt(across) * (1 + 0.15 * across / _B**2) - 1.01 * width > way * (1 + 4e-7):
                        continue
                first = count
                for child in range(np.uint32(children[box - leaves, 0]), np.uint32(children[box - leaves, 1])):
                    x = max(boxes[child, 0] - x1, x0 - boxes[child, 3], 0.0)
                    y = max(boxes[child, 1] - y1, y0 - boxes[child, 4], 0.0)
                    z = max(boxes[child, 2] - z1, z0 - boxes[child, 5], 0.0)
                    square = x * x + y * y + z * z
                    if square <= reach * reach:
                        at = count
                        while at > first and squares[at - 1] < square:
                            waiting[at], squares[at] = waiting[at - 1], squares[at - 1]
                            at -= 1
                        waiting[at], squares[at] = child, square
                        count += 1
                continue

            # Halve the two edges, a to b and c to d, until their chords can stand for them.
            a, b = start, end
            c = ends[box, 0], ends[box, 1], ends[box, 2], ends[box, 3], ends[box, 4]
            d = ends[box, 5], ends[box, 6], ends[box, 7], ends[box, 8], ends[box, 9]
            while True:
                ux, uy, uz = b[0] - a[0], b[1] - a[1], b[2] - a[2]
                vx, vy, vz = d[0] - c[0], d[1] - c[1], d[2] - c[2]
                x, y, z = a[0] - c[0], a[1] - c[1], a[2] - c[2]
                uu, vv, uv = ux * ux + uy * uy + uz * uz, vx * vx + vy * vy + vz * vz, ux * vx + uy * vy + uz * vz
                lead, other_lead, skew = ux * x + uy * y + uz * z, vx * x + vy * y + vz * z, uu * vv - uv * uv
                share = min(max((uv * other_lead - lead * vv) / skew, 0.0), 1.0) if skew > 0 else 0.0
                other_share = min(max((uv * share + other_lead) / vv, 0.0), 1.0) if vv > 0 else 0.0
                share = min(max((uv * other_share - lead) / uu, 0.0), 1.0) if uu > 0 else 0.0
                x, y = x + ux * share - vx * other_share, y + uy * share - vy * other_share
                z += uz * share - vz * other_share
                chord, bow, other_bow = math.sqrt(x * x + y * y + z * z), sag(a, b), sag(c, d)
                chords[asker] = min(chords[asker], chord + bow + other_bow)
                reach = chords[asker] if is_rough else worth(chords[asker])
                if chord - bow - other_bow <= reach and not is_rough:
                    if bow + other_bow > max(_FLAT_METRES, _FLAT_SHARE * chord):
                        if bow < other_bow:
                            a, b, c, d, share = c, d, a, b, other_share
                        if share > 0.5:
                            a, b = b, a
                        middle = place((a[3] + b[3]) / 2, (a[4] + b[4]) / 2)
                        halves.append((middle, b, c, d))
                        b = middle
                        continue
                    here, there = between(a, b, share), between(c, d, other_share)
                    if chord > _NEAR_METRES:
                        metres = geodesic(here[3], here[4], there[3], there[4])
                    else:
                        x, y, z = here[0] - there[0], here[1] - there[1], here[2] - there[2]
                        square, height = x * x + y * y + z * z, (here[2] + there[2]) / 2
                        # The square of the angle that the chord spans, by the ground's curvature along it.
                        angle = (square + z * z * _ES / (1 - _ES)) ** 2 / max(square, 1e-300)
                        angle /= _A**2 + height * height * _ES / (1 - _ES) ** 2
                        metres = math.sqrt(square) * (1 + angle / 24 + 3 * angle * angle / 640)
                    if metres <= least[asker] + _TIE_METRES:
                        tied = metres >= least[asker] - _TIE_METRES
                        nearest[asker] = min(nearest[asker], owners[box]) if tied else owners[box]
                        hints[hint, 0], hints[hint, 1] = roots[asker], box
                        least[asker], ways[asker] = min(least[asker], metres), min(ways[asker], metres)
                if not len(halves):
                    break
                a, b, c, d = halves.pop()
