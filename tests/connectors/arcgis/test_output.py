import pandas as pd
import pytest
import shapely

import geostreamz as gs
from geostreamz.connectors.arcgis import output
from geostreamz.outputs import FeatureLayer
from tests.connectors.arcgis.fake import Refusal, column
from tests.connectors.wires import health
from tests.scenes import FIX, counts, fix, live, stored, until


def send(service, layer, records, definition=FIX, **options):
    stored(service, records, definition).output(FeatureLayer(layer.url, **options), name="layer")
    service.run()
    return service.rejects()["reason"].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("way", ["one row", "rolled back", "rolled back as 1012", "whole request"])
def test_of_100_features_the_one_that_fails_is_a_reject(service, layer, way):
    def row_error(attributes):
        if attributes["n"] == 41 and way == "whole request":
            raise Refusal(500, "Violates a rule.")
        return {"code": 1000, "description": "Violates a rule."} if attributes["n"] == 41 else None

    layer.row_error, layer.always_rolls_back = row_error, way.startswith("rolled back")
    layer.rollback_code = 1012 if "1012" in way else 1003
    (reason,) = send(service, layer, [fix(n, n=n) for n in range(100)])
    assert "Violates a rule" in reason
    assert counts(service, "layer") == [100, 99, 0, 0, 1, 99]
    assert layer.values("n") == [(n,) for n in range(100) if n != 41]
    assert layer.rows[2]["attributes"]["t"] == 1_704_067_201_000


def test_the_newest_event_of_each_key_updates_its_row(service, layer):
    keys = ["a", "O'Hara", "x') OR ('1'='1", "Ærø 東", "50%", "\\"]
    for key in ["bystander", *keys[:4]]:
        layer.add(id=key, n=-1)
    assert send(service, layer, [fix(n, id=key, n=n) for n in range(3) for key in keys], key="id") == []
    assert layer.values("id", "n") == [("bystander", -1), *((key, 2) for key in keys)]
    assert [operation for operation, _ in layer.requests].count("applyEdits") == 2


def test_an_older_event_stands_in_for_a_refused_one(service, layer):
    layer.row_error = lambda attributes: attributes["n"] == 2 and {"code": 1000, "description": "No."}
    assert len(send(service, layer, [fix(n, n=n) for n in range(3)], key="id")) == 1
    assert layer.values("id", "n") == [("a", 1)]


def test_update_only_and_keys_that_fit_no_one_row(service, layer):
    for key in "abb":
        layer.add(id=key, n=-1)
    layer.info["capabilities"] = "Query,Update"
    reasons = send(service, layer, [fix(0, id=key) for key in ["a", "b", "c", None]], key="id", update_only=True)
    assert [reason[:16] for reason in reasons] == ["2 rows of the la", "no row of the la", "id: it is empty,"]
    assert layer.values("id", "n") == [("a", 0), ("b", -1), ("b", -1)]


def test_values_that_do_not_fit_are_rejects_and_geometry_is_projected(service, layer):
    layer.info["extent"]["spatialReference"] = {"wkid": 102100}
    reasons = send(service, layer, [fix(0, id="x" * 21), fix(1, n=2**40), fix(2, x=90, y=0), fix(3, x=None)])
    assert "holds 20" in reasons[0]
    assert reasons[1].startswith("n: ")
    assert layer.rows[1]["geometry"]["x"] == pytest.approx(10_018_754.17)
    assert layer.rows[2]["geometry"] is None


def test_a_geometry_of_another_type_is_a_reject(service, layer):
    layer.info["geometryType"] = "esriGeometryPolygon"
    shapes = gs.Definition(fields={"shape": "geometry"}, geometry="shape")
    (reason,) = send(service, layer, {"shape": [shapely.Point(1, 2).wkt, shapely.box(0, 0, 1, 1).wkt]}, shapes)
    assert "is a Point" in reason
    assert not shapely.LinearRing(layer.rows[1]["geometry"]["rings"][0]).is_ccw


def test_an_outage_and_an_expired_token_lose_and_repeat_nothing(service, layer):
    failures = iter(
        [None, (400, "Bad row"), None, None, (503, "Wait"), None, (498, "Expired"), None, (500, "Down"), (500, "Down")]
    )

    def before(operation, form):
        if failure := next(failures, None):
            raise Refusal(*failure)

    layer.before, layer.secured = before, True
    assert send(service, layer, [fix(n, n=n) for n in range(8)], username="me", password="hunter2") == []
    assert layer.values("n") == [(n,) for n in range(8)]
    assert layer.sign_ins == 2


@pytest.mark.parametrize(
    ("info", "last_fields", "words"),
    [
        ({"capabilities": "Query,Create,Editing"}, None, "does not allow Update"),
        ({"geometryType": "esriGeometryPolygon"}, None, "the events are points"),
        ({"geometryType": None}, None, "is a table"),
        ({"allowGeometryUpdates": False}, None, "geometry to be updated"),
        ({}, [], "no field 'n'"),
        ({}, [column("n", "Date")], "a date in the layer"),
        ({}, [column("n", "Double"), column("owner", "String", nullable=False)], "needs a value for 'owner'"),
    ],
)
def test_a_target_that_does_not_fit_fails_the_start(service, layer, info, last_fields, words):
    layer.info |= info
    if last_fields is not None:
        layer.info["fields"][3:] = last_fields
    with pytest.raises(gs.Error, match=words):
        send(service, layer, [fix(0)], key="id")
    assert not layer.rows


def test_a_paced_replay_sends_nothing(service, layer):
    service.input(gs.inputs.Frame(pd.DataFrame([fix(0)]), speed=1000), FIX).output(FeatureLayer(layer.url))
    service.run()
    assert (layer.requests, len(service.withheld())) == ([], 1)


def test_rows_that_are_sent_again_do_not_take_a_layer_back_in_time(service, layer):
    for records in ([fix(0, n=0), fix(9, n=1)], [fix(0, n=0)], [fix(9, n=2)], [fix(5, n=3)]):
        assert send(gs.Service(service.name), layer, records, key="id") == []
    assert layer.values("id", "n") == [("a", 2)]


def edits(layer):
    return sum(operation == "applyEdits" for operation, _ in layer.requests)


def refuse(code, condition):
    def before(operation, form):
        if condition(operation, form):
            raise Refusal(code, "Unable to complete operation.")

    return before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "way", "key"),
    [
        *[(200, 500, None), (200, 400, "id"), (1, 500, None), (1, 400, None), (1, 500, "id")],
        *[(3, 1017, None), (200, 1000, None), (1, 1000, "id"), (3, "lookups", "id"), (1, "lookups", "id")],
    ],
)
def test_a_layer_that_answers_queries_but_takes_no_edits_is_an_outage(service, layer, rows, way, key):
    if way in (1000, 1017):
        layer.row_error = lambda attributes: {"code": way, "description": "The database is read-only."}
    elif way == "lookups":
        layer.before = refuse(500, lambda operation, form: " IN (" in form.get("where", ""))
    else:
        layer.before = refuse(way, lambda operation, form: operation == "applyEdits")
    stream, flow = live(service)
    flow.output(FeatureLayer(layer.url, key=key), name="layer")
    service.start()
    stream.emit([fix(n, id=str(n), n=n) for n in range(rows)])
    until(lambda: health(service, "layer") == "failed")
    assert edits(layer) < 100
    layer.before, layer.row_error = lambda operation, form: None, lambda attributes: None
    until(lambda: len(layer.rows) == rows)
    service.stop()
    assert (layer.values("n"), len(service.rejects())) == ([(n,) for n in range(rows)], 0)


@pytest.mark.parametrize("operation", ["applyEdits", "query"])
def test_one_passing_500_costs_no_event(service, layer, operation):
    failures = iter([True])
    layer.before = refuse(500, lambda asked, form: asked == operation and next(failures, False))
    assert send(service, layer, [fix(0, n=7)], key="id") == []
    assert layer.values("n") == [(7,)]


def fail_bad_rows(layer):
    """Have each request fail that holds a row whose `n` is negative."""
    layer.before = refuse(500, lambda operation, form: '"n":-' in form.get("adds", "") + form.get("updates", ""))


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(output, "SECONDS_BEFORE_RETRIES", (0, 0))


def feeding(service, layer, definition=FIX, **options):
    stream, flow = live(service, definition)
    flow.output(FeatureLayer(layer.url, **options), name="layer")
    service.start()
    return stream


def wait_for_outage(service):
    until(lambda: health(service, "layer") == "failed")


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"key": "id"}, {"id_field": "event"}, {"id_field": "event", "key": "event"}])
@pytest.mark.parametrize("bad", [1, 2, 30])
@pytest.mark.sweep(5)
def test_rows_that_always_fail_are_blamed_once_a_later_row_passes(service, layer, quick_retries, bad, options):
    layer.info["fields"].append(column("event", "String", length=32))
    fail_bad_rows(layer)
    stream = feeding(service, layer, **options)
    stream.emit([fix(0, id=f"bad{n}", n=-1) for n in range(bad)])
    wait_for_outage(service)
    assert not len(service.rejects())
    stream.emit([fix(n, id=str(n), n=n) for n in range(1, 6)])
    until(lambda: counts(service, "layer")[0] == bad + 5)
    assert (counts(service, "layer"), health(service, "layer")) == ([bad + 5, 5, 0, 0, bad, 5], "connected")
    assert (layer.values("n") if bad <= 2 else sorted(layer.values("n"))) == [(n,) for n in range(1, 6)]


@pytest.mark.slow
@pytest.mark.parametrize("way", ["request", "row"])
def test_single_events_wait_out_a_read_only_spell_and_a_restart(service, layer, tmp_path, way):
    service = gs.Service(service.name, state=tmp_path)
    stream = feeding(service, layer)
    stream.emit(fix(0, n=0))
    until(lambda: layer.rows)
    if way == "row":
        layer.row_error = lambda attributes: {"code": 1000, "description": "The database is read-only."}
    else:
        layer.before = refuse(500, lambda operation, form: '"n"' in form.get("adds", ""))
    for n in range(1, 4):
        stream.emit(fix(n, n=n))
        until(lambda n=n: any(f'"n":{n}' in form.get("adds", "") for _, form in layer.requests))
    wait_for_outage(service)
    service.stop()
    layer.before, layer.row_error = lambda operation, form: None, lambda attributes: None
    service.start()
    until(lambda: len(layer.rows) == 4)
    service.stop()
    assert (layer.values("n"), len(service.rejects())) == ([(0,), (1,), (2,), (3,)], 0)


@pytest.mark.parametrize("durable", [True, False])
def test_rows_that_passed_before_a_spell_are_not_sent_again_after_a_stop(service, layer, tmp_path, durable):
    service = gs.Service(service.name, state=tmp_path if durable else False)
    layer.row_error = lambda attributes: attributes["n"] >= 10 and {"code": 1000, "description": "It is read-only."}
    feeding(service, layer).emit([fix(n, n=n) for n in range(30)])
    wait_for_outage(service)
    service.stop()
    layer.row_error = lambda attributes: None
    service.start()
    until(lambda: len(layer.rows) >= 30)
    service.stop()
    counted = 30 if durable else 20  # with no folder, each run counts by itself
    assert layer.values("n") == [(n,) for n in range(30)]
    assert counts(service, "layer") == [counted, counted, 0, 0, 0, counted]


def test_a_row_that_is_tried_early_is_not_replaced_by_older_rows_of_its_key(service, layer, quick_retries):
    fail_bad_rows(layer)
    seen = []
    layer.row_error = lambda attributes: seen.append(attributes["n"])
    timeless = gs.Definition(fields={"id": "string", "n": "long"})
    layer.info["geometryType"] = None
    stream = feeding(service, layer, timeless, key="id")
    stream.emit({"id": "bad", "n": -1})
    wait_for_outage(service)
    stream.emit([{"id": f"bad{n}", "n": -1} for n in range(20)] + [{"id": "a", "n": n} for n in range(600)])
    until(lambda: counts(service, "layer")[0] == 621)
    assert (seen, layer.values("id", "n")) == (sorted(seen), [("a", 599)])


def test_a_mended_output_tries_the_rows_that_waited_for_the_old_one(service, layer, quick_retries):
    fail_bad_rows(layer)
    stream, flow = live(service)
    flow.output(FeatureLayer(layer.url), name="layer")
    service.start()
    stream.emit(fix(0, n=-1))
    wait_for_outage(service)
    flow.output(FeatureLayer(layer.url, timeout="50s"), name="layer")
    service.start()
    stream.emit(fix(1, n=1))
    until(lambda: len(service.rejects()) and layer.rows)
    service.stop()
    assert layer.values("n") == [(1,)]


@pytest.mark.parametrize(("rows", "bad"), [(3, 0), (3, 2), (501, 500), (1001, 499)])
def test_a_lone_bad_row_of_a_finite_run_is_one_reject(service, layer, quick_retries, rows, bad):
    fail_bad_rows(layer)
    (reason,) = send(service, layer, [fix(n, n=-1 if n == bad else n) for n in range(rows)])
    assert reason.endswith("Unable to complete operation (code 500).")
    assert "not sent" not in reason
    assert layer.values("n") == [(n,) for n in range(rows) if n != bad]


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (1000, "String or binary data would be truncated."),
        (1000, "Conversion failed when converting the nvarchar value 'a' to data type int."),
        (1000, "value too long for type character varying(8)"),
        (1016, "Setting of value for n failed."),
    ],
)
def test_a_clear_refusal_of_a_rows_values_is_a_reject_at_once(service, layer, code, words):
    layer.row_error = lambda attributes: {"code": code, "description": words}
    feeding(service, layer).emit(fix(0))
    until(lambda: len(service.rejects()))
    assert (edits(layer), health(service, "layer")) == (1, "connected")


@pytest.mark.parametrize(
    ("kind", "has_z", "shape", "expected"),
    [
        ("Point", False, "POINT (1 2)", {"x": 1, "y": 2, "m": 0}),
        ("Multipoint", True, "POINT (1 2)", {"hasZ": True, "hasM": True, "points": [[1, 2, 0, 0]]}),
        ("Polyline", False, "LINESTRING (1 2, 3 4)", {"hasM": True, "paths": [[[1, 2, 0], [3, 4, 0]]]}),
    ],
)
def test_a_layer_with_m_values_gets_them(service, layer, kind, has_z, shape, expected):
    layer.info |= {"hasM": True, "hasZ": has_z, "geometryType": f"esriGeometry{kind}"}
    assert send(service, layer, {"shape": [shape]}, gs.Definition(fields={"shape": "geometry"}, geometry="shape")) == []
    assert layer.rows[1]["geometry"] == expected | {"spatialReference": {"wkid": 4326}}


@pytest.mark.parametrize(("zone", "hours"), [(None, 0), ("America/New_York", -5)])
def test_a_layer_of_unknown_time_zone_gets_the_fields_own_clock(service, layer, zone, hours):
    layer.info["datesInUnknownTimezone"] = True
    definition = FIX.with_fields({"t": gs.Field("date", timezone=zone)})
    assert send(service, layer, [fix(0)], definition, key="id") == []
    assert layer.values("t") == [(1_704_067_200_000 + hours * 3_600_000,)]
    assert any("UTC is written" in notice for notice in service.notices()) == (zone is None)
