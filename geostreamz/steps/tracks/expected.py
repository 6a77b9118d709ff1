"""The trips or tracks that should be heard from, and which of them are not."""

from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import PlainValidator

from geostreamz.contracts.python_objects import FrameOption, as_table
from geostreamz.contracts.step import Resource
from geostreamz.events.batch import AFTER_ALL, NO_TIME, Integers, as_microseconds
from geostreamz.events.definition import Definition
from geostreamz.events.keys import KeyIndex, as_key
from geostreamz.formats.gtfs import is_gtfs
from geostreamz.locations import Location
from geostreamz.resources.tables import LookupTable, TableResource
from geostreamz.resources.timetables import Timetable, TimetableResource
from geostreamz.steps.base.grouping import in_order
from geostreamz.steps.base.last_rows import grown

_DAY = 86_400_000_000
_EARLY = 3_600_000_000  # a vehicle that signs on for a trip this long before its start has been heard


def _expected(value: Any) -> Location | FrameOption:
    if isinstance(value, list | tuple | set | frozenset):
        value = pd.DataFrame({"id": sorted(set(value))})
    return value.location if isinstance(value, Timetable) else as_table(value)


Expected = Annotated[Location | FrameOption, PlainValidator(_expected, json_schema_input_type=str)]


def is_timetable(expected: Location | FrameOption) -> bool:
    """Tell whether what is expected is the trips of a GTFS timetable."""
    return isinstance(expected, Location) and is_gtfs(expected.path)


def resource_for(expected: Location | FrameOption, source: Definition, key: str) -> Resource:
    """Return the resource that reads it."""
    if isinstance(expected, Location) and is_timetable(expected):
        return TimetableResource(expected)
    is_list = isinstance(expected, FrameOption) and list(expected.frame.columns) == ["id"]
    return TableResource(expected, keys={"id" if is_list else key: source.at(key)}, columns=None, refresh=None)


class ExpectedRuns(NamedTuple):
    """The expected ids, each with when it should begin and end, in the order of their starts."""

    ids: pa.Array
    starts: Integers
    ends: Integers

    def take(self, rows: Integers) -> "ExpectedRuns":
        """Return some of them."""
        return ExpectedRuns(self.ids.take(rows), self.starts[rows], self.ends[rows])


class Absences:
    """A check, for each expected run, that its id has been heard by `after` its start.

    Only runs that start once the service is watching are checked. An id with no start of its own starts then.
    """

    def __init__(self, expected: Timetable | LookupTable, after: int) -> None:
        self._expected, self._after = expected, after
        self.checked = self._since = self._not_before = NO_TIME
        """The runs that start before this have been checked."""
        self._index, self._heard, self._missed = KeyIndex(), np.empty(0, np.int64), np.empty(0, np.int64)
        self._days, self._runs = range(0), ExpectedRuns(pa.array([], pa.string()), *np.empty((2, 0), np.int64))

    def use(self, expected: Timetable | LookupTable) -> None:
        """Take a version of what is expected."""
        self._expected, self._days = expected, range(0)

    def _listed(self) -> ExpectedRuns:
        """Return the runs of the days around `checked`."""
        expected, day = self._expected, min(max(self.checked // _DAY, 3), 2_800_000)
        if self._days != (days := range(day - 3, day + 3)):
            if isinstance(expected, Timetable):
                trips = [np.flatnonzero(expected.running_on(own) & expected.runs["is_timed"]) for own in days]
                origins = np.repeat(list(map(expected.start_of, days)), list(map(len, trips)))
                runs = expected.runs[rows := np.concatenate(trips)]
                seconds = expected.calls["leaves"][runs["first"]], expected.calls["arrives"][runs["stop"] - 1]
                ids = expected.trip_table["trip_id"].combine_chunks().take(rows)
                starts, ends = (origins + np.rint(own * 1e6).astype(np.int64) for own in seconds)
            else:
                data = expected.data.filter(expected.data[0].is_valid())
                ids, ends = as_key(data[0]), np.full(data.num_rows, AFTER_ALL)
                is_timed = "start" in expected.definition and expected.definition["start"].label == "date"
                starts = as_microseconds(data["start"]) if is_timed else np.full(data.num_rows, NO_TIME)
                starts = np.where(starts == NO_TIME, self._since, starts)
            self._days, self._runs = days, ExpectedRuns(ids, starts, ends).take(in_order(starts, ids))
        return self._runs

    def next_due(self) -> int | None:
        """Return the clock of the next check."""
        if self.checked == NO_TIME:
            return None
        starts = self._listed().starts
        start = starts[np.searchsorted(starts, self.checked) :][:1].min(initial=self.checked + _DAY)
        return max(int(start), self._not_before) + self._after

    def missing(self, clock: int) -> tuple[ExpectedRuns, Integers]:
        """Make the checks that are due before a clock. Return the runs that fail, and when each did."""
        if self.checked == NO_TIME:
            self.checked = self._since = clock
        found, dues = [self._runs.take(np.empty(0, np.int64))], [np.empty(0, np.int64)]
        while (due := self.next_due()) is not None and due < clock:
            runs, stop = self._listed(), min(clock - self._after, self.checked + _DAY + 1)
            runs = runs.take(np.arange(*np.searchsorted(runs.starts, [self.checked, stop])))
            slots = self._slots(runs.ids)
            # One that was over before the input came back could not have been heard.
            failed = np.flatnonzero((self._heard[slots] < runs.starts - _EARLY) & (runs.ends >= self._not_before))
            self._missed[slots[failed]], self.checked = runs.starts[failed], stop
            found.append(runs.take(failed))
            dues.append(np.maximum(runs.starts[failed], self._not_before) + self._after)
        ids, starts, ends = zip(*found, strict=True)
        return ExpectedRuns(pa.concat_arrays(ids), np.concatenate(starts), np.concatenate(ends)), np.concatenate(dues)

    def hear(self, ids: pa.Array, clocks: Integers) -> tuple[Integers, Integers]:
        """Take note of some rows' ids. Return the rows that are the first of a run that was missing, and its start."""
        rows = np.flatnonzero(ids.is_valid())
        slots = self._slots(ids.drop_null())
        late = np.flatnonzero(self._missed[slots] != NO_TIME)
        late = late[np.sort(np.unique(slots[late], return_index=True)[1])]
        starts, self._heard[slots] = self._missed[slots[late]], clocks[rows]
        self._missed[slots[late]] = NO_TIME
        # The same trip on the next day is not this one come late.
        same = (clocks[rows[late]] - starts < _DAY // 2) | (not isinstance(self._expected, Timetable))
        return rows[late[same]], starts[same]

    def postpone(self, until: int) -> None:
        """Wait for `after` from the end of an outage before the next check."""
        self._not_before = until

    def _slots(self, ids: pa.Array) -> Integers:
        slots = self._index.add(ids)
        self._heard, self._missed = (grown(own, self._index.capacity, NO_TIME) for own in (self._heard, self._missed))
        return slots

    def snapshot(self) -> dict[str, pa.Table]:
        """Return its state, without the ids that can no longer matter."""
        slots = self._index.slots()
        heard, missed = self._heard[slots], self._missed[slots]
        matters = (heard >= self.checked - _EARLY) | (missed != NO_TIME)
        self._index.remove(slots[~matters])
        self._heard[slots[~matters]] = NO_TIME
        ids = {"id": self._index.keys(slots[matters]), "heard": heard[matters], "missed": missed[matters]}
        clocks = {"checked": [self.checked], "since": [self._since], "not_before": [self._not_before]}
        return {"expected": pa.table(ids), "expected_clocks": pa.table(clocks)}

    def restore(self, snapshot: Any) -> None:
        """Take over a snapshot."""
        slots = self._slots(snapshot["expected"]["id"].combine_chunks())
        self._heard[slots], self._missed[slots] = (
            snapshot["expected"][name].to_numpy() for name in ("heard", "missed")
        )
        self.checked, self._since, self._not_before = snapshot["expected_clocks"].to_pylist()[0].values()
        self._days = range(0)
