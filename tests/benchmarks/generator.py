"""The events that a generator makes in a second, from 10,000 movers, on one core.

python -m tests.benchmarks.generator [--events N] [--repeats N]
"""

import argparse
import os
import time

import numpy as np
import shapely

import geostreamz as gs
from tests.benchmarks import workload

MOVERS = 10_000
FIELDS = {"key": "uuid()", "kind": "pick(['van', 'bus', 'taxi'])", "load": "random(0, 100)", "n": "last(0) + 1"}
FAULTS = {"jitter": 5, "duplicates": 0.01, "late": 0.01, "malformed": 0.001, "dropouts": 0.01}


def generators(events):
    stops = workload.small_fences(200, 50, 200)
    ways = {
        "area": list(workload.CITY),
        "routes": shapely.multilinestrings(shapely.get_coordinates(shapely.centroid(stops)).reshape(20, 10, 2)),
        "stops": workload.as_geofences(stops),
    }
    made = {
        f"`{way}`": gs.inputs.Generator(movers={"count": MOVERS, way: shapes}, events=events, seed=1)
        for way, shapes in ways.items()
    }
    plain = made["`area`"]
    return made | {"`area`, four fields": plain.copy(fields=FIELDS), "`area`, every fault": plain.copy(faults=FAULTS)}


def rate(generator):
    """Return the records in a second of the whole of `Service.run`, with the planning of the tours."""
    service = gs.Service("generator")
    service.input(generator, name="fleet").output(gs.outputs.Memory(last=1))
    began = time.perf_counter()
    stats = service.run()
    return stats.loc["fleet", "in"] / (time.perf_counter() - began)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=5_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    made = generators(options.events)
    rates = np.array([[rate(generator) for generator in made.values()] for _ in range(options.repeats)])
    print("| Movers | Events/s | Times the first: median (range) |\n|---|---|---|")
    for name, found in zip(made, rates.T, strict=True):
        ratios = found / rates[:, 0]
        spread = f"{np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})"
        print(f"| {name} | {np.median(found):,.0f} | {spread} |")


if __name__ == "__main__":
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # threads begun from here on inherit it
    main()
