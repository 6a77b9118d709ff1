import random

import pandas as pd
import pytest

import geostreamz as gs
from tests.scenes import FIX, at, counts, fix, real_week, result, seconds, stored

STATUS = gs.Definition("status", fields={"ship": "long", "since": "date", "state": "string"}, track_id="ship")
STATUS = STATUS.copy(time="since")


def status(t, ship, state):
    return {"ship": ship, "since": at(t), "state": state}


def harness(**options):
    right = gs.testing.source(STATUS, "right")
    return gs.testing.Harness(gs.testing.source(FIX, "left").join(right, name="join", **options))


def test_either_side_gives_a_row_once_both_are_there():
    run = harness()
    run.feed(fix(0, id="007", n=1), to="left")
    run.feed([status(1, 7, "moored"), status(1, 8, "other")], to="right")
    run.feed([fix(2, id="007", n=2), fix(2, id="x")], to="left")
    run.feed([status(3, 7, "under way"), status(2, 7, "late"), status(3, None, "nameless")], to="right")
    rows = run.rows()
    assert rows[["n", "state"]].to_numpy().tolist() == [[1, "moored"], [2, "moored"], [2, "under way"]]
    assert rows.columns.tolist() == [*FIX.fields, "since", "state"]
    assert run.stats().loc["join", ["in", "late", "rejected", "unmatched"]].tolist() == [8, 1, 1, 2]


def test_tracks_that_share_a_key_lose_no_event_to_each_other():
    run = harness(key="n", trigger="left")
    run.feed(status(0, 1, "fog"), to="right")
    run.feed([fix(9, id="a", n=1), fix(8, id="b", n=1), fix(9, id="c", n=2)], to="left")
    assert run.rows()["id"].tolist() == ["a", "b"]
    assert counts(run, "join") == [4, 3, 1, 0, 0, 2]


@pytest.mark.parametrize(
    ("options", "words"),
    [({}, "overwrite.*'t'.*prefix"), ({"key": "di"}, "key: .*'di'"), ({"fields": "m", "prefix": "_"}, "fields: .*'m'")],
)
def test_mistakes(options, words):
    with pytest.raises(gs.Error, match=words):
        gs.testing.source(FIX).join(gs.testing.source(FIX), **options)


def slow_join(events, *, trigger="either", keep_unmatched=False, max_age=1e9, expire_after=1e9):
    """`events` are (side, key, time, number), in order. Returns the numbers of each pair."""
    held, rows, clock = {}, [], -1e18
    for side, key, time, number in events:
        clock = max(clock, time)
        if key not in held or held[key]["heard"] + expire_after < clock:
            held[key] = {}
        held[key]["heard"] = clock
        in_time = time >= held[key].get(side, (time,))[0]
        if in_time:
            held[key][side] = time, number
        left, right = (time, number) if side == "left" else held[key].get("left"), held[key].get("right")
        matched = left and right and abs(left[0] - right[0]) <= max_age
        if matched and (side == "left" or (in_time and trigger == "either")):
            rows.append([left[1], right[1]])
        elif side == "left" and keep_unmatched:
            rows.append([number, -1])
    return rows


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_against_a_slow_version(seed):
    rng = random.Random(seed)
    options = {"trigger": "left", "keep_unmatched": True, "max_age": 9, "expire_after": 12}
    options = {name: value for name, value in options.items() if rng.random() < 0.5}
    events = [(rng.choice(["left", "right"]), rng.choice("abcde"), n - rng.choice([0, 0, 8]), n) for n in range(200)]
    both = gs.testing.source(FIX)
    run = gs.testing.Harness(both.filter("x == 0").join(both.filter("x == 1"), prefix="r_", **options))
    for start in range(0, 200, size := rng.choice([1, 30, 200])):
        run.feed([fix(t, float(side == "right"), key, n=n) for side, key, t, n in events[start : start + size]])
        if rng.random() < 0.3:
            run.restart()
    assert run.rows()[["n", "r_n"]].fillna(-1).to_numpy().tolist() == slow_join(events, **options)


def test_two_real_files_join_in_time_order(service, real_data):
    ships = real_week(real_data)
    left, right = ships[ships["n"] % 5 > 0], ships[ships["n"] % 5 == 0]
    rows = result(
        stored(service, left, name="left").join(stored(service, right, name="right"), prefix="r_", max_age="1h")
    )
    ordered = pd.concat([left.assign(side="left"), right.assign(side="right")]).sort_values("t", kind="stable")
    events = zip(ordered["side"], ordered["id"], seconds(ordered["t"]), ordered["n"], strict=True)
    assert len(rows) > 100_000
    assert rows[["n", "r_n"]].to_numpy().tolist() == slow_join(events, max_age=3600)


@pytest.mark.slow
def test_several_fields_match_as_in_pandas(service, real_data):
    ships = real_week(real_data)[:30_000].assign(part=lambda frame: frame["n"] % 7)
    others = ships[::5].rename(columns={"part": "code"}).assign(code=lambda frame: "00" + frame["code"].astype(str))
    right = stored(service, others, FIX.with_fields({"code": "string"}), name="right")
    left = stored(service, ships, FIX.with_fields({"part": "long"}), name="left")
    options = {"key": ["id", "part"], "right_key": ["id", "code"], "fields": "t", "prefix": "right_", "trigger": "left"}
    rows = result(left.join(right, **options))
    expected = pd.merge_asof(
        ships,
        ships[::5].assign(right_t=ships["t"])[["id", "part", "t", "right_t"]],
        on="t",
        by=["id", "part"],
        allow_exact_matches=False,
    )
    columns = ["n", "right_t"]
    assert rows[columns].to_numpy().tolist() == expected.dropna()[columns].to_numpy().tolist()
