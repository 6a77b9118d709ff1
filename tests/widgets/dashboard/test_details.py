import threading

import pandas as pd
import pytest

import geostreamz as gs
import geostreamz_widgets as gw
from tests.scenes import FIX, fix, live, stored, until
from tests.servers import free_port

HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.fixture
def dashboard(service):
    made = gw.Dashboard(service)
    yield made
    made.close()


def test_after_a_run_it_shows_totals_counts_that_add_up_events_and_rejects(service, dashboard):
    fixes = stored(service, [fix(t, n=n) for t, n in enumerate([HOSTILE, 0, 1, 2, 9])], name="fixes")
    some = fixes.filter("6 / n > 1", name="some")
    some.output(gs.outputs.Memory(), name="kept")
    some.rejects.output(gs.outputs.Memory(), name="bad")
    service.run()
    dashboard.details.receive({"choose": "some"})
    shown = dashboard.details.snapshot().content
    assert [(link["target"], link["rows"]) for link in shown["graph"]["links"]] == [
        ("some", 4),
        ("kept", 2),
        ("bad", 1),
    ]
    assert shown["counts"]["rows"][1][:8] == ["some", "filter", "4", "2", "1", "0", "1", "2"]
    assert [row[-1] for row in shown["events"]["rows"]] == ["2", "1"]
    assert [row[0] for row in shown["rejects"]["rows"]] == ["some", "fixes"]
    assert HOSTILE in shown["rejects"]["rows"][1][1]
    assert shown["health"]["rows"][0][:3] == ["fixes", "frame", "ended"]


def test_the_slow_step_is_the_bottleneck_and_its_wait_is_in_the_latency(service, dashboard):
    gate, (stream, fixes) = threading.Event(), live(service, name="fixes")
    slow = fixes.apply(lambda frame: gate.wait(30) and frame, returns=FIX, name="slow")
    slow.filter("n > 0").output(gs.outputs.Memory(last=1))
    service.start()
    dashboard.details.snapshot()
    stream.emit([fix(0), fix(1)])
    until(lambda: service.stats()["quiet_seconds"].fillna(0).max() > 0.3)
    gate.set()
    service.flush()
    graph = dashboard.details.snapshot().content["graph"]
    assert [node["name"] for node in graph["nodes"] if node["bottleneck"]] == ["slow"]
    assert [link["rate"] > 0 for link in graph["links"]] == [True, True, False]
    assert dashboard.throughput.snapshot().content["latency"][0] > 300


def test_only_the_newest_rejects_are_read(service):
    stored(service, pd.DataFrame([fix(0, n=f"bad {number}") for number in range(9)] + [fix(1)])).output(
        gs.outputs.Memory()
    )
    service.batch_rows = 2
    service.run()
    assert service.rejects(last=3)["position"].tolist() == [7, 8, 9]


CELL = f"""
import geostreamz as gs, geostreamz_widgets as gw, pandas as pd
ais = gs.Definition.infer(gs.sample.AIS, track_id="MMSI", time="BaseDateTime", x="LON", y="LAT")
harbor = gs.Service("details")
ships = harbor.input(gs.inputs.File(gs.sample.AIS, speed=10), ais, name="ships")
odd = ships.calculate({{"VesselName": {HOSTILE!r}.join("''"), "pace": "1 / SOG"}}, name="paces")
odd.output(gs.outputs.Memory(), name="kept")
dashboard = gw.Dashboard(harbor)
harbor.start()
dashboard
"""


def test_the_tabs_and_the_replay_speed_in_jupyterlab(new_lab):
    lab = new_lab()
    try:
        lab.open("details")
        lab.run(CELL)
        page = lab.page
        until(
            lambda: any(
                text.endswith("/s") and text != "0/s" for text in page.locator(".gsz-link-rate").all_text_contents()
            )
        )
        page.locator('.gsz-element[data-name="paces"]').click()
        page.get_by_role("table", name="Latest events").get_by_text(HOSTILE).first.wait_for()
        page.get_by_role("tab", name="Latest events").press("ArrowRight")
        page.get_by_role("table", name="Rejects").get_by_text("division by zero").first.wait_for()
        assert page.locator(".gsz-inside img").count() == 0
        page.get_by_label("Replay speed").select_option("Full speed")
        page.locator('.gsz-status[data-status="finished"]').wait_for()
        assert lab.python(value="int(harbor.stats().loc['ships', 'in'])") == 8689
    finally:
        lab.close()


def test_health_shows_a_stalled_input_and_an_output_that_is_down(service, dashboard):
    flow = service.input(gs.inputs.Tcp(port=free_port(), stall_after="10ms"), FIX, name="feed")
    flow.output(gs.outputs.Tcp(port=free_port()), name="onward")
    service.start()
    until(lambda: service.stats().loc["feed", "health"] == "stalled")
    feed, onward = dashboard.details.snapshot().content["health"]["rows"]
    assert (feed[2], feed[-1]) == ("stalled", "nothing has come for 10ms.")
    assert (onward[2], "Connection refused" in onward[-1]) == ("failed", True)
