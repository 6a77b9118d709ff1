"""The geofence step with fences that another flow supplies: each of its tracks is a fence."""

from typing import Any

import numpy as np
import pyarrow as pa
import shapely

from geostreamz.contracts.element import IN, LATE
from geostreamz.contracts.step import Emitter, Keys, Snapshot
from geostreamz.events.batch import AFTER_ALL, CLOCK, NO_TIME, Batch
from geostreamz.events.definition import Definition
from geostreamz.events.field import NUMBER_TYPES
from geostreamz.events.keys import as_key
from geostreamz.events.problems import Problems
from geostreamz.geo.fences.attributes import HEIGHTS, HOURS, RANGE, TIMEZONE
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.messages import Error, about
from geostreamz.steps.base.checks import single_valued
from geostreamz.steps.base.partitioning import CustomPartitioning
from geostreamz.steps.geofence.fence_names import FenceNames
from geostreamz.steps.geofence.operator import GeofenceOperator, GeofenceRules

_SUPERSEDES = "supersedes"
_ATTRIBUTE = "attribute "  # before the name of one in a snapshot


class FlowFencesOperator(GeofenceOperator, CustomPartitioning):
    """A geofence operator that takes each row of the fences' flow as an edit, in its place among the events."""

    def __init__(self, rules: GeofenceRules, source: Definition, fence_flow: Definition) -> None:
        self._fences = Geofences(crs=fence_flow.crs, label=fence_flow.name)
        super().__init__(rules, source, self._fences.current(), fence_flow)
        self._attribute_fields = _attribute_fields(rules, source, fence_flow)
        ends = fence_flow.fields.get(_SUPERSEDES)
        self._supersedes = bool(ends and ends.many and ends.type == "string")
        """Whether each row lists the other fences that it ends, as an alert's update or cancel does."""
        self.reads |= frozenset([*self._attribute_fields, *[_SUPERSEDES] * self._supersedes])
        self._newest: dict[str, int] = {}
        self._expiries: dict[str, int] = {}
        """When each fence expires, soonest first."""
        prefix = "fences_"
        while any(prefix + name in source for name in fence_flow.fields):
            prefix += "_"
        self._late_fields = {prefix + name: name for name in fence_flow.fields}
        late = source.with_fields({new: fence_flow[name] for new, name in self._late_fields.items()})
        self.outputs = {**self.outputs, LATE: late}

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        if port == IN:
            super().process(port, batch, out)
            return
        names, shapes = as_key(batch[str(batch.definition.track_id)]).to_pylist(), batch.shapes()
        sure, removals, stamps = batch.sure_times(), batch.removals, batch.stamps
        superseded = batch[_SUPERSEDES].to_pylist() if self._supersedes else [None] * len(batch)
        attributes = {name: _values(batch, name) for name in self._attribute_fields}
        for row, name in enumerate(names):
            time, clock = int(batch.time[row]), int(batch.clock[row])
            self.advance(clock, out)
            if removals[row]:
                if name in self._newest and time >= self._newest[name]:
                    self._drop(name)
                    self._take_version(self._fences.current(), np.array([clock, clock, *stamps[CLOCK:, row]]), out)
            elif time < self._newest.get(name, NO_TIME):
                out.late(self._as_late(batch.slice(row, row + 1, batch.end)))
            elif shapes[row] is None:
                if self._drop_all(superseded[row], but=None):
                    self._take_version(self._fences.current(), stamps[:, row], out)
                else:
                    out.count("filtered", 1)
            else:
                try:
                    self._fences.add(name, shapes[row], attributes={key: own[row] for key, own in attributes.items()})
                except Error as error:
                    reason = str(error) if name else f"{batch.definition.track_id}: the track id is empty."
                    out.reject(batch, Problems(np.array([row]), [reason]))
                    continue
                self._drop_all(superseded[row], but=name)
                self._expiries.pop(name, None)
                self._newest[name] = max(int(sure[row]), self._newest.get(name, NO_TIME))
                self._expiries[name] = clock + self._rules.expire_after
                self._take_version(self._fences.current(), stamps[:, row], out)

    def give_late(self, rows: Batch, out: Emitter) -> None:
        out.late(rows.with_columns(self.outputs[LATE]))

    def _as_late(self, fence: Batch) -> Batch:
        """Return a row of the fences' flow with nulls in the fields of a position."""
        definition, columns = self.outputs[LATE], {new: fence[name] for new, name in self._late_fields.items()}
        data = pa.record_batch(
            [columns.get(field.name, pa.nulls(1, field.type)) for field in definition.arrow_schema],
            schema=definition.arrow_schema,
        )
        return Batch(definition, data, fence.stamps, fence.end)

    def _drop_all(self, names: list[str] | None, *, but: str | None) -> bool:
        """Drop those of these fences that there are, and tell whether there was any."""
        known = [name for name in dict.fromkeys(names or ()) if name != but and name in self._newest]
        for name in known:
            self._drop(name)
        return bool(known)

    def _drop(self, name: str) -> None:
        self._fences.remove(name, category=self._fences.label)
        del self._expiries[name], self._newest[name]

    def next_timer(self) -> int | None:
        timers = [super().next_timer(), next(iter(self._expiries.values()), None)]
        return min((timer for timer in timers if timer is not None), default=None)

    def advance(self, clock: int, out: Emitter) -> None:
        while (due := next(iter(self._expiries.values()), AFTER_ALL)) < clock:
            super().advance(due, out)
            with self._fences.editing():
                while next(iter(self._expiries.values()), AFTER_ALL) == due:
                    self._drop(next(iter(self._expiries)))
            self.update("fences", self._fences.current(), due, out)
        super().advance(clock, out)

    def postpone(self, microseconds: int) -> None:
        super().postpone(microseconds)
        self._expiries = {name: due + microseconds for name, due in self._expiries.items()}

    def key_texts(self, port: str, batch: Batch) -> None:
        """Every track meets every fence of the flow."""

    def snapshot(self, keys: Keys = None) -> Snapshot:
        fences = self._fences.current()
        names = fences.names.to_pylist()
        columns = {
            "name": fences.names,
            "shape": pa.array(shapely.to_wkb(fences.shapes), pa.binary()),
            "newest": pa.array([self._newest[name] for name in names], pa.int64()),
            "expires": pa.array([self._expiries[name] for name in names], pa.int64()),
        }
        limits = {
            name if name in RANGE else _ATTRIBUTE + name: fences.attribute(name) for name in fences.attribute_names
        }
        return {**super().snapshot(keys), "fences": pa.table(columns | limits)}

    def restore(self, snapshot: Snapshot) -> None:
        with self._fences.editing():
            for fence in snapshot["fences"].to_pylist():
                name, shape = fence.pop("name"), shapely.from_wkb(fence.pop("shape"))
                self._newest[name], self._expiries[name] = fence.pop("newest"), fence.pop("expires")
                self._fences.add(name, shape, attributes={key.removeprefix(_ATTRIBUTE): fence[key] for key in fence})
        self._expiries = dict(sorted(self._expiries.items(), key=lambda expiry: expiry[1]))
        fences = self._fences.current()
        self._use(self._selection.edited(fences, Emitter()), FenceNames(fences.categories, fences.names))
        super().restore(snapshot)
        self._restored = False  # the fences are those that the visits were made in


def _attribute_fields(rules: GeofenceRules, source: Definition, flow: Definition) -> list[str]:
    """Return the fields of the fences' flow that become attributes."""
    names = [name for name in RANGE if name in flow]
    for name in (name for name in names if flow[name].label != "date"):
        raise Error(f"fences: the field {name!r} has the type {flow[name].label}; it should be date.")
    if all(name in flow and flow[name].label == "string" for name in (HOURS, TIMEZONE)):
        names += HOURS, TIMEZONE
    for name in (name for name in HEIGHTS if name in flow and (source.height_field or flow[name].unit)):
        if source.height_field is None:
            raise Error(f"fences: they have a {name}, but the events of {source.name!r} have no height. Give them a z.")
        if flow[name].label in NUMBER_TYPES and not flow[name].unit and source.has_points:
            raise Error(f"fences: the field {name!r} states no unit. Give it the unit 'm' or 'ft', or drop it.")
        if flow[name].unit == "ft" and not source.height_unit:
            raise Error(f"fences: their heights are in feet. Give {source.height_field!r} the unit 'm' or 'ft'.")
        names.append(name)
    matched = [name for name in rules.use.match or () if name in flow or name not in ("name", "category")]
    with about("fences"):
        return [name for name in dict.fromkeys([*names, *matched, *rules.attributes]) if single_valued(flow, name)]


def _values(batch: Batch, name: str) -> list[Any]:
    """Return a field as an attribute has it. A height is text with its unit."""
    values: list[Any] = batch[name].to_pylist()
    unit = batch.definition.at(name).unit if name in HEIGHTS else None
    return [value if value is None or not unit else f"{value:f}{unit}" for value in values]
