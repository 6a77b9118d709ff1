"""The coverage step, which keeps when each street was last driven."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field as Bounds

from geostreamz.contracts.durations import Duration, microseconds
from geostreamz.contracts.element import IN, OUT
from geostreamz.contracts.step import ALL_KEYS, Emitter, Keys, Operator, Snapshot
from geostreamz.events.batch import AFTER_ALL, CLOCK, NO_TIME, SOURCE, Batch, Integers, as_dates
from geostreamz.events.columns import flags
from geostreamz.events.definition import Definition
from geostreamz.events.keys import KeyIndex, as_key
from geostreamz.events.problems import Problems
from geostreamz.geo.network.graph import StreetGraph
from geostreamz.messages import Error
from geostreamz.options import Holds
from geostreamz.steps.base.checks import timed
from geostreamz.steps.base.grouping import Grouped
from geostreamz.steps.base.last_rows import LastRows
from geostreamz.steps.base.rules import Rule
from geostreamz.steps.streets.networked import EdgeFields, NetworkStep

CHANGES = "changes"
_FIELDS = {"last_driven": "date", "last_track": "string", "passes": "long", "length_m": "double", "as_of": "date"}


class Coverage(NetworkStep):
    """A step that keeps when each street was last driven, from the port ``edges`` of a snap step.

    It gives a table of all the streets, with ``last_driven``, ``last_track`` and ``passes``, when its input ends or
    the service stops. The port ``changes`` has every street at the start, and then a row for each pass.
    """

    type: Literal["coverage"] = "coverage"
    every: Duration | None = None
    """Also give the table this often, if it has changed."""
    min_share: Annotated[float, Bounds(ge=0, le=1)] = 0.5
    """How much of a street's length a pass must cover to count."""
    key: Annotated[str, Holds.FIELD] = "edge_id"
    """The field with the street's id."""

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        share = self.key.removesuffix("edge_id") + "share"
        if self.key not in inputs[IN]:
            raise Error(f"the events have no {self.key!r}. Have it read the port 'edges' of a snap step.")
        return CoverageOperator(self, inputs[IN], resources["network"], share if share in inputs[IN] else None)


@Rule
def _count_passes(
    edges: Integers, times: Integers, last_driven: Integers, passes: Integers, latest: Integers
) -> tuple[Integers, Integers, Integers]:
    """Return for each pass what is then true of its edge. `latest` has the row of its last pass, or -1."""
    driven, counts, rows = np.empty((3, len(edges)), np.int64)
    for row, edge in enumerate(edges):
        if times[row] >= last_driven[edge]:
            last_driven[edge], latest[edge] = times[row], row
        passes[edge] += 1
        driven[row], counts[row], rows[row] = last_driven[edge], passes[edge], latest[edge]
    return driven, counts, rows


class CoverageOperator(Operator):
    """The operator of the coverage step. Its state is by the edges' ids, so it outlasts a change of the network."""

    key = ALL_KEYS

    def __init__(self, step: Coverage, source: Definition, graph: StreetGraph, share: str | None) -> None:
        self._step, self._track, self._share = step, source.track_id, share
        self._fields = EdgeFields(graph, step.attributes, "edge_id", {*_FIELDS, "geometry"})
        fields = {"edge_id": self._fields.id, **self._fields.attributes, **_FIELDS, "geometry": "geometry"}
        streets = Definition("coverage", fields=fields, track_id="edge_id", time="as_of", geometry="geometry")
        self.outputs, self.reads = {OUT: streets, CHANGES: streets}, frozenset((step.key, share or step.key))
        if share is None:
            self.warnings = [
                "each of its events counts as a pass. It is meant to read the port 'edges' of a snap step."
            ]
        self._every = step.every and microseconds(step.every)
        self._due, self._has_begun = AFTER_ALL, False
        self._use(graph)

    def _use(self, graph: StreetGraph) -> None:
        self._graph, count = graph, len(graph.ids)
        self._index: KeyIndex | None = None
        self._fields.use(graph)
        self._state = {"last_driven": np.full(count, NO_TIME), "passes": np.zeros(count, np.int64)}
        self._latest, self._tracks = np.full(count, -1), LastRows(pa.schema({"track": pa.string()}))

    def _edges_of(self, ids: pa.Array) -> Integers:
        if self._index is None:
            self._index = KeyIndex()
            self._index.add(as_key(self._graph.ids))
        return np.where(flags(ids.is_valid()), self._index.find(as_key(ids).fill_null("")), -1)

    def open(self) -> None:
        _count_passes.load()

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        batch = timed(batch, out)
        periods = (batch.clock - 1) // self._every if self._every else np.zeros(1)
        for start, stop in pairwise([0, *np.flatnonzero(np.diff(periods)) + 1, len(batch)] if len(batch) else []):
            self.advance(int(batch.clock[start]), out)
            self._count(batch.slice(start, stop, batch.end), out)

    def _count(self, batch: Batch, out: Emitter) -> None:
        self._begin(batch.stamps[:, 0], out)
        edges = self._edges_of(batch[self._step.key])
        is_unknown = (edges < 0) & flags(batch[self._step.key].is_valid())
        out.reject(batch, Problems.where(is_unknown, f"{self._step.key}: the network has no such street."))
        counts = edges >= 0
        if self._share:
            counts &= flags(pc.greater_equal(batch[self._share], self._step.min_share))
        out.count("filtered", np.count_nonzero(~counts & ~is_unknown))
        if not len(batch := batch.filter(counts)):
            return
        if self._every:
            self._due = min(self._due, -(-int(batch.clock[0]) // self._every) * self._every)
        edges, names = edges[counts], as_key(batch[self._track]) if self._track else pa.nulls(len(batch), pa.string())
        tracks = pa.record_batch({"track": names})
        driven, passes, rows = _count_passes(self._state, edges=edges, times=batch.time, latest=self._latest)
        last_tracks = self._tracks.take_or_newer(edges, tracks, rows)["track"]
        changed = Grouped.by_slot(edges[rows >= 0]).tracks
        self._tracks.keep(changed, tracks, self._latest[changed])
        self._latest[changed] = -1
        data = self._rows(edges, driven, last_tracks, passes, batch.clock)
        out.emit(Batch(self.outputs[OUT], data, batch.at_times(batch.clock).stamps, batch.end), CHANGES)

    def _rows(
        self, edges: Integers, driven: Integers, tracks: pa.Array, passes: Integers, at: Integers
    ) -> pa.RecordBatch:
        lengths = self._graph.lengths_of(edges).round(2)
        own = [as_dates(driven), tracks, passes, lengths, as_dates(at), self._graph.shapes.take(edges)]
        return pa.record_batch([*self._fields.of(edges).values(), *own], schema=self.outputs[OUT].arrow_schema)

    def current(self, clock: int) -> Batch:
        edges, passes = np.arange(len(self._graph.ids)), self._state["passes"].copy()
        tracks = self._tracks.take(np.flatnonzero(passes))["track"].take(
            pa.array(np.cumsum(passes > 0) - 1, mask=passes == 0)
        )
        data = self._rows(edges, self._state["last_driven"].copy(), tracks, passes, np.full(len(edges), clock))
        return Batch.from_timer(self.outputs[OUT], data, clock)

    def advance(self, clock: int, out: Emitter) -> None:
        if self._due < clock:
            out.emit(self.current(self._due))
            self._due = AFTER_ALL

    def _begin(self, stamps: Integers, out: Emitter) -> None:
        """Give every street as a change, in the place of the row that has these stamps."""
        if not self._has_begun:
            streets = self.current(int(stamps[CLOCK]))
            streets.stamps[SOURCE:], self._has_begun = stamps[SOURCE:, None], True
            out.emit(streets, CHANGES)

    def pass_time(self, clock: int, out: Emitter) -> None:
        if not self._has_begun:
            self._begin(np.array([clock] * SOURCE + [AFTER_ALL] * 2), out)

    def finish(self, clock: int, out: Emitter) -> None:
        self.pass_time(clock, out)
        out.emit(self.current(clock))
        self._due = AFTER_ALL

    def reset(self, clock: int, out: Emitter) -> None:
        out.emit(self.current(clock))

    def update(self, resource: str, version: Any, clock: int, out: Emitter) -> None:
        if version is not self._graph:
            kept = self.snapshot()
            self._use(version)
            self.restore(kept)

    def snapshot(self, keys: Keys = None) -> Snapshot:
        edges = np.flatnonzero(self._state["passes"])
        driven = {"id": as_key(self._graph.ids.take(edges)), "track": self._tracks.take(edges)["track"]}
        progress = {"due": [self._due], "begun_with": [self._graph.digest if self._has_begun else ""]}
        return {
            "edges": pa.table(driven | {name: own[edges] for name, own in self._state.items()}),
            "progress": pa.table(progress),
        }

    def restore(self, snapshot: Snapshot) -> None:
        saved, (progress,) = snapshot["edges"].combine_chunks(), snapshot["progress"].to_pylist()
        self._due, self._has_begun = progress["due"], progress["begun_with"] == self._graph.digest
        edges = self._edges_of(saved["id"].combine_chunks())
        rows = np.flatnonzero(edges >= 0)
        for name, values in self._state.items():
            values[edges[rows]] = saved[name].to_numpy()[rows]
        self._tracks.keep(edges[rows], pa.record_batch({"track": saved["track"].combine_chunks()}), rows)
