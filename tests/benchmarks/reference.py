"""The reference workload in geostreamz and in plain streamz, on one core.

python -m tests.benchmarks.reference [--events N] [--repeats N]
"""

import argparse
import os
import statistics
import time
from collections import Counter

import shapely
import streamz

import geostreamz as gs
from tests.benchmarks import workload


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


def geostreamz(frame, table, fences):
    """Return the seconds that `Service.run` takes, from checking the service to closing it, and its transitions."""
    service = gs.Service("reference")
    events = service.input(gs.inputs.Frame(frame), workload.EVENT)
    memory = workload.transitions_of(events, table, fences).output(gs.outputs.Memory())
    began = time.perf_counter()
    service.run()
    seconds = time.perf_counter() - began
    rows = memory.to_pandas()
    return seconds, Counter(zip(rows["id"], rows["x"], rows["transition"], rows["fence"].astype(int), strict=True))


def compare(shapes, within, events, tracks, repeats):
    """Return the median rates of the two, the median of their ratios, and the number of transitions."""
    frame, table = workload.walks(events, tracks, within)
    records, fences = frame.to_dict("records"), workload.as_geofences(shapes)
    fences.current().prepare()
    pairs = []
    for _ in range(repeats):
        (slow, expected), (fast, found) = plain_streamz(records, table, shapes), geostreamz(frame, table, fences)
        assert found == expected, "the two gave different transitions"
        pairs.append((events / slow, events / fast, slow / fast))
    return (*map(statistics.median, zip(*pairs, strict=True)), expected.total())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    zones = workload.taxi_zones()
    sets = {"taxi zones": zones} if zones is not None else {"10,000 fences": workload.small_fences(10_000, 50, 200)}
    print("| Fences | Transitions | Plain streamz, events/s | geostreamz, events/s | Ratio |\n|---|---|---|---|---|")
    for name, shapes in sets.items():
        slow, fast, ratio, transitions = compare(shapes, zones, options.events, 10_000, options.repeats)
        print(f"| {name} | {transitions:,} | {slow:,.0f} | {fast:,.0f} | {ratio:.0f} |")


if __name__ == "__main__":
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # threads begun from here on inherit it
    main()
