"""Dotted names, and the records inside a wrapper."""

import json
from random import Random

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import geostreamz as gs
from tests.scenes import at, result

ROLES = {"track_id": "device.id", "time": "fix.at", "x": "fix.place.lon", "y": "fix.place.lat"}
BIKES = [{"bike_id": "a", "lat": 50.5, "lon": 10.5}, {"bike_id": "b", "lat": 50.6, "lon": 10.6}]
BIKE = gs.Definition(
    fields={"bike_id": "string", "lon": "double", "lat": "double"},
    track_id="bike_id",
    geometry={"x": "lon", "y": "lat"},
)


def nested(count, first_id=2**60):
    random = Random(count)
    return [
        {
            "device": {"id": first_id + row % 3, "kind": random.choice(["van", "bus"])},
            "fix": {"at": at(row).isoformat(), "place": {"lon": random.uniform(-9, 9), "lat": random.uniform(-9, 9)}},
        }
        for row in range(count)
    ]


def rows_of(source, definition=None):
    service = gs.Service("nested")
    rows = result(service.input(source, definition))
    assert service.rejects().empty
    return rows


@pytest.mark.parametrize("count", [4, 900], ids=["by Python", "by Arrow"])
@pytest.mark.parametrize("kind", ["jsonl", "json", "parquet", "frame", "geojson"])
def test_a_member_takes_a_role_in_every_nested_format(tmp_path, kind, count):
    records, path = nested(count), tmp_path / f"fixes.{kind}"
    features = [{"type": "Feature", "properties": record, "geometry": None} for record in records]
    pq.write_table(pa.Table.from_pylist(records), path)
    if kind.startswith(("json", "geo")):
        whole = records if kind == "json" else {"type": "FeatureCollection", "features": features}
        path.write_text("\n".join(map(json.dumps, records)) if kind == "jsonl" else json.dumps(whole))
    given = pd.DataFrame(records) if kind == "frame" else path
    source = gs.inputs.Frame(given) if kind == "frame" else gs.inputs.File(path)
    definition = gs.Definition.infer(given, **ROLES)
    for kept in (definition, definition.keeping(list(ROLES.values()))):
        rows = rows_of(source, kept)
        assert rows["device.id"].tolist() == [str(record["device"]["id"]) for record in records]
        assert rows["fix.place.lat"].tolist() == [record["fix"]["place"]["lat"] for record in records]
        assert rows["fix.at"].tolist() == [at(row) for row in range(count)]


def test_roles_are_guessed_from_members_but_an_inner_id_is_no_track_id():
    records = [{"route": {"id": "r"}, "location": {"timestamp": "2024-05-01T12:00:00Z", "lat": 1.5, "lng": 2.5}}]
    guessed = gs.Definition.infer(records, guess_roles=True)
    assert guessed.role_fields == ("location.timestamp", "location.lng", "location.lat")
    assert gs.Definition.infer(nested(6), guess_roles=True).track_id == "device.id"
    with pytest.raises(gs.Error, match="Did you mean 'fix.place.lon'"):
        gs.Definition.infer(nested(2), x="fix.place.long", y="fix.place.lat")


def test_a_declared_member_takes_a_role_in_a_service_file(folder):
    (folder / "fixes.jsonl").write_text('{"at": {"xy": [4.5, 52.5], "when": "2024-05-01T12:00:00Z"}}\n')
    (folder / "vans.yaml").write_text("""
        version: 1
        name: vans
        definitions:
          fix:
            fields: {at: {type: group, fields: {when: date}}, at.xy.0: double, lat: {type: double, column: at.xy.1}}
            time: at.when
            geometry: {x: at.xy.0, y: lat}
        inputs: {fixes: {type: file, path: fixes.jsonl, definition: fix}}
        steps: {late: {type: filter, from: fixes, where: "year(at.when) == 2024"}}
        outputs: {out: {type: file, from: late, path: out.jsonl}}
    """)
    gs.Service.load("vans.yaml").run()
    row = json.loads((folder / "out.jsonl").read_text())
    assert (row["at.when"], row["at.xy.0"], row["lat"]) == ("2024-05-01T12:00:00Z", 4.5, 52.5)


@pytest.mark.parametrize(
    "step",
    [
        lambda flow, key: flow.throttle(key=key, limit=1, interval="10s"),
        lambda flow, key: flow.deduplicate(key, within="10s"),
        lambda flow, key: flow.window("10s", key=key),
        lambda flow, key: flow.incident(open="fix.place.lon > 0", key=key),
        lambda flow, key: flow.enrich(pd.DataFrame({"k": ["van"], "seats": [3]}), key=key, table_key="k"),
        lambda flow, key: flow.join(flow.filter("fix.place.lat > 0"), key=key, prefix="other_"),
        lambda flow, key: flow.select([key, "fix.at"]),
    ],
    ids=["throttle", "deduplicate", "window", "incident", "enrich", "join", "select"],
)
def test_a_member_as_a_key_gives_what_a_field_does_across_a_restart(step):
    records = [record | {"kind": record["device"]["kind"]} for record in nested(60, 1)]
    source, given = gs.testing.source(gs.Definition.infer(records, **ROLES)), []
    for key in ("kind", "device.kind"):
        run = gs.testing.Harness(step(source, key))
        run.feed(records[:25])
        run.restart()
        run.feed(records[25:])
        run.finish()
        rows = run.rows().rename(columns={"device.kind": "kind"})
        given.append(rows.drop(columns=["id", "name", "definitionOwner", "other_kind"], errors="ignore"))
    assert len(given[0]) > 1
    pd.testing.assert_frame_equal(*given)


def test_a_step_that_needs_a_whole_field_says_how_to_make_one():
    with pytest.raises(gs.Error, match="'device.kind' is a member of a group. Make it a field first"):
        gs.testing.source(gs.Definition.infer(nested(2))).drop("device.kind")


def test_the_records_in_a_wrapper_are_found_and_the_choice_is_stored(folder):
    wrapper = {"last_updated": 1714564800, "links": [{"href": "a"}] * 3, "data": {"bikes": BIKES}}
    (folder / "bikes.json").write_text(json.dumps(wrapper, indent=1))
    assert gs.Definition.infer("bikes.json", guess_roles=True).role_fields == ("bike_id", "lon", "lat")
    assert gs.formats.Specimen("bikes.json").format == gs.formats.Json(records="data.bikes")
    timed = gs.Definition.infer("bikes.json", time="last_updated", x="lon", y="lat")
    for definition in (None, BIKE, timed):
        assert rows_of(gs.inputs.File("bikes.json"), definition)["bike_id"].tolist() == ["a", "b"]
    assert len(rows_of(gs.inputs.File("bikes.json", format=gs.formats.Json(records="")))) == 1
    service = gs.Service("bikes")
    service.input(gs.inputs.File("bikes.json"), BIKE).output(gs.outputs.File("out.csv"))
    service.save("bikes.yaml")
    assert "records: data.bikes" in (folder / "bikes.yaml").read_text()


def test_a_message_may_be_a_wrapper_or_a_record_with_a_list(sent):
    messages = [{"data": {"bikes": BIKES}}, {"ttl": 0, "data": {"bikes": []}}, BIKES[0] | {"locks": [{"lat": 1}]}]
    got = sent("json", map(json.dumps, messages), BIKE)
    assert ([row["bike_id"] for row in got.rows], got.refused) == (["a", "b", "a"], [])
    decoder = gs.formats.Json().decoder()
    for record in ({"id": "a", "readings": [{"v": 1}, {"v": 2}]}, BIKES[0] | {"route": BIKES}):
        assert decoder.messages([json.dumps(record).encode()], None)[0].records() == [record]
    batch = json.dumps({"device": "van", "fixes": [{"lat": 1, "lon": 2}]}).encode()
    assert decoder.messages([batch], None)[0].records() == [{"device": "van", "lat": 1, "lon": 2}]
