"""Steps as streamz nodes: DataFrames beside a service, and the cost of a single dict. One core, CPU time.

The service has batches of the frames' size, up to its usual 50,000 rows.

python -m tests.benchmarks.nodes
"""

import gc
import logging
import os
import statistics
import time

import streamz

import geostreamz as gs
from tests.benchmarks import workload

EVENTS, DICTS, TURNS = 1_000_000, 20_000, 7


def seconds_of(job, *given):
    gc.collect()
    began = time.process_time()
    result = job(*given)
    return time.process_time() - began, result


def by_service(frame, table, fences, rows):
    service = gs.Service("nodes", batch_rows=min(rows, 50_000), state=False)
    events = service.input(gs.inputs.Frame(frame), workload.EVENT)
    memory = workload.transitions_of(events, table=table, fences=fences).output(gs.outputs.Memory())
    return seconds_of(lambda: service.run() is None or len(memory.to_pandas()))


def by_nodes(frame, table, fences, rows):
    source = streamz.Stream()
    given = workload.transitions_of(source.define(workload.EVENT), table=table, fences=fences).sink_to_list()
    parts = [frame[start : start + rows] for start in range(0, len(frame), rows)]
    return seconds_of(lambda: any(map(source.emit, parts)) or sum(map(len, given)))


def microseconds_for_a_dict(records, definition, fences):
    source = streamz.Stream()
    given = source.define(definition).geofence(fences).sink_to_list()
    seconds, _ = seconds_of(lambda: any(map(source.emit, records)))
    return seconds / len(records) * 1e6, len(given) / len(records)


def main():
    logging.disable(logging.WARNING)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    within = workload.taxi_zones()
    fences = workload.as_geofences(workload.small_fences(1000, 50, 200) if within is None else within)
    frame, table = workload.walks(EVENTS, 10_000, within)
    for rows in (EVENTS, 50_000, 10_000):
        turns = [(by_service(frame, table, fences, rows), by_nodes(frame, table, fences, rows)) for _ in range(TURNS)]
        assert all(service[1] == nodes[1] for service, nodes in turns)
        share = statistics.median(service[0] / nodes[0] for service, nodes in turns)
        print(f"DataFrames of {rows:,} rows: {share:.0%} of a service's rate")

    ais = gs.Definition.infer(gs.sample.AIS, track_id="MMSI", time="BaseDateTime", x="LON", y="LAT")
    ships = gs.Service("ships").input(gs.inputs.File(gs.sample.AIS), ais).preview(10_000).to_arrow().to_pylist()
    walks = frame[frame[workload.EVENT.track_id].isin(frame[workload.EVENT.track_id][:500])][:DICTS].to_dict("records")
    for name, given in {
        "the walks": (walks, workload.EVENT, fences),
        "the sample's ships": (ships, ais, gs.Geofences.read(gs.sample.ZONES)),
    }.items():
        costs, shares = zip(*(microseconds_for_a_dict(*given) for _ in range(TURNS)), strict=True)
        print(
            f"A dict of {name}, with {len(given[1].fields)} fields, of which {shares[0]:.0%} give a transition: "
            f"{statistics.median(costs):.0f} µs ({min(costs):.0f} to {max(costs):.0f})"
        )


if __name__ == "__main__":
    main()
