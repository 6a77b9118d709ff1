"""The number of workers follows the load."""

import time

import pytest

import geostreamz as gs
from geostreamz.cluster import scaling
from geostreamz.cluster.scaling import LoadSample, Scaler
from tests.scenes import FIX, fix, until


def simulate(demand, seconds, start_up=6, **options):
    """Return (second, workers) for each decision, and the backlog at the end. `demand` is in workers, by the second."""
    scaler, decisions = Scaler(gs.Cluster(**{"workers": "1:20", "calm": "30s", **options})), []
    wanted = present = 1
    busy = backlog = 0.0
    for now in (step / 4 for step in range(seconds * 4)):
        if wanted < present or (decisions and now >= decisions[-1][0] + start_up):
            present = wanted
        done = min(backlog + demand(now) / 4, present / 4)
        busy, backlog = busy + done, backlog + demand(now) / 4 - done
        if decision := scaler.judge(LoadSample(now, busy, backlog), wanted, present):
            decisions.append((now, wanted := decision[0]))
    return decisions, backlog


def test_a_fivefold_rise_is_met_and_then_its_workers_are_released():
    def demand(now):
        return 3.5 if 20 <= now < 120 else 0.5

    decisions, backlog = simulate(demand, 50)
    assert backlog < 1
    assert 4 <= decisions[-1][1] <= 7
    decisions, _ = simulate(demand, 200)
    assert decisions[-1][1] == 1
    assert decisions[-1][0] >= 150


def test_a_load_that_wavers_causes_no_swinging():
    decisions, _ = simulate(lambda now: 3 + (0.6 if now % 20 < 10 else -0.6), 600)
    assert [decision for decision in decisions if decision[0] > 90] == []


def test_rows_that_workers_have_been_sent_are_demand_too():
    scaler = Scaler(gs.Cluster("1:20"))
    assert scaler.judge(LoadSample(0, 0, 0), 1, 1) is None
    assert scaler.judge(LoadSample(1, busy=1, backlog=1.5, in_flight=1), 1, 1)[0] == 5  # for 3.5, at 75% each


def test_the_ceiling_holds():
    assert [count for _, count in simulate(lambda now: 50, 100, workers="1:4")[0]] == [4]


def test_once_scales_up_one_time_until_it_has_scaled_down():
    def demand(now):
        return 2 if now < 30 else 4 if now < 50 else 0.1 if now < 150 else 4

    counts = [count for _, count in simulate(demand, 200, policy="once")[0]]
    assert len(counts) == 3
    assert counts[0] < 4
    assert counts[1] == 1 < counts[2]


def test_a_slow_first_call_is_not_taken_for_load(client, service, pools):
    def load_once(row, loaded=[]):  # noqa: B006 - each worker has its own
        time.sleep(0 if loaded else 1.5)
        loaded.append(row)

    flow = service.input(gs.inputs.Push(), FIX, name="feed").apply(load_once, adds={}, per="record")
    flow.motion().output(gs.outputs.Memory(last=1))
    service.start(cluster=gs.Cluster(2, dask=client))
    for track in "abcdefgh":
        service.push("feed", fix(0, id=track))
        service.flush()
    assert 0 < pools[-1].busy_seconds < 1.5


@pytest.mark.server
def test_workers_are_started_and_released(service, pools, monkeypatch):
    monkeypatch.setattr(scaling, "WINDOW_SECONDS", 1.0)
    flow = service.input(gs.inputs.Push(), FIX, name="feed")
    flow = flow.apply(lambda row: time.sleep(0.05), adds={}, per="record").motion()
    rows = flow.output(gs.outputs.Memory(last=10_000))
    # The calm outlasts the rows that are queued when the second worker comes. They would call for it again.
    service.start(cluster=gs.Cluster("1:2", calm="6s"))
    (first,), sent = service.workers(), [0]

    def keep_busy():
        if service.stats()["queued"].sum() < 60:
            service.push("feed", [fix(n, id=str(n % 9), n=n) for n in range(sent[0], sent[0] + 20)])
            sent[0] += 20
        return len(service.workers()) == 2

    until(keep_busy, 90)
    until(lambda: service.workers() == [first], 60)
    until(lambda: pools[-1].alive == {first})
    service.flush()
    assert rows.to_pandas()["n"].tolist() == list(range(sent[0]))
    assert rows.to_pandas()["speed_mps"].isna().sum() == 9
    changes = service.scaling()
    assert changes[["before", "after"]].to_numpy().tolist() == [[0, 1], [1, 2], [2, 1]]
    assert "s behind, and no more are allowed" in changes["reason"][1]
    assert f"cluster: from 2 to 1 workers, because {changes['reason'][2]}" in service.notices()


@pytest.mark.parametrize("value", [0, "3:2", "1:100000", 1.5, object()])
def test_a_cluster_that_makes_no_sense_is_refused(service, value):
    with pytest.raises(gs.Error, match="should be a number from 1|a cluster is a number"):
        service.start(cluster=value)
