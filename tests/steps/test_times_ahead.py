"""A time that is ahead of its receipt makes no later row late, and no duration or speed false."""

import pandas as pd
import pytest

import geostreamz as gs
from geostreamz import steps
from tests.scenes import INSIDE, OUTSIDE, boxes, fix, live, seconds
from tests.steps.live_clock import given, heard
from tests.steps.tracks.voyages import east

FENCES = boxes(A=0)
STEPS = [
    steps.Geofence(FENCES),
    steps.Geofence(FENCES, enter_hold="20s", exit_hold="20s", dwell="2min", transitions=["enter", "exit", "cross"]),
    steps.Incident("x < 1", open_hold="20s", close_hold="10s"),
    steps.Incident("enter()", close="exit()", fences=FENCES),
    steps.Motion(),
    steps.Idle(after="1min"),
    steps.CleanTracks(),
    steps.Deduplicate("id", within="30s"),
    steps.Throttle("30s"),
    steps.Reorder("30s"),
    steps.Proximity("1km"),
    steps.Eta(FENCES),
    steps.Calculate({"before": "previous(n)"}),
]
each_step = pytest.mark.parametrize("step", STEPS, ids=[step.type for step in STEPS])
each_lag = pytest.mark.parametrize("lag", [0, 70])


def voyage(lag, wrong=(), ahead=540):
    """A fix every ten seconds, inside from the tenth to the fortieth. Those that are `wrong` are stamped ahead."""
    return [
        heard(10 * n + lag, fix(10 * n + (lag + ahead) * (n in wrong), INSIDE if 10 <= n < 40 else OUTSIDE, n=n))
        for n in range(51)
    ]


@pytest.mark.slow
@each_step
@each_lag
@pytest.mark.parametrize("wrong", [[0], [15], [0, 1], range(12, 18), [3, 20, 22]], ids=str)
@pytest.mark.parametrize("ahead", [25, 540])
@pytest.mark.sweep(7)
def test_no_later_row_is_late(step, lag, wrong, ahead):
    if ahead < 10 * len(wrong) and lag:
        wrong = wrong[:1]  # a clock that stays fast for longer than its lead has stragglers
    ports = given(step, voyage(lag, wrong, ahead))
    assert ports["late"].empty
    assert (ports["out"].filter(regex="seconds|duration|speed").fillna(0) >= 0).all(axis=None)


@pytest.mark.slow
@each_lag
@pytest.mark.parametrize("wrong", [0, 10, 11, 15, 40, 41])
def test_holds_and_dwells_are_seen_out_on_time(lag, wrong):
    rows = given(STEPS[1], voyage(lag, [wrong]))["out"]
    assert rows[["transition", "n", "visit_seconds"]].to_numpy().tolist() == [
        ["enter", 12, 20],
        ["dwell", 22, 120],
        ["exit", 42, 300],
    ]


@each_lag
def test_what_a_first_fix_that_is_ahead_begins(lag):
    records = voyage(lag, [10])[10:]
    visit = given(STEPS[1], records)["out"]
    assert visit[["transition", "n"]].to_numpy().tolist() == [["enter", 13], ["dwell", 23], ["exit", 42]]
    incident = given(steps.Incident("x < 1", ongoing=False), records)["out"]
    assert (incident["id"].nunique(), incident["duration"].tolist()) == (1, [0, 290_000])
    assert given(steps.Idle(after="1min"), records)["out"]["n"].tolist() == [17, 40, 46]
    assert given(steps.Throttle("2min"), records)["out"]["n"].tolist() == [10, 23, 35, 47]


@pytest.mark.slow
@each_lag
@pytest.mark.parametrize("wrong", [[0], [5], [5, 6], range(5, 20)], ids=str)
def test_no_false_speed_and_no_false_jump(lag, wrong):
    records = [heard(10 * n + lag, east(10 * n + (lag + 540) * (n in wrong), 50 * (n + 1), n=n)) for n in range(30)]
    rows = given(steps.Motion(), records)["out"]
    assert rows["n"].tolist() == list(range(30))
    for name in ("speed_mps", "min_speed_mps", "mean_speed_mps"):
        assert rows[name].dropna().tolist() == pytest.approx([5] * rows[name].count())
    assert rows["speed_mps"].count() >= 24
    assert len(given(steps.CleanTracks(), records)["out"]) == 30


@pytest.mark.slow
@pytest.mark.parametrize("step", [step for step in STEPS if step.type != "reorder"], ids=lambda step: step.type)
@pytest.mark.parametrize("lead", [2, 45, 540])
@pytest.mark.sweep(4)
def test_a_clock_that_is_steadily_fast_gives_what_a_true_one_does(step, lead):
    records = [heard(record["clock"] + record["n"] % 3 / 4, record) for record in voyage(0)]
    records.insert(30, heard(records[29]["clock"], fix(200, OUTSIDE, n=99)))
    true, fast = (given(step, [heard(record["clock"] - by, record) for record in records]) for by in (0, lead))
    assert fast["late"]["n"].tolist() == true["late"]["n"].tolist() == [99]
    pd.testing.assert_frame_equal(fast["out"], true["out"])


@pytest.mark.slow
@each_step
def test_one_leap_of_a_clock_that_is_steadily_fast(step):
    records = [heard(record["clock"] - 30, record) for record in voyage(0, [20], 400)]
    assert given(step, records)["late"].empty


def test_reorder_holds_a_row_until_a_feed_that_is_behind_has_come_to_its_time():
    records = [heard(10 * n + 70, fix(10 * n + 170 * (n == 0), n=n)) for n in range(40)]
    assert given(steps.Reorder("30s"), records)["out"]["n"].tolist() == [*range(1, 17), 0, *range(17, 40)]


def test_a_gap_is_at_the_last_true_position():
    records = [heard(0, fix(540, 1)), heard(1, fix(1, 2)), heard(50, fix(50, id="b"))]
    gaps = given(steps.TrackGap("30s"), records)["out"]
    assert (seconds(gaps["timestamp"]), gaps["geometry"][0]["x"]) == ([31], 2)


@pytest.mark.parametrize("lag", [0, 60])
def test_a_live_feed(service, lag):
    stream, flow = live(service)
    storms = flow.calculate({"id": "'storm'"}).buffer("1km")
    flows = {"visits": flow.geofence(FENCES), "joined": flow.join(flow, prefix="r_"), "fed": flow.geofence(storms)}
    outputs = {name: branch.output(gs.outputs.Memory(last=999), name=name) for name, branch in flows.items()}
    service.start()
    now = pd.Timestamp.now("UTC")
    stream.emit(fix(0, OUTSIDE) | {"t": now + pd.Timedelta(minutes=9)})
    service.flush()
    for n in range(50):
        stream.emit(fix(0, n=n) | {"t": now - pd.Timedelta(seconds=lag + 50 - n)})
    service.flush()
    assert service.stats()["late"].sum() == 0
    assert outputs["visits"].to_pandas()[["transition", "n"]].to_numpy().tolist() == [["enter", 0]]
    assert outputs["joined"].to_pandas()["r_n"].iloc[-1] == 49
