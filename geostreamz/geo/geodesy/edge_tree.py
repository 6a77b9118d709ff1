"""The edges of shapes in WGS 84 degrees, in nested boxes about the Earth's centre, and the gaps between them.

Such boxes know neither an antimeridian nor a pole, and the straight line between two is never longer than
the way over the ground.
"""

from typing import NamedTuple

import numpy as np

from geostreamz.events.batch import Floats, Integers
from geostreamz.events.columns import Flags
from geostreamz.geo.geodesy.ellipsoid import ELLIPSOID, between, from_centre
from geostreamz.geo.linework import spread

_BRANCHES = 4
_LONGEST_DEGREES = 2.0
_MOST_CURVATURE_METRES = 6_500_000
_PAIRS_AT_ONCE = 16_384
_FLAT_METRES = 0.0005
_FLAT_SHARE = 5e-8
# From here on, chords tell too little of the way over the ground to choose between boxes.
_FAR_METRES = 1_000_000


def in_space(places: Floats) -> Floats:
    """Return rows of x, y and z in metres from the Earth's centre, for rows of longitude and latitude."""
    return np.array(from_centre(*places))


def sag(start: Floats, end: Floats) -> Floats:
    """Return the most metres by which each edge, straight in degrees, can leave its chord."""
    across, up = np.radians(np.abs(end - start))
    metres: Floats = _MOST_CURVATURE_METRES * (across + up) ** 2 / 8
    return metres


def shortened(start: Floats, end: Floats) -> tuple[Floats, Floats, Integers]:
    """Cut edges, given as rows of longitude and latitude, into short pieces. Also return the edge of each."""
    span = end - start
    counts = np.maximum(np.ceil(np.abs(span).max(axis=0) / _LONGEST_DEGREES), 1).astype(np.int64)
    edge, piece = spread(counts)
    step = (span / counts)[:, edge]
    return start[:, edge] + step * piece, end[:, edge] - step * (counts[edge] - 1 - piece), edge


class TreeLevel(NamedTuple):
    """One level of an edge tree, with a column for each box."""

    low: Floats
    high: Floats
    sample: Floats
    """A point on one of the box's edges: its x, y and z, then its longitude and latitude."""
    first: Integers
    """Where its boxes begin in the level below."""
    size: Integers


class EdgeTree:
    """A tree for each group of edges. The lowest level has a box for each edge, the highest one for each group.

    `start` and `end` have a row for each edge. `groups` numbers them from 0, and leaves no number out.
    Edges that lie together should stand together.
    """

    def __init__(self, start: Floats, end: Floats, groups: Integers) -> None:
        order = np.argsort(groups, kind="stable")
        self.start, self.end, pieces = shortened(start[order].T, end[order].T)
        self.edges = order[pieces]
        """Which of the given edges each box of the lowest level holds a piece of."""
        groups = groups[self.edges]
        one, other, slack = in_space(self.start), in_space(self.end), sag(self.start, self.end)
        low, high = np.minimum(one, other) - slack, np.maximum(one, other) + slack
        level = TreeLevel(low, high, np.concatenate([one, self.start]), groups[:0], groups[:0])
        self.levels = [level]
        while len(groups) > groups[-1] + 1:
            first = np.flatnonzero(spread(np.bincount(groups))[1] % _BRANCHES == 0)
            size = np.diff(first, append=len(groups))
            low, high = np.minimum.reduceat(level.low, first, axis=1), np.maximum.reduceat(level.high, first, axis=1)
            level = TreeLevel(low, high, level.sample.take(first + size // 2, axis=1), first, size)
            groups = groups[first]
            self.levels.append(level)


def gaps(
    tree: EdgeTree, groups: Integers, other: EdgeTree, other_groups: Integers, limit: float = np.inf
) -> tuple[Integers, Integers, Floats]:
    """Measure between pairs of groups, passing over edges that cannot be the nearest or within `limit` metres.

    Return the pair, the other tree's edge and the metres of each measurement. A pair's least is its distance.
    """
    search = _GapSearch(tree, other, np.full(len(groups), limit))
    search.descend(np.arange(len(groups)), groups, other_groups, len(tree.levels) - 1, len(other.levels) - 1)
    pairs, pieces, metres = map(np.concatenate, zip(*search.found, strict=True))
    return pairs, other.edges[pieces], metres


class _GapSearch:
    """A search through two edge trees for the nearest edges of pairs of groups."""

    def __init__(self, tree: EdgeTree, other: EdgeTree, chords: Floats) -> None:
        self._tree, self._other = tree, other
        self._chords = chords  # for each pair, the shortest straight line that is known to join it
        self._ways = chords.copy()  # and the shortest way over the ground
        self.found: list[tuple[Integers, Integers, Floats]] = [
            (np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
        ]

    def descend(self, pairs: Integers, boxes: Integers, others: Integers, depth: int, other_depth: int) -> None:
        """Open the boxes, a level at a time, that may hold a pair's nearest edges."""
        level, other_level = self._tree.levels[depth], self._other.levels[other_depth]
        for begin in range(0, len(pairs), _PAIRS_AT_ONCE):
            pair, box, other = (numbers[begin : begin + _PAIRS_AT_ONCE] for numbers in (pairs, boxes, others))
            apart = np.maximum(
                level.low.take(box, 1) - other_level.high.take(other, 1),
                other_level.low.take(other, 1) - level.high.take(box, 1),
            )
            joined = level.sample[:3].take(box, 1) - other_level.sample[:3].take(other, 1)
            near = self._may_win(pair, _norm(np.maximum(apart, 0)), _norm(joined))
            if len(far := np.flatnonzero(near & (self._chords[pair] > _FAR_METRES))):
                here, there = level.sample[3:, box[far]], other_level.sample[3:, other[far]]
                metres = between(here[0], here[1], there[0], there[1])[0]
                np.minimum.at(self._ways, pair[far], metres)
                least = metres - _width(level, box[far]) - _width(other_level, other[far])
                near[far] = least <= self._ways[pair[far]] * (1 + 4 * _FLAT_SHARE)
            pair, box, other = pair[near], box[near], other[near]
            if depth > other_depth:
                parent, child = spread(level.size[box])
                self.descend(pair[parent], level.first[box][parent] + child, other[parent], depth - 1, other_depth)
            elif other_depth:
                parent, child = spread(other_level.size[other])
                opened = other_level.first[other][parent] + child
                self.descend(pair[parent], box[parent], opened, depth, other_depth - 1)
            else:
                ends = self._tree.start[:, box], self._tree.end[:, box]
                self._halve(pair, other, np.array([*ends, self._other.start[:, other], self._other.end[:, other]]))

    def _halve(self, pairs: Integers, pieces: Integers, all_ends: Floats) -> None:
        """Halve edges until their chords can stand for them. `all_ends` has the start and end of one, then another."""
        for begin in range(0, len(pairs), _PAIRS_AT_ONCE):
            some = slice(begin, begin + _PAIRS_AT_ONCE)
            pair, piece, ends = pairs[some], pieces[some], all_ends[..., some]
            share, other_share, chord = _closest(*map(in_space, ends))
            bow, other_bow = sag(ends[0], ends[1]), sag(ends[2], ends[3])
            near = self._may_win(pair, chord - bow - other_bow, chord + bow + other_bow)
            flat = bow + other_bow <= np.maximum(_FLAT_METRES, _FLAT_SHARE * chord)
            done = near & flat
            here = (ends[0] + (ends[1] - ends[0]) * share)[:, done]
            there = (ends[2] + (ends[3] - ends[2]) * other_share)[:, done]
            self.found.append((pair[done], piece[done], between(here[0], here[1], there[0], there[1])[0]))
            if len(bent := np.flatnonzero(near & ~flat)):
                start, column = np.where(bow[bent] >= other_bow[bent], 0, 2), np.arange(len(bent))
                head, tail = ends[..., bent], ends[..., bent]
                middle = (head[start, :, column] + head[start + 1, :, column]) / 2
                head[start + 1, :, column] = tail[start, :, column] = middle
                self._halve(np.tile(pair[bent], 2), np.tile(piece[bent], 2), np.concatenate([head, tail], axis=2))

    def _may_win(self, pairs: Integers, least: Floats, most: Floats) -> Flags:
        np.minimum.at(self._chords, pairs, most)
        best = self._chords[pairs]
        # The Earth curves 1% more in some places than in others, so a longer chord may span a shorter way.
        near: Flags = least <= best * (1 + 0.0015 * (best / ELLIPSOID.a) ** 2 + 4 * _FLAT_SHARE) + 4 * _FLAT_METRES
        return near


def _width(level: TreeLevel, boxes: Integers) -> Floats:
    """Return the most metres over the ground between two places in each box."""
    diagonal = _norm(level.high[:, boxes] - level.low[:, boxes])
    metres: Floats = diagonal * (1 + 0.15 * (diagonal / ELLIPSOID.b) ** 2)
    return metres


def _dot(one: Floats, other: Floats) -> Floats:
    product: Floats = one[0] * other[0] + one[1] * other[1] + one[2] * other[2]
    return product


def _norm(vectors: Floats) -> Floats:
    return np.sqrt(_dot(vectors, vectors))


def _closest(start: Floats, end: Floats, other_start: Floats, other_end: Floats) -> tuple[Floats, Floats, Floats]:
    """Return how far along each of two segments in space they come closest, from 0 to 1, and how close."""

    def along(reach: Floats, whole: Floats) -> Floats:
        return np.clip(np.divide(reach, whole, out=np.zeros(len(reach)), where=whole > 0), 0, 1)

    run, other_run, offset = end - start, other_end - other_start, start - other_start
    square, other_square, shared = _dot(run, run), _dot(other_run, other_run), _dot(run, other_run)
    lead, other_lead = _dot(run, offset), _dot(other_run, offset)
    share = along(shared * other_lead - lead * other_square, square * other_square - shared**2)
    other_share = along(shared * share + other_lead, other_square)
    share = along(shared * other_share - lead, square)
    return share, other_share, _norm(offset + run * share - other_run * other_share)
