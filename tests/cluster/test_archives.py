"""Many files as one input: here, on workers, and on a schedule."""

import time
from datetime import timedelta

import pandas as pd
import pytest

import geostreamz as gs
from geostreamz.cluster.schedule import Schedule
from tests.scenes import FIX, fix, result, until

EVENTS = pd.DataFrame([fix(n, id=f"t{n % 7}", n=n) for n in range(1200)])


def write(folder, part_of):
    for part, rows in EVENTS.groupby(part_of):
        (place := folder / "archive" / f"day={part}").mkdir(parents=True)
        rows.to_parquet(place / "part.parquet") if part % 2 else rows.to_csv(place / "${part}.csv", index=False)
    for name in ("_SUCCESS", ".hidden", "empty.csv"):
        (folder / "archive" / name).write_text("" if name == "empty.csv" else "no data")
    with (folder / "archive/day=2/${part}.csv").open("a") as file:
        file.write("a,never,0,0,0\n")


@pytest.mark.server
@pytest.mark.parametrize("on_workers", [False, True])
@pytest.mark.parametrize("part_of", [EVENTS["n"] // 100, EVENTS["n"] % 12], ids=["by time", "mixed"])
def test_files_are_one_input_in_the_order_of_time(request, service, folder, part_of, on_workers):
    write(folder, part_of)
    rows = service.input(gs.inputs.Archive("archive"), FIX).output(gs.outputs.Memory())
    service.run(cluster=request.getfixturevalue("client") if on_workers else None)
    assert rows.to_pandas()["n"].tolist() == list(range(1200))
    (reject,) = service.rejects().itertuples()
    assert (reject.position, reject.reason.partition(":")[0]) == (301, "day=2/${part}.csv, record 101")


@pytest.mark.parametrize("part_of", [EVENTS["n"] // 100, EVENTS["n"] % 12], ids=["by time", "mixed"])
def test_a_stopped_run_goes_on_with_workers_or_without(client, service, folder, part_of):
    write(folder, part_of)
    for cluster, mark in [(client, 200), (None, 400), (gs.Cluster(2, dask=client), 600), (client, None)]:
        again = gs.Service(service.name, state=folder / "state", batch_rows=5)
        paced = {} if cluster else {"speed": 200}  # or one process would read it all ahead of the slow step
        feed = again.input(gs.inputs.Archive("archive", **paced), FIX, name="feed")
        feed.rejects.output(gs.outputs.File("rejects.csv"))
        feed.apply(lambda row: time.sleep(0.001), adds={}, per="record").motion().output(gs.outputs.File("out.csv"))
        again.start(cluster=cluster)
        if mark:
            until(lambda again=again, mark=mark: again.stats().loc["feed", "in"] >= mark)
            again.stop()
            assert again.status == "stopped", again.notices()
    assert again.wait(60)
    rows = pd.read_csv("out.csv")
    assert (rows["n"].tolist(), rows["speed_mps"].isna().sum()) == (list(range(1200)), 7)
    assert (pd.read_csv("rejects.csv")["position"].tolist(), again.stats().loc["feed", "in"]) == ([301], 1201)
    assert not any("the driver" in notice for notice in again.notices())


def test_the_driver_reads_on_once_the_replay_is_paced(client, service, folder):
    write(folder, EVENTS["n"] // 100)
    again = gs.Service(service.name, batch_rows=5)
    rows = again.input(gs.inputs.Archive("archive"), FIX, name="feed").motion().output(gs.outputs.Memory())
    again.start(cluster=client)
    until(lambda: again.stats().loc["feed", "in"])
    again.set_speed(5_000)
    assert again.wait(60)
    assert rows.to_pandas()["n"].tolist() == list(range(1200))
    assert "feed: the driver reads it, and not the workers, because it is paced, looped or recorded." in again.notices()


def test_a_file_that_a_worker_cannot_read_fails_as_it_does_here(client, service, folder):
    write(folder, EVENTS["n"] // 400)
    (folder / "archive/notes.txt").write_text("what,why\n1,2\n")
    service.input(gs.inputs.Archive("archive"), FIX).motion().output(gs.outputs.Memory())
    with pytest.raises(gs.Error, match=r"notes.txt: .*no column"):
        service.run(cluster=client)


def test_a_file_that_does_not_fit_is_named(service, folder):
    write(folder, EVENTS["n"] // 400)
    (folder / "archive/notes.txt").write_text("what,why\n1,2\n")
    with pytest.raises(gs.Error, match=r"notes.txt: .*no column"):
        result(service.input(gs.inputs.Archive("archive"), FIX))
    with pytest.raises(gs.Error, match=r"there is no file '\*.gpx'"):
        service.input(gs.inputs.Archive("archive", pattern="*.gpx"))


def test_a_schedule_runs_over_what_is_there_each_time_until_it_is_stopped(service, folder):
    (folder / "archive").mkdir()
    EVENTS[:10].to_csv("archive/1.csv", index=False)
    service.input(gs.inputs.Archive("archive"), FIX).output(gs.outputs.File("all.csv"))
    service.start(every="200ms")
    until(lambda: service.status == "scheduled")
    assert not service.wait(0)
    EVENTS[10:30].to_csv("2.csv", index=False)
    (folder / "2.csv").rename("archive/2.csv")
    until(lambda: len(pd.read_csv("all.csv")) == 30)
    service.stop()
    assert service.wait(0)
    assert service.status in ("finished", "stopped")


def test_a_run_that_nears_the_interval_has_the_next_start_larger():
    notices = []
    schedule, sizes = Schedule(timedelta(seconds=100), gs.Cluster("1:8"), notices.append), []
    for seconds, most_workers in [(40, 1), (80, 2), (50, 4), (130, 8), (130, 8), (10, 8)]:
        schedule.note_run(seconds, most_workers)
        sizes.append(schedule.cluster.start_with)
    assert sizes == [None, 4, 4, 8, 8, 2]
    assert (
        notices[0]
        == "cluster: the next run starts with 4 workers, because the last run took 80 s, and one is due every 100 s."
    )
    assert notices[2].startswith("the schedule is falling behind")
    assert 590 < schedule.seconds_to_wait() <= 600
