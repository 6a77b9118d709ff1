"""Running cells again, and editing a service while it runs."""

import importlib
import signal
import sys
import threading

import pandas as pd
import pytest
import shapely
import streamz

import geostreamz as gs
from tests.scenes import FIX, OUTSIDE, boxes, fix, live, stored, until


def threads(name):
    return [thread for thread in threading.enumerate() if thread.name == f"geostreamz loop: {name}"]


def send(service, stream, *records):
    stream.emit(list(records))
    service.flush()


def test_a_cell_run_three_times_leaves_one_row_one_listener_and_one_thread(service, folder):
    stream = streamz.Stream()
    for _ in range(3):
        again = gs.Service(service.name)
        again.input(gs.inputs.Streamz(stream), FIX).filter("n >= 0").output(gs.outputs.File("log.csv"))
        again.start()
    send(service, stream, fix(0))
    assert len(pd.read_csv("log.csv")) == len(stream.downstreams) == len(threads(service.name)) == 1
    service.stop()
    assert len(stream.downstreams) == len(threads(service.name)) == 0
    until(lambda: not [thread for thread in threading.enumerate() if thread.name == "geostreamz worker: log"])


def test_a_branch_run_again_replaces_the_old_and_says_so(service):
    stream, fixes = live(service)
    first = fixes.filter("n > 0").output(gs.outputs.Memory(last=9))
    service.start()
    second = fixes.filter("n > 1").output(gs.outputs.Memory(last=9))
    assert "replaces the one with the same destination" in service.notices()[-1]
    send(service, stream, fix(0, n=1))
    service.start()
    send(service, stream, fix(1, n=1), fix(2, n=2))
    assert (first.to_pandas()["n"].tolist(), second.to_pandas()["n"].tolist()) == ([1], [2])
    assert service.stats()["kind"].tolist() == ["input", "step", "output"]


def test_building_a_flow_changes_nothing(service):
    calls = []
    fixes = stored(service, [fix(0)])
    fixes.apply(calls.append, returns=FIX)
    fixes.output(gs.outputs.Memory())
    assert service.run().index.tolist() == ["frame", "memory"]
    assert not calls


def test_after_the_file_has_ended_the_whole_file_goes_through_the_new_filter(service):
    fixes = stored(service, [fix(n, n=n) for n in range(5)])
    for limit, expected in [(2, [3, 4]), (0, [1, 2, 3, 4])]:
        memory = fixes.filter(f"n > {limit}").output(gs.outputs.Memory())
        service.start()
        assert service.wait(30)
        assert memory.to_pandas()["n"].tolist() == expected
        assert (service.status, len(service.stats())) == ("finished", 3)


def test_run_begins_at_the_first_row_with_empty_state(service):
    memory = stored(service, [fix(0)]).geofence(boxes(H=0)).output(gs.outputs.Memory())
    service.run()
    service.run()
    assert memory.to_pandas()["cause"].tolist() == ["first_seen"]


def test_a_start_that_fails_leaves_the_running_version(service, folder):
    (folder / "table.csv").write_text("id,owner\na,Ada\n")
    stream, fixes = live(service)
    memory = fixes.output(gs.outputs.Memory(last=9))
    service.start()
    fixes.enrich("table.csv", key="id").output(gs.outputs.Memory(last=9))
    (folder / "table.csv").unlink()
    with pytest.raises(gs.Error, match="there is no file"):
        service.start()
    send(service, stream, fix(0))
    assert (service.status, len(memory.to_pandas())) == ("running", 1)


class TestState:
    @pytest.fixture(autouse=True)
    def inside(self, service):
        self.service, (self.stream, self.fixes) = service, live(service)
        self.memory = gs.outputs.Memory(last=9)
        self.commit(self.fixes.geofence(boxes(H=0), name="fence"))
        send(service, self.stream, fix(0))

    def commit(self, flow):
        flow.select(["transition", "cause", "visit_id"]).output(self.memory)
        self.service.start()

    def causes_after_leaving(self):
        send(self.service, self.stream, fix(1, OUTSIDE))
        rows = self.memory.to_pandas()
        assert rows["visit_id"].nunique() == 1
        return rows["cause"].tolist()

    def test_a_named_step_keeps_it_across_an_edit_above(self):
        self.commit(self.fixes.calculate({"extra": "n + 1", "n": "'text'"}).geofence(boxes(H=0), name="fence"))
        assert self.causes_after_leaving() == ["first_seen", "moved"]
        assert not [notice for notice in self.service.notices() if "reset" in notice]
        assert self.service.stats().loc["fence", "in"] == 2

    def test_other_options_reset_it_and_close_its_visits(self):
        self.commit(self.fixes.geofence(boxes(H=0), name="fence", expire_after="1h"))
        assert self.causes_after_leaving() == ["first_seen", "reset"]
        assert "fence: its state is reset, because its options changed." in self.service.notices()

    def test_so_do_other_fields(self):
        self.commit(self.fixes.project(3857).geofence(boxes(H=0), name="fence"))
        assert self.causes_after_leaving() == ["first_seen", "reset"]

    @pytest.mark.parametrize("name", [None, "zones"])
    def test_another_name_or_none_keeps_it(self, name):
        self.commit(self.fixes.geofence(boxes(H=0), name=name))
        assert self.causes_after_leaving() == ["first_seen", "moved"]

    def test_fences_read_again_are_an_edit_to_the_fences(self):
        self.commit(self.fixes.geofence(boxes(J=5), name="fence"))
        assert self.causes_after_leaving() == ["first_seen", "fence_changed"]


def test_generated_names_are_readable_and_keep_state_when_a_cell_is_run_again(service):
    stream, memories = streamz.Stream(), []
    for x in (0.5, OUTSIDE):
        again = gs.Service(service.name)
        owned = again.input(gs.inputs.Streamz(stream), FIX).enrich(pd.DataFrame({"id": ["a"], "seen": [x]}), key="id")
        transitions = owned.filter("n >= 0").geofence(boxes(H=0))
        memories.append(transitions.output(gs.outputs.Memory(last=9)))
        again.start()
        send(again, stream, fix(x, x))
    assert transitions.name.startswith("geofence_fences_")
    assert memories[1].to_pandas()["cause"].tolist() == ["moved"]


def test_fence_edits_fall_between_the_rows_sent_before_and_after(service):
    fences, (stream, fixes) = boxes(H=0), live(service)
    memory = fixes.geotag(fences).output(gs.outputs.Memory(last=99))
    service.start()
    for number in range(20):
        fences.add("J", shapely.box(0, 0, 1, 1)) if number % 2 else None
        stream.emit(fix(number))
        fences.remove("J") if number % 2 else None
    service.flush()
    assert memory.to_pandas()["fences"].map(len).tolist() == [1, 2] * 10


@pytest.mark.parametrize("order", [[0, 1, 10**6, 10**6 + 1], [10**6 + 1, 1, 10**6, 0]])
@pytest.mark.parametrize("definition", [FIX, FIX.with_fields({"n": "double"})])
def test_a_file_keeps_its_position_through_a_new_speed_or_definition(service, order, definition):
    records = [fix(t, n=t) for t in order]
    before = stored(service, records, speed=50).output(gs.outputs.Memory())
    service.start()
    until(lambda: len(before.to_pandas()) == 2)
    again = gs.Service(service.name)
    after = stored(again, records, definition).output(gs.outputs.Memory())
    again.start()
    assert again.wait(30)
    assert after.to_pandas()["n"].tolist() == [10**6, 10**6 + 1]


def test_no_row_is_lost_or_repeated_by_edits_under_load(service):
    total, memory = 60_000, gs.outputs.Memory(last=10**6)
    stream, numbers = live(service, gs.Definition(fields={"n": "long"}))
    numbers.output(memory)
    service.start()
    sender = threading.Thread(
        target=lambda: [stream.emit([{"n": n} for n in range(s, s + 20)]) for s in range(0, total, 20)]
    )
    sender.start()
    for edit in range(15):
        numbers.filter(f"n > -{edit + 1}").apply(lambda frame: frame, returns=numbers.definition).output(memory)
        service.start()
    sender.join()
    service.stop()
    assert memory.to_pandas()["n"].tolist() == list(range(total))


def test_remove_takes_a_branch_away_at_the_next_start(service):
    _, fixes = live(service, name="fixes")
    fixes.output(gs.outputs.Memory(last=1), name="kept")
    fixes.filter("n > 0").filter("n > 1", name="second").output(gs.outputs.Memory(last=1), name="gone")
    service.start()
    service.remove("second")
    assert len(service.stats()) == 5
    service.start()
    assert service.stats().index.tolist() == ["fixes", "kept"]
    with pytest.raises(gs.Error, match="no element 'kep'. Did you mean 'kept'"):
        service.remove("kep")


def test_a_new_step_of_an_old_name_serves_every_branch(service):
    fixes = stored(service, [fix(n, n=n) for n in range(3)])
    other = fixes.filter("n > 0", name="some").output(gs.outputs.Memory(), name="other")
    fixes.filter("n > 1", name="some").output(gs.outputs.Memory())
    assert "the new one replaces the old for memory, other" in service.notices()[-1]
    service.run()
    assert other.to_pandas()["n"].tolist() == [2]


def test_alike_steps_are_one_and_unlike_ones_of_one_generated_name_are_two(service):
    fixes = stored(service, [fix(0)])
    tagged = [fixes.filter("n == 0").geotag(fences) for fences in (boxes(H=0), boxes(J=0))]
    memories = [flow.output(gs.outputs.Memory(), name=f"out {number}") for number, flow in enumerate(tagged)]
    assert service.run()["type"].tolist().count("filter") == 1
    assert [memory.to_pandas()["fences"][0] for memory in memories] == [["H"], ["J"]]


@pytest.mark.parametrize(
    "build", [lambda flow: flow.filter("n > 1", name="a"), lambda flow: flow.output(gs.outputs.Memory(), name="a")]
)
def test_a_name_cannot_stand_twice_in_one_flow(service, build):
    with pytest.raises(gs.Error, match="called 'a' already"):
        build(stored(service, [fix(0)]).filter("n > 0", name="a"))


def test_an_output_and_a_step_cannot_share_a_name(service):
    fixes = stored(service, [fix(0)])
    fixes.output(gs.outputs.Memory(), name="a")
    with pytest.raises(gs.Error, match="has an output called 'a'"):
        fixes.filter("n > 0", name="a").output(gs.outputs.Memory())


def test_stop_without_draining_gives_up_a_stuck_step(service):
    gate = threading.Event()
    stored(service, [fix(0)], name="fixes").apply(lambda frame: gate.wait(60), adds={"ok": "boolean"}).output(
        gs.outputs.Memory()
    )
    service.start()
    until(lambda: service.stats().loc["fixes", "out"])
    service.stop(drain=False)
    assert service.status == "stopped"
    gate.set()


def test_run_needs_something_to_run(service):
    stored(service, [fix(0)])
    with pytest.raises(gs.Error, match="nothing to run"):
        service.run()


def test_state_stays_with_its_own_flow_when_generated_names_shift(service):
    fences, streams, memories = boxes(H=0), {}, {}
    for name in ("trucks", "boats"):
        streams[name], fixes = live(service)
        memories[name] = fixes.geofence(fences).output(gs.outputs.Memory(last=9), name=name)
    service.start()
    for name, stream in streams.items():
        send(service, stream, fix(0, id=name))
    service.remove("trucks")
    service.start()
    send(service, streams["boats"], fix(1, OUTSIDE, "boats"))
    assert memories["boats"].to_pandas()[["id", "cause"]].to_numpy().tolist() == [
        ["boats", "first_seen"],
        ["boats", "moved"],
    ]


@pytest.mark.parametrize("edit", ["name the input", "change the pace in one branch", "take its name for an output"])
def test_an_input_keeps_its_position_when_its_name_or_pace_changes(service, edit):
    records, memory = [fix(0, n=1), fix(10**6, n=2)], gs.outputs.Memory()
    stored(service, records, speed=1).output(memory)
    if edit != "name the input":
        stored(service, records, speed=1).output(gs.outputs.Memory(), name="other")
    service.start()
    until(lambda: len(memory.to_pandas()))
    fixes = stored(service, records, name="named" if edit == "name the input" else None)
    fixes.output(memory)
    if edit == "take its name for an output":
        fixes.output(gs.outputs.Memory(), name="frame")
    service.start()
    assert service.wait(30)
    assert memory.to_pandas()["n"].tolist() == [1, 2]
    assert service.stats().query("kind == 'input'")["in"].tolist() == [2]


def test_rejects_of_a_sorted_file_are_not_repeated_by_a_new_definition(service):
    records = [fix(10**6), fix(0), fix(1, n="fast")]
    stored(service, records, speed=1).output(gs.outputs.Memory())
    service.start()
    until(lambda: service.stats().loc["frame", "out"])
    stored(service, records, FIX.with_fields({"n": "double"})).output(gs.outputs.Memory())
    service.start()
    assert service.wait(30)
    assert service.stats().loc["frame", ["in", "rejected"]].tolist() == [3, 1]


@pytest.mark.parametrize("call", ["start", "run", "stop"])
def test_an_interrupt_while_draining_leaves_the_service_running_or_stopped(service, call):
    importlib.import_module("polars")  # whose handler of SIGINT resumes a wait that has no timeout
    gate, (stream, fixes) = threading.Event(), live(service, name="fixes")
    memory = fixes.apply(lambda frame: gate.wait(30) and frame, returns=FIX).output(gs.outputs.Memory(last=9))
    service.start()
    stream.emit(fix(0))
    interrupt = threading.Timer(0.3, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT])
    interrupt.start()
    with pytest.raises(KeyboardInterrupt):
        getattr(service, call)()
    gate.set()
    assert service.status == ("running" if call == "start" else "stopped")
    service.start()
    send(service, stream, fix(1, n=1))
    assert memory.to_pandas()["n"].tolist()[-1] == 1


@pytest.mark.parametrize("sink", ["stop", "exit"])
def test_a_sink_cannot_hang_its_service(service, sink):
    flow = stored(service, [fix(0), fix(10**6)], speed=1 if sink == "stop" else None)
    flow.to_streamz().sink(lambda frame: service.stop() if sink == "stop" else sys.exit())
    service.start()
    assert service.wait(30)
    assert service.status == ("stopped" if sink == "stop" else "failed")  # since every row is rejected


def test_a_new_step_or_input_of_an_old_name_replaces_it_with_no_output_of_its_own(service):
    fixes = stored(service, [fix(n, n=n) for n in range(3)], name="fixes")
    memory = fixes.filter("n > 0", name="some").output(gs.outputs.Memory())
    fixes.filter("n > 1", name="some")
    assert service.notices()[-1] == "some: the new one replaces the old for memory."
    service.run()
    assert memory.to_pandas()["n"].tolist() == [2]
    stored(service, [fix(n, n=n) for n in range(5)], name="fixes")
    service.run()
    assert memory.to_pandas()["n"].tolist() == [2, 3, 4]
