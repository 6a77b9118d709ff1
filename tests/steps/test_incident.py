import random
import uuid

import pandas as pd
import pytest

import geostreamz as gs
from geostreamz.steps.incident.rows import INCIDENT
from tests.scenes import FIX, OUTSIDE, at, boxes, fix, live, result, seconds, until


def harness(*open, definition=FIX, **options):
    return gs.testing.Harness(gs.testing.source(definition).incident(*open, name="step", **options))


def story(rows):
    return list(zip(seconds(rows["timestamp"]), rows["trackId"], rows["status"], rows["duration"] / 1000, strict=True))


def slow(events, *, open_hold=0, close_hold=0, expire_after=1e9):
    """Take (second, key, open, close) one at a time, and return what `story` does."""
    told, keys, clock = [], {}, float("-inf")
    for t, key, opens, closes in events:
        if t > clock:
            clock = t
            for due, name in sorted((values["due"], name) for name, values in keys.items() if values["due"] < clock):
                if (start := keys.pop(name)["start"]) is not None:
                    told.append((due, name, "Ended", due - start))
        state = keys.setdefault(key, {"newest": t, "start": None, "open": None, "close": None})
        state["due"] = clock + expire_after
        if t < state["newest"]:
            continue
        state["newest"] = t
        if opens or closes:
            opens, closes = bool(opens), not opens
        for name, true in (("open", opens), ("close", closes)):
            if true is not None and not (true and state[name] is not None):
                state[name] = t if true else None
        if state["start"] is None:
            if opens and t - state["open"] >= open_hold:
                state["start"] = state["open"]
                told.append((t, key, "Started", t - state["start"]))
        elif closes and t - state["close"] >= close_hold:
            told.append((t, key, "Ended", t - state["start"]))
            state["start"] = None
        else:
            told.append((t, key, "Ongoing", t - state["start"]))
    return told


def test_speeding_starts_goes_on_and_ends_with_one_id_and_the_depot():
    run = harness("n > 80", definition=FIX.with_fields({"depot": "string"}), label="speeding", severity="urgent")
    run.feed([fix(10 * t, n=n) | {"depot": "N"} for t, n in enumerate([60, 90, 95, 70, 60])])
    rows = run.rows()
    assert story(rows) == [(10, "a", "Started", 0), (20, "a", "Ongoing", 10), (30, "a", "Ended", 20)]
    assert rows["depot"].tolist() == ["N"] * 3
    assert [uuid.UUID(incident_id).version for incident_id in set(rows["id"])] == [8]
    assert rows.iloc[2][
        ["name", "type", "alertType", "openCondition", "closeCondition", "definitionName"]
    ].tolist() == ["speeding", "Cumulative", "Urgent", "n > 80", "not (n > 80)", "fix"]
    assert rows["description"][2] == "Ended after 20 s, since 2024-01-01T00:00:10Z."
    assert run.stats().loc["step", ["accepted", "filtered"]].tolist() == [3, 2]


def test_the_definition_is_the_built_in_one_and_then_the_source_fields():
    source = gs.testing.source(FIX.with_fields({"status": "long", "source_id": "string"}))
    definition = source.incident("status > 0").definition
    assert list(definition.fields) == [
        *INCIDENT.fields,
        "source_source_id",
        "t",
        "x",
        "y",
        "n",
        "source_status",
        "source_id",
    ]
    assert definition.role_fields == ("trackId", "timestamp", "geometry")
    shaped = gs.Definition(fields={"id": "long", "geometry": "geometry"}, track_id="id", geometry="geometry")
    assert gs.testing.source(shaped).incident("id > 0", keep_source=False).definition.holds_same_as(INCIDENT)


def test_a_null_condition_neither_starts_nor_ends():
    run = harness("n > 0")
    run.feed([fix(t, n=n) for t, n in enumerate([None, 1, None, 0])])
    assert run.rows()["status"].tolist() == ["Started", "Ongoing", "Ended"]


def test_a_visit_to_touching_fences_is_one_incident():
    run = harness("enter()", close="exit()", fences=boxes(H=0, J=1), ongoing=False)
    run.feed([fix(t, x) for t, x in enumerate([OUTSIDE, 0.5, 0.6, None, 1.5, OUTSIDE, 0.5])])
    assert story(run.rows()) == [(1, "a", "Started", 0), (5, "a", "Ended", 4), (6, "a", "Started", 0)]


@pytest.mark.parametrize("options", [{"open": "n == 0"}, {"open": "enter()", "close": "exit()", "fences": boxes(H=0)}])
def test_expiry_ends_an_incident_but_an_outage_and_the_end_of_the_input_do_not(options):
    run = harness(expire_after="60s", **options)
    run.feed([fix(0, id="b"), fix(0), fix(0, OUTSIDE, "c", n=1)])
    run.outage("100s")
    assert story(run.current()) == [(0, "a", "Ongoing", 0), (0, "b", "Ongoing", 0)]
    run.feed(fix(170))
    run.finish()
    rows = run.rows()
    assert story(rows)[2:] == [(160, "a", "Ended", 160), (160, "b", "Ended", 160), (170, "a", "Started", 0)]
    assert rows["description"][2].startswith("Ended by expiry")
    assert rows["geometry"][2].wkt == "POINT (0.5 0.5)"
    assert run.current()["id"].tolist() == [rows["id"][4]]


@pytest.mark.parametrize("condition", ["n > 0", "coalesce(previous(n), n) > 0"])
def test_an_edit_ends_the_open_incidents(service, condition):
    stream, fixes = live(service)
    memory = fixes.incident(condition, name="alarm").output(gs.outputs.Memory(last=10))
    service.start()
    stream.emit(fix(0, n=1))
    until(lambda: len(memory.to_pandas()))
    fixes.incident("n > 5", name="alarm").output(memory)
    service.start()
    until(lambda: len(memory.to_pandas()) == 2)
    rows = memory.to_pandas()
    assert (rows["status"].tolist(), rows["id"].nunique()) == (["Started", "Ended"], 1)


def test_point_in_time_gives_an_ended_incident_for_each_match_even_a_late_one():
    run = harness("n > 0", kind="point_in_time")
    run.feed([fix(5, n=1), fix(5, n=1), fix(6), fix(2, n=1)])
    assert story(run.rows()) == [(5, "a", "Ended", 0), (5, "a", "Ended", 0), (2, "a", "Ended", 0)]
    assert run.rows()["id"].nunique() == 3


def test_two_rules_give_different_ids():
    runs = [harness("n > 0"), harness("n > 1")]
    for run in runs:
        run.feed(fix(0, n=2))
    assert runs[0].rows()["id"].item() != runs[1].rows()["id"].item()


def test_keys_of_several_fields_and_rows_that_fail():
    bare = gs.Definition(fields={"site": "string", "pump": "long", "bar": "double"})
    run = harness("1 / bar > 1", key=["site", "pump"], definition=bare)
    readings = [(1, 0.5), (None, 0.5), (2, 0.0), (2, 0.5), (1, 2.0)]
    run.feed([{"site": "N", "pump": pump, "bar": bar} for pump, bar in readings])
    assert run.rows()[["trackId", "status"]].to_numpy().tolist() == [
        ["N/1", "Started"],
        ["N/2", "Started"],
        ["N/1", "Ended"],
    ]
    assert run.rejects()["reason"].tolist() == ["pump: the key is empty.", "division by zero in `1 / bar`."]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(16))
def test_against_a_slow_version_at_any_split(seed):
    rng = random.Random(seed)
    holds = {name: 4 for bit, name in enumerate(["open_hold", "close_hold"]) if seed >> bit & 1}
    close = "x > 1" if seed & 4 else None
    records = [
        fix(
            t // 2 - rng.choice([0, 0, 0, 3]),
            rng.choice([None, 0, 2, 2]),
            rng.choice("abcd"),
            n=rng.choice([None, 0, 0, 1, 1]),
        )
        for t in range(400)
    ]
    events = []
    for record in records:
        opens = None if record["n"] is None else record["n"] > 0
        closes = (None if record["x"] is None else record["x"] > 1) if close else (None if opens is None else not opens)
        events.append(((record["t"] - at(0)).total_seconds(), record["id"], opens, closes))
    whole, split = (harness("n > 0", close=close, expire_after=6, **holds) for _ in range(2))
    whole.feed(records)
    while records:
        size = rng.randint(1, 60)
        split.feed(records[:size])
        records = records[size:]
        split.restart()
    rows = whole.rows()
    assert len(rows) > 10
    assert story(rows) == slow(events, expire_after=6, **holds)
    assert rows.equals(split.rows())
    started, ended = (rows["id"][rows["status"] == status].tolist() for status in ("Started", "Ended"))
    assert sorted(set(started)) == sorted(started) == sorted(ended + whole.current()["id"].tolist())


def test_real_ships(real_data, service):
    path = real_data / "tracks" / "ais_new_york_week.csv.gz"
    ais = gs.Definition.infer(path, track_id="MMSI", time="BaseDateTime", x="LON", y="LAT")
    ships = service.input(gs.inputs.File(path), ais)
    rows = result(ships.incident("LAT > 40.7", close="LAT < 40.69", open_hold="2min", expire_after="1h"))
    table = pd.read_csv(path, dtype={"MMSI": str}).sort_values("BaseDateTime", kind="stable")
    times = (pd.to_datetime(table["BaseDateTime"], utc=True) - at(0)).dt.total_seconds()
    events = zip(times, table["MMSI"], table["LAT"] > 40.7, table["LAT"] < 40.69, strict=True)
    assert (rows["status"] == "Ended").sum() > 500
    assert story(rows) == slow(events, open_hold=120, expire_after=3600)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"open": "n"}, "open: `n` .* is not true or false"),
        ({"close": "nn > 0"}, "close: there is no field 'nn'"),
        ({"key": "idd"}, "key: .*Did you mean 'id'"),
        ({"definition": FIX.copy(track_id=None)}, "has no track id"),
        ({"kind": "point_in_time", "close": "n < 0"}, "ends as it starts"),
        ({"open": "enter()", "fences": boxes(H=0), "open_hold": "5s"}, "cannot hold"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(gs.Error, match=message):
        harness(**{"open": "n > 0", **options})
