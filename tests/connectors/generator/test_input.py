from itertools import islice

import numpy as np
import pandas as pd
import pytest

import geostreamz as gs
from geostreamz.connectors.generator import input
from geostreamz.contracts.input import GeneratedRecords
from tests.connectors.generator.made import records, rows
from tests.scenes import result

FIELDS = {"key": "uuid()", "kind": "pick(['a', 'b'])", "odd": "1 / random_int(0, 20)"}
RECURRING = {"walk": "last(0) + normal(0, 1)", "at": "add_time(last(now()), 1, 'h') if chance(0.5) else last()"}
FAULTS = {"jitter": 5, "duplicates": 0.2, "late": 0.2, "malformed": 0.1, "dropouts": 0.2, "dropout_lasts": "1min"}
BUSY = {"movers": {"count": 7, "area": [4, 52, 5, 53]}, "fields": FIELDS | RECURRING, "faults": FAULTS}


def test_the_definition_is_known_before_the_start(service):
    fields = {"id": "str(random_int(1, 9))", "n": "counter()", "ok": "chance(0.5)", "at": "point(random(), 1)"}
    flow = service.input(gs.inputs.Generator(fields=fields, track_id="id", time="t", geometry="at"))
    definition = flow.definition
    types = {name: definition[name].type for name in definition.fields}
    assert types == {"t": "date", "id": "string", "n": "long", "ok": "boolean", "at": "geometry"}
    assert (definition.track_id, definition.time, definition.geometry) == ("id", "t", "at")
    assert flow.filter("n % 2 == 0").preview(6).n.tolist() == [2, 4, 6]
    assert service.status == "new"


@pytest.mark.slow
def test_a_seed_gives_the_same_rows_however_they_are_cut(monkeypatch):
    expected = rows(300, **BUSY)
    assert not rows(300, **BUSY, seed=2).equals(expected)
    for size in (1, 7, 64):
        monkeypatch.setattr(input, "CHUNK_EVENTS", size)
        assert rows(300, **BUSY, rate=1e6, blocksize=size + 2, batch_rows=size + 5).equals(expected)


def test_with_no_seed_each_run_differs_and_begins_now():
    first, second = (rows(1, seed=None, time="t", fields=FIELDS | {"odd": 1}).iloc[0] for _ in range(2))
    assert first.key != second.key
    assert abs(first.t - pd.Timestamp.now("UTC")) < pd.Timedelta("5min")


def test_times_are_even_and_may_be_far_ahead():
    times = rows(3, fields={"n": 1}, time="t", start="2999-01-01T02:00+02:00", every="250ms").t
    assert times.tolist() == list(pd.date_range("2999-01-01", periods=3, freq="250ms", tz="UTC", unit="us"))
    fleet = rows(700, movers={"count": 7, "area": [4, 52, 5, 53]})
    assert set(fleet.groupby("id").time.diff().dropna()) == {pd.Timedelta("30s")}
    assert fleet.time.diff().dropna().dt.total_seconds().between(4.28, 4.29).all()


@pytest.mark.slow
@pytest.mark.parametrize("fields", [FIELDS, FIELDS | RECURRING], ids=["plain", "recurring"])
@pytest.mark.parametrize("faults", [None, FAULTS], ids=["clean", "faulty"])
def test_an_origin_and_a_position_give_the_rest(monkeypatch, fields, faults):
    monkeypatch.setattr(input, "CHUNK_EVENTS", 9)
    generator = gs.inputs.Generator(**BUSY | {"fields": fields, "faults": faults}, events=100, seed=5)
    definition, origin = generator.infer(), generator.new_origin()
    chunks = list(generator.make(definition, origin))
    whole = records(chunks)
    for chunk in filter(len, chunks):
        after = records([chunk])[0][0]
        origin = chunk.origin if isinstance(chunk, GeneratedRecords) else origin
        assert records(generator.make(definition, origin, after=after)) == [row for row in whole if row[0] > after]
    assert origin.made > 70 or "walk" not in fields


def test_going_on_does_not_make_earlier_events_again():
    generator = gs.inputs.Generator(fields={"n": "event_number()"}, every="1ms")
    chunk = next(filter(len, islice(generator.make(generator.infer(), generator.new_origin(), after=10**12), 3)))
    assert chunk.data["n"][0].as_py() == 10**12 + 1


def test_a_service_file_and_python_give_the_same_generator(service, folder):
    (folder / "names.txt").write_text("NO\n007\n")
    resources = {"file": {"path": "names.txt"}, "set": {1, 2}, "map": {1: "NO", 2: "2"}, "list": np.array([0.5, 1])}
    fields = {"a": "pick(file)", "b": "lookup(map, pick(set))", "c": "pick(list) + base", "d": 1}
    pace = {"rate": 1e6, "blocksize": 50, "pause": "1ms", "surges": {"factor": 2, "lasts": "1s", "every": "1min"}}
    options = {"resources": resources, "init": {"base": "random()"}, "fields": fields, "start": "2020-06-30"}
    expected = result(service.input(gs.inputs.Generator(**BUSY | pace | options, events=100, seed=1), name="made"))
    (folder / "saved").mkdir()
    service.save(folder / "saved" / "made.yaml")
    loaded, names = gs.Service.load(folder / "saved" / "made.yaml"), {}
    assert loaded.description["made"].element.pacing == service.description["made"].element.pacing
    assert result(loaded["made"]).equals(expected)
    exec(service.to_python(), names)
    (flow,) = (group for group in names.values() if isinstance(group, gs.Flow))
    assert result(flow).equals(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fields": {}}, "needs 'fields' or 'movers'"),
        ({"fields": {"n": "last() + 1"}}, "needs a first value"),
        ({"resources": {"n": [1]}}, "names a resource, and also a field"),
        ({"init": {"a": "1 / 0"}}, "init.a: .*division by zero"),
        ({"loop": True}, "does not loop"),
        ({"rate": 1, "speed": 1}, "one or the other"),
        ({"surges": {"factor": 2, "lasts": "1s", "every": "2s"}}, "Give 'rate'"),
        ({"rate": 1, "surges": {"factor": 2, "lasts": "2s", "every": "2s"}}, "the surge never ends"),
        ({"start": "soon"}, "is not a time"),
        ({"track_id": "id"}, "there is no field 'id'"),
        ({"movers": {"area": "absent.geojson"}}, "movers: area: there is no file"),
        ({"movers": {"routes": [0, 0, 1, 1]}}, "movers: routes: it needs lines"),
        ({"movers": {"stops": "MULTIPOINT (0 0, 1 1)", "dwell": "1s"}, "every": "5s"}, "their own 'every'"),
    ],
)
def test_a_mistake_is_named_when_the_flow_is_built(service, options, message):
    with pytest.raises(gs.Error, match=message):
        service.input(gs.inputs.Generator(**{"fields": {"n": 1}, **options}))
