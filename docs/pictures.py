"""Takes the manual's pictures of the widgets, in JupyterLab: `python -m docs.pictures`.

With `--survey FOLDER` it takes every widget in both themes at 900 and 1,500 pixels instead, to look them over.
"""

import argparse
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from playwright.sync_api import Locator, sync_playwright

from tests.scenes import until
from tests.widgets.conftest import Lab, serving

SETUP = """
import shutil, geostreamz as gs, geostreamz_widgets as gw
harbor = gs.Service.load(shutil.copytree(gs.sample.SERVICE.parent, "harbor") + "/harbor.yaml")
look = dict(color="vessel_class", label="VesselName", background=gs.sample.SHORELINE, layers=[])
ships = gs.Service("ships").input(gs.inputs.File(gs.sample.AIS), harbor["ships"].definition)
vessel = gs.Definition(
    "vessel", fields={"id": "string", "kmh": "double", "name": "string", "length": "short"}, track_id="id"
)
buses = [
    {"vehicle": {"id": f"bus {n % 4}", "seats": 40}, "at": f"2024-03-05T08:0{n}:00Z", "lon": 4.9, "lat": 52 + n / 8}
    for n in range(9)
]
made = gs.Service("made")
trades = made.input(gs.inputs.Generator(fields={"price": "random(0, 100)"}, rate=10))
trades.output(gs.outputs.Memory(last=100))
depot, streets = gs.Service("depot"), gs.Network.read(gs.sample.STREETS)
fix = gs.Definition.infer(gs.sample.PLOUGHS, track_id="plough", time="time", x="lon", y="lat")
ploughs = depot.input(gs.inputs.File(gs.sample.PLOUGHS), fix, name="ploughs")
coverage = ploughs.snap(streets)["edges"].filter("blade_down").coverage(streets, name="coverage")
coverage.output(gs.outputs.Memory())
"""
PLAY = "harbor.stop(); harbor.start(); harbor.set_speed(400)"
CELLS = {
    "dashboard": "gw.Dashboard(harbor, **look)",
    "live-map": "gw.LiveMap(harbor, heading='COG', trail='15min', **look)",
    "geofence-editor": "gw.GeofenceEditor(harbor, **look)",
    "designer": "gw.Designer(harbor)",
    "definition-editor": "gw.DefinitionEditor(buses)",
    "field-mapper": "gw.FieldMapper(ships, vessel, fields={'kmh': 'SOG * 1.852'})",
    "coverage": "winter = gw.LiveMap(depot, layers=[]); depot.run(); winter",
    "cells": "cells = ships.calculate({'cell': 'h3(GEOMETRY, 8)'})\n"
    "busy = cells.window('1h', key='cell', stats={'ships': 'distinct(MMSI)'}); busy.output(gs.outputs.Memory())\n"
    "shaded = gw.LiveMap(busy, background=gs.sample.SHORELINE, layers=[]); ships.service.run(); shaded",
    "timeline": "kept = gs.Service('kept', state=False)\n"
    "fixes = kept.input(gs.inputs.File(gs.sample.AIS), ships.definition)\n"
    "fixes.output(gs.outputs.History('harbor.history'))\n"
    "fixes.incident('SOG > 28', label='Speeding', severity='warning').output(gs.outputs.Memory()); kept.run()\n"
    "gw.LiveMap(kept, label='VesselName', background=gs.sample.SHORELINE, layers=[], center=(40.7, -74), zoom=12)",
    "generator": "gw.GeneratorPanel(trades)",
}
WITH_SHIPS = ("dashboard", "live-map", "geofence-editor", "designer")


def views(lab: Lab) -> Iterator[tuple[str, Locator]]:
    """Show each widget in turn, and yield a picture's name with the part of the page that is in it."""
    page, output = lab.page, lab.page.locator(".jp-OutputArea-output").last
    for name, cell in CELLS.items():
        lab.run(cell)
        output.locator(".gsz:visible").first.wait_for()
        if name in WITH_SHIPS:
            lab.python(PLAY)
            until(lambda: lab.python(value="int(harbor.stats().out.max())") > 3500, 60)
            lab.python("harbor.set_speed(30)")
        if name == "live-map":
            page.get_by_placeholder("Find a track").fill("SARAH D")
            output.get_by_role("option").first.click()
            output.get_by_role("button", name="SARAH D").first.click()
            output.get_by_role("img", name="over time").wait_for()
        elif name == "timeline":
            output.locator(".gsz-alert-marks button").nth(6).click()
            output.get_by_text("The map shows the past.").wait_for()
            output.get_by_text("silent for over").wait_for()
            output.locator(".gsz-following button").first.click()
            output.locator(".gsz-field-chart path").wait_for()
        elif name == "geofence-editor":
            output.get_by_role("option").first.click()
        elif name == "designer":
            output.locator(".gsz-face", has_text="crossings").click()
        yield name, output
        if name == "dashboard":
            yield "dashboard-flow", output.locator(".gsz", has=page.get_by_role("tablist")).last


def steady(take: Callable[[], bytes]) -> bytes:
    """Return a screenshot once three in a row are the same, or the tenth."""
    shots = [take()]
    while len(shots) < 10 and shots[-3:] != shots[-1:] * 3:
        shots.append(take())
    return shots[-1]


def main() -> None:
    """Write the pictures."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--survey", type=Path)
    survey = parser.parse_args().survey
    manual = Path(__file__).parent / "images"
    with tempfile.TemporaryDirectory() as home, serving(Path(home)) as server, sync_playwright() as playwright:
        lab = Lab(playwright.chromium.launch(executable_path=shutil.which("chromium")), server)
        lab.page.set_viewport_size({"width": 1300, "height": 1500})
        lab.open("pictures")
        lab.command("application:toggle-left-area")
        lab.python(SETUP)
        for theme in ("Light", "Dark") if survey else ("Light",):
            lab.command("apputils:change-theme", theme=f"JupyterLab {theme}")
            lab.page.locator(f"body[data-jp-theme-name='JupyterLab {theme}']").wait_for(state="attached")
            lab.wait_for_kernel()
            for name, part in views(lab):
                for width in (900, 1500) if survey else (1300,):
                    lab.page.set_viewport_size({"width": width, "height": 1500})
                    path = survey / f"{name}-{theme}-{width}.png" if survey else manual / f"{name}.png"
                    if survey or name != "generator":
                        path.write_bytes(steady(part.screenshot))
        lab.close()


if __name__ == "__main__":
    main()
