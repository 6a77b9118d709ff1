"""The timeline and the Alerts tab in a browser: in JupyterLab, and as the page of `geostreamz view`."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import shapely

import geostreamz as gs
import geostreamz_widgets as gw
from tests.commands import Command
from tests.connectors.wires import connect
from tests.scenes import until
from tests.server.client import TOKEN
from tests.servers import free_port

HARBOR = f"""
name: harbor
definitions:
  ais:
    fields: {{MMSI: string, BaseDateTime: date, LON: double, LAT: double, SOG: double, VesselName: string}}
    track_id: MMSI
    time: BaseDateTime
    geometry: {{x: LON, y: LAT}}
geofences:
  zones: {{path: {gs.sample.ZONES}, name: name, category: category}}
inputs:
  ships: {{type: push, definition: ais}}
steps:
  crossings: {{type: geofence, from: ships, fences: zones}}
  speeding: {{type: incident, from: ships, open: SOG > 28, label: Speeding, severity: warning}}
outputs:
  past: {{type: history, from: ships, path: harbor.history}}
  incidents: {{type: history, from: speeding, path: incidents.history}}
  log: {{type: file, from: crossings, path: log.csv}}
"""
MOMENT = "2020-06-30 00:30:00"


@pytest.fixture
def ships(folder):
    Path("harbor.yaml").write_text(HARBOR)
    columns = ["MMSI", "BaseDateTime", "LON", "LAT", "SOG", "VesselName"]
    return pd.read_csv(gs.sample.AIS, dtype={"MMSI": str})[columns].sort_values("BaseDateTime", kind="stable")


def post(api, ships):
    api.ok("POST", "/services/harbor/inputs/ships/events", ships.to_csv(index=False), {"Content-Type": "text/csv"})


def look(page, name):
    if folder := os.environ.get("GEOSTREAMZ_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)


def test_scrubbing_finds_the_ships_in_a_fence_and_an_acknowledgement_outlasts_a_kill(ships, new_lab):
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    lab, address = new_lab(), f"127.0.0.1:{free_port()}"
    page = lab.page
    page.set_viewport_size({"width": 1440, "height": 1250})
    fences = gs.Geofences.read(gs.sample.ZONES, name="name", category="category")
    then = ships[pd.to_datetime(ships["BaseDateTime"]) <= MOMENT].groupby("MMSI").tail(1)
    now = ships.groupby("MMSI").tail(1)

    def inside(fence, rows):
        return sorted(rows["MMSI"][shapely.intersects_xy(fence.shape, rows["LON"], rows["LAT"])])

    fence = next(fence for fence in fences if [] != inside(fence, then) != inside(fence, now))
    with Command("run", "harbor.yaml", "--api", address) as run:
        post(api := run.api(), ships)
        lab.open("past")
        lab.run(f"import geostreamz_widgets as gw\nboard = gw.Dashboard.connect('http://{address}', {TOKEN!r})\nboard")
        expect(page.locator(".gsz-timeline-ends")).to_contain_text("00:59")
        slider, shown = page.get_by_role("slider", name="Time"), page.get_by_label("Time on show")
        box = slider.bounding_box()
        page.mouse.move(box["x"] + box["width"] - 2, box["y"] + 15)
        page.mouse.down()
        page.mouse.move(box["x"] + box["width"] / 4, box["y"] + 15, steps=8)
        page.mouse.up()
        expect(shown).to_have_value(re.compile("2020-06-30 00:1[45]"))
        slider.fill(str(pd.Timestamp(MOMENT).value // 10**6))
        expect(shown).to_have_value(MOMENT)
        lab.python(f"board.map.center, board.map.zoom = {fence.shape.point_on_surface().coords[0][::-1]}, 13")
        frame = page.locator(".leaflet-container").bounding_box()

        def opens_the_fence():
            page.mouse.click(frame["x"] + frame["width"] / 2, frame["y"] + frame["height"] / 2)
            page.wait_for_timeout(400)
            return page.locator(".gsz-details b", has_text=fence.name).is_visible()

        until(opens_the_fence)
        until(lambda: sorted(page.locator(".gsz-details li button").all_inner_texts()) == inside(fence, then))
        look(page, "scrubbed")
        page.get_by_role("button", name="Live", exact=True).click()
        until(lambda: sorted(page.locator(".gsz-details li button").all_inner_texts()) == inside(fence, now))
        page.get_by_label("Close the card").click()

        mark = page.locator(".gsz-alert-marks button").last
        track, began = mark.get_attribute("data-track"), mark.get_attribute("title")[-19:]
        mark.click()
        expect(shown).to_have_value(began)
        page.locator(".gsz-following button", has_text=track).click()
        expect(page.locator(".gsz-field-chart path")).to_have_attribute("d", re.compile("L.*L"))
        page.get_by_role("button", name="Play", exact=True).click()
        expect(shown).not_to_have_value(began)

        page.get_by_role("tab", name="Alerts").click()
        row = page.locator(".gsz-alerts tbody tr").first
        incident = row.get_attribute("data-key")
        row.click()
        page.get_by_label("Name", exact=True).fill("night shift")
        page.get_by_label("Note", exact=True).fill("<b>called</b>")
        page.get_by_role("button", name="Acknowledge").click()
        done = page.locator(f".gsz-alerts tr[data-key='{incident}']")
        expect(done).to_contain_text("Yesnight shift<b>called</b>")
        look(page, "acknowledged")
        run.end(signal.SIGKILL)
    page.locator(".gsz-status", has_text="Cannot be reached").wait_for()
    with Command("run", "harbor.yaml", "--api", address) as run:
        api = run.api()
        until(lambda: [alert["id"] for alert in api.get("/services/harbor/alerts") if alert["dismissed"]] == [incident])
        lab.run(f"board = gw.Dashboard.connect('http://{address}', {TOKEN!r})\nboard")
        page.get_by_role("tab", name="Alerts").click()
        expect(done).to_contain_text("Yesnight shift<b>called</b>")
    assert not [error for error in lab.errors if "blob:" in error or "data:text/javascript" in error]
    lab.close()


RUN_CODE = """([kernel, code]) => new Promise((resolve) => {
    const socket = new WebSocket(`ws://${location.host}/api/kernels/${kernel}/channels`);
    const send = (msg_type, content) => socket.send(JSON.stringify({
        header: { msg_id: msg_type, msg_type, session: "s", username: "", version: "5.3" },
        parent_header: {}, metadata: {}, content, channel: "shell" }));
    socket.onopen = () => (send("execute_request", { code, silent: false }), send("kernel_info_request", {}));
    socket.onmessage = ({ data }) => String(data).includes("kernel_info_reply") && resolve(true);
})"""


def test_the_page_needs_its_token_works_alerts_and_runs_no_code(ships, browser, folder):
    from playwright.sync_api import expect

    pytest.importorskip("voila")
    expect.set_options(timeout=60_000)
    ships.to_csv("ais.csv", index=False)
    Path("harbor.yaml").write_text(
        HARBOR.replace("type: push", f"type: tcp, port: {(port := free_port())}, format: csv")
    )
    roots = os.pathsep.join(str(Path(package.__file__).parent.parent) for package in (gs, gw))
    command = [sys.executable, "-m", "geostreamz", "view", "harbor.yaml", "--address", ":0", "--label", "VesselName"]
    environment = os.environ | {"PYTHONPATH": roots, "IPYTHONDIR": str(folder / "ipython")}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as view:
        try:
            url = view.stdout.readline().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            with connect(port) as feed:
                feed.sendall(Path("ais.csv").read_bytes())
            page = browser.new_page()
            page.goto(url.partition("?")[0])
            assert "/login" in page.url
            page.goto(url)
            expect(page.locator(".gsz-status")).to_have_text("Running")
            expect(page.locator(".gsz-timeline-ends")).to_contain_text("00:59")
            page.get_by_role("tab", name="Alerts").click()
            page.locator(".gsz-alerts tbody tr").first.click()
            page.get_by_role("button", name="Acknowledge").click()
            expect(page.locator(".gsz-alerts tr[data-acknowledged=true]")).to_have_count(1)
            look(page, "view")
            kernel = json.loads(page.locator("#jupyter-config-data").text_content())["kernelId"]
            assert page.evaluate(RUN_CODE, [kernel, f"open({str(folder / 'ran')!r}, 'w')"])
            assert not Path("ran").exists()
            assert page.request.get(url.partition("?")[0] + "voila/files/voila.json").status == 403
            page.close()
        finally:
            view.terminate()
    assert view.returncode == 0
