"""Editing a description by name, as widgets do, and looking into a run."""

import threading
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import shapely

import geostreamz as gs
from geostreamz.extension import LogicalNode
from tests.scenes import FIX, boxes, fix, live, stored, until


def test_put_replaces_a_step_in_its_place_or_changes_nothing(service):
    memory = stored(service, [fix(n, n=n) for n in range(3)]).filter("n > 0", name="some").output(gs.outputs.Memory())
    service.put("some", gs.steps.Filter("n > 1"))
    before = service.description
    with pytest.raises(gs.Error, match="step some: .*Did you mean 'n'"):
        service.put("some", gs.steps.Filter("nn > 1"))
    with pytest.raises(gs.Error, match="in a circle"):
        service.put("some", gs.steps.Filter("n > 1"), "memory")
    assert service.description is before
    service.run()
    assert memory.to_pandas()["n"].tolist() == [2]


def test_elements_that_do_not_fit_are_kept_and_listed_and_can_be_undone(service):
    stored(service, [fix(0)]).drop("x", name="less").filter("n == 0", name="some").output(gs.outputs.Memory())
    good = service.description
    loose = LogicalNode("loose", gs.steps.Drop("n"), {}, named=True)
    service.description = {**good, "less": replace(good["less"], element=gs.steps.Drop("n")), "loose": loose}
    assert {name: problem[:20] for name, problem in service.problems().items()} == {
        "some": "there is no field 'n",
        "memory": "it reads some, which",
        "loose": "nothing is connected",
    }
    with pytest.raises(gs.Error, match="step some: there is no field 'n'"):
        service.start()
    service.description = good
    assert (service.problems(), service.run().loc["memory", "in"]) == ({}, 1)


def test_a_cell_still_replaces_its_branch_after_a_widget_has_edited_the_service(service):
    fixes = stored(service, [fix(0)])
    fixes.filter("n > 0").output(gs.outputs.Memory())
    service.description = dict(service.description)
    fixes.filter("n > 1").output(gs.outputs.Memory())
    assert [logical.kind for logical in service.description.values()] == ["input", "step", "output"]


def test_latest_rows_links_and_raw_records(service):
    stream, fixes = live(service, name="fixes")
    odd = fixes.filter("n % 2 == 1", name="odd")
    odd.output(gs.outputs.Memory(last=1))
    service.start()
    for start in range(0, 1200, 20):
        stream.emit([{**fix(n, n=n), "extra": 1} for n in range(start, start + 20)])
        service.flush()
    assert service.latest("odd", "in")["n"].tolist() == list(range(1150, 1200))
    assert service.latest("odd")["n"].tolist() == service.latest("memory")["n"].tolist() == list(range(1101, 1200, 2))
    assert service.links().to_numpy().tolist() == [["fixes", "out", "odd", 1200], ["odd", "out", "memory", 600]]
    assert [(record["n"], record["extra"]) for record in service.received("fixes")] == [
        (n, 1) for n in range(200, 1200)
    ]
    assert odd.preview(4)["n"].tolist() == [1197, 1199]


def test_latency_counts_the_wait_in_a_queue(service):
    gate, (stream, fixes) = threading.Event(), live(service, name="fixes")
    fixes.apply(lambda frame: gate.wait(30) and frame, returns=FIX, name="slow").output(gs.outputs.Memory(last=1))
    service.start()
    stream.emit([fix(0), fix(1)])
    waited = until(
        lambda: (lambda quiet: pd.notna(quiet) and quiet > 0.1 and quiet)(service.stats().loc["fixes", "quiet_seconds"])
    )
    assert service.stats().loc["slow", "queued"] == 2
    gate.set()
    service.flush()
    assert service.stats().loc["memory", "p50_ms"] >= waited * 1000
    assert service.stats().loc["slow", "queued"] == 0


def test_health_and_a_change_of_speed(service):
    memory = stored(service, [fix(0), fix(10**6)], speed=1, name="fixes").output(gs.outputs.Memory())
    service.start()
    until(lambda: service.stats().loc["fixes", "health"] == "flowing")
    service.pause()
    assert service.stats().loc["fixes", ["health", "speed"]].tolist() == ["paused", 1]
    service.resume()
    service.set_speed(10**7)
    assert service.wait(30)
    assert (len(memory.to_pandas()), service.stats().loc["fixes", "health"]) == (2, "ended")


def halve(record):
    return record["x"] / 2


def test_the_python_of_a_service_gives_the_same_rows_whatever_its_text_holds(service, folder):
    hostile = "a\"b'c\\n\n${x}{y} é"
    pd.DataFrame([fix(0, id=hostile), fix(5, 9.0, hostile)]).to_csv("fixes.csv", index=False)
    boxes(H=0).save("zones.geojson")
    drawn = gs.Geofences({hostile: shapely.box(0.1, 0.1, 1 / 3 + 1, 1)}, label="class")
    drawn.add_circle("round", 9, 0.5, 500, depth=1.5)
    fixes = service.input(gs.inputs.File("fixes.csv", format="csv"), FIX, name="1 import")
    table = pd.DataFrame(
        {"id": [hostile, None], hostile: pd.array([2**60 + 1, None]), "since": pd.Timestamp(0, tz="UTC")}
    )
    flow = fixes.enrich(table, key="id").geotag(gs.Geofences.read("zones.geojson"), choose="first")
    flow = flow.apply(halve, adds={"half": "double"}, per="record").calculate({"text": repr(hostile)})
    flow.merge(fixes, name="both").geofence(drawn, expire_after="90min").output(gs.outputs.File("out.csv"))
    fixes.rejects.output(gs.outputs.Memory())
    service.run()
    expected = Path("out.csv").read_text()
    Path("out.csv").unlink()
    exec(service.to_python(), {})
    assert Path("out.csv").read_text() == expected
    assert len(pd.read_csv("out.csv")) == 3
    assert service.newest.description.keys() == service.description.keys()


def test_what_has_no_python_is_named(service):
    stored(service, [fix(0)]).apply(eval("lambda frame: 1"), adds={"m": "long"}, name="own").output(gs.outputs.Memory())
    with pytest.raises(gs.Error, match="step own cannot be written as Python: .*source of <lambda> cannot be found"):
        service.to_python()


@pytest.mark.parametrize("name", [None, "some"])
def test_a_flow_made_before_an_edit_by_name_means_the_edited_element(service, name):
    some = stored(service, [fix(n, n=n) for n in range(3)]).filter("n > 0", name=name)
    some.output(gs.outputs.Memory(), name="first")
    for limit in (5, 1):
        service.put(some.name, gs.steps.Filter(f"n > {limit}"))
    later = some.calculate({"m": "n"}).output(gs.outputs.Memory(), name="later")
    assert service.run()["type"].tolist() == ["frame", "filter", "memory", "calculate", "memory"]
    assert later.to_pandas()["m"].tolist() == [2]


def test_the_python_has_what_functions_use_and_keeps_their_names_apart(service, folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    for module, amount in {"adding_one": 1, "adding_ten": 10}.items():
        Path(f"{module}.py").write_text(f"def add(frame):\n    return frame.assign(n=frame['n'] + {amount})\n")
    Path("cell.py").write_text(
        "import numpy as np\nFACTORS = [3]\n\ndef factor():\n    return sum(FACTORS[i] for i in [0])\n\n"
        "def scale(frame):\n    return frame.assign(n=np.abs(frame['n']) * factor())\n"
    )
    cell = {"__name__": "__main__"}
    exec(compile(Path("cell.py").read_text(), str(folder / "cell.py"), "exec"), cell)
    flow = stored(service, [fix(0, n=1)], name="scale")
    for function in (__import__("adding_one").add, __import__("adding_ten").add, cell["scale"]):
        flow = flow.apply(function, returns=FIX)
    flow.output(gs.outputs.Memory(), name="np")
    names = {}
    exec(service.to_python(), names)
    assert names["np_2"].to_pandas()["n"].tolist() == [36]


def test_the_python_of_fences_keeps_their_dates():
    fences, names = gs.Geofences(), {}
    fences.add("H", shapely.box(0, 0, 1, 1), since=pd.Timestamp("2024-01-02", tz="UTC"))
    exec(gs.to_python(fences), names)
    assert names["fences"]["H"].attributes == fences["H"].attributes


def test_saving_again_overwrites_no_file_that_is_read_or_is_not_its_own(service, folder):
    pd.DataFrame([fix(0)]).to_csv("fixes.csv", index=False)
    Path("h.fences.gpkg").write_text("not ours")
    service.input(gs.inputs.File("fixes.csv"), FIX).geotag(boxes(A=0), name="first").output(gs.outputs.Memory())
    service.save("h.yaml")
    service.save("h.yaml")
    assert len(list(folder.glob("*.gpkg"))) == 2
    loaded = gs.Service.load("h.yaml")
    loaded.put("second", gs.steps.Geotag(boxes(B=0), into="more"), "first")
    loaded.save("h.yaml")
    assert gs.Service.load("h.yaml")["second"].preview().loc[0, ["fences", "more"]].tolist() == [["A"], ["B"]]
    assert Path("h.fences.gpkg").read_text() == "not ours"
