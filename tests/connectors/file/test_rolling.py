import os
import random
from pathlib import Path

import pytest

import geostreamz as gs
from tests.scenes import FIX, fix, live, result, stored, until

HOUR = 3600


def contents(folder, pattern="log-*"):
    files = sorted(folder.glob(pattern))
    return {file.name: result(gs.Service("reader").input(gs.inputs.File(file), FIX))["n"].tolist() for file in files}


def roll(service, times, path="log.csv", batch_rows=1000, **options):
    service = gs.Service(service.name)
    service.batch_rows = batch_rows
    stored(service, [fix(t, n=t) for t in times]).output(gs.outputs.File(path, **options))
    service.run()


def roll_live(service, *numbers, path="log.csv", **options):
    service = gs.Service(service.name, state=False)
    stream, fixes = live(service)
    fixes.output(gs.outputs.File(path, **options))
    service.start()
    stream.emit([fix(0, n=n) for n in numbers])
    service.stop()


@pytest.mark.parametrize("suffix", ["csv", "jsonl.gz", "geojson", "parquet"])
def test_files_are_cut_by_the_clock_and_each_is_whole(service, folder, suffix):
    roll(service, [5, HOUR - 1, HOUR, 30 * HOUR], f"log.{suffix}", roll_every="1h")
    assert contents(folder, "*") == {
        f"log-20240101T000000Z-000001.{suffix}": [5, HOUR - 1],
        f"log-20240101T010000Z-000001.{suffix}": [HOUR],
        f"log-20240102T060000Z-000001.{suffix}": [30 * HOUR],
    }


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["csv", "json", "parquet"])
@pytest.mark.parametrize("every", [None, "1h"])
@pytest.mark.sweep(5)
def test_the_files_do_not_depend_on_the_batches(service, folder, suffix, every):
    chance, found = random.Random(1), []
    times = sorted(chance.randrange(2 * HOUR) for _ in range(60))
    for size in (2, 7, 1000):
        roll(service, times, f"{size}/log.{suffix}", size, roll_every=every, roll_size="1kB")
        found.append({path.name: path.read_bytes() for path in (folder / str(size)).iterdir()})
    assert found[0] == found[1] == found[2]
    assert [n for rows in contents(folder / "2").values() for n in rows] == times
    assert len(found[0]) > 1
    assert suffix == "parquet" or 930 < max(map(len, found[0].values())) <= 1000


def test_a_row_larger_than_the_size_has_a_file_to_itself(service, folder):
    stored(service, [fix(0, n=1), fix(0, id="x" * 2000, n=2), fix(0, n=3)]).output(
        gs.outputs.File("log.csv", roll_size=1000)
    )
    service.run()
    assert list(contents(folder).values()) == [[1], [2], [3]]


def test_a_finite_run_replaces_the_files_of_its_own_span(service, folder):
    roll(service, [0], roll_every="1h")
    roll(service, [HOUR, 2 * HOUR, 3 * HOUR], roll_every="1h")
    roll(service, [HOUR + 1, 3 * HOUR + 1], roll_every="1h")
    assert list(contents(folder).values()) == [[0], [HOUR + 1], [3 * HOUR + 1]]


@pytest.mark.parametrize("path", ["log.csv", "log.parquet"])
def test_a_live_restart_goes_on_without_overwriting(service, folder, path):
    for number in (1, 2, 3):
        roll_live(service, number, path=path, roll_every="1d", keep=2)
    assert list(contents(folder).values()) == [[2], [3]]
    with pytest.raises(gs.Error, match="a live run has appended"):
        roll(service, [0], path, roll_every="1d")


@pytest.mark.slow
def test_a_quiet_live_flow_closes_its_file_on_time(service, folder):
    stream, fixes = live(service)
    fixes.output(gs.outputs.File("log.parquet", roll_every="1s"))
    service.start()
    stream.emit(fix(0, n=1))
    assert list(until(lambda: contents(folder, "*.parquet")).values()) == [[1]]


@pytest.mark.parametrize("retention", [{"keep": 2}, {"keep_for": "90min"}])
def test_retention_removes_only_its_own_files(service, folder, retention):
    others = ["log.csv", "log-2020.csv", "log-20200101T000000Z.csv", "log-20201301T000000Z-000001.csv"]
    others += [
        f"{name}-20200101T000000Z-000001.{suffix}"
        for name, suffix in (("blog", "csv"), ("log", "csv.gz"), ("log-a", "csv"))
    ]
    for name in others:
        Path(name).write_text("not ours")
    roll(service, [0, HOUR, 2 * HOUR, 3 * HOUR, 5 * HOUR], roll_every="1h", **retention)
    assert list(contents(folder, "log-2024*").values()) == [[3 * HOUR], [5 * HOUR]]
    assert all(Path(name).exists() for name in others)


def test_a_live_run_removes_old_files_but_never_the_current_one(service, folder):
    old, later = (Path(f"log-{year}0101T000000Z-000001.csv") for year in (2020, 2999))
    old.touch()
    os.utime(old, (0, 0))
    roll_live(service, 1, roll_every="1d", keep_for="7d")
    assert list(contents(folder).values()) == [[1]]
    later.touch()
    roll_live(service, 2, roll_every="1d", keep=1)
    assert list(contents(folder).values()) == [[2]]


def test_a_rolled_file_that_the_service_reads_is_refused(service, folder):
    roll(service, [0], roll_every="1h")
    again = gs.Service(service.name)
    again.input(gs.inputs.File(next(folder.iterdir())), FIX).output(gs.outputs.File("log.csv", roll_every="1h"))
    with pytest.raises(gs.Error, match="it would overwrite"):
        again.run()


def test_events_with_no_time_roll_by_size_alone(service, folder):
    fixes = stored(service, [fix(0, n=n) for n in range(50)], FIX.copy(time=None))
    fixes.output(gs.outputs.File("log.csv", roll_size="1kB"))
    service.run()
    assert [n for rows in contents(folder).values() for n in rows] == list(range(50))
    fixes.output(gs.outputs.File("log.csv", roll_every="1h"))
    with pytest.raises(gs.Error, match="'roll_every' needs event times"):
        service.run()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": 3}, "Set 'roll_every'"),
        ({"roll_size": "big"}, "not a size"),
        ({"roll_every": "500ms"}, "whole seconds"),
    ],
)
def test_options_that_will_not_do(options, message):
    with pytest.raises(gs.Error, match=message):
        gs.outputs.File("log.csv", **options)
