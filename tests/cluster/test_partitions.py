"""Rows that are dealt out, cut into ticks and gathered again are the rows that there were, in their order."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import geostreamz as gs
from geostreamz.cluster.driver.ticks import PipelineTick, TickQueue
from geostreamz.cluster.partitions import PARTITIONS, dealt_to, gathered, holders_of, packed, split, unpacked
from geostreamz.events.batch import AFTER_ALL, Batch
from geostreamz.runtime.ticks import GivenPorts, Signal
from tests.scenes import FIX, boxes, fix
from tests.steps.examples import EXAMPLES
from tests.steps.test_every_step import LISTED, records_for


def partition_of(key):
    value = 0xCBF29CE484222325
    for byte in key.encode():
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return (value ^ value >> 32) * 0x9E3779B97F4A7C15 % 2**64 * PARTITIONS >> 64


@pytest.mark.parametrize("count", [1, 2, 7, 1_000])
def test_keys_are_spread_evenly_over_fixed_partitions(count):
    keys = ["", "é", *(f"vehicle-{number}" for number in range(50_000))]
    holders = holders_of(pa.array([None, *keys])[1:], count)
    assert holders[:500].tolist() == [partition_of(key) % count for key in keys[:500]]
    assert np.bincount(holders).max() < len(keys) / count * (1.05 if count < 10 else 1.8)


def some_rows(rng, source=0):
    """Events that each gave one or more rows, and timers' rows in the order of their tracks."""
    rows = []
    for seq, clock in enumerate(np.sort(rng.integers(0, 20, 60)).tolist()):
        rows += [(clock, source, seq, f"t{rng.integers(9)}")] * rng.integers(1, 3)
    rows += [(clock, AFTER_ALL, AFTER_ALL, f"t{track}") for clock in (3, 11) for track in range(9) for _ in "ab"]
    rows.sort()
    data = pa.RecordBatch.from_pylist([fix(0, id=row[3], n=n) for n, row in enumerate(rows)], FIX.arrow_schema)
    return Batch(FIX, data, np.array([[row[0], 0, *row[:3]] for row in rows]).T.copy(), 20)


@pytest.mark.parametrize("seed", range(5))
def test_shares_are_gathered_in_the_order_that_they_had(seed):
    rows, count = some_rows(np.random.default_rng(seed)), seed + 2
    shares = split(rows, dealt_to(rows.data, ["id"], rows.seq, count), count)
    sent = [unpacked(packed({"out": share}, 20), {"out": FIX})["out"] for share in shares]
    assert gathered(sent, ()).data == rows.data


@pytest.mark.parametrize("most", [1, 7, 50, 1_000])
def test_ticks_are_cut_and_joined_in_the_one_order_of_their_inputs(most):
    rng, queue, inputs = np.random.default_rng(most), TickQueue(), {}
    for source, name in enumerate("ab"):
        rows = some_rows(rng, source)
        inputs[name] = rows.take(np.unique(rows.seq, return_index=True)[1][:-1])
    for start, stop in [(0, 5), (5, 6), (6, 6), (6, 20)]:
        given = {name: GivenPorts({"out": FIX}, stop) for name in inputs}
        for name, rows in inputs.items():
            given[name]["out"] = rows.filter((rows.clock >= start) & (rows.clock < stop)).ending(stop)
        queue.put(PipelineTick(Signal(), given))
    places, end = [], -1
    while queue.ticks:
        tick = queue.take(most)
        own = sorted(tuple(place) for ports in tick.inputs.values() for place in ports["out"].stamps[2:].T.tolist())
        assert tick.rows <= 2 * most
        assert all(end <= clock <= tick.end for clock, *_ in own)
        places, end = places + own, tick.end
    assert places == sorted(tuple(place) for rows in inputs.values() for place in rows.stamps[2:].T.tolist())
    assert (queue.rows, end) == (0, 20)


@pytest.mark.parametrize("step", [step for step in EXAMPLES if step.keeps("id")], ids=lambda step: step.type)
def test_a_step_that_says_so_keeps_each_row_on_its_track(service, step):
    records = pd.DataFrame(records_for(EXAMPLES[0]))
    flow, seen = service.input(gs.inputs.Frame(records), LISTED, name="feed"), []
    tracks = records.sort_values("t", kind="stable")["id"].tolist()
    (result := flow.step(step)).output(gs.outputs.Memory())
    result.watch(seen.append)
    service.run()
    for batch in (batch for batch in seen if "id" in batch.definition):
        caused = batch.filter(batch.seq != AFTER_ALL)
        assert caused["id"].to_pylist() == [tracks[seq] for seq in caused.seq]


def test_a_plan_says_where_each_element_runs_and_what_the_ceiling_is(service, folder):
    (folder / "archive").mkdir()
    pd.DataFrame([fix(n, id=f"t{n % 999}", n=n) for n in range(3_000)]).to_parquet("archive/1.parquet")
    visits = (
        service.input(gs.inputs.Archive("archive"), FIX, name="feed")
        .filter("n > 0", name="some")
        .geofence(boxes(A=0), name="visits")
    )
    visits.output(gs.outputs.History("past"), name="past")
    visits.window("1h", key="fence", name="counts").filter("count > 0", name="busy").output(
        gs.outputs.File("counts.csv"), name="file"
    )
    plan = service.plan(costs={"counts": 0.001})
    assert plan.costs["place"].to_dict() == {
        **dict.fromkeys(["feed", "some"], "anywhere"),
        **dict.fromkeys(["visits", "past"], "by key"),
        **dict.fromkeys(["counts", "busy"], "one worker"),
        "file": "driver",
    }
    assert "set by counts, on one worker" in " ".join(repr(plan).split())
