"""The planner's predicted rate against the measured one, for unlike services.

python -m tests.benchmarks.planner [--repeats N] [--one-core]

With --one-core, runs are timed by CPU time, so the result holds on a busy machine.
"""

import argparse
import math
import os
import tempfile
import time
from pathlib import Path

import numpy as np

import geostreamz as gs
from tests.benchmarks import workload

TOLERANCE = 0.3


def geofencing(folder):
    """Many cheap steps, one with state, and a fast input."""
    zones = workload.taxi_zones()
    fences = workload.as_geofences(workload.small_fences(10_000, 50, 200) if zones is None else zones)
    frame, table = workload.walks(3_000_000, 10_000, zones)
    service = gs.Service("a DataFrame, the reference workload, memory")
    events = service.input(gs.inputs.Frame(frame), workload.EVENT)
    workload.transitions_of(events, table, fences).output(gs.outputs.Memory())
    return service


def files(folder):
    """Reading and writing take most of the time, each in a thread."""
    workload.walks(1_000_000, 10_000)[0].to_csv(folder / "walks.csv", index=False)
    service = gs.Service("CSV, `motion`, CSV and JSON Lines")
    moving = service.input(gs.inputs.File(folder / "walks.csv"), workload.EVENT).motion()
    moving.output(gs.outputs.File(folder / "motion.csv"))
    moving.filter("knots > 18").output(gs.outputs.File(folder / "fast.jsonl"))
    return service


def geometry(folder):
    """One step takes nearly all of the time."""
    service = gs.Service("a DataFrame, `buffer` and `envelope`, memory")
    events = service.input(gs.inputs.Frame(workload.walks(200_000, 10_000)[0]), workload.EVENT)
    events.filter("knots > 10").buffer(100).envelope().output(gs.outputs.Memory(last=1_000))
    return service


def python(folder):
    """A function of each record holds Python's lock."""
    service = gs.Service("a DataFrame, `apply` on each record, Parquet")
    events = service.input(gs.inputs.Frame(workload.walks(300_000, 10_000)[0]), workload.EVENT)
    applied = events.apply(lambda event: math.hypot(event["x"], event["y"]), adds={"far": "double"}, per="record")
    applied.output(gs.outputs.File(folder / "far.parquet"))
    return service


def measured_rate(service, clock):
    began = clock()
    stats = service.run()
    return stats.loc[stats["kind"] == "input", "in"].sum() / (clock() - began)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--one-core", action="store_true")
    options = parser.parse_args()
    if options.one_core:
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    clock, misses = time.process_time if options.one_core else time.perf_counter, 0
    print("| Service | Predicted | Measured | Ratio: median (range) | Limited by |\n|---|---|---|---|---|")
    for build in (geofencing, files, geometry, python):
        with tempfile.TemporaryDirectory() as folder:
            service = build(Path(folder))
            service.run()  # pays for imports and for fresh memory
            rounds = [(service.plan(), measured_rate(service, clock)) for _ in range(options.repeats)]
        predicted, measured = np.array([(plan.rate, rate) for plan, rate in rounds]).T
        ratios = predicted / measured
        misses += abs(np.median(ratios) - 1) > TOLERANCE
        print(
            f"| {service.name} | {np.median(predicted):,.0f} | {np.median(measured):,.0f} "
            f"| {np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f}) | {rounds[-1][0].limit} |"
        )
    if misses:
        raise SystemExit(f"{misses} of the predictions are off by more than {TOLERANCE:.0%}.")


if __name__ == "__main__":
    main()
