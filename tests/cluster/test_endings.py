"""What a run leaves on its workers, and how it ends when they do not answer."""

import os
import signal
import threading

import distributed
import pandas as pd
import pytest

import geostreamz as gs
from geostreamz.cluster import file_scans, worker_pool, worker_state
from geostreamz.cluster.dask_workers import DaskWorkers
from tests.scenes import FIX, boxes, fix, until


def kept(client):
    found = client.run(lambda: [type(held.value).__name__ for held in worker_state.stored.copy().values()])
    return [kind for kinds in found.values() for kind in kinds]


@pytest.fixture
def dask_workers(client):
    made = DaskWorkers(gs.Cluster(dask=client), print)
    yield made
    made.close()


@pytest.mark.long
def test_many_sets_of_fences_with_one_label_do_not_push_each_other_out(client, service):
    flow = service.input(gs.inputs.Push(), FIX, name="feed")
    outputs = [flow.geofence(boxes(**{f"F{n}": 0})).output(gs.outputs.Memory(last=9), name=f"o{n}") for n in range(10)]
    service.start(cluster=client)
    service.push("feed", fix(0))
    service.flush()
    assert [output.to_pandas()["fence"].tolist() for output in outputs] == [[f"F{n}"] for n in range(10)]
    assert kept(client).count("FenceSet") == 30


def test_a_step_that_has_finished_holds_no_worker(client, service, pools):
    service.input(gs.inputs.Push(), FIX, name="feed").output(gs.outputs.Memory(last=1))
    stored = service.input(gs.inputs.Frame(pd.DataFrame([fix(n) for n in range(5)])), FIX)
    rows = stored.apply(lambda row: None, adds={}, per="record").motion().output(gs.outputs.Memory(), name="out")
    service.start(cluster=client)
    until(lambda: len(rows.to_pandas()) == 5)
    until(lambda: not any(user.workers for user in pools[-1].users), 5)
    until(lambda: not kept(client))


def test_a_task_that_ends_after_the_run_leaves_nothing(client, dask_workers):
    def late(name):
        distributed.Event("begun").set()
        distributed.Event("closed").wait()
        worker_state.keep(name, "state")
        distributed.Event("ended").set()

    worker = dask_workers.pool.workers[0]
    dask_workers.pool.fire_and_forget(worker, late, f"{dask_workers.pool.name}-part")
    assert distributed.Event("begun", client).wait(30)
    dask_workers.close()
    distributed.Event("closed", client).set()
    assert distributed.Event("ended", client).wait(30)
    assert kept(client) == []
    with pytest.raises(worker_pool.RunEndedError):
        dask_workers.pool.submit(worker, int)


def test_a_scan_that_is_given_up_closes_its_files(client, dask_workers, tmp_path):
    pd.DataFrame([fix(0)]).to_csv(tmp_path / "a.csv", index=False)
    client.run(lambda: setattr(file_scans, "BYTES_OF_A_TASK", 1))
    try:
        scans = dask_workers.scanner([gs.inputs.File(tmp_path / "a.csv")] * 3, FIX, None, 2**62)
        next(scans)
        until(lambda: len(kept(client)) == 3)
    finally:
        client.run(lambda: setattr(file_scans, "BYTES_OF_A_TASK", 16 << 20))
    scans.close()
    until(lambda: not kept(client), 5)


def test_a_worker_that_hangs_does_not_keep_a_run_from_ending(client, service, monkeypatch):
    monkeypatch.setattr(worker_pool, "SECONDS_TO_CLOSE", 0.5)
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
    until(lambda: not kept(client))
