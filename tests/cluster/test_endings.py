"""What a run leaves on its workers, and how it ends when they do not answer."""

import os
import signal
import threading

import pandas as pd

import geostreamz as gs
from geostreamz.cluster.driver import assignment, pipeline
from tests.cluster.clusters import pipelines
from tests.scenes import FIX, fix, until


def test_inputs_that_have_ended_hold_no_worker(client, service, pools):
    service.input(gs.inputs.Push(), FIX, name="feed").output(gs.outputs.Memory(last=1))
    stored = service.input(gs.inputs.Frame(pd.DataFrame([fix(n) for n in range(5)])), FIX)
    rows = stored.apply(lambda row: None, adds={}, per="record").motion().output(gs.outputs.Memory(), name="out")
    service.start(cluster=client)
    until(lambda: len(rows.to_pandas()) == 5)
    until(lambda: not pools[-1].users, 5)
    assert not any(pipelines(client))


def test_rows_that_kill_every_worker_end_the_run(client, service, monkeypatch):
    monkeypatch.setattr(pipeline, "MOST_LOSSES", 2)
    flow = service.input(gs.inputs.Push(), FIX, name="feed").apply(
        lambda rows: os.kill(os.getpid(), signal.SIGKILL), adds={}
    )
    flow.output(gs.outputs.Memory(last=1))
    service.start(cluster=client)
    service.push("feed", fix(0))
    until(lambda: service.status == "failed", 60)
    assert "the service has stopped: it keeps losing workers." in " ".join(service.notices())


def test_a_worker_that_is_silent_is_left_out_until_it_answers(client, service, monkeypatch, assignments):
    monkeypatch.setattr(assignment, "SECONDS_OF_SILENCE", 2)
    rows = service.input(gs.inputs.Push(), FIX, name="feed").motion().output(gs.outputs.Memory(last=99))
    service.start(cluster=client)
    service.push("feed", [fix(0, id=track) for track in "abcdefgh"])
    service.flush()
    os.kill(process := next(iter(client.run(os.getpid).values())), signal.SIGSTOP)
    try:
        service.push("feed", [fix(1, id=track) for track in "abcdefgh"])
        service.flush()
        assert len(service.workers()) == 2
    finally:
        os.kill(process, signal.SIGCONT)
    until(lambda: len(assignments[-1]) == 3 and pipelines(client) == [1, 1, 1])
    assert service.scaling()["after"].tolist() == [3, 2, 3]
    assert rows.to_pandas()["speed_mps"].notna().tolist() == [False] * 8 + [True] * 8


def test_a_worker_that_hangs_does_not_keep_a_run_from_ending(client, service, monkeypatch):
    monkeypatch.setattr(assignment, "SECONDS_TO_CLOSE", 0.5)
    service.input(gs.inputs.Push(), FIX, name="feed").motion().output(gs.outputs.Memory(last=1))
    service.start(cluster=client)
    service.push("feed", fix(0))
    service.flush()
    os.kill(process := next(iter(client.run(os.getpid).values())), signal.SIGSTOP)
    try:
        service.push("feed", fix(1))
        (stopping := threading.Thread(target=service.stop, kwargs={"drain": False})).start()
        stopping.join(15)
        assert service.status == "stopped", service.notices()
    finally:
        os.kill(process, signal.SIGCONT)
    until(lambda: not any(pipelines(client)))
