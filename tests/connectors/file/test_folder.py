import gzip
import json
import os
import random
import sys
from itertools import count, pairwise

import pandas as pd
import pytest

import geostreamz as gs
from geostreamz.connectors.folder import input
from geostreamz.inputs import Folder
from tests.connectors.pulled import ROW, started, values
from tests.scenes import until

_marks = count()


@pytest.fixture
def inbox(folder):
    (folder / "in").mkdir()
    return folder / "in"


def watched(service, definition=ROW, **options):
    return started(service, Folder("in", every="5ms", settle="10ms", **options), definition)


def caught_up(inbox, memory):
    """Drop a newer file, and return the other ids once it has been read."""
    mark = f"mark{next(_marks)}"
    (inbox / f"{mark}.csv").write_text(f"id,n\n{mark},0\n")
    until(lambda: mark in values(memory, "id"))
    return [track for track in values(memory, "id") if not track.startswith("mark")]


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def test_files_come_oldest_first_by_their_suffixes_and_once(service, inbox):
    (inbox / "deep").mkdir()
    (inbox / "z.CSV").write_text("\ufeffid,n\r\na,1")
    (inbox / "deep/y.jsonl.gz").write_bytes(gzip.compress(b'{"id": "b"}\n'))
    pd.DataFrame({"id": ["c"], "n": [3]}).to_parquet(inbox / "x.parquet")
    for age, name in enumerate(["z.CSV", "deep/y.jsonl.gz", "x.parquet"], 1):
        os.utime(inbox / name, (age, age))
    for name in (".hidden.csv", "~$book.csv", "a.csv.part", "a.csv.partial", "a.tmp"):
        (inbox / name).write_text("id,n\nno,1\n")
    memory = watched(service, subfolders=True)
    assert caught_up(inbox, memory) == ["a", "b", "c"]
    (inbox / "z.CSV").touch()
    (inbox / "x.parquet").rename(inbox / "w.parquet")
    assert caught_up(inbox, memory) == ["a", "b", "c"]
    (inbox / "z.CSV").write_text("id,n\nreplaced,1\n")
    assert caught_up(inbox, memory) == ["a", "b", "c", "replaced"]
    assert service.rejects().empty


def test_dates_and_numbers_are_read_as_the_file_input_reads_them(service, inbox):
    (inbox / "a.csv").write_text("id;t;x\na;31.01.2024 10:00;1,5\nb;never;2,5\nc;01.02.2024 10:00;3\n")
    fields = {"id": "string", "t": {"type": "date", "timezone": "Europe/Berlin"}, "x": "double"}
    memory = watched(service, gs.Definition(fields=fields))
    until(lambda: len(values(memory, "id")) == 2)
    assert values(memory, "t", "x") == [
        (pd.Timestamp("2024-01-31 09:00Z"), 1.5),
        (pd.Timestamp("2024-02-01 09:00Z"), 3),
    ]
    assert "never" in service.rejects()["reason"][0]


def test_a_pattern_and_a_declared_format(service, inbox):
    (inbox / "deep").mkdir()
    for name in ("a.dat", "b.txt", "deep/c.dat"):
        (inbox / name).write_text(f"id;n\n{name};1\n")
    memory = watched(service, pattern="*.DAT", format="csv")
    (inbox / "d.dat").write_text("id;n\nd;1\n")
    until(lambda: values(memory, "id") == ["a.dat", "d"])


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells which files are open")
def test_a_file_that_is_open_for_writing_is_left_alone(service, inbox):
    memory = watched(service, delete=True)
    with (inbox / "slow.csv").open("w") as file:
        file.write("id,n\na,1\n")
        file.flush()
        assert caught_up(inbox, memory) == []
        file.write("b,2\n")
    assert caught_up(inbox, memory) == ["a", "b"]
    until(lambda: not list(inbox.iterdir()))


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json"])
def test_a_writer_that_closes_and_pauses_anywhere_loses_and_repeats_nothing(service, inbox, suffix):
    rows = [{"id": f"r{n}", "n": 1000 + n} for n in range(12)]
    text = {
        "csv": "id,n\n" + "".join(f"{row['id']},{row['n']}\n" for row in rows),
        "jsonl": "".join(json.dumps(row) + "\n" for row in rows),
        "json": json.dumps(rows),
    }[suffix]
    memory = watched(service)
    for start, stop in pairwise([0, *sorted(random.Random(1).sample(range(30, len(text)), 12)), len(text)]):
        append(inbox / f"slow.{suffix}", text[start:stop])
        caught_up(inbox, memory)
    assert [row for row in values(memory, "id", "n") if row[1]] == [tuple(row.values()) for row in rows]
    assert service.rejects().empty


def test_a_last_line_with_no_end_is_read_in_time_and_again_only_if_it_grows(service, inbox):
    memory = watched(service, settle_unfinished="20ms")
    for more, expected in [("id,n\na,1", [1]), ("\nb,2", [1, 2]), ("5\n", [1, 2, 25])]:
        append(inbox / "slow.csv", more)
        until(lambda expected=expected: values(memory, "n") == expected)


def test_a_bad_file_is_one_reject_and_stays(service, inbox):
    for name, data in {
        "a.csv": b"x,y\n1,2\n",
        "b.json.gz": b"not gzip",
        "c.pdf": b"%PDF",
        "d.parquet": b"PAR1",
    }.items():
        (inbox / name).write_bytes(data)
    (inbox / "e.csv").write_text("id,n\nbad,many\ngood,1\n")
    memory = watched(service, delete=True)
    caught_up(inbox, memory)
    assert caught_up(inbox, memory) == ["good"]
    assert len(service.rejects()) == 5
    until(lambda: sorted(path.name for path in inbox.iterdir()) == ["a.csv", "b.json.gz", "c.pdf", "d.parquet"])


def test_moving_overwrites_nothing_and_moved_files_are_not_read(service, inbox):
    memory = watched(service, move_to="in/done", subfolders=True)
    for _ in range(2):
        (inbox / "a.csv").write_text("id,n\na,1\n")
        until(lambda: not (inbox / "a.csv").exists())
    assert sorted(path.name for path in (inbox / "done").iterdir()) == ["a.csv", "a_2.csv"]
    assert caught_up(inbox, memory) == ["a", "a"]


def test_a_file_of_many_parts_comes_whole_and_in_order(service, inbox):
    (inbox / "big.csv").write_text("id,n\n" + "".join(f"{'x' * 20},{n}\n" for n in range(200_000)))
    memory = watched(service, delete=True)
    until(lambda: not (inbox / "big.csv").exists())
    service.stop()
    assert values(memory, "n") == list(range(200_000))


@pytest.mark.slow
def test_a_sample_leaves_the_files_and_no_definition_is_needed(service, inbox):
    point = {"type": "Feature", "properties": {"id": "a"}, "geometry": {"type": "Point", "coordinates": [1, 2]}}
    (inbox / "a.geojson").write_text(json.dumps(point))
    sample = Folder("in", every="5ms", settle="10ms", delete=True).sample(1)
    assert gs.Definition.infer(sample).geometry == "geometry"
    memory = watched(service, None)
    until(lambda: values(memory, "id") == ["a"])
    assert memory.to_pandas()["geometry"][0].wkt == "POINT (1 2)"


def test_a_missing_folder_fails_the_start(service, folder):
    with pytest.raises(gs.Error, match="cannot be read: No such file"):
        watched(service)


@pytest.mark.parametrize("path", ["in/out.csv", "in/deep/out.csv", "link/out.csv"])
def test_an_output_in_the_watched_folder_is_refused(service, inbox, path):
    (inbox.parent / "link").symlink_to(inbox)
    service.input(Folder("in", subfolders=True), ROW).output(gs.outputs.File(path))
    with pytest.raises(gs.Error, match="in the folder that .* watches"):
        service.start()
    assert not list(inbox.iterdir())


def test_a_file_that_is_renamed_while_the_folder_is_listed_is_not_read_again(service, inbox, monkeypatch):
    (inbox / "a.csv").write_text("id,n\na,1\n")
    memory, listed = watched(service), input.files_in
    assert caught_up(inbox, memory) == ["a"]

    def while_renaming(*given, **options):
        found = [path for path in listed(*given, **options) if path[0].name != "a.csv"]
        if (inbox / "a.csv").exists():
            (inbox / "a.csv").rename(inbox / "b.csv")
        return found

    monkeypatch.setattr(input, "files_in", while_renaming)
    until((inbox / "b.csv").exists)
    assert caught_up(inbox, memory) == ["a"]
