"""Steps with no state share the node of the element before them, unless something else reads that."""

import numpy as np
import pandas as pd
import pytest

import geostreamz as gs

READING = gs.Definition(fields={"id": "string", "time": "date", "value": "string"}, track_id="id", time="time")
COUNTS = ["in", "filtered", "rejected", "out"]


def run(frame, batch_rows, *, read_every_flow):
    service = gs.Service("fused", batch_rows=batch_rows)
    flows = [service.input(gs.inputs.Frame(frame), READING, name="feed")]
    flows.append(flows[-1].filter("id != 'c'", name="known"))
    flows.append(flows[-1].calculate({"number": "float(value)"}, name="typed"))
    flows.append(flows[-1].filter("number > 5", name="high"))
    flows.append(flows[-1].window("1min", key="id", stats={"n": "count(number)"}, name="counted"))
    flows.append(flows[-1].filter("n > 1", name="busy"))
    kept = flows[-1].output(gs.outputs.Memory())
    for flow in flows[:-1] if read_every_flow else ():
        flow.output(gs.outputs.Memory(), name=f"all {flow.name}")
    stats = service.run()
    return kept.to_pandas(), stats.loc[[flow.name for flow in flows], COUNTS], service.rejects()["reason"].tolist()


@pytest.mark.parametrize("batch_rows", [1, 7, 1000])
def test_a_chain_gives_the_rows_counts_and_rejects_that_its_steps_give_apart(batch_rows):
    random = np.random.default_rng(batch_rows)
    frame = pd.DataFrame(
        {
            "id": random.choice(list("abc"), 150),
            "time": pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(np.arange(150) * 4, "s"),
            "value": random.choice(["1", "6", "9", "x"], 150),
        }
    )
    rows, counts, reasons = run(frame, batch_rows, read_every_flow=False)
    rows_apart, counts_apart, reasons_apart = run(frame, batch_rows, read_every_flow=True)
    assert len(rows) > 5
    assert len(reasons) == ((frame["id"] != "c") & (frame["value"] == "x")).sum()
    pd.testing.assert_frame_equal(rows, rows_apart)
    pd.testing.assert_frame_equal(counts, counts_apart)
    assert reasons == reasons_apart
