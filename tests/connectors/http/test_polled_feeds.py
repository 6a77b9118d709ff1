"""Polls of feeds whose format finds the records."""

import itertools
import json

import pytest
from aiohttp import web

import geostreamz as gs
from tests.connectors.wires import listening
from tests.scenes import until
from tests.servers import web_server


def polled(service, answers, definition=None, **options):
    """Serve the answers in turn, and return the rows."""
    asked = []

    async def answer(request):
        asked.append(request)
        return web.Response(text=answers[min(len(asked), len(answers)) - 1])

    with web_server(answer) as url:
        memory = listening(service, gs.inputs.Poll(url, every="10ms", **options), definition)
        until(lambda: len(asked) > len(answers) + 1)
        service.stop()
    assert service.rejects().empty
    return memory.to_pandas()


def test_a_snapshot_of_gbfs_gives_only_what_has_changed(service):
    def feed(seconds, **places):
        bikes = [{"bike_id": name, "lat": 52, "lon": lon} for name, lon in places.items()]
        return json.dumps({"last_updated": 1577880000 + seconds, "data": {"bikes": bikes}})

    answers = [feed(0, a=4, b=5), feed(1, a=4, b=5), feed(2, a=4, b=6), feed(3, b=6), feed(4)]
    rows = polled(service, answers, format="gbfs", snapshot=True, key="vehicle_id")
    assert rows[["vehicle_id", "change", "lon"]].to_numpy().tolist() == [
        ["a", "added", 4],
        ["b", "added", 5],
        ["b", "changed", 6],
        ["a", "removed", 4],
        ["b", "removed", 6],
    ]
    assert rows["time"].dt.second.tolist()[:3] == [0, 0, 2]


def test_aircraft_come_once_for_each_position(service):
    answers = [
        json.dumps({"now": 1577880000 + now, "aircraft": [{"hex": "a", "lat": 52, "lon": lon, "seen_pos": age}]})
        for now, lon, age in [(1, 4, 1), (2, 4, 2.1), (3, 5, 0)]
    ]
    rows = polled(service, answers, format="aircraft_json", key=["hex", "lon", "lat"])
    assert list(zip(rows["time"].dt.second, rows["lon"], strict=True)) == [(0, 4), (3, 5)]


@pytest.mark.parametrize("header", ['copyright="a"', 'count="0"'])
def test_an_xml_feed_that_is_sometimes_empty(service, header):
    ticks = itertools.count()

    def feed(names):
        buses = "".join(f'<bus id="{name}" x="1" y="2"/>' for name in names)
        return f'<body {header}>{buses}<lastTime time="{next(ticks)}"/></body>'

    definition = gs.Definition(fields={"id": "string", "x": "double", "y": "double"})
    rows = polled(service, list(map(feed, ["", "ab", "b", ""])), definition, format="xml", snapshot=True, key="id")
    assert rows[["id", "change"]].to_numpy().tolist() == [
        ["a", "added"],
        ["b", "added"],
        ["a", "removed"],
        ["b", "removed"],
    ]


def test_an_alert_comes_once(service):
    def alert(name):
        area = "<info><area><circle>50,10 1</circle></area></info>"
        update = "<msgType>Update</msgType><references>office,0,2019-01-01T00:00:00+00:00</references>"
        return f"<alert><identifier>{name}</identifier><sent>2020-01-01T00:00:00Z</sent>{update}{area}</alert>"

    answers = ["<alerts/>", alert("a"), f"<alerts>{alert('a')}{alert('b')}</alerts>", alert("b")]
    rows = polled(service, answers, format="cap", snapshot=True, key="identifier")
    assert [(row.identifier, row.change, list(row.supersedes)) for row in rows.itertuples()] == [
        ("a", "added", ["0"]),
        ("b", "added", ["0"]),
        ("a", "removed", ["0"]),
    ]
