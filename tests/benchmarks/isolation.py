"""The share of its rate that a simple flow keeps beside one that waits 100 ms on every event.

python -m tests.benchmarks.isolation [--events N] [--repeats N] [--state]
"""

import argparse
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

import geostreamz as gs
from tests.benchmarks import workload
from tests.benchmarks.durability import CLIENTS, POST_ROWS, post_all, wait_for
from tests.benchmarks.sockets import in_another_process
from tests.servers import free_port

BESIDE = ("nothing", "service", "branch")
EVENT = workload.EVENT.copy(time=None)


def rate(beside, events, durable):
    """Return the events a second that pass from HTTP through a geofence step, beside a slow service or branch."""
    source, over, waited = gs.inputs.Http(port=free_port()), threading.Event(), []
    fences = workload.as_geofences(workload.small_fences(1_000, 50, 200))
    fences.current().prepare()

    def slowly(rows):
        for _ in range(len(rows)):
            if over.wait(0.1):
                break
            waited.append(1)
        return rows

    with tempfile.TemporaryDirectory(dir=".") as folder:  # the temporary folder may be in memory
        simple, slow = (gs.Service(name, state=Path(folder, name) if durable else False) for name in ("simple", "slow"))
        flow = simple.input(source, EVENT, name="feed")
        flow.geofence(fences, name="zones").output(gs.outputs.Memory(last=1))
        if beside != "nothing":
            flow = flow if beside == "branch" else slow.input(source, EVENT)
            flow.apply(slowly, adds={}).output(gs.outputs.Memory(last=1), name="late")
        for service in (simple, slow) if beside == "service" else (simple,):
            service.start()
        posts = events // POST_ROWS // CLIENTS
        in_another_process(post_all, source.port, posts)()
        wait_for(simple, "zones", 1)
        began, already = time.perf_counter(), simple.stats().loc["zones", "in"]
        wait_for(simple, "zones", events := posts * CLIENTS * POST_ROWS)
        seconds = time.perf_counter() - began
        over.set()
        for service in (simple, slow):
            service.stop(drain=False)
    assert bool(waited) == (beside != "nothing"), "the slow flow did not run"
    return (events - already) / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--state", action="store_true")
    options = parser.parse_args()
    rates = np.array([[rate(each, options.events, options.state) for each in BESIDE] for _ in range(options.repeats)])
    print(f"Alone: {np.median(rates[:, 0]):,.0f} events/s")
    for beside, shares in zip(BESIDE[1:], rates[:, 1:].T / rates[:, 0], strict=True):
        print(f"Beside a slow {beside}: {np.median(shares):.0%} of that ({shares.min():.0%} to {shares.max():.0%})")


if __name__ == "__main__":
    main()
