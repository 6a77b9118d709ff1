"""filter, calculate, map_fields, select, drop and project."""

import json

import pandas as pd
import pyproj
import pytest
import shapely

import geostreamz as gs
from tests.scenes import FIX, at, boxes, fix, result, stored

SOURCE = gs.testing.source(FIX)


def fed(flow, records):
    run = gs.testing.Harness(flow)
    run.feed(records)
    return run


def test_filter_counts_false_and_null_as_filtered_and_rejects_a_row_that_fails():
    run = fed(SOURCE.filter("6 / n > 2", name="f"), [fix(0, n=n) for n in (1, 3, None, 0)])
    assert run.rows()["n"].tolist() == [1]
    assert run.stats().loc["f", ["in", "accepted", "filtered", "rejected"]].tolist() == [4, 1, 2, 1]
    (reject,) = run.rejects().itertuples()
    assert (reject.element, json.loads(reject.record)["n"]) == ("f", 0)
    assert "division by zero" in reject.reason


def test_calculate_sees_earlier_fields_and_rejects_the_row_as_it_arrived():
    run = fed(SOURCE.calculate({"n": "n - 1", "share": "7 / n", "one": 1}), [fix(0, n=3), fix(1, n=1)])
    assert run.rows()[["n", "share", "one"]].to_numpy().tolist() == [[2, 3.5, 1]]
    assert json.loads(run.rejects()["record"][0])["n"] == 1
    assert run.rejects()["reason"][0].startswith("share: ")


def test_definitions_know_their_owner():
    assert SOURCE.filter("n > 0").definition.owner == "user"
    derived = SOURCE.calculate({"m": "n"}, name="twice").definition
    assert (derived.owner, derived.copy().owner) == ("step:twice", "user")
    assert SOURCE.map_fields(to=FIX.copy(name="mine")).definition.owner == "user"


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: SOURCE.filter("ID == 'a'"), "filter: .*Did you mean 'id'"),
        (lambda: SOURCE.filter("n +"), "filter: "),
        (lambda: SOURCE.filter("n"), "filter: "),
        (lambda: SOURCE.calculate({"t": "1"}), "calculate: t: time: 't' has the type long"),
        (lambda: SOURCE.calculate({}), "at least one field"),
        (lambda: SOURCE.select(["idd"]), "select: there is no field 'idd'. Did you mean 'id'"),
        (lambda: SOURCE.drop("idd"), "drop: there is no field 'idd'"),
        (lambda: SOURCE.drop(list(FIX.fields)), "at least one field"),
        (lambda: SOURCE.project("EPSG:99999"), "project: crs: 'EPSG:99999' is not a known CRS"),
        (lambda: SOURCE.map_fields({"idd": "id"}, to=FIX), "there is no field 'idd'"),
        (lambda: SOURCE.map_fields(to=gs.Definition(fields={"t": "geometry"})), "t: a date cannot become a geometry"),
        (lambda: SOURCE.map_fields(to=FIX.copy(geometry={"x": "x", "y": "y", "crs": 3857})), "Use project first"),
        (lambda: SOURCE.filter("n > 0", name="a.b"), "will not do as a name"),
    ],
)
def test_mistakes_fail_where_they_are_made(build, message):
    with pytest.raises(gs.Error, match=message):
        build()


def test_select_and_drop_take_roles_with_their_fields():
    kept = SOURCE.select(["y", "x", "n"])
    assert (kept.definition.track_id, kept.definition.geometry_fields) == (None, ("x", "y"))
    assert fed(kept, fix(0)).rows().columns.tolist() == ["y", "x", "n"]
    assert SOURCE.drop("x").definition.geometry is None


def test_events_keep_their_time_when_its_field_is_dropped():
    rows = fed(SOURCE.drop("t").geofence(boxes(H=0)), [fix(3), fix(10, 5)]).rows()
    assert rows["visit_seconds"].tolist() == [0, 7]


def test_map_fields_renames_converts_and_calculates():
    target = gs.Definition(
        "vessel",
        fields={"key": "long", "seen": "date", "place": {"type": "geometry", "shape": "point"}}
        | {"n": "string", "small": "short", "depot": "string", "unmapped": "double", "blank": "date"},
        track_id="key",
        time="seen",
        geometry="place",
    )
    flow = SOURCE.map_fields({"small": "n * 2", "depot": "'N'", "blank": "None"}, to=target)
    run = fed(flow, [fix(0, id="12", n=4), fix(1, id="abc"), fix(2, id="1", n=20_000), fix(3, None, id="2")])
    first, second = run.rows().to_numpy().tolist()
    assert first == [12, at(0), shapely.Point(0.5, 0.5), "4", 8, "N", pd.NA, pd.NaT]
    assert second[2] is None
    assert [reason.partition(":")[0] for reason in run.rejects()["reason"]] == ["key", "small"]
    back = fed(flow.map_fields(to=FIX), fix(0, id="12", n=4)).rows()
    assert back.to_dict("records") == [fix(0, id="12", n=4)]


def test_map_fields_with_no_target_lets_roles_follow():
    renamed = SOURCE.map_fields({"ship": "id", "lon": "x", "lat": "y", "m": "n + 1"}).definition
    assert list(renamed.fields) == ["ship", "lon", "lat", "m"]
    assert (renamed.track_id, renamed.time, renamed.geometry_fields) == ("ship", None, ("lon", "lat"))


def test_map_fields_keeps_the_height_between_coordinates_and_a_geometry():
    apart = gs.Definition(fields=dict.fromkeys("abc", "double"), geometry={"x": "a", "y": "b", "z": "c"})
    rows = [{"a": 1, "b": 2, "c": 3}, {"a": 1, "b": 2, "c": None}, {"a": None, "b": 2, "c": 3}]

    def mapped(*targets):
        flow = gs.testing.source(apart)
        for target in targets:
            flow = flow.map_fields(to=target)
        run = gs.testing.Harness(flow)
        run.feed(rows)
        return run.rows()

    def joined(shape):
        return gs.Definition(fields={"place": gs.Field("geometry", shape=shape)}, geometry="place")

    for shape in ("any", "point_z"):
        assert shapely.to_wkt(mapped(joined(shape))["place"].tolist()).tolist() == [
            "POINT Z (1 2 3)",
            "POINT (1 2)",
            None,
        ]
    assert mapped(joined("point"))["place"][0].wkt == "POINT (1 2)"
    assert mapped(joined("point_z"), apart).fillna(-1).to_numpy().tolist() == [[1, 2, 3], [1, 2, -1], [-1, -1, -1]]
    assert mapped(joined("point"), apart)["c"].isna().all()


@pytest.mark.parametrize(
    "build",
    [
        lambda flow: flow.window("1h", key="x"),
        lambda flow: flow.throttle("1h", key="x"),
        lambda flow: flow.deduplicate("x"),
        lambda flow: flow.incident("n == 0", key="x", ongoing=False),
        lambda flow: flow.join(flow.filter("id == 'a'"), key="x", prefix="_", trigger="left").filter("id == 'b'"),
    ],
)
def test_zero_is_one_key_whatever_its_sign(request, build):
    flow = stored(gs.Service(request.node.name), [fix(0, 0.0, "a"), fix(1, -0.0, "b")])
    assert len(result(build(flow))) == 1


def test_project_agrees_with_pyproj_and_fences_still_match():
    expected = pyproj.Transformer.from_crs(4326, 3857, always_xy=True).transform(0.5, 0.25)
    records = [fix(0, y=0.25), fix(1, None)]
    rows = fed(SOURCE.project(3857).geotag(boxes(H=0)), records).rows()
    assert rows.loc[0, ["x", "y"]].tolist() == pytest.approx(expected)
    assert rows["fences"].tolist() == [["H"], []]
    assert rows["x"].isna().tolist() == [False, True]
    beside = fed(SOURCE.project(3857, into="web"), records).rows()
    assert (beside["x"][0], beside["web"][0].x, beside["web"][1]) == (0.5, pytest.approx(expected[0]), None)


def test_project_moves_shapes_and_rejects_what_has_no_place():
    shapes = gs.testing.source(gs.Definition(fields={"shape": "geometry"}, geometry="shape"))
    near_side = "+proj=ortho +lat_0=0 +lon_0=0"
    run = fed(shapes.project(near_side), [{"shape": text} for text in ["LINESTRING (0 0, 1 0)", None, "POINT (170 0)"]])
    assert run.rows()["shape"][0].length == pytest.approx(111_314, abs=1)
    assert "has no place in" in run.rejects()["reason"].item()
    assert len(fed(SOURCE.project(near_side), [fix(0, 170)]).rejects()) == 1
