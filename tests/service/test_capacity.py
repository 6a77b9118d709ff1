import math
import socket
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import geostreamz as gs
from tests.scenes import FIX, START, boxes, fix, stored

LAYER = "http://127.0.0.1:{}/arcgis/rest/services/ships/FeatureServer/0"
SURGE = {"factor": 10, "lasts": "1min", "every": "10min"}


def fixes(count=6_000, rate=10, surge=1, tracks=50):
    """Random arrivals at a rate, with the middle half of the events coming `surge` times as fast."""
    rng = np.random.default_rng(0)
    gaps = rng.exponential(1 / rate, count)
    gaps[count // 4 : -count // 4] /= surge
    times = START + pd.to_timedelta(np.cumsum(gaps).round(6), unit="s")
    ids = [f"t{n % tracks}" for n in range(count)]
    return pd.DataFrame({"id": ids, "t": times, "x": rng.uniform(0, 2, count), "y": 0.5, "n": np.arange(count)})


def keep(flow, name):
    return flow.output(gs.outputs.Memory(last=10), name=name)


def reasons(plan):
    return plan.unmeasured.groupby("element")["reason"].agg(" ".join).to_dict()


def advised(plan, kind):
    return plan.advice.loc[plan.advice["kind"] == kind, "elements"].tolist()


@pytest.fixture
def listener():
    """A port of our own, at which nobody may knock."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_inputs_and_branches_are_classified_and_routes_counted(service):
    calm = stored(service, fixes(), name="calm")
    wild = service.input(gs.inputs.Push(), FIX, name="wild")
    keep(calm.filter("x < 1").merge(calm.filter("x >= 1")).merge(wild), "both")
    keep(calm.geofence(boxes(H=0), name="visits"), "log")
    calm.motion(name="unread")
    plan = service.plan(sample=fixes(surge=8))
    assert plan.branches.to_numpy().tolist() == [
        ["calm", "both", "pull", False, "even", 2, ""],
        ["calm", "log", "pull", True, "even", 1, "visits"],
        ["wild", "both", "push", False, "uneven", 1, ""],
    ]
    assert plan.routes == 4
    assert plan.inputs[["delivery", "history", "flow", "routes"]].to_numpy().tolist() == [
        ["pull", True, "even", 3],
        ["push", False, "uneven", 1],
    ]
    assert plan.inputs["usual_rate"].tolist() == pytest.approx([10, 10], rel=0.1)
    assert plan.inputs.loc["wild", "peak_rate"] == pytest.approx(80, rel=0.2)
    assert advised(plan, "apart") == [("wild", "calm")]
    assert "unread" not in plan.costs.index


def test_a_branch_can_be_uneven_though_its_input_is_even(service):
    keep(stored(service, fixes(), name="all").filter("3000 < n < 4000"), "some")
    plan = service.plan()
    assert (plan.inputs["flow"].item(), plan.branches["flow"].item()) == ("even", "uneven")


def test_shares_are_those_of_a_run_and_each_step_has_its_place(service):
    events = stored(service, fixes(), name="all")
    keep(events.filter("n % 4 == 0", name="few").geofence(boxes(H=0), name="visits"), "log")
    keep(events.buffer(100).buffer(100, name="wider"), "areas")  # many times dearer than sending its rows
    keep(events.reorder("5s", name="sorted"), "ordered")
    costs, stats = service.plan().costs, service.run()
    assert (costs["share"] * 6_000).drop("ordered").round().to_dict() == stats["in"].drop("ordered").to_dict()
    assert set(costs["basis"]) == {"measured"}
    assert (costs["seconds"] > 0).all()
    assert costs.loc[["visits", "wider", "sorted"], "place"].tolist() == ["by key", "anywhere", "one worker"]


def test_a_function_that_waits_limits_the_rate(service):
    slow = stored(service, fixes(60)).apply(lambda _: time.sleep(0.005), adds={"z": "long"}, per="record", name="slow")
    keep(slow, "out")
    plan = service.plan()
    assert plan.limit == "slow"
    assert plan.rate < 300
    assert "only 60 events" in "".join(reasons(plan).values())


def test_nothing_is_sent_fetched_or_written_and_the_plan_says_what_it_left_out(service, folder, listener):
    events = stored(service, fixes(), name="all", record="kept")
    asked = events.call(f"http://127.0.0.1:{listener}/{{id}}", adds={"owner": "string"}, name="asked")
    asked.output(gs.outputs.Webhook(f"http://127.0.0.1:{listener}/"), name="hook")
    asked.filter("owner == 'me'").output(gs.outputs.File("mine.csv"), name="mine")
    layer = gs.FeatureLayer(LAYER.format(listener), fields={"id": "string", "fleet": "string"})
    for suffix in ("csv.gz", "parquet", "geojson"):
        events.enrich(layer, key="id", name="looked").output(gs.outputs.File(f"out/all.{suffix}"))
    keep(service.input(gs.inputs.Poll(f"http://127.0.0.1:{listener}/"), FIX, name="polled"), "news")
    plan = service.plan()
    assert list(folder.iterdir()) == []
    assert service.status == "new"
    said = reasons(plan)
    assert said.keys() == {"asked", "hook", "mine", "looked", "polled"}
    assert "not run" in said["asked"]
    assert "no sample" in said["polled"]
    assert "No event" in said["mine"]
    assert plan.costs.loc[["asked", "hook", "polled"], "seconds"].isna().all()
    assert "may be less" in repr(plan)


def test_a_given_cost_takes_the_place_of_running_a_step(service):
    calls = []
    events = stored(service, fixes()).apply(calls.append, adds={"z": "long"}, name="mine")
    keep(events.call(function=calls.append, adds={"owner": "string"}, concurrency=20, name="asked"), "out")
    plan = service.plan(costs={"mine": 0.001, "asked": 0.1})
    assert (plan.rate, plan.limit, calls) == (pytest.approx(200), "asked", [])
    assert plan.with_workers(4)["rate"].item() == pytest.approx(800, rel=0.01)


def test_with_no_sample_there_is_no_rate(service):
    keep(service.input(gs.inputs.Tcp(port=5565), FIX).motion(), "out")
    plan = service.plan()
    assert (plan.rate, plan.routes, plan.inputs["flow"].item()) == (None, 1, "unknown")
    assert "no rate is predicted" in repr(plan)
    with pytest.raises(gs.Error, match="no input has a sample"):
        service.plan(surge=SURGE, rate=5)


@pytest.mark.parametrize("kind", ["file", "frame", "records", "recording", "named"])
def test_each_kind_of_sample(service, folder, kind):
    frame, maker = fixes(surge=8), gs.Service("maker")
    frame.to_csv("fixes.csv", index=False)
    keep(stored(maker, frame, record="made"), "out")
    maker.run()
    given = {"file": "fixes.csv", "frame": frame, "records": frame.to_dict("records"), "recording": "made"}
    keep(service.input(gs.inputs.Tcp(port=5565), FIX, name="feed").filter("n < 600"), "out")
    plan = service.plan(sample=given.get(kind, {"feed": gs.inputs.Recording("made")}))
    assert plan.inputs.loc["feed", "flow"] == "uneven"
    assert plan.costs.loc["out", "share"] == pytest.approx(0.1)
    assert plan.costs.loc["feed", "basis"] == "measured"
    assert reasons(plan) == {"feed": "Its transport is not timed, nor is a journal."}


def test_a_live_input_is_sampled_from_its_record_and_sized_as_its_journal_is(service, folder):
    keep(service.input(gs.inputs.Push(record="feed"), FIX, name="feed"), "out")
    assert service.plan().rate is None
    service.start()
    service.push("feed", fixes(20_000))
    service.flush()
    service.stop()
    plan = service.plan()
    assert plan.inputs.loc["feed", "sample"] == "recording feed"
    assert plan.rate > 0
    assert plan.event_bytes * 20_000 == pytest.approx(sum(file.stat().st_size for file in Path("feed").iterdir()), 0.3)


def test_an_endless_generator_gives_its_rate_and_its_surges(service):
    generator = gs.inputs.Generator(fields={"n": "event_number()"}, rate=200, surges=SURGE)
    keep(service.input(generator), "out")
    assert service.plan().inputs[["flow", "usual_rate", "peak_rate"]].to_numpy().tolist() == [["uneven", 200, 2_000]]


def queue(rate, usual, surge=SURGE, lasts=60, every=600):
    """Play one period second by second. Return the most events waiting, the longest wait and those left."""
    came = np.cumsum([usual * (surge["factor"] if second < lasts else 1) for second in range(every)])
    done = [0.0]
    for total in came:
        done.append(min(done[-1] + rate, total))
    waits = np.searchsorted(done[1:], came - 1e-6) - np.arange(every)
    return (came - done[1:]).max(), waits.max(), came[-1] - done[-1]


@pytest.mark.parametrize("usual", [5, 80, 333, 1_250])
def test_the_workers_and_the_disk_for_a_surge_match_a_queue_that_is_played_out(service, usual):
    keep(stored(service, fixes()).apply(print, adds={"z": "long"}, name="slow"), "out")
    plan = service.plan(costs={"slow": 0.01}, surge=gs.inputs.Surges(**SURGE), rate=usual, latency="20s")
    in_time, prompt = plan.surge.to_dict("records")
    for goal in (in_time, prompt):
        most, longest, left = queue(goal["rate"], usual)
        assert left == pytest.approx(0, abs=1e-6)
        assert goal["disk"] == pytest.approx(most * plan.event_bytes, abs=1e-3)
        assert goal["delay"] == pytest.approx(longest, abs=1.1)
    assert prompt["delay"] <= 20
    if usual == 5:
        assert (in_time["workers"], prompt["workers"], prompt["disk"]) == (0, 0, 0)
    else:
        fewer = plan.with_workers(in_time["workers"] - 1, prompt["workers"] - 1)["rate"].tolist()
        assert queue(fewer[0], usual)[2] > 0
        assert queue(fewer[1], usual)[1] > 20


def test_workers_cannot_split_one_busy_key(service):
    keep(stored(service, fixes(tracks=2)).buffer(100).geofence(boxes(H=0), name="visits"), "out")
    plan = service.plan(surge=SURGE, rate=1e8)
    assert plan.surge["workers"].isna().all()
    assert math.isinf(plan.surge["disk"].item())
    assert "No number of workers" in repr(plan)
    most = 2 / plan.costs.loc["visits", "seconds"]
    assert plan.with_workers(1_000)["rate"].item() <= most


def test_only_filters_that_share_no_event_should_be_a_choice(service):
    events = stored(service, fixes())
    for name, where in {"west": "x < 1", "even": "n % 2 == 0", "east": "x > 1.2"}.items():
        keep(events.filter(where, name=name), f"{name}_out")
    assert advised(service.plan(), "choice") == [("west", "east")]


@pytest.mark.parametrize(
    ("where", "exact"),
    [
        ("1 < x <= 1.5 and n != 7", True),
        ("""id in ['t1', "o'b"] or (n < 20 and x > -1)""", True),
        ("(n > 90 or id == 't2') and x is not None", True),
        ("n not in [1, 2] and len(id) == 2", False),
    ],
)
def test_the_advised_query_keeps_the_rows_that_the_filter_keeps(service, listener, where, exact):
    layer = service.input(gs.inputs.FeatureLayer(LAYER.format(listener), where="y > 0"), FIX, name="layer")
    keep(flow := layer.filter(where, name="wanted"), "out")
    (advice,) = service.plan().advice.itertuples()
    assert (advice.kind, advice.elements) == ("query", ("layer", "wanted"))
    database, frame = sqlite3.connect(":memory:"), fixes(100)
    frame.to_sql("rows", database)
    found = {n for (n,) in database.execute(f"SELECT n FROM rows WHERE {advice.text.partition('where to: ')[2]}")}
    database.close()
    kept = set(flow.preview(sample=frame)["n"])
    assert 0 < len(kept) <= len(found) < 100
    assert found == kept if exact else found > kept


def test_no_query_is_advised_that_would_lose_rows(service, listener):
    layer = service.input(gs.inputs.FeatureLayer(LAYER.format(listener)), FIX)
    keep(layer.filter("x > 1 or len(id) == 2"), "out")
    assert advised(service.plan(), "query") == []
    keep(layer.filter("x > 1"), "out")
    assert len(advised(service.plan(), "query")) == 1
    keep(layer, "all")
    assert advised(service.plan(), "query") == []


def test_a_heavy_branch_is_to_be_kept_apart(service):
    events = stored(service, fixes())
    keep(events.filter("x > 1", name="heavy"), "areas")
    keep(events, "alerts")
    assert advised(service.plan(costs={"heavy": 0.01}), "apart") == [("heavy", "alerts")]
    assert advised(service.plan(costs={"heavy": 1e-7}), "apart") == []


def test_inputs_that_a_step_needs_together_are_not_parted(service):
    calm, wild = stored(service, fixes()), stored(service, fixes(surge=8))
    keep(calm.merge(wild).motion(), "out")
    assert advised(service.plan(), "apart") == []


def test_users_text_stays_text(service):
    def fail(_):
        raise ValueError("<script>\x1b[2J")

    keep(stored(service, [fix(0)]).apply(fail, adds={"z": "long"}), "out")
    plan = service.plan()
    assert "<script>\\x1b[2J" in repr(plan)
    assert "&lt;script&gt;" in plan._repr_html_()
    assert "<script>" not in plan._repr_html_()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample": {"fead": []}}, "Did you mean 'feed'"),
        ({"sample": []}, "it has no records"),
        ({"sample": 5}, "not a int"),
        ({"sample": "missing.csv"}, "missing.csv"),
        ({"sample": [fix(0) | {"x": "far"}]}, "every record was rejected"),
        ({"sample": [fix(0)], "surge": SURGE}, "Give that as rate"),
        ({"latency": "5s"}, "Give surge too"),
        ({"surge": SURGE | {"lasts": "1h"}}, "shorter than"),
        ({"costs": {"ou": 1}}, "Did you mean 'out'"),
        ({"costs": {"out": -1}}, "costs"),
    ],
)
def test_mistakes_are_named(service, options, message):
    keep(service.input(gs.inputs.Push(), FIX, name="feed"), "out")
    with pytest.raises(gs.Error, match=message):
        service.plan(**options)


@pytest.mark.slow
def test_the_command(service, folder):
    fixes().to_csv("fixes.csv", index=False)
    feed = service.input(gs.inputs.Tcp(port=5565), FIX, name="feed")
    feed.call("http://127.0.0.1:9/{id}", adds={"owner": "string"}, name="asked").output(gs.outputs.File("out.csv"))
    service.save("service.yaml")
    before, command = set(folder.iterdir()), [sys.executable, "-m", "geostreamz", "plan", "service.yaml"]
    options = (
        "--sample feed=fixes.csv --cost asked=500ms --surge 10 --lasts 1min --every 10min --rate 250 --latency 20s"
    )
    done = subprocess.run([*command, *options.split()], capture_output=True, text=True, timeout=120, check=True)
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert lines[1].startswith("About 200 events a second")
    assert any(line.startswith("before the next surge 480 3 600") for line in lines)
    assert any(line.startswith("within 20s 1,900 10 2,000") for line in lines)
    assert set(folder.iterdir()) == before
    done = subprocess.run([*command, "--surge", "10"], capture_output=True, text=True, timeout=120)
    assert (done.returncode, "go together" in done.stderr) == (1, True)
