"""Runs a step on rows whose clock is apart from their times, as on a live feed, with no waiting."""

from collections import defaultdict

import numpy as np
import pandas as pd
import pyarrow as pa

import geostreamz as gs
from tests.scenes import FIX, START


def heard(clock, record):
    """A record that is received at the second `clock`."""
    return record | {"clock": clock}


def as_batch(records, first=0):
    data = pa.RecordBatch.from_pylist(records, FIX.arrow_schema)
    times = data["t"].cast(pa.int64()).to_numpy()
    clocks = np.array([START.value // 1000 + round(record["clock"] * 1e6) for record in records])
    stamps = np.array([times, clocks, clocks, 0 * clocks, first + np.arange(len(records))])
    return gs.Batch(FIX, data, stamps, int(clocks[-1]))


def given(step, records):
    """Return the rows of each port. They are the same whether the records come together, or singly with restarts."""
    whole, singly = _run(step, [records]), _run(step, [[record] for record in records])
    for port in whole.keys() | singly.keys():
        pd.testing.assert_frame_equal(whole[port], singly[port])
    return whole


def _run(step, parts):
    inputs = {"in": FIX}
    resources = {name: resource.load() for name, resource in step.resources(inputs).items()}
    operator, out, count = step.bind(inputs, resources), gs.steps.Emitter(), 0
    for records in parts:
        batch = as_batch(records, count)
        count += len(batch)
        operator.advance(int(batch.clock[0]), out)
        operator.process("in", batch, out)
        operator.advance(batch.end, out)
        snapshot, operator = operator.snapshot(), step.bind(inputs, resources)
        operator.restore(snapshot)
    operator.finish(batch.end, out)
    ports = defaultdict(pd.DataFrame)
    for port, batches in {**out.batches, "late": out.late_rows}.items():
        if batches:
            rows = gs.Batch.concat(batches)
            assert rows.time.tolist() == rows[rows.definition.time].cast(pa.int64()).to_pylist()
            ports[port] = rows.take(rows.order()).data.to_pandas()
    return ports
