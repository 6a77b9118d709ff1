"""The reference workload in geostreamz and in plain streamz, on one core.

python -m tests.benchmarks.reference [--events N] [--repeats N]
"""

import argparse
import gc
import os
import time
from collections import Counter

import numpy as np
import shapely
import streamz

import geostreamz as gs
from tests.benchmarks import workload

BATCHINGS = {"geostreamz": {}, "geostreamz, `batch_rows=10_000`": {"batch_rows": 10_000}}


def plain_streamz(records, table, shapes):
    """Return the seconds that the obvious streamz program takes, and its transitions."""
    tree, inside, transitions = shapely.STRtree(shapes), {}, []
    fleets = dict(zip(table["id"], table["fleet"], strict=True))

    def cross(event):
        now = set(tree.query(shapely.Point(event["x"], event["y"]), "intersects").tolist())
        before, inside[event["id"]] = inside.get(event["id"], set()), now
        changes = [("exit", fence) for fence in before - now] + [("enter", fence) for fence in now - before]
        return [{**event, "transition": transition, "fence": fence} for transition, fence in changes]

    source = streamz.Stream()
    moving = source.filter(lambda event: event["knots"] >= workload.LEAST_KNOTS)
    enriched = moving.map(lambda event: {**event, "fleet": fleets.get(event["id"])})
    sink = enriched.map(lambda event: {**event, "kmh": event["knots"] * 1.852}).map(cross).flatten()
    sink = sink.sink(lambda each: transitions.append((each["id"], each["x"], each["transition"], each["fence"])))
    began = time.perf_counter()
    for record in records:
        source.emit(record)
    seconds = time.perf_counter() - began
    sink.destroy()
    return seconds, Counter(transitions)


def geostreamz(frame, table, fences, **options):
    """Return the seconds that `Service.run` takes, from checking the service to closing it, and its transitions."""
    service = gs.Service("reference", **options)
    events = service.input(gs.inputs.Frame(frame), workload.EVENT)
    memory = workload.transitions_of(events, table, fences).output(gs.outputs.Memory())
    began = time.perf_counter()
    service.run()
    seconds = time.perf_counter() - began
    rows = memory.to_pandas()
    return seconds, Counter(zip(rows["id"], rows["x"], rows["transition"], rows["fence"].astype(int), strict=True))


def compare(shapes, within, events, tracks, repeats):
    """Return the number of transitions, and for each repeat the seconds of plain streamz and of each batch size."""
    frame, table = workload.walks(events, tracks, within)
    records, fences = frame.to_dict("records"), workload.as_geofences(shapes)
    fences.current().prepare()
    geostreamz(frame, table, fences)  # pays for imports, fresh memory, and GEOS's own preparation of each fence
    gc.freeze()  # or the collector would walk the baseline's million dicts while either side runs
    timings = []
    for _ in range(repeats):
        slow, expected = plain_streamz(records, table, shapes)
        runs = [geostreamz(frame, table, fences, **options) for options in BATCHINGS.values()]
        assert all(found == expected for _, found in runs), "the two gave different transitions"
        timings.append([slow, *(seconds for seconds, _ in runs)])
    gc.unfreeze()
    return expected.total(), np.array(timings)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    zones = workload.taxi_zones()
    shapes = workload.small_fences(10_000, 50, 200) if zones is None else zones
    transitions, timings = compare(shapes, zones, options.events, 10_000, options.repeats)
    print(f"{len(shapes):,} fences, {options.events:,} events, {transitions:,} transitions\n")
    print("| Program | Events/s | Times plain streamz: median (range) |\n|---|---|---|")
    for name, seconds in zip(["plain streamz", *BATCHINGS], timings.T, strict=True):
        ratios = timings[:, 0] / seconds
        rate = options.events / np.median(seconds)
        print(f"| {name} | {rate:,.0f} | {np.median(ratios):.0f} ({ratios.min():.0f} to {ratios.max():.0f}) |")


if __name__ == "__main__":
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # threads begun from here on inherit it
    main()
