"""Invented and real tracks, and a way to run a step over them in batches of any size."""

import random
from functools import cache

import pandas as pd
import pyproj

import geostreamz as gs
from tests.scenes import FIX, START, at

GEOD = pyproj.Geod(ellps="WGS84")
HOMES = [(-74.0, 40.6), (180.0, -17.0), (0.0, 90.0), (0.0, 0.0), (30.0, -89.999)]


def east(t, metres, id="a", n=0):
    """A position so many metres along the equator."""
    return {"id": id, "t": at(t), "x": None if metres is None else metres / 111_319.4907932736, "y": 0.0, "n": n}


def wandering(seed, count=500, tracks=5):
    """Tracks that lie still, drift, run, jump, repeat, fall silent, lose their position and come late."""
    rng, home = random.Random(seed), HOMES[seed % len(HOMES)]
    ids = [f"t{number}" for number in range(tracks)]
    places, paces, now, records = dict.fromkeys(ids, home), dict.fromkeys(ids, 20), 0, []
    for n in range(count):
        track, now = rng.choice(ids), now + rng.choice([0, 1, 2, 5]) + 200 * (rng.random() < 0.005)
        if rng.random() < 0.04:
            paces[track] = rng.choice([0, 3, 20, 90])
        start = home if rng.random() < 0.03 else places[track]
        x, y = places[track] = GEOD.fwd(*start, rng.uniform(0, 360), paces[track])[:2] if paces[track] else start
        if rng.random() < 0.03:
            x, y = rng.choice([(None, None), (5.0, 5.0), (5.0, 5.0)])
        records.append({"id": track, "t": at(now - 12 * (rng.random() < 0.05)), "x": x, "y": y, "n": n})
    return records


@cache
def week(folder):
    ships = pd.read_csv(folder / "tracks" / "ais_new_york_week.csv.gz", dtype={"MMSI": str})
    times = pd.to_datetime(ships["BaseDateTime"], utc=True)
    frame = pd.DataFrame({"id": ships["MMSI"], "t": times, "x": ships["LON"], "y": ships["LAT"]})
    return frame.sort_values("t", kind="stable").assign(n=range(len(frame))).reset_index(drop=True)


def one_by_one(records, *, with_late=False):
    """Return (n, id, second, clock, x, y) for each record, less those that are late for their track."""
    frame = pd.DataFrame(records)
    frame = frame.assign(second=(frame["t"] - START).dt.total_seconds())
    frame = frame.assign(clock=frame["second"].cummax())
    if not with_late:
        frame = frame[frame["second"] >= frame.groupby("id")["second"].cummax()]
    frame = frame[["n", "id", "second", "clock", "x", "y"]].astype(object)
    return list(zip(*(frame[name].where(frame[name].notna(), None).tolist() for name in frame), strict=True))


def metres(one, other):
    return GEOD.inv(*one, *other)[2]


def fed(build, records, size=None, *, definition=FIX):
    """Return a harness that has had the records, in batches of `size` with a restart after every third."""
    run = gs.testing.Harness(build(gs.testing.source(definition)))
    for number, start in enumerate(range(0, len(records), size or len(records))):
        run.feed(records[start : start + (size or len(records))])
        if number % 3 == 2:
            run.restart()
    return run


def tally(run):
    return run.stats().iloc[-1][["in", "filtered", "late", "rejected", "out"]].tolist()


def columns(rows, *names):
    """Return the rows as tuples, with dates as seconds and None for null."""
    rows = rows[list(names)]
    dates = {name: (rows[name] - START).dt.total_seconds() for name in rows.select_dtypes("datetimetz")}
    rows = rows.assign(**dates).astype(object)
    return list(zip(*(rows[name].where(rows[name].notna(), None).tolist() for name in names), strict=True))
