"""The cost of an event in `proximity` with 1,000 tracks, and with 10,000 at the same density.

python -m tests.benchmarks.proximity [--events N] [--repeats N]
"""

import argparse
import time

import numpy as np
import pandas as pd

import geostreamz as gs
from tests.benchmarks import workload

TRACKS = (1_000, 10_000)
TRACKS_IN_A_SQUARE_KM = 10
METRES_IN_A_DEGREE = 111_000  # near the equator


def walks(events, tracks, step_metres):
    """Return tracks that report every ten seconds, in a square whose walls turn them back."""
    rng, rounds = np.random.default_rng(tracks), events // tracks
    side = 1000 * np.sqrt(tracks / TRACKS_IN_A_SQUARE_KM)
    headings = rng.uniform(0, 2 * np.pi, (rounds, tracks))
    steps = step_metres * np.stack([np.cos(headings), np.sin(headings)], axis=2)
    places = np.abs((rng.uniform(0, side, (tracks, 2)) + steps.cumsum(axis=0) + side) % (2 * side) - side)
    x, y = places.reshape(-1, 2).T / METRES_IN_A_DEGREE
    times = pd.to_datetime(1_700_000_000_000 + np.arange(len(x)) * 10_000 // tracks, unit="ms", utc=True)
    ids = np.tile([f"vehicle-{number}" for number in range(tracks)], rounds)
    return pd.DataFrame({"id": ids, "time": times, "x": x, "y": y, "knots": 0.0})


def rate(frame):
    """Return the events in a second of processor time, for the whole service, and the rows that the step gave."""
    service = gs.Service("proximity", batch_rows=50_000)
    events = service.input(gs.inputs.Frame(frame), workload.EVENT)
    events.proximity("100m", name="near").output(gs.outputs.Memory(last=1))
    began = time.process_time()
    stats = service.run()
    return len(frame) / (time.process_time() - began), stats.loc["near", "out"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=500_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print("| Tracks | 1,000: events/s (rows out) | 10,000: events/s (rows out) | Ratio; 1 is linear |")
    print("|---|---|---|---|")
    for name, step_metres in (("under way", workload.STEP_METRES), ("moored", 0)):
        frames = [walks(options.events, tracks, step_metres) for tracks in TRACKS]
        runs = [[rate(frame) for frame in frames] for _ in range(options.repeats)]
        (few, few_rows), (many, many_rows) = np.median(runs, axis=0)
        print(f"| {name} | {few:,.0f} ({few_rows:,.0f}) | {many:,.0f} ({many_rows:,.0f}) | {few / many:.2f} |")


if __name__ == "__main__":
    main()
