import json
from datetime import UTC, datetime

import pandas as pd
import pyarrow as pa
import pytest
import shapely
from aiohttp import web

import geostreamz as gs
from geostreamz.runtime.metrics import kept_rejects
from tests.connectors.wires import fetch, listening
from tests.scenes import until
from tests.servers import free_port, web_server

POINT = {"type": "Point", "coordinates": [4.25, 52.5]}
FEATURE = {"type": "Feature", "id": 9, "properties": {"ID": "007", "n": "1.5"}, "geometry": POINT}
ESRI = {"attributes": {"ID": "007", "n": "1.5"}, "geometry": {"x": 4.25, "y": 52.5}}
FLAT = {"ID": "007", "n": "1.5", "x": 4.25, "y": 52.5}
MESSAGES = {
    "csv": ("csv", "y;n;other;x;ID\n52.5;1.5;q;4.25;007\n"),
    "no header": ("tsv", "007\t1.5\t4.25\t52.5\n"),
    "json": ("json", json.dumps([FLAT])),
    "jsonl": ("jsonl", json.dumps(FLAT)),
    "inherited": (
        {"type": "json", "records": "a.b"},
        '{"a": [{"ID": "007", "b": [{"n": 1.5, "x": 4.25, "y": 52.5}]}]}',
    ),
    "arrays": ({"type": "json", "columns": ["y", "x", "n", "ID"]}, '[[52.5, 4.25, 1.5, "007"]]'),
    "geojson": ("geojson", json.dumps(FEATURE)),
    "esri_json": ("esri_json", json.dumps({"spatialReference": {"wkid": 4326}, "features": [ESRI]})),
    "xml": ("xml", '<all><fix ID="007"><n>1.5</n><x>4.25</x><y>52.5</y></fix><fix ID="a"><n>1</n></fix></all>'),
    "parquet": ("parquet", pd.DataFrame([FLAT]).to_parquet()),
}
RICH = gs.Definition(
    "rich",
    fields={
        "id": {"type": "string", "column": "name"},
        "name": {"type": "string", "column": "id"},
        "t": {"type": "date", "format": "%d/%m/%Y %H:%M:%S.%f", "timezone": "Europe/Paris"},
        "at": {"type": "date", "unit": "s"},
        "v": {"type": "double", "decimal": ",", "thousands": "."},
        "big": "long",
        "small": "float",
        "ok": "boolean",
        "shape": {"type": "geometry", "crs": "EPSG:3857"},
        "spot": {"type": "geometry", "shape": "point_z"},
        "legs": {
            "type": "group",
            "many": True,
            "fields": {"x": "double", "y": "double", "on": {"type": "date", "format": "%d.%m.%Y"}},
        },
    },
    track_id="id",
    time="t",
    geometry="shape",
)
RECORDS = [
    {
        "name": " 007 ",
        "id": 'a "b"\n',
        "t": "02/03/2024 04:05:06.000007",
        "at": 86_400,
        "v": "1.234,567",
        "big": 2**62 + 1,
        "small": 0.1,
        "ok": False,
        "shape": shapely.Polygon([(0.1 + 0.2, 1e-9, 3), (1 / 3, 1e6, 4), (5, 2 / 3, 5)]),
        "spot": shapely.Point(1 / 3, 0.1, 7),
        "legs": [{"x": 1, "y": 2, "on": "02.03.2024"}, None],
    },
    {"name": "bare", "t": "02/03/2024 04:05:07.0", "legs": []},
]


def spot(kind, **more):
    fields = {"id": {"type": "string", "column": "ID"}, "n": kind, "x": "double", "y": "double", **more}
    return gs.Definition("spot", fields=fields, geometry={"x": "x", "y": "y"})


def rejected(service, count=1):
    until(lambda: len(service.rejects()) >= count)
    return service.rejects()


def resent(service, name, memory, records=None):
    count = service.resend(name, records)
    service.flush()
    return memory.to_pandas().tail(count)


@pytest.mark.parametrize("case", MESSAGES)
def test_an_input_reads_its_rejects_by_the_mended_definition_after_a_crash(request, folder, case):
    (own, body), port = MESSAGES[case], free_port()
    source, service = gs.inputs.Http(port=port, format=own), gs.Service(request.node.nodeid, state="state")
    try:
        listening(service, source, spot("long"))
        assert fetch(f"http://127.0.0.1:{port}", body.encode() if isinstance(body, str) else body)[0] == 200
        before = rejected(service)
        assert service.resend("feed") == 1  # too soon
        service.flush()
        assert service.rejects()["record"].tolist() == before["record"].tolist()
        service.stop()
        listening(service := gs.Service(service.name, state="state"), source, spot("long"))
        service.stop(drain=False)
        memory = listening(service := gs.Service(service.name, state="state"), source, spot("double"))
        assert resent(service, "feed", memory).to_numpy().tolist() == [["007", 1.5, 4.25, 52.5]]
        assert (len(service.rejects()), service.resend("feed")) == (0, 0)
    finally:
        service.stop(drain=False)


@pytest.mark.parametrize("form", [list, pd.DataFrame])
def test_python_values_keep_their_types(service, form):
    fields = {"n": "long", "t": "date", "at": "geometry"}
    record = {"n": 1.5, "t": datetime(2024, 1, 2, 3, tzinfo=UTC), "at": shapely.Point(1 / 3, 0.1 + 0.2)}
    listening(service, gs.inputs.Push(), gs.Definition("d", fields=fields))
    service.push("feed", form([record]))
    rejected(service)
    memory = listening(gs.Service(service.name), gs.inputs.Push(), gs.Definition("d", fields=fields | {"n": "double"}))
    assert resent(service, "feed", memory).to_dict("records") == [record]


def test_a_column_that_was_not_read_comes_from_json_and_is_refused_for_csv(service):
    for own, body in (("json", json.dumps(FLAT | {"other": "q"})), MESSAGES["csv"]):
        source = gs.inputs.Http(port=(port := free_port()), format=own)
        listening(gs.Service(service.name), source, spot("long"))
        fetch(f"http://127.0.0.1:{port}", body.encode())
        rejected(service)
        memory = listening(gs.Service(service.name), source, spot("double", other="string"))
        if own == "json":
            assert resent(service, "feed", memory)["other"].tolist() == ["q"]
    with pytest.raises(gs.Error, match="'other' was not read.*Nothing was sent"):
        service.resend("feed")
    assert len(service.rejects()) == 1
    assert resent(service, "feed", memory, [FLAT | {"other": "r"}])["other"].tolist() == ["r"]
    assert service.rejects().empty


def test_what_could_not_be_split_stays_a_reject(service):
    source = gs.inputs.Http(port=(port := free_port()), format="jsonl")
    listening(service, source, spot("long"))
    fetch(f"http://127.0.0.1:{port}", b'{"ID": "cut\n' + json.dumps(FLAT).encode())
    rejected(service, 2)
    memory = listening(gs.Service(service.name), source, spot("double"))
    assert resent(service, "feed", memory)["n"].tolist() == [1.5]
    assert service.rejects()["record"].tolist() == ['{"ID": "cut']


@pytest.mark.parametrize("kind", ["step", "output"])
def test_rows_come_back_as_they_were_after_a_restart(request, folder, kind):
    got, broken = [], True

    def take(rows):
        if broken:
            raise ValueError("not yet")
        got.append(rows)
        return rows

    def start():
        service = gs.Service(request.node.nodeid, state="state")
        flow = service.input(gs.inputs.Push(), RICH, name="feed").calculate({"blank": "''"})
        memory = flow.output(gs.outputs.Memory(last=9))
        if kind == "step":
            flow.apply(take, adds={}, name="it").output(gs.outputs.Memory(last=9), name="after")
        else:
            flow.to_streamz(name="it").sink(take)
        service.start()
        return service, memory

    service, memory = start()
    try:
        service.push("feed", RECORDS)
        assert rejected(service, 2)["element"].tolist() == ["it", "it"]
        service.stop()
        expected, broken = memory.to_pandas(), False
        service, memory = start()
        assert service.resend("it") == 2
        service.flush()
    finally:
        service.stop(drain=False)
    found = pd.concat(got, ignore_index=True)
    pd.testing.assert_frame_equal(found, expected, check_exact=True)
    assert found["shape"][0].wkb == RECORDS[0]["shape"].wkb
    assert (found["blank"][0], len(service.rejects()), len(memory.to_pandas())) == ("", 0, 0)


def test_an_output_keeps_its_rejects_when_it_is_given_another_address(service):
    bodies = []

    async def handle(request):
        bodies.extend([await request.json()] * (request.path == "/right"))
        return web.Response(status=200 if request.path == "/right" else 422)

    with web_server(handle) as url:
        flow = service.input(gs.inputs.Push(), spot("double"), name="feed")
        flow.output(gs.outputs.Webhook(url + "/wrong"), name="hook")
        service.start()
        service.push("feed", FLAT)
        rejected(service)
        flow.output(gs.outputs.Webhook(url + "/right"), name="hook")
        service.start()
        assert service.resend("hook") == 1
        assert '"007"' in json.dumps(until(lambda: bodies))


def divided(service, change=lambda flow: flow, by="n"):
    flow = change(service.input(gs.inputs.Push(), spot("double"), name="feed"))
    memory = flow.calculate({"share": f"1 / {by}"}, name="divide").output(gs.outputs.Memory(last=9))
    service.start()
    return memory


@pytest.mark.parametrize(
    ("change", "message"),
    [(lambda flow: flow.calculate({"more": "1"}), "no field 'more'"), (None, "is in EPSG:4326, and now it takes")],
)
def test_rows_that_no_longer_fit_are_refused_and_stay(service, change, message):
    divided(service)
    service.push("feed", FLAT | {"n": 0})
    rejected(service)
    divided(gs.Service(service.name), change or (lambda flow: flow.project("EPSG:3857")), "(n + 1)")
    with pytest.raises(gs.Error, match=message):
        service.resend("divide")
    assert len(service.rejects()) == 1


def test_mended_rows_are_checked(service):
    memory = divided(service)
    service.push("feed", FLAT | {"n": 0})
    row = json.loads(rejected(service)["record"][0])
    for wrong, message in (({"n": "many"}, "record 1 does not fit"), ({"nn": 2}, "'nn' is not in the definition")):
        with pytest.raises(gs.Error, match=message):
            service.resend("divide", [row | wrong])
    assert resent(service, "divide", memory, [row | {"n": 2}])[["id", "share"]].to_numpy().tolist() == [["007", 0.5]]


def test_rejects_that_come_during_a_resend_are_not_forgotten(monkeypatch):
    monkeypatch.setattr(kept_rejects, "MOST_ROWS", 2)
    kept = kept_rejects.KeptRejects()
    for name in "abc":
        mark = kept.noted()[1]
        kept.add(pa.record_batch({"record": [name]}), [None])
    kept.forget(mark)
    assert [part["record"][0].as_py() for part in kept.read()] == ["c"]
