"""Small steps that stand for joins, choices, gap detection and slow lookups."""

import random
import threading
from typing import ClassVar, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import geostreamz as gs
from tests.scenes import FIX, counts, fix, live, result, seconds, stored, until

BATCH_ROWS = pytest.mark.parametrize("batch_rows", [1, 3, 10_000])


def operator(process, **attributes):
    """Return a step whose operator has this `process`."""

    class Own(gs.steps.Step):
        type: Literal["own"] = "own"

        def bind(self, inputs, resources):
            members = {"process": process, "outputs": {"out": inputs["in"]}, **attributes}
            return type("Working", (gs.steps.Operator,), members)()

    return Own()


class Latest(gs.steps.Step):
    """Two inputs: give each left row the `n` of the newest right row."""

    type: Literal["latest"] = "latest"
    input_ports: ClassVar = ("left", "right")

    def bind(self, inputs, resources):
        class Joining(gs.steps.Operator):
            key = gs.steps.ALL_KEYS
            outputs: ClassVar = {"out": inputs["left"].with_fields({"latest": "long"})}
            latest = None

            def process(self, port, batch, out):
                if port == "right":
                    self.latest = batch["n"][-1].as_py()
                else:
                    column = pa.array([self.latest] * len(batch), pa.int64())
                    out.emit(batch.with_columns(self.outputs["out"], {"latest": column}))

        return Joining()


class Gap(gs.steps.Step):
    """A timer: repeat a track's last row when it has been silent for `after` seconds."""

    type: Literal["gap"] = "gap"
    after: int

    def bind(self, inputs, resources):
        return Watching(inputs["in"], self.after * 1_000_000)


class Watching(gs.steps.Operator):
    def __init__(self, definition, after):
        self.outputs, self.key, self.shortest_timer = {"out": definition}, (definition.track_id,), after
        self.timers = {}

    def process(self, port, batch, out):
        for row, key in enumerate(batch[self.key[0]].to_pylist()):
            self.timers[key] = (int(batch.clock[row]) + self.shortest_timer, batch.data.slice(row, 1))

    def next_timer(self):
        return min((due for due, _ in self.timers.values()), default=None)

    def advance(self, clock, out):
        for due, key in sorted((due, key) for key, (due, _) in self.timers.items() if due < clock):
            out.emit(gs.Batch.from_timer(self.outputs["out"], self.timers.pop(key)[1], due))

    def postpone(self, microseconds):
        self.timers = {key: (due + microseconds, row) for key, (due, row) in self.timers.items()}


def walk(seed, count=60):
    rng = random.Random(seed)
    times = np.cumsum([rng.choice([0, 0, 1, 2, 9]) for _ in range(count)])
    return [fix(int(time), id=rng.choice("abcd"), n=number) for number, time in enumerate(times)]


@BATCH_ROWS
def test_two_inputs_see_their_rows_by_event_time_with_ties_in_from_order(batch_rows):
    service, left, right = gs.Service("two inputs", batch_rows=batch_rows), walk(1), walk(2)
    rights = stored(service, right, name="right").apply(lambda frame: frame, returns=FIX)
    rows = result(stored(service, left, name="left").step(Latest(), right=rights))
    expected = [max((other["n"] for other in right if other["t"] < each["t"]), default=-1) for each in left]
    assert rows["latest"].fillna(-1).tolist() == expected


@BATCH_ROWS
def test_two_outputs_and_their_merge(batch_rows):
    def choose(self, port, batch, out):
        even = np.asarray(batch["n"]) % 2 == 0
        out.emit(batch.filter(even), "even")
        out.emit(batch.filter(~even), "odd")

    service = gs.Service("two outputs", batch_rows=batch_rows)
    choice = stored(service, walk(3)).step(operator(choose, outputs={"even": FIX, "odd": FIX}), name="choice")
    odd = choice["odd"].output(gs.outputs.Memory(), name="odd")
    assert result(choice["odd"].merge(choice))["n"].tolist() == list(range(60))
    assert odd.to_pandas()["n"].tolist() == list(range(1, 60, 2))
    assert counts(service, "choice") == [60, 60, 0, 0, 0, 60]
    with pytest.raises(gs.Error, match="has no port 'od'. Did you mean 'odd'"):
        choice["od"]


@BATCH_ROWS
@pytest.mark.parametrize("seed", range(3))
def test_timers_fire_inside_a_batch_and_merge_in_their_place(batch_rows, seed):
    records, expected, silent = walk(seed), [], {}
    for record in records:
        now = seconds([record["t"]])[0]
        for due, key, number in sorted(silent.values()):
            if due < now:
                expected.append((due, number, True))
                del silent[key]
        if record["n"] % 5:
            silent[record["id"]] = (now + 4, record["id"], record["n"])
        expected.append((now, record["n"], False))

    fixes = stored(gs.Service("timers", batch_rows=batch_rows), records)
    gaps = fixes.filter("n % 5 != 0").step(Gap(after=4)).calculate({"gap": "True"})
    rows = result(gaps.merge(fixes))
    assert list(zip(seconds(rows["t"]), rows["n"], rows["gap"].fillna(False), strict=True)) == expected


@pytest.mark.parametrize("speed", [None, 3_000])
def test_a_gap_comes_at_its_own_time_at_any_replay_speed(service, speed):
    records = [fix(0), *(fix(t, id="other") for t in range(0, 700, 100))]
    rows = result(stored(service, records, speed=speed).step(Gap(after=300)))
    assert (rows["id"].tolist(), seconds(rows["t"])) == (["a"], [300])


def test_the_clock_of_a_quiet_live_input_goes_on(service):
    stream, fixes = live(service)
    gaps = fixes.step(operator(Watching.process, **gap_members(20_000))).output(gs.outputs.Memory(last=9))
    service.start()
    stream.emit(fix(0))
    assert until(lambda: gaps.to_pandas()["id"].tolist()) == ["a"]


def gap_members(after):
    members = {name: getattr(Watching, name) for name in ("next_timer", "advance", "postpone")}
    return {**members, "key": ("id",), "shortest_timer": after, "timers": {}}


def test_time_while_an_input_is_down_or_paused_is_discounted(service):
    class Flaky(gs.inputs.LiveInput):
        type: Literal["flaky"] = "flaky"

        def listen(self, intake):
            intakes.append(intake)
            return lambda: None

    intakes, outages, clocks = [], [], []
    step = operator(lambda *_: None, key=("id",), postpone=lambda self, length: outages.append(length))
    flow = service.input(Flaky(), FIX).step(step)
    flow.watch(lambda batch: clocks.append(batch.end))
    service.start()
    intakes[0].down("the cable is out")
    until(lambda: len(clocks) > 3 and clocks[-1] == clocks[-3])
    assert service.stats().loc["flaky", "error"] == "the cable is out"
    stood_at = clocks[-1]
    intakes[0].up()
    until(lambda: outages and clocks[-1] > stood_at)
    assert 150_000 < outages[0] <= clocks[-1] - stood_at
    service.pause()
    service.resume()
    until(lambda: len(outages) == 2)


def test_a_step_that_waits_holds_up_no_sibling_and_keeps_its_order(service):
    gate, threads = threading.Event(), set()

    def look_up(self, port, batch, out):
        threads.add(threading.current_thread().name)
        assert gate.wait(30)
        out.emit(batch)

    service.batch_rows = 5
    fixes = stored(service, walk(4))
    slow = fixes.step(operator(look_up, waits=True), name="slow").output(gs.outputs.Memory(), name="waited")
    quick = fixes.output(gs.outputs.Memory(), name="quick")
    service.start()
    until(lambda: len(quick.to_pandas()) == 60)
    assert slow.to_pandas().empty
    gate.set()
    assert service.wait(30)
    assert slow.to_pandas()["n"].tolist() == list(range(60))
    assert threads == {"geostreamz worker: slow"}


def test_a_full_queue_holds_the_input_back_and_loses_nothing(service):
    gate, total, service.batch_rows = threading.Event(), 400_000, 10_000
    numbers = service.input(gs.inputs.Frame(pd.DataFrame({"n": range(total)})), name="numbers")
    slow = operator(lambda self, port, batch, out: gate.wait(30) and out.emit(batch), waits=True)
    memory = numbers.step(slow).output(gs.outputs.Memory())
    service.start()
    until(lambda: service.stats().loc["numbers", "in"] > 100_000)
    assert not service.wait(0.2)
    assert service.stats().loc["numbers", "in"] <= 120_000
    gate.set()
    assert service.wait(30)
    assert memory.to_pandas()["n"].tolist() == list(range(total))


def test_finish_comes_once_at_the_end_of_the_input(service):
    def finish(self, clock, out):
        out.emit(gs.Batch.from_timer(FIX, pa.RecordBatch.from_pylist([fix(0, n=-1)], FIX.arrow_schema), clock))

    step = operator(lambda self, port, batch, out: out.emit(batch), key=("id",), finish=finish)
    rows = result(stored(service, [fix(0), fix(5)], name="short").step(step).merge(stored(service, [fix(3), fix(9)])))
    assert list(zip(seconds(rows["t"]), rows["n"], strict=True)) == [(0, 0), (3, 0), (5, 0), (5, -1), (9, 0)]


def test_a_step_with_state_that_raises_fails_the_run_but_not_its_sibling(service, folder):
    service.batch_rows = 1
    fixes = stored(service, [fix(t, n=n) for t, n in enumerate([1, 0, 2])])
    step = operator(lambda self, port, batch, out: 1 / batch["n"][0].as_py() and out.emit(batch), key=("id",))
    fixes.step(step, name="faulty").output(gs.outputs.File("spoilt.csv"))
    fixes.output(gs.outputs.File("whole.csv"))
    with pytest.raises(gs.Error, match="step faulty: ZeroDivisionError"):
        service.run()
    assert service.status == "failed"
    assert counts(service, "faulty") == [3, 1, 0, 0, 2, 1]
    assert sorted(path.name for path in folder.iterdir()) == ["spoilt.csv.partial", "whole.csv"]


def test_rows_must_have_the_declared_definition(service):
    step = operator(lambda self, port, batch, out: out.emit(batch), outputs={"out": FIX.keeping(["id"])})
    with pytest.raises(gs.Error, match="do not have the definition that it declares"):
        result(stored(service, [fix(0)]).step(step))


def test_gaps_in_the_real_week_do_not_depend_on_the_batch_size(real_data):
    path = real_data / "tracks" / "ais_new_york_week.csv.gz"
    week = pd.read_csv(path, dtype={"MMSI": str}, parse_dates=["BaseDateTime"]).sort_values("BaseDateTime")
    week = week.head(30_000)
    following = week.groupby("MMSI")["BaseDateTime"].shift(-1).fillna(week["BaseDateTime"].max())
    expected = (following - week["BaseDateTime"] > pd.Timedelta("10min")).sum()
    definition = gs.Definition.infer(week, track_id="MMSI", time="BaseDateTime")
    found = [
        result(stored(gs.Service("gaps", batch_rows=rows), week, definition).step(Gap(after=600)))
        for rows in (100, 10_000)
    ]
    assert len(found[0]) == expected > 100
    pd.testing.assert_frame_equal(*found)
