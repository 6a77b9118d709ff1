"""Small invented tracks and fences, and ways to run them."""

import threading
import time

import pandas as pd
import shapely
import streamz

import geostreamz as gs

START = pd.Timestamp("2024-01-01", tz="UTC")
FIX = gs.Definition(
    "fix",
    fields={"id": "string", "t": "date", "x": "double", "y": "double", "n": "long"},
    track_id="id",
    time="t",
    geometry={"x": "x", "y": "y"},
)
INSIDE, OUTSIDE = 0.5, 9.0


def at(seconds):
    return START + pd.Timedelta(seconds=seconds)


def seconds(times):
    return (pd.DatetimeIndex(times, tz="UTC") - START).total_seconds().tolist()


def fix(t, x=INSIDE, id="a", y=0.5, n=0):
    return {"id": id, "t": at(t), "x": x, "y": y, "n": n}


def boxes(**lefts):
    """Fences one degree square, side by side along the equator."""
    return gs.Geofences({name: shapely.box(left, 0, left + 1, 1) for name, left in lefts.items()})


def story(transitions):
    """Return (second, track, transition, fence, cause) for each row."""
    columns = (transitions[name] for name in ("id", "transition", "fence", "cause"))
    return list(zip(seconds(transitions["t"]), *columns, strict=True))


def real_week(real_data):
    """A week of ships in New York as events of FIX, in time order. `n` is each one's place in that order."""
    ships = pd.read_csv(real_data / "tracks" / "ais_new_york_week.csv.gz", dtype={"MMSI": str})
    ships = ships.sort_values("BaseDateTime", kind="stable", ignore_index=True)
    times = pd.to_datetime(ships["BaseDateTime"], utc=True)
    return pd.DataFrame({"id": ships["MMSI"], "t": times, "x": ships["LON"], "y": ships["LAT"], "n": ships.index})


def stored(service, records, definition=FIX, name=None, **options):
    return service.input(gs.inputs.Frame(pd.DataFrame(records), **options), definition, name=name)


def live(service, definition=FIX, name=None):
    stream = streamz.Stream()
    return stream, service.input(gs.inputs.Streamz(stream), definition, name=name)


def result(flow):
    memory = flow.output(gs.outputs.Memory())
    flow.service.run()
    return memory.to_pandas()


def counts(service, name):
    return service.stats().loc[name, ["in", "accepted", "filtered", "late", "rejected", "out"]].tolist()


def until(condition, timeout=30):
    """Wait until `condition` gives something true, and return that."""
    deadline, poll = time.monotonic() + timeout, threading.Event()
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        poll.wait(0.005)
    return value
