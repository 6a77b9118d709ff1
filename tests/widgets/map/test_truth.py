"""The map shows what the service knows, counts what it hides, and answers for a fence or a track."""

import socket

import pandas as pd
import pytest

import geostreamz as gs
import geostreamz_widgets as gw
from geostreamz_widgets.map.colors import Colors
from geostreamz_widgets.shared import timer
from tests.scenes import FIX, OUTSIDE, boxes, fix, stored, until
from tests.servers import free_port
from tests.widgets.map.test_positions import classes
from tests.widgets.parts import canvas_of, data_of, opened_card


@pytest.fixture
def mapped(monkeypatch, folder):
    monkeypatch.setattr(timer, "add", lambda callback: None)
    made = []
    yield lambda *given, kind=gw.LiveMap, **options: made.append(kind(*given, **options)) or made[-1]
    for widget in made:
        widget.close()


def tracks(live_map):
    return sorted(track for points in data_of(live_map).points() for track in points.events["id"].to_pylist())


def legend(live_map):
    (layer,) = canvas_of(live_map).snapshot().content["layers"]
    return sum(count for _, count in layer["groups"]), layer["hidden"]


def port(name, where="n >= 0", **options):
    service = gs.Service(name, **options)
    some = service.input(gs.inputs.Push(), FIX, name="feed").filter(where, name="some")
    some.geofence(boxes(A=0, B=2), name="zones").output(gs.outputs.Memory(last=9), name="visits")
    some.incident("n > 5", label="fast", name="alerts").output(gs.outputs.Memory(last=9), name="alerted")
    return service


def test_tracks_that_a_tightened_filter_excludes_go(service, mapped):
    first = port(service.name)
    maps = [mapped(first), mapped(first["some"])]
    first.start()
    first.push("feed", [fix(0, id="slow", n=1), fix(0, id="quick", n=3)])
    first.flush()
    assert [tracks(live_map) for live_map in maps] == [["quick", "slow"]] * 2
    port(service.name, "n > 2").start()
    assert [tracks(live_map) for live_map in maps] == [["quick"]] * 2
    assert canvas_of(maps[0]).snapshot().buffers[0] == bytes([1, 0, 0, 0, 0, 0, 0, 0])


def test_a_finite_run_is_shown_whole_and_hidden_events_are_counted(service, mapped):
    days = [fix(86_400 * n, id=str(n), x=None if n == 4 else 0.5) for n in range(5)]
    tracked, untracked = stored(service, days, name="a"), stored(service, days, FIX.copy(track_id=None), name="b")
    maps = [mapped(tracked), mapped(tracked, forget_after="36h"), mapped(untracked, last=3)]
    service.run()
    assert list(map(legend, maps)) == [
        (4, ["1 with no position"]),
        (1, ["3 gone after 36h", "1 with no position"]),
        (3, ["1 older not shown", "1 with no position"]),
    ]


def test_a_week_of_earthquakes_is_all_there(service, mapped, real_data):
    source = gs.inputs.File(real_data / "feeds/usgs_all_week.geojson.gz")
    live_map = mapped(service.input(source, source.infer(time="time")))
    service.run()
    assert legend(live_map) == (1513, [])


def test_each_colour_has_one_line_of_the_legend():
    given, entries = classes(Colors("id", {}), list("abcdefghijkl"))
    assert sorted(color for color, _ in entries[:-1]) == list(range(10))
    assert {name: color for color, names in entries[:-1] for name in names.split(", ")} == given


def test_who_is_inside_shows_after_a_restart_and_on_the_cards(service, mapped):
    first = port(service.name, state="kept")
    first.start()
    first.push("feed", [fix(0, id="tug"), fix(5, id="ferry"), fix(6, OUTSIDE, id="far"), fix(9, 0.6, id="tug", n=7)])
    first.stop()
    again = port(service.name, state="kept")
    board = mapped(again, kind=gw.Dashboard)
    again.start()
    until(lambda: tracks(board.map) == ["ferry", "tug"])
    rows = board.transitions.snapshot().content["rows"]
    assert rows == [["00:00:05", "enter", "ferry", "A"], ["00:00:00", "enter", "tug", "A"]]

    (inside,) = opened_card(board.map, fence=0)["sections"]
    assert (inside["title"], [row[:2] for row in inside["rows"]]) == (
        "Inside (2)",
        [["tug", "since 2024-01-01 00:00:00 UTC"], ["ferry", "since 2024-01-01 00:00:05 UTC"]],
    )
    assert opened_card(board.map, fence=1)["sections"][0]["note"] == "Nobody."
    again.push("feed", [fix(10, 0.7, id="tug", n=8), fix(20, 2.5, id="tug", n=9)])
    again.flush()
    card = opened_card(board.map, track=inside["rows"][0][2], chart="n")
    assert {section["title"]: section["rows"] for section in card["sections"]} == {
        "Open incidents": [["fast (Notification)", "since 2024-01-01 00:00:09 UTC"]],
        "Inside": [["B", "since 2024-01-01 00:00:20 UTC"]],
        "Recent transitions": [["enter B", "00:00:20"], ["exit A", "00:00:20"], ["enter A", "00:00:00"]],
    }
    assert [value for _, value in card["chart"]["points"]] == [8, 9]


def test_a_fence_that_no_step_follows_is_judged_by_the_positions(service, mapped):
    live_map = mapped(stored(service, [fix(0), fix(0, OUTSIDE, id="b")]), fences=boxes(A=0))
    service.run()
    (inside,) = opened_card(live_map, fence=0)["sections"]
    assert ([row[:2] for row in inside["rows"]], "By the positions" in inside["note"]) == ([["a", ""]], True)


def test_an_outage_says_when_it_is_next_tried_and_a_reject_when_it_came(service, mapped):
    with socket.create_server(("127.0.0.1", port := free_port())) as server:
        source = gs.inputs.Tcp(port=port, mode="client")
        service.input(source, FIX, name="feed").output(gs.outputs.Memory(last=9))
        board, began = mapped(service, kind=gw.Dashboard), pd.Timestamp.now("UTC")
        service.start()
        with server.accept()[0] as connection:
            connection.sendall(b'{"id": "a", "t": "soon"}\n')
    until(lambda: "Next try in" in " ".join(board.controls.snapshot().content["errors"]))
    (rejected,) = until(lambda: service.rejects(with_time=True)["time"].tolist())
    assert began <= rejected <= pd.Timestamp.now("UTC")
    assert f"{rejected:%Y-%m-%d %H:%M:%S} UTC" in board.details.snapshot().content["rejects"]["rows"][0]
