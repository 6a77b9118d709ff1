"""Worker count, a lost worker and scaling never change the rows that come out."""

import gc

import pandas as pd
import pytest

import geostreamz as gs
from geostreamz.connectors.history import history
from tests.cluster.clusters import as_archive, assert_same, harbour, kill, local_cluster, outcome, scale_to, scaler
from tests.scenes import FIX, boxes, fix, real_week, until
from tests.steps.examples import EXAMPLES
from tests.steps.test_every_step import LISTED, records_for

SOURCES = ["frame", "archive", "unsorted archive", "history"]


@pytest.fixture(scope="module", params=["sample", "real week"])
def events(request):
    if request.param == "real week":
        return real_week(request.getfixturevalue("real_data"))
    ais = pd.read_csv(gs.sample.AIS, dtype={"MMSI": str}).sort_values("BaseDateTime", kind="stable", ignore_index=True)
    times = pd.to_datetime(ais["BaseDateTime"], utc=True)
    return pd.DataFrame({"id": ais["MMSI"], "t": times, "x": ais["LON"], "y": ais["LAT"], "n": ais.index})


@pytest.fixture(scope="module")
def ships(events, tmp_path_factory):
    """Gives for each kind of source: that source, the fences, and what a run in this process gives."""
    fences, folder, made = gs.Geofences.read(gs.sample.ZONES), tmp_path_factory.mktemp("ships"), {}

    def source_of(kind):
        if kind == "history":
            writer = gs.Service("writer")
            writer.input(gs.inputs.Frame(events), FIX).output(gs.outputs.History(folder / kind))
            writer.run()
            return gs.History(folder / kind)
        order = "time" if kind == "archive" else "track"
        return gs.inputs.Frame(events) if kind == "frame" else as_archive(events, folder / kind, order)

    def get(kind):
        if kind not in made:
            service, outputs = harbour("in process", source := source_of(kind), fences)
            service.run()
            made[kind] = source, fences, outcome(service, outputs)
        return made[kind]

    return get


def assert_read_by_workers(service):
    assert [notice for notice in service.notices() if "the driver" in notice] == []


@pytest.mark.parametrize("workers", [3, 1, 2])
@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.sweep(5)
def test_any_number_of_workers(client, ships, kind, workers, monkeypatch):
    monkeypatch.setattr(history, "ROWS_OF_A_PIECE", 1_000)
    source, fences, expected = ships(kind)
    service, outputs = harbour("on workers", source, fences)
    service.run(cluster=gs.Cluster(workers, dask=client))
    assert_same(outcome(service, outputs), expected)
    assert service.scaling()["after"].tolist() == [workers]
    assert_read_by_workers(service)


def run_with_stops(ships, count, cluster, actions):
    """Do each action while more events are on their way."""
    source, fences, expected = ships
    service, outputs = harbour("disturbed", source, fences, batch_rows=count // 120)
    marks = [count * number // (len(actions) + 2) for number in range(1, len(actions) + 1)]
    service.start(cluster=cluster)
    for mark, action in zip(marks, actions, strict=True):
        until(lambda mark=mark: service.stats().loc["ships", "in"] >= mark, 90)
        action(service)
    assert service.wait(120)
    assert_same(outcome(service, outputs), expected)
    assert_read_by_workers(service)
    return service.scaling()


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.sweep(3)
def test_a_worker_that_is_killed(client, events, ships, kind, assignments, caplog):
    def lose_one(service):
        kill(client, service.workers()[0])

    assert "was lost" in run_with_stops(ships(kind), len(events), client, [lose_one])["reason"][1]
    assert len(assignments[1]) == 2
    gc.collect()
    assert "never retrieved" not in caplog.text


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.sweep(3)
def test_scaling_up_and_down(client, events, ships, kind, monkeypatch, assignments):
    scale = scaler(monkeypatch)
    actions = [scale_to(count, scale, assignments) for count in (3, 2, 1)]
    changes = run_with_stops(ships(kind), len(events), gs.Cluster("1:3", dask=client), actions)
    assert changes["after"].tolist() == [1, 3, 2, 1]


@pytest.mark.server
@pytest.mark.long
def test_eight_workers_of_which_one_is_killed_and_some_leave(events, ships, monkeypatch, assignments):
    source, fences, expected = ships("archive")
    with local_cluster(8) as cluster, cluster.get_client() as client:
        service, outputs = harbour("eight", source, fences)
        service.run(cluster=client)
        assert_same(outcome(service, outputs), expected)
        assert list(map(len, assignments)) == [8]
        actions = [lambda service: kill(client, service.workers()[3]), scale_to(5, scaler(monkeypatch), assignments)]
        run_with_stops(ships("archive"), len(events), gs.Cluster("1:8", dask=client, start_with=8), actions)


def test_a_key_other_than_the_track(client):
    events = pd.DataFrame([fix(n, n * 7 % 5 - 0.5, id=f"t{n % 11}", n=n % 13) for n in range(600)])

    def run(cluster):
        service = gs.Service(f"other keys {bool(cluster)}", batch_rows=40)
        ships = service.input(gs.inputs.Frame(events), FIX)
        visits = ships.deduplicate(key="n", within="20s", name="by_n").geofence(boxes(A=0, B=1, C=2), name="visits")
        flows = {
            "visits": visits,
            "renamed": ships.calculate({"id": "'high' if n > 6 else id"}).motion(name="by_new_id"),
            "parted": visits.throttle("9s", key="fence", name="by_fence").motion(),
        }
        outputs = {name: flow.output(gs.outputs.Memory(), name=f"{name}_out") for name, flow in flows.items()}
        service.run(cluster=cluster)
        return outcome(service, outputs), [notice for notice in service.notices() if "one worker" in notice]

    (found, notices), (expected, _) = run(client), run(None)
    assert_same(found, expected)
    assert notices == ["by_fence: it runs on one worker, because rows of one event have different keys."]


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


@pytest.mark.parametrize("is_doubled", [False, True])
def test_every_step(client, is_doubled):
    def run(cluster):
        service, outputs = gs.Service("every step", batch_rows=25), {}
        events = service.input(gs.inputs.Frame(pd.DataFrame(records_for(EXAMPLES[0]))), LISTED)
        # Rows of different tracks that share a place, and rows that timers made, must keep their order too.
        twice = events.merge(events.calculate({"other": "id + 'x'"}).map_fields({"id": "other"}, to=LISTED))
        twice = twice if is_doubled else events
        for number, step in enumerate(EXAMPLES):
            needed = [port for port in step.input_ports[1:] if port not in step.optional_ports]
            flow = twice.step(step, name=f"{step.type}{number}", **{port: twice.filter("n > 0") for port in needed})
            outputs[f"out{number}"] = flow.output(gs.outputs.Memory(), name=f"out{number}")
        service.run(cluster=cluster)
        return outcome(service, outputs)

    assert_same(run(client), run(None))
