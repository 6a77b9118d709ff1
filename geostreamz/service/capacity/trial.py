"""Pass the samples through a plan in this thread, and time each element. Nothing is sent, and nothing is written."""

import gzip
import io
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.connectors.file.names import is_gzip
from geostreamz.contracts.element import IN, OUT, REJECTS
from geostreamz.events.batch import NO_TIME, SEQ, SOURCE, Floats, Integers
from geostreamz.formats.decode.chunks import TypedRecords
from geostreamz.formats.registry import format_for
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.messages import Error, about
from geostreamz.outputs import File, Memory
from geostreamz.runtime.merging import Merger
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.plan import PhysicalNode, Plan, input_groups
from geostreamz.runtime.sources.stamping import StampedRecords, no_records
from geostreamz.runtime.tasks.step import StepTask
from geostreamz.runtime.ticks import GivenPorts, Message, Ports, Signal
from geostreamz.service.capacity.clocks import cpu_seconds, elapsed_seconds
from geostreamz.service.capacity.samples import InputSample
from geostreamz.steps import Call, Filter
from geostreamz.steps.base.partitioning import key_texts

_TINY_ROWS, _TINY_TICKS = 4, 4  # the first warms up, and the others show what a batch costs whatever its size
_GROWTH = 8
_SECONDS_OF_A_BYTE = 1e-9  # to hand it to the file system, which a plan must not do
_TICK_SECONDS, _GROUP_SECONDS = 1.0, 5.0


@dataclass
class Measurement:
    """The rows that one element got from the samples, and the time that they took."""

    ran: bool = True
    rows: int = 0
    """The rows that came to it."""
    work: float = 0.0
    """The seconds on a core that those rows take it, in full batches."""
    wait: float = 0.0
    """The seconds that it spends besides, off any core."""
    busiest_key: float | None = None
    """The share of its rows that have the most common key, if a cluster partitions them by key."""
    clocks: list[Integers] = field(default_factory=list)
    """The clock at each row of an input or an output."""
    kept: list[Integers] = field(default_factory=list)
    """For a filter, a number for each event that passed it."""
    rejected: int = 0
    reason: str = ""
    """Why it rejected the first."""


def measure(
    plan: Plan, samples: Mapping[str, InputSample], skipped: Sequence[str], batch_rows: int
) -> dict[str, Measurement]:
    """Return what each element did. Steps that are `skipped` pass their rows on, with null in what they add."""
    with ExitStack() as exits:
        trial = _TimedPass(plan, skipped, exits)
        for group in input_groups(plan):
            if own := {name: samples[name] for name in group if name in samples}:
                trial.feed(group, own, batch_rows)
    return trial.measured


class _TimedPass:
    """One timed pass of the samples through a plan."""

    def __init__(self, plan: Plan, skipped: Sequence[str], exits: ExitStack) -> None:
        self.measured = {name: Measurement() for name in plan}
        self._plan, self._exits = plan, exits
        self._meters = {name: Meter(node.logical, lambda text: None) for name, node in plan.items()}
        self._spent: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)  # work and wait, in each tick
        self._written: Counter[str] = Counter()  # the bytes of each file
        self._keyed_rows: defaultdict[str, list[Ports]] = defaultdict(list)
        self._handlers: dict[str, Callable[[Message], Ports]] = {}
        for name, physical in plan.items():
            if physical.logical.kind != "input":
                with about(f"{physical.logical.kind} {name}"):
                    handler = None if name in skipped else self._handler(physical)
                self.measured[name].ran = handler is not None
                self._handlers[name] = handler or partial(_pass_on, physical)
        self._mergers = {
            (name, port): Merger(definition) for name in plan for port, definition in plan[name].incoming.items()
        }

    def feed(self, group: Sequence[str], samples: Mapping[str, InputSample], batch_rows: int) -> None:
        """Send ever larger ticks, until the samples or the time are used up. Each input gives its share of a tick."""
        total = sum(len(sample.data) for sample in samples.values())
        chunk = sum(sample.chunk for sample in samples.values())
        full = chunk / math.ceil(chunk / batch_rows) if math.isfinite(chunk) else batch_rows
        sizes: list[int] = []
        size, clock, spent = min(_TINY_ROWS, batch_rows), NO_TIME, 0.0
        while (done := sum(sizes)) < total and (spent < _GROUP_SECONDS or len(sizes) <= _TINY_TICKS):
            sizes.append(min(size, total - done))
            parts = {
                name: slice(len(sample.data) * done // total, len(sample.data) * sum(sizes) // total)
                for name, sample in samples.items()
            }
            began = elapsed_seconds()
            clock = self._tick(group, samples, parts, clock)
            took = max(elapsed_seconds() - began, 1e-6)
            spent += took
            if len(sizes) >= _TINY_TICKS:
                size = max(int(min(size * _GROWTH, full, size * _TICK_SECONDS / took)), size)
        for physical in self._plan.values():
            if physical.inputs[0] in group:
                self._sum_up(physical, np.array(sizes), full)

    def _tick(
        self, group: Sequence[str], samples: Mapping[str, InputSample], parts: Mapping[str, slice], clock: int
    ) -> int:
        stamped, stamping = {}, {}
        for name, part in parts.items():
            sample, definition, began = samples[name], self._plan[name].input_definition, cpu_seconds()
            if definition and part.stop > part.start:
                came = None if sample.clocks is None else sample.clocks[part]
                parsed = TypedRecords(sample.data[part], np.arange(part.start, part.stop))
                stamped[name] = StampedRecords(parsed, definition, clock=clock, received=came, arrival_stamps=came)
                self.measured[name].clocks.append(stamped[name].clocks)
                self.measured[name].rows += len(parsed)
            stamping[name] = cpu_seconds() - began
        clock = max([clock, *(int(records.clocks[-1]) for records in stamped.values())])
        ports: dict[str, Ports] = {name: no_records(self._plan[name].input_definition, clock) for name in group}
        for name, part in parts.items():
            began = cpu_seconds()
            if records := stamped.get(name):
                source, meter = group.index(name), self._meters[name]
                ports[name] = records.take(len(records), source=source, seq=part.start, end=clock, meter=meter)
            self._spent[name].append((stamping[name] + cpu_seconds() - began, 0.0))
        for name in (name for name in self._handlers if self._plan[name].inputs[0] in group):
            ports[name] = self._timed(self._plan[name], ports)
            if error := self._meters[name].error:
                raise Error(f"step {name}: {error}")
        return clock

    def _handler(self, physical: PhysicalNode) -> Callable[[Message], Ports] | None:
        element = physical.logical.element
        if physical.operator and not isinstance(element, Call):
            for version in physical.versions.values():
                if isinstance(version, FenceSet):
                    version.prepare()  # a run does this once, in the background
            self._exits.callback(physical.operator.release)
            physical.operator.open()
            return StepTask(physical, self._meters[physical.name]).handle
        if isinstance(element, File) and (definition := physical.incoming[IN]):
            path, sink = element.path.path, io.BytesIO()
            encoder = format_for(path, element.format).encoder(definition, sink)
            self._exits.callback(encoder.close)

            def encode(message: Message) -> Ports:
                if len(message.ports[IN]):
                    encoder.write(message.ports[IN].data)
                self._written[physical.name] += len(gzip.compress(sink.getvalue(), 6)) if is_gzip(path) else sink.tell()
                sink.seek(0)
                sink.truncate()
                return {}

            return encode
        return (lambda message: {}) if isinstance(element, Memory) else None

    def _timed(self, physical: PhysicalNode, given: Mapping[str, Ports]) -> Ports:
        waits, measured = physical.operator and physical.operator.waits, self.measured[physical.name]
        since, began = elapsed_seconds() if waits else 0.0, cpu_seconds()
        merged = {
            port: self._mergers[physical.name, port].merge(
                [given[link.name][self._plan[link.name].port_of(link)] for link in links]
            )
            for port, links in physical.logical.sources.items()
        }
        ports = self._handlers[physical.name](message := Message(Signal(), merged))
        work = cpu_seconds() - began
        self._spent[physical.name].append((work, max(elapsed_seconds() - since - work, 0.0) if waits else 0.0))
        measured.rows += sum(map(len, message.ports.values()))
        if rejects := ports.get(REJECTS):
            measured.rejected, measured.reason = (
                measured.rejected + len(rejects),
                measured.reason or rejects["reason"][0].as_py(),
            )
        if physical.operator is None:
            measured.clocks.append(message.ports[IN].clock)
        elif physical.operator.key:
            self._keyed_rows[physical.name].append(message.ports)
        if isinstance(physical.logical.element, Filter):
            measured.kept.append(ports[OUT].stamps[SEQ] ^ (ports[OUT].stamps[SOURCE] << 40))
        return ports

    def _sum_up(self, physical: PhysicalNode, sizes: Integers, full: float) -> None:
        measured, operator = self.measured[physical.name], physical.operator
        if spent := self._spent[physical.name]:
            measured.work, measured.wait = (_in_full_batches(sizes, seconds, full) for seconds in np.array(spent).T)
            measured.work += self._written[physical.name] * _SECONDS_OF_A_BYTE
        came = [item for ports in self._keyed_rows.pop(physical.name, ()) for item in ports.items() if len(item[1])]
        keys = [key_texts(operator, *item) for item in came] if operator else []
        if keys and all(texts is not None for texts in keys):
            counts = pc.value_counts(pa.chunked_array(keys)).field("counts")
            measured.busiest_key = pc.max(counts).as_py() / measured.rows


def _in_full_batches(sizes: Integers, seconds: Floats, full: float) -> float:
    """Return the seconds that all the events would take in ticks of `full`, by a line through tiny and large ticks.

    The large ones are the later ones, by which time most tracks have been seen.
    """
    total = int(sizes.sum())
    late = np.cumsum(sizes) > total * 0.4
    size, took = sizes[late].mean(), seconds[late].mean()
    fixed = min(np.median(seconds[1:_TINY_TICKS]), took) if size > _TINY_ROWS and len(sizes) > _TINY_TICKS else 0.0
    if fixed:  # the tiny ticks have rows too
        fixed = max(fixed - (took - fixed) / (size - _TINY_ROWS) * _TINY_ROWS, 0.0)
    return float(fixed / full + (took - fixed) / size) * total


def _pass_on(physical: PhysicalNode, message: Message) -> Ports:
    end = max(batch.end for batch in message.ports.values())
    ports = GivenPorts(physical.outgoing, end)
    if main := next(iter(physical.outgoing), None):
        definition, rows = ports[main].definition, next(iter(message.ports.values()))
        retyped = {
            name: pa.nulls(len(rows), kind.arrow_type)
            for name, kind in definition.fields.items()
            if name in rows.definition and rows[name].type != kind.arrow_type
        }
        ports[main] = rows.with_columns(definition, retyped)
    return ports
