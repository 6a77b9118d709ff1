"""The positions in play during some events, which of them may be near, and for how long two are."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from geostreamz.events.batch import Integers
from geostreamz.events.columns import Flags
from geostreamz.steps.base.grouping import Grouped
from geostreamz.steps.tracks.proximity.contacts import find_contacts
from geostreamz.steps.tracks.proximity.courses import Columns, speeds_of

_FEW_TRACKS = 256  # ways that are predicted need large cubes, which rule out little
_SAMPLES_OF_A_POSITION = 2  # on average. Longer ways are sampled more thinly, in larger cubes.


class FreshPositions:
    """The fresh positions that were remembered, and after them one for each event.

    Time is counted in moments. Event ``n`` comes at ``2n + 1``, and what goes stale before it does so at ``2n``.
    A position ends when its track's next comes or it goes stale, whichever is first, or else lasts to `never`.
    """

    def __init__(self, kept: Columns, events: Columns, clocks: Integers) -> None:
        self.columns = {name: np.concatenate([kept[name], events[name]]) for name in events}
        self.slot, self.time, self.fresh_until = (self.columns[name] for name in ("slot", "time", "fresh_until"))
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

    def contacts(
        self, meet_within: float, part_beyond: float, max_age: int, predict: float, most: int
    ) -> tuple[Integers, int]:
        """Return what `find_contacts` does."""
        stops, none = self.end // 2, np.zeros(len(self.slot), np.int64)
        given = {"meet_within": meet_within, "part_beyond": part_beyond, "max_age": max_age, "predict": predict}
        if predict and len(self.by_track.tracks) <= _FEW_TRACKS:
            tracks = np.empty(len(self.slot), np.int64)
            tracks[self.by_track.rows] = self.by_track.track_numbers
            search = {"tracks": tracks, "samples": none, "looks": none, "side": 1.0}
            search |= dict.fromkeys(("begins", "ends"), np.empty(0))
        else:
            search = {"tracks": none[:0], **self._cubes(stops, part_beyond, max_age, predict)}
        found: tuple[Integers, int] = find_contacts(
            {**self.columns, **given, **search}, kept=self.kept, stops=stops, most=most
        )
        return found

    def _cubes(self, stops: Integers, part_beyond: float, max_age: int, predict: float) -> dict[str, Any]:
        """Return the size of the cubes, and how each position's way is sampled."""
        starts = np.maximum(np.arange(len(self.slot)) - self.kept + 1, 0)
        # The way that each track goes while its position is the latest, as points along it.
        times, used = self.time[self.kept :], starts < stops
        span = (
            np.minimum.accumulate(times[::-1])[::-1].take(starts, mode="clip"),
            np.maximum.accumulate(times)[stops - 1],
        )
        begins, ends = (np.clip(time - self.time, -max_age, max_age) / 1e6 for time in span)
        ends, speeds = ends + predict, speeds_of(self.columns)
        ways = speeds * (ends - begins) * used
        most_samples = _SAMPLES_OF_A_POSITION * np.count_nonzero(used) + 1_000
        spacing = max(
            min(part_beyond / 2, ways.max(initial=0)),
            max(ways.sum(), speeds[self.kept :].sum() * predict) / most_samples,
            0.001,
        )
        samples = np.maximum(np.ceil(ways / spacing), used).astype(np.int64)
        looks = np.maximum(np.ceil(speeds * predict / spacing), 1).astype(np.int64)
        reach = part_beyond + 0.51 * spacing * (2 if predict else 1)
        return {"looks": looks, "begins": begins, "ends": ends, "samples": samples, "side": 2 * reach + 0.001}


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
        ends = np.minimum(positions.end[one], positions.end[other])[order]
        new = np.ones(len(order), bool)
        new[1:] = (pairs[1:] != pairs[:-1]) | (begins[1:] != ends[:-1])
        runs, closes = np.cumsum(new), np.flatnonzero(close[order])
        first = closes[np.diff(runs[closes], prepend=0) > 0]
        last = np.flatnonzero(np.roll(new, -1))[runs[first] - 1]
        return cls(order[first], order[last], ends[last])
