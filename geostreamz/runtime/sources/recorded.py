"""A recording in a run."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from geostreamz.connectors.recording import Recording
from geostreamz.contracts.step import InputStatus, Resource
from geostreamz.events.batch import NO_TIME, Integers
from geostreamz.events.definition import Definition
from geostreamz.messages import Error, describe
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.plan import PhysicalNode
from geostreamz.runtime.sources.pacing import RateLimit
from geostreamz.runtime.sources.recorder import Recorder
from geostreamz.runtime.sources.stamping import StampedRecords, no_records
from geostreamz.runtime.tasks.step import StepTask
from geostreamz.runtime.ticks import CheckpointBarrier, Ports, Update
from geostreamz.runtime.versions import Version, are_same
from geostreamz.storage.entries import Entry
from geostreamz.storage.log import LogOffset, read_log, segments
from geostreamz.storage.record_table import clocks_of, from_record_table
from geostreamz.storage.recordings import RecordingHeader


class RecordedSource:
    """The source of a recording. Records are paced and merged by their clocks, and a recorded tick is played whole."""

    def __init__(self, node: PhysicalNode, meter: Meter, saved: Mapping[str, Any] | None, signature: Any) -> None:
        saved = saved or {"clock": NO_TIME, "seq": 0, "ended": False, "place": LogOffset(), "taken": 0, "down": False}
        self.meter, self.throttle = meter, RateLimit()
        self.recorder: Recorder | None = None
        self.clock: int = saved["clock"]
        self.reached = self.clock
        """The clock of its group, which goes on while this input is down."""
        self.seq: int = saved["seq"]
        self.ended: bool = saved["ended"]
        self.recorded_tick: Entry | None = None
        self._signature, self._down = signature, saved["down"]
        self._place, self._taken = LogOffset(*saved["place"]), saved["taken"]
        self._following = self._place
        self._ready: StampedRecords | None = None
        self._targets: dict[tuple[str, str], tuple[Resource, set[LogOffset], Iterator[Any]]] = {}
        self.reconfigure(node)

    @property
    def clocks(self) -> Integers | None:
        """The clock at each record that is ready. A whole tick stands as one record that cannot be taken."""
        return (
            np.array([self.recorded_tick.metadata["at"]])
            if self.recorded_tick
            else self._ready.clocks
            if self._ready
            else None
        )

    def quota(self) -> int | None:
        """Return how many records may go now, or None for any number."""
        return 0 if self.recorded_tick else None

    def can_serve(self, node: PhysicalNode) -> bool:
        """Tell whether that input replays the same recording."""
        element = node.logical.element
        return isinstance(element, Recording) and element.has_source_of(self.element)

    def reconfigure(self, node: PhysicalNode) -> None:
        """Keep the position under new options, or a new definition."""
        assert isinstance(node.logical.element, Recording)
        assert node.input_definition is not None
        self.element: Recording = node.logical.element
        self.definition: Definition = node.input_definition
        self.meter.speed, self._folder = self.element.speed, self.element.path.path
        self._live = RecordingHeader.read(self._folder).live
        self._sizes = {number: path.stat().st_size for number, path in segments(self._folder).items()}
        self._entries, self._ready, self.recorded_tick = self._in_range(), None, None

    def supply_versions(self, steps: Iterable[StepTask]) -> None:
        """Give these steps the recorded versions of their resources, unless those have been changed on purpose."""
        wanted = [
            (step, name, held) for step in steps for name, held in step.versions.items() if held.resource.storable
        ]
        entries = read_log(self._folder, tables=False) if wanted else ()
        recorded = [(place, entry.metadata["version"]) for entry, place, _ in entries if "version" in entry.metadata]
        self._targets = {}
        for step, name, held in wanted:
            resource = held.resource
            keys = [
                (version["step"], version["resource"]) for _, version in recorded if version["label"] == resource.label
            ]
            key = (step.node.name, name) if (step.node.name, name) in keys else next(iter(keys), None)
            places = [place for place, version in recorded if (version["step"], version["resource"]) == key]
            today = held.newest.value
            if not places:
                continue
            if not resource.refresh and not any(
                are_same(resource, version, today) for version in self._versions(resource, places)
            ):
                step.meter.notify(f"{resource.label}: it differs from all that was recorded, so it is used as it is.")
                continue
            held.replayed, versions = True, self._versions(resource, places)
            for _ in (place for place in places if place < self._place):
                if (value := next(versions)) is not None:
                    held.in_force = Version.of(resource, value, 0)
            self._targets[step.node.name, name] = resource, set(places), versions

    def poll(self) -> None:
        """Get records or a whole tick ready, or reach the end."""
        while not self._ready and not self.recorded_tick and not self.ended:
            try:
                entry, self._place, self._following = next(self._entries)
            except (StopIteration, Error, OSError) as error:
                if not isinstance(error, StopIteration):
                    self.meter.fail(describe(error))
                self.ended, self.meter.progress = True, None if self.meter.error else 1.0
                self.meter.end()
                return
            done = sum(size for number, size in self._sizes.items() if number < self._place.segment)
            self.meter.progress = min((done + self._place.offset) / max(sum(self._sizes.values()), 1), 1.0)
            if "at" in entry.metadata:
                self.recorded_tick = entry
            else:
                self._ready, self._last = self._stamped(entry), entry.metadata["end"]

    def take(self, count: int, *, source: int, end: int) -> Ports:
        """Hand on `count` of the records that are ready, and move the clock to `end`, unless the input is down."""
        self.reached = max(self.reached, end)
        if not count or self._ready is None:
            return no_records(self.definition, self._move_to(NO_TIME if self._down else end))
        self._move_to(int(self._ready.clocks[count - 1]) if self._down else end)
        ports, self._taken = self._to_batches(self._ready, count, source), self._taken + count
        if not self._ready:  # all that is left of the entry is the clock at its end
            self.recorded_tick = Entry({"at": self._last, "end": self._last}, {})
        return ports

    def play(self, source: int) -> tuple[Ports, InputStatus | None, list[Update]]:
        """Return the whole tick that is due."""
        assert self.recorded_tick is not None
        recorded_tick, place, self.recorded_tick, self._place = self.recorded_tick, self._place, None, self._following
        stamped = self._stamped(recorded_tick) if "records" in recorded_tick.tables else None
        self._taken, self.reached = 0, max(self.reached, self._move_to(recorded_tick.metadata["end"]))
        news = (
            InputStatus(self.meter.logical.name, source, *recorded_tick.metadata["news"])
            if "news" in recorded_tick.metadata
            else None
        )
        self._down = news.down if news else self._down
        updates = [
            Update(*target, Version.of(resource, value, 0))
            for target, (resource, places, versions) in self._targets.items()
            if place in places and (value := next(versions)) is not None
        ]
        ports = self._to_batches(stamped, len(stamped), source) if stamped else no_records(self.definition, self.clock)
        return ports, news, updates

    def save(self, barrier: CheckpointBarrier) -> dict[str, Any]:
        """Return its part of a checkpoint."""
        own = {"place": self._place, "taken": self._taken, "down": self._down}
        return {"clock": self.clock, "seq": self.seq, "ended": self.ended, "signature": self._signature, **own}

    def close(self) -> None:
        """Stop reading."""
        self._entries = iter(())

    def _in_range(self) -> Iterator[tuple[Entry, LogOffset, LogOffset]]:
        """Yield the entries from its place on. Of those before its start, only the versions count."""
        start, end = self.element.range
        for entry, place, following in read_log(self._folder, self._place):
            metadata = entry.metadata
            if metadata["end"] < start and "version" not in metadata:
                continue
            if metadata["end"] < start:
                metadata = {"at": start, "end": start, "version": metadata["version"]}
            elif "news" in metadata and metadata["at"] < start:  # an outage counts from the start
                down, clock, lost = metadata["news"]
                metadata = {**metadata, "news": [down, clock, min(lost, max(clock - start, 0))]}
            if metadata.get("at", NO_TIME) >= end:
                metadata, entry = {"at": end - 1, "end": end}, Entry({}, {})
            limits: dict[str, Any] = {
                key: min(max(metadata[key], start), end - 1) for key in ("at", "end") if key in metadata
            }
            yield entry._replace(metadata={**metadata, **limits}), place, following
            if metadata["end"] >= end:
                return

    def _move_to(self, clock: int) -> int:
        self.meter.clock = self.clock = max(self.clock, clock)
        return self.clock

    def _stamped(self, entry: Entry) -> StampedRecords | None:
        record_table = self.element.records_in(entry, self.definition)[self._taken :]
        if not len(record_table):
            self.recorded_tick = Entry({"at": entry.metadata["end"], "end": entry.metadata["end"]}, {})
            return None
        parsed, received = from_record_table(record_table, self.definition, self.seq + 1)
        received_then = received if self._live else None
        return StampedRecords(
            parsed, self.definition, clock=self.clock, received=received_then, arrival_stamps=clocks_of(record_table)
        )

    def _to_batches(self, stamped: StampedRecords, count: int, source: int) -> Ports:
        ports = stamped.take(
            count, source=source, seq=self.seq, end=self.clock, meter=self.meter, recorder=self.recorder
        )
        self.seq += count
        return ports

    def _versions(self, resource: Resource, places: Iterable[LogOffset]) -> Iterator[Any]:
        value = None
        for place in places:
            (metadata, tables, _), _, _ = next(read_log(self._folder, place))
            packed = {name.removeprefix("version."): table for name, table in tables.items() if name != "records"}
            value = resource.unpack(packed, None if metadata["version"]["whole"] else value)
            yield value
