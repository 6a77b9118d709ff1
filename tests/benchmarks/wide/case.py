"""What a row of the wide benchmark is, and the events that the rows share."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import geostreamz as gs

SIZES = (1, 1_000, 1_000_000)
AIS = gs.Definition(
    "ais",
    fields={"MMSI": "string", "BaseDateTime": "date", "LON": "double", "LAT": "double", "SOG": "double"},
    track_id="MMSI",
    time="BaseDateTime",
    geometry={"x": "LON", "y": "LAT"},
)
DATA = Path(folder) if (folder := os.environ.get("GEOSTREAMZ_TEST_DATA")) else None


@dataclass(frozen=True)
class Case:
    """One job, as geostreamz does it and as a library does the bare minimum of it.

    `prepare` is a generator that takes a number of events, in a new working folder. It yields the two functions to
    time, and may clean up after that. A function that works in another process returns the `CpuSeconds` spent there.
    """

    name: str
    floor: str
    """What the library does."""
    prepare: Callable
    sizes: tuple[int, ...] = SIZES
    reason: str = ""
    """Why it may cost more than five times its floor at its largest size."""


class CpuSeconds(float):
    """The CPU time that a function has measured itself."""


@cache
def _week():
    frame = pd.read_csv(DATA / "tracks/ais_new_york_week.csv.gz" if DATA else gs.sample.AIS, dtype={"MMSI": "string"})
    frame["BaseDateTime"] = pd.to_datetime(frame["BaseDateTime"], utc=True)
    frame = frame.sort_values("BaseDateTime", kind="stable", ignore_index=True)
    moves = frame.groupby("MMSI")[["LON", "LAT", "BaseDateTime"]].diff()
    miles = 60 * np.hypot(moves["LON"] * np.cos(np.radians(frame["LAT"])), moves["LAT"])
    knots = miles / (moves["BaseDateTime"].dt.total_seconds().clip(lower=1) / 3600)
    return frame.assign(SOG=knots.fillna(0).clip(upper=102.2).round(1))[list(AIS.fields)]


@cache
def ships(count):
    """Return so many real AIS reports in time order: a week of New York Harbor, and copies in earlier weeks."""
    week = _week()
    span = (week["BaseDateTime"].iloc[-1] - week["BaseDateTime"].iloc[0]).ceil("1h")
    earlier = reversed(range(-(-count // len(week))))
    parts = [week.assign(BaseDateTime=week["BaseDateTime"] - number * span) for number in earlier]
    return pd.concat(parts, ignore_index=True)[:count]


@cache
def districts():
    """Return New York's council districts, or the sample's zones without the test data. Their index is built."""
    path = DATA / "fences/nyc_council_districts.zip" if DATA else gs.sample.ZONES
    fences = gs.Geofences.read(path, name="CounDist" if DATA else "name")
    fences.current().prepare()
    return fences


def run(source, definition=AIS, steps=lambda flow: flow, output=None):
    """Build a service as a cell would, run it, and hold that it rejected nothing. Return its `stats()`."""
    service = gs.Service("wide")
    steps(service.input(source, definition)).output(output or gs.outputs.Memory())
    stats = service.run()
    assert not stats["rejected"].any(), service.rejects()
    return stats
