"""What steps, resources and stored inputs take over from an earlier run."""

import json
import threading

import pandas as pd
import pytest
import shapely
from aiohttp import web

import geostreamz as gs
from geostreamz.runtime.checkpoint import coordinator
from tests.runtime.restarts import contents, stop_after
from tests.scenes import FIX, OUTSIDE, boxes, counts, fix, story, until
from tests.servers import free_port, web_server


def causes(rows):
    return [each[2:] for each in story(rows)]


def test_after_an_edit_unchanged_steps_keep_their_state_and_a_reset_is_announced(runs):
    def build(flow, **options):
        kept = flow.geofence(boxes(A=0), name="kept")
        return kept.merge(flow.geofence(boxes(B=0), name="changed", **options))

    runs.start(lambda flow: build(flow))
    runs.push(fix(0))
    runs.service.stop()
    runs.start(lambda flow: build(flow.filter("n >= 0"), expire_after="1d"))
    runs.push(fix(1, OUTSIDE))
    assert causes(runs.rows()) == [("exit", "B", "reset"), ("exit", "A", "moved")]
    assert runs.notices() == "changed: its state is reset, because its options changed."
    runs.service.stop()
    runs.start()
    assert "kept: its state is reset, because it is no longer part of the service." in runs.notices()


def test_state_outlasts_an_edit_of_the_running_service_and_then_a_crash(runs):
    runs.start(lambda flow: flow.geofence(boxes(A=0), name="zones"))
    runs.push(fix(0))
    runs.start(lambda flow: flow.filter("n >= 0").geofence(boxes(A=0), name="zones"))
    runs.crash()
    runs.start(lambda flow: flow.filter("n >= 0").geofence(boxes(A=0), name="zones"))
    runs.push(fix(1, OUTSIDE))
    assert causes(runs.rows()) == [("exit", "A", "moved")]


def test_a_stop_leaves_held_rows_for_the_next_start(runs):
    runs.start(lambda flow: flow.reorder("1h"))
    runs.push(fix(2, n=2))
    runs.service.stop()
    assert runs.memory.to_pandas().empty
    runs.start(lambda flow: flow.reorder("1h"))
    assert counts(runs.service, "feed")[0] == 1
    assert runs.checkpoint()[next(name for name in runs.checkpoint() if "reorder" in name)]["state"]


@pytest.mark.usefixtures("no_periodic_checkpoints")
def test_fence_edits_are_replayed_in_their_places_and_outlast_restarts(runs):
    def start(fences):
        runs.start(lambda flow: flow.geofence(fences))
        return fences

    fences = start(boxes(A=0, Z=20))
    runs.push(fix(0))
    fences.add_circle("C", 0.5, 0.5, 500, depth=3)
    runs.push(fix(1))
    fences.remove("A")
    fences.change("C", depth=4)
    runs.push(fix(2, OUTSIDE))
    first = runs.rows()
    assert [each[:2] for each in causes(first)] == [("enter", "A"), ("enter", "C"), ("exit", "A"), ("exit", "C")]
    runs.crash()
    again = start(boxes(A=0, Z=20))
    pd.testing.assert_frame_equal(runs.rows(), first)
    assert list(again) == list(fences)
    for same in (again, boxes(A=0, Z=20)):
        runs.service.stop()
        assert list(start(same)) == list(fences)
    runs.push(fix(3))
    assert causes(runs.rows()) == [("enter", "C", "moved")]
    assert not runs.notices()

    runs.service.stop()
    start(boxes(N=0))
    assert causes(runs.rows()) == [("exit", "C", "fence_changed"), ("enter", "N", "fence_changed")]
    assert "changed at the source, which replaces the edits" in runs.notices()


@pytest.mark.usefixtures("no_periodic_checkpoints")
def test_rows_meet_the_version_of_a_table_that_they_met_before_the_crash(runs, tmp_path):
    def owner(name):
        (tmp_path / "new.csv").write_text(f"id,owner\na,{name}\n")
        (tmp_path / "new.csv").replace(tmp_path / "owners.csv")

    def start():
        runs.start(lambda flow: flow.enrich(tmp_path / "owners.csv", key="id", refresh="20ms"))

    owner("first")
    start()
    runs.push(fix(0))
    owner("second")
    until(lambda: runs.push(fix(1)) or runs.rows()["owner"].iloc[-1] == "second")
    before = runs.rows()["owner"].tolist()
    runs.crash()
    owner("third")
    start()
    runs.push(fix(2))
    assert runs.rows()["owner"].tolist() == [*before, "third"]


def test_a_stop_does_not_wait_for_a_step_that_hangs(runs, monkeypatch):
    monkeypatch.setattr(coordinator, "STOP_SECONDS", 0.1)
    go_on = threading.Event()

    def build(flow):
        return flow.apply(lambda rows: go_on.wait() and rows, adds={})

    runs.start(build)
    runs.push(fix(0))
    runs.service.stop()
    assert "kept it from a last checkpoint" in runs.notices()
    go_on.set()
    runs.start(build)
    assert len(runs.rows()) == 1


def scrambled_file(path, order):
    lines = [json.dumps(fix(t // 3, n=t), default=str) if t % 7 else f"bad {t}" for t in order]
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.mark.slow
@pytest.mark.parametrize("order", [range(1, 600), range(599, 0, -1)], ids=["in order", "sorted"])
def test_a_file_goes_on_where_it_was(runs, service, tmp_path, order):
    source = gs.inputs.File(scrambled_file(tmp_path / "fixes.jsonl", order))
    whole = service.input(source, FIX, name="feed").output(gs.outputs.Memory())
    service.run()
    parts = []
    while not runs.service or runs.service.status != "finished":
        parts.append(stop_after(runs, 40, source=source, batch_rows=2))
    assert len(parts) > 3
    pd.testing.assert_frame_equal(pd.concat(parts, ignore_index=True), whole.to_pandas())
    pd.testing.assert_frame_equal(runs.service.rejects(), service.rejects())
    assert counts(runs.service, "feed") == counts(service, "feed")


@pytest.mark.parametrize("time", ["t", None])
def test_a_loop_goes_on_in_its_pass(runs, tmp_path, time):
    source = gs.inputs.File(scrambled_file(tmp_path / "fixes.jsonl", range(1, 16)), loop=True)
    rows = pd.concat(
        [stop_after(runs, 9, source=source, definition=FIX.copy(time=time), batch_rows=2) for _ in range(5)]
    )
    one_pass = [n for n in range(1, 16) if n % 7]
    assert rows["n"].tolist() == (one_pass * len(rows))[: len(rows)]
    assert rows["t"].is_monotonic_increasing == bool(time)
    assert runs.service.rejects()["position"].tolist()[:4] == [7, 14, 7, 14]


def test_a_generator_goes_on_with_the_seed_that_it_drew(runs):
    source = gs.inputs.Generator(fields={"n": "event_number()", "sum": "last(0) + 2", "r": "random()"}, events=400)
    parts = [stop_after(runs, 30, source=source, definition=None, batch_rows=2)]
    seed = runs.checkpoint()["feed"]["origin"]["seed"]
    parts.append(stop_after(runs, 1000, source=source, definition=None))
    runs.state = None
    whole = stop_after(runs, 1000, source=source.copy(seed=seed), definition=None)
    assert len(parts[0]) < 400
    pd.testing.assert_frame_equal(pd.concat(parts, ignore_index=True), whole)


def test_a_finished_run_changes_nothing_until_its_service_or_its_files_do(service, folder):
    def run(where="n > 0", fences=None):
        again = gs.Service(service.name, state="state")
        told = len(again.notices())
        flow = again.input(gs.inputs.File("fixes.jsonl"), FIX, name="feed").filter(where, name="some")
        flow.geofence(fences or boxes(A=0)).output(gs.outputs.File("out/visits.csv"))
        assert again.run().loc["feed", "in"] == len((folder / "fixes.jsonl").read_text().splitlines())
        assert again.status == "finished"
        return " ".join(again.notices()[told:])

    def first_visit():
        return pd.read_csv("out/visits.csv").loc[0, ["n", "fence"]].tolist()

    scrambled_file(folder / "fixes.jsonl", range(1, 30))
    run()
    before, written = contents(folder / "out"), (folder / "out/visits.csv").stat().st_mtime_ns
    assert "already run to its end" in run()
    assert (contents(folder / "out"), (folder / "out/visits.csv").stat().st_mtime_ns) == (before, written)
    assert "begins again" in run("n > 3")
    assert first_visit() == [4, "A"]
    assert "begins again" in run("n > 3", gs.Geofences({"B": shapely.box(0, 0, 2, 2)}))
    assert first_visit() == [4, "B"]
    scrambled_file(folder / "fixes.jsonl", range(10, 30))
    assert "its records have changed" in run("n > 3")
    assert first_visit() == [10, "A"]


def test_a_waiting_row_that_no_longer_fits_its_output_is_a_reject(runs):
    port, posted = free_port(), []

    def build(flow):
        flow.output(gs.outputs.Webhook(f"http://127.0.0.1:{port}/"), name="hook")
        return flow

    async def take(request):
        body = await request.json()
        posted.extend(each["n"] for each in (body if isinstance(body, list) else [body]))
        return web.Response()

    runs.start(build, definition=FIX.with_fields({"n": "string"}))
    runs.push(fix(0, n="1"), fix(1, n="two"), fix(2, n="3"))
    runs.service.stop()
    with web_server(take, port=port):
        runs.start(build).flush()
    assert posted == [1, 3]
    assert "'two' is not a" in runs.service.rejects("hook")["reason"].item()
    assert counts(runs.service, "hook") == [3, 2, 0, 0, 1, 2]
