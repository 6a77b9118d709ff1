"""An edit gives the same rows whether it is made live, between a stop and a start, or after a crash."""

import itertools
import json
from pathlib import Path

import pandas as pd
import pytest
from aiohttp import web

import geostreamz as gs
from tests.scenes import FIX, OUTSIDE, boxes, fix, until
from tests.servers import web_server

WAYS = {"live": None, "stop": None, "crash": None, "live in memory": False, "stop in memory": False}
each_way = pytest.mark.parametrize("way", WAYS)
_numbers = itertools.count()


class Edited:
    """A service on default settings, whose flow is built anew for each start."""

    def __init__(self, way):
        self.way, self.service = way, gs.Service(f"edited {next(_numbers)}", state=WAYS[way])

    def start(self, build, output=None, definition=FIX, input_name="feed"):
        if self.way.startswith(("stop", "crash")):
            self.service.stop(drain=self.way != "crash")
        self.service, self.input = gs.Service(self.service.name, state=WAYS[self.way]), input_name
        flow = build(self.service.input(gs.inputs.Push(), definition, name=input_name))
        flow.output(output or gs.outputs.File("out.jsonl"))
        self.service.start()

    def push(self, *records):
        self.service.push(self.input, list(records))
        self.service.flush()

    def rows(self, *fields):
        rows = map(json.loads, Path("out.jsonl").read_text().splitlines())
        return [tuple(row[name] for name in fields) for row in rows]

    def resets(self):
        return [each for each in self.service.notices() if "is reset" in each or "cannot be closed" in each]


@pytest.fixture
def edited(way, no_periodic_checkpoints):
    made = Edited(way)
    yield made
    made.service.stop(drain=False)


def zones(flow, **options):
    return flow.geofence(boxes(H=0), **options)


def a_function(flow):
    return flow.apply(lambda rows: rows, returns=flow.definition)


KEPT = {
    "nothing": (zones, zones),
    "renamed": (lambda flow: zones(flow, name="a"), lambda flow: zones(flow, name="b")),
    "name taken off": (lambda flow: zones(flow, name="a"), zones),
    "named": (zones, lambda flow: zones(flow, name="a")),
    "the step above renamed": (
        lambda flow: zones(flow.filter("n >= 0", name="a")),
        lambda flow: zones(flow.filter("n >= 0")),
    ),
    "an edit above a named one": (
        lambda flow: zones(flow, name="a"),
        lambda flow: zones(flow.filter("n >= 0"), name="a"),
    ),
    "an edit below": (zones, lambda flow: zones(flow).filter("n >= 0")),
}
RESET = {
    "an option": (zones, lambda flow: zones(flow, expire_after="1d")),
    "an option and the name": (
        lambda flow: zones(flow, name="a"),
        lambda flow: zones(flow, name="b", expire_after="1d"),
    ),
    "an edit above an unnamed one": (zones, lambda flow: zones(flow.filter("n >= 0"))),
    "an option, and a filter below that would hide the exit": (
        zones,
        lambda flow: zones(flow, expire_after="1d").filter("cause != 'reset'"),
    ),
    "an option, above a function that stays": (
        lambda flow: a_function(zones(flow)),
        lambda flow: a_function(zones(flow, expire_after="1d")),
    ),
    "an option, above a function that goes": (
        lambda flow: a_function(zones(flow)),
        lambda flow: zones(flow, expire_after="1d"),
    ),
    "an option, and other fences": (zones, lambda flow: flow.geofence(boxes(H=0.25), expire_after="1d")),
}


@each_way
@pytest.mark.parametrize("edit", [*KEPT, *RESET])
def test_a_visit_goes_on_or_is_closed_once(edited, edit):
    before, after = (KEPT | RESET)[edit]
    edited.start(before)
    edited.push(fix(0))
    edited.start(after)
    edited.push(fix(1), fix(2, OUTSIDE))
    reopened = [("exit", "reset"), ("enter", "first_seen")] * (edit in RESET)
    assert edited.rows("transition", "cause") == [("enter", "first_seen"), *reopened, ("exit", "moved")]
    assert len(edited.resets()) == (edit in RESET)


@each_way
def test_a_renamed_input_keeps_the_state_below_it(edited):
    edited.start(zones)
    edited.push(fix(0))
    edited.start(zones, input_name="ships")
    edited.push(fix(1), fix(2, OUTSIDE))
    assert edited.rows("cause") == [("first_seen",), ("moved",)]


@each_way
def test_a_removed_step_closes_its_visits_at_the_output_that_stays(edited):
    edited.start(lambda flow: zones(flow).merge(flow.geofence(boxes(J=0), expire_after="1d")))
    edited.push(fix(0))
    edited.start(zones)
    edited.push(fix(1, OUTSIDE))
    assert edited.rows("fence", "cause")[2:] == [("J", "reset"), ("H", "moved")]


@each_way
def test_an_incident_is_ended_under_its_own_rule_and_a_rename_ends_none(edited):
    posted = {}

    async def take(request):
        body = await request.json()
        posted.update({each["event"]: (each["status"], each["openCondition"]) for each in [body]})
        return web.Response()

    with web_server(take) as url:
        for second, (rule, name) in enumerate([("n > 1", "fast"), ("n > 1", "speeding"), ("n > 5", "speeding")]):
            hook = gs.outputs.Webhook(url, id_field="event")
            edited.start(lambda flow, rule=rule, name=name: flow.incident(rule, name=name, ongoing=False), hook)
            edited.push(fix(second, n=3, id="a"), fix(second, n=3, id=f"b{min(second, 1)}"))
    assert list(posted.values()) == [("Started", "n > 1")] * 3 + [("Ended", "n > 1")] * 3


@pytest.mark.parametrize("way", ["stop", "stop in memory"])
def test_a_branch_that_a_later_cell_adds_again_goes_on(edited):
    edited.start(zones)
    edited.push(fix(0))
    edited.start(lambda flow: flow, gs.outputs.File("all.csv"))
    assert "Its state is kept for 30 days, in case it comes back." in edited.service.notices()[-1]
    zones(edited.service["feed"]).output(gs.outputs.File("out.jsonl"))
    edited.service.start()
    edited.push(fix(1), fix(2, OUTSIDE))
    assert edited.rows("cause") == [("first_seen",), ("moved",)]


@pytest.mark.parametrize("way", ["crash"])
def test_events_in_the_journal_reach_the_output_that_replaces_theirs(edited):
    def both(flow, **options):
        zones(flow, name="zones", **options).output(gs.outputs.File("out.jsonl"))
        return flow

    edited.start(both, gs.outputs.Memory(last=1))
    edited.push(fix(0))
    edited.service.stop()
    edited.start(both, gs.outputs.Memory(last=1))
    edited.service.pause()
    edited.service.push("feed", fix(1, n=7))
    edited.start(lambda flow: both(flow, expire_after="1d"), gs.outputs.File("all.csv"))
    edited.service.flush()
    assert pd.read_csv("all.csv")["n"].tolist() == [7]
    assert edited.rows("cause") == [("first_seen",), ("reset",)]  # the event met the old step, as it would have live


@pytest.mark.parametrize("way", ["stop", "crash"])
def test_fence_edits_outlast_an_edit_that_resets_another_step(edited):
    def start(**options):
        fences = boxes(H=0)
        edited.start(lambda flow: flow.geofence(fences, select="C").merge(flow.geofence(fences, select="H", **options)))
        return fences

    start().add_circle("C", 0.5, 0.5, 500)
    edited.push(fix(0))
    assert [each.name for each in start(expire_after="1d")] == ["H", "C"]
    edited.push(fix(1, OUTSIDE))
    assert edited.rows("fence", "cause")[2:] == [("H", "reset"), ("C", "moved")]


@pytest.mark.parametrize("way", ["stop", "stop in memory"])
def test_a_csv_that_is_taken_away_for_an_edit_begins_with_the_new_columns(edited):
    edited.start(zones, gs.outputs.File("out.csv"))
    edited.push(fix(0))
    edited.service.stop()
    Path("out.csv").rename("old.csv")
    edited.start(lambda flow: zones(flow, prefix="zone_"), gs.outputs.File("out.csv"))
    edited.push(fix(1))
    assert pd.read_csv("out.csv")["zone_transition"].tolist() == ["enter"]


@each_way
def test_an_output_that_leaves_a_step_gets_its_exits_and_the_others_go_on(edited):
    def build(flow, **options):
        zones(flow).filter("n >= 0").output(gs.outputs.File("stays.csv"))
        return zones(flow, **options).filter("n >= 0")

    edited.start(build)
    edited.push(fix(0))
    edited.start(lambda flow: build(flow, expire_after="1d"))
    edited.push(fix(1), fix(2, OUTSIDE))
    assert edited.rows("cause") == [("first_seen",), ("reset",), ("first_seen",), ("moved",)]
    assert pd.read_csv("stays.csv")["cause"].tolist() == ["first_seen", "moved"]


@pytest.mark.parametrize("way", ["crash"])
@pytest.mark.parametrize("beside", ["a call", "another kind of output"])
def test_an_alert_from_just_before_a_crash_is_ended_by_the_edit_that_follows(edited, beside):
    posted = {}

    async def take(request):
        body = await request.json()
        posted[body["event"]] = body["status"]
        return web.Response()

    def build(flow, limit):
        if beside == "a call":
            flow.call(len, adds={"size": "long"}).output(gs.outputs.Memory(last=1))
        else:
            flow.output(gs.outputs.File("all.csv") if limit > 1 else gs.outputs.Memory(last=1))
        return flow.incident(f"n > {limit}")

    with web_server(take) as url:
        edited.start(lambda flow: build(flow, 1), gs.outputs.Webhook(url, id_field="event"))
        edited.push(fix(0, n=3))
        edited.start(lambda flow: build(flow, 5), gs.outputs.Webhook(url, id_field="event"))
        edited.service.flush()
    assert list(posted.values()) == ["Started", "Ended"]
    assert beside == "a call" or pd.read_csv("all.csv")["n"].tolist() == [3]


@each_way
def test_a_snapshot_poll_keeps_its_place_through_an_edit_of_its_pace_and_meets_the_new_fences(edited):
    ships, memory = [{"id": "a", "t": "2024-01-01", "x": 0.5, "y": 0.5}], gs.outputs.Memory(last=9)

    async def answer(request):
        return web.json_response(ships)

    def start(every, fences):
        service = gs.Service(edited.service.name, state=WAYS[edited.way])
        if not edited.way.startswith("live"):
            service.stop(drain=edited.way != "crash")
        flow = service.input(gs.inputs.Poll(url, every=every, snapshot=True, key="id"), FIX)
        flow.output(memory)
        flow.geofence(fences).output(gs.outputs.File("out.jsonl"))
        service.start()
        until(lambda: ships[0]["id"] in memory.to_pandas()["id"].tolist())
        service.flush()

    with web_server(answer) as url:
        start("1h", boxes(H=0, J=5))
        ships[0] = ships[0] | {"id": "b", "x": 5.5}
        start("2h", boxes(H=0, J=5) if edited.way.startswith("live") else boxes(H=0, K=5))
    new = "J" if edited.way.startswith("live") else "K"
    assert sorted(edited.rows("id", "fence", "cause")) == [
        ("a", "H", "first_seen"),
        ("a", "H", "removed"),
        ("b", new, "first_seen"),
    ]
