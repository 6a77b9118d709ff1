import numpy as np
import pandas as pd
import pytest
import shapely

import geostreamz as gs
from tests.scenes import FIX, OUTSIDE, at, boxes, counts, fix, live, result, seconds, stored, story


def harness(fences, definition=FIX, **options):
    return gs.testing.Harness(gs.testing.source(definition).geofence(fences, name="fence", **options))


def test_touching_fences_give_the_exit_before_the_enter():
    run = harness(boxes(J=1, H=0))
    run.feed([fix(0, 0.5), fix(0, OUTSIDE, "b"), fix(10, 1.5)])
    rows = run.rows()
    assert story(rows) == [
        (0, "a", "enter", "H", "first_seen"),
        (10, "a", "exit", "H", "moved"),
        (10, "a", "enter", "J", "moved"),
    ]
    assert rows["visit_seconds"].tolist() == [0, 10, 0]
    assert seconds(rows["visit_start"]) == [0, 0, 10]
    assert rows["visit_id"][0] == rows["visit_id"][1] != rows["visit_id"][2]
    assert rows["x"].tolist() == [0.5, 1.5, 1.5]


def test_a_point_on_a_shared_edge_is_in_both():
    run = harness(boxes(H=0, J=1))
    run.feed(fix(0, 1.0))
    assert run.rows()["fence"].tolist() == ["H", "J"]


def test_moving_between_the_parts_of_one_fence_gives_nothing():
    run = harness(gs.Geofences({"H": shapely.MultiPolygon([shapely.box(0, 0, 1, 1), shapely.box(3, 0, 4, 1)])}))
    run.feed([fix(0, 0.5), fix(10, 3.5)])
    assert run.rows()["transition"].tolist() == ["enter"]


def test_50_000_tracks_each_enter_and_exit_once(service):
    ids = np.arange(50_000).astype(str)
    steps = [pd.DataFrame({**fix(t, x), "id": ids}) for t, x in enumerate([OUTSIDE, 0.5, OUTSIDE])]
    rows = result(stored(service, pd.concat(steps, ignore_index=True)).geofence(boxes(H=0)))
    assert rows["transition"].value_counts().to_dict() == {"enter": 50_000, "exit": 50_000}
    assert rows["visit_id"].nunique() == 50_000


def test_visits_that_begin_at_one_instant_have_their_own_ids():
    run = harness(boxes(H=0))
    run.feed([fix(0), fix(0, OUTSIDE), fix(0)])
    assert run.rows()["visit_id"].nunique() == 2


def test_fence_edits_move_parked_tracks_at_the_time_of_the_edit():
    fences = boxes(H=0)
    run = harness(fences)
    run.feed([fix(0, 0.9, n=7), fix(0, 5.5, "parked")])
    run.advance("5s")
    fences.change("H", shapely.box(0, 0, 0.5, 1))
    run.advance("1s")
    fences.add("new", shapely.box(5, 0, 6, 1))
    run.advance("1s")
    fences.remove("new")
    rows = run.rows()
    assert story(rows)[1:] == [
        (5, "a", "exit", "H", "fence_changed"),
        (6, "parked", "enter", "new", "fence_changed"),
        (7, "parked", "exit", "new", "fence_changed"),
    ]
    assert rows.loc[1, ["x", "n", "visit_seconds"]].tolist() == [0.9, 7, 5]


def test_removing_one_fence_leaves_visits_to_the_others():
    fences = boxes(H=0, J=2)
    run = harness(fences)
    run.feed(fix(0, 2.5))
    fences.remove("H")
    run.feed([fix(1, 2.5), fix(2, OUTSIDE)])
    assert story(run.rows()) == [(0, "a", "enter", "J", "first_seen"), (2, "a", "exit", "J", "moved")]


def test_an_expired_track_leaves_only_the_fence_that_it_is_in():
    run = harness(boxes(A=0, B=2), expire_after="1min")
    run.feed([fix(0), fix(60, OUTSIDE, "other")])
    assert len(run.rows()) == 1, "a timer fires only once the clock is past it"
    run.feed([fix(61, OUTSIDE, "other"), fix(500)])
    assert story(run.rows())[1:] == [(60, "a", "exit", "A", "expired"), (500, "a", "enter", "A", "first_seen")]
    assert run.stats().loc["fence", "expired"] == 2


def test_state_expires_after_30_days_unless_set():
    run = harness(boxes(A=0))
    run.feed(fix(0))
    run.advance("31d")
    assert story(run.rows())[1] == (30 * 86400, "a", "exit", "A", "expired")


def test_an_outage_is_not_silence():
    run = harness(boxes(A=0), expire_after="1min")
    run.feed(fix(0))
    run.outage("1h")
    assert len(run.rows()) == 1
    run.advance("2min")
    assert story(run.rows())[1] == (3660, "a", "exit", "A", "expired")


def test_the_end_of_a_file_leaves_visits_open(service):
    assert result(stored(service, [fix(0)]).geofence(boxes(H=0)))["transition"].tolist() == ["enter"]


def test_a_late_row_is_counted_and_moves_nothing_but_reaches_stateless_steps(service):
    stream, fixes = live(service)
    transitions = fixes.geofence(boxes(H=0), name="fence").output(gs.outputs.Memory(last=9), name="transitions")
    tagged = fixes.geotag(boxes(H=0)).output(gs.outputs.Memory(last=9), name="tagged")
    service.start()
    for record in [fix(0), fix(100, OUTSIDE), fix(50), fix(110, OUTSIDE)]:
        stream.emit(record)
    service.flush()
    assert transitions.to_pandas()["transition"].tolist() == ["enter", "exit"]
    assert counts(service, "fence") == [4, 3, 0, 1, 0, 2]
    assert len(tagged.to_pandas()) == 4


def test_the_same_rows_in_a_file_are_not_late(service):
    rows = result(
        stored(service, [fix(0), fix(100, OUTSIDE), fix(50), fix(110, OUTSIDE)]).geofence(boxes(H=0), name="fence")
    )
    assert seconds(rows["t"]) == [0, 100]
    assert counts(service, "fence") == [4, 4, 0, 0, 0, 2]


def test_no_geometry_causes_no_exit_and_is_not_the_row_that_is_kept():
    fences = boxes(H=0)
    run = harness(fences, FIX.with_fields({"y": {"type": "double", "nulls": [91]}}))
    run.feed([fix(0, None), fix(1, n=1), fix(2, None, n=2), fix(3, y=91, n=3)])
    fences.remove("H")
    assert story(run.rows()) == [(1, "a", "enter", "H", "first_seen"), (3, "a", "exit", "H", "fence_changed")]
    assert run.rows()["n"].tolist() == [1, 1]


def test_a_row_with_no_track_id_is_rejected():
    run = harness(boxes(H=0))
    run.feed([fix(0, id=None)])
    run.feed([fix(0, id=None), fix(1)])
    assert len(run.rows()) == 1
    assert run.rejects()["reason"].tolist() == ["id: the track id is empty."] * 2


def test_ids_that_differ_in_zeros_are_two_tracks():
    run = harness(boxes(H=0))
    run.feed([fix(0, id="007"), fix(1, OUTSIDE, "7")])
    assert run.rows()["transition"].tolist() == ["enter"]


def test_timers_due_together_fire_in_the_order_of_the_keys():
    run = harness(boxes(H=0), FIX.with_fields({"id": "long"}), expire_after="1s", transitions="exit")
    run.feed([fix(0, id=10), fix(0, id=9), fix(0, id=100)])
    run.advance("1min")
    assert run.rows()["id"].tolist() == [9, 10, 100]


def test_select_uses_some_of_the_fences():
    fences = gs.Geofences()
    fences.add("1", shapely.box(0, 0, 1, 1), category="berth")
    fences.add("1", shapely.box(0, 0, 2, 2), category="anchorage")
    run = harness(fences, select="berth/.*")
    run.feed(fix(0))
    assert run.rows()["fence_category"].tolist() == ["berth"]


def test_line_events_enter_when_they_touch():
    lines = gs.Definition(fields={"id": "string", "shape": "geometry"}, track_id="id", geometry="shape")
    run = harness(boxes(H=0), lines)
    run.feed([{"id": "a", "shape": shape} for shape in ["LINESTRING (-1 .5, 2 .5)", None, "LINESTRING (5 5, 6 6)"]])
    rows = run.rows()
    assert rows["transition"].tolist() == ["enter", "exit"]
    assert rows["visit_seconds"].isna().all(), "these events have no time"


def test_it_refuses_to_overwrite_a_field_and_offers_a_prefix():
    fixes = gs.testing.source(FIX.with_fields({"cause": "string"}))
    with pytest.raises(gs.Error, match=r"overwrite the events' own 'cause'.*prefix"):
        fixes.geofence(boxes(H=0))
    assert "zone_cause" in fixes.geofence(boxes(H=0), prefix="zone_").definition


@pytest.mark.parametrize("role", ["track_id", "geometry"])
def test_it_needs_its_roles(role):
    with pytest.raises(gs.Error, match=f"geofence: it needs events with the role {role}"):
        gs.testing.source(FIX.copy(**{role: None})).geofence(boxes(H=0))


def test_a_snapshot_of_some_keys_moves_just_those_tracks():
    import pyarrow as pa

    step, fences = gs.steps.Geofence(boxes(H=0)), boxes(H=0).current()
    first, second = (step.bind({"in": FIX}, {"fences": fences}) for _ in range(2))

    def feed(operator, records):
        data = pa.RecordBatch.from_pylist(records, schema=FIX.arrow_schema)
        out = gs.steps.Emitter()
        operator.process("in", gs.Batch.from_timer(FIX, data, at(0).value // 1000), out)
        return [row["id"] for batch in out.batches["out"] for row in batch.data.to_pylist()]

    assert feed(first, [fix(0, id=track) for track in "abc"]) == ["a", "b", "c"]
    second.restore(first.snapshot(pa.table({"id": ["b", "unknown"]})))
    second.restore(first.snapshot(pa.table({"id": ["c"]})))
    assert feed(second, [fix(0, OUTSIDE, track) for track in "abc"]) == ["b", "c"]


@pytest.mark.parametrize(
    ("file", "batch_rows", "expected"),
    [("hour", rows, [143, 175, 176]) for rows in (1, 100, 10_000)]
    + [("week", rows, [82, 10_697, 10_697]) for rows in (100, 10_000)],
)
@pytest.mark.sweep(3)
def test_real_ships_in_the_council_districts(real_data, file, batch_rows, expected):
    path = real_data / "tracks" / f"ais_new_york_{file}.csv.gz"
    ais = gs.Definition.infer(path, track_id="MMSI", time="BaseDateTime", x="LON", y="LAT")
    districts = gs.Geofences.read(real_data / "fences" / "nyc_council_districts.zip", name="CounDist")
    rows = result(gs.Service("districts", batch_rows=batch_rows).input(gs.inputs.File(path), ais).geofence(districts))
    assert rows.groupby(["transition", "cause"]).size().tolist() == expected
