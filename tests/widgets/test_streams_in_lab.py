"""A pipeline's cell in JupyterLab, and the first tutorial where else people run notebooks."""

import pytest

from tests.scenes import until
from tests.widgets.conftest import Lab, serving

CELL = """
import asyncio, gc, itertools, threading
import ipywidgets, shapely, streamz
import geostreamz as gs, geostreamz_widgets as gw

def tug(beats=itertools.count()):
    return {"id": "tug", "x": 4.05 + next(beats) % 2 / 10, "y": 52.05}

fields = {"id": "string", "x": "double", "y": "double"}
boats = gs.Definition("boats", fields=fields, track_id="id", geometry={"x": "x", "y": "y"})
source = streamz.Stream.from_periodic(tug, poll_interval=0.1)
named = source.define(boats, live=True).call(lambda boat: {"name": "Ada"}, key="id", adds={"name": "string"})
crossings = named.filter(bool).geofence(gs.Geofences({"yard": shapely.box(4.0, 52.0, 4.1, 52.1)}), name="crossings")
given = crossings.sink_to_list()
board = gw.Dashboard(crossings)
source.start()
board
"""
LEFT = """{
    "threads": sorted(thread.name for thread in threading.enumerate()),
    "timers": len(asyncio.all_tasks(source.loop.asyncio_loop)),
    "widgets": gc.collect() * 0 + sum(bool(w.comm) for w in gc.get_objects() if issubclass(type(w), ipywidgets.Widget)),
    "steps": sum(type(node).__name__ == "GeofenceOperator" for node in gc.get_objects()),
}"""


def test_running_a_pipelines_cell_again_leaves_nothing_behind(lab):
    lab.open("pipeline")
    left = []
    for _ in range(3):
        lab.run(CELL)
        until(lambda: lab.python(value="len(given)") > 2 and lab.ink("tracks"))
        left.append(lab.python(value=LEFT))
    assert left[0]["steps"] == 1
    until(lambda: lab.python(value=LEFT) == left[0], 10)
    assert lab.page.locator(".gsz-element b").all_inner_texts()[:2] == ["from_periodic", "boats"]
    assert "enter" in lab.page.locator(".gsz-transitions ol").inner_text()
    assert not lab.page.get_by_role("button", name="Stop", exact=True).is_visible()


@pytest.mark.parametrize(("application", "page"), [("notebook", "notebooks"), ("jupyterlab", "lab/tree")])
@pytest.mark.sweep(2)
def test_the_first_tutorial_in_notebook_7_and_under_a_hubs_base_url(browser, tmp_path, application, page):
    with serving(tmp_path, application, base="/user/ada%40example.org") as server:
        lab = Lab(browser, server)
        lab.page.goto(f"{server.url}/{page}/01_harbor.ipynb?token={server.token}")
        lab.wait_for_kernel()
        if application == "notebook":  # `geostreamz demo` does so itself
            lab.command("notebook:run-all-cells")
        assert not lab.cell_errors()
        first = until(lambda: lab.ink("tracks"))
        until(lambda: lab.ink("tracks") != first and lab.ink("marks"))
        assert lab.ink("land")
        assert not [error for error in lab.errors if "gsz" in error or "blob:" in error]
        lab.close()
