"""The widgets as a user meets them: in JupyterLab, judged by pixels and text."""

import itertools
import json
import math

import pytest
from aiohttp import web

from tests.scenes import until
from tests.servers import web_server
from tests.widgets import parts

HOSTILE = "<img src=x onerror=window.hacked=1>"
SETUP = """
import threading, time
import ipywidgets, shapely, streamz
import geostreamz as gs, geostreamz_widgets as gw

def port(name, fence="yard"):
    global service, zones, feed
    feed, zones = streamz.Stream(), gs.Geofences({fence: shapely.box(4.0, 52.0, 4.1, 52.1)})
    fields = {"id": "string", "x": "double", "y": "double", "kind": "string"}
    boats = gs.Definition(fields=fields, track_id="id", geometry={"x": "x", "y": "y"})
    service = gs.Service(name)
    flow = service.input(gs.inputs.Streamz(feed), boats).calculate({"added": "x * 100"})
    flow.geofence(zones).output(gs.outputs.Memory(last=10))
    service.start()

def send(x, y, id="tug", kind="boat"):
    feed.emit({"id": id, "x": x, "y": y, "kind": kind})
"""
_names = (f"port{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def tab(new_lab):
    lab = new_lab()
    lab.open("scratch")
    lab.python(SETUP)
    yield lab
    lab.close()


@pytest.fixture
def lab(tab):
    """A dashboard on a running service, with one boat inside its fence."""
    name = next(_names)
    tab.run(f"port({name!r})\nboard = gw.Dashboard(service, color='kind')\nsend(4.05, 52.05)\nboard")
    tab.page.locator(".gsz-name", has_text=name).wait_for()
    until(lambda: shows_boat_at(tab, 4.05, 52.05))
    yield tab
    tab.python("service.stop()")
    assert not [error for error in tab.errors if "gsz" in error or "data:text/javascript" in error]


def shows_boat_at(lab, x, y):
    """Tell whether the one dot is where the kernel's centre and zoom put this longitude and latitude."""
    ink, (center, zoom) = lab.ink("tracks"), lab.python(value="(board.map.center, board.map.zoom)")
    box = lab.page.locator(".leaflet-container").bounding_box()
    scale = 256 * 2**zoom / math.tau
    east = math.radians((x - center[1] + 180) % 360 - 180) * scale
    north = (math.asinh(math.tan(math.radians(y))) - math.asinh(math.tan(math.radians(center[0])))) * scale
    expected = box["x"] + box["width"] / 2 + east, box["y"] + box["height"] / 2 - north
    return bool(ink) and zoom > 2 and math.dist((ink["x"], ink["y"]), expected) < 2


def text(lab, selector):
    return lab.page.locator(selector).last.inner_text()


def test_the_demo_shows_moving_ships_with_no_click_and_no_prompt(new_lab):
    lab = new_lab()
    lab.open()
    lab.page.get_by_text("'still inside': 16").wait_for(state="attached")
    assert not lab.cell_errors()
    assert not lab.page.locator(".Toastify__toast, .jp-Dialog").count()
    dashboard = lab.page.locator(".jp-Cell.jp-mod-active .gsz-dashboard")

    def in_sight():
        box = dashboard.bounding_box()
        return box["height"] > 500 and 0 < box["y"] < lab.page.viewport_size["height"] - box["height"]

    def total():
        return int(text(lab, ".gsz-total").replace(",", ""))

    until(in_sight)
    until(lambda: total() > 1_000)  # by now nearly every ship has reported, so a change is a move
    first, before = until(lambda: lab.ink("tracks")), total()
    assert first["count"] > 2_000
    until(lambda: lab.ink("tracks") != first and total() > before)
    until(lambda: lab.ink("marks"))
    assert lab.ink("fences")
    assert lab.ink("land")
    assert 0 < float(text(lab, ".gsz-rate").replace(",", "")) < 1_000
    assert "Passenger" in text(lab, ".gsz-legend")
    assert "enter" in text(lab, ".gsz-transitions ol")
    assert "2020-06-30" in text(lab, ".gsz-clock")
    assert in_sight()
    assert (lab.server.folder / "harbor.yaml").exists()
    lab.close()


def test_buttons_pause_resume_stop_and_start(lab):
    for button, status in [("Pause", "paused"), ("Resume", "running"), ("Stop", "stopped"), ("Start", "running")]:
        lab.page.locator(".gsz-dashboard").get_by_role("button", name=button, exact=True).click()
        until(lambda status=status: text(lab, ".gsz-status") == status.title())
        assert lab.python(value="service.status") == status
    until(lambda: shows_boat_at(lab, 4.05, 52.05))  # its visit is still open
    lab.python("send(4.02, 52.02)")
    until(lambda: shows_boat_at(lab, 4.02, 52.02))


def test_a_fence_edit_is_drawn_and_its_exit_is_marked_until_it_fades(lab):
    before = lab.ink("fences")
    lab.python("zones.change('yard', shapely.box(4.0, 52.0, 4.03, 52.1))")
    until(lambda: lab.ink("marks") and "exit" in text(lab, ".gsz-transitions li:first-child"))
    until(lambda: lab.ink("fences")["count"] < before["count"] / 2)
    until(lambda: not lab.ink("marks"))


def test_a_fence_that_is_not_active_is_dashed_and_not_filled(lab):
    before, entry = lab.ink("fences"), lab.page.get_by_text("fence not active")
    lab.python("zones.change('yard', attributes={'active_from': '2200-01-01'})")
    entry.wait_for()
    until(lambda: 0 < lab.ink("fences")["count"] < before["count"] / 20)
    lab.python("zones.change('yard', attributes={'active_from': None})")
    entry.wait_for(state="hidden")
    until(lambda: lab.ink("fences")["count"] == before["count"])


def test_points_stay_true_after_a_far_pan_and_a_high_zoom(lab):
    lab.page.locator(".leaflet-control-zoom-in").click()
    until(lambda: lab.python(value="board.map.zoom") > 12)
    until(lambda: shows_boat_at(lab, 4.05, 52.05))
    lab.python("board.map.center = (-16.8, 179.9999); send(-179.9995, -16.8003)")
    until(lambda: shows_boat_at(lab, -179.9995, -16.8003))
    lab.python("board.map.zoom = 18")
    until(lambda: lab.python(value="board.map.zoom") == 18 and shows_boat_at(lab, -179.9995, -16.8003))


def test_many_points_are_drawn_where_one_would_be(lab):
    lab.python("feed.emit([{'id': str(n), 'x': 4.02, 'y': 52.08} for n in range(6000)]); send(4.02, 52.08)")
    until(lambda: shows_boat_at(lab, 4.02, 52.08) and lab.ink("tracks")["count"] == 9)


def test_the_map_moves_while_a_cell_is_busy(lab):
    busy = "n = 0\nwhile not __import__('os').path.exists('enough'):\n"
    lab.python(busy + "    n += 1; send(4 + n % 1000 / 10000, 52.05); time.sleep(0.02)", wait=False)
    try:
        # Twice as many snapshots as are sent without an acknowledgement.
        until(lambda: int(text(lab, ".gsz-total").replace(",", "")) > 100)
        first = lab.ink("tracks")
        until(lambda: abs(lab.ink("tracks")["x"] - first["x"]) > 10)
    finally:
        (lab.server.folder / "enough").touch()


def test_hostile_text_stays_text_and_a_track_shows_its_fields(lab):
    lab.run(
        f"service.stop(); port({HOSTILE!r}, {HOSTILE!r})\nboard = gw.Dashboard(service, color='kind')\n"
        f"send(4.05, 52.05, {HOSTILE!r}, {HOSTILE!r})\nboard"
    )
    until(lambda: text(lab, ".gsz-name") == HOSTILE and shows_boat_at(lab, 4.05, 52.05))
    boat = lab.ink("tracks")
    lab.page.mouse.click(boat["x"], boat["y"])
    lab.page.mouse.move(boat["x"] - 40, boat["y"] - 40)
    until(lambda: "added\n405" in text(lab, ".gsz-details"))
    assert lab.page.locator(".gsz-fields").get_by_text("added").bounding_box()["height"] < 20  # one line
    for selector in (".gsz-details", ".gsz-legend", ".gsz-tip", ".gsz-transitions"):
        until(lambda selector=selector: HOSTILE in text(lab, selector))
    assert lab.page.locator("img[src=x]").count() == 0
    assert lab.page.evaluate("window.hacked") is None


def test_running_a_cell_again_leaves_one_of_everything(lab):
    census = """(len(parts.watches_of(service)), len(parts.open_widgets()),
        [thread.name for thread in threading.enumerate()].count("geostreamz widgets"))"""
    lab.python(f"import runpy, types; parts = types.SimpleNamespace(**runpy.run_path({parts.__file__!r}))")
    first = lab.python(value=census)
    for _ in range(3):
        lab.run("board = gw.Dashboard(service)\nsend(4.03, 52.03)\nboard")
    until(lambda: shows_boat_at(lab, 4.03, 52.03))
    assert lab.python(value=census) == first
    assert first[2] == 1


def test_a_reloaded_tab_shows_the_positions_and_the_notebook_holds_none(lab):
    def saved():
        lab.command("docmanager:save")
        return json.loads((lab.server.folder / "scratch.ipynb").read_text())

    before = saved()
    lab.python("for n in range(300): send(4.08, 52.0 + n / 10000)\nsend(4.08, 52.08)")
    until(lambda: shows_boat_at(lab, 4.08, 52.08))
    assert saved() == before
    lab.reload()
    until(lambda: shows_boat_at(lab, 4.08, 52.08))
    assert lab.ink("fences")
    until(lambda: text(lab, ".gsz-total") == "302")


def test_a_docked_card_says_who_is_inside_and_leads_to_the_track(lab):
    boat, card = lab.ink("tracks"), lab.page.get_by_role("complementary", name="Details")
    lab.page.mouse.click(boat["x"] + 40, boat["y"] - 60)
    until(lambda: "Inside (1)" in card.inner_text() and "since 20" in card.inner_text())
    chart, docked = lab.page.locator(".leaflet-container").bounding_box(), card.bounding_box()
    assert docked["x"] >= chart["x"] + chart["width"] - 1 or docked["y"] >= chart["y"] + chart["height"] - 1
    card.get_by_role("button", name="tug").click()
    lab.python("send(4.06, 52.05); send(4.2, 52.05)")
    card.get_by_label("Field to chart").select_option("x")
    until(
        lambda: card.get_by_role("img", name="x over time").locator("text").all_text_contents()[:2] == ["4.05", "4.2"]
    )
    until(lambda: "exit yard" in card.get_by_role("region", name="Recent transitions").inner_text())
    card.get_by_role("button", name="Close the card").click()
    card.wait_for(state="hidden")


def test_a_known_point_falls_on_its_pixel_of_a_tile(lab):
    """At zoom 12 the point is the corner of four tiles, of which the one to its south-east is red."""
    column, row = 2094, 1352

    async def tile(request):
        color = "red" if request.path == f"/12/{column}/{row}" else "white"
        picture = f'<svg xmlns="http://www.w3.org/2000/svg" width="256" height="256" style="background: {color}"/>'
        return web.Response(text=picture, content_type="image/svg+xml")

    x, y = column / 4096 * 360 - 180, math.degrees(math.atan(math.sinh(math.pi * (1 - row / 2048))))
    with web_server(tile) as url:
        tiles = f"__import__('ipyleaflet').TileLayer(url='{url}/{{z}}/{{x}}/{{y}}')"
        options = f"layers=[{tiles}], center=({y} + .01, {x} - .02), zoom=12"
        lab.run(f"chart = gw.LiveMap(service, {options})\nsend({x}, {y})\nchart")
        red = lab.page.locator(f"img.leaflet-tile-loaded[src$='/12/{column}/{row}']")
        red.wait_for()

        def miss():
            dot, corner = lab.ink("tracks"), red.bounding_box()
            return math.dist((dot["x"], dot["y"]), (corner["x"], corner["y"])) if dot else math.inf

        until(lambda: miss() < 1)


def test_a_tab_that_is_reloaded_on_a_slow_machine_shows_the_positions(lab):
    devtools = lab.page.context.new_cdp_session(lab.page)
    # The browser is slowed from the first widget on. anywidget's two seconds for a module are made to run out too.
    lab.page.expose_function("slowDown", lambda: devtools.send("Emulation.setCPUThrottlingRate", {"rate": 16}))
    lab.page.add_init_script("""{
        const timeout = AbortSignal.timeout.bind(AbortSignal);
        AbortSignal.timeout = (ms) => (ms === 2000 ? ((window.slowed ??= slowDown()), timeout(0)) : timeout(ms));
    }""")
    lab.command("docmanager:save")
    lab.page.reload()
    try:
        lab.page.locator(".gsz-legend", has_text="boat").wait_for(timeout=200_000)
    finally:
        devtools.send("Emulation.setCPUThrottlingRate", {"rate": 1})
    assert [error for error in lab.errors if "Failed to initialize model" in error]
    lab.errors.clear()
    lab.wait_for_kernel()
    lab.python("send(4.02, 52.02)")
    until(lambda: shows_boat_at(lab, 4.02, 52.02))
