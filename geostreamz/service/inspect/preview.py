"""Show what a flow gives for a sample, without running the service."""

import warnings
from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa

from geostreamz.contracts.durations import microseconds
from geostreamz.contracts.element import IN, OUT, REJECTS
from geostreamz.contracts.input import StoredInput
from geostreamz.events.batch import Batch, as_microseconds, wall_clock
from geostreamz.events.combined import CombinedDefinition
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import RawChunk, Records, Sampled, TypedRecords
from geostreamz.formats.decode.records import parse_records, type_rows
from geostreamz.formats.frames import as_pandas, parse_frame, settle_frame
from geostreamz.formats.to_frames import to_convertible_pandas
from geostreamz.messages import Error, about, notify
from geostreamz.runtime.inline import InlineRun
from geostreamz.runtime.merging import Merger
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.plan import PhysicalNode, Plan
from geostreamz.runtime.tasks.step import StepTask
from geostreamz.runtime.ticks import Message, Signal
from geostreamz.service.inspect.reports import received
from geostreamz.service.model.lineage import Describer, Outlet
from geostreamz.service.model.planner import make_plan, open_operators
from geostreamz.steps import Apply


def plan_for(outlet: Outlet) -> tuple[Plan, str, str]:
    """Return a fresh plan of all that leads to `outlet`, and the element and the port in it."""
    describer = Describer()
    name = describer.add(outlet.node)
    plan = make_plan(describer.description, connect=True)
    open_operators(plan)
    return plan, name, outlet.port or next(iter(plan[name].outgoing))


def parse(records: Records | Mapping[str, object], definition: Definition | None) -> TypedRecords:
    """Type records that the user gave."""
    if definition is None:
        raise Error("the input has no definition. Give it one, such as gs.Definition.infer(some_records).")
    if isinstance(records, Sampled):
        (raw,) = records.scan(definition)
        return type_rows(raw, definition.as_read).under(definition.fields)
    if isinstance(definition, CombinedDefinition):
        raise Error("these records do not name their definitions. Give those of the input's own sample().")
    assert not isinstance(records, RawChunk)
    records = [records] if isinstance(records, Mapping) else as_pandas(records)
    if isinstance(records, pd.DataFrame):
        return parse_frame(records, settle_frame(records, definition))
    return parse_records(records, definition)


def collected(run: InlineRun, name: str, port: str) -> pd.DataFrame:
    """Return the rows that have left a port."""
    definition = run.plan[name].outgoing[port]
    if definition is None:
        return pd.DataFrame()
    batches = [batch.data for batch in run.given[name, port]]
    return to_convertible_pandas(pa.Table.from_batches(batches, definition.arrow_schema), definition)


def preview(outlet: Outlet, records: int, sample: Records | None, meters: Mapping[str, Meter]) -> pd.DataFrame:
    """Pass the first records of each stored input, or the newest of a live one, through to `outlet`."""
    plan, name, port = plan_for(outlet)
    run = InlineRun(plan, notify)
    samples, sample = {}, as_pandas(sample)  # a stream of Arrow may be read only once
    for source in run.inputs:
        with about(f"input {source}"):
            element, definition = plan[source].logical.element, plan[source].input_definition
            if sample is not None:
                samples[source] = parse(sample, definition)
            elif isinstance(element, StoredInput) and definition:
                samples[source] = _first_records(element, definition, records)
            elif definition and source in meters and (newest := received(meters, source)):
                samples[source] = parse(newest if len(newest) <= records else newest[-records:], definition)
            else:
                notify(f"{source} is live, so there is nothing to preview. Give some records: preview(sample=[...]).")
    run.push(samples, Signal(ended=frozenset(run.inputs)))
    for physical in plan.values():
        if isinstance(physical.logical.element, Apply) and physical.logical.element.per == "frame":
            _warn_if_rows_interact(run, physical)
        if port != REJECTS and (rejects := run.given[physical.name, REJECTS]):
            notify(f"{physical.name} rejected {len(rejects[0])} of the sample. The first: {rejects[0]['reason'][0]}")
    return collected(run, name, port)


def in_time_order(data: pa.RecordBatch, definition: Definition) -> pa.RecordBatch:
    """Return rows as a replay would hand them on."""
    return data.take(np.argsort(as_microseconds(data[definition.time]), kind="stable")) if definition.time else data


def _first_records(source: StoredInput, definition: Definition, count: int) -> TypedRecords:
    chunks = []
    for chunk in source.scan(definition, only=None, latest=wall_clock() + microseconds(source.max_ahead)):
        chunks.append(chunk)
        if sum(map(len, chunks)) >= count:
            break
    data = pa.concat_batches([definition.no_rows, *(chunk.data for chunk in chunks)])
    positions = np.concatenate([np.empty(0, np.int64), *(chunk.positions for chunk in chunks)])
    data = in_time_order(data.slice(0, int(np.searchsorted(positions, count, "right"))), definition)
    refused = [reject for chunk in chunks for reject in chunk.refused if reject.position <= count]
    return TypedRecords(data, positions[: data.num_rows], refused)


def _warn_if_rows_interact(run: InlineRun, physical: PhysicalNode) -> None:
    given = [
        batch for link in physical.logical.links for batch in run.given[link.name, run.plan[link.name].port_of(link)]
    ]
    rows = Merger(physical.incoming[IN]).merge(given) if given else None
    if rows is None or len(rows) < 2:
        return
    task = StepTask(physical, Meter(physical.logical, notify))
    cuts = [0, 1, len(rows) // 2 + 1, len(rows)]
    pieces = [rows.slice(start, stop, rows.end) for start, stop in pairwise(cuts)]
    split = Batch.concat([task.handle(Message(Signal(), {IN: piece}))[OUT] for piece in pieces])
    whole = Batch.concat([Batch.empty(split.definition), *run.given[physical.name, OUT]])
    if not split.data.equals(whole.data):
        warnings.warn(
            f"{physical.name}: the function gives other results when the same rows come in smaller frames. "
            "It must treat rows independently, or the results will depend on how events are batched.",
            stacklevel=5,
        )
