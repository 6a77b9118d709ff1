"""The contract, held against every registered step. A new step needs an entry under examples/."""

import random

import pandas as pd
import pyarrow as pa
import pytest
import shapely
import streamz

import geostreamz as gs
from tests.scenes import FIX, fix
from tests.steps.examples import EXAMPLES

LISTED = FIX.with_fields({"cargo": {"type": "string", "many": True}})
each_step = pytest.mark.parametrize("step", EXAMPLES, ids=[step.type for step in EXAMPLES])


def records_for(step):
    """A second apart, some of them late, some with no position, on four tracks."""
    rng = random.Random(step.type)
    return [
        fix(t - rng.choice([0, 0, 3]), rng.choice([None, 0.2, 0.7, 2.5, 9]), rng.choice("abcd"), n=rng.randint(-2, 3))
        | {"cargo": rng.sample(["oil", "ore"], rng.randint(0, 2))}
        for t in range(60)
    ]


def attached(step, source):
    """A port that a step needs besides its first gets some of the same events."""
    needed = [port for port in step.input_ports[1:] if port not in step.optional_ports]
    return source.step(step, name="step", **{port: source.step(gs.steps.Filter("n > 0")) for port in needed})


def outcome(step, batches, *, restarts=False, definition=LISTED):
    """Return each port's rows and the counts. The harness refuses rows that lack the declared definition."""
    flow = attached(step, gs.testing.source(definition))
    run = gs.testing.Harness(flow)
    for batch in batches:
        run.feed(batch)
        if restarts:
            run.restart()
    run.finish()
    ports = {port: run.rows(port) for port in flow.ports}
    assert all(rows.columns.tolist() == list(flow[port].definition.fields) for port, rows in ports.items())
    counts = run.stats().loc["step", ["in", "filtered", "late", "rejected", "out"]].to_dict()
    assert counts["late"] == len(ports.get("late", ()))
    return {port: rows.to_csv() for port, rows in ports.items()}, counts


def test_every_registered_step_has_an_example():
    assert {step.type for step in EXAMPLES} == set(gs.catalog.type_names("step"))


@each_step
def test_the_same_rows_at_any_split_and_through_snapshots(step):
    records = records_for(step)
    whole = outcome(step, [records])
    assert whole[1]["out"] > 5
    assert outcome(step, [[record] for record in records]) == whole
    assert outcome(step, [records[start : start + 7] for start in range(0, 60, 7)], restarts=True) == whole


def as_text(item):
    """Return the rows of a dict, a DataFrame or an Arrow table in one spelling."""
    if isinstance(item, pa.Table):
        shapes = {field.name for field in item.schema if field.metadata}
        rows = [
            {name: shapely.from_wkb(v) if name in shapes else v for name, v in row.items()} for row in item.to_pylist()
        ]
    else:
        rows = [item] if isinstance(item, dict) else item.astype(object).where(item.notna(), None).to_dict("records")
    return [{name: str(value) for name, value in row.items()} for row in rows]


@each_step
@pytest.mark.parametrize("kind", [dict, pd.DataFrame, pa.Table])
def test_the_same_rows_as_a_streamz_node(step, kind, service):
    # A frame is put in time order, as a service's is. Late rows are compared below.
    records = sorted(records_for(step), key=lambda record: record["t"])
    flow = attached(step, service.input(gs.inputs.Frame(pd.DataFrame(records)), LISTED))
    memories = {port: flow[port].output(gs.outputs.Memory(), name=f"to {port}") for port in flow.ports}
    service.run()

    node = attached(step, (source := streamz.Stream()).define(LISTED))
    given = {port: node[port].sink_to_list() for port in node.ports}
    parts = [records[start : start + 25] for start in range(0, 60, 25)]
    for item in records if kind is dict else map(pd.DataFrame if kind is pd.DataFrame else pa.Table.from_pylist, parts):
        source.emit(item)
    node.finish()
    assert {type(item) for items in given.values() for item in items} == {kind}
    rows = {port: [row for item in items for row in as_text(item)] for port, items in given.items()}
    assert rows == {port: as_text(memory.to_pandas()) for port, memory in memories.items()}


@each_step
def test_a_streamz_node_counts_late_rows_as_a_service_does(step):
    node = attached(step, (source := streamz.Stream()).define(LISTED))
    for record in records_for(step):
        source.emit(record)
    node.finish()
    counts = outcome(step, [records_for(step)])[1]
    assert node.stats().loc["step", list(counts)].to_dict() == counts


@each_step
def test_empty_and_all_null_batches_pass(step):
    nulls = dict.fromkeys(LISTED.fields) | {"t": fix(0)["t"]}
    ports, counts = outcome(step, [[], [nulls] * 3, []])
    assert counts["in"] == 3
    assert counts["rejected"] == ports["rejects"].count("is empty.")


@pytest.mark.slow
@each_step
def test_the_same_rows_from_a_service_file_and_from_python(step, service, folder):
    pd.DataFrame(records_for(step)).to_parquet("events.parquet")
    flow = attached(step, service.input(gs.inputs.File("events.parquet"), LISTED))
    flow.output(gs.outputs.File("out.jsonl"))
    service.run()
    service.save("service.yaml")
    written, script = (folder / "out.jsonl").read_text(), service.to_python()
    assert written
    for again in (gs.Service.load("service.yaml").run, lambda: exec(script, {})):
        (folder / "out.jsonl").unlink()
        again()
        assert (folder / "out.jsonl").read_text() == written
