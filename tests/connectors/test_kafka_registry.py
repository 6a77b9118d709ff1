"""Framed messages, through librdkafka's mock cluster and a stand-in written from the registry's REST reference."""

import base64
import io
import json
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal
from urllib.parse import unquote

import pandas as pd
import pytest
import shapely
from aiohttp import web

import geostreamz as gs
from tests.cluster.clusters import local_cluster
from tests.connectors import test_kafka
from tests.connectors.brokers import arrived, listen, trouble
from tests.connectors.test_kafka import committed, kafka, send, source
from tests.scenes import FIX, until
from tests.servers import free_port, web_server

fastavro = pytest.importorskip("fastavro")
cluster = test_kafka.cluster
NOON = datetime(2024, 1, 1, 12, tzinfo=UTC)


def record(name, **fields):
    members = [kind if isinstance(kind, tuple) else (kind, {}) for kind in fields.values()]
    listed = [{"name": key, "type": kind, **more} for key, (kind, more) in zip(fields, members, strict=True)]
    return {"type": "record", "name": name, "namespace": "fleet", "fields": listed}


def logical(kind, name, **more):
    return {"type": kind, "logicalType": name, **more}


PLACE = {"id": "string", "t": logical("long", "timestamp-millis"), "x": "double", "y": "double"}
FIRST = record("Fix", **PLACE, n="int")


class Registry:
    def __init__(self):
        self.entries, self.asked, self.status, self.login = {}, [], 200, None
        self.add(1, FIRST)

    def add(self, where, schema, **more):
        self.entries[f"/schemas/ids/{where}" if isinstance(where, int) else where] = {
            "schema": json.dumps(schema),
            **more,
        }

    async def handle(self, request):
        self.asked.append(path := unquote(request.raw_path.partition("?")[0]))
        if self.status != 200 or request.headers.get("Authorization") != self.login:
            return web.json_response({"error_code": self.status}, status=401 if self.status == 200 else self.status)
        if path == "/schemas/types":
            return web.json_response(["JSON", "PROTOBUF", "AVRO"])
        found = self.entries.get(path, {"error_code": 40403})
        kind = "application/vnd.schemaregistry.v1+json"
        return web.json_response(found, status=200 if path in self.entries else 404, content_type=kind)


@pytest.fixture
def registry():
    with web_server((fake := Registry()).handle) as fake.url:
        yield fake


def framed(number, body):
    return b"\0" + number.to_bytes(4) + body


def avro(schema, value):
    fastavro.schemaless_writer(body := io.BytesIO(), schema, value)
    return body.getvalue()


def fix(n, number=1, schema=FIRST, **more):
    return framed(number, avro(schema, {"id": "a", "t": NOON, "x": 1.0, "y": 2.0, "n": n} | more))


def test_the_definition_comes_from_the_schema(service, cluster, registry):
    values = {
        "id": ("string", "007", "string", "007"),
        "code": (["null", "string"], "1.10", "string", "1.10"),
        "unset": (["null", "double"], None, "double", None),
        "big": ("long", 2**62 + 1, "long", 2**62 + 1),
        "either": (["null", "int", "double"], 2, "double", 2.0),
        "mixed": (["int", "string"], 2, "string", "2"),
        "on": ("boolean", True, "boolean", True),
        "state": ({"type": "enum", "name": "State", "symbols": ["UP"]}, "UP", "string", "UP"),
        "t": (["null", logical("long", "timestamp-micros")], NOON, "date", NOON),
        "local": (logical("long", "local-timestamp-millis"), NOON.replace(tzinfo=None), "date", NOON),
        "nanos": (logical("long", "timestamp-nanos"), int(NOON.timestamp()) * 10**9, "date", NOON),
        "day": (logical("int", "date"), date(2024, 1, 1), "date", NOON.replace(hour=0)),
        "clock": (logical("int", "time-millis"), time(1, 2), "string", "01:02:00.000000"),
        "fare": (logical("bytes", "decimal", precision=5, scale=2), Decimal("1.25"), "double", 1.25),
        "guid": (logical("string", "uuid"), uuid.UUID(int=1), "string", str(uuid.UUID(int=1))),
        "raw": ("bytes", b"\xff\0", "string", "ff00"),
        "tags": ({"type": "map", "values": "int"}, {"a": 1}, "string", '{"a":1}'),
        "stops": ({"type": "array", "items": "int"}, [1, 2], "integer", [1, 2]),
        "leg": (record("Leg", at=PLACE["t"], next=["null", "Leg"]), {"at": NOON, "next": None}, "group", None),
        "place": ("bytes", shapely.Point(1, 2).wkb, "geometry", shapely.Point(1, 2)),
    }
    registry.add(2, schema := record("All", **{name: given[0] for name, given in values.items()}))
    send(cluster, framed(2, avro(schema, {name: given[1] for name, given in values.items()})))
    feed = source(cluster, schema_registry=registry.url)
    definition = gs.Definition.infer(feed.sample(1), track_id="id", time="t", geometry="place")
    assert {name: field.type for name, field in definition.fields.items()} == {
        name: given[2] for name, given in values.items()
    }
    row = arrived(listen(service, feed, definition), 1).iloc[0].to_dict()
    assert (row.pop("leg"), list(row.pop("stops")), pd.isna(row.pop("unset"))) == (
        {"at": NOON, "next": None},
        [1, 2],
        True,
    )
    assert row == {name: values[name][3] for name in row}


def test_with_no_definition_a_null_has_the_type_of_its_schema(service, cluster, registry):
    registry.add(2, schema := record("Fix", **PLACE, n=["null", "int"]))
    send(cluster, fix(None, 2, schema))
    rows = listen(service, source(cluster, schema_registry=registry.url), None)
    arrived(rows, 1)
    send(cluster, fix(7, 2, schema))
    assert arrived(rows, 2)["n"].tolist()[1] == 7
    assert rows()["t"].tolist() == [NOON] * 2


def test_versions_references_and_json_share_a_topic_and_each_schema_is_fetched_once(service, cluster, registry):
    unit, reading = {"type": "enum", "name": "fleet.Unit", "symbols": ["KN"]}, record("Reading", unit="Unit")
    units = {"name": "fleet.Unit", "subject": "types/unit", "version": 1}
    registry.add("/subjects/types/unit/versions/1", unit)
    registry.add("/subjects/reading/versions/3", reading, references=[units])
    wider = record("Fix", **PLACE, n="long", speed=["null", "Reading"], unit="Unit")
    registry.add(2, wider, references=[{"name": "fleet.Reading", "subject": "reading", "version": 3}, units])
    registry.add(3, renamed := record("Fix", **PLACE, count=("int", {"aliases": ["n"]})))
    registry.add(4, narrower := record("Fix", **PLACE))
    registry.add(5, {"type": "object"}, schemaType="JSON")
    registry.add("/subjects/fix/versions/1", FIRST)
    registry.add(6, ["fleet.Fix"], references=[{"name": "fleet.Fix", "subject": "fix", "version": 1}])
    inlined = record("Fix", **PLACE, n="long", speed=["null", record("Reading", unit=unit)], unit="Unit")
    plain = json.dumps({"id": "a", "t": NOON.isoformat(), "x": 1, "y": 2, "n": 5}).encode()
    messages = [
        fix(1),
        fix(2, 2, inlined, speed={"unit": "KN"}, unit="KN"),
        fix(None, 3, renamed, count=3),
        fix(None, 4, narrower),
        framed(5, plain),
        fix(6, 6, [FIRST]),
        plain,
    ]
    rows = listen(service, source(cluster, schema_registry=registry.url))
    for turn in (1, 2):
        send(cluster, *messages, partition=0)
        assert arrived(rows, 7 * turn)["n"].fillna(0).tolist() == [1, 2, 3, 0, 5, 6, 5] * turn
    assert sorted(registry.asked) == sorted([*registry.entries, "/schemas/types"])


def test_a_bad_message_is_one_reject(service, cluster, registry):
    registry.add(2, "syntax = 'proto3';", schemaType="PROTOBUF")
    registry.add(3, record("Fix", n="Lost"))
    registry.add(4, record("Link", next=["null", "Link"]))
    bad = {
        "ends too soon": fix(0)[:-3],
        "2 bytes are left over": fix(0) + b"\1\2",
        "is Protobuf, and only Avro and JSON are read": framed(2, b"\0\x08\1"),
        "not valid Avro": framed(3, b"\0"),
        "does not fit its Avro schema": framed(4, b"\2" * 100_000 + b"\0"),
        "lacks the message's schema, 9": framed(9, b"\0"),
    }
    send(cluster, fix(1), *bad.values(), fix(2), partition=0)
    assert arrived(listen(service, source(cluster, schema_registry=registry.url)), 2)["n"].tolist() == [1, 2]
    reasons = service.rejects()["reason"]
    assert [words for words, reason in zip(bad, reasons, strict=True) if words not in reason] == []


def test_a_framed_message_with_no_registry_says_what_to_set(service, cluster):
    send(cluster, fix(1), 2, partition=0)
    assert arrived(listen(service, source(cluster)), 1)["n"].tolist() == [2]
    assert "Set 'schema_registry' to the registry's URL" in service.rejects()["reason"].item()


def test_keys_are_decoded_and_an_id_may_be_in_a_header(service, cluster, registry):
    registry.add(2, "string")
    registry.add(3, key := record("Key", bus="int"))
    registry.add(f"/schemas/guids/{(guid := uuid.UUID(int=5))}", FIRST)
    producer = kafka.Producer({"bootstrap.servers": cluster.brokers, "log_level": 0})
    for given in (framed(2, avro("string", "bus 7")), framed(3, avro(key, {"bus": 7})), b"plain", b"\0" * 7 + b"A"):
        producer.produce("fixes", fix(1)[5:], given, partition=0, headers={"__value_schema_id": b"\1" + guid.bytes})
    producer.flush(10)
    rows = listen(service, source(cluster, schema_registry=registry.url, key_field="key"))
    assert arrived(rows, 4)["key"].tolist() == ["bus 7", '{"bus":7}', "plain", "\0" * 7 + "A"]


@pytest.mark.parametrize("status", [503, 401, 404])
def test_a_registry_that_fails_is_an_outage_and_loses_nothing(service, cluster, registry, status):
    registry.add(2, FIRST)
    send(cluster, fix(0), partition=0)
    rows = listen(service, source(cluster, schema_registry=registry.url))
    arrived(rows, 1)
    registry.status = status
    send(cluster, fix(1), partition=0)
    arrived(rows, 2)  # its schema is known
    send(cluster, fix(2, 2), fix(3), partition=0)
    until(lambda: "schema_registry: " in trouble(service, "feed") and committed(cluster) == 2)
    send(cluster, fix(4), partition=0)
    assert (service.stats().loc["feed", "health"], len(rows())) == ("failed", 2)
    registry.status = 200
    assert arrived(rows, 5)["n"].tolist() == [0, 1, 2, 3, 4]
    assert (service.stats().loc["feed", "health"], len(service.rejects())) == ("connected", 0)


def test_a_stop_during_an_outage_leaves_the_messages_for_the_next_start(service, cluster, registry):
    send(cluster, fix(0), fix(1), partition=0)
    down = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(gs.Error, match="schema_registry: .*refused"):
        source(cluster, schema_registry=down).sample()
    listen(service, source(cluster, schema_registry=down, wait_for_source=True))
    until(lambda: "schema_registry: " in trouble(service, "feed"))
    service.stop()
    assert committed(cluster) == 0
    rows = listen(gs.Service(service.name), source(cluster, schema_registry=registry.url))
    assert arrived(rows, 2)["n"].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("login", "header"),
    [
        ({"username": "key", "password": "${SECRET}"}, f"Basic {base64.b64encode(b'key:sesame').decode()}"),
        ({"token": "${SECRET}"}, "Bearer sesame"),
    ],
)
def test_a_login_is_sent_but_not_saved_and_checking_asks_nothing(
    service, cluster, registry, login, header, folder, monkeypatch
):
    registry.login = header
    feed = source(cluster, schema_registry=gs.inputs.SchemaRegistry(registry.url, **login))
    service.input(feed, FIX).output(gs.outputs.File("out.csv"))
    monkeypatch.setenv("SECRET", "wrong")
    service.save("saved.yaml")
    gs.Service.load("saved.yaml").check()
    assert ("${SECRET}" in (folder / "saved.yaml").read_text(), registry.asked) == (True, [])
    with pytest.raises(gs.Error, match="schema_registry: .* 401 .* Check its login"):
        feed.sample()
    monkeypatch.setenv("SECRET", "sesame")
    send(cluster, fix(1))
    assert feed.sample(1)[0]["n"] == 1


def test_a_login_leaves_this_machine_bare_only_on_request():
    with pytest.raises(gs.Error, match="would reach registry.invalid unencrypted"):
        gs.inputs.SchemaRegistry("http://registry.invalid", token="sesame")
    assert "sesame" not in repr(gs.inputs.SchemaRegistry("http://registry.invalid", token="sesame", tls=False))


@pytest.mark.server
def test_on_a_cluster_the_driver_reads_it_and_says_so(service, cluster, registry, caplog):
    send(cluster, fix(0), fix(1), partition=0)
    feed = service.input(source(cluster, schema_registry=registry.url), FIX)
    memory = feed.calculate({"twice": "2 * n"}).output(gs.outputs.Memory(last=9))
    with local_cluster(1) as workers, workers.get_client() as client:
        service.start(cluster=client)
        assert arrived(memory.to_pandas, 2)["twice"].tolist() == [0, 2]
        service.stop()
    assert "the driver reads it, and not the workers, because it has a schema_registry" in caplog.text
