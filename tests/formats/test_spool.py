"""A file is decoded once, and its rows are kept while the order of its times is checked."""

import tempfile

import pytest

import geostreamz as gs
from geostreamz.formats.csv.format import Csv

TIMED = gs.Definition("timed", fields={"n": "long", "time": "date"}, time="time")


@pytest.fixture
def replayed(saved, monkeypatch):
    """Run a file with these times, in many blocks. Give its rows, its rejects and how often it was read to the end."""
    monkeypatch.setattr("geostreamz.formats.decode.files.BLOCK_SIZE", 500)
    monkeypatch.setattr("geostreamz.formats.decode.spool.IN_MEMORY", 1000)
    monkeypatch.setattr("geostreamz.formats.infer.sample.SAMPLE_SIZE", 10)
    scan, passes = Csv.scan_only, []

    def counted(*arguments):
        yield from scan(*arguments)
        passes.append(1)

    monkeypatch.setattr(Csv, "scan_only", counted)

    def replay(times):
        path = saved("n,time\n" + "".join(f"{n},{time}\n" for n, time in enumerate(times)))
        service = gs.Service("spool")
        service.input(gs.inputs.File(path), TIMED).output(gs.outputs.File(out := path.with_name("out.csv")))
        service.run()
        rows = [int(line.split(",")[0]) for line in out.read_text().splitlines()[1:]]
        return rows, service.rejects()["record"].tolist(), len(passes)

    return replay


def fill_the_disk(monkeypatch):
    write = tempfile.SpooledTemporaryFile.write

    def until_full(file, data):
        if file.tell() > 3000:
            raise OSError(28, "No space left on device")
        return write(file, data)

    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "write", until_full)


@pytest.mark.parametrize("late", [None, 5, 290])
@pytest.mark.parametrize("room", ["enough", "too large", "disk full"])
def test_rows_and_rejects_are_the_same_with_or_without_room(replayed, monkeypatch, late, room):
    if room == "too large":
        monkeypatch.setattr("geostreamz.formats.decode.spool.MOST_BYTES", 2000)
    elif room == "disk full":
        fill_the_disk(monkeypatch)
    times = ["soon" if n == 100 else 1_500_000_000 + n * (n != late) for n in range(300)]
    rows, rejects, passes = replayed(times)
    assert rows == sorted(set(range(300)) - {100}, key=times.__getitem__)
    assert rejects == ["100,soon"]
    assert passes == (1 if room == "enough" or late else 2)
