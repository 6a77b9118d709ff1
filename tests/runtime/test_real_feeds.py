"""Every step with state, on default settings, under random delays, bursts, repeats, edits, stops and crashes."""

import contextlib
import json
import random
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

import geostreamz as gs
from geostreamz.runtime.sources import arrivals
from tests.scenes import FIX, boxes, fix
from tests.steps.examples import EXAMPLES
from tests.steps.examples.movement import LINES, NETWORK

# For each step, what makes it from a flow and a setting that an edit may change.
STEPS = {
    "geofence": lambda flow, k, **named: flow.geofence(boxes(A=0, B=0.5), exit_hold=k or None, dwell="1min", **named),
    "incident": lambda flow, k, **named: flow.incident(f"x < {1 + k}", **named),
    "proximity": lambda flow, k, **named: flow.proximity(500 + k, **named),
    "idle": lambda flow, k, **named: flow.idle(after=5 + k, **named),
    "track_gap": lambda flow, k, **named: flow.track_gap(600 + k, **named),
    "motion": lambda flow, k, **named: flow.motion(expire_after=86_400 + k, **named),
    "clean_tracks": lambda flow, k, **named: flow.clean_tracks(max_speed=f"{9_000 + k}kn", **named),
    "deduplicate": lambda flow, k, **named: flow.deduplicate(within=600 + k, **named),
    "throttle": lambda flow, k, **named: flow.throttle(10 + k, **named),
    "join": lambda flow, k, **named: flow.join(flow.filter("n % 3 == 0"), prefix="other_", max_age=99 + k, **named),
    "calculate": lambda flow, k, **named: flow.calculate({"before": f"previous(n) + {k}"}, **named),
    "trips": lambda flow, k, **named: flow.trips(stop_after=20 + k, **named),
    "snap": lambda flow, k, **named: flow.snap(NETWORK, max_delay=20 + k, **named),
    "coverage": lambda flow, k, **named: flow.snap(NETWORK)["edges"].coverage(NETWORK, min_share=k / 9, **named),
    "along": lambda flow, k, **named: flow.along(LINES, key="id", within=100 + k, **named),
    "eta": lambda flow, k, **named: flow.eta(boxes(A=0, B=0.5), gap=600 + k, **named),
    "reorder": lambda flow, k, **named: flow.reorder(**named),
    "window": lambda flow, k, **named: flow.window("20s", key="id", stats={"total": "sum(n)"}, **named),
}
# The field that names a pair, and those that say that it opens or closes.
PAIRS = {
    "geofence": ("visit_id", "transition", "enter", "exit"),
    "incident": ("id", "status", "Started", "Ended"),
    "proximity": ("meeting_id", "transition", "meet", "part"),
}
# A stop has these give what they hold back, which an edit does not.
BY_THE_CLOCK = ["reorder", "window", "snap", "coverage"]


def test_every_step_with_state_is_driven():
    def has_state(step):
        source = gs.testing.source(FIX.with_fields({"cargo": {"type": "string", "many": True}}))
        others = {port: source for port in step.input_ports[1:] if port not in step.optional_ports}
        return "late" in source.step(step, **others).ports

    assert {step.type for step in EXAMPLES if has_state(step)} <= {*STEPS, "filter", "choice"}


def script(seed):
    """Return what happens: messages of (second, ship, x) records, the passing of time, and edits."""
    rng, second, sent, actions = random.Random(seed), 0, [], []
    for _ in range(45):
        second += (passed := rng.choice([1.013, 5.07, 20.3]))
        records = []
        for ship in rng.choices(["a", "b", "c", "fast"], k=rng.choice([1, 1, 1, 15])):
            delay = rng.choice([0.01] * 3 + [rng.uniform(0, 40), rng.uniform(0, 500)] + [-300] * (ship == "fast"))
            records.append((second - delay, ship, rng.choice([0.2, 0.2, 0.7, 1.2, 9])))
        records = [(*each, len(sent) + number) for number, each in enumerate(records)]
        sent += records
        actions.append((passed, rng.sample(sent, 1) * rng.choice([0, 0, 1]) + records))
        if rng.random() < 0.1:
            actions.append({kind: (rng.choice([0, 0, 1]), rng.choice([None, "1", "2"])) for kind in STEPS})
    late = (second - 10**6, "a", 0.2, -1)
    return [*actions, (1, [late]), dict.fromkeys(STEPS, (2, None))]  # the last edit closes all that is open


def play(seed, way, monkeypatch):
    """Return the events that were sent, and the rows of each file. `way` is how the edits are made."""
    rng, ahead, sent = random.Random(seed), [0], []
    # The clock moves only when the script says so.
    monkeypatch.setattr(arrivals, "wall_clock", lambda: int((fix(0)["t"].timestamp() + ahead[0]) * 1e6))
    monkeypatch.setattr(arrivals, "time", SimpleNamespace(monotonic_ns=lambda: 0))

    def start(settings):
        service = gs.Service(f"real feed {seed} {way}")
        feed = service.input(gs.inputs.Push(), FIX, name="feed")
        for kind, (setting, name) in settings.items():
            flow = STEPS[kind](feed, setting, name=name and f"{kind} {name}")
            flow.output(gs.outputs.File(f"{kind}.jsonl"), name=f"{kind} rows")
            flow["late"].output(gs.outputs.File(f"{kind}-late.jsonl"), name=f"{kind} late")
        service.start()
        return service

    Path(way).mkdir()
    with contextlib.chdir(way):
        service = start(dict.fromkeys(STEPS, (0, None)))
        try:
            for action in script(seed):
                if isinstance(action, dict):
                    if way == "restart":
                        service.stop(drain=rng.random() < 0.5)
                    service = start(action)
                    continue
                ahead[0] += action[0]
                records = [fix(round(second, 3), x, ship, n=n) for second, ship, x, n in action[1]]
                service.push("feed", records)
                sent += records
        finally:
            service.stop()
        assert (service.status, service.rejects()["reason"].tolist()) == ("stopped", [])
        files = {
            path.stem: pd.DataFrame(map(json.loads, path.read_text().splitlines())) for path in Path().glob("*.jsonl")
        }
    return pd.DataFrame(sent), files, service.stats()


def comparable(kind, rows):
    """Leave out what comes from the clock, which differs by microseconds from one play to the next.

    That is the time of a timer or a reset, and what stands in for the time of a fix that is stamped ahead.
    """
    ships = rows.columns.intersection(["id", "trackId", "other_id"])
    timed = ["t", "timestamp", "duration", "description", "visit_seconds", "meeting_seconds", "other_age_seconds"]
    rows = rows[~rows[ships].eq("fast").any(axis=1)].reset_index(drop=True)
    return rows.drop(columns=timed if kind in (*PAIRS, "idle", "track_gap") else [], errors="ignore")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.usefixtures("folder")
@pytest.mark.sweep(3)
def test_nothing_is_lost_and_an_edit_is_the_same_live_and_across_a_restart(seed, monkeypatch):
    plays = {way: play(seed, way, monkeypatch) for way in ("live", "restart")}
    for sent, files, stats in plays.values():
        assert stats.loc["feed", "out"] == len(sent)
        for kind in ("motion", "calculate", "reorder", "snap", "along"):  # these give a row for each event
            given = [*files[kind]["n"], *files[f"{kind}-late"]["n"]]
            assert Counter(given) == Counter(sent["n"]), kind

        assert files["window-late"]["n"].tolist() == [-1]
        in_time = sent[sent["n"] >= 0]
        expected = in_time.groupby([in_time["t"].dt.floor("20s"), "id"])["n"].agg(["size", "sum"])
        windows = files["window"].assign(start=lambda rows: pd.to_datetime(rows["window_start"], utc=True))
        assert windows["revision"].tolist() == windows.groupby(["start", "id"]).cumcount().tolist()
        assert windows["revision"].max() > 0
        last = windows.groupby(["start", "id"])[["count", "total"]].last()
        assert (last.index.tolist(), last.to_numpy().tolist()) == (
            expected.index.tolist(),
            expected.to_numpy().tolist(),
        )

        for kind, (pair, field, opens, closes) in PAIRS.items():
            rows = files[kind][files[kind][field].isin([opens, closes])]
            assert len(rows) > 5, kind
            # A fix that is repeated after a reset begins a second visit with the same id.
            for story in rows.groupby(pair)[field].agg(list):
                assert story == [opens, closes] * max(len(story) // 2, 1), kind

    for name, rows in plays["live"][1].items():
        if (kind := name.removesuffix("-late")) not in BY_THE_CLOCK:
            expected, found = (comparable(name, each) for each in (rows, plays["restart"][1][name]))
            pd.testing.assert_frame_equal(found, expected, obj=kind)
