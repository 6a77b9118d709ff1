import json
from datetime import UTC, datetime

import pytest

import geostreamz as gs
from geostreamz.formats import Gbfs, GbfsStations

NOON = datetime(2020, 1, 1, 12, tzinfo=UTC)


def feed(time=1577880000, **lists):
    return json.dumps({"data": lists, "last_updated": time, "ttl": 0})


@pytest.mark.parametrize(
    "text",
    [
        feed(bikes=[{"bike_id": 7, "lat": "52.5", "lon": "4.5", "is_reserved": 1}]),
        feed(bikes=[{"bike_id": "7", "lat": 52.5, "lon": 4.5, "is_reserved": True, "last_reported": 1577870000}]),
        feed("2020-01-01T13:00:00+01:00", vehicles=[{"vehicle_id": "7", "lat": 52.5, "lon": 4.5, "is_reserved": True}]),
    ],
)
def test_vehicles_of_each_version(saved, read, sent, text):
    path = saved(text, "status.json")
    for result in (
        read(path, gs.Definition.infer(path, format="gbfs"), Gbfs()),
        sent("gbfs", [text], Gbfs().definition),
    ):
        assert [(row["vehicle_id"], row["time"], row["lon"], row["is_reserved"]) for row in result.rows] == [
            ("7", NOON, 4.5, True)
        ]


def test_stations(sent):
    place = {"station_id": "a", "name": [{"text": "Dam", "language": "nl"}], "lat": 52.5, "lon": 4.5}
    messages = [
        feed(stations=[place, {"name": "none"}]),
        feed(stations=[{"station_id": "a", "num_bikes_available": 3}]),
    ]
    result = sent("gbfs_stations", [*messages, feed(stations=None), feed(bikes=[])], GbfsStations().definition)
    assert [(row["name"], row["lon"], row["num_vehicles_available"]) for row in result.rows] == [
        ("Dam", 4.5, None),
        (None, None, 3),
    ]
    assert result.reasons == ["the record has no 'station_id'.", "the message has no list under 'data.stations'."]
