"""The steps for streets and timetables: how right they are, how fast, and how much memory a large network takes.

python -m tests.benchmarks.movement [accuracy] [snap] [along] [memory]
"""

import logging
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyproj
import shapely

import geostreamz as gs
from tests.benchmarks.wide.__main__ import cpu_seconds
from tests.benchmarks.wide.case import DATA, run, ships
from tests.benchmarks.wide.steps import WEEK, plain_streamz
from tests.scenes import FIX
from tests.steps.routes.wmata import BUS, scores, wmata
from tests.steps.streets.drives import Town, noisy, route_error, seattle, snapped

_FIRST_ANSWER = """
import time, geostreamz as gs
began = time.perf_counter()
source = gs.testing.source(gs.Definition(fields={{"id": "string", "t": "date", "x": "double", "y": "double"}},
    track_id="id", time="t", geometry={{"x": "x", "y": "y"}}))
harness = gs.testing.Harness(source.snap(gs.Network.read({path!r})))
harness.feed({{"id": "a", "t": "2009-01-17T20:27:37Z", "x": -122.10708, "y": 47.66748}})
harness.finish()
assert harness.rows()["edge_id"].notna().all()
print(time.perf_counter() - began)
"""
_MEMORY = """
import resource, time, numpy as np, pandas as pd, psutil, geostreamz as gs
from tests.scenes import FIX, START
def megabytes(): return psutil.Process().memory_info().rss // 10**6
before, began, network = megabytes(), time.perf_counter(), gs.Network.read({path!r})
seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000
print(f"Read in {{seconds:.0f}} s, with {{peak - before}} MB at the most.")
service, rng = gs.Service("large"), np.random.default_rng(0)
service.input(gs.inputs.Push(), FIX, name="feed").snap(network)["edges"].output(gs.outputs.Memory(last=1))
service.start()
places, ids = rng.integers(0, 700, (10_000, 2)), np.arange(10_000).astype(str)
for turn in range(400):
    steps = rng.permuted(np.tile([1, 0], (10_000, 1)), axis=1) * rng.choice([-1, 1], (10_000, 1))
    places = np.clip(places + steps, 0, 707)
    x, y = (places + rng.normal(0, 0.04, places.shape)).T * 0.001
    service.push("feed", pd.DataFrame(dict(id=ids, t=START + pd.Timedelta(seconds=10 * turn), x=x, y=y, n=0)))
    service.flush()
    if turn in (99, 399):
        print(f"After {{(turn + 1) * 10_000:,}} positions of 10,000 vehicles: {{megabytes() - before}} MB.")
service.stop()
"""


def python(code):
    return subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.strip()


def accuracy():
    network, fixes, truth, lengths = seattle(DATA)

    def errors(drives):
        found = np.array([route_error(truth, snapped(network, own).rows("edges"), lengths) for own in drives])
        return f"{found[0]:.2%} first, {found.mean():.2%} mean, {found.max():.2%} worst, {(found > 0.02).sum()} over 2%"

    for every in (1, 10, 30):
        print(f"Seattle, every {every} s from each second:", errors(fixes[first::every] for first in range(every)))
    print("With 15 m of noise, 100 times:", errors(noisy(fixes[::10], 15, seed) for seed in range(1_000, 1_100)))
    network = gs.Network.read(gs.sample.STREETS)
    town = Town(network)
    fixes, truth = town.fleet(60, seed=100)
    for every, metres in ((1, 4), (10, 4), (30, 4), (10, 15)):
        edges = snapped(network, noisy(fixes[fixes["n"] % every == 0], metres)).rows("edges")
        print(f"Helsinki, every {every} s with {metres} m: {route_error(truth, edges, town.lengths):.1%}.")
    agreement, ours, plain = scores(*wmata(DATA))
    print(f"WMATA: the next stop agrees for {agreement:.1%}. Of {len(ours):,} estimates, the error of")
    for name, own in (("ours", ours), ("the timetable plus the delay", plain)):
        print(f"  {name} is {own.mean():.0f} s on average, with a median of {own.median():.0f} s.")


def fastmm_matcher(network, plane, folder):
    """Return fastmm's network, which must be kept, and its matcher. It needs an edge for each way of a street."""
    import fastmm

    graph, roads, nodes = network.graph(), fastmm.Network(), {}
    shapes = shapely.transform(shapely.from_wkb(graph.shapes.to_numpy(zero_copy_only=False)), plane, interleaved=False)
    for number, (shape, two_way) in enumerate(zip(shapes, graph.attributes["Two Way"].to_pylist(), strict=True)):
        for way in (1, -1)[: 1 + two_way]:
            places = list(shape.coords)[::way]
            source, target = (nodes.setdefault(places[end], len(nodes)) for end in (0, -1))
            roads.add_edge(2 * number + (way < 0), source=source, target=target, geom=places)
    roads.finalize()
    return roads, fastmm.FastMapMatch(
        roads, fastmm.TransitionMode.SHORTEST, max_distance_between_candidates=2000.0, cache_dir=Path(folder)
    )


def snap():
    import fastmm

    network, drive, *_ = seattle(DATA)
    print(
        f"The first answer comes {float(python(_FIRST_ANSWER.format(path=str(network.path)))):.1f} s after the import."
    )
    plane = pyproj.Proj("EPSG:32610")
    with tempfile.TemporaryDirectory() as folder:
        began, (_roads, matcher) = time.perf_counter(), fastmm_matcher(network, plane, folder)
        print(f"fastmm takes {time.perf_counter() - began:.0f} s to prepare, which is not counted.")
        for every in (1, 10, 30):
            tracks = [noisy(drive[n % every :: every], 2, n).assign(id=str(n)) for n in range(30 * every)]
            fixes = pd.concat(tracks).sort_values("t", kind="stable")
            ready = [
                fastmm.Trajectory.from_xy_tuples(list(zip(*plane(own["x"], own["y"]), strict=True))) for own in tracks
            ]

            def ours(fixes=fixes):
                run(gs.inputs.Frame(fixes), FIX, lambda flow: flow.snap(network)["edges"], gs.outputs.Memory(last=1))

            def theirs(ready=ready):
                for track in ready:
                    assert matcher.match(
                        track, max_candidates=8, candidate_search_radius=50, gps_error=50
                    ).subtrajectories

            own, other = np.min([[cpu_seconds(ours), cpu_seconds(theirs)] for _ in range(5)], axis=0)
            rates = f"{len(fixes) / own:,.0f} a second; fastmm {len(fixes) / other:,.0f}"
            print(f"{len(tracks)} tracks, every {every} s: {rates}; {other / own:.1f} times.")


def along():
    plain, (timetable, day) = WEEK / cpu_seconds(plain_streamz(ships(WEEK))), wmata(DATA)
    buses = pd.concat([day.assign(t=day["t"] + pd.Timedelta(days=number)) for number in range(10)])
    by_shape = buses.assign(trip_id=buses["trip_id"].map(timetable.trips.set_index("trip_id")["shape_id"]))
    for name, fixes, steps in (
        ("along(lines)", by_shape, lambda flow: flow.along(timetable.lines, key="trip_id")),
        ("along(timetable)", buses, lambda flow: flow.along(timetable)),
        ('along(timetable, predict="15min")', buses, lambda flow: flow.along(timetable, predict="15min")),
    ):
        job = partial(run, gs.inputs.Frame(fixes), BUS, steps, gs.outputs.Memory(last=1))
        rate = len(fixes) / min(cpu_seconds(job) for _ in range(5))
        print(f"{name}: {rate:,.0f} a second, {rate / plain:.0f} times plain streamz's geofence.")


def memory():
    import geopandas as gpd

    corners = np.mgrid[:708, :708].reshape(2, -1).T
    ends = np.concatenate([np.stack([corners, corners + step], axis=1) for step in ((1, 0), (0, 1))])[:1_000_000]
    with tempfile.TemporaryDirectory() as folder:
        gpd.GeoDataFrame(geometry=shapely.linestrings(ends * 0.001), crs=4326).to_file(
            path := f"{folder}/grid.fgb", SPATIAL_INDEX="NO"
        )
        print(python(_MEMORY.format(path=path)))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for part in (accuracy, snap, along, memory):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
