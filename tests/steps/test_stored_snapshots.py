"""The snapshots of the first release restore, and go on as those of today do."""

import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.feather
import pytest

import geostreamz as gs
from tests.scenes import OUTSIDE, fix
from tests.steps.live_clock import as_batch, heard
from tests.steps.stored.make import BEFORE, STEPS, bound

AFTER = [
    heard(50, fix(590, n=50)),
    *(heard(t, fix(t, 0.5 if t < 120 else OUTSIDE, n=t)) for t in range(60, 180, 10)),
    heard(180, fix(5, id="b")),
]


def restored(name, **changes):
    operator = bound(STEPS[name].copy(**changes))
    with zipfile.ZipFile(Path(__file__).with_name("stored") / "format-1.zip") as archive:
        parts = zipfile.Path(archive, f"{name}/").iterdir()
        operator.restore({part.name: pyarrow.feather.read_table(pa.BufferReader(part.read_bytes())) for part in parts})
    return operator


def going_on(operator):
    out, batch = gs.steps.Emitter(), as_batch(AFTER, len(BEFORE))
    for row in batch.in_parts(1):
        operator.advance(row.end, out)
        operator.process("in", row, out)
    operator.reset(batch.end, out)
    ports = {**out.batches, "late": out.late_rows}
    return {port: [row for batch in batches for row in batch.data.to_pylist()] for port, batches in ports.items()}


@pytest.mark.parametrize("name", STEPS)
def test_it_goes_on(name):
    today = bound(STEPS[name])
    today.process("in", as_batch(BEFORE), gs.steps.Emitter())
    expected = going_on(today)
    assert going_on(restored(name)) == expected
    assert expected["out"]


@pytest.mark.parametrize(("name", "closed"), [("geofence", 2), ("incident", 2), ("idle", 2), ("proximity", 1)])
def test_what_was_open_closes_under_other_options(name, closed):
    out = gs.steps.Emitter()
    restored(name, expire_after=None).reset(as_batch(AFTER).end, out)
    assert sum(map(len, out.batches["out"])) == closed
