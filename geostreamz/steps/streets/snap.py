"""The snap step, which matches tracks to a street network."""

from collections.abc import Mapping
from datetime import timedelta
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
from pydantic import AfterValidator

from geostreamz.contracts.durations import Duration, microseconds
from geostreamz.contracts.element import IN, OUT
from geostreamz.contracts.step import Emitter, Keys, Operator, Snapshot
from geostreamz.events.batch import RECEIVED, Batch, Integers, as_dates
from geostreamz.events.columns import marks_if_any
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.geo.geodesy.distances import Distance, Metres
from geostreamz.geo.linework import spread
from geostreamz.geo.network.graph import StreetGraph
from geostreamz.messages import Error
from geostreamz.steps.base.checks import need_roles, with_new_fields
from geostreamz.steps.base.holding import PAUSED, HoldingOperator, Results, Runs
from geostreamz.steps.streets import passes
from geostreamz.steps.streets.matching import NOTE, STATE, WIDTH, match
from geostreamz.steps.streets.networked import EdgeFields, NetworkStep
from geostreamz.steps.streets.routing import CANDIDATE, JUMPED, LABEL, MOST_WAYS, OFF, WAY

EDGES = "edges"
_PASS_FIELDS = {"entered": "date", "left": "date", "forward": "boolean", "driven_m": "double", "share": "double"}
_MOST_CANDIDATES, _MOST_ROWS, _MOST_METRES = 48, 25_000, 1_000


def _near(within: Metres) -> Metres:
    if within > _MOST_METRES:
        raise Error(f"it may be {Metres(_MOST_METRES)} at most. For a line that is further away, use nearest or along.")
    return within


class Snap(NetworkStep):
    """A step that matches each track to the streets that it drives on.

    Each event gains ``edge_id``, ``along_m``, ``offset_m`` and the edge's attributes, which are null off the network.
    The port ``edges`` has a row for each edge that is driven, those between two positions included.
    """

    type: Literal["snap"] = "snap"
    within: Annotated[Distance, AfterValidator(_near)] = Metres(50)
    """How far from its street a position may be."""
    max_delay: Duration = timedelta(minutes=2)
    """The longest that an event waits for later ones to show which street it is on."""
    gap: Duration = timedelta(minutes=5)
    """The silence after which the streets in between are not filled in."""
    prefix: str = ""
    """Put before the name of each new field but the attributes."""

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        need_roles(inputs[IN], "track_id", "geometry")
        return SnapOperator(self, inputs[IN], resources["network"])


class SnapOperator(HoldingOperator):
    """The operator of the snap step, which keeps each track's undecided fixes, and the edge that it is on."""

    rules = (match, passes.follow_passes)

    def __init__(self, step: Snap, source: Definition, graph: StreetGraph) -> None:
        gap, notes = microseconds(step.gap), {"notes": NOTE, "lattice": np.dtype((CANDIDATE, WIDTH))}
        super().__init__(source, gap + microseconds(timedelta(days=1)), STATE | {"passes": passes.NO_PASS}, notes)
        self._options = {"within": float(step.within), "max_delay": microseconds(step.max_delay), "gap": gap}
        self._placed = {step.prefix + name: Field("double") for name in ("along_m", "offset_m")}
        self._passed = {step.prefix + name: Field(kind) for name, kind in _PASS_FIELDS.items()}
        used, id_name = {*source.fields, *self._placed, *self._passed, "geometry"}, f"{step.prefix}edge_id"
        self._fields = fields = EdgeFields(graph, step.attributes, id_name, used)
        fix, dropped = "Set a prefix, such as prefix='snap_'.", (source.time, *source.geometry_fields, "geometry")
        timeless = source.keeping([name for name in source.fields if name not in dropped])
        edges = with_new_fields(timeless, {id_name: fields.id, **self._passed, **fields.attributes}, fix)
        self.outputs = {
            OUT: with_new_fields(source, {id_name: fields.id, **self._placed, **fields.attributes}, fix),
            EDGES: edges.with_fields({"geometry": "geometry"}).copy(
                name="edges", time=f"{step.prefix}left", geometry="geometry"
            ),
        }
        self.warnings, self._has_matched = graph.warnings(), False
        self._use(graph)

    def _use(self, graph: StreetGraph) -> None:
        self._graph = graph
        self._fields.use(graph)
        self._arrays = {name: getattr(graph, name) for name in ("links", "arcs", "exits", "edge_starts")}
        self._arrays |= {name: getattr(graph.grid, name) for name in ("axes", "buckets", "entries")}
        self._arrays |= {"vertices": graph.lines.vertices, "labels": np.zeros(len(graph.arcs), LABEL)}
        self._arrays |= {"heap": np.zeros(MOST_WAYS, WAY)}
        self._arrays |= {"scratch": np.zeros(WIDTH + _MOST_CANDIDATES, CANDIDATE), "searches": np.zeros(1, np.int64)}

    def update(self, resource: str, version: Any, clock: int, out: Emitter) -> None:
        if version.digest != self._graph.digest:
            self._unmatch(self.index.slots())
        if version is not self._graph:
            self._use(version)

    def _unmatch(self, slots: Integers) -> None:
        """Take some tracks off the network, since the arcs that they were on are those of another."""
        _, places = self.held.places(slots)
        self.held.columns["notes"]["count"][places], self.held.columns["notes"]["chosen"][places] = 2, 0
        lattice = self.held.columns["lattice"]
        lattice["how"][places], lattice["back"][places], lattice["cost"][places, :2] = OFF, 0, (0, np.inf)
        self.state["passes"]["is_open"][slots] = False

    def rows_at_once(self, rows: int) -> int:
        return _MOST_ROWS

    def work(self, runs: Runs, out: Emitter) -> None:
        columns, slots = self.held.columns, runs["slot"]
        offered = {**self.state, **columns, **self._arrays, "lattice": columns["lattice"].reshape(-1), "runs": runs}
        firsts = runs["start"] + self.state["has_root"][slots]
        match(offered, **self._options)
        ended = passes.follow_passes(offered, firsts=firsts)
        if len(ended):
            results = Results(*ended.T[[passes.BY, passes.AT, passes.SLOT, passes.LEFT]])
            self.give(EDGES, results, partial(self._pass_rows, ended), out)
        self._keep_middles(slots)
        owners, places = spread(runs["start"] - firsts, firsts)
        results = Results(
            columns["notes"]["by"][places],
            columns["notes"]["at"][places],
            slots[owners],
            columns["fixes"]["time"][places],
        )
        self.give(OUT, results, partial(self._event_rows, places, out), out)
        # The last decided fix stays, for the fields of the edge that it is on.
        has_root = self.state["is_open"][slots] & (runs["start"] > self.held.starts[slots])
        has_root[has_root] = ~columns["notes"]["ends"][runs["start"][has_root] - 1]
        self.state["has_root"][slots], runs["start"] = has_root, runs["start"] - has_root

    def _keep_middles(self, slots: Integers) -> None:
        """Keep the event from the middle of each open pass, since its fix is let go. Its place becomes -1."""
        own = self.state["passes"]
        slots = slots[own["is_open"][slots] & own["is_past_middle"][slots] & (own["middle"][slots] >= 0)]
        if len(slots):
            self.last_rows.keep(slots, self.events(own["middle"][slots]).data, np.arange(len(slots)))
            own["middle"][slots] = -1

    def _event_rows(self, places: Integers, out: Emitter, order: Integers) -> Batch:
        places, graph = places[order], self._graph
        chosen = (
            self.held.columns["lattice"].reshape(-1).take(places * WIDTH + self.held.columns["notes"]["chosen"][places])
        )
        unmatched = chosen["how"] < JUMPED
        out.count("unmatched", np.count_nonzero(unmatched))
        self._has_matched = self._has_matched or not unmatched.all()
        if not self._has_matched and graph.is_far_from(self.held.columns["fixes"][places]):
            out.notify("its first events are far from the whole network. Check their x and y, and the CRS of each.")
        arcs, mask = np.where(unmatched, 0, chosen["arc"]), marks_if_any(unmatched)
        links = graph.links.take(arcs // 2)
        measures = np.where(arcs & 1, links["end"] - chosen["place"], links["start"] + chosen["place"])
        lengths = np.maximum(measures - graph.edge_starts[links["edge"]], 0), chosen["offset"].astype(np.float64)
        columns = {name: pa.array(own.round(2), mask=mask) for name, own in zip(self._placed, lengths, strict=True)}
        columns |= self._fields.of(pa.array(links["edge"], mask=mask))
        return self.events(places).with_columns(self.outputs[OUT], columns)

    def _pass_rows(self, ended: Integers, order: Integers) -> Batch:
        found = np.ascontiguousarray(ended.take(order, axis=0).T[: passes.BY])
        middles, fixes, arcs, entered, left, millimetres, slots = found
        events = self.events(np.where(middles < 0, fixes, middles))
        events.stamps[RECEIVED] = self.held.columns["fixes"]["received"][fixes]
        if (middles < 0).any():
            data = self.last_rows.take_or_newer(slots, events.data, np.where(middles < 0, -1, np.arange(len(fixes))))
            events = Batch(self.source, data, events.stamps, events.end)
        graph, metres = self._graph, millimetres / 1000
        edges = graph.links["edge"][arcs // 2]
        shares = np.minimum(metres / graph.lengths_of(edges), 1).round(3)
        values = as_dates(entered), as_dates(left), pa.array(arcs & 1 == 0), pa.array(metres.round(2)), pa.array(shares)
        columns = dict(zip(self._passed, values, strict=True)) | {"geometry": graph.shapes.take(edges)}
        return events.with_columns(self.outputs[EDGES], columns | self._fields.of(edges))

    def remove(self, removals: Batch, out: Emitter) -> None:
        self.end_tracks(removals, out)
        out.emit(removals.with_columns(self.outputs[OUT]))

    def finish(self, clock: int, out: Emitter) -> None:
        self.close_all(PAUSED, clock, out)

    def snapshot(self, keys: Keys = None) -> Snapshot:
        return {**super().snapshot(keys), "network": pa.table({"digest": [self._graph.digest]})}

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        if snapshot["network"]["digest"][0].as_py() != self._graph.digest:
            self._unmatch(self.slots_in(snapshot))
