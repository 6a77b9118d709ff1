"""The trips step, which divides each track into trips and stops."""

from collections.abc import Mapping
from datetime import timedelta
from functools import partial
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa

from geostreamz.contracts.durations import Duration, microseconds
from geostreamz.contracts.element import OUT
from geostreamz.contracts.step import Emitter, Keys, Snapshot
from geostreamz.events.batch import NO_TIME, RECEIVED, TIME, Batch, Integers, as_dates
from geostreamz.events.columns import null_where
from geostreamz.events.convert.geometries import as_points
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.events.ids import id_texts
from geostreamz.events.keys import mix
from geostreamz.events.problems import Problems
from geostreamz.events.records import RecordArray, records_of
from geostreamz.expressions import Expression
from geostreamz.geo.geodesy.distances import Distance, Metres
from geostreamz.geo.geodesy.ellipsoid import in_degrees, on_surface
from geostreamz.geo.linework import spread
from geostreamz.messages import Error, about
from geostreamz.options import ByName, Holds
from geostreamz.steps.base.checks import free_name, need_roles
from geostreamz.steps.base.expiry import Expiry, lifetime
from geostreamz.steps.base.expression_step import ExpressionOperator, Expressions, ExpressionStep
from geostreamz.steps.base.grouping import in_order
from geostreamz.steps.base.holding import HoldingOperator, Results, Runs
from geostreamz.steps.base.statistics.formulas import Statistics
from geostreamz.steps.trips.figures import TripFigures
from geostreamz.steps.trips.lines import TripLines, thin_lines
from geostreamz.steps.trips.segmenting import NO_PROGRESS, NOTE, STOP, WORK, segment
from geostreamz.steps.trips.sums import NO_SUMS, SUMS, VERTEX, add_up

STOPS, POINTS = "stops", "points"
_CAUSES = pa.array([None, None, "input_ended", "expired", "removed", "reset", "stopped", "moved", "gap"])
_TRIP_FIELDS = {
    "trip_id": "string",
    "trip_start": "date",
    "trip_end": "date",
    **dict.fromkeys(("trip_seconds", "distance_m", "mean_speed_mps", "max_speed_mps"), "double"),
    "count": "long",
    "cause": "string",
    "geometry": "geometry",
}
_STOP_FIELDS = {
    "stop_start": "date",
    "stop_end": "date",
    "stop_seconds": "double",
    "cause": "string",
    "geometry": Field("geometry", shape="point"),
}


class Trips(ExpressionStep):
    """A step that gives a row for each trip of each track, with its times, length, speeds and line.

    The port ``stops`` has a row for each stop, and ``points`` has the events, each with its ``trip_id``.
    """

    type: Literal["trips"] = "trips"
    stop_after: Duration = timedelta(minutes=5)
    """How long a track must stay in one place to have stopped."""
    tolerance: Distance = Metres(100)
    """How far from the centre of a stop its positions may be."""
    gap: Duration = timedelta(hours=1)
    """The silence that ends a trip."""
    min_distance: Distance = Metres(200)
    """How far from its start a track must get to make a trip."""
    when: Annotated[str | None, Holds.EXPRESSION] = None
    """A condition, such as ``ignition``, that says when a track is under way. Unless set, its positions do."""
    stats: ByName[Annotated[str, Holds.EXPRESSION]] | None = None
    """For each new field, a statistic as for a window, such as ``max(speed)`` or ``sum(fuel) / distance_m``."""
    expire_after: Expiry = timedelta(days=30)
    """A track that is silent for this long, and for gap, has its stop ended, and is forgotten."""

    def operator(self, source: Definition, expressions: Expressions) -> ExpressionOperator:
        need_roles(source, "track_id", "geometry")
        with about("when"):
            when = None if self.when is None else expressions.add(self.when, source, condition=True)
        return TripsOperator(self, source, when)


class TripsOperator(HoldingOperator, ExpressionOperator):
    """The operator of the trips step, which keeps each track's unsettled fixes, and the sums and line of its trip."""

    hashes_keys = True

    def __init__(self, step: Trips, source: Definition, when: Expression | None) -> None:
        state, gap = {"hash": 0, "progress": NO_PROGRESS, "sums": NO_SUMS}, microseconds(step.gap)
        super().__init__(source, max(lifetime(step.expire_after), gap), state, {"notes": NOTE})
        self._step, self._when, self._lines = step, when, TripLines()
        own = {name: Field(kind) for name, kind in _TRIP_FIELDS.items() if name != "geometry"}
        self._figures = TripFigures(statistics := Statistics(step.stats or {}, source, own))
        self._moving = np.empty(0, np.int8)
        limits = {"stop_after": microseconds(step.stop_after), "tolerance": step.tolerance, "gap": gap}
        self._work_record = records_of(WORK, 1, min_distance=step.min_distance, conditional=bool(when), **limits)
        self.reads, self.rules = self.reads | statistics.reads, (segment, add_up, thin_lines, *statistics.rules)
        self._label = free_name("trip_id", source, "own_")  # buses have a trip_id already
        self.outputs = {
            OUT: self._summary("trips", _TRIP_FIELDS, statistics.fields, "trip_end"),
            STOPS: self._summary("stops", _STOP_FIELDS, {}, "stop_end"),
            POINTS: source.with_fields({self._label: "string"}),
        }

    def _summary(self, name: str, own: Mapping[str, object], figures: Mapping[str, Field], time: str) -> Definition:
        track = free_name(self.key_fields[0], own, "source_")
        for taken in figures.keys() & {track, *own}:
            raise Error(f"stats: a trip already has a field called {taken!r}. Choose another name.")
        fields = {track: self.source[self.key_fields[0]].type, **own, **figures}
        fields["geometry"] = fields.pop("geometry")
        return Definition(name, fields=fields, track_id=track, time=time, geometry="geometry")

    def asks_about(self, removals: Batch) -> bool:
        return False

    def carry(self, removals: Batch, out: Emitter) -> None:
        out.emit(removals.with_columns(self.outputs[POINTS]), POINTS)  # trips and stops that are over stay so

    def process_events(self, batch: Batch, out: Emitter) -> None:
        if self._when or self._step.stats:
            found = [self._figures.statistics.evaluate(batch)[1]]
            moving = np.full(len(batch), -1, np.int8)
            if self._when:
                verdicts, problems = self.expressions.evaluate(self._when, batch, out)
                moving, found = verdicts.cast(pa.int8()).fill_null(-1).to_numpy(), [problems.prefixed("when: "), *found]
            out.reject(batch, problems := Problems.first_of(found))
            sound = problems.valid_rows(len(batch))
            batch = batch.take(sound) if problems else batch
            # `follow` is not given the rows with no time or no track id.
            self._moving = moving[sound][np.asarray(batch[self.key_fields[0]].is_valid()) & (batch.time != NO_TIME)]
        super().process_events(batch, out)

    def note_new(self, places: Integers, rows: Integers) -> None:
        self.held.columns["notes"]["moving"][places] = self._moving[self.rows_before + rows] if self._when else -1

    def work(self, runs: Runs, out: Emitter) -> None:
        offered, firsts = {**self.state, **self.held.columns}, runs["start"].copy()
        stops = np.empty(int((runs["stop"] - runs["new"]).sum()) + 2 * len(runs), STOP)
        stops = stops[: segment(offered, runs=runs, stops=stops, works=self._work_record)]
        self.give(STOPS, _results(stops), partial(self._stop_rows, stops), out)
        owners, places = spread(runs["start"] - firsts, firsts)
        if not len(places):
            return
        slots, ended = runs["slot"][owners], np.empty((runs["stop"] - runs["new"]).sum() + len(runs), SUMS)
        settled, vertices = np.empty((4, len(places)), np.int64), np.empty(len(places), VERTEX)
        labels = np.empty((len(places), 3), np.int64)
        counts = add_up(
            offered,
            places=places,
            slots=slots,
            ended=ended,
            vertices=vertices,
            settled=settled.reshape(-1),
            labels=labels.reshape(-1),
        )
        (by, at, times, numbers), ended = settled, ended[: counts[0]]
        owners, trips, began = np.ascontiguousarray(labels[: counts[2]].T)
        ids = null_where(self._ids(owners, trips, began), trips == 0)
        if self._step.stats and len(travelled := np.flatnonzero(trips[numbers])):
            self._figures.add(ids.take(numbers[travelled]), self.events(places[travelled]))
        lines = self._lines.draw(vertices[: counts[1]], ended, self.state["sums"])
        if len(ended):
            self.give(OUT, _results(ended), self._trip_rows(ended, lines).take, out)
        self.give(POINTS, Results(by, at, slots, times), partial(self._point_rows, places, ids, numbers), out)

    def _ids(self, slots: Integers, numbers: Integers, began: Integers) -> pa.Array:
        hashes = mix(mix((self.state["hash"][slots] ^ began).view(np.uint64)) ^ numbers.view(np.uint64))
        return id_texts("t", hashes.view(np.int64))

    def _trip_rows(self, trips: RecordArray, lines: pa.Array) -> Batch:
        seconds, ids = (trips["end"] - trips["start"]) / 1e6, self._ids(trips["slot"], trips["trip"], trips["began"])
        mean = trips["metres"] / np.where(seconds > 0, seconds, np.nan)
        speeds = (pa.array(speed, from_pandas=True) for speed in (mean, np.maximum(mean, trips["fastest"])))
        columns = [ids, as_dates(trips["start"]), as_dates(trips["end"]), seconds, trips["metres"], *speeds]
        columns += [trips["count"], _CAUSES.take(trips["cause"])]
        columns += self._figures.pop(ids, dict(zip(_TRIP_FIELDS, columns, strict=False)))
        return self._summaries(OUT, trips, [*columns, lines])

    def _stop_rows(self, stops: RecordArray, order: Integers) -> Batch:
        stops = stops[order]
        centres = as_points(*in_degrees(*on_surface(stops["x"], stops["y"], stops["z"])))
        times = as_dates(stops["start"]), as_dates(stops["end"]), (stops["end"] - stops["start"]) / 1e6
        return self._summaries(STOPS, stops, [*times, _CAUSES.take(stops["cause"]), centres])

    def _summaries(self, port: str, records: RecordArray, columns: list[pa.Array]) -> Batch:
        schema, stamps = self.outputs[port].arrow_schema, np.empty((5, len(records)), np.int64)
        stamps[TIME], stamps[RECEIVED] = records["end"], self.received_of(records["by"], records["at"])
        data = pa.record_batch([self.index.keys(records["slot"]).cast(schema.types[0]), *columns], schema=schema)
        return Batch(self.outputs[port], data, stamps, NO_TIME)

    def _point_rows(self, places: Integers, ids: pa.Array, numbers: Integers, order: Integers) -> Batch:
        return self.events(places[order]).with_columns(self.outputs[POINTS], {self._label: ids.take(numbers[order])})

    def set_back(self, slot: int, time: int, clock: int) -> None:
        super().set_back(slot, time, clock)
        for state, names in {"progress": "seen stop_start stop_end left", "sums": "start end mark_time"}.items():
            for times in map(self.state[state].__getitem__, names.split()):
                times[slot] = min(times[slot], time)

    def current(self, clock: int) -> Batch:
        copy, out = TripsOperator(self._step, self.source, self._when), Emitter()
        copy.restore(self.snapshot())
        copy.end(clock, out)
        trips = Batch.concat(out.batches[OUT] or [Batch.empty(self.outputs[OUT])])
        trips = trips.take(in_order(trips[str(trips.definition.track_id)]))
        return trips.with_columns(trips.definition, {"cause": pa.nulls(len(trips), pa.string())})

    def snapshot(self, keys: Keys = None) -> Snapshot:
        slots = self.slots_of(keys)
        sums = self.state["sums"][slots]
        figures = self._figures.snapshot(self._ids(slots, sums["trip"].copy(), sums["began"]))
        return {**super().snapshot(keys), "lines": self._lines.snapshot(slots), **figures}

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        self._lines.restore(self.slots_in(snapshot), snapshot["lines"])
        self._figures.restore(snapshot)


def _results(records: RecordArray) -> Results:
    return Results(records["by"], records["at"], records["slot"], records["end"])
