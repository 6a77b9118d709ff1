import pandas as pd
import pytest
from ruamel.yaml import YAML

import geostreamz as gs
from tests.connectors.arcgis.fake import Refusal, column
from tests.connectors.pulled import more, values
from tests.scenes import FIX, fix, live, until


def square(left):
    return {"rings": [[[left, 0], [left, 1], [left + 1, 1], [left + 1, 0], [left, 0]]]}


@pytest.fixture
def zones(layer):
    layer.info["geometryType"] = "esriGeometryPolygon"
    for n, name in enumerate("abcd"):
        layer.add(square(2 * n), id=name, n=n + 10)
    return layer


def refuse(operation, form):
    raise Refusal(503, "Wait")


@pytest.mark.slow
def test_a_table_is_refreshed_and_outlasts_an_outage(service, zones):
    stream, flow = live(service)
    flow = flow.enrich(gs.FeatureLayer(zones.url), key="id", fields="n", prefix="zone_", refresh="10ms")
    memory = flow.output(gs.outputs.Memory(last=10))
    service.start()
    for sent, change in enumerate([{}, {"n": 99}, None], 1):
        if change is None:
            zones.before = refuse
        else:
            zones.rows[4]["attributes"] |= change
        more(zones.requests, 7)
        stream.emit(fix(0, id="d"))
        until(lambda sent=sent: len(values(memory, "id")) == sent)
    assert values(memory, "zone_n") == [13, 99, 99]


@pytest.mark.slow
def test_fences_are_kept_in_step(service, zones):
    fences = gs.Geofences.read(gs.FeatureLayer(zones.url, where="n < 13"), refresh="10ms")
    assert [(fence.category, fence.name) for fence in fences] == [("Buses", "1"), ("Buses", "2"), ("Buses", "3")]
    stream, flow = live(service)
    memory = flow.geofence(fences).output(gs.outputs.Memory(last=10))
    service.start()
    stream.emit(fix(0))
    until(lambda: values(memory, "fence"))
    del zones.rows[1]
    until(lambda: len(values(memory, "fence")) == 2)
    assert values(memory, "fence", "transition", "cause")[1] == ("1", "exit", "fence_changed")
    zones.rows = {}
    until(lambda: not len(fences))


@pytest.fixture
def saved(service, zones, folder, monkeypatch):
    monkeypatch.setenv("KEY", "abc")
    source = gs.FeatureLayer(zones.url, token="${KEY}")
    pd.DataFrame([fix(0, 2.5, id="c")]).to_csv("fixes.csv", index=False)
    flow = service.input(gs.inputs.File("fixes.csv"), FIX).enrich(source, key="id", fields="n", prefix="zone_")
    flow.geotag(gs.Geofences.read(source, name="id"), choose="first", attributes="OBJECTID").output(
        gs.outputs.File("out.csv")
    )
    service.save("service.yaml")
    zones.requests.clear()
    return folder / "service.yaml"


@pytest.mark.slow
def test_a_file_is_loaded_checked_and_saved_with_no_connection(saved, zones, monkeypatch):
    text = saved.read_text()
    monkeypatch.delenv("KEY")
    loaded = gs.Service.load(saved)
    loaded.check()
    loaded.save(saved)
    assert (zones.requests, saved.read_text()) == ([], text)
    monkeypatch.setenv("KEY", "abc")
    loaded.run()
    assert pd.read_csv("out.csv").loc[0, ["zone_n", "fences", "fences_OBJECTID"]].tolist() == [12, "b", 2]


@pytest.mark.slow
def test_its_python_runs(saved, service):
    exec(service.to_python(), {})
    assert pd.read_csv("out.csv").loc[0, ["zone_n", "fences"]].tolist() == [12, "b"]


@pytest.mark.parametrize(
    ("now", "words"), [(column("n", "String"), "recorded as integer"), (column("m", "Integer"), "no field 'n'")]
)
def test_start_verifies_the_recorded_fields(saved, zones, now, words):
    zones.info["fields"][3] = now
    with pytest.raises(gs.Error, match=words):
        gs.Service.load(saved).run()


def test_a_table_with_no_listed_fields_is_asked_for_them_only_at_the_start(saved, zones):
    document = YAML().load(saved)
    for step in document["steps"].values():
        step.get("table", {}).pop("fields", None)
    YAML().dump(document, saved)
    loaded = gs.Service.load(saved)
    assert (len(loaded.check()), zones.requests) == (1, [])
    loaded.run()
    assert pd.read_csv("out.csv").loc[0, "zone_n"] == 12
