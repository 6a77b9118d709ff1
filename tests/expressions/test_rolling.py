"""Values over a track's recent events, against slow and obvious versions."""

import math
import random
import statistics

import pandas as pd
import pytest

import geostreamz as gs
from tests.scenes import FIX, fix, real_week, result, seconds, stored
from tests.steps.fences.test_limits import fed

SLOW = {"sum": math.fsum, "mean": statistics.fmean, "min": min, "max": max, "count": len}


def slow(name, earlier, over):
    """`earlier` has the second and the value of each event of a key, the newest last."""
    now, value = earlier[-1]
    if isinstance(over, str):
        since = now - int(over.strip("s"))
        earlier = [pair for pair in earlier if pair[0] > since or (name == "change" and pair[0] == since)]
    values = [value for _, value in (earlier[-over:] if isinstance(over, int) else earlier) if value is not None]
    if name == "change":
        return None if value is None else value - values[0]
    return SLOW[name](values) if values or name == "count" else None


@pytest.mark.parametrize("seed", range(4))
def test_rolling_and_running_values_by_any_key_at_any_split(seed):
    rng, now, records, key = random.Random(seed), 0, [], ["id", "n"][seed % 2]
    for _ in range(200):
        now += rng.choice([0, 1, 2, 9])
        records.append(fix(now, rng.choice([None, 0.1, 3, rng.uniform(-9, 9)]), rng.choice("abc"), n=rng.randrange(3)))
    cases = [(name, over) for name in (*SLOW, "change") for over in ("10s", "60s", 1, 4)] + [
        (name, None) for name in SLOW
    ]
    texts = [f"running_{name}(x)" if over is None else f"rolling_{name}(x, {over!r})" for name, over in cases]
    flow = gs.testing.source(FIX).calculate({text: text for text in [*texts, "previous(x, 3)"]}, key=key)
    rows, past = fed(flow, records, rng), {}
    pd.testing.assert_frame_equal(rows, fed(flow, records, rng), check_exact=True)
    for record, row in zip(records, rows.astype(object).where(rows.notna(), None).to_dict("records"), strict=True):
        (earlier := past.setdefault(record[key], [])).append((seconds([record["t"]])[0], record["x"]))
        assert [row[text] for text in texts] == pytest.approx([slow(name, earlier, over) for name, over in cases])
        assert row["previous(x, 3)"] == (earlier[-4][1] if len(earlier) > 3 else None)


def values(text, records, **options):
    run = gs.testing.Harness(gs.testing.source(FIX.with_fields({"v": "double"})).calculate({"r": text}, **options))
    run.feed(records)
    return run.rows()["r"].tolist()


def test_a_value_that_has_gone_leaves_no_trace():
    records = [fix(t) | {"v": v} for t, v in enumerate([0.1, 1e18, 0.3, 0, 0])]
    assert values("rolling_sum(v, 2)", records)[-2:] == [0.3, 0]


def test_late_events_are_set_aside_along_a_track_and_counted_under_another_key():
    records = [fix(10, n=1), fix(5, n=1), fix(8, id="b", n=1)]
    assert values("running_sum(n)", records) == [1, 1]
    assert values("rolling_sum(n, '1min')", records, key="y") == [1, 2, 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rolling_mean(x, 'soon')", "not a length of time"),
        ("rolling_mean(x, '1 month')", "no fixed length"),
        ("rolling_mean(x, 0)", "1 to 1,000,000 events"),
        ("rolling_mean(x, n)", "Write out '10min'"),
        ("rolling_sum(id, 3)", "Text needs float"),
        ("previous(x, 101)", "1 to 100 events back"),
    ],
)
def test_mistakes_are_refused(text, message):
    with pytest.raises(gs.Error, match=message):
        values(text, [])


@pytest.mark.slow
def test_a_real_week_equals_pandas(service, real_data):
    ships = real_week(real_data)
    texts = {"mean": "rolling_mean(y, '10min')", "top": "rolling_max(y, 20)", "total": "running_sum(y)"}
    rows = result(stored(service, ships).calculate(texts)).sort_values(["id", "n"])
    tracks = rows.groupby("id")
    assert rows["mean"].to_numpy() == pytest.approx(tracks.rolling("10min", on="t")["y"].mean().to_numpy(), rel=1e-12)
    assert rows["top"].tolist() == tracks["y"].rolling(20, min_periods=1).max().tolist()
    assert rows["total"].to_numpy() == pytest.approx(tracks["y"].cumsum().to_numpy(), rel=1e-12)
