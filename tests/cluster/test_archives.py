"""Many files as one input: here, on workers, and on a schedule."""

from datetime import timedelta

import pandas as pd
import pytest

import geostreamz as gs
from geostreamz.cluster import file_scans
from geostreamz.cluster.schedule import Schedule
from tests.cluster.clusters import kill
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


def read_in_small_parts(size):
    before, file_scans.BYTES_OF_A_TASK = file_scans.BYTES_OF_A_TASK, size
    return before


def test_another_worker_reads_on_where_one_was_lost(client, service, folder):
    (folder / "archive").mkdir()
    events = pd.concat([EVENTS.assign(t=EVENTS["t"][0])] * 250, ignore_index=True).assign(n=lambda rows: rows.index)
    events.to_csv("archive/all.csv", index=False)
    usual = set(client.run(read_in_small_parts, 1).values()).pop()
    flow = service.input(gs.inputs.Archive("archive"), FIX, name="feed")
    rows, victims = flow.output(gs.outputs.Memory()), [None]
    watch = flow.watch(
        lambda batch: len(batch) and victims and (victims.pop() or kill(client, until(service.workers)[0]))
    )
    service.run(cluster=client)
    watch.close()
    client.run(read_in_small_parts, usual)
    assert "was lost" in service.scaling()["reason"].iloc[-1]
    assert rows.to_pandas()["n"].tolist() == list(range(len(events)))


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
