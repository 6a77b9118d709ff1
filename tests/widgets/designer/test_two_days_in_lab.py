"""Work over a restart of the kernel, and an imported service at its real size, by mouse and keyboard alone."""

import itertools
import json
import shutil

import geostreamz as gs
from tests.connectors.wires import fetch
from tests.scenes import boxes, until
from tests.servers import free_port
from tests.widgets.designer.driver import Board

CELL = "import geostreamz_widgets as gw\ngw.Designer({!r})"
BESIDE = """
import IPython, geostreamz as gs, geostreamz_widgets as gw
made = gs.Service("made")
movers = made.input(gs.inputs.Generator(movers=gs.inputs.Movers(count=3, area=[4, 52, 5, 53]), rate=9))
others = [gw.Dashboard(made), gw.LiveMap(movers), gw.Throughput(made), gw.GeneratorPanel(movers)]
others += [gw.GeofenceEditor(), gw.DefinitionEditor(), gw.FieldMapper(movers.definition)]
made.start()
IPython.display.display(*others, gw.Designer("ferries"))
"""


def test_a_live_service_is_begun_outlasts_the_kernel_and_is_finished(lab):
    folder, port = lab.server.folder, free_port()
    (folder / "charts").mkdir()
    boxes(quay=0).save(folder / "charts/quays.geojson")
    lab.open("days")
    lab.run(CELL.format("ferries"))
    board = Board(lab, "ferries")
    node, expect = board.node, board.expect

    def post(x):
        record = {"id": "tug", "time": f"2024-01-01T00:00:0{x}Z", "lon": x + 0.5, "lat": 0.5}
        assert fetch(f"http://127.0.0.1:{port}/", json.dumps(record).encode())[0] < 300

    board.add("input", "http", port=str(port))
    board.press("start")
    expect(node.locator(".gsz-status")).to_have_text("Running")
    post(3)
    expect(board.face("http_input")).to_contain_text("1 row")
    board.click("Edit definition…")
    expect(node).to_contain_text("Not applied yet")
    board.click("Close the editor")
    board.add("step", "geofence")
    board.add("output", "file")
    expect(node.locator(".gsz-problem-bar")).to_contain_text("file_output: path: this is required")
    expect(node.locator(".gsz-unsaved")).to_have_text("Not saved")

    lab.restart_kernel()
    expect(node.locator(".gsz-silence")).to_contain_text("Not live")
    expect(node.locator(".gsz-status")).to_have_text("Unknown")
    lab.run(CELL.format("ferries"))
    expect(node.locator(".gsz-problem-bar")).to_contain_text("as you left it")
    board.face("geofence").click()
    board.click("From a file…")
    for name in ("Browse…", "charts/", "quays.geojson"):
        board.click(name)
    node.get_by_label("Column of names").select_option("name")
    board.click("Read")
    expect(board.face("geofence")).not_to_contain_text("To be filled in")
    board.click("Show")
    expect(node.get_by_role("combobox", name="Path")).to_be_focused()
    lab.page.keyboard.type("visits.jsonl")
    board.click("Insert a step between geofence and file_output")
    board.choose("step", "filter", where="transition == 'enter'")
    board.press("start")
    expect(node.locator(".gsz-status")).to_have_text("Running")
    post(0)
    post(1)
    expect(board.face("geofence")).to_contain_text("2 rows")
    expect(board.face("file_output")).to_contain_text("1 row")
    board.face("geofence").click()
    board.fill(dwell="5min")
    expect(node.locator(".gsz-problem-bar")).to_contain_text("On Apply, geofence: its state is reset")
    board.click("Save…")
    lab.page.keyboard.press("Enter")
    expect(node.locator(".gsz-unsaved")).to_have_text("")
    assert list(gs.Service.load(folder / "ferries.yaml").description) == [
        "http_input",
        "geofence",
        "filter",
        "file_output",
    ]
    assert not lab.errors


def test_every_widget_says_when_its_kernel_is_gone(lab):
    lab.open("gone")
    lab.run(BESIDE)
    statuses, told = lab.page.locator(".gsz-status"), lab.page.locator(".gsz-silence:visible")
    until(lambda: statuses.all_inner_texts() == ["Running", "Not started"] and not told.count())
    lab.python("import os, signal; os.kill(os.getpid(), signal.SIGKILL)", wait=False)
    until(lambda: told.count() == 8, 20)
    until(lambda: statuses.all_inner_texts() == ["Unknown"] * 2)
    assert lab.page.locator(".gsz-rate").all_inner_texts() == ["\N{EN DASH}"] * 2


def test_an_export_is_imported_arranged_mended_and_run(lab, real_data):
    shutil.copy(real_data / "geoevent/route_monitor_10.2.2.xml", lab.server.folder)
    lab.open("imported")
    lab.run(CELL.format("imported"))
    board, page = Board(lab), lab.page
    node, expect = board.node, board.expect
    for name in ("Open…", "Browse…", "route_monitor_10.2.2.xml", "route-vehicle-update-service (to be mended)"):
        board.click(name)
    expect(node.locator(".gsz-box")).to_have_count(15)

    def places(selector):
        return node.locator(selector).evaluate_all(
            "parts => parts.map((part) => part.getBoundingClientRect().toJSON())"
        )

    def overlap(a, b):
        return a["left"] < b["right"] and b["left"] < a["right"] and a["top"] < b["bottom"] and b["top"] < a["bottom"]

    board.click("Fit")
    (window,) = places(".gsz-graph-scroll")
    assert all(box["right"] <= window["right"] and box["bottom"] <= window["bottom"] for box in places(".gsz-box"))
    assert not any(overlap(*pair) for pair in itertools.combinations(places(".gsz-box, .gsz-link-buttons"), 2))
    is_cut = (
        "name => name.scrollWidth > name.clientWidth || name.parentNode.scrollHeight > name.parentNode.clientHeight"
    )
    assert not node.locator(".gsz-box-name").evaluate_all(f"names => names.some({is_cut})")
    board.click("Disconnect Speeding-Monitor from Duration-Calculator")
    expect(node.locator(".gsz-cut")).to_have_count(17)
    expect(node.get_by_label("Disconnect Speeding-Monitor from Duration-Calculator")).to_have_count(0)
    board.click("Undo")

    box = board.face("Incidents").bounding_box()
    page.mouse.move(box["x"] + 20, box["y"] + 15)
    page.mouse.down()
    page.mouse.move(box["x"] + 20, box["y"] + 115, steps=4)
    page.mouse.up()
    expect(node.get_by_role("button", name="Tidy")).to_be_enabled()
    board.face("ETA-Calculator").click()
    expect(node.locator(".gsz-reason")).to_contain_text("custom processor")
    board.click("Change its type")
    board.choose("step", "filter", where="SPEED > 0")
    expect(node.get_by_label("Disconnect ETA-Calculator from route-stops-out")).to_have_count(1)
    assert round(board.face("Incidents").bounding_box()["y"] - box["y"]) == 100
    gone = ["route-vehicles-out", "route-stops-out", "route-alerts-out", "Auto-Arrival-Departure-Processor"]
    for name in (*gone, "Dangerous-Area-Monitoring", "Auto-Arrival-Monitoring"):
        board.face(name).focus()
        page.keyboard.press("Delete")
        expect(board.face(name)).to_have_count(0)
    board.face("Duration-Calculator").click()
    board.click("Disconnect route-vehicles-tcp-text-in")
    board.face("route-vehicles-tcp-text-in").click()
    expect(node.locator(".gsz-form-head")).to_contain_text("tcp input")
    board.fill(port=str(free_port()))
    expect(node.locator(".gsz-problem-bar")).to_contain_text("No output reads ETA-Calculator")
    board.press("start")
    expect(node.locator(".gsz-status")).to_have_text("Running")
    assert not lab.errors
