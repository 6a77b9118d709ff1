"""The steps other than the geometry ones, with the manual's options and with one-minute timers.

python -m tests.benchmarks.wide.steps [--only TEXT] prints each stateful step's rate on the real week instead, as times
that of a geofence in plain streamz.
"""

import argparse
import asyncio
import logging
import multiprocessing
import threading
from functools import cache

import aiohttp
import numpy as np
import pandas as pd
import shapely
from aiohttp import web
from geopandas import GeoDataFrame

import geostreamz as gs
from geostreamz.geo.geodesy.crs import transform_shapes
from tests.benchmarks.wide.__main__ import cpu_seconds
from tests.benchmarks.wide.case import SIZES, Case, districts, run, ships
from tests.servers import web_server

WEEK = 172_679
"""The events of the real week."""
TIME = "BaseDateTime"
_METRES_IN_A_DEGREE = 111_195


def by_track(frame):
    return frame.groupby("MMSI", sort=False)


def moves(frame):
    """Return the metres and the seconds from each track's position before."""
    legs = by_track(frame)[["LON", "LAT", TIME]].diff()
    metres = _METRES_IN_A_DEGREE * np.hypot(legs["LON"] * np.cos(np.radians(frame["LAT"])), legs["LAT"])
    return metres, legs[TIME].dt.total_seconds()


def changes(frame, values):
    return frame[values != values.groupby(frame["MMSI"], sort=False).shift()]


def tagged(frame):
    fences, rows = shapely.STRtree(shapely.points(frame["LON"], frame["LAT"])).query(fence_shapes(), "intersects")
    return pd.Series(fences, rows).groupby(level=0).first().reindex(frame.index, fill_value=-1)


def fence_shapes():
    fences = districts().current()
    return transform_shapes(fences.shapes, fences.crs, "EPSG:4326")


def windows(length, *key):
    return lambda frame: frame.groupby([*key, frame[TIME].dt.floor(length)])["SOG"].agg(["size", "mean", "max"])


def zone_windows(frame):
    groups = frame.groupby([tagged(frame), frame[TIME].dt.floor("10min")])
    return groups.agg(ships=("MMSI", "nunique"), knots=("SOG", "mean"))


def near_pairs(frame):
    """Find the positions within 200 m and ten minutes of each other."""
    x, y = frame["LON"] * 0.76, frame["LAT"]
    for rows in frame.groupby(frame[TIME].dt.floor("10min")).indices.values():
        points = shapely.points(x.values[rows], y.values[rows])
        shapely.STRtree(points).query(points, "dwithin", 200 / _METRES_IN_A_DEGREE)


def owners(frame):
    ids = frame["MMSI"].drop_duplicates()
    return pd.DataFrame({"MMSI": ids, "owner": "owner " + ids})


@cache
def limited_fences():
    """Return the districts with heights and with hours, ten circles for each ship, and some ships' paths as lanes."""
    frame, week = districts().to_geopandas(), ships(WEEK)
    turns = np.arange(len(frame)) % 3
    places = by_track(week).sample(10, replace=True, random_state=0).reset_index(drop=True)
    circles = shapely.buffer(shapely.points(places[["LON", "LAT"]]), 0.003)
    paths = [own[["LON", "LAT"]][:200] for _, own in by_track(week) if own["SOG"][:200].mean() > 5 and len(own) > 9]
    found = {
        "volumes": frame.assign(floor=np.take(["", "1m", "5m"], turns), ceiling="15m"),
        "part_time": frame.assign(
            hours=np.take(["Mo-Fr 08:00-18:00", "22:00-06:00", ""], turns), timezone="US/Eastern"
        ),
        "own": GeoDataFrame({"name": places.index, "ship": places["MMSI"]}, geometry=circles, crs=4326),
        "lanes": GeoDataFrame(
            {"name": range(len(paths[:10])), "limit": 9}, geometry=[*map(shapely.LineString, paths[:10])], crs=4326
        ),
    }
    return {name: gs.Geofences(own, name="name") for name, own in found.items()}


_FLOORS = {
    "pandas: a mask": lambda frame: frame[frame["SOG"] > 5],
    "pandas: a new column": lambda frame: frame.assign(kmh=frame["SOG"] * 1.852),
    "pandas: a copy": lambda frame: frame.copy(),
    "pandas: merge": lambda frame: frame.merge(owners(frame), on="MMSI", how="left"),
    "shapely: STRtree": tagged,
    "shapely: STRtree; pandas: shift by track": lambda frame: changes(frame, tagged(frame)),
    "shapely: STRtree; pandas: groupby": zone_windows,
    "shapely: STRtree for each ten minutes": near_pairs,
    "pandas: shift by track": lambda frame: changes(frame, frame["SOG"] > 20),
    "pandas: diff by track": moves,
    "pandas: sort_values": lambda frame: frame.sort_values(TIME, kind="stable"),
    "pandas: drop_duplicates": lambda frame: frame.drop_duplicates(),
    "pandas: first of each minute": lambda frame: frame.groupby(["MMSI", frame[TIME].dt.floor("1min")]).head(1),
    "pandas: merge_asof": lambda frame: pd.merge_asof(frame, frame[frame["SOG"] > 10], on=TIME, by="MMSI"),
    "pandas: groupby track and minute": windows("1min", "MMSI"),
    "pandas: groupby minute": windows("1min"),
    "pandas: rolling by track": lambda frame: by_track(frame).rolling("10min", on=TIME)["SOG"].mean(),
}
MASK, COLUMN, COPY, MERGE, TREE, VISITS, ZONES, PAIRS, SHIFT, DIFF, SORT, DUPLICATES, FIRST, AS_OF, *_LAST = _FLOORS
KEYED, MINUTES, ROLLING = _LAST

_INPUT = "Most of it is the input, which checks, types and stamps the rows. pandas does none of that."
_REASONS = {
    **dict.fromkeys((MASK, COLUMN, COPY), _INPUT),
    SORT: "The rows are in order already, so pandas only copies them. The input checks, types and stamps them.",
    SHIFT: "It also keeps holds and expiry, and makes a row of 17 new fields for each change.",
    DIFF: "pandas only subtracts. The step measures on the ellipsoid or runs timers, and makes its rows.",
    DUPLICATES: "Each row's fields become one text, which is kept until it expires.",
    AS_OF: "It puts two flows in one order, gives rows for either, and keeps each key's newest rows.",
    **dict.fromkeys((KEYED, MINUTES), "A week has 10,000 windows, each scheduled in Python and kept for revisions."),
}

# Each is its own name in the table, so that what is shown is what was run.
STATELESS = {
    'filter("SOG > 5")': MASK,
    'filter("inside()", fences=zones)': TREE,
    'choice({"slow": "SOG < 5", "fast": "SOG > 15"})': MASK,
    'calculate({"kmh": "SOG * 1.852"})': COLUMN,
    'map_fields({"ship": "MMSI", "kmh": "SOG * 1.852"})': COLUMN,
    'apply(lambda frame: frame["SOG"] * 1.852, adds={"kmh": "double"})': COLUMN,
    'select(["MMSI", "SOG"])': COPY,
    'drop("SOG")': COPY,
    'merge(ships.filter("SOG > 5"))': SORT,
    'enrich(owners, key="MMSI")': MERGE,
    'with_roles(z="SOG")': COPY,
    "geotag(zones)": TREE,
    'geotag(zones, into="zone", choose="smallest")': TREE,
    'geotag(zones, into="zone").explode("zone")': TREE,
}
STATEFUL = {
    "geofence(zones)": VISITS,
    'geofence(zones, dwell="10min", enter_hold="1min", exit_margin="25m", expire_after="30min")': VISITS,
    'geofence(zones, dwell="1min", enter_hold="1min", exit_hold="1min", expire_after="1min")': VISITS,
    'geofence(zones, transitions="cross")': VISITS,
    'filter("enter()", fences=zones)': VISITS,
    'incident("SOG > 20", close="SOG < 18", ongoing=False)': SHIFT,
    'incident("SOG > 5", open_hold="1min", close_hold="1min", expire_after="1min")': SHIFT,
    'incident("enter()", close="exit()", fences=zones)': VISITS,
    'incident("enter()", close="exit()", fences=zones, expire_after="1min")': VISITS,
    'incident("outside() and SOG < 1", fences=zones, open_hold="10min", close_hold="2min")': VISITS,
    'track_gap("10min")': DIFF,
    'track_gap("1min")': DIFF,
    'track_gap("1min", mode="continuous", expire_after="10min")': DIFF,
    "motion()": DIFF,
    'motion(expire_after="1min")': DIFF,
    'idle(after="15min", tolerance="200m")': DIFF,
    'idle(after="1min", expire_after="1min")': DIFF,
    'clean_tracks(max_speed="50kn")': DIFF,
    'clean_tracks(max_speed="50kn", expire_after="1min")': DIFF,
    "trips()": DIFF,
    'trips(stop_after="1min", gap="1min", when="SOG > 1", stats={"top": "max(SOG)"})': DIFF,
    "eta(zones)": VISITS,
    "eta(harbor)": VISITS,
    'proximity("200m", predict="10min")': PAIRS,
    'reorder("1min")': SORT,
    "deduplicate()": DUPLICATES,
    'deduplicate(["MMSI", "SOG"], within="1h")': DUPLICATES,
    'deduplicate(within="1min")': DUPLICATES,
    'throttle("5min")': FIRST,
    'throttle("1min", expire_after="1min")': FIRST,
    'proximity("200m", margin="50m")': PAIRS,
    'proximity("200m", max_age="1min", expire_after="1min")': PAIRS,
    'join(ships.filter("SOG > 10"), prefix="fast_", trigger="left")': AS_OF,
    'join(ships.filter("SOG > 10"), prefix="fast_", max_age="1min", expire_after="1min")': AS_OF,
    'window("1min", key="MMSI")': KEYED,
    'window("1min", stats={"mean": "mean(SOG)", "top": "max(SOG)"})': MINUTES,
    'window("10min", every="1min", key="MMSI", stats={"mean": "mean(SOG)"})': KEYED,
    'geotag(zones, into="zone").explode("zone")'
    '.window("10min", key="zone", stats={"ships": "distinct(MMSI)", "knots": "mean(SOG)"})': ZONES,
    'with_roles(z="SOG", unit="m").geofence(volumes)': VISITS,
    "geofence(part_time)": VISITS,
    'geofence(own, match={"ship": "MMSI"})': VISITS,
    'geofence(lanes, within="200m", attributes="limit")': VISITS,
    'nearest(lanes, within="200m", attributes="limit")': TREE,
    f"filter(\"in_hours({TIME}, 'Mo-Fr 08:00-18:00', 'America/New_York')\")": MASK,
    'window("1d", key="MMSI", timezone="America/New_York")': KEYED,
    'window(gap="10min", stats={"range": "max(SOG) - min(SOG)"})': KEYED,
    'window("1h", key="MMSI", stats={"mid": "median(SOG)", "high": "percentile(SOG, 95)"})': KEYED,
    'window("1h", key="MMSI", stats={"rise": "last(SOG) - first(SOG)", "path": "line(GEOMETRY)"})': KEYED,
    'window("10min", present=True, expire_after="1h", stats={"mean": "mean(SOG)"})': KEYED,
    """calculate({"mean": "rolling_mean(SOG, '10min')", "top": "rolling_max(SOG, 20)"})""": ROLLING,
    'calculate({"before": "previous(SOG, 3)", "total": "running_sum(SOG)"})': ROLLING,
    'join(ships.filter("SOG > 10"), key=["MMSI", "SOG"], prefix="fast_", trigger="left")': AS_OF,
    'calculate({"cell": "h3(GEOMETRY, 8)"})': COLUMN,
    'calculate({"cell": "geohash(GEOMETRY, 6)"})': COLUMN,
    """calculate({"cell": "square(GEOMETRY, '500m')"})""": COLUMN,
    'calculate({"cell": "h3(GEOMETRY, 8)"}).window("1h", key="cell")': KEYED,
    """calculate({"knots": "format_number(SOG, '.1f')", "at": "format_date(TIME_START, '%R', 'EST')"})""": COLUMN,
}


def job(text, frame, **names):
    """Return a function that runs a service in which `frame` goes through the steps of `text`."""
    names |= {"zones": districts(), "harbor": gs.Geofences.read(gs.sample.ZONES), "owners": owners(frame)}
    names |= limited_fences()
    steps = eval(f"lambda ships: ships.{text}", names)
    return lambda: run(gs.inputs.Frame(frame), steps=steps, output=gs.outputs.Memory(last=1))


def step_case(text, floor):
    def prepare(count):
        frame = ships(count)
        yield job(text, frame), lambda: _FLOORS[floor](frame)

    sizes = (*SIZES[:-1], WEEK) if floor.startswith("shapely") else SIZES
    return Case(f"`{text}`", floor, prepare, sizes, _REASONS.get(floor, ""))


def serve_lookups(urls):
    async def answer(request):
        return web.json_response({"owner": request.path})

    with web_server(answer) as url:
        urls.put(url)
        threading.Event().wait()


def calls(count):
    async def ask_all():
        async with aiohttp.ClientSession() as session:
            for ship in frame["MMSI"].unique():
                async with session.get(f"{url}/{ship}") as response:
                    answers[ship] = (await response.json())["owner"]
        return frame.assign(owner=frame["MMSI"].map(answers))

    context = multiprocessing.get_context("spawn")
    urls, frame, answers = context.Queue(), ships(count), {}
    server = context.Process(target=serve_lookups, args=[urls], daemon=True)
    server.start()
    try:
        url = urls.get()
        yield (
            job('call(url + "/{MMSI}", adds={"owner": "string"}, cache_age="30d")', frame, url=url),
            lambda: asyncio.run(ask_all()),
        )
    finally:
        server.terminate()


CASES = [
    *(step_case(text, floor) for text, floor in (STATELESS | STATEFUL).items()),
    Case("`call`, once for each ship", "aiohttp; pandas: map", calls, (1, 1_000, 20_000)),
]


def plain_streamz(frame):
    """Return a function that gives the enters and exits of `frame`, one event at a time."""
    import streamz

    records, tree = frame.to_dict("records"), shapely.STRtree(fence_shapes())

    def follow():
        inside = {}

        def cross(event):
            now = set(tree.query(shapely.Point(event["LON"], event["LAT"]), "intersects").tolist())
            before, inside[event["MMSI"]] = inside.get(event["MMSI"], set()), now
            return [{**event, "fence": fence, "enters": fence in now} for fence in before ^ now]

        source = streamz.Stream()
        transitions = source.map(cross).flatten().sink_to_list()
        for record in records:
            source.emit(record)
        return transitions

    return follow


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="Run only the steps whose texts hold this.")
    parser.add_argument("--repeats", type=int, default=3)
    options, frame = parser.parse_args(), ships(WEEK)
    logging.disable(logging.WARNING)
    plain = cpu_seconds(plain_streamz(frame))
    print(f"Plain streamz's geofence takes {len(frame) / plain:,.0f} events a second.\n")
    print("| Step | Events a second | Times plain streamz |\n|---|---|---|")
    jobs = {text: job(text, frame) for text in STATEFUL if options.only in text}
    seconds = {text: min(cpu_seconds(work) for _ in range(options.repeats)) for text, work in jobs.items()}
    for text in sorted(seconds, key=seconds.get, reverse=True):
        print(f"| `{text}` | {len(frame) / seconds[text]:,.0f} | {plain / seconds[text]:.1f} |")


if __name__ == "__main__":
    main()
