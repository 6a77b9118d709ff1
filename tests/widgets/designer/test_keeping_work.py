"""Files, drafts and imports: what the Designer keeps, and what it asks before it replaces."""

import json
import stat
from pathlib import Path

import pytest

import geostreamz as gs
from tests.scenes import boxes, fix, stored
from tests.widgets.designer.driver import DesignerDriver

FILE = """
name: port
definitions:
  fix: {track_id: id, time: time, geometry: {x: lon, y: lat}}
inputs:
  fixes: {type: file, path: ../fixes.csv, definition: fix}
steps:
  some: {type: filter, from: fixes, where: n > 0}
outputs:
  out: {type: file, from: some, path: out.csv}
"""


@pytest.fixture
def anew(driver):
    """Opens a Designer as a new kernel would, with nothing but the disk."""
    made = [driver]

    def opened(given):
        made[-1].designer.close()
        gs.Service(made[-1].designer.value.name)
        made.append(DesignerDriver(given))
        return made[-1]

    Path("work").mkdir()
    Path("work/port.yaml").write_text(FILE)
    yield opened
    made[-1].designer.close()


def boxes_of(driver):
    return {node["name"]: node["state"] for node in driver.see()["graph"]["nodes"]}


def values(driver, name):
    return {option["name"]: option["value"] for option in driver.say("select", name)["form"]["options"]}


def test_a_file_opens_runs_and_is_saved_back_with_its_boxes_where_they_were_put(anew):
    driver = anew("work/port.yaml")
    assert (driver.links["out"], driver.see()["unsaved"], driver.see()["path"]) == (["some"], False, "work/port.yaml")
    places = [[node["key"], 300, 100 * n] for n, node in enumerate(driver.see()["graph"]["nodes"])]
    driver.say("move", places=places)
    assert driver.say("set", "some", option="where", value="n > 1")["unsaved"]
    driver.press("start")
    assert driver.designer.value.wait(30)
    assert len(Path("work/out.csv").read_text().splitlines()) == 3
    now = driver.say("save", path="work/port.yaml")
    assert (now["answer"]["note"][:5], now["unsaved"]) == ("Saved", False)
    assert gs.Service.load("work/port.yaml").description["some"].element.where == "n > 1"
    now = anew(Path("work/port.yaml")).see()
    assert ([node["place"] for node in now["graph"]["nodes"]], now["offer"]) == ([place[1:] for place in places], "")


def test_an_unfinished_design_and_its_drawn_fences_come_back(anew):
    driver = anew("ferries")
    driver.add("input", "file", path="fixes.csv", speed="fast")
    driver.say("set", "file_input", option="speed", value="")
    driver.add("step", "geofence")
    driver.say("new fences", "geofence", option="fences")
    driver.designer.editor.value.add_circle("buoy", 0.5, 0.5, 100, depth=3)
    driver.add("step", "calculate", fields=[["twice", ""]])
    driver.add("output", "file")
    before = driver.see()["graph"]["links"], boxes_of(driver)
    driver = anew("ferries")
    now = driver.see()
    assert ((now["graph"]["links"], boxes_of(driver)), now["unsaved"], now["offer"]) == (before, True, "")
    assert values(driver, "calculate")["fields"] == [["twice", ""]]
    (buoy,) = driver.designer.value.description["geofence"].element.fences
    assert (buoy.name, buoy.circle.radius, dict(buoy.attributes)) == ("buoy", 100, {"depth": 3})
    assert driver.column("geofence", "out", "transition") == ["enter", "exit"]


def test_a_saved_design_comes_back_under_its_name_as_its_file_now_is(anew):
    driver = anew("ferries")
    driver.add("input", "file", path="fixes.csv")
    driver.add("step", "filter", where="n > 1")
    driver.say("save", path="ferries.yaml")
    Path("ferries.yaml").write_text(Path("ferries.yaml").read_text().replace("n > 1", "n > 2"))
    driver = anew("ferries")
    assert (values(driver, "filter")["where"], driver.see()["unsaved"]) == ("n > 2", False)


def test_a_draft_of_a_file_that_has_changed_is_offered_until_it_is_answered(anew):
    anew("work/port.yaml").say("set", "some", option="where", value="n > 1")
    assert values(anew("work/port.yaml"), "some")["where"] == "n > 1"
    Path("work/port.yaml").write_text(FILE.replace("n > 0", "n > 2"))
    driver = anew("work/port.yaml")
    assert (values(driver, "some")["where"], bool(driver.see()["offer"])) == ("n > 2", True)
    driver.say("set", "some", option="where", value="n > 3")
    driver = anew("work/port.yaml")
    assert values(driver, "some")["where"] == "n > 3"
    driver.say("restore")
    assert values(driver, "some")["where"] == "n > 1"
    assert driver.say("save", path="work/port.yaml")["answer"]["confirm"]
    assert driver.say("decline")["offer"] == ""


def test_a_draft_over_a_cells_service_takes_what_has_no_text_from_that(anew):
    def built():
        service = gs.Service("celled")
        stored(service, [fix(n, n=n) for n in range(3)], name="rows").filter("n > 0", name="some").output(
            gs.outputs.Memory()
        )
        return service

    driver = anew(built())
    assert not Path(".geostreamz-drafts").exists()
    driver.say("set", "some", option="where", value="n > 1")
    driver.designer.close()
    driver = DesignerDriver(built())
    assert driver.column("some", "out", "n") == ["1", "2"]
    driver.say("restore")
    assert driver.column("some", "out", "n") == ["2"]
    driver.designer.close()


def test_a_draft_holds_no_secret_and_only_its_owner_reads_it(driver):
    driver.add("output", "webhook", headers="Authorization: Bearer hunter2")
    driver.add("output", "webhook", url="https://example.org/?token=hunter2", headers="X-Fleet: north")
    driver.add("output", "mqtt", password="hunter2")
    driver.add("output", "postgis", url="postgresql://me:hunter2@example.org/db", password="${PG}")
    (draft,) = Path(".geostreamz-drafts").glob("*.json")
    assert [word in draft.read_text() for word in ("hunter2", "north", "${PG}")] == [False, True, True]
    assert stat.S_IMODE(draft.parent.stat().st_mode) == 0o700


def test_a_draft_that_cannot_be_kept_or_read_is_told(anew):
    Path(".geostreamz-drafts").touch()
    assert "No draft can be kept" in anew("ferries").add("input", "file")["errors"][0]
    Path(".geostreamz-drafts").unlink()
    anew("ferries").add("input", "file")
    (draft,) = Path(".geostreamz-drafts").glob("*.json")
    draft.write_text("{")
    assert "damaged" in anew("ferries").see()["note"]


def test_saving_over_a_file_that_was_edited_meanwhile_asks(anew):
    driver = anew("work/port.yaml")
    Path("work/port.yaml").write_text(edited := FILE + "# theirs\n")
    assert "changed by another program" in driver.say("save", path="work/port.yaml")["answer"]["note"]
    assert Path("work/port.yaml").read_text() == edited
    driver.say("save", path="work/port.yaml", replace=True)
    assert "confirm" not in driver.say("save", path="work/port.yaml")["answer"]


def test_opening_another_file_sets_unsaved_work_aside(anew):
    driver = anew("ferries")
    driver.add("input", "file", path="fixes.csv")
    assert "no file" in driver.say("open", path="nowhere.yaml")["refused"][""]
    assert driver.say("open", path="work/port.yaml")["name"] == driver.designer.value.name == "port"
    driver.say("restore")
    assert (driver.designer.value.name, driver.links) == ("ferries", {"file_input": []})


@pytest.mark.parametrize("message", [{"do": "close editor"}, {"do": "save", "path": "a.yaml"}, {"command": "start"}])
def test_an_edited_definition_is_applied_by_close_save_and_start(driver, service, message):
    driver.add("input", "file", path="fixes.csv")
    driver.say("open editor", "file_input", option="")
    editor = driver.designer.editor
    editor.value = None
    assert "cannot be applied" in driver.say(**message)["refused"][""]
    editor.value = service["file_input"].definition.with_fields({"n": "short"})
    assert driver.see()["unapplied"]
    assert not driver.say(**message)["unapplied"]
    assert service["file_input"].definition["n"].type == "short"
    assert "path" not in message or gs.Service.load("a.yaml")["file_input"].definition["n"].type == "short"


def test_start_reads_a_changed_file_of_fences_again(driver, service):
    boxes(A=0).save("zones.geojson")
    driver.add("input", "file", path="fixes.csv")
    driver.add("step", "geofence")
    driver.say("read fences", "geofence", option="fences", file={"path": "zones.geojson"})
    driver.add("output", "memory")
    counts = []
    for fences in (boxes(A=0), boxes(A=0, B=2)):
        fences.save("zones.geojson")
        driver.press("start")
        assert service.wait(30)
        counts.append(driver.see()["counts"]["geofence"][0])
    driver.say("save", path="a.yaml")
    assert counts == [2, 4] == [2, gs.Service.load("a.yaml").run().loc["geofence", "out"]]


def test_an_imported_input_takes_any_definition_of_its_export(anew):
    driver = anew("imported")
    _, path, _ = driver.say("open", path=str(gs.sample.GEOEVENT_EXPORT))["answer"]["services"][0]
    driver.say("open", path=path)
    assert "Tide" in driver.add("input", "push")["form"]["definitions"]
    assert driver.say("take definition", "push_input", name="Tide")["form"]["definition"].startswith("Tide (")


def test_an_import_is_mended_and_run(anew):
    driver = anew("imported")
    services = driver.say("open", path=str(gs.sample.GEOEVENT_EXPORT))["answer"]["services"]
    (path,) = (path for _, path, state in services if state == "to be mended")
    before = driver.say("open", path=path)["graph"]
    (node,) = (node for node in before["nodes"] if node["state"] == "unconverted")
    assert "custom processor" in node["problem"]
    assert "Python" not in node["problem"]
    assert {other["state"] for other in before["nodes"]} == {"", "unconverted", "waiting"}
    assert node["name"] in driver.press("start")["refused"][""]
    driver = anew("imported")
    assert boxes_of(driver)[node["name"]] == "unconverted"
    driver.say("retype", node["name"], type="calculate")
    now = driver.say("set", node["name"], option="fields", value=[["minutes", "5.0"]])
    assert now["graph"]["links"] == before["links"]
    assert set(boxes_of(driver).values()) == {""}
    assert not driver.say("save", path=path)["answer"].get("confirm")
    gs.Service.load(path).check()


def test_a_design_that_was_begun_by_name_has_its_draft_under_its_file_too(anew):
    driver = anew("begun")
    driver.add("input", "file", path="fixes.csv")
    driver.add("output", "memory")
    driver.say("save", path="begun.yaml")
    driver.say("set", "memory_output", option="last", value="7")
    driver = anew("begun.yaml")
    assert (values(driver, "memory_output")["last"], driver.see()["unsaved"]) == ("7", True)
    driver.say("set", "memory_output", option="last", value="8")
    driver = anew("begun")
    assert values(driver, "memory_output")["last"] == "8"
    assert driver.say("open", path="work/port.yaml")["offer"].endswith("(the service begun)")


def test_every_service_of_a_real_export_opens_and_comes_back(anew, real_data):
    driver = anew("routes")
    services = driver.say("open", path=str(real_data / "geoevent/route_monitor_10.2.2.xml"))["answer"]["services"]
    assert len(services) == 7
    for _, path, state in services:
        now = driver.say("open", path=path)
        assert (now["refused"], any(node["problem"] for node in now["graph"]["nodes"])) == ({}, bool(state))
        driver.say("copy", now["graph"]["nodes"][0]["name"])
        before = {name: (state, json.dumps(values(driver, name))) for name, state in boxes_of(driver).items()}
        driver = anew("routes")
        assert {name: (state, json.dumps(values(driver, name))) for name, state in boxes_of(driver).items()} == before
