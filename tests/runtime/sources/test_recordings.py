"""A recording gives a service the rows that the live run gave, or would have given."""

import pandas as pd
import pytest
import shapely

import geostreamz as gs
from tests.runtime.restarts import INTAKES, Flaky, stop_after
from tests.scenes import FIX, OUTSIDE, boxes, counts, fix, result, story


def outputs(flow, fences):
    flows = [flow, flow.rejects, flow.geofence(fences, dwell="40s", expire_after="500s"), flow.track_gap("60s")]
    return [each.output(gs.outputs.Memory(last=1000), name=f"out{n}") for n, each in enumerate(flows)]


def assert_same(ones, others):
    for one, other in zip(ones, others, strict=True):
        assert len(one.to_pandas())
        pd.testing.assert_frame_equal(one.to_pandas(), other.to_pandas())


def eventful(service, fences, move_clock):
    service.push("feed", [fix(0), fix(0, id="b"), {"t": "never"}])
    move_clock(30)
    INTAKES[-1].down("the line is cut.")
    service.flush()
    move_clock(86_400)
    INTAKES[-1].up()
    service.push("feed", [fix(50)])
    move_clock(45)
    fences.add("B", shapely.box(0, 0, 2, 2))
    service.push("feed", [fix(60, OUTSIDE), fix(5)])
    move_clock(600)
    service.push("feed", [fix(70, id="c")])
    move_clock(70)
    service.push("feed", [{"t": "never"}])
    service.stop()


@pytest.mark.slow
@pytest.mark.parametrize("state", [None, "state"])
@pytest.mark.parametrize(("speed", "batch_rows"), [(None, 1), (None, 1000), (5_000, 1000)])
def test_a_replay_gives_the_live_rows(service, folder, wall_clock, state, speed, batch_rows):
    service, fences = gs.Service(service.name, state=state), boxes(A=0)
    live = outputs(service.input(Flaky(record="tape"), FIX, name="feed"), fences)
    service.start()
    eventful(service, fences, wall_clock)
    for known in (fences, boxes(A=0)):
        replay = gs.Service(service.name, batch_rows=batch_rows)
        replayed = outputs(replay.input(gs.inputs.Recording("tape", speed=speed), name="feed"), known)
        replay.run()
        assert_same(live, replayed)
    assert "B" not in known


def test_a_changed_service_gets_what_it_would_have_got(service, folder, wall_clock):
    fences = boxes(A=0)
    flow = service.input(Flaky(record="tape"), FIX, name="feed")
    flow.geotag(fences).output(gs.outputs.Memory(last=10))
    service.start()
    eventful(service, fences, wall_clock)

    replay = gs.Service(service.name)
    flow = replay.input(gs.inputs.Recording("tape"))
    assert len(flow.preview()) == 6
    same = flow.geofence(boxes(A=0)).output(gs.outputs.Memory(), name="same")
    other = flow.geofence(boxes(N=0), name="moved").output(gs.outputs.Memory(), name="other")
    flow.output(gs.outputs.Udp(host="127.0.0.1", port=9))
    replay.run()
    assert ("a", "enter", "B", "fence_changed") in [each[1:] for each in story(same.to_pandas())]
    assert set(other.to_pandas()["fence"]) == {"N"}
    assert "moved: the fences fences: it differs from all that was recorded" in " ".join(replay.notices())
    assert len(replay.withheld()) == 6


def test_merged_recordings_keep_their_order_and_their_outages(service, folder, wall_clock):
    def build(service, one, other):
        both = service.input(one, FIX, name="one").merge(service.input(other, FIX, name="other"))
        return [
            each.output(gs.outputs.Memory(last=100), name=f"out{n}")
            for n, each in enumerate([both, both.track_gap("60s")])
        ]

    live = build(service, Flaky(record="one"), gs.inputs.Push(record="other"))
    service.start()
    for n in range(12):
        if n in (4, 9):
            INTAKES[-1].down("the line is cut.") if n == 4 else INTAKES[-1].up()
        name = "one" if n % 2 and not 4 <= n < 9 else "other"
        service.push(name, [fix(100 - n, id=f"{name}{n % 3}", n=n)])
        service.flush()
        wall_clock(25)
    service.stop()
    replay = gs.Service(service.name)
    replayed = build(replay, gs.inputs.Recording("one"), gs.inputs.Recording("other"))
    replay.run()
    assert_same(live, replayed)


@pytest.mark.usefixtures("no_periodic_checkpoints")
@pytest.mark.parametrize("durable", [True, False])
def test_a_recording_goes_on_through_restarts_and_holds_each_event_once(runs, service, folder, wall_clock, durable):
    runs.state = runs.state if durable else None
    for n in range(3):
        runs.start(source=gs.inputs.Push(record="tape"))
        runs.push(fix(n, n=n))
        runs.rows()
        runs.crash() if n == 1 else runs.service.stop()
        wall_clock(3600)
    replay = gs.Service(service.name)
    flow = replay.input(gs.inputs.Recording("tape"))
    rows, gaps = flow.output(gs.outputs.Memory()), flow.track_gap("60s").output(gs.outputs.Memory(), name="gaps")
    replay.run()
    assert rows.to_pandas()["n"].tolist() == [0, 1, 2]
    assert gaps.to_pandas().empty


@pytest.mark.slow
def test_a_file_is_recorded_anew_by_each_run_and_its_replay_can_resume(runs, service, folder):
    rows = service.input(gs.inputs.File(gs.sample.AIS, record="tape"), name="feed").output(gs.outputs.Memory())
    service.run()
    service.run()
    parts = []
    while not runs.service or runs.service.status != "finished":
        parts.append(stop_after(runs, 2000, source=gs.inputs.Recording("tape"), definition=None, batch_rows=20))
    assert len(parts) > 2
    pd.testing.assert_frame_equal(pd.concat(parts, ignore_index=True), rows.to_pandas())
    assert counts(runs.service, "feed") == counts(service, "feed")


def test_recording_spoils_nothing(service, folder):
    service.input(gs.inputs.Push(record="tape"), FIX).output(gs.outputs.Memory(last=1))
    service.start()
    service.stop()
    (folder / "notes.txt").touch()
    for source, words in [
        (gs.inputs.File(gs.sample.AIS, record="tape"), "holds a recording of a live input"),
        (gs.inputs.Push(record="."), "is not a recording"),
        (gs.inputs.Recording("."), "there is no recording"),
        (gs.inputs.Recording("tape", loop=True), "cannot loop"),
    ]:
        with pytest.raises(gs.Error, match=words):
            gs.Service(service.name).input(source)


def record_days(service, wall_clock, fences, **options):
    """Record an event a day for eight days, with a fence added after the second, and return the clock at each."""
    flow = service.input(gs.inputs.Push(record="tape", **options), FIX, name="feed")
    flow.geofence(fences).output(gs.outputs.Memory(last=9))
    clocks = []
    flow.watch(lambda batch: clocks.extend(pd.to_datetime(batch.clock, unit="us", utc=True)))
    service.start()
    for day in range(8):
        service.push("feed", fix(day, 2.5, id=str(day), n=day))
        service.flush()
        if day == 1:
            fences.add("B", shapely.box(2, 0, 3, 1))
        fences.add(f"far {day}", shapely.box(50, 0, 51, 1))  # so that each day is written at once
        wall_clock(86_400)
        service.flush()
    service.stop()
    return clocks


def entered(source):
    service = gs.Service("a part")
    return result(service.input(source).geofence(boxes(A=0)))["n"].tolist()


def test_a_range_is_replayed_with_the_fences_of_its_time(service, folder, wall_clock):
    clocks = record_days(service, wall_clock, boxes(A=0))
    assert entered(gs.inputs.Recording("tape", start=clocks[3], end=clocks[5])) == [3, 4]


def test_a_recording_keeps_only_its_last_days_and_their_fences(service, folder, wall_clock):
    fences = boxes(A=0)
    record_days(service, wall_clock, fences, record_for="2d")
    replay = gs.Service("what is left")
    kept = result(replay.input(gs.inputs.Recording("tape")).geofence(fences))["n"].tolist()
    assert kept in ([4, 5, 6, 7], [5, 6, 7], [6, 7])
