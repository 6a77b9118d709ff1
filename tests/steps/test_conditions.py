"""Expressions that test fences, or look back along a track."""

import random

import pandas as pd
import pyproj
import pytest
import shapely

import geostreamz as gs
from tests.scenes import FIX, OUTSIDE, at, boxes, fix, result, seconds, stored

SOURCE = gs.testing.source(FIX)
SHAPED = gs.Definition(fields={"id": "string", "g": "geometry"}, track_id="id", geometry="g")
GEOS = {
    "inside": shapely.covered_by,
    "outside": shapely.disjoint,
    **{
        name: getattr(shapely, name)
        for name in ("contains", "crosses", "disjoint", "equals", "intersects", "overlaps", "touches", "within")
    },
}


def column(rows, name):
    return [None if pd.isna(value) else value for value in rows[name]]


def answers(text, records, fences, definition=FIX):
    run = gs.testing.Harness(gs.testing.source(definition).calculate({"is": text}, fences=fences))
    run.feed(records)
    return column(run.rows(), "is")


def random_shape(rng):
    x, y, wide, high = rng.randint(0, 4), rng.randint(0, 4), rng.randint(1, 4), rng.randint(1, 4)
    line = shapely.LineString([(x, y), (x + wide, y + high - 1)])
    return rng.choice([shapely.Point(x, y), line, shapely.box(x, y, x + wide, y + high)])


@pytest.mark.parametrize("points", [False, True])
@pytest.mark.parametrize("relation", GEOS)
def test_every_relation_equals_geos(relation, points):
    rng = random.Random(1)
    chosen = [
        shapely.box(0, 0, 4, 4),
        shapely.box(2, 1, 5, 5),
        shapely.LineString([(1, 1), (4, 4)]),
        shapely.Point(2, 2),
    ]
    fences = gs.Geofences({"a1": chosen[0], "a2": chosen[1], "b1": chosen[2], "b2": chosen[3]})
    events = [shapely.Point(x, y) for x in range(7) for y in range(7)]
    events += [] if points else [*chosen, *(random_shape(rng) for _ in range(200))]
    definition = SHAPED.with_fields({"g": {"type": "geometry", "shape": "point" if points else "any"}})
    records = [{"id": "a", "g": shape and shape.wkt} for shape in [*events, None]]
    bare = all if relation in ("outside", "disjoint") else any
    for pattern, shapes in (("", chosen), ("'a.'", chosen[:2])):
        for form, combine in (("", bare), ("_any", any), ("_all", all)):
            expected = [combine(GEOS[relation](event, shapes)) for event in events]
            assert answers(f"{relation}{form}({pattern})", records, fences, definition) == [*expected, None]


def test_events_in_another_crs_and_across_the_antimeridian():
    project = pyproj.Transformer.from_crs(4326, 3857, always_xy=True).transform
    lines = [shapely.LineString([(0.2, 0.5), (end, 0.5)]) for end in (0.8, 1.5)]
    records = [{"g": shapely.transform(line, project, interleaved=False).wkt} for line in lines]
    mercator = SHAPED.with_fields({"g": {"type": "geometry", "crs": 3857}})
    assert answers("concat(inside(), crosses())", records, boxes(H=0), mercator) == ["truefalse", "falsetrue"]
    strait = gs.Geofences({"strait": shapely.Polygon([(179, 0), (-179, 0), (-179, 1), (179, 1)])})
    assert answers("inside()", [{"g": "LINESTRING (179.5 0.5, -179.5 0.5)"}], strait, SHAPED) == [True]


def test_with_no_fences_an_event_is_only_outside():
    text = "concat(inside(), inside_all(), enter_all(), exit_all(), outside_any(), outside())"
    assert answers(text, [fix(0)], gs.Geofences({})) == ["false" * 5 + "true"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("enter()", [True, None, True, False, False, True, False]),
        ("exit()", [False, None, False, True, True, False, True]),
        ("enter_all()", [False, None, False, False, False, True, False]),
        ("exit_all()", [False, None, False, False, False, False, True]),
        ("exit('A')", [False, None, False, True, False, False, True]),
    ],
)
def test_enter_and_exit(text, expected):
    places = [0.2, None, 0.7, 1.2, OUTSIDE, 0.7, OUTSIDE]
    assert answers(text, [fix(t, x) for t, x in enumerate(places)], boxes(A=0, B=0.5)) == expected


def test_a_field_names_a_fence_exactly():
    fences = boxes(A=0, B=2)
    full = f"{fences.current().categories[0]}/A"
    homes = ["A", full, "B", ".*", None]
    records = [fix(0, id=str(number)) | {"home": home} for number, home in enumerate(homes)]
    homed = FIX.with_fields({"home": "string"})
    for text in ("inside(home)", "inside_all(home)", "not outside(home)", "not outside_any(home)", "enter(home)"):
        assert answers(text, records, fences, homed) == [True, True, False, False, None]
    trip = [fix(t, x) | {"home": home} for t, (x, home) in enumerate([(0.5, "A"), (0.5, full), (2.5, "A")])]
    assert answers("exit(home)", trip, fences, homed) == [False, False, True]


def test_edits_reach_a_running_step_and_count_at_the_next_position():
    fences = boxes(far=5)
    run = gs.testing.Harness(SOURCE.choice({"came": "enter()", "left": "exit()"}, fences=fences))
    plain = gs.testing.Harness(SOURCE.filter("inside()", fences=fences))
    for t, edit in enumerate(
        [
            None,
            lambda: fences.add("H", shapely.box(0, 0, 1, 1)),
            lambda: fences.remove("far"),
            lambda: fences.remove("H"),
        ]
    ):
        if edit:
            edit()
        run.feed(fix(t))
        plain.feed(fix(t))
    assert [seconds(run.rows(port)["t"]) for port in ("came", "left")] == [[1], [3]]
    assert seconds(plain.rows()["t"]) == [1, 2]


def test_late_rows_are_counted_and_silent_tracks_forgotten():
    run = gs.testing.Harness(SOURCE.calculate({"was": "previous(n)"}, expire_after="60s", name="step"))
    run.feed([fix(10, n=1), fix(5, n=2), fix(20, n=3), fix(20, id=None), fix(81, n=4)])
    assert column(run.rows(), "was") == [None, 1, None]
    assert run.stats().loc["step", ["late", "rejected"]].tolist() == [1, 1]


@pytest.mark.parametrize("seed", range(5))
def test_against_a_slow_version_at_any_split(seed):
    rng, lefts = random.Random(seed), {"A": 0, "B": 0.5, "C": 2}
    records = [
        fix(
            t - rng.choice([0, 0, 4]),
            rng.choice([None, 0.2, 0.7, 1.2, 2.5, 9]),
            rng.choice("abcd"),
            n=rng.choice([None, 1, 2]),
        )
        for t in range(200)
    ]
    expected, tracks, clock = [], {}, at(-9)
    for record in records:
        clock = max(clock, record["t"])
        track = tracks.get(record["id"])
        if not track or (clock - track["heard"]).total_seconds() > 8:
            track = tracks[record["id"]] = {"t": record["t"], "n": [None, None], "in": set()}
        track["heard"] = clock
        if record["t"] >= track["t"]:
            crossed = (None, None)
            if record["x"] is not None:
                now = {name for name, left in lefts.items() if left <= record["x"] <= left + 1}
                crossed, track["in"] = (bool(now - track["in"]), bool(track["in"] - now)), now
            expected.append((track["n"][-2], *crossed))
            track["t"], track["n"] = record["t"], [*track["n"], record["n"]]
    fields = {"older": "previous(previous(n))", "came": "enter()", "left": "exit()"}
    run = gs.testing.Harness(SOURCE.calculate(fields, fences=boxes(**lefts), expire_after="8s"))
    while records:
        size = rng.randint(1, 40)
        run.feed(records[:size])
        records = records[size:]
        run.restart()
    assert list(zip(*(column(run.rows(), name) for name in fields), strict=True)) == expected


def test_real_ships_in_the_council_districts(real_data, service):
    path = real_data / "tracks" / "ais_new_york_week.csv.gz"
    ais = gs.Definition.infer(path, track_id="MMSI", time="BaseDateTime", x="LON", y="LAT")
    districts = gs.Geofences.read(real_data / "fences" / "nyc_council_districts.zip", name="CounDist")
    fields = {"came": "enter()", "left": "exit()", "was": "previous(LON)"}
    rows = result(service.input(gs.inputs.File(path), ais).calculate(fields, fences=districts))
    assert (rows["came"].sum(), rows["left"].sum()) == (82 + 10_697, 10_697)
    assert rows["was"].equals(rows.groupby("MMSI")["LON"].shift())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: SOURCE.filter("inside()"), "tests fences, and the step has none"),
        (lambda: SOURCE.filter("inside('(')", fences=boxes(H=0)), r"filter: '\(' is not a fence pattern"),
        (lambda: SOURCE.filter("inside(n)", fences=boxes(H=0)), "a text field with a fence's name"),
        (lambda: SOURCE.map_fields({"was": "previous(n)"}), "works only in filter"),
        (
            lambda: gs.testing.source(FIX.copy(track_id=None)).filter("enter()", fences=boxes(H=0)),
            "needs events with a track id",
        ),
        (
            lambda: gs.testing.source(FIX.copy(geometry=None)).filter("inside()", fences=boxes(H=0)),
            "needs events with a geometry",
        ),
    ],
)
def test_mistakes(build, message):
    with pytest.raises(gs.Error, match=message):
        build()


def test_roles_follow_their_names_through_map_fields_and_tags_stay_put():
    mapped = SOURCE.map_fields({"who": "TRACK_ID", "when": "TIME_START", "where": "GEOMETRY"}).definition
    assert mapped.role_fields == ("who", "when", "where")
    tagged = gs.testing.source(FIX.with_fields({"n": {"type": "long", "tags": ["N"]}}))
    run = gs.testing.Harness(tagged.calculate({"copy": "N", "n": "N + 1", "last": "N"}))
    run.feed(fix(0, n=1))
    assert run.rows()[["copy", "last"]].to_numpy().tolist() == [[1, 2]]


def test_check_warns_of_hidden_exits_and_of_patterns_that_match_nothing(service):
    fixes, fences = stored(service, [fix(0)]), boxes(H=0)

    def warns(flow, words="hides exits"):
        flow.output(gs.outputs.Memory())
        return any(words in warning for warning in service.check())

    inside, split = fixes.filter("inside()", fences=fences), fixes.choice({"a": "inside()"}, fences=fences)
    assert warns(inside.geofence(fences))
    assert warns(inside.filter("exit()", fences=fences))
    assert warns(inside.incident("inside()", fences=fences))
    assert warns(split.calculate({"came": "enter()"}, fences=fences))
    assert warns(fixes.calculate({"a": "inside()"}, fences=fences).filter("a").geofence(fences))
    assert not warns(split.merge(split["otherwise"]).geofence(fences))
    assert not warns(inside.filter("inside()", fences=fences).incident("n > 0"))
    assert not warns(fixes.filter("exit()", fences=fences))
    assert warns(fixes.filter("inside('J')", fences=fences), "'J' matches none of the fences")


@pytest.mark.parametrize("height", ["z", "Altitude", "up"])
def test_check_warns_of_a_filter_on_height(service, height):
    drone = FIX.with_fields({height: "double"})
    drone = drone.copy(geometry={"x": "x", "y": "y", "z": "up"}) if height == "up" else drone
    fixes = stored(service, [fix(0) | {height: 50.0}], drone)
    fixes.filter(f"{height} <= 120").geofence(boxes(H=0)).output(gs.outputs.Memory())
    assert "hides exits" in "".join(service.check())


def test_check_warns_of_a_filter_on_what_is_worked_out_from_the_position(service):
    fixes, fences = stored(service, [fix(0)]), boxes(H=0)
    for flow in (fixes.add_xyz(prefix="p_").filter("p_x < 1"), fixes.nearest(fences).filter("nearest == 'H'")):
        flow.geofence(fences).output(gs.outputs.Memory())
        assert "hides exits" in "".join(service.check())


@pytest.mark.parametrize(
    ("condition", "notices"), [("outside(id + '/*')", 1), ("enter(id + '?')", 1), ("outside(upper(id))", 0)]
)
def test_a_name_that_is_worked_out_and_is_no_fence_gives_a_notice(service, condition, notices):
    fixes = stored(service, [fix(0), fix(1, id="b"), fix(2, id=None)])
    fixes.filter(condition, fences=boxes(A=0, B=5)).output(gs.outputs.Memory())
    service.run()
    assert sum("which is no fence" in notice for notice in service.notices()) == notices
