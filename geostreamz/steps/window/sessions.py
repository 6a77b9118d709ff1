"""Windows that are sessions: runs of a key's events with no long gap between them."""

from typing import Annotated

import numpy as np

from geostreamz.contracts.element import OUT
from geostreamz.contracts.step import Emitter, Keys, Snapshot
from geostreamz.events.batch import AFTER_ALL, CLOCK, NO_TIME, SOURCE, Batch, Integers, column_at
from geostreamz.events.records import RecordArray, record_type, records_of
from geostreamz.steps.base.grouping import Grouped, in_order
from geostreamz.steps.base.keyed import KeyedOperator
from geostreamz.steps.base.rules import Rule
from geostreamz.steps.base.statistics.statistic import Entries
from geostreamz.steps.window.rows import WindowRows

_SESSION = record_type(
    dict.fromkeys(("start", "end", "count", "revision", "due", "floor", "cell", "slot", "row"), "i8")
)
"""A key's newest session. `due` is a clock, or `AFTER_ALL` once it is given. Times up to `floor` are too early."""
_Sessions = Annotated[RecordArray, _SESSION]
_LATE, _PUT_OFF = -1, -2


@Rule
def _follow_sessions(
    rows: Integers,
    slots: Integers,
    sessions: _Sessions,
    times: Integers,
    clocks: Integers,
    gap: int,
    wait: int,
    spare: Integers,
    cells: Integers,
    given: _Sessions,
    spent: Integers,
) -> tuple[int, int, int]:
    """Write each row's cell. Return how many sessions are `given`, how many cells `spent`, and how many `spare` taken.

    A given session has the row that ended it, or -1 if its timer did. A row that goes on with one that is given here is
    put off, and so are its key's later rows, since its cell must first be read as it is.
    """
    giving, spending, taken = 0, 0, 0
    for place in range(len(rows)):
        slot, row = slots[place], rows[place]
        session, time = sessions[slot], times[row]
        if place and slots[place - 1] == slot and cells[place - 1] == _PUT_OFF:
            cells[place] = _PUT_OFF
            continue
        is_new, ran_out = not session["count"] or time > session["end"] + gap, session["due"] < clocks[row]
        if ran_out or (is_new and session["due"] != AFTER_ALL):
            session["row"] = -1 if ran_out else row
            given[giving], giving = session, giving + 1
            session["due"], session["revision"] = AFTER_ALL, session["revision"] + 1
        if is_new:
            if session["count"]:
                session["floor"], spent[spending], spending = session["end"] + gap, session["cell"], spending + 1
            session["start"], session["end"], session["count"], session["revision"] = time, time, 0, 0
            session["slot"], session["cell"], taken = slot, spare[len(spare) - 1 - taken], taken + 1
        elif ran_out:
            cells[place] = _PUT_OFF
            continue
        elif time <= session["floor"] or time < session["start"] - (0 if session["revision"] else gap):
            cells[place] = _LATE
            continue
        session["start"], session["end"] = min(session["start"], time), max(session["end"], time)
        session["count"], session["due"], cells[place] = session["count"] + 1, clocks[row] + wait, session["cell"]
    return giving, spending, taken


class SessionOperator(KeyedOperator):
    """The operator of a window step with a ``gap``. It keeps each key's newest session, which may yet be revised."""

    needs_time = True
    drops_late = False
    on_removal = "end"

    def __init__(self, rows: WindowRows, gap: int, lateness: int) -> None:
        fresh = records_of(_SESSION, 1, due=AFTER_ALL, floor=NO_TIME)[0]
        super().__init__(rows.source, rows.key, gap + lateness + rows.time_kept(gap), {"sessions": fresh})
        self._rows, self._statistics, self._waits = rows, rows.statistics, {"gap": gap, "wait": gap + lateness}
        self.outputs, self.rules = {OUT: rows.definition}, (_follow_sessions, *rows.statistics.rules)
        self.reads |= rows.reads
        self._free, self._free_count = np.empty(0, np.int64), 0  # a stack of cells, with room for all
        self._first_due = AFTER_ALL  # no session is due before this
        self._unsent: list[Batch] = []

    def process_events(self, batch: Batch, out: Emitter) -> None:
        out.reject(batch, problems := self._statistics.evaluate(batch)[1])
        super().process_events(batch.take(problems.valid_rows(len(batch))) if problems else batch, out)

    def follow(self, batch: Batch, grouped: Grouped, out: Emitter) -> None:
        if not len(grouped.rows):
            return
        values, is_late = self._statistics.evaluate(batch)[0], np.zeros(len(batch), bool)
        self.last_rows.keep(grouped.tracks, batch.data, grouped.rows[grouped.last])
        self._first_due = min(self._first_due, int(batch.clock[0]) + self._waits["wait"])
        while count := len(grouped.rows):
            (cells, spent), given = np.empty((2, count), np.int64), np.empty(count, _SESSION)
            arrays = {"times": batch.time, "clocks": batch.clock, "cells": cells, "given": given, "spent": spent}
            giving, spending, taken = self.run(
                _follow_sessions, grouped, spare=self._spare(count), **arrays, **self._waits
            )
            self._free_count -= taken
            rows, own = grouped.rows[cells >= 0], cells[cells >= 0]
            self._statistics.add(Entries(own, own, batch.time[rows]), values, rows)
            if giving:
                self._unsent.append(made := self._made(given[:giving]))
                causes = given["row"][:giving]
                made.stamps[CLOCK:, causes >= 0] = batch.stamps[CLOCK:, causes[causes >= 0]]
            self._release(spent[:spending])
            is_late[grouped.rows[cells == _LATE]], grouped = True, grouped.where(cells == _PUT_OFF)
        out.late(batch.filter(is_late))

    def advance(self, clock: int, out: Emitter) -> None:
        if self._first_due < clock:
            dues = self.state["sessions"]["due"]
            self._unsent.append(self._give(np.flatnonzero(dues < clock), clock))
            self._first_due = int(dues.min(initial=AFTER_ALL))
        if self._unsent:
            rows, self._unsent = Batch.concat(self._unsent), []
            out.emit(self._in_order(rows))
        super().advance(clock, out)

    def close(self, slots: Integers, times: Integers, cause: str, out: Emitter) -> None:
        slots = slots[self.state["sessions"]["due"][slots] != AFTER_ALL]
        if len(slots):
            rows = self._give(slots, int(times.max()))
            if ending := self.removals_of(slots):
                rows.stamps[SOURCE:] = ending[0].stamps[SOURCE:, ending[1]]
            out.emit(self._in_order(rows))

    def forget(self, slots: Integers) -> None:
        sessions = self.state["sessions"][slots]
        self._release(sessions["cell"][sessions["count"] > 0])
        super().forget(slots)

    def set_back(self, slot: int, time: int, clock: int) -> None:
        session = self.state["sessions"][slot]
        session["start"], session["end"] = min(session["start"], time), min(session["end"], time)
        session["floor"] = min(session["floor"], time - 1)

    def postpone(self, microseconds: int) -> None:
        super().postpone(microseconds)
        dues = self.state["sessions"]["due"]
        dues[dues != AFTER_ALL] += microseconds

    def finish(self, clock: int, out: Emitter) -> None:
        out.emit(self._in_order(self._give(np.flatnonzero(self.state["sessions"]["due"] != AFTER_ALL), clock)))

    def current(self, clock: int) -> Batch:
        sessions = self.state["sessions"]
        return self._in_order(self._made(sessions[sessions["due"] != AFTER_ALL]))

    def snapshot(self, keys: Keys = None) -> Snapshot:
        cells = self.state["sessions"]["cell"][self.slots_of(keys)]
        return {**super().snapshot(keys), **self._statistics.snapshot(cells, cells.tolist(), {"cell": cells})}

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        slots, sessions = self.slots_in(snapshot), self.state["sessions"]
        cells = self._spare(len(slots)).copy()
        self._free_count -= len(slots)
        sessions["slot"][slots], sessions["cell"][slots], self._first_due = slots, cells, NO_TIME
        self._statistics.restore(cells, cells, snapshot)

    def _give(self, slots: Integers, latest: int) -> Batch:
        """Return the rows of open sessions, which count as given from now on."""
        sessions = self.state["sessions"]
        sessions["due"][slots] = np.minimum(sessions["due"][slots], latest)
        rows = self._made(sessions[slots])
        sessions["due"][slots] = AFTER_ALL
        sessions["revision"][slots] += 1
        return rows

    def _made(self, sessions: RecordArray) -> Batch:
        events, cells = self.last_rows.take(sessions["slot"]), sessions["cell"].copy()
        numbers = [sessions[name].copy() for name in ("start", "end", "count", "revision", "due")]
        keys = [column_at(events, name) for name in self.key_fields]
        return self._rows.make(keys, numbers, (cells, np.arange(len(cells)), cells.tolist()))

    def _in_order(self, rows: Batch) -> Batch:
        return rows.take(in_order(*rows.stamps[CLOCK:], rows.time, *(rows[name] for name in self.key_fields)))

    def _spare(self, count: int) -> Integers:
        """Return so many free cells, from the top of the stack."""
        if count > self._free_count:
            size, more = len(self._free), max(count, len(self._free) // 4)
            self._free, self._free_count = np.append(np.arange(size, size + more), self._free), self._free_count + more
            self._statistics.make_room(size + more)
        return self._free[self._free_count - count : self._free_count]

    def _release(self, cells: Integers) -> None:
        self._statistics.clear(cells, cells.tolist())
        self._free[self._free_count : self._free_count + len(cells)] = cells
        self._free_count += len(cells)
