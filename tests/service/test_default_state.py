"""The state that a live service keeps when it is given no folder."""

import socket
import subprocess
import sys
from typing import ClassVar

import pandas as pd
import pytest
from aiohttp import web

import geostreamz as gs
from geostreamz.events.problems import NO_PROBLEMS
from geostreamz.runtime.sources import arrivals
from tests.scenes import FIX, OUTSIDE, boxes, fix, stored, until
from tests.servers import free_port, web_server

NOTEBOOK = """
import os, geostreamz as gs
from tests.scenes import FIX, boxes, fix
service = gs.Service("pier")
service.input(gs.inputs.Push(), FIX, name="feed").geofence(boxes(H=0)).output(gs.outputs.File("visits.csv"))
service.start()
service.push("feed", fix({}, {}))
{}
"""


@pytest.fixture
def pier(folder):
    """Return what builds the service anew, as a cell does, and gives the flow of its input."""

    def feed(**options):
        return gs.Service("pier", **options).input(gs.inputs.Push(), FIX, name="feed")

    yield feed
    gs.Service("pier").stop(drain=False)
    gs.Service("pier").reset()


def push(flow, *records):
    flow.service.push("feed", list(records))
    flow.service.flush()


def transitions():
    return pd.read_csv("visits.csv")["transition"].tolist()


@pytest.mark.slow
@pytest.mark.long
def test_a_kernel_that_dies_loses_nothing_that_was_taken(folder, request):
    for cell in [(0, 0.5, "os._exit(0)"), (1, 0.5, ""), (2, OUTSIDE, "")]:
        script = f"import sys; sys.path.insert(0, {str(request.config.rootpath)!r})\n" + NOTEBOOK.format(*cell)
        said = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stderr
        assert said.count(f"keeps its state in {folder / 'pier.state'}") == 1
    assert transitions() == ["enter", "exit"]


@pytest.mark.parametrize("state", [None, False])
@pytest.mark.parametrize("drain", [True, False])
def test_a_stop_and_a_start_go_on_until_a_reset(pier, folder, state, drain):
    told = len(gs.Service("pier").notices())
    for second in range(3):
        visits = pier(state=state).geofence(boxes(H=0))
        visits.output(gs.outputs.File("visits.csv"))
        if second == 2:
            visits.service.reset()
        visits.service.start()
        push(visits, fix(second))
        assert transitions() == ["enter"] * (1 + (second == 2))
        visits.service.stop(drain=drain)
    assert (visits.service.state, (folder / "pier.state").exists()) == (
        (None, False) if state is False else (folder / "pier.state", True)
    )
    assert sum("keeps its state" in notice for notice in visits.service.notices()[told:]) == (state is None)


def test_a_running_service_that_is_reset_begins_again_at_once(pier):
    visits = pier().geofence(boxes(H=0))
    visits.output(gs.outputs.File("visits.csv"))
    visits.service.start()
    push(visits, fix(0))
    visits.service.reset()
    push(visits, fix(1))
    assert (transitions(), visits.service.stats().loc["feed", "in"]) == (["enter", "enter"], 1)


def test_a_reset_leaves_other_files_and_other_services_alone(pier, folder):
    flow = pier(state="kept")
    flow.output(gs.outputs.Memory(last=1))
    flow.service.start()
    with pytest.raises(gs.Error, match="in use"):
        gs.Service("other", state="kept").reset()
    flow.service.stop()
    with pytest.raises(gs.Error, match="holds the state of the service pier"):
        gs.Service("other", state="kept").reset()
    (folder / "kept/notes.txt").write_text("mine")
    (folder / "kept/checkpoint.json").write_text("damaged")
    flow.service.reset()
    flow.service.start()
    assert (folder / "kept/notes.txt").read_text() == "mine"


def test_no_folder_is_made_for_memory_or_for_files_that_end(pier, folder):
    flow = pier()
    flow.output(gs.outputs.Memory(last=1))
    stored(flow.service, [fix(0)]).output(gs.outputs.File("out.csv"))
    flow.service.start()
    assert not list(folder.glob("*.state"))


def test_a_file_beside_a_live_input_is_read_again_at_each_start(pier):
    for _ in range(2):
        flow = pier()
        flow.output(gs.outputs.File("log.csv"))
        rows = stored(flow.service, [fix(0)]).output(gs.outputs.Memory())
        flow.service.start()
        until(lambda rows=rows: len(rows.to_pandas()))
        flow.service.stop()


@pytest.mark.parametrize("running", [True, False])
def test_the_first_lasting_output_brings_the_folder_and_keeps_the_state(pier, folder, running):
    visits = pier().geofence(boxes(H=0))
    memory = visits.output(gs.outputs.Memory(last=9))
    visits.service.start()
    push(visits, fix(0))
    if not running:
        visits.service.stop()
    visits.output(gs.outputs.File("visits.csv"))
    visits.service.start()
    assert (folder / "pier.state/checkpoint.json").exists()
    push(visits, fix(1), fix(2, OUTSIDE))
    assert memory.to_pandas()["transition"].tolist() == ["enter"] * running + ["exit"]
    visits.service.stop(drain=False)
    visits.service.start()
    visits.service.flush()
    assert (transitions(), visits.service.stats().loc["feed", "in"]) == (["exit"], 2 + running)


def test_a_first_lasting_output_that_fails_leaves_the_running_version(pier):
    flow = pier()
    memory = flow.output(gs.outputs.Memory(last=9))
    flow.service.start()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flow.output(gs.outputs.StreamService(port=taken.getsockname()[1]))
        with pytest.raises(gs.Error, match="in use"):
            flow.service.start()
    push(flow, fix(0))
    flow.service.start()
    push(flow, fix(1))
    assert len(memory.to_pandas()) == 2


@pytest.mark.parametrize("state", [None, False])
def test_a_stop_gives_open_windows_and_they_go_on(pier, state):
    for second in range(2):
        windows = pier(state=state).window("3650d")
        windows.output(gs.outputs.File("counts.csv"))
        windows.service.start()
        push(windows, fix(second))
        windows.service.stop()
    assert pd.read_csv("counts.csv")[["count", "revision"]].to_numpy().tolist() == [[1, 0], [2, 1]]


def test_time_while_it_is_stopped_is_no_silence(pier, monkeypatch):
    visits = pier().geofence(boxes(H=0), expire_after="1h")
    memory = visits.output(gs.outputs.Memory(last=9))
    visits.service.start()
    push(visits, fix(0))
    visits.service.stop()
    real = arrivals.wall_clock
    monkeypatch.setattr(arrivals, "wall_clock", lambda: real() + 7_200 * 10**6)
    visits.service.start()
    push(visits, fix(1, OUTSIDE))
    assert memory.to_pandas()["cause"].tolist() == ["moved"]


@pytest.mark.parametrize("state", [None, False])
@pytest.mark.parametrize("slow", ["connect", "open"])
def test_a_slow_start_is_no_silence(pier, monkeypatch, state, slow):
    real, delays = arrivals.wall_clock, []
    monkeypatch.setattr(arrivals, "wall_clock", lambda: real() + sum(delays))

    class Discarding(gs.outputs.Writer):
        def write(self, batch):
            return NO_PROBLEMS

    class Slow(gs.outputs.Sender if slow == "connect" else gs.outputs.Output):
        type: str = "slow"
        destination: ClassVar = "nowhere"

        def open(self, context):  # a sender opens before the inputs listen, and any other output after
            delays.append(7_200 * 10**6)
            return Discarding()

    visits = pier(state=state).geofence(boxes(H=0), expire_after="1h")
    memory = visits.output(gs.outputs.Memory(last=9))
    visits.output(Slow())
    for record in fix(0), fix(1, OUTSIDE):
        visits.service.start()
        push(visits, record)
        visits.service.stop()
    assert len(delays) == 2
    assert memory.to_pandas()["cause"].tolist()[-1:] == ["moved"]


@pytest.mark.parametrize("state", [None, False])
@pytest.mark.parametrize("then", ["stop", "stop and edit", "edit"])
def test_alerts_that_wait_for_a_webhook_are_sent_after_a_stop_or_an_edit(pier, state, then):
    port, posted, statuses = free_port(), [], [503]

    async def take(request):
        if statuses[-1] == 200:
            posted.append((await request.json())["n"])
        return web.Response(status=statuses[-1])

    def start(flow):
        flow.output(gs.outputs.Webhook(f"http://127.0.0.1:{port}/"), name="hook")
        flow.service.start()
        return flow.service

    with web_server(take, port=port):
        service = start(pier(state=state))
        service.push("feed", [fix(n, n=n) for n in range(3)])
        until(lambda: service.stats().loc["hook", "health"] == "failed")
        if "stop" in then:
            service.stop()
        service = start(pier(state=state).calculate({"more": "1"}) if "edit" in then else pier(state=state))
        statuses.append(200)
        service.flush()
    assert (posted, service.stats().loc["hook", ["in", "rejected"]].tolist()) == ([0, 1, 2], [3, 0])
    assert service.rejects().empty


def test_a_name_that_no_file_can_have_gets_a_folder_of_its_own(folder):
    found = set()
    for name in ("../a/b", "..:a:b", "x" * 300):
        flow = gs.Service(name).input(gs.inputs.Push(), FIX)
        flow.output(gs.outputs.File("log.csv"))
        found.add(flow.service.state)
    assert [state.parent for state in found] == [folder] * 3


@pytest.mark.parametrize("kind", ["folder", "poll"])
def test_an_input_that_pulls_goes_on_where_it_was_with_no_state_folder(service, folder, kind):
    ships, memory = [], gs.outputs.Memory(last=9)
    (folder / "in").mkdir()

    async def answer(request):
        return web.json_response(ships)

    with web_server(answer) as url:
        polled, dropped = gs.inputs.Poll(url, every="20ms"), gs.inputs.Folder("in", every="5ms", settle="10ms")
        service.input(polled if kind == "poll" else dropped, gs.Definition(fields={"id": "string"})).output(memory)
        for ship in "ab":
            ships.append({"id": ship})
            (folder / f"in/{ship}.csv").write_text(f"id\n{ship}\n")
            service.start()
            until(lambda ship=ship: ship in memory.to_pandas()["id"].tolist())
            service.stop()
            assert memory.to_pandas()["id"].tolist() == [ship]
