"""A Dashboard in JupyterLab, on a `geostreamz run --api` in another process."""

import signal
from pathlib import Path

import pytest

import geostreamz as gs
import geostreamz_widgets as gw
from tests.commands import Command
from tests.scenes import boxes, until
from tests.server.client import TOKEN
from tests.servers import free_port
from tests.widgets.parts import canvas_of, data_of

PORT = """
name: port
definitions:
  fix: {fields: {id: string, x: double, y: double}, track_id: id, geometry: {x: x, y: y}}
geofences:
  zones: {path: zones.geojson}
inputs:
  ships: {type: push, definition: fix}
steps:
  crossings: {type: geofence, from: ships, fences: zones}
outputs:
  log: {type: file, from: crossings, path: log.jsonl}
"""
EVENTS = "/services/port/inputs/ships/events"


@pytest.fixture
def address(folder):
    Path("port.yaml").write_text(PORT)
    boxes(yard=0).save("zones.geojson")
    return f"127.0.0.1:{free_port()}"


def test_it_shows_the_service_loses_it_and_finds_it_again(address, new_lab):
    lab, frames = new_lab(), []
    page = lab.page
    page.on("websocket", lambda socket: socket.on("framereceived", lambda frame: frames.append(frame)))
    Path("token").write_text(TOKEN)
    with Command("run", "port.yaml", "--api", address) as run:
        lab.open("connected")
        api = run.api()
        api.ok("POST", EVENTS, [{"id": "tug", "x": 0.2, "y": 0.5}, {"id": "bad", "x": "east"}])  # before it connects
        token = f"open({str(Path('token').absolute())!r}).read()"
        lab.run(f"import geostreamz_widgets as gw\nboard = gw.Dashboard.connect('http://{address}', {token})\nboard")
        page.locator(".gsz-status", has_text="Running").wait_for()
        page.locator(".gsz-transitions li", has_text="yard").wait_for()
        page.locator(".gsz-element", has_text="crossings").wait_for()
        page.locator(".gsz-lag", has_text="0 events").wait_for()
        assert not page.locator(".gsz-head button:visible").count()
        until(lambda: lab.ink("fences") and lab.python(value="board.map.zoom") > 2)
        before = until(lambda: lab.ink("tracks"))
        api.ok("POST", EVENTS, {"id": "tug", "x": 0.8, "y": 0.5})
        until(lambda: (lab.ink("tracks") or before)["x"] > before["x"] + 100)
        page.get_by_role("tab", name="Rejects").click()
        page.get_by_text("'east'").first.wait_for()
        api.ok("PUT", "/services/port/geofences/zones/buoy", {"properties": {"centre": [0.8, 0.5], "radius": 900}})
        until(lambda: lab.python(value="len(board.map.controls[-2].widget.fences['shapes'])") == 2)
        run.end(signal.SIGKILL)
    page.locator(".gsz-status", has_text="Cannot be reached").wait_for()
    page.locator(".gsz-error", has_text="This is how it stood at").wait_for()
    with Command("run", "port.yaml", "--api", address) as run:
        page.locator(".gsz-error", has_text="Trying again").wait_for(state="detached")
        run.api().ok("POST", EVENTS, {"id": "ferry", "x": 0.1, "y": 0.1})
        page.locator(".gsz-transitions li", has_text="ferry").wait_for()
        page.locator(".gsz-status", has_text="Running").wait_for()
        page.locator(".gsz-transitions li", has_text="tug").first.wait_for()
        chart = page.locator(".leaflet-container").bounding_box()
        page.mouse.click(chart["x"] + chart["width"] / 2 - 60, chart["y"] + chart["height"] / 2 - 60)
        card = page.get_by_role("complementary", name="Details")
        card.get_by_text("Inside (2)").wait_for()
        card.get_by_role("button", name="tug").click()
        card.get_by_role("region", name="Inside").get_by_text("yard").wait_for()
    lab.command("docmanager:save")
    sent = b"".join(frame if isinstance(frame, bytes) else frame.encode() for frame in frames)
    assert (b"ferry" in sent, TOKEN.encode() in sent) == (True, False)
    assert TOKEN not in (lab.server.folder / "connected.ipynb").read_text()
    assert not [error for error in lab.errors if "gsz" in error or "data:text/javascript" in error]
    lab.close()


@pytest.mark.slow
def test_it_waits_for_a_server_that_is_not_there_yet_and_raises_for_mistakes(address):
    board = gw.Dashboard.connect(f"http://{address}", TOKEN)
    try:
        for panel in (board.throughput, board.details, canvas_of(board.map)):
            panel.snapshot()
        assert board.controls.snapshot().content["status"] == "unreachable"
        with Command("run", "port.yaml", "--api", address) as run:
            run.api().ok("POST", EVENTS, {"id": "tug", "x": 0.2, "y": 0.5})
            until(lambda: data_of(board.map).points() and board.throughput.snapshot().content["total"] == 1)
            assert board.controls.snapshot().content["name"] == "port"
            assert [node["name"] for node in board.details.snapshot().content["graph"]["nodes"]][1] == "crossings"
            with pytest.raises(gs.Error, match="refuses the token"):
                gw.Dashboard.connect(f"http://{address}", "another")
            with pytest.raises(gs.Error, match="Did you mean 'id'"):
                gw.Dashboard.connect(f"http://{address}", TOKEN, color="idd")
    finally:
        board.close()


@pytest.mark.slow
def test_after_a_kill_it_shows_what_the_service_knows(address):
    with Command("run", "port.yaml", "--api", address) as run:
        run.api().ok("POST", EVENTS, [{"id": name, "x": 0.2, "y": 0.5} for name in ("tug", "ferry")])
        until(lambda: Path("log.jsonl").exists() and Path("log.jsonl").read_text().count("enter") == 2)
        run.end(signal.SIGTERM)  # so that they are in a checkpoint, and no journal brings them again
    with Command("run", "port.yaml", "--api", address) as run:
        run.api()
        board = gw.Dashboard.connect(f"http://{address}", TOKEN)
        run.end(signal.SIGKILL)
    try:
        with Command("run", "port.yaml", "--api", address):
            until(lambda: len(board.transitions.snapshot().content["rows"]) == 2)
            until(lambda: canvas_of(board.map).snapshot().buffers[0] == bytes([2, 0, 0, 0]))
    finally:
        board.close()
