"""Worker count, a lost worker and scaling never change the rows that come out."""

import numpy as np
import pandas as pd
import pytest

import geostreamz as gs
from geostreamz.cluster import scaling, stateless_task
from tests.cluster.clusters import assert_same, harbour, kill, outcome
from tests.scenes import real_week, until
from tests.steps.examples import EXAMPLES
from tests.steps.test_every_step import LISTED, records_for


@pytest.fixture(scope="module", params=["sample", "real week"])
def ships(request):
    """Events, fences, and what a run in this process gives."""
    if request.param == "sample":
        ais = pd.read_csv(gs.sample.AIS, dtype={"MMSI": str})
        times = pd.to_datetime(ais["BaseDateTime"], utc=True)
        events = pd.DataFrame({"id": ais["MMSI"], "t": times, "x": ais["LON"], "y": ais["LAT"], "n": ais.index})
    else:
        events = real_week(request.getfixturevalue("real_data"))
    fences = gs.Geofences.read(gs.sample.ZONES)
    service, outputs = harbour("in process", events, fences)
    service.run()
    return events, fences, outcome(service, outputs)


@pytest.mark.parametrize("workers", [1, 2, 3])
@pytest.mark.sweep(5)
def test_any_number_of_workers(client, ships, workers):
    events, fences, expected = ships
    service, outputs = harbour("on workers", events, fences)
    service.run(cluster=gs.Cluster(workers, dask=client))
    assert_same(outcome(service, outputs), expected)
    assert service.scaling()["after"].tolist() == [workers]


def run_with_stops(ships, cluster, actions):
    """Replay slowly, and do each action while the next share of the events is on its way."""
    events, fences, expected = ships
    span = (events["t"].max() - events["t"].min()).total_seconds()
    service, outputs = harbour("disturbed", gs.inputs.Frame(events, speed=span / 4), fences)
    service.start(cluster=cluster)
    for share, action in zip(np.linspace(0.2, 0.6, len(actions)), actions, strict=True):
        until(lambda share=share: service.stats().loc["ships", "in"] >= share * len(events))
        service.set_speed(span / 400)
        action(service)
        assert service.stats().loc["ships", "in"] < len(events)
        service.set_speed(span / 4)
    assert service.wait(120)
    assert_same(outcome(service, outputs), expected)
    return service.scaling()


@pytest.mark.sweep(2)
def test_a_worker_that_is_killed(client, ships):
    def lose_one(service):
        kill(client, worker := service.workers()[0])
        until(lambda: worker not in service.workers())

    assert "was lost" in run_with_stops(ships, client, [lose_one])["reason"].iloc[-1]


@pytest.mark.sweep(2)
def test_scaling_up_and_down(client, ships, monkeypatch):
    decisions = []
    monkeypatch.setattr(scaling.Scaler, "judge", lambda *_: decisions.pop() if decisions else None)

    def scale_to(count):
        def scale(service):
            decisions.append((count, "the test says so."))
            until(lambda: len(service.workers()) == count)

        return scale

    changes = run_with_stops(ships, gs.Cluster("1:3", dask=client), [scale_to(3), scale_to(2), scale_to(1)])
    assert changes["after"].tolist() == [1, 3, 2, 1]


def test_late_rows(client):
    def run(cluster):
        service = gs.Service("late rows", batch_rows=25)
        events = service.input(gs.inputs.Frame(pd.DataFrame(records_for(EXAMPLES[0]))), LISTED)
        # A replay is in the order of time, so the rows are made late on the way.
        uneven = events.calculate({"t": "from_epoch(epoch(t) - n * 9)"})
        flows = {"motion": uneven.motion(), "throttle": uneven.throttle("2s")}
        flows["join"] = events.join(uneven.select(["id", "t"]), prefix="other_")
        outputs = {name: flow["late"].output(gs.outputs.Memory(), name=f"late_{name}") for name, flow in flows.items()}
        service.run(cluster=cluster)
        return outcome(service, outputs)

    assert_same(run(gs.Cluster(3, dask=client)), run(None))


def test_every_step(client, monkeypatch):
    for limit in ("ROUND_TRIP_SECONDS", "ROUND_TRIP_SECONDS_OF_A_ROW"):  # so that no step stays on the driver
        monkeypatch.setattr(stateless_task, limit, 0)

    def run(cluster):
        service, outputs = gs.Service("every step", batch_rows=25), {}
        events = service.input(gs.inputs.Frame(pd.DataFrame(records_for(EXAMPLES[0]))), LISTED)
        # Rows of different tracks that share a place, and rows that timers made, must keep their order too.
        twice = events.merge(events.calculate({"other": "id + 'x'"}).map_fields({"id": "other"}, to=LISTED))
        for number, step in enumerate(EXAMPLES):
            needed = [port for port in step.input_ports[1:] if port not in step.optional_ports]
            flow = twice.step(step, name=f"{step.type}{number}", **{port: twice.filter("n > 0") for port in needed})
            outputs[f"out{number}"] = flow.output(gs.outputs.Memory(), name=f"out{number}")
        service.run(cluster=cluster)
        return outcome(service, outputs)

    assert_same(run(client), run(None))
