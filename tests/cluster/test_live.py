"""A live service on a cluster: edits, outages, checkpoints and failures."""

import os
import threading
import time

import distributed
import pandas as pd
import pytest
import shapely
from aiohttp import web

import geostreamz as gs
from geostreamz.cluster import serialization
from geostreamz.cluster.driver import pipeline
from tests.cluster.clusters import Counting, by_track, kill, pipelines
from tests.runtime.restarts import INTAKES, Flaky
from tests.scenes import FIX, OUTSIDE, boxes, fix, story, until
from tests.servers import web_server

TRACKS = [f"t{number:02}" for number in range(12)]


def round_of(t, x=0.5):
    return [fix(t, x, id=track) for track in TRACKS]


def causes(memory):
    return [row[1:] for row in story(memory.to_pandas())]


def test_fences_go_to_each_worker_once_and_then_only_their_changes(client, service, monkeypatch):
    senders, changes, make, pack = [], [], serialization.VersionSender.__init__, serialization.packing.pack
    monkeypatch.setattr(serialization.VersionSender, "__init__", lambda own: senders.append(own) or make(own))
    monkeypatch.setattr(serialization.packing, "pack", lambda *given: changes.append(pack(*given)) or changes[-1])
    fences = boxes(A=0)
    flow = service.input(gs.inputs.Push(), FIX, name="feed")
    zones = flow.geofence(fences, name="zones")
    rows = zones.output(gs.outputs.Memory(last=100))
    flow.geofence(fences, dwell="1h").output(gs.outputs.Memory(last=1), name="second")
    service.start(cluster=client)
    service.push("feed", round_of(0))
    service.flush()
    assert ([len(sender.first) for sender in senders], len(changes)) == ([1], 1)
    fences.add("B", shapely.box(0, 0, 2, 2))
    service.flush()
    assert [change["fences"]["name"].to_pylist() for change in changes] == [["A"], ["B"]]
    assert len(zones.current()) == 24
    kill(client, service.workers()[1])
    service.push("feed", round_of(1, 1.5))
    service.flush()
    assert causes(rows) == [
        (track, *change)
        for change in [("enter", "A", "first_seen"), ("enter", "B", "fence_changed"), ("exit", "A", "moved")]
        for track in TRACKS
    ]
    service.stop()
    assert len(zones.current()) == 12
    assert not any(pipelines(client))


def test_an_edit_keeps_state_and_the_cluster(client, service):
    def build(**options):
        again = gs.Service(service.name)
        flow = again.input(gs.inputs.Push(), FIX, name="feed").geofence(boxes(A=0), name="zones", **options)
        return again, flow.output(gs.outputs.Memory(last=100))

    build()[0].start(cluster=client)
    service.push("feed", round_of(0))
    again, rows = build()
    again.start()
    service.push("feed", round_of(1, OUTSIDE))
    service.flush()
    assert causes(rows) == [(track, "exit", "A", "moved") for track in TRACKS]
    assert len(service.workers()) == 3
    with pytest.raises(gs.Error, match="Stop it first"):
        again.start(cluster=2)


def test_a_checkpoint_moves_between_clusters_and_this_process(client, service, tmp_path):
    for turn, cluster in enumerate([client, gs.Cluster(2, dask=client), None, client]):
        again = gs.Service(service.name, state=tmp_path)
        rows = again.input(gs.inputs.Push(), FIX, name="feed").geofence(boxes(A=0)).output(gs.outputs.Memory(last=100))
        again.start(cluster=cluster)
        again.push("feed", round_of(turn, OUTSIDE if turn % 2 else 0.5))
        again.stop()
        change = ("exit" if turn % 2 else "enter", "A", "moved" if turn else "first_seen")
        assert causes(rows) == [(track, *change) for track in TRACKS]


def test_an_outage_is_told_once(client, service):
    flow = service.input(Flaky(), FIX, name="feed")
    gaps = flow.track_gap("1h").output(gs.outputs.Memory(last=100))
    service.start(cluster=client)
    for record in round_of(0):
        service.push("feed", record)
    service.flush()
    INTAKES[-1].down("the line is cut.")
    until(lambda: len(gaps.to_pandas()))
    service.stop()
    assert gaps.to_pandas()["gap"].tolist() == [True]
    assert gaps.to_pandas()["lastReceived"].notna().all()
    assert service.stats().loc["memory", "in"] == service.stats()["out"].iloc[1] == 1


def test_a_function_runs_on_all_workers_and_its_faults_are_rejects(client, service):
    flow = service.input(gs.inputs.Frame(pd.DataFrame([fix(n, n=n) for n in range(60)])), FIX)
    flow = flow.apply(lambda row: os.getpid() + 0 // row["n"], adds={"process": "long"}, per="record")
    rows = flow.output(gs.outputs.Memory())
    service.run(cluster=client)
    assert rows.to_pandas()["n"].tolist() == list(range(1, 60))
    assert set(rows.to_pandas()["process"]) == set(client.run(os.getpid).values())
    assert "ZeroDivisionError" in service.rejects()["reason"].item()


def test_a_function_that_cannot_be_sent_fails_the_start(client, service):
    lock = threading.Lock()
    flow = service.input(gs.inputs.Push(), FIX).apply(lambda rows: lock and rows, adds={}, name="locked")
    flow.output(gs.outputs.Memory(last=1))
    with pytest.raises(gs.Error, match="step locked: it cannot be sent to a worker"):
        service.start(cluster=client)
    assert service.status == "new"


def test_a_function_that_workers_cannot_import_is_said_to_be_missing_there(client, service, folder, monkeypatch):
    (installed := folder / "installed").mkdir()
    (installed / "only_here.py").write_text("def nothing(rows): return rows[[]]")
    monkeypatch.syspath_prepend(installed)
    flow = service.input(gs.inputs.Push(), FIX, name="feed").apply("only_here:nothing", adds={}, name="own")
    flow.output(gs.outputs.Memory(last=1))
    service.start(cluster=client)
    service.push("feed", fix(0))
    until(lambda: service.stats().loc["own", "health"] == "failed")
    assert service.stats().loc["own", "error"].startswith("a worker cannot set it up: ")
    assert "only_here" in service.stats().loc["own", "error"]


def test_the_rate_of_a_run_counts_the_rows_from_before_a_loss(client, service, monkeypatch):
    monkeypatch.setattr(pipeline, "SNAPSHOT_SECONDS", 0)
    service.input(gs.inputs.Push(), FIX, name="feed").motion(name="moving").output(gs.outputs.Memory(last=1))
    began = time.monotonic()
    service.start(cluster=client)
    for times in (range(1_000), [1_000]):
        service.push("feed", [fix(n) for n in times])
        service.flush()
    monkeypatch.setattr(pipeline, "SNAPSHOT_SECONDS", 1_000)  # so that there is a row to work again
    service.push("feed", fix(1_001))
    until(lambda: service.stats().loc["moving", "in"] == 1_002)
    kill(client, service.workers()[0])
    service.push("feed", fix(1_002))
    service.flush()
    service.stop()
    assert service.stats().loc["moving", "rate"] * (time.monotonic() - began) >= 1_003


def test_a_removal_ends_its_track_on_workers(client, service):
    gone = threading.Event()

    async def answer(request):
        return web.json_response([fix(0, id=name) | {"t": "2024-01-01"} for name in "abcdefgh"[4 * gone.is_set() :]])

    with web_server(answer) as url:
        scooters = service.input(gs.inputs.Poll(url, every="10ms", key="id", snapshot=True), FIX)
        visits = scooters.filter("change != 'removed'").motion().geofence(boxes(A=0))
        memory = visits.output(gs.outputs.Memory(last=99))
        service.start(cluster=gs.Cluster(2, dask=client))
        until(lambda: len(memory.to_pandas()) == 8)
        gone.set()
        until(lambda: len(memory.to_pandas()) == 12)
        assert visits.current()["id"].tolist() == list("efgh")
        service.stop()
    assert memory.to_pandas().query("cause == 'removed'")["id"].tolist() == list("abcd")
    assert service.stats()["in"].tolist() == [12, 12, 8, 8, 12]


def test_events_wait_on_a_cluster_while_a_lookup_is_down(client, service):
    statuses = [503]

    async def answer(request):
        return web.json_response({"owner": request.path[1:]}, status=statuses[-1])

    with web_server(answer) as url:
        flow = service.input(gs.inputs.Push(), FIX, name="feed")
        owned = flow.call(url + "/{id}", adds={"owner": "string"}, name="call")
        rows = owned.output(gs.outputs.Memory(last=100))
        service.start(cluster=client)
        service.push("feed", round_of(0))
        until(lambda: service.stats().loc["call", "health"] == "failed")
        statuses.append(200)
        service.flush()
    assert rows.to_pandas()["owner"].tolist() == TRACKS


def test_a_stop_and_a_start_go_on_with_no_state_folder(client, service):
    rows = service.input(gs.inputs.Push(), FIX, name="feed").geofence(boxes(A=0)).output(gs.outputs.Memory(last=100))
    for second, x in enumerate([0.5, OUTSIDE]):
        service.start(cluster=client)
        service.push("feed", round_of(second, x))
        service.stop()
    assert causes(rows) == [(track, "exit", "A", "moved") for track in TRACKS]


def test_other_branches_go_on_during_an_outage_and_a_stop_keeps_what_waits(client, service):
    statuses = [503]

    async def answer(request):
        return web.json_response({"owner": request.path[1:]}, status=statuses[-1])

    with web_server(answer) as url:
        flow = service.input(gs.inputs.Push(), FIX, name="feed")
        owned = flow.call(url + "/{id}", adds={"owner": "string"}, name="call").output(gs.outputs.Memory(last=999))
        visits = (zones := flow.geofence(boxes(A=0))).output(gs.outputs.Memory(last=999), name="visits")
        service.start(cluster=client)
        for second in range(12):
            service.push("feed", round_of(second, OUTSIDE if second % 2 == 0 else 0.5))
            until(lambda second=second: len(visits.to_pandas()) == 12 * second)
        assert (len(zones.current()), service.stats().loc["call", "queued"]) == (12, 144)
        service.stop()
        statuses.append(200)
        service.start(cluster=gs.Cluster(2, dask=client))
        service.flush()
    assert by_track(owned.to_pandas())["owner"].tolist() == [track for track in TRACKS for _ in range(12)]
    assert by_track(owned.to_pandas()).groupby("id")["t"].is_monotonic_increasing.all()
    assert service.stats().loc["call", "in"] == 144


def test_rejects_are_counted_once_through_a_loss_and_can_be_sent_again(client, service):
    def build(text):
        again = gs.Service(service.name)
        flow = again.input(gs.inputs.Push(), FIX, name="feed").calculate({"m": text}, name="work").motion(name="moves")
        return again, flow.output(gs.outputs.Memory(last=99))

    build("6 // n")[0].start(cluster=client)
    service.push("feed", [*round_of(0), fix(0, id="other", n=1)])
    until(lambda: len(service.rejects()) == 12)
    kill(client, service.workers()[0])
    service.flush()
    assert service.stats().loc["work", ["in", "rejected", "out"]].tolist() == [13, 12, 1]
    again, rows = build("n + 1")
    again.start()
    assert again.resend("work") == 12
    again.push("feed", round_of(1, 0.6))
    again.flush()
    assert rows.to_pandas().dropna(subset="speed_mps")["id"].tolist() == TRACKS


def test_an_alert_is_worked_on_its_worker(client, service):
    speeding = service.input(gs.inputs.Push(), FIX, name="feed").incident("n > 5", name="fast")
    rows = speeding.output(gs.outputs.Memory(last=99))
    service.start(cluster=client)
    service.push("feed", [fix(0, id=track, n=9) for track in TRACKS])
    service.flush()
    speeding.acknowledge(chosen := speeding.current()["id"][4], by="night shift")
    service.flush()
    assert rows.to_pandas()["id"].tolist()[12:] == [chosen]


def test_a_driver_that_reaches_only_the_scheduler(dask_cluster, service):
    rows = service.input(gs.inputs.Push(), FIX, name="feed").geofence(boxes(A=0)).output(gs.outputs.Memory(last=99))
    with distributed.Client(dask_cluster, direct_to_workers=False, set_as_default=False) as outside:
        service.start(cluster=outside)
        service.push("feed", round_of(0))
        service.stop()
        assert {address for address, comms in outside.rpc.available.items() if comms} <= {outside.scheduler.address}
    assert causes(rows) == [(track, "enter", "A", "first_seen") for track in TRACKS]


def test_a_step_that_fails_on_one_worker_loses_nothing_once_it_is_mended(client, service):
    def build(fails_at):
        again = gs.Service(service.name)
        flow = again.input(gs.inputs.Push(), FIX, name="feed").step(Counting(), name="counting")
        client.run(lambda: os.environ.update(FAILS_AT=str(fails_at)))
        return again, flow.output(gs.outputs.Memory(last=99), name="out")

    first, before = build(7)
    first.start(cluster=client)
    for n in (0, 7, 8):
        first.push("feed", round_of(n) if n != 7 else fix(n, id=TRACKS[0], n=7))
        first.flush()
    assert (first.status, len(before.to_pandas())) == ("failing", 12)
    again, after = build(None)
    again.start()
    again.flush()
    assert by_track(after.to_pandas())["n"].tolist() == [2, 3] + [2] * 11
    assert again.stats().loc["counting", ["in", "rejected"]].tolist() == [25, 0]
