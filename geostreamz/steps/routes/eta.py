"""The eta step, which tells when each track will reach the fences that it is heading for."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geostreamz.contracts.durations import Duration, microseconds
from geostreamz.contracts.element import IN, OUT
from geostreamz.contracts.step import Emitter, Keys, Operator, Snapshot
from geostreamz.events.batch import AFTER_ALL, NO_TIME, Batch, Integers, as_dates
from geostreamz.events.columns import joined, marks_if_any, null_where
from geostreamz.events.definition import Definition
from geostreamz.events.field import WGS84, Field
from geostreamz.events.ids import id_texts
from geostreamz.events.keys import as_key, mix
from geostreamz.events.records import as_column, copy_column, records_of
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.geo.fences.heights import heights_of
from geostreamz.geo.index.ray_tree import ray_tree
from geostreamz.messages import about
from geostreamz.options import Holds
from geostreamz.steps.base.checks import need_roles, single_valued, with_new_fields
from geostreamz.steps.base.fences.options import FencedStep, FenceUse
from geostreamz.steps.base.fences.relations import Relations
from geostreamz.steps.base.fences.shapes import FenceShapes
from geostreamz.steps.base.grouping import Grouped
from geostreamz.steps.base.keyed import KeyedOperator
from geostreamz.steps.base.track_lists import TrackLists
from geostreamz.steps.routes.approaches import ABANDONED, APPROACH, COURSE, LIMITS, NO_COURSE, UPDATE, follow_approaches
from geostreamz.steps.tracks.fixes import located

_STATUSES = pa.array(["approaching", "update", "arrived", "abandoned"])
_FIELDS = {
    **dict.fromkeys(("fence", "fence_category", "status"), "string"),
    "eta": "date",
    "eta_seconds": "double",
    "approach_id": "string",
    "approach_start": "date",
}


class Eta(FencedStep):
    """A step that gives an event when a track is on course to reach a fence soon, as it goes on, and when it arrives.

    The event has the fields of the position that caused it, and ``fence``, ``fence_category``, ``status``, ``eta``,
    ``eta_seconds``, ``approach_id`` and ``approach_start``.
    """

    type: Literal["eta"] = "eta"
    within: Duration = timedelta(minutes=15)
    """A track is approaching a fence that it will reach within this time, at its present course and speed."""
    to: Annotated[str | None, Holds.FIELD] = None
    """The field that names each track's own destination. Only its speed then counts, while it is getting nearer."""
    hold: Duration = timedelta(minutes=2)
    """An approach is abandoned once the track has been off course, or still, for this long."""
    updates: bool = True
    """Whether to give a new estimate at each position of an approach."""
    gap: Duration = timedelta(hours=1)
    """A track that is silent for this long abandons its approaches, and is forgotten."""
    prefix: str = ""
    """Put before the name of each new field."""

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        need_roles(inputs[IN], "track_id", "geometry")
        with about("to"):
            if self.to:
                single_valued(inputs[IN], self.to)
        return EtaOperator(self, inputs[IN], resources["fences"])


class EtaOperator(KeyedOperator):
    """The operator of the eta step, which keeps each track's course, its approaches and the fences that hold it."""

    needs_time = True
    hashes_keys = True
    on_removal = "end"
    rules = (follow_approaches,)

    def __init__(self, step: Eta, source: Definition, fences: FenceSet) -> None:
        super().__init__(source, [str(source.track_id)], microseconds(step.gap), {"hash": 0, "courses": NO_COURSE})
        self._step, self._open = step, TrackLists({"approaches": APPROACH})
        self._options = {name: microseconds(getattr(step, name)) for name in ("within", "hold", "gap")}
        self._new = {step.prefix + name: Field(kind) for name, kind in _FIELDS.items()}
        self.outputs = {OUT: with_new_fields(source, self._new, "Set a prefix, such as prefix='next_'.")}
        self.reads |= {step.to} if step.to else set()
        self._in_degrees = FenceShapes(fences, WGS84, None)
        with about("select"):
            self._use(Relations(fences, FenceUse(step.select), source))
        self.warnings = self._selection.checked()
        if len(fences) and not shapely.get_dimensions(fences.shapes).any():
            self.warnings.append("the fences are points, which no course ever meets. Give them a radius.")

    def _use(self, selection: Relations) -> None:
        self._selection, fences = selection, selection.version
        self._in_degrees, self._arrays = FenceShapes(fences, WGS84, self._in_degrees), dict[str, Any]()
        self._names = {"name": fences.names, "category": fences.categories}
        self._identities = self._selection.identities

    def _prepared(self) -> Mapping[str, Any]:
        if not self._arrays:
            fences, count = self._selection.fences, len(self._selection.fences)
            shapes = np.where(
                fences.matching(self._step.select or "*"), self._in_degrees.at(np.arange(count)), np.array(None)
            )
            centres = shapely.point_on_surface(shapes)
            limits = records_of(LIMITS, count, start=NO_TIME, end=AFTER_ALL, floor=-np.inf, ceiling=np.inf)
            if activity := fences.activity:
                limits["start"], limits["end"], limits["hours"] = activity.starts, activity.ends, activity.schedule_of
            if heights := self._selection.heights:
                limits["floor"], limits["ceiling"] = heights.floors, heights.ceilings
            self._arrays = {
                "boxes": ray_tree(shapes),
                "centres": np.column_stack([shapely.get_x(centres), shapely.get_y(centres)]).ravel(),
                "limits": limits,
                "own": np.zeros(count, APPROACH),
                "ahead": np.full(count, np.inf),
                "was_crossed": np.zeros(count, bool),
                "aims": np.zeros(1, COURSE),
                "names": pa.concat_arrays([fences.names, joined(fences.categories, "/", fences.names)]),
            }
        return self._arrays

    def rows_at_once(self, rows: int) -> int:
        return self._selection.rows_at_once(rows)

    def follow(self, batch: Batch, grouped: Grouped, out: Emitter) -> None:
        grouped, lon, lat = located(batch, grouped)
        if not len(lon):
            return
        arrays, targets = self._prepared(), np.full(len(batch), -1)
        if self._step.to:
            found = pc.index_in(as_key(batch[self._step.to]), arrays["names"]).fill_null(-2).to_numpy().astype(np.int64)
            targets = np.where(found < 0, found, found % max(len(self._selection.fences), 1))
        rows, holders = self._selection.in_outlines(batch, batch.time)
        owners, places = self._open.places(grouped.tracks)
        events, left = follow_approaches(
            {**self.state, **arrays, **self._options, "rows": grouped.rows, "slots": grouped.slots},
            lon=lon,
            lat=lat,
            times=batch.time,
            targets=targets,
            heights=heights_of(batch) if self._selection.heights else np.zeros(len(batch)),
            **self._hours(batch.time),
            holders=holders.astype(np.int64, copy=False),
            first_holders=np.append(0, np.cumsum(np.bincount(rows, minlength=len(batch)))),
            kept=self._open.columns["approaches"][places],
            first_kept=np.searchsorted(owners, np.arange(len(grouped.tracks) + 1)),
            updates=self._step.updates,
        )
        slots, fences, starts, confirmed, etas = left.T
        self._open.clear(grouped.tracks)
        self._open.add(
            "approaches",
            slots,
            records_of(
                APPROACH,
                len(slots),
                fence=fences,
                start=starts,
                confirmed=confirmed,
                eta=etas,
                is_inside=starts == NO_TIME,
            ),
        )
        self.last_rows.keep(grouped.tracks, batch.data, grouped.rows[grouped.last])
        if len(events):
            rows, fences, statuses, starts, etas = np.ascontiguousarray(events.T).take(
                np.argsort(events[:, 0] << 32 | events[:, 1]), axis=1
            )
            slots = np.empty(len(batch), np.int64)
            slots[grouped.rows] = grouped.slots
            out.emit(self._rows(batch.take(rows), slots[rows], fences, statuses, starts, etas))

    def _hours(self, times: Integers) -> dict[str, Any]:
        """Return whether each set of hours is open, period by period, and where each row's period begins in that."""
        if not (activity := self._selection.version.activity):
            return {"open_hours": np.ones(1, bool), "periods": np.zeros(len(times), np.int64)}
        starts, periods = np.unique(activity.schedules.last_changes(times), return_inverse=True)
        count = len(activity.schedules.hours)
        open_hours = activity.schedules.are_open(np.tile(np.arange(count), len(starts)), starts.repeat(count))
        return {"open_hours": open_hours, "periods": periods * count}

    def _rows(
        self, events: Batch, slots: Integers, fences: Integers, statuses: Integers, starts: Integers, etas: Integers
    ) -> Batch:
        hashes = mix(
            mix((self.state["hash"][slots] ^ starts).view(np.uint64)) ^ self._identities[fences].view(np.uint64)
        )
        seconds = pa.array(((etas - events.time) / 1e6).round(1), mask=marks_if_any(etas == NO_TIME))
        columns = [self._names["name"].take(fences), self._names["category"].take(fences), _STATUSES.take(statuses)]
        columns += [as_dates(etas), seconds, null_where(id_texts("a", hashes.view(np.int64)), starts == NO_TIME)]
        return events.with_columns(self.outputs[OUT], dict(zip(self._new, [*columns, as_dates(starts)], strict=True)))

    def _held(self, slots: Integers, times: Integers, status: int, chosen: Any = None) -> Batch:
        """Return a row for each open approach of some tracks, to the `chosen` fences or to any."""
        owners, places = self._open.places(slots)
        approaches = self._open.columns["approaches"][places]
        wanted = ~approaches["is_inside"] & (True if chosen is None else chosen[approaches["fence"]])
        slots, times, approaches = slots[owners[wanted]], times[owners[wanted]], approaches[wanted]
        data, fences = self.last_rows.take(slots), approaches["fence"].copy()
        order, events = self.closing_rows(slots, data, times, data[self.key_fields[0]], pa.array(fences))
        etas = approaches["eta"][order] if status == UPDATE else np.full(len(order), NO_TIME)
        return self._rows(
            events, slots[order], fences[order], np.full(len(order), status), approaches["start"][order], etas
        )

    def close(self, slots: Integers, times: Integers, cause: str, out: Emitter) -> None:
        out.emit(self._held(slots, times, ABANDONED))
        self._open.clear(slots)

    def current(self, clock: int) -> Batch:
        slots = self.index.slots()
        return self._held(slots, self.state["courses"]["time"][slots], UPDATE)

    def set_back(self, slot: int, time: int, clock: int) -> None:
        self.state["courses"]["time"][slot] = NO_TIME + 1  # its course is unknown, but it is not new
        confirmed, (_, places) = self._open.columns["approaches"]["confirmed"], self._open.places(np.array([slot]))
        confirmed[places] = np.minimum(confirmed[places], time)

    def update(self, resource: str, version: Any, clock: int, out: Emitter) -> None:
        if version is not self._selection.fences:
            slots, kept = self.index.slots(), self.snapshot()
            selection = self._selection.edited(version, out)
            is_gone = ~np.isin(self._identities, selection.identities)
            out.emit(self._held(slots, np.full(len(slots), clock), ABANDONED, is_gone))
            self._open.clear(slots)
            self._use(selection)
            self._restore_open(kept)

    def snapshot(self, keys: Keys = None) -> Snapshot:
        owners, places = self._open.places(self.slots_of(keys))
        approaches = self._open.columns["approaches"][places]
        approaches["fence"] = self._identities[approaches["fence"]]
        return {**super().snapshot(keys), "open": pa.table({"owner": owners, "approach": as_column(approaches)})}

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        self._restore_open(snapshot)

    def _restore_open(self, snapshot: Snapshot) -> None:
        slots = self.slots_in(snapshot)[snapshot["open"]["owner"].to_numpy()]
        approaches = np.zeros(len(slots), APPROACH)
        copy_column(approaches, np.arange(len(slots)), snapshot["open"]["approach"])
        approaches["fence"] = pc.index_in(approaches["fence"], pa.array(self._identities)).fill_null(-1).to_numpy()
        self._open.add("approaches", slots[approaches["fence"] >= 0], approaches[approaches["fence"] >= 0])
