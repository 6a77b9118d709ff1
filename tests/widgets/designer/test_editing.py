"""Edits of a graph, and what the Designer says of a run."""

import json
import re
import socket
from pathlib import Path

import pytest

import geostreamz as gs
import geostreamz_widgets as gw
from tests.connectors.wires import fetch
from tests.scenes import boxes, fix, live, until
from tests.servers import free_port
from tests.widgets.parts import canvas_of, data_of


@pytest.fixture
def chain(driver):
    driver.add("input", "file", path="fixes.csv")
    driver.add("step", "filter", where="n > 0")
    driver.add("output", "memory")
    return driver


def option(driver, name, wanted):
    return next(found for found in driver.say("select", name)["form"]["options"] if found["name"] == wanted)


def test_a_step_is_inserted_copied_and_deleted_with_no_gap(chain):
    chain.say("insert", "memory_output", type="calculate", link="filter", port="in")
    chain.say("set", "calculate", option="fields", value=[["m", "n + 1"]])
    assert (chain.links["calculate"], chain.links["memory_output"]) == (["filter"], ["calculate"])
    chain.say("copy", "calculate")
    assert chain.column("calculate_2", "out", "m") == list("234")
    chain.say("delete", "filter")
    assert (chain.links["calculate"], chain.links["calculate_2"]) == (["file_input"], ["file_input"])
    assert [node["name"] for node in chain.see()["graph"]["nodes"] if node["unread"]] == ["calculate_2"]


def test_a_step_that_is_linked_onward_goes_between(chain):
    chain.say("select", "filter")
    chain.add("step", "calculate", fields=[["m", "n + 1"]])
    assert "stands between" in chain.say("connect", "memory_output", link="calculate", port="in")["note"]
    assert chain.column("memory_output", "in", "n") == list("123")
    chain.say("connect", "memory_output", link="filter", port="in")
    assert chain.links["memory_output"] == ["calculate", "filter"]


def test_a_branch_keeps_its_links_while_its_name_is_typed(driver):
    driver.add("input", "file", path="fixes.csv")
    driver.add("step", "choice", when=[["low", "n < 1"], ["high", "n > 2"]])
    driver.add("output", "memory")
    driver.say("connect", "memory_output", link="choice.high", port="in")
    for name in ("hi", "", "low", "top"):
        driver.say("set", "choice", option="when", value=[["low", "n < 1"], [name, "n > 2"]])
    assert driver.links["memory_output"] == ["choice.low", "choice.top"]


def test_the_columns_of_a_table_a_flow_and_a_file_of_fences_are_lists(chain):
    Path("owners.csv").write_text("boat,owner\na,city\n")
    chain.say("select", "filter")
    chain.add("step", "enrich", table="owners.csv")
    assert [option(chain, "enrich", name)["choices"] for name in ("table_key", "fields")] == [["boat", "owner"]] * 2
    chain.say("set", "enrich", option="key", value=["id"])
    chain.say("set", "enrich", option="table_key", value=["boat"])
    chain.add("step", "join")
    chain.say("connect", "join", link="file_input", port="right")
    assert option(chain, "join", "right_key")["choices"] == ["id", "time", "lon", "lat", "n"]
    fences = boxes()
    fences.add_circle("buoy", 0, 0, 9, rank=1)
    fences.save("zones.gpkg")
    chain.add("step", "geotag")
    now = chain.say("fence columns", "geotag", file={"path": "zones.gpkg", "layer": ""})
    assert {"name", "rank"} <= set(now["answer"]["columns"])
    chain.say("read fences", "geotag", option="fences", file={"path": "zones.gpkg"})
    priority = option(chain, "geotag", "priority")
    assert (priority["kind"], "rank" in priority["choices"]) == ("column", True)


def test_an_elements_events_are_mapped_as_a_preview_and_as_they_pass(chain, service):
    chain.say("map", "filter")
    assert data_of(chain.designer.editor).points()[0].events["n"].to_pylist() == [3]
    stream, fixes = live(service, name="feed")
    fixes.output(gs.outputs.Memory(last=1), name="last")
    assert "filter: its events as they pass" in chain.press("start")["editor"]
    assert "as they pass" in chain.say("map", "last")["editor"]
    stream.emit(fix(0, id="b"))
    assert until(data_of(chain.designer.editor).points)[0].events["id"].to_pylist() == ["b"]


def test_fences_are_drawn_over_a_preview_until_the_service_runs(chain):
    chain.say("select", "filter")
    chain.add("step", "geofence")
    chain.say("new fences", "geofence", option="fences")
    canvas = canvas_of(chain.designer.editor.map)
    assert canvas.layers[1].data.points()[0].events["n"].to_pylist() == [3]
    chain.designer.editor.value.add_circle("buoy", 0, 0, 500)
    chain.press("start")
    assert len(canvas.layers) == 1


def test_what_no_single_box_shows_is_told_before_a_start(chain):
    chain.say("select", "filter")
    chain.add("output", "file", path="out.csv")
    copy = chain.say("copy", "file_output")["form"]["name"]
    until(lambda: "both write to" in chain.see()["obstacle"])
    chain.say("set", copy, option="path", value="other.csv")
    until(lambda: not chain.see()["obstacle"])


def test_withheld_rows_are_counted_as_such_and_can_be_sent(driver, service):
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        receiver.settimeout(30)
        driver.add("input", "file", path="fixes.csv", speed="1000")
        driver.add("output", "udp", port=str(receiver.getsockname()[1]))
        driver.press("start")
        assert service.wait(30)
        now = driver.see()
        assert (now["withheld"], now["counts"]["udp_output"]) == (4, [0, 0, 0, 4])
        assert "Nothing was sent" in driver.pane("udp_output", "out")["note"]
        assert "Send for real" in json.dumps(driver.pane("udp_output", "notices"))
        driver.press("send")
        assert service.wait(30)
        assert (driver.see()["withheld"], b'"a"' in receiver.recv(9999)) == (0, True)


def test_an_input_that_nothing_reads_listens_so_that_a_sample_can_be_taken(driver, service):
    port = free_port()
    driver.add("input", "http", port=str(port))
    with socket.create_server(("127.0.0.1", port)):
        assert "Could not start" in driver.press("start")["errors"][0]
    assert driver.say("select", "http_input")["errors"] == []
    assert driver.press("start")["status"] == "running"
    assert fetch(f"http://127.0.0.1:{port}/", b'{"id": "a", "speed": 2.5}')[0] < 300
    service.flush()
    driver.say("open editor", "http_input", option="")
    driver.say("close editor")
    assert list(service["http_input"].definition.fields) == ["id", "speed"]


def test_apply_says_beforehand_what_it_resets_and_late_rows_are_counted(driver, service):
    stream, fixes = live(service, name="fixes")
    fixes.filter("n >= 0", name="all").geofence(boxes(A=0), name="zones").output(gs.outputs.Memory(last=9))
    driver.press("start")
    for second in (5, 1):
        stream.emit(fix(second))
    service.flush()
    assert driver.see()["counts"]["zones"] == [1, 0, 1, 0]
    driver.say("set", "all", option="where", value="n > -1")
    assert service.resets() == []
    driver.say("set", "zones", option="dwell", value="5min")
    foretold = until(lambda: driver.see()["resets"])
    assert "would reset" in driver.say(command="start", seen=[])["refused"][""]
    assert len(service.notices()) == 1  # of the late row
    driver.say(command="start", seen=foretold)
    assert (
        until(lambda: service.notices()[1:]) == foretold == ["zones: its state is reset, because its options changed."]
    )


@pytest.mark.parametrize(
    "elements",
    [
        [("input", "http", {"port": "1"}), ("step", "filter", {"where": "a > 1"})],
        [("input", "http", {"port": "1"}), ("output", "memory", {})],
        [("input", "http", {"port": "1"})],
        [("input", "generator", {})],
        [("input", "generator", {"fields": [["n", "1"]]}), ("step", "motion", {})],
        [("input", "generator", {"fields": [["n", "1"]]}), ("step", "filter", {"where": "inside('a')"})],
        [("input", "file", {"path": "days.csv"})],
        [("input", "file", {"path": "fixes.csv"}), ("step", "motion", {}), ("step", "motion", {})],
        [("input", "file", {"path": "fixes.csv"}), ("step", "apply", {"function": "os:getcwd"})],
        [("input", "file", {"path": "fixes.csv"}), ("output", "file", {"path": "a.gpkg"})],
        [("input", "recording", {"path": "."})],
    ],
    ids=lambda elements: "-".join(element[1] for element in elements),
)
def test_no_message_says_to_type_python(driver, elements):
    Path("days.csv").write_text("day\n01/02/2024\n")
    for kind, type_name, values in elements:
        now = driver.add(kind, type_name, **values)
    said = [*now["form"]["errors"].values(), now["graph"]["nodes"][-1]["problem"]]
    said.append(driver.pane(now["form"]["name"], "out")["note"])
    assert any(said[:-1]) or "nothing to preview" in said[-1]
    assert not re.search(r"\w=|gs\.|preview\(|Memory\(", " ".join(said)), said


def test_a_dashboard_shows_the_speed_that_start_would_use_and_each_pass_of_a_loop(driver, service):
    service.input(
        gs.inputs.File(gs.sample.AIS, speed=60, loop=True), gs.Service.load(gs.sample.SERVICE)["ships"].definition
    ).output(gs.outputs.Memory(last=1))
    board = gw.Dashboard(service)
    service.start()
    service.set_speed(20_000)
    until(lambda: service.stats()["in"].max() > 20_000 and board.controls.snapshot().content["progress"] < 0.9)
    assert board.controls.snapshot().content["speed"] == 20_000
    service.stop()
    assert board.controls.snapshot().content["speed"] == 60
    board.close()
