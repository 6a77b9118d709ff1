"""Looking at and editing a service that is on a cluster."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import geostreamz as gs
import geostreamz_widgets as gw
from tests.cluster.clusters import local_cluster
from tests.scenes import FIX, boxes, fix, until
from tests.widgets.parts import data_of


def test_the_dashboard_has_the_tracks_the_workers_and_the_reasons(client, service):
    service.input(gs.inputs.Push(), FIX, name="feed").motion().geofence(boxes(A=0)).output(gs.outputs.Memory(last=9))
    board = gw.Dashboard(service)
    service.start(cluster=client)
    service.push("feed", [fix(0, 0.5, id=track) for track in "abcdef"])
    service.flush()
    until(lambda: sum(len(layer.events) for layer in data_of(board.map).points()) == 6)
    assert [row[1] for row in board.transitions.snapshot().content["rows"]] == ["enter"] * 6
    assert board.controls.snapshot().content["workers"] == 3
    assert [row[1:] for row in board.details.snapshot().content["workers"]["rows"]] == [["0 → 3", "the run began."]]
    board.close()


@pytest.mark.server
@pytest.mark.parametrize("asked", ["current", "edit"])
@pytest.mark.sweep(2)
def test_with_no_workers_the_run_still_answers(service, asked):
    zones = service.input(gs.inputs.Push(), FIX, name="feed").geofence(boxes(A=0), name="zones")
    zones.output(gs.outputs.Memory(last=9))
    with local_cluster(1) as cluster, cluster.get_client() as client, ThreadPoolExecutor(2) as threads:
        service.start(cluster=client)
        service.push("feed", fix(0, 0.5))
        service.flush()
        cluster.scale(0)
        until(lambda: not service.workers())
        until(lambda: service.stats().loc["zones", ["health", "error"]].tolist() == ["failed", "it has no workers."])
        if asked == "edit":
            zones.output(gs.outputs.Memory(last=1), name="second")
        answer = threads.submit(zones.current if asked == "current" else service.start)
        try:
            threads.submit(service.set_speed, None).result(10)
            assert not answer.done()
        finally:
            cluster.scale(1)
        answer.result(60)
        assert zones.current()["fence"].tolist() == ["A"]
        assert service.stats()["error"].isna().all()
        service.stop()


def test_a_watch_that_comes_later_gets_the_rows_of_workers(client, service):
    moving = service.input(gs.inputs.Push(), FIX, name="feed").motion(name="moving")
    moving.geofence(boxes(A=0)).output(gs.outputs.Memory(last=9))
    service.start(cluster=client)
    service.push("feed", [fix(0, 0.5, id=track) for track in "abcdef"])
    speeds = []
    service.flush()
    watch = moving.watch(lambda batch: speeds.extend(batch["speed_mps"].to_pylist()))
    service.push("feed", [fix(1, 0.5, id=track) for track in "abcdef"])
    service.flush()
    watch.close()
    assert speeds == [0] * 6
