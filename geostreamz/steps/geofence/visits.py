"""The open visits of each track, and the state machine that takes them through the track's positions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from geostreamz.compiled import compiled
from geostreamz.events.batch import AFTER_ALL, CLOCK, NO_TIME, TIME, Batch, Integers, greatest
from geostreamz.events.columns import Flags
from geostreamz.events.keys import Hashes, mix
from geostreamz.geo.linework import spread
from geostreamz.steps.base.grouping import Grouped
from geostreamz.steps.base.last_rows import grown

COLUMNS = ("fence", "start", "id", "doubt", "left", "dwell_due")
FENCE, START, ID, PENDING, LEFT, DWELL_DUE = range(len(COLUMNS))
"""The rows of an array of visits, which has a column for each.

While an enter or an exit waits out its hold, `PENDING` is its cause, and otherwise `SETTLED`. `LEFT` is when such an
exit began, and otherwise `AFTER_ALL`. `DWELL_DUE` is a clock; `AFTER_ALL` when no dwell is owed, and `NO_TIME` when
its timer ran out while the visit was in doubt.
"""
CAUSE, KIND, ROW, DIRECTION = PENDING, 6, 7, 8
"""An array of transitions has the rows of their visits, and these. `ROW` is that of the event in its batch."""
SETTLED, MOVED, FIRST_SEEN, FENCE_CHANGED, EXPIRED, RESET, REMOVED = range(-1, 6)
EXIT, CROSS, ENTER, DWELL, TIMED_DWELL = range(5)
"""The kinds of transition, in the order in which one position gives them. A timer gives the last."""
INSIDE, NEAR, GONE, CROSSED, LEFTWARD, RIGHTWARD = 1, 2, 4, 8, 16, 32
"""The flags of a contact between a position and a fence.

The position is in the fence, or within its margin, or the fence is no longer in use. The way from the position
before went through the fence, or over its line to one side.
"""
Waits = tuple[int, int, int]
"""The enter hold, the exit hold and the dwell, in microseconds. 0 is none."""
_SPARE = 50_000


def follow_visits(
    pool: Integers, tracks: Integers, rows: Integers, stamps: Integers, contacts: Integers, waits: Waits, is_edit: bool
) -> tuple[Integers, Integers]:
    """Take each track through its positions. Return the transitions, and the visits of the tracks that changed.

    A visit that enters here has its number among its track's for an id. So that the id can be completed, the last row
    of both results is the place of that enter among the transitions, or -1. The row before it is the track.

    Parameters
    ----------
    pool
        The open visits. Those of a track lie together, in the order of their fences.
    tracks
        For each track: its first visit and their count, its number of positions, whether it is new, how many visits
        it has begun, and whether its visits changed. The last two are written.
    rows, stamps
        The row of each position, track by track, and the stamps of the batch.
    contacts
        For each contact: its row, its fence and its flags. They are sorted in that order.
    is_edit
        Whether the fences changed, and not the positions. An edit begins and cancels holds, but sees none out.
    """
    enter_hold, exit_hold, dwell = waits
    no_visit = (AFTER_ALL, AFTER_ALL, AFTER_ALL, SETTLED, AFTER_ALL, AFTER_ALL, -1)
    # Each list begins with a dummy, from which numba learns its type and its width.
    transitions, remaining = [(*no_visit, 0, 0, 0, 0)], [(*no_visit, 0)]
    visits, place = [no_visit], 0  # each position appends those that it leaves open, from `oldest` on
    firsts = np.zeros(stamps.shape[1] + 1, np.int64)  # where the contacts of each row begin
    for row in contacts[0]:
        firsts[row + 1] += 1
    firsts = firsts.cumsum()
    for track in range(tracks.shape[1]):
        first_visit, visit_count, position_count = tracks[0, track], tracks[1, track], tracks[2, track]
        is_new, begun, changed = tracks[3, track], tracks[4, track], 0
        oldest = len(visits)
        for at in range(first_visit, first_visit + visit_count):
            visits.append((pool[0, at], pool[1, at], pool[2, at], pool[3, at], pool[4, at], pool[5, at], -1))
        for number in range(position_count):
            row, place = rows[place], place + 1
            contact, contacts_end = firsts[row], firsts[row + 1]
            # Most positions change nothing: they are in no fence, or in the one where the track has settled.
            if len(visits) - oldest == contacts_end - contact <= 1:
                if contact == contacts_end:
                    continue
                fence, _, _, doubt, _, due, _ = visits[oldest]
                if (contacts[1, contact], contacts[2, contact], doubt, due) == (fence, INSIDE, SETTLED, AFTER_ALL):
                    continue
            time, clock = stamps[TIME, row], stamps[CLOCK, row]
            cause = FIRST_SEEN if is_new and number == 0 else FENCE_CHANGED if is_edit else MOVED
            if oldest > 1_000:
                del visits[:oldest]
                oldest = 0
            at, oldest = oldest, len(visits)
            while at < oldest or contact < contacts_end:
                # The next fence that the track has a visit to, or that the position has a contact with.
                visit, flags = visits[at] if at < oldest else no_visit, 0
                fence = min(visit[FENCE], contacts[1, contact] if contact < contacts_end else AFTER_ALL)
                while contact < contacts_end and contacts[1, contact] == fence:
                    flags, contact = flags | contacts[2, contact], contact + 1
                is_open = visit[FENCE] == fence
                visit, at = (visit, at + 1) if is_open else (no_visit, at)
                _, start, id_, doubt, left, due, entry = visit
                was_inside = is_open and left == AFTER_ALL
                has_entered = is_open and (doubt == SETTLED or left != AFTER_ALL)
                is_inside = flags & INSIDE != 0 or (was_inside and flags & NEAR != 0)

                if number > 0 and doubt == SETTLED and due < clock:  # the timer ran out since the position before
                    row_before = rows[place - 2]
                    transitions.append((fence, start, id_, MOVED, left, due, TIMED_DWELL, row_before, 0, track, entry))
                    due = AFTER_ALL
                # A move that begins or ends inside an area gives an exit or an enter instead.
                if flags & (LEFTWARD | RIGHTWARD) or (flags & CROSSED and not is_inside and not was_inside):
                    way = 1 if flags & LEFTWARD else -1 if flags & RIGHTWARD else 0
                    transitions.append((fence, 0, 0, MOVED, AFTER_ALL, AFTER_ALL, CROSS, row, way, track, -1))
                if is_inside:
                    if has_entered:  # an exit that was waiting out its hold comes to nothing
                        doubt, left = SETTLED, AFTER_ALL
                    elif not is_open:
                        is_open, start, doubt, due = True, time, cause, max(clock, time) + dwell if dwell else AFTER_ALL
                    if doubt != SETTLED and (not enter_hold or (not is_edit and time >= start + enter_hold)):
                        entry = len(transitions) - 1
                        transitions.append((fence, start, begun, doubt, left, due, ENTER, row, 0, track, entry))
                        doubt, begun = SETTLED, begun + 1
                    if doubt == SETTLED and due != AFTER_ALL and not is_edit and (time >= start + dwell or clock > due):
                        transitions.append((fence, start, id_, MOVED, left, due, DWELL, row, 0, track, entry))
                        due = AFTER_ALL
                elif has_entered:
                    if was_inside or flags & GONE:
                        doubt, left = FENCE_CHANGED if is_edit else MOVED, time if was_inside else left
                    if not exit_hold or flags & GONE or (not is_edit and time >= left + exit_hold):
                        transitions.append((fence, start, id_, doubt, left, due, EXIT, row, 0, track, entry))
                        is_open = False
                else:  # an enter that was waiting out its hold comes to nothing
                    is_open = False

                now = (fence, start, id_, doubt, left, due, entry) if is_open else no_visit
                changed |= now != visit
                if is_open:
                    visits.append(now)
        tracks[-2, track], tracks[-1, track] = begun, changed
        if changed:
            for at in range(oldest, len(visits)):  # a slice would allocate a list for each track
                fence, start, id_, doubt, left, due, entry = visits[at]
                remaining.append((fence, start, id_, doubt, left, due, track, entry))

    def as_rows(items: list[Any]) -> Integers:  # each row lies together, which makes all later work on it quicker
        rows = np.empty((len(items[0]), len(items) - 1), np.int64)
        for column in range(1, len(items)):
            for row, value in enumerate(items[column]):
                rows[row, column - 1] = value
        return rows

    return as_rows(transitions), as_rows(remaining)


def compiled_loop() -> Callable[..., tuple[Integers, Integers]]:
    """Return `follow_visits` as machine code, ready to run."""
    given = "Array(i8, 1, 'A', readonly=True), Array(i8, 2, 'A', readonly=True)"
    return compiled(follow_visits, f"(i8[:, ::1], i8[:, ::1], {given}, i8[:, ::1], UniTuple(i8, 3), b1)")


def visit_ids(track_hashes: Integers, fence_hashes: Hashes, starts: Integers, numbers: Integers) -> Integers:
    """Return an id for each visit. `numbers` counts a track's visits, which may begin at one instant."""
    hashes = track_hashes.view(np.uint64)
    for part in (fence_hashes, starts.view(np.uint64), numbers.view(np.uint64)):
        hashes = mix(hashes ^ part)
    return hashes.view(np.int64)


def transitions_of(kind: int, rows: Integers, visits: Integers, cause: int) -> Integers:
    """Return a transition of one kind for each of `visits`, with the events in `rows`."""
    transitions = np.vstack([visits, np.full(len(rows), kind), rows, np.zeros_like(rows)])
    transitions[CAUSE] = cause
    return transitions


def have_entered(visits: Integers) -> Flags:
    """Tell which visits have had their enter."""
    entered: Flags = (visits[PENDING] == SETTLED) | (visits[LEFT] != AFTER_ALL)
    return entered


def ticking(visits: Integers) -> Flags:
    """Tell which visits have a dwell timer running."""
    running: Flags = (visits[DWELL_DUE] != AFTER_ALL) & (visits[DWELL_DUE] != NO_TIME)
    return running


_NO_SLOTS = np.empty(0, np.int64)


class OpenVisits:
    """The visits that are open or in doubt, in a pool in which those of one track lie together."""

    def __init__(self, waits: Waits) -> None:
        self._waits = waits
        self._pool = np.empty((len(COLUMNS), 0), np.int64)
        self._used = 0
        self._first = np.empty(0, np.int32)
        self._count = np.empty(0, np.int32)
        self._dwell_due = np.empty(0, np.int64)  # it has room only once a visit has had a timer
        self._first_dwell_due = AFTER_ALL  # no timer is due before this

    def follow(
        self,
        events: Batch,
        grouped: Grouped,
        contacts: Integers,
        history: tuple[Integers, Flags, Integers],
        fence_hashes: Hashes,
        is_edit: bool,
    ) -> tuple[Integers, Integers]:
        """Take the tracks through their events. Return the transitions, and how many visits each has now begun.

        `contacts` has the row, the fence and the flags of each, in that order. `history` has each track's hash,
        whether it is new, and how many visits it has begun.
        """
        slots, rows = grouped.tracks, grouped.rows
        self._make_slots(slots)
        (hashes, *counts), sizes = history, grouped.last + 1 - grouped.first
        tracks = np.array([self._first[slots], self._count[slots], sizes, *counts, np.zeros(len(slots), int)], np.int64)
        transitions, visits = compiled_loop()(self._pool, tracks, rows, events.stamps, contacts, self._waits, is_edit)
        if transitions.size and len(enters := (transitions[KIND] == ENTER).nonzero()[0]):
            new, ids = transitions[:, enters], np.empty(transitions.shape[1], np.int64)
            ids[enters] = visit_ids(hashes[new[-2]], fence_hashes[new[FENCE]], new[START], new[ID])
            for found in (transitions, visits):
                found[ID] = np.where(found[-1] >= 0, ids[found[-1]], found[ID])
        if len(changed := tracks[-1].nonzero()[0]):
            self.replace(slots[changed], visits[:-2], changed.searchsorted(visits[-2]))
        return transitions[:-2], tracks[-2]

    def of(self, slots: Integers) -> tuple[Integers, Integers]:
        """Return the visits of these tracks, and for each the place of its track in `slots`."""
        self._make_slots(slots)
        owners, places = spread(self._count[slots].astype(np.int64), self._first[slots].astype(np.int64))
        return self._pool.take(places, axis=1), owners

    def is_settled_in(self, slot: int, fences: Integers) -> bool:
        """Tell whether a track's visits are to just these fences, with none in doubt."""
        first, count = (self._first.item(slot), self._count.item(slot)) if slot < len(self._count) else (0, 0)
        if not count or count != len(fences):
            return count == len(fences)
        visits = self._pool[:, first : first + count].tolist()
        return bool(visits[FENCE] == fences.tolist() and visits[PENDING] == [SETTLED] * count)

    def dwelling_before(self, clock: int) -> Integers:
        """Return the tracks with a dwell timer that is due before `clock`."""
        if self._first_dwell_due < clock:
            self._first_dwell_due = int(self._dwell_due.min(initial=AFTER_ALL))
        return np.flatnonzero(self._dwell_due < clock) if self._first_dwell_due < clock else _NO_SLOTS

    def replace(self, slots: Integers, visits: Integers, owners: Integers) -> None:
        """Set all the visits of these distinct tracks. They are sorted by `owners`, as `of` gives it, and by fence."""
        self.clear(slots)
        if self._used + len(owners) > self._pool.shape[1]:
            self._repack(len(owners))
        counts = np.bincount(owners, minlength=len(slots))
        self._first[slots] = self._used + counts.cumsum() - counts
        self._count[slots] = counts
        self._pool[:, self._used : self._used + len(owners)] = visits
        self._used += len(owners)
        if np.count_nonzero(timed := ticking(visits)):
            self._dwell_due = grown(self._dwell_due, len(self._first), AFTER_ALL)
            np.minimum.at(self._dwell_due, slots[owners[timed]], visits[DWELL_DUE, timed])
            self._first_dwell_due = int(visits[DWELL_DUE, timed].min(initial=self._first_dwell_due))

    def clear(self, slots: Integers) -> None:
        """Close all the visits of these tracks."""
        self._make_slots(slots)
        self._count[slots] = 0
        if len(self._dwell_due):
            self._dwell_due[slots[slots < len(self._dwell_due)]] = AFTER_ALL

    def postpone(self, microseconds: int) -> None:
        """Move the dwell timers on."""
        used = self._pool[:, : self._used]
        used[DWELL_DUE, ticking(used)] += microseconds
        self._dwell_due[self._dwell_due != AFTER_ALL] += microseconds

    def _make_slots(self, slots: Integers) -> None:
        if (size := greatest(slots, -1) + 1) > len(self._first):
            self._first, self._count = grown(self._first, size, 0), grown(self._count, size, 0)

    def _repack(self, room: int) -> None:
        slots = np.flatnonzero(self._count)
        visits, _ = self.of(slots)
        self._used = visits.shape[1]
        self._pool = np.empty((len(COLUMNS), 5 * (self._used + room) // 4 + _SPARE), np.int64)
        self._pool[:, : self._used] = visits
        self._first[slots] = np.cumsum(self._count[slots]) - self._count[slots]
