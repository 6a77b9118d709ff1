import random
import time

import pandas as pd
import pytest

import geostreamz as gs
from geostreamz.formats.decode import sorting
from tests.scenes import FIX, at, boxes, counts, fix, live, result, seconds, stored, until


@pytest.mark.slow
@pytest.mark.parametrize("run_bytes", [1, sorting.RUN_BYTES])
def test_a_file_replays_by_time_with_ties_in_row_order(service, folder, monkeypatch, run_bytes):
    monkeypatch.setattr(sorting, "RUN_BYTES", run_bytes)
    rng = random.Random(0)
    frame = pd.DataFrame({"t": [rng.randrange(50) * 1000 + 1_700_000_000 for _ in range(250_000)]})
    frame.assign(n=frame.index, padding="x" * 30).to_csv("shuffled.csv", index=False)
    with open("shuffled.csv", "a") as file:  # noqa: PTH123
        file.write("never,0,x\n")
    rows = result(service.input(gs.inputs.File("shuffled.csv"), gs.Definition.infer("shuffled.csv", time="t")))
    assert rows["n"].tolist() == frame.sort_values("t", kind="stable").index.tolist()
    assert service.rejects()["position"].tolist() == [250_001]


def test_a_file_with_no_times_keeps_its_order(service):
    assert result(stored(service, [fix(5), fix(1)], FIX.copy(time=None)))["t"].tolist() == [at(5), at(1)]


def test_an_event_in_the_future_is_rejected_before_it_moves_any_clock(service):
    future = {**fix(0, id="b"), "t": pd.Timestamp("2099-01-01", tz="UTC")}
    rows = result(stored(service, [fix(0), future, fix(60)], name="fixes").geofence(boxes(H=0)))
    assert rows["cause"].tolist() == ["first_seen"]
    assert "future" in service.rejects()["reason"].item()
    assert service.stats().loc["fixes", "clock"] == at(60)


def test_max_ahead_on_a_live_input(service):
    stream, fixes = live(service)
    memory = fixes.output(gs.outputs.Memory(last=9))
    service.start()
    now = pd.Timestamp.now("UTC")
    stream.emit([{**fix(0, n=minutes), "t": now + pd.Timedelta(minutes=minutes)} for minutes in (0, 12, 8)])
    service.flush()
    assert memory.to_pandas()["n"].tolist() == [0, 8]


@pytest.mark.parametrize("batch_rows", [1, 4, 10_000])
def test_finite_inputs_merge_by_event_time(batch_rows):
    rng, service = random.Random(batch_rows), gs.Service("finite", batch_rows=batch_rows)
    tracks = {name: [fix(rng.randrange(25), id=name, n=n) for n in range(30)] for name in "abc"}
    a, b, c = (stored(service, records) for records in tracks.values())
    rows = result(c.merge(a, b))
    expected = sorted([*tracks["c"], *tracks["a"], *tracks["b"]], key=lambda record: record["t"])
    assert rows.to_dict("records") == expected


@pytest.mark.parametrize("batch_rows", [1, 10_000])
def test_branches_merge_by_position_with_ties_in_from_order_and_missing_fields_null(batch_rows):
    fixes = stored(gs.Service("branches", batch_rows=batch_rows), [fix(0, n=0), fix(0, n=1)])
    rows = result(fixes.calculate({"side": "'first'"}).merge(fixes))
    assert list(zip(rows["n"], rows["side"].fillna("-"), strict=True)) == [
        (0, "first"),
        (0, "-"),
        (1, "first"),
        (1, "-"),
    ]


def test_live_inputs_merge_as_received(service):
    (first, one), (second, other) = live(service, name="one"), live(service, name="other")
    memory = one.merge(other).output(gs.outputs.Memory(last=500))
    service.start()
    rng = random.Random(0)
    for number in range(300):
        rng.choice([first, second]).emit(fix(-number, n=number))
    service.flush()
    assert memory.to_pandas()["n"].tolist() == list(range(300))


def test_a_file_merged_with_a_live_input_ends_while_the_other_goes_on(service, folder):
    stream, fixes = live(service)
    history = stored(service, [fix(0, n=1), fix(1, n=2)])
    history.output(gs.outputs.File("history.csv"))
    memory = history.merge(fixes).output(gs.outputs.Memory(last=9))
    service.start()
    until((folder / "history.csv").exists)
    stream.emit(fix(2, n=3))
    service.flush()
    assert (service.status, memory.to_pandas()["n"].tolist()) == ("running", [1, 2, 3])


@pytest.mark.parametrize(
    ("other", "message"),
    [(FIX.copy(track_id=None), "the same roles"), (FIX.with_fields({"n": "string"}), "clash in 'n'")],
)
def test_merged_flows_must_fit(service, other, message):
    with pytest.raises(gs.Error, match=message):
        stored(service, [fix(0)]).merge(stored(service, [fix(0)], other))


def test_a_paced_replay_never_runs_ahead_and_its_clock_moves_between_rows(service):
    seen, began = [], time.monotonic()
    stored(service, [fix(0), fix(30), fix(60)], speed=100).watch(
        lambda batch: seen.append((time.monotonic() - began, len(batch), (batch.end - at(0).value // 1000) / 1e6))
    )
    service.run()
    assert all(clock <= elapsed * 100 for elapsed, _, clock in seen)
    assert sum(rows for _, rows, _ in seen) == 3
    assert [clock for *_, clock in seen] == sorted(clock for *_, clock in seen)
    assert seen[-1][2] == 60


def test_inputs_that_do_not_meet_do_not_wait_for_each_other(service):
    stored(service, [fix(0), fix(86_400)], speed=1).output(gs.outputs.Memory(), name="slow")
    later = stored(service, [fix(10**6)]).output(gs.outputs.Memory(), name="later")
    service.start()
    assert until(lambda: len(later.to_pandas())) == 1


def test_pause_holds_a_replay_and_a_fence_edit_still_applies(service):
    fences = boxes(H=0)
    memory = stored(service, [fix(0), fix(10**6)], speed=1, name="fixes").geofence(fences).output(gs.outputs.Memory())
    service.start()
    until(lambda: len(memory.to_pandas()))
    service.pause()
    service.flush()
    clock = service.stats().loc["fixes", "clock"]
    assert not service.wait(0.25)
    fences.remove("H")
    service.flush()
    assert (service.status, memory.to_pandas()["t"][1]) == ("paused", clock)
    service.resume()
    until(lambda: service.stats().loc["fixes", "clock"] > clock)


def test_each_pass_of_a_loop_moves_times_on_by_the_span(service):
    seen = []
    stored(service, [fix(25), fix(10)], loop=True).watch(lambda batch: seen.extend(batch["t"].to_pylist()))
    service.start()
    until(lambda: len(seen) >= 6)
    service.stop()
    assert seconds(seen[:6]) == [10, 25, 25, 40, 40, 55]


def test_speed_needs_times(service):
    with pytest.raises(gs.Error, match="speed needs event times"):
        stored(service, [fix(0)], FIX.copy(time=None), speed=2)


@pytest.mark.parametrize("batch_rows", [1, 2, 10_000])
def test_rejects_are_a_flow_in_their_place(batch_rows):
    service = gs.Service("rejects", batch_rows=batch_rows)
    fixes = stored(service, [fix(0, n="fast"), fix(1, n=0), fix(2, 0.5, y=101.4), fix(3, n=1)], name="fixes")
    step = fixes.calculate({"m": "1 / n"}, name="divide")
    rows = result(step.rejects.merge(fixes.rejects))
    assert rows["element"].tolist() == ["fixes", "divide", "fixes"]
    assert "n: " in rows["reason"][0]
    assert "fast" in rows["reason"][0]
    assert "swapped" in rows["reason"][2]
    assert counts(service, "fixes") == [4, 2, 0, 0, 2, 2]


def test_watching_another_merge_of_the_same_inputs_changes_no_ties(service):
    a, b = stored(service, [fix(0, id="a")]), stored(service, [fix(0, id="b")])
    b.merge(a).watch(lambda batch: None)
    assert result(a.merge(b))["id"].tolist() == ["a", "b"]


@pytest.mark.slow
@pytest.mark.parametrize("call", ["resume", "start"])
def test_a_pause_is_not_silence_even_for_what_arrives_in_it(service, call):
    fences, (stream, fixes) = boxes(H=0, J=0), live(service)
    memory = fixes.geofence(fences, expire_after="1s", transitions="exit").output(gs.outputs.Memory(last=9))
    service.start()
    stream.emit(fix(0, id="before"))
    service.pause()
    stream.emit(fix(0, id="during"))
    fences.remove("J")
    assert until(lambda: memory.to_pandas()["id"].tolist()) == ["before"]
    assert not service.wait(1.2)
    getattr(service, call)()
    stream.emit(fix(1, id="after"))
    service.flush()
    assert memory.to_pandas()["cause"].tolist() == ["fence_changed"]


def test_a_paced_loop_needs_a_span(service):
    stored(service, [fix(0)], speed=1, loop=True).output(gs.outputs.Memory(last=1))
    with pytest.raises(gs.Error, match="no span to pace"):
        service.run()


@pytest.mark.slow
def test_stored_rows_beside_a_live_input_wait_until_they_are_due(service):
    now = pd.Timestamp.now("UTC")
    planned = [fix(0, id="plan", n=n) | {"t": now + pd.Timedelta(seconds=n)} for n in (-60, 1, 10_800)]
    stream, fixes = live(service)
    both = fixes.merge(stored(service, planned, max_ahead="1d"))
    rows = both.output(gs.outputs.Memory(last=9), name="rows")
    incidents = both.incident("id == 'a'", expire_after="1h").output(gs.outputs.Memory(last=9), name="incidents")
    gaps = both.track_gap("300ms").output(gs.outputs.Memory(last=9), name="gaps")
    service.start()
    stream.emit(fix(0, n=7) | {"t": now})
    until(lambda: len(rows.to_pandas()) == 3 and "a" in gaps.to_pandas()["trackId"].tolist())
    assert pd.Timestamp.now("UTC") >= planned[1]["t"]
    assert sorted(rows.to_pandas()["n"]) == [-60, 1, 7]
    assert incidents.to_pandas()["status"].tolist() == ["Started"]
