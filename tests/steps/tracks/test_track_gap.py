import random
from typing import ClassVar, Literal

import pytest
import shapely

import geostreamz as gs
from tests.scenes import FIX, fix, real_week, result, seconds, stored, until


def harness(after, definition=FIX, **options):
    return gs.testing.Harness(gs.testing.source(definition).track_gap(after, **options))


def told(rows):
    ids = rows["trackId"].fillna("feed")
    return list(zip(seconds(rows["timestamp"]), ids, rows["gap"], seconds(rows["lastReceived"]), strict=True))


def slow_gaps(reports, after, every=None):
    """`reports` are (clock, id), in order. Timers come after the reports of their instant, by id."""
    heard, rows, end = {}, [], reports[-1][0]

    def silence(track, until_then):
        due = heard[track] + after
        while due < until_then:
            rows.append(((due, 1, track), (due, track, True, heard[track])))
            due += every or until_then - due

    for number, (clock, track) in enumerate(reports):
        if track in heard and heard[track] + after < clock:
            silence(track, clock)
            rows.append(((clock, 0, number), (clock, track, False, heard[track])))
        heard[track] = clock
    for track in heard:
        silence(track, end)
    return [row for _, row in sorted(rows)]


def test_a_gap_and_its_end():
    run = harness("5min")
    run.feed([fix(0, 1.0), fix(10, None), fix(310, id="b")])
    assert run.rows().empty
    run.feed([fix(311, id="b")])
    assert run.current()["trackId"].tolist() == ["a"]
    run.feed([fix(400, 2.0)])
    rows = run.rows()
    assert told(rows) == [(310, "a", True, 10), (400, "a", False, 10)]
    assert rows["geometry"].tolist() == [shapely.Point(1, 0.5), shapely.Point(2, 0.5)]
    assert rows.columns.tolist() == list(gs.steps.TRACK_GAP.fields)
    assert run.current().empty


def test_a_restart_does_not_move_the_gap():
    run = harness("300s")
    run.feed([fix(0), fix(100, id="b")])
    run.restart()
    run.feed([fix(t, id="b") for t in range(200, 1000, 100)])
    assert told(run.rows()) == [(300, "a", True, 0)]


@pytest.mark.parametrize("speed", [None, 5_000])
def test_the_gap_is_the_same_at_any_replay_speed(service, speed):
    fixes = stored(service, [fix(0), *(fix(t, id="b") for t in range(0, 1000, 100))], speed=speed)
    assert told(result(fixes.track_gap("300s"))) == [(300, "a", True, 0)]


def test_a_feed_that_is_down_is_one_event_and_not_500_gaps():
    run = harness("5min")
    run.feed([fix(0, id=str(number)) for number in range(500)])
    run.advance("1min")
    run.outage("1h")
    run.feed([fix(3700, id=str(number)) for number in range(1, 500)])
    run.advance("4min")
    assert told(run.rows()) == [(60, "feed", True, 0), (3660, "feed", False, 0), (3900, "0", True, 0)]


class Radio(gs.inputs.LiveInput):
    type: Literal["radio"] = "radio"
    channel: int
    intakes: ClassVar = {}

    def listen(self, intake):
        self.intakes[self.channel] = intake
        return lambda: None


@pytest.mark.slow
def test_one_of_two_merged_feeds_is_down(service):
    first, second = (service.input(Radio(channel=number), FIX, name=f"radio {number}") for number in (1, 2))
    gaps = first.merge(second).track_gap("1s").output(gs.outputs.Memory(last=99))
    service.start()
    Radio.intakes[1].put([fix(0, id="unheard")])
    Radio.intakes[1].down("no signal")
    Radio.intakes[2].put([fix(0, id="silent")])
    until(lambda: len(gaps.to_pandas()) == 2)
    Radio.intakes[1].up()
    until(lambda: len(gaps.to_pandas()) == 4)
    expected = [("feed", True), ("silent", True), ("feed", False), ("unheard", True)]
    assert [row[1:3] for row in told(gaps.to_pandas())] == expected


def test_a_late_report_is_a_sign_of_life_but_moves_nothing_back():
    run = harness("1min")
    run.feed([fix(10, 1.0), fix(100, id="b"), fix(5, 7.0)])
    assert [(gap, point.x) for gap, point in run.rows()[["gap", "geometry"]].to_numpy()] == [(True, 1), (False, 1)]


def test_sensors_with_no_geometry_and_numbers_for_ids():
    run = harness("1min", gs.Definition(fields={"id": "long", "t": "date"}, track_id="id", time="t"))
    run.feed([fix(0, id=10), fix(0, id=9), fix(70, id=10)])
    assert told(run.rows()) == [(60, "9", True, 0), (60, "10", True, 0), (70, "10", False, 0)]


@pytest.mark.parametrize("seed", range(10))
def test_against_a_slow_version(seed):
    rng, now, reports = random.Random(seed), 0, []
    for _ in range(200):
        reports.append((now := now + rng.choice([0, 0, 1, 2, 30]), rng.choice("abcdef")))
    every = rng.choice([None, 3, 20])
    run = harness(10, **({"mode": "continuous", "every": every} if every else {}))
    for start in range(0, 200, size := rng.choice([3, 40, 200])):
        run.feed([fix(t, id=track) for t, track in reports[start : start + size]])
        run.restart()
    assert told(run.rows()) == slow_gaps(reports, 10, every)


@pytest.mark.parametrize("batch_rows", [100, 50_000])
@pytest.mark.long
def test_a_real_week(real_data, batch_rows):
    ships = real_week(real_data)
    rows = result(stored(gs.Service("gaps", batch_rows=batch_rows), ships).track_gap("10min"))
    assert rows["gap"].sum() > 1000
    assert told(rows) == slow_gaps(list(zip(seconds(ships["t"]), ships["id"], strict=True)), 600)
