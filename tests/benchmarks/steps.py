"""Each step's events a second, on 10,000 tracks and one core.

python -m tests.benchmarks.steps [--events N] [--repeats N] [--only TYPE ...]
"""

import argparse
import asyncio
import multiprocessing
import os
import threading

import numpy as np
from aiohttp import web

import geostreamz as gs
from tests.benchmarks import workload
from tests.servers import web_server

TRACKS = 10_000
LOOKUP_SECONDS = 0.1
SLOWER = {"buffer": 50, "range_fan": 50, "call": 200, "nearest": 5}
"""These get so many times fewer events."""
ON_AREAS = ("convex_hull", "envelope", "centroid", "simplify", "repair")
OVERLAYS = ("intersection", "difference", "symmetric_difference", "union")


def cases(table, fences, url):
    """Return for each label the step's type, and how to add it to a flow."""

    def step(kind, *arguments, **options):
        return kind, lambda flow: getattr(flow, kind)(*arguments, **options, name="step")

    def on_areas(kind, *arguments, **options):
        return kind, lambda flow: getattr(flow.buffer("100m"), kind)(*arguments, **options, name="step")

    wary = {"dwell": "2min", "enter_hold": "20s", "exit_hold": "30s", "exit_margin": "20m"}
    listed = [
        step("filter", "knots >= 2"),
        step("calculate", {"kmh": "knots * 1.852"}),
        step("choice", {"slow": "knots < 5", "fast": "knots > 15"}),
        step("map_fields", {"vehicle": "id", "kmh": "knots * 1.852"}),
        step("select", ["id", "time"]),
        step("drop", "knots"),
        step("enrich", table, key="id"),
        ("explode", lambda flow: flow.geotag(fences).explode("fences", name="step")),
        step("apply", lambda frame: frame["knots"] * 1.852, adds={"kmh": "double"}),
        step("geotag", fences),
        step("geofence", fences),
        step("incident", "knots > 18"),
        step("track_gap", "15s"),
        step("motion"),
        step("idle"),
        step("clean_tracks"),
        step("reorder", "30s"),
        step("deduplicate"),
        step("throttle", "1min"),
        step("proximity", "100m"),
        ("join", lambda flow: flow.join(flow.filter("knots > 16"), prefix="fast_", name="step")),
        step("window", "1min", key="id", stats={"mean": "mean(knots)", "top": "max(knots)"}),
        step("project", 32618),
        step("add_xyz", prefix="new_"),
        step("bearing", ["y", "x"]),
        step("nearest", fences),
        step("buffer", "100m"),
        step("range_fan", range="500m", bearing=90, arc=45),
        *(on_areas(kind, *["5m"] * (kind == "simplify")) for kind in ON_AREAS),
        *(on_areas(kind, fences, select="7" if kind in OVERLAYS[2:] else None) for kind in OVERLAYS),
        step("call", url + "/{id}", adds={"owner": "string"}, cache_size=0),
    ]
    return {f"`{kind}`": (kind, add) for kind, add in listed} | {
        "`filter` with `inside()`": step("filter", "inside()", fences=fences),
        "`geofence` with holds, a margin and a dwell": step("geofence", fences, **wary),
        "`geofence` with `cross`": step("geofence", fences, transitions=["enter", "exit", "cross"]),
    }


def rate(frame, add):
    """Return the events that the step takes in a second of its own time, as `stats()` has it."""
    service = gs.Service("steps")
    add(service.input(gs.inputs.Frame(frame), workload.EVENT)).output(gs.outputs.Memory(last=1))
    stats = service.run().loc["step"]
    assert stats["in"] > 0 == stats["rejected"], service.rejects()
    return stats["in"] / stats["seconds"]


def serve_lookups(urls):
    async def answer(request):
        await asyncio.sleep(LOOKUP_SECONDS)
        return web.json_response({"owner": request.path})

    with web_server(answer) as url:
        urls.put(url)
        threading.Event().wait()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="*")
    options = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    urls = context.Queue()
    context.Process(target=serve_lookups, args=[urls], daemon=True).start()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    frame, table = workload.walks(options.events, TRACKS)
    fences = workload.as_geofences(workload.small_fences(1_000, 200, 600))
    fences.current().prepare()
    listed = cases(table, fences, urls.get())
    assert {kind for kind, _ in listed.values()} == set(gs.catalog.type_names("step")) - {"merge"}
    print("| Step | Events a second |\n|---|---|")
    for label, (kind, add) in listed.items():
        if not options.only or kind in options.only:
            events = frame[: len(frame) // SLOWER.get(kind, 200 if kind in ON_AREAS + OVERLAYS else 1)]
            median = np.median([rate(events, add) for _ in range(options.repeats)])
            print(f"| {label} | {float(f'{median:.2g}'):,.0f} |", flush=True)


if __name__ == "__main__":
    main()
