"""The positions in play during some events, and the spells for which two of them are near."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geostreamz.events.batch import Integers
from geostreamz.events.columns import Flags
from geostreamz.geo.geodesy import Places
from geostreamz.steps.grouping import Grouped
from geostreamz.steps.tracks.proximity.neighbours import Neighbours
from geostreamz.steps.tracks.scans import totals

Columns = Mapping[str, NDArray[Any]]


class Positions:
    """The fresh positions that were remembered, and after them one for each event.

    Time is counted in moments. Event ``n`` comes at ``2n + 1``, and what goes stale before it does so at ``2n``.
    A position ends when its track's next comes or it goes stale, whichever is first, or else lasts to `never`.
    """

    def __init__(self, kept: Columns, events: Columns, clocks: Integers) -> None:
        self.columns = {name: np.concatenate([kept[name], events[name]]) for name in events}
        self.slot, self.time, self.fresh_until = (self.columns[name] for name in ("slot", "time", "fresh_until"))
        self.places = Places(self.columns["x"], self.columns["y"])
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

    def neighbours(self, reach: float) -> Neighbours:
        """Return the search for what each event may be within `reach` metres of."""
        starts = np.maximum(np.arange(len(self.slot)) - self.kept + 1, 0)
        return Neighbours(self.places, self.events, starts, self.end // 2, reach)


@dataclass(frozen=True)
class Spells:
    """The meetings of pairs of tracks. Each begins and ends with a contact: two positions that are near."""

    first: Integers
    """The contact at which each meeting began."""
    last: Integers
    end: Integers
    """The moment at which it ends."""

    @classmethod
    def of(cls, positions: Positions, one: Integers, other: Integers, close: Flags) -> "Spells":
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
        close = close[order]
        closes = totals(close.astype(np.int64), new)
        last = np.flatnonzero(np.roll(new, -1) & (closes > 0))
        return cls(order[close & (closes == 1)], order[last], ends[last])
