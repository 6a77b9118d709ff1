"""The contract, held against every registered step. A new step needs an entry in `EXAMPLES`."""

import random

import pandas as pd
import pytest

import geostreamz as gs
from tests.scenes import FIX, boxes, fix

LISTED = FIX.with_fields({"cargo": {"type": "string", "many": True}})
FENCES = boxes(A=0, B=0.5, C=2)
EXAMPLES = {
    "apply": gs.steps.Apply(lambda frame: 6 / frame["n"], adds={"m": "double"}),
    "calculate": gs.steps.Calculate({"m": "6 // n"}),
    "choice": gs.steps.Choice({"low": "n < 0", "near": "2 / n > 1"}),
    "drop": gs.steps.Drop("t"),
    "enrich": gs.steps.Enrich(pd.DataFrame({"id": ["a", "b"], "owner": ["Ada", "Bo"]}), key="id"),
    "explode": gs.steps.Explode("cargo", keep_empty=True),
    "filter": gs.steps.Filter("6 / n > 1"),
    "geofence": gs.steps.Geofence(FENCES, expire_after="6s"),
    "geotag": gs.steps.Geotag(FENCES),
    "map_fields": gs.steps.MapFields({"small": "n * 20000"}, to=FIX.with_fields({"small": "short"})),
    "merge": gs.steps.Merge(),
    "project": gs.steps.Project(3857, into="web"),
    "select": gs.steps.Select(["n", "id"]),
}
pytestmark = pytest.mark.parametrize("kind", gs.catalog.type_names("step"))


def outcome(kind, batches, *, restarts=False, definition=LISTED):
    """Return each port's rows and the counts. The harness refuses rows that lack the declared definition."""
    flow = gs.testing.source(definition).step(EXAMPLES[kind], name="step")
    run = gs.testing.Harness(flow)
    for batch in batches:
        run.feed(batch)
        if restarts:
            run.restart()
    run.finish()
    ports = {port: run.rows(port) for port in flow.ports}
    assert all(rows.columns.tolist() == list(flow[port].definition.fields) for port, rows in ports.items())
    counts = run.stats().loc["step", ["in", "filtered", "late", "rejected", "out"]].to_dict()
    return {port: rows.to_csv() for port, rows in ports.items()}, counts


def test_the_same_rows_at_any_split_and_through_snapshots(kind):
    rng = random.Random(kind)
    records = [
        fix(t - rng.choice([0, 0, 3]), rng.choice([None, 0.2, 0.7, 2.5, 9]), rng.choice("abcd"), n=rng.randint(-2, 3))
        | {"cargo": rng.sample(["oil", "ore"], rng.randint(0, 2))}
        for t in range(60)
    ]
    whole = outcome(kind, [records])
    assert whole[1]["out"] > 10
    assert outcome(kind, [[record] for record in records]) == whole
    assert outcome(kind, [records[start : start + 7] for start in range(0, 60, 7)], restarts=True) == whole


def test_empty_and_all_null_batches_pass(kind):
    _, counts = outcome(kind, [[], [dict.fromkeys(LISTED.fields)] * 3, []], definition=LISTED.copy(time=None))
    assert (counts["in"], counts["rejected"]) == (3, 3 if kind == "geofence" else 0)
