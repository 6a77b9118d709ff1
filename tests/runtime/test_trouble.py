"""Steps that raise, lookups that are down and elements that reject everything: none is silent, and none loses rows."""

from typing import Literal

import pandas as pd
import pyarrow as pa
import pytest
from aiohttp import web

import geostreamz as gs
from geostreamz.runtime.tasks import step
from tests.scenes import FIX, counts, fix, stored, until
from tests.servers import free_port, web_server

each_state = pytest.mark.parametrize("state", [None, False], ids=["folder", "memory"])
FAULTS = []


class Count(gs.steps.Step):
    type: Literal["count"] = "count"

    def bind(self, inputs, resources):
        return Counting(inputs["in"])


class Counting(gs.steps.Operator):
    key = ("id",)

    def __init__(self, source):
        self.seen, self.outputs = 0, {"out": source}

    def process(self, port, batch, out):
        self.seen += len(batch)
        if FAULTS:
            raise FAULTS.pop()
        out.emit(batch.with_columns(batch.definition, {"n": pa.array(range(self.seen - len(batch), self.seen))}))

    def snapshot(self, keys=None):
        return {"seen": pa.table({"seen": [self.seen]})}

    def restore(self, snapshot):
        self.seen = snapshot["seen"]["seen"][0].as_py()


@pytest.fixture
def feed(service, folder):
    return lambda state: gs.Service(service.name, state=state).input(gs.inputs.Push(), FIX, name="feed")


def push(service, *records):
    service.push("feed", list(records))
    service.flush()


@each_state
@pytest.mark.parametrize("then", ["stop", "crash", "start"])
def test_a_step_that_raises_keeps_its_last_good_state(feed, state, then, monkeypatch):
    monkeypatch.setattr(step, "LEAST_LOGGED_ROWS", 300)
    flow = feed(state)
    flow.step(Count(), name="count").output(gs.outputs.File("counted.csv"))
    flow.output(gs.outputs.File("all.csv"))
    (service := flow.service).start()
    for second in range(5):
        push(service, fix(second))
    FAULTS.append(MemoryError())
    push(service, fix(5))
    push(service, fix(6))
    assert (service.status, service.stats().loc["count", "health"]) == ("failing", "failed")
    assert ("the step count has failed" in service.error, service.stats().loc["count", "error"]) == (
        True,
        "MemoryError",
    )
    if then != "start":
        service.stop(drain=then == "stop")
        assert service.status == "failed"
    service.start()
    push(service, fix(7))
    assert (pd.read_csv("counted.csv")["n"].tolist(), len(pd.read_csv("all.csv"))) == (list(range(8)), 8)
    assert (service.status, counts(service, "count"), len(service.rejects())) == ("running", [8, 8, 0, 0, 0, 8], 0)


@pytest.fixture
def registry():
    """Yields a URL, and a dict whose ``status`` it answers with. It always fails for the ship ``bad``."""
    now = {"status": 200}

    async def answer(request):
        status = 500 if request.path == "/bad" else now["status"]
        return web.json_response({"owner": request.path[1:]}, status=status)

    with web_server(answer) as url:
        yield url + "/{id}", now


def look_up(flow, url, **options):
    return flow.call(url, adds={"owner": "string"}, name="call", retries=0, **options)


def test_an_outage_that_ends_among_the_first_lookups_blames_no_event(feed):
    statuses = [500]

    async def answer(request):
        return web.json_response({"owner": request.path[1:]}, status=statuses.pop() if statuses else 200)

    with web_server(answer) as url:
        flow = feed(False)
        owners = look_up(flow, url + "/{id}").output(gs.outputs.Memory(last=9))
        flow.service.start()
        flow.service.push("feed", [fix(1, id=ship) for ship in "bc"])
        flow.service.flush()
    assert owners.to_pandas()["owner"].tolist() == ["b", "c"]


@pytest.mark.slow
@each_state
@pytest.mark.parametrize(
    ("status", "then"), [(503, "wait"), (401, "wait"), (500, "stop"), (503, "edit"), (503, "watch")]
)
def test_live_events_wait_while_a_lookup_is_down(feed, registry, state, status, then):
    (url, now), flow = registry, feed(state)
    look_up(flow, url).output(gs.outputs.File("owners.csv"))
    (service := flow.service).start()
    push(service, fix(0, id="a"))
    now["status"] = status
    for ship in "bc":
        service.push("feed", fix(1, id=ship))
    until(lambda: service.stats().loc["call", "health"] == "failed")
    assert f"answered {status}" in service.stats().loc["call", "error"]
    if then == "stop":
        service.stop()
    if then == "watch":
        flow.filter("n > 0").watch(lambda batch: None)
    elif then != "wait":
        look_up(flow, url, timeout="5s")
        service.start()
    now["status"] = 200
    push(service, fix(2, id="d"))
    assert pd.read_csv("owners.csv")["owner"].tolist() == list("abcd")
    rows = 3 if (state, then) == (False, "stop") else 4  # with no folder, counts begin again
    assert counts(service, "call") == [rows, rows, 0, 0, 0, rows]
    assert service.stats().loc["call", "health"] == "flowing"


def test_events_that_wait_for_a_wrong_address_go_to_the_right_one_after_a_crash_too(feed, registry):
    flow = feed(None)
    look_up(flow, f"http://127.0.0.1:{free_port()}/{{id}}").output(gs.outputs.File("owners.csv"))
    (service := flow.service).start()
    service.push("feed", fix(0))
    until(lambda: service.stats().loc["call", "health"] == "failed")
    service.start()
    service.stop(drain=False)
    look_up(flow, registry[0])
    service.start()
    push(service, fix(1, id="b"))
    assert pd.read_csv("owners.csv")["owner"].tolist() == ["a", "b"]


@pytest.mark.parametrize("ships", [["a", "bad", "c"], ["bad", "a", "c"]])
def test_an_event_that_always_fails_is_no_outage(feed, registry, ships):
    flow = feed(None)
    look_up(flow, registry[0]).output(gs.outputs.File("owners.csv"))
    flow.service.start()
    for ship in ships:
        flow.service.push("feed", fix(0, id=ship))
        until(
            lambda: (
                flow.service.stats().loc["call", "queued"] == 0
                or flow.service.stats().loc["call", "health"] == "failed"
            )
        )
    flow.service.flush()
    assert (pd.read_csv("owners.csv")["owner"].tolist(), len(flow.service.rejects())) == (["a", "c"], 1)


def test_a_function_that_cannot_connect_is_an_outage(feed):
    faults, flow = [ConnectionRefusedError()] * 2, feed(False)

    def owner(ship):
        if faults:
            raise faults.pop()
        return "someone"

    memory = look_up(flow, owner).output(gs.outputs.Memory(last=9))
    flow.service.start()
    push(flow.service, fix(0))
    assert memory.to_pandas()["owner"].tolist() == ["someone"]


@pytest.mark.slow
def test_a_finite_run_fails_when_its_lookup_stays_down_and_keeps_the_old_file(service, folder, registry, monkeypatch):
    monkeypatch.setattr(step, "PATIENCE_OF_A_FINITE_RUN", 0.3)
    url, now = registry
    look_up(stored(service, [fix(n, id=str(n)) for n in range(3_000)]), url).output(gs.outputs.File("owners.csv"))
    service.run()
    before, now["status"] = (folder / "owners.csv").read_text(), 503
    with pytest.raises(gs.Error, match="step call: gave up.*answered 503"):
        service.run()
    assert (folder / "owners.csv").read_text() == before


def test_a_step_that_rejects_every_row_fails_a_finite_run_and_keeps_the_old_file(service, folder):
    for divisor in (1, 0):
        stored(service, [fix(0, n=divisor)]).calculate({"y": "1 / n"}, name="divide").output(gs.outputs.File("out.csv"))
        service.run()
    assert (service.status, service.stats().loc["divide", "health"]) == ("failed", "failed")
    assert pd.read_csv("out.csv")["y"].tolist() == [1]


def test_a_live_step_shows_as_failed_while_it_rejects_every_row(feed):
    flow = feed(False)
    flow.calculate({"y": "1 / n"}, name="divide").output(gs.outputs.Memory(last=1))
    flow.service.start()
    found = []
    for divisors in ([1], [0], [0] * 20, [1]):
        push(flow.service, *(fix(0, n=n) for n in divisors))
        found.append(flow.service.stats().loc["divide", "health"])
    assert found == ["flowing", "flowing", "failed", "flowing"]
    assert "divide: it rejects every row. Its rejects give the reasons." in flow.service.notices()


def test_one_bad_row_in_a_rare_branch_costs_itself_alone(service, folder):
    fixes = stored(service, [fix(n, n=n) for n in range(9)])
    fixes.filter("n == 0").calculate({"y": "1 / n"}).merge(fixes.filter("n > 0")).output(gs.outputs.File("out.csv"))
    service.run()
    assert (service.status, len(pd.read_csv("out.csv")), len(service.rejects())) == ("finished", 8, 1)
