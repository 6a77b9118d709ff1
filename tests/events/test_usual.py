"""A few records are typed in Python, and many by Arrow. The two must agree."""

import random
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

import geostreamz as gs
from geostreamz.events.convert.usual import MOST_ROWS, usual_rows
from geostreamz.formats.decode.records import parse_records

FIELDS = [
    *map(gs.Field, ["string", "boolean", "short", "integer", "long", "float", "double", "date", "geometry"]),
    *(gs.Field(kind, nulls=[511, "n/a", 0, -1.5]) for kind in ["string", "short", "float", "double", "date"]),
    gs.Field("double", decimal=",", thousands="."),
    gs.Field("long", leading_zeros=False),
    gs.Field("double", many=True),
    gs.Field("date", timezone="America/New_York"),
    gs.Field("date", format="%Y-%d-%m %H:%M:%S"),
    gs.Field("date", unit="ms"),
    gs.Field("date", unit="s"),
]
NUMBERS = [0, -0.0, 0.0, 1, -1.5, 511, 511.0, 0.1, 32767, 32768, -32768, 2**31, 10**11, 10**11 - 1, 10**15, 2**53 + 1]
TEXTS = [
    "",
    " ",
    " 1",
    "007",
    "-0",
    "1.",
    "1e3",
    "1.500",
    "nan",
    "n/a",
    "true",
    "\ud800",
    "١٢",
    "5.00000000000000000001",
]
TIMES = [
    "2020-02-30T00:00:00",
    "2020-06-30T24:00:00",
    "2020-06-30T23:59:60Z",
    "2020-06-30T01:00:00+24:00",
    "2020-06-30",
]
OTHERS = [None, True, np.nan, np.inf, 1e300, 2**70, np.float64(2), pd.NaT, pd.NA, [1.0], b"x", pd.Timestamp(1_001)]


def some_values(chance):
    when = datetime(2020, 11, 1) + timedelta(microseconds=chance.randrange(10**11))
    zones = [None, UTC, timezone(timedelta(hours=-9, minutes=-30)), ZoneInfo("America/New_York")]
    times = [when.replace(tzinfo=zone, fold=fold) for zone in zones for fold in (0, 1)]
    numbers = [chance.uniform(-1, 1) * 10**power for power in range(15)] + [chance.randrange(10**13)]
    spelt = [time.isoformat(chance.choice("T "), chance.choice(["seconds", "milliseconds", "auto"])) for time in times]
    return [*times, *map(pd.Timestamp, times), *spelt, spelt[0] + "Z", *numbers, *map(str, numbers)]


@pytest.mark.parametrize("field", FIELDS, ids=repr)
def test_a_record_alone_is_typed_as_it_is_among_many(field):
    definition, chance = gs.Definition(fields={"value": field}), random.Random(5)
    values = [*NUMBERS, *map(str, NUMBERS), *TEXTS, *TIMES, *OTHERS, *some_values(chance), *some_values(chance)]
    usual = [value for value in values if usual_rows({"value": [value]}, 1, definition) is not None]
    assert len(usual) >= 2
    many = parse_records([{"value": value} for value in usual + [None] * MOST_ROWS], definition)
    assert not many.refused
    for value, among_many in zip(usual, many.data["value"].to_pylist(), strict=False):
        alone = parse_records([{"value": value}], definition).data["value"].to_pylist()
        assert repr(alone) == repr([among_many]), value


def test_the_reports_of_ships_are_usual_as_numbers_and_as_text():
    definition = gs.Definition.infer(gs.sample.AIS, track_id="MMSI", time="BaseDateTime", x="LON", y="LAT")
    for frame in pd.read_csv(gs.sample.AIS, nrows=9), pd.read_csv(gs.sample.AIS, nrows=9, dtype=str, na_filter=False):
        assert usual_rows(frame.to_dict("list"), 9, definition).num_rows == 9


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:4807", "EPSG:3857"])
def test_a_record_alone_is_refused_for_its_time_or_its_place_as_it_is_among_many(crs):
    fields = {"t": "date", "x": "float", "y": "double"}
    definition = gs.Definition(fields=fields, time="t", geometry={"x": "x", "y": "y", "crs": crs})
    odd = [{"t": time} for time in (None, "", 999, 1000, 1001, pd.Timestamp(1001, unit="s"))]
    odd += [
        {axis: sign * value} for axis in "xy" for sign in (1, -1) for value in (90, 90.1, 101, 179.99999999, 181, 201)
    ]
    for record in ({"t": 5, "x": 1, "y": 1} | change for change in odd):
        alone, many = (parse_records([record] * count, definition, latest=10**9) for count in (1, MOST_ROWS + 1))
        assert (alone.data, alone.refused[:1]) == (many.data[:1], many.refused[:1])
