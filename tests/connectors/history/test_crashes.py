"""A history has each row once, whenever its service dies."""

import random
import signal
import threading
from pathlib import Path

import pytest

import geostreamz as gs
from tests.commands import Command
from tests.scenes import FIX, fix, real_week, until

SERVICE = """
name: keeping
definitions:
  fix: {fields: {id: string, t: date, x: double, y: double, n: long}, track_id: id, time: t, geometry: {x: x, y: y}}
inputs:
  ships: {type: file, path: week.parquet, definition: fix, speed: 30000}
outputs:
  past: {type: history, from: ships, path: past}
"""


def test_rows_written_after_the_last_checkpoint_are_not_doubled(folder):
    for turn in range(4):
        service = gs.Service("crashing", state="state")
        service.input(gs.inputs.Push(), FIX, name="feed").output(gs.outputs.History("past"))
        service.start()
        for n in range(3 * turn, 3 * turn + 3):
            service.push("feed", fix(n * 30_000, n=n))
            service.flush()
        service.stop(drain=turn == 3)
    assert gs.History("past").between()["n"].tolist() == list(range(12))


def test_a_reader_never_sees_half_a_change(service, folder):
    service.input(gs.inputs.Push(), FIX, name="feed").output(gs.outputs.History("past"))
    service.start()

    def write():
        for n in range(60):
            service.push("feed", fix(n, n=n))
            service.flush()

    (writer := threading.Thread(target=write)).start()
    until(Path("past/_history.json").exists)
    while writer.is_alive():
        seen = gs.History("past").between()["n"].tolist()
        assert seen == list(range(len(seen)))
    assert len(gs.History("past").between()) == 60


@pytest.mark.timeout(600)
def test_twenty_kills_leave_each_row_of_the_real_week_once(real_data, folder):
    """Half the kills come while a part is being merged, and half just after it has been put in place."""
    events, draw, draft, merges = real_week(real_data), random.Random(1), Path("past/_draft"), 0
    events.to_parquet("week.parquet")
    Path("keeping.yaml").write_text(SERVICE.replace("30000", "9000"))
    for kill in range(20):
        draft.unlink(missing_ok=True)
        with Command("run", "keeping.yaml", "--state", "state") as run:
            for _ in range(draw.choice([1, 1, 2])):
                while draft.exists():
                    assert run.process.poll() is None, run.log
                while not draft.exists():
                    assert run.process.poll() is None, run.log
            while kill % 2 and draft.exists():
                pass
            assert run.end(signal.SIGKILL) == -signal.SIGKILL
        merges += draft.exists()
        if Path("past/_history.json").exists():
            seen = gs.History("past").between()["n"]
            assert seen.tolist() == list(range(len(seen)))
    Path("keeping.yaml").write_text(SERVICE.replace(", speed: 30000", ""))
    with Command("run", "keeping.yaml", "--state", "state") as run:
        assert run.process.wait(120) == 0, run.log
    assert merges
    assert gs.History("past").between()["n"].tolist() == events["n"].tolist()
