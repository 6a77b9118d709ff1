"""Peak memory with fences that overlap, and with a margin round a jagged one. Each case has a process of its own.

python -m tests.benchmarks.fence_memory [--limit GIGABYTES] [CASE ...]
"""

import argparse
import os
import resource
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import shapely

import geostreamz as gs
from tests.benchmarks import workload

EVENTS, TRACKS = 20_000, 10
STEPS = {
    "filter": lambda flow, fences: flow.filter("x > 0"),
    "geofence": lambda flow, fences: flow.geofence(fences),
    "inside": lambda flow, fences: flow.filter("inside()", fences=fences),
    "enter": lambda flow, fences: flow.filter("enter()", fences=fences),
    "geotag": lambda flow, fences: flow.geotag(fences, choose="smallest"),
    "nearest": lambda flow, fences: flow.nearest(fences),
    "margin": lambda flow, fences: flow.geofence(fences, exit_margin="25m"),
}
CASES = [
    "filter:1",
    *(f"{step}:{count}" for step in ("geofence", "inside") for count in (500, 1_000, 5_000)),
    *(f"{step}:5000" for step in ("enter", "geotag", "nearest")),
    "margin:1000000",
]


def overlapping(count):
    """Return boxes that all hold the events."""
    reach = np.random.default_rng(0).uniform(0.1, 0.2, (4, count))
    boxes = shapely.box(10 - reach[0], 50 - reach[1], 10 + reach[2], 50 + reach[3])
    return gs.Geofences({f"fence {number}": box for number, box in enumerate(boxes)})


def jagged(vertices):
    """Return one fence with a ragged shore, which the events cross."""
    angles = np.linspace(0, 2 * np.pi, vertices, endpoint=False)
    radii = 0.05 + np.random.default_rng(0).uniform(0, 0.0005, vertices)
    return gs.Geofences(
        {"shore": shapely.Polygon(np.column_stack([10 + radii * np.cos(angles), 50 + radii * np.sin(angles)]))}
    )


def run(case):
    step, size = case.split(":")
    numbers = np.arange(EVENTS)
    frame = pd.DataFrame({"id": (numbers % TRACKS).astype(str), "time": pd.to_datetime(numbers, unit="s", utc=True)})
    frame = frame.assign(x=10.045 + 0.01 * np.sin(numbers / 500), y=50.0, knots=0.0)
    service, fences = gs.Service("memory"), (jagged if step == "margin" else overlapping)(int(size))
    STEPS[step](service.input(gs.inputs.Frame(frame), workload.EVENT), fences).output(gs.outputs.Memory(last=1))
    began = time.process_time()
    stats = service.run()
    if stats["rejected"].any():
        sys.exit(service.rejects()["reason"].iloc[0])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{peak:,.0f} | {time.process_time() - began:.1f} | {stats['in'].iloc[-1]:,}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--limit", type=float, default=3, help="the most memory that a case may ask for")
    parser.add_argument("--alone", action="store_true", help="run one case in this process")
    options = parser.parse_args()
    if options.alone:
        resource.setrlimit(resource.RLIMIT_DATA, (int(options.limit * 2**30),) * 2)
        run(options.cases[0])
        return
    print("| Step: fences or vertices | Peak, MB | Seconds | Rows out |\n|---|---|---|---|")
    for case in options.cases:
        command = [sys.executable, "-m", __spec__.name, "--alone", f"--limit={options.limit}", case]
        # Arrow's own allocator sets aside a gigabyte at once, which would count towards the limit.
        environment = os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system"}
        done = subprocess.run(command, capture_output=True, text=True, check=False, env=environment)
        failure = "".join(done.stderr.splitlines()[-1:])[:80]
        print(f"| {case} | {f'failed: {failure} | |' if done.returncode else done.stdout.strip()} |", flush=True)


if __name__ == "__main__":
    main()
