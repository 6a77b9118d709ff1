"""The operator that follows vehicles along the trips of a timetable."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.contracts.element import OUT
from geostreamz.contracts.step import ALL_KEYS, Emitter, Keys, Snapshot
from geostreamz.events.batch import AFTER_ALL, NO_TIME, TIME, Batch, Integers, as_dates, as_microseconds
from geostreamz.events.columns import marks_if_any
from geostreamz.events.convert.geometries import as_points
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.events.records import RecordArray, as_column, copy_column, records_of
from geostreamz.resources.timetables import Timetable
from geostreamz.steps.base.checks import free_name
from geostreamz.steps.base.grouping import in_order
from geostreamz.steps.routes.calling import CALLING, LEG, NO_CALLING, NO_QUEUE, RESULT, follow_calls
from geostreamz.steps.routes.lines import RouteOperator
from geostreamz.steps.routes.progress import POSITION, follow_lines

ARRIVALS, ESTIMATES = "arrivals", "estimates"
_FIELDS = {
    "next_stop_id": "string",
    "next_stop_name": "string",
    "next_stop_sequence": "integer",
    "next_stop_eta": "date",
    "delay_seconds": "double",
    "headway_seconds": "double",
}
_CALL_FIELDS = {
    **dict.fromkeys(("trip_id", "route_id", "stop_id", "stop_name"), "string"),
    "stop_sequence": "integer",
    "scheduled": "date",
    "delay_seconds": "double",
}
_PLACE = {"geometry": Field("geometry", shape="point")}
_STALE = 600_000_000  # `current` leaves out a vehicle that has been silent for this long


class TimetableOperator(RouteOperator):
    """The operator of the along step for a timetable. It learns from all the vehicles, so it sees every row."""

    needs_time = True
    rules = (follow_lines, follow_calls)

    def __init__(
        self, source: Definition, key: str | None, within: float, prefix: str, timetable: Timetable, horizon: int
    ) -> None:
        super().__init__(
            source, key, within, prefix, _FIELDS, calling=NO_CALLING, position=records_of(POSITION, 1, route=-1)[0]
        )
        self.key, self._horizon = ALL_KEYS, horizon or -1
        arrivals = {**_CALL_FIELDS, "arrival": "date", "headway_seconds": "double", **_PLACE}
        self._estimates = self._definition(
            ESTIMATES, {**_CALL_FIELDS, "eta": "date", "as_of": "date", **_PLACE}, "as_of"
        )
        self.outputs = {**self.outputs, ARRIVALS: self._definition(ARRIVALS, arrivals, "arrival")}
        self.outputs |= {ESTIMATES: self._estimates} if horizon else {}
        self._use(timetable)

    def _definition(self, name: str, fields: dict[str, Any], time: str) -> Definition:
        track = free_name(self.key_fields[0], fields, "source_")
        fields = {track: self.source[self.key_fields[0]].type, **fields}
        return Definition(name, fields=fields, track_id=track, time=time, geometry="geometry")

    def _use(self, timetable: Timetable) -> None:
        self._timetable = timetable
        self._trips, self._stops = (
            {name: table[name].combine_chunks() for name in table.column_names}
            for table in (timetable.trip_table, timetable.stop_table)
        )
        self._places = as_points(*(timetable.stop_table[name].to_numpy() for name in ("stop_lon", "stop_lat")))
        self.use_lines(timetable.routes, self._trips["trip_id"])
        self.arrays |= {"trips": timetable.runs, "calls": timetable.calls}
        self.arrays |= {
            "legs": np.zeros(len(timetable.leg_ids), LEG),
            "queues": np.full(len(timetable.queue_ids), NO_QUEUE),
        }

    def update(self, resource: str, version: Any, clock: int, out: Emitter) -> None:
        if version is not self._timetable:
            learnt = self._learnt()
            self._use(version)
            self._learn(learnt)

    def carry(self, removals: Batch, out: Emitter) -> None:
        out.emit(removals.with_columns(self.outputs[OUT]))

    def assign(self, positions: RecordArray, numbers: Integers) -> None:
        days = self._timetable.starts_for(numbers, positions["time"])
        positions["route"] = np.where(numbers < 0, -1, self._timetable.runs["route"][numbers])
        positions["trip"], positions["day"] = numbers, days
        positions["run"] ^= days

    def further_columns(self, batch: Batch, positions: RecordArray, out: Emitter) -> list[pa.Array]:
        results = np.empty(len(batch), RESULT)
        offered = {**self.state, **self.arrays, "horizon": self._horizon}
        arrivals, estimates = follow_calls(offered, positions=positions, results=results)
        for port, found in ((ARRIVALS, arrivals), (ESTIMATES, estimates)):
            if len(found):
                rows, data = self._call_rows(self.outputs[port], positions, batch[self.key_fields[0]], found)
                stamps = batch.stamps.take(rows, axis=1)
                stamps[TIME] = as_microseconds(data[self.outputs[port].time])
                out.emit(Batch(self.outputs[port], data, stamps, batch.end), port)
        calls, etas, delays, headways = (results[name].copy() for name in RESULT.names or ())
        own, mask = self._timetable.calls.take(calls), marks_if_any(calls < 0)
        stops = pa.array(own["stop"], mask=mask)
        names = [self._stops["stop_id"].take(stops), self._stops["stop_name"].take(stops)]
        return [*names, pa.array(own["sequence"], mask=mask), as_dates(etas), _seconds(delays), _seconds(headways)]

    def _call_rows(
        self, definition: Definition, positions: RecordArray, tracks: pa.Array, found: Integers
    ) -> tuple[Integers, pa.RecordBatch]:
        """Return the position that each arrival or estimate is from, and its fields."""
        rows, trips, days, numbers, times, headways = np.ascontiguousarray(found.T)
        calls = self._timetable.calls.take(numbers)
        runs, stops = self._timetable.runs.take(trips), pa.array(calls["stop"])
        due = np.where(numbers == runs["first"], calls["leaves"], calls["arrives"])
        due = np.where(runs["is_timed"], days + np.rint(due * 1e6).astype(np.int64), NO_TIME)
        columns = [tracks.take(rows), self._trips["trip_id"].take(trips), self._trips["route_id"].take(trips)]
        columns += [self._stops["stop_id"].take(stops), self._stops["stop_name"].take(stops), calls["sequence"]]
        columns += [as_dates(due), _seconds(np.where(runs["is_timed"], times - due, NO_TIME)), as_dates(times)]
        columns.append(as_dates(positions["time"][rows]) if definition is self._estimates else _seconds(headways))
        return rows, pa.record_batch([*columns, self._places.take(stops)], schema=definition.arrow_schema)

    def set_back(self, slot: int, time: int, clock: int) -> None:
        super().set_back(slot, time, clock)
        self.state["calling"]["sequence"][slot] = -1

    def current(self, clock: int) -> Batch:
        slots = self.index.slots()
        slots = slots[(self.state["position"]["route"][slots] >= 0) & (self.heard(slots) >= clock - _STALE)]
        tracks = self.index.keys(slots).cast(self._estimates.arrow_schema.types[0])
        positions, tracks = self.state["position"][slots[order := in_order(tracks)]], tracks.take(order)
        positions["slot"], positions["from_time"] = np.arange(len(slots)), NO_TIME
        offered = {**self.arrays, "calling": np.zeros(len(slots), CALLING), "position": positions, "horizon": AFTER_ALL}
        _, estimates = follow_calls(offered, positions=positions, results=np.empty(len(slots), RESULT))
        rows, data = self._call_rows(self._estimates, positions, tracks, estimates)
        return Batch.from_timer(self._estimates, data, positions["time"][rows])

    def _learnt(self) -> Snapshot:
        ids = {"legs": self._timetable.leg_ids, "queues": self._timetable.queue_ids}
        used = {"legs": self.arrays["legs"]["weight"] > 0, "queues": self.arrays["queues"]["last"] != NO_TIME}
        return {
            name: pa.table({"id": own.filter(used[name]), "learnt": as_column(self.arrays[name][used[name]])})
            for name, own in ids.items()
        }

    def _learn(self, snapshot: Snapshot) -> None:
        for name, ids in (("legs", self._timetable.leg_ids), ("queues", self._timetable.queue_ids)):
            places = pc.index_in(snapshot[name]["id"], ids)
            copy_column(
                self.arrays[name], places.drop_null().to_numpy(), snapshot[name]["learnt"].filter(places.is_valid())
            )
        # The numbers of trips are those of another version.
        positions = self.state["position"]
        trips = (
            pc.index_in(positions["run"] ^ positions["day"], pa.array(self.name_hashes[:-1])).fill_null(-1).to_numpy()
        )
        positions["trip"], positions["route"] = trips, np.where((trips < 0) | (positions["route"] < 0), -1, 0)

    def snapshot(self, keys: Keys = None) -> Snapshot:
        return {**super().snapshot(keys), **self._learnt()}

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        self._learn(snapshot)


def _seconds(microseconds: Integers) -> pa.Array:
    return pa.array((microseconds / 1e6).round(1), mask=marks_if_any(microseconds == NO_TIME))
