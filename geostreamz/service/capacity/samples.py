"""Find each input's sample, how its events come, and what reading them costs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from geostreamz.contracts.durations import microseconds
from geostreamz.contracts.input import GeneratedInput, Input, StoredInput
from geostreamz.events.batch import NO_TIME, Integers, as_microseconds, wall_clock
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import TypedRecords
from geostreamz.formats.frames import is_frame
from geostreamz.formats.live_records import parse_arrivals
from geostreamz.inputs import File, Frame, Kafka, Mqtt, Recording, Udp, WebSocket
from geostreamz.messages import Error, about, suggest
from geostreamz.runtime.plan import PhysicalNode, Plan
from geostreamz.service.capacity.clocks import cpu_seconds
from geostreamz.service.inspect.preview import in_time_order, parse
from geostreamz.storage.entries import whole
from geostreamz.storage.log import read_log
from geostreamz.storage.record_table import clocks_of, from_record_table, refitted
from geostreamz.storage.recordings import HEADER, RecordingHeader

SAMPLE_ROWS = 250_000
_MOST_TIMES = 5_000_000
_READING_SECONDS = 3.0
_DECODED_ROWS = 10_000
_MOST_SLICES, _FEWEST_SLICES = 60, 6
_EVENTS_IN_A_SLICE, _MOMENTS_IN_A_SLICE = 30, 3  # with fewer, chance alone would look like a surge


class ArrivalRates(NamedTuple):
    """The usual and the peak rate of some events, in events a second, and whether they come evenly."""

    flow: str = "unknown"
    """``even``, ``uneven`` or ``unknown``."""
    usual: float = math.nan
    peak: float = math.nan

    def faster(self, speed: float) -> "ArrivalRates":
        """Return the rates of a replay at that speed."""
        return ArrivalRates(self.flow, self.usual * speed, self.peak * speed)


def arrival_rates(times: Integers, span: tuple[int, int] | None = None) -> ArrivalRates:
    """Cut the span into equal slices. It is uneven if the busiest clearly has over twice the lower quartile."""
    times = times[times != NO_TIME]
    slices = min(_MOST_SLICES, len(times) // _EVENTS_IN_A_SLICE, len(np.unique(times)) // _MOMENTS_IN_A_SLICE)
    if slices < _FEWEST_SLICES:
        return ArrivalRates()
    first, last = span or (int(times.min()), int(times.max()))
    counts, _ = np.histogram(times - first, slices, (0, last - first))
    quiet, usual = np.percentile(counts, [25, 50])
    seconds = (last - first) / slices / 1e6
    flow = "uneven" if counts.max() > 2 * quiet + math.sqrt(counts.max()) else "even"
    return ArrivalRates(flow, float(usual or counts.mean()) / seconds, int(counts.max()) / seconds)


@dataclass(frozen=True)
class InputSample:
    """The typed events of one input, in the order in which it would hand them on."""

    data: pa.RecordBatch
    origin: str
    rates: ArrivalRates
    reading: float | None = None
    """The seconds that the input takes to read an event, if that was measured."""
    chunk: float = math.inf
    """The rows that the input reads at once."""
    clocks: Integers | None = None
    """When each event came, if it was recorded."""


def find_samples(plan: Plan, given: Any, batch_rows: int) -> dict[str, InputSample]:
    """Return a sample for each input that has one."""
    inputs = {name: node for name, node in plan.items() if node.logical.kind == "input"}
    by_name, samples = _by_name(given, inputs), {}
    for name, physical in inputs.items():
        with about(f"input {name}"):
            if sample := _sample_of(physical, by_name.get(name), max(SAMPLE_ROWS, 3 * min(batch_rows, SAMPLE_ROWS))):
                samples[name] = sample
    return samples


def _by_name(given: Any, inputs: Plan) -> Mapping[str, Any]:
    if given is None:
        return {}
    if isinstance(given, Mapping):
        for name in (name for name in given if name not in inputs):
            raise Error(f"sample: no output reads an input {name!r}. {suggest(str(name), inputs)}")
        return given
    names = [name for name, node in inputs.items() if node.upstream.live] or list(inputs)
    if len(names) > 1:
        raise Error(f"sample: say which input it is for, by its name: {', '.join(names)}.")
    return {names[0]: given}


def _sample_of(physical: PhysicalNode, given: Any, rows: int) -> InputSample | None:
    source, definition = physical.logical.element, physical.input_definition
    assert isinstance(source, Input)
    if definition is None:
        if given is not None:
            raise Error("a sample needs a definition to be read by. Give the input one.")
        return None
    if isinstance(source, StoredInput):
        own = _stored(source, definition, rows)
        if given is not None:
            return replace(_given(given, definition, rows), reading=own.reading, chunk=own.chunk)
        return replace(own, rates=_paced(source) or own.rates.faster(source.speed or 1)) if own.data else None
    if given is not None:
        sample = _given(given, definition, rows)
    elif (
        source.record and (source.record.path / HEADER).exists() and RecordingHeader.read(source.record.path).definition
    ):
        sample = _recorded(source.record.path, definition, rows)
    else:
        return None
    if not sample.data:
        return None
    return replace(sample, reading=_decoding(source, definition, sample.data), chunk=math.inf)


def _given(given: Any, definition: Definition, rows: int) -> InputSample:
    if isinstance(given, str | PathLike):
        given = Recording(given) if Path(given).is_dir() else File(given)
    elif is_frame(given):
        given = Frame(given)
    with about("sample"):
        if isinstance(given, StoredInput):
            given.check(definition)
            sample = _stored(given, definition, rows)
            sample = replace(sample, rates=_paced(given) or sample.rates)
        elif isinstance(given, Sequence):
            data = in_time_order(_rows([parse(given, definition)], definition), definition)
            rates = arrival_rates(as_microseconds(data[definition.time])) if definition.time else ArrivalRates()
            sample = InputSample(data[:rows], "the records given", rates)
        else:
            raise Error(f"give a file, a recording, a DataFrame or a list of records, not a {type(given).__name__}.")
        if not sample.data:
            raise Error("it has no records.")
    return sample


def _stored(source: StoredInput, definition: Definition, rows: int) -> InputSample:
    if isinstance(source, Recording):
        return _recorded(source.path.path, definition, rows)
    latest = wall_clock() + microseconds(source.max_ahead)
    chunks, reading = _first(source.scan(definition, only=None, latest=latest), rows)
    data, rates, time = _rows(chunks, definition), ArrivalRates(), definition.time
    if time and isinstance(source, GeneratedInput):
        rates = arrival_rates(as_microseconds(data[time]))
    elif time and data:
        # A replay reads the times first, to see whether they are in order, and sorts the rows if they are not.
        timed, checking = _first(source.scan(definition, only=time, latest=latest), _MOST_TIMES)
        times = np.concatenate([as_microseconds(chunk.data[time]) for chunk in timed])
        if (times[1:] >= times[:-1]).all():
            reading, rates = reading + checking, arrival_rates(times)
        else:
            began = cpu_seconds()
            data = in_time_order(data, definition)
            reading += (cpu_seconds() - began) / len(data)
            # The start of a file that is out of order says nothing of the rates in the whole.
            rates = (
                arrival_rates(times) if (timed[-1].progress or 0) > 0.99 or len(times) == len(data) else ArrivalRates()
            )
    origin = " ".join(filter(None, [source.type, source.hint]))
    return InputSample(data[:rows], origin, rates, reading, _chunk_rows(chunks))


def _recorded(folder: Path, definition: Definition, rows: int) -> InputSample:
    chunks: list[TypedRecords] = []
    clocks, times = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    began, seconds, count, kept, down = cpu_seconds(), 0.0, 0, 0, 0
    for entry, _, _ in read_log(folder):
        down += entry.metadata["news"][2] if "news" in entry.metadata else 0  # an outage is no lull
        if "records" not in entry.tables:
            continue
        record_table = whole(entry.tables["records"])
        times.append(clocks_of(record_table) - down)
        if count < rows:
            chunks.append(from_record_table(refitted(record_table, definition), definition, 0)[0])
            clocks.append(times[-1][chunks[-1].positions])
            seconds, kept = cpu_seconds() - began, count + len(record_table)
        if (count := count + len(record_table)) >= _MOST_TIMES:
            break
    data, rates = _rows(chunks, definition)[:rows], arrival_rates(np.concatenate(times))
    reading, came = seconds / max(kept, 1), np.concatenate(clocks)[:rows]
    return InputSample(data, f"recording {folder.name}", rates, reading, _chunk_rows(chunks), came)


def _first(scan: Iterator[TypedRecords], rows: int) -> tuple[list[TypedRecords], float]:
    """Return the first chunks, and the seconds that a row took."""
    chunks, marks = [], [(0, cpu_seconds())]
    for chunk in scan:
        chunks.append(chunk)
        marks.append((marks[-1][0] + len(chunk), cpu_seconds()))
        if marks[-1][0] >= rows or marks[-1][1] - marks[0][1] > _READING_SECONDS:
            break
    # The first chunk pays for opening the source, which happens once.
    start = marks[1] if len(marks) > 2 and marks[-1][0] >= 2 * marks[1][0] else marks[0]
    return chunks, (marks[-1][1] - start[1]) / max(marks[-1][0] - start[0], 1)


def _rows(chunks: list[TypedRecords], definition: Definition) -> pa.RecordBatch:
    data = pa.concat_batches([definition.no_rows, *(chunk.data for chunk in chunks)])
    if not data and (refused := next((reject for chunk in chunks for reject in chunk.refused), None)):
        raise Error(f"every record was rejected. The first: {refused.reason}")
    return data


def _chunk_rows(chunks: list[TypedRecords]) -> float:
    sizes = [len(chunk) for chunk in chunks[:-1] if len(chunk)]
    return float(np.mean(sizes)) if sizes else math.inf


def _paced(source: StoredInput) -> ArrivalRates | None:
    pacing = source.pacing
    if not pacing.period:
        return None
    rate = pacing.blocksize / pacing.period
    return (
        ArrivalRates("uneven", rate, rate * pacing.surges.factor) if pacing.surges else ArrivalRates("even", rate, rate)
    )


def _decoding(source: Input, definition: Definition, data: pa.RecordBatch) -> float | None:
    """Write some of the sample in a live input's format, and return the seconds that reading a row back takes."""
    wire, data = source.own_format, data[:_DECODED_ROWS]
    if wire is None:
        return None
    try:
        one_by_one = isinstance(source, Kafka | Mqtt | Udp | WebSocket)
        messages = wire.as_messages(data, definition) if one_by_one else [wire.as_document(data, definition)]
    except Error:  # a format that can only be read
        return None
    seconds, latest = [], wall_clock() + microseconds(source.max_ahead)
    for _ in range(2):
        began = cpu_seconds()
        chunks = wire.decoder().messages(messages, definition)
        parsed, _ = parse_arrivals([(chunk, latest) for chunk in chunks], definition, 1)
        seconds.append(cpu_seconds() - began)
    return min(seconds) / len(data) if parsed.data.num_rows == len(data) else None
