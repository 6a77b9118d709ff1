"""The Designer's kernel side: the browser's messages go in, and snapshots come out."""

import http.server
import json
import threading
from pathlib import Path

import pytest

import geostreamz as gs
import geostreamz_widgets as gw
from geostreamz.extension import Held
from tests.scenes import FIX, boxes, fix, live, stored, until
from tests.steps.examples import EXAMPLES
from tests.widgets.designer.driver import DesignerDriver
from tests.widgets.parts import open_widgets

PLUG_IN = '''
from typing import ClassVar, Literal
from pydantic import SecretStr
import geostreamz as gs

class Signed(gs.steps.Filter):
    """Keep signed events.

    More words.
    """
    type: Literal["signed"] = "signed"
    token: SecretStr
    """Who signs."""
    level: Literal[1, 2] = 1
    weights: dict[str, list[float]] | None = None
'''


def test_a_service_is_built_previewed_run_and_saved(driver, service):
    assert "Add an input" in driver.press("start")["refused"][""]
    now = driver.add("input", "file", path="fix")
    assert "there is no file" in now["form"]["errors"]["path"]
    assert (now["form"]["options"][0]["choices"], driver.links) == (["fixes.csv"], {})
    driver.say("set", "file_input", option="path", value="fixes.csv")
    driver.add("step", "filter", where="n > 1")
    driver.add("output", "file", path="out.csv")
    assert driver.links == {"file_input": [], "filter": ["file_input"], "file_output": ["filter"]}
    assert (driver.column("filter", "in", "n"), driver.column("filter", "out", "n")) == (list("0123"), list("23"))
    assert driver.column("filter", "fields", "Role") == ["track id", "time", "x, EPSG:4326", "y, EPSG:4326", ""]
    driver.press("start")
    assert service.wait(30)
    assert driver.column("filter", "out", "n") == list("32")
    assert driver.see()["counts"]["file_output"] == [2, 0, 0, 0]
    assert driver.say("tab", tab="python")["python"]["code"] == driver.designer.python

    assert ".yaml" in driver.say("save", path="fixes.csv")["refused"][""]
    Path("mine.yaml").write_text("mine")
    assert driver.say("save", path="mine.yaml")["answer"]["confirm"]
    assert Path("mine.yaml").read_text() == "mine"
    driver.say("save", path="mine.yaml", replace=True)
    assert list(gs.Service.load("mine.yaml").description) == list(driver.links)


def test_a_query_outlasts_an_edit_of_its_step(driver, service):
    pytest.importorskip("sqlalchemy")
    Path("empty.db").touch()
    Path("service.yaml").write_text("""
        inputs: {fixes: {type: file, path: fixes.csv}}
        steps:
          owned: {type: enrich, from: fixes, key: id, table: {url: "sqlite:///empty.db", sql: "SELECT 'a' id, 1 AS m"}}
        outputs: {out: {type: file, from: owned, path: out.csv}}
    """)
    service.description = gs.Service.load("service.yaml").description
    driver.say("select", "owned")
    form = driver.say("set", "owned", option="prefix", value="its_")["form"]
    assert (form["errors"], driver.column("owned", "out", "its_m")) == ({}, list("1111"))
    assert 'gs.Sql("sqlite:///empty.db"' in driver.designer.python.replace("\n", "").replace("  ", "")


def test_an_error_stands_beside_its_cause_and_keeps_the_service_from_starting(driver, service):
    driver.add("input", "file", path="fixes.csv")
    assert list(driver.say("set", "file_input", option="speed", value="fast")["form"]["errors"]) == ["speed"]
    assert "file_input: speed" in driver.press("start")["refused"][""]
    assert "could not save" in driver.say("save", path="a.yaml")["refused"][""]
    driver.say("set", "file_input", option="speed", value="")
    assert "Did you mean 'n'" in driver.add("step", "filter", where="nn > 1")["form"]["errors"]["where"]
    assert driver.column("filter", "out", "n") == list("0123")
    assert "rows that reach it" in driver.see()["pane"]["note"]
    driver.say("delete", "filter")
    assert list(driver.add("output", "memory")["form"]["errors"]) == [":from"]
    assert service.status == "new"


def test_links_names_and_their_history(driver):
    driver.add("input", "file", path="fixes.csv")
    driver.add("step", "filter")
    assert "not filled in" in driver.add("output", "memory")["form"]["errors"][":from"]
    assert driver.links == {"file_input": [], "memory_output": []}
    for text in ("n", "n >", "n > 1"):
        driver.say("set", "filter", option="where", value=text)
    driver.say("connect", "memory_output", link="file_input", port="in")
    driver.add("output", "file", path="bad.csv")
    driver.say("disconnect", "file_output", link="filter", port="in")
    driver.say("disconnect", "file_output", link="file_input", port="in")
    driver.say("connect", "file_output", link="filter.rejects", port="in")
    driver.say("rename", "filter", name="some")
    whole = {"file_input": [], "some": ["file_input"], "memory_output": ["some", "file_input"]}
    whole["file_output"] = ["some.rejects"]
    assert (driver.links, driver.designer.value.problems()) == (whole, {})
    assert "circle" in driver.say("connect", "some", link="some", port="in")["refused"][""]
    assert "another element" in driver.say("rename", "some", name="file_input")["refused"][""]
    assert "will not do" in driver.say("rename", "some", name="a.b")["refused"][""]
    driver.say("delete", "some")
    assert driver.links == {"file_input": [], "memory_output": ["file_input"], "file_output": []}
    driver.say("undo")
    assert driver.links == whole
    steps = 1
    while driver.say("undo")["undo"]:
        steps += 1
    assert (driver.links, steps) == ({}, 12)
    for _ in range(steps):
        driver.say("redo")
    assert driver.links == whole


def test_cells_and_the_graph_follow_each_other(driver, service):
    fixes = stored(service, [fix(n, n=n) for n in range(3)], name="fixes")
    memory = fixes.filter("n > 0", name="some").output(gs.outputs.Memory())
    driver.say("set", "some", option="where", value="n > 1")
    driver.say("set", "fixes", option="max_ahead", value="1h")
    service.run()
    assert memory.to_pandas()["n"].tolist() == [2]
    driver.add("step", "calculate")
    service.put("some", gs.steps.Filter("n == 0"))
    now = driver.say("select", "some")
    assert now["form"]["options"][0]["value"] == "n == 0"
    assert "calculate" in [node["name"] for node in now["graph"]["nodes"]]
    again = gs.Service(service.name)
    stored(again, [fix(0)], name="other")
    assert [node["name"] for node in driver.see()["graph"]["nodes"]] == ["other"]
    assert driver.designer.value is again


def test_undo_brings_a_design_back_after_its_cell_is_run_again(driver, service):
    driver.add("input", "file", path="fixes.csv")
    driver.designer.close()
    again = DesignerDriver(gs.Service(service.name))
    assert again.links == {}
    again.say("undo")
    assert again.links == {"file_input": []}
    again.designer.close()


def test_an_edit_waits_for_apply(driver, service):
    stream, fixes = live(service, name="fixes")
    memory = fixes.filter("n > 0", name="some").output(gs.outputs.Memory(last=9))
    assert not driver.press("start")["changed"]
    assert driver.say("set", "some", option="where", value="n > 5")["changed"]
    stream.emit([fix(0, n=1)])
    service.flush()
    assert not driver.press("start")["changed"]
    stream.emit([fix(1, n=2), fix(2, n=6)])
    service.flush()
    assert memory.to_pandas()["n"].tolist() == [1, 6]
    assert [driver.press(command)["status"] for command in ("pause", "resume", "stop")] == [
        "paused",
        "running",
        "stopped",
    ]


def test_a_function_is_called_only_when_asked(driver, service):
    calls = []
    flow = stored(service, [fix(0)]).apply(lambda frame: calls.append(1) or frame, returns=FIX, name="own")
    flow.geofence(gs.Geofences(), name="fence").map_fields({"who": "id"}, name="map").output(gs.outputs.Memory())
    assert driver.column("own", "in", "id") == ["a"]
    assert all(driver.pane(name, "out")["ask"] for name in ("own", "map", "memory"))
    for name, option, kind in [("map", "", gw.FieldMapper), ("fence", "fences", gw.GeofenceEditor)]:
        driver.say("open editor", name, option=option)
        assert isinstance(driver.designer.editor, kind)
    assert not calls
    driver.say("preview", "own")
    assert (driver.column("own", "out", "id"), bool(calls)) == (["a"], True)


@pytest.mark.slow
def test_editors_apply_to_their_cards_and_leave_no_widget_behind(driver, service):
    def apply(value):
        driver.designer.editor.value = value
        driver.designer.editor.receive({"apply": True})

    before = open_widgets()
    driver.add("input", "file", path="fixes.csv")
    driver.say("open editor", "file_input", option="")
    apply(service["file_input"].definition.with_fields({"n": "short"}))
    assert service["file_input"].definition["n"].type == "short"
    driver.add("step", "geofence")
    driver.say("new fences", "geofence", option="fences")
    assert driver.designer.editor.value is service.description["geofence"].element.fences
    boxes(A=0).save("zones.geojson")
    now = driver.say("read fences", "geofence", option="fences", file={"path": "zones.geojson", "name": ""})
    assert (driver.designer.editor, now["form"]["options"][0]["choices"]) == (None, ["zones (1 fence)"])
    driver.add("step", "geotag")
    driver.say("choose", "geotag", option="fences", choice="0")
    assert service.description["geotag"].element.fences is service.description["geofence"].element.fences
    driver.add("step", "map_fields")
    driver.say("open editor", "map_fields", option="")
    apply(gs.steps.MapFields({"what": "transition"}))
    assert driver.column("map_fields", "out", "what") == ["enter", "exit"]
    driver.say("open editor", "map_fields", option="to")
    apply(gs.Definition(fields={"what": "string", "n": "long"}))
    assert driver.column("map_fields", "out", "n") == ["0", "1"]
    driver.say("undo")
    assert driver.designer.editor is None
    assert open_widgets() == before


def test_a_plug_in_has_a_form_with_no_widget_code(driver, service, folder, monkeypatch):
    (folder / "designed_step.py").write_text(PLUG_IN)
    (info := folder / "signed-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: signed\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[geostreamz.steps]\nsigned = designed_step:Signed\nbroken = not_there:X\n")
    monkeypatch.syspath_prepend(folder)
    driver.designer.close()
    driver.designer = gw.Designer(service)
    offers = {offer["type"]: offer for offer in driver.see()["palette"]["step"]}
    assert (offers["signed"]["summary"], offers["broken"]["usable"]) == ("Keep signed events.", False)
    assert [name for name, offer in offers.items() if offer["family"] == "Plug-ins"] == ["broken", "signed"]
    driver.add("input", "file", path="fixes.csv")
    form = driver.add("step", "signed", where="n > 2", token="hunter2", level="2", weights="a: [1, 2]")["form"]
    kinds = {option["name"]: option["kind"] for option in form["options"]}
    inherited = {"fences": "geofences", "expire_after": "duration", "key": "fields", "match": "expressions"}
    inherited["within"] = "distance"
    assert kinds == {"token": "secret", "where": "expression", "level": "choice", "weights": "yaml"} | inherited
    assert "environment variable" in form["errors"]["token"]
    driver.say("set", "signed", option="token", value="${TOKEN}")
    step = service.description["signed"].element
    assert (step.level, step.weights, driver.column("signed", "out", "n")) == (2, {"a": [1, 2]}, ["3"])
    service.put("signed", step.copy(token="from a cell"))
    assert "from a cell" not in json.dumps(driver.say("set", "signed", option="token", value=""))
    assert service.description["signed"].element.token.get_secret_value() == "from a cell"


def test_a_file_that_cannot_be_inferred_gets_its_definition_from_the_editor(driver, service):
    Path("days.csv").write_text("day,n\n01/02/2024,1\n03/04/2024,x\n")
    assert list(driver.add("input", "file", path="days.csv")["form"]["errors"]) == ["path"]
    driver.say("open editor", "file_input", option="")
    driver.designer.editor.value = gs.Definition(fields={"day": {"type": "date", "format": "%d/%m/%Y"}, "n": "long"})
    driver.designer.editor.receive({"apply": True})
    assert driver.column("file_input", "out", "day") == ["2024-02-01 00:00:00 UTC"]
    (reason,) = driver.column("file_input", "rejects", "reason")
    driver.add("output", "memory")
    service.run()
    assert driver.column("file_input", "rejects", "reason") == [reason]
    assert "latest" in driver.see()["pane"]["note"]


@pytest.mark.parametrize("merged", [False, True])
def test_new_fences_are_drawn_where_the_events_are(driver, service, monkeypatch, merged):
    shown = []
    monkeypatch.setattr(gw.LiveMap, "fit", lambda _, fences: shown.extend(fence.shape.bounds for fence in fences))
    boxes(A=3, B=6).save("areas.geojson")
    driver.add("input", "file", path="areas.geojson")
    driver.add("step", "geotag")
    if merged:
        driver.add("input", "file", path="areas.geojson")
        driver.say("connect", "geotag", link="file_input_2", port="in")
    driver.say("new fences", "geotag", option="fences")
    assert shown == [pytest.approx((3, 0, 7, 1), abs=1e-5)]


def test_undo_brings_a_design_back_after_run_all(driver, service):
    driver.add("input", "file", path="fixes.csv")
    driver.add("step", "filter", where="n > 1")
    again = gs.Service(service.name)
    again.input(gs.inputs.File("fixes.csv"))
    driver.see()
    second = DesignerDriver(again)
    second.say("undo")
    assert second.links == {"file_input": [], "filter": ["file_input"]}
    second.designer.close()


def test_typing_is_undone_as_one_only_until_something_else_is_done(driver):
    driver.add("input", "file", path="fixes.csv")
    driver.add("step", "filter", where="n > 1")
    driver.say("select", "filter")
    driver.say("set", "filter", option="where", value="n > 2")
    driver.say("undo")
    assert driver.designer.value.description["filter"].element.where == "n > 1"


def test_an_editor_with_changes_is_not_closed_by_opening_another(driver):
    driver.add("input", "file", path="fixes.csv")
    driver.add("step", "map_fields")
    driver.say("open editor", "map_fields", option="")
    driver.designer.editor.value = gs.steps.MapFields({"twice": "n * 2"})
    assert "has changes" in driver.say("open editor", "file_input", option="")["refused"][""]
    assert driver.designer.editor.value.fields == {"twice": "n * 2"}


def test_a_pasted_sample_does_not_change_the_format_of_the_file(driver):
    driver.add("input", "file", path="fixes.csv")
    driver.say("open editor", "file_input", option="")
    driver.designer.editor.receive({"text": '[{"id": "a"}]'})
    driver.designer.editor.receive({"apply": 1})
    assert driver.designer.value["file_input"].preview().to_dict("list") == {"id": ["a"] * 4}


def test_fences_read_from_a_saved_file_keep_their_categories(driver):
    fences = boxes(A=0)
    fences.add_circle("A", 5, 0, 100, category="danger")
    fences.save("zones.gpkg")
    driver.add("input", "file", path="fixes.csv")
    driver.add("step", "geofence")
    driver.say("read fences", "geofence", option="fences", file={"path": "zones.gpkg", "name": "", "category": ""})
    read = driver.designer.value.description["geofence"].element.fences
    assert [fence.category for fence in read] == ["fences", "danger"]


@pytest.mark.slow
@pytest.mark.parametrize("step", EXAMPLES, ids=[step.type for step in EXAMPLES])
def test_every_step_is_built_from_its_form(driver, service, step):
    rows = [fix(t, x=[0.2, 0.7, 2.5, 9][t % 4], id="abc"[t % 3], n=t % 5) | {"cargo": ["oil"]} for t in range(30)]
    source = stored(service, rows, FIX.with_fields({"cargo": {"type": "string", "many": True}}), name="rows")
    source.output(gs.outputs.Memory(), name="kept")
    Path("owners.csv").write_text("id,owner\na,city\n")
    driver.say("select", "rows")
    driver.add("step", step.type)
    # A path keeps the folder that was current when it was given.
    expected = step.copy(network=step.network.path.text) if hasattr(step, "network") else step
    for option, value in gs.catalog.to_form(step).items():
        # What only a cell can hold is given in a form by name.
        if isinstance(value, Held):
            given = getattr(step, option)
            value = f"{given.__module__}:{given.__name__}" if callable(given) else "owners.csv"
            expected = step.copy(**{option: value})
        # Fences and definitions are chosen in the kernel. All else comes from the browser.
        held = isinstance(value, gs.Geofences | gs.Definition)
        driver.say("set", step.type, option=option, value=value if held else json.loads(json.dumps(value)))
    for port in set(step.input_ports[1:]) - set(step.optional_ports):
        driver.say("connect", step.type, link="rows", port=port)
    now = driver.see()
    assert (now["form"]["errors"], now["refused"]) == ({}, {})
    assert service.description[step.type].element == expected
    driver.say("preview", step.type)
    pane = driver.pane(step.type, "out")
    assert pane["table"]["columns"] == list(service[step.type].definition.fields)


def test_a_geofence_takes_fences_from_its_form_or_from_a_flow(driver, service):
    def state():
        return next(node["state"] for node in driver.see()["graph"]["nodes"] if node["name"] == "geofence")

    driver.add("input", "file", path="fixes.csv")
    driver.add("step", "buffer", distance="500m")
    driver.say("select", "file_input")
    first = driver.add("step", "geofence")["form"]["options"][0]
    assert (first["name"], first["required"], state(), "geofence" in driver.links) == (
        "fences",
        True,
        "unfinished",
        False,
    )
    form = driver.say("connect", "geofence", link="buffer", port="fences")["form"]
    assert (form["options"][0]["required"], form["errors"], state()) == (False, {}, "")
    assert driver.column("geofence", "out", "fence")
    assert list(driver.say("disconnect", "geofence", link="buffer", port="fences")["form"]["errors"]) == ["fences"]
    assert (driver.say("new fences", "geofence", option="fences")["form"]["errors"], state()) == ({}, "")


@pytest.mark.slow
@pytest.mark.parametrize("run", [False, True])
def test_each_port_has_its_own_rows(driver, run):
    def column(name, tab, port):
        driver.say("port", port=port)
        return sorted(driver.column(name, tab, "n"))

    driver.add("input", "file", path="fixes.csv")
    driver.add("step", "choice", when=[["low", "n < 1"], ["high", "n > 2"]])
    assert list(driver.add("step", "join", prefix="r_")["form"]["errors"]) == [":from right"]
    driver.say("connect", "join", link="choice.high", port="right")
    driver.add("output", "memory")
    assert driver.links["join"] == ["choice.low", "choice.high"]
    if run:
        driver.press("start")
        until(lambda: driver.see()["status"] == "finished")
    assert driver.pane("choice", "out")["ports"] == ["low", "high", "otherwise"]
    assert [column("choice", "out", port) for port in ("low", "high", "otherwise")] == [["0"], ["3"], ["1", "2"]]
    assert [column("join", "in", port) for port in ("left", "right")] == [["0"], ["3"]]


def test_a_call_sends_requests_only_when_preview_is_pressed(driver):
    asked = []

    class Registry(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append((self.path, self.headers["X-Fleet"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"owner": "city"}')

    with http.server.HTTPServer(("127.0.0.1", 0), Registry) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        driver.add("input", "file", path="fixes.csv")
        url = f"http://127.0.0.1:{server.server_port}/{{id}}"
        driver.add("step", "call", url=url, adds="owner: string", headers="X-Fleet: north")
        driver.add("step", "geotag")
        driver.say("new fences", "geotag", option="fences")
        assert all(driver.pane(name, "out")["ask"] for name in ("call", "geotag"))
        assert not asked
        driver.say("preview", "geotag")
        assert set(driver.column("geotag", "out", "owner")) == {"city"}
        sent = list(asked)
        driver.designer.editor.value.add_circle("buoy", 0.5, 0.5, 100)
        assert driver.pane("geotag", "out")["ask"]
        assert (asked, set(sent)) == (sent, {("/a", "north")})
        server.shutdown()


def test_the_port_for_late_rows_is_drawn_once_it_is_read(driver):
    def outlets(name):
        return next(node["outlets"] for node in driver.see()["graph"]["nodes"] if node["name"] == name)

    driver.add("input", "file", path="fixes.csv")
    driver.add("step", "choice", when=[["late", "n < 1"]])
    driver.add("step", "deduplicate")
    assert "deduplicate.late" in driver.add("output", "memory")["form"]["readable"]
    assert (outlets("choice"), outlets("deduplicate")) == (["late", "otherwise", "rejects"], [None, "rejects"])
    driver.say("connect", "memory_output", link="deduplicate.late", port="in")
    assert outlets("deduplicate") == [None, "late", "rejects"]
