"""The positions in play during some events, which of them may be near, and for how long two are."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from geostreamz.events.batch import Floats, Integers
from geostreamz.events.columns import Flags
from geostreamz.geo.linework import spread
from geostreamz.steps.base.grouping import Grouped
from geostreamz.steps.tracks.proximity.courses import Columns, Courses
from geostreamz.steps.tracks.scans import totals

_SAMPLES_OF_A_POSITION = 2  # on average. Longer ways are sampled more thinly, in larger cubes.
MOST_EVENTS = 2**15
# A cube's code is a weighted sum of its three numbers, with the low bits left free for an event's number.
# Cubes that share a code only add candidates. The eight around one corner never do.
_EVENT_BITS = 16
_WEIGHTS = np.array([0x9E3779B97F4B, 0xBF58476D1CE5, 0x94D049BB1331], np.uint64) << np.uint64(_EVENT_BITS)
_AROUND_A_CORNER = np.array(list(product([0, 1], repeat=3)), np.uint64) @ _WEIGHTS


class Neighbours:
    """The events that come by each position while it is its track's latest.

    A cube is twice as wide as the reach, so all that is in reach of an event lies in the eight cubes around
    its nearest corner. Events are sorted by those cubes and then by number, which makes the visitors of a
    position one range: a ship that reports a thousand times costs no more for each report than one that
    reports once.

    Parameters
    ----------
    events
        Where the events are, in order and at most `MOST_EVENTS`, in metres from the centre of the earth.
    points, positions
        Points along the way from each position, and the position of each. Those of one lie together.
    starts, stops
        For each position, the numbers of the events for which it is the latest.
    """

    def __init__(
        self, events: Floats, points: Floats, positions: Integers, starts: Integers, stops: Integers, reach: float
    ) -> None:
        side = 2 * reach + 0.001
        corners = _codes(events / side - 0.5) + np.arange(events.shape[1], dtype=np.uint64)
        self._visits = np.sort((corners + _AROUND_A_CORNER[:, None]).ravel())
        homes, new = _codes(points / side), np.ones(len(positions), bool)
        new[1:] = (homes[1:] != homes[:-1]) | (positions[1:] != positions[:-1])
        homes, positions = homes[new], positions[new]
        order = np.argsort(homes)  # searching in order is several times faster
        homes, positions = homes[order], positions[order]
        firsts = np.searchsorted(self._visits, homes + starts[positions].view(np.uint64))
        limits = homes + stops[positions].view(np.uint64)
        visited = np.flatnonzero(self._visits.take(firsts, mode="clip") < limits)
        self._firsts, self._positions = firsts[visited], positions[visited]
        self._counts = np.searchsorted(self._visits, limits[visited]) - self._firsts

    def __len__(self) -> int:
        return int(self._counts.sum())

    def pairs(self) -> tuple[Integers, Integers]:
        """Return the number of the event, and the position, of each candidate. One may stand twice."""
        ranges, visits = spread(self._counts, self._firsts)
        return self._visits[visits].view(np.int64) & (2**_EVENT_BITS - 1), self._positions[ranges]


def _codes(cubes: Floats) -> NDArray[np.uint64]:
    x, y, z = (np.floor(axis).astype(np.int64).view(np.uint64) for axis in cubes)
    codes: NDArray[np.uint64] = x * _WEIGHTS[0] + y * _WEIGHTS[1] + z * _WEIGHTS[2]
    return codes


class FreshPositions:
    """The fresh positions that were remembered, and after them one for each event.

    Time is counted in moments. Event ``n`` comes at ``2n + 1``, and what goes stale before it does so at ``2n``.
    A position ends when its track's next comes or it goes stale, whichever is first, or else lasts to `never`.
    """

    def __init__(self, kept: Columns, events: Columns, clocks: Integers) -> None:
        self.columns = {name: np.concatenate([kept[name], events[name]]) for name in events}
        self.slot, self.time, self.fresh_until = (self.columns[name] for name in ("slot", "time", "fresh_until"))
        self.courses = Courses(self.columns)
        self.kept, self.events, self.never = len(kept["slot"]), len(clocks), 2 * len(clocks)
        self.by_track = tracks = Grouped.by_slot(self.slot)
        replaced = np.full(len(self.slot), self.never)
        again = np.flatnonzero(~tracks.begins)
        replaced[tracks.rows[again - 1]] = self.moment_of(tracks.rows[again])
        self.end = np.minimum(replaced, 2 * np.searchsorted(clocks, self.fresh_until, "right"))

    def moment_of(self, positions: Integers) -> Integers:
        """Return when these positions come. Those that were remembered came before 0."""
        return 2 * (positions - self.kept) + 1

    def coming_at(self, moments: Integers) -> Integers:
        """Return the positions that come at these odd moments."""
        return moments // 2 + self.kept

    def neighbours(self, reach: float, max_age: int) -> Neighbours:
        """Return the search for what each event may be within `reach` metres of."""
        starts, stops = np.maximum(np.arange(len(self.slot)) - self.kept + 1, 0), self.end // 2
        # The way that each track goes while its position is the latest, as points along it.
        times, used = self.time[self.kept :], np.flatnonzero(starts < stops)
        span = np.minimum.accumulate(times[::-1])[::-1][starts[used]], np.maximum.accumulate(times)[stops[used] - 1]
        begins, ends = np.clip(np.array(span) - self.time[used], -max_age, max_age) / 1e6
        ways = self.courses.speeds[used] * (ends - begins)
        most = _SAMPLES_OF_A_POSITION * len(used) + 1_000
        spacing = max(min(reach / 2, ways.max(initial=0)), ways.sum() / most, 0.001)
        counts = np.maximum(np.ceil(ways / spacing), 1).astype(np.int64)
        way, step = spread(counts)
        points = self.courses.after(used[way], begins[way] + (step + 0.5) * ((ends - begins) / counts)[way])
        events = self.courses.axes[:, self.kept :]
        return Neighbours(events, points, used[way], starts, stops, reach + 0.51 * spacing)


@dataclass(frozen=True)
class MeetingSpans:
    """The meetings of pairs of tracks. Each begins and ends with a contact: two positions that are near."""

    first: Integers
    """The contact at which each meeting began."""
    last: Integers
    end: Integers
    """The moment at which it ends."""

    @classmethod
    def of(cls, positions: FreshPositions, one: Integers, other: Integers, close: Flags) -> "MeetingSpans":
        """Join the contacts of `one` with the earlier `other`. A meeting begins only at one that is `close`.

        A contact lasts until either position ends. If the pair's next begins at that moment, they stay near.
        """
        slots = positions.slot[one], positions.slot[other]
        pairs, begins = np.minimum(*slots) << 32 | np.maximum(*slots), positions.moment_of(one)
        order = np.lexsort((begins, pairs))
        pairs, begins = pairs[order], begins[order]
        if (twice := np.append(False, (pairs[1:] == pairs[:-1]) & (begins[1:] == begins[:-1]))[: len(order)]).any():
            order, pairs, begins = order[~twice], pairs[~twice], begins[~twice]
        ends = np.minimum(positions.end[one], positions.end[other])[order]
        new = np.ones(len(order), bool)
        new[1:] = (pairs[1:] != pairs[:-1]) | (begins[1:] != ends[:-1])
        close = close[order]
        closes = totals(close.astype(np.int64), new)
        last = np.flatnonzero(np.roll(new, -1) & (closes > 0))
        return cls(order[close & (closes == 1)], order[last], ends[last])
