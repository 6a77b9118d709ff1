"""Vehicles with ten fences each, against as many plain fences that hardly overlap.

python -m tests.benchmarks.own_fences [--vehicles N]. About a fifth of the events are in a fence that counts.
"""

import argparse
import time
from functools import partial

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoDataFrame

import geostreamz as gs
from tests.benchmarks.wide.case import AIS, run

EVENTS = 2_000_000


def case(vehicles, spread):
    """Return fences, whose corners lie in a square of `spread` of their sides, and events near each vehicle's own."""
    rng, side = np.random.default_rng(0), 0.001
    corners, owners = rng.uniform(0, spread * side, (10 * vehicles, 2)), np.arange(10 * vehicles) // 10
    corners += (np.arange(len(owners)) % 10)[:, None] * [3 * side, 0] * (spread < 10)
    shapes = shapely.buffer(shapely.points(corners), side / 2, quad_segs=3)
    frame = GeoDataFrame({"name": np.arange(len(owners)), "vehicle": owners.astype(str)}, geometry=shapes, crs=4326)
    near = rng.integers(len(owners), size=EVENTS)
    x, y = (corners[near] + rng.uniform(-side, side, (EVENTS, 2))).T
    times = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(np.arange(EVENTS), "ms")
    return frame, pd.DataFrame(
        {"MMSI": owners[near].astype(str), "BaseDateTime": times, "LON": x, "LAT": y, "SOG": 0.0}
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vehicles", type=int, default=100_000)
    vehicles, match = parser.parse_args().vehicles, {"match": {"vehicle": "MMSI"}}
    apart = 20 * (10 * vehicles) ** 0.5
    cases = {"Plain, apart": (apart, {}), "Own, apart": (apart, match), "Own, all at the same ten places": (0.1, match)}
    print("| Fences | CPU seconds, with the index | Transitions |\n|---|---|---|")
    for name, (spread, options) in {"": (apart, {}), **cases}.items():
        frame, events = case(vehicles if name else 100, spread)  # the first only loads the machine code
        fences, start = gs.Geofences(frame), time.process_time()
        steps = partial(gs.Flow.geofence, fences=fences, **options)
        stats = run(gs.inputs.Frame(events), AIS, steps, gs.outputs.Memory(last=1))
        if name:
            print(f"| {name} | {time.process_time() - start:.1f} | {stats['out'].iloc[1]:,} |", flush=True)


if __name__ == "__main__":
    main()
